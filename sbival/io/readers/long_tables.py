"""The reader of tables, with a row for each draw or truth, or for each single value."""

from typing import Any

import numpy as np

from sbival.core.environment import optional
from sbival.core.formatting import listed
from sbival.io.files import PARQUET_SUFFIXES, TEXT_SUFFIXES, BadFile
from sbival.io.readers import tidy
from sbival.io.readers.contract import SIMULATION_NAMES, Contents, File, divergence_counts
from sbival.io.readers.tables import Table, read_table
from sbival.io.readers.weights import is_weight_like

SUFFIXES = TEXT_SUFFIXES + PARQUET_SUFFIXES
_KEYS = {
    "simulation": SIMULATION_NAMES,
    "chain": ("chain", ".chain", "chain__"),
    "draw": ("draw", ".draw", "draw__", "iteration", ".iteration", "iter__"),
}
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
    is_even = by_chain.nunique() == chains.nunique() == 1
    shape = len(simulations) if is_even else 1, -1
    arrays = {name: wide[name].to_numpy()[order].reshape(shape) for name in wide}
    info = {}
    if "divergent__" in arrays:
        flags = divergence_counts(arrays["divergent__"].reshape(-1, 1))
        info = {name: np.add.reduceat(x, lengths.cumsum() - lengths) for name, x in flags.items()}
    return Contents(
        file.path,
        {name: x for name, x in arrays.items() if not name.endswith("__") or is_weight_like(name)},
        list(simulations) if table.named(SIMULATION_NAMES) else None,
        (int(chains.iloc[0]) if chains.nunique() == 1 else 1) if _keyed(table, "chain") else None,
        info,
        notes,
        lengths=None if is_even else lengths,
        aside=tuple(name for name in arrays if name.lower() in _BOOKKEEPING),
        is_interleaved=bool((np.diff(rows) < 0).any()),
    )


def _keyed(table: Table, key: str) -> list[str]:
    """The columns for this key. tidybayes leaves those of chain and iteration empty if unknown."""
    return [
        name for name in table.named(_KEYS[key]) if key == "simulation" or not table.is_empty(name)
    ]


def read_rows(file: File) -> Contents:
    """Read truths or data. Without a column for the simulation, the rows are taken in order."""
    table = read_table(file.path)
    wide, notes = _as_wide(table, ["simulation"])
    simulations = list(wide.index.get_level_values(0)) if table.named(SIMULATION_NAMES) else None
    arrays = {name: wide[name].to_numpy() for name in wide}
    return Contents(file.path, arrays, simulations, notes=notes)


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
    pandas, found = optional("pandas"), {key: _keyed(table, key) for key in keys}
    index = pandas.DataFrame(index=table.frame.index)
    for key, columns in found.items():
        index[key] = _labels(table, columns[0]) if columns else 0
    for key in set(keys) & {"chain", "draw"}:
        if index[key].dtype.kind not in "iuf":
            index[key] = pandas.factorize(index[key])[0]
    others = [name for name in table.frame if all(name.lower() not in _KEYS[key] for key in keys)]
    parameter, value = table.named(_PARAMETER_NAMES), table.named(_VALUE_NAMES)
    if long := bool(parameter and value):
        index["parameter"] = _labels(table, parameter[0]).astype(str)
        used = [parameter[0], value[0]]
        weights = [name for name in others if is_weight_like(name) and name not in used]
        if found[keys[-1]] and index.duplicated().any():
            spare = [name for name in others if name not in used + weights]
            index["parameter"], indices = tidy.with_indices(table, index["parameter"], spare)
            used += indices
        used += weights
    elif (
        found[keys[-1]]
        and index.duplicated().any()
        and (spread := tidy.unspread(table, index, others)) is not None
    ):
        return spread, table.notes
    else:
        used = [name for name in others if not table.is_text(name)]
    if not used or (parameter and not long):
        raise BadFile(
            table.path,
            f"its columns are {listed(table.frame)}, but it needs one of numbers for each "
            "parameter, or the two columns parameter and value.",
        )
    notes = table.notes
    if unused := sorted(set(others) - set(used)):
        notes += (f"Columns of {table.path.name} that were left out: {listed(unused)}.",)
    if not found[last := keys[-1]]:
        index[last] = index.groupby(list(index)).cumcount()
    if (repeated := index.duplicated()).any():
        line, given = repeated.idxmax(), [key for key in index if found.get(key, True)]
        place = ", ".join(f"{key} {index[key][line]}" for key in given)
        raise BadFile(
            table.path,
            f"{index.index.name} {line} repeats {place}. Each may occur once: remove the copy, or "
            f"tell the rows apart by columns called {listed(keys)}.",
        )
    if not long:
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
