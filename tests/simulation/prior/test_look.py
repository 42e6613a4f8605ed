"""The look at a run's first simulations, before any fit."""

import collections
import re
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.infer import NUTS, SA

import sbival
from sbival.core.formatting import percent
from sbival.simulation.prior import look
from tests.helpers import SD, assert_same, firmly, library, sampler, simulator

pytestmark = pytest.mark.filterwarnings("error:Of the first")
X = np.linspace(-1, 1, 8)


def warned(verb, *args, **options):
    """The result, and its only warning about the prior."""
    with pytest.warns(UserWarning, match="Of the first") as caught:
        result = verb(*args, **options)
    (text,) = (str(each.message) for each in caught if "Of the first" in str(each.message))
    assert text in result.notes
    return result, text


def before_any_fit(model, fit):
    """The warning, as an error that keeps the run from going on."""
    with pytest.raises(UserWarning) as caught:
        sbival.simulate(model, fit)
    return str(caught.value)


def pasted(text):
    return eval(re.search(r"`reject=(.*?)`", text)[1])


def overflowing(above):
    def likelihood(key, theta):
        y = theta + jax.random.normal(key, (2,))
        return {"n": 3, "y": jnp.where(y[0] > above, jnp.inf, y)}

    return sbival.Simulator(simulator().prior, likelihood)


def exact(key, data):
    return sampler()(key, data["y"])


def test_the_leaf_and_the_share_are_named_and_the_rule_gives_a_silent_pass():
    report, text = warned(firmly.validate, overflowing(1), exact)
    is_faulty = np.isinf(report.run.data["y"][:, 0])
    assert f"{percent(is_faulty[:256].mean())} have NaN or infinity in y." in text
    assert report.verdict == "inconclusive"
    assert "check_fit" not in text  # This simulator has no density.
    ruled = firmly.validate(overflowing(1), exact, reject=pasted(text))
    assert ruled.passed
    assert_same(
        (ruled.run.rejected, ruled.run.truth), (np.flatnonzero(is_faulty), report.run.truth)
    )


def test_a_rare_fault_is_left_to_the_report():
    assert 0 < len(sbival.simulate(overflowing(4.5), exact, num_simulations=10_000).failures) < 30


def test_with_nothing_to_fit_it_is_an_error():
    with pytest.raises(ValueError, match=r"No simulation can be fitted.* 100% have NaN .* in y"):
        sbival.simulate(overflowing(-np.inf), exact)


def test_a_resumed_run_keeps_the_note_and_does_not_warn_again(tmp_path):
    options = {"num_simulations": 64, "checkpoint": tmp_path}
    _, text = warned(sbival.simulate, overflowing(1), exact, **options)
    assert sbival.simulate(overflowing(1), exact, **options).notes.count(text) == 1


def test_a_density_that_raises_does_not_stop_a_run_that_needs_none():
    model = sbival.Simulator(
        simulator().prior, simulator().likelihood, log_likelihood=lambda theta, y: theta.missing
    )
    assert not sbival.simulate(model, sampler(), num_simulations=8).failures


@pytest.mark.parametrize("how", ["quick", "slow", "executor"])
def test_an_external_simulator_is_called_once_for_each_simulation(how, monkeypatch, tmp_path):
    def note(text):
        with open(tmp_path / "calls", "a") as log:
            print(text, file=log)

    def likelihood(seed, theta):
        note(seed)
        if theta[0] > 0:
            raise ValueError("too large")
        return np.random.default_rng(seed).normal(theta)

    def fit(seed, y):
        note("fit")
        return np.random.default_rng(seed).normal(y / 2, SD, (9, 2))

    prior = sbival.external(lambda seed: np.random.default_rng(seed).normal(size=2))
    model = sbival.Simulator(prior, sbival.external(likelihood))
    monkeypatch.setattr(look, "_PATIENCE_SECONDS", -1 if how == "slow" else np.inf)
    with ThreadPoolExecutor(1) as pool:
        options = {"num_simulations": 40, "executor": pool if how == "executor" else None}
        _, text = warned(sbival.simulate, model, sbival.external(fit), **options)
    assert "raise an error in the simulator (ValueError: too large)" in text
    assert "reject=" not in text
    calls = (tmp_path / "calls").read_text().split()
    counts = collections.Counter(call for call in calls if call != "fit")
    assert len(counts) == 40
    if how == "executor":  # Those that first gave the shapes are made again by the workers.
        assert set([*counts.values()][8:]) == {1}
    else:
        assert (calls.index("fit"), counts.total()) == ({"quick": 40, "slow": 8}[how], 40)


