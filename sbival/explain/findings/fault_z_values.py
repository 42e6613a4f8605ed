"""The evidence for each kind of fault, from the ranks and from the residuals.

Tests of ranks are valid for any posterior, but one kind of fault sets off the tests for others.
Residuals tell the kinds apart, but rely on means and variances. So a fault must show in both,
except where the ranks cannot see it.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from sbival.diagnostics.candidates.quantities import place_of
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.ranks.effects import Effects
from sbival.explain.findings.residuals import Residuals
from sbival.stats.nulls.scores import normal_scores
from sbival.stats.z_values import (
    CONVINCING,
    SUGGESTIVE,
    ZValues,
    agreed,
    hotelling_z,
    mean_z,
    standard_errors,
)

_DISTORTING_BIAS, _SATURATING_BIAS = 0.4, 1.5
"""From these biases on, in posterior sd, the ranks misjudge the spread, and say nothing of it."""


class FaultZValues(NamedTuple):
    """The z-values of each kind of fault.

    Positive means biased high, too wide, and pulled too little to the prior's centre.
    """

    bias: ZValues
    spread: ZValues
    trend: ZValues
    skew: ZValues
    correlation: float

    def strongest_marginal(self) -> float:
        """The largest z-value of any kind but correlation."""
        return max(z.strongest() for z in self[:4])


def _joint_z(table: RankTable, effects: Effects, family: str) -> float:
    """The z-value of a joint quantity's ranks, which is positive if the truth ranks high."""
    q = place_of(family, table.columns)
    return 0.0 if q is None else -float(effects.bias_z[q])


def _pooled_in_ranks(table: RankTable, effects: Effects) -> tuple[float, float, float]:
    """The z-values of a bias, a spread and a trend that many parameters share."""
    size = table.num_parameters
    if size < 2 or len(table.ranks) < 4:
        return 0.0, 0.0, 0.0
    scores = normal_scores(table.num_ranks)
    of_truths = scores[table.ranks[: 2**17, :size]]
    bias = max(
        _joint_z(table, effects, "joint_bias"),
        hotelling_z(of_truths),
        abs(mean_z(of_truths).pooled),
    )
    squares = (of_truths - of_truths.mean(0)) ** 2 * len(of_truths) / (len(of_truths) - 1)
    spread = mean_z(scores.var() - squares).pooled
    # Correlated parameters repeat each other's evidence, which weakens the pooled z-value. The
    # Mahalanobis distance allows for correlation, so it may raise that z-value, up to twofold.
    if abs(spread) > 1.5 and _joint_z(table, effects, "correlation") < SUGGESTIVE:
        backing = -_joint_z(table, effects, "mahalanobis") * np.sign(spread)
        spread *= np.clip(backing / abs(spread), 1, 2)
    # A plain bias moves every estimate off the prior's centre, which looks like shrinkage.
    trend = -_joint_z(table, effects, "shrinkage")
    return bias, spread, trend if bias < max(CONVINCING, abs(trend) / 2) else 0.0


def z_values_in_ranks(
    table: RankTable, p_values: Mapping[str, np.ndarray], effects: Effects
) -> FaultZValues:
    """The z-values in the ranks alone, less the side effects of any stronger fault."""
    judged = np.array([column.kind in ("parameter", "user") for column in table.columns])
    judged = judged[: 1 + np.flatnonzero(judged).max(initial=-1)]
    bias, spread, bias_size = (
        part[: len(judged)] * judged for part in (effects.bias_z, effects.spread_z, effects.bias)
    )
    trend, skew = (
        standard_errors(p_value[: len(judged)]) * judged
        for p_value in (2 * np.fmin(p_values["data"], p_values["estimate"]), p_values["skew"])
    )
    # A bias that varies with the data spreads the ranks out, just as too narrow a posterior does.
    trend_explains_spread = 1 - effects.spread[: len(judged)] ** 2 < 2 * trend**2 / len(table.ranks)
    saturated = np.abs(bias_size) > _SATURATING_BIAS
    spread[saturated | ((trend > CONVINCING) & (spread < 0) & trend_explains_spread)] = 0
    pooled = _pooled_in_ranks(table, effects)
    return FaultZValues(
        bias=ZValues(bias, pooled[0]),
        spread=ZValues(spread, 0.0 if saturated.any() else pooled[1]),
        trend=ZValues(trend, pooled[2]),
        skew=ZValues(skew),
        correlation=_joint_z(table, effects, "correlation"),
    )


