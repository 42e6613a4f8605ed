"""Ranking observed data sets by how unusual they are, among prior or posterior predictive ones.

The score is fitted to both together, so the rank is exactly uniform (full conformal prediction).
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import sparse, special, stats

from sbival.core.columns import take_rows
from sbival.core.facts import Padding
from sbival.core.records import Cloud, OddSummary
from sbival.core.types import PyTree
from sbival.diagnostics.data.summaries import Coordinate
from sbival.diagnostics.observed.space import Space, isolation, make_space, sound_rows, whitened

_WEIGHTS = {
    "value": (0.45, 0.1, 0.15, 0.06),
    "statistic": (0.0, 0.04, 0.04, 0.16),
    "embedding": (0.3, 0.15, 0.3, 0.15),
}
"""The weights of: distance from the centre, whitened distance, isolation and single summaries."""
_GROUP_WEIGHTS = np.array([0.35, 0.15, 0.4, 0.1])
"""For several data sets, the weights of: the worst one's score, their mean score, the distance of
their mean from the centre, and that mean's most extreme summary."""
_SUBSETS = (1999, 9999)  # Subsets in the permutation test: for large problems, and for small.
_FEWEST_IN_TAIL = 10  # The exponential tail is fitted to at least this many values.
_MOST_NAMED = 3  # More summaries would not help a reader.
_MOST_SHOWN = 2000  # More points would only slow the plot down.
_SIMULATED_PER_OBSERVED = 1000
"""Observed data sets are scored in pools with this many simulated ones for each, so that they
cannot make each other look usual."""
Replicate = Callable[[int, int], PyTree]
"""replicate(data_set, count) simulates from that one's draws; the leaves are [count, ...]."""
_FIRST_REPLICATES = 499  # Enough to show that most data sets are unremarkable.
_MOST_REPLICATES = 20_000  # This limits the cost at a very small level.
_WORTH_MORE = 0.02  # Only a p-value this low is refined with more replicates.
_FEWEST_REPLICATES = 20  # A rank among fewer finite replicates says too little.


class Ranked(NamedTuple):
    """The observed data sets' ranks.

    Attributes:
        p_value: Of all of them together.
        p_values: Of each alone.
        beyond: Those that are clearly more unusual than every simulated one.
        summaries: The single summaries that are furthest off.
        cloud: For the plot.
    """

    p_value: float
    p_values: Float[np.ndarray, " M"]
    beyond: np.ndarray
    summaries: tuple[OddSummary[Coordinate], ...]
    cloud: Cloud[Coordinate] | None


