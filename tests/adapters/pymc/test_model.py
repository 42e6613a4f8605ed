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
    study_except,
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
@pytest.mark.parametrize("name", study_except(RIGHT, "regression", "bambi_groups"))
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
    assert report.verdict == "inconclusive"
    assert "wait" in model.details.faulty_sites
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


def nested_steps(pm, y):
    with pm.Model() as model:
        counts = pm.Poisson("a", 40_000) + pm.Poisson("b", 40_000)
        pm.Normal("y", counts + pm.Bernoulli("on", 0.5), 300, observed=80_000 + y)
    return model


def continuous(pm, y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a"), pm.HalfNormal("b"), observed=y)
    return model


@pytest.mark.parametrize(
    ("build", "step", "tune", "chains"),
    [
        # Both of these first adapt after 100 steps.
        (nested_steps, None, 105, 1),
        (continuous, None, 105, 1),
        (continuous, lambda pm, m: pm.Slice([m["a"]]), 5, 2),
    ],
    ids=["nested steps", "NUTS", "Slice and NUTS"],
)
def test_a_later_fit_has_the_very_draws_of_pm_sample(pm, build, step, tune, chains):
    y = np.array([0.5, -1.0])
    with library("pytensor").config.change_flags(mode="FAST_COMPILE"):
        sampler = sbival.from_pymc(build(pm, np.zeros(2))).sample(
            num_warmup=tune,
            num_samples=10,
            num_chains=chains,
            step=step and (lambda m: step(pm, m)),
        )
        with build(pm, y) as model:
            options = {
                "tune": tune,
                "chains": chains,
                "cores": 1,
                "random_seed": 7,
                "progressbar": False,
            }
            theirs = pm.sample(
                10,
                step=step and step(pm, model),
                nuts_sampler="pymc",
                compute_convergence_checks=False,
                **options,
            ).posterior
        data = model.rvs_to_values[model["y"]].data
        sampler(1, data + 1)
        ours = sampler(7, data).draws
    for name in ("a", "b"):
        np.testing.assert_allclose(ours[name], np.ravel(theirs[name]), rtol=1e-6)


def test_variables_of_pymc_dims(pm):
    dims = library("pymc.dims")
    with pm.Model(coords={"side": ["right", "left"], "row": range(3)}) as built:
        mu = dims.Normal("mu", dims="side")
        dims.Deterministic("twice", mu * dims.HalfNormal("unused"))
        given = dims.Data("given", np.zeros((3, 2)), dims=("row", "side"))
        dims.Normal("y", mu, 1, observed=given, dims=("side", "row"))
    model = sbival.from_pymc(built)
    params, data = model.details.joint(0)
    expected = stats.norm.logpdf(data["y"], params["mu"][:, None]).sum()
    assert model.log_likelihood(params, data) == pytest.approx(expected)
    y = {"y": np.array([[4.0, 4, 4], [0, 0, 0]])}
    draws = model.nuts(num_warmup=100, num_samples=1000)(jax.random.key(0), y).draws
    np.testing.assert_allclose(np.asarray(draws["mu"]).mean(0), [3, 0], atol=0.15)


SERIES = np.random.default_rng(0).normal(size=20)


def built_with(pm, add):
    with pm.Model() as model:
        add(pm.Normal("mu"))
    return sbival.from_pymc(model)


def test_data_that_count_twice_are_refused_and_placeholders_are_not(pm):
    def both(make):
        return built_with(
            pm, lambda mu: [pm.Normal(n, mu, observed=x) for n, x in zip("ab", make(), strict=True)]
        )

    def halves(values, end):
        data = pm.Data("data", values)
        return data[:end], data[10:]

    for make in (
        lambda: (SERIES, SERIES),
        lambda: (SERIES[:12], SERIES[8:]),
        lambda: (pm.Data("data", np.zeros(8)),) * 2,
        lambda: halves(np.zeros(20), 11),
    ):
        with pytest.raises(ValueError, match=r"'[ab]' observes data that '[ab]' .* count twice"):
            both(make)
    for make in (lambda: (np.zeros(8),) * 2, lambda: halves(SERIES, 10)):
        assert set(both(make).details.joint(0)[1]) == {"a", "b"}


def test_a_constant_that_copies_the_data_is_refused(pm):
    y, table = SERIES, np.c_[SERIES, SERIES[::-1] ** 2]

    def custom(mu):
        def lagged(mu, size):
            return pm.Normal.dist(mu * y[:-1], size=size)

        pm.CustomDist("y", mu, dist=lagged, observed=y[1:])

    for add in (
        lambda mu: pm.Normal("y", mu * y[1:], observed=y[1:]),
        lambda mu: pm.Normal("y", mu * y[:-1], observed=y[1:]),
        lambda mu: pm.Normal("y", mu * pm.Data("lag", y)[:-1], observed=pm.Data("now", y[1:])),
        lambda mu: pm.Normal("z", pm.Normal("y", mu, observed=y).mean() + mu * y, observed=0 * y),
        custom,
        lambda mu: pm.CustomDist(
            "y", mu * y, random=lambda mu, rng, size: rng.normal(mu), observed=y
        ),
    ):
        with pytest.raises(ValueError, match=r"'y' has a copy of its data.*pm\.AR"):
            built_with(pm, add)
    for add in (
        lambda mu: pm.Normal("y", mu * y[:-1], observed=np.arange(19.0)),
        lambda mu: pm.Normal("y", mu * y, observed=2 * y + 1),
        lambda mu: pm.Normal("y", mu * pm.Data("table", table)[:, 1], observed=y),
    ):
        assert built_with(pm, add).details.notes == ()
    scaled = built_with(pm, lambda _: pm.Normal("y", pm.Normal("m", y.mean()), observed=y))
    assert "Held fixed: the numbers that your data gave to the distribution of m." in str(
        scaled.details.notes
    )


def test_bambi_refuses_a_lag_and_names_the_priors_that_it_scales(pm):
    bambi, table = library("bambi"), library("pandas").DataFrame({"y": SERIES, "x": range(20)})
    with pytest.raises(ValueError, match="copy of its data, shifted, in the term 'lag'"):
        sbival.from_pymc(bambi.Model("y ~ x + lag", table.assign(lag=table.y.shift()).dropna()))
    fixed = {"x": bambi.Prior("Normal", mu=0, sigma=1)}
    (note,) = sbival.from_pymc(bambi.Model("y ~ x", table, priors=fixed)).details.notes
    assert "Held fixed" in note
    assert "distribution of Intercept, sigma." in note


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
            lambda mu: pm.Normal("bad", mu * pm.Minibatch(y, batch_size=2), observed=y[:2]),
            "reads a Minibatch.*all the data",
            lambda mu: pm.Normal("a", mu * y, observed=np.zeros(3)),
        ),
        (
            lagged,
            "from 'series'.*pm.AR",
            lambda mu: pm.AR("a", mu[None], init_dist=pm.Normal.dist(), observed=y),
        ),
    ]


