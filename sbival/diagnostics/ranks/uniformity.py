"""The tests that a quantity's ranks are uniform, and independent of the data."""

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.core.compile.contexts import one_blas_thread
from sbival.core.records import Tolerance
from sbival.diagnostics.contract import Evidence, RankTable
from sbival.stats.nulls import ecdf
from sbival.stats.nulls.scores import normal_scores, score_p_value, whole_scores
from sbival.stats.scaling import Scaling

TEST_WEIGHTS = {
    "ecdf": 0.05,
    "bias": 0.42,
    "spread": 0.17,
    "skew": 0.06,
    "data": 0.04,
    "estimate": 0.04,
    "local": 0.22,
    "features": 0.8,
}
"""How a quantity's part of the level is divided among the tests that apply to it.

The score diagnostic adds the last two. Without a tolerance, a parameter has all but the last.
"""
_RANK_TESTS = ("ecdf", "bias", "spread", "skew", "data", "estimate")
_TERMS_KEPT = 256  # This many simulations are enough to estimate how the tests are correlated.
_FEWEST_FOR_TERMS = 30  # With fewer, that estimate is too noisy to use.
_FEWEST_FOR_REGRESSION = 20  # With fewer, the scores are too far from normal for an F test.
_ROWS_PER_FEATURE = 5  # A short run uses fewer features, to leave residual degrees of freedom.


@one_blas_thread()
def rank_evidence(table: RankTable, tolerance: Tolerance | None = None) -> Evidence:
    """Test uniformity or, given a tolerance, that the errors lie within it."""
    counts = table.counts
    p_values = {test: np.full(len(counts), np.nan) for test in _RANK_TESTS}
    if tolerance is not None:
        assert table.errors is not None
        for test, found in table.errors.p_values_beyond(tolerance.bias, tolerance.spread).items():
            p_values[test][: len(found)] = found
        return Evidence(table.columns, p_values, TEST_WEIGHTS, table)
    p_values["ecdf"] = ecdf.ecdf_p_value(counts)
    for power, test in enumerate(("bias", "spread", "skew")[: table.num_ranks - 1], 1):
        p_values[test] = score_p_value(counts, power)
    if table.moments is not None and len(table.ranks) >= _FEWEST_FOR_REGRESSION:
        num_given = sum(column.kind != "joint" for column in table.columns)
        scores = normal_scores(table.num_ranks)[table.ranks[:, :num_given]]
        scores -= scores.mean(0)
        if table.features is not None and table.features.size:
            p_values["data"][:num_given] = _regression_p_value(scores, table.features)
        estimates = table.moments.pooled_mean
        size = estimates.shape[1]
        p_values["estimate"][:size] = _correlation_p_value(scores[:, :size], estimates)
    terms = {}
    if len(table.ranks) >= _FEWEST_FOR_TERMS and table.num_ranks > 3:
        for power, test in enumerate(("bias", "spread", "skew"), 1):
            whole = whole_scores(table.num_ranks, power).astype(np.float32)
            terms[test] = whole[table.ranks[:_TERMS_KEPT]]
    return Evidence(table.columns, p_values, TEST_WEIGHTS, table, terms=terms)


def _regression_p_value(
    scores: Float[np.ndarray, "N Q"], features: Float[np.ndarray, "N F"]
) -> Float[np.ndarray, " Q"]:
    """The F test of centred scores on the data: it sees a bias that changes sign with the data."""
    total = len(scores)
    used = features[:, : total // _ROWS_PER_FEATURE].astype(np.float64)
    used -= used.mean(0)
    products = used.T @ scores
    explained = (products * np.linalg.solve(used.T @ used, products)).sum(0)
    residual = (np.einsum("nq,nq->q", scores, scores) - explained).clip(1e-9)
    free = used.shape[1], total - used.shape[1] - 1
    ratio = explained.clip(0) / free[0] / (residual / free[1])
    return special.fdtrc(*free, ratio)


def _correlation_p_value(
    scores: Float[np.ndarray, "N D"], estimates: Float[np.ndarray, "N D"]
) -> Float[np.ndarray, " D"]:
    """The same test on each parameter's own estimate: it sees too much or too little shrinkage."""
    squashed = Scaling.of(estimates[:1024]).squash(estimates)
    squashed -= squashed.mean(0)
    pairs = ((scores, squashed), (scores, scores), (squashed, squashed))
    cross, first, second = (np.einsum("nd,nd->d", *pair) for pair in pairs)
    explained = (cross**2 / (first * second).clip(1e-9)).clip(0, 1)
    return special.betainc((len(scores) - 2) / 2, 0.5, 1 - explained)