def rank_observed(
    space: Space, random: np.random.Generator, *, independent: bool = False
) -> Ranked:
    """Rank the observed data sets. Random ties keep the level exact for discrete data too.

    Several data sets that share their parameters are a cluster, and no sample from the simulator.
    Unless they are known to be `independent`, each is therefore ranked without the others, and
    the p-values are joined by Simes's rule, which allows for their positive dependence.
    """
    count, num_observed = space.num_simulated, len(space.values) - space.num_simulated
    if not space.coordinates:
        return Ranked(1.0, np.ones(num_observed), np.zeros(0, int), (), None)
    num_pools = 1 if independent else -(-num_observed // max(1, count // _SIMULATED_PER_OBSERVED))
    p_values, own_scores, leads = np.empty((3, num_observed))
    highest = -np.inf
    for members in np.array_split(np.arange(num_observed), num_pools):
        pool = space if num_pools == 1 else space.only(members)
        singles = np.maximum(surprise(pool.scaled), surprise(-pool.scaled))
        scores = _scores(pool, singles, random)
        p_values[members] = _p_values(scores[count:], scores[:count], random)
        own_scores[members], leads[members] = scores[count:], scores[count:] - scores[:count].max()
        if scores[place := count + scores[count:].argmax()] > highest:
            highest, simulated_scores = scores[place], scores[:count]
            odd = _odd_summaries(space, singles[place], int(members[place - count]))
    scores = np.r_[simulated_scores, own_scores]
    if independent and num_observed > 1:
        p_value = _group_p_value(space, scores, random)
    else:
        p_value = (np.sort(p_values) * num_observed / np.arange(1, num_observed + 1)).min()
    beyond = np.flatnonzero(leads > math.log(num_observed))
    return Ranked(float(p_value), p_values, beyond, odd, _cloud(space, scores, odd))


def surprise(scores: Float[np.ndarray, "n P"]) -> Float[np.ndarray, "n P"]:
    """Minus the log of the share of each column that is at least as large.

    The top few are read off a fitted exponential tail, so a value scores more when further out.
    """
    total = len(scores)
    top = min(max(_FEWEST_IN_TAIL, total // 20), total // 2)
    largest = -np.sort(np.partition(-scores, top, axis=0)[: top + 1], axis=0)
    excess = largest[:-1] - largest[-1]
    unit = np.median(excess, 0) / math.log(2)
    unit = np.where(unit > 1e-6, unit, excess.mean(0).clip(1e-6))
    # Few points give a noisy scale, so it is drawn to what a Gaussian's would be.
    usual = 0.6 * (largest[-1] - np.median(scores, 0)) / max(1, math.log(total / top / 2))
    unit = (top * unit + _FEWEST_IN_TAIL * usual) / (top + _FEWEST_IN_TAIL)
    shares = stats.rankdata(-scores, "max", axis=0) / total
    tail = math.log(total / top) + (scores - largest[-1]) / unit
    return np.where(scores > largest[-1] + 1e-6, tail, -np.log(shares.clip(top / total)))


def _scores(
    space: Space, singles: Float[np.ndarray, "n P"], random: np.random.Generator
) -> Float[np.ndarray, " n"]:
    """A soft maximum of each kind of surprise, less the log of its weight."""
    columns, weights = [], []
    for group, shares in _WEIGHTS.items():
        if (view := space.view(group)).size:
            white = whitened(view)
            radii = (np.linalg.norm(points, axis=1) for points in (view, white))
            apart = isolation(view if group == "statistic" else white, random)
            columns.append(surprise(np.stack([*radii, apart], axis=1)))
            columns.append(singles[:, space.groups == group])
            weights += [*shares[:3], *[shares[3] / view.shape[1] / 2] * view.shape[1]]
    return special.logsumexp(np.hstack(columns), axis=1, b=np.array(weights) / sum(weights))


def _p_values(
    observed: Float[np.ndarray, " M"], others: Float[np.ndarray, " n"], random: np.random.Generator
) -> Float[np.ndarray, " M"]:
    ordered = np.sort(others)
    below, not_above = (ordered.searchsorted(observed + margin) for margin in (-1e-9, 1e-9))
    ahead = len(others) - random.integers(below, not_above, endpoint=True)
    return (1 + ahead) / (1 + len(others))


def _group_p_value(
    space: Space, scores: Float[np.ndarray, " n"], random: np.random.Generator
) -> float:
    """Compare the observed data sets with random subsets of all, which is a permutation test."""
    total, size = len(scores), len(scores) - space.num_simulated
    repeats = _SUBSETS[size * len(space.coordinates) < 10_000]
    drawn = (random.choice(total, size, replace=False) for _ in range(repeats))
    subsets = np.stack([np.arange(total - size, total), *drawn])
    starts = size * np.arange(repeats + 2)
    members = sparse.csr_array(
        (np.full(subsets.size, 1 / size), subsets.ravel(), starts), (repeats + 1, total)
    )
    tame = space.scaled.clip(-4, 4)
    means = members @ ((tame - tame.mean(0)) / tame.std(0).clip(1e-9))
    statistics = [
        scores[subsets].max(1),
        members @ np.log(total / stats.rankdata(-scores)),
        np.linalg.norm(means[:, space.groups != "statistic"], axis=1),
        np.abs(means).max(1),
    ]
    joined = special.logsumexp(surprise(np.stack(statistics, axis=1)), axis=1, b=_GROUP_WEIGHTS)
    return float(_p_values(joined[:1], joined[1:], random)[0])


def _odd_summaries(
    space: Space, singles: Float[np.ndarray, " P"], data_set: int
) -> tuple[OddSummary, ...]:
    """The summaries that are extreme even allowing for their number, without near duplicates."""
    count, found, kept = space.num_simulated, [], list[int]()
    order = np.argsort(-singles)
    order = order[singles[order] > math.log(20 * len(singles))]
    # One odd value upsets many statistics, and is the plainer cause.
    if np.count_nonzero(is_value := space.groups[order] == "value") <= 2:
        order = np.concatenate([order[is_value], order[~is_value]])
    for column in order[: 8 * _MOST_NAMED]:
        low, high = np.quantile(space.values[:count, column], [0.005, 0.995])
        value = space.values[count + data_set, column]
        if low <= value <= high:
            continue
        if not any(_alike(*space.scaled[:count, [column, other]].T) for other in kept):
            kept.append(column)
            numbers = map(float, (value, low, high))
            found.append(OddSummary(space.coordinates[column], data_set, *numbers))
    return tuple(found[:_MOST_NAMED])


def _alike(first: Float[np.ndarray, " n"], second: Float[np.ndarray, " n"]) -> bool:
    covariance = np.cov(first, second)
    return bool(covariance[0, 1] ** 2 > 0.9 * covariance[0, 0] * covariance[1, 1])


def _cloud(space: Space, scores: Float[np.ndarray, " n"], odd: tuple[OddSummary, ...]) -> Cloud:
    """Data of one or two numbers are shown as they are, and others by what is furthest off."""
    count = space.num_simulated
    plain = np.flatnonzero(space.groups == "value")
    if len(plain) > 2 or not len(plain):
        furthest = np.argsort(-np.abs(space.scaled[count + scores[count:].argmax()]))
        if len(embedded := furthest[space.groups[furthest] == "embedding"]):
            furthest = embedded
        named = [space.coordinates.index(summary.name) for summary in odd]
        plain = np.array(list(dict.fromkeys([*named, *furthest[:2]]))[:2])
    shown = slice(0, count, -(-count // _MOST_SHOWN))
    values, coordinates = space.values[:, plain], tuple(space.coordinates[k] for k in plain)
    return Cloud(coordinates, values[shown], values[count:], scores[shown], scores[count:])


class Predicted(NamedTuple):
    """One data set's rank among the `usable` of `total` replicates; None if those are too few."""

    ranked: Ranked | None
    usable: int
    total: int


def rank_among_replicates(
    observed: PyTree,
    replicate: Replicate,
    embedding: Any,
    padding: Padding | None,
    level: float,
    random: np.random.Generator,
) -> list[Predicted]:
    """Rank each data set among replicates from its own draws, making more for a low p-value."""

    def predicted(data_set: int, total: int) -> Predicted:
        data = replicate(data_set, total)
        finite = sound_rows(data, padding)
        if len(finite) < _FEWEST_REPLICATES:
            return Predicted(None, len(finite), total)
        space = make_space(
            take_rows(data, finite), take_rows(observed, [data_set]), embedding, padding
        )
        return Predicted(rank_observed(space, random), len(finite), total)

    enough, results = min(_MOST_REPLICATES, math.ceil(2 / level)), []
    for data_set in range(len(jax.tree.leaves(observed)[0])):
        first = predicted(data_set, _FIRST_REPLICATES)
        is_low = first.ranked is not None and first.ranked.p_value <= _WORTH_MORE
        results.append(predicted(data_set, enough) if is_low and enough > first.total else first)
    return results
