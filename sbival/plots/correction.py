"""The plot of a correction: each parameter's errors before and after."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from sbival.plots.errors import draw_errors
from sbival.plots.ranks import plot_interval_coverage
from sbival.plots.style import Look, Panel

if TYPE_CHECKING:
    from sbival.results.report import Report


def correction_panels(before: Report, after: Report, look: Look) -> list[Panel]:
    """The errors of both, and the coverage of the parameter that was worst."""
    # The second colour is that of what is wrong.
    reports, names = {"after": after, "before": before}, list(after.estimates)

    def errors(ax: Axes) -> None:
        both = {when: {n: own.quantities[n] for n in names} for when, own in reports.items()}
        draw_errors(ax, both, after.tolerance, look)
        look.title(ax, f"Errors, with {100 * (1 - after.level):g}% bounds")

    worst = next(name for name in before.quantities if name in after.estimates)
    coverage = functools.partial(
        plot_interval_coverage, reports, worst, labels=look.labels, colors=look.colors
    )
    has_intervals = after.num_draws >= 3
    return [errors, lambda ax: coverage(ax=ax)][: 1 + has_intervals]
