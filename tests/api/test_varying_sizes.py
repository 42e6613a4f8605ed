"""Data sets of varying size, in each way of giving them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from benchmarks.rounds import sets
from tests import helpers
from tests.helpers import firmly


def nan_padded(data, width=110):
    return np.array([np.pad(y, (0, width - len(y)), constant_values=np.nan) for y in data])


def with_mask(data):
    padded = nan_padded(data)
    return {"data": np.nan_to_num(padded, nan=-99), "mask": ~np.isnan(padded)}


SPELLINGS = {
    "list": list,
    "NaN": nan_padded,
    "masked array": lambda data: np.ma.masked_invalid(nan_padded(data)),
    "mask": with_mask,
    "list of dicts": lambda data: [{"data": y} for y in data],
}


def exact(key, y):
    count = jnp.isfinite(y).sum() + 1
    return jnp.nansum(y) / count + jax.random.normal(key, (99,)) / count**0.5


@pytest.mark.parametrize(
    ("fault", "verdict"), [("right", "pass"), ("reads the first 20 trials", "fail")]
)
def test_every_spelling_gives_the_same_verdict(fault, verdict):
    draws, theta, data = sets(0, fault)
    reports = [firmly.check(draws, theta, data=spell(data)) for spell in SPELLINGS.values()]
    assert {(report.verdict, report.p_value, len(report.failures)) for report in reports} == {
        (verdict, reports[0].p_value, 0)
    }


def test_the_size_is_a_coordinate():
    draws, theta, data = sets(0, "overconfident under 15 trials", 2000)
    region = firmly.check(draws, theta, data=data).regions[0]
    assert region.text.startswith("Where the size of data is at most")
    assert 10 <= max(len(data[k]) for k in region.simulations) <= 25


@pytest.mark.parametrize("spelling", ["list", "NaN", "mask"])
def test_a_simulation_that_broke_is_still_a_failure(spelling):
    draws, theta, data = sets(0)
    data[3][2], data[5][:], data[7][-1] = np.nan, np.nan, np.inf
    given = SPELLINGS[spelling](data)
    if spelling == "mask":
        given = {"data": nan_padded(data), "mask": with_mask(list(map(np.ones_like, data)))["mask"]}
    assert firmly.check(draws, theta, data=given).failed.tolist() == [3, 5, 7]


def test_a_few_series_that_end_in_nan_have_broken_off():
    draws, truth, y = helpers.arrays(0, size=4)
    y[:20, 2:] = np.nan
    report = firmly.check(draws, truth, data=y)
    assert len(report.failed) == 20 and any("end in NaN" in note for note in report.notes)


def few_sizes(total=300):
    random = np.random.default_rng(0)
    theta = random.normal(size=total).astype(np.float32)
    return theta, [random.normal(own, size=random.choice([3, 8, 20])).astype("f4") for own in theta]


def test_functions_get_listed_data_sets_at_their_own_size():
    theta, data = few_sizes()

    def traced(key, y):
        return y.sum() / (len(y) + 1) + jax.random.normal(key, (99,)) / (len(y) + 1) ** 0.5

    stored = sbival.from_simulations(theta, data, log_likelihood=helpers.log_likelihood)
    options = {"quantities": {"gap": lambda theta, y: theta - y[-1]}, "embedding": jnp.median}
    report = firmly.validate(stored, traced, **options)
    padded = sbival.simulate(sbival.from_simulations(theta, nan_padded(data)), exact)
    assert report.passed and not report.failures and "log_likelihood" in report.quantities
    np.testing.assert_allclose(report.run.draws, padded.draws, atol=1e-5)

    @sbival.external
    def external(seed, y):
        assert y.dtype == np.int64
        return sbival.Fit(np.random.default_rng(seed).normal(size=9), {"size": len(y)})

    counts = sbival.from_simulations(theta, [y.astype(int) for y in data])
    run = sbival.simulate(counts, external, reject=lambda y: len(y) == 8)
    sizes = np.array(list(map(len, data)))
    np.testing.assert_array_equal(run.info["size"], np.where(sizes == 8, 0, sizes))


def test_trials_may_have_axes_and_sets_may_be_empty(tmp_path):
    random = np.random.default_rng(0)
    theta, sizes = random.normal(size=(300, 2)), random.integers(0, 9, 300)
    data = [random.normal(own, size=(size, 2)) for own, size in zip(theta, sizes, strict=True)]
    count = sizes[:, None] + 1
    draws = random.normal([y.sum(0) for y in data] / count, count**-0.5, (99, 300, 2)).swapaxes(
        0, 1
    )
    report = firmly.check(draws, theta, data=data)
    assert report.passed and not report.failures
    report.run.save(tmp_path / "run.npz")
    assert firmly.check(sbival.load_run(tmp_path / "run.npz")).p_value == report.p_value
    with pytest.raises(ValueError, match="Only their first axis"):
        sbival.check(draws, theta, data=[y.T for y in data] + [np.zeros((3, 1))])


@pytest.mark.parametrize("spelling", ["list", "NaN", "mask"])
def test_observed_data_may_have_any_size(spelling):
    draws, theta, data = sets(0, "overconfident under 15 trials", 1500)
    spell, random = SPELLINGS[spelling], np.random.default_rng(1)
    report = firmly.check(draws, theta, data=spell(data))
    usual, short, long = (random.normal(0.3, size=size) for size in (70, 7, 400))
    answer = sbival.check_observed(report, spell([usual, short]), level=1e-4)
    assert answer.local.p_values[0] > 1e-4 > answer.local.p_values[1]
    alone = {"data": long, "mask": np.ones(400, bool)} if spelling == "mask" else long
    assert sbival.check_observed(report, alone).typicality.verdict == "fail"
    usual[3] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity"):
        sbival.check_observed(
            report, {"data": usual, "mask": usual != 0} if spelling == "mask" else usual
        )


def test_a_correction_takes_data_of_any_size(tmp_path):
    draws, theta, data = sets(0, "takes every set to have 40", 1000)
    sbival.recalibrate(sbival.check(draws, theta, data=data)).save(tmp_path / "correction.npz")
    correction, short = (
        sbival.load_correction(tmp_path / "correction.npz"),
        np.argmin(list(map(len, data))),
    )
    corrected = correction(draws[short], data[short])
    assert corrected.std() == pytest.approx(6**-0.5, rel=0.3)
    np.testing.assert_allclose(correction(draws[short], nan_padded(data)[short]), corrected)
