"""Every autoguide and MCMC kernel that NumPyro ships, on models with a closed-form posterior."""

import importlib
import inspect
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import handlers, infer, plate, sample
from numpyro.infer import HMC, NUTS, autoguide
from numpyro.infer.mcmc import MCMCKernel
from scipy import special

import sbival

UNIT, SD = dist.Normal(0, 1), 0.5**0.5
Y = np.array([1.0, -2.0], np.float32)
slow = pytest.mark.slow


def gaussian(y):
    """The posterior is N(y / 2, 1 / 2)."""
    with plate("n", 2):
        sample("y", dist.Normal(sample("mu", UNIT), 1), obs=y)


def pair(y):
    sample("y", dist.Normal(jnp.stack([sample("a", UNIT), sample("b", UNIT)]), 1), obs=y)


def mixed(y):
    """The first datum tells of `mu`, and the second of `z`, with log odds of y - 1/2."""
    means = jnp.stack([sample("mu", UNIT), sample("z", dist.Bernoulli(0.5))])
    sample("y", dist.Normal(means, 1), obs=y)


def switch(y):
    sample("y", dist.Normal(sample("z", dist.Bernoulli(0.5)), 1), obs=y)


def fitted(sampler, y=Y):
    return jax.jit(sampler)(jax.random.key(0), {"y": y})


def assert_posterior(draws, atol=0.1):
    if "z" in draws:
        assert draws.pop("z").mean() == pytest.approx(special.expit(Y[1] - 0.5), abs=0.03)
    columns = np.column_stack(list(draws.values()))
    size = columns.shape[1]
    np.testing.assert_allclose(columns.mean(0), Y[:size] / 2, atol=atol)
    np.testing.assert_allclose(np.cov(columns.T), np.eye(size) / 2, atol=atol)


def guide_list(model):
    guide, seeded = autoguide.AutoGuideList(model), handlers.seed(model, 0)
    guide.append(autoguide.AutoNormal(handlers.block(seeded, hide=["b"])))
    guide.append(
        autoguide.AutoLaplaceApproximation(handlers.block(handlers.seed(model, 1), hide=["a"]))
    )
    return guide


def surrogate(model, data):
    return autoguide.AutoSurrogateLikelihoodDAIS(model, lambda: gaussian(data["y"]), K=2)


def semi(model, data):
    return autoguide.AutoSemiDAIS(model, lambda: gaussian(data["y"]), K=2)


PLAIN_GUIDES = (
    "AutoNormal",
    "AutoDiagonalNormal",
    "AutoMultivariateNormal",
    "AutoLowRankMultivariateNormal",
    "AutoBatchedMultivariateNormal",
    "AutoBatchedLowRankMultivariateNormal",
    "AutoLaplaceApproximation",
    "AutoIAFNormal",
    "AutoBNAFNormal",
    "AutoDAIS",
)
GUIDES = {name: (gaussian, getattr(autoguide, name)) for name in PLAIN_GUIDES} | {
    "AutoGuideList": (pair, guide_list),
    "AutoSurrogateLikelihoodDAIS": (gaussian, surrogate),
    "AutoSemiDAIS": (gaussian, semi),
}


def exact_update(data):
    def update(rng_key, gibbs_sites, hmc_sites):
        return {"a": data["y"][0] / 2 + SD * jax.random.normal(rng_key)}

    return update


def custom_gibbs(model, data):
    return infer.Gibbs([(infer.CustomGibbs(exact_update(data)), ["a"]), (NUTS(model), None)])


def blocked(model, **options):
    return infer.Gibbs([(NUTS(model, **options), ["mu"]), (infer.DiscreteGibbs(model), None)])


KERNELS = {
    "NUTS": (gaussian, NUTS, 1),
    "HMC": (gaussian, lambda model: HMC(model, trajectory_length=1.0), 1),
    "BarkerMH": (gaussian, infer.BarkerMH, 1),
    "SA": (gaussian, lambda model: infer.SA(model, adapt_state_size=20), 1),
    "AIES": (gaussian, infer.AIES, 8),
    "ESS": (gaussian, infer.ESS, 8),
    "HMCGibbs": (pair, lambda m, data: infer.HMCGibbs(NUTS(m), exact_update(data), ["a"]), 1),
    "CustomGibbs": (pair, custom_gibbs, 1),
    "Gibbs": (mixed, blocked, 1),
    "DiscreteHMCGibbs": (mixed, lambda model: infer.DiscreteHMCGibbs(NUTS(model)), 1),
    "MixedHMC": (mixed, lambda model: infer.MixedHMC(HMC(model, trajectory_length=1.0)), 1),
}
TESTED_ALONE = {"AutoDelta", "DiscreteGibbs", "HMCECS", "TFPKernel"}


