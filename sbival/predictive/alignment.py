"""Matching pandas and xarray arguments by their labels, before they become plain arrays."""

import functools
import inspect
import numbers
import re
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from sbival.core.formatting import listed

P = ParamSpec("P")
R = TypeVar("R")

# The names of the public arguments say what their axes mean.
_TARGETS = ("y_true", "labels", "times")
_GROUPS = ("groups", "folds")
_SAMPLES = ("samples", "prediction")
_CLASSES = ("probs", "logits")
_QUANTILES = ("quantiles", "prediction")
_SEEDS = ("key", "seed")
_BY_POSITION = "To match by position, pass .to_numpy() of each."


class _Axis(NamedTuple):
    """An axis's name, its length, its pandas index if any, and xarray's other coordinates on it."""

    name: Hashable
    size: int
    labels: Any
    coordinates: Mapping[Hashable, Any]


class _Labelled(NamedTuple):
    """A pandas or xarray value, the argument that it came in, and its name in messages."""

    argument: str
    title: str
    value: Any
    axes: list[_Axis]


def by_label(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function match its pandas and xarray arguments by label, with `aligned`."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def matching(*args: P.args, **kwargs: P.kwargs) -> R:
        bound = signature.bind(*args, **kwargs)
        values = aligned(list(bound.arguments.items()))
        bound.arguments.update(zip(list(bound.arguments), values, strict=True))
        return function(*bound.args, **bound.kwargs)

    return matching


def aligned(arguments: Sequence[tuple[str, Any]]) -> list[Any]:
    """Return the named arguments' values, with labelled ones as arrays in the targets' order."""
    arguments = [(name, _split_by_level(name, value)) for name, value in arguments]
    leaves = list(_leaves(arguments))
    labelled = [_Labelled(*leaf, axes) for leaf in leaves if (axes := _axes(leaf[2]))]
    if not labelled:
        return [value for _, value in arguments]
    reference = min(
        labelled, key=lambda x: (x.argument not in _TARGETS, x.argument in _GROUPS, len(x.axes))
    )
    plain = [
        title for name, title, value in leaves if name not in _SEEDS and _is_plain_array(value)
    ]
    arrays = iter([np.ascontiguousarray(_as_array(each, reference, plain)) for each in labelled])

    def replaced(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: replaced(each) for key, each in value.items()}
        return next(arrays) if _axes(value) else value

    return [replaced(value) for _, value in arguments]


def _leaves(arguments: Sequence[tuple[str, Any]]) -> Iterator[tuple[str, str, Any]]:
    for name, value in arguments:
        if isinstance(value, Mapping):
            for key, each in value.items():
                yield from ((name, f"{name}[{key!r}]", x) for *_, x in _leaves([(name, each)]))
        else:
            yield name, name, value


def _is(value: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))


def _axes(value: Any) -> list[_Axis]:
    """The axes of a pandas or xarray value, and none for anything else."""
    if _is(value, "pandas", "Series", "DataFrame"):
        return [_Axis(index.name, len(index), index, {}) for index in value.axes]
    if not _is(value, "xarray", "DataArray"):
        return []
    return [
        _Axis(
            name,
            size,
            value.indexes.get(name),
            {key: each for key, each in value.coords.items() if each.dims == (name,)},
        )
        for name, size in value.sizes.items()
    ]


def _is_plain_array(value: Any) -> bool:
    return not _axes(value) and (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0)


def _split_by_level(name: str, value: Any) -> Any:
    """Turn a table or an array of quantiles into a dict by level, so that none pass as samples."""
    if name in _QUANTILES and _is(value, "xarray", "DataArray") and "quantile" in value.dims:
        return {float(each["quantile"]): each for each in value.transpose("quantile", ...)}
    if name in _QUANTILES and _is(value, "pandas", "Series", "DataFrame"):
        levels = value.axes[-1]
        if name == "quantiles" or (levels.dtype.kind == "f" and all(0 <= x <= 1 for x in levels)):
            return dict(value.items())
    return value


def _as_array(given: _Labelled, reference: _Labelled, plain: list[str]) -> np.ndarray:
    """Put the shared axes and their labels in the order of `reference`."""
    array, axes = np.asarray(given.value), given.axes
    if given is reference:
        pairs = list(enumerate(axes))
    elif len(axes) >= len(reference.axes):
        pairs = list(zip(_places(reference, given), reference.axes, strict=True))
    else:
        pairs = list(enumerate(reference.axes[place] for place in _places(given, reference)))
    shared, moved = [place for place, _ in pairs], False
    for place, wanted in pairs:
        order = _label_order(axes[place], wanted, given.title, reference.title)
        if order is not None:
            array, moved = array.take(order, place), True
    if plain and (moved or shared != sorted(shared)):
        raise ValueError(
            f"{given.title} and {reference.title} are in different orders, and {plain[0]} has no "
            f"labels to say which it follows. Label it too, or put all in one order. {_BY_POSITION}"
        )

    extra = [place for place in range(array.ndim) if place not in shared]
    if given.argument in _SAMPLES and extra:
        # Several axes of samples, such as chain and draw, become one.
        array = array.transpose(extra + shared)
        return array.reshape(-1, *array.shape[len(extra) :])
    if given.argument in _CLASSES:
        places = shared + extra
    else:
        slots = iter(shared)
        places = [place if place in extra else next(slots) for place in range(array.ndim)]
    array = array.transpose(places)
    has_classes = array.ndim == 2 and (given.argument in _CLASSES or places[1] in extra)
    return array[:, _class_order(axes[places[1]])] if has_classes else array


