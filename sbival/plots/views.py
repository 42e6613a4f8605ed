"""The views that only some faults call for. Each function gives a panel, or None if it cannot."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from scipy import ndimage, special

from sbival.core.columns import column_names, named_leaves
from sbival.plots import panels, style
from sbival.plots.style import Look, Panel
from sbival.stats.nulls.scores import normal_scores

if TYPE_CHECKING:
    from sbival.results.report import Report

_MOST_FITS, _MOST_DRAWS, _MOST_PAIRED = 1500, 100, 10
"""More fits or draws would not change the picture, and more parameters make too many pairs."""
_CELL_EDGES = np.array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5])
"""In sd. The pair that is shown is the one whose truths fill these cells least as its draws do."""
_CONTOURS = (0.9, 0.5)
_GRID, _SMOOTHING = 48, 1.6
_FIRST_AVERAGED = 0.1
"""A running average starts at this share of the simulations, since it is mostly noise before."""

Pools = Float[np.ndarray, "fits candidates names"]
"""Each fit's truth, and then its draws in their order."""


def pools_of(report: Report, names: Sequence[str], most_draws: int | None = None) -> Pools | None:
    """Those of the first usable fits, if the run still has the draws that were judged."""
    run = report.run
    if run.draws is None or run.facts.from_proposal or report.settings["check"].get("transform"):
        return None
    rows, columns = report.ranked[:_MOST_FITS], {}
    step = -(-run.num_draws // (most_draws or run.num_draws))
    for name, leaf in named_leaves(run.draws).items():
        scalars = column_names(name, leaf.shape[2:], run.facts.coordinates.get(name, ()))
        for place, scalar in enumerate(scalars):
            if scalar in names and scalar in report.estimates:
                own = leaf[..., *np.unravel_index(place, leaf.shape[2:])][rows, ::step]
                truth = report.estimates[scalar].truth[: len(rows), None]
                columns[scalar] = np.hstack([truth.astype(float), own.astype(float)])
    if not names or len(columns) < len(names):
        return None
    return np.stack([columns[name] for name in names], axis=-1)


def standardised(values: np.ndarray) -> np.ndarray:
    """In the mean and sd of each fit's candidates, which treats the truth and the draws alike."""
    centred = values - values.mean(1, keepdims=True)
    return centred / centred.std(1, keepdims=True).clip(1e-300)


def _pair_places(z: Pools, first: int, second: int) -> Float[np.ndarray, "fits candidates 2"]:
    """The first parameter, and what it leaves of the second, in which a thin ridge is round."""
    a, b = z[..., first], z[..., second]
    return np.stack([a, standardised(b - a * (a * b).mean(1, keepdims=True))], axis=-1)


def _misfit(places: np.ndarray) -> float:
    cells = _CELL_EDGES.searchsorted(places) @ [1, len(_CELL_EDGES) + 1]
    size = (len(_CELL_EDGES) + 1) ** 2
    expected = np.bincount(cells.ravel(), minlength=size) / cells.shape[1]
    return float(
        ((np.bincount(cells[:, 0], minlength=size) - expected) ** 2 / (expected + 1)).sum()
    )


def pair(report: Report, names: Sequence[str], look: Look) -> Panel | None:
    """Where the truths lie among their draws, in the pair and the region where they differ most."""
    names = list(names)[:_MOST_PAIRED]
    if len(names) < 2 or (pools := pools_of(report, names, _MOST_DRAWS)) is None:
        return None
    z, fits = standardised(pools), report.ranked[:_MOST_FITS]
    regions = [np.isin(fits, region.simulations) for region in report.regions]
    subsets = [np.ones(len(fits), bool), *(inside for inside in regions if inside.sum() > 1)]
    _, first, second, subset = max(
        (_misfit(places[rows]), *both, number)
        for both in itertools.permutations(range(len(names)), 2)
        for places in [_pair_places(z, *both)]
        for number, rows in enumerate(subsets)
    )
    places = _pair_places(z, first, second)[subsets[subset]]

    def draw(ax: Axes) -> None:
        reach = max(3.5, 1.1 * np.quantile(np.abs(places[:, 0]), 0.99))
        truths, wrong = places[:, 0], look.colour(is_wrong=True)
        ax.plot(*truths.T, ".", color=wrong, markersize=2, alpha=0.45)
        _contours(ax, places[:, 1:].reshape(-1, 2), reach, colors=[style.grey(0.8)])
        _contours(ax, truths, reach, colors=[wrong], linestyles="--")
        ax.set(xlim=(-reach, reach), ylim=(-reach, 1.25 * reach))
        look.axis_labels(
            ax, f"{names[first]}, in sd", f"{names[second]} given {names[first]}, in sd"
        )
        keys = {
            "draws": Line2D([], [], color=style.grey(0.8)),
            "truths" + " in the region" * bool(subset): Line2D([], [], color=wrong, linestyle="--"),
        }
        look.legend(ax, keys, loc="upper center", ncols=2, borderaxespad=0)
        style.corner_hints(ax, lower_left="lines hold 50% and 90%")

    return draw


def _contours(ax: Axes, points: np.ndarray, reach: float, **options: object) -> None:
    edges = np.linspace(-reach, reach, _GRID + 1)
    counts = np.histogram2d(points[:, 1], points[:, 0], [edges, edges])[0]
    density, centres = ndimage.gaussian_filter(counts, _SMOOTHING), (edges[1:] + edges[:-1]) / 2
    falling = np.sort(density, axis=None)[::-1]
    levels = np.unique(falling[falling.cumsum().searchsorted(np.multiply(_CONTOURS, counts.sum()))])
    ax.contour(centres, centres, density, levels, linewidths=1.2, **options)


def slowest_chain(report: Report, names: Sequence[str], look: Look) -> Panel | None:
    """The trace of the fit and the parameter whose draws follow each other most closely."""
    names = list(names)[:_MOST_PAIRED]
    if (pools := pools_of(report, names)) is None or pools.shape[1] < 3:
        return None
    steps = np.diff(pools[:, 1:], axis=1)
    # The truth counts towards the spread, so a chain that is stuck far from it is the slowest.
    with np.errstate(all="ignore"):
        mobility = np.nan_to_num(np.abs(steps).mean(1) / pools.std(1), nan=np.inf)
    row, column = np.unravel_index(mobility.argmin(), mobility.shape)

    def draw(ax: Axes) -> None:
        panels.chain_traces(ax, pools[row, 1:, column], report.run.num_chains or 1, look)
        truth = ax.axhline(pools[row, 0, column], color=style.grey(0.8), linestyle=":")
        where = f"Draw, in simulation {report.ranked[row]}"
        look.axis_labels(ax, where, names[column])
        look.legend(ax, {"truth": truth})

    return draw


def draws_among_truths(report: Report, name: str, look: Look) -> Panel | None:
    """All fits' draws together, which follow the prior just as the truths do if all is right."""
    if (pools := pools_of(report, [name], _MOST_DRAWS)) is None:
        return None

    def draw(ax: Axes) -> None:
        edges = np.histogram_bin_edges(pools, 50, tuple(np.quantile(pools, [0.001, 0.999])))
        truths, draws = (np.histogram(x, edges)[0] / x.size for x in (pools[:, 0], pools[:, 1:]))
        keys = {
            "truths": ax.stairs(truths, edges, fill=True, color=style.grey(0.25)),
            "draws of all fits": ax.stairs(draws, edges, color=look.colour(is_wrong=True), lw=1.5),
        }
        ax.set(yticks=[], ylim=(0, 1.25 * max(truths.max(), draws.max())))
        look.axis_labels(ax, name, "Share")
        look.legend(ax, keys, loc="upper center", ncols=2, borderaxespad=0)

    return draw


def running_average(report: Report, names: Sequence[str], look: Look, *, of_width: bool) -> Panel:
    """An error that is too slight to leave the band of the ranks, as the simulations add up.

    The band comes from the scatter between simulations, so the parameters may be correlated.
    """
    scores = normal_scores(report.num_draws + 1)
    scores = scores / scores.std()
    each = np.stack([scores[report.ranks[name]] for name in names], axis=1)
    errors = ((1 - each**2) / 2 if of_width else -each).mean(1)
    counts = np.arange(1, len(errors) + 1)
    reach = -special.ndtri(report.level / 2) * errors.std() / np.sqrt(counts)
    shown = counts >= _FIRST_AVERAGED * len(errors)

    def draw(ax: Axes) -> None:
        ax.fill_between(counts[shown], -reach[shown], reach[shown], **style.band())
        ax.axhline(0, **style.reference())
        ax.plot(counts[shown], (errors.cumsum() / counts)[shown], color=look.colour(is_wrong=True))
        what = "Relative error of width" if of_width else "Bias in sd"
        who = names[0] if len(names) == 1 else f"{len(names):,} parameters"
        look.axis_labels(ax, "Simulations so far", f"{what}, averaged for {who}")

    return draw
