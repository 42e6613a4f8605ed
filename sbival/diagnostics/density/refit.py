"""An independent refit of one posterior, by many short chains of an exact sampler.

The chains start at the user's draws. If those are right, every later state is right too, however
badly the chains mix, so a poor refit cannot fail a right fit. If they are wrong, the chains leave
them: by Hamiltonian steps in both the centred and the non-centred form, and by jumps to the modes
that a search from scattered starts has found.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from sbival.core.columns import join_rows
from sbival.core.types import PyTree
from sbival.diagnostics.density import modes
from sbival.diagnostics.density.modes import Modes
from sbival.diagnostics.density.moves import Mover, Points, Setting
from sbival.stats.mass_matrix import Shape, fit_shape

NUM_CHAINS = 64
_WINDOWS = (4, 6, 10)
"""The iterations after each of which the steps' shape is fitted anew."""
_SETTLING, _BATCH, _MOST_BATCHES = 6, 24, 6
"""The iterations that are dropped after tuning, and the batches of those that are kept."""
_WANTED_SIZE = 1000
"""With this effective size, the refit's own error is about 0.03 posterior sd."""
_MOST_STEPS = 24
_WITHOUT_GRADIENT = 10
"""Steps without a gradient are cheap and short, so an iteration has this many."""
_SHORT_SHARE = 0.25
"""The share of steps that are up to ten times shorter, to get into narrow places."""


class Refit(NamedTuple):
    """The kept states of all chains. Arrays have the axes [iteration, chain].

    Attributes:
        draws: As the user's parameters.
        points: In the centred form.
        shape: That of the steps in that form.
        modes: Those that the search found.
        crossings: The share of Hamiltonian steps that ended in another mode than they began in.
    """

    draws: PyTree
    points: Points
    shape: Shape
    modes: Modes
    crossings: float

    @property
    def labels(self) -> Int[np.ndarray, " states"]:
        """The mode of each state."""
        return self.modes.nearest(self.points.free.reshape(1, -1, self.points.free.shape[2]))


@dataclasses.dataclass
class _Tuning:
    """The steps in one form of the model. `length` is that of a trajectory."""

    shape: Shape
    step: float
    length: float = math.pi / 2


