"""Simulating truths and data with a simulator that JAX can trace.

Simulation is compiled apart from the sampler, in blocks of its own size, so not even rounding lets
the width or the sampler change a truth.
"""

import functools
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from sbival.core.columns import join_rows, power_of_two_below, size_in_bytes, take_rows
from sbival.core.compile.programs import Program
from sbival.core.external import External, pointing_to_external
from sbival.core.protocols import details_of
from sbival.core.types import Failure, PyTree
from sbival.simulation.plan import Plan, Role, key_for
from sbival.simulation.sources import screening
from sbival.simulation.sources.contract import Simulated, Source, shapes_of
from sbival.simulation.sources.drawing import checked_arrays, draw_both

_SAMPLE_BLOCKS = 8
_LARGEST_BLOCK = screening.SAMPLE // _SAMPLE_BLOCKS
_BLOCK_BYTES = screening.SAMPLE_BYTES // _SAMPLE_BLOCKS
_CACHED_BLOCKS = _SAMPLE_BLOCKS + 2  # The first blocks must outlast those of a pilot.
_INDEX = jax.ShapeDtypeStruct((), np.int32)


class CompiledSource(Source):
    """Simulates a block of simulations at a time."""

    program: Program
    has_compiled_part = True

    def __init__(self, plan: Plan) -> None:
        simulator, words, rule = plan.simulator, plan.words, plan.reject
        self._words, self._rule = words, rule

        def simulate_one(words: jax.Array, index: jax.Array) -> tuple:
            first, second = (key_for(words, index, role) for role in (Role.PRIOR, Role.LIKELIHOOD))
            drawn = draw_both(simulator, first, second, index)
            truth, data = checked_arrays(*drawn, jnp.asarray, details_of(simulator).has_data)
            skipped: Any = False
            if rule is not None and not isinstance(rule, External):
                with pointing_to_external("the reject rule"):
                    skipped = screening.is_skipped(rule, data)
            skipped = jnp.asarray(skipped, bool)
            return truth, data, skipped, details_of(simulator).is_possible(truth, data)

        one = Program(simulate_one, words, _INDEX)
        self.shapes = shapes_of(one.shapes[:2])
        self._size = power_of_two_below(_BLOCK_BYTES / size_in_bytes(self.shapes), _LARGEST_BLOCK)
        indices = jax.ShapeDtypeStruct((self._size,), np.int32)
        self.program = Program(jax.vmap(one.function, (None, 0)), words, indices)
        self._draw = functools.lru_cache(_CACHED_BLOCKS)(self._draw_block)
        self._block = functools.lru_cache(_CACHED_BLOCKS)(self._simulate_block)
        self._lock = threading.Lock()

    def _draw_block(self, first: int) -> tuple[PyTree, PyTree, np.ndarray, np.ndarray]:
        return self.program(self._words, np.arange(first, first + self._size, dtype=np.int32))

    @functools.cached_property
    def _first_sizes(self) -> screening.Sizes:
        return screening.sizes_of(self._draw(0)[1])

    @functools.cached_property
    def _limits(self) -> dict[str, float]:
        firsts = range(0, screening.SAMPLE, self._size)
        blocks = (self._draw(first)[1] for first in firsts)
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
        truth, data, skipped, possible = self._draw(first)
        if isinstance(self._rule, External):
            skipped = screening.skipped_rows(self._rule, data, len(index))
        failures = (
            dict.fromkeys(index[~possible & ~skipped].tolist(), screening.IMPOSSIBLE)
            | self._absurd(index, data, skipped)
            | screening.non_finite(index, truth, data, skipped)
        )
        return Simulated(index, truth, data, skipped, failures)

    def __call__(self, index: Int[np.ndarray, " n"], *, catch: bool = True) -> Simulated:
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
