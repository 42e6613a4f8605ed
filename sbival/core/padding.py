"""Data sets of varying size, which a run holds side by side with padding after the shorter ones.

A data set's trials lie along its first axis. Users give them as a list, padded with NaN, as a
masked array, or beside an array that is called mask.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from sbival.core import inputs
from sbival.core.columns import holds_nan, in_structure_of, named_leaves, take_rows
from sbival.core.external import marked_like
from sbival.core.facts import Padding
from sbival.core.formatting import listed
from sbival.core.types import PyTree

Sizes: TypeAlias = dict[str, Int[np.ndarray, " N"]]
PADDED_SHARE = 0.2
"""If fewer data sets than this end in NaN, they are taken to have broken off, as an ODE may."""


class Filled(NamedTuple):
    """What the diagnostics read in place of padded data: `filled` arrays by name, and the sizes."""

    arrays: dict[str, np.ndarray]
    sizes: Sizes

    def predictors(self) -> list[np.ndarray]:
        """For regressions: a padded array's log size, and the mean and the sd of its trials."""
        found: list[np.ndarray] = []
        for name, leaf in self.arrays.items():
            is_padded = name in self.sizes
            found += (
                [np.log1p(self.sizes[name]), leaf.mean(1), leaf.std(1)] if is_padded else [leaf]
            )
        return found


def is_list(node: Any) -> bool:
    """Whether it is a list, or an array or a column of objects."""
    is_of_objects = getattr(getattr(node, "dtype", None), "kind", "") == "O" and np.ndim(node) == 1
    return isinstance(node, list) or is_of_objects


def _length(data_set: Any) -> int | None:
    has_axes = isinstance(data_set, list | tuple) or len(getattr(data_set, "shape", ()))
    return len(data_set) if has_axes else None


def _as_float(array: np.ndarray) -> np.ndarray:
    if holds_nan(array.dtype):
        return array
    return array.astype(np.float32 if np.abs(array).max(initial=0) <= 2**24 else np.float64)


def _ends_early(is_absent: np.ndarray) -> bool:
    """Whether the absent entries are whole trials, which come last in their data sets."""
    trials = is_absent.reshape(*is_absent.shape[:2], -1)
    return bool((trials == trials[..., :1]).all() and (trials[:, 1:] >= trials[:, :-1]).all())


def _stacked(what: str, data_sets: list[np.ndarray]) -> np.ndarray:
    """NaN marks the padding, so any NaN of a data set's own becomes infinity, and still fails."""
    shapes = {own.shape[1:] for own in data_sets if own.size}
    if len(shapes) != 1 or not all(own.ndim for own in data_sets):
        came = listed(sorted({own.shape for own in data_sets}))
        raise ValueError(
            f"The data sets in {what} have the shapes {came}. "
            "Only their first axis, that of the trials, may differ in length."
        )
    trials = _as_float(np.concatenate([own for own in data_sets if own.size]))
    sizes = np.array([len(own) for own in data_sets])
    stacked = np.full((len(sizes), sizes.max(), *shapes.pop()), np.nan, trials.dtype)
    stacked[np.arange(sizes.max()) < sizes[:, None]] = np.where(np.isnan(trials), np.inf, trials)
    return stacked


