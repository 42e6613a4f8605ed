"""How a table of text is laid out: its separator, its decimal mark and its header."""

import collections
import csv
import pathlib
import re
from typing import NamedTuple

from sbival.io.files import BadFile

MISSING = ("na", "n/a", "#n/a", "nan", "-nan", "null", "none")
NUMBER = re.compile(r"[-+]?([\d.,]*\d[.,]?(e[-+]?\d+)?|inf)|" + "|".join(MISSING), re.I)
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+(e[-+]?\d+)?", re.I)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
Rows = dict[int, list[str]]


class Layout(NamedTuple):
    """The header ends on the line with the number `line`. A column without a name has ""."""

    separator: str
    decimal: str
    line: int
    header: list[str]


def _split(lines: list[str], separator: str) -> Rows:
    """The cells of each line that has any, by its number. NumPy writes "# " before a header."""
    texts = (re.sub(r"^#(?!N/A)\s*", "", text, flags=re.I) for text in lines)
    if separator == " ":
        texts = (text.strip().replace("\t", " ") for text in texts)
    cells = (next(csv.reader([text], delimiter=separator, skipinitialspace=True)) for text in texts)
    return {
        line: [cell.strip() for cell in row]
        for line, row in enumerate(cells, 1)
        if "".join(row).strip()
    }


def _has_columns(rows: Rows, separator: str) -> bool:
    if 2 * sum(len(row) > 1 for row in rows.values()) <= len(rows):
        return False
    # Spaces also lie within dates and before units, so the rows must be mostly numbers.
    last = rows[max(rows)]
    return separator != " " or 2 * sum(bool(NUMBER.fullmatch(cell)) for cell in last) > len(last)


def _header(rows: Rows, separator: str) -> tuple[int, list[str]]:
    widths = collections.Counter(sum(map(bool, row)) for row in rows.values())
    usual = max(widths, key=lambda width: (widths[width], width), default=0)
    for names, line in zip(rows.values(), list(rows)[2:], strict=False):
        # anesthetic's three rows: the names, their labels, and "weights" alone in its column.
        if "".join(rows[line]).lower() == "weights" and len(names) > 1:
            return line, [a or b for a, b in zip(names, rows[line], strict=False)]
    first, *_ = rows or [0]
    if first and len(rows[first]) == usual - 1 > 0 and separator in " \t" and len(rows) > 1:
        numbered = [row[0] for row in rows.values()][1:3] == ["1", "2"]
        if numbered and not any(map(NUMBER.fullmatch, rows[first])):  # R's write.table.
            return first, ["", *rows[first]]
    # Only a full row can be the header, as a title seldom fills one. The first cell is not
    # counted, since it is empty above a column of row names.
    full = [line for line, row in rows.items() if sum(map(bool, row[1:])) + 1 >= usual]
    # The header is the last full row before the numbers begin. The first full row may hold
    # numbers and still be the header, such as the levels of quantiles.
    later = (k for k in range(1, len(full)) if any(map(NUMBER.fullmatch, rows[full[k]])))
    line = full[next(later, 1) - 1] if full else 0
    return line, rows.get(line, [])


def find_layout(path: pathlib.Path, lines: list[str]) -> Layout:
    """Detect the layout from the file's first lines."""
    splits = ((separator, _split(lines, separator)) for separator in "\t;, ")
    separator, rows = next((own for own in splits if _has_columns(own[1], own[0])), None) or (
        ",",
        _split(lines, ","),
    )
    line, header = _header(rows, separator)
    if all(NUMBER.fullmatch(cell) for cell in header if cell):
        raise BadFile(
            path,
            "no header was found. The table needs a row that names every column, and commas, "
            "semicolons, tabs or spaces between them. A GetDist chain needs its .paramnames file, "
            "and MultiNest's ROOT.txt needs ROOTstats.dat, unless its weights sum to 1.",
        )
    body = [cell for number, row in rows.items() if number > line for cell in row]
    commas = [cell for cell in body if _DECIMAL_COMMA.fullmatch(cell)]
    if commas and all(map(_THOUSANDS.fullmatch, commas)):
        raise BadFile(
            path,
            f"the comma in {commas[0]} could mark decimals or thousands. Save the numbers with a "
            "decimal point and no thousands separator.",
        )
    return Layout(separator, "," if commas else ".", line, header)
