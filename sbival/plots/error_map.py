"""The plot of where the inference is wrong."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from scipy import special, stats

from sbival.core.formatting import listed
from sbival.core.types import Colors, Labels
from sbival.plots import choice, style, views
from sbival.plots.choice import MEASURED
from sbival.plots.style import Look, Panel
from sbival.stats.error_profiles import profile

if TYPE_CHECKING:
    from sbival.results.report import Report

# A point's colour averages over this many neighbours. More give less noise, and less detail.
_NEIGHBOURS = 30
_MOST_TRIED, _GROUPS = 8, 8
"""The plainest view is sought among so many quantities, by the errors in so many equal groups."""
_FURTHEST = 1e6
_PLAINER = 1.5
"""The error given the other parameters is harder to read, so it must show this much more."""
# If a coordinate's range is this many times that of its central 80%, a linear axis would squeeze
# most points together, so the tails get a logarithmic scale.
_OUTLYING = 8.0


def plot_error_map(
    report: Report,
    quantity: str | None = None,
    *,
    over: str | Sequence[str] | None = None,
    labels: Labels = None,
    colors: Colors = None,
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
        labels: Name to the text to show in its place, which may hold mathtext between dollar signs.
        colors: A colour, or several: for what is right, for what is wrong, and for further lines.
        ax: The matplotlib axes to draw on. By default, a new pyplot figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        TypeError: If `report` is not a `Report`, or an option has the wrong type.
        ValueError: If a name is unknown, or the run has fewer than 30 usable simulations.

    Example:
        >>> random = np.random.default_rng(0)
        >>> y, noise = random.normal(size=500), random.normal(size=(500, 20))
        >>> draws = y[:, None] + noise[:, 1:] + (y[:, None] > 1) * 2
        >>> report = sbival.check(draws, y + noise[:, 0], data=y)
        >>> sbival.plots.plot_error_map(report).get_xlabel()
        'data'
    """
    name, look = choice.choose(report, quantity, kinds=MEASURED)[0], Look.of(labels, colors)
    if (view := report.error_map) is None:
        raise ValueError("An error map needs 30 usable simulations or more, which differ.")
    name = view.quantity if quantity is None else name
    asked = view.over if over is None else [over] if isinstance(over, str) else list(over)
    names = [f"the posterior mean of {key}" if key in report.estimates else key for key in asked]
    if not 1 <= len(names) <= 2:
        raise ValueError(f"over has {len(names)} names, but must have one or two.")
    values = [_coordinate(report, key, label) for key, label in zip(asked, names, strict=True)]
    errors, ax = view.errors[name], style.prepare_axes(ax)
    region = next((r for r in report.regions if r.finding.quantities == (name,)), None)
    if len(values) == 1:
        _along(ax, values[0], errors, report.level, look)
    else:
        _across(
            ax,
            values,
            errors,
            bool(region and region.finding.kind == "data_dependent_spread"),
            look,
        )
    _set_axes(ax, values, names, look)
    look.title(ax, f"Error of {name}")
    return ax


def _set_axes(ax: Axes, values: list[np.ndarray], names: list[str], look: Look) -> None:
    look.axis_labels(ax, *names)
    for coordinate, set_scale in zip(values, (ax.set_xscale, ax.set_yscale), strict=False):
        low, high = np.quantile(coordinate, [0.1, 0.9])
        if np.ptp(coordinate) > _OUTLYING * (high - low) > 0:
            set_scale("asinh", linear_width=(high - low) / 2)