def shipped(base):
    for found in pkgutil.walk_packages(numpyro.__path__, "numpyro.", onerror=lambda _: None):
        if found.name.startswith("numpyro.infer.") or "mcmc" in found.name:
            try:
                importlib.import_module(found.name)
            except ImportError:  # An optional dependency is missing.
                continue
    kinds = base.__subclasses__()
    for kind in kinds:
        kinds.extend(kind.__subclasses__())
    return {
        "TFPKernel" if hasattr(kind, "kernel_class") else kind.__name__
        for kind in kinds
        if kind.__module__.startswith("numpyro.") and not inspect.isabstract(kind)
    }


def test_every_class_that_numpyro_ships_is_tested():
    names = shipped(autoguide.AutoGuide) | shipped(MCMCKernel)
    assert {"NUTS", "AutoNormal"} <= names <= {*GUIDES, *KERNELS, *TESTED_ALONE}


@pytest.mark.parametrize(
    "name", [n if n == "AutoGuideList" else pytest.param(n, marks=slow) for n in GUIDES]
)
def test_a_guide_gives_the_closed_form(name):
    model, guide = GUIDES[name]
    sampler = sbival.from_numpyro(model, np.zeros(2)).svi(guide, num_draws=4000)
    assert_posterior(fitted(sampler).draws)
    assert ("a key of its own" in str(sampler.notes)) == (name == "AutoGuideList")


def test_a_laplace_guide_given_as_an_instance_has_its_spread():
    guide = autoguide.AutoLaplaceApproximation(gaussian)
    sampler = sbival.from_numpyro(gaussian, np.zeros(2)).svi(guide, num_steps=500, num_draws=4000)
    assert_posterior(fitted(sampler).draws)


@slow
def test_a_delta_guide_is_judged_as_the_point_that_it_is():
    draws = fitted(sbival.from_numpyro(gaussian, np.zeros(2)).svi(autoguide.AutoDelta)).draws
    np.testing.assert_allclose(draws["mu"], np.broadcast_to(Y / 2, (99, 2)), atol=1e-3)


@slow
def test_a_guide_is_drawn_within_bounds_that_depend_on_another_site():
    def model(y):
        low = sample("low", UNIT)
        sample("y", dist.Normal(sample("x", dist.TruncatedNormal(low, low=low)), 1), obs=y)

    sampler = sbival.from_numpyro(model, 0.0).svi(autoguide.AutoNormal, num_steps=1, num_draws=999)
    draws = fitted(sampler, 0.0).draws
    gap = np.log(draws["x"] - draws["low"])
    assert abs(np.corrcoef(gap, draws["low"])[0, 1]) < 0.15


@slow
def test_a_guide_with_subsampled_latents_is_drawn_in_full():
    def model(y):
        with plate("n", 2, subsample_size=1):
            sample("obs", dist.Normal(sample("mu", UNIT), 1), obs=numpyro.subsample(y, 0))

    def guide(model):
        return autoguide.AutoNormal(model, create_plates=lambda y: plate("n", len(y), 1))

    sampler = sbival.numpyro_samplers(model, jnp.zeros(2)).svi(guide, num_draws=4000)
    assert_posterior(fitted(sampler).draws)


@pytest.mark.parametrize("name", ["AutoSemiDAIS", "AutoSurrogateLikelihoodDAIS"])
def test_a_guide_with_a_second_model_must_take_the_data(name):
    model, kind = sbival.from_numpyro(gaussian, Y), getattr(autoguide, name)
    for guide in (kind, kind(gaussian, gaussian), lambda model: kind(model, lambda: gaussian(Y))):
        with pytest.raises(ValueError, match=f"{name} has a .*lambda model, data"):
            sbival.simulate(model, model.svi(guide))


