"""Which quantities of which reports a plot shows."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from matplotlib.axes import Axes

from sbival.core.formatting import listed
from sbival.plots.panels import Ranks
from sbival.plots.style import Look

if TYPE_CHECKING:
    from sbival.results.report import Report

Reports: TypeAlias = "Report | Mapping[str, Report]"
Names: TypeAlias = str | Sequence[str] | None
MEASURED = ("parameter", "user")
"""The kinds of quantity that have a bias and a width."""
_TARP_FAMILIES = ("tarp", "tarp_data")


class Series(NamedTuple):
    """One quantity of one report. `source` names the report, if there are several."""

    report: Report
    name: str
    source: str = ""

    @property
    def ranks(self) -> Ranks:
        return Ranks(self.report.ranks[self.name], self.report.num_draws + 1, self.report.level)

    @property
    def title(self) -> str:
        return self.report.quantities[self.name].title(self.name)


def worst_first(report: Report) -> list[str]:
    """Return the names of all quantities that have ranks, the worst first.

    Rejected parameters come before the rest. A wrong parameter also fails the quantities that are
    computed from it, and its own plot shows the cause best.
    """
    if not hasattr(report, "ranks"):
        raise TypeError(
            f"A Report is needed, from validate or check, not a {type(report).__name__}."
        )
    if not report.ranks:
        raise ValueError(f"There are no ranks to plot: {report.reason}")
    results = report.quantities
    ranked = (name for name in results if name in report.ranks)
    return sorted(ranked, key=lambda n: not (results[n].rejected and n in report.estimates))


def by_source(reports: Reports) -> dict[str, Report]:
    """The reports by name, after checking them. A single one has the empty name."""
    found = dict(reports) if isinstance(reports, Mapping) and reports else {"": reports}
    for report in found.values():
        worst_first(report)  # type: ignore[arg-type]
    return {str(name): report for name, report in found.items()}  # type: ignore[misc]


def choose(report: Report, names: Names, *, kinds: Collection[str] = ()) -> list[str]:
    """The names that were asked for, or the worst. An array's name stands for its elements."""
    known = [n for n in worst_first(report) if not kinds or report.quantities[n].kind in kinds]
    asked = known[:1] if names is None else [names] if isinstance(names, str) else list(names)
    allowed = set(known)
    in_order = [name for name in report.ranks if name in allowed]
    found = [[n] if n in allowed else [k for k in in_order if k.startswith(f"{n}[")] for n in asked]
    if not found or not all(found):
        raise ValueError(
            f"This plot cannot show {names!r}; choose from {listed(sorted(known), 30)}."
        )
    return [name for elements in found for name in elements]


def series_of(reports: Reports, names: Names, *, kinds: Collection[str] = ()) -> list[Series]:
    """Each of those quantities in each report. By default, the one that is worst in any."""
    found = by_source(reports)
    names = choose(min(found.values(), key=lambda report: report.p_value), names, kinds=kinds)
    return [
        Series(report, name, source)
        for source, report in found.items()
        for name in choose(report, names, kinds=kinds)
    ]


def name_series(
    ax: Axes, series: list[Series], artists: list[Any], look: Look, **legend: Any
) -> None:
    """Put what all series share in the title, and what tells them apart in a legend."""
    titles = {own.title for own in series}
    look.title(ax, *(titles if len(titles) == 1 else ()))
    if len(series) > 1:
        texts = [": ".join(filter(None, [s.source, s.title * (len(titles) > 1)])) for s in series]
        look.legend(ax, dict(zip(texts, artists, strict=True)), **legend)


def tarp_names(report: Report) -> list[str]:
    """Return the names of the TARP quantities. They have a suffix if a parameter has that name."""
    joint = {name: result for name, result in report.quantities.items() if result.kind == "joint"}
    return [name for name in report.ranks if name in joint and joint[name].family in _TARP_FAMILIES]
