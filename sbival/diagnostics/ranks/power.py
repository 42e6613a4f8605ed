"""What a run of a given size can detect.

The figures are for one parameter with a roughly Gaussian posterior, and count the score test aimed
at that fault alone, so the verdict as a whole is at least as sharp.
"""

import functools
import math

import numpy as np
from scipy import special

from sbival.core.records import STATED_POWER, Sensitivity, Tolerance
from sbival.diagnostics.ranks.uniformity import TEST_WEIGHTS
from sbival.stats.nulls.gaussian_fault import LARGEST_BIAS, LARGEST_SPREAD, score_moment
from sbival.stats.nulls.scores import normal_scores

_LOCAL_TEST_SHARE = 3e-5
"""About the part of a parameter's level that one tail of one local test has."""


def score_test_power(
    total: int,
    num_ranks: int,
    quantity_level: float,
    power: int,
    fault: tuple[np.ndarray | float, np.ndarray | float],
    null: tuple[float, float] = (0, 1),
) -> np.ndarray:
    """The power of the test on the normal scores (`power` 1) or their squares (2).

    `fault` and `null` are each a bias and a spread. It uses the normal approximation.
    """
    level = quantity_level * TEST_WEIGHTS["bias" if power == 1 else "spread"]

    def mean_and_sd(bias: np.ndarray | float, spread: np.ndarray | float) -> tuple:
        mean, square = (score_moment(num_ranks, p, bias, spread) for p in (power, 2 * power))
        return mean, np.sqrt(np.maximum(square - mean**2, 1e-12))

    (null_mean, null_sd), (mean, sd) = mean_and_sd(*null), mean_and_sd(*fault)
    distance = np.abs(mean - null_mean) * math.sqrt(total)
    return special.ndtr((distance + special.ndtri(level / 2) * null_sd) / sd)


@functools.lru_cache(maxsize=32)
def sensitivity(
    total: int, num_ranks: int, quantity_level: float, tolerance: Tolerance | None
) -> Sensitivity:
    """The smallest faults that the score tests catch in a quantity that is tested at this level."""
    bias, spread = (tolerance.bias, tolerance.spread) if tolerance else (0.0, 0.0)
    steps = np.geomspace(1e-4, 1, 500)

    def least(sizes: np.ndarray, chances: np.ndarray) -> float | None:
        caught = chances >= STATED_POWER
        return float(sizes[caught.argmax()]) if caught.any() else None

    power = functools.partial(score_test_power, total, num_ranks, quantity_level)
    biases = bias + LARGEST_BIAS * steps
    # An accepted bias raises the squared scores too, so narrowness shows only beyond that.
    narrowest = (1 - spread) / math.hypot(1, bias)
    narrow = narrowest / (1 + (LARGEST_SPREAD - 1) * steps)
    wide = (1 + spread) * (1 + (LARGEST_SPREAD - 1) * steps)
    beyond = biases >= bias / (1 - spread)
    return Sensitivity(
        least(biases, beyond * power(1, (biases, 1.0), (bias, 1 - spread))),
        least(1 - narrow, power(2, (0.0, narrow), (bias, 1 - spread))),
        least(wide - 1, power(2, (0.0, wide), (0, 1 + spread))),
    )


def least_share_caught(total: int, num_ranks: int, level: float) -> float:
    """About the least share of the data sets in which fits that miss altogether are caught.

    It is for misses on one side, in a range of one coordinate that the local tests try.
    """
    score = float(normal_scores(num_ranks)[-1] / normal_scores(num_ranks).std())
    needed = special.ndtri(STATED_POWER) - special.ndtri(level * _LOCAL_TEST_SHARE)
    # A miss has a bounded score, and the narrowest range holds 2% of the simulations.
    count = max((needed / score) ** 2, needed / score * math.sqrt(0.02 * total))
    return count / total
