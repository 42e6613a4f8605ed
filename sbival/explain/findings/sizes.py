"""How large each quantity's faults are: by its ranks if they are slight, else by its residuals."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sbival.diagnostics.ranks.effects import Effects
from sbival.explain.findings.residuals import Residuals
from sbival.stats.nulls.gaussian_fault import LARGEST_SPREAD
from sbival.stats.z_values import CONVINCING

_SLIGHT_BIAS = 0.6
_SLIGHT_LOG_SPREAD = 0.4


class Sizes(NamedTuple):
    """The sizes that `Residuals` describes, but with biases in true posterior sd.

    Where a size `is_bound`, the fault may be larger still.
    """

    bias: Float[np.ndarray, " Q"]
    spread: Float[np.ndarray, " Q"]
    overall_spread: Float[np.ndarray, " Q"]
    trend: Float[np.ndarray, " Q"]
    bias_is_bound: Bool[np.ndarray, " Q"]
    spread_is_bound: Bool[np.ndarray, " Q"]


def fault_sizes(effects: Effects, residuals: Residuals | None) -> Sizes:
    """Take each size from the better source. `trend` is NaN if there are no residuals."""
    sizes = Sizes(
        bias=effects.bias.copy(),
        spread=effects.spread.copy(),
        overall_spread=effects.spread.copy(),
        trend=np.full(len(effects.bias), np.nan),
        bias_is_bound=effects.bias_is_bound.copy(),
        spread_is_bound=(effects.spread >= LARGEST_SPREAD) | (effects.spread <= 1 / LARGEST_SPREAD),
    )
    if residuals is None:
        return sizes
    size = len(residuals.offset)
    large = np.flatnonzero(
        (np.abs(effects.bias[:size]) > _SLIGHT_BIAS)
        | (np.abs(np.log(effects.spread[:size])) > _SLIGHT_LOG_SPREAD)
        | (residuals.trend_z.each > CONVINCING)
    )
    # The draws' sd is the better measure of the true one, unless it is seen to be wrong.
    rescaled = (np.abs(residuals.spread_z.each) > 3) & (residuals.spread > 0)
    unit = np.where(rescaled, residuals.spread, 1)
    sizes.trend[:size] = residuals.trend * unit
    sizes.bias[large] = (residuals.offset * unit)[large]
    sizes.spread[large] = residuals.spread[large]
    sizes.overall_spread[large] = residuals.overall_spread[large]
    sizes.bias_is_bound[large] = False
    sizes.spread_is_bound[large] = residuals.spread_is_bound[large]
    return sizes
