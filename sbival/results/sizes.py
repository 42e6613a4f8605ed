"""The tables of the errors' sizes and their bounds, which several results show or export."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sbival.core.environment import optional
from sbival.core.formatting import printable
from sbival.core.records import LocalError, QuantityResult
from sbival.core.types import Labels
from sbival.documents.model import Table

_MOST_PRINTED, _MOST_ON_PAGE = 5, 30
_FORMULA_STARTS = ("=", "+", "-", "@")


def sizes_table(title: str, errors: Mapping[str, QuantityResult | LocalError]) -> Table:
    """A row for each, the largest error first. A varying bias gets a column if any is shown."""
    varying = {name: getattr(error, "varying_bias", 0.0) for name, error in errors.items()}

    def largest(name: str) -> float:
        sizes = [errors[name].bias, errors[name].spread - 1, varying[name]]
        return float(np.nan_to_num(np.abs(sizes)).max())

    varies = any(varying.values())
    rows = [["parameter", "bias in sd", "width", *["bias that varies with the data"] * varies]]
    for name in sorted(errors, key=largest, reverse=True)[:_MOST_ON_PAGE]:
        error, least = errors[name], f"at least {varying[name]:.2f}"
        bias = "{:+.2f} ({:+.2f} to {:+.2f})".format(error.bias, *error.bias_bounds)
        width = "{:.0%} ({:.0%} to {:.0%})".format(error.spread, *error.spread_bounds)
        shown = least if varying[name] else "none shows"
        rows.append([name, bias, width.replace("inf%", "inf"), *[shown] * varies])

    def footer(shown: int) -> str:
        return f"and {len(errors) - shown:,} more" if len(errors) > shown else ""

    return Table(title, rows if errors else [], most_printed=_MOST_PRINTED, footer=footer)


def data_frame(rows: Mapping[str, Sequence[Any]], columns: list[str], labels: Labels) -> Any:
    """The rows for pandas, under names that stay text if the frame is saved for a spreadsheet."""

    def shown(name: str) -> str:
        array, bracket, index = name.partition("[")
        label = (labels or {}).get
        text = printable(label(name, label(array, array) + bracket + index))
        return "'" * text.lstrip().startswith(_FORMULA_STARTS) + text

    frame = optional("pandas").DataFrame([*rows.values()], [*map(shown, rows)], columns, float)
    return frame.rename_axis("parameter")
