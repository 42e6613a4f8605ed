"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024)."""

import math

import numpy as np
from jaxtyping import Float
from scipy import special, stats

RELIABLE_K = 0.7
"""Above this shape, no practical number of draws makes the weighted ones right."""
_FEWEST_IN_TAIL = 5


def smoothed(log_weights: Float[np.ndarray, " S"]) -> tuple[Float[np.ndarray, " S"], float]:
    """Weights that sum to 1, whose largest follow a fitted Pareto tail, and that tail's shape k."""
    weights, order = np.exp(log_weights - log_weights.max()), np.argsort(log_weights)
    count = int(min(len(weights) / 5, 3 * math.sqrt(len(weights))))
    tail, cutoff = order[len(order) - count :], weights[order[-count - 1]]
    excess = weights[tail] - cutoff
    if count < _FEWEST_IN_TAIL:
        return weights / weights.sum(), math.inf
    if cutoff > 1 - 1e-4:  # The largest weights are equal but for rounding, so there is no tail.
        return weights / weights.sum(), 0.0
    if excess[count // 4] <= 0:  # A few weights have left all the others at 0.
        return weights / weights.sum(), math.inf
    shape, scale = _pareto(excess)
    quantiles = stats.genpareto.ppf((np.arange(count) + 0.5) / count, shape, scale=scale)
    weights[tail] = np.minimum(cutoff + quantiles, 1)
    return weights / weights.sum(), shape


def _pareto(excess: Float[np.ndarray, " n"]) -> tuple[float, float]:
    """The shape and the scale of sorted values, by Zhang and Stephens's (2009) posterior mean."""
    count, size = len(excess), 30 + math.isqrt(len(excess))
    steps = 1 - np.sqrt(size / (np.arange(size) + 0.5))
    grid = 1 / excess[-1] + steps / (3 * excess[int(count / 4 + 0.5) - 1].clip(1e-300))
    shapes = np.log1p(-grid[:, None] * excess).mean(1)
    rate = grid @ special.softmax(count * (np.log(-grid / shapes) - shapes - 1))
    shape = np.log1p(-rate * excess).mean()
    # The paper's weak prior counts as ten more values of shape 0.5.
    return float((count * shape + 5) / (count + 10)), float(-shape / rate)