def _places(smaller: _Labelled, larger: _Labelled) -> list[int]:
    """Find each axis of `smaller` in `larger`: by its name, its length, its labels or its place."""
    names = [axis.name for axis in smaller.axes if axis.name is not None]
    offset = len(larger.axes) - len(smaller.axes) if larger.argument in _SAMPLES else 0
    all_named = all(_is(each.value, "xarray", "DataArray") for each in (smaller, larger))
    places: list[int] = []
    for place, axis in enumerate(smaller.axes):
        free = {i: other for i, other in enumerate(larger.axes) if i not in places}
        found = [i for i, other in free.items() if other.name == axis.name and other.name in names]
        found = found or [i for i, x in free.items() if x.size == axis.size and x.name not in names]
        if len(found) > 1:
            found = [i for i in found if _same_labels(free[i], axis)] or found
        if len(found) > 1 and not all_named and place + offset in found:
            found = [place + offset]
        if len(found) != 1:
            raise ValueError(
                f"{larger.title} has the axes {_described(larger)} and {smaller.title} has "
                f"{_described(smaller)}, which cannot be paired. Give the axes that they share "
                "the same names and lengths."
            )
        places += found
    return places


def _described(each: _Labelled) -> str:
    sizes = (f"{x.size}" if x.name is None else f"{x.name}: {x.size}" for x in each.axes)
    return f"({listed(sizes)})"


def _same_labels(first: _Axis, second: _Axis) -> bool:
    both = first.labels is not None and second.labels is not None
    return both and set(first.labels) == set(second.labels)


def _label_order(axis: _Axis, wanted: _Axis, title: str, other: str) -> np.ndarray | None:
    """Where each of the wanted labels is on `axis`, or None if they are in order already."""
    order, own, labels = None, axis.labels, wanted.labels
    if getattr(own, "nlevels", 1) > 1 and labels is not None:
        names = list(labels.names)
        is_named = None not in names and set(own.names) == set(names)
        own = own.reorder_levels(names) if is_named else own
    if own is not None and labels is not None and not own.equals(labels):
        if not (own.is_unique and labels.is_unique):
            raise ValueError(
                f"{title} and {other} have different labels, and some repeat, so they cannot be "
                f"matched. Make the labels unique. {_BY_POSITION}"
            )
        order = own.get_indexer(labels) if own.nlevels == labels.nlevels else np.full(1, -1)
        if len(own) != len(labels) or (order < 0).any():
            unmatched = [x for a, b in ((own, labels), (labels, own)) for x in _lacking(a, b)]
            raise ValueError(
                f"{title} and {other} are matched by label, but only one of them has "
                f"{listed(map(repr, unmatched), 4)}. Select the same rows of both. {_BY_POSITION}"
            )
        if _is(own, "pandas", "RangeIndex") and (own.start, own.step, own.name) == (0, 1, None):
            raise ValueError(
                f"{title} has pandas' default index and {other} has those numbers in another "
                f"order, so either could be meant. To match by label, reindex {title} by the "
                f"index of {other}. {_BY_POSITION}"
            )
    if order is None and (own is None or labels is None) and axis.size == wanted.size:
        for name in axis.coordinates.keys() & wanted.coordinates.keys():
            if not axis.coordinates[name].variable.equals(wanted.coordinates[name].variable):
                raise ValueError(
                    f"{title} and {other} differ in the coordinate {name!r}. To match by it, make "
                    f"it the index of both, with set_index. {_BY_POSITION}"
                )
    return order


def _lacking(labels: Any, among: Any) -> list[Any]:
    present = set(among)
    return [label for label in labels if label not in present]


def _class_order(axis: _Axis) -> np.ndarray | slice:
    """Sort classes that are labelled with their numbers, as 1, 0 or p_1, p_0. Leave any others."""
    found = []
    for label in () if axis.labels is None else axis.labels:
        if isinstance(label, numbers.Real):
            found.append(float(label))
        elif digits := re.search(r"\d+$", str(label)):
            found.append(float(digits[0]))
    return np.argsort(found) if sorted(found) == list(range(axis.size)) else slice(None)