def with_nan_padding(what: str, data: PyTree) -> tuple[PyTree, dict[str, str | None]]:
    """NumPy arrays of data that may be listed or masked, and the names of those that were.

    For a listed array, the name leads to the dtype that its data sets had.
    """
    if is_list(data) and len(data) and all(isinstance(item, Mapping) for item in data):
        if len({frozenset(item) for item in data}) > 1:
            raise ValueError(f"The data sets in {what} differ in their names. Give all the same.")
        data = {key: [item[key] for item in data] for key in next(iter(data))}
    data = dict(data) if isinstance(data, Mapping) else data
    leaves, structure = jax.tree.flatten(data, is_list)
    names, declared = named_leaves(jax.tree.unflatten(structure, range(len(leaves))), "data"), {}
    for name, place in names.items():
        leaf, dtype = leaves[place], None
        if isinstance(leaf, np.ma.MaskedArray) and np.ma.is_masked(leaf):
            absent = np.ma.getmaskarray(leaf)  # It is of one data set, or of many.
            if not any(_ends_early(x) for x in (absent[None], absent) if x.ndim > 1):
                continue
            own = _as_float(leaf.data)
            leaves[place] = np.where(absent, np.nan, np.where(np.isnan(own), np.inf, own))
        elif is_list(leaf) and len(set(map(_length, leaf))) > 1:
            data_sets = [np.asarray(inputs.numeric_array(what, x, real=False)) for x in leaf]
            leaves[place] = _stacked(what, data_sets)
            dtype = np.result_type(*{own.dtype for own in data_sets if own.size}).name
        else:
            continue
        declared[name] = dtype
    return inputs.as_arrays(what, jax.tree.unflatten(structure, leaves), real=False), declared


def _sizes_before_nan(leaf: Any) -> Any:
    xp: Any = jnp if inputs.is_traced(leaf) else np
    is_present = ~xp.isnan(leaf).all(tuple(range(2, leaf.ndim)))
    return (is_present * xp.arange(1, leaf.shape[1] + 1)).max(1, initial=0)


def share_padded(leaf: np.ndarray) -> float:
    """The share of these data sets that have some trials, and then only NaN."""
    if leaf.ndim < 2 or not leaf.size or not np.isnan(leaf[:, -1]).any():
        return 0.0
    sizes = _sizes_before_nan(leaf)
    return float(np.mean((sizes > 0) & (sizes < leaf.shape[1])))


def _mask_among(leaves: Mapping[str, np.ndarray]) -> str | None:
    """The name of the array that is true for the first trials, and false for the padding."""
    for name, leaf in leaves.items():
        is_flag = name.lower().endswith("mask") and leaf.ndim > 1 and np.isin(leaf, (0, 1)).all()
        if is_flag and not leaf.all() and _ends_early(leaf == 0):
            return name
    return None


def read_data(what: str, given: PyTree) -> tuple[PyTree, Padding | None]:
    """Many data sets as NumPy arrays [N, ...], and their padding if they vary in size."""
    data, declared = with_nan_padding(what, given)
    leaves = named_leaves(data, "data")
    padded = [n for n, x in leaves.items() if n in declared or share_padded(x) >= PADDED_SHARE]
    if mask := _mask_among(leaves):
        shape = leaves[mask].shape[:2]
        padded = [name for name, x in leaves.items() if name != mask and x.shape[:2] == shape]
    if not padded:
        return data, None
    dtypes = {name: dtype for name, dtype in declared.items() if dtype}
    return data, covering(Padding(longest=dict.fromkeys(padded, 1), mask=mask, listed=dtypes), data)


def sizes_of(data: PyTree, padding: Padding) -> Sizes:
    """How many trials each data set has in each padded array."""
    leaves = named_leaves(data, "data")
    if padding.mask is None:
        return {name: _sizes_before_nan(leaves[name]) for name in padding.longest}
    mask = leaves[padding.mask]
    return dict.fromkeys(padding.longest, (mask.reshape(*mask.shape[:2], -1) != 0).any(2).sum(1))


def covering(padding: Padding, data: PyTree) -> Padding:
    """The same kind of padding, with the sizes that these data sets have."""
    sizes = sizes_of(data, padding)
    together = zip(*(sizes[name].tolist() for name in padding.listed), strict=True)
    longest = {name: int(own.max(initial=1)) for name, own in sizes.items()}
    return dataclasses.replace(padding, longest=longest, sizes=tuple(sorted(set(together))))


