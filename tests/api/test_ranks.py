import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import sbival
from sbival import sbc_rank_histogram, sbc_uniformity_pvalue
from sbival import simulation_based_calibration_ranks as ranks_of
from tests import helpers


def by_numpy(draws, truth):
    return (draws < truth[:, None]).sum(1) + (draws == truth[:, None]).sum(1) / 2


@pytest.mark.parametrize(
    ("num_draws", "dtype"),
    list(enumerate([np.int32, np.float32, float, np.int64, bool, np.uint8, np.float16, ">f8"], 1)),
)
def test_ranks_equal_numpy_for_any_type_and_number_of_draws(num_draws, dtype):
    pooled = np.random.default_rng(0).integers(0, 4, (5, num_draws + 1, 3)).astype(dtype)
    draws, truth = pooled[:, 1:], pooled[:, 0]
    ranks = ranks_of(draws, truth)
    np.testing.assert_array_equal(np.asarray(ranks), by_numpy(draws, truth))
    assert ranks.num_draws == ranks["num_draws"] == num_draws
    randomised = np.asarray(ranks_of(draws, truth, key=0))
    assert (np.abs(randomised - ranks.values) <= (draws == truth[:, None]).sum(1) / 2).all()


@pytest.mark.parametrize("num_draws", [256, 2051])
def test_many_draws_of_many_parameters_keep_their_ties_and_nans(num_draws):
    pooled = np.random.default_rng(0).integers(0, 3, (5, num_draws + 1, 9)).astype(np.float32)
    draws, truth = pooled[:, 1:], pooled[:, 0]
    np.testing.assert_array_equal(ranks_of(draws, truth).values, by_numpy(draws, truth))
    draws[1, 0, 6] = draws[3, -1, 0] = np.nan
    with pytest.raises(ValueError, match="Simulations 1, 3 have NaN"):
        ranks_of(draws, truth)


def test_ties():
    draws, truth = np.zeros((2000, 3, 1)), np.zeros((2000, 1))
    assert (np.asarray(ranks_of(draws, truth)) == 1.5).all()
    counts = np.bincount(np.asarray(ranks_of(draws, truth, key=jax.random.key(0)))[:, 0])
    assert len(counts) == 4
    assert stats.chisquare(counts).pvalue > helpers.NO_CHANCE
    assert sbival.check(np.zeros((300, 99, 2)), np.zeros((300, 2))).verdict != "fail"


def test_a_float64_memory_map_keeps_its_precision_and_stays_on_disk(tmp_path):
    draws, truth, _ = helpers.arrays(0, total=20_001, size=4)
    np.save(tmp_path / "draws.npy", 1e9 + draws)
    mapped = np.load(tmp_path / "draws.npy", mmap_mode="r")
    ranks_of(mapped, 1e9 + truth)
    tracemalloc.start()
    ranks = ranks_of(mapped, 1e9 + truth)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(ranks.values, by_numpy(mapped, 1e9 + truth))
    assert peak < mapped.nbytes / 4
    assert jnp.zeros(1).dtype == np.float32


def test_everything_works_under_jit_and_vmap():
    draws, truth, _ = (x.astype(np.float32) for x in helpers.arrays(0, 200, num_draws=9))

    def pipeline(draws, truth, key):
        ranks = ranks_of(draws, truth, key=key)
        return ranks, sbc_rank_histogram(ranks)["counts"], sbc_uniformity_pvalue(ranks)["p_values"]

    keys = jax.random.split(jax.random.key(0))
    batched = jax.jit(jax.vmap(pipeline))(np.stack([draws] * 2), np.stack([truth] * 2), keys)
    for mapped, alone in zip(batched, pipeline(draws, truth, keys[1]), strict=True):
        np.testing.assert_allclose(np.asarray(mapped)[1], np.asarray(alone), rtol=1e-5)
    closed_over = jax.jit(lambda key: ranks_of(draws, truth, key=key))(keys[1])
    np.testing.assert_array_equal(closed_over.values, batched[0].values[1])


def test_nan_is_never_a_rank():
    draws, truth, _ = helpers.arrays(0, 100)
    draws[3, 5, 0] = truth[40, 1] = np.nan
    with pytest.raises(ValueError, match="Simulations 3, 40 have NaN"):
        ranks_of(draws, truth)
    assert np.argwhere(np.isnan(jax.jit(ranks_of)(draws, truth).values)).tolist() == [
        [3, 0],
        [40, 1],
    ]
    tested = jax.jit(lambda *arrays: sbc_uniformity_pvalue(ranks_of(*arrays, key=0)))(draws, truth)
    assert np.isnan(tested["bonferroni_min_p_value"])


def test_unequal_bins():
    ranks = np.repeat(np.arange(10), 100)
    histogram = sbc_rank_histogram(ranks, n_bins=4, num_draws=9)
    assert histogram["expected"].tolist() == [200, 300, 200, 300]
    assert histogram["counts"].tolist() == [[200, 300, 200, 300]]
    assert histogram["bin_edges"].tolist() == [0, 2, 5, 7, 10]
    assert sbc_uniformity_pvalue(ranks, n_bins=4, num_draws=9)["chi2"] == 0


def test_half_ranks_go_down():
    assert sbc_rank_histogram([0.5, 1.5, 2], n_bins=3, num_draws=2)["counts"].tolist() == [
        [1, 1, 1]
    ]


@pytest.mark.parametrize(("total", "bins"), [(500, 100), (499, 50), (100, 20), (12, 2)])
def test_chi_square_equals_scipy_with_the_most_bins_that_expect_five(total, bins):
    ranks = np.random.default_rng(total).integers(100, size=(total, 3))
    result = sbc_uniformity_pvalue(ranks, num_draws=99)
    counts = np.stack([np.histogram(column, bins, (0, 100))[0] for column in ranks.T])
    expected = stats.chisquare(counts, axis=1)
    assert (result["n_bins"], result["dof"]) == (bins, bins - 1)
    np.testing.assert_allclose([result["chi2"], result["p_values"]], expected)
    assert result["bonferroni_min_p_value"] == pytest.approx(min(1, 3 * expected.pvalue.min()))


def test_the_number_of_draws_is_never_guessed():
    assert sbc_rank_histogram([0, 1, 1, 0], num_draws=99)["bin_edges"][-1] == 100
    with pytest.warns(UserWarning, match="expects only 2"):
        assert sbc_uniformity_pvalue([0, 1, 1, 0], num_draws=99)["chi2"] == 4
    with pytest.raises(ValueError, match="needs num_draws"):
        sbc_rank_histogram([0, 1, 1, 0])


@pytest.mark.parametrize("bad", [100, -1, np.nan, 0.3])
def test_impossible_ranks_are_refused(bad):
    with pytest.raises(ValueError, match="from 0 to num_draws = 99"):
        sbc_rank_histogram([0, bad], num_draws=99)


@pytest.mark.parametrize(
    ("draws", "truth", "message"),
    [
        ((7, 5, 2), (5, 2), r"\(7, 5, 2\).*\(5, 2\).*transpose\(draws, \(1, 0, 2\)\)"),
        ((5, 2, 7), (5, 2), r"transpose\(draws, \(0, 2, 1\)\)"),
        ((5, 7, 2), (5, 1), "were expected"),
        ((5, 7, 2), (5,), "were expected"),
        ((5, 0, 2), (5, 2), "empty"),
    ],
)
@pytest.mark.parametrize("function", [ranks_of, sbival.check])
def test_wrong_axes_are_refused(function, draws, truth, message):
    with pytest.raises(ValueError, match=message):
        function(np.zeros(draws), np.zeros(truth))
