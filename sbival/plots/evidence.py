"""For each finding of a report, the view in which that fault is plain."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes

from sbival.core.findings import Finding
from sbival.plots import choice, error_map, errors, estimates, fields, ranks, views
from sbival.plots.choice import MEASURED, Series
from sbival.plots.style import Look, Panel

if TYPE_CHECKING:
    from sbival.results.report import Report

_MOST_OVERLAID = 4
_OF_WIDTH = ("too_narrow", "too_wide")
_OF_DATA = ("data_dependent_bias", "data_dependent_spread")
_OF_CHAINS = ("autocorrelation", "dependent_draws", "few_effective_draws", "divergences")
_OF_TRUTHS = ("outside_prior", "constant_truths", "truths_on_grid", "stray_truths")
_OF_DRAWS = ("bias", *_OF_WIDTH, *_OF_DATA, "skew", "shape", "correlation", "unclear")
_CAUSES_IN_CHAINS = ("autocorrelation", "funnel", "barrier", "short_warm_up", "float32")


def panel_of(plot: Callable[..., Any], look: Look, *args: Any, **options: Any) -> Panel:
    """One of the public plots as a panel."""
    return lambda ax: plot(*args, labels=look.labels, colors=look.colors, ax=ax, **options)


def of_findings(report: Report, look: Look) -> Iterator[Panel]:
    """A panel for each finding that has a view, under the finding's own words."""

    def titled(view: Panel, text: str, ax: Axes) -> None:
        view(ax)
        look.title(ax, text)

    for finding in report.diagnosis:
        if view := next(filter(None, _views(report, finding, look)), None):
            yield functools.partial(titled, view, finding.text)
    # A fault of the chains is told as a bias or a width, and only its cause names the chains.
    caused = [own for own in report.diagnosis if own.cause in _CAUSES_IN_CHAINS]
    if caused and not any(own.kind in _OF_CHAINS for own in report.diagnosis):
        trace = views.slowest_chain(report, _parameters(report, caused[0]), look)
        yield from [functools.partial(titled, trace, "The slowest chain")] if trace else ()


def _parameters(report: Report, finding: Finding) -> list[str]:
    """Those that the finding names, or else all of them, the worst first."""
    worst = [name for name in choice.worst_first(report) if name in report.estimates]
    named = set(finding.quantities)
    return [name for name in worst if name in named] or worst


def _views(report: Report, finding: Finding, look: Look) -> Iterator[Panel | None]:
    """The views that could show it, the plainest first. One that would not show it is None."""
    kind, parameters = finding.kind, _parameters(report, finding)
    named = [name for name in finding.quantities if name in report.ranks]
    measured = [name for name in named if report.quantities[name].kind in MEASURED]
    if report.coverage and named == [report.coverage.quantity] and kind in _OF_WIDTH:
        yield panel_of(ranks.plot_expected_coverage, look, report)
    for field, found in report.fields.items():
        if set(found.quantities) & set(finding.quantities):
            yield panel_of(fields.plot_scales, look, report, field)
    if kind in _OF_CHAINS:
        yield views.slowest_chain(report, parameters, look)
    if kind in _OF_TRUTHS and parameters:
        yield views.draws_among_truths(report, parameters[0], look)
    if kind == "ignores_data" and parameters:
        yield _recovery(report, parameters[0], look)
    if kind in _OF_DATA:
        of_width = kind == "data_dependent_spread"
        yield error_map.plainest(report, measured or parameters, look, of_width=of_width)
    if kind in ("bias", "skew", *_OF_WIDTH) or (kind == "shape" and len(measured) == 1):
        yield _rank_curves(report, measured, look, of_width=kind in _OF_WIDTH)
    if kind in ("bias", *_OF_WIDTH):
        yield _by_density(report, look)
    if kind in ("correlation", "shape"):
        others = [name for name in choice.worst_first(report) if name in report.estimates]
        paired = parameters if len(parameters) > 1 else dict.fromkeys(parameters + others)
        yield views.pair(report, list(paired), look)
    if kind in _OF_WIDTH and measured:
        yield views.running_average(report, measured, look, of_width=True)
    if kind == "bias" and len(measured) > 1 and not report.quantities[parameters[0]].rejected:
        yield views.pair(report, parameters, look)
    if kind == "bias" and measured:
        yield views.running_average(report, parameters[:1] or measured, look, of_width=False)
    if kind in _OF_DRAWS:
        yield _rank_curves(report, [n for n, q in report.quantities.items() if q.rejected], look)
        yield _by_density(report, look)
        yield panel_of(ranks.plot_overview, look, report, most=errors.MOST_ROWS // 2)


def _rank_curves(
    report: Report, names: list[str], look: Look, *, of_width: bool = False
) -> Panel | None:
    """The curves of the first of these quantities that leave their band."""

    def leaves_band(name: str) -> bool:
        shown = Series(report, name).ranks
        curve = shown.from_the_middle() if of_width else shown
        return curve is not None and curve.leaves_band() and report.quantities[name].rejected

    asked = set(names)
    candidates = [name for name in choice.worst_first(report) if name in asked]
    if not (plain := list(filter(leaves_band, candidates[: 4 * _MOST_OVERLAID]))):
        return None
    plot = ranks.plot_interval_coverage if of_width else ranks.plot_ecdf_difference

    def draw(ax: Axes) -> None:
        panel_of(plot, look, report, plain[:_MOST_OVERLAID])(ax)
        if len(plain) == 1 and plain != names:
            look.legend(ax, {Series(report, plain[0]).title: ax.lines[-1]})

    return draw


def _recovery(report: Report, name: str, look: Look) -> Panel:
    """The estimates against the truth. The finding takes the title, so the axis has the name."""

    def draw(ax: Axes) -> None:
        panel_of(estimates.plot_recovery, look, report, name)(ax)
        look.axis_labels(ax, f"True {name}")

    return draw


def _by_density(report: Report, look: Look) -> Panel | None:
    """The errors as the test of every draw measures them, if that test rejects."""
    if not report.errors_by_density:
        return None

    def draw(ax: Axes) -> None:
        worst = dict(list(report.errors_by_density.items())[: errors.MOST_ROWS // 2])
        errors.draw_errors(ax, {"": worst}, None, look)
        ax.set_xlabel(f"{ax.get_xlabel()},\nby testing every draw")

    return draw


def of_calibration(report: Report, look: Look) -> Iterator[Panel]:
    """The curves that a paper would show: of the worst parameters, and of all of them together."""
    worst = [name for name in choice.worst_first(report) if name in report.estimates]
    if worst and all(
        Series(report, name).ranks.from_the_middle() for name in worst[:_MOST_OVERLAID]
    ):
        yield panel_of(ranks.plot_interval_coverage, look, report, worst[:_MOST_OVERLAID])
    if report.coverage:
        yield panel_of(ranks.plot_expected_coverage, look, report)
    elif choice.tarp_names(report):
        yield panel_of(ranks.plot_tarp, look, report)
