import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from tests import helpers
from tests.helpers import firmly

METHODS = ["two_sample", "rank", "geweke"]
RATE = sbival.Simulator(
    lambda key: jax.random.exponential(key, (3,)).sum(),  # Gamma(3), but quick to compile.
    lambda key, rate: jax.random.exponential(key, (2,)) / rate,
    log_likelihood=lambda rate, y: 2 * jnp.log(rate) - rate * y.sum(),
)
SUM = sbival.Simulator(
    lambda key: jax.random.normal(key, (2,)),
    lambda key, theta: theta.sum() + jax.random.normal(key),
    log_likelihood=lambda theta, y: -((y - theta.sum()) ** 2) / 2,
)


def metropolis(hastings):
    def step(key, rate, y):
        move, accept = jax.random.split(key)
        new = rate * jnp.exp(0.5 * jax.random.normal(move))
        gain = (4 + hastings) * jnp.log(new / rate) - (new - rate) * (1 + y.sum())
        return jnp.where(jnp.log(jax.random.uniform(accept)) < gain, new, rate)

    return step


def gibbs(variance):
    def step(key, theta, y):
        pick, draw = jax.random.split(key)
        i = jax.random.randint(pick, (), 0, 2)
        return theta.at[i].set((y - theta[1 - i]) / 2 + variance**0.5 * jax.random.normal(draw))

    return step


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("model", "step"),
    [pytest.param(RATE, metropolis(False), marks=pytest.mark.slow), (SUM, gibbs(0.7))],
)
def test_wrong_kernels_fail(method, model, step):
    report = firmly.check_kernel(model, step, method=method)
    assert report.verdict == "fail"
    with pytest.raises(AssertionError, match="does not keep the posterior"):
        report.assert_passed()


@pytest.mark.parametrize("method", helpers.slow_except(METHODS, "two_sample"))
@pytest.mark.parametrize(
    ("model", "step"),
    [pytest.param(RATE, metropolis(True), marks=pytest.mark.slow), (SUM, gibbs(0.5))],
)
def test_right_kernels_keep_the_level(method, model, step):
    options = {"method": method, "num_simulations": 256, "num_steps": 10, "level": 0.1}
    reports = [sbival.check_kernel(model, step, seed=seed, **options) for seed in range(25)]
    helpers.assert_rate_at_most([not report.passed for report in reports], 0.1)


def test_a_kernel_that_never_moves_or_gives_nan_cannot_pass():
    still = firmly.check_kernel(
        SUM, lambda key, theta, y: theta, method="rank", num_simulations=200
    )
    assert still.verdict == "inconclusive"
    assert "hardly moves theta[0], theta[1]" in still.reason
    broken = firmly.check_kernel(SUM, lambda key, theta, y: theta * jnp.nan, num_simulations=200)
    assert broken.verdict == "inconclusive"
    assert "200 of 200 chains gave NaN" in broken.reason


def test_bad_input():
    with pytest.raises(ValueError, match="choose from"):
        sbival.check_kernel(SUM, gibbs(0.5), method="gelman")
    with pytest.raises(ValueError, match=r"shapes \(\), but the parameters have \(2,\)"):
        sbival.check_kernel(SUM, lambda key, theta, y: y)


def near_sum(seed, count):
    """SUM near the observed value 3, from `count` exact draws."""
    covariance = np.eye(2) - 1 / 3
    draws = np.random.default_rng(seed).multivariate_normal([1, 1], covariance, count)
    return SUM.near(draws, observed=3.0)


def gibbs_on_both(variance):
    def step(key, theta, pair):
        pick, draw = jax.random.split(key)
        i = jax.random.randint(pick, (), 0, 2)
        mean = (pair[0] + pair[1] - 2 * theta[1 - i]) / 3
        return theta.at[i].set(mean + variance**0.5 * jax.random.normal(draw))

    return step


