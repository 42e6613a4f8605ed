"""Evaluating a model's functions on each simulation of a small sample."""

from collections.abc import Callable

import jax
import numpy as np

from sbival.core.columns import block_size, equal_blocks, join_rows, stack_rows, take_rows
from sbival.core.compile.programs import Program
from sbival.core.types import PyTree

_BLOCK = 32  # Samples of any length are cut into such blocks, so that they share one program.


def over_rows(function: Callable[..., PyTree], *, is_external: bool) -> Callable[..., PyTree]:
    """A function of one simulation as a function of leaves [n, ...]. It is compiled only once."""
    programs: list[Program] = []

    def in_python(*trees: PyTree) -> PyTree:
        # External code may write into its arguments, so it gets copies.
        rows = range(len(jax.tree.leaves(trees)[0]))
        return stack_rows([function(*jax.tree.map(np.array, take_rows(trees, r))) for r in rows])

    def compiled(*trees: PyTree) -> PyTree:
        trees = jax.tree.map(lambda x: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)), trees)
        results = []
        for block, _, is_real in equal_blocks(trees, block_size(trees, most_rows=_BLOCK)):
            if not programs:
                # A loop needs the memory of one simulation, where vmap would need that of all.
                programs.append(Program(lambda x: jax.lax.map(lambda r: function(*r), x), block))
            results.append(take_rows(programs[0](block), is_real))
        return join_rows(results)

    return in_python if is_external else compiled
