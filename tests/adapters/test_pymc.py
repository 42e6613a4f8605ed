"""from_pymc, against the real PyMC and Bambi."""

import json
import os
import subprocess
import sys

import cloudpickle
import jax
import numpy as np
import pytest
from scipy import stats

import sbival
from sbival import cli
from tests.helpers import (
    assert_normal,
    assert_same,
    assert_same_distribution,
    assert_surely_rejected,
    compilations,
    firmly,
    library,
)

pytestmark = [pytest.mark.slow, pytest.mark.peers]
RIGHT = (
    *("eight_schools", "regression", "counts_and_sizes", "correlated", "shares", "ordinal"),
    *("autoregression", "censored_and_missing", "bambi_groups"),
)
SHORT = {"num_warmup": 200, "thinning": 8, "num_draws": 30}


@pytest.fixture
def pm():
    return library("pymc")


@pytest.fixture
def models(pm):
    library("bambi")
    return library("benchmarks.pymc_models")


@pytest.fixture
def normal(pm):
    """Its posterior is N(y / 2, 1 / 2)."""
    with pm.Model(coords={"side": ["right", "left"]}) as model:
        mu = pm.Normal("mu", dims="side")
        pm.Deterministic("gap", mu[0] - mu[1])
        pm.Normal("y", mu, pm.Data("noise", 1.0), observed=np.zeros(2))
    return model


def exact(key, data, shift=0.0):
    return {"mu": data["y"] / 2 + np.array([0, shift]) + 0.5**0.5 * jax.random.normal(key, (99, 2))}


@pytest.mark.optimised
@pytest.mark.parametrize("name", RIGHT)
def test_right_models_pass(models, name):
    model = sbival.from_pymc(getattr(models, name)())
    report = firmly.validate(model, model.nuts(**SHORT), num_simulations=100)
    assert report.passed, report
    assert "log_likelihood" in report.quantities
    assert 'nuts_sampler="numpyro"' in " ".join(report.notes)


@pytest.mark.optimised
def test_the_centred_eight_schools_fail_with_a_remedy_for_pymc(models):
    model = sbival.from_pymc(models.eight_schools(centred=True))
    report = sbival.validate(model, model.nuts(num_warmup=200, thinning=10), num_simulations=600)
    assert_surely_rejected(report)
    assert "pm.Deterministic('theta', centre + tau * z" in report.diagnosis[0].remedy


def test_a_custom_distribution_is_blamed_only_if_it_disagrees_with_itself(pm, models):
    with pytest.warns(UserWarning, match="CustomDist 'wait' has a random function"):
        model = sbival.from_pymc(models.rate_for_scale())
    report = sbival.validate(model, model.nuts(**SHORT), num_simulations=100)
    assert_surely_rejected(report)
    assert "'wait'" in report.diagnosis[0].remedy
    assert sbival.from_pymc(models.rate_for_scale(mended=True)).details.faults == ()


def test_simulations_match_those_written_by_hand(models):
    def ordinal(r):
        while (np.diff(cuts := r.normal([-1, 0, 1], 1.5)) < 0).any():
            pass
        latent = r.logistic((slope := r.normal()) * models.X[:, 0])
        return {"cuts": cuts, "slope": slope, "grade": np.searchsorted(cuts, latent)}

    def counts_and_sizes(r):
        rate, share = r.gamma(8), r.beta(2, 2)
        visits = r.poisson(rate, 8)
        return {"rate": rate, "share": share, "visits": visits, "sales": r.binomial(visits, share)}

    for by_hand in (ordinal, counts_and_sizes):
        joint = sbival.from_pymc(getattr(models, by_hand.__name__)()).details.joint
        rows = [params | data for params, data in map(joint, range(1500))]
        ours = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        assert_same_distribution(ours, list(map(by_hand, [np.random.default_rng(0)] * 1500)))


def test_elements_are_named_by_their_coordinates(normal, tmp_path):
    model = sbival.from_pymc(normal)
    report = sbival.validate(model, lambda *given: exact(*given, shift=0.5), num_simulations=300)
    assert "mu[left]" in report.diagnosis[0].text
    np.testing.assert_allclose(report.run.draws["gap"], -np.diff(report.run.draws["mu"])[..., 0])
    assert report.plot().axes
    report.run.save(tmp_path / "run")
    assert firmly.check(sbival.load_run(tmp_path / "run"), only="mu[right]").passed


def test_the_log_likelihood_and_the_data_are_those_at_the_time_of_the_call(pm, normal):
    model = sbival.from_pymc(normal)
    pm.set_data({"noise": 5.0}, model=normal)
    params, data = {"mu": np.array([1.0, 2])}, {"y": np.array([0.0, 4])}
    assert model.log_likelihood(params, data) == pytest.approx(stats.norm.logpdf([1, 2]).sum())
    assert_same(model.likelihood(3, params), model.likelihood(3, params))
    assert np.std([model.likelihood(seed, params)["y"] - [1, 2] for seed in range(500)]) < 1.2


