"""Plots of a `Report`. Each draws on `ax`, or on a new figure, and returns the axes.

None changes matplotlib's settings, and the colours suit every kind of colour vision.
"""

from sbival.plots.calibration import (
    plot_ecdf_difference,
    plot_interval_coverage,
    plot_overview,
    plot_rank_histogram,
    plot_tarp,
)
from sbival.plots.recovery import plot_contraction, plot_recovery

__all__ = [
    "plot_contraction",
    "plot_ecdf_difference",
    "plot_interval_coverage",
    "plot_overview",
    "plot_rank_histogram",
    "plot_recovery",
    "plot_tarp",
]
