"""Plots of a report's ranks, and of the p-values of their tests.

If the posterior is right, a line leaves its grey band with a chance of at most the report's level.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes

from sbival.core import inputs
from sbival.core.formatting import p_statement
from sbival.core.types import Colors, Labels
from sbival.plots import choice, panels, style
from sbival.plots.choice import MEASURED, Names, Reports, Series
from sbival.plots.panels import Lines, Ranks
from sbival.plots.style import Look

if TYPE_CHECKING:
    from sbival.results.report import Report


def _outcome(series: Series, shown: Ranks) -> str:
    """A quantity has several tests, so its fault need not be one that this curve shows."""
    result = series.report.quantities[series.name]
    if result.p_value is None:
        return "not judged"
    if not result.rejected:
        found = "no fault found" if series.report.tolerance is None else "not beyond the tolerance"
        return f"{found}, {p_statement(result.p_value)}"
    if shown.leaves_band():
        return f"wrong, {p_statement(result.p_value)}"
    return "its fault does not show in this view"


def _draw(
    panel: Callable[[Axes, Lines], list[Any]],
    series: list[Series],
    look: Look,
    ax: Axes | None,
    shown: list[Ranks] | None = None,
) -> Axes:
    ax, shown = style.prepare_axes(ax), shown or [own.ranks for own in series]
    if len(series) > 1:
        lines = [(ranks, look.line(number)) for number, ranks in enumerate(shown)]
        choice.name_series(ax, series, panel(ax, lines), look)
        return ax
    (only,), (ranks,) = series, shown
    is_wrong = only.report.quantities[only.name].rejected and ranks.leaves_band()
    panel(ax, [(ranks, {"color": look.colour(is_wrong=is_wrong)})])
    look.title(ax, only.title, _outcome(only, ranks))
    return ax


def plot_ecdf_difference(
    report: Reports,
    quantity: Names = None,
    *,
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot how much more often the truth lies below each quantile of the draws than it should.

    That is the ECDF of the ranks minus the uniform CDF. A right posterior stays in the grey band.
    Above the band the draws lie too high, and below it too low. A line that goes above and then
    below means that the posterior is too narrow.

    Args:
        report: The result of `sbival.validate` or `sbival.check`. A dict of them, or the result of
            `sbival.compare`, is overlaid.
        quantity: A name in `report.quantities`, or several to overlay. The default is the worst
            quantity, with rejected parameters before all others.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If the report has no ranks, or no quantity of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> ax = sbival.plots.plot_ecdf_difference(report, "theta", labels={"theta": "$w$"})
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['$w$[0]', '$w$[1]']
    """
    series = choice.series_of(report, quantity)
    ax = _draw(panels.ecdf_difference, series, Look.of(labels, colors), ax)
    if all(own.report.quantities[own.name].kind in MEASURED for own in series):
        style.corner_hints(ax, upper_left="draws too high", lower_right="draws too low")
    return ax


