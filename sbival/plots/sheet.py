"""A report's worst quantities: in one figure for `Report.plot`, and in several for its page."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from sbival.core.formatting import verdict_line
from sbival.documents.model import Figure
from sbival.plots import quantities
from sbival.plots.error_map import plot_error_map
from sbival.plots.fields import plot_field_map, plot_scales
from sbival.plots.style import StandaloneFigure

if TYPE_CHECKING:
    from sbival.results.report import Report

_DEFAULT_COLUMNS = 4
_COLUMNS_ON_PAGE = 3
# With fewer draws or simulations, the curve of interval coverage has too few steps to read.
_FEWEST_DRAWS, _FEWEST_SIMULATIONS = 9, 10
_CAPTIONS = {
    "ECDF difference": "A right posterior keeps a line in its grey band {percent:g}% of the time. "
    "Above the band, the draws lie too high; up and then down, they are too narrow.",
    "Rank histogram": "Flat is right. A U shape means too narrow, a hump too wide, and a slope "
    "biased.",
    "Interval coverage": "How often central intervals held the truth. Below the band they promise "
    "too much.",
    "TARP coverage": "All parameters together: off the diagonal, the joint posterior is wrong.",
    "Truth against estimate": "The closer to the diagonal, the more the data reveal. A flatter "
    "cloud is no fault in itself, since the prior pulls.",
    "Contraction against z-score": "Further right, the data say more. About 95% of the points "
    "belong in the grey band.",
}


def plot_report(report: Report, names: list[str] | None) -> StandaloneFigure:
    """Draw each quantity's ECDF difference above its histogram, and then the coverage curves."""
    worst, tarp = quantities.worst_first(report), quantities.tarp_names(report)
    curves = [report.coverage.quantity, *tarp[:1]] if report.coverage else tarp
    if names is None:
        names = [name for name in worst if name not in tarp + curves][:_DEFAULT_COLUMNS]
    names = [names] if isinstance(names, str) else list(names)
    if not names:
        raise ValueError("quantities is empty. Name at least one, or leave it out for the worst.")

    columns = len(names) + bool(curves)
    figure = StandaloneFigure(max(7, 2.9 * columns), 5.8)
    grid = figure.subplots(2, columns, squeeze=False)
    for column, name in enumerate(names):
        quantities.plot_ecdf_difference(report, name, ax=grid[0, column])
        quantities.plot_rank_histogram(report, name, ax=grid[1, column]).set_title("")
    for row, name in enumerate(curves):
        if report.coverage and name == report.coverage.quantity:
            quantities.plot_expected_coverage(report, ax=grid[row, -1])
        else:
            quantities.plot_tarp(report, name, ax=grid[row, -1])
    if len(curves) == 1:
        grid[1, -1].remove()
    findings = [finding.text for finding in report.diagnosis[:1] if report.verdict == "fail"]
    figure.set_headline(" ".join([verdict_line(report.verdict, report.reason), *findings]))
    figure.supxlabel(
        f"With a right posterior, each line stays in its grey band {100 * (1 - report.level):g}% "
        "of the time. The p-values allow for all tests together.",
        fontsize="small",
        wrap=True,
        usetex=False,
    )
    return figure


def page_figures(report: Report) -> Iterator[Figure]:
    """Draw every plot that applies to a report with ranks."""

    def single(plot: Callable, width: float, height: float) -> StandaloneFigure:
        figure = StandaloneFigure(width, height)
        plot(report, ax=figure.subplots())
        return figure

    yield Figure(
        "Overview",
        single(quantities.plot_overview, 7, 1.2 + 0.2 * min(len(report.ranks), 15)),
        "The longer the line, the stronger the evidence of a fault. Past the dashed line, a "
        "quantity is rejected.",
    )
    if report.error_map is not None:
        caption = "Where the error lies. Lines should stay in the grey bands, and colours be pale."
        yield Figure("Error map", single(plot_error_map, 6, 3.8), caption)
    for name in list(report.fields)[:_COLUMNS_ON_PAGE]:
        figure = StandaloneFigure(11, 3.2)
        by_scale, of_bias, of_spread = figure.row_of_axes(3)
        plot_scales(report, name, ax=by_scale)
        plot_field_map(report, name, ax=of_bias)
        plot_field_map(report, name, error="spread", ax=of_spread)
        caption = "The grey band should hold 100% at every scale, and the maps show no pattern."
        yield Figure("Errors of a field", figure, caption)
    if report.coverage is not None:
        figure = single(quantities.plot_expected_coverage, 4.2, 3.8)
        caption = "How often the posterior's own highest-density regions held the truth."
        yield Figure("Expected coverage", figure, caption)
    tarp = quantities.tarp_names(report)
    worst = [name for name in quantities.worst_first(report) if name not in tarp]
    parameters = [name for name in worst if name in report.estimates]
    enough = report.num_draws >= _FEWEST_DRAWS and len(report.ranked) >= _FEWEST_SIMULATIONS
    rows: dict[str, tuple[Callable, list[str]]] = {
        "ECDF difference": (quantities.plot_ecdf_difference, worst),
        "Rank histogram": (quantities.plot_rank_histogram, worst),
        "Interval coverage": (quantities.plot_interval_coverage, parameters if enough else []),
        "TARP coverage": (quantities.plot_tarp, tarp),
        "Truth against estimate": (quantities.plot_recovery, parameters),
        "Contraction against z-score": (quantities.plot_contraction, parameters),
    }
    for title, (plot, names) in rows.items():
        if shown := names[:_COLUMNS_ON_PAGE]:
            figure = StandaloneFigure(3.4 * len(shown), 2.9)
            for name, ax in zip(shown, figure.row_of_axes(len(shown)), strict=True):
                plot(report, name, ax=ax)
            yield Figure(title, figure, _CAPTIONS[title].format(percent=100 * (1 - report.level)))
