"""CSV and Parquet tables, as spreadsheets and other programs save them."""

import collections
import dataclasses
import itertools
import pathlib
import re
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
from jaxtyping import Float

from sbival.core.environment import optional
from sbival.core.formatting import listed
from sbival.io.files import (
    LARGEST_TEXT,
    PARQUET_SUFFIXES,
    TEXT_SUFFIXES,
    BadFile,
    reading,
    require_memory,
)
from sbival.io.readers.text_layout import MISSING, NUMBER, find_layout

_LINES_EXAMINED = 1000
_BOOLEANS = {"true": "1", "false": "0"}
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|average|mean):?\s*", re.I)


@dataclasses.dataclass(frozen=True)
class Table:
    """A DataFrame indexed by the file's line numbers (for Parquet, rows), which errors cite."""

    path: pathlib.Path
    frame: Any
    decimal: str = "."
    notes: tuple[str, ...] = ()

    def named(self, names: Collection[str]) -> list[str]:
        """Return the columns that have any of these lower-case names, in the order of `names`."""
        return [column for name in names for column in self.frame if column.lower() == name]

    def refuse(self, column: str, wrong: Any, expected: str) -> None:
        """Raise for the first cell where `wrong` is true, if there is one."""
        if wrong.any():
            cells = self.frame[column][wrong]
            cell = "is empty" if cells.isna().iloc[0] else f"holds {str(cells.iloc[0])[:40]!r}"
            place = f"{self.frame.index.name} {cells.index[0]}"
            raise BadFile(self.path, f"in {place}, the column {column!r} {cell}, but {expected}.")

    def is_empty(self, column: str) -> bool:
        """Whether all its cells are blank, or words for a missing value."""
        cells = self.frame[column].dropna()
        return all(str(cell).strip().lower() in MISSING for cell in cells)

    def is_text(self, column: str) -> bool:
        """Whether the column holds words or dates, and no number at all."""
        cells = self.frame[column].dropna()
        if cells.dtype.kind in "biuf":
            return False
        texts = (str(cell).strip().lower() for cell in cells.unique())
        return not any(NUMBER.fullmatch(text) or text in _BOOLEANS for text in texts)

    def numbers(self, column: str) -> Float[np.ndarray, " rows"]:
        """Return the column as floats, with NaN for a missing cell. Raise for any other text."""
        cells = self.frame[column]
        if cells.dtype.kind in "biuf":
            return cells.to_numpy("float32" if cells.dtype == "float32" else float, na_value=np.nan)
        text = cells.astype("string").str.strip().str.lower().fillna("nan")
        text = text.replace(dict.fromkeys(MISSING, "nan") | _BOOLEANS)
        if self.decimal == ",":
            text = text.str.translate(str.maketrans(",.", ".,"))
        wrong = optional("pandas").to_numeric(text, errors="coerce").isna() & (text != "nan")
        mark = "comma, as in other cells," if self.decimal == "," else "point"
        self.refuse(column, wrong, f"needs a plain number, with a decimal {mark} and no unit")
        return text.to_numpy(object).astype(float)


def read_table(path: pathlib.Path) -> Table:
    """Read a table, without its empty rows and without anything above its header."""
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _read_parquet(path)
    if path.suffix.lower() not in TEXT_SUFFIXES:
        kinds = listed(TEXT_SUFFIXES + PARQUET_SUFFIXES)
        raise BadFile(path, f"a table's name must end in one of {kinds}. Save it as one of those.")
    return _read_text(path)


def _read_parquet(path: pathlib.Path) -> Table:
    optional("pandas")
    with reading(path, "Parquet"), optional("pyarrow.parquet").ParquetFile(path) as file:
        require_memory(path, _unpacked_size(file.metadata))
        frame = file.read().to_pandas()
    frame.columns = frame.columns.get_level_values(0)  # anesthetic's second level holds labels.
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    _require_distinct(path, list(frame))
    frame.index = optional("pandas").RangeIndex(1, len(frame) + 1, name="row")
    return _checked_rows(Table(path, frame))


def _unpacked_size(metadata: Any) -> int:
    """Estimate the bytes in memory. Rows alone do not tell, as a cell may hold a list or a text."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(place) for group in groups for place in range(group.num_columns))
    by_values = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
    return max(by_values, 8 * metadata.num_rows * metadata.num_columns)


def _read_text(path: pathlib.Path) -> Table:
    pandas = optional("pandas")
    with reading(path, "a table", LARGEST_TEXT), path.open(encoding="utf-8-sig") as file:
        separator, decimal, line, header = find_layout(
            path, [*itertools.islice(file, _LINES_EXAMINED)]
        )
        _require_distinct(path, [name for name in header if name])
        file.seek(0)
        collections.deque(itertools.islice(file, line), 0)
        # From 3.1 on, pandas reads floats exactly unasked, and warns if it is asked to.
        is_exact = tuple(map(int, pandas.__version__.split(".")[:2])) >= (3, 1)
        with warnings.catch_warnings():
            warnings.simplefilter("error", pandas.errors.ParserWarning)
            warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
            frame = pandas.read_csv(
                file,
                sep=r"\s+" if separator == " " else separator,
                decimal=decimal,
                names=range(len(header)),
                index_col=False,
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                **({} if is_exact else {"float_precision": "round_trip"}),
            )
    frame.index = pandas.RangeIndex(line + 1, line + 1 + len(frame), name="line")
    unnamed = [place for place, name in enumerate(header) if not name]
    notes = tuple(
        f"Column {place + 1} of {path.name} has no name, and was left out."
        for place in unnamed
        if frame[place].notna().any()
    )
    frame = frame.dropna(how="all").drop(columns=unnamed).rename(columns=dict(enumerate(header)))
    return _checked_rows(Table(path, frame, decimal, notes))


def _checked_rows(table: Table) -> Table:
    """Return the table, after checking that it has rows and does not end in a row of totals."""
    if table.frame.empty:
        raise BadFile(table.path, "the table has a header and no rows.")
    for column in table.frame.select_dtypes(exclude="number"):
        cells = table.frame[column]
        # A parameter called "total" is not a row of totals, and shows by being in other rows too.
        if _TOTAL.fullmatch(str(cells.iloc[-1])) and (last := cells == cells.iloc[-1]).sum() == 1:
            table.refuse(column, last, "a row of totals is no observation. Remove it")
    return table


def _require_distinct(path: pathlib.Path, names: list[str]) -> None:
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise BadFile(path, f"the header has {twice[0]!r} twice. Rename or remove one.")
