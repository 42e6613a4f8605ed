"""Matching parameters and their elements across files. A slip would fail a correct sampler."""

import collections
import itertools
import math

import numpy as np

from sbival.core.columns import as_columns, column_names, element_name
from sbival.core.formatting import listed
from sbival.io.files import BadFile
from sbival.io.readers.axes import aligned
from sbival.io.readers.contract import UNNAMED, Contents
from sbival.io.readers.names import Index, as_index, parse_column, stem_of

Arrays = dict[str, np.ndarray]
_NAME_IT = (
    "Save it by name, with numpy.savez, or list the names of its columns in names= (--names)."
)


def _elements(arrays: Arrays) -> dict[str, dict[Index, str]]:
    by_parameter: dict[str, dict[Index, str]] = collections.defaultdict(dict)
    for column in arrays:
        name, index = parse_column(column)
        by_parameter[name][index] = column
    return by_parameter


def _grid_shape(indices: list[Index]) -> tuple[int, ...] | None:
    """The shape that these indices fill, counted from 0 or from 1; or None."""
    if len(set(map(len, indices))) > 1 or not all(isinstance(i, int) for at in indices for i in at):
        return None
    low, high = np.min(indices, axis=0), np.max(indices, axis=0)
    shape = tuple((high - low + 1).astype(int).tolist())
    return (
        shape
        if len({*low}) <= 1 and {*low} <= {0, 1} and math.prod(shape) == len(indices)
        else None
    )


def _as_elements_of(whole: Arrays, contents: Contents, table: Arrays, leading: int) -> Arrays:
    """Split each array of `whole` into scalars, if `table` has a column for each of them.

    The scalars have their coordinates, or are numbered from 0 or from 1, as those columns are.
    """
    split = dict(whole)
    indices = {name.lower(): set(elements) for name, elements in _elements(table).items()}
    for name, array in whole.items():
        shape, axes = array.shape[leading:], contents.axes.get(name, ())
        if not shape or len(wanted := indices.get(name.lower(), ())) != math.prod(shape):
            continue
        ways: list[list] = [[range(first, first + size) for size in shape] for first in (0, 1)]
        if axes:
            ways.insert(
                0,
                [
                    as_index(a.labels) if a.labels else own
                    for a, own in zip(axes, ways[0], strict=True)
                ],
            )
        if (
            way := next((w for w in ways if set(itertools.product(*w)) == wanted), None)
        ) is not None:
            del split[name]
            places = zip(itertools.product(*way), np.ndindex(shape), strict=True)
            split |= {element_name(name, at): array[..., *own] for at, own in places}
    return split


def _with_real_parts(arrays: Arrays, other: Arrays) -> Arrays:
    """Split a complex array in two, if the other file has it so."""
    names = set(_elements(other))
    split: Arrays = {}
    for name, array in arrays.items():
        in_parts = np.iscomplexobj(array) and f"{name}.real" in names
        split |= (
            {f"{name}.real": array.real, f"{name}.imag": array.imag} if in_parts else {name: array}
        )
    return split


def _by_position(bare: Contents, named: Contents, leading: int, other: int) -> tuple[Arrays, str]:
    """Name the numbers of an array that has no names. Returns them, and those names in words."""
    array, own = bare.arrays[UNNAMED], bare.arrays[UNNAMED].shape[leading:]
    usable = {name: x for name, x in named.arrays.items() if name not in named.aside}
    elements = _elements(usable)
    grids = {name: _grid_shape(list(columns)) for name, columns in elements.items()}
    whole = [name for name, shape in grids.items() if shape == own and len(own) > 1]
    if len(whole) == 1:  # Only one parameter has the array's shape, so its indices settle it.
        return {whole[0]: array}, f"{whole[0]}, by index"
    came = f"it has shape {array.shape} and no names"
    columns: list[str] = []
    for name, by_index in elements.items():
        shape = grids[name]
        is_matrix = sum(n > 1 for n in shape or ()) > 1
        if is_matrix and (list(by_index) != sorted(by_index) or len(own) > 1):
            raise BadFile(
                bare.path,
                f"{came}, and {name} in {named.path} has the shape {shape}, which could lie in it "
                f"by rows or by columns. {_NAME_IT}",
            )
        columns += [by_index[at] for at in (by_index if shape is None else sorted(by_index))]
    if all(len(by_index) == 1 for by_index in elements.values()):
        columns = list(usable)
    shapes = {name: usable[name].shape[other:] for name in columns}
    names = listed(each for name, shape in shapes.items() for each in column_names(name, shape))
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    is_scrambled = sum(n > 1 for n in own) > 1 and any(
        len(s) > 1 and s != own for s in shapes.values()
    )
    if not columns or math.prod(own) != ends[-1] or is_scrambled:
        raise BadFile(
            bare.path, f"{came}, so it cannot be matched with {names} in {named.path}. {_NAME_IT}"
        )
    parts = np.split(as_columns(array, leading), ends[:-1], axis=-1)
    return {
        name: part.reshape(*array.shape[:leading], *shape)
        for (name, shape), part in zip(shapes.items(), parts, strict=True)
    }, f"{names}, in order"


