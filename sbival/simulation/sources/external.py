"""Simulating truths and data with a simulator that has an external part."""

import functools
import traceback
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Int

from sbival.core import inputs
from sbival.core.columns import stack_rows
from sbival.core.compile.programs import Program
from sbival.core.external import External
from sbival.core.protocols import details_of
from sbival.core.types import Failure, PyTree
from sbival.simulation.plan import FAILURES_BEFORE_STOPPING, Plan, Role, key_for, seed_for
from sbival.simulation.sources import screening
from sbival.simulation.sources.contract import Simulated, Source, shapes_of
from sbival.simulation.sources.drawing import checked_arrays, draw_data, draw_params
from sbival.simulation.stragglers import Stopwatch


class ExternalSource(Source):
    """Simulates one simulation at a time."""

    stopwatch: Stopwatch

    def __init__(self, plan: Plan) -> None:
        self._simulator, self._words, self._rule = plan.simulator, plan.words, plan.reject
        self.stopwatch = Stopwatch()
        self.is_thread_safe = details_of(plan.simulator).is_thread_safe and plan.reject is None
        parts = (plan.simulator.prior, plan.simulator.likelihood)
        self.has_compiled_part = not all(isinstance(part, External) for part in parts)
        self._programs: dict[Role, Program] = {}
        self._ahead: dict[int, tuple[PyTree, PyTree] | Failure] = {}
        self.shapes = plan.shapes or self._first_shapes()

    def _first_shapes(self) -> PyTree:
        """Simulate until one succeeds. The results are kept, for they may have been dear."""
        for index in range(FAILURES_BEFORE_STOPPING):
            self._ahead[index] = result = self._one(index, catch=True)
            if not isinstance(result, Failure):
                return shapes_of(result)
            message = result.message
        raise RuntimeError(
            f"The first {FAILURES_BEFORE_STOPPING} simulations all raised an error. The last:\n\n"
            f"{message}"
        )

    def _step(self, role: Role, index: int, params: PyTree, catch: bool) -> PyTree:
        simulator = self._simulator
        part = simulator.prior if role is Role.PRIOR else simulator.likelihood
        if isinstance(part, External):
            copy = () if role is Role.PRIOR else (jax.tree.map(np.array, params),)
            return _caught(lambda: part(seed_for(self._words, index, role), *copy), catch)

        def traced(words: jax.Array, index: jax.Array, params: PyTree) -> PyTree:
            key = key_for(words, index, role)
            if role is Role.PRIOR:
                return draw_params(simulator, key, index)
            return draw_data(simulator, key, params)

        args = (self._words, np.int32(index), params)
        if role not in self._programs:
            self._programs[role] = Program(traced, *args)
        return self._programs[role](*args)

    def _one(self, index: int, *, catch: bool) -> tuple[PyTree, PyTree] | Failure:
        with self.stopwatch.timing(np.array([index])):
            return self._draw(index, catch)

    def _draw(self, index: int, catch: bool) -> tuple[PyTree, PyTree] | Failure:
        if isinstance((details := details_of(self._simulator)).joint, External):
            seed = seed_for(self._words, index, Role.LIKELIHOOD)
            given = jax.tree.map(lambda leaf: leaf[index % len(leaf)], details.truths)
            both = _caught(functools.partial(details.joint, seed, given), catch)
            if isinstance(both, Failure):
                return both
            return checked_arrays(both[0], both[1], _copied, details.has_data)
        truth = self._step(Role.PRIOR, index, None, catch)
        if isinstance(truth, Failure):
            return truth
        truth = jax.tree.map(_copied, truth)
        data = self._step(Role.LIKELIHOOD, index, truth, catch)
        return data if isinstance(data, Failure) else checked_arrays(truth, data, _copied)

    def ahead(self, index: Int[np.ndarray, " n"]) -> Simulated:
        made = {i: self._ahead.get(i) or self._one(i, catch=True) for i in map(int, index)}
        self._ahead |= made
        simulated = self(index)
        self._ahead |= made  # The call has taken them out.
        return simulated

    def __call__(self, index: Int[np.ndarray, " n"], *, catch: bool = True) -> Simulated:
        rows, failures = {}, {}
        for i in map(int, index):
            result = self._ahead.pop(i) if catch and i in self._ahead else self._one(i, catch=catch)
            if isinstance(result, Failure):
                failures[i] = result
                continue
            came, first = (jax.tree.map(np.shape, tree) for tree in (result, self.shapes))
            if came != first:
                raise ValueError(
                    f"Simulation {i} has (params, data) of shapes {came}, but the first had "
                    f"{first}. Shapes must not vary: pad the data, and return a mask with them."
                )
            rows[i] = result
        kept = np.array(list(rows), int)
        if not rows:
            return Simulated(kept, None, None, np.zeros(0, bool), failures)
        truth, data = stack_rows(list(rows.values()))
        skipped = np.zeros(len(kept), bool)
        if self._rule is not None:
            skipped[:] = [
                screening.is_skipped(self._rule, data_set) for _, data_set in rows.values()
            ]
        failures |= screening.non_finite(kept, truth, data, skipped)
        return Simulated(kept, truth, data, skipped, failures)


def _caught(call: Callable[[], PyTree], catch: bool) -> PyTree:
    """The result of external code, or a `Failure` if it raised or returned nothing."""
    try:
        result = call()
        nothing = Failure("simulator", "it returned None", "raised")
        return nothing if result is None and catch else result
    except Exception:
        if not catch:
            raise
        return Failure("simulator", traceback.format_exc(), "raised")


def _copied(leaf: Any) -> np.ndarray:
    """A copy, because external code may reuse its buffers."""
    return np.array(inputs.numeric_array("The simulator's output", leaf, real=False))
