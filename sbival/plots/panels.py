"""Single panels that several plots share, each drawn on the axes that it is given."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Int
from matplotlib.axes import Axes
from scipy import stats

from sbival.core.formatting import LEAST_P_SHOWN
from sbival.plots.style import BAND, BLUE, REFERENCE_LINE, VERMILION, label_rows
from sbival.stats.nulls import chi_square, ecdf

_MOST_BINS = 20

RankColumn = Int[np.ndarray, " N"]


def curves(ranks: RankColumn, num_ranks: int, level: float) -> np.ndarray:
    """Return four rows, each from 0 to 1: the uniform CDF, the ECDF, and the band's two edges."""
    observed = ecdf.counts_below(ecdf.rank_counts(ranks[:, None], num_ranks))[0] / len(ranks)
    band = ecdf.simultaneous_band(len(ranks), num_ranks, level)
    inner = np.stack([ecdf.cut_points(num_ranks) / num_ranks, observed, *band])
    return np.pad(inner, ((0, 0), (1, 1)), constant_values=((0, 0), (0, 1)))


def ecdf_difference(
    axes: Axes, ranks: RankColumn, num_ranks: int, level: float, colour: str
) -> None:
    """Draw the ECDF minus the uniform CDF. Uniform ranks leave the band with chance `level`."""
    nominal, observed, lower, upper = curves(ranks, num_ranks, level)
    axes.fill_between(nominal, lower - nominal, upper - nominal, color=BAND, linewidth=0)
    axes.axhline(0, color=REFERENCE_LINE, linewidth=0.8)
    axes.plot(nominal, observed - nominal, color=colour)
    axes.set(xlim=(0, 1), xlabel="Fractional rank of the truth", ylabel="ECDF minus uniform")


def rank_histogram(
    axes: Axes, ranks: RankColumn, num_ranks: int, level: float, colour: str, *, unit: float = 1
) -> None:
    """Draw the histogram of the ranks. `unit` is the width of one rank on the x axis.

    Each count is divided by its expected value, so that bins of unequal width can be compared.
    """
    bins = min(_MOST_BINS, len(chi_square.bin_edges(len(ranks), num_ranks)) - 1)
    edges = chi_square.bin_edges(len(ranks), num_ranks, bins)
    expected = chi_square.expected_counts(len(ranks), edges)
    lower, upper = stats.binom.interval(1 - level / bins, len(ranks), expected / len(ranks))
    heights = np.histogram(ranks, edges)[0] / expected
    axes.stairs(upper / expected, unit * edges, baseline=lower / expected, fill=True, color=BAND)
    axes.axhline(1, color=REFERENCE_LINE, linewidth=0.8)
    axes.stairs(heights, unit * edges, baseline=None, color=colour, linewidth=1.5, zorder=3)
    axes.set(xlim=(0, unit * num_ranks), xlabel="Rank of the truth", ylabel="Count over expected")
    axes.set_ylim(0, 1.1 * max(heights.max(), (upper / expected).max()))


def coverage_curve(
    axes: Axes, ranks: RankColumn, num_ranks: int, level: float, colour: str
) -> None:
    """Draw how often the region of each credibility held the truth, which is the ranks' ECDF."""
    nominal, observed, lower, upper = curves(ranks, num_ranks, level)
    axes.fill_between(nominal, lower, upper, color=BAND, linewidth=0)
    axes.plot([0, 1], [0, 1], color=REFERENCE_LINE, linewidth=0.8)
    axes.plot(nominal, observed, color=colour)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Credibility", ylabel="Coverage")


def interval_coverage(
    axes: Axes, ranks: RankColumn, num_ranks: int, level: float, colour: str
) -> None:
    """Draw the coverage of central intervals, from each rank's distance to the middle rank."""
    # Each rank is paired with its mirror image, so distances from the middle are uniform too.
    # An odd number of ranks has one in the very middle, which every interval holds.
    middle = 2 * ranks == num_ranks - 1
    distance = np.abs(2 * ranks[~middle] - (num_ranks - 1)) - 1
    if num_ranks < 4 or not len(distance):
        raise ValueError("Interval coverage needs three draws a fit or more, and more simulations.")
    coverage_curve(axes, distance // 2, num_ranks // 2, level, colour)
    axes.set_xlabel("Credibility of the central interval")


def label_expected_coverage(axes: Axes) -> None:
    """Name the axes of a coverage curve, and the two sides of its diagonal."""
    side: dict = {"color": REFERENCE_LINE, "fontsize": "small", "transform": axes.transAxes}
    axes.text(0.03, 0.97, "conservative", va="top", **side)
    axes.text(0.97, 0.03, "overconfident", ha="right", **side)
    axes.set(xlabel="Credibility of the region", ylabel="Expected coverage")


def p_value_lines(axes: Axes, p_values: Mapping[str, float], level: float) -> None:
    """Draw a line for each name, the longer the smaller its p-value, and the level across them."""
    values, positions = np.array([*p_values.values()]), np.arange(len(p_values))
    rejected, ends = values <= level, values.clip(LEAST_P_SHOWN)
    for rows, colour, marker in ((rejected, VERMILION, "X"), (~rejected, BLUE, "o")):
        axes.hlines(positions[rows], 1, ends[rows], color=colour, linewidth=1)
        # An empty line stays clipped, or the layout would make room for it at the figure's corner.
        axes.plot(ends[rows], positions[rows], marker, color=colour, clip_on=not rows.any())
    axes.axvline(level, color=REFERENCE_LINE, linestyle="--", linewidth=1)
    axes.set(xscale="log", xlim=(1, min(0.1, *ends, level / 10)))
    axes.set_xlabel("Adjusted p-value (dashed: the level)")
    label_rows(axes, list(p_values))
