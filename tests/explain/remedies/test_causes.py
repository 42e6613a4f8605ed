"""Each test plants a fault, gets its remedy, does what that says, and passes."""

import dataclasses
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer.autoguide import AutoMultivariateNormal, AutoNormal

import sbival
from benchmarks import causes, more_causes, networks, planting
from sbival.cli import demo
from sbival.core.facts import RunFacts, SamplerFacts
from sbival.explain.remedies.causes import funnel_remedy
from tests import helpers
from tests.helpers import SD, assert_rate_at_least, assert_rate_at_most, check_arrays, firmly


def causes_in(report):
    assert report.diagnosis, report
    findings = [*report.diagnosis, *(region.finding for region in report.regions)]
    assert all(bool(finding.remedy) == bool(finding.cause) for finding in findings)
    return {finding.cause for finding in findings} - {None}


def remedy(report, *cause):
    """The text of the first finding's remedy, which must be for one of these causes."""
    assert not report.passed, report
    assert report.diagnosis[0].cause in cause, report
    text = report.diagnosis[0].remedy
    assert " ".join(text.split()) in " ".join(str(report).split())
    return text


@pytest.mark.slow
@pytest.mark.optimised
def test_a_funnel_gets_the_reparam_line_to_paste():
    def validate(model):
        simulator = sbival.from_numpyro(model, demo.SIGMA, demo.EFFECTS)
        return firmly.validate(simulator, simulator.nuts(thinning=5, num_warmup=300))

    report = validate(demo.centred)
    assert "theta forms with small tau" in remedy(report, "funnel")
    assert "max_thinning" not in str(report)
    names = {"numpyro": numpyro, "model": demo.centred}
    exec(remedy(report, "funnel").split("In NumPyro: ")[1], names)
    validate(names["model"]).assert_passed()


def many_counts(counts):
    log_rate = numpyro.sample("log_rate", dist.Normal(15, 0.1))
    numpyro.sample("counts", dist.Poisson(jnp.exp(log_rate)), obs=counts)


@pytest.mark.slow
@pytest.mark.optimised
def test_float32_gets_float64():
    def validate():
        model = sbival.from_numpyro(many_counts, np.full(3, 3_000_000))
        sampler = model.nuts(thinning=4, num_warmup=200, max_tree_depth=4)
        return firmly.validate(model, sampler, num_simulations=300)

    assert "jax_enable_x64" in remedy(validate(), "float32")
    with jax.enable_x64(True):
        validate().assert_passed()


def mixture_arrays(seed):
    """Two means that the model treats alike, and a sampler that always puts them in order."""
    random = np.random.default_rng(seed)
    truth = random.normal(0, 3, (400, 2))
    seen = random.normal(truth, 0.1)
    draws = random.normal(seen[:, None] * 9 / 9.01, (1 / 9 + 100) ** -0.5, (400, 99, 2))
    order = seen.argsort(1)
    return np.take_along_axis(draws, order[:, None], 2), truth, np.sort(seen)


@pytest.mark.parametrize("container", [lambda x: x, lambda x: {"mu": x}])
def test_switched_labels_get_the_transform_to_paste(container):
    draws, truth, y = mixture_arrays(0)
    check = functools.partial(firmly.check, container(draws), container(truth), data=y)
    text = remedy(check(), "switched_labels")
    assert "Labels are switched" in text
    transform = eval(re.search(r"transform=(.*?\})\.", text)[1], {"jnp": jnp})
    check(transform=transform).assert_passed()


def test_labels_that_the_priors_pull_back_are_still_called_switched():
    draws, truth, y = helpers.arrays(0, total=400)
    draws, truth = draws + np.array([-10, 10]), truth + np.array([-10, 10])
    draws[:20] = draws[:20, :, ::-1] + np.array([-5, 5])
    assert "the prior's median" in remedy(firmly.check(draws, truth, data=y), "switched_labels")


