"""The signs of a bias or a wrong spread in the ranks, and whether the fits differ at all."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sbival.diagnostics.candidates.dependence import HARMFUL_TIME
from sbival.diagnostics.contract import RankTable
from sbival.stats.nulls.gaussian_fault import matching_bias, matching_fault
from sbival.stats.nulls.scores import normal_scores
from sbival.stats.z_values import agreed

INTERVALS = (0.5, 0.68, 0.8, 0.9, 0.95)
_SATURATED = 0.7  # With this much more of the ranks at one end, only the bias can be read.
_BIAS_HIDING_SPREAD = 2  # With a bias of this many sd, the ranks pile up whatever the spread is.


class Effects(NamedTuple):
    """The Gaussian fault that would give each quantity's ranks, its z-values, and the coverage.

    The fault says how far the ranks have saturated. Reported sizes come from the error model.
    """

    bias: Float[np.ndarray, " Q"]
    spread: Float[np.ndarray, " Q"]
    bias_z: Float[np.ndarray, " Q"]
    spread_z: Float[np.ndarray, " Q"]
    coverage: Float[np.ndarray, "Q intervals"]


def measure_effects(counts: Int[np.ndarray, "Q K"]) -> Effects:
    """Read bias, spread and the coverage of central intervals off the rank counts."""
    total, num_ranks = int(counts[0].sum()), counts.shape[1]
    scores = normal_scores(num_ranks)
    null_variance = (scores**2).mean()
    mean = counts @ scores / total
    variance = (counts @ scores**2 / total - mean**2).clip(0) * total / max(total - 1, 1)
    bias, spread = matching_fault(num_ranks, mean, variance)
    # Ranks that nearly all lie at one end say nothing of the spread.
    ends = counts[:, [0, -1]] / total
    saturated = (np.ptp(ends, axis=1) > _SATURATED) & (ends.min(1) < 0.01)
    # If all lie there, the bias has no upper bound. It is sized as if one lay elsewhere.
    reach = scores[-1] - (scores[-1] - scores[-2]) / total
    bias[saturated] = matching_bias(num_ranks, mean[saturated].clip(-reach, reach))
    spread[saturated] = 1

    log_error = np.sqrt(max((scores**4).mean() / null_variance**2 - 1, 1e-9) / total)
    raw = -np.log(variance.clip(1e-9) / null_variance) / log_error
    # A large bias piles the scores up at one end, which must not be read as a wrong spread.
    matched = 2 * np.log(spread) / log_error
    spread_z = agreed(raw, matched) * (np.abs(bias) < _BIAS_HIDING_SPREAD) * (num_ranks > 2)

    # A rank stands for a 1/K slice of the posterior, so an interval's ends take part of one.
    centres = (np.arange(num_ranks)[:, None] + 0.5) - num_ranks / 2
    halves = np.array(INTERVALS) * num_ranks / 2
    inside = np.minimum(centres + 0.5, halves) - np.maximum(centres - 0.5, -halves)
    return Effects(
        bias=bias,
        spread=spread,
        bias_z=-mean / np.sqrt(variance.clip(null_variance / 2) / total),
        spread_z=spread_z,
        coverage=counts @ inside.clip(0) / total,
    )


def looks_like_prior(table: RankTable) -> bool:
    """Whether every parameter's mean and sd differ between fits by Monte Carlo error alone."""
    return bool(table.num_parameters and (unmoved(table, 1.0) & alike_in_sd(table)).all())


def alike_in_sd(table: RankTable) -> Bool[np.ndarray, " D"]:
    """The parameters whose sd differs between fits by Monte Carlo error alone."""
    assert table.moments is not None
    low, high = np.quantile(table.moments.sd[:4096], [0.16, 0.84], axis=0)
    return high - low < 2 * (high + low) / math.sqrt(2 * table.num_ranks)


def unmoved(table: RankTable, time: float) -> Bool[np.ndarray, " D"]:
    """The parameters whose means differ between fits by Monte Carlo error alone."""
    if table.moments is None:
        return np.zeros(0, bool)
    rows = slice(None, None, 1 + len(table.ranks) // 4096)
    mean, sd = (part[rows].astype(float) for part in table.moments[1:3])
    moved = np.median(np.abs(mean - np.median(mean, 0)), 0) / 0.6745
    noise = np.median(sd, 0) * math.sqrt(min(time, HARMFUL_TIME) / (table.num_ranks - 1))
    return (moved <= (1.2 + 5 / math.sqrt(len(mean))) * noise) & (noise > 0)