def plot_rank_histogram(
    report: Reports,
    quantity: Names = None,
    *,
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the histogram of a quantity's ranks, with each count divided by its expected value.

    A right posterior stays in the grey band. A U shape means that the posterior is too narrow, a
    hump that it is too wide, and a slope that it is biased.

    Args:
        report: The result of `sbival.validate` or `sbival.check`. A dict of them, or the result of
            `sbival.compare`, is overlaid.
        quantity: A name in `report.quantities`, or several to overlay. The default is the worst
            quantity, with rejected parameters before all others.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If the report has no ranks, or no quantity of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_rank_histogram(report, "theta[0]").get_xlabel()
        'Rank of the truth'
    """
    series = choice.series_of(report, quantity)
    return _draw(panels.rank_histogram, series, Look.of(labels, colors), ax)


def plot_interval_coverage(
    report: Reports,
    quantity: Names = None,
    *,
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot how often central posterior intervals held the truth, against their credibility.

    A right posterior stays in the grey band. Below it, the intervals are too narrow or biased.

    Args:
        report: The result of `sbival.validate` or `sbival.check`. A dict of them, or the result of
            `sbival.compare`, is overlaid.
        quantity: The name of a parameter or of one of your own quantities, or several to overlay.
            The default is the worst of them.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If the report has no ranks or no such quantity, or has too few draws per fit
            (three are needed) or too few simulations.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_interval_coverage(report, "theta[0]").get_xlabel()
        'Credibility of the central interval'
    """
    series = choice.series_of(report, quantity, kinds=MEASURED)
    shown = [ranks for own in series if (ranks := own.ranks.from_the_middle()) is not None]
    if len(shown) < len(series):
        raise ValueError("Interval coverage needs three draws a fit or more, and more simulations.")
    ax = _draw(panels.coverage_curve, series, Look.of(labels, colors), ax, shown)
    ax.set_xlabel("Credibility of the central interval")
    if not ax.get_title():
        ax.set_title("Coverage of intervals", size="medium")
    return _with_sides(ax, "too wide", "too narrow")


def _with_sides(ax: Axes, above: str, below: str) -> Axes:
    """Name the two sides of the diagonal. A legend goes under the first of those words."""
    style.corner_hints(ax, upper_left=above, lower_right=below)
    if (legend := ax.get_legend()) is not None:
        legend.set_loc("upper left")
        legend.set_bbox_to_anchor((-0.02, 0.95))
    return ax


def plot_tarp(
    report: Reports,
    quantity: Names = None,
    *,
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the TARP curve: how often credible regions around reference points held the truth.

    A right posterior stays in the grey band. The curve also shows errors in the joint posterior
    that no single parameter shows.

    Args:
        report: The result of `sbival.validate` or `sbival.check`. A dict of them, or the result of
            `sbival.compare`, is overlaid.
        quantity: "tarp" (the default) for random reference points, "tarp_data" for points predicted
            from the data, or "hpd" for highest-density regions; or several to overlay.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If the report has no ranks, or no joint or density quantity of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_tarp(report).get_title().splitlines()[0]
        'joint coverage (TARP)'
    """
    first = next(iter(choice.by_source(report).values()))
    default = next(iter(choice.tarp_names(first)), "tarp")
    series = choice.series_of(report, quantity or default, kinds=("joint", "density"))
    return _draw(panels.coverage_curve, series, Look.of(labels, colors), ax)


def plot_expected_coverage(
    report: Reports, *, labels: Labels = None, colors: Colors = None, ax: Axes | None = None
) -> Axes:
    """Plot how often the sampler's highest-density regions held the truth, against their level.

    A right posterior stays in the grey band. Below it, the posterior is overconfident, and above
    it conservative.

    Args:
        report: The result of `sbival.validate` or `sbival.check`. A dict of them, or the result of
            `sbival.compare`, is overlaid. It needs a density.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If the report has no ranks, or no density.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(500, 100))
        >>> truth, draws = 2 * values[:, 0], values[:, 1:]
        >>> log_q = {"truth": -(truth**2) / 2, "draws": -(draws**2) / 2}
        >>> report = sbival.check(draws, truth, log_density=log_q)
        >>> sbival.plots.plot_expected_coverage(report).get_title().splitlines()[1]
        'overconfident'
    """
    look, reports = Look.of(labels, colors), choice.by_source(report)
    series = [Series(r, r._known_coverage().quantity, source) for source, r in reports.items()]
    ax, first = _draw(panels.coverage_curve, series, look, ax), series[0].report
    if first.tolerance and (accepted := first.tolerance.coverage):
        ax.plot([accepted, 1], [0, 1 - accepted], linestyle="--", **style.reference())
    if len(series) == 1:
        words = {None: "as right as chance allows", "mixed": "wrong both ways"}
        direction = first._known_coverage().direction
        look.title(ax, series[0].title, str(words.get(direction, direction)))
    return _with_sides(ax, "conservative", "overconfident")


def plot_overview(
    report: Report,
    *,
    most: int = 15,
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the adjusted p-values of the worst quantities.

    Quantities to the right of the dashed line, which is the report's level, are rejected. The axis
    ends at 1e-12, and smaller p-values are drawn there.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        most: The largest number of quantities to show.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If the report has no ranks, or `most` is below 1.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> len(sbival.plots.plot_overview(report, most=2).get_yticklabels())
        2
    """
    choice.worst_first(report)  # Refuses anything but a report with ranks.
    results, look = report.quantities, Look.of(labels, colors)
    judged = {q.title(n): q.p_value for n, q in results.items() if q.p_value is not None}
    shown, ax = list(judged)[: inputs.whole_number("most", most)], style.prepare_axes(ax)
    panels.p_value_lines(ax, {name: judged[name] for name in shown}, report.level, look)
    count = sum(result.rejected for result in results.values())
    part = f"the worst {len(shown)}" if len(shown) < len(judged) else ""
    look.title(ax, f"{count:,} of {len(results):,} quantities rejected", part)
    return ax
