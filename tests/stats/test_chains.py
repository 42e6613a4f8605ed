import jax
import numpy as np
import pytest
from numpyro import diagnostics

import sbival
from sbival.stats import chains
from tests import helpers
from tests.helpers import autoregressive


def chain_fits(seed, length, correlation=0.9, total=300):
    _, truth, y = helpers.arrays(seed, total)
    return (
        y[:, None] / 2 + helpers.SD * autoregressive(seed + 1, (total, length, 2), correlation),
        truth,
        y,
    )


def test_ess_and_r_hat_agree_with_numpyro():
    x = autoregressive(0, (4, 3000), 0.8) + np.array([[0], [0], [0], [0.05]])
    info = chains.fit_diagnostics(x.reshape(1, -1), 4, np.ones(1, bool))
    assert info["r_hat"][0] == pytest.approx(diagnostics.split_gelman_rubin(x), rel=1e-5)
    theirs = [
        diagnostics.effective_sample_size(1.0 * (x <= np.quantile(x, q))) for q in (0.1, 0.5, 0.9)
    ]
    assert 0.9 * min(theirs) < info["ess"][0] < 1.1 * max(theirs)


def test_time_matches_the_closed_form_for_the_median():
    lags = np.arange(1, 500)
    exact = 1 + 2 * (2 / np.pi * np.arcsin(0.9**lags)).sum()
    measured = chains.autocorrelation_time(chains.as_chains(autoregressive(0, (16, 5000), 0.9), 1))
    assert 0.95 < measured / exact < 1.2  # The largest of six noisy estimates errs upward.


@pytest.mark.parametrize("shape", [(16, 2, 1, 99), (16, 20, 4, 25), (4, 2, 8, 8), (4, 50, 1, 99)])
def test_independent_draws_look_independent(shape):
    samples = np.random.default_rng(0).normal(size=(100, *shape))
    limit = chains.time_of_independent_draws(samples[0])
    helpers.assert_rate_at_most([chains.autocorrelation_time(s) > limit for s in samples], 0.01)


def test_undeclared_chains_that_are_too_short_to_thin_are_named_as_the_cause():
    draws, truth, y = chain_fits(0, 99, total=1000)
    report = sbival.check(draws, truth, data=y)
    assert (report.verdict, report.diagnosis[0].kind) == ("inconclusive", "autocorrelation")
    assert 12 <= report.diagnosis[0].size <= 40
    assert "thin by" in str(report)


@pytest.mark.slow
def test_declared_chains_are_thinned_and_pass():
    reports = [
        sbival.check(draws, truth, data=y, num_chains=1, level=0.05)
        for draws, truth, y in (chain_fits(2 * seed, 600) for seed in range(100))
    ]
    helpers.assert_rate_at_most([not report.passed for report in reports], 0.05)
    assert 15 <= reports[0].num_draws <= 35
    assert "thinned by" in str(reports[0])
    assert reports[0].run.info["ess"].shape == (300,)


def test_stuck_chains_are_flagged_and_discrete_ones_are_not():
    draws, truth, _ = helpers.arrays(0)
    draws[7, 66:] = draws[7, 66]
    report = sbival.check(draws, truth, num_chains=3)
    assert np.flatnonzero(report.run.info["stuck"]).tolist() == [7]
    assert "stuck in 1 " in str(report)
    assert not chains.fit_diagnostics(np.zeros((3, 40), int), 1, np.ones(3, bool))["stuck"].any()


def test_a_point_estimate_is_too_narrow_and_not_told_to_thin():
    _, truth, y = helpers.arrays(0)
    report = sbival.check(np.repeat(y[:, None] / 2, 99, axis=1), truth)
    assert report.diagnosis[0].kind == "too_narrow"
    assert "point estimate" in str(report)
    assert "thin by" not in str(report)


