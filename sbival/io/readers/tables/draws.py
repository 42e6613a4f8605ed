"""The reader of tables: wide ones with a column for each parameter, and long ones with values."""

import functools
from typing import Any

import numpy as np

from sbival.core.columns import element_name
from sbival.core.environment import optional
from sbival.core.formatting import listed
from sbival.io.files import BadFile
from sbival.io.readers.contract import SIMULATION_NAMES, Contents, File, divergence_counts
from sbival.io.readers.names import is_weight_like
from sbival.io.readers.tables.cells import MISSING, TABLE_SUFFIXES, Table, read_table

SUFFIXES = TABLE_SUFFIXES
_KEYS = {
    "simulation": SIMULATION_NAMES,
    "chain": ("chain", ".chain", "chain__"),
    "draw": ("draw", ".draw", "draw__", "iteration", ".iteration", "iter__"),
}
# Columns that samplers save beside the parameters. level_0 is pandas's name for an unnamed index.
_BOOKKEEPING = ("logl", "logl_birth", "nlive", "logp", "log_likelihood", "log_prior", "level_0")
_PARAMETER_NAMES = ("parameter", "variable", "param", ".variable")
_VALUE_NAMES = ("value", ".value")


def read_draws(file: File) -> Contents:
    """Read a table of draws. Without a column for the simulation, it is one fit."""
    table = read_table(file.path)
    wide, notes = _as_wide(table, list(_KEYS))
    simulations = wide.index.unique("simulation")
    rows = simulations.get_indexer(wide.index.get_level_values("simulation"))
    order = np.lexsort([*(wide.index.get_level_values(key) for key in ("draw", "chain")), rows])
    by_chain = wide.groupby(level=["simulation", "chain"], sort=False).size()
    chains, lengths = by_chain.groupby(level=0).size(), np.bincount(rows)
    # The draws form an array [N, S] only if all fits have as many chains, all of one length.
    is_even = by_chain.nunique() == chains.nunique() == 1
    shape = len(simulations) if is_even else 1, -1
    arrays = {name: wide[name].to_numpy()[order].reshape(shape) for name in wide}
    info = {}
    if "divergent__" in arrays:
        flags = divergence_counts(arrays["divergent__"].reshape(-1, 1))
        info = {name: np.add.reduceat(x, lengths.cumsum() - lengths) for name, x in flags.items()}
    num_chains = int(chains.iloc[0]) if chains.nunique() == 1 else 1
    return Contents(
        file.path,
        {name: x for name, x in arrays.items() if not name.endswith("__") or is_weight_like(name)},
        list(simulations) if table.named(SIMULATION_NAMES) else None,
        num_chains if _key_column(table, "chain") else None,
        info,
        notes,
        lengths=None if is_even else lengths,
        auxiliary=tuple(name for name in arrays if name.lower() in _BOOKKEEPING),
        is_interleaved=bool((np.diff(rows) < 0).any()),
    )


def read_rows(file: File) -> Contents:
    """Read truths or data. Without a column for the simulation, the rows are taken in order."""
    table = read_table(file.path)
    wide, notes = _as_wide(table, ["simulation"])
    simulations = list(wide.index.get_level_values(0)) if table.named(SIMULATION_NAMES) else None
    arrays = {name: wide[name].to_numpy() for name in wide}
    return Contents(file.path, arrays, simulations, notes=notes)


def _key_column(table: Table, key: str) -> str | None:
    """The column of this key, if any. tidybayes leaves chain and iteration empty if unknown."""
    for column in table.named(_KEYS[key]):
        cells = (str(cell).strip().lower() for cell in table.frame[column].dropna())
        if key == "simulation" or any(cell not in MISSING for cell in cells):
            return column
    return None


def _labels(table: Table, column: str) -> Any:
    cells = table.frame[column]
    table.refuse(column, cells.isna(), "every row needs one")
    if cells.dtype.kind in "iuf":  # An empty row makes pandas read whole numbers as floats.
        return cells.astype(int) if (cells % 1 == 0).all() else cells
    return cells.astype(str).str.strip()


