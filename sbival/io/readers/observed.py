"""Reading observed data, whose file may be of another kind than that of the simulated data."""

import math
import pathlib

import jax
import numpy as np

from sbival.core.columns import as_columns, column_names, named_leaves
from sbival.core.formatting import listed
from sbival.core.types import Path, PyTree
from sbival.io.files import BadFile
from sbival.io.readers.contract import UNNAMED
from sbival.io.readers.discovery import find_file, reader_of
from sbival.io.readers.formats import numpy_files
from sbival.io.readers.names import parse_column


def read_observed(path: Path, data: PyTree) -> tuple[PyTree, tuple[str, ...]]:
    """Read one data set or several in the structure of the simulated `data`, with notes."""
    file, wanted = find_file(path), named_leaves(data, "data")
    notes: tuple[str, ...]
    if file.suffix in numpy_files.SUFFIXES:
        arrays, notes, is_table = numpy_files.read_arrays(file), (), False
    else:
        contents = reader_of(file).read_rows(file)
        arrays, notes = contents.arrays, contents.notes
        is_table = all(array.ndim == 1 for array in arrays.values())
    shapes = [leaf.shape[1:] for leaf in wanted.values()]
    columns = [column for names in map(column_names, wanted, shapes) for column in names]
    if is_table:
        rows, by_order = _as_matrix(file.path, arrays, columns, len(wanted))
    elif UNNAMED in arrays and len(wanted) > 1 and arrays[UNNAMED].shape[-1:] == (len(columns),):
        rows, by_order = arrays[UNNAMED].reshape(-1, len(columns)), True
    else:
        return arrays.get(UNNAMED, arrays), notes
    if by_order:
        notes += (f"The values in {file.path.name} were read as {listed(columns)}, in order.",)
    parts = np.split(rows, np.cumsum(list(map(math.prod, shapes)))[:-1], axis=1)
    leaves = [part.reshape(-1, *shape) for part, shape in zip(parts, shapes, strict=True)]
    return jax.tree.unflatten(jax.tree.structure(data), leaves), notes


def _as_matrix(
    path: pathlib.Path, table: dict[str, np.ndarray], columns: list[str], num_arrays: int
) -> tuple[np.ndarray, bool]:
    """The table as [M, columns], and whether it was matched by order and not by name."""
    given = {parse_column(name.lower()): values for name, values in table.items()}
    from_0 = [parse_column(name.lower()) for name in columns]
    from_1 = [(name, tuple(i + 1 if isinstance(i, int) else i for i in at)) for name, at in from_0]
    for keys in (from_0, from_1):
        if set(keys) == set(given) and len(given) == len(table) == len(keys):
            return as_columns([given[key] for key in keys], 1), False
    # Simulated data that came as one array have no names to match.
    if num_arrays == 1 and len(table) == len(columns):
        return as_columns(list(table.values()), 1), len(columns) > 1
    if num_arrays == len(table) == 1 and len(values := next(iter(table.values()))) == len(columns):
        return values[None], True  # One data set, written down a single column.
    raise BadFile(
        path,
        f"its columns are {listed(table)}, but the simulated data have {listed(columns)}. Give "
        "those columns under a header, with a row for each data set.",
    )
