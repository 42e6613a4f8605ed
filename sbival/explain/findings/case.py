"""Gathering all that the rules need to explain one table of ranks."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from sbival.diagnostics.candidates.dependence import HARMFUL_TIME, Dependence, Draws
from sbival.diagnostics.ranks.effects import Effects
from sbival.diagnostics.ranks.table import RankTable
from sbival.explain.findings.residuals import measure_residuals
from sbival.explain.findings.score_signs import (
    ScoreSigns,
    beyond_tolerance,
    without_local_faults,
)
from sbival.explain.findings.signs import (
    Signs,
    confirmed,
    only_the_strongest,
    signs_in_ranks,
    unconfirmed,
    with_shared_noise,
)
from sbival.explain.findings.sizes import Sizes, fault_sizes
from sbival.stats.z_values import CONVINCING, SUGGESTIVE, ZValues, discounted

FINE_MARGINALS = 3.3
"""The marginals are called fine if no sign of a fault in them reaches this z-value."""


class Case(NamedTuple):
    """A table of ranks from a failed run, with the signs of each kind of fault in it.

    Attributes:
        table: The ranks.
        rejected: The columns that a test rejected.
        effects: Bias and spread as the ranks show them.
        sizes: The best estimates of the faults' sizes.
        signs: The z-values of each kind of fault.
        fallback: The strongest sign in the ranks alone, for when `signs` lead to no finding.
        ignoring: The columns whose draws ignore the data.
        dependence: How the draws depend on each other.
        scores: What the score tests propose.
        bend_z: The z-value of a wrong bend or funnel in the residuals.
        outside: By column, the share of draws beyond a hard edge of the prior.
    """

    table: RankTable
    rejected: Bool[np.ndarray, " Q"]
    effects: Effects
    sizes: Sizes
    signs: Signs
    fallback: Signs
    ignoring: Bool[np.ndarray, " Q"]
    dependence: Dependence
    scores: ScoreSigns
    bend_z: float
    outside: Mapping[int, float]


def make_case(
    table: RankTable,
    p_values: Mapping[str, np.ndarray],
    effects: Effects,
    rejected: Bool[np.ndarray, " Q"],
    draws: Draws,
    dependence: Dependence,
    scores: ScoreSigns,
    tolerant: bool,
) -> Case:
    """Gather a case from the rank tests' `p_values`, and the parameters' `draws` in a few fits."""
    residuals = measure_residuals(table, draws, dependence)
    in_ranks = signs_in_ranks(table, p_values, effects)
    signs = alone = unconfirmed(in_ranks, table)
    if residuals is not None:
        signs = confirmed(in_ranks, table, effects, residuals, dependence == Dependence())
    if dependence.pattern in ("shared", "grid"):
        effective_draws = (table.num_ranks - 1) / dependence.time
        signs = with_shared_noise(signs, len(table.ranks), effective_draws)
    if tolerant:
        signs, alone = (beyond_tolerance(own, p_values, table) for own in (signs, alone))
    case = Case(
        table=table,
        rejected=rejected,
        effects=effects,
        sizes=fault_sizes(effects, residuals),
        signs=without_local_faults(signs, scores, table),
        fallback=only_the_strongest(alone),
        ignoring=np.zeros(len(table.columns), bool),
        dependence=dependence,
        scores=scores,
        bend_z=0.0 if residuals is None else residuals.bend_z,
        outside=_outside_prior(table, draws),
    )
    return case._replace(ignoring=_ignoring_data(case))


def _ignoring_data(case: Case) -> Bool[np.ndarray, " Q"]:
    """The parameters whose draws are alike in all fits, although the data tell of them.

    Such draws are right if the data tell nothing, so a test must show that they do.
    """
    ignoring, size, signs = case.ignoring.copy(), case.table.num_parameters, case.signs
    still = unmoved(case.table, case.dependence.time)
    if not still.any():
        return ignoring
    trend = signs.trend.each[:size] * still
    other_faults = signs._replace(
        trend=ZValues(signs.trend.each[:size] * ~still)
    ).strongest_marginal()
    needed = CONVINCING if other_faults > CONVINCING else SUGGESTIVE
    marked = zip(case.table.columns, case.rejected, strict=True)
    rejected = {column.family for column, flag in marked if flag and column.kind != "user"}
    # The Mahalanobis distance does not look at the data, so it passes the prior.
    like_the_prior = other_faults < FINE_MARGINALS and "mahalanobis" not in rejected
    if any(discounted(each, int(still.sum())) > needed for each in trend):
        ignoring[:size] = still if still.all() else still & (trend > SUGGESTIVE)
    elif like_the_prior and rejected & {"log_likelihood", "tarp_data"}:
        ignoring[:size] = still
    informed = [q for q, (z, _) in case.scores.local.items() if q < size and z > needed]
    ignoring[informed] |= (still & _alike_in_sd(case.table))[informed] & (other_faults < CONVINCING)
    return ignoring


def looks_like_prior(table: RankTable) -> bool:
    """Whether every parameter's mean and sd differ between fits by Monte Carlo error alone."""
    return bool(table.num_parameters and (unmoved(table, 1.0) & _alike_in_sd(table)).all())


def _alike_in_sd(table: RankTable) -> Bool[np.ndarray, " D"]:
    """The parameters whose sd differs between fits by Monte Carlo error alone."""
    assert table.moments is not None
    low, high = np.quantile(table.moments.sd[:4096], [0.16, 0.84], axis=0)
    return high - low < 2 * (high + low) / math.sqrt(2 * table.num_ranks)


def _outside_prior(table: RankTable, draws: Draws) -> dict[int, float]:
    """By column, the share of draws beyond a hard edge of the prior."""
    share = beyond_edges(table, draws).sum((0, 1)) / max(1, math.prod(draws.shape[:2]))
    return {int(q): float(share[q]) for q in np.flatnonzero(share)}


def beyond_edges(table: RankTable, draws: Draws) -> Bool[np.ndarray, "fits S D"]:
    """The draws beyond all truths, where many are, and the truths end at a hard edge.

    Right draws lie there once in N times. At a hard edge, the last truths are close together.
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


def unmoved(table: RankTable, time: float) -> Bool[np.ndarray, " D"]:
    """The parameters whose means differ between fits by Monte Carlo error alone."""
    if table.moments is None:
        return np.zeros(0, bool)
    rows = slice(None, None, 1 + len(table.ranks) // 4096)
    mean, sd = (part[rows].astype(float) for part in table.moments[1:3])
    moved = np.median(np.abs(mean - np.median(mean, 0)), 0) / 0.6745
    noise = np.median(sd, 0) * math.sqrt(min(time, HARMFUL_TIME) / (table.num_ranks - 1))
    return (moved <= (1.2 + 5 / math.sqrt(len(mean))) * noise) & (noise > 0)
