"""`Comparison.plot`: the ranking, and the reports' curves on shared axes."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sbival.plots import panels, style
from sbival.plots.quantities import tarp_names, worst_first
from sbival.plots.style import PALETTE, PLAIN_TEXT, REFERENCE_LINE, short_name

if TYPE_CHECKING:
    from sbival.results.comparison import Comparison, Progress
    from sbival.results.report import Report

_DASHES = ("-", "--", "-.", ":")
_LEGEND_COLUMNS = 5


def plot_comparison(comparison: Comparison) -> style.StandaloneFigure:
    """Draw the ranking, a coverage curve, and the ranks of the worst parameter."""
    reports = {name: comparison[name] for name in comparison.ranking.standings}
    # Colours follow the order in which the reports were given, so they stay if the ranking changes.
    looks = zip(comparison, itertools.cycle(PALETTE), itertools.cycle(_DASHES), strict=False)
    styles = {name: {"color": colour, "linestyle": dashes} for name, colour, dashes in looks}
    first, last = next(iter(reports.values())), next(reversed(reports.values()))
    shared = [name for name in worst_first(last) if all(name in r.ranks for r in reports.values())]
    curve = first.coverage.quantity if first.coverage else None
    curves = [name for name in [curve, *tarp_names(first)[::-1]] if name in shared][:1]
    parameters = [name for name in shared if name in last.estimates][:1] or shared[:1]

    count = 2 + len(curves) + bool(progress := comparison.progress)
    figure = style.StandaloneFigure(3.7 * count, 4.1)
    axes = figure.row_of_axes(count)
    if progress:
        _progress(axes.pop(0), progress)
    _standings(axes[0], comparison, styles)
    for name in filter(None, curves):
        _overlay(axes[1], reports, name, styles, difference=False)
        if name == curve:
            panels.label_expected_coverage(axes[1])
        style.set_title(axes[1], ["highest-density regions" if name == curve else short_name(name)])
    _overlay(axes[-1], reports, parameters[0], styles, difference=True)
    style.set_title(axes[-1], [short_name(parameters[0])])
    legend = figure.legend(
        [Line2D([], [], **styles[name]) for name in reports],  # type: ignore[arg-type]
        [f"{short_name(name)} ({report.verdict})" for name, report in reports.items()],
        loc="outside lower center",
        ncols=min(len(reports), _LEGEND_COLUMNS),
        frameon=False,
    )
    for label in legend.get_texts():
        label.set(**PLAIN_TEXT)
    return figure


def _progress(ax: Axes, progress: Mapping[str, Progress]) -> None:
    biases, spreads = zip(*progress.values(), strict=True)
    ax.plot(biases, "o-", color="black", label="Bias, in posterior sd")
    ax.plot(spreads, "s--", color=REFERENCE_LINE, label="Relative error in width")
    names = map(short_name, progress)
    ax.set_xticks(range(len(progress)), names, rotation=30, ha="right", **PLAIN_TEXT)
    ax.set(ylim=(0, 1.4 * np.nan_to_num([*biases, *spreads], posinf=0).max(initial=0.01)))
    ax.set_ylabel("Largest error of any parameter")
    ax.legend(frameon=False, fontsize="small")
    style.set_title(ax, ["round by round"])


def _standings(ax: Axes, comparison: Comparison, styles: Mapping[str, dict]) -> None:
    ranking = comparison.ranking
    for place, (name, (_, _, behind, error)) in enumerate(ranking.standings.items()):
        if np.isfinite([behind, error]).all():
            ax.errorbar(behind, place, xerr=2 * error, fmt="o", **styles[name])
        else:
            where: dict = {"transform": ax.get_yaxis_transform(), "ha": "right", "va": "center"}
            ax.text(1, place, "density 0 at a truth", color=styles[name]["color"], **where)
    ax.axvline(0, color=REFERENCE_LINE, linewidth=0.8, zorder=0)
    style.label_rows(ax, list(ranking.standings))
    errors = "paired" if ranking.paired else "unpaired"
    ax.set_xlabel(f"Behind the best\n(bars: 2 {errors} standard errors)")
    style.set_title(ax, [ranking.measure])


def _overlay(
    ax: Axes,
    reports: Mapping[str, Report],
    quantity: str,
    styles: Mapping[str, dict],
    *,
    difference: bool,
) -> None:
    """Draw each report's curve over the widest band: that of the report with the fewest ranks."""
    least = min(reports.values(), key=lambda report: len(report.ranks[quantity]))
    panel = panels.ecdf_difference if difference else panels.coverage_curve
    panel(ax, least.ranks[quantity], least.num_draws + 1, least.level, "none")
    ax.lines[-1].remove()
    for name, report in reports.items():
        nominal, held, *_ = panels.curves(report.ranks[quantity], report.num_draws + 1, least.level)
        ax.plot(nominal, held - difference * nominal, label=short_name(name), **styles[name])
