"""Searching a posterior for its modes from scattered starts, and jumping between those."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from sbival.diagnostics.density.moves import Mover, Points, Setting, chance_of_moving
from sbival.stats.mass_matrix import Shape, fit_shape

_CLIMBING, _SAMPLING, _NUM_STEPS = 30, 20, 4
"""The iterations in which a chain finds a mode, those that measure it, and the steps of each."""
_WITHOUT_GRADIENT = 8
"""A random walk takes this many times the iterations, at about the same cost."""
_NEAREST, _FURTHEST = 3.0, 100.0
"""The scattered starts lie this many posterior sd from the draws."""
_VALLEY = 2.0
"""Two points are in different modes if the log density between them dips by this much."""
_LEAST_LOG_MASS = -10.0
"""A mode is kept if it may hold this much beside the heaviest. The estimate is rough."""
_MOST_MODES = 8


class Modes(NamedTuple):
    """Each mode as a Gaussian, with the share of the posterior that it would then hold."""

    shapes: list[Shape]
    shares: Float[np.ndarray, " modes"]

    def nearest(self, free: Float[np.ndarray, "1 K F"]) -> Int[np.ndarray, " K"]:
        """The mode whose Gaussian has the highest density at each point."""
        if len(self.shapes) < 2:
            return np.zeros(free.shape[1], int)
        distances = [
            (shape.whitened(free - shape.centre[:, None]) ** 2).sum(2)[0] / 2 + shape.log_volume
            for shape in self.shapes
        ]
        return np.nan_to_num(distances, nan=np.inf).argmin(0)


def _scattered(
    mover: Mover, setting: Setting, draws: Points, shape: Shape, random: np.random.Generator
) -> Points:
    """A quarter of the draws as they are, and the others moved far, in three ways."""
    free, count = draws.free.astype(float), draws.free.shape[1]
    reach = np.geomspace(_NEAREST, _FURTHEST, count)[:, None] * shape.sd[:, None]
    ways = [
        free,
        random.uniform(-2, 2, free.shape),  # Where NumPyro and Stan start their chains.
        free + reach * random.standard_normal(free.shape),
        free * np.where(random.random(free.shape) < random.uniform(0, 2, (count, 1)), -1, 1),
    ]
    way = np.array([0, 1, 2, 3, 0, 1, 2, 2])[np.arange(count) % 8]
    gaps = (np.choose(way[:, None], ways) - free) * (shape.scale > 0)[:, None]
    starts, is_open = draws, np.ones((1, count), bool)
    for share in (1, 0.3, 0.1):  # A start without a density is drawn back towards its draw.
        tried = mover.evaluate(free + share * gaps, setting)
        starts = starts.updated(is_open & np.isfinite(tried.log_density), tried)
        if not (is_open := is_open & np.isinf(tried.log_density)).any():
            break
    return starts


def _search(
    mover: Mover, setting: Setting, points: Points, shape: Shape, random: np.random.Generator
) -> Points:
    """Run a chain from each point. The result has the axes [chain, iteration]."""
    steps, kept = np.full(points.log_density.shape, shape.step[0] / 2), []
    repeats = 1 if mover.has_gradient else _WITHOUT_GRADIENT
    for turn in range(-_CLIMBING * repeats, _SAMPLING * repeats):
        proposal = mover.propose(points, setting, shape, steps, _NUM_STEPS, random, pulls_in=False)
        moves = random.random(steps.shape) < proposal.chance
        if turn < 0:  # Far out the energy errors are huge, and any way up is worth taking.
            moves |= proposal.points.log_density > points.log_density
        points = points.updated(moves, proposal.points)
        # The steps settle where 2 in 3 proposals are taken, or 1 in 3 of a random walk's.
        growth, shrinking = (1.4, 0.5) if mover.has_gradient else (1.4, 0.85)
        steps = steps * np.where(moves, growth, shrinking) ** (1 if turn < 0 else 0.3)
        if turn >= 0 and turn % repeats == 0:
            kept.append(points)
    return jax.tree.map(lambda *leaves: np.stack([leaf[0] for leaf in leaves], axis=1), *kept)


def find_modes(
    mover: Mover, setting: Setting, draws: Points, shape: Shape, random: np.random.Generator
) -> Modes:
    """Search from around these draws, with steps of this shape."""
    chains = _search(
        mover, setting, _scattered(mover, setting, draws, shape, random), shape, random
    )
    movable, heights = shape.scale[0] > 0, chains.log_density.mean(1)
    best = np.arange(len(heights)), chains.log_density.argmax(1)
    tops, top_heights = chains.free[best], chains.log_density[best]
    # A chain that still climbs lies further below the others than the sd of the log density.
    slack = 3 + math.sqrt(movable.sum())
    is_open, found = np.isfinite(heights), []
    for _ in range(2 * _MOST_MODES):
        if not is_open.any():
            break
        leader = np.where(is_open, heights, -np.inf).argmax()
        between = (tops + share * movable * (tops[leader] - tops) for share in (0.2, 0.5, 0.8))
        lowest = np.min([mover.evaluate(x[None], setting).log_density[0] for x in between], axis=0)
        together: Bool[np.ndarray, " K"] = is_open & (lowest > top_heights - _VALLEY)
        together[leader] = True
        is_open &= ~together
        members = together & (heights > heights[leader] - slack)
        mode = _gaussian(jax.tree.map(lambda leaf, m=members: leaf[m], chains), mover, movable)
        if (mode.scale[0, movable] > 0).all():
            found.append((heights[members].mean() + mode.log_volume[0], mode))
    found.sort(key=lambda pair: -pair[0])
    found = [
        pair for pair in found[:_MOST_MODES] if pair[0] > found[0][0] + _LEAST_LOG_MASS - slack
    ]
    shares = special.softmax([log_mass for log_mass, _ in found]) if found else np.zeros(0)
    return Modes([mode for _, mode in found], shares)


def _gaussian(chains: Points, mover: Mover, movable: Bool[np.ndarray, " F"]) -> Shape:
    free, gradient = (x.reshape(1, -1, len(movable)) for x in (chains.free, chains.gradient))
    dense, usable = mover.dense and free.shape[1] > 3 * len(movable), np.ones(free.shape[:2], bool)
    return fit_shape(free, gradient if mover.has_gradient else None, usable, movable, dense=dense)


def jump(
    mover: Mover, setting: Setting, points: Points, modes: Modes, random: np.random.Generator
) -> Points:
    """A Metropolis step to the like place in another mode, which weighs the modes exactly."""
    origins, count = modes.nearest(points.free), len(modes.shapes)
    targets = (origins + random.integers(1, count, len(origins))) % count
    rows = np.arange(len(origins))
    places = np.concatenate([m.whitened(points.free - m.centre[:, None]) for m in modes.shapes])
    place = places[origins, rows][None]
    images = np.concatenate(
        [m.centre[:, None] + m.scale[:, None] * m.turned(place) for m in modes.shapes]
    )
    free = np.where(modes.shapes[0].scale > 0, images[targets, rows], points.free)
    end, volumes = (
        mover.evaluate(free, setting),
        np.concatenate([m.log_volume for m in modes.shapes]),
    )
    chance = chance_of_moving(points, end, (volumes[targets] - volumes[origins])[None])
    # The way back exists only from a point that belongs to the mode which it was sent to.
    return points.updated(
        random.random(chance.shape) < chance * (modes.nearest(free) == targets), end
    )