@dataclasses.dataclass
class _Chains:
    """The chains as they run. `points` are in the centred form between iterations."""

    mover: Mover
    setting: Setting
    points: Points
    movable: Bool[np.ndarray, " F"]
    random: np.random.Generator
    tunings: dict[bool, _Tuning] = dataclasses.field(default_factory=dict)
    modes: Modes = dataclasses.field(default_factory=lambda: Modes([], np.zeros(0)))
    crossings: list[float] = dataclasses.field(default_factory=list)

    def iterate(self, *, adapts: bool) -> dict[bool, Points]:
        """Take one step of each kind. Returns the new state in each form."""
        mover, states, before = self.mover, {}, self.modes.nearest(self.points.free)
        for centred in mover.forms:
            setting = self.setting._replace(centred=centred)
            start = self.points if centred else mover.evaluate(self.points.other_form, setting)
            for _ in range(1 if mover.has_gradient else _WITHOUT_GRADIENT):
                start = self._step(start, setting, self.tunings[centred], adapts)
            states[centred] = start
            if centred:
                self.points = start
            else:
                back = mover.evaluate(start.other_form, self.setting)
                # Deep in a funnel, rounding can lose a point on its way back to the centred form.
                self.points = self.points.updated(np.isfinite(back.log_density), back)
        if len(self.modes.shapes) > 1:
            self.crossings.append((self.modes.nearest(self.points.free) != before).mean())
            self.points = modes.jump(mover, self.setting, self.points, self.modes, self.random)
        return states

    def _step(self, start: Points, setting: Setting, tuning: _Tuning, adapts: bool) -> Points:
        random, has_gradient, size = self.random, self.mover.has_gradient, (1, NUM_CHAINS)
        is_short = random.random(size) < _SHORT_SHARE
        factors = np.where(
            is_short, 10 ** random.uniform(-1, 0, size), random.uniform(0.8, 1.2, size)
        )
        wanted = tuning.length / tuning.step * random.uniform(0.7, 1.3)
        num_steps = min(math.ceil(wanted), _MOST_STEPS) if has_gradient else 1
        # A step that pulls towards the centre suits a Gaussian, and a random walk suits the rest.
        pulls_in = random.random() < 0.5
        proposal = self.mover.propose(
            start,
            setting,
            tuning.shape,
            tuning.step * factors,
            num_steps,
            random,
            pulls_in=pulls_in,
        )
        if adapts:
            excess = proposal.chance[~is_short].mean() - (0.75 if has_gradient else 0.4)
            tuning.step = min(tuning.step * math.exp(1.2 * excess), math.pi / 2)
        return start.updated(random.random(size) < proposal.chance, proposal.points)

    def tune(self, centred: bool, states: list[Points]) -> None:
        """Fit the steps of one form to these states."""
        points = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *states)
        free, usable = points.free.astype(float), np.isfinite(points.log_density)
        if centred and self.mover.has_gradient and len(self.modes.shapes) > 1:
            # Steps stay within a mode, so the distances between the modes must not shape them.
            centres = np.concatenate([mode.centre for mode in self.modes.shapes])
            free = free - centres[self.modes.nearest(free)]
        gradient = points.gradient if self.mover.has_gradient else None
        shape = fit_shape(free, gradient, usable, self.movable, dense=self.mover.dense)
        whitened = shape.whitened(np.where(usable[..., None], free - shape.centre[:, None], 0))[0]
        # A trajectory must be long enough to cross the widest direction. Power iteration finds it.
        direction = self.random.standard_normal(len(self.movable))
        for _ in range(4):
            direction = whitened.T @ (whitened @ direction)
            direction /= np.linalg.norm(direction).clip(1e-300)
        width = max(1.0, float((whitened @ direction).std()))
        step = shape.step[0] if self.mover.has_gradient else 2 / math.sqrt(self.movable.sum())
        self.tunings[centred] = _Tuning(shape, min(float(step), 1.0), math.pi / 2 * width)

    def warm_up(self, windows: tuple[int, ...]) -> None:
        """Run each window, and then fit the steps to its second half."""
        for length in windows:
            states = [self.iterate(adapts=True) for _ in range(length)][length // 2 :]
            for centred in self.mover.forms:
                self.tune(centred, [state[centred] for state in states])


def refit(
    mover: Mover,
    setting: Setting,
    start: Points,
    movable: Bool[np.ndarray, " F"],
    random: np.random.Generator,
) -> Refit:
    """Run `NUM_CHAINS` chains from these points, which are the setting's draws."""
    chains = _Chains(mover, setting, start, movable, random)
    # A point estimate shows no shape, so the first steps are tuned on points that are spread out.
    is_still = movable & (np.ptp(start.free, axis=1) == 0)
    noise = is_still * 1e-2 * (np.abs(start.free) + 0.1) * random.standard_normal(start.free.shape)
    spread_out = mover.evaluate(start.free + noise, setting) if is_still.any() else start
    chains.tune(True, [spread_out])
    if False in mover.forms:
        chains.tune(False, [mover.evaluate(spread_out.other_form, setting._replace(centred=False))])
    chains.warm_up(_WINDOWS)
    chains.modes = modes.find_modes(
        mover, setting, chains.points, chains.tunings[True].shape, random
    )
    chains.warm_up(_WINDOWS[1:] if len(chains.modes.shapes) > 1 else ())
    for _ in range(_SETTLING):
        chains.iterate(adapts=True)

    kept: list[Points] = []
    for _ in range(_MOST_BATCHES):
        for _ in range(_BATCH):
            chains.iterate(adapts=False)
            kept.append(chains.points)
        points: Points = join_rows(kept)
        # The least of many noisy sizes is too low, so a few numbers may stay under the size wanted.
        if np.quantile(effective_sizes(points.free[..., movable]), 0.1) >= _WANTED_SIZE:
            break
    draws = join_rows([mover.constrain(state.free, setting) for state in kept])
    crossings = float(np.mean(chains.crossings or 0))
    return Refit(draws, points, chains.tunings[True].shape, chains.modes, crossings)


def effective_sizes(states: Float[np.ndarray, "iteration chain C"]) -> Float[np.ndarray, " C"]:
    """From the scatter of the chains' means: the lesser of that of the ranks and their spread."""
    flat = states.reshape(-1, states.shape[2])
    ranks = (flat.argsort(0).argsort(0) / len(flat) - 0.5).reshape(states.shape)
    sizes = [x.var((0, 1)) / x.mean(0).var(0, ddof=1).clip(1e-12) for x in (ranks, np.abs(ranks))]
    return states.shape[1] * np.minimum(*sizes)
