"""`DrawComparison.plot`: two sets of draws overlaid, for each parameter and each pair."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy import stats

from sbival.core.formatting import listed, p_statement
from sbival.plots import style
from sbival.plots.style import BLUE, PLAIN_TEXT, VERMILION, short_name

if TYPE_CHECKING:
    from sbival.results.draw_comparison import DrawComparison

_MOST_PARAMETERS = 6
_MOST_POINTS = 1000
_BINS = 40


def plot_pairs(result: DrawComparison, names: list[str] | None) -> style.StandaloneFigure:
    """Histograms on the diagonal, and the same number of points of each set below it."""
    shown = _chosen(result, [names] if isinstance(names, str) else names)
    size, sets = len(shown), (result.reference[:, shown], result.draws[:, shown])
    count = min(_MOST_POINTS, *map(len, sets))
    # The points of the two sets are drawn in turn, so that neither set hides the other.
    points = np.stack([draws[:count] for draws in sets], axis=1).reshape(-1, size)
    ends = np.quantile(points, [0.002, 0.998], axis=0)
    margin = np.where(ends[1] > ends[0], 0.05 * (ends[1] - ends[0]), 0.5)
    low, high = ends[0] - margin, ends[1] + margin
    figure = style.StandaloneFigure(max(5, 1.9 * size + 1), max(4.4, 1.9 * size + 1))
    grid = figure.add_gridspec(size, size)
    for row, column in np.transpose(np.tril_indices(size)).tolist():
        ax = style.prepare_axes(figure.add_subplot(grid[row, column]))
        if row == column:
            edges = np.linspace(low[row], high[row], _BINS + 1)
            for draws, colour, dashes in zip(sets, (BLUE, VERMILION), ("-", "--"), strict=True):
                heights = np.histogram(draws[:, row], edges)[0] / len(draws)
                ax.stairs(heights, edges, color=colour, linestyle=dashes, linewidth=1.4)
            ax.set_yticks([])
            ax.spines["left"].set_visible(False)
        else:
            colours = [BLUE, VERMILION] * count
            ax.scatter(points[:, column], points[:, row], s=5, c=colours, alpha=0.55, linewidths=0)
            ax.set_ylim(low[row], high[row])
            ax.yaxis.set_major_locator(MaxNLocator(4))
        ax.set_xlim(low[column], high[column])
        ax.xaxis.set_major_locator(MaxNLocator(4))
        ax.tick_params(labelbottom=row == size - 1, labelleft=column == 0, labelsize="small")
        if row == size - 1:
            ax.set_xlabel(short_name(result.names[shown[column]]), **PLAIN_TEXT)
        if column == 0 and row:
            ax.set_ylabel(short_name(result.names[shown[row]]), **PLAIN_TEXT)
    keys = [Line2D([], [], color=BLUE), Line2D([], [], color=VERMILION, linestyle="--")]
    figure.legend(keys, ["reference", "draws"], loc="outside lower center", ncols=2, frameon=False)
    part = f"; {size} of {len(result.names)} parameters" if size < len(result.names) else ""
    figure.suptitle(f"C2ST {result.c2st:.2f}; MMD test, {p_statement(result.p_value)}{part}")
    return figure


def _chosen(result: DrawComparison, names: list[str] | None) -> list[int]:
    """Return the columns of these names, or else those whose marginals differ most."""
    if names is None:
        gaps = stats.ks_2samp(result.draws, result.reference, method="asymp").statistic
        return sorted(np.argsort(-gaps)[:_MOST_PARAMETERS])
    if not names or any(name not in result.names for name in names):
        raise ValueError(f"names is {names!r}; choose from {listed(result.names, 30)}.")
    return [result.names.index(name) for name in names]
