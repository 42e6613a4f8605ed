"""The test of every draw, on the conjugate Gaussian of `helpers` unless another model is named."""

import dataclasses
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import sbival
from benchmarks import density as benchmark
from sbival.cli import demo
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.density import diagnostic
from sbival.diagnostics.verdict import pipeline
from tests import helpers
from tests.helpers import NO_CHANCE, assert_rate_at_least, assert_rate_at_most

slow = pytest.mark.slow


def log_prior(theta):
    return -(theta**2).sum() / 2


def check(seed=0, total=50, size=2, bias=0.0, spread=1.0, num_draws=99, **options):
    first = np.arange(size) == 0
    draws, truth, y = helpers.arrays(seed, total, size, bias * first, spread**first, num_draws)
    options = {"log_likelihood": helpers.log_likelihood, "log_prior": log_prior} | options
    return sbival.check(draws, truth, data=y, seed=seed, **options)


def density_alone(run, seed=0):
    outcome = pipeline.check_whole(run, Criteria(seed=seed, level=0.01), (diagnostic,))
    return outcome.details(diagnostic.DensityTest)


@pytest.mark.parametrize(
    ("fault", "kind", "size"),
    [({"bias": 0.15}, "bias", 0.15), ({"spread": 0.88}, "too_narrow", 0.88)],
)
def test_a_fault_that_the_ranks_cannot_see_is_named_with_its_size(fault, kind, size):
    report = check(**fault)
    helpers.assert_surely_rejected(report.quantities["density"])
    (finding,) = report.diagnosis
    assert (finding.kind, finding.quantities) == (kind, ("theta[0]",))
    assert finding.size == pytest.approx(size, abs=0.04)
    assert any("exactly the simulator's" in note for note in report.notes)
    assert check(**fault, exclude="density", level=NO_CHANCE).passed


def test_the_sensitivity_is_stated_apart_from_that_of_the_ranks():
    report = check(level=0.01)
    least = report.sensitivity
    assert 0.04 < least.density.bias < 0.1 < 0.4 < least.bias
    assert "By testing every draw" in str(report)
    assert report.to_dict()["sensitivity"]["density"]["bias"] == least.density.bias
    assert pickle.loads(pickle.dumps(report)).sensitivity == least


@slow
@pytest.mark.parametrize(
    "fault",
    helpers.study_except([{"bias": 0.1}, {"spread": 0.92}, {"spread": 1.08}], {"spread": 0.92}),
)
def test_fifty_fits_catch_a_slight_fault_in_one_of_ten_parameters(fault):
    assert_rate_at_least(
        [check(seed, size=10, **fault).verdict == "fail" for seed in range(30)], 0.8
    )


@slow
@pytest.mark.parametrize("name", helpers.study_except(["skewed", "simplex", "Cauchy"], "Cauchy"))
def test_false_alarms_stay_within_the_level_with_ten_fits(name):
    found = [benchmark.p_value(*benchmark.FAMILIES[name], 10, seed) for seed in range(60)]
    assert min(found) < 1
    assert_rate_at_most([p_value <= 0.05 for p_value in found], 0.05)


def test_an_error_under_the_floor_is_no_fault():
    draws, truth, y = helpers.arrays(0, 512, bias=0.02)
    density = sbival.Simulator(
        print, print, log_likelihood=helpers.log_likelihood, log_prior=log_prior
    )
    found = density_alone(
        sbival.Run(truth=truth, data=y, draws=draws, density=density.details.density())
    )
    assert found.errors[:2].mean() > 3 * found.standard_errors[:2].mean() / 2**0.5
    assert found.p_values.min() == 1


def test_a_density_that_is_not_the_simulators_does_not_blame_the_sampler():
    report = check(total=200, log_prior=lambda theta: log_prior(theta - 1), level=NO_CHANCE)
    assert report.diagnosis[0].kind == "stray_truths" and report.p_value > NO_CHANCE
    assert "density" not in report.quantities
    assert any("the truths fail that test too" in note for note in report.notes)


@pytest.mark.parametrize("how", ["external", pytest.param("callback", marks=slow)])
def test_a_density_without_a_gradient(how):
    def by_callback(theta):
        shape = jax.ShapeDtypeStruct(theta.shape, theta.dtype)
        return -jax.pure_callback(np.square, shape, theta, vmap_method="expand_dims").sum() / 2

    prior = sbival.external(log_prior) if how == "external" else by_callback
    assert check(total=20, log_prior=prior, level=NO_CHANCE).passed
    helpers.assert_surely_rejected(check(total=20, log_prior=prior, bias=0.4).quantities["density"])


