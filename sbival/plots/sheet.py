"""A report's evidence: in one figure for `Report.plot`, and in several for its page."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sbival.documents.model import Figure
from sbival.plots import choice, estimates, evidence, fields, ranks, style
from sbival.plots.choice import MEASURED, Names
from sbival.plots.error_map import plot_error_map
from sbival.plots.errors import plot_errors
from sbival.plots.evidence import panel_of
from sbival.plots.style import Look, Panel

if TYPE_CHECKING:
    from sbival.results.report import Report

_MOST_FINDINGS, _COLUMNS_ON_PAGE = 5, 3
_EVIDENCE = (
    "First each parameter's errors, where a filled mark is one that the bounds show. {rest} A "
    "right posterior keeps a line in its grey band {percent:g}% of the time."
)
_CAPTIONS = {
    "Ranks of the truth": "Above the band, the draws lie too high; up and then down, they are too "
    "narrow.",
    "Rank histogram": "Flat is right. A U shape means too narrow, a hump too wide, and a slope "
    "biased.",
    "Truth against estimate": "The closer to the diagonal, the more the data reveal. A flatter "
    "cloud is no fault in itself, since the prior pulls.",
    "Contraction against z-score": "Further right, the data say more. About 95% of the points "
    "belong in the grey band.",
}


def report_panels(report: Report, names: Names, look: Look) -> list[Panel]:
    """The errors, and then the view of each finding or the ranks of each of these names."""
    has_sizes = any(report.quantities[n].kind in MEASURED for n in choice.worst_first(report))
    panels = [panel_of(plot_errors, look, report)] * has_sizes
    if names is not None:
        chosen = choice.choose(report, names)
        for plot in (ranks.plot_ecdf_difference, ranks.plot_rank_histogram):
            panels += [panel_of(plot, look, report, name) for name in chosen]
    elif views := list(itertools.islice(evidence.of_findings(report, look), _MOST_FINDINGS)):
        panels += views
    else:
        panels += evidence.of_calibration(report, look)
    return panels or [panel_of(ranks.plot_ecdf_difference, look, report)]


def page_figures(report: Report) -> Iterator[Figure]:
    """Draw every plot that applies to a report with ranks."""
    look = Look.of()

    def figure(title: str, caption: str, *calls: tuple) -> Figure:
        panels = [panel_of(plot, look, report, *args) for plot, *args in calls]
        return Figure(title, style.sheet(panels, look), caption)

    rest = "Then the view in which each finding is plainest." * bool(report.diagnosis)
    caption = _EVIDENCE.format(rest=rest, percent=100 * (1 - report.level))
    yield Figure("The evidence", report.plot(), caption)
    if report.verdict == "fail" and (curves := list(evidence.of_calibration(report, look))):
        caption = "How often intervals and regions held the truth. Below the band, too seldom."
        yield Figure("Coverage", style.sheet(curves, look), caption)
    if report.error_map is not None:
        caption = "Where the error lies. Lines should stay in the grey bands, and colours be pale."
        yield figure("Error map", caption, (plot_error_map,))
    for name in list(report.fields)[:_COLUMNS_ON_PAGE]:
        maps = [
            panel_of(fields.plot_field_map, look, report, name, error=e) for e in ("bias", "spread")
        ]
        drawing = style.sheet([panel_of(fields.plot_scales, look, report, name), *maps], look)
        caption = "The bounds should hold 100% at every scale, and the maps show no pattern."
        yield Figure("Errors of a field", drawing, caption)
    worst = [
        name for name in choice.worst_first(report) if report.quantities[name].kind in MEASURED
    ]
    parameters = [name for name in worst if name in report.estimates]
    rows: dict[str, tuple[Callable, list[str]]] = {
        "Ranks of the truth": (ranks.plot_ecdf_difference, worst),
        "Rank histogram": (ranks.plot_rank_histogram, worst),
        "Truth against estimate": (estimates.plot_recovery, parameters),
        "Contraction against z-score": (estimates.plot_contraction, parameters),
    }
    for title, (plot, names) in rows.items():
        if shown := names[:_COLUMNS_ON_PAGE]:
            yield figure(title, _CAPTIONS[title], *((plot, name) for name in shown))
