"""A broken premise is repaired, or named in an inconclusive verdict. It hides no other fault."""

import dataclasses

import jax
import numpy as np
import pytest

import sbival
from benchmarks import premises
from tests import helpers
from tests.helpers import NO_CHANCE, SD, firmly

# A case of the benchmark: the kind of its breach, or for a repaired one, words of its note.
UNREPAIRED = {
    "the other parameter's truth is constant": "constant_truths",
    "truths on a grid": "truths_on_grid",
    "autocorrelation of 0.99": "autocorrelation",
    "sticky chains": "autocorrelation",
    "antithetic draws": "dependent_draws",
    "stratified draws": "dependent_draws",
    "one key for all fits": "shared_randomness",
    "weights, effective size near 3": "few_effective_draws",
    "a sixth of the fits lost, by their truth": "missing_fits",
    "a date in six digits": "rounding",
    "3 decimals before exp, sd 0.0014": "rounding",
}
REPAIRED = {
    "ten data sets for each truth": "Only 100 of the 1,000 simulations",
    "truths resampled from a quarter as many": "One simulation was judged for each truth",
    "one parameter's truths repeat": "Only 100 of the 1,000 simulations",
    "ten data sets for each discrete truth": "Only 100 of the 1,000 simulations",
    "99 draws resampled from 99": "their counts were taken as weights",
    "99 draws resampled from 30": "their counts were taken as weights",
    "a constant in six digits": "rounded to 6 significant digits",
    "Dirichlet(0.05), with exact zeros": "edge of their support",
}
COSTLY = ("99 draws resampled from 3,000", "99 draws resampled from 99")


def kinds(report):
    return [finding.kind for finding in report.diagnosis]


def text(report):
    return " ".join(str(report).split())


@pytest.mark.parametrize("name", UNREPAIRED)
def test_a_breach_without_a_repair_is_the_headline(name):
    report = premises.report_of(name, 0)
    assert (report.verdict, kinds(report)[0]) == ("inconclusive", UNREPAIRED[name])
    assert report.diagnosis[0].remedy in text(report)
    assert "is wrong" not in str(report)
    assert "% too" not in str(report).partition("What this run could catch")[0]
    assert not report.regions


@pytest.mark.parametrize("name", REPAIRED)
def test_a_repaired_run_passes_and_says_what_was_done(name):
    report = premises.report_of(name, 0, level=NO_CHANCE)
    assert report.passed
    assert REPAIRED[name] in text(report)


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n in COSTLY)) for n in premises.CASES]
)
def test_a_fault_that_the_premise_cannot_explain_still_fails(name):
    report = premises.report_of(name, 1, faulty=True)
    assert (report.verdict, report.reason) == ("fail", "the inference is wrong.")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    helpers.study_except(
        [
            "ten data sets for each truth",
            "99 draws resampled from 99",
            "autocorrelation of 0.8",
            "weights, effective size near 10",
        ],
        "ten data sets for each truth",
        "weights, effective size near 10",
    ),
)
def test_false_alarms_stay_within_the_level(name):
    verdicts = [premises.report_of(name, seed, total=400).verdict for seed in range(30)]
    helpers.assert_rate_at_most([verdict == "fail" for verdict in verdicts], premises.LEVEL)


def test_one_truth_in_every_row_does_not_vary():
    arguments = premises.gaussian(np.random.default_rng(0), 300, 0, np.full((300, 2), 0.4))
    report = sbival.check(**arguments)
    assert report.verdict == "inconclusive"
    assert report.reason.startswith("the truths do not vary in theta[0], theta[1]")


def test_a_constant_truth_excuses_the_parameters_that_depend_on_it():
    """With a + b measured, fixing b makes the right posterior of a look too wide."""
    random = np.random.default_rng(0)
    truth = random.normal(size=(500, 2)) * [1, 0]
    y, covariance = random.normal(truth.sum(1), 0.3), np.linalg.inv(np.eye(2) + 1 / 0.09)
    noise = random.multivariate_normal([0, 0], covariance, (500, 99))
    report = sbival.check(y[:, None, None] / 2.09 + noise, truth, data=y)
    assert report.quantities["theta[0]"].rejected
    assert kinds(report) == ["constant_truths"]


