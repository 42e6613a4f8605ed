"""Reading the cells of CSV and Parquet tables, as spreadsheets and other programs save them."""

import collections
import csv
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
from sbival.io.files import BadFile, open_text, reading, require_memory

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
TABLE_SUFFIXES = (*TEXT_SUFFIXES, ".parquet", ".pq")
MISSING = ("na", "n/a", "#n/a", "nan", "-nan", "null", "none")
_BOOLEANS = {"true": "1", "false": "0"}
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[.,]?(e[-+]?\d+)?|inf)|" + "|".join(MISSING), re.I)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_TOTAL = re.compile(r"\s*(grand )?(totals?|sum|average|mean):?\s*", re.I)
_LINES_EXAMINED = 1000  # The layout is detected in Python, which is too slow for a whole file.

Rows = dict[int, list[str]]  # The cells of each line that has any, by the line's number.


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

    def is_text(self, column: str, *, words: Collection[str] = ()) -> bool:
        """Whether the column holds words or dates, and no number at all. `words` are no numbers."""
        cells = self.frame[column].dropna()
        if cells.dtype.kind in "biuf":
            return False
        texts = {str(cell).strip().lower() for cell in cells.unique()}.difference(words)
        return not any(_NUMBER.fullmatch(text) or text in _BOOLEANS for text in texts)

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
    if (suffix := path.suffix.lower()) not in TABLE_SUFFIXES:
        kinds = listed(TABLE_SUFFIXES)
        raise BadFile(path, f"a table's name must end in one of {kinds}. Save it as one of those.")
    table = _read_text(path) if suffix in TEXT_SUFFIXES else _read_parquet(path)
    if table.frame.empty:
        raise BadFile(path, "the table has a header and no rows.")
    for column in table.frame.select_dtypes(exclude="number"):
        cells = table.frame[column]
        # If "total" occurs in earlier rows too, it names a parameter and not a row of totals.
        if _TOTAL.fullmatch(str(cells.iloc[-1])) and (last := cells == cells.iloc[-1]).sum() == 1:
            table.refuse(column, last, "a row of totals is no observation. Remove it")
    return table


def _require_distinct(path: pathlib.Path, names: list[str]) -> None:
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise BadFile(path, f"the header has {twice[0]!r} twice. Rename or remove one.")


def _read_parquet(path: pathlib.Path) -> Table:
    pandas = optional("pandas")
    with reading(path, "Parquet"), optional("pyarrow.parquet").ParquetFile(path) as file:
        require_memory(path, _unpacked_size(file.metadata))
        frame = file.read().to_pandas()
    frame.columns = frame.columns.get_level_values(0)  # anesthetic's second level holds labels.
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    _require_distinct(path, list(frame))
    frame.index = pandas.RangeIndex(1, len(frame) + 1, name="row")
    return Table(path, frame)


