"""A distribution whose `sample` does not follow its `log_prob` is named, and no other."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.contrib.control_flow import scan

import sbival
from tests.helpers import assert_surely_rejected, firmly


def custom(draw, density, support=dist.constraints.real):
    class Custom(dist.Distribution):
        pytree_data_fields = ("theta",)

        def __init__(self, theta):
            self.theta = theta
            super().__init__(jnp.shape(theta))

        def sample(self, key, sample_shape=()):
            return draw(key, self.theta, sample_shape + self.batch_shape)

        def log_prob(self, value):
            return density(value, self.theta)

    Custom.support = support
    return Custom


def normal(key, scale, shape):
    return scale * jax.random.normal(key, shape)


def normal_density(x, scale):
    return -((x / scale) ** 2) / 2 - jnp.log(scale)


def geometric(key, rate, shape):
    return (jax.random.exponential(key, shape) / rate).astype(int)


def geometric_density(k, rate):
    return jnp.log(-jnp.expm1(-rate)) - rate * k


COUNTS = dist.constraints.nonnegative_integer
TooWide = custom(lambda *given: 1.2 * normal(*given), normal_density)
RIGHT = {
    "up to a constant": custom(normal, normal_density),
    "counts": custom(geometric, geometric_density, COUNTS),
    "transformed": lambda s: dist.TransformedDistribution(
        dist.Normal(0, s), dist.transforms.ExpTransform()
    ),
    "circular": lambda s: dist.VonMises(0, s),
    "ordered vector": lambda s: dist.TransformedDistribution(
        dist.Normal(0, s).expand([3]), dist.transforms.OrderedTransform()
    ),
}
WRONG = {
    "too wide": (TooWide, "does not follow its log_prob"),
    "other tails": (custom(lambda k, s, n: s * jax.random.t(k, 5, n), normal_density), "log_prob"),
    "no normaliser": (custom(normal, lambda x, s: -((x / s) ** 2) / 2), "normalising term"),
    "counts from 1": (custom(lambda *a: 1 + geometric(*a), geometric_density, COUNTS), "shape"),
    "outside": (custom(normal, normal_density, dist.constraints.positive), "not finite"),
    "in a mixture": (
        lambda s: dist.MixtureGeneral(
            dist.Categorical(np.array([0.1, 0.9])), [dist.Normal(), TooWide(s)]
        ),
        "follow",
    ),
}


def simulator(make):
    def model():
        own = make(sample("theta", dist.LogNormal(0, 0.3)))
        sample("y", own, obs=own.support.feasible_like(jnp.zeros(own.shape())))

    return sbival.from_numpyro(model)


@pytest.mark.slow
@pytest.mark.parametrize("name", RIGHT)
def test_right_distributions_are_not_named(name):
    assert simulator(RIGHT[name]).details.faults == ()


@pytest.mark.slow
@pytest.mark.parametrize("name", WRONG)
def test_wrong_ones_are(name):
    make, words = WRONG[name]
    with pytest.warns(UserWarning, match=f"site 'y'.*{words}"):
        simulator(make)


@pytest.mark.slow
def test_the_verdict_blames_the_distribution_and_not_the_sampler():
    twice_as_wide = custom(lambda *given: 2 * normal(*given), normal_density)

    def model(y):
        scan(
            lambda _, now: (
                0.0,
                sample("y", dist.Normal(sample("x", twice_as_wide(1.0))), obs=now),
            ),
            0.0,
            y,
        )

    with pytest.warns(UserWarning, match="site 'x', Custom"):
        wide = sbival.from_numpyro(model, np.zeros(2))

    def exact(key, data):
        return {"x": data["y"] / 2 + 0.5**0.5 * jax.random.normal(key, (99, 2))}

    report = sbival.validate(wide, exact, num_simulations=300)
    assert_surely_rejected(report)
    assert report.verdict == "inconclusive"
    assert "the fault is in the model" in report.reason
    assert "site 'x', Custom, has a sample method" in report.diagnosis[0].remedy


def test_a_faulty_distribution_does_not_excuse_a_parameter_that_is_apart_from_it():
    def model():
        sample("z", dist.Normal(sample("apart", dist.Normal())), obs=0.0)
        sample("y", TooWide(jnp.exp(sample("log_sd", dist.Normal(0, 0.01)))), obs=0.0)

    with pytest.warns(UserWarning, match="site 'y'"):
        wide = sbival.from_numpyro(model)
    assert set(wide.details.faulty_sites) == {"y", "log_sd"}

    def exact(key, data):
        noise = jax.random.normal(key, (2, 99))
        return {"apart": data["z"] / 2 + 0.5**0.5 * noise[0], "log_sd": 0.01 * noise[1]}

    run = sbival.simulate(wide, exact, num_simulations=300)

    def verdict(name, shift):
        draws = run.draws | {name: run.draws[name] + shift}
        return firmly.check(dataclasses.replace(run, draws=draws)).verdict

    assert verdict("apart", 0) == verdict("log_sd", 0.01) == "inconclusive"
    assert verdict("apart", 0.5**0.5) == "fail"