def test_discrete_and_deterministic_parameters_stay_put_and_a_bound_holds():
    """The log prior is finite beyond the bounds of `share`, which has no data."""

    def run(bias):
        draws, truth, y = helpers.arrays(0, 60, bias=bias)
        random = np.random.default_rng(1)

        def named(theta):
            coin, share = (
                random.integers(2, size=theta.shape[:-1]),
                random.beta(1, 1, theta.shape[:-1]),
            )
            return {"theta": theta, "twice": 2 * theta, "coin": coin, "share": share}

        return sbival.check(
            named(draws),
            named(truth),
            data=y,
            log_likelihood=lambda p, y: helpers.log_likelihood(p["theta"], y),
            log_prior=lambda p: log_prior(p["theta"]) + 1e-3 * p["share"],
            level=NO_CHANCE,
        )

    assert run(0).passed and "density" in run(0).quantities
    assert run(0.2).diagnosis[0].quantities[0].startswith("theta")


def test_it_takes_no_part_with_few_draws_coarse_ones_or_a_tolerance():
    assert "takes 15 draws" in " ".join(check(num_draws=9).notes)
    assert "density" not in check(tolerance=0.2).quantities
    draws, truth, y = helpers.arrays(0, 50)
    options = {"log_likelihood": helpers.log_likelihood, "log_prior": log_prior, "level": NO_CHANCE}
    rounded = sbival.check(draws.round(0) + 0.25, truth.round(0) + 0.25, data=y, **options)
    assert rounded.passed and "tie too often" in " ".join(rounded.notes)


def test_a_distribution_serves_as_the_prior_in_validate():
    plain = helpers.simulator()
    options = {"log_likelihood": helpers.log_likelihood, "log_prior": dist.Normal(jnp.zeros(2))}
    model = sbival.Simulator(plain.prior, plain.likelihood, **options)
    report = sbival.validate(model, helpers.sampler(bias=0.15), num_simulations=50)
    helpers.assert_surely_rejected(report.quantities["density"])


def test_bad_input():
    plain = helpers.simulator()
    with pytest.raises(TypeError, match="without log_likelihood"):
        sbival.Simulator(plain.prior, plain.likelihood, log_prior=log_prior)
    with pytest.raises(ValueError, match=r"log_prior returned shape \(2,\).*Sum its terms"):
        check(log_prior=lambda theta: -(theta**2))
    with pytest.raises(TypeError, match=r"sbival\.external"):
        check(log_prior=lambda theta: float(np.asarray(theta).sum()))


def test_a_numpyro_model_brings_its_density_with_constraints_and_deterministic_sites():
    def model(counts):
        rate = numpyro.sample("rate", dist.Gamma(2, 1))
        numpyro.deterministic("wait", 1 / rate)
        numpyro.sample("counts", dist.Poisson(rate), obs=counts)

    def sampler(shape):
        def sample(key, data):
            rate = jax.random.gamma(key, shape + data["counts"].sum(), (99,)) / 4
            return {"rate": rate, "wait": 1 / rate}

        return sample

    simulator = sbival.from_numpyro(model, np.zeros(3, int))
    assert helpers.firmly.validate(simulator, sampler(2), num_simulations=50).passed
    wrong = helpers.firmly.validate(simulator, sampler(2.5), num_simulations=50)
    assert (wrong.diagnosis[0].kind, wrong.diagnosis[0].quantities) == ("bias", ("rate",))


@slow
def test_the_non_centred_form_shows_a_funnel_that_the_centred_one_hides():
    model = sbival.from_numpyro(demo.centred, demo.SIGMA, demo.EFFECTS)
    run = sbival.simulate(model, model.nuts(thinning=10), num_simulations=150)
    found = density_alone(run)
    assert found.p_values.min() < 1e-3 and found.names[found.p_values.argmin() % 10] == "tau"
    flat = dataclasses.replace(run.density.coordinates, location_scale=None, centred_sites=())
    centred = dataclasses.replace(run, density=dataclasses.replace(run.density, coordinates=flat))
    assert density_alone(centred).p_values.min() > 100 * found.p_values.min()
