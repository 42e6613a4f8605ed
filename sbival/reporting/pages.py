"""What the HTML reports hold."""

from collections.abc import Callable
from typing import Any

from sbival.plots import calibration, predictive, recovery
from sbival.plots.error_map import plot_error_map
from sbival.plots.observed import plot_observed
from sbival.plots.selection import tarp_names, worst_first
from sbival.plots.style import StandaloneFigure
from sbival.predictive.verdict import PredictiveReport
from sbival.reporting import observed, text
from sbival.reporting.html import Page
from sbival.results.observed import ObservedReport
from sbival.results.report import Report

_MOST_ROWS = 12
_PANELS = 3


def report_page(report: Report) -> Page:
    """The printed summary, with plots of the worst quantities and the settings."""
    page = Page(report.verdict, report.reason, text.heading(report))
    for title, items in text.faults(report).items():
        page.add_list(title, items)
    rows, more = text.worst_quantities(report, _MOST_ROWS)
    if rows:
        page.add_table(text.TABLE_TITLE, rows, more)
    for title, items in text.remarks(report).items():
        page.add_list(title, items)
    if report.ranks:
        _add_plots(page, report)
    page.add_settings(report.settings)
    return page


def _add_plots(page: Page, report: Report) -> None:
    def add(title: str, plot: Callable[..., Any], names: list[str], reading: str) -> None:
        if shown := names[:_PANELS]:
            figure = StandaloneFigure(3.4 * len(shown), 2.9)
            for name, ax in zip(
                shown, figure.subplots(1, len(shown), squeeze=False)[0], strict=True
            ):
                plot(report, name, ax=ax)
            page.add_figure(title, figure, reading)

    figure = StandaloneFigure(7, 1.2 + 0.2 * min(len(report.ranks), 15))
    calibration.plot_overview(report, ax=figure.subplots())
    page.add_figure(
        "Overview",
        figure,
        "The longer the line, the stronger the evidence of a fault. Past the dashed line, a "
        "quantity is rejected.",
    )
    if report.error_map is not None:
        figure = StandaloneFigure(6, 3.8)
        plot_error_map(report, ax=figure.subplots())
        page.add_figure(
            "Error map",
            figure,
            "Where the error lies. Lines should stay in their grey bands, and colours be pale.",
        )
    if report.coverage is not None:
        figure = StandaloneFigure(4.2, 3.8)
        calibration.plot_expected_coverage(report, ax=figure.subplots())
        page.add_figure(
            "Expected coverage",
            figure,
            "How often the posterior's own highest-density regions held the truth.",
        )
    tarp = tarp_names(report)
    worst = [name for name in worst_first(report) if name not in tarp]
    parameters = [name for name in worst if name in report.estimates]
    add(
        "ECDF difference",
        calibration.plot_ecdf_difference,
        worst,
        f"A right posterior keeps a line in its grey band {100 * (1 - report.level):g}% of the "
        "time. Above the band, the draws lie too high; up and then down, they are too narrow.",
    )
    add(
        "Rank histogram",
        calibration.plot_rank_histogram,
        worst,
        "Flat is right. A U shape means too narrow, a hump too wide, and a slope biased.",
    )
    add(
        "Interval coverage",
        calibration.plot_interval_coverage,
        parameters if report.num_draws >= 9 and len(report.ranks[worst[0]]) >= 10 else [],
        "How often central intervals held the truth. Below the band they promise too much.",
    )
    add(
        "TARP coverage",
        calibration.plot_tarp,
        tarp,
        "All parameters together: off the diagonal, the joint posterior is wrong.",
    )
    add(
        "Truth against estimate",
        recovery.plot_recovery,
        parameters,
        "The closer to the diagonal, the more the data reveal. A flatter cloud is no fault in "
        "itself, since the prior pulls.",
    )
    add(
        "Contraction against z-score",
        recovery.plot_contraction,
        parameters,
        "Further right, the data say more. About 95% of the points belong in the grey band.",
    )


def observed_page(answer: ObservedReport) -> Page:
    """The printed answer for observed data, with its plot and the settings."""
    page = Page(answer.verdict, answer.reason, observed.heading(answer))
    for title, items in observed.sections(answer).items():
        page.add_list(title, items)
    if rows := observed.worst_data_sets(answer):
        page.add_table(observed.TABLE_TITLE, rows)
    page.add_figure(
        "The evidence",
        plot_observed(answer),
        "The observed data should lie among the grey points, and the ranks in their grey band.",
    )
    page.add_settings(answer.settings)
    return page


def predictive_page(report: PredictiveReport) -> Page:
    """The verdict on a table of predictions, with the plot of its test."""
    page = Page(report.verdict, report.reason, report.heading)
    page.add_list("What is wrong", report.diagnosis)
    page.add_table("Metrics", report.metric_rows)
    page.add_list("Notes", report.notes)
    plots: dict[str, tuple[str, Callable[..., Any], str]] = {
        "pit": (
            "PIT histogram",
            predictive.plot_pit_histogram,
            "Flat is right. A U shape means too narrow, a hump too wide, and a slope biased.",
        ),
        "quantiles": (
            "Quantile calibration",
            predictive.plot_quantile_calibration,
            "A calibrated model stays in the grey band around the diagonal.",
        ),
        "classes": (
            "Reliability diagram",
            predictive.plot_reliability_diagram,
            "Below the grey band, outcomes came true less often than predicted; above it, more.",
        ),
    }
    for kind, arguments in report.evidence.items():
        title, plot, reading = plots[kind]
        figure = StandaloneFigure(5, 4.2)
        plot(*arguments, level=report.level, ax=figure.subplots())
        page.add_figure(title, figure, reading)
    page.add_settings(report.settings)
    return page
