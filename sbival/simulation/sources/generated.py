"""Simulating truths and data.

Simulation is compiled apart from the sampler, in blocks of its own size, so not even rounding lets
the width or the sampler change a truth.
"""

import functools
import threading
import traceback
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from sbival.core import inputs
from sbival.core.columns import (
    join_rows,
    power_of_two_below,
    size_in_bytes,
    stack_rows,
    take_rows,
)
from sbival.core.compile.programs import Program
from sbival.core.external import External, pointing_to_external
from sbival.core.protocols import details_of
from sbival.core.types import Failure, PyTree
from sbival.simulation.execution.stragglers import Stopwatch
from sbival.simulation.plan import Plan
from sbival.simulation.seeds import Role, key_for, seed_for
from sbival.simulation.sources import screening
from sbival.simulation.sources.contract import Simulated, shapes_of
from sbival.simulation.sources.drawing import draw_both, draw_data, draw_params
from sbival.simulation.sources.screening import is_skipped

FAILURES_BEFORE_STOPPING = 8
_LARGEST_BLOCK = 32
_BLOCK_BYTES = 16 * 2**20
_INDEX = jax.ShapeDtypeStruct((), np.int32)


def _as_arrays(
    truth: PyTree, data: PyTree, convert: Callable[[Any], Any], has_data: bool = True
) -> tuple[PyTree, PyTree]:
    for what, tree in (("prior", truth), ("likelihood", data))[: 1 + has_data]:
        if size_in_bytes(jax.tree.map(convert, tree)) == 0:
            raise ValueError(f"The {what} returned {tree!r}; it must return at least one number.")
    inputs.refuse_complex("The prior's output", truth)
    return jax.tree.map(convert, (truth, data))