def test_chains_of_unequal_length_are_refused():
    with pytest.raises(ValueError, match="99 draws do not divide into num_chains = 4"):
        sbival.check(*helpers.arrays(0)[:2], num_chains=4)


def sharp_discrete(values, size=1, seed=0):
    """Draws and truth of parameters that the data all but settle, 1 time in 20 excepted."""
    random = np.random.default_rng(seed)
    candidates = np.repeat(random.choice(values, (300, 1, size)), 100, axis=1)
    candidates[::20] = random.choice(values, candidates[::20].shape)
    return candidates[:, 1:], candidates[:, 0]


@pytest.mark.parametrize(
    "values",
    [[0, 0.5], [-0.1, 0.1, np.pi], [0.5] * 30 + [0.25], np.linspace(0, 1, 50, dtype=np.float32)],
    ids=["halves", "irrational", "rare", "grid"],
)
def test_a_sharp_discrete_parameter_is_neither_stuck_nor_slow(values):
    def seems_slow(seed):
        draws, rows = sharp_discrete(values, seed=seed)[0], np.arange(300)
        sample = chains.first_chains(draws, 3, rows)
        time = chains.autocorrelation_time(sample, chains.discrete_columns(draws, rows))
        return time > chains.time_of_independent_draws(sample)

    # Only one of the measured fits varies, so its noise is sometimes taken for autocorrelation.
    helpers.assert_rate_at_most([seems_slow(seed) for seed in range(60)], 0.06)
    info = chains.fit_diagnostics(sharp_discrete(values)[0], 3, np.ones(300, bool))
    assert not info["stuck"].any()


def test_a_check_does_not_thin_sharp_discrete_parameters():
    draws, truth = sharp_discrete([0, 0.5], size=2)
    # In reverse, all the measured fits are constant, so the result does not rest on the seed.
    report = sbival.check(draws[::-1], truth[::-1], num_chains=3)
    assert (report.fit_summary["stuck_fits"], report.num_draws) == (0, 99)
    assert "hardly differ" not in str(report)


def test_the_pilot_does_not_thin_a_sharp_discrete_parameter():
    simulator = sbival.Simulator(lambda key: 0.5 * jax.random.bernoulli(key), lambda _, x: x)
    chain = sbival.MarkovChain(lambda key, y, thinning: y * np.ones(99))
    assert sbival.simulate(simulator, chain, num_simulations=20).settings["sampler"]["thinning"] < 3


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("start", ["shared", "own"])
def test_stuck_chains_beside_a_discrete_parameter_are_seen(start, every):
    draws = helpers.arrays(0, size=1)[0]
    draws[::every] = 0.3 if start == "shared" else draws[::every, :1]
    both = {"a": draws, "b": sharp_discrete([0, 0.5])[0]}
    stuck = chains.fit_diagnostics(both, 1, np.ones(300, bool))["stuck"]
    np.testing.assert_array_equal(np.flatnonzero(stuck), np.arange(300)[::every])


@pytest.mark.slow
def test_divergences_come_with_a_denominator(tmp_path):
    def reporting(**info):
        return lambda key, y: sbival.Fit(helpers.sampler()(key, y), info)

    samplers = {
        "counted": reporting(divergences=2, transitions=500),
        "none": reporting(divergences=0, transitions=500),
        "bare": reporting(divergences=2),
    }
    reports = sbival.compare(helpers.simulator(), samplers, num_simulations=20)
    assert reports["counted"].fit_summary["transitions"] == 10_000
    reports["counted"].to_html(tmp_path / "page.html")
    for text in (str(reports["counted"]), (tmp_path / "page.html").read_text()):
        assert "40 divergences of 10,000 transitions (0.4%), in 20 of the 20 fits" in text
    assert "No divergences in 10,000 transitions" in str(reports["none"])
    assert "40 divergences beside 1,980 draws" in str(reports["bare"])
    assert "40 of 10,000 transitions" in str(reports)
    assert "40 in 20 fits" in str(reports)
