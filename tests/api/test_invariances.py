"""A verdict's error rate depends on the posterior, and on nothing else."""

import dataclasses
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import sbival
from tests import helpers
from tests.helpers import LOW_LEVEL, firmly

LEVEL = 0.05
FAULTS = {"right": {}, "biased": {"bias": [0, 0.45]}, "narrow": {"spread": [0.65, 1]}}


def by_rows(key):
    return lambda *arrays: [array[np.argsort(key(*arrays), kind="stable")] for array in arrays]


def in_units(scale, offset=0.0, dtype=float):
    return lambda *arrays: [(offset + scale * array).astype(dtype) for array in arrays]


CHANGES = {
    "rows by truth": by_rows(lambda draws, truth, y: truth[:, 0]),
    "rows by data": by_rows(lambda draws, truth, y: -np.abs(y).sum(1)),
    "rows by rank": by_rows(lambda draws, truth, y: (draws < truth[:, None]).sum((1, 2))),
    "parameters reversed": lambda draws, truth, y: (draws[..., ::-1], truth[:, ::-1], y),
    "draws sorted": lambda d, truth, y: (np.take_along_axis(d, d[..., :1].argsort(1), 1), truth, y),
    "tiny units": in_units(1e-60),
    "huge units": in_units(1e60),
    "mixed units": in_units(np.array([1e-12, -1e9])),
    "offset": in_units(1, 1e9),
    "float32": in_units(1, dtype=np.float32),
    "tiny float32": in_units(1e-25, dtype=np.float32),
    "huge float32": in_units(1e25, dtype=np.float32),
    "offset float32": in_units(1, 1e4, np.float32),
    "float16": in_units(1, dtype=np.float16),
    "bfloat16": in_units(1, dtype=jnp.bfloat16),
    "big-endian": in_units(1, dtype=">f8"),
    "complex data": lambda draws, truth, y: (draws, truth, y[:, 0] + 1j * y[:, 1]),
}


def failed(arrays, seed, level=LEVEL):
    draws, truth, y = arrays
    report = sbival.check(draws, truth, data=y, seed=seed, level=level)
    assert report.verdict != "inconclusive"
    return report.verdict == "fail"


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_error_rates_survive_a_change_that_keeps_the_posterior(change):
    right = [failed(change(*helpers.arrays(seed)), seed, LOW_LEVEL) for seed in range(3)]
    helpers.assert_rate_at_most(right, LOW_LEVEL)
    for fault in ("biased", "narrow"):
        assert failed(change(*helpers.arrays(0, **FAULTS[fault])), 0, LOW_LEVEL)


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize(
    "name",
    [
        "rows by truth",
        "rows by data",
        "rows by rank",
        "draws sorted",
        "float16",
        "bfloat16",
        "offset float32",
    ],
)
def test_sorting_and_ties_keep_the_exact_level(name):
    """These changes could raise the rate of false alarms without giving tiny p-values."""
    right = [failed(CHANGES[name](*helpers.arrays(seed)), seed) for seed in range(20)]
    helpers.assert_rate_at_most(right, LEVEL)


def weak_data(seed, total=500):
    random = np.random.default_rng(seed)
    truth = np.sort(random.normal(size=total))
    y = random.normal(truth, 3)
    return random.normal(y[:, None] / 10, 0.9**0.5, (total, 99)), truth, y


@pytest.mark.slow
def test_rows_sorted_by_the_truth_fail_at_the_level():
    helpers.assert_rate_at_most([failed(weak_data(seed), seed) for seed in range(40)], LEVEL)


def test_a_run_that_was_sorted_after_it_was_simulated_is_shuffled_too():
    run = sbival.simulate(helpers.simulator(), helpers.sampler(), num_simulations=500)

    def verdict(seed):
        draws, truth, y = weak_data(seed)
        changed = dataclasses.replace(run, draws=draws, truth=truth, data=y, log_likelihood=None)
        return sbival.check(changed, level=LEVEL).verdict

    helpers.assert_rate_at_most([verdict(seed) == "fail" for seed in range(14)], LEVEL)


