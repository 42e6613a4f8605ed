import numpy as np
import pytest
from scipy import stats
from sklearn.metrics.pairwise import rbf_kernel

import sbival
from sbival.stats import mmd
from tests import helpers
from tests.helpers import assert_rate_at_least, assert_rate_at_most


@pytest.mark.parametrize(("size", "distance"), [(1, 0), (1, 1), (5, 2), (2, 12)])
def test_c2st_is_near_the_best_possible_accuracy_in_any_units(size, distance):
    draws, reference = np.random.default_rng(0).normal(size=(2, 3000, size))
    units = 10.0 ** (3 * np.arange(size) - 5)
    result = sbival.compare_draws(
        (draws + distance / size**0.5 + 1e4) * units, (reference + 1e4) * units
    )
    assert result.c2st == pytest.approx(stats.norm.cdf(distance / 2), abs=0.03)


def test_a_ring_is_told_from_a_gaussian_of_the_same_moments():
    random = np.random.default_rng(0)
    angle = random.uniform(0, 2 * np.pi, 1000)
    ring = random.normal(2**0.5, 0.05, 1000) * np.array([np.cos(angle), np.sin(angle)])
    result = sbival.compare_draws(random.normal(size=(1000, 2)), ring.T)
    assert result.c2st > 0.85 and result.mmd > 0.005 and result.p_value == 0.001


@pytest.mark.parametrize("factor", [1, 1.0001])
def test_draws_from_the_same_random_numbers_are_alike(factor):
    draws = np.random.default_rng(0).normal(size=(2000, 2))
    result = sbival.compare_draws(draws[None], factor * draws)
    assert result.c2st == pytest.approx(0.5, abs=0.04) and result.p_value > 0.9


def test_the_mmd_is_the_unbiased_estimate():
    first, second = np.split(np.random.default_rng(0).normal(size=(700, 3)), [300])
    expected = 0
    for width in mmd.BANDWIDTHS:
        a, b, across = (
            rbf_kernel(*pair, gamma=0.5 / (2 * width) ** 2)
            for pair in ((first, first), (second + 1, second + 1), (first, second + 1))
        )
        within = [own[~np.eye(len(own), dtype=bool)].mean() for own in (a, b)]
        expected += (sum(within) - 2 * across.mean()) / 3
    assert mmd.squared_mmd(first, second + 1, 2.0) == pytest.approx(expected, rel=1e-4)


def p_value(first, second, random):
    order = random.permutation(len(first) + len(second))
    pooled = np.concatenate([first, second])[order].astype(float)
    return mmd.permutation_p_value(pooled, order < len(first), mmd.median_distance(pooled), random)


@pytest.mark.parametrize("law", ["normal", "standard_cauchy", "poisson"])
def test_the_permutation_test_keeps_its_level_and_has_power(law):
    random = np.random.default_rng(0)
    pairs = [np.split(getattr(random, law)(size=(100, 2)), [30]) for _ in range(150)]
    assert_rate_at_most([p_value(a, b, random) <= 0.05 for a, b in pairs], 0.05)
    assert_rate_at_least([p_value(a + 2, b, random) <= 0.05 for a, b in pairs[:20]], 0.9)


def test_unequal_sizes_and_chains_do_not_fake_a_difference():
    draws = np.random.default_rng(1).normal(size=(6000, 2))
    chain = helpers.autoregressive(0, (1, 30_000, 2), 0.95)[0]
    result = sbival.compare_draws(draws, chain)
    assert result.c2st == pytest.approx(0.5, abs=0.06) and len(result.reference) < 1000
    assert "thinned by" in result.notes[0] and "one size" in result.notes[1]


def test_dicts_are_matched_by_name_and_plotted():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 300))
    result = sbival.compare_draws({"$b": b[:, None] + 3, "a": a}, {"a": c, "$b": d})
    assert result.names == ("$b", "a") and "differ from the reference" in str(result)
    figure = result.plot()
    assert [ax.get_xlabel() for ax in figure.axes] == ["", r"\$b", "a"] and figure._repr_png_()
    assert len(result.plot(["a"]).axes) == 1
    with pytest.raises(ValueError, match="choose from"):
        result.plot(["c"])


@pytest.mark.parametrize(
    ("draws", "message"),
    [
        (np.zeros((100, 3)), r"theta \(3,\), but one of the reference is theta \(2,\)"),
        (np.zeros((4, 100, 2)), "Merge any chains"),
        ({"a": np.zeros((100, 2))}, "the same names"),
        (np.full((100, 2), np.nan), "NaN or infinity in 200 values"),
    ],
)
def test_bad_draws_are_refused(draws, message):
    with pytest.raises(ValueError, match=message):
        sbival.compare_draws(draws, np.ones((100, 2)))