def test_a_normal_prior_on_a_scale_is_blamed_and_gets_no_rule():
    def model(y):
        sample("y", dist.Normal(sample("mu", dist.Normal()), sample("sigma", dist.Normal())), obs=y)

    report, text = warned(
        sbival.validate,
        sbival.from_numpyro(model, np.ones(2)),
        lambda key, _: dict(zip(("mu", "sigma"), jax.random.normal(key, (2, 9)), strict=True)),
        num_simulations=32,
    )
    share = percent((report.run.truth["sigma"] < 0).mean())
    assert f"{share} have a log density of y that is not finite at the truth" in text
    assert "In those, sigma is negative" in text
    assert ("reject=" in text, "near(" in text, "check_fit" in text) == (False, True, True)
    assert "sigma is negative" in " ".join(str(report).split())


def counts(sd):
    def model(y):
        offset = sample("offset", dist.Normal(1, 0.3))
        sample("y", dist.Poisson(jnp.exp(offset + X * sample("beta", dist.Normal(0, sd)))), obs=y)

    return sbival.from_numpyro(model, np.ones(8, int))


@pytest.mark.slow
def test_the_rule_for_a_vague_poisson_regression_lets_nuts_pass():
    model = counts(30)
    text = before_any_fit(model, nuts := model.nuts(num_warmup=300, thinning=8, num_draws=30))
    assert "absurdly large data in y" in text
    assert "In those, beta is too extreme" in text
    report = firmly.validate(model, nuts, num_simulations=400, reject=pasted(text))
    assert report.passed, report


@pytest.mark.slow
def test_a_nan_gradient_is_named_only_to_a_sampler_that_follows_it():
    def rooted(y, z):
        x = sample("x", dist.Normal())
        sample("z", dist.Normal(x + sample("other", dist.Normal())), obs=z)
        sample("y", dist.Normal(jnp.where(x > 0, jnp.sqrt(x), 0)), obs=y)

    model, short = sbival.from_numpyro(rooted, 0.0, 0.0), {"num_warmup": 1, "num_samples": 4}
    text = before_any_fit(model, model.mcmc(lambda model: NUTS(model), **short))
    share = re.search(r"(\d+)% have a log density of y whose gradient in x is not finite", text)[1]
    assert 35 < int(share) < 65
    assert "reject=" not in text
    assert not sbival.simulate(model, model.mcmc(SA, **short), num_simulations=8).notes


@pytest.mark.slow
@pytest.mark.peers
@pytest.mark.parametrize("fault", ["scale", "mean"])
def test_pymcs_errors_get_their_variable_and_their_cause(fault):
    pm = library("pymc")
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Normal("z", mu, pm.Normal("sigma", 1.6 if fault == "scale" else 9), observed=0.0)
        pm.Poisson("y", np.exp(pm.Normal("beta", 0, 23 if fault == "mean" else 1)), observed=1)
    draws = dict.fromkeys(("mu", "sigma", "beta"), np.ones(9))
    text = before_any_fit(sbival.from_pymc(model), lambda *_: draws)
    site, cause = {
        "scale": ("z (ValueError: scale < 0)", "sigma is negative"),
        "mean": ("y (ValueError: lam value too large)", "beta is too extreme"),
    }[fault]
    assert f"raise an error in the simulator at {site}" in text
    assert re.findall("In those, ([^.,]*)", text) == [cause]