def widened(data: PyTree, like: PyTree, padding: Padding | None) -> PyTree:
    """The data with more padding, wherever the arrays in `like` have room for more trials."""
    if padding is None:
        return data
    leaves, others = named_leaves(data, "data"), named_leaves(like, "data")
    for name in filter(None, [*padding.longest, padding.mask]):
        leaf = leaves[name] if padding.mask else _as_float(leaves[name])
        more = [(0, 0), (0, max(0, others[name].shape[1] - leaf.shape[1]))]
        value = 0 if padding.mask else np.nan
        leaves[name] = np.pad(leaf, more + [(0, 0)] * (leaf.ndim - 2), constant_values=value)
    return in_structure_of(data, leaves, "data")


@np.errstate(all="ignore")
def filled(data: PyTree, padding: Padding | None) -> PyTree:
    """The data with each set's own trials repeated in place of its padding.

    The copies are shifted so that the set keeps its mean. Only broken data still hold NaN then.
    """
    if padding is None:
        return data
    leaves = named_leaves(data, "data")
    for name, sizes in sizes_of(data, padding).items():
        leaf, places = _as_float(leaves[name]), np.arange(padding.longest[name])
        tiled = leaf[np.arange(len(leaf))[:, None], places % sizes.clip(1)[:, None]]
        is_copy = (places >= sizes[:, None]).reshape(len(leaf), -1, *[1] * (leaf.ndim - 2))
        own, copied = (
            np.where(part, tiled, 0).sum(1, keepdims=True) / part.sum(1, keepdims=True).clip(1)
            for part in (~is_copy, is_copy)
        )
        tiled += np.where(is_copy, own - copied, 0).astype(tiled.dtype)
        # A list or a mask can say that a data set is empty. NaN throughout says that it broke.
        if padding.mask or name in padding.listed:
            tiled[sizes == 0] = 0
        leaves[name] = tiled
    return in_structure_of(data, leaves, "data")


def predictors_of(data: PyTree) -> list[np.ndarray]:
    """The arrays to regress on, of plain data or of `Filled` ones."""
    return data.predictors() if isinstance(data, Filled) else jax.tree.leaves(data)


def for_diagnostics(data: PyTree, padding: Padding | None) -> PyTree:
    """The data as they are, or as `Filled` if they are padded."""
    if padding is None or data is None:
        return data
    arrays = named_leaves(filled(data, padding), "data")
    return Filled({n: x for n, x in arrays.items() if n != padding.mask}, sizes_of(data, padding))


@dataclasses.dataclass(frozen=True, eq=False)
class _AtOwnSize:
    function: Callable[..., Any]
    padding: Padding
    place: int
    holds_users_code: ClassVar[bool] = True

    def __call__(self, *args: Any) -> Any:
        data, names = args[self.place], self.padding.listed
        sizes = sizes_of(take_rows(data, np.newaxis), self.padding)
        own = [sizes[name][0] for name in names]
        if not inputs.is_traced(data):
            return self._call(args, list(map(int, own)))
        # Shapes cannot depend on traced values, so the function is traced once for each size.
        branch = (np.array(self.padding.sizes) == jnp.stack(own)).all(1).argmax()
        branches = [functools.partial(self._call, args, each) for each in self.padding.sizes]
        return jax.lax.switch(branch, branches)

    def _call(self, args: tuple, sizes: Any) -> Any:
        leaves = named_leaves(data := args[self.place], "data")
        for (name, dtype), size in zip(self.padding.listed.items(), sizes, strict=True):
            is_traced = inputs.is_traced(leaves[name])
            wanted = jax.dtypes.canonicalize_dtype(dtype) if is_traced else dtype
            leaves[name] = leaves[name][:size].astype(wanted)
        cut = in_structure_of(data, leaves, "data")
        return self.function(*args[: self.place], cut, *args[self.place + 1 :])


def at_own_size(function: Any, padding: Padding | None, place: int = 1) -> Any:
    """Make a function of one data set, its argument at `place`, get listed ones without padding."""
    if padding is None or not padding.listed or not callable(function):
        return function
    return marked_like(function, _AtOwnSize(function, padding, place))