@pytest.mark.parametrize("case", range(9))
def test_a_refusal_names_the_variable_and_its_advice_works(pm, case):
    def built(add):
        with pm.Model() as model:
            add(pm.Normal("mu"))
        return sbival.from_pymc(model)

    bad, words, mended = refused(pm)[case]
    with pytest.raises(ValueError, match=rf"'bad'.*{words}.*check_fit\(idata, model=model\)\.$"):
        built(bad)
    params, data = built(mended).details.joint(0)
    assert np.isfinite((params | data)["a"]).all()


def test_slips_are_explained(normal):
    with pytest.raises(TypeError, match="call it first"):
        sbival.from_pymc(lambda: normal)
    with pytest.raises(TypeError, match="target_accept is target_accept_prob here"):
        sbival.from_pymc(normal).nuts(target_accept=0.9)


def test_jax_keeps_its_settings_until_the_user_runs_pymc_through_it(models):
    code = (
        "import os, jax, sbival; from benchmarks.pymc_models import regression\n"
        "flags = os.environ.get('XLA_FLAGS'); sbival.from_pymc(regression()).nuts()\n"
        "assert jax.numpy.ones(1).dtype == 'float32' and jax.device_count() == 1\n"
        "assert os.environ.get('XLA_FLAGS') == flags\n"
        # As PyMC's own NumPyro sampler does before it makes any array.
        "import pymc.sampling.jax as own; model = regression()\n"
        "assert own.get_jaxified_logp(model)(model.initial_point().values()).dtype == 'float64'"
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
