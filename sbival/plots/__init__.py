"""Plots of a `Report`. Each draws on `ax`, or on a new figure, and returns the axes.

All take `labels=` for the names and `colors=`. They follow the matplotlib style in force and change
none of its settings, and they can be read in grey and at the width of a journal's column.
"""

from sbival.plots.error_map import plot_error_map
from sbival.plots.errors import plot_errors
from sbival.plots.estimates import plot_contraction, plot_recovery
from sbival.plots.fields import plot_field_map, plot_scales
from sbival.plots.ranks import (
    plot_ecdf_difference,
    plot_expected_coverage,
    plot_interval_coverage,
    plot_overview,
    plot_rank_histogram,
    plot_tarp,
)

__all__ = [
    "plot_contraction",
    "plot_ecdf_difference",
    "plot_error_map",
    "plot_errors",
    "plot_expected_coverage",
    "plot_field_map",
    "plot_interval_coverage",
    "plot_overview",
    "plot_rank_histogram",
    "plot_recovery",
    "plot_scales",
    "plot_tarp",
]
