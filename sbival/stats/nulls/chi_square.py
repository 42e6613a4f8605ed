"""Pearson's chi-square test on bins of whole ranks."""

import numpy as np
from jaxtyping import Float, Int
from scipy import special

LEAST_EXPECTED = 5  # The usual rule for how full a bin must be for the chi-square law to hold.


def bin_edges(total: int, num_ranks: int, n_bins: int | None = None) -> Int[np.ndarray, " B+1"]:
    """Edges floor(i K / B). By default B is the most bins that each expect 5, and at least 2."""
    if n_bins is None:
        narrowest = -(-LEAST_EXPECTED * num_ranks // total)
        n_bins = max(2, num_ranks // narrowest)
    return np.arange(n_bins + 1) * num_ranks // n_bins


def expected_counts(total: int, edges: Int[np.ndarray, " B+1"]) -> Float[np.ndarray, " B"]:
    """What uniform ranks put into each bin, on average."""
    return total * np.diff(edges) / edges[-1]


def chi_square_test(
    counts: Int[np.ndarray, "Q B"], expected: Float[np.ndarray, " B"]
) -> Float[np.ndarray, "2 Q"]:
    """Each row's statistic and p-value; NaN for a row with a negative count."""
    statistic = np.where(counts[:, 0] < 0, np.nan, ((counts - expected) ** 2 / expected).sum(1))
    return np.stack([statistic, special.chdtrc(len(expected) - 1, statistic)])
