"""Gathering all that the rules need to explain one table of ranks."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sbival.diagnostics.candidates.dependence import Dependence, Draws
from sbival.diagnostics.contract import Evidence, RankTable
from sbival.diagnostics.premises.contract import Facts
from sbival.diagnostics.ranks.effects import Effects, alike_in_sd, unmoved
from sbival.diagnostics.ranks.values import Values
from sbival.diagnostics.scores.table import ScoreTable
from sbival.explain.findings.discrete import with_chance
from sbival.explain.findings.fault_z_values import (
    FaultZValues,
    beyond_tolerance,
    confirmed,
    only_the_strongest,
    unconfirmed,
    with_shared_noise,
    z_values_in_ranks,
)
from sbival.explain.findings.faults import Fault
from sbival.explain.findings.residuals import measure_residuals
from sbival.explain.findings.score_faults import ScoreFaults, score_faults, without_local_faults
from sbival.stats.z_values import CONVINCING, SUGGESTIVE, ZValues, discounted

_FOR_SIZES = 0.5
"""The run has failed already, so a varying bias is sized if it shows at this lax level."""
_VAGUE = 4.0
"""Bounds on a spread that lie this factor apart give no size, as happens under very heavy tails."""
FINE_MARGINALS = 3.3
"""The marginals are called fine if no sign of a fault in them reaches this z-value."""


class Sizes(NamedTuple):
    """The model's estimates, in posterior sd. Where a size `is_bound`, the fault may be larger."""

    bias: Float[np.ndarray, " Q"]
    spread: Float[np.ndarray, " Q"]
    trend: Float[np.ndarray, " Q"]
    spread_is_bound: Bool[np.ndarray, " Q"]


def fault_sizes(table: RankTable, effects: Effects, level: float) -> Sizes:
    """Where the model has no size, it is that of the Gaussian fault that gives the same ranks."""
    if table.errors is None:
        unknown = np.full(len(table.columns), np.nan)
        return Sizes(effects.bias, effects.spread, unknown, unknown > 0)
    bias, (spread, narrowest, widest), _ = table.errors.bounds(level)
    trend = table.errors.bounds(_FOR_SIZES).varying[0]
    is_bound = np.isinf(widest) & (narrowest > 1)
    is_vague = (widest > _VAGUE * narrowest) & (narrowest < 1) & (widest > 1)
    return Sizes(
        np.where(is_vague & (bias[1] * bias[2] < 0), effects.bias, bias[0]),
        np.where(is_vague, effects.spread, np.where(is_bound, narrowest, spread)),
        trend,
        is_bound,
    )


class RankAnalysis(NamedTuple):
    """A table of ranks from a failed run, with the evidence for each kind of fault in it.

    Attributes:
        table: The ranks.
        rejected: The columns that a test rejected.
        effects: The signs of a bias and a wrong spread in the ranks.
        sizes: The best estimates of the faults' sizes.
        z_values: The z-values of each kind of fault.
        fallback: The largest z-values in the ranks alone, for when `z_values` lead to no finding.
        ignoring: The columns whose draws ignore the data.
        dependence: How the draws depend on each other.
        scores: What the score tests propose.
        bend_z: The z-value of a wrong bend or funnel in the residuals.
        outside: By column, the share of draws beyond a hard edge of the prior.
        values: Those of the discrete parameters, if there are any.
    """

    table: RankTable
    rejected: Bool[np.ndarray, " Q"]
    effects: Effects
    sizes: Sizes
    z_values: FaultZValues
    fallback: FaultZValues
    ignoring: Bool[np.ndarray, " Q"]
    dependence: Dependence
    scores: ScoreFaults
    bend_z: float
    outside: Mapping[int, float]
    values: Values | None = None

    def told(self, fault: Fault) -> Fault:
        """The fault as it is to be worded: that of a discrete parameter, by its probabilities."""
        places = (r.rows for r in self.scores.regions if r.fault.where == fault.where)
        rows = next(places, None) if fault.where else None
        return with_chance(
            fault, self.values, None if rows is None else self.table.simulations[rows]
        )


