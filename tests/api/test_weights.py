"""Weighted draws and fits of unequal length, from every side that they come in."""

import concurrent.futures
import functools
import pathlib
import shutil

import jax
import numpy as np
import pytest

import sbival
from benchmarks import weights as real
from sbival.stats import chains, resampling
from tests import helpers
from tests.helpers import SD, assert_same, assert_surely_rejected, firmly, simulator

SAMPLES = pathlib.Path(__file__).parents[1] / "io" / "samples"


def log_weights(draws, y):
    """Of draws that are twice too wide."""
    return -3 / 8 * ((draws - y / 2) ** 2).sum(-1) / SD**2


def importance(seed, total=200, num_draws=99):
    draws, truth, y = helpers.arrays(seed, total, spread=2, num_draws=num_draws)
    return draws, truth, y, log_weights(draws, y[:, None])


def in_jax(key, y):
    draws = helpers.sampler(spread=2)(key, y)
    return sbival.Fit(draws, log_weights=log_weights(draws, y))


@sbival.external
def ragged(seed, y):
    random = np.random.default_rng(seed)
    draws = random.normal(y / 2, 2 * SD, (random.integers(30, 40), 2))
    return sbival.Fit(draws, {"seed": seed}, log_weights=log_weights(draws, y))


def test_each_draw_is_picked_as_often_as_its_weight_says_and_never_twice_needlessly():
    random = np.random.default_rng(0)
    weights = random.dirichlet(np.ones(30))
    size = int(1 / weights.max())
    picks = np.array([resampling.at_random(weights, size, random) for _ in range(4000)])
    np.testing.assert_allclose(
        np.bincount(picks.ravel(), minlength=30) / 4000, size * weights, atol=0.035
    )
    assert (np.diff(np.sort(picks)) > 0).all()
    counts = random.integers(0, 5, 30)
    assert_same(
        resampling.evenly(counts / counts.sum(), counts.sum()), np.repeat(range(30), counts)
    )


@pytest.mark.slow
@pytest.mark.study
def test_false_alarms_and_power_with_importance_sampling():
    def fails(seed, power):
        draws, truth, y, logs = importance(seed)
        options = {"data": y, "log_likelihood": helpers.log_likelihood, "level": 0.05}
        return (
            sbival.check(draws, truth, log_weights=power * logs, seed=seed, **options).verdict
            == "fail"
        )

    helpers.assert_rate_at_most([fails(seed, 1) for seed in range(150)], 0.05)
    helpers.assert_rate_at_least([fails(seed, 0.5) for seed in range(20)], 0.9)


@pytest.mark.slow
def test_real_fits_by_dynesty_pass_unless_their_likelihood_is_wrong():
    fits, truth, y = real.nested_fits(0, 60)
    assert firmly.check(fits, truth, data=y, log_likelihood=helpers.log_likelihood).passed
    assert_surely_rejected(sbival.check(*real.nested_fits(0, 60, noise=0.4)[:2]))


def test_every_form_of_the_same_weighted_draws_gives_one_report():
    draws, truth, _, logs = importance(0)
    report = firmly.check(draws, truth, log_weights=logs)
    assert report.passed
    sizes = np.exp(logs).sum(1) ** 2 / np.exp(2 * logs).sum(1)
    np.testing.assert_allclose(report.run.info["effective_size"], sizes)
    assert f"median {np.median(sizes):.0f}, least {sizes.min():.0f}" in str(report)
    assert report.num_draws <= sizes.min() / 2
    others = [
        firmly.check(list(draws), truth, log_weights=list(logs + 500)),
        firmly.check(draws.swapaxes(0, 1), truth, log_weights=logs.T, axes="SND"),
        firmly.check(
            [sbival.Fit(d, log_weights=w) for d, w in zip(draws, logs, strict=True)], truth
        ),
        firmly.check(sbival.Run(truth=truth, data=None, draws=draws), log_weights=logs),
    ]
    assert {other.p_value for other in others} == {report.p_value}
    wrong = sbival.check(draws, truth, log_weights=logs / 4)
    assert_surely_rejected(wrong)
    assert wrong.diagnosis[0].kind == "too_wide"


def test_sorted_fits_of_unequal_length_are_not_cut():
    draws, truth, _ = helpers.arrays(0, size=1)
    fits = [np.sort(own[: 60 + i % 40, 0]) for i, own in enumerate(draws)]
    for form in ({"mu": fits}, [{"mu": own} for own in fits]):
        report = firmly.check(form, {"mu": truth[:, 0]})
        assert (report.verdict, report.num_draws) == ("pass", 60)


def test_whole_number_weights_are_a_chains_repeats():
    draws, truth, _ = helpers.arrays(0, total=150, num_draws=80)
    counts = np.random.default_rng(1).geometric(0.25, (150, 80))
    report = firmly.check(draws, truth, log_weights=np.log(counts))
    assert report.passed
    assert "repeats of Markov chains" in report.notes[0]
    assert "The chains were thinned" in " ".join(report.notes)


