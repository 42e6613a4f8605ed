"""The p-values of a kernel's test functions, and of the joint features made from its states."""

import functools
from collections.abc import Callable, Iterator
from typing import Literal

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import special, stats

from sbival.core.columns import as_columns
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.types import PyTree
from sbival.diagnostics.candidates.quantities import Column, scalar_names
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.kernel.features import Factors, Family, joint_families, normal_scores
from sbival.diagnostics.ranks.uniformity import rank_evidence
from sbival.diagnostics.verdict.combiner import column_p_values, holm
from sbival.stats.nulls.ecdf import rank_counts
from sbival.stats.nulls.scores import score_p_value

Method = Literal["two_sample", "rank", "geweke"]

_JOINT_SHARE = 0.25
"""The joint features' part of the level. It costs the test functions under 0.1 in z."""
_FOLDED_SHARE = 0.3
"""Of a test function's part under "rank", for its distance from the median of all chains."""
_MOST_STATES = 11
"""Of a chain, for the joint features. Ranks among more would cost time and add little."""
_ROUNDING_STEPS = 8
"""Values that are this few floats apart differ only by rounding."""


@one_blas_thread()
def kernel_p_values(
    method: Method,
    chain: PyTree,
    reference: PyTree,
    parameters: list[str],
    data: Factors,
    random: np.random.Generator,
) -> dict[str, float]:
    """Adjusted p-values, the worst first. A family of joint features is named after its worst.

    Args:
        method: How the chains were run.
        chain: The test functions along each chain, with leaves [N, kept, ...]. Unless the method
            is "rank", the last state comes first.
        reference: Those of the truth for "rank", and otherwise of an independent draw: [N, ...].
        parameters: The scalars among them that are parameters.
        data: Summaries of the reference's data and, unless it shares them, of the last state's.
        random: Breaks ties.
    """
    names = scalar_names(reference)
    first, later = as_columns(reference, 1, float).T, as_columns(chain, 2, float).transpose(2, 0, 1)
    states = np.concatenate([first[..., None], later], axis=2)
    # The tests see only the order of the values, in which NaN comes last.
    states[np.isnan(states)] = np.inf
    resolution = _ROUNDING_STEPS * np.finfo(np.result_type(*jax.tree.leaves(reference))).eps
    for values in states:
        _tie_rounded(values, resolution, by_chain=method == "rank")
    places = np.flatnonzero(np.isin(names, parameters))
    params = states[places]
    test: Callable[[np.ndarray], np.ndarray]
    if method == "rank":
        marginal = _uniform_ranks(states, names, random)
        params, position = _shuffled(params, random)
        test = functools.partial(_unbiased_ranks, position=position)
    else:
        marginal = np.array([_same_law(values, method) for values in states])
        params, test = params[..., :2], _equal_means
    factors = Factors([names[q] for q in places], params)
    joint = list(_worst_features(joint_families(factors, data), test, random))

    weights = np.array([weight for _, _, weight in joint])
    marginal_shares = np.full(len(names), (1 - _JOINT_SHARE) / len(names))
    shares = np.r_[marginal_shares, _JOINT_SHARE * weights / weights.sum()]
    p_values = np.r_[marginal, [p_value for _, p_value, _ in joint]]
    names += [name for name, _, _ in joint]
    adjusted = holm(p_values, shares / shares.sum())
    return {names[q]: float(adjusted[q]) for q in np.argsort(p_values / shares, kind="stable")}


def _worst_features(
    families: list[Family], test: Callable[[np.ndarray], np.ndarray], random: np.random.Generator
) -> Iterator[tuple[str, float, float]]:
    """Each family's worst feature, its p-value with Bonferroni's factor, and its weight."""
    for family in families:
        tested: list[tuple[float, str]] = []
        for batch in family.products(random):
            tested += zip(test(batch.values), batch.names, strict=True)
        if tested:
            p_value, name = min(tested)
            yield name, len(tested) * p_value, family.weight


