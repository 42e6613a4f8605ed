"""How much of Bonferroni's bound correlated tests really use.

The chance that at least one of many rare events happens is the sum of their chances, times the
mean of 1 / (how many happen) given that one does (Owen, Maximov and Chertkov 2018). That mean is
easy to simulate at any level, where the event itself would be too rare.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float
from scipy import special

_SEED = 0  # The seed is fixed, so that the same tests always give the same share.


def used_share(
    chances: Float[np.ndarray, " T"],
    terms_of: Callable[[np.ndarray], Float[np.ndarray, "R M"]],
    statistics_of: Callable[[np.ndarray], Float[np.ndarray, "R T"]],
    repeats: int,
) -> float:
    """The chance that any of T two-sided tests rejects, over the sum of their `chances`.

    Each statistic is a sum of M terms, whose squares add up to 1. `terms_of` gives the terms of
    some tests. `statistics_of` gives all the sums, with each term times a multiplier [R, M].
    """
    random, chances = np.random.default_rng(_SEED), chances.clip(1e-280, 0.5)
    evenly = (np.arange(repeats) + 0.5) / repeats
    chosen = (chances.cumsum() / chances.sum()).searchsorted(evenly)
    terms = terms_of(chosen)
    # Each repeat draws normal multipliers, given that its chosen test rejects with this statistic.
    beyond = -special.ndtri(chances[chosen] / 2 * random.permutation(evenly))
    noise = random.standard_normal(terms.shape, np.float32)
    noise += terms * (beyond - (noise * terms).sum(1))[:, None].astype(np.float32)
    rejections = np.abs(statistics_of(noise)) >= -special.ndtri(chances / 2).astype(np.float32)
    return float((1 / rejections.sum(1).clip(1)).mean())
