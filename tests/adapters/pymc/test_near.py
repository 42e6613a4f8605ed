"""Posterior SBC of PyMC and Bambi models."""

import cloudpickle
import jax
import numpy as np
import pytest
from scipy import stats

import sbival
from sbival.simulation import replicates
from tests.helpers import assert_normal, assert_same, assert_surely_rejected, firmly, library

pytestmark = [pytest.mark.slow, pytest.mark.peers]
Y = np.array([7.3, 8.1, 9.4])
QUIET = {"progressbar": False, "compute_convergence_checks": False, "cores": 1, "random_seed": 0}


@pytest.fixture
def pm():
    with library("pytensor").config.change_flags(mode="FAST_COMPILE"):
        yield library("pymc")


def simulator_of(pm, build):
    with pm.Model() as model:
        build()
    return sbival.from_pymc(model)


def normal_draws(mean, sd):
    return np.random.default_rng(0).normal(mean, sd, (150, *np.shape(mean)))


@pytest.mark.parametrize("precision", [0, 3], ids=["flat", "potential"])
def test_near_a_fit_a_right_sampler_passes_and_a_biased_one_fails(pm, precision):
    def build():
        mu = pm.Normal("mu") if precision else pm.Flat("mu")
        if precision:
            pm.Potential("penalty", -(mu**2))
        pm.Deterministic("twice", 2 * mu)
        pm.Normal("y", mu, observed=Y)

    simulator, before, sd = simulator_of(pm, build), precision + 3, (precision + 6) ** -0.5
    for use in (simulator.nuts, simulator.sample, lambda: sbival.validate(simulator, print)):
        with pytest.raises(ValueError, match=r"'(mu|penalty)' is .*check_fit.*\.near\(idata\)"):
            use()
    truths = normal_draws(Y.sum() / before, before**-0.5)
    near = simulator.near({"mu": truths})
    report = firmly.validate(near, near.nuts(num_warmup=100, thinning=4), num_simulations=150)
    assert report.passed, report
    run = report.run
    assert_same(run.truth, {"mu": truths, "twice": 2 * truths})
    assert_normal(run.draws["mu"], (Y.sum() + run.data["y"].sum(1)) * sd**2, sd)

    def biased(key, data):
        return {
            "mu": (Y.sum() + data["y"].sum()) * sd**2 + sd * (1 + jax.random.normal(key, (99,)))
        }

    assert_surely_rejected(sbival.validate(near, biased, num_simulations=150))

    # A fit to other data must leave the observed data of a later near as they were.
    near.sample(num_warmup=1, num_samples=1)(0, {"y": np.zeros(3)})
    again = cloudpickle.loads(cloudpickle.dumps(near.near({"mu": truths})))
    draws = again.sample(num_warmup=50, num_samples=300)(0, {"y": -Y}).draws["mu"]
    np.testing.assert_allclose([draws.mean() / sd, draws.std() / sd], [0, 1], atol=0.4)


@pytest.mark.optimised
def test_a_bambi_model_with_a_group_term(pm):
    bambi, random = library("bambi"), np.random.default_rng(0)
    table = library("pandas").DataFrame({"x": random.normal(5, 1, 24), "g": list("abcdef" * 4)})
    table["y"] = 2 * table.x + np.tile(random.normal(size=6), 4) + random.normal(size=24)
    model = bambi.Model("y ~ x + (1 | g)", table)
    with jax.enable_x64(True):
        fit = model.fit(800, 150, chains=1, inference_method="numpyro", **QUIET)
    near = sbival.from_pymc(model).near(fit)
    sampler = near.nuts(num_warmup=100, thinning=3, num_draws=30)
    report = firmly.validate(near, sampler, num_simulations=40)
    assert report.passed, report
    run = report.run
    # Bambi's own intercept is near 0, and would give data that are lower by 10.
    assert run.data["y"].mean() == pytest.approx(table.y.mean(), abs=0.5)
    shifted = run.draws["x"] + 1.5 * run.draws["x"].std(1, keepdims=True)
    assert_surely_rejected(sbival.check(shifted, run.truth["x"]))


