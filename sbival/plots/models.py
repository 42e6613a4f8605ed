"""`ModelReport.plot`: how often each model is true, against its probability."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from sbival.plots.predictive import plot_reliability_diagram
from sbival.plots.style import Look, Panel

if TYPE_CHECKING:
    from sbival.core.findings import Region
    from sbival.results.models import ModelReport

_MOST_PANELS = 4
_ROWS_IN_BIN, _MOST_BINS = 40, 10


def model_panels(report: ModelReport, look: Look) -> list[Panel]:
    """The models that are furthest off, and the first region, which their curves may hide."""
    names, shares = list(report.models), np.array(list(report.models.values()))
    worst = np.argsort(-np.abs(np.subtract(*shares.T)), kind="stable")[:_MOST_PANELS]
    shown = [1] if len(names) == 2 else sorted(worst)

    def reliability(model: int, ax: Axes) -> None:
        bins = min(_MOST_BINS, max(2, len(report.true_models) // _ROWS_IN_BIN))
        probs, level = report.probabilities[:, model], report.level / len(shown)
        plot_reliability_diagram(
            probs, report.true_models == model, n_bins=bins, level=level, colors=look.colors, ax=ax
        )
        ax.set(xlabel="Posterior probability", ylabel="Share in which it is true")
        look.title(ax, names[model])

    regions = [functools.partial(_region, report, own, look) for own in report.regions[:1]]
    return [*(functools.partial(reliability, model) for model in shown), *regions]


def _region(report: ModelReport, region: Region, look: Look, ax: Axes) -> None:
    (name,) = region.finding.quantities
    model = list(report.models).index(name)
    usable = np.setdiff1d(np.arange(report.num_simulations), report.failed)
    inside = np.isin(usable, region.simulations)
    for place, rows in enumerate([inside, ~inside]):
        probs, is_true = report.probabilities[rows, model], report.true_models[rows] == model
        error = 2 * np.sqrt((probs * (1 - probs)).sum()) / len(probs)
        ax.errorbar(
            place, probs.mean(), error, fmt="_", color=look.colour(), capsize=8, markersize=16
        )
        ax.plot(place, is_true.mean(), "o", color=look.colour(is_wrong=True))
    ax.legend([ax.containers[0], ax.lines[-1]], ["Mean probability", "Share true"], frameon=False)
    ax.set_xticks([0, 1], ["In the region", "Elsewhere"])
    ax.set(xlim=(-0.6, 1.6), ylim=(0, 1.2), yticks=np.linspace(0, 1, 6))
    look.title(ax, region.text)
