"""Plots of how well each fit recovered one parameter."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator

from sbival.plots.selection import choose_quantity
from sbival.plots.style import BAND, BLUE, REFERENCE_LINE, prepare_axes, set_title, short_name

if TYPE_CHECKING:
    from sbival.results.report import Report

_MOST_POINTS = 2000
_LINEAR_CONTRACTION, _LINEAR_Z = 1, 10
_DOTS: dict = {"marker": "o", "markersize": 2.5, "linestyle": "", "color": BLUE, "alpha": 0.5}


def _name_and_axes(report: Report, parameter: str | None, ax: Axes | None) -> tuple[str, Axes]:
    name, ax = choose_quantity(report, parameter, kinds=("parameter",)), prepare_axes(ax)
    total = len(report.ranks[name])
    part = [f"the first {_MOST_POINTS:,} of {total:,} fits"] if total > _MOST_POINTS else []
    set_title(ax, [short_name(name), *part])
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
    ax.plot(
        [truth.min(), truth.max()], [truth.min(), truth.max()], color=REFERENCE_LINE, linewidth=0.8
    )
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
