"""Which of a report's quantities a plot shows."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from sbival.core.formatting import listed

if TYPE_CHECKING:
    from sbival.results.report import Report

_TARP_FAMILIES = ("tarp", "tarp_data")


def worst_first(report: Report) -> list[str]:
    """Return the names of all quantities that have ranks, the worst first.

    Rejected parameters come before the rest. A wrong parameter also fails the quantities that are
    computed from it, and its own plot shows the cause best.
    """
    if not hasattr(report, "quantities"):
        raise TypeError(
            f"A Report is needed, from validate or check, not a {type(report).__name__}."
        )
    if not report.ranks:
        raise ValueError(f"There are no ranks to plot: {report.reason}")
    results = report.quantities
    ranked = (name for name in results if name in report.ranks)
    return sorted(ranked, key=lambda n: not (results[n].rejected and n in report.estimates))


def choose_quantity(report: Report, name: str | None, *, kinds: Collection[str] = ()) -> str:
    """Return `name`, or the worst quantity if it is None. `kinds` limits which are allowed."""
    names = [n for n in worst_first(report) if not kinds or report.quantities[n].kind in kinds]
    if not names or (name is not None and name not in names):
        raise ValueError(
            f"This plot cannot show {name!r}; choose from {listed(sorted(names), 30)}."
        )
    return names[0] if name is None else name


def tarp_names(report: Report) -> list[str]:
    """Return the names of the TARP quantities. They have a suffix if a parameter has that name."""
    joint = {name: result for name, result in report.quantities.items() if result.kind == "joint"}
    return [name for name in report.ranks if name in joint and joint[name].family in _TARP_FAMILIES]