def test_a_missed_mode_gets_more_chains():
    """The data give the size and not the sign, and a chain keeps the sign that it starts with."""

    def check(num_chains):
        random = np.random.default_rng(0)
        size, y = helpers.arrays(0, size=1, num_draws=96)[::2]
        truth = (20 + helpers.arrays(0, size=1)[1]) * random.choice([-1, 1], (300, 1))
        signs = random.choice([-1, 1], (300, num_chains, 1)).repeat(96 // num_chains, 1)
        return firmly.check(signs * (20 + size), truth, data=y)

    assert "many chains" in remedy(check(1), "missed_mode")
    check(96).assert_passed()


def test_fits_that_are_overconfident_by_degrees_are_not_said_to_miss_a_mode():
    def blames_a_mode(seed):
        spread = np.exp(-np.random.default_rng(seed).exponential(0.4, (1000, 1, 1)))
        return "missed_mode" in causes_in(check_arrays(seed, total=1000, spread=spread))

    assert_rate_at_most([blames_a_mode(seed) for seed in range(5)], 0.01)


def regression(x, y=None, prior_sd=1.0):
    intercept = numpyro.sample("intercept", dist.Normal(0, prior_sd))
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    numpyro.sample("y", dist.Normal(intercept + slope * x, 1), obs=y)


X = np.linspace(1, 2, 10)


def far_from_the_start(y):
    mu = numpyro.sample("mu", dist.Normal(0, 300))
    numpyro.sample("y", dist.Normal(mu, 1), obs=y)


@pytest.mark.slow
def test_too_little_warm_up_gets_more():
    model = sbival.from_numpyro(far_from_the_start, np.zeros(3))

    def validate(steps):
        sampler = model.mcmc(numpyro.infer.BarkerMH, num_warmup=steps, thinning=12)
        return firmly.validate(model, sampler, num_simulations=300)

    steps = re.search(r"Raise num_warmup to (\d+)", remedy(validate(5), "short_warm_up"))[1]
    validate(int(steps)).assert_passed()


@pytest.mark.slow
@pytest.mark.optimised
def test_a_run_too_small_to_reject_a_funnel_is_inconclusive_and_gets_its_remedy():
    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(demo.non_centred), num_warmup=300, num_samples=1000, progress_bar=False
    )
    mcmc.run(jax.random.key(0), demo.SIGMA, demo.EFFECTS)
    draws = {name: mcmc.get_samples()[name] for name in ("mu", "tau", "theta")}
    near = sbival.from_numpyro(demo.centred, demo.SIGMA, demo.EFFECTS).near(draws)
    report = firmly.validate(near, near.nuts(thinning=30, num_warmup=300), num_simulations=32)
    assert (report.verdict, report.diagnosis[0].kind) == ("inconclusive", "divergences")
    assert "theta forms with small tau" in remedy(report, "funnel")


def test_too_little_thinning_gets_the_factor():
    _, truth, y = helpers.arrays(0, total=400)
    chains = y[:, None] / 2 + SD * helpers.autoregressive(1, (400, 5000, 2), 0.9)
    text = remedy(firmly.check(chains[:, :99], truth, data=y), "autocorrelation")
    factor = int(re.search(r"(\d+) times as long", text)[1])
    firmly.check(chains[:, ::factor][:, :99], truth, data=y).assert_passed()


@pytest.mark.slow
def test_a_mean_field_guide_gets_a_full_rank_one():
    model = sbival.from_numpyro(regression, X, np.zeros(10))
    validate = functools.partial(firmly.validate, model, num_simulations=200)
    assert "AutoMultivariateNormal" in remedy(validate(model.svi(AutoNormal)), "mean_field")
    validate(model.svi(AutoMultivariateNormal)).assert_passed()


@pytest.mark.slow
def test_another_prior_in_a_numpyro_model_is_named_by_its_site():
    model, other = (sbival.from_numpyro(regression, X, np.zeros(10), sd) for sd in (1.0, 0.3))
    validate = functools.partial(firmly.validate, model, num_simulations=200)
    text = remedy(validate(other.nuts(thinning=5, num_warmup=200)), "other_prior")
    assert "another prior than the simulator for intercept." in text
    validate(model.nuts(thinning=5, num_warmup=200)).assert_passed()


@pytest.mark.parametrize(("prior_sd", "word"), [(0.6, "tighter"), (3, "wider")])
def test_another_prior_is_told_from_the_errors(prior_sd, word):
    def check(seed, sd):
        draws, truth, y = helpers.arrays(seed, total=1000)
        variance, noise = 1 / (1 + sd**-2), (draws - y[:, None] / 2) / SD
        return firmly.check(variance * y[:, None] + variance**0.5 * noise, truth, data=y)

    remedies = [check(seed, prior_sd).diagnosis[0].remedy or "" for seed in range(5)]
    assert_rate_at_least([f"is {word} than the simulator's" in text for text in remedies], 0.99)
    check(0, 1.0).assert_passed()


@pytest.mark.slow
@pytest.mark.optimised
def test_an_undertrained_network_gets_more_training():
    simulator = sbival.Simulator(
        lambda key: jax.random.normal(key, (2,)),
        lambda key, theta: jnp.sinh(theta + 0.5 * jax.random.normal(key, (2,))),
    )

    def validate(steps):
        network = networks.train(simulator, jax.random.key(0), steps, 1)
        return firmly.validate(simulator, functools.partial(networks.sample, network))

    report = validate(20)
    assert causes_in(report) <= set(causes.UNDERTRAINED)
    assert "train it for longer" in " ".join(str(report).split())
    validate(5000).assert_passed()


