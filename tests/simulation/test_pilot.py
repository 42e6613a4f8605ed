import jax
import jax.numpy as jnp
import pytest

import sbival
from tests import helpers
from tests.helpers import SD, firmly, simulator


def autoregressive(key, y, thinning, num_draws=99, correlation=0.95):
    """A chain in equilibrium, whose median's indicator has an autocorrelation time of 27 steps."""
    kept = correlation**thinning

    def step(state, noise):
        state = kept * state + jnp.sqrt(1 - kept**2) * noise
        return state, state

    noise = jax.random.normal(key, (num_draws + 1, 2))
    return y / 2 + SD * jax.lax.scan(step, noise[0], noise[1:])[1]


@pytest.mark.slow
def test_the_pilot_thins_enough_with_one_compilation_and_says_so():
    traces = []
    chain = sbival.MarkovChain(lambda *args: traces.append(1) or autoregressive(*args))
    reports = [sbival.validate(simulator(), chain, seed=s, level=0.05) for s in range(14)]
    helpers.assert_rate_at_most([not report.passed for report in reports], 0.05)
    assert len(traces) == len(reports)
    chosen = [report.run.settings["sampler"]["thinning"] for report in reports]
    assert 35 <= min(chosen) <= max(chosen) <= 120
    assert f"chose to thin by {chosen[0]}" in " ".join(reports[0].notes)
    assert reports[0].fit_summary["median_ess"] > 60


def test_the_cap_is_stated():
    report = sbival.validate(simulator(), sbival.MarkovChain(autoregressive, max_thinning=2))
    needed = report.run.facts.thinning_needed
    assert f"That is the cap; the chains need {needed} or more." in report.run.notes[0]
    assert " ".join(report.notes).count("Raise max_thinning") == 1
    assert (report.verdict, report.diagnosis[0].kind) == ("inconclusive", "autocorrelation")


@pytest.mark.slow
def test_a_fit_of_fixed_length_is_thinned_afterwards():
    def fit(key, y):
        chains = jax.vmap(lambda key: autoregressive(key, y, 1, 1000))(jax.random.split(key))
        return sbival.Fit(chains.reshape(-1, 2), num_chains=2)

    report = firmly.validate(simulator(), fit, num_simulations=1000)
    assert report.passed
    assert report.run.num_draws == 2000
    assert 24 <= report.num_draws <= 50


def test_bad_arguments():
    with pytest.raises(ValueError, match="thinning must be at least 1"):
        sbival.MarkovChain(autoregressive, thinning=0)
    with pytest.raises(ValueError, match="do not divide"):
        sbival.simulate(simulator(), sbival.MarkovChain(autoregressive, num_chains=2))
