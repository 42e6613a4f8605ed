"""Running row-wise functions on any number of rows, accurately and without compiling for each.

Concrete arrays go through in float64, in blocks padded to a power of two. Traced ones go through
whole, and are summed in two stages so that float32 keeps its digits.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from sbival.core.columns import power_of_two_below
from sbival.core.compile.contexts import lenient
from sbival.core.inputs import is_traced
from sbival.stats.blocks import stream_blocks

RowFunction = Callable[..., Any]
_NUMBERS_IN_BLOCK = 2**18  # Larger blocks need fewer calls, and smaller ones stay in the cache.
_SMALLEST_BLOCK = 256  # All small inputs are padded to this, and so share one compiled program.
_SUMMED_AT_ONCE = 128  # Rounding errors grow with the length of a plain sum, so it is kept short.


def _floats(arrays: tuple) -> list[Array]:
    return [jnp.asarray(array, jax.dtypes.canonicalize_dtype(float)) for array in arrays]


def _by_block(
    call: Callable[[int, list[np.ndarray]], Any], rows: tuple, *, threaded: bool = False
) -> list[np.ndarray]:
    """Stream the rows in float64, in blocks whose size is a power of two."""
    arrays, count = [np.asarray(array) for array in rows], len(rows[0])
    row_size = max(array[0].size for array in arrays)
    longest = power_of_two_below(_NUMBERS_IN_BLOCK / row_size, _NUMBERS_IN_BLOCK)
    size = power_of_two_below(max(2 * count - 1, _SMALLEST_BLOCK), longest)
    with jax.core.eval_context(), jax.enable_x64(True), lenient():
        return stream_blocks(call, arrays, size, threaded=threaded)


@functools.partial(jax.jit, static_argnums=0)
def _apply(function: RowFunction, rows: tuple, shared: tuple) -> Array:
    return function(*_floats((*rows, *shared)))


def map_rows(function: RowFunction, rows: tuple, *shared: Any, presort: bool = False) -> Any:
    """Return function(*rows, *shared), which must give a result for each row on its own.

    `presort` sorts the last axis of the first array, with NumPy where it can: XLA sorts over ten
    times slower on a CPU.
    """
    if is_traced((rows, shared)):
        return _apply(function, (jnp.sort(rows[0]), *rows[1:]) if presort else rows, shared)

    def call(_: int, block: list[np.ndarray]) -> Array:
        return _apply(function, (np.sort(block[0]) if presort else block[0], *block[1:]), shared)

    return np.concatenate(_by_block(call, rows, threaded=presort))[: len(rows[0])]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _sum(
    function: RowFunction, n_bins: int | None, real: Int[Array, ""], rows: tuple, shared: tuple
) -> Array:
    """Sum the terms of the first `real` rows: in short runs first, and then pairwise."""
    count = len(rows[0])
    stage = min(count, _SUMMED_AT_ONCE)

    def staged(values: Array) -> Array:
        tail = (1,) * (values.ndim - 1)
        values = jnp.where((jnp.arange(count) < real).reshape(-1, *tail), values, 0)
        values = jnp.pad(values, [(0, -count % stage)] + [(0, 0)] * len(tail))
        return values.reshape(-1, stage, *values.shape[1:])

    terms = function(*_floats((*rows, *shared)))
    if n_bins is not None:
        bins, values = map(staged, terms)
        sums = jax.vmap(functools.partial(jax.ops.segment_sum, num_segments=n_bins))(values, bins)
    else:
        sums = staged(terms).sum(1)
    while len(sums) > 1:
        half = len(sums) // 2
        sums = jnp.concatenate([sums[:half] + sums[half : 2 * half], sums[2 * half :]])
    return sums[0]


@functools.cache
def _weighted(function: RowFunction) -> RowFunction:
    def with_weights(weights: Array, *arguments: Array) -> Any:
        terms = function(*arguments)
        *bins, values = terms if isinstance(terms, tuple) else (terms,)
        weights = weights.reshape(-1, *[1] * (values.ndim - 1))
        # A row of weight 0 adds nothing, even if its term is infinite.
        values = jnp.where(weights == 0, 0, values) * weights
        return (*bins, values) if bins else values

    return with_weights


def sum_rows(
    function: RowFunction, rows: tuple, *shared: Any, n_bins: int | None = None, weights: Any = None
) -> Any:
    """Sum function(*rows, *shared) over rows, or by bin if it gives each row's (bin, terms)."""
    if weights is not None:
        function, rows = _weighted(function), (weights, *rows)
    if is_traced((rows, shared)):
        return _sum(function, n_bins, len(rows[0]), rows, shared)
    sums = _by_block(lambda real, block: _sum(function, n_bins, real, tuple(block), shared), rows)
    return functools.reduce(np.add, sums)[()]


def mean_rows(function: RowFunction, rows: tuple, *shared: Any, weights: Any = None) -> Any:
    """The mean over rows of function(*rows, *shared)."""
    total = len(rows[0]) if weights is None else weights.sum()
    return sum_rows(function, rows, *shared, weights=weights) / total


def namespace(*arrays: Any) -> Any:
    """jax.numpy if any of the arrays is traced, and else NumPy."""
    return jnp if is_traced(arrays) else np
