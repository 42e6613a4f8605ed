"""The exact ECDF test and its simultaneous band (Säilynoja, Bürkner and Vehtari 2022).

With c_k the number of ranks below k, t_k is twice the smaller binomial tail at c_k, and the
statistic gamma is the least t_k. Uniform counts are a Poisson process that is known to end at N,
so the chance of leaving a band comes from one convolution per cut point.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import fft, special

_MOST_CUTS = 1024  # Each cut point costs a convolution, and close ones add little power.
_LEAST_EXACT = 1e-10  # Below this gamma the FFT's rounding would show, so the union bound is used.
_TIE = 1 + 1e-9  # Tails within this ratio differ only by rounding, and count as equal.
_STATES_AT_ONCE, _CUTS_AT_ONCE = 2**18, 64  # These limit the size of temporary arrays.


class _Tables(NamedTuple):
    """For each cut point, a window of counts that starts at `first`, around the expected count.

    `tails` holds t_k at each count. `chance_to_end` weighs a count by the chance that the process
    ends at N from there. `steps` is the Fourier transform of the Poisson step to this cut point.
    """

    first: Int[np.ndarray, " cuts"]
    tails: Float[np.ndarray, "cuts window"]
    chance_to_end: Float[np.ndarray, "cuts window"]
    steps: np.ndarray


def cut_points(num_ranks: int) -> Int[np.ndarray, " cuts"]:
    """Every k from 1 to K - 1, or evenly spaced ones when there are over a thousand."""
    parts = min(num_ranks, _MOST_CUTS)
    return np.arange(1, parts) * num_ranks // parts


def rank_counts(ranks: Int[np.ndarray, "N Q"], num_ranks: int) -> Int[np.ndarray, "Q K"]:
    """How often each rank occurs in each column."""
    return np.stack([np.bincount(column, minlength=num_ranks) for column in ranks.T])


def counts_below(counts: Int[np.ndarray, "Q K"]) -> Int[np.ndarray, "Q cuts"]:
    """How many ranks lie below each cut point."""
    return counts.cumsum(-1)[:, cut_points(counts.shape[-1]) - 1]


@functools.lru_cache(maxsize=8)
def _tables(total: int, num_ranks: int) -> _Tables:
    share = cut_points(num_ranks)[:, None] / num_ranks
    rate = total * np.diff(share, axis=0, prepend=0)
    # The window holds the widest band plus one Poisson step, so that the FFT wraps nothing round.
    reach = 3.3 * math.sqrt(total) + 8.5 * math.sqrt(rate.max()) + 25
    window = fft.next_fast_len(2 * math.ceil(reach), real=True)
    first = np.round(total * share[:, 0]).astype(int) - window // 2
    log_factorial = special.gammaln(np.arange(total + 1) + 1.0)
    angle = 2j * np.pi * fft.rfftfreq(window)
    shift = np.diff(first, prepend=0)[:, None]
    tails, chance_to_end = np.empty((2, len(first), window))
    steps = np.empty((len(first), len(angle)), complex)
    for start in range(0, len(first), _CUTS_AT_ONCE):
        cuts = slice(start, start + _CUTS_AT_ONCE)
        counts = first[cuts, None] + np.arange(window)
        possible = (counts >= 0) & (counts <= total)
        counts = counts.clip(0, total)
        rest = total - counts
        log_rest = rest * np.log1p(-share[cuts]) - log_factorial[rest] + log_factorial[total]
        mass = possible * np.exp(log_rest + counts * np.log(share[cuts]) - log_factorial[counts])
        mass /= mass.sum(1, keepdims=True)
        tails[cuts] = 2 * np.minimum(mass.cumsum(1), mass[:, ::-1].cumsum(1)[:, ::-1])
        log_to_end = log_rest - counts * math.log(total) + total * share[cuts]
        chance_to_end[cuts] = possible * np.exp(log_to_end)
        steps[cuts] = np.exp(rate[cuts] * np.expm1(-angle) + angle * shift[cuts])
    return _Tables(first, tails, chance_to_end, steps)


def gamma_statistic(counts: Int[np.ndarray, "Q K"]) -> Float[np.ndarray, " Q"]:
    """The least two-sided binomial tail along each column's ECDF."""
    total, num_ranks = int(counts[0].sum()), counts.shape[1]
    tables, below = _tables(total, num_ranks), counts_below(counts)
    place = (below - tables.first).clip(0, tables.tails.shape[1] - 1)
    gamma = tables.tails[np.arange(len(tables.first)), place].min(1)
    far = gamma < _LEAST_EXACT
    share = cut_points(num_ranks) / num_ranks
    lower = special.bdtr(below[far], total, share)
    upper = special.bdtr(total - below[far], total, 1 - share)
    gamma[far] = 2 * np.minimum(lower, upper).min(1)
    return gamma


def gamma_p_value(
    gamma: Float[np.ndarray, " Q"], total: int, num_ranks: int
) -> Float[np.ndarray, " Q"]:
    """The chance that `total` uniform ranks give a statistic of at most each `gamma`."""
    tables = _tables(total, num_ranks)
    distinct, back = np.unique(gamma, return_inverse=True)
    p_values = distinct * len(tables.first)
    exact = np.flatnonzero(distinct >= _LEAST_EXACT)
    window = tables.tails.shape[1]
    at_once = max(1, _STATES_AT_ONCE // window)
    for start in range(0, len(exact), at_once):
        rows = exact[start : start + at_once]
        limit = distinct[rows, None] * _TIE
        spectrum, left = np.ones((len(rows), 1)), np.zeros(len(rows))
        for tails, chance_to_end, step in zip(*tables[1:], strict=True):
            state = fft.irfft(spectrum * step, window)
            leaving = state * (tails <= limit)
            left += leaving @ chance_to_end
            spectrum = fft.rfft(state - leaving)
        p_values[rows] = left
    return p_values.clip(0, 1)[back]


def ecdf_p_value(counts: Int[np.ndarray, "Q K"]) -> Float[np.ndarray, " Q"]:
    """The exact p-value of uniformity for each row of rank counts."""
    return gamma_p_value(gamma_statistic(counts), int(counts[0].sum()), counts.shape[1])


@functools.lru_cache(maxsize=32)
def critical_gamma(total: int, num_ranks: int, level: float) -> float:
    """The largest gamma whose p-value is within `level`, to five digits."""
    low, high = level / num_ranks, 2.0
    for _ in range(5):
        grid = np.geomspace(low, high, 18)
        within = np.count_nonzero(gamma_p_value(grid[1:-1], total, num_ranks) <= level)
        low, high = grid[within], grid[within + 1]
    return float(low)


def simultaneous_band(
    total: int, num_ranks: int, level: float
) -> tuple[Float[np.ndarray, " cuts"], Float[np.ndarray, " cuts"]]:
    """Bounds, ends included, that a uniform ECDF leaves with a chance of at most `level`."""
    tables = _tables(total, num_ranks)
    inside = tables.tails > critical_gamma(total, num_ranks, level) * _TIE
    lower = tables.first + inside.argmax(1)
    return lower / total, (lower + inside.sum(1) - 1) / total


def largest_gaps(counts: Int[np.ndarray, "Q K"]) -> Float[np.ndarray, " Q"]:
    """Kolmogorov's distance between the ECDF of each quantity's ranks and the uniform one."""
    uniform = np.arange(1, 1 + counts.shape[1]) / counts.shape[1]
    return np.abs(counts.cumsum(1) / counts.sum(1, keepdims=True) - uniform).max(1)
