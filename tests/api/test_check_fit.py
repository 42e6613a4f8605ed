"""`check_fit`, on posteriors whose answer is known in closed form."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas
import pytest
from jax.scipy import stats
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.svi import SVIRunResult

import sbival
from sbival.cli.demo import EFFECTS, SIGMA
from tests import helpers
from tests.helpers import NO_CHANCE, assert_rate_at_least, assert_rate_at_most

slow = pytest.mark.slow
COVARIANCE = np.array([[1, 1.8], [1.8, 4]])
PRECISION = np.linalg.inv(COVARIANCE).astype(np.float32)
firmly = functools.partial(sbival.check_fit, level=NO_CHANCE)


def gaussian(theta):
    return -theta @ PRECISION @ theta / 2


def draws_of(seed, count=2000, bias=0.0, spread=1.0):
    draws = np.random.default_rng(seed).multivariate_normal([0, 0], COVARIANCE, count)
    return (spread * draws + [bias, 2 * bias]).astype(np.float32)


def gamma(rate):
    return stats.gamma.logpdf(rate, 3)


def two_modes(theta):
    return jnp.logaddexp(
        *(np.log(w) - ((theta - m) ** 2).sum() / 2 for w, m in [(0.7, -6), (0.3, 6)])
    )


def modal_draws(seed, share):
    random = np.random.default_rng(seed)
    return random.normal(np.where(random.random((2000, 1)) < share, 6, -6), 1, (2000, 2)).astype(
        "f4"
    )


def test_right_draws_pass_and_say_what_could_be_caught():
    answer = firmly(draws_of(0), log_posterior=gaussian)
    answer.assert_passed()
    assert 0.05 < answer.sensitivity.bias < 0.3
    assert all(
        abs(error.bias) < 0.15 and abs(error.spread - 1) < 0.1
        for error in answer.quantities.values()
    )
    assert firmly(draws_of(0), log_posterior=gaussian).quantities == answer.quantities


@pytest.mark.parametrize(
    ("bias", "spread", "kind"),
    [(0.5, 1, "bias"), (0, 0.6, "too_narrow"), (0, 1.5, "too_wide"), (30, 1, "bias")],
)
def test_an_error_is_measured_in_posterior_sd(bias, spread, kind):
    answer = firmly(draws_of(0, bias=bias, spread=spread), log_posterior=gaussian)
    assert (answer.verdict, answer.diagnosis[0].kind) == ("fail", kind)
    for error in answer.quantities.values():
        assert (error.bias, error.spread) == pytest.approx((bias, spread), rel=0.1, abs=0.12)


def test_a_point_estimate_fails():
    answer = firmly(np.full((100, 2), 0.01, np.float32), log_posterior=gaussian)
    assert (answer.verdict, answer.diagnosis[0].kind) == ("fail", "too_narrow")


def test_lost_correlations_fail_even_with_the_right_marginals():
    draws = np.random.default_rng(0).normal(0, [1, 2], (2000, 2)).astype(np.float32)
    answer = firmly(draws, log_posterior=gaussian)
    assert (answer.verdict, answer.diagnosis[0].cause) == ("fail", "mean_field")


@pytest.mark.parametrize(("share", "verdict"), [(0.3, "pass"), (0.0, "fail"), (0.55, "fail")])
def test_modes_are_found_and_weighed(share, verdict):
    answer = firmly(modal_draws(0, share), log_posterior=two_modes)
    assert answer.verdict == verdict
    assert (answer.refit["theta[0]"] > 0).mean() == pytest.approx(0.3, abs=0.05)
    assert [finding.cause for finding in answer.diagnosis[:1]] == ["missed_mode"] * (
        verdict == "fail"
    )


def test_a_mode_without_mass_is_no_fault():
    def density(theta):
        return jnp.logaddexp(-((theta + 6) ** 2).sum() / 2, -12 - ((theta - 6) ** 2).sum() / 2)

    firmly(modal_draws(0, 0), log_posterior=density).assert_passed()


def test_a_bound_is_found_and_a_lost_jacobian_is_named():
    random = np.random.default_rng(0)
    assert firmly(random.gamma(3, 1, 4000).astype("f4"), log_posterior=gamma).passed
    answer = firmly(random.gamma(2, 1, 4000).astype("f4"), log_posterior=gamma, num_chains=4)
    assert answer.diagnosis[0].cause == "lost_jacobian"
    assert answer.quantities["theta"].bias == pytest.approx(-(3**-0.5), abs=0.1)
    leaking = firmly(random.normal(3, 3**0.5, 4000).astype("f4"), log_posterior=gamma)
    assert (leaking.verdict, leaking.diagnosis[0].kind) == ("fail", "outside_prior")


def chains(seed, correlation, length=1000):
    white = helpers.autoregressive(seed, (4, length, 2), correlation).reshape(-1, 2)
    return (white @ np.linalg.cholesky(COVARIANCE).T).astype(np.float32)


def test_chains_that_are_too_short_or_diverge_cannot_pass_but_their_error_is_no_fault():
    short = firmly(chains(0, 0.97), log_posterior=gaussian, num_chains=4)
    assert short.verdict == "inconclusive" and "effective draws" in short.reason
    assert "times as long" in short.diagnosis[0].remedy
    diverging = sbival.Fit(chains(0, 0.3), {"divergences": 100}, num_chains=4)
    assert "100 of the transitions diverged" in firmly(diverging, log_posterior=gaussian).reason


@slow
@pytest.mark.parametrize(
    ("make", "density"),
    [
        (lambda seed: draws_of(seed, 200), gaussian),
        (lambda seed: chains(seed, 0.85), gaussian),
        pytest.param(
            lambda seed: draws_of(seed, 300)[np.random.default_rng(seed).integers(300, size=2000)],
            gaussian,
            marks=pytest.mark.study,
        ),
        pytest.param(lambda seed: modal_draws(seed, 0.3), two_modes, marks=pytest.mark.study),
    ],
    ids=["few", "chains", "resampled", "modes"],
)
def test_false_alarms_stay_within_the_level(make, density):
    answers = [
        sbival.check_fit(make(seed), log_posterior=density, level=0.05, seed=seed)
        for seed in range(30)
    ]
    assert_rate_at_most([not answer.passed for answer in answers], 0.05)


@slow
@pytest.mark.study
@pytest.mark.parametrize("fault", [{"bias": 0.3}, {"spread": 0.75}, {"spread": 1.25}])
def test_the_stated_faults_are_caught(fault):
    answers = [
        sbival.check_fit(draws_of(seed, **fault), log_posterior=gaussian, seed=seed)
        for seed in range(8)
    ]
    assert_rate_at_least([answer.verdict == "fail" for answer in answers], 0.98)


def test_a_tolerance():
    verdicts = [
        firmly(draws_of(0, bias=bias), log_posterior=gaussian, tolerance=0.4).verdict
        for bias in (0.2, 0.5, 0.9)
    ]
    assert verdicts == ["pass", "inconclusive", "fail"]


def test_the_samplers_density_gives_k_and_corrected_draws():
    draws = draws_of(0, 4000, bias=0.5, spread=1.2)
    proposal = dist.MultivariateNormal(jnp.array([0.5, 1.0]), 1.2**2 * COVARIANCE)
    answer = firmly(draws, log_posterior=gaussian, log_density=proposal)
    assert answer.verdict == "fail" and answer.pareto_k < 0.5
    assert "corrected_draws" in answer.diagnosis[0].remedy
    assert firmly(answer.corrected_draws, log_posterior=gaussian).passed
    narrow = draws_of(0, spread=0.1)
    log_q = -np.einsum("sa,ab,sb->s", narrow, PRECISION, narrow) / 2 / 0.1**2
    hopeless = firmly(narrow, log_posterior=gaussian, log_density=log_q)
    assert hopeless.pareto_k > 0.7 and hopeless.corrected_draws is None


def test_weighted_draws_are_judged_by_their_weights():
    draws = draws_of(0, 4000, spread=1.5)
    log_weights = jax.vmap(gaussian)(draws) * (1 - 1.5**-2)
    assert firmly(sbival.Fit(draws, log_weights=log_weights), log_posterior=gaussian).passed


@slow
def test_a_density_that_jax_cannot_trace():
    density = sbival.external(lambda rate: 2 * np.log(rate) - rate if rate > 0 else -np.inf)
    random = np.random.default_rng(0)
    assert firmly(random.gamma(3, 1, 1000), log_posterior=density).passed
    assert firmly(random.gamma(4, 1, 1000), log_posterior=density).verdict == "fail"


def flat_with_factor(y):
    mean = numpyro.sample("mean", dist.ImproperUniform(dist.constraints.real, (), ()))
    numpyro.deterministic("twice", 2 * mean)
    numpyro.factor("data", -((y - mean) ** 2).sum() / 2)


def test_a_numpyro_model_that_cannot_be_simulated():
    model, mean = functools.partial(flat_with_factor, np.arange(4.0)), draws_of(0)[:, 0] / 2 + 1.5
    answer = firmly({"mean": mean, "twice": 2 * mean, "loss": mean}, model=model)
    assert answer.passed and set(answer.quantities) == {"mean", "twice"}
    assert "loss" in answer.notes[0]
    assert firmly({"mean": mean + 0.3}, model=model).quantities["mean"].bias == pytest.approx(
        0.6, abs=0.12
    )


def test_a_table_keeps_the_names_of_its_columns():
    table = pandas.DataFrame(draws_of(0) + np.float32([0, 1]), columns=["a", "b"])
    answer = firmly(table, log_posterior=lambda p: gaussian(jnp.stack([p["a"], p["b"]])))
    assert answer.diagnosis[0].quantities == ("b",)


def test_what_is_no_fit_or_no_model_is_told_what_to_pass():
    with pytest.raises(TypeError, match="sample_posterior"):
        firmly(SVIRunResult({}, None, np.zeros(3)), log_posterior=gaussian)
    with pytest.raises(TypeError, match="Give the model itself"):
        firmly(draws_of(0), model=helpers.simulator())
    with pytest.raises(TypeError, match=r"sbival\.external"):
        firmly(draws_of(0), log_posterior=lambda theta: np.from_dlpack(theta).sum())


def test_bad_input():
    draws, model = draws_of(0), functools.partial(flat_with_factor, np.arange(4.0))
    for error, words, fit, options in [
        (TypeError, "needs the posterior's density", draws, {}),
        (TypeError, "Give one of them", draws, {"model": model, "log_posterior": gaussian}),
        (TypeError, r"functools\.partial", draws, {"model": flat_with_factor}),
        (ValueError, "the model has", draws, {"model": model}),
        (ValueError, "needs 20", draws[:10], {"log_posterior": gaussian}),
        (ValueError, "do not divide", draws, {"log_posterior": gaussian, "num_chains": 3}),
        (
            ValueError,
            "1 of the draws hold NaN",
            np.r_[draws, [[np.nan, 0]]],
            {"log_posterior": gaussian},
        ),
        (ValueError, "Sum its terms", draws, {"log_posterior": lambda theta: -(theta**2)}),
        (ValueError, "not finite at any", -np.abs(draws[:, 0]), {"log_posterior": gamma}),
        (
            ValueError,
            "one for each",
            draws,
            {"log_posterior": gaussian, "log_density": np.zeros(5)},
        ),
        (
            ValueError,
            "no expected coverage",
            draws,
            {"model": model, "tolerance": {"coverage": 0.1}},
        ),
    ]:
        with pytest.raises(error, match=words):
            sbival.check_fit(fit, **options)


def vague_schools(sigma, y):
    mu = numpyro.sample("mu", dist.Normal(0, 1000))
    tau = numpyro.sample("tau", dist.Uniform(0, 1000))
    with numpyro.plate("schools", 8):
        numpyro.sample(
            "y", dist.Normal(numpyro.sample("theta", dist.Normal(mu, tau)), sigma), obs=y
        )


def nuts(model, *args, **options):
    mcmc = MCMC(NUTS(model, **options), num_warmup=1000, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), *args)
    return mcmc


@slow
@pytest.mark.both_jax
@pytest.mark.optimised
def test_the_funnel_of_rubins_schools_is_named_and_its_remedy_passes():
    """By quadrature, P(tau < 1) is 0.10."""
    answer = firmly(nuts(vague_schools, SIGMA, EFFECTS))
    assert not answer.passed and answer.diagnosis[0].cause == "funnel"
    assert "dict.fromkeys(['theta']" in answer.diagnosis[0].remedy
    assert (answer.refit["tau"] < 1).mean() == pytest.approx(0.10, abs=0.035)
    mended = numpyro.handlers.reparam(vague_schools, config={"theta": LocScaleReparam(0)})
    firmly(nuts(mended, SIGMA, EFFECTS, target_accept_prob=0.95)).assert_passed()


@slow
@pytest.mark.optimised
def test_sites_that_nuts_sums_out_are_summed_out_here_too():
    def mixture(y):
        means = numpyro.sample("means", dist.Normal(0, 3).expand([2]).to_event(1))
        with numpyro.plate("rows", len(y)):
            part = numpyro.sample("part", dist.Bernoulli(0.5), infer={"enumerate": "parallel"})
            numpyro.sample("y", dist.Normal(means[part], 1), obs=y)

    answer = firmly(nuts(mixture, np.random.default_rng(0).normal([-3, 3] * 15)))
    assert (answer.verdict, answer.diagnosis[0].cause) == ("fail", "switched_labels")
