"""Feeding arrays to kernels in blocks, in the precision that they came in."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sbival.columns import join_rows, take_rows
from sbival.inputs import is_traced
from sbival.types import PyTree

_BLOCK_BYTES = 4 * 2**20


def own_precision(tree: PyTree) -> contextlib.AbstractContextManager:
    """A context in which JAX leaves these arrays' 64-bit values as they are."""
    wide = any(leaf.dtype.itemsize > 4 for leaf in jax.tree.leaves(tree))
    return jax.enable_x64(True) if wide else contextlib.nullcontext()


def map_blocks(kernel: Callable[..., PyTree], draws: Any, *others: Any) -> PyTree:
    """Apply a kernel that treats rows independently. Unless traced, the result is NumPy's.

    Copying a whole array to the device costs more than the kernels do, and doubles the memory.
    """
    if is_traced((draws, others)):
        return kernel(draws, *others)
    with jax.core.eval_context(), own_precision((draws, others)):
        if isinstance(draws, jax.Array):
            return jax.device_get(kernel(draws, *others))
        arrays = [np.asarray(array) for array in (draws, *others)]
        count = len(draws)
        rows = min(count, max(1, _BLOCK_BYTES // draws[0].nbytes))
        parts = []
        for start in range(0, count, rows):
            # The last block overlaps the one before it, so that one shape is compiled.
            first = min(start, count - rows)
            block = [_native(array[first : first + rows]) for array in arrays]
            result = jax.device_get(kernel(*block))
            parts.append(take_rows(result, slice(start - first, None)))
        return join_rows(parts)


def _native(block: np.ndarray) -> np.ndarray:
    return block.astype(block.dtype.newbyteorder("="), copy=False)


def on_host(function: Callable[..., np.ndarray], shape: tuple[int, ...], *args: Any) -> Any:
    """Call a float64 NumPy function with a result of this shape, from a kernel or outside one."""
    if not is_traced(args):
        return function(*map(np.asarray, args))
    result = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(float))

    def call(*values: Any) -> np.ndarray:
        return np.asarray(function(*map(np.asarray, values)), result.dtype)

    return jax.pure_callback(call, result, *args, vmap_method="sequential")
