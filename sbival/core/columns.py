"""Pytrees as named leaves and as columns of scalars."""

import collections
import itertools
import math
import zlib
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from jaxtyping import Bool, Int, Shaped

from sbival.core.types import PyTree


def named_leaves(tree: PyTree, root: str = "theta") -> dict[str, PyTree]:
    """Leaves in JAX's order, named by path: `mu`, `layer.w`, or `root` for a bare array."""
    paths = jax.tree_util.tree_flatten_with_path(tree)[0]
    names = [_path_name(path, root) for path, _ in paths]
    for name, count in collections.Counter(names).items():
        if count > 1:
            raise ValueError(f"Two leaves are both called {name!r}. Rename one of them.")
    return {name: leaf for name, (_, leaf) in zip(names, paths, strict=True)}


def in_structure_of(tree: PyTree, leaves: dict[str, PyTree], root: str = "theta") -> PyTree:
    """Named leaves in the structure of `tree`. If any is absent, the others stay in a dict."""
    names = named_leaves(tree, root)
    present = {name: leaves[name] for name in names if name in leaves}
    if len(present) < len(names):
        return present
    return jax.tree.unflatten(jax.tree.structure(tree), present.values())


def _path_name(path: tuple, root: str) -> str:
    name = jax.tree_util.keystr(path, simple=True, separator=".")
    if not path:
        return root
    return f"{root}.{name}" if isinstance(path[0], jax.tree_util.SequenceKey) else name


def element_name(name: str, index: Sequence[int | str]) -> str:
    """The name of one scalar of a leaf."""
    return f"{name}[{','.join(map(str, index))}]" if index else name


def column_names(
    name: str, shape: tuple[int, ...], labels: Sequence[Sequence[str]] = ()
) -> list[str]:
    """One name for each scalar of a leaf: `mu`, `theta[3]`, `L[1,0]`.

    The `labels` of an axis stand for its positions, if they tell all of them apart.
    """
    padded = [*labels, *[()] * len(shape)]
    axes: list[Sequence] = [
        names if len({*names}) == len(names) == n else range(n)
        for n, names in zip(shape, padded, strict=False)
    ]
    return [element_name(name, index) for index in itertools.product(*axes)]


def as_columns(
    tree: PyTree, leading: int, dtype: np.dtype | type | None = None
) -> Shaped[np.ndarray, "*leading columns"]:
    """All leaves side by side, each flattened after its first `leading` axes."""
    leaves = [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]
    flat = [x.reshape(*x.shape[:leading], math.prod(x.shape[leading:])) for x in leaves]
    return np.concatenate(flat, axis=-1, dtype=dtype, casting="unsafe")


def take_rows(tree: PyTree, rows: int | slice | list[int] | np.ndarray | None) -> PyTree:
    """The same rows of every leaf. `np.newaxis` makes each leaf a single row."""
    return jax.tree.map(lambda leaf: leaf[rows], tree)


def stack_rows(trees: list[PyTree]) -> PyTree:
    """Equal pytrees as the rows of one."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def join_rows(trees: list[PyTree]) -> PyTree:
    """The rows of equal pytrees, end to end."""
    if len(trees) == 1:
        return trees[0]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *trees)


def finite_rows(tree: PyTree, count: int) -> Bool[np.ndarray, " count"]:
    """Which of the `count` rows are free of NaN and infinity in every leaf."""
    finite = np.ones(count, bool)
    for leaf in jax.tree.leaves(tree):
        finite &= np.isfinite(leaf).all(axis=tuple(range(1, leaf.ndim)))
    return finite


def holds_nan(dtype: np.dtype) -> bool:
    """Whether it is a float of any width, or complex."""
    return jax.dtypes.issubdtype(dtype, np.inexact)


def real_parts(leaf: np.ndarray) -> list[np.ndarray]:
    """The leaf itself, or its real and imaginary parts."""
    return [leaf.real, leaf.imag] if np.iscomplexobj(leaf) else [leaf]


def checksum(tree: PyTree) -> int:
    """A number that changes with the leaves' values and their order."""
    total = 0
    for leaf in jax.tree.leaves(tree):
        total = zlib.crc32(np.asarray(leaf).tobytes(), total)
    return total


def non_finite_leaves(tree: PyTree, row: int, root: str = "theta") -> str:
    """The names of the leaves that hold NaN or infinity in this row."""
    leaves = named_leaves(tree, root)
    return ", ".join(name for name, leaf in leaves.items() if not np.isfinite(leaf[row]).all())


def size_in_bytes(tree: PyTree) -> int:
    """The memory that the leaves take, or would take if they are only shapes."""
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def power_of_two_below(limit: float, most: int) -> int:
    """The largest power of two within both bounds, and at least 1."""
    return 1 << int(math.log2(max(1, min(limit, most))))


def block_size(tree: PyTree, most_bytes: int = 4 * 2**20, most_rows: int = 64) -> int:
    """How many rows to handle at once. A power of two, so that few shapes are compiled."""
    row_bytes = size_in_bytes(take_rows(tree, slice(1)))
    return power_of_two_below(most_bytes / max(1, row_bytes), most_rows)


def equal_blocks(
    tree: PyTree, size: int
) -> Iterator[tuple[PyTree, Int[np.ndarray, " size"], Bool[np.ndarray, " size"]]]:
    """Each block, its row numbers, and which rows are real. Padding repeats the last row."""
    total = len(jax.tree.leaves(tree)[0])
    for rows in np.arange(0, total, size)[:, None] + np.arange(size):
        yield take_rows(tree, rows.clip(max=total - 1)), rows, rows < total
