"""The plot of every parameter's bias and width, with their bounds."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from sbival.core.records import LocalError, QuantityResult, Tolerance
from sbival.core.types import Colors, Labels
from sbival.plots import choice, style
from sbival.plots.choice import MEASURED, Names, Reports
from sbival.plots.style import MARKED_UP, Look

Errors = Mapping[str, QuantityResult | LocalError]
Sizes = Float[np.ndarray, "names 2 3"]
"""The bias, and the relative error of the width: each as its estimate and its two bounds."""
MOST_ROWS = 12
"""More parameters are drawn as points in the plane of bias and width."""
_MOST_NAMED = 3
_LEAST_REACH, _LINEAR_REACH = 0.15, 3
"""An axis reaches at least as far as the first, and turns logarithmic beyond the second."""


def plot_errors(
    report: Reports,
    quantities: Names = None,
    *,
    labels: Labels = None,
    colors: Colors = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot every parameter's bias and width with their bounds, against the tolerance.

    Up to 12 get a row each. More are points in the plane of bias and width, where the worst are
    named. A filled mark is an error that the bounds show: one beyond any tolerance.

    Args:
        report: The result of `sbival.validate` or `sbival.check`. A dict of them, or the result of
            `sbival.compare`, is overlaid.
        quantities: Names of parameters or of your own quantities; by default all of them.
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
        >>> [label.get_text() for label in sbival.plots.plot_errors(report).get_yticklabels()]
        ['theta[0]', 'theta[1]']
    """
    look, reports = Look.of(labels, colors), choice.by_source(report)
    first = next(iter(reports.values()))
    if quantities is None:
        quantities = [name for name in first.ranks if first.quantities[name].kind in MEASURED]
    errors = {
        source: {n: own.quantities[n] for n in choice.choose(own, quantities, kinds=MEASURED)}
        for source, own in reports.items()
    }
    draw_errors(ax := style.prepare_axes(ax), errors, first.tolerance, look)
    look.title(ax, f"Errors, with {100 * (1 - first.level):g}% bounds")
    return ax


def draw_errors(
    ax: Axes, by_source: Mapping[str, Errors], tolerance: Tolerance | None, look: Look
) -> None:
    """Draw the errors of the same names in each source."""
    accepted = np.array([tolerance.bias, tolerance.spread] if tolerance else [0, 0], float)
    accepted[np.isinf(accepted)] = 0  # Only the coverage is judged, so no error is accepted here.
    names = list(next(iter(by_source.values())))
    sizes = [_sizes(errors) for errors in by_source.values()]
    varying = [
        [getattr(e, "varying_bias", 0.0) for e in own.values()] for own in by_source.values()
    ]
    draw = _in_rows if len(names) <= MOST_ROWS else _in_plane
    keys = draw(ax, names, sizes, np.array(varying), accepted, look)
    if accepted.any():
        keys["tolerance"] = Rectangle((0, 0), 1, 1, **style.band())
    if len(by_source) > 1:
        keys |= {name: Line2D([], [], **look.line(k)) for k, name in enumerate(by_source)}
    if keys:
        compact = {"columnspacing": 0.8, "handletextpad": 0.3, "handlelength": 1.2}
        look.legend(ax, keys, loc="upper center", ncols=3, borderaxespad=0, **compact)


def _sizes(errors: Errors) -> Sizes:
    rows = [[(e.bias, *e.bias_bounds), (e.spread, *e.spread_bounds)] for e in errors.values()]
    return np.array(rows, float) - [[0], [1]]


def _is_shown(sizes: Sizes, accepted: np.ndarray) -> np.ndarray:
    return (sizes[..., 1] > accepted) | (sizes[..., 2] < -accepted)


def _reach(sizes: np.ndarray, *others: Any) -> float:
    """How far an axis goes either way. A bound far beyond all estimates runs off its end."""
    values = np.abs(np.nan_to_num(sizes, posinf=0, neginf=0))
    largest = max(values[..., 0].max(), *map(np.max, others))
    return 1.1 * max(_LEAST_REACH, largest, min(values.max(), 1 + 2 * largest))


def _limit(ax: Axes, axis: str, low: float, high: float) -> None:
    if high > _LINEAR_REACH:
        getattr(ax, f"set_{axis}scale")("symlog", linthresh=1)
        getattr(ax, f"{axis}axis").set_major_formatter("{x:g}")
    ax.set(**{f"{axis}lim": (low, high)})


def _marks(ax: Axes, x: Any, y: Any, shown: np.ndarray, colours: Any, **options: Any) -> None:
    """Filled where the error is shown, and hollow elsewhere, so that they differ in grey too."""
    paper = style.grey(0)
    faces = [colour if is_shown else paper for colour, is_shown in zip(colours, shown, strict=True)]
    ax.scatter(x, y, facecolors=faces, edgecolors=colours, linewidths=1, zorder=3, **options)


def _colours(shown: np.ndarray, source: int, num_sources: int, look: Look) -> list[Any]:
    if num_sources > 1:
        return [look.line(source)["color"]] * len(shown)
    return [look.colour(is_wrong=is_shown) for is_shown in shown]


