"""Ranks under a Gaussian posterior that is biased, or too narrow or wide.

This is the yardstick for effect sizes, power and tolerances. `bias` is how far the draws' mean lies
above the true posterior's, in true posterior sd; `spread` is the draws' sd over the true one.
"""

import functools

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.stats.nulls.scores import normal_scores

LARGEST_BIAS, LARGEST_SPREAD = 5.0, 10.0  # Ranks can hardly tell larger faults apart.
_POSITIONS = np.linspace(-7, 7, 561)  # A grid for the truth's place, in sds of the draws.
_NODES = np.linspace(-5, 5, 81)  # With the weights, a quadrature rule for the true posterior.
_WEIGHTS = special.softmax(-(_NODES**2) / 2)


@functools.lru_cache(maxsize=4)
def _ranks_given_position(num_ranks: int) -> Float[np.ndarray, "position K"]:
    """The binomial law of the rank when the truth lies at each position among N(0, 1) draws."""
    below = np.arange(num_ranks)
    above = below[::-1]
    log_ways = -special.gammaln(below + 1) - special.gammaln(above + 1)
    log_below = special.log_ndtr(_POSITIONS)[:, None]
    return special.softmax(log_ways + below * log_below + above * log_below[::-1], axis=1)


@functools.lru_cache(maxsize=16)
def _moment_given_position(num_ranks: int, power: int) -> Float[np.ndarray, " position"]:
    return _ranks_given_position(num_ranks) @ normal_scores(num_ranks) ** power


def rank_distribution(num_ranks: int, bias: float, spread: float) -> Float[np.ndarray, " K"]:
    """The chance of each rank."""
    borders = (_POSITIONS[1:] + _POSITIONS[:-1]) / 2
    chances = np.diff(special.ndtr(borders * spread + bias), prepend=0, append=1)
    return chances @ _ranks_given_position(num_ranks)


def score_moment(
    num_ranks: int, power: int, bias: np.ndarray | float, spread: np.ndarray | float
) -> np.ndarray:
    """The mean of the normal score to a power, for each fault."""
    positions = (_NODES - np.asarray(bias)[..., None]) / np.asarray(spread)[..., None]
    return np.interp(positions, _POSITIONS, _moment_given_position(num_ranks, power)) @ _WEIGHTS


def matching_bias(num_ranks: int, mean: Float[np.ndarray, " Q"]) -> Float[np.ndarray, " Q"]:
    """The bias that would give normal scores of this mean, if the spread is right."""
    biases = np.linspace(LARGEST_BIAS, -LARGEST_BIAS, 101)
    return np.interp(mean, score_moment(num_ranks, 1, biases, 1.0), biases)


def matching_fault(
    num_ranks: int, mean: Float[np.ndarray, " Q"], variance: Float[np.ndarray, " Q"]
) -> tuple[Float[np.ndarray, " Q"], Float[np.ndarray, " Q"]]:
    """The bias and spread that would give normal scores of this mean and variance."""
    bias, spread = np.zeros_like(mean), np.ones_like(mean)
    for _ in range(25):
        before = np.array([bias, spread])
        fitted = score_moment(num_ranks, 1, bias, spread)
        fitted_variance = np.maximum(score_moment(num_ranks, 2, bias, spread) - fitted**2, 1e-6)
        # Both steps are limited, so that the iteration does not overshoot far from the answer.
        step = (fitted - mean) / np.sqrt(fitted_variance).clip(0.2)
        bias = (bias + step).clip(-LARGEST_BIAS, LARGEST_BIAS)
        if num_ranks > 2:  # One draw says nothing of spread.
            spread *= np.sqrt(fitted_variance / np.maximum(variance, 1e-6)).clip(0.7, 1.4)
        spread = spread.clip(1 / LARGEST_SPREAD, LARGEST_SPREAD)
        if np.abs(before - [bias, spread]).max() < 1e-5:
            break
    return bias, spread
