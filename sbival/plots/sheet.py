"""`Report.plot`: the worst quantities in one figure."""

from matplotlib.figure import Figure

from sbival.core.formatting import printable, verdict_line
from sbival.plots.calibration import (
    plot_ecdf_difference,
    plot_expected_coverage,
    plot_rank_histogram,
    plot_tarp,
)
from sbival.plots.selection import tarp_names, worst_first
from sbival.plots.style import StandaloneFigure
from sbival.results.report import Report

_DEFAULT_COLUMNS = 4


def plot_report(report: Report, names: list[str] | None) -> Figure:
    """Draw a column for each quantity: its ECDF difference and histogram, and one of curves."""
    worst, tarp = worst_first(report), tarp_names(report)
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
        plot_ecdf_difference(report, name, ax=grid[0, column])
        plot_rank_histogram(report, name, ax=grid[1, column]).set_title("")
    for row, name in enumerate(curves):
        if report.coverage and name == report.coverage.quantity:
            plot_expected_coverage(report, ax=grid[row, -1])
        else:
            plot_tarp(report, name, ax=grid[row, -1])
    if len(curves) == 1:
        grid[1, -1].remove()
    finding = (
        f" {printable(report.diagnosis[0].text)}"
        if report.verdict == "fail" and report.diagnosis
        else ""
    )
    # Dollar signs are escaped, since matplotlib ignores parse_math=False when it wraps text.
    title = (verdict_line(report.verdict, report.reason) + finding).replace("$", r"\$")
    figure.suptitle(title, wrap=True, usetex=False)
    figure.supxlabel(
        f"With a right posterior, each line stays in its grey band {100 * (1 - report.level):g}% "
        "of the time. The p-values allow for all tests together.",
        fontsize="small",
        wrap=True,
        usetex=False,
    )
    return figure
