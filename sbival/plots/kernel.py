"""`KernelReport.plot`: which test functions object, and which parameters hardly move."""

from __future__ import annotations

from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from sbival.plots import panels
from sbival.plots.style import Look, Panel

if TYPE_CHECKING:
    from sbival.results.kernel import KernelReport

_MOST_ROWS = 12


def kernel_panels(report: KernelReport, look: Look) -> list[Panel]:
    """The least p-values against the level, and the parameters that moved least often."""
    p_values, moved = report.p_values, report.moved

    def tests(ax: Axes) -> None:
        panels.p_value_lines(ax, dict(list(p_values.items())[:_MOST_ROWS]), report.level, look)
        look.title(ax, f"Test functions ({len(p_values):,})")

    def moves(ax: Axes) -> None:
        stillest = sorted(moved, key=moved.__getitem__)[:_MOST_ROWS]
        bars = ax.barh(range(len(stillest)), [moved[n] for n in stillest], 0.5, color=look.colour())
        ax.bar_label(bars, fmt="{:.1%}", padding=3, fontsize="small")
        ax.set(xlim=(0, 1), xlabel="Share of chains that moved it")
        look.rows(ax, stillest)
        look.title(ax, f"Parameters ({len(moved):,})")

    return [tests, moves]