def _partners(drawn: Arrays, true: Arrays) -> dict[str, str]:
    """For each truth, the draws of that name; or of that name in another case, if just one is."""
    exact, folded = {parse_column(name): name for name in drawn}, collections.defaultdict(list)
    for name in set(drawn) - set(true):
        folded[parse_column(name.lower())].append(name)
    found = {
        name: [exact[key]]
        if (key := parse_column(name)) in exact
        else folded[parse_column(name.lower())]
        for name in true
    }
    return {name: own[0] for name, own in found.items() if len(own) == 1}


def pair_parameters(draws: Contents, truth: Contents) -> tuple[Arrays, Arrays, list[str]]:
    """Return the draws and the truth under the same names, and notes on what was assumed."""
    truth = aligned(truth, draws, 1)
    drawn, true, notes = draws.arrays, truth.arrays, []
    if (UNNAMED in drawn) != (UNNAMED in true):
        bare, named, axes = (draws, truth, (2, 1)) if UNNAMED in drawn else (truth, draws, (1, 2))
        matched, words = _by_position(bare, named, *axes)
        drawn, true = (matched, true) if bare is draws else (drawn, matched)
        notes.append(f"{bare.path.name} has no names, so it was read as {words}.")
    drawn, true = _with_real_parts(drawn, true), _with_real_parts(true, drawn)
    drawn = _as_elements_of(drawn, draws, true, 2)
    true = _as_elements_of(true, truth, drawn, 1)
    partners = _partners(drawn, true)
    if truth.may_exceed and partners:
        stems = set(map(stem_of, drawn))
        if extra := [name for name in true if stem_of(name) not in stems]:
            notes.append(f"Left out, as there are no draws of them: {listed(extra)}.")
            true = {name: array for name, array in true.items() if name not in extra}
    matched_names = set(partners.values())
    unchecked = [name for name in drawn if name not in matched_names]
    # A vector that matches only in part is refused: one file may count from 0, the other from 1.
    partial = {parse_column(name)[0] for name in unchecked} & set(_elements(true))
    if lacking := [name for name in true if name not in partners] or sorted(partial):
        raise BadFile(
            draws.path,
            f"its draws ({_described(drawn, 2, draws.skipped)}) do not match the truth "
            f"({_described(true, 1)}) in {listed(lacking)}. Use the same names and elements in "
            "both, counted from the same start; names= (--names DRAWS=TRUTH) maps one name to "
            "another. FILE:NAME picks one array of an npz file.",
        )
    if unchecked := [name for name in (*unchecked, *draws.skipped) if name not in draws.aside]:
        notes.append(f"Unranked, as {truth.path.name} has no truth for them: {listed(unchecked)}.")
    return {name: drawn[partner] for name, partner in partners.items()}, true, notes


def _described(arrays: Arrays, leading: int, more: tuple[str, ...] = ()) -> str:
    shapes = {name: array.shape[leading:] for name, array in arrays.items()}
    return listed(
        [*(f"{n} of shape {shape}" if shape else n for n, shape in shapes.items()), *more]
    )