def test_summaries_that_lose_information_get_the_lost_one():
    """The scale of ten data shows in their sd, and hardly in their mean."""
    random = np.random.default_rng(0)
    variance = 1 / random.gamma(4, 1 / 4, 500)
    y = random.normal(0, variance[:, None] ** 0.5, (500, 10))

    def check(summaries):
        rate = 4 + (summaries**2).sum(1, keepdims=True) / 2
        draws = rate / random.gamma(4 + summaries.shape[1] / 2, 1, (500, 99))
        return firmly.check(draws, variance, data=y)

    text = remedy(check(y.sum(1, keepdims=True) / 10**0.5), "unused_information")
    assert re.search("leaves unused, such as the (sd|root mean square) of data.*summaries", text)
    check(y).assert_passed()


def test_draws_outside_the_prior_get_an_unbounded_scale():
    random = np.random.default_rng(0)
    truth = random.random(1000)
    count = random.binomial(3, truth)
    exact = random.beta(1 + count[:, None], 4 - count[:, None], (1000, 99))
    gaussian = random.normal(exact.mean(1, keepdims=True), exact.std(1, keepdims=True), exact.shape)
    found = {own.kind: own for own in sbival.check(gaussian, truth, data=count).diagnosis}
    assert "unbounded scale" in found["outside_prior"].remedy
    outside = ((gaussian < 0) | (gaussian > 1)).mean()
    assert found["outside_prior"].size == pytest.approx(outside, rel=0.3)
    firmly.check(exact, truth, data=count).assert_passed()


@pytest.mark.parametrize(
    "fault", [{"bias": [0.5, 0]}, {"bias": 4}, {"spread": 0.7}, {"spread": 0.1}, {"spread": 1.5}]
)
def test_a_fault_that_points_to_no_cause_gets_no_remedy(fault):
    reports = [check_arrays(seed, total=500, **fault) for seed in range(5)]
    assert all(report.diagnosis for report in reports)
    assert_rate_at_most([any(own.remedy for own in r.diagnosis) for r in reports], 0.01)


def as_of_a_network(report):
    run = dataclasses.replace(report.run, facts=RunFacts(sampler=SamplerFacts(is_network=True)))
    return sbival.check(run)


def test_a_failure_without_a_remedy_still_says_where_to_look():
    def advice(report):
        assert not any(finding.remedy for finding in report.diagnosis)
        return " ".join(str(report).partition("What to do")[2].split("\n\n")[0].split())

    biased, right = check_arrays(0, total=500, bias=1), check_arrays(0, options={"level": 1e-6})
    assert "single out no cause. Compare the sampler's model" in advice(biased)
    assert "recalibrate" not in advice(biased)
    of_network = advice(as_of_a_network(biased))
    assert "single out no cause. Check that the network" in of_network
    assert "sbival.recalibrate(report)" in of_network
    assert right.passed and not advice(right)


@pytest.mark.parametrize(
    "fault",
    [{"shape": 2.0}, {"shape": 4.5}, {"rate": 1.5}],
    ids=["lost Jacobian", "doubled Jacobian", "other exposure"],
)
def test_a_wrong_density_is_not_blamed_on_training_even_in_a_network(fault):
    report = planting.in_arrays(causes.rates, **fault)(0)
    assert not (causes_in(report) | causes_in(as_of_a_network(report))) & set(causes.UNDERTRAINED)


@pytest.mark.parametrize("power", [0.4, 2.5])
def test_tempering_gets_no_remedy_whatever_the_sampler(power):
    draws, truth, y = helpers.arrays(0, total=500)
    noise, variance = (draws - y[:, None] / 2) / SD, 1 / (1 + power)
    report = sbival.check(power * variance * y[:, None] + variance**0.5 * noise, truth, data=y)
    assert causes_in(report) == causes_in(as_of_a_network(report)) == set()


def test_a_network_that_is_right_only_on_average_is_called_undertrained():
    """Its width should follow the data, and is the same for all."""
    random = np.random.default_rng(0)
    y = random.normal(size=(500, 2))
    truth = random.normal(y, np.where(y > 0, 1.3, 0.55))
    report = sbival.check(random.normal(y[:, None], 1, (500, 99, 2)), truth, data=y)
    assert causes_in(as_of_a_network(report)) <= set(causes.UNDERTRAINED)
    assert "train it for longer" in as_of_a_network(report).diagnosis[0].remedy
    assert "undertraining" not in causes_in(report)


@pytest.mark.slow
def test_a_barely_trained_network_is_not_said_to_have_another_prior():
    for seed in range(3):
        given = causes_in(planting.in_network(causes.saturating, steps=2)(seed))
        assert given == {"unused_information"}


