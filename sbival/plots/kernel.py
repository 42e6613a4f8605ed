"""`KernelReport.plot`: which test functions object, and which parameters hardly move."""

from collections.abc import Mapping

from sbival.plots import panels
from sbival.plots.style import BLUE, StandaloneFigure, label_rows, set_title

_MOST_ROWS = 15


def plot_kernel(
    p_values: Mapping[str, float], level: float, moved: Mapping[str, float]
) -> StandaloneFigure:
    """Draw the least p-values against the level, beside the parameters that moved least often."""
    worst = dict(list(p_values.items())[:_MOST_ROWS])
    stillest = sorted(moved, key=moved.__getitem__)[:_MOST_ROWS]
    figure = StandaloneFigure(9, 2.2 + 0.2 * max(len(worst), len(stillest)))
    left, right = figure.row_of_axes(2)
    panels.p_value_lines(left, worst, level)
    set_title(left, [f"Test functions ({len(p_values):,}), the worst first"])
    bars = right.barh(range(len(stillest)), [moved[name] for name in stillest], 0.5, color=BLUE)
    right.bar_label(bars, fmt="{:.1%}", padding=3, fontsize="small")
    right.set(xlim=(0, 1), xlabel="Share of the chains in which it moved")
    label_rows(right, stillest)
    set_title(right, [f"Parameters ({len(moved):,}), the stillest first"])
    return figure
