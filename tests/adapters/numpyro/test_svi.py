import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro import sample
from numpyro.infer import Trace_ELBO
from numpyro.infer.autoguide import AutoMultivariateNormal, AutoNormal

import sbival
from benchmarks import gallery
from tests.helpers import assert_normal, assert_surely_rejected, firmly

UNIT = dist.Normal(0, 1)


def normal_mean(y):
    mu = sample("mu", UNIT)
    numpyro.deterministic("twice", 2 * mu)
    sample("y", dist.Normal(mu, 1), obs=y)


def assert_exact(report):
    """For `normal_mean` with three data."""
    report.assert_passed()
    assert_normal(report.run.draws["mu"], report.run.data["y"].sum(1) / 4, 0.5)


def amortised(y):
    """Exact, but only if it gets the simulated data."""
    sample(
        "mu",
        dist.Normal(y.sum() / 4, numpyro.param("sd", 1.0, constraint=dist.constraints.positive)),
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "guide",
    [AutoNormal, AutoNormal(normal_mean), lambda model: AutoMultivariateNormal(model), amortised],
    ids=["class", "instance", "factory", "hand-written"],
)
def test_a_guide_of_the_right_family_passes(guide):
    model = sbival.from_numpyro(normal_mean, np.zeros(3))
    report = firmly.validate(model, model.svi(guide, num_steps=1500), num_simulations=200)
    assert_exact(report)
    np.testing.assert_array_equal(report.run.draws["twice"], 2 * report.run.draws["mu"])


def test_mean_field_on_a_correlated_regression_is_too_narrow():
    report = sbival.validate(*gallery.mean_field(), num_simulations=100)
    assert_surely_rejected(report)
    assert report.diagnosis[0].kind == "too_narrow"
    assert report.quantities["beta"].spread < 0.5


@pytest.mark.slow
def test_params_and_mutables_are_frozen_and_noted():
    def model(y):
        count = numpyro.primitives.mutable("count", {"value": 0.0})
        count["value"] = count["value"] + 1
        sample(
            "y",
            dist.Normal(sample("mu", UNIT) + numpyro.param("offset", 2.0), 1),
            obs=y,
        )

    simulator = sbival.from_numpyro(model, 0.0)
    sampler = simulator.svi(
        AutoNormal, optimizer=optax.sgd(0.01), loss=Trace_ELBO(16), num_steps=1500
    )
    report = firmly.validate(simulator, sampler, num_simulations=300)
    report.assert_passed()
    assert_normal(report.run.draws["mu"], (report.run.data["y"] - 2) / 2, 0.5**0.5)
    assert "count, offset" in report.notes[0]
    assert "SVI.run would fit the model's own count, offset too" in " ".join(report.notes)
    assert report.run.data["y"].mean() == pytest.approx(2, abs=0.4)


@pytest.mark.slow
def test_sites_of_another_parameterisation_are_matched_by_name():
    def scaled(y):
        mu = numpyro.deterministic("mu", sample("raw", dist.Normal(0, 0.5)) * 2)
        sample("y", dist.Normal(mu, 1), obs=y)

    plain, other = (sbival.from_numpyro(model, np.zeros(3)) for model in (normal_mean, scaled))
    report = firmly.validate(plain, other.svi(AutoNormal), num_simulations=200)
    assert_exact(report)
    assert {"mu", "twice", "log_likelihood"} < set(report.ranks)
    assert "no such site: raw" in str(report)
    report = firmly.validate(other, plain.svi(AutoNormal), num_simulations=200)
    assert_exact(report)
    assert list(report.run.truth) == ["mu"]
    assert report.unchecked[0].startswith("raw, of which")


@pytest.mark.slow
def test_a_checkpoint_knows_the_fixed_data_and_the_settings(tmp_path):
    def regression(x, y):
        sample("y", dist.Normal(sample("b", UNIT) * x, 1), obs=y)

    def guide(x, y):
        sample("b", dist.Normal(numpyro.param("centre", 0.0)))

    def run(x, num_steps):
        model = sbival.from_numpyro(regression, x, np.zeros(2))
        sampler = model.svi(guide, optimizer=optax.sgd(0.01), num_steps=num_steps)
        return sbival.simulate(model, sampler, num_simulations=4, checkpoint=tmp_path)

    np.testing.assert_array_equal(run(jnp.ones(2), 10).draws["b"], run(jnp.ones(2), 10).draws["b"])
    with pytest.raises(ValueError, match="num_steps was 10 and is now 20"):
        run(jnp.ones(2), 20)
    with pytest.raises(ValueError, match="fixed data"):
        run(jnp.array([1.0, 2.0]), 10)


def test_unusable_guides_are_refused():
    model = sbival.from_numpyro(normal_mean, np.zeros(3))
    with pytest.raises(ValueError, match="tied to another model"):
        model.svi(AutoNormal(amortised))
    with pytest.raises(ValueError, match="no site for 'mu'"):
        model.svi(lambda y: sample("nu", UNIT), num_steps=1)(jax.random.key(0), np.zeros(3))