def test_bad_weights_fail_their_simulation_and_tiny_fits_stay_in_without_lowering_s():
    draws, truth, _, logs = importance(0)
    usual = sbival.check(draws, truth, log_weights=logs).num_draws
    logs[1, 0], logs[2], logs[3, 5], logs[4, 0], logs[5, 0] = np.nan, -np.inf, np.inf, 50, -np.inf
    draws[5, 0] = draws[6, 0] = np.nan
    report = sbival.check(draws, truth, log_weights=logs)
    messages = {index: failure.message for index, failure in report.failures.items()}
    assert messages == {
        1: "a weight is negative or NaN, or its log is NaN",
        2: "all weights are zero",
        3: "a weight is infinite",
        6: "NaN or infinity in the draws: theta",
    }
    assert report.num_draws >= usual
    assert "They stay in the test: 4." in " ".join(str(report).split())
    logs[::4, 1] = 50
    assert "tiny effective size" in sbival.check(draws, truth, log_weights=logs).diagnosis[0].remedy


def test_slips_are_refused():
    draws, truth, _, logs = importance(0, total=20)
    plain = np.exp(logs) / np.exp(logs).sum(1, keepdims=True)
    for given, words in (
        (logs[:, 1:], "one for each draw"),
        (logs[1:], "19 rows"),
        (plain, "plain"),
    ):
        with pytest.raises(ValueError, match=words):
            sbival.check(draws, truth, log_weights=given)
    with pytest.raises(ValueError, match="Only the number of draws may differ"):
        sbival.check([draws[0], draws[1, :5, :1]], truth[:2])


@pytest.mark.parametrize(
    "sampler", helpers.slow_except([in_jax, ragged], in_jax), ids=["JAX", "external"]
)
def test_samplers_with_weights(sampler, tmp_path):
    report = firmly.validate(simulator(), sampler, num_simulations=150)
    assert report.passed
    helpers.assert_normal(report.run.draws, report.run.data / 2, SD, atol=0.1)
    report.run.save(tmp_path / "run")
    again = firmly.check(sbival.load_run(tmp_path / "run"), log_likelihood=helpers.log_likelihood)
    assert str(again) == str(report)
    assert firmly.validate(simulator(), sampler, num_simulations=150, stop_early=True).passed


def test_a_sampler_that_sometimes_returns_fewer_draws_or_none():
    @sbival.external
    def abc(seed, y):
        count = 0 if y[0] > 3.3 else 25 if y[0] < -3 else 30
        return np.random.default_rng(seed).normal(y / 2, SD, (count, 2))

    report = firmly.validate(
        simulator(), abc, num_simulations=300, stop_early=True, max_failed=0.05
    )
    assert report.passed
    assert_same(report.failed, np.flatnonzero(report.run.data[:, 0] > 3.3))
    assert "no draws" in str(report)


@pytest.mark.parametrize("stored", [False, True])
def test_a_checkpoint_keeps_whole_fits_and_a_pool_of_workers_pads_them(tmp_path, stored):
    if stored:
        shutil.copytree(SAMPLES / "checkpoint-v3", tmp_path, dirs_exist_ok=True)
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        for total in (4, 300):
            run = sbival.simulate(
                simulator(), ragged, num_simulations=total, checkpoint=tmp_path, executor=pool
            )
    resumed = sbival.simulate(simulator(), ragged, num_simulations=300, checkpoint=tmp_path)
    whole = sbival.simulate(simulator(), ragged, num_simulations=300)
    for own in (run, resumed):
        close = functools.partial(np.testing.assert_allclose, atol=1e-5)
        jax.tree.map(close, (own.draws, own.info), (whole.draws, whole.info))


def test_one_weighted_fit_is_compared_as_resampled():
    draws, _, y, logs = importance(0, total=1, num_draws=2000)
    reference = np.random.default_rng(1).normal(y / 2, SD, (400, 2))
    assert sbival.compare_draws(sbival.Fit(draws[0], log_weights=logs[0]), reference).c2st < 0.58


def test_a_reweighted_chain_is_thinned_without_being_declared():
    _, truth, y = helpers.arrays(0, total=400)
    draws = y[:, None] / 2 + 1.2 * SD * helpers.autoregressive(1, (400, 1000, 2), 0.95)
    logs = -((draws - y[:, None] / 2) ** 2).sum(-1) / SD**2 * (1 - 1.2**-2) / 2
    report = firmly.check(draws, truth, data=y, log_weights=logs)
    assert report.passed
    assert 9 <= report.num_draws <= 20


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("lowest", [-4, -0.5, 0])
def test_points_in_the_order_of_their_likelihood_are_no_chain(size, lowest):
    fits = np.random.default_rng(0).uniform(lowest, 4, (16, 500, size))
    ordered = [own[np.argsort(-(own**2).sum(1))] for own in fits]
    assert not chains.move_in_small_steps(ordered)
    assert not chains.move_in_small_steps(list(fits))
    assert chains.move_in_small_steps(list(helpers.autoregressive(0, fits.shape, 0.6)))
