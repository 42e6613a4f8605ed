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
_CLASSES = ("probs", "logits", "sets")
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
        given = dict(bound.arguments)
        layout = dict(given.pop("layout", {}))
        if "layout" in signature.parameters and layout.get("classes") is None:
            layout |= _named_classes(given)
        values = dict(
            zip([*given, *layout], aligned([*given.items(), *layout.items()]), strict=True)
        )
        bound.arguments.update({name: values[name] for name in given})
        if layout:
            bound.arguments["layout"] = {name: values[name] for name in layout}
        return function(*bound.args, **bound.kwargs)

    return matching


def _named_classes(given: Mapping[str, Any]) -> dict[str, Any]:
    """The option `classes`, if the labels are text, and an axis of the scores is labelled by it."""
    scores = next((given[name] for name in _CLASSES if name in given), None)
    named = [a.labels for a in _axes(scores) if a.labels is not None and a.labels.dtype.kind == "O"]
    if not named or (labels := np.asarray(given["labels"])).dtype.kind not in "OUST":
        return {}
    distinct = set(labels.ravel().tolist())
    # A column may be called p_cat, or cat.
    for index in named:
        for names in (index, [re.sub(r"^[A-Za-z]+_", "", str(name)) for name in index]):
            if distinct & set(names):
                return {
                    "classes": np.array(names, object)[
                        _class_order(_Axis("", len(index), index, {}))
                    ]
                }
    return {}


def aligned(arguments: Sequence[tuple[str, Any]]) -> list[Any]:
    """Return the named arguments' values, with labelled ones as arrays in the targets' order."""
    arguments = [(name, _split_by_level(name, value)) for name, value in arguments]
    leaves = [leaf for name, value in arguments for leaf in _leaves(name, name, value)]
    labelled = [_Labelled(*leaf, axes) for leaf in leaves if (axes := _axes(leaf[2]))]
    if not labelled:
        return [value for _, value in arguments]
    # The targets set the order. Without them, a prediction with the fewest axes does.
    reference = min(
        labelled, key=lambda x: (x.argument not in _TARGETS, x.argument in _GROUPS, len(x.axes))
    )
    plain = [
        title for name, title, value in leaves if name not in _SEEDS and _is_plain_array(value)
    ]
    arrays = iter([np.ascontiguousarray(_as_array(leaf, reference, plain)) for leaf in labelled])

    def replaced(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: replaced(entry) for key, entry in value.items()}
        return next(arrays) if _axes(value) else value

    return [value if name == "classes" else replaced(value) for name, value in arguments]


def _leaves(name: str, title: str, value: Any) -> Iterator[tuple[str, str, Any]]:
    """Yield the argument's name, a title for messages and the value, for all that a dict holds."""
    if name == "classes":
        return
    if isinstance(value, Mapping):
        for key, entry in value.items():
            yield from _leaves(name, f"{title}[{key!r}]", entry)
    else:
        yield name, title, value


def _is(value: Any, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c) for c in classes))


def _axes(value: Any) -> list[_Axis]:
    """The axes of a pandas or xarray value, and none for anything else."""
    if _is(value, "pandas", "Series", "DataFrame"):
        return [_Axis(index.name, len(index), index, {}) for index in value.axes]
    if not _is(value, "xarray", "DataArray"):
        return []
    axes = []
    for name, size in value.sizes.items():
        along = {key: array for key, array in value.coords.items() if array.dims == (name,)}
        axes.append(_Axis(name, size, value.indexes.get(name), along))
    return axes


def _is_plain_array(value: Any) -> bool:
    return not _axes(value) and (isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0)


def _split_by_level(name: str, value: Any) -> Any:
    """Turn a table or an array of quantiles into a dict by level, so that none pass as samples."""
    if name in _QUANTILES and _is(value, "xarray", "DataArray") and "quantile" in value.dims:
        return {float(part["quantile"]): part for part in value.transpose("quantile", ...)}
    if name in _QUANTILES and _is(value, "pandas", "Series", "DataFrame"):
        levels = value.axes[-1]
        if name == "quantiles" or (levels.dtype.kind == "f" and all(0 <= x <= 1 for x in levels)):
            return dict(value.items())
    return value


