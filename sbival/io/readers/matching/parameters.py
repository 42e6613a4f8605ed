"""Matching parameters and their elements across files.

An argument `leading` counts the axes before a parameter's shape: 2 in draws, and 1 in truths.
"""

import collections
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sbival.core.columns import as_columns, column_names, element_name
from sbival.core.formatting import listed
from sbival.io.files import BadFile
from sbival.io.readers.contract import UNNAMED, Axis, Contents
from sbival.io.readers.names import Index, as_index, parse_column, stem_of

Arrays = dict[str, np.ndarray]


def pair_parameters(draws: Contents, truth: Contents) -> tuple[Contents, Contents]:
    """Give the draws and the truth the same names. The truth's notes say what was assumed."""
    truth = aligned(truth, draws, 1)
    drawn, true, notes = draws.arrays, truth.arrays, list(truth.notes)
    if UNNAMED in drawn and UNNAMED not in true:
        drawn, reading = _by_position(draws, 2, truth, 1)
        notes.append(f"{draws.path.name} has no names, so it was read as {reading}.")
    elif UNNAMED in true and UNNAMED not in drawn:
        true, reading = _by_position(truth, 1, draws, 2)
        notes.append(f"{truth.path.name} has no names, so it was read as {reading}.")
    drawn, true = _split_complex(drawn, true), _split_complex(true, drawn)
    drawn = _split_into_scalars(drawn, draws.axes, true, 2)
    true = _split_into_scalars(true, truth.axes, drawn, 1)
    partners = _partners(drawn, true)
    if truth.may_have_extras and partners:
        stems = set(map(stem_of, drawn))
        if extra := [name for name in true if stem_of(name) not in stems]:
            notes.append(f"Left out, as there are no draws of them: {listed(extra)}.")
            true = {name: array for name, array in true.items() if name not in extra}
    matched = set(partners.values())
    unranked = [name for name in drawn if name not in matched]
    # A vector that matches only in part is refused: one file may count from 0, the other from 1.
    partial = {parse_column(name)[0] for name in unranked} & set(_elements(true))
    if lacking := [name for name in true if name not in partners] or sorted(partial):
        raise BadFile(
            draws.path,
            f"its draws ({listed([*_with_shapes(drawn, 2), *draws.skipped])}) do not match the "
            f"truth ({listed(_with_shapes(true, 1))}) in {listed(lacking)}. Use the same names and "
            "elements in both, counted from the same start; names= (--names DRAWS=TRUTH) maps one "
            "name to another. FILE:NAME picks one array of an npz file.",
        )
    if unranked := [name for name in (*unranked, *draws.skipped) if name not in draws.auxiliary]:
        notes.append(f"Unranked, as {truth.path.name} has no truth for them: {listed(unranked)}.")
    drawn = {name: drawn[partner] for name, partner in partners.items()}
    return replace(draws, arrays=drawn), replace(truth, arrays=true, notes=tuple(notes))


def _with_shapes(arrays: Arrays, leading: int) -> list[str]:
    shapes = {name: array.shape[leading:] for name, array in arrays.items()}
    return [f"{name} of shape {shape}" if shape else name for name, shape in shapes.items()]


def _partners(drawn: Arrays, true: Arrays) -> dict[str, str]:
    """The name in the draws for each name in the truth. The case may differ if just one fits."""
    exact, any_case = {parse_column(name): name for name in drawn}, collections.defaultdict(list)
    for name in set(drawn) - set(true):
        any_case[parse_column(name.lower())].append(name)
    partners = {}
    for name in true:
        if (key := parse_column(name)) in exact:
            partners[name] = exact[key]
        elif len(similar := any_case[parse_column(name.lower())]) == 1:
            partners[name] = similar[0]
    return partners


def _elements(arrays: Arrays) -> dict[str, dict[Index, str]]:
    """For each parameter, the name of its column at each index. A whole array has the index ()."""
    by_parameter: dict[str, dict[Index, str]] = collections.defaultdict(dict)
    for column in arrays:
        name, index = parse_column(column)
        by_parameter[name][index] = column
    return by_parameter


def _split_complex(arrays: Arrays, other: Arrays) -> Arrays:
    """Split each complex array into its real and imaginary parts, if the `other` file has those."""
    other_names = set(_elements(other))
    split: Arrays = {}
    for name, array in arrays.items():
        if np.iscomplexobj(array) and f"{name}.real" in other_names:
            split |= {f"{name}.real": array.real, f"{name}.imag": array.imag}
        else:
            split[name] = array
    return split