@pytest.mark.parametrize("method", ["nuts", "sample"])
def test_both_samplers_draw_from_the_posterior_and_compile_once(pm, normal, method, monkeypatch):
    model = sbival.from_pymc(normal)
    sampler = getattr(model, method)(num_warmup=60, thinning=2, num_draws=100, num_chains=2)
    run = sbival.simulate(model, sampler, num_simulations=30)
    assert_normal(run.draws["mu"], run.data["y"] / 2, 0.5**0.5, atol=0.08)
    assert run.draws["mu"].dtype == np.float64
    monkeypatch.setattr(library("pytensor"), "function", None)
    with compilations() as compiled:
        again = sbival.simulate(model, sampler, num_simulations=3)
    assert not compiled
    assert_same(again.draws["mu"], run.draws["mu"][:3])
    monkeypatch.undo()
    shipped = cloudpickle.loads(cloudpickle.dumps((model, sampler)))
    assert_same(sbival.replay(*shipped, 2).data["y"], run.data["y"][2])


def test_discrete_variables_need_pymcs_own_steps(models):
    model = sbival.from_pymc(models.change_point())
    with pytest.raises(ValueError, match=r"discrete: year. Use sample\(\)"):
        model.nuts()
    sampler = model.sample(num_warmup=50, thinning=4, num_draws=15)
    assert firmly.validate(model, sampler, num_simulations=40).passed


def refused(pm):
    """What to add to a model, words of its error, and the same as the advice has it."""
    y, transforms = np.array([0.5, -1, 2]), pm.distributions.transforms

    def lagged(mu):
        series = pm.Data("series", y)
        pm.Normal("bad", mu * series[:-1], observed=series[1:])

    return [
        (
            lambda mu: pm.Potential("bad", -(mu**2)),
            "is a Potential",
            lambda mu: pm.Normal("a", mu, observed=0),
        ),
        (lambda mu: pm.Flat("bad"), "is Flat", lambda mu: pm.Normal("a")),
        (lambda mu: pm.HalfFlat("bad"), "is HalfFlat", lambda mu: pm.HalfNormal("a")),
        (
            lambda mu: pm.ICAR("bad", W=1 - np.eye(3, dtype=int)),
            "pm.CAR",
            lambda mu: pm.CAR("a", np.zeros(3), 1 - np.eye(3), alpha=0.95, tau=1),
        ),
        (
            lambda mu: pm.Normal("bad", mu, observed=y, total_size=30),
            "total_size",
            lambda mu: pm.Normal("a", mu, observed=y),
        ),
        (
            lambda mu: pm.CustomDist("bad", mu, logp=lambda x, mu: -((x - mu) ** 2), observed=y),
            "no forward draws",
            lambda mu: pm.CustomDist(
                "a", mu, dist=lambda mu, size: pm.Normal.dist(mu, size=size), observed=y
            ),
        ),
        (
            lambda mu: pm.Normal("bad", shape=3, transform=transforms.ZeroSumTransform((-1,))),
            "ZeroSumNormal",
            lambda mu: pm.ZeroSumNormal("a", shape=3),
        ),
        (
            lagged,
            "from 'series'.*pm.AR",
            lambda mu: pm.AR("a", mu[None], init_dist=pm.Normal.dist(), observed=y),
        ),
    ]


@pytest.mark.parametrize("case", range(8))
def test_a_refusal_names_the_variable_and_its_advice_works(pm, case):
    def built(add):
        with pm.Model() as model:
            add(pm.Normal("mu"))
        return sbival.from_pymc(model)

    bad, words, mended = refused(pm)[case]
    with pytest.raises(ValueError, match=f"'bad'.*{words}"):
        built(bad)
    params, data = built(mended).details.joint(0)
    assert np.isfinite((params | data)["a"]).all()


def test_slips_are_explained(normal):
    with pytest.raises(TypeError, match="call it first"):
        sbival.from_pymc(lambda: normal)
    with pytest.raises(TypeError, match="target_accept is target_accept_prob here"):
        sbival.from_pymc(normal).nuts(target_accept=0.9)


def test_jax_keeps_its_settings(models):
    code = (
        "import os, jax, sbival; from benchmarks.pymc_models import regression\n"
        "flags = os.environ.get('XLA_FLAGS'); sbival.from_pymc(regression()).nuts()\n"
        "assert jax.numpy.ones(1).dtype == 'float32' and jax.device_count() == 1\n"
        "assert os.environ.get('XLA_FLAGS') == flags"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.run([sys.executable, "-c", code], env=environment).returncode == 0


@pytest.mark.parametrize("arguments", [[":model"], [":regression", "--sampler=pymc"]])
def test_the_command_takes_a_model_or_the_function_that_builds_it(
    models, arguments, tmp_path, capsys
):
    (tmp_path / "m.py").write_text("from benchmarks.pymc_models import *\nmodel = regression()")
    target, *more = arguments
    short = ["-n", "12", "--num-warmup=50", "--thinning=1", "--level=1e-6", "--json"]
    assert cli.main(["run", f"{tmp_path}/m.py{target}", *more, *short]) in (0, 3)
    assert "beta[dose]" in json.dumps(json.loads(capsys.readouterr().out))
