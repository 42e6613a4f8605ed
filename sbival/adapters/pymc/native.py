"""PyMC's own step methods, compiled once and run on one data set after another.

`pm.sample` would compile the density again for each data set. This module makes the same starts,
seeds and steps, and so gives the same draws.
"""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from sbival.adapters.numpyro.lengths import Lengths
from sbival.adapters.pymc import compat
from sbival.adapters.pymc.graphs import Graphs, Values
from sbival.core.columns import stack_rows
from sbival.core.environment import optional
from sbival.core.types import Fit

JITTER, START_TRIES = 1.0, 11
"""PyMC starts NUTS this far from its initial point at most, and tries this many starts."""
_SEEDS = 2**30
"""PyMC draws the seed of a chain's initial point below this."""
_ONE_FIT = threading.Lock()
"""Fits take turns, since they share the step method and the variables that hold the data."""


class _Compiled(NamedTuple):
    """What all fits share.

    Attributes:
        step: The step method.
        state: Its `sampling_state` before any step.
        start: start(seed) gives an initial point.
        density: The log density, to check a start with jitter. It is None unless PyMC chose NUTS
            for all variables, as only then does it add jitter.
        constrain: The map from a point to the parameters.
    """

    step: Any
    state: Any
    start: Callable[[int], Values]
    density: Callable[[Values], Any] | None
    constrain: Callable[[Values], Any]


class NativeChains:
    """A function of (seed, data, thinning) that fits one data set, as `MarkovChain` needs."""

    def __init__(
        self, graphs: Graphs, lengths: Lengths, step: Callable[[Any], Any] | None, options: Values
    ) -> None:
        self._graphs, self._lengths, self._make_step = graphs, lengths, step
        self._options = options

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @functools.cached_property
    def _compiled(self) -> _Compiled:
        pymc, graphs = optional("pymc"), self._graphs
        level = (log := logging.getLogger("pymc")).level
        log.setLevel(logging.WARNING)
        try:
            # PyMC's steps follow the order of the free variables, so the user's order is restored.
            in_order = [graphs.model[name] for name in graphs.order]
            with compat.copy_with(graphs.model, free_RVs=in_order) as model:
                step, is_plain_nuts = self._steps(model)
                jittered = set(model.free_RVs if is_plain_nuts else ())
                graph = list(graphs.constrained().values())
                return _Compiled(
                    step,
                    step.sampling_state,
                    pymc.initial_point.make_initial_point_fn(model=model, jitter_rvs=jittered),
                    model.compile_logp() if is_plain_nuts else None,
                    model.compile_fn(graph, inputs=model.value_vars, on_unused_input="ignore"),
                )
        finally:
            log.setLevel(level)

    def _steps(self, model: Any) -> tuple[Any, bool]:
        """The given steps with PyMC's choice for the rest, and whether it chose NUTS for all."""
        pymc = optional("pymc")
        mcmc, methods = pymc.sampling.mcmc, pymc.step_methods
        given = self._make_step(model) if self._make_step else None
        steps, chosen = mcmc.assign_step_methods(model, given, methods=methods.STEP_METHODS)
        if not steps and len(chosen) == 1 and issubclass(next(iter(chosen)), pymc.NUTS):
            return pymc.init_nuts(init="adapt_diag", random_seed=0, **self._options)[1], True
        options = {"nuts": self._options} if self._options else {}
        step = mcmc.instantiate_steppers(model, steps, chosen, step_kwargs=options)
        step = methods.CompoundStep(step) if isinstance(step, list) else step
        for method in methods.compound.flatten_steps(step):
            if isinstance(method, methods.arraystep.PopulationArrayStepShared):
                raise ValueError(
                    f"{type(method).__name__} moves a population of chains together, and sample() "
                    "runs one chain at a time. Use pm.DEMetropolisZ, or wrap pm.sample in "
                    "sbival.external."
                )
        return step, False

    def _start(self, seed: int) -> Values:
        """PyMC's initial point. One with jitter is drawn again until its density is finite."""
        compiled, retries = self._compiled, np.random.default_rng(seed)
        for _ in range(START_TRIES):
            point = compiled.start(seed)
            if compiled.density is None or np.isfinite(compiled.density(point)):
                return point
            seed = int(retries.integers(_SEEDS))
        raise RuntimeError(f"The log density is not finite at any of {START_TRIES} initial points.")

    def _chain(
        self, point: Values, centre: Any, random: np.random.Generator, thinning: int
    ) -> tuple[list[Values], int]:
        """Run one chain from `point`, and return its kept draws and its number of divergences."""
        (step, state, *_, constrain), lengths = self._compiled, self._lengths
        names, kept, divergences = [rv.name for rv in self._graphs.parameters], [], 0
        num_steps = lengths.skipped + lengths.num_kept * thinning
        compat.restart(step, state, centre, random, lengths.num_warmup, num_steps)
        for _ in range(lengths.num_warmup):
            point, _ = step.step(point)
        step.stop_tuning()
        for number in range(-lengths.skipped, lengths.num_kept * thinning):
            point, statistics = step.step(point)
            if number >= 0:
                divergences += any(record.get("diverging", False) for record in statistics)
                if (number + 1) % thinning == 0:
                    kept.append(dict(zip(names, map(np.array, constrain(point)), strict=True)))
        return kept, divergences

    def __call__(self, seed: int, data: Any, thinning: int = 1) -> Fit:
        randoms = np.random.default_rng(seed).spawn(self._lengths.num_chains)
        with _ONE_FIT:
            for name, value in self._graphs.checked(data).items():
                shared = self._graphs.data[name]
                shared.set_value(np.asarray(value, shared.dtype))
            starts = [self._start(int(random.integers(_SEEDS))) for random in randoms]
            centre = None
            if self._compiled.density is not None:
                flatten = optional("pymc.blocking").DictToArrayBijection.map
                centre = np.mean([flatten(start).data for start in starts], 0)
            chains = [
                self._chain(start, centre, random, int(thinning))
                for start, random in zip(starts, randoms, strict=True)
            ]
        draws = stack_rows([draw for kept, _ in chains for draw in kept])
        info = {"divergences": sum(count for _, count in chains)}
        return Fit(draws, info, num_chains=len(chains))