def _split_into_scalars(
    arrays: Arrays, axes: dict[str, tuple[Axis, ...]], other: Arrays, leading: int
) -> Arrays:
    """Split each array into its scalars, if the `other` file has a column for each scalar.

    The scalars are indexed as those columns are: by coordinate, from 0 or from 1.
    """
    split = dict(arrays)
    other_indices = {name.lower(): set(columns) for name, columns in _elements(other).items()}
    for name, array in arrays.items():
        shape, wanted = array.shape[leading:], other_indices.get(name.lower(), ())
        if not shape or len(wanted) != math.prod(shape):
            continue
        indexings: list[list] = [[range(first, first + n) for n in shape] for first in (0, 1)]
        if axes.get(name):
            pairs = zip(axes[name], shape, strict=True)
            indexings.insert(0, [as_index(axis.labels or ()) or range(n) for axis, n in pairs])
        for indexing in indexings:
            if set(indices := list(itertools.product(*indexing))) == wanted:
                del split[name]
                for index, place in zip(indices, np.ndindex(shape), strict=True):
                    split[element_name(name, index)] = array[..., *place]
                break
    return split


def _grid_shape(indices: list[Index]) -> tuple[int, ...] | None:
    """The shape that these indices fill, counted from 0 or from 1, or None if they fill none."""
    if len(set(map(len, indices))) > 1 or not all(isinstance(i, int) for at in indices for i in at):
        return None
    low, high = np.min(indices, axis=0), np.max(indices, axis=0)
    shape = tuple((high - low + 1).astype(int).tolist())
    starts_alike = set(low) <= {0} or set(low) == {1}
    return shape if starts_alike and math.prod(shape) == len(indices) else None


def joined_into_arrays(draws: Arrays) -> Arrays:
    """Join columns such as `theta[1]` and `theta[2]` into one array, where they fill one."""
    joined: Arrays = {}
    for name, columns in _elements(draws).items():
        if () in columns or (shape := _grid_shape(list(columns))) is None:
            joined |= {column: draws[column] for column in columns.values()}
        else:
            stacked = np.stack([draws[columns[index]] for index in sorted(columns)], axis=-1)
            joined[name] = stacked.reshape(*stacked.shape[:-1], *shape)
    return joined