@pytest.mark.parametrize("case", ["rate", "scale"])
def test_a_prior_whose_simulations_raise_is_named_with_its_share(pm, case):
    def build():
        if case == "rate":
            pm.Poisson("y", pm.math.exp(pm.Normal("b", 0, 1000) * np.ones(3)), observed=[2, 3, 1])
        else:
            pm.Normal("y", 0, pm.Normal("b"), observed=Y)

    simulator = simulator_of(pm, build)
    words = r"'y' cannot be drawn in [3-6]\d% of .*priors of b .*check_fit.*near\(idata\)"
    with pytest.raises(ValueError, match=words):
        sbival.simulate(simulator, print)
    near = simulator.near({"b": normal_draws(2, 0.1)})
    assert np.isfinite(near.details.joint(0, None)[1]["y"]).all()
    with pytest.raises(ValueError, match=r"'y' cannot be drawn in 100% .* from the fit"):
        simulator.near({"b": normal_draws(99 if case == "rate" else -9, 0.1)})


def test_a_prior_that_seldom_raises_is_taken(pm):
    simulator = simulator_of(pm, lambda: pm.Normal("y", 0, pm.Normal("b", 2), observed=Y))
    assert simulator.likelihood(0, {"b": 1.0})["y"].shape == (3,)


def test_the_density_has_both_data_sets_and_the_prior_once(pm):
    def build():
        field = pm.ICAR("field", W=1 - np.eye(3, dtype=int))
        first = pm.Normal("first", field, pm.HalfFlat("scale"), observed=Y)
        pm.Normal("second", first + field, observed=pm.Data("given", -Y))

    def expected(field, scale):
        prior = -((field - np.roll(field, 1)) ** 2).sum() / 2  # Both fields sum to 0.
        return prior + sum(
            stats.norm.logpdf([a, b], [field, a + field], [[scale], [1]]).sum()
            for a, b in ((Y, -Y), (data["first"], data["second"]))
        )

    near = simulator_of(pm, build).near({"field": normal_draws(Y, 1), "scale": normal_draws(9, 1)})
    data, density = near.details.joint(0, None)[1], near.details.density().log_posterior
    points = [{"field": np.array([1.0, -1, 0]), "scale": 2.0}, {"field": 0 * Y, "scale": 3.0}]
    with jax.enable_x64(True):
        gaps = [float(density(point, data)) - expected(**point) for point in points]
    assert gaps[0] == pytest.approx(gaps[1])


def test_what_near_cannot_take_is_refused(pm):
    y = np.random.default_rng(0).normal(size=20)
    for term, observed in (
        (lambda seen, given: seen, lambda: y),
        (lambda seen, given: given, lambda: pm.Data("given", 0 * y)),
        (lambda seen, given: y, lambda: y),
    ):
        with pm.Model() as model:
            mu, given = pm.Normal("mu"), observed()
            pm.Potential("bad", mu * term(pm.Normal("y", mu, observed=given), given))
        with pytest.raises(ValueError, match=r"'bad' is a Potential that reads.*model=model\)\.$"):
            sbival.from_pymc(model)
    later = simulator_of(pm, lambda: pm.Normal("b", pm.Normal("y", pm.Normal("a"), observed=1.0)))
    with pytest.raises(ValueError, match="'b' depends on an observation"):
        later.near({})
    plain = simulator_of(pm, lambda: pm.Normal("y", pm.Normal("a"), observed=1.0))
    with pytest.raises(ValueError, match="join the chains"):
        plain.near({"a": np.zeros((2, 100))})


def test_predictions_are_simulated_from_the_given_draws(pm):
    simulator = simulator_of(pm, lambda: pm.Normal("y", pm.Normal("mu"), 1e-3, observed=Y))
    _, data = replicates.from_simulator(simulator, {"mu": np.array([50.0, 70])}, 4, 0)
    np.testing.assert_allclose(data["y"].mean(1), [50, 70, 50, 70], atol=0.01)
