"""Feeding arrays to jitted functions in blocks, in the precision that they came in."""

import contextlib
import functools
import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import joblib
import numpy as np

from sbival.core.columns import join_rows, take_rows
from sbival.core.compile.contexts import JaxContext, lenient
from sbival.core.inputs import is_traced
from sbival.core.types import PyTree

_BLOCK_BYTES = 4 * 2**20  # Larger blocks need fewer calls, and smaller ones stay in the cache.
_ALIGNMENT = 64  # XLA reads an array in place only if its address is a multiple of this.
_MOST_THREADS = 8  # Each thread holds a block in memory.
_num_cores = functools.cache(joblib.cpu_count)


def keeping_precision(tree: PyTree) -> contextlib.AbstractContextManager:
    """A context in which JAX leaves these arrays' 64-bit values as they are."""
    wide = any(x.dtype.itemsize > (8 if x.dtype.kind == "c" else 4) for x in jax.tree.leaves(tree))
    return jax.enable_x64(True) if wide else contextlib.nullcontext()


def map_blocks(function: Callable[..., PyTree], draws: Any, *others: Any) -> PyTree:
    """Apply a jitted function that treats rows independently. Unless traced, the result is NumPy's.

    NumPy arrays go through in blocks, because copying one whole to the device costs more than
    ranking it, and doubles the memory.
    """
    if is_traced((draws, others)):
        return function(draws, *others)
    with jax.core.eval_context(), keeping_precision((draws, others)), lenient():
        if isinstance(draws, jax.Array):
            return jax.device_get(function(draws, *others))
        arrays = [np.asarray(array) for array in (draws, *others)]
        size = min(len(draws), max(1, _BLOCK_BYTES // arrays[0][0].nbytes))
        results = stream_blocks(lambda _, block: function(*block), arrays, size)
        return take_rows(join_rows(results), slice(len(draws)))


def stream_blocks(
    call: Callable[[int, list[np.ndarray]], PyTree],
    arrays: list[np.ndarray],
    size: int,
    *,
    threaded: bool = False,
) -> list[PyTree]:
    """The results of call(num_real, block) for each block of `size` rows, as NumPy arrays.

    The last block is padded with zeros, so that only one shape is compiled. `num_real` counts the
    rows before the padding. `threaded` suits a call that does much of its work in NumPy.
    """
    count, context = len(arrays[0]), JaxContext.current()

    def buffers() -> list[np.ndarray]:
        return [_aligned_empty(array, size) for array in arrays]

    def launch(start: int, block: list[np.ndarray]) -> PyTree:
        num_real = min(size, count - start)
        for buffer, array in zip(block, arrays, strict=True):
            buffer[:num_real], buffer[num_real:] = array[start : start + num_real], 0
        return call(num_real, block)

    def in_thread(start: int) -> PyTree:
        with context.entered():
            return jax.device_get(launch(start, buffers()))

    starts = range(0, count, size)
    if threaded and len(starts) > 1:
        with ThreadPoolExecutor(min(_MOST_THREADS, _num_cores())) as pool:
            return list(pool.map(in_thread, starts))
    # Each result is fetched only after the next block is launched, so that copying and computing
    # overlap. Two sets of buffers take turns, so that a block in use is never overwritten.
    turns = itertools.cycle(buffers() for _ in range(2))
    launched = itertools.chain(map(launch, starts, turns), [None])
    return [jax.device_get(result) for result, _ in itertools.pairwise(launched)]


def _aligned_empty(array: np.ndarray, size: int) -> np.ndarray:
    """An empty block of `size` rows like those of `array`, which XLA can read without a copy."""
    length = size * array[0].nbytes
    space = np.empty(length + _ALIGNMENT, np.uint8)
    start = -space.ctypes.data % _ALIGNMENT
    block = space[start : start + length].view(array.dtype.newbyteorder("="))
    return block.reshape(size, *array.shape[1:])


def on_host(function: Callable[..., np.ndarray], shape: tuple[int, ...], *args: Any) -> Any:
    """Call a float64 NumPy function with a result of this shape, under `jit` or outside it."""
    if not is_traced(args):
        return function(*map(np.asarray, args))
    result = jax.ShapeDtypeStruct(shape, jax.dtypes.canonicalize_dtype(float))

    def call(*values: Any) -> np.ndarray:
        return np.asarray(function(*map(np.asarray, values)), result.dtype)

    return jax.pure_callback(call, result, *args, vmap_method="sequential")