def _in_rows(
    ax: Axes,
    names: list[str],
    sizes: list[Sizes],
    varying: Float[np.ndarray, "sources names"],
    accepted: np.ndarray,
    look: Look,
) -> dict[str, Any]:
    reach, rows = _reach(np.array(sizes), accepted, varying), np.arange(len(names))
    offsets = (np.arange(2 * len(sizes)).reshape(2, -1) + 0.5 - len(sizes)) * 0.36 / len(sizes)
    for part, limit in enumerate(accepted):
        ax.barh(rows + (part - 0.5) / 2, 2 * limit, 0.5, -limit, zorder=0, **style.band())
    for source, own in enumerate(sizes):
        ends = own.clip(-2 * reach, 2 * reach)
        for part, marker in enumerate("os"):
            shown, heights = _is_shown(own, accepted)[:, part], rows + offsets[part, source]
            colours, dashes = (
                _colours(shown, source, len(sizes), look),
                look.line(source)["linestyle"],
            )
            ax.hlines(heights, ends[:, part, 1], ends[:, part, 2], colours, dashes, lw=1.1)
            _marks(ax, ends[:, part, 0], heights, shown, colours, marker=marker, s=16)
        if (varies := varying[source] > 0).any():
            shown = varying[source, varies] > accepted[0]
            places = varying[source, varies], rows[varies] + offsets[0, source]
            _marks(ax, *places, shown, _colours(shown, source, len(sizes), look), marker=">", s=26)
    ax.vlines(0, -0.5, len(names) - 0.5, **style.reference())
    look.rows(ax, names)
    keys = {"bias": "o", "width": "s"} | ({"varying bias": ">"} if varying.any() else {})
    num_keys = len(keys) + accepted.any() + len(sizes) * (len(sizes) > 1)
    # Room is left for the legend above the rows, and for the hints below them.
    ax.set_ylim(1.13 * len(names) - 0.5, -0.5 - (0.04 + 0.12 * -(-num_keys // 3)) * len(names))
    _limit(ax, "x", -reach, reach)
    ax.set_xlabel("Bias in sd; relative error of width")
    style.corner_hints(ax, lower_left="low, narrow", lower_right="high, wide")
    key: dict = {"linestyle": "", "color": style.grey(0.7), "markersize": 4}
    return {text: Line2D([], [], marker=marker, **key) for text, marker in keys.items()}


def _in_plane(
    ax: Axes,
    names: list[str],
    sizes: list[Sizes],
    varying: Float[np.ndarray, "sources names"],
    accepted: np.ndarray,
    look: Look,
) -> dict[str, Any]:
    reach = np.array([_reach(np.array(sizes)[:, :, k], accepted[k]) for k in (0, 1)])
    ax.add_patch(Rectangle((-accepted[0], -accepted[1]), *2 * accepted, zorder=0, **style.band()))
    ax.axhline(0, **style.reference())
    ax.axvline(0, **style.reference())
    for source, own in enumerate(sizes):
        bias, width = own.clip(-2 * reach[:, None], 2 * reach[:, None]).transpose(1, 2, 0)
        shown = _is_shown(own, accepted).any(1) | (varying[source] > accepted[0])
        colours = _colours(shown, source, len(sizes), look)
        faint: dict = {"colors": colours, "lw": 0.6, "alpha": max(0.04, 2 / len(names) ** 0.6)}
        ax.hlines(width[0], *bias[1:], **faint)
        ax.vlines(bias[0], *width[1:], **faint)
        marker, area = look.points(source)["marker"], 14 if len(names) < 100 else 5
        _marks(ax, bias[0], width[0], shown, colours, marker=marker, s=area)
        if source == 0:
            worst = [q for q in np.argsort(-np.hypot(bias[0], width[0])) if shown[q]]
            _name_points(
                ax, {names[q]: (bias[0, q], width[0, q]) for q in worst[:_MOST_NAMED]}, reach, look
            )
    _limit(ax, "x", -reach[0], reach[0])
    _limit(ax, "y", -min(reach[1], 1.05), 1.25 * reach[1])
    ax.yaxis.set_major_formatter(lambda error, _: f"{1 + error:.0%}")
    ax.set(xlabel="Bias, in posterior sd", ylabel="Width, as a share of the right one")
    style.corner_hints(ax, lower_left=f"{len(names):,} parameters")
    return {}


def _name_points(ax: Axes, places: Mapping[str, Any], reach: np.ndarray, look: Look) -> None:
    """Name each point that is not so near to an earlier one that the names would overlap."""
    named: list[np.ndarray] = []
    for name, place in places.items():
        if all(abs(place[1] - other[1]) > 0.15 * reach[1] for other in named):
            side = "right" if place[0] > 0 else "left"
            options: dict = {"textcoords": "offset points", "ha": side, "fontsize": "small"}
            ax.annotate(look.name(name), place, (0, 4), zorder=4, **options, **MARKED_UP)
            named.append(place)
