"""Plots of each fit's posterior mean and sd."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from sbival.core.types import Colors, Labels
from sbival.plots import choice, style
from sbival.plots.choice import Names, Reports, Series
from sbival.plots.style import Look

# More points than this would only cover each other.
_MOST_POINTS = 2000
# If an axis gets a logarithmic scale, it stays linear up to these values.
_LINEAR_CONTRACTION, _LINEAR_Z = 1, 10


def _scatter(ax: Axes, series: list[Series], points: list[Any], look: Look) -> None:
    dots = [
        ax.plot(*own, markersize=2.5, alpha=0.5, **look.points(number))[0]
        for number, own in enumerate(points)
    ]
    choice.name_series(ax, series, dots, look, markerscale=2)
    if len(series) == 1 and (total := len(series[0].ranks.values)) > _MOST_POINTS:
        look.title(ax, series[0].title, f"the first {_MOST_POINTS:,} of {total:,} fits")


def plot_recovery(
    report: Reports,
    parameter: Names = None,
    *,
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each fit's posterior mean against the truth, with a bar of one posterior sd each way.

    Points that lie flatter than the diagonal are no fault. The prior pulls the estimates towards
    its centre, and more so when the data are weak. Only the first 2,000 fits are shown.

    Args:
        report: The result of `sbival.validate` or `sbival.check`. A dict of them, or the result of
            `sbival.compare`, is overlaid.
        parameter: The name of a scalar parameter, such as "theta[0]", or several to overlay. The
            default is the worst one.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If the report has no ranks, or no parameter of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_recovery(report, "theta[1]").get_title()
        'theta[1]'
    """
    series, look = choice.series_of(report, parameter, kinds=["parameter"]), Look.of(labels, colors)
    ax = style.prepare_axes(ax)
    fits = [np.array(own.report.estimates[own.name])[:, :_MOST_POINTS] for own in series]
    truth, mean, sd = np.hstack(fits)
    ax.vlines(truth, mean - sd, mean + sd, color=style.grey(0.14), linewidth=0.8, zorder=1)
    ends = [truth.min(), truth.max()]
    ax.plot(ends, ends, **style.reference())
    _scatter(ax, series, [own[:2] for own in fits], look)
    ax.set(xlabel="Truth", ylabel="Posterior mean ± sd")
    return ax


def plot_contraction(
    report: Reports,
    parameter: Names = None,
    *,
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each fit's z-score against its posterior contraction.

    The z-score is (posterior mean - truth) / posterior sd. About 95% of the points should lie in
    the grey band, from -2 to 2. The contraction is 1 - posterior variance / prior variance, so the
    data are most informative for the fits on the right. Only the first 2,000 fits are shown.

    Args:
        report: The result of `sbival.validate` or `sbival.check`. A dict of them, or the result of
            `sbival.compare`, is overlaid.
        parameter: The name of a scalar parameter, such as "theta[0]", or several to overlay. The
            default is the worst one.
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If the report has no ranks, or no parameter of that name.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(50, 20, 2))
        >>> report = sbival.check(draws=values[:, 1:], truth=values[:, 0])
        >>> sbival.plots.plot_contraction(report, "theta[1]").get_xlabel()
        'Contraction'
    """
    series, look = choice.series_of(report, parameter, kinds=["parameter"]), Look.of(labels, colors)
    ax = style.prepare_axes(ax)
    points = [
        np.array([own.contraction[name], own.z_scores[name]])[:, :_MOST_POINTS]
        for own, name, _ in series
    ]
    contraction, z_scores = np.hstack(points)
    ax.axhspan(-2, 2, **style.band())
    ax.axhline(0, **style.reference())
    _scatter(ax, series, points, look)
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
        ax.set_xlabel(f"Contraction\n({lost:,} fits without spread not shown)")
    return ax