def _unpacked_size(metadata: Any) -> int:
    """Estimate the bytes in memory, at 8 or more for each value. A cell may hold a long list."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(place) for group in groups for place in range(group.num_columns))
    by_values = sum(max(8 * chunk.num_values, chunk.total_uncompressed_size) for chunk in chunks)
    return max(by_values, 8 * metadata.num_rows * metadata.num_columns)


def _read_text(path: pathlib.Path) -> Table:
    pandas = optional("pandas")
    # From 3.1 on, pandas reads floats exactly by default, and warns if it is asked to.
    is_exact = tuple(map(int, pandas.__version__.split(".")[:2])) >= (3, 1)
    with open_text(path, "a table") as file, warnings.catch_warnings():
        separator, rows = _find_separator([*itertools.islice(file, _LINES_EXAMINED)])
        line, header = _find_header(rows, separator)
        if all(_NUMBER.fullmatch(cell) for cell in header if cell):
            raise BadFile(
                path,
                "no header was found. The table needs a row that names every column, and commas, "
                "semicolons, tabs or spaces between them. A GetDist chain needs its .paramnames "
                "file, and MultiNest's ROOT.txt needs ROOTstats.dat, unless its weights sum to 1.",
            )
        decimal = _decimal_mark(path, [row for number, row in rows.items() if number > line])
        _require_distinct(path, [name for name in header if name])
        file.seek(0)
        collections.deque(itertools.islice(file, line), 0)  # Skip to the line after the header.
        # pandas merely warns when it drops the surplus cells of a row that is too long.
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
    frame = frame.dropna(how="all")
    for place in unnamed:
        # A remark below a table lands in its column of row numbers, and would read as a row of NaN.
        is_word = pandas.to_numeric(frame[place], errors="coerce").isna() & frame[place].notna()
        remarks = frame[place][is_word & (frame.count(axis=1) == 1)]
        if len(remarks) and len(remarks) == is_word.sum():
            what = f"line {remarks.index[0]} holds only {remarks.iloc[0][:40]!r}"
            raise BadFile(path, f"{what}, which is no row of the table. Remove it.")
    frame = frame.drop(columns=unnamed).rename(columns=dict(enumerate(header)))
    return Table(path, frame, decimal, notes)


def _find_separator(lines: list[str]) -> tuple[str, Rows]:
    """The first separator that splits most of the lines, and the rows that it gives."""
    for separator in "\t;, ":
        rows = _split(lines, separator)
        if 2 * sum(len(row) > 1 for row in rows.values()) > len(rows):
            # Spaces also occur within dates and before units, so they must part mostly numbers.
            last = rows[max(rows)]
            if separator != " " or 2 * len([*filter(_NUMBER.fullmatch, last)]) > len(last):
                return separator, rows
    return ",", _split(lines, ",")  # The table has a single column.


def _split(lines: list[str], separator: str) -> Rows:
    """Split the lines into cells, without the "# " that NumPy writes before a header."""
    texts = (re.sub(r"^#(?!N/A)\s*", "", text, flags=re.I) for text in lines)
    if separator == " ":
        texts = (text.strip().replace("\t", " ") for text in texts)
    cells = (next(csv.reader([text], delimiter=separator, skipinitialspace=True)) for text in texts)
    stripped = ([cell.strip() for cell in row] for row in cells)
    return {line: row for line, row in enumerate(stripped, 1) if any(row)}


def _find_header(rows: Rows, separator: str) -> tuple[int, list[str]]:
    """The number of the header's last line, and the names, with "" for a column that has none."""
    widths = collections.Counter(sum(map(bool, row)) for row in rows.values())
    usual_width = max(widths, key=lambda width: (widths[width], width), default=0)
    for names, line in zip(rows.values(), list(rows)[2:], strict=False):
        # anesthetic's header has three rows: names, labels, and "weights" alone in its column.
        if "".join(rows[line]).lower() == "weights" and len(names) > 1:
            return line, [name or cell for name, cell in zip(names, rows[line], strict=False)]
    # R's write.table numbers the rows, and its header has no cell above those numbers.
    first = min(rows, default=0)
    if separator in " \t" and len(rows.get(first, ())) == usual_width - 1 > 0:
        are_numbered = [row[0] for row in rows.values()][1:3] == ["1", "2"]
        if are_numbered and not any(map(_NUMBER.fullmatch, rows[first])):
            return first, ["", *rows[first]]
    # Only a full row can be the header, as a title seldom fills one. The first cell is not
    # counted, since it is empty above a column of row names.
    full = [line for line, row in rows.items() if sum(map(bool, row[1:])) + 1 >= usual_width]
    # The header is the last full row before the numbers begin. The first full row may hold
    # numbers and still be the header, such as the levels of quantiles.
    numeric = (k for k in range(1, len(full)) if any(map(_NUMBER.fullmatch, rows[full[k]])))
    line = full[next(numeric, 1) - 1] if full else 0
    return line, rows.get(line, [])


def _decimal_mark(path: pathlib.Path, body: list[list[str]]) -> str:
    commas = [cell for row in body for cell in row if _DECIMAL_COMMA.fullmatch(cell)]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        raise BadFile(
            path,
            f"the comma in {commas[0]} could mark decimals or thousands. Save the numbers with a "
            "decimal point and no thousands separator.",
        )
    return "," if commas else "."