class CompiledSource:
    """Simulates with a simulator that JAX can trace, a block of simulations at a time."""

    def __init__(self, plan: Plan) -> None:
        simulator, words, rule = plan.simulator, plan.words, plan.reject
        self._words, self._rule = words, rule

        def simulate_one(words: jax.Array, index: jax.Array) -> tuple:
            first, second = (key_for(words, index, role) for role in (Role.PRIOR, Role.LIKELIHOOD))
            drawn = draw_both(simulator, first, second, index)
            truth, data = _as_arrays(*drawn, jnp.asarray, details_of(simulator).has_data)
            skipped: Any = False
            if rule is not None and not isinstance(rule, External):
                with pointing_to_external("the reject rule"):
                    skipped = is_skipped(rule, data)
            skipped = jnp.asarray(skipped, bool)
            return truth, data, skipped, details_of(simulator).is_possible(truth, data)

        one = Program(simulate_one, words, _INDEX)
        self.shapes = shapes_of(one.shapes[:2])
        self._size = power_of_two_below(_BLOCK_BYTES / size_in_bytes(self.shapes), _LARGEST_BLOCK)
        indices = jax.ShapeDtypeStruct((self._size,), np.int32)
        self.program: Program | None = Program(
            jax.vmap(one.function, (None, 0)), words, indices, style=plan.compilation
        )
        self._block = functools.lru_cache(maxsize=8)(self._simulate_block)
        self._lock = threading.Lock()

    def _draw(self, index: np.ndarray) -> tuple[PyTree, PyTree, np.ndarray, np.ndarray]:
        assert self.program is not None
        return self.program(self._words, index.astype(np.int32))

    @functools.cached_property
    def _first_sizes(self) -> screening.Sizes:
        return screening.sizes_of(self._draw(np.arange(self._size))[1])

    @functools.cached_property
    def _limits(self) -> dict[str, float]:
        firsts = range(0, screening.SAMPLE, self._size)
        blocks = (self._draw(first + np.arange(self._size))[1] for first in firsts)
        return screening.size_limits(
            join_rows(list(map(screening.sizes_of, blocks))), self.shapes[1]
        )

    def _absurd(self, index: np.ndarray, data: PyTree, skipped: np.ndarray) -> dict[int, Failure]:
        sizes = screening.sizes_of(data)
        # The limits take many simulations, and most runs never need them.
        if not screening.any_suspect(sizes, self._first_sizes, data):
            return {}
        return screening.absurd(index, sizes, skipped, self._limits)

    def _simulate_block(self, first: int) -> Simulated:
        index = np.arange(first, first + self._size)
        truth, data, skipped, possible = self._draw(index)
        if isinstance(self._rule, External):
            verdicts = [is_skipped(self._rule, take_rows(data, row)) for row in range(len(index))]
            skipped = np.array(verdicts, bool)
        failures = (
            dict.fromkeys(index[~possible & ~skipped].tolist(), screening.IMPOSSIBLE)
            | self._absurd(index, data, skipped)
            | screening.non_finite(index, truth, data, skipped)
        )
        return Simulated(index, truth, data, skipped, failures)

    def __call__(self, index: Int[np.ndarray, " n"], *, catch: bool = True) -> Simulated:
        """The simulations with these increasing indices."""
        parts: list[PyTree] = []
        failures: dict[int, Failure] = {}
        for first in np.unique(index // self._size) * self._size:
            with self._lock:
                block = self._block(int(first))
            wanted = index[slice(*index.searchsorted([first, first + self._size]))]
            parts.append(take_rows((block.truth, block.data, block.skipped), wanted - first))
            failures |= {i: failure for i, failure in block.failures.items() if i in wanted}
        truth, data, skipped = join_rows(parts)
        return Simulated(index, truth, data, skipped, failures)


class HostSource:
    """Simulates with a simulator that has an external part, one simulation at a time."""

    program: Program | None = None

    def __init__(self, plan: Plan) -> None:
        self._simulator, self._words, self._rule = plan.simulator, plan.words, plan.reject
        self._style, self.stopwatch = plan.compilation, Stopwatch()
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
            own_copy = () if role is Role.PRIOR else (jax.tree.map(np.array, params),)
            return _caught(lambda: part(seed_for(self._words, index, role), *own_copy), catch)

        def traced(words: jax.Array, index: jax.Array, params: PyTree) -> PyTree:
            key = key_for(words, index, role)
            if role is Role.PRIOR:
                return draw_params(simulator, key, index)
            return draw_data(simulator, key, params)

        args = (self._words, np.int32(index), params)
        if role not in self._programs:
            self._programs[role] = Program(traced, *args, style=self._style)
        return self._programs[role](*args)

    def _one(self, index: int, *, catch: bool) -> tuple[PyTree, PyTree] | Failure:
        with self.stopwatch.timing(np.array([index])):
            return self._draw(index, catch)

    def _draw(self, index: int, catch: bool) -> tuple[PyTree, PyTree] | Failure:
        if isinstance((details := details_of(self._simulator)).joint, External):
            seed = seed_for(self._words, index, Role.LIKELIHOOD)
            both = _caught(functools.partial(details.joint, seed, None), catch)
            if isinstance(both, Failure):
                return both
            return _as_arrays(both[0], both[1], _copied, details.has_data)
        truth = self._step(Role.PRIOR, index, None, catch)
        if isinstance(truth, Failure):
            return truth
        truth = jax.tree.map(_copied, truth)
        data = self._step(Role.LIKELIHOOD, index, truth, catch)
        return data if isinstance(data, Failure) else _as_arrays(truth, data, _copied)

    def __call__(self, index: Int[np.ndarray, " n"], *, catch: bool = True) -> Simulated:
        """The simulations with these increasing indices."""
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
        rule = self._rule or (lambda _: False)
        skipped = np.array([is_skipped(rule, own) for _, own in rows.values()], bool)
        return Simulated(
            kept,
            truth,
            data,
            skipped,
            failures | screening.non_finite(kept, truth, data, skipped),
        )


def _caught(call: Callable[[], PyTree], catch: bool) -> PyTree:
    """The result of external code, or a `Failure` if it raised or returned nothing."""
    try:
        result = call()
        return Failure("simulator", "it returned None") if result is None and catch else result
    except Exception:
        if not catch:
            raise
        return Failure("simulator", traceback.format_exc())


def _copied(leaf: Any) -> np.ndarray:
    """A copy, because external code may reuse its buffers."""
    return np.array(inputs.numeric_array("The simulator's output", leaf, real=False))