def analyse(
    facts: Facts, evidence: Evidence, effects: Effects, rejected: Bool[np.ndarray, " Q"]
) -> RankAnalysis:
    """Analyse the ranks in one piece of evidence. Only the parameters' table has score tests."""
    assert evidence.table is not None
    table, p_values, tolerance = evidence.table, evidence.p_values, facts.outcome.criteria.accepted
    draws, dependence, scores = facts.sampled_draws, facts.dependence, ScoreFaults()
    if table is facts.table and (scored := facts.outcome.details(ScoreTable)):
        scores = score_faults(scored, table, p_values, rejected, tolerance, dependence)
    residuals = measure_residuals(table, draws, dependence)
    in_ranks = z_values_in_ranks(table, p_values, effects)
    z_values = of_ranks_alone = unconfirmed(in_ranks, table)
    if residuals is not None:
        z_values = confirmed(in_ranks, table, effects, residuals, dependence == Dependence())
    if dependence.pattern in ("shared", "grid"):
        effective_draws = (table.num_ranks - 1) / dependence.time
        z_values = with_shared_noise(z_values, len(table.ranks), effective_draws)
    if tolerance is not None:
        z_values, of_ranks_alone = (
            beyond_tolerance(z, p_values, table) for z in (z_values, of_ranks_alone)
        )
    analysis = RankAnalysis(
        table=table,
        rejected=rejected,
        effects=effects,
        sizes=fault_sizes(table, effects, facts.level),
        z_values=without_local_faults(z_values, scores, table),
        fallback=only_the_strongest(of_ranks_alone),
        ignoring=np.zeros(len(table.columns), bool),
        dependence=dependence,
        scores=scores,
        bend_z=0.0 if residuals is None else residuals.bend_z,
        outside=_outside_prior(table, draws),
        values=facts.outcome.details(Values),
    )
    return analysis._replace(ignoring=_ignoring_data(analysis))


def _ignoring_data(analysis: RankAnalysis) -> Bool[np.ndarray, " Q"]:
    """The parameters whose draws are alike in all fits, although the data are informative.

    Such draws are right if the data say nothing about a parameter, so some test must show that the
    data predict its errors.
    """
    size, z_values = analysis.table.num_parameters, analysis.z_values
    ignoring = analysis.ignoring.copy()
    still = unmoved(analysis.table, analysis.dependence.time)
    if not still.any():
        return ignoring
    trend = z_values.trend.each[:size] * still
    other_faults = z_values._replace(
        trend=ZValues(z_values.trend.each[:size] * ~still)
    ).strongest_marginal()
    needed = CONVINCING if other_faults > CONVINCING else SUGGESTIVE
    marked = zip(analysis.table.columns, analysis.rejected, strict=True)
    rejected = {column.built_in for column, flag in marked if flag}
    # Draws from the prior pass the marginal tests and the Mahalanobis one, which ignore the data.
    like_the_prior = other_faults < FINE_MARGINALS and "mahalanobis" not in rejected
    if any(discounted(z, int(still.sum())) > needed for z in trend):
        ignoring[:size] = still if still.all() else still & (trend > SUGGESTIVE)
    elif like_the_prior and rejected & {"log_likelihood", "tarp_data"}:
        ignoring[:size] = still
    informed = [q for q, (z, _) in analysis.scores.local.items() if q < size and z > needed]
    if other_faults < CONVINCING:
        ignoring[informed] |= (still & alike_in_sd(analysis.table))[informed]
    return ignoring


def _outside_prior(table: RankTable, draws: Draws) -> dict[int, float]:
    """By column, the share of draws beyond a hard edge of the prior."""
    share = beyond_edges(table, draws).sum((0, 1)) / max(1, math.prod(draws.shape[:2]))
    return {int(q): float(share[q]) for q in np.flatnonzero(share)}


def beyond_edges(table: RankTable, draws: Draws) -> Bool[np.ndarray, "fits S D"]:
    """Mark the draws that lie beyond a hard edge of the prior, as the truths show it.

    A right draw lies beyond all N truths about once in N times, so far more must do so. And the
    outermost truths must lie close together, as they do at a bound and do not in a tail.
    """
    outside = np.zeros(draws.shape, bool)
    if table.moments is None or len(table.ranks) < 200 or not draws.size:
        return outside
    truths = np.sort(table.moments.truth[:4096].astype(float), axis=0)
    total = len(truths)
    last, usual = max(8, total // 50), truths[-total // 4] - truths[total // 4]
    for edge, inner, sign in ((truths[0], truths[last], -1), (truths[-1], truths[-1 - last], 1)):
        beyond = sign * (draws - edge) > 0
        is_hard = np.abs(edge - inner) <= 3.5 * last / total * usual
        outside |= beyond & is_hard & (beyond.mean((0, 1)) > max(0.005, 6 / total))
    return outside
