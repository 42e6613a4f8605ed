"""Whether a rejection stands, after all that the broken premises could have done to the ranks."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from sbival.diagnostics.candidates.quantities import Column, place_of
from sbival.diagnostics.contract import Evidence, RankTable
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.directions import oblique
from sbival.diagnostics.premises.contract import Leeway
from sbival.diagnostics.ranks import coverage
from sbival.diagnostics.ranks.uniformity import rank_evidence
from sbival.diagnostics.verdict.combiner import Combined, column_p_values
from sbival.stats.nulls.scores import whole_scores
from sbival.stats.z_values import standard_errors

_MOST_STEPS = 100  # Ranks are moved in at most this many steps, which limits the time.
_COLUMNS_AT_ONCE = 16  # Columns are retested in batches, since the first often settles it.
_POOLED_TESTS = ("estimate", "local", "features", *oblique.TESTS)
"""These compare the candidates with each other."""
_NOT_ON_COUNTS = ("data", *_POOLED_TESTS)  # These cannot be redone from counts of ranks.
_UNPOOLED_FAMILIES = ("tarp", "tarp_data")
"""The joint quantities that are computed from each candidate alone."""
_MEAN_SHARE = 0.2
"""The part of a quantity's level at which its mean rank is tested, beside its other tests."""


def together(leeways: Sequence[Leeway]) -> Leeway:
    """What several broken premises could do at once."""
    spared = [one.spared for one in leeways if one.spared is not None]
    return Leeway(
        missing=sum(one.missing for one in leeways),
        moved=sum(one.moved for one in leeways),
        worth=min(one.worth for one in leeways),
        pooled=any(one.pooled for one in leeways),
        keeps_mean=all(one.keeps_mean or one == Leeway(one.missing) for one in leeways),
        spared=frozenset.intersection(*spared) if spared else None,
    )


def rejection_stands(
    leeway: Leeway,
    evidence: Sequence[Evidence],
    combined: Combined,
    criteria: Criteria,
    part: float = 1.0,
) -> bool:
    """Whether a rejection remains if the doubtful simulations get the most favourable ranks.

    The evidence is that of this `part` of the run's simulations.
    """
    leeway = leeway._replace(moved=part * leeway.moved)
    if leeway._replace(keeps_mean=False, moved=round(leeway.moved)) == Leeway():
        return True
    for piece, adjusted, shares in zip(evidence, combined.adjusted, combined.shares, strict=True):
        blamable = np.array([_is_blamable(column, leeway) for column in piece.columns], bool)
        rejected = np.flatnonzero((adjusted <= criteria.level) & blamable)
        if len(rejected) and piece.table is None:
            return True
        # The clearest come first, since one that stands settles it.
        rejected = rejected[np.argsort(adjusted[rejected], kind="stable")]
        for first in range(0, len(rejected), _COLUMNS_AT_ONCE):
            chosen = rejected[first : first + _COLUMNS_AT_ONCE]
            kindest = _kindest_p_values(piece, chosen, leeway, criteria)
            if (kindest <= criteria.level * shares[chosen]).any():
                return True
    return False


def _is_blamable(column: Column, leeway: Leeway) -> bool:
    """Whether a rejection of this column can count, despite the broken premises."""
    if leeway.spared is not None:
        return column.name in leeway.spared
    return not leeway.pooled or column.kind != "joint" or column.family in _UNPOOLED_FAMILIES


def _kindest_p_values(
    evidence: Evidence, chosen: Int[np.ndarray, " chosen"], leeway: Leeway, criteria: Criteria
) -> Float[np.ndarray, " chosen"]:
    """Each chosen column's p-value, if the doubtful simulations had the ranks that suit it best."""
    table = evidence.table
    assert table is not None
    total, columns = len(table.ranks), [table.columns[q] for q in chosen]
    moved = min(round(leeway.moved), total)
    weight = 1 / (1 + total / leeway.worth)
    on_data = {
        test: _discounted(evidence.p_values[test][chosen], total, leeway.missing + moved, weight)
        for test in evidence.p_values
        # A tolerance is tested on the errors' sizes, which the counts do not hold either.
        if test in _NOT_ON_COUNTS or (criteria.accepted and test != coverage.TEST)
    }
    if leeway.pooled:
        on_data |= {test: np.maximum(on_data[test], 1) for test in _POOLED_TESTS if test in on_data}
    results = []
    for change in (_most_helped, _levelled):
        counts = change(change(table.counts[chosen], -moved), moved + leeway.missing)
        counts = _whole(max(weight, 1 / total) * counts)
        ranks = np.stack([np.repeat(np.arange(table.num_ranks), row) for row in counts], axis=1)
        retested = rank_evidence(RankTable(columns, ranks, table.num_ranks))
        on_counts = {} if criteria.accepted else retested.p_values
        retested = dataclasses.replace(retested, p_values={**on_counts, **on_data})
        results.append(column_p_values(retested))
    kindest = np.max(results, axis=0)
    if leeway.keeps_mean and criteria.stated_tolerance is None:
        by_mean = _mean_rank_p_values(table.ranks[:, chosen], table.num_ranks, leeway.missing)
        kindest = np.minimum(kindest, by_mean / _MEAN_SHARE)
    if (accepted := criteria.accepted_overconfidence) is not None:
        for k in np.flatnonzero(chosen == place_of("hpd", table.columns)):
            # The truths of the lowest density are the ones that count against the coverage.
            below = np.minimum(table.counts[chosen[k]].cumsum(), total - moved)
            counts = np.diff(below + moved + leeway.missing, prepend=0)
            kindest[k] = coverage.overconfidence_p_value(counts, accepted)
    return kindest