def _as_array(given: _Labelled, reference: _Labelled, plain: list[str]) -> np.ndarray:
    """Convert `given` to an array whose shared axes and labels are in the order of `reference`.

    `plain` names the arguments without labels. If there are any, nothing may be reordered.
    """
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
    all_named = all(_is(side.value, "xarray", "DataArray") for side in (smaller, larger))
    places: list[int] = []
    for place, axis in enumerate(smaller.axes):
        free = {i: other for i, other in enumerate(larger.axes) if i not in places}
        fits = [i for i, other in free.items() if other.name == axis.name and other.name in names]
        fits = fits or [i for i, x in free.items() if x.size == axis.size and x.name not in names]
        if len(fits) > 1:
            fits = [i for i in fits if _same_labels(free[i], axis)] or fits
        if len(fits) > 1 and not all_named and place + offset in fits:
            fits = [place + offset]
        if len(fits) != 1:
            raise ValueError(
                f"{larger.title} has the axes {_described(larger)} and {smaller.title} has "
                f"{_described(smaller)}, which cannot be paired. Give the axes that they share "
                "the same names and lengths."
            )
        places += fits
    return places


def _described(given: _Labelled) -> str:
    sizes = (f"{x.size}" if x.name is None else f"{x.name}: {x.size}" for x in given.axes)
    return f"({listed(sizes)})"


def _same_labels(first: _Axis, second: _Axis) -> bool:
    both = first.labels is not None and second.labels is not None
    return both and set(first.labels) == set(second.labels)


def _label_order(axis: _Axis, wanted: _Axis, title: str, other: str) -> np.ndarray | None:
    """Where each of the wanted labels is on `axis`, or None if they are in order already."""
    order, index, labels = None, axis.labels, wanted.labels
    if getattr(index, "nlevels", 1) > 1 and labels is not None:
        names = list(labels.names)
        is_named = None not in names and set(index.names) == set(names)
        index = index.reorder_levels(names) if is_named else index
    if index is not None and labels is not None and not index.equals(labels):
        if not (index.is_unique and labels.is_unique):
            raise ValueError(
                f"{title} and {other} have different labels, and some repeat, so they cannot be "
                f"matched. Make the labels unique. {_BY_POSITION}"
            )
        order = index.get_indexer(labels) if index.nlevels == labels.nlevels else np.full(1, -1)
        if len(index) != len(labels) or (order < 0).any():
            in_only_one = set(index) ^ set(labels)
            unmatched = [label for label in [*index, *labels] if label in in_only_one]
            raise ValueError(
                f"{title} and {other} are matched by label, but only one of them has "
                f"{listed(map(repr, unmatched), 4)}. Select the same rows of both. {_BY_POSITION}"
            )
        is_range = _is(index, "pandas", "RangeIndex")
        if is_range and (index.start, index.step, index.name) == (0, 1, None):
            raise ValueError(
                f"{title} has pandas' default index and {other} has those numbers in another "
                f"order, so either could be meant. To match by label, reindex {title} by the "
                f"index of {other}. {_BY_POSITION}"
            )
    if order is None and (index is None or labels is None) and axis.size == wanted.size:
        for name in axis.coordinates.keys() & wanted.coordinates.keys():
            if not axis.coordinates[name].variable.equals(wanted.coordinates[name].variable):
                raise ValueError(
                    f"{title} and {other} differ in the coordinate {name!r}. To match by it, make "
                    f"it the index of both, with set_index. {_BY_POSITION}"
                )
    return order


def _class_order(axis: _Axis) -> np.ndarray | slice:
    """The order that sorts classes labelled by number, as 1, 0 or p_1, p_0. Others stay put."""
    class_numbers = []
    for label in () if axis.labels is None else axis.labels:
        if isinstance(label, numbers.Real):
            class_numbers.append(float(label))
        elif digits := re.search(r"\d+$", str(label)):
            class_numbers.append(float(digits[0]))
    are_numbered = sorted(class_numbers) == list(range(axis.size))
    return np.argsort(class_numbers) if are_numbered else slice(None)
