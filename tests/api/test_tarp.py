import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tarp

import sbival
from sbival import tarp_coverage
from tests import helpers


def example(seed, total=200, size=2, **faults):
    draws, truth, _ = helpers.arrays(seed, total, size, **faults)
    return draws, truth, np.random.default_rng([seed, 1]).normal(size=truth.shape)


def textbook(draws, truth, references, order=2):
    distances = np.linalg.norm(draws - references[:, None], order, axis=-1)
    true = np.linalg.norm(truth - references, order, axis=-1)
    return (true <= np.quantile(distances, np.linspace(0, 1, 101), axis=1)).mean(1)


@pytest.mark.parametrize(
    ("size", "metric", "order"),
    [
        (1, "euclidean", 2),
        (3, "manhattan", 1),
        (3, lambda a, b: jnp.abs(a - b).max(), np.inf),
        (50, "euclidean", 2),  # So many dimensions are summed in another way.
    ],
)
def test_coverage_equals_the_textbook(size, metric, order):
    arrays = example(size, size=size, num_draws=20)
    result = tarp_coverage(*arrays, metric=metric)
    np.testing.assert_allclose(result["coverage"], textbook(*arrays, order), atol=1e-12)
    assert result["tarp_error"] == np.abs(result["coverage"] - result["alpha"]).max()


def test_a_metric_may_be_negative():
    arrays = example(0, num_draws=20)
    shifted = tarp_coverage(*arrays, metric=lambda a, b: jnp.abs(a - b).sum() - 2)
    np.testing.assert_allclose(shifted["coverage"], textbook(*arrays, order=1), atol=1e-12)


def test_coverage_with_ties_and_at_a_large_offset():
    draws, truth, references = (np.round(2 * x) for x in example(0, num_draws=21))
    result = tarp_coverage(draws + 1e12, truth + 1e12, references + 1e12)
    np.testing.assert_allclose(result["coverage"], textbook(draws, truth, references), atol=1e-12)


def test_rank_curve_equals_the_tarp_package():
    draws, truth, references = example(0, total=1000, num_draws=9, spread=0.7)
    theirs, _ = tarp.get_tarp_coverage(draws.swapaxes(0, 1), truth, references, num_alpha_bins=10)
    np.testing.assert_allclose(
        tarp_coverage(draws, truth, references)["rank_coverage"], theirs[1:-1]
    )


def test_worked_example():
    right, narrow = (
        [tarp_coverage(*example(s, total=2000, num_draws=100, spread=spread)) for s in range(5)]
        for spread in (1, 0.5)
    )
    assert np.mean([result["tarp_error"] for result in right]) < 0.04
    assert min(result["p_value"] for result in right) > helpers.NO_CHANCE
    assert 0.21 < np.mean([result["tarp_error"] for result in narrow]) < 0.29
    draws, truth, _ = example(0, total=2000, num_draws=100, spread=0.5)
    ranks = sbival.simulation_based_calibration_ranks(draws, truth)
    assert sbival.sbc_uniformity_pvalue(ranks)["bonferroni_min_p_value"] < 1e-50


def test_p_value_keeps_its_level_with_few_draws_and_matches_the_band():
    results = [tarp_coverage(*example(seed, num_draws=5), level=0.1) for seed in range(300)]
    rejected = [result["p_value"] <= 0.1 for result in results]
    helpers.assert_rate_at_most(rejected, 0.1)
    helpers.assert_rate_at_least(rejected, 0.08)
    outside = [
        ((r["rank_coverage"] < r["band_lower"]) | (r["rank_coverage"] > r["band_upper"])).any()
        for r in results
    ]
    assert outside == rejected


@pytest.mark.parametrize("standardize", [False, True])
def test_references_are_scaled_with_the_parameters(standardize):
    draws = np.array([[[1001.0], [1002], [1003], [1004]]])
    result = tarp_coverage(draws, [[1001.5]], [[1002.4]], standardize=standardize)
    assert result["rank_coverage"].tolist() == [0, 0, 1, 1]


def test_standardising_undoes_units():
    arrays = example(0, num_draws=21)
    scaled = tarp_coverage(*(x * [1, 1000] for x in arrays), standardize=True)
    np.testing.assert_allclose(
        scaled["coverage"], tarp_coverage(*arrays, standardize=True)["coverage"]
    )


def test_works_under_jit_and_vmap():
    arrays = [x.astype(np.float32) for x in example(0)]
    mapped = jax.jit(jax.vmap(tarp_coverage))(*(x[None] for x in arrays))
    for name, value in tarp_coverage(*arrays).items():
        np.testing.assert_allclose(mapped[name][0], value, atol=1e-6)


def test_bad_input():
    draws, truth, references = example(0, num_draws=21)
    with pytest.raises(ValueError, match="equals the truth"):
        tarp_coverage(draws, truth, truth.copy())
    with pytest.raises(ValueError, match=r"reference_points has shape \(200, 1\)"):
        tarp_coverage(draws, truth, references[:, :1])
    with pytest.raises(ValueError, match="alphas must lie"):
        tarp_coverage(draws, truth, references, alphas=[95])
    with pytest.raises(ValueError, match="'cosine'"):
        tarp_coverage(draws, truth, references, metric="cosine")
    draws[5, 0, 0] = np.nan
    with pytest.raises(ValueError, match="Simulations 5 have NaN"):
        tarp_coverage(draws, truth, references, standardize=True)