def test_results_come_back_in_the_order_of_the_rows():
    draws, truth, y = weak_data(0, 200)
    draws[17, 3] = np.nan
    report = firmly.check(draws, truth, data=y, learn=True)
    kept = np.delete(np.arange(200), 17)
    assert report.failed.tolist() == [17]
    np.testing.assert_array_equal(report.ranks["theta"], (draws < truth[:, None]).sum(1)[kept])
    np.testing.assert_array_equal(report.estimates["theta"].truth, truth[kept])
    learned = report.to_pandas()["learned"].dropna()
    np.testing.assert_array_equal(learned.index, report.held_out)
    assert 0.3 < (report.held_out < 100).mean() < 0.7
    assert report.passed


@pytest.mark.slow
@pytest.mark.study
def test_a_wrong_correlation_is_found_as_often_wherever_its_parameters_stand():
    def found(seed, pair):
        draws, truth, y = helpers.arrays(seed, total=200, size=129, num_draws=19)
        noise = draws - y[:, None] / 2
        draws[..., pair[0]] += noise[..., pair[1]] - noise[..., pair[0]]
        return sbival.check(draws, truth, seed=seed).quantities["correlation"].rejected

    for pair in ((0, 1), (127, 128)):  # Both are among the 128 examined 98% of the time.
        helpers.assert_rate_at_least([found(seed, pair) for seed in range(8)], 0.98)


@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_arrays_dicts_and_files_get_one_p_value(fault, tmp_path):
    draws, truth, y = helpers.arrays(0, total=500, **fault)

    def named(array):
        return {"a": array[..., 0], "b": array[..., 1]}

    for name, array in {"draws": draws, "truth": truth, "y": y}.items():
        np.save(tmp_path / f"{name}.npy", array)
    rows = {"simulation": np.arange(500).repeat(99)} | named(draws.reshape(-1, 2))
    pd.DataFrame(rows).to_csv(tmp_path / "draws.csv", index=False)
    pd.DataFrame(named(truth)).to_csv(tmp_path / "truth.csv", index=False)
    runs = [
        sbival.read_draws(
            tmp_path / f"draws.{kind}", tmp_path / f"truth.{kind}", data=tmp_path / "y.npy"
        )
        for kind in ("npy", "csv")
    ]
    runs[0].save(tmp_path / "run")
    reports = [
        sbival.check(named(draws), named(truth), data={"y": y}),
        sbival.check(draws.tolist(), truth.tolist(), data=y.tolist()),
        sbival.check(draws.swapaxes(0, 1), truth, data=y, axes="SND"),
        *map(sbival.check, [*runs, sbival.load_run(tmp_path / "run")]),
    ]
    first = firmly.check(draws, truth, data=y)
    assert first.passed == (not fault)
    assert [report.p_value for report in reports] == pytest.approx(
        [first.p_value] * 6, rel=1e-6, abs=0
    )


@pytest.mark.parametrize("spread", [1.0, 0.7])
def test_neither_the_width_nor_earlier_runs_change_the_ranks(spread):
    def ranks(**options):
        sampler = helpers.sampler(spread=spread)
        report = firmly.validate(helpers.simulator(), sampler, num_simulations=300, **options)
        assert report.passed == (spread == 1)
        return report.ranks["theta[0]"]

    first = ranks()
    with jax.enable_x64(True):
        firmly.validate(helpers.simulator(), helpers.sampler(bias=2.0), num_simulations=300)
    for options in ({}, {"batch_size": 1}, {"batch_size": 7}, {"keep_draws": False}):
        np.testing.assert_array_equal(ranks(**options), first)


