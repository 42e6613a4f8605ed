"""`FitReport.plot`: each parameter's draws over those of the refit."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from sbival.core.formatting import listed, verdict_line
from sbival.plots import style

if TYPE_CHECKING:
    from sbival.results.fit import FitReport

_DEFAULT_PANELS, _PER_ROW, _BINS = 6, 3, 36
_WIDE_RANGE = 20
"""A positive parameter gets a log axis if its range spans this factor, so that a funnel shows."""


def plot_fit(report: FitReport, names: list[str] | None) -> style.StandaloneFigure:
    """Draw a panel for each of these parameters, or for the worst ones."""
    if names is None:
        names = list(report.quantities)[:_DEFAULT_PANELS]
    names = [names] if isinstance(names, str) else list(names)
    if not names or (set(names) - set(report.quantities)):
        raise ValueError(
            f"quantities is {names}, but must name some of: {listed(report.quantities, 40)}."
        )
    num_rows, per_row = math.ceil(len(names) / _PER_ROW), min(len(names), _PER_ROW)
    figure = style.StandaloneFigure(max(6.5, 3.2 * per_row), 1 + 2.4 * num_rows)
    for place, name in enumerate(names, 1):
        ax, error = (
            style.prepare_axes(figure.add_subplot(num_rows, per_row, place)),
            report.quantities[name],
        )
        _histograms(ax, report.draws[name], report.refit[name], rejected=error.rejected)
        sizes = f"bias {error.bias:+.2f} sd, width {error.spread:.0%}"
        style.set_title(ax, [style.short_name(name) + " (rejected)" * error.rejected, sizes])
    figure.legend(
        *figure.axes[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=2,
        frameon=False,
    )
    findings = [finding.text for finding in report.diagnosis[:1] if report.verdict == "fail"]
    figure.set_headline(" ".join([verdict_line(report.verdict, report.reason), *findings]))
    return figure


def _histograms(
    ax: Axes, draws: Float[np.ndarray, " S"], refit: Float[np.ndarray, " R"], *, rejected: bool
) -> None:
    ends = np.array([np.quantile(sample, [0.002, 0.998]) for sample in (draws, refit)])
    low, high = ends.min(), ends.max()
    is_logged = low > 0 and high > _WIDE_RANGE * low and np.median(refit) < 0.3 * high
    edges = (np.geomspace if is_logged else np.linspace)(low, high, _BINS + 1)
    of_fit, of_refit = (np.histogram(sample, edges)[0] / len(sample) for sample in (draws, refit))
    ax.stairs(of_refit, edges, fill=True, color="0.8", label="The refit")
    ax.stairs(
        of_fit, edges, color=style.VERMILION if rejected else style.BLUE, lw=1.5, label="Your fit"
    )
    ax.set(xscale="log" if is_logged else "linear", yticks=[])
    ax.spines["left"].set_visible(False)
