"""Tables from tidybayes, which gives a parameter's indices columns of their own."""

from typing import Any

from sbival.core.columns import element_name
from sbival.core.environment import optional
from sbival.io.readers.tables import Table
from sbival.io.readers.text_layout import MISSING


def _texts(table: Table, column: str) -> Any:
    """The cells as indices, with "" for a missing one."""
    cells = table.frame[column].astype("string").fillna("").str.strip()
    return cells.mask(cells.str.lower().isin(MISSING), "").str.removesuffix(".0")


def with_indices(table: Table, names: Any, spare: list[str]) -> tuple[Any, list[str]]:
    """For `gather_draws`: each row's name with its index, and the `spare` columns that held it."""
    cells = optional("pandas").DataFrame({column: _texts(table, column) for column in spare})
    columns = [
        c for c in spare if cells[c].nunique() > 1 and not cells[c].str.contains(r"\.\d").any()
    ]
    if not columns:
        return names, []
    index = (
        cells[columns[0]].str.cat(cells[columns[1:]], sep=",") if columns[1:] else cells[columns[0]]
    )
    index = index.str.replace(r",+", ",", regex=True).str.strip(",")
    return names.where(index == "", names + "[" + index + "]").astype(str), columns


def unspread(table: Table, keys: Any, others: list[str]) -> Any:
    """For `spread_draws`: a row for each of the distinct `keys`, or None if it is no such table.

    A column is an index if it runs through the same values in every draw.
    """
    pandas, by_draw = optional("pandas"), [keys[name] for name in keys]
    place = keys.groupby(by_draw).cumcount()
    if keys.groupby(by_draw).size().nunique() > 1:
        return None
    indices = {
        name: cells
        for name in others
        if (cells := _texts(table, name)).nunique() > 1
        and cells.groupby(place).nunique().max() == 1
    }
    if not indices or keys.assign(**indices).duplicated().any():
        return None
    columns: dict[str, Any] = {}
    for name in (name for name in others if name not in indices and not table.is_text(name)):
        values, own = pandas.Series(table.numbers(name), keys.index), dict(indices)
        for index in indices:  # A parameter is repeated along the indices that it does not have.
            rest = [*by_draw, *(cells for other, cells in own.items() if other != index)]
            if values.groupby(rest).nunique(dropna=False).max() == 1:
                del own[index]
        first = values.groupby([*by_draw, *own.values()], sort=False).first()
        parts = first.groupby(level=list(own), sort=False) if own else [((), first)]
        columns |= {element_name(name, at): part.droplevel(list(own)) for at, part in parts}
    if not columns:
        return None
    wide = pandas.DataFrame(columns)
    wide.index = pandas.MultiIndex.from_frame(wide.index.to_frame())
    return wide