def _other_faults(z_values: FaultZValues) -> Bool[np.ndarray, " judged"]:
    return (
        np.abs([z_values.bias.each, z_values.spread.each, z_values.trend.each]).max(0) > CONVINCING
    )


def unconfirmed(ranks: FaultZValues, table: RankTable) -> FaultZValues:
    """The z-values to use when there are no residuals.

    Skew and correlation count for less, because any other fault bends the ranks as they do.
    """
    skew = ZValues((ranks.skew.each - 1).clip(0) * ~_other_faults(ranks))
    backed = table.correlation_gap > 0 or ranks.correlation > ranks.strongest_marginal()
    return ranks._replace(skew=skew, correlation=ranks.correlation * backed)


def confirmed(
    ranks: FaultZValues, table: RankTable, effects: Effects, residuals: Residuals, independent: bool
) -> FaultZValues:
    """Keep the parameters' z-values that the residuals confirm. The others have only ranks."""
    size, alone = len(residuals.bias_z.each), unconfirmed(ranks, table)

    def merged(of_ranks: ZValues, each: np.ndarray, pooled: np.ndarray | float) -> ZValues:
        return ZValues(np.concatenate([each, of_ranks.each[size:]]), float(pooled) * (size > 1))

    def both(of_ranks: ZValues, other: ZValues, blind: np.ndarray) -> ZValues:
        each = np.where(blind, other.each, agreed(of_ranks.each[:size], other.each))
        pooled = other.pooled if blind.any() else agreed(of_ranks.pooled, other.pooled)
        return merged(of_ranks, each, pooled)

    trend = residuals.trend_z
    distorted = (trend.each > CONVINCING) | (
        (np.abs(effects.bias[:size]) > _DISTORTING_BIAS)
        & (np.abs(ranks.bias.each[:size]) > CONVINCING)
    )
    z_values = alone._replace(
        bias=both(ranks.bias, residuals.bias_z, np.zeros(size, bool)),
        spread=both(ranks.spread, residuals.spread_z, distorted),
        trend=merged(ranks.trend, trend.each, trend.pooled),
    )
    skew = np.abs(residuals.skew_z.each)
    skew = np.where(_other_faults(z_values)[:size], skew, np.minimum(skew, ranks.skew.each[:size]))
    z_values = z_values._replace(skew=merged(alone.skew, skew, residuals.skew_z.pooled))
    # Any wrong marginal moves the ranks of the correlation quantity too, as do dependent draws.
    in_ranks = ranks.correlation * (independent and z_values.strongest_marginal() < CONVINCING)
    return z_values._replace(correlation=max(in_ranks, residuals.correlation_z))


def with_shared_noise(z_values: FaultZValues, total: int, effective_draws: float) -> FaultZValues:
    """Weaken the z-values for fits that share their random numbers.

    Such fits share one Monte Carlo error, which no N averages out.
    """
    factor = 0.8 / math.sqrt(1 + total / effective_draws)
    bias, spread, skew = (
        ZValues(z.each * factor, z.pooled * factor)
        for z in (z_values.bias, z_values.spread, z_values.skew)
    )
    return FaultZValues(bias, spread, z_values.trend, skew, z_values.correlation * factor)


def only_the_strongest(z_values: FaultZValues) -> FaultZValues:
    """Keep the kind of fault with the largest z-value, and set the others to 0."""
    best = int(np.argmax([*(z.strongest() for z in z_values[:4]), z_values.correlation]))
    nothing = ZValues(np.zeros_like(z_values.bias.each))
    bias, spread, trend, skew = (
        z_of_kind if k == best else nothing for k, z_of_kind in enumerate(z_values[:4])
    )
    return FaultZValues(bias, spread, trend, skew, z_values.correlation * (best == 4))


def beyond_tolerance(
    z_values: FaultZValues, p_values: Mapping[str, np.ndarray], table: RankTable
) -> FaultZValues:
    """Keep only the z-values of those errors that the tests found to exceed the tolerance."""
    size = len(z_values.bias.each)

    def kept(z: ZValues, *tests: str) -> ZValues:
        p_value = np.fmin.reduce([p_values[test][:size] for test in tests if test in p_values])
        exceeds = p_value < 0.01
        return ZValues(z.each * exceeds, z.pooled * (exceeds[: table.num_parameters].mean() > 0.5))

    bias, spread = kept(z_values.bias, "bias"), kept(z_values.spread, "spread")
    return FaultZValues(bias, spread, kept(z_values.trend, "data"), ZValues(np.zeros(size)), 0.0)