def test_natural_repeats_break_no_premise():
    random = np.random.default_rng(0)
    shape = (400, 100)
    for values in (
        random.poisson(4, shape),
        random.choice([0.1, 0.25, np.pi, 7.3], shape),
        random.normal(size=shape) * (random.random(shape) < 0.5),
        random.normal(size=shape).clip(-1, 1),
        random.normal(size=shape).round(2),
        np.stack([random.random(shape) < 1e-4, random.normal(size=shape)], axis=-1),
    ):
        report = firmly.check(values[:, 1:], values[:, 0])
        assert (report.verdict, report.num_draws, len(report.set_aside)) == ("pass", 99, 0)


def test_a_spike_that_the_sampler_lacks_is_no_repeated_truth():
    random = np.random.default_rng(0)
    truth = random.normal(size=400) * (random.random(400) < 0.5)
    assert firmly.check(random.normal(0, SD, (400, 99)), truth).verdict == "fail"


def test_repeated_truths_are_set_aside_on_every_route(tmp_path):
    arguments = premises.ten_data_sets_a_truth(np.random.default_rng(0), 1000, 0)
    stored = sbival.from_simulations(arguments["truth"], arguments["data"])
    for name in ("draws", "truth"):
        np.save(tmp_path / name, arguments[name])
    reports = [
        firmly.validate(stored, helpers.sampler()),
        firmly.validate(stored, helpers.sampler(), stop_early=True),
        firmly.check(sbival.read_draws(tmp_path / "draws.npy", tmp_path / "truth.npy")),
    ]
    for report in reports:
        assert (report.verdict, len(report.set_aside)) == ("pass", 900)
        judged = report.to_pandas().index
        assert len(np.unique(report.run.truth[judged], axis=0)) == len(judged) == 100
    dropped = firmly.validate(stored, helpers.sampler(), keep_draws=False)
    assert (dropped.verdict, kinds(dropped)) == ("inconclusive", ["repeated_truths"])


def test_chains_that_are_long_enough_are_thinned_without_being_declared():
    _, truth, y = helpers.arrays(0)
    noise = helpers.autoregressive(1, (300, 400, 2), 0.8)
    report = firmly.check(y[:, None] / 2 + SD * noise, truth, data=y)
    assert report.passed
    assert 18 <= report.num_draws <= 28
    assert report.run.num_draws == 400
    narrow = sbival.check(y[:, None] / 2 + 0.7 * SD * noise, truth, data=y)
    assert (narrow.verdict, kinds(narrow)[0]) == ("fail", "too_narrow")


@pytest.mark.slow
def test_an_early_look_does_not_stop_at_a_rejection_that_a_premise_explains():
    def resampled(key, y):
        draws = helpers.sampler(num_draws=15)(key, y)
        return jax.random.choice(jax.random.fold_in(key, 1), draws, (99,))

    report = firmly.validate(helpers.simulator(), resampled, stop_early=True)
    assert (report.verdict, report.num_simulations) == ("pass", 1000)


@pytest.mark.parametrize("rounded_truth", [False, True])
def test_a_posterior_that_printing_has_lost_cannot_pass(rounded_truth):
    random = np.random.default_rng(0)
    sharp, broad = random.uniform(1, 10, 200), random.normal(size=(200, 100))
    draws = premises.printed(sharp[:, None] + 1e-9 * random.normal(3, 1, (200, 99)))
    truth = premises.printed(sharp) if rounded_truth else sharp
    report = firmly.check({"a": draws, "b": broad[:, 1:]}, {"a": truth, "b": broad[:, 0]})
    assert report.verdict == "inconclusive"
    assert report.diagnosis[0].quantities == ("a",)


def test_a_wrong_constant_fails():
    draws, truth, _ = helpers.arrays(0)
    given = {"theta": draws, "c": np.full(draws.shape[:2], 0.3)}, {"theta": truth}
    assert firmly.check(given[0], given[1] | {"c": np.full(300, 1 / 3)}).verdict == "fail"


