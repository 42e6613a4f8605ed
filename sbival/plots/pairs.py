"""`DrawComparison.plot`: two sets of draws overlaid, for each parameter and each pair."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy import stats

from sbival.core.formatting import listed, p_statement
from sbival.plots import style
from sbival.plots.style import Look

if TYPE_CHECKING:
    from sbival.results.draw_comparison import DrawComparison

_MOST_PARAMETERS = 6
_MOST_POINTS = 1000
_BINS = 40


def plot_pairs(result: DrawComparison, names: list[str] | None, look: Look, ax: Any = None) -> Any:
    """Histograms on the diagonal, and the same number of points of each set below it.

    Given axes get those panels row by row.
    """
    shown = _chosen(result, [names] if isinstance(names, str) else names)
    size, sets = len(shown), (result.reference[:, shown], result.draws[:, shown])
    count = min(_MOST_POINTS, *map(len, sets))
    ends = np.quantile(np.vstack([draws[:count] for draws in sets]), [0.002, 0.998], axis=0)
    margin = np.where(ends[1] > ends[0], 0.05 * (ends[1] - ends[0]), 0.5)
    low, high = ends[0] - margin, ends[1] + margin
    keys = {name: Line2D([], [], **look.line(k)) for k, name in enumerate(["reference", "draws"])}

    def panel(row: int, column: int, ax: Axes) -> None:
        look.axis_labels(ax, *(result.names[shown[k]] for k in dict.fromkeys([column, row])))
        for number, draws in enumerate(sets):
            if row == column:
                edges = np.linspace(low[row], high[row], _BINS + 1)
                heights = np.histogram(draws[:, row], edges)[0] / len(draws)
                ax.stairs(heights, edges, linewidth=1.4, **look.line(number))
            else:
                # The reference is drawn as rings, so that neither set hides the other.
                marks: dict = look.points(number) | {
                    "marker": "o+"[number],
                    "mfc": "none",
                    "mew": 0.5,
                }
                ax.plot(*draws[:count, [column, row]].T, markersize=3, alpha=0.6, **marks)
        if row == column:
            ax.set_yticks([])
            ax.spines["left"].set_visible(False)
        else:
            ax.set_ylim(low[row], high[row])
            ax.yaxis.set_major_locator(MaxNLocator(4))
        ax.set_xlim(low[column], high[column])
        ax.xaxis.set_major_locator(MaxNLocator(4))

    places = np.transpose(np.tril_indices(size)).tolist()
    if ax is not None:
        figure = style.sheet([functools.partial(panel, *place) for place in places], look, ax=ax)
        look.legend(np.ravel(ax)[0], keys)
        return figure
    figure = style.StandaloneFigure(max(5, 1.9 * size + 1), max(4.4, 1.9 * size + 1))
    grid = figure.add_gridspec(size, size)
    for row, column in places:
        panel(row, column, each := style.prepare_axes(figure.add_subplot(grid[row, column])))
        each.label_outer()
    figure.legend([*keys.values()], [*keys], loc="outside lower center", ncols=2, frameon=False)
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
