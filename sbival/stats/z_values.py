"""z-values: the strength of the evidence for a fault, in standard errors."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

SUGGESTIVE = 2.6
"""The z-value from which a fault is named as the cause, once a run is known to have failed."""
CONVINCING = 4.0
"""The z-value that a further fault needs, since the failure already has an explanation."""


class ZValues(NamedTuple):
    """A z-value for each quantity, and one for all parameters. Faults with a sign keep it."""

    each: Float[np.ndarray, " Q"]
    pooled: float = 0.0

    def strongest(self) -> float:
        """The larger of the pooled |z| and the quantities' largest, corrected for their number."""
        best = discounted(np.abs(self.each).max(initial=0), max(1, len(self.each)))
        return max(best, abs(self.pooled))


def standard_errors(p_value: np.ndarray) -> np.ndarray:
    """The z-value of a two-sided test with this p-value; 0 where it is NaN."""
    return -special.ndtri(np.nan_to_num(p_value, nan=1).clip(1e-300, 1) / 2)


def discounted(z: float, count: int) -> float:
    """Lower `z` by Bonferroni's correction, as the largest of `count`, but not below about 0."""
    return float(-special.ndtri_exp(min(special.log_ndtr(-z) + math.log(count), -0.7)))


def agreed(first: np.ndarray | float, second: np.ndarray | float) -> np.ndarray:
    """The weaker of two signed z-values, or 0 if their signs differ."""
    weaker = np.minimum(np.abs(first), np.abs(second))
    return np.where(np.sign(first) == np.sign(second), np.sign(first) * weaker, 0)


def mean_z(
    terms: Float[np.ndarray, "N D"],
    expected: Float[np.ndarray, "M D"] | None = None,
    below: np.ndarray | float = 0.0,
    above: np.ndarray | float = 0.0,
) -> ZValues:
    """Test that the terms' mean is that of `expected`, or 0.

    A gap from -`below` to `above` does not count, since other faults could have caused it.
    """
    size = terms.shape[1]

    def with_pooled(values: np.ndarray) -> np.ndarray:
        return np.concatenate([values, values.mean(-1, keepdims=True)], axis=-1)

    observed = with_pooled(terms)
    reference = np.zeros((1, size + 1)) if expected is None else with_pooled(expected)
    gap = observed.mean(0) - reference.mean(0)
    low, high = (with_pooled(np.broadcast_to(limit, size)) for limit in (below, above))
    error = np.sqrt(sum(x.var(0) / max(1, len(x) - 1) for x in (observed, reference)))
    z = (gap - gap.clip(-low, high)) / error.clip(1e-6)
    return ZValues(z[:-1], float(z[-1]))


def hotelling_z(terms: Float[np.ndarray, "N D"]) -> float:
    """Hotelling's test that the terms' mean is zero. It gives 0 if there are too few rows."""
    total, size = terms.shape
    if total < 5 * size:
        return 0.0
    mean = terms.mean(0)
    squared = mean @ np.linalg.solve(np.cov(terms.T) + 1e-6 * np.eye(size), mean)
    ratio = squared * total * (total - size) / (size * (total - 1))
    return float(standard_errors(special.fdtrc(size, total - size, ratio)))