def test_a_lost_jacobian_that_shifts_a_slope_is_not_called_a_wider_prior():
    assert causes_in(planting.in_arrays(more_causes.bioassay, jacobian=0)(0)) == set()


def test_fits_that_are_mixed_up_are_not_said_to_miss_a_mode():
    draws, truth, y = helpers.arrays(0, total=500)
    draws, truth = draws + 10 * y[:, None], truth + 10 * y
    draws[:25] = np.roll(draws[:25], 1, 0)
    assert "missed_mode" not in causes_in(sbival.check(draws, truth, data=y))


def test_a_prior_without_the_simulators_bounds_is_not_called_a_leak():
    assert causes_in(planting.in_arrays(causes.unbounded)(0)) == {"other_prior"}


def chains_with(draws, truth, y, num_warmup=500, **info):
    facts = RunFacts(sampler=SamplerFacts(num_warmup=num_warmup))
    run = sbival.Run(
        truth=truth, data=y, draws=draws, info=info, num_chains=1, thinned=True, facts=facts
    )
    return sbival.check(run)


def test_chains_that_stop_at_a_value_get_that_value_and_no_missed_mode():
    draws, truth, y = causes.truncated(np.random.default_rng(0))
    assert "missed_mode" not in causes_in(sbival.check(draws, truth, data=y))
    report = chains_with(draws, truth, y, divergences=40 * (y < -1).any(1))
    stop = re.search(r"diverge at theta\[.\] = (\S+),", remedy(report, "barrier"))[1]
    assert float(stop) == pytest.approx(-1, abs=0.05)


@pytest.mark.parametrize("sign", ["narrow", "r_hat"])
def test_chains_that_stall_are_not_said_to_miss_a_mode(sign):
    """Explosive data leave a few chains where they started."""
    draws, truth, y = helpers.arrays(0, total=500)
    stalled = np.arange(500) < 25
    truth, draws = 30 * y + truth, 30 * y[:, None] + draws
    width = 1e-3 if sign == "narrow" else 1
    draws[stalled] = draws[25:50, :1] + width * (draws - 30.5 * y[:, None])[stalled]
    report = chains_with(draws, truth, y, r_hat=1 + stalled * (sign == "r_hat"))
    assert causes_in(report) == set()


def test_a_short_warm_up_is_blamed_only_if_the_chains_mix_badly():
    _, truth, y = helpers.arrays(0, total=500)
    healthy = y[:, None] / 2 + 0.5 + SD * helpers.autoregressive(1, (500, 99, 2), 0.15)
    assert causes_in(chains_with(healthy, truth, y, 50, r_hat=np.ones(500))) == set()
    thinned = helpers.arrays(0, total=500, spread=0.6)[0]
    remedy(chains_with(thinned, truth, y, 50, r_hat=np.full(500, 1.3)), "short_warm_up")


@pytest.mark.slow
def test_weights_are_blamed_only_if_the_errors_grow_with_them():
    def check(weight_power, spread):
        draws, truth, y = helpers.arrays(0, total=500, num_draws=400)
        wider = np.random.default_rng(1).uniform(1, 3, (500, 1, 1))
        noise = (draws - y[:, None] / 2) / SD
        logs = ((1 - wider**2) * noise**2 / 2).sum(2)
        draws = y[:, None] / 2 + spread * SD * wider * noise
        return firmly.check(draws, truth, data=y, log_weights=weight_power * logs)

    assert "Check the weights" in remedy(check(0.2, 1), "wrong_weights")
    assert causes_in(check(1, 1.6)) == set()
    check(1, 1).assert_passed()


@pytest.mark.parametrize(
    ("centred", "divergences", "found"), [(1, 3, True), (0, 3, False), (1, 0, False)]
)
def test_a_funnel_is_found_from_the_draws_alone(centred, divergences, found):
    random = np.random.default_rng(0)
    mu, tau = random.normal(0, 3, (30, 99, 1)), random.gamma(2, 2, (30, 99, 1))
    theta = centred * mu + tau**centred * random.normal(size=(30, 99, 8))
    draws = np.concatenate([mu, theta, tau], axis=2)
    info = {"divergences": np.full(30, divergences)}
    run = sbival.Run(truth=draws[:, 0], data=None, draws=draws, info=info)
    names = ["mu", *(f"theta[{k}]" for k in range(8)), "tau"]
    text = funnel_remedy(run, names, draws)
    assert "that theta forms with small tau" in text if found else text is None
    if found:
        assert text.endswith("Draw z from a standard normal, and set theta = centre + tau * z.")
        facts = RunFacts(sampler=SamplerFacts(cures={"funnel": "Divide $sites by $scale."}))
        text = funnel_remedy(dataclasses.replace(run, facts=facts), names, draws)
        assert text.endswith("Use the non-centred form. Divide ['theta'] by tau.")
