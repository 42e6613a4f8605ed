"""Choosing the same number of equally weighted draws from fits of any weights and lengths."""

import numpy as np
from jaxtyping import Float, Int

Weights = Float[np.ndarray, " n"]
"""Weights that are not negative and sum to 1."""
_USEFUL_SIZE = 9  # A fit that offers fewer draws, and far fewer than most, does not limit the rest.
_MOST_REPEATS = 2**20  # Larger weights are not taken for counts, as any looks whole when rounded.


def normalised(log_weights: Float[np.ndarray, " n"]) -> Weights:
    """The weights, scaled to a sum of 1."""
    weights = np.exp(log_weights.astype(float) - float(log_weights.max()))
    return weights / weights.sum()


def effective_size(weights: Weights) -> float:
    """Kish's effective size: how many equally weighted draws would be as precise."""
    return float(1 / (weights**2).sum())


def distinct_size(weights: Weights) -> float:
    """How many draws can be chosen without a repeat, up to half the effective size.

    The truth is never a copy of a draw, so the tests could tell it from draws that repeat.
    """
    positive = weights[weights > 0]
    if np.ptp(positive) <= 1e-6 * positive.max():  # With equal weights, every draw can be kept.
        return len(positive)
    return min(1 / float(positive.max()), effective_size(weights) / 2)


def total_repeats(log_weights: Float[np.ndarray, " n"]) -> int | None:
    """The sum of the weights if they are whole numbers, as a Markov chain's repeats are."""
    logs = log_weights[log_weights > -np.inf].astype(float)
    if logs.min() < -1e-4 or logs.max() > np.log(_MOST_REPEATS):
        return None
    counts = np.exp(logs)
    are_whole = (abs(counts - counts.round()) < 1e-5 * counts).all()  # Logs in float32 are inexact.
    return int(counts.round().sum()) if are_whole else None


def common_size(sizes: Float[np.ndarray, " N"]) -> int:
    """The least size, ignoring outliers, so that a few poor fits do not cost all fits draws."""
    useful = sizes[sizes >= min(_USEFUL_SIZE, np.median(sizes) / 4)]
    return max(1, int(useful[useful >= np.quantile(useful, 0.05) / 2].min()))


def at_random(weights: Weights, size: int, random: np.random.Generator) -> Int[np.ndarray, " size"]:
    """Pick draws by systematic resampling in random order. Only weights above 1 / size repeat."""
    order = random.permutation(len(weights))
    return order[evenly(weights[order], size, random.uniform(0.001, 0.999))]


def beside_the_last(
    weights: Weights, size: int, random: np.random.Generator
) -> Int[np.ndarray, " size"]:
    """The other picks of `at_random` with `size` + 1, given that one of them is the last draw."""
    order = random.permutation(len(weights) - 1)
    ends = np.cumsum(np.append(weights[-1], weights[order]))
    points = (random.random() * weights[-1] + np.arange(1, size + 1) / (size + 1)) % 1
    picks = np.append(len(order), order)[ends.searchsorted(points * ends[-1], "right")]
    return random.permutation(picks)


def evenly(weights: Weights, size: int, offset: float = 0.5) -> Int[np.ndarray, " size"]:
    """Pick draws at equal steps of the cumulative weight, keeping their order."""
    cumulative = np.cumsum(weights)
    return cumulative.searchsorted((np.arange(size) + offset) / size * cumulative[-1], "right")