def _mean_rank_p_values(
    ranks: Int[np.ndarray, "N Q"], num_ranks: int, missing: int
) -> Float[np.ndarray, " Q"]:
    """A t test that the mean rank is the middle one, which assumes nothing of the ranks' spread."""
    centred = ranks / (num_ranks - 1) - 0.5
    excess = (np.abs(centred.sum(0)) - missing / 2).clip(0)
    return 2 * special.ndtr(-excess / np.sqrt((centred**2).sum(0).clip(1e-9)))


def _unevenness_added(counts: Int[np.ndarray, "Q K"], amount: int) -> Float[np.ndarray, "Q K"]:
    """For each rank, how uneven the counts would be with `amount` more of it.

    The measure is the score tests' chi-square plus the change in Anderson and Darling's statistic.
    """
    num_ranks, total = counts.shape[1], counts.sum(1, keepdims=True) + amount
    below = np.arange(1, num_ranks) / num_ranks
    gaps, weights = counts.cumsum(1)[:, :-1] - total * below, 1 / (below * (1 - below) * num_ranks)
    growth = weights * amount * (2 * gaps + amount)
    cost = np.pad(growth[:, ::-1].cumsum(1)[:, ::-1], [(0, 0), (0, 1)])
    for power in range(1, min(4, num_ranks)):
        scores = whole_scores(num_ranks, power) - whole_scores(num_ranks, power).mean()
        cost += ((counts @ scores)[:, None] + amount * scores) ** 2 / scores.var()
    return cost


def _most_helped(counts: Int[np.ndarray, "Q K"], change: int) -> Int[np.ndarray, "Q K"]:
    """Add or remove `change` ranks, a few at a time, wherever that leaves the counts most even."""
    counts, rows, sign = counts.copy(), np.arange(len(counts)), 1 if change > 0 else -1
    step, left = math.ceil(abs(change) / _MOST_STEPS), np.full(len(counts), abs(change))
    while left.any():
        room = np.full(counts.shape, step) if sign > 0 else counts.clip(max=step)
        best = np.where(room > 0, _unevenness_added(counts, sign * step), np.inf).argmin(1)
        amount = np.minimum(left, room[rows, best])
        counts[rows, best] += sign * amount
        left -= amount
    return counts


def _levelled(counts: Int[np.ndarray, "Q K"], change: int) -> Int[np.ndarray, "Q K"]:
    """Add so many ranks where the counts are lowest, or remove them where they are highest."""
    sign = 1 if change > 0 else -1
    filled = np.sort(sign * counts).cumsum(1) + abs(change)
    level = (filled / np.arange(1, counts.shape[1] + 1)).min(1, keepdims=True)
    return _whole(sign * np.maximum(sign * counts, level))


def _whole(counts: Float[np.ndarray, "Q K"]) -> Int[np.ndarray, "Q K"]:
    """Whole counts with nearly the same ECDF. The margin lets equal totals round alike."""
    return np.diff(np.floor(counts.cumsum(1) + 0.5 + 1e-6), prepend=0).astype(int)


def _discounted(p_values: np.ndarray, total: int, doubtful: int, weight: float) -> np.ndarray:
    """Raise p-values of tests on the data by the most that `doubtful` simulations could explain.

    Each simulation counts with this `weight`. The top share s of products of two standard normals
    has a mean of about 1 - log s.
    """
    share = doubtful / (doubtful + total)
    caused = (doubtful - special.xlogy(doubtful, share)) / math.sqrt(total)
    relaxed = 2 * special.ndtr(-math.sqrt(weight) * (standard_errors(p_values) - caused).clip(0))
    return np.where(np.isnan(p_values), np.nan, relaxed)