@pytest.mark.parametrize("method", METHODS)
def test_few_posterior_draws_limit_the_chains_and_cannot_pass(method):
    report = firmly.check_kernel(near_sum(0, 60), gibbs_on_both(1 / 3), method=method, num_steps=10)
    assert report.verdict == "inconclusive"
    assert f"allow only {60 if method == 'rank' else 30} chains" in report.reason


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("method", METHODS)
def test_near_keeps_the_level_and_finds_a_wrong_kernel(method):
    options = {"method": method, "num_steps": 10, "level": 0.05}
    reports = [
        sbival.check_kernel(near_sum(seed, 200), gibbs_on_both(1 / 3), seed=seed, **options)
        for seed in range(14)
    ]
    helpers.assert_rate_at_most([not report.passed for report in reports], 0.05)
    reports = [
        sbival.check_kernel(near_sum(seed, 200), gibbs_on_both(1), seed=seed, **options)
        for seed in range(4)
    ]
    helpers.assert_rate_at_least([report.verdict == "fail" for report in reports], 0.99)


def rare(chance):
    return sbival.Simulator(
        lambda key: jax.random.bernoulli(key, chance), lambda key, on: on + jax.random.normal(key)
    )


def redraw(chance):
    def step(key, on, y):
        return jax.random.bernoulli(key, jax.nn.sigmoid(np.log(chance / (1 - chance)) + y - 0.5))

    return step


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("method", METHODS)
def test_a_rare_state_keeps_the_level(method):
    options = {"method": method, "num_simulations": 128, "num_steps": 20, "level": 0.05}
    verdicts = [
        sbival.check_kernel(rare(0.008), redraw(0.008), seed=seed, **options).verdict
        for seed in range(40)
    ]
    helpers.assert_rate_at_most([verdict == "fail" for verdict in verdicts], 0.05)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_a_rare_state_passes_if_right_and_fails_if_too_common(method):
    options = {"method": method, "num_simulations": 20_000, "num_steps": 10}
    assert firmly.check_kernel(rare(0.004), redraw(0.004), **options).passed
    assert firmly.check_kernel(rare(0.004), redraw(0.1), **options).verdict == "fail"


def test_a_quantity_that_is_often_nan_does_not_fail_a_right_kernel():
    quantities = {"log": lambda theta, y: jnp.log(theta[0] + 1.5)}
    report = firmly.check_kernel(
        SUM, gibbs(0.5), method="geweke", num_steps=20, quantities=quantities
    )
    assert report.verdict == "inconclusive"
    assert "NaN" in report.reason


BOX = sbival.Simulator(
    lambda key: jax.random.uniform(key, (2,)),
    lambda key, theta: theta + 0.5 * jax.random.normal(key, (2,)),
)


def folded(key, theta, y):
    """Folding a correlated step at the walls makes it asymmetric, and no term allows for that."""
    move, accept = jax.random.split(key)
    jump = 0.4 * np.linalg.cholesky([[1, 0.9], [0.9, 1]]) @ jax.random.normal(move, (2,))
    new = 1 - abs((theta + jump) % 2 - 1)
    gain = 2 * ((y - theta) ** 2 - (y - new) ** 2).sum()
    return jnp.where(jnp.log(jax.random.uniform(accept)) < gain, new, theta)


@pytest.mark.parametrize("method", helpers.slow_except(METHODS, "rank"))
def test_a_fault_in_the_correlation_alone_fails(method):
    report = firmly.check_kernel(BOX, folded, method=method, num_simulations=640, num_steps=20)
    assert report.verdict == "fail"
    assert all(name in next(iter(report.p_values)) for name in ("theta[0]", "theta[1]"))


def test_a_constant_that_the_kernel_rounds_otherwise_is_no_fault():
    model = sbival.Simulator(lambda key: jnp.array([jax.random.normal(key), 1]), lambda key, _: ())

    def step(key, theta, data):
        return jnp.array([jax.random.normal(key), 1 - 1e-7])

    for method in ("two_sample", "rank"):
        assert firmly.check_kernel(model, step, method=method, num_simulations=128).passed
