"""Posterior SBC of models whose prior cannot be simulated."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import factor, sample
from numpyro.infer import MCMC, NUTS

import sbival
from tests.helpers import assert_normal, assert_surely_rejected, firmly

Y = np.array([7.3, 8.1, 9.4])
FLAT = dist.ImproperUniform(dist.constraints.real, (), ())


def flat(y):
    sample("y", dist.Normal(sample("mu", FLAT)), obs=y)


def masked(y):
    sample("y", dist.Normal(sample("mu", dist.Normal().mask(False))), obs=y)


def penalised(y):
    mu = sample("mu", dist.Normal())
    factor("penalty", -(mu**2))
    sample("y", dist.Normal(mu), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "precision"), [(flat, 0), (masked, 0), (penalised, 3)])
def test_near_a_fit_a_right_sampler_passes_and_a_biased_one_fails(model, precision):
    before = precision + 3
    fit = {"mu": np.random.default_rng(0).normal(Y.sum() / before, before**-0.5, 150)}
    if model is flat:
        options = {"num_chains": 2, "chain_method": "vectorized", "progress_bar": False}
        fit = MCMC(NUTS(model), num_warmup=100, num_samples=1000, **options)
        fit.run(jax.random.key(0), Y)
    near = sbival.from_numpyro(model, Y).near(fit)
    report = firmly.validate(near, near.nuts(num_warmup=100, thinning=4), num_simulations=150)
    assert report.passed, report
    run, sd = report.run, (before + 3) ** -0.5
    assert_normal(run.draws["mu"], (Y.sum() + run.data["y"].sum(1)) * sd**2, sd)
    assert ("part of the prior: penalty" in str(report.notes)) == (model is penalised)

    def biased(key, data):
        return {
            "mu": (Y.sum() + data["y"].sum()) * sd**2 + sd * (1 + jax.random.normal(key, (99,)))
        }

    assert_surely_rejected(sbival.validate(near, biased, num_simulations=150))


@pytest.mark.parametrize(("model", "words"), [(flat, "'mu' is Improper"), (penalised, "'penalty'")])
def test_every_other_use_is_refused_with_the_ways_on(model, words):
    simulator, key = sbival.from_numpyro(model, Y), jax.random.key(0)
    for use in (
        lambda: sbival.validate(simulator, lambda key, data: None),
        lambda: sbival.simulate(simulator, lambda key, data: None),
        lambda: sbival.check_kernel(simulator, lambda key, params, data: params),
        lambda: simulator.prior(key),
        lambda: simulator.svi(numpyro.infer.autoguide.AutoNormal),
        simulator.nuts,
    ):
        with pytest.raises(ValueError, match=rf"{words}.*check_fit\(mcmc\).*\.near\(mcmc\)"):
            use()


@pytest.mark.parametrize(
    "term",
    [lambda y, seen: y.sum(), lambda y, seen: seen.sum(), lambda y, seen: (y > 20).sum()],
    ids=["argument", "site", "threshold"],
)
def test_a_factor_that_reads_the_data_is_refused_at_once(term):
    def model(y):
        mu = sample("mu", dist.Normal())
        factor("bad", mu * term(y, sample("y", dist.Normal(mu), obs=y)))

    with pytest.raises(ValueError, match=r"'bad' is a factor that reads.*check_fit\(mcmc\)\.$"):
        sbival.from_numpyro(model, Y)


@pytest.mark.slow
def test_a_flat_prior_may_drive_a_series_but_not_take_its_bounds_from_the_data():
    def series(y):
        sample("y", dist.Normal(sample("mu", FLAT) + y[:-1], 1e-3), obs=y[1:])

    def bounded(y):
        above = dist.ImproperUniform(dist.constraints.greater_than(y.max()), (), ())
        sample("y", dist.Uniform(0, sample("top", above)), obs=y)

    near = sbival.from_numpyro(series, Y).near({"mu": np.random.default_rng(0).normal(size=50)})
    data = near.likelihood(jax.random.key(0), {"mu": 2.0})
    np.testing.assert_allclose(data["y"], [9.3, 11.3], atol=0.01)
    with pytest.raises(ValueError, match=r"'top'.*check_fit\(mcmc\)\.$"):
        sbival.from_numpyro(bounded, Y)
