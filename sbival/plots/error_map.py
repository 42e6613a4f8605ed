"""The plot of where the inference is wrong."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from scipy import special, stats

from sbival.core.formatting import listed, printable
from sbival.plots import style
from sbival.plots.quantities import choose_quantity
from sbival.plots.style import BAND, BLUE, PLAIN_TEXT, VERMILION, short_name
from sbival.stats.error_profiles import profile

if TYPE_CHECKING:
    from sbival.results.report import Report

# A point's colour averages over this many neighbours. More give less noise, and less detail.
_NEIGHBOURS = 30
_LABEL_WIDTH = 48
# If a coordinate's range is this many times that of its central 80%, a linear axis would squeeze
# most points together, so the tails get a logarithmic scale.
_OUTLYING = 8.0


def plot_error_map(
    report: Report,
    quantity: str | None = None,
    *,
    over: str | Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a quantity's error over the data, or over the parameters' estimates.

    The error is (posterior mean - truth) / posterior sd.
    Over one coordinate, its mean should stay in the band around 0, and its sd in the band around 1;
    above that band, the draws are too narrow. Over two, the colour is the bias among each
    simulation's neighbours, or the error in spread if that is the fault. It shows up to about 1,000
    simulations.

    Args:
        report: The result of `sbival.validate` or `sbival.check`.
        quantity: A parameter or one of your quantities. The default is that of the worst region.
        over: One or two names from `report.error_map.coordinates`, such as "data[0]", or names of
            parameters, which stand for their estimates. The default shows the worst region.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or `ax` is not one matplotlib `Axes`.
        ValueError: If a name is unknown, or the run has fewer than 30 usable simulations.

    Example:
        >>> random = np.random.default_rng(0)
        >>> y, noise = random.normal(size=500), random.normal(size=(500, 20))
        >>> draws = y[:, None] + noise[:, 1:] + (y[:, None] > 1) * 2
        >>> report = sbival.check(draws, y + noise[:, 0], data=y)
        >>> sbival.plots.plot_error_map(report).get_xlabel()
        'data'
    """
    name = choose_quantity(report, quantity, kinds=("parameter", "user"))
    if (view := report.error_map) is None:
        raise ValueError("An error map needs 30 usable simulations or more, which differ.")
    name = view.quantity if quantity is None else name
    asked = view.over if over is None else [over] if isinstance(over, str) else list(over)
    labels = [f"the posterior mean of {key}" if key in report.estimates else key for key in asked]
    if not 1 <= len(labels) <= 2:
        raise ValueError(f"over has {len(labels)} names, but must have one or two.")
    values = [_coordinate(report, key, label) for key, label in zip(asked, labels, strict=True)]
    errors, ax = view.errors[name], style.prepare_axes(ax)
    region = next((r for r in report.regions if r.finding.quantities == (name,)), None)
    if len(values) == 1:
        _along(ax, values[0], errors, report.level)
    else:
        _across(ax, values, errors, bool(region and region.finding.kind == "data_dependent_spread"))
    for coordinate, label, axis, set_scale in zip(
        values, labels, (ax.xaxis, ax.yaxis), (ax.set_xscale, ax.set_yscale), strict=False
    ):
        axis.set_label_text(textwrap.fill(printable(label), _LABEL_WIDTH), **PLAIN_TEXT)
        low, high = np.quantile(coordinate, [0.1, 0.9])
        if np.ptp(coordinate) > _OUTLYING * (high - low) > 0:
            set_scale("asinh", linear_width=(high - low) / 2)
    style.set_title(ax, [f"Error of {short_name(name)}"])
    return ax


def _coordinate(report: Report, name: str, label: str) -> np.ndarray:
    view = report.error_map
    assert view is not None
    if name in report.estimates:
        # The estimate is the mean of the draws and the truth together. Over the truth alone, even a
        # right posterior would show a trend.
        truth, mean, _ = (part[view.rows].astype(float) for part in report.estimates[name])
        return mean + (truth - mean) / (report.num_draws + 1)
    if label not in view.coordinates:
        raise ValueError(
            f"over names {name!r}. Choose a parameter, or from report.error_map.coordinates: "
            f"{listed(view.coordinates, 12)}."
        )
    return view.coordinates[label]


def _along(ax: Axes, values: np.ndarray, errors: np.ndarray, level: float) -> None:
    """Draw the errors over one coordinate, with their mean and sd in groups of neighbours."""
    place, count, mean, sd = profile(values, errors)
    reach = -special.ndtri(level / (4 * len(place))) / np.sqrt(count)
    ends = np.concatenate([[values.min()], place, [values.max()]])
    # An sd is noisier if the errors have heavy tails.
    of_sd = np.sqrt(max(stats.kurtosis(errors), 0) + 2) / 2
    for centre, width in ((0, reach), (1, reach * of_sd)):
        width = np.pad(width, 1, "edge")
        ax.fill_between(ends, centre - width, centre + width, color=BAND, linewidth=0)
    ax.plot(values, errors, ".", color="0.35", markersize=2, alpha=0.4)
    ax.plot(place, mean, "o-", color=VERMILION, markersize=3.5, label="mean (0 if right)")
    ax.plot(place, sd, "s--", color=BLUE, markersize=3, label="sd (1 if right)")
    low, high = min(-2.8, (mean - sd).min()), max(2.8, (mean + sd).max(), sd.max())
    ax.set(ylabel="Error, in posterior sd", ylim=(low, high + (high - low) / 9))
    ax.legend(loc="upper center", ncols=2, frameon=False, fontsize="small", borderaxespad=0)


def _across(ax: Axes, values: list[np.ndarray], errors: np.ndarray, of_spread: bool) -> None:
    """Colour each simulation by the error among its neighbours in two coordinates' ranks."""
    places = np.stack([np.sort(column).searchsorted(column) for column in values], axis=1)
    distances = ((places[:, None] - places) ** 2).sum(2)
    near = errors[np.argsort(distances, axis=1)[:, :_NEIGHBOURS]]
    shown = -np.log2(near.std(1).clip(0.1)) if of_spread else near.mean(1)
    limit = max(1, np.abs(shown).max())
    points = ax.scatter(values[0], values[1], c=shown, s=14, cmap="RdBu_r", vmin=-limit, vmax=limit)
    points.set(edgecolor="0.75", linewidth=0.2)
    label = "log2 of the draws' sd over the true sd" if of_spread else "Bias, in posterior sd"
    ax.figure.colorbar(points, ax=ax, label=f"{label},\namong {_NEIGHBOURS} neighbours")
