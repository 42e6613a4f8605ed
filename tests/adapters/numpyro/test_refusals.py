"""Models that cannot be simulated: the error names the site, and following its advice works."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers, plate, sample

import sbival

UNIT = dist.Normal(0, 1)
Y = np.array([0.5, -1, 2, 1])
GAPS = np.array([0.5, np.nan, 2, 1])
RING = np.roll(np.eye(4), 1, 0) + np.roll(np.eye(4), -1, 0)


def under(handler, name="bad", **options):
    def site(mu, y):
        with handler():
            return sample(name, dist.Normal(mu, 1), **options)

    return site


def seen(mean, y, **options):
    sample("bad", dist.Normal(mean, 1), obs=y, **options)


def imputing(prior):
    return lambda mu, y: seen(mu, jnp.asarray(GAPS).at[1].set(sample("guess", prior)))


def feeding(prior):
    return lambda mu, y: sample("y", dist.Normal(sample("bad", prior).sum()), obs=y)


def censored_by_hand(mu, y):
    cut = sample("cut", dist.Bernoulli(1 - dist.Normal(mu).cdf(1.0)), obs=jnp.array([0, 1]))
    sample("bad", dist.TruncatedNormal(mu, high=1.0).mask(cut == 0), obs=jnp.zeros(2))


class Unsampleable(dist.Distribution):
    support = dist.constraints.real

    def log_prob(self, value):
        return -(value**2) / 2


class Sampleable(Unsampleable):
    def sample(self, key, sample_shape=()):
        return jax.random.normal(key, sample_shape)


# The refused site, words of the error, and the site as the error's advice has it.
QUICK = {
    "factor": (
        lambda mu, y: numpyro.factor("bad", -(mu**2) / 2),
        "is a factor.*an observed site",
        lambda mu, y: seen(mu, 0.0),
    ),
    "scale": (
        under(lambda: handlers.scale(scale=2.0), obs=1.0),
        "is scaled.*Remove the scale",
        lambda mu, y: seen(mu, 1.0),
    ),
    "subsample": (
        under(lambda: plate("bad", 10, subsample_size=3), "x"),
        "subsample_size=None",
        under(lambda: plate("bad", 10, subsample_size=None), "x"),
    ),
    "column": (
        under(lambda: plate("n", 3), obs=np.zeros((3, 1))),
        r"\(3, 1\).*\(3,\).*Reshape",
        under(lambda: plate("n", 3), obs=np.zeros(3)),
    ),
    "censored": (
        lambda mu, y: sample("bad", dist.RightCensoredDistribution(dist.Normal(mu), True), obs=1.0),
        "is censored.*Bernoulli",
        censored_by_hand,
    ),
    "latent observed": (
        lambda mu, y: seen(0, y - mu),
        "depends on a latent site. Move that",
        lambda mu, y: seen(mu, y),
    ),
    "latent mask": (
        lambda mu, y: sample("bad", UNIT.mask(mu > 0), obs=1.0),
        "mask that depends on a latent site.*jnp.where",
        lambda mu, y: seen(jnp.where(mu > 0, 0, 1), 1.0),
    ),
    "no sample method": (
        lambda *_: sample("bad", Unsampleable()),
        "no sample method",
        lambda *_: sample("bad", Sampleable()),
    ),
    "data in a prior": (
        lambda mu, y: sample("y", dist.Normal(sample("bad", dist.Normal(y.mean()))), obs=y),
        "not generative. Compute the numbers in the prior of 'bad' outside",
        lambda mu, y: sample("y", dist.Normal(sample("bad", dist.Normal(0.625))), obs=y),
    ),
}
SLOW = {
    "improper": (
        feeding(dist.ImproperUniform(dist.constraints.real, (), ())),
        "proper prior",
        feeding(UNIT),
    ),
    "masked latent that matters": (
        feeding(UNIT.expand([2]).mask(np.array([True, False]))),
        "shape the distribution at 'y'.*out of the mask",
        feeding(UNIT.expand([2])),
    ),
    "imputed with two priors": (imputing(UNIT), r"add .mask\(False\)", imputing(UNIT.mask(False))),
    "imputed in a narrower support": (
        imputing(dist.HalfNormal().mask(False)),
        "narrower support.*the same support",
        imputing(dist.ImproperUniform(dist.constraints.real, (), ())),
    ),
    "centred on the data's mean": (
        lambda mu, y: seen(mu + y.mean(), y),
        "not generative. If that is a statistic",
        lambda mu, y: seen(mu + 0.625, y),
    ),
    "neighbours on both sides": (
        lambda mu, y: seen(mu + RING @ y / 4, y),
        "not generative.*dist.CAR",
        lambda mu, y: sample("bad", dist.CAR(mu + np.zeros(4), 0.5, 0.5, RING), obs=y),
    ),
    "differences": (
        lambda mu, y: seen(mu * y[:-1], jnp.diff(y)),
        r"computed from several entries.*obs=y\[1:\]",
        lambda mu, y: seen(y[:-1] + mu * y[:-1], y[1:]),
    ),
    "read by NumPy": (
        lambda mu, y: seen(mu * np.asarray(y)[:-1], y[1:]),
        "cannot run on simulated values.*jax.numpy alone",
        lambda mu, y: seen(mu * jnp.asarray(y)[:-1], y[1:]),
    ),
    "observed twice": (
        lambda mu, y: seen(mu * y[0], y[np.array([1, 1, 2])]),
        "observed twice",
        lambda mu, y: seen(mu * y[0], y[1:3]),
    ),
}


def model_with(site):
    return sbival.from_numpyro(lambda y: site(sample("mu", UNIT), y), Y)


@pytest.mark.parametrize("case", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_a_refusal_names_the_site_and_its_advice_works(case):
    site, words, mended = (QUICK | SLOW)[case]
    with pytest.raises(ValueError, match=words) as caught:
        model_with(site).prior(jax.random.key(0))
    assert "'bad'" in str(caught.value)
    assert "sbival.check_fit(mcmc)" in str(caught.value)
    assert ("simulator.near(mcmc)" in str(caught.value)) == (case == "improper")
    assert "numpyro_samplers" in str(caught.value)
    details = model_with(mended).details
    assert details.is_possible(*details.joint(jax.random.key(0), None))


def test_a_lagged_column_of_a_table_is_to_be_passed_alone():
    def model(table):
        y = table["y"].to_numpy()
        seen(sample("mu", UNIT) * y[:-1], y[1:])

    with pytest.raises(ValueError, match="observed column as an array of its own"):
        sbival.from_numpyro(model, pd.DataFrame({"y": Y}))
