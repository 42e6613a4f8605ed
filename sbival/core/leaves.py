"""The leaves of a run that was made by hand, as NumPy arrays."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from sbival.core.types import Failure, PyTree, Run

TREES = ("truth", "data", "draws", "info")
"""The fields of a run that hold arrays."""


def with_numpy_leaves(run: Run) -> Run:
    """The run with JAX arrays, tensors, numbers and lists of numbers as NumPy arrays."""
    trees = {name: _converted(getattr(run, name), name) for name in TREES}
    failures = {int(index): _as_failure(why, index) for index, why in run.failures.items()}
    rejected = _as_array(run.rejected, "rejected")
    rejected = rejected if rejected.size else rejected.astype(int)
    return dataclasses.replace(run, **trees, failures=failures, rejected=rejected)


def _as_failure(why: Any, index: int) -> Failure:
    if isinstance(why, tuple | list) and len(why) == 2:
        return Failure(*why)
    if not isinstance(why, Failure):
        raise TypeError(f"failures[{index}] is {why!r}, but must be (stage, message).")
    return why


def _is_list_of_numbers(node: Any) -> bool:
    """Whether it is numbers in nested lists. A list of arrays is not: it may hold parameters."""
    if not isinstance(node, list) or not node:
        return False
    first = node[0]
    scalar = isinstance(first, numbers.Number | np.generic) or getattr(first, "shape", None) == ()
    return scalar or _is_list_of_numbers(first)


def _converted(node: PyTree, name: str) -> PyTree:
    if isinstance(node, Mapping):
        items = {key: _converted(value, f"{name}[{key!r}]") for key, value in node.items()}
        return node if all(items[key] is node[key] for key in items) else items
    if _is_list_of_numbers(node) or jax.tree_util.all_leaves([node]):
        return _as_array(node, name)
    return jax.tree_util.tree_map_with_path(
        lambda at, child: _converted(child, name + jax.tree_util.keystr(at)),
        node,
        is_leaf=lambda child: child is not node,
    )


def _as_array(leaf: Any, name: str) -> np.ndarray:
    what = f"The run's {name} is a {type(leaf).__name__}"
    if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
        raise ValueError(f"{what} with masked entries. Fill them, as with NaN.")
    try:
        array = np.asarray(leaf)
    except (TypeError, ValueError, RuntimeError) as error:  # Keys, ragged lists, tensors on a GPU.
        raise TypeError(f"{what} that NumPy cannot read as an array: {error}") from error
    if array.dtype.hasobject or array.dtype.names or isinstance(leaf, str | bytes):
        raise TypeError(
            f"{what}, with dtype {array.dtype}. It must be an array of numbers, or a dict, tuple "
            "or list of such arrays."
        )
    return array
