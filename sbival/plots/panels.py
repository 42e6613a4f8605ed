"""Single panels that several plots share, each drawn on the axes that it is given."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from scipy import stats

from sbival.core.formatting import LEAST_P_SHOWN
from sbival.plots import style
from sbival.plots.style import Look
from sbival.stats.nulls import chi_square, ecdf

_MOST_BINS = 20


class Ranks(NamedTuple):
    """Ranks from 0 to under `num_ranks`. Uniform ones leave their band with the chance `level`."""

    values: Int[np.ndarray, " N"]
    num_ranks: int
    level: float

    def curves(self) -> Float[np.ndarray, "4 cuts"]:
        """The uniform CDF, the ECDF, and the band's two edges, each from 0 to 1."""
        ranks, num_ranks, level = self
        observed = ecdf.counts_below(ecdf.rank_counts(ranks[:, None], num_ranks))[0] / len(ranks)
        band = ecdf.simultaneous_band(len(ranks), num_ranks, level)
        inner = np.stack([ecdf.cut_points(num_ranks) / num_ranks, observed, *band])
        return np.pad(inner, ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1)))

    def leaves_band(self) -> bool:
        _, observed, lower, upper = self.curves()
        return bool(((observed < lower) | (observed > upper)).any())

    def from_the_middle(self) -> "Ranks | None":
        """Their distances from the middle rank, whose ECDF is the coverage of central intervals."""
        # Each rank is paired with its mirror image, so these distances are uniform too. An odd
        # number of ranks has one in the very middle, which every interval holds.
        off_centre = 2 * self.values - (self.num_ranks - 1)
        distance = np.abs(off_centre[off_centre != 0]) - 1
        if self.num_ranks < 4 or not len(distance):
            return None
        return Ranks(distance // 2, self.num_ranks // 2, self.level)


Lines = Sequence[tuple[Ranks, Mapping[str, Any]]]
"""Ranks with the style of their line. The band is that of the fewest ranks, which is the widest."""


def _fewest(lines: Lines) -> Ranks:
    return min((ranks for ranks, _ in lines), key=lambda ranks: len(ranks.values))


def ecdf_difference(ax: Axes, lines: Lines) -> list[Any]:
    """Draw each ECDF minus the uniform CDF, and return the lines."""
    nominal, _, lower, upper = _fewest(lines).curves()
    ax.fill_between(nominal, lower - nominal, upper - nominal, **style.band())
    ax.axhline(0, **style.reference())
    curves = [(ranks.curves(), line) for ranks, line in lines]
    drawn = [ax.plot(own[0], own[1] - own[0], **line)[0] for own, line in curves]
    ax.set(xlim=(0, 1), xlabel="Quantile of the draws", ylabel="Excess of truths below it")
    ax.margins(y=0.12)
    return drawn


def rank_histogram(ax: Axes, lines: Lines, *, unit: float | None = None) -> list[Any]:
    """Draw each histogram, and return the lines. `unit` is the width of one rank on the x axis.

    Each count is divided by its expected value, so that bins of unequal width can be compared.
    """
    fewest, drawn, top = _fewest(lines), [], 0.0
    bins = min(_MOST_BINS, len(chi_square.bin_edges(len(fewest.values), fewest.num_ranks)) - 1)
    end = fewest.num_ranks * (unit or 1)
    for ranks, line in [(fewest, None), *lines]:
        total = len(ranks.values)
        edges = chi_square.bin_edges(total, ranks.num_ranks, min(bins, ranks.num_ranks))
        expected, places = chi_square.expected_counts(total, edges), edges * end / ranks.num_ranks
        if line is None:
            ends = stats.binom.interval(1 - ranks.level / bins, total, expected / total)
            lower, heights = ends / expected
            ax.stairs(heights, places, baseline=lower, fill=True, **style.band())
        else:
            heights = np.histogram(ranks.values, edges)[0] / expected
            drawn.append(ax.stairs(heights, places, baseline=None, lw=1.5, zorder=3, **line))
        top = max(top, heights.max())
    ax.axhline(1, **style.reference())
    ax.set(xlim=(0, end), ylim=(0, 1.1 * top))
    ax.set(xlabel="Rank of the truth", ylabel="Count over expected")
    return drawn


def coverage_curve(ax: Axes, lines: Lines) -> list[Any]:
    """Draw how often the region of each credibility held the truth, which is the ranks' ECDF."""
    nominal, _, lower, upper = _fewest(lines).curves()
    ax.fill_between(nominal, lower, upper, **style.band())
    ax.plot([0, 1], [0, 1], **style.reference())
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Credibility of the region")
    ax.set_ylabel("Share that held the truth")
    return [ax.plot(*ranks.curves()[:2], **line)[0] for ranks, line in lines]


def p_value_lines(ax: Axes, p_values: Mapping[str, float], level: float, look: Look) -> None:
    """Draw a line for each name, the longer the smaller its p-value, and the level across them."""
    values, positions = np.array([*p_values.values()]), np.arange(len(p_values))
    rejected, ends = values <= level, values.clip(LEAST_P_SHOWN)
    for rows, is_wrong, marker in ((rejected, True, "X"), (~rejected, False, "o")):
        colour = look.colour(is_wrong=is_wrong)
        ax.hlines(positions[rows], 1, ends[rows], color=colour, linewidth=1)
        # An empty line stays clipped, or the layout would make room for it at the figure's corner.
        ax.plot(ends[rows], positions[rows], marker, color=colour, clip_on=not rows.any())
    ax.axvline(level, linestyle="--", **style.reference())
    ax.set(xscale="log", xlim=(1, min(0.1, *ends, level / 10)))
    ax.set_xlabel("p-value (dashed: the level)")
    look.rows(ax, list(p_values))


def chain_traces(ax: Axes, draws: Float[np.ndarray, " S"], num_chains: int, look: Look) -> None:
    """Draw each of the chains, which lie one after another in `draws`."""
    for number, chain in enumerate(np.array_split(draws, num_chains)):
        ax.plot(chain, linewidth=0.9, **look.line(number))
    ax.set_xlabel("Draw")
