"""Lining up the elements of two arrays by the names and the coordinates of their dimensions."""

import dataclasses

import numpy as np

from sbival.core.formatting import listed
from sbival.io.files import BadFile
from sbival.io.readers.contract import Axis, Contents


def _is_telling(axis: Axis) -> bool:
    """Whether its coordinates say more than the positions do."""
    numberings = (tuple(map(str, range(k, k + len(axis.labels or ())))) for k in (0, 1))
    return axis.labels is not None and axis.labels not in numberings


def _order_of_axes(own: tuple[Axis, ...], wanted: tuple[Axis, ...]) -> list[int]:
    """Match by name, then by coordinates, and the rest in order."""
    found: dict[int, int] = {}
    for describe in (lambda axis: axis.name, lambda axis: _is_telling(axis) and set(axis.labels)):
        for place, axis in enumerate(wanted):
            free = (k for k in range(len(own)) if k not in found.values())
            same = [k for k in free if describe(axis) and describe(own[k]) == describe(axis)]
            if place not in found and len(same) == 1:
                found[place] = same[0]
    rest = (k for k in range(len(own)) if k not in found.values())
    return [found[place] if place in found else next(rest) for place in range(len(wanted))]


def aligned(contents: Contents, other: Contents, leading: int) -> Contents:
    """The contents with the elements of each parameter in the order that they have in `other`."""
    arrays, axes = dict(contents.arrays), dict(contents.axes)
    for name in set(axes) & set(other.axes) & set(arrays):
        own, wanted = axes[name], other.axes[name]
        if own == wanted or len(own) != len(wanted):
            continue
        order = _order_of_axes(own, wanted)
        array = arrays[name].transpose(*range(leading), *(leading + k for k in order))
        for place, (axis, goal) in enumerate(zip((own[k] for k in order), wanted, strict=True)):
            if axis.labels == goal.labels or not (_is_telling(axis) and _is_telling(goal)):
                continue
            positions = {label: k for k, label in enumerate(axis.labels or ())}
            if sorted(positions) != sorted(goal.labels or ()):
                raise BadFile(
                    contents.path,
                    f"{name!r} has the coordinates {listed(axis.labels or ())} along "
                    f"{axis.name!r}, but {listed(goal.labels or ())} in {other.path}. Give both "
                    "the same, each once.",
                )
            array = np.take(
                array, [positions[label] for label in goal.labels or ()], leading + place
            )
        arrays[name], axes[name] = array, wanted
    return dataclasses.replace(contents, arrays=arrays, axes=axes)