def _by_position(
    unnamed: Contents, leading: int, other: Contents, other_leading: int
) -> tuple[Arrays, str]:
    """Split an array without names into the `other` file's parameters, and say in words how."""
    array = unnamed.arrays[UNNAMED]
    array_shape = array.shape[leading:]
    usable = {name: x for name, x in other.arrays.items() if name not in other.auxiliary}
    elements = _elements(usable)
    grids = {name: _grid_shape(list(by_index)) for name, by_index in elements.items()}
    alike = [name for name, shape in grids.items() if shape == array_shape and len(shape) > 1]
    if len(alike) == 1:  # Only one matrix has the array's shape, so the array is that matrix.
        return {alike[0]: array}, f"{alike[0]}, by index"

    def refusal(reason: str) -> BadFile:
        return BadFile(
            unnamed.path,
            f"it has shape {array.shape} and no names, {reason}. Save it by name, with "
            "numpy.savez, or list the names of its columns in names= (--names).",
        )

    columns: list[str] = []
    for name, by_index in elements.items():
        is_matrix = sum(n > 1 for n in grids[name] or ()) > 1
        if is_matrix and (list(by_index) != sorted(by_index) or len(array_shape) > 1):
            raise refusal(
                f"and {name} in {other.path} has the shape {grids[name]}, which could lie in it "
                "by rows or by columns"
            )
        columns += [by_index[at] for at in (by_index if grids[name] is None else sorted(by_index))]
    if all(len(by_index) == 1 for by_index in elements.values()):
        columns = list(usable)  # This keeps both of q.5 and q.05, which have the same index.
    shapes = {name: usable[name].shape[other_leading:] for name in columns}
    names = listed(scalar for name in shapes for scalar in column_names(name, shapes[name]))
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    # Reshaping a matrix into one of another shape would scramble its elements.
    has_other_matrix = any(len(shape) > 1 and shape != array_shape for shape in shapes.values())
    would_scramble = has_other_matrix and sum(n > 1 for n in array_shape) > 1
    if not columns or math.prod(array_shape) != ends[-1] or would_scramble:
        raise refusal(f"so it cannot be matched with {names} in {other.path}")
    parts = np.split(as_columns(array, leading), ends[:-1], axis=-1)
    return {
        name: part.reshape(*array.shape[:leading], *shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }, f"{names}, in order"


def aligned(contents: Contents, other: Contents, leading: int) -> Contents:
    """The contents with each parameter's named axes and their coordinates ordered as in `other`."""
    arrays, axes = dict(contents.arrays), dict(contents.axes)
    for name in set(axes) & set(other.axes) & set(arrays):
        given, wanted = axes[name], other.axes[name]
        if given == wanted or len(given) != len(wanted):
            continue
        order = _order_of_axes(given, wanted)
        array = arrays[name].transpose(*range(leading), *(leading + k for k in order))
        for place, goal in enumerate(wanted):
            axis = given[order[place]]
            labels, goal_labels = _coordinates(axis), _coordinates(goal)
            if labels == goal_labels or not labels or not goal_labels:
                continue
            positions = {label: k for k, label in enumerate(labels)}
            if sorted(positions) != sorted(goal_labels):
                raise BadFile(
                    contents.path,
                    f"{name!r} has the coordinates {listed(labels)} along {axis.name!r}, but "
                    f"{listed(goal_labels)} in {other.path}. Give both the same, each once.",
                )
            array = np.take(array, [positions[label] for label in goal_labels], leading + place)
        arrays[name], axes[name] = array, wanted
    return replace(contents, arrays=arrays, axes=axes)


def _coordinates(axis: Axis) -> tuple[str, ...]:
    """The axis's labels, or none if they only count its positions from 0 or from 1."""
    labels = axis.labels or ()
    countings = (tuple(map(str, range(first, first + len(labels)))) for first in (0, 1))
    return () if labels in countings else labels


def _order_of_axes(given: tuple[Axis, ...], wanted: tuple[Axis, ...]) -> list[int]:
    """The given axis for each wanted one: by name, else by coordinates, and the rest in order."""
    matched, free = {}, list(range(len(given)))
    for trait in (lambda axis: axis.name, lambda axis: set(_coordinates(axis))):
        for place, axis in enumerate(wanted):
            same = [k for k in free if trait(axis) and trait(given[k]) == trait(axis)]
            if place not in matched and len(same) == 1:
                matched[place] = same[0]
                free.remove(same[0])
    return [matched[place] if place in matched else free.pop(0) for place in range(len(wanted))]


def renamed(draws: Contents, mapping: Mapping[str, str]) -> Contents:
    """The draws under the truth's names. A parameter's name stands for all its elements."""

    def new_name(column: str) -> str:
        name, index = parse_column(column)
        return mapping.get(column) or (
            element_name(mapping[name], index) if name in mapping else column
        )

    known = {name for column in draws.arrays for name in (column, parse_column(column)[0])}
    if not set(mapping) & known and set(mapping.values()) <= known:
        mapping = {new: old for old, new in mapping.items()}  # The user wrote it the other way.
    if unknown := [name for name in mapping if name not in known]:
        raise BadFile(
            draws.path,
            f"names has {listed(unknown)}, but its draws are "
            f"{listed([*draws.arrays, *draws.skipped], 20)}. Map each name in the draws to that in "
            "the truth.",
        )
    # If a column is renamed to the name of another, that other column is left out.
    moved = {new_name(column) for column in draws.arrays if new_name(column) != column}
    kept = [name for name in draws.arrays if new_name(name) != name or name not in moved]
    if len({new_name(name) for name in kept}) < len(kept):
        raise ValueError("names gives two of the draws' columns the same name. Give each its own.")
    return replace(
        draws,
        arrays={new_name(name): draws.arrays[name] for name in kept},
        axes={new_name(name): axes for name, axes in draws.axes.items() if name in kept},
        skipped=(*draws.skipped, *(name for name in draws.arrays if name not in kept)),
    )


def named(contents: Contents, names: Sequence[str], leading: int) -> Contents:
    """Name each column of an array that has no name. A single name stands for the whole array."""
    if not names or UNNAMED not in contents.arrays:
        return contents
    array = contents.arrays[UNNAMED]
    if len(names) == 1:
        return replace(contents, arrays={names[0]: array})
    if (size := math.prod(array.shape[leading:])) != len(set(names)) or size != len(names):
        raise BadFile(
            contents.path,
            f"it has {size} columns, but names lists {listed(names)}. Give each its own name.",
        )
    columns = as_columns(array, leading)
    return replace(contents, arrays={n: columns[..., k] for k, n in enumerate(names)})