def plainest(report: Report, names: list[str], look: Look, *, of_width: bool) -> Panel | None:
    """The error of one of these, over the coordinate along which its mean or its sd varies most."""
    if (view := report.error_map) is None or not (names := names[:_MOST_TRIED]):
        return None

    def errors_of(chosen: list[str]) -> np.ndarray:
        """Draws without any spread have infinite errors, which are cut off."""
        columns = np.stack([view.errors[name] for name in chosen], axis=1)
        return np.nan_to_num(columns).clip(-_FURTHEST, _FURTHEST)

    errors = errors_of(names)
    titles, worth = [f"Error of {name}, in sd" for name in names], np.ones(len(names))
    # A slight error across a thin ridge of the posterior shows only given the other parameters.
    others = [name for name in choice.worst_first(report) if name in report.estimates]
    joint = list(dict.fromkeys([*(name for name in names if name in others), *others]))[
        :_MOST_TRIED
    ]
    if len(joint) > 1 and (pools := views.pools_of(report, joint)) is not None:
        z = views.standardised(pools).reshape(-1, len(joint))
        precision = np.linalg.pinv(z.T @ z / len(z))
        given = errors_of(joint) @ precision / np.sqrt(precision.diagonal().clip(1e-300))
        errors, worth = np.hstack([errors, given]), np.r_[worth, np.full(len(joint), 1 / _PLAINER)]
        titles += [f"Error of {name} given the others, in sd" for name in joint]
    scores = views.standardised((np.abs(errors) if of_width else errors)[None])[0]

    def contrasts(values: np.ndarray) -> np.ndarray:
        groups = np.sort(values).searchsorted(values) * _GROUPS // len(values)
        inside = groups == np.unique(groups)[:, None]
        return worth * ((inside @ scores) ** 2 / inside.sum(1, keepdims=True)).sum(0)

    table = np.array([contrasts(values) for values in view.coordinates.values()])
    # The coordinates that the report's words name come first, unless another is far plainer.
    table[[name in view.over and bool(report.regions) for name in view.coordinates]] *= _PLAINER
    row, column = np.unravel_index(table.argmax(), table.shape)
    over, values = list(view.coordinates.items())[row]

    def draw(ax: Axes) -> None:
        _along(ax, values, errors[:, column], report.level, look)
        _set_axes(ax, [values], [over, titles[column]], look)

    return draw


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


def _along(ax: Axes, values: np.ndarray, errors: np.ndarray, level: float, look: Look) -> None:
    """Draw the errors over one coordinate, with their mean and sd in groups of neighbours."""
    place, count, mean, sd = profile(values, errors)
    reach = -special.ndtri(level / (4 * len(place))) / np.sqrt(count)
    ends = np.concatenate([[values.min()], place, [values.max()]])
    # An sd is noisier if the errors have heavy tails.
    of_sd = np.sqrt(max(stats.kurtosis(errors), 0) + 2) / 2
    for centre, width in ((0, reach), (1, reach * of_sd)):
        width = np.pad(width, 1, "edge")
        ax.fill_between(ends, centre - width, centre + width, **style.band())
    ax.plot(values, errors, ".", color=style.grey(0.65), markersize=2, alpha=0.4)
    ax.plot(place, mean, "o-", color=look.colour(is_wrong=True), ms=3.5, label="mean (0 if right)")
    ax.plot(place, sd, "s--", color=look.colour(), ms=3, label="sd (1 if right)")
    low, high = min(-2.8, (mean - sd).min()), max(2.8, (mean + sd).max(), sd.max())
    ax.set(ylabel="Error, in posterior sd", ylim=(low, high + (high - low) / 9))
    compact: dict = {"borderaxespad": 0, "columnspacing": 0.8, "handlelength": 1.4}
    ax.legend(loc="upper center", ncols=2, frameon=False, fontsize="small", **compact)


def _across(
    ax: Axes, values: list[np.ndarray], errors: np.ndarray, of_spread: bool, look: Look
) -> None:
    """Colour each simulation by the error among its neighbours in two coordinates' ranks."""
    places = np.stack([np.sort(column).searchsorted(column) for column in values], axis=1)
    distances = ((places[:, None] - places) ** 2).sum(2)
    near = errors[np.argsort(distances, axis=1)[:, :_NEIGHBOURS]]
    shown = -np.log2(near.std(1).clip(0.1)) if of_spread else near.mean(1)
    limit = max(1, np.abs(shown).max())
    points = ax.scatter(values[0], values[1], c=shown, s=14, **look.scale(limit))
    points.set(edgecolor=style.grey(0.25), linewidth=0.2)
    label = "log2 of the draws' sd over the true sd" if of_spread else "Bias, in posterior sd"
    ax.figure.colorbar(points, ax=ax, label=f"{label},\namong {_NEIGHBOURS} neighbours")
