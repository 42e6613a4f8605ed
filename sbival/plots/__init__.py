"""Plots of a `Report`. Each draws on `ax`, or on a new figure, and returns the axes.

No plot changes matplotlib's settings, and colour-blind readers can tell the colours apart.
"""

from sbival.plots.error_map import plot_error_map
from sbival.plots.fields import plot_field_map, plot_scales
from sbival.plots.quantities import (
    plot_contraction,
    plot_ecdf_difference,
    plot_expected_coverage,
    plot_interval_coverage,
    plot_overview,
    plot_rank_histogram,
    plot_recovery,
    plot_tarp,
)

__all__ = [
    "plot_contraction",
    "plot_ecdf_difference",
    "plot_error_map",
    "plot_expected_coverage",
    "plot_field_map",
    "plot_interval_coverage",
    "plot_overview",
    "plot_rank_histogram",
    "plot_recovery",
    "plot_scales",
    "plot_tarp",
]
