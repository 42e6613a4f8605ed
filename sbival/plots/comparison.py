"""`Comparison.plot`: the ranking, and the reports' curves on shared axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from sbival.plots import choice, ranks, style
from sbival.plots.evidence import panel_of
from sbival.plots.style import MARKED_UP, Look, Panel

if TYPE_CHECKING:
    from sbival.results.comparison import Comparison, Progress


def comparison_panels(comparison: Comparison, look: Look) -> list[Panel]:
    """The ranking, a coverage curve, and the ranks of the worst parameter."""
    # The order in which the reports were given sets their colours, whatever the ranking is.
    standings, progress = comparison.ranking.standings, comparison.progress
    reports = {name: report for name, report in comparison.items() if name in standings}
    last = comparison[list(standings)[-1]]
    shared = [n for n in choice.worst_first(last) if all(n in r.ranks for r in reports.values())]
    parameters = [name for name in shared if name in last.estimates][:1] or shared[:1]
    panels: list[Panel] = [lambda ax: _standings(ax, comparison, list(reports), look)]
    if progress:
        panels.insert(0, lambda ax: _progress(ax, progress, look))
    if all(report.coverage for report in reports.values()):
        panels.append(panel_of(ranks.plot_expected_coverage, look, reports))
    elif curves := [name for name in choice.tarp_names(last) if name in shared]:
        panels.append(panel_of(ranks.plot_tarp, look, reports, curves[-1]))
    return [*panels, panel_of(ranks.plot_ecdf_difference, look, reports, parameters)]


def _progress(ax: Axes, progress: Mapping[str, Progress], look: Look) -> None:
    biases, spreads = zip(*progress.values(), strict=True)
    ax.plot(biases, "o-", color=style.grey(1), label="Bias, in posterior sd")
    ax.plot(spreads, "s--", color=style.grey(0.5), label="Relative error in width")
    ax.set_xticks(
        range(len(progress)), map(look.name, progress), rotation=30, ha="right", **MARKED_UP
    )
    ax.set(ylim=(0, 1.4 * np.nan_to_num([*biases, *spreads], posinf=0).max(initial=0.01)))
    ax.set_ylabel("Largest error of any parameter")
    ax.legend(frameon=False, fontsize="small")
    look.title(ax, "round by round")


def _standings(ax: Axes, comparison: Comparison, given: list[str], look: Look) -> None:
    ranking = comparison.ranking
    for place, (name, (_, _, behind, error)) in enumerate(ranking.standings.items()):
        points = look.points(given.index(name))
        if np.isfinite([behind, error]).all():
            ax.errorbar(behind, place, xerr=2 * error, **points)
        else:
            where: dict = {"transform": ax.get_yaxis_transform(), "ha": "right", "va": "center"}
            ax.text(1, place, "density 0 at a truth", color=points["color"], **where)
    ax.axvline(0, zorder=0, **style.reference())
    look.rows(ax, [f"{name} ({comparison[name].verdict})" for name in ranking.standings])
    errors = "paired" if ranking.paired else "unpaired"
    ax.set_xlabel(f"Behind the best\n(bars: 2 {errors} standard errors)")
    look.title(ax, ranking.measure)