@pytest.mark.parametrize("on_host", [False, True])
def test_complex_data_are_seen_whole(on_host, tmp_path):
    def likelihood(key, theta):
        if on_host:
            return 1j * np.random.default_rng(key).normal(theta, 0.1)
        return 1j * (theta + 0.1 * jax.random.normal(key))

    def exact(key, y):
        return y.imag / 1.01 + 101**-0.5 * jax.random.normal(key, (99,))

    model = sbival.Simulator(
        jax.random.normal, sbival.external(likelihood) if on_host else likelihood
    )
    assert firmly.validate(model, exact, num_simulations=200).passed
    report = firmly.validate(
        model, lambda key, y: jax.random.normal(key, (99,)), num_simulations=200
    )
    assert report.diagnosis[0].kind == "ignores_data"
    run = report.run
    run.save(tmp_path / "run")
    assert firmly.check(sbival.load_run(tmp_path / "run")).verdict == "fail"
    assert firmly.check(run.draws, run.truth, data=run.data).verdict == "fail"
    np.savez(file := tmp_path / "all.npz", draws=run.draws, truth=run.truth, data=run.data)
    read = sbival.read_draws(f"{file}:draws", f"{file}:truth", data=f"{file}:data")
    assert firmly.check(read).verdict == "fail"


def test_complex_parameters_draws_and_quantities_are_refused():
    model, sampler = helpers.simulator(), helpers.sampler()
    turned = sbival.Simulator(lambda key: 1j * model.prior(key), model.likelihood)
    draws, truth, _ = helpers.arrays(0)
    for call in (
        lambda: sbival.validate(turned, sampler),
        lambda: sbival.validate(model, lambda key, y: 1j * sampler(key, y)),
        lambda: sbival.validate(model, sampler, quantities={"z": lambda theta, y: 1j * theta}),
        lambda: sbival.check(1j * draws, 1j * truth),
        lambda: sbival.check_kernel(turned, lambda key, theta, y: theta),
    ):
        with pytest.raises(TypeError, match="real and imaginary parts"):
            call()


@pytest.mark.parametrize("unit", [1e-8, 1.0])
def test_data_that_span_many_orders_of_magnitude_are_not_absurd(unit):
    def exact(key, y):
        return jnp.log(y / unit) * 64 / 65 + (64 / 65) ** 0.5 * jax.random.normal(key, (99,))

    model = sbival.Simulator(
        lambda key: 8 * jax.random.normal(key),
        lambda key, theta: unit * jnp.exp(theta + jax.random.normal(key)),
    )
    report = firmly.validate(model, exact)
    assert report.passed
    assert not report.failures


def observed_context(key, y):
    """Draws that tell which settings they were traced under."""
    seen = [
        jax.default_matmul_precision.value == "bfloat16",
        jax.default_device.value is not None,
        not jax.threefry_partitionable.value,
    ]
    return sbival.Fit(helpers.sampler()(key, y), {"seen": jnp.array(seen)})


def observed_on_host(seed, y):
    return observed_context(jax.random.key(seed), y)


@pytest.mark.parametrize("sampler", [observed_context, sbival.external(observed_on_host)])
@pytest.mark.parametrize("remote", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.both_jax
def test_jax_contexts_reach_threads_and_workers(sampler, remote):
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        jax.default_matmul_precision("bfloat16"),
        jax.default_device(jax.devices()[0]),
        jax.threefry_partitionable(False),
    ):
        options = {"executor": pool} if remote else {}
        run = sbival.simulate(helpers.simulator(), sampler, num_simulations=4, **options)
    assert run.info["seen"].all()


@pytest.mark.slow
def test_strict_modes_judge_the_users_code_and_not_ours():
    def sampler(key, y):
        return y[None] / 2 + helpers.SD * jax.random.normal(key, (99, 2))

    with (
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
        jax.debug_nans(True),
    ):
        report = firmly.validate(helpers.simulator(), sampler, num_simulations=100, learn=True)
        assert report.passed
        with pytest.raises(ValueError, match="rank_promotion"):
            firmly.validate(helpers.simulator(), helpers.sampler())
