"""`ObservedReport.plot`: the observed data among simulations and predictions, and local ranks."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from sbival.core.formatting import p_statement, verdict_line
from sbival.plots import panels, style
from sbival.plots.style import BLUE, PLAIN_TEXT, REFERENCE_LINE, VERMILION, short_name

if TYPE_CHECKING:
    from sbival.results.observed import Local, ObservedReport, Typicality

_BINS = 40
_STATES = {"pass": "not rejected", "fail": "rejected", "inconclusive": "in doubt"}


def plot_observed(answer: ObservedReport) -> style.StandaloneFigure:
    """Draw a panel for each part, and one for how unusual the data are."""
    count = 3 + (answer.predictive is not None)
    figure = style.StandaloneFigure(3.4 * count, 3.9)
    axes = figure.row_of_axes(count)
    _among(axes[0], answer.typicality)
    style.set_title(axes[0], ["Observed data among", "the simulations (grey)"])
    _scores(axes[1], answer.typicality)
    _title(axes[1], "Typicality", answer.typicality)
    _local_ranks(axes[2], answer.local, answer.level)
    size = f"{len(answer.local.simulations):,} " if answer.local.ranks else ""
    _title(axes[2], f"In the {size}nearest simulations", answer.local)
    if answer.predictive is not None:
        _among(axes[3], answer.predictive)
        _title(axes[3], "Among the predictions (grey)", answer.predictive)
    figure.set_headline(verdict_line(answer.verdict, answer.reason))
    return figure


def _colour(part: Typicality | Local) -> str:
    return BLUE if part.verdict == "pass" else VERMILION


def _title(ax: Axes, title: str, part: Typicality | Local) -> None:
    style.set_title(ax, [title, f"{_STATES[part.verdict]}, {p_statement(part.p_value)}"])


def _blank(ax: Axes, why: str) -> None:
    ax.text(0.5, 0.5, why, ha="center", va="center", color=REFERENCE_LINE, transform=ax.transAxes)
    ax.set_axis_off()


def _among(ax: Axes, part: Typicality) -> None:
    if (cloud := part.cloud) is None:
        return _blank(ax, "Nothing to show")
    # Simulations far outside the bulk are left out, as they would squeeze all others into a dot.
    low, high = np.quantile(cloud.simulated, [0.02, 0.98], axis=0)
    inside = (np.abs(cloud.simulated - (low + high) / 2) <= 1.5 * (high - low)).all(1)
    points = cloud.simulated[inside | (low == high).any()]
    ax.set_xlabel(short_name(cloud.names[0]), **PLAIN_TEXT)
    if len(cloud.names) == 1:
        ax.hist(points[:, 0], _BINS, color="0.7")
        _mark(ax, cloud.observed[:, 0], part)
        ax.set_ylabel("Count")
    else:
        ax.plot(*points.T, ".", color="0.65", markersize=2.5)
        star: dict = {"markersize": 13, "markeredgecolor": "white", "markeredgewidth": 0.5}
        ax.plot(*cloud.observed.T, "*", color=_colour(part), **star)
        ax.set_ylabel(short_name(cloud.names[1]), **PLAIN_TEXT)


def _mark(ax: Axes, places: np.ndarray, part: Typicality) -> None:
    along = ax.get_xaxis_transform()
    ax.vlines(places, 0, 1, transform=along, color=_colour(part))


def _scores(ax: Axes, part: Typicality) -> None:
    if (cloud := part.cloud) is None:
        return _blank(ax, "The data never vary")
    # The axis ends a little beyond the simulations, and data further out are drawn at its end.
    edge = 1.5 * max(np.quantile(cloud.simulated_scores, 0.998), 1)
    ax.hist(cloud.simulated_scores.clip(max=edge), _BINS, color="0.7", log=True)
    _mark(ax, cloud.observed_scores.clip(max=edge), part)
    cut = " (cut at the right)" if cloud.observed_scores.max() > edge else ""
    ax.set(xlabel=f"How unusual{cut}", ylabel="Simulations")


def _local_ranks(ax: Axes, part: Local, level: float) -> None:
    if part.ranks is None:
        return _blank(ax, "Too few are near to tell")
    panels.ecdf_difference(ax, part.ranks.ranks, part.ranks.num_ranks, level, _colour(part))
    ax.set_xlabel(f"Fractional rank: {short_name(part.ranks.quantity)}", **PLAIN_TEXT)