def _as_wide(table: Table, keys: list[str]) -> tuple[Any, tuple[str, ...]]:
    """Return a DataFrame indexed by `keys` with a column for each parameter, and notes.

    The rows keep the file's order. A table with the columns parameter and value is pivoted.
    """
    pandas, key_columns = optional("pandas"), {key: _key_column(table, key) for key in keys}
    index = pandas.DataFrame(index=table.frame.index)
    for key, column in key_columns.items():
        index[key] = _labels(table, column) if column else 0
    for key in set(keys) & {"chain", "draw"}:  # Labels of text are numbered as they first occur.
        if index[key].dtype.kind not in "iuf":
            index[key] = pandas.factorize(index[key])[0]
    others = [name for name in table.frame if all(name.lower() not in _KEYS[key] for key in keys)]
    parameter, value = table.named(_PARAMETER_NAMES), table.named(_VALUE_NAMES)
    if is_long := bool(parameter and value):
        index["parameter"] = _labels(table, parameter[0]).astype(str)
    # Rows with the same keys may differ in columns of indices, as those of tidybayes do.
    has_repeats = key_columns[keys[-1]] and index.duplicated().any()
    if is_long:
        weights = [name for name in others if is_weight_like(name)]
        used = [parameter[0], value[0], *weights]
        if has_repeats:
            spare = [name for name in others if name not in used]
            index["parameter"], index_columns = _with_indices(table, index["parameter"], spare)
            used += index_columns
    elif has_repeats and (wide := _from_spread_draws(table, index, others)) is not None:
        return wide, table.notes
    else:
        used = [name for name in others if not table.is_text(name)]
    if not used or (parameter and not is_long):
        raise BadFile(
            table.path,
            f"its columns are {listed(table.frame)}, but it needs one of numbers for each "
            "parameter, or the two columns parameter and value.",
        )
    notes = table.notes
    if unused := sorted(set(others) - set(used)):
        notes += (f"Columns of {table.path.name} that were left out: {listed(unused)}.",)
    if not key_columns[last := keys[-1]]:  # The rows are then numbered in the file's order.
        index[last] = index.groupby(list(index)).cumcount()
    if (repeated := index.duplicated()).any():
        line, given = repeated.idxmax(), [key for key in index if key_columns.get(key, True)]
        place = ", ".join(f"{key} {index[key][line]}" for key in given)
        raise BadFile(
            table.path,
            f"{index.index.name} {line} repeats {place}. Each may occur once: remove the copy, or "
            f"tell the rows apart by columns called {listed(keys)}.",
        )
    if not is_long:
        numbers = {name: table.numbers(name) for name in used}
        return pandas.DataFrame(numbers, pandas.MultiIndex.from_frame(index)), notes
    rows, (places, names) = index.groupby(keys, sort=False).ngroup(), index["parameter"].factorize()
    values = table.numbers(value[0])
    grid = np.full((rows.max() + 1, len(names)), np.nan, values.dtype)
    grid[rows, places] = values
    distinct = pandas.MultiIndex.from_frame(index[keys].drop_duplicates())
    wide = pandas.DataFrame(grid, distinct, names)
    for name in weights:  # Each row of a draw repeats its weight.
        wide[name] = table.numbers(name)[np.unique(rows, return_index=True)[1]]
    return wide, notes


def _as_indices(table: Table, column: str) -> Any:
    """The cells as the text of indices, with "" for a missing cell."""
    cells = table.frame[column].astype("string").fillna("").str.strip()
    return cells.mask(cells.str.lower().isin(MISSING), "").str.removesuffix(".0")


def _with_indices(table: Table, names: Any, spare: list[str]) -> tuple[Any, list[str]]:
    """Each row's name with its index, as in m[1,2], and the `spare` columns that held the index.

    This reads tidybayes's `gather_draws`. A column is an index if it varies and has no decimals.
    """
    indices = {
        column: cells
        for column in spare
        if (cells := _as_indices(table, column)).nunique() > 1
        and not cells.str.contains(r"\.\d").any()
    }
    if not indices:
        return names, []
    index = functools.reduce(lambda left, right: left + "," + right, indices.values())
    index = index.str.replace(r",+", ",", regex=True).str.strip(",")
    return names.where(index == "", names + "[" + index + "]").astype(str), list(indices)


def _from_spread_draws(table: Table, keys: Any, others: list[str]) -> Any:
    """The wide form of tidybayes's `spread_draws`, or None if this is no such table.

    That has a row for each draw and index. A column that is alike in every draw holds an index.
    """
    pandas, by_draw = optional("pandas"), [keys[name] for name in keys]
    if keys.groupby(by_draw).size().nunique() > 1:
        return None
    row_in_draw = keys.groupby(by_draw).cumcount()
    indices = {
        name: cells
        for name in others
        if (cells := _as_indices(table, name)).nunique() > 1
        and cells.groupby(row_in_draw).nunique().max() == 1
    }
    if not indices or keys.assign(**indices).duplicated().any():
        return None
    columns: dict[str, Any] = {}
    for name in (name for name in others if name not in indices and not table.is_text(name)):
        values, varying = pandas.Series(table.numbers(name), keys.index), dict(indices)
        for index in indices:  # A parameter is repeated along the indices that it does not have.
            rest = [*by_draw, *(cells for other, cells in varying.items() if other != index)]
            if values.groupby(rest).nunique(dropna=False).max() == 1:
                del varying[index]
        distinct = values.groupby([*by_draw, *varying.values()], sort=False).first()
        parts = distinct.groupby(level=list(varying), sort=False) if varying else [((), distinct)]
        columns |= {element_name(name, at): part.droplevel(list(varying)) for at, part in parts}
    if not columns:
        return None
    wide = pandas.DataFrame(columns)
    return wide.set_axis(pandas.MultiIndex.from_frame(wide.index.to_frame()))
