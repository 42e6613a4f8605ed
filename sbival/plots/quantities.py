"""Plots of a report's quantities, and the choice of those that a plot shows.

If the posterior is right, a line leaves its grey band with a chance of at most the report's level.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from sbival.core import inputs
from sbival.core.formatting import listed, p_statement
from sbival.plots import panels, style
from sbival.plots.style import BAND, BLUE, REFERENCE_LINE, VERMILION, short_name

if TYPE_CHECKING:
    from sbival.results.report import Report

_TARP_FAMILIES = ("tarp", "tarp_data")
# More points than this would only cover each other.
_MOST_POINTS = 2000
# If an axis gets a logarithmic scale, it stays linear up to these values.
_LINEAR_CONTRACTION, _LINEAR_Z = 1, 10
_DOTS: dict = {"marker": "o", "markersize": 2.5, "linestyle": "", "color": BLUE, "alpha": 0.5}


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


def _draw(panel: Callable[..., None], report: Report, name: str, ax: Axes | None) -> Axes:
    ax, result = style.prepare_axes(ax), report.quantities[name]
    colour = VERMILION if result.rejected else BLUE
    panel(ax, report.ranks[name], report.num_draws + 1, report.level, colour)
    state = "rejected" if result.rejected else "not rejected"
    outcome = "not judged" if result.p_value is None else f"{state}, {p_statement(result.p_value)}"
    style.set_title(ax, [short_name(name), outcome])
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
    style.set_title(
        ax, ["highest-density regions", str(words.get(curve.direction, curve.direction))]
    )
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
    shown, ax = list(judged)[: inputs.whole_number("most", most)], style.prepare_axes(ax)
    panels.p_value_lines(ax, {name: judged[name] for name in shown}, report.level)
    count = sum(result.rejected for result in results.values())
    part = f"; the worst {len(shown)}" if len(shown) < len(judged) else ""
    style.set_title(ax, [f"{count:,} of {len(results):,} quantities rejected{part}"])
    return ax


def _name_and_axes(report: Report, parameter: str | None, ax: Axes | None) -> tuple[str, Axes]:
    name, ax = choose_quantity(report, parameter, kinds=("parameter",)), style.prepare_axes(ax)
    total = len(report.ranks[name])
    part = [f"the first {_MOST_POINTS:,} of {total:,} fits"] if total > _MOST_POINTS else []
    style.set_title(ax, [short_name(name), *part])
    return name, ax


def plot_recovery(report: Report, parameter: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot each fit's posterior mean against the truth, with a bar of one posterior sd each way.

    Points that lie flatter than the diagonal are no fault. The prior pulls the estimates towards
    its centre, and more so when the data are weak. Only the first 2,000 fits are shown.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        parameter: The name of a scalar parameter, such as "theta[0]". The default is the worst one.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or `ax` is not one matplotlib `Axes`.
        ValueError: If the report has no ranks, or no parameter of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_recovery(report, "theta[1]").get_title()
        'theta[1]'
    """
    name, ax = _name_and_axes(report, parameter, ax)
    truth, mean, sd = (part[:_MOST_POINTS] for part in report.estimates[name])
    ax.vlines(truth, mean - sd, mean + sd, color=BAND, linewidth=0.8, zorder=1)
    ends = [truth.min(), truth.max()]
    ax.plot(ends, ends, color=REFERENCE_LINE, linewidth=0.8)
    ax.plot(truth, mean, **_DOTS)
    ax.set(xlabel="Truth", ylabel="Posterior mean ± sd")
    return ax


def plot_contraction(
    report: Report, parameter: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot each fit's z-score against its posterior contraction.

    The z-score is (posterior mean - truth) / posterior sd. About 95% of the points should lie in
    the grey band, from -2 to 2. The contraction is 1 - posterior variance / prior variance, so the
    data are most informative for the fits on the right. Only the first 2,000 fits are shown.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        parameter: The name of a scalar parameter, such as "theta[0]". The default is the worst one.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or `ax` is not one matplotlib `Axes`.
        ValueError: If the report has no ranks, or no parameter of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_contraction(report, "theta[1]").get_xlabel()
        'Contraction'
    """
    name, ax = _name_and_axes(report, parameter, ax)
    contraction, z_scores = (x[name][:_MOST_POINTS] for x in (report.contraction, report.z_scores))
    ax.axhspan(-2, 2, color=BAND, linewidth=0)
    ax.axhline(0, color=REFERENCE_LINE, linewidth=0.8)
    ax.plot(contraction, z_scores, **_DOTS)
    # One wild fit would flatten all the rest, so far values get a logarithmic scale.
    for axis, rescale, values, linear in (
        (ax.xaxis, ax.set_xscale, contraction, _LINEAR_CONTRACTION),
        (ax.yaxis, ax.set_yscale, z_scores, _LINEAR_Z),
    ):
        farthest = np.abs(values).max(initial=0, where=np.isfinite(values))
        if farthest > 2 * linear:
            decades = np.floor(np.log10(farthest / linear))
            rescale("symlog", linthresh=linear, linscale=max(2, decades / 2))
            # A label for every decade would overlap in a narrow panel.
            ends = linear * np.array([1, 10**decades])
            axis.set_major_locator(FixedLocator(np.unique([*-ends, 0, *ends]).tolist()))
            axis.set_major_formatter("{x:g}")
    ax.update_datalim([(0, 0), (1, 0)])
    ax.autoscale_view()
    ax.set(xlabel="Contraction", ylabel="z-score of the posterior mean")
    if lost := np.count_nonzero(~np.isfinite(contraction + z_scores)):
        ax.set_xlabel(f"Contraction ({lost:,} fits without spread not shown)")
    return ax
