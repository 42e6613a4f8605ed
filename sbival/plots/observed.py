"""`ObservedReport.plot`: the observed data among simulations and predictions, and local ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from sbival.core.formatting import p_statement
from sbival.core.records import BUILT_IN_TITLES
from sbival.plots import panels, style
from sbival.plots.errors import draw_errors
from sbival.plots.style import Look, Panel

if TYPE_CHECKING:
    from sbival.results.observed import Local, ObservedReport, Typicality

_BINS = 40
_STATES = {"pass": "no fault found", "fail": "unusual", "inconclusive": "in doubt"}


def observed_panels(answer: ObservedReport, look: Look) -> list[Panel]:
    """The errors at the observed data, a panel for each part, and how unusual the data are."""
    typicality, local, predictive = answer.typicality, answer.local, answer.predictive

    def errors(ax: Axes) -> None:
        draw_errors(ax, {"": local.errors}, answer.tolerance, look)
        look.title(ax, "Errors at the observed data")

    def among_simulations(ax: Axes) -> None:
        _among(ax, typicality, look)
        look.title(ax, "Your data among the simulations")

    def scores(ax: Axes) -> None:
        _scores(ax, typicality, look)
        look.title(ax, "Are your data typical?", _outcome(typicality))

    def among_predictions(ax: Axes) -> None:
        assert predictive is not None
        _among(ax, predictive, look)
        look.title(ax, "Your data among the predictions", _outcome(predictive))

    return [
        *[errors] * bool(local.errors),
        among_simulations,
        scores,
        lambda ax: _local_ranks(ax, local, answer.level, look),
        *[among_predictions] * (predictive is not None),
    ]


def _colour(part: Typicality | Local, look: Look) -> str:
    return look.colour(is_wrong=part.verdict != "pass")


def _outcome(part: Typicality) -> str:
    return f"{_STATES[part.verdict]}, {p_statement(part.p_value)}"


def _blank(ax: Axes, why: str) -> None:
    ax.text(0.5, 0.5, why, ha="center", va="center", color=style.grey(0.5), transform=ax.transAxes)
    ax.set_axis_off()


def _among(ax: Axes, part: Typicality, look: Look) -> None:
    if (cloud := part.cloud) is None:
        return _blank(ax, "Nothing to show")
    # Simulations far outside the bulk are left out, as they would squeeze all others into a dot.
    low, high = np.quantile(cloud.simulated, [0.02, 0.98], axis=0)
    inside = (np.abs(cloud.simulated - (low + high) / 2) <= 1.5 * (high - low)).all(1)
    points = cloud.simulated[inside | (low == high).any()]
    look.axis_labels(ax, *cloud.names)
    if len(cloud.names) == 1:
        ax.hist(points[:, 0], _BINS, color=style.grey(0.3))
        _mark(ax, cloud.observed[:, 0], _colour(part, look))
        ax.set_ylabel("Count")
    else:
        ax.plot(*points.T, ".", color=style.grey(0.35), markersize=2.5)
        star: dict = {"markersize": 13, "markeredgecolor": style.grey(0), "markeredgewidth": 0.5}
        ax.plot(*cloud.observed.T, "*", color=_colour(part, look), **star)


def _mark(ax: Axes, places: np.ndarray, colour: str) -> None:
    along = ax.get_xaxis_transform()
    ax.vlines(places, 0, 1, transform=along, color=colour)


def _scores(ax: Axes, part: Typicality, look: Look) -> None:
    if (cloud := part.cloud) is None:
        return _blank(ax, "The data never vary")
    # The axis ends a little beyond the simulations, and data further out are drawn at its end.
    edge = 1.5 * max(np.quantile(cloud.simulated_scores, 0.998), 1)
    ax.hist(cloud.simulated_scores.clip(max=edge), _BINS, color=style.grey(0.3), log=True)
    _mark(ax, cloud.observed_scores.clip(max=edge), _colour(part, look))
    cut = " (cut at the right)" if cloud.observed_scores.max() > edge else ""
    ax.set(xlabel=f"How unusual{cut}", ylabel="Simulations")


def _local_ranks(ax: Axes, part: Local, level: float, look: Look) -> None:
    if part.ranks is None:
        look.title(ax, "The nearest simulations")
        return _blank(ax, "Too few are near to tell")
    ranks = panels.Ranks(part.ranks.ranks, part.ranks.num_ranks, level)
    panels.ecdf_difference(ax, [(ranks, {"color": _colour(part, look)})])
    name = part.ranks.quantity
    shown = name if name in part.errors else BUILT_IN_TITLES.get(name, name)
    look.axis_labels(ax, f"Quantile of the draws: {shown}")
    outcome = "wrong" if part.verdict == "fail" else _STATES[part.verdict]
    if part.verdict == "fail" and not ranks.leaves_band():
        outcome = "wrong in a part of them"
    title = f"The {len(part.simulations):,} nearest simulations"
    look.title(ax, title, f"{outcome}, {p_statement(part.p_value)}")
