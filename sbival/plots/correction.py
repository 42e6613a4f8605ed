"""The plot of a correction: each parameter's errors before and after."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure

from sbival.plots import style
from sbival.plots.style import BLUE, REFERENCE_LINE, VERMILION

if TYPE_CHECKING:
    from sbival.results.report import Report

_MOST_SHOWN = 20


def plot_correction(before: Report, after: Report) -> Figure:
    """The parameters that were furthest off, the worst at the top."""
    old = before.quantities
    names = sorted(after.estimates, key=lambda n: -np.hypot(old[n].bias, old[n].spread - 1))
    names, figure = (
        names[:_MOST_SHOWN],
        style.StandaloneFigure(9, 1.8 + 0.3 * len(names[:_MOST_SHOWN])),
    )
    bias, varying, width = figure.subplots(1, 3, sharey=True)
    for report, label, colour, marker, offset in (
        (before, "Before", VERMILION, "o", -0.15),
        (after, "After", BLUE, "s", 0.15),
    ):
        results, places = [report.quantities[n] for n in names], np.arange(len(names)) + offset
        for ax, field, factor in ((bias, "bias", 1), (width, "spread", 100)):
            ends = factor * np.array([getattr(r, f"{field}_bounds") for r in results])
            ax.hlines(places, *ends.T, color=colour)
            ax.plot([factor * getattr(r, field) for r in results], places, marker, color=colour)
        varying.plot([r.varying_bias for r in results], places, marker, color=colour, label=label)
    labels = "Bias, in posterior sd", "Bias that varies with the data,\nat least", "Width, in %"
    for ax, label, right in zip((bias, varying, width), labels, (0, 0, 100), strict=True):
        ax.axvline(right, color=REFERENCE_LINE, linewidth=1, zorder=0)
        style.prepare_axes(ax).set_xlabel(label)
    style.label_rows(bias, names)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
