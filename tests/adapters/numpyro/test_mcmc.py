import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, sample
from numpyro.contrib.control_flow import scan
from numpyro.infer import AIES, HMC, MCMC, NUTS, SA, BarkerMH, DiscreteHMCGibbs, init_to_median
from scipy import special

import sbival
from benchmarks import gallery, models
from tests import helpers
from tests.helpers import SD, assert_normal, assert_surely_rejected, firmly

UNIT = dist.Normal(0, 1)


def normal_mean(y):
    sample("y", dist.Normal(sample("mu", UNIT), 1), obs=y)


def fit(sampler, **data):
    return jax.jit(sampler)(jax.random.key(1), data)


@pytest.mark.parametrize("num_chains", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_the_draws_are_those_of_mcmc_run(num_chains):
    def model(y):
        scale = sample("scale", dist.HalfNormal(1))
        numpyro.deterministic("variance", scale**2)
        sample("log_y", dist.Normal(0, scale), obs=jnp.log(y))

    # Without adaptation, rounding differences between the two programs do not grow.
    options = {"step_size": 0.3, "adapt_step_size": False, "adapt_mass_matrix": False}
    lengths = {"num_warmup": 5, "num_samples": 17, "thinning": 3, "num_chains": num_chains}
    y = np.array([0.5, 2.0, 3.0])
    ours = fit(sbival.from_numpyro(model, np.ones(3)).nuts(**lengths, **options), log_y=np.log(y))
    mcmc = MCMC(NUTS(model, **options), progress_bar=False, chain_method="sequential", **lengths)

    def samples(key):
        mcmc.run(key, y)
        return mcmc.get_samples()

    for name, theirs in jax.jit(samples)(jax.random.key(1)).items():
        np.testing.assert_allclose(ours.draws[name], theirs, rtol=1e-3)


def test_no_plate_and_a_masked_nan_give_the_closed_form():
    def model(y, partial, mask):
        normal_mean(y)
        other = sample("other", UNIT)
        with handlers.mask(mask=mask):
            sample("partial", dist.Normal(other, 1), obs=partial)

    data = {"y": np.array([1.0, 2, 3]), "partial": np.array([1, np.nan])}
    sampler = sbival.from_numpyro(model, **data, mask=np.array([True, False])).nuts(
        num_samples=40_000
    )
    draws = fit(sampler, **data).draws
    moments = [f(draws[name]) for name in ("mu", "other") for f in (np.mean, np.var)]
    np.testing.assert_allclose(moments, [1.5, 0.25, 0.5, 0.5], atol=0.03)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "options"),
    [
        (lambda model: HMC(model, num_steps=3, trajectory_length=None), {"num_chains": 3}),
        (BarkerMH, {}),
        (lambda model: SA(model, adapt_state_size=12), {"num_warmup": 500}),
        (AIES, {"num_chains": 6}),
    ],
    ids=["HMC", "BarkerMH", "SA", "AIES"],
)
def test_other_kernels_are_thinned_until_they_pass(kernel, options):
    def model(y):
        sample("y", dist.Normal(sample("mu", UNIT.expand([2])), 1), obs=y)

    simulator = sbival.from_numpyro(model, np.zeros(2))
    report = firmly.validate(
        simulator,
        simulator.mcmc(kernel, **options),
        num_simulations=200,
        pointwise=True,
    )
    report.assert_passed()
    assert_normal(report.run.draws["mu"], report.run.data["y"] / 2, SD)
    # Independent draws give 1. Ranks would need far more fits to show a lack of thinning.
    errors = (report.run.draws["mu"].mean(1) - report.run.data["y"] / 2) / SD
    assert errors.var() * report.num_draws < 2
    assert "pointwise.y[1]" in report.ranks


