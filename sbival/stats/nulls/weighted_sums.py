"""Tails of a weighted sum of rank scores, by the saddlepoint approximation.

A normal tail is far too thin for skewed scores in a small region of the data.
"""

import functools

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.stats.nulls.scores import normal_scores

_TILTS = np.sinh(np.linspace(-4.4, 4.4, 1201))  # The grid is finest near 0, where most tilts lie.
_HALVINGS = 10  # Steps of bisection for the saddlepoint, each of which doubles its precision.


@functools.lru_cache(maxsize=8)
def unit_scores(num_ranks: int, power: int) -> Float[np.ndarray, " K"]:
    """Normal scores to a power, with mean 0 and variance 1; all 0 if they do not vary."""
    scores = normal_scores(num_ranks) ** power
    return (scores - scores.mean()) / scores.std() if scores.std() > 1e-9 else 0 * scores


@functools.lru_cache(maxsize=8)
def _cumulants(num_ranks: int, power: int) -> Float[np.ndarray, "3 tilts"]:
    """K(t) / t^2, K'(t) and K''(t) at each tilt t; K is a score's cumulant generating function."""
    scores = unit_scores(num_ranks, power)
    exponents = _TILTS[:, None] * scores
    chances = special.softmax(exponents, axis=1)
    log_mean = special.logsumexp(exponents, axis=1) - np.log(num_ranks)
    relative = np.divide(log_mean, _TILTS**2, np.full(len(_TILTS), 0.5), where=abs(_TILTS) > 1e-6)
    mean = chances @ scores
    return np.array([relative, mean, chances @ scores**2 - mean**2])


def upper_tail(
    sums: Float[np.ndarray, " T"],
    weights: Float[np.ndarray, "T bins"],
    counts: Float[np.ndarray, "T bins"],
    num_ranks: int,
    power: int,
) -> Float[np.ndarray, " T"]:
    """The chance of at least each sum, where `counts` uniform ranks have each of the `weights`.

    The weights are scaled so that each sum has variance 1.
    """
    tables = _cumulants(num_ranks, power)

    def total(order: int, tilt: np.ndarray) -> np.ndarray:
        per_bin = np.interp(tilt[:, None] * weights, _TILTS, tables[order])
        return (counts * per_bin * (weights if order == 1 else weights**2)).sum(1)

    largest = _TILTS[-1] / np.abs(weights * (counts > 0)).max(1).clip(1e-9)
    low, high = np.log(np.full(len(sums), 0.05)), np.log(largest)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        short = total(1, np.exp(middle)) < sums
        low, high = np.where(short, middle, low), np.where(short, high, middle)
    tilt = np.exp(low)
    root = np.sqrt(2 * (tilt * sums - tilt**2 * total(0, tilt)).clip(1e-9))
    # Near the largest possible sum the correction breaks down, and Chernoff's bound takes over.
    ratio = (tilt * np.sqrt(total(2, tilt).clip(0)) / root).clip(1e-9)
    tail = np.minimum(special.ndtr(-root - np.log(ratio) / root), np.exp(-(root**2) / 2))
    return np.where(sums > 0.5, tail, 0.5)  # The formula fails near the mean, far from rejection.
