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
from jaxtyping import Array, Float, Int

from sbival.core.columns import power_of_two_below
from sbival.core.compile.contexts import lenient
from sbival.core.inputs import is_traced
from sbival.stats.blocks import stream_blocks

RowFunction = Callable[..., Any]
_NUMBERS_IN_BLOCK = 2**18
_SMALLEST_BLOCK = 256
_SUMMED_AT_ONCE = 128


def _floats(arrays: tuple) -> list[Array]:
    return [jnp.asarray(array, jax.dtypes.canonicalize_dtype(float)) for array in arrays]


def _by_block(
    call: Callable[[int, list[np.ndarray]], Any], rows: tuple, *, threaded: bool = False
) -> list[np.ndarray]:
    """Stream the rows in float64, in blocks whose size is a power of two."""
    arrays, count = [np.asarray(array) for array in rows], len(rows[0])
    longest = power_of_two_below(
        _NUMBERS_IN_BLOCK / max(x[0].size for x in arrays), _NUMBERS_IN_BLOCK
    )
    size = power_of_two_below(max(2 * count - 1, _SMALLEST_BLOCK), longest)
    with jax.core.eval_context(), jax.enable_x64(True), lenient():
        return stream_blocks(call, arrays, size, threaded=threaded)


@functools.partial(jax.jit, static_argnums=0)
def _apply(function: RowFunction, rows: tuple, shared: tuple) -> Array:
    return function(*_floats((*rows, *shared)))


def map_rows(function: RowFunction, rows: tuple, *shared: Any, presort: bool = False) -> Any:
    """function(*rows, *shared), which gives a result for each row.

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
        partial = jax.vmap(functools.partial(jax.ops.segment_sum, num_segments=n_bins))(
            values, bins
        )
    else:
        partial = staged(terms).sum(1)
    return _pairwise_sum(partial)


def _pairwise_sum(values: Float[Array, "n ..."]) -> Float[Array, "..."]:
    while len(values) > 1:
        half = len(values) // 2
        values = jnp.concatenate([values[:half] + values[half : 2 * half], values[2 * half :]])
    return values[0]


def sum_rows(function: RowFunction, rows: tuple, *shared: Any, n_bins: int | None = None) -> Any:
    """The sum over rows of function(*rows, *shared). With `n_bins`, it returns (bin, values)."""
    if is_traced((rows, shared)):
        return _sum(function, n_bins, len(rows[0]), rows, shared)
    sums = _by_block(lambda real, block: _sum(function, n_bins, real, tuple(block), shared), rows)
    return functools.reduce(np.add, sums)[()]


def mean_rows(function: RowFunction, rows: tuple, *shared: Any) -> Any:
    """The mean over rows of function(*rows, *shared)."""
    return sum_rows(function, rows, *shared) / len(rows[0])


def namespace(*arrays: Any) -> Any:
    """jax.numpy if any of the arrays is traced, and else NumPy."""
    return jnp if is_traced(arrays) else np