@pytest.mark.parametrize("size", [np.sum, np.mean])
def test_a_sum_that_is_zero_but_for_rounding_is_left_out(size):
    values = np.random.default_rng(0).normal(size=(300, 100, 5)).astype(np.float32)
    values -= values.mean(2, keepdims=True)
    tiny = 1e-9 * values[..., 0]
    draws = {"a": values[:, 1:, 0], "zero": size(values[:, 1:], 2), "tiny": tiny[:, 1:]}
    truth = {"a": values[:, 0, 0], "zero": np.zeros(300, np.float32), "tiny": tiny[:, 0]}
    report = firmly.check(draws, truth)
    assert report.passed
    assert "tiny" in report.ranks and "zero" not in report.ranks


def with_facts(bias=0.0, **fields):
    draws, truth, y = helpers.arrays(0, bias=bias)
    run = sbival.Run(truth=truth, data=y, draws=draws)
    return firmly.check(dataclasses.replace(run, **fields))


def test_a_run_in_which_most_fits_diverge_cannot_pass():
    most, few = ({"divergences": (np.arange(300) < count) * 3} for count in (200, 30))
    assert kinds(with_facts(info=most)) == ["divergences"]
    assert with_facts(info=few).passed
    assert with_facts(bias=1, info=most).verdict == "fail"


def test_a_coverage_tolerance_claims_the_coverage_alone_and_gives_the_bias():
    draws, truth, y = helpers.arrays(0, total=1000, spread=5)

    def reason(centre):
        own = draws - y[:, None] / 2 + centre[:, None]
        log_q = {
            "truth": -((truth - centre) ** 2).sum(-1),
            "draws": -((own - centre[:, None]) ** 2).sum(-1),
        }
        return firmly.check(
            own, truth, data=y, log_density=log_q, tolerance={"coverage": 0.05}
        ).reason

    claim = "only the coverage was judged, and it is within the tolerance of 0.05."
    assert reason(y / 2) == claim
    # The bias is y, whose sd is 2 posterior sd.
    assert reason(-y / 2).startswith(claim)
    assert float(reason(-y / 2).split("about ")[1].split()[0]) == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize(
    ("name", "verdict", "words"),
    [
        ("ten data sets for each truth", "pass", "One simulation was judged for each truth"),
        ("99 draws resampled from 30", "pass", "their counts were taken as weights"),
        ("the other parameter's truth is constant", "inconclusive", ": the truths do not vary"),
        ("autocorrelation of 0.99", "inconclusive", ": the draws are autocorrelated"),
    ],
)
def test_the_premises_hold_for_observed_data_too(name, verdict, words):
    def answer(bias):
        arguments = premises.CASES[name][0](np.random.default_rng(0), 2000, bias)
        return sbival.check_observed(sbival.Run(**arguments), [0.3, 0.2], level=1e-4)

    assert (right := answer(0)).verdict == verdict
    assert words in text(right)
    assert answer(3).verdict == "fail"


def test_a_kernel_is_not_blamed_for_a_prior_that_draws_one_value():
    simulator = sbival.Simulator(lambda key: 0.0, lambda key, theta: jax.random.normal(key))
    report = sbival.check_kernel(
        simulator, lambda key, theta, y: y / 2 + SD * jax.random.normal(key), num_simulations=256
    )
    assert report.verdict == "inconclusive"
    assert report.reason.startswith("the truths do not vary in theta")


def test_draws_in_the_order_of_their_density_are_not_thinned():
    draws, truth, y = helpers.arrays(0)
    order = ((draws - y[:, None] / 2) ** 2).sum(2, keepdims=True).argsort(1)
    report = firmly.check(np.take_along_axis(draws, order, 1), truth, data=y)
    assert (report.verdict, report.num_draws, report.notes) == ("pass", 99, ())


@pytest.mark.parametrize("num_chains", [None, 1])
def test_draws_that_were_resampled_in_a_few_fits_alone_are_not_blamed(num_chains):
    draws, truth, y = helpers.arrays(0, total=1000)
    draws[::4] = draws[::4, np.random.default_rng(0).integers(3, size=99)]
    report = firmly.check(draws, truth, data=y, num_chains=num_chains)
    assert report.verdict != "fail"
    assert "their counts were taken as weights" in text(report)
