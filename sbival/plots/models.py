"""`ModelReport.plot`: how often each model is true, against its probability."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from sbival.core.formatting import printable, verdict_line
from sbival.plots import style
from sbival.plots.predictive import plot_reliability_diagram
from sbival.plots.style import BLUE, VERMILION, short_name

if TYPE_CHECKING:
    from sbival.core.findings import Region
    from sbival.results.models import ModelReport

_MOST_PANELS = 4
_ROWS_IN_BIN, _MOST_BINS = 40, 10


def plot_models(report: ModelReport) -> style.StandaloneFigure:
    """Draw the models that are furthest off, and the first region, which their curves may hide."""
    names, shares = list(report.models), np.array(list(report.models.values()))
    worst = np.argsort(-np.abs(np.subtract(*shares.T)), kind="stable")[:_MOST_PANELS]
    shown = [1] if len(names) == 2 else sorted(worst)
    count = len(shown) + bool(report.regions)
    figure = style.StandaloneFigure(max(5, 3.7 * count), 4.3)
    axes, total = figure.row_of_axes(count), len(report.true_models)
    for ax, model in zip(axes, shown, strict=False):
        bins = min(_MOST_BINS, max(2, total // _ROWS_IN_BIN))
        probs, level = report.probabilities[:, model], report.level / len(shown)
        plot_reliability_diagram(
            probs, report.true_models == model, n_bins=bins, level=level, ax=ax
        )
        ax.set(xlabel="Posterior probability", ylabel="Share in which it is the true model")
        style.set_title(ax, [short_name(names[model])])
    if report.regions:
        _region(axes[-1], report, report.regions[0])
    figure.set_headline(verdict_line(report.verdict, report.reason))
    return figure


def _region(ax: Axes, report: ModelReport, region: Region) -> None:
    (name,) = region.finding.quantities
    model = list(report.models).index(name)
    usable = np.setdiff1d(np.arange(report.num_simulations), report.failed)
    inside = np.isin(usable, region.simulations)
    for place, rows in enumerate([inside, ~inside]):
        probs, is_true = report.probabilities[rows, model], report.true_models[rows] == model
        error = 2 * np.sqrt((probs * (1 - probs)).sum()) / len(probs)
        ax.errorbar(place, probs.mean(), error, fmt="_", color=BLUE, capsize=8, markersize=16)
        ax.plot(place, is_true.mean(), "o", color=VERMILION)
    ax.legend([ax.containers[0], ax.lines[-1]], ["Mean probability", "Share true"], frameon=False)
    ax.set_xticks([0, 1], ["In the region", "Elsewhere"])
    ax.set(xlim=(-0.6, 1.6), ylim=(0, 1.2), yticks=np.linspace(0, 1, 6))
    style.set_title(ax, textwrap.wrap(printable(f"{short_name(name)}, in the first region"), 36))
