"""Plots of a report's ranks.

If the posterior is right, a line leaves its grey band with a chance of at most the report's level.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from sbival.core import inputs
from sbival.core.formatting import p_statement
from sbival.plots import panels
from sbival.plots.selection import choose_quantity, tarp_names, worst_first
from sbival.plots.style import (
    BLUE,
    REFERENCE_LINE,
    VERMILION,
    prepare_axes,
    set_title,
    short_name,
)

if TYPE_CHECKING:
    from sbival.results.report import Report


def _draw(panel: Callable[..., None], report: Report, name: str, ax: Axes | None) -> Axes:
    ax, result = prepare_axes(ax), report.quantities[name]
    colour = VERMILION if result.rejected else BLUE
    panel(ax, report.ranks[name], report.num_draws + 1, report.level, colour)
    state = "rejected" if result.rejected else "not rejected"
    outcome = "not judged" if result.p_value is None else f"{state}, {p_statement(result.p_value)}"
    set_title(ax, [short_name(name), outcome])
    return ax


def plot_ecdf_difference(
    report: Report, quantity: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the ECDF of a quantity's ranks minus the uniform CDF.

    A right posterior stays in the grey band. Above the band the draws lie too high, and below it
    too low. A line that goes above and then below means that the posterior is too narrow.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        quantity: A name in `report.quantities`. The default is the worst quantity, with rejected
            parameters before all others.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or `ax` is not one matplotlib `Axes`.
        ValueError: If the report has no ranks, or no quantity of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_ecdf_difference(report, "theta[0]").get_ylabel()
        'ECDF minus uniform'
    """
    return _draw(panels.ecdf_difference, report, choose_quantity(report, quantity), ax)


def plot_rank_histogram(
    report: Report, quantity: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot the histogram of a quantity's ranks, with each count divided by its expected value.

    A right posterior stays in the grey band. A U shape means that the posterior is too narrow, a
    hump that it is too wide, and a slope that it is biased.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        quantity: A name in `report.quantities`. The default is the worst quantity, with rejected
            parameters before all others.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or `ax` is not one matplotlib `Axes`.
        ValueError: If the report has no ranks, or no quantity of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_rank_histogram(report, "theta[0]").get_xlabel()
        'Rank of the truth'
    """
    return _draw(panels.rank_histogram, report, choose_quantity(report, quantity), ax)


def plot_interval_coverage(
    report: Report, quantity: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot how often central posterior intervals held the truth, against their credibility.

    A right posterior stays in the grey band. Below it, the intervals are too narrow or biased.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        quantity: The name of a parameter, or of one of your own quantities. The default is the
            worst of them.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or `ax` is not one matplotlib `Axes`.
        ValueError: If the report has no ranks or no such quantity, or has too few draws per fit
            (three are needed) or too few simulations.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_interval_coverage(report, "theta[0]").get_xlabel()
        'Credibility of the central interval'
    """
    name = choose_quantity(report, quantity, kinds=("parameter", "user"))
    return _draw(panels.interval_coverage, report, name, ax)


def plot_tarp(report: Report, quantity: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot the TARP curve: how often credible regions around reference points held the truth.

    A right posterior stays in the grey band. The curve also shows errors in the joint posterior
    that no single parameter shows.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        quantity: "tarp" (the default) for random reference points, "tarp_data" for points predicted
            from the data, or "hpd" for highest-density regions.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or `ax` is not one matplotlib `Axes`.
        ValueError: If the report has no ranks, or no joint or density quantity of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_tarp(report).get_title().splitlines()[0]
        'tarp'
    """
    worst_first(report)  # Raises if this is not a Report with ranks, which tarp_names assumes.
    default = next(iter(tarp_names(report)), "tarp")
    name = choose_quantity(report, quantity or default, kinds=("joint", "density"))
    return _draw(panels.coverage_curve, report, name, ax)


def plot_expected_coverage(report: Report, *, ax: Axes | None = None) -> Axes:
    """Plot how often the sampler's highest-density regions held the truth, against their level.

    A right posterior stays in the grey band. Below it, the posterior is overconfident, and above
    it conservative.

    Args:
        report: The result of `sbival.validate` or `sbival.check`, with a density.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or `ax` is not one matplotlib `Axes`.
        ValueError: If the report has no ranks, or no density.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(500, 100))
        >>> truth, draws = 2 * values[:, 0], values[:, 1:]
        >>> log_q = {"truth": -(truth**2) / 2, "draws": -(draws**2) / 2}
        >>> report = sbival.check(draws, truth, log_density=log_q)
        >>> sbival.plots.plot_expected_coverage(report).get_title().splitlines()[1]
        'overconfident'
    """
    worst_first(report)  # Refuses anything but a report with ranks.
    curve = report._known_coverage()
    ax = _draw(panels.coverage_curve, report, curve.quantity, ax)
    panels.label_expected_coverage(ax)
    if report.tolerance and (accepted := report.tolerance.coverage):
        ax.plot([accepted, 1], [0, 1 - accepted], color=REFERENCE_LINE, linestyle="--", linewidth=1)
    words = {None: "as right as chance allows", "mixed": "wrong both ways"}
    set_title(ax, ["highest-density regions", str(words.get(curve.direction, curve.direction))])
    return ax


def plot_overview(report: Report, *, most: int = 15, ax: Axes | None = None) -> Axes:
    """Plot the adjusted p-values of the worst quantities.

    Quantities to the right of the dashed line, which is the report's level, are rejected. The axis
    ends at 1e-12, and smaller p-values are drawn there.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        most: The largest number of quantities to show.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, `most` is not an int, or `ax` is not one
            matplotlib `Axes`.
        ValueError: If the report has no ranks, or `most` is below 1.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> len(sbival.plots.plot_overview(report, most=2).get_yticklabels())
        2
    """
    worst_first(report)  # Refuses anything but a report with ranks.
    results = report.quantities
    judged = {n: p for n, result in results.items() if (p := result.p_value) is not None}
    shown, ax = list(judged)[: inputs.whole_number("most", most)], prepare_axes(ax)
    panels.p_value_lines(ax, {name: judged[name] for name in shown}, report.level)
    count = sum(result.rejected for result in results.values())
    part = f"; the worst {len(shown)}" if len(shown) < len(judged) else ""
    set_title(ax, [f"{count:,} of {len(results):,} quantities rejected{part}"])
    return ax
