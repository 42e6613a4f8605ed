"""Truths from a proposal, as in the later rounds of a sequential method."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import sbival
from benchmarks.rounds import NOISE, OBSERVED, POSTERIORS, PRIOR, PROPOSALS, later_round
from sbival.stats import goodness, resampling
from tests import helpers
from tests.helpers import NO_CHANCE, firmly

GAUSSIAN, UNCORRECTED = PROPOSALS["Gaussian"][0], "takes a Gaussian proposal for its prior"


def judged(proposal, posterior, seed=0, total=1000, **options):
    draws, theta, x = later_round(seed, proposal, posterior, total)
    options = {"log_prior": PRIOR, "log_proposal": PROPOSALS[proposal][0], "seed": seed} | options
    return firmly.check(draws, theta, data=x, **options)


def sampler(posterior):
    return lambda key, x: POSTERIORS[posterior](x, jax.random.normal(key, (99, 2)))


@pytest.mark.parametrize("proposal", PROPOSALS)
def test_the_right_posterior_passes_and_the_uncorrected_one_fails(proposal):
    report = judged(proposal, "right")
    assert report.passed and report.run.num_draws == 99 > report.num_draws
    assert any("come from a proposal" in note for note in report.notes)
    wrong = judged(proposal, UNCORRECTED)
    assert wrong.verdict == "fail"
    assert proposal == "truncated" or "proposal's correction" in wrong.diagnosis[0].remedy


@pytest.mark.parametrize("posterior", ["right", UNCORRECTED])
def test_without_the_proposal_a_known_prior_makes_it_inconclusive(posterior, tmp_path):
    report = judged("Gaussian", posterior, log_proposal=None)
    assert (report.verdict, report.diagnosis[0].kind) == ("inconclusive", "stray_truths")
    assert "log_proposal=" in report.diagnosis[0].remedy
    report.run.save(tmp_path / "run.npz")
    assert firmly.check(sbival.load_run(tmp_path / "run.npz")).verdict == "inconclusive"


def test_another_proposal_than_the_true_one_is_a_broken_premise():
    report = judged("Gaussian", "right", log_proposal=dist.Normal(OBSERVED, 2 * NOISE))
    assert report.verdict == "inconclusive" and "do not follow log_proposal" in report.reason


def test_a_fault_still_fails_if_the_truths_follow_their_prior():
    draws, truth, y = helpers.arrays(0, bias=1)
    assert firmly.check(draws, truth, data=y, log_prior=dist.Normal()).verdict == "fail"


def test_the_truth_is_a_uniform_pick_even_among_three_draws():
    """Weighting three draws alone would be far off."""
    random, ranks = np.random.default_rng(0), []
    for _ in range(6000):
        pool = np.append(random.normal(size=3), random.normal(1.5))
        picks = resampling.beside_the_last(resampling.normalised(1.5 * pool), 3, random)
        ranks.append((pool[picks] < pool[-1]).sum() + random.integers(1 + (picks == 3).sum()))
    assert stats.chisquare(np.bincount(ranks)).pvalue > NO_CHANCE


@pytest.mark.slow
@pytest.mark.parametrize("proposal", helpers.study_except(list(PROPOSALS), "Gaussian"))
def test_false_alarms_are_within_the_level(proposal):
    reports = [judged(proposal, "right", seed, 200, level=0.1) for seed in range(80)]
    helpers.assert_rate_at_most([not report.passed for report in reports], 0.1)


def test_sizes_are_those_of_the_posterior_itself():
    bias = judged("Gaussian", "biased by 0.3 sd", total=4000).quantities["theta[0]"].bias
    spread = judged("Gaussian", "20% too narrow", total=4000).quantities["theta[0]"].spread
    assert (bias, spread) == pytest.approx((0.3, 0.8), abs=0.07)


def test_validate_gives_the_same_as_check_whole_in_parts_or_saved(tmp_path):
    _, theta, x = later_round(0, "Gaussian", "right", 300)
    stored = sbival.from_simulations(theta, x, log_prior=PRIOR, log_proposal=GAUSSIAN)
    report = firmly.validate(stored, sampler("right"))
    report.run.save(tmp_path / "run.npz")
    assert report.passed
    assert firmly.check(sbival.load_run(tmp_path / "run.npz")).p_value == report.p_value
    assert firmly.validate(stored, sampler("right"), stop_early=True, keep_draws=False).passed
    assert firmly.validate(stored, sampler(UNCORRECTED), stop_early=True).verdict == "fail"
    with pytest.raises(ValueError, match="simulations from the prior"):
        sbival.recalibrate(report)


def test_truths_that_the_prior_rules_out_are_left_out_by_name():
    random = np.random.default_rng(0)
    theta = random.normal(0.5, 0.5, 2000)
    x = random.normal(theta, 0.3)
    draws = stats.truncnorm.rvs(-x / 0.3, np.inf, x, 0.3, (99, 2000), random_state=random).T
    densities = {"log_prior": dist.Uniform(0, 100), "log_proposal": dist.Normal(0.5, 0.5)}
    report = firmly.check(draws, theta, data=x, **densities)
    assert report.passed and f"rules out {(theta < 0).sum()} of" in " ".join(str(report).split())
    np.testing.assert_array_equal(report.ranked, np.flatnonzero(theta > 0))
    assert (
        firmly.check(random.normal(x, 0.3, (99, 2000)).T, theta, data=x, **densities).verdict
        == "fail"
    )


def test_draws_that_never_reach_the_proposal_cannot_pass():
    draws, theta, x = later_round(0, "truncated", "right", 200)
    densities = {"log_prior": PRIOR, "log_proposal": PROPOSALS["truncated"][0]}
    assert not firmly.check(draws + np.array([-3, 3]), theta, data=x, **densities).passed


def test_chains_are_thinned_before_they_are_resampled():
    _, theta, x = later_round(0, "Gaussian", "right", 300)
    draws = x[:, None] + NOISE * helpers.autoregressive(0, (300, 1000, 2), 0.8)
    assert firmly.check(draws, theta, data=x, log_prior=PRIOR, log_proposal=GAUSSIAN).passed


def test_a_proposal_needs_the_prior():
    draws, theta, x = later_round(0, "Gaussian", "right", 50)
    with pytest.raises(TypeError, match="without log_prior"):
        sbival.check(draws, theta, log_proposal=GAUSSIAN)
    with pytest.raises(TypeError, match="without log_prior"):
        sbival.validate(sbival.from_simulations(theta, x, log_proposal=GAUSSIAN), sampler("right"))


def test_rounds_are_ranked_by_the_density_under_the_proposal_and_show_their_progress():
    def report(posterior, seed=0):
        draws, theta, x = later_round(seed, "Gaussian", posterior, 600)
        mean = POSTERIORS[posterior](x, 0)
        sd = POSTERIORS[posterior](x, 1) - mean
        log_q = {
            "truth": stats.norm.logpdf(theta, mean, sd).sum(-1),
            "draws": stats.norm.logpdf(draws, mean[:, None], sd[:, None]).sum(-1),
        }
        options = {"log_prior": PRIOR, "log_proposal": GAUSSIAN, "log_density": log_q}
        return firmly.check(draws, theta, data=x, **options)

    first = report(UNCORRECTED)
    paired = sbival.compare({"one": first, "two": report("right")})
    assert (paired.best, paired.ranking.measure) == ("two", "mean log density")
    apart = sbival.compare({"one": first, "two": report("right", 1)})
    assert (apart.best, apart.ranking.measure) == ("two", "miscalibration")
    assert apart.progress["one"].spread > 0.2 > apart.progress["two"].spread
    assert "From one to two" in " ".join(str(apart).split())
    assert apart.plot().axes[0].get_title() == "round by round"


def ordered(random, count):
    return np.sort(random.normal(size=(count, 3)), axis=1)


def with_its_square(random, count):
    return random.normal(size=(count, 1)) ** [1, 2]


SLOPPY = {
    "half-normal": (lambda r, n: abs(r.normal(size=(n, 2))), lambda x: -(x**2).sum(1) / 2),
    "ordered": (ordered, lambda x: -(x**2).sum(1) / 2),
    "simplex": (lambda r, n: r.dirichlet([2, 3, 4], n), lambda x: np.log(x) @ [1, 2, 3]),
    "flat": (lambda r, n: r.uniform(3, 7, (n, 2)), lambda x: np.zeros(len(x))),
    "derived": (with_its_square, lambda x: -(x[:, 0] ** 2) / 2),
    "counts": (
        lambda r, n: 1.0 * r.poisson(4, (n, 2)),
        lambda x: stats.poisson.logpmf(x, 4).sum(1),
    ),
    "copies": (
        lambda r, n: r.normal(size=(n // 10, 2)).repeat(10, 0),
        lambda x: -(x**2).sum(1) / 2,
    ),
    "Cauchy": (lambda r, n: r.standard_cauchy((n, 30)), lambda x: -np.log1p(x**2).sum(1)),
}


@pytest.mark.parametrize("name", SLOPPY)
def test_truths_follow_a_density_that_leaves_its_support_unsaid(name):
    draw, density = SLOPPY[name]
    randoms = map(np.random.default_rng, range(20))
    found = [goodness.misfit(draw(r, 600), density, r, knows_support=False) for r in randoms]
    helpers.assert_rate_at_most([own.p_value <= 0.02 for own in found], 0.02)


@pytest.mark.parametrize(
    "change", [lambda x: x + 0.5, lambda x: 0.6 * x, lambda x: x[abs(x) < 1.2]]
)
def test_a_shifted_narrowed_or_truncated_column_is_named(change):
    random = np.random.default_rng(0)
    column = change(random.normal(size=1000))
    points = np.column_stack([random.normal(size=(len(column), 2)), column])
    found = goodness.misfit(points, lambda x: -(x**2).sum(1) / 2, random, knows_support=False)
    assert found.p_value < NO_CHANCE and found.columns[0] == 2