@np.errstate(invalid="ignore")
def _tie_rounded(values: Float[np.ndarray, "N K"], resolution: float, *, by_chain: bool) -> None:
    """Make values equal, in place, that differ only by rounding.

    The prior and the kernel may round a constant differently, such as a correlation matrix's
    diagonal. Within a chain, a rejected move may also come back rounded from another scale.
    """
    if not by_chain:
        if np.ptp(values) < resolution * abs(values).min():
            values[:] = values.min()
        return
    order = values.argsort(1)
    ordered = np.take_along_axis(values, order, 1)
    tied = np.diff(ordered, prepend=-np.inf) < resolution * abs(ordered)
    first = np.maximum.accumulate(np.where(tied, 0, np.arange(values.shape[1])), axis=1)
    np.put_along_axis(values, order, np.take_along_axis(ordered, first, 1), 1)


def _shuffled(
    states: Float[np.ndarray, "Q N K"], random: np.random.Generator
) -> tuple[Float[np.ndarray, "Q N some"], Int[np.ndarray, " N"]]:
    """Shuffle the truth, the first state, among a few others of its chain. Also say where it is."""
    total, count = states.shape[1:]
    others = random.permuted(np.tile(np.arange(1, count), (total, 1)), axis=1)
    picked = random.permuted(np.pad(others[:, : _MOST_STATES - 1], ((0, 0), (1, 0))), axis=1)
    return np.take_along_axis(states, picked[None], 2), picked.argmin(1)


def _unbiased_ranks(
    values: Float[np.ndarray, "F N K"], position: Int[np.ndarray, " N"]
) -> Float[np.ndarray, " F"]:
    """Whether the truth ranks too high or too low. The states' random order breaks their ties."""
    truth = np.take_along_axis(values, position[None, :, None], 2)
    earlier = np.arange(values.shape[2]) < position[:, None]
    below = (values < truth) | ((values == truth) & earlier)
    return score_p_value(rank_counts(below.sum(2).T, values.shape[2]), 1)


def _uniform_ranks(
    states: Float[np.ndarray, "Q N K"], names: list[str], random: np.random.Generator
) -> Float[np.ndarray, " Q"]:
    """Test the truth's rank in its chain. That needs a uniform position, and no independence.

    A slow chain that drifts outward has ranks that cancel between the two tails, so the distance
    from the median is ranked too.
    """

    def table(values: np.ndarray) -> RankTable:
        below, tied = ((order(values, values[..., :1])).sum(2) for order in (np.less, np.equal))
        columns = [Column(name, name, "parameter") for name in names]
        return RankTable(columns, (below + random.integers(tied)).T, values.shape[2])

    plain = column_p_values(rank_evidence(table(states)))
    finite = states.clip(-1e300, 1e300)
    folded = score_p_value(table(abs(finite - np.median(finite, (1, 2), keepdims=True))).counts, 1)
    return np.minimum(plain / (1 - _FOLDED_SHARE), folded / _FOLDED_SHARE)


def _same_law(values: Float[np.ndarray, "N K"], method: Method) -> float:
    """Compare the first column, of independent draws, with the others.

    Both methods compare the means of the normal scores and of their squares. "two_sample" has one
    state of each chain, and so can add Kolmogorov and Smirnov's test.
    """
    scores = normal_scores(values[None])
    means = 2 * _equal_means(np.concatenate([scores, scores**2])).min()
    return means if method == "geweke" else 2 * min(means, stats.ks_2samp(*values.T).pvalue)


def _equal_means(scores: Float[np.ndarray, "F N K"]) -> Float[np.ndarray, " F"]:
    """Two-sided p-values that the first state, an independent draw, has the mean of the others.

    The chains are independent and start in equilibrium, so the scatter of their means is the
    long-run variance, with no spectral estimate. A t test fails on a rare state: independent draws
    that happen to miss it show no variance. So the variance is at least what all the states
    together imply, and the largest gap is taken off the sum, as a continuity correction.
    """
    means = scores[..., 1:].mean(2, dtype=float)
    gaps = means - scores[..., 0]
    pooled = gaps.shape[1] * (means.var(1) + scores.var((1, 2)))
    variance = np.maximum((gaps**2).sum(1), pooled).clip(1e-300)
    excess = abs(gaps.sum(1)) - abs(gaps).max(1)
    return np.where(excess > 1e-9, 2 * special.ndtr(-excess / np.sqrt(variance)), 1.0)
