"""PyMC's own step methods, compiled once and run on one data set after another.

`pm.sample` would compile the density again for each. The steps here are those of its chains.
"""

import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from sbival.adapters.numpyro.lengths import Lengths
from sbival.adapters.pymc import compat
from sbival.adapters.pymc.graphs import Graphs, Values
from sbival.core.columns import stack_rows
from sbival.core.environment import optional
from sbival.core.types import Fit

JITTER, START_TRIES = 1.0, 10
"""PyMC starts a chain this far from its initial point at most, and tries so often."""
_DATA = threading.Lock()


class NativeChains:
    """run(seed, data, thinning) for `MarkovChain`."""

    def __init__(
        self, graphs: Graphs, lengths: Lengths, step: Callable[[], Any] | None, options: Values
    ) -> None:
        self._graphs, self._lengths, self._make_step = graphs, lengths, step
        self._options = options

    def __getstate__(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if name != "_compiled"}

    @functools.cached_property
    def _compiled(self) -> tuple[Any, Callable[..., Any], Callable[..., Any]]:
        """The step method, the log density, and the map from its point to the parameters."""
        pymc, graphs = optional("pymc"), self._graphs
        level = (log := logging.getLogger("pymc")).level
        log.setLevel(logging.WARNING)
        try:
            with graphs.model as model:
                if self._make_step is None and not model.discrete_value_vars:
                    step = pymc.init_nuts(init="adapt_diag", random_seed=0, **self._options)[1]
                else:
                    step = self._steps(model, self._make_step() if self._make_step else None)
                density = model.compile_logp()
                graph = list(graphs.constrained().values())
                return (
                    step,
                    density,
                    model.compile_fn(graph, inputs=model.value_vars, on_unused_input="ignore"),
                )
        finally:
            log.setLevel(level)

    def _steps(self, model: Any, given: Any) -> Any:
        """The given steps, and PyMC's choice for each variable that they leave."""
        pymc = optional("pymc")
        mcmc, options = pymc.sampling.mcmc, {"nuts": self._options} if self._options else {}
        steps, chosen = mcmc.assign_step_methods(
            model, given, methods=pymc.step_methods.STEP_METHODS
        )
        step = mcmc.instantiate_steppers(model, steps, chosen, step_kwargs=options)
        return pymc.step_methods.CompoundStep(step) if isinstance(step, list) else step

    def _start(self, random: np.random.Generator) -> Values:
        for _ in range(START_TRIES):
            point = {
                name: (
                    own + random.uniform(-JITTER, JITTER, own.shape) * (own.dtype.kind == "f")
                ).astype(own.dtype)
                for name, own in self._graphs.start.items()
            }
            if np.isfinite(self._compiled[1](point)):
                return point
        raise RuntimeError(f"The log density is not finite at any of {START_TRIES} initial points.")

    def _chain(self, random: np.random.Generator, thinning: int) -> tuple[list[Values], int]:
        (step, _, constrain), lengths = self._compiled, self._lengths
        names = [own.name for own in self._graphs.parameters]
        point, kept, divergences = self._start(random), [], 0
        compat.restart(step, random, lengths.num_warmup, lengths.num_kept * thinning)
        for _ in range(lengths.num_warmup):
            point, _ = step.step(point)
        step.stop_tuning()
        for number in range(-lengths.skipped, lengths.num_kept * thinning):
            point, statistics = step.step(point)
            if number >= 0:
                divergences += any(own.get("diverging", False) for own in statistics)
                if (number + 1) % thinning == 0:
                    kept.append(dict(zip(names, map(np.array, constrain(point)), strict=True)))
        return kept, divergences

    def __call__(self, seed: int, data: Any, thinning: int = 1) -> Fit:
        randoms = np.random.default_rng(seed).spawn(self._lengths.num_chains)
        with _DATA:
            for name, value in self._graphs.checked(data).items():
                shared = self._graphs.data[name]
                shared.set_value(np.asarray(value, shared.dtype))
            chains = [self._chain(random, int(thinning)) for random in randoms]
        draws = stack_rows([draw for kept, _ in chains for draw in kept])
        info = {"divergences": sum(count for _, count in chains)}
        return Fit(draws, info, num_chains=len(chains))
