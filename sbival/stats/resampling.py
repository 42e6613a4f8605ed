"""Choosing the same number of equally weighted draws from fits of any weights and lengths."""

import numpy as np
from jaxtyping import Float, Int

Weights = Float[np.ndarray, " n"]
"""Not negative, and with a sum of 1."""
_USEFUL_SIZE = 9
_MOST_REPEATS = 2**20


def normalised(log_weights: Float[np.ndarray, " n"]) -> Weights:
    """The weights, scaled to a sum of 1."""
    weights = np.exp(log_weights.astype(float) - float(log_weights.max()))
    return weights / weights.sum()


def effective_size(weights: Weights) -> float:
    """Kish's: how many equally weighted draws would be as precise."""
    return float(1 / (weights**2).sum())


def distinct_size(weights: Weights) -> float:
    """How many draws can be chosen with no repeat, and well under the effective size.

    A repeated draw has a twin, which the truth never has, and the tests would see that.
    """
    positive = weights[weights > 0]
    if np.ptp(positive) <= 1e-6 * positive.max():  # Any subset of these is exact.
        return len(positive)
    return min(1 / float(positive.max()), effective_size(weights) / 2)


def total_repeats(log_weights: Float[np.ndarray, " n"]) -> int | None:
    """The sum of the weights if they are whole numbers, as a Markov chain's repeats are."""
    logs = log_weights[log_weights > -np.inf].astype(float)
    if logs.min() < -1e-4 or logs.max() > np.log(_MOST_REPEATS):
        return None
    counts = np.exp(logs)
    return (
        int(counts.round().sum()) if (abs(counts - counts.round()) < 1e-5 * counts).all() else None
    )


def common_size(sizes: Float[np.ndarray, " N"]) -> int:
    """The least of the sizes, but for a few that lie far below the rest."""
    useful = sizes[sizes >= min(_USEFUL_SIZE, np.median(sizes) / 4)]
    return max(1, int(useful[useful >= np.quantile(useful, 0.05) / 2].min()))


def at_random(weights: Weights, size: int, random: np.random.Generator) -> Int[np.ndarray, " size"]:
    """Systematic resampling in a random order. It repeats only a weight above 1 / size."""
    order = random.permutation(len(weights))
    return order[evenly(weights[order], size, random.uniform(0.001, 0.999))]


def evenly(weights: Weights, size: int, offset: float = 0.5) -> Int[np.ndarray, " size"]:
    """Draws at equal steps of the cumulative weight, in their order."""
    cumulative = np.cumsum(weights)
    return cumulative.searchsorted((np.arange(size) + offset) / size * cumulative[-1], "right")