@slow
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_gives_the_closed_form(name):
    model, kernel, num_chains = KERNELS[name]
    simulator = sbival.from_numpyro(model, np.zeros(2))
    fit = fitted(simulator.mcmc(kernel, num_chains=num_chains, num_samples=20_000 // num_chains))
    assert_posterior(fit.draws)


@slow
def test_a_kernel_of_tensorflow_probability():
    kernels = pytest.importorskip("numpyro.contrib.tfp.mcmc", exc_type=ImportError)
    model = sbival.from_numpyro(gaussian, np.zeros(2))
    fit = fitted(model.mcmc(lambda m: kernels.NoUTurnSampler(m, step_size=0.5), num_samples=4000))
    assert_posterior(fit.draws)
    assert fit.info["divergences"] == 0


@slow
def test_hmcecs_fits_the_whole_of_the_data():
    def model(y):
        mu = sample("mu", UNIT)
        with plate("n", 20, subsample_size=5):
            sample("obs", dist.Normal(mu, 20**0.5), obs=numpyro.subsample(y, 0))

    def kernel(model):
        return infer.HMCECS(NUTS(model), proxy=infer.HMCECS.taylor_proxy({"mu": 0.0}))

    sampler = sbival.numpyro_samplers(model, jnp.zeros(20)).mcmc(kernel, num_samples=4000)
    fit = fitted(sampler, Y[0] + np.linspace(-8, 8, 20))
    assert_posterior(fit.draws)
    assert fit.info["divergences"] == 0


@slow
@pytest.mark.parametrize(
    "kernel", [infer.DiscreteGibbs, lambda model: infer.DiscreteHMCGibbs(NUTS(model))]
)
def test_gibbs_kernels_fit_a_model_whose_only_latent_is_discrete(kernel):
    draws = fitted(sbival.from_numpyro(switch, 0.0).mcmc(kernel, num_samples=4000), 1.5).draws
    assert draws["z"].mean() == pytest.approx(special.expit(1), abs=0.03)


def test_what_cannot_run_is_refused_by_name():
    discrete, model = sbival.from_numpyro(switch, 0.0), sbival.from_numpyro(pair, Y)
    with pytest.raises(ValueError, match=r"NUTS fits continuous sites.*'z'.*DiscreteHMCGibbs"):
        discrete.nuts()
    template = exact_update({"y": Y})
    for simulator, sampler, words in [
        (discrete, discrete.mcmc(infer.SA), "SA fits continuous"),
        (discrete, discrete.svi(autoguide.AutoNormal), "AutoNormal fits continuous"),
        (model, model.mcmc(infer.ESS), "ESS moves an ensemble"),
        (model, model.mcmc(lambda m: infer.HMCECS(NUTS(m))), "HMCECS needs a subsampled"),
        (model, model.mcmc(lambda m: infer.HMCGibbs(NUTS(m), template, ["a"])), "HMCGibbs's gibbs"),
        (model, model.mcmc(lambda m: custom_gibbs(m, {"y": Y})), "Gibbs's gibbs_fn for 'a'"),
    ]:
        with pytest.raises(ValueError, match=words):
            sbival.simulate(simulator, sampler)


@slow
def test_a_gibbs_update_that_the_data_do_not_reach_needs_none():
    def model(y):
        sample("y", dist.Normal(sample("b", dist.Normal(sample("a", UNIT))), 1), obs=y)

    def update(rng_key, gibbs_sites, hmc_sites):
        return {"a": hmc_sites["b"] / 2 + SD * jax.random.normal(rng_key)}

    simulator = sbival.from_numpyro(model, 0.0)
    sampler = simulator.mcmc(lambda m: infer.HMCGibbs(NUTS(m), update, ["a"]), num_samples=4000)
    assert fitted(sampler, 3.0).draws["a"].mean() == pytest.approx(1, abs=0.1)


RECKLESS = {"step_size": 100.0, "adapt_step_size": False}
DIVERGING = {
    "Gibbs": lambda m: blocked(m, **RECKLESS),
    "DiscreteHMCGibbs": lambda m: infer.DiscreteHMCGibbs(NUTS(m, **RECKLESS)),
    "MixedHMC": lambda m: infer.MixedHMC(HMC(m, trajectory_length=100.0, **RECKLESS)),
}


@slow
@pytest.mark.parametrize("name", DIVERGING)
def test_divergences_inside_a_wrapping_kernel_are_counted(name):
    model = sbival.from_numpyro(mixed, np.zeros(2))
    sampler = model.mcmc(DIVERGING[name], num_warmup=5, num_samples=31, thinning=3, num_chains=2)
    info = sbival.simulate(model, sampler, num_simulations=4).info
    assert info["transitions"].tolist() == [60] * 4
    assert 200 < info["divergences"].sum() <= 240


@slow
@pytest.mark.parametrize(
    "kernel", [infer.ESS, lambda m: infer.AIES(m, randomize_split=True)], ids=["ESS", "AIES"]
)
def test_shuffled_walkers_are_thinned_until_they_are_independent(kernel):
    def model(y):
        sample("y", dist.Normal(sample("mu", UNIT.expand([6])), 1), obs=y)

    simulator = sbival.from_numpyro(model, np.zeros(6))
    sampler = simulator.mcmc(kernel, num_chains=16, num_warmup=200)
    run = sbival.simulate(simulator, sampler, num_simulations=40)
    errors = (run.draws["mu"].mean(1) - run.data["y"] / 2) / SD
    assert errors.var() * run.num_draws < 1.5  # It is 1 for independent draws.
