"""Score tests over all the data: for bends, funnels, rings and the correlation of single pairs."""

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from sbival.diagnostics.scores.table import Features
from sbival.stats.nulls.scores import score_p_value, upper_tail

_KIND_WEIGHTS = {
    "given": 1.0,
    "sum": 1.0,
    "radius": 1.0,
    "product": 0.8,
    "ring": 0.12,
    "bend": 0.18,
    "reverse bend": 0.18,
    "funnel": 0.12,
    "reverse funnel": 0.12,
    "radial": 0.16,
    "own skew": 0.04,
    "own bend": 0.09,
}
"""How a quantity's test is divided among its kinds of feature."""
_TESTED_BY_RANKS = ("given", "sum", "radius")  # The rank diagnostic tests these already.
_UNBOUNDED = ("radial", "own skew", "own bend")
"""Features for which the effect of tolerated errors is not worked out."""
_CUTS = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98])
"""Under a tolerance, the ranks' distribution is compared with the uniform at these quantiles."""


def feature_weights(features: Features, *, tolerant: bool) -> Float[np.ndarray, " F"]:
    """Each feature's part of its owner's test; 0 for a feature that is not tested here."""
    kinds, kind, sizes = np.unique(features.kinds, return_inverse=True, return_counts=True)
    left_out: tuple[str, ...] = _UNBOUNDED if tolerant else _TESTED_BY_RANKS
    if len(features.paired) < 3:  # With so few parameters, other features say the same.
        left_out += ("radial",) if len(features.paired) > 1 else ("radial", "own bend")
    shares = np.array([_KIND_WEIGHTS.get(name, 0.0) * (name not in left_out) for name in kinds])
    weights = (shares / sizes)[kind]
    return weights / np.bincount(features.owner, weights)[features.owner].clip(1e-300)


def exact_p_values(counts: Int[np.ndarray, "F K"], kinds: np.ndarray) -> Float[np.ndarray, " F"]:
    """Test that each feature's ranks are uniform.

    Products have heavy tails, which logistic scores suit. A ring shows in its ranks' spread.
    """
    total, num_ranks = int(counts[0].sum()), counts.shape[1]
    scores = np.round(8 * special.logit((np.arange(num_ranks) + 0.5) / num_ranks)).astype(int)
    tail = upper_tail(np.abs(counts @ scores), total, scores, np.full(num_ranks, 1 / num_ranks))
    shift, spread_share = 2 * tail, np.where(kinds == "ring", 0.7, 0.1)
    if num_ranks < 3:
        return shift.clip(max=1)
    spread = score_p_value(counts, 2)
    return np.minimum(shift / (1 - spread_share), spread / spread_share).clip(max=1)


def tolerant_p_values(
    least: Int[np.ndarray, "F K"], greatest: Int[np.ndarray, "F K"]
) -> Float[np.ndarray, " F"]:
    """Test that uniform ranks could lie between the least and the greatest, given as counts."""
    total, num_ranks = int(least[0].sum()), least.shape[1]
    cuts = np.unique(np.round(_CUTS * num_ranks).astype(int).clip(1, num_ranks - 1))
    share = cuts / num_ranks
    too_high = special.bdtr(least.cumsum(1)[:, cuts - 1], total, share)
    too_low = special.bdtr(total - greatest.cumsum(1)[:, cuts - 1], total, 1 - share)
    return (2 * len(cuts) * np.minimum(too_high, too_low).min(1)).clip(max=1)
