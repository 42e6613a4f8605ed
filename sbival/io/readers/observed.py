"""Reading observed data, whose file may be of another kind than that of the simulated data."""

import math
import pathlib

import jax
import numpy as np

from sbival.core.columns import as_columns, column_names, named_leaves
from sbival.core.formatting import listed
from sbival.core.types import Path, PyTree
from sbival.io.files import BadFile
from sbival.io.readers import numpy_files
from sbival.io.readers.contract import UNNAMED
from sbival.io.readers.names import parse_column
from sbival.io.readers.pairing import Arrays
from sbival.io.readers.registry import find_file, reader_of


def read_observed(path: Path, data: PyTree) -> tuple[PyTree, tuple[str, ...]]:
    """One data set or several, in the structure of the simulated `data`, and notes."""
    file, wanted = find_file(path), named_leaves(data, "data")
    notes: tuple[str, ...]
    if file.suffix in numpy_files.SUFFIXES:
        arrays, notes, is_table = numpy_files.read_arrays(file), (), False
    else:
        contents = reader_of(file).read_rows(file)
        arrays, notes = contents.arrays, contents.notes
        is_table = all(array.ndim == 1 for array in arrays.values())
    columns = [own for name, leaf in wanted.items() for own in column_names(name, leaf.shape[1:])]
    shapes = [leaf.shape[1:] for leaf in wanted.values()]
    if is_table:
        rows, by_order = _in_order(arrays, wanted, columns, file.path)
    elif UNNAMED in arrays and len(wanted) > 1 and arrays[UNNAMED].shape[-1:] == (len(columns),):
        rows, by_order = arrays[UNNAMED].reshape(-1, len(columns)), True
    else:
        return arrays.get(UNNAMED, arrays), notes
    if by_order:
        notes += (f"The values in {file.path.name} were read as {listed(columns)}, in order.",)
    parts = np.split(rows, np.cumsum(list(map(math.prod, shapes)))[:-1], axis=1)
    leaves = [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]
    return jax.tree.unflatten(jax.tree.structure(data), leaves), notes


def _in_order(
    table: Arrays, wanted: Arrays, columns: list[str], path: pathlib.Path
) -> tuple[np.ndarray, bool]:
    """The table as [M, columns], and whether it was matched by order and not by name."""
    given = {parse_column(name.lower()): values for name, values in table.items()}
    for first in (0, 1):
        keys = [parse_column(name.lower()) for name in columns]
        keys = [
            (name, tuple(i + first if isinstance(i, int) else i for i in index))
            for name, index in keys
        ]
        if set(keys) == set(given) and len(given) == len(table) == len(keys):
            return as_columns([given[key] for key in keys], 1), False
    # Simulated data that came as one array have no names to match.
    if len(wanted) == 1 and len(table) == len(columns):
        return as_columns(list(table.values()), 1), len(columns) > 1
    if len(wanted) == len(table) == 1 and len(values := next(iter(table.values()))) == len(columns):
        return values[None], True
    raise BadFile(
        path,
        f"its columns are {listed(table)}, but the simulated data have {listed(columns)}. Give "
        "those columns under a header, with a row for each data set.",
    )
