"""The features' ranks against plain NumPy."""

import numpy as np
import pytest
from scipy import stats

from sbival.diagnostics.candidates.quantities import Column
from sbival.diagnostics.scores.table import list_features
from sbival.stats.feature_ranks import rank_features
from tests.helpers import NO_CHANCE

SIZE, CANDIDATES, TOTAL = 3, 20, 2000
FEATURES = list_features(
    [Column(name, name, "parameter") for name in "abc"], SIZE, np.random.default_rng(0)
)


def ranked(params, tolerance=None):
    random = np.random.default_rng(1)
    position = random.integers(CANDIDATES, size=TOTAL, dtype=np.int32)
    priority = random.random((TOTAL, CANDIDATES), np.float32)
    params = params.astype(np.float32)
    shared = FEATURES.pairs, FEATURES.paired, np.zeros(SIZE, np.float32)
    return rank_features(params, params[..., :0], position, priority, *shared, tolerance), position


def test_ranks_agree_with_numpy():
    params = np.random.default_rng(0).gamma(3, size=(TOTAL, CANDIDATES, SIZE)).cumsum(2)
    found, position = ranked(params)
    z = stats.zscore(params, axis=1)
    a, b = z[..., 0], z[..., 1]
    r = (a * b).mean(1, keepdims=True)
    distance = ((z[:, None] - z[:, :, None]) ** 2).mean(3)
    expected = {
        "given": a,
        "sum": z.sum(2),
        "radius": (z**2).sum(2),
        "neighbours": -np.where(distance > 0, (distance + 0.004) ** -2, 0).sum(2),
        "product": a * b,
        "ring": (a * a - 2 * r * a * b + b * b) / (1 - r * r),
        "bend": (a - r * b) * (b * b - 1) / np.sqrt(1 - r * r),
        "funnel": b * ((a - r * b) ** 2 / (1 - r * r) - 1),
    }
    for kind, values in expected.items():
        rank = (values < values[np.arange(TOTAL), position, None]).sum(1)
        # Values within a few thousandths count as tied.
        agree = rank == np.asarray(found.ranks)[:, FEATURES.kinds == kind][:, 0]
        assert agree.mean() > 0.97, kind
    np.testing.assert_allclose(found.centre, params.mean(1), rtol=1e-4)
    np.testing.assert_allclose(found.sd, params.std(1), rtol=1e-4)


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, shape: random.integers(2, size=shape),
        lambda random, shape: random.random(shape) < 0.03,
        lambda random, shape: 1e30 * random.standard_cauchy(shape),
        lambda random, shape: 1e6 + random.normal(size=(*shape[:2], 1)).repeat(SIZE, 2),
    ],
    ids=["binary", "mostly constant", "huge", "collinear"],
)
def test_every_features_rank_is_uniform_if_the_truth_is_one_more_draw(draw):
    found, _ = ranked(draw(np.random.default_rng(0), (TOTAL, CANDIDATES, SIZE)))
    for kind, ranks in zip(FEATURES.kinds, np.asarray(found.ranks).T, strict=True):
        counts = np.bincount(ranks, minlength=CANDIDATES)
        assert len(counts) == CANDIDATES and stats.chisquare(counts).pvalue > NO_CHANCE, kind


def test_a_larger_tolerance_allows_more_ranks():
    params = np.random.default_rng(0).normal(size=(TOTAL, CANDIDATES, SIZE))
    small, large = (ranked(params, np.full(2, size, np.float32))[0] for size in (0.05, 0.3))
    assert (small.least <= small.ranks).all() and (small.ranks <= small.greatest).all()
    widths = [(bounds.greatest - bounds.least)[:, :SIZE].mean() for bounds in (small, large)]
    assert 0 < widths[0] < widths[1] / 3
