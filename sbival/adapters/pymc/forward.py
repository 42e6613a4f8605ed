"""Simulating a PyMC model with PyMC's random functions.

Those ignore transforms, while samplers obey them: `pm.Normal("cuts", shape=3, transform=ordered)`
is fitted in order, but drawn in any order. So a simulation is repeated until it meets every such
constraint, which gives draws from the density that the sampler sees.
"""

import threading
from typing import Any

import numpy as np

from sbival.adapters.pymc import compat
from sbival.adapters.pymc.graphs import Graphs, Values, uncompiled
from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.environment import optional
from sbival.core.types import Seed

Simulation = tuple[Values, Values]
"""The parameters and the data."""
MOST_TRIES = 20_000
"""The most repeats of one simulation. Six ordered values take 720 on average."""
_ROUND_TRIP_ERROR, _NEAR_ZERO = 1e-5, 1e-3
"""The relative error that rounding may leave in a transform and its inverse, and a floor for the
size to which it is relative."""
_GENERATORS = threading.RLock()
"""Threads take turns, since a compiled function's random generators are set before each call."""


class UnmetConstraint(Exception):
    """No draw met a transform's constraint. The argument is the name of its variable."""


class Forward:
    """Draws from the model.

    Attributes:
        truths: Values [n, ...] of the free variables that take the prior's place, or None.
        constrained: The names of the variables whose transforms may reject a draw.
    """

    def __init__(self, graphs: Graphs, truths: Values | None = None) -> None:
        self._graphs, self.truths, model = graphs, truths, graphs.model
        self._functions: dict[bool, tuple[Any, list[Any]]] = {}
        self.constrained = [rv.name for rv in model.free_RVs if _may_constrain(model, rv)]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_functions": {}}

    def _run(self, seeds: np.random.Generator, params: Values | None) -> list[np.ndarray]:
        """The data and the parameters; without `params`, also whether constraints are met."""
        model, pymc = self._graphs.model, optional("pymc")
        free = [] if params is None else model.free_RVs
        with _GENERATORS, uncompiled():
            if bool(free) not in self._functions:
                outputs = [*model.observed_RVs, *self._graphs.parameters]
                if not free:
                    outputs += [_is_met(model, model[name]) for name in self.constrained]
                function = pymc.compile(free, outputs, on_unused_input="ignore")
                generators = [x for x in function.get_shared() if _is_generator(x)]
                self._functions[bool(free)] = function, generators
            function, generators = self._functions[bool(free)]
            for generator, seeded in zip(generators, seeds.spawn(len(generators)), strict=True):
                generator.set_value(seeded, borrow=True)
            with np.errstate(all="ignore"):
                given = (np.asarray((params or {})[rv.name], rv.dtype) for rv in free)
                return [np.array(value) for value in function(*given)]

    def joint(self, seed: Seed, truth: Values | None = None) -> Simulation:
        """The parameters and the data of one simulation. `truth` fixes the free variables."""
        seeds, graphs = np.random.default_rng(inputs.seed_words(seed)), self._graphs
        names = [*graphs.data, *(rv.name for rv in graphs.parameters)]
        if truth is None and self.truths is not None:
            truth = take_rows(self.truths, int(seeds.integers(len(self.truths[graphs.order[0]]))))
        successes = np.zeros(len(self.constrained), int)
        for _try in range(MOST_TRIES):
            values = self._run(seeds, truth)
            if all(met := values[len(names) :]):
                named = list(zip(names, values, strict=False))
                return dict(named[len(graphs.data) :]), dict(named[: len(graphs.data)])
            successes += met
        raise UnmetConstraint(self.constrained[successes.argmin()])

    def prior(self, seed: Seed) -> Values:
        return self.joint(seed)[0]

    def likelihood(self, seed: Seed, params: Values) -> Values:
        """One data set, given the free variables."""
        return self.joint(seed, params)[1]


def _is_generator(variable: Any) -> bool:
    return isinstance(variable.get_value(borrow=True), np.random.Generator)


def _may_constrain(model: Any, variable: Any) -> bool:
    """Whether the transform may differ from the distribution's default. Any interval may."""
    transform = model.rvs_to_transforms[variable]
    if transform is None:
        return False
    is_interval = isinstance(transform, optional("pymc.distributions.transforms").Interval)
    return is_interval or type(transform) is not type(compat.default_transform(variable))


def _is_met(model: Any, variable: Any) -> Any:
    """A graph of whether the draw meets the constraint: the transform and its inverse keep it."""
    transform, given = model.rvs_to_transforms[variable], variable.owner.inputs
    back = transform.backward(transform.forward(variable, *given), *given)
    return (abs(back - variable) <= _ROUND_TRIP_ERROR * (_NEAR_ZERO + abs(variable))).all()
