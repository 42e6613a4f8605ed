"""`check_observed` with a sampler, which simulates anew around the observed posterior."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import sbival
from sbival.simulation.nearby import draw_nearby
from tests import helpers
from tests.helpers import NO_CHANCE

NOISE, OBSERVED = 0.05, np.array([0.6, -0.4], np.float32)
SD = NOISE / np.hypot(1, NOISE)
SIMULATOR = sbival.Simulator(
    lambda key: jax.random.normal(key, (2,)),
    lambda key, theta: theta + NOISE * jax.random.normal(key, (2,)),
)


def sampler(key, x):
    """It is biased by 0.6 sd in a patch around `OBSERVED` that holds 2% of the prior's data."""
    bias = jnp.where(((x - OBSERVED) ** 2).sum() < 0.23**2, jnp.array([0.6, 0]), 0)
    return x / (1 + NOISE**2) + SD * (bias + jax.random.normal(key, (99, 2)))


@functools.cache
def run():
    return sbival.simulate(SIMULATOR, sampler, num_simulations=400)


def closely(observed, **options):
    return sbival.check_observed(run(), observed, simulator=SIMULATOR, sampler=sampler, **options)


def test_a_fault_in_a_small_patch_is_found_and_measured():
    assert sbival.check_observed(run(), OBSERVED, level=1e-4).local.verdict != "fail"
    answer = closely(OBSERVED)
    assert answer.local.p_value < NO_CHANCE and answer.local.diagnosis[0].kind == "bias"
    assert answer.local.errors["theta[0]"].bias == pytest.approx(0.6, abs=0.2)
    assert answer.num_fresh == answer.local.fresh.num_simulations == 1000
    assert answer.local.distance < 0.1 and "1,000 fresh ones" in str(answer)


@pytest.mark.slow
def test_each_data_set_gets_its_own_budget_and_a_tolerance_can_be_proved():
    answer = closely([-OBSERVED, OBSERVED], num_simulations=400, level=1e-4)
    assert answer.local.p_values[0] > 1e-4 > answer.local.p_values[1] and answer.num_fresh == 400
    proved = closely(-OBSERVED, tolerance=0.2)
    assert proved.passed and proved.num_fresh == 3000
    assert closely(OBSERVED, tolerance=0.1, num_simulations=1000).verdict == "fail"


@pytest.mark.slow
@pytest.mark.study
def test_false_alarms_are_within_the_level():
    observed = np.random.default_rng(0).normal(-1, 0.3, (40, 2))
    answers = (closely(x, num_simulations=200, level=0.1, seed=k) for k, x in enumerate(observed))
    helpers.assert_rate_at_most([answer.local.verdict == "fail" for answer in answers], 0.04)


@pytest.mark.parametrize("sd", [0.3, 1e-3])
def test_kept_truths_follow_the_prior_times_the_window(sd):
    """A narrow posterior is seldom hit, so its window is widened until there are enough."""
    random = np.random.default_rng(0)
    batches = (random.normal(size=(5000, 2)) for _ in range(20))
    nearby = draw_nearby(batches, random.normal(0.5, sd, (2000, 2)), 2000, random)
    window = nearby.window
    whitener = window.whitener / window.sd[:, None]
    precision = window.steepness * whitener @ whitener.T
    covariance = np.linalg.inv(np.eye(2) + precision)
    mean = covariance @ precision @ window.centre
    z = np.linalg.solve(np.linalg.cholesky(covariance), (nearby.truths - mean).T)
    assert stats.kstest(z.ravel(), "norm").pvalue > NO_CHANCE
    assert (nearby.reach > 10) == (sd < 0.01)


@pytest.mark.slow
def test_external_code_and_data_of_varying_size():
    def likelihood(seed, theta):
        random = np.random.default_rng(seed)
        return np.where(
            np.arange(12) < random.integers(4, 13), random.normal(theta, size=12), np.nan
        )

    def prior(seed):
        return np.random.default_rng(seed).normal()

    @sbival.external
    def narrow(seed, y):
        count = len(y) + 1
        return np.random.default_rng(seed).normal(y.sum() / count, 0.5 / count**0.5, 99)

    theta = np.array([prior(k) for k in range(200)])
    data = [y[~np.isnan(y)] for y in map(likelihood, range(1000, 1200), theta)]
    first = sbival.simulate(sbival.from_simulations(theta, data), narrow)
    simulator = sbival.Simulator(sbival.external(prior), sbival.external(likelihood))
    options = {"simulator": simulator, "sampler": narrow, "num_simulations": 400}
    answer = sbival.check_observed(first, data[0], **options)
    assert answer.local.verdict == "fail" and not answer.local.fresh.failures
    assert answer.local.errors["theta"].spread == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"sampler": sampler}, "give simulator="),
        ({"num_simulations": 500}, "take sampler="),
        ({"sampler": sampler, "simulator": lambda theta: theta}, "draws of the prior"),
    ],
)
def test_what_is_missing_is_named(options, words):
    with pytest.raises(TypeError, match=words):
        sbival.check_observed(run(), OBSERVED, **options)


@pytest.mark.slow
def test_a_numpyro_model_with_a_deterministic_site():
    def model(y=None):
        mu = numpyro.sample("mu", dist.Normal())
        numpyro.sample("y", dist.Normal(numpyro.deterministic("twice", 2 * mu), 0.3), obs=y)

    simulator = sbival.from_numpyro(model, y=0.0)
    nuts = simulator.nuts(num_warmup=100, thinning=4)
    first = sbival.simulate(simulator, nuts, num_simulations=100)
    options = {"simulator": simulator, "sampler": nuts, "num_simulations": 200, "level": 1e-4}
    answer = sbival.check_observed(first, {"y": 1.0}, **options)
    assert answer.passed and abs(answer.local.fresh.truth["mu"].mean() - 0.47) < 0.1