def discrete(y):
    z = sample("z", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
    sign = numpyro.deterministic("sign", 2 * z - 1)
    sample("y", dist.Normal(sign + 1e-3 * sample("nuisance", UNIT), 1), obs=y)


@pytest.mark.slow
def test_a_summed_out_latent_is_recovered():
    draws = fit(sbival.from_numpyro(discrete, 0.0).nuts(num_samples=20_000), y=1.0).draws
    assert draws["z"].mean() == pytest.approx(0.881, abs=0.012)
    np.testing.assert_array_equal(draws["sign"], 2 * draws["z"] - 1)


@pytest.mark.slow
def test_a_gibbs_kernel_has_its_discrete_draws_ranked():
    def model(y):
        z = sample("z", dist.Bernoulli(0.3))
        sample("y", dist.Normal(2 * z + sample("mu", UNIT), 1), obs=y)

    simulator = sbival.from_numpyro(model, 0.0)
    sampler = simulator.mcmc(lambda model: DiscreteHMCGibbs(NUTS(model)), num_warmup=200)
    report = firmly.validate(simulator, sampler, num_simulations=300)
    report.assert_passed()
    draws, y = report.run.draws, report.run.data["y"]
    assert_normal(draws["mu"] + draws["z"], y / 2, SD)
    assert np.abs(draws["z"].mean(1) - special.expit(special.logit(0.3) + y - 1)).mean() < 0.05
    assert "z" in report.ranks


@pytest.mark.slow
def test_discrete_states_in_scan_are_reported_as_unchecked():
    def model(y):
        gap = sample("gap", dist.Normal(2, 0.3))

        def step(state, observed):
            stay = jnp.array([0.2, 0.8])[state]
            state = sample("state", dist.Bernoulli(stay), infer={"enumerate": "parallel"})
            sample("y", dist.Normal(gap * state, 1), obs=observed)
            return state, None

        scan(step, 0, y)

    simulator = sbival.from_numpyro(model, jnp.zeros(5))
    report = firmly.validate(simulator, simulator.nuts(num_warmup=100), num_simulations=200)
    report.assert_passed()
    assert report.unchecked[0].startswith("state, of which")


@pytest.mark.slow
def test_stale_bounds_fail_and_are_named_with_their_remedy():
    def model(y):
        rate = sample("rate", dist.TruncatedNormal(0, 1, high=sample("cap", UNIT)))
        sample("y", dist.Normal(rate, 1), obs=y)

    simulator = sbival.from_numpyro(model, 0.0)
    report = firmly.validate(
        simulator, simulator.nuts(num_warmup=200, thinning=5), num_simulations=300
    )
    stale = (report.run.draws["rate"] > report.run.draws["cap"]).any()
    # A NumPyro that has mended this must pass.
    assert report.verdict == ("fail" if stale else "pass")
    assert ("numpyro.deterministic" in str(report)) == stale


def test_a_fit_without_a_valid_start_is_failed():
    def model(y):
        sample("y", dist.Uniform(0, 1 + sample("width", dist.Uniform(0, 1))), obs=y)

    sampler = sbival.from_numpyro(model, 0.5).nuts(num_warmup=10, thinning=1, max_tree_depth=2)
    other = sbival.Simulator(lambda _: {"width": 0.5}, lambda key, _: 4 * jax.random.uniform(key))
    run = sbival.simulate(other, sampler, num_simulations=30)
    assert (
        set(np.flatnonzero(run.data > 2)) <= set(run.failed) <= set(np.flatnonzero(run.data > 1.8))
    )
    assert len(run.failed) > 0


def test_a_wrong_prior_fails():
    report = sbival.validate(*gallery.wrong_prior(), num_simulations=100)
    assert_surely_rejected(report.quantities["beta"])
    # The sampler's prior is ten times too tight, so it pulls every estimate towards 0.
    assert report.quantities["beta"].varying_bias > 1


@pytest.mark.slow
def test_a_model_with_a_factor_brings_its_own_simulator():
    firmly.validate(*gallery.censored_survival(), num_simulations=400).assert_passed()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    helpers.study_except(
        ["varying slopes, LKJ", "mixture, discrete latents", "autoregression, scan"],
        "mixture, discrete latents",
    ),
)
def test_small_gallery_runs_pass(name):
    model = sbival.from_numpyro(*models.GALLERY[name])
    firmly.validate(
        model,
        model.nuts(num_warmup=200, num_draws=39, init_strategy=init_to_median),
        num_simulations=200,
    ).assert_passed()


@pytest.mark.slow
def test_posterior_sbc_fits_the_observed_and_the_new_data():
    model = sbival.from_numpyro(normal_mean, np.array([7.0, 8, 9]))
    near = model.near({"mu": np.random.default_rng(0).normal(6, 0.5, 300)})
    run = sbival.simulate(near, near.nuts(num_warmup=200, thinning=4), num_simulations=300)
    exact = (24 + run.data["y"].sum(1)) / 7
    assert np.abs(run.draws["mu"].mean(1) - exact).mean() < 0.05
    assert_normal(run.draws["mu"], exact, 7**-0.5)
    assert_normal(run.truth["mu"][:, None], exact, 7**-0.5, atol=0.3)
    with pytest.raises(ValueError, match="get_samples"):
        model.near({"mu": np.zeros((2, 100))})


def test_bad_sampler_arguments():
    model = sbival.from_numpyro(normal_mean, np.zeros(3))
    with pytest.raises(TypeError, match="target_accept"):
        model.nuts(target_accept=0.9)
    with pytest.raises(TypeError, match=r"add the \(\)"):
        sbival.validate(model, model.nuts)
    with pytest.raises(ValueError, match="Give one"):
        model.nuts(num_samples=100, num_draws=50)
    with pytest.raises(ValueError, match=r"observes \{'y': \(3,\)\}.*\(4,\)"):
        sbival.validate(sbival.from_numpyro(normal_mean, np.zeros(4)), model.nuts())
