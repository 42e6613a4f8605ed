"""For draws `spread` times as wide as a Gaussian posterior, the coverage has a closed form."""

import json

import numpy as np
import pytest
from scipy import stats

import sbival
from tests import helpers
from tests.helpers import (
    NO_CHANCE,
    assert_rate_at_least,
    assert_rate_at_most,
    assert_same,
    check_with_density,
)


def exact_coverage(level, spread):
    return stats.chi2.cdf(spread**2 * stats.chi2.ppf(level, 2), 2)


@pytest.mark.parametrize(
    ("spread", "word", "other"),
    [(0.8, "overconfident", "conservative"), (1.3, "conservative", "overconfident")],
)
def test_the_coverage_has_its_closed_form_and_its_sign(spread, word, other):
    report = check_with_density(0, total=4000, spread=spread)
    for level in (0.3, 0.683, 0.9):
        exact = exact_coverage(level, spread)
        assert report.expected_coverage(level) == pytest.approx(exact, abs=0.035)
        assert report.calibrated_level(exact) == pytest.approx(level, abs=0.04)
        assert report.expected_coverage(report.calibrated_level(level)) >= level
    assert report.coverage.direction == report.quantities["hpd"].problem == word
    assert report.quantities["hpd"].coverage == {}
    assert word in str(report) and other not in str(report)
    assert json.loads(json.dumps(report.to_dict()))["coverage"]["direction"] == word
    exact = -np.log(np.pi * spread**2) - spread**-2
    assert abs(report.mean_log_density.estimate - exact) < 5 * report.mean_log_density[1]
    assert report.mean_log_density[1] == pytest.approx(spread**-2 / 4000**0.5, rel=0.12)
    ax = sbival.plots.plot_expected_coverage(report)
    assert word in ax.get_title()
    np.testing.assert_allclose(ax.lines[-1].get_ydata()[1:-1], report.coverage.held)


@pytest.mark.slow
def test_a_right_posterior_is_given_no_direction_and_few_draws_no_bias():
    reports = [check_with_density(seed, total=100) for seed in range(60)]
    assert all(report.coverage.direction is None for report in reports if report.passed)
    assert_rate_at_most([not report.passed for report in reports], 0.01)
    coarse = check_with_density(0, total=4000, num_draws=4)
    assert coarse.expected_coverage(0.9) == pytest.approx(0.9, abs=0.02)
    assert (coarse.expected_coverage(0), coarse.expected_coverage(1)) == (0, 1)


def test_the_calibrated_level_is_the_conformal_quantile_or_says_why_not():
    report = check_with_density(0, total=50, spread=0.9)
    assert report.calibrated_level(0.6) == (np.sort(report.ranks["hpd"])[30] + 1) / 100
    with pytest.warns(UserWarning, match="50 simulations are too few"):
        assert report.calibrated_level(0.99) == 1
    with pytest.warns(UserWarning, match="lower density than all 99 draws"):
        assert check_with_density(0, spread=0.4).calibrated_level(0.9) == 1


def test_arrays_give_the_ranks_of_the_function_in_any_order_of_axes():
    draws, truth, y = helpers.arrays(0)
    at_truth, at_draws = helpers.log_posterior(truth, y), helpers.log_posterior(draws, y[:, None])
    expected = (at_draws > at_truth[:, None]).sum(1)
    by_function = sbival.check(
        draws, truth, data=y, log_density=lambda theta, y: -((theta - y / 2) ** 2).sum()
    )
    swapped = sbival.check(
        draws.swapaxes(0, 1),
        truth,
        axes="SND",
        log_density={"truth": at_truth, "draws": at_draws.T},
    )
    for report in (by_function, swapped, check_with_density(0)):
        assert_same(report.ranks["hpd"], expected)
    assert_same(swapped.log_densities, at_truth)


def test_densities_are_thinned_with_their_chains_and_skip_failed_rows():
    truth = np.random.default_rng(1).normal(size=300)
    draws = helpers.autoregressive(0, (300, 600), 0.8)
    draws[5] = np.nan
    log_q = {"truth": -(truth**2), "draws": -(draws**2)}
    report = helpers.firmly.check(draws, truth, num_chains=1, log_density=log_q)
    assert report.passed and report.num_draws < 200
    kept = np.delete(draws, 5, 0)[:, (stride := 600 // report.num_draws) - 1 :: stride]
    assert_same(report.ranks["hpd"], (kept**2 < np.delete(truth, 5)[:, None] ** 2).sum(1))


def test_a_density_of_zero_at_a_truth_is_told():
    draws, truth, y = helpers.arrays(0)
    log_q = {"truth": helpers.log_posterior(truth, y), "draws": np.zeros((300, 99))}
    log_q["truth"][3] = -np.inf
    report = sbival.check(draws, truth, log_density=log_q)
    assert float(report.mean_log_density) == -np.inf
    assert "density is 0 at the truth in 1 " in report.notes[0]


@pytest.mark.parametrize(
    ("log_q", "message"),
    [
        ({"truth": np.zeros(300)}, "needs 'truth' .N. and 'draws'"),
        ({"truth": np.zeros(300), "draws": np.zeros((99, 300))}, "Transpose the second"),
        ({"truth": np.zeros((300, 2)), "draws": np.zeros((300, 99))}, r"shape \(300, 2\) at the"),
    ],
)
def test_bad_density_arrays_are_refused(log_q, message):
    with pytest.raises(ValueError, match=message):
        sbival.check(*helpers.arrays(0)[:2], log_density=log_q)


def test_without_a_density_there_is_no_coverage():
    report = helpers.check_arrays(0)
    assert report.mean_log_density is None and "highest-density" not in str(report)
    for call in (report.expected_coverage, report.calibrated_level):
        with pytest.raises(ValueError, match="log_density="):
            call(0.9)
    with pytest.raises(ValueError, match="needs the sampler's density"):
        helpers.check_arrays(0, options={"tolerance": {"coverage": 0.05}})


def tolerant(seed, spread, tolerance=None, **more):
    options = {"tolerance": tolerance or {"coverage": 0.05}, "level": more.pop("level", 0.05)}
    return check_with_density(seed, spread=spread, options=options, **more)


@pytest.mark.slow
@pytest.mark.study
def test_the_tolerance_keeps_its_level_at_its_edge_and_catches_what_is_beyond():
    levels = np.linspace(0, 1, 101)
    assert (levels - exact_coverage(levels, 0.934)).max() == pytest.approx(0.05, abs=0.001)
    at_edge = np.array([tolerant(seed, 0.934).verdict for seed in range(60)])
    assert_rate_at_most(at_edge == "fail", 0.05)
    assert_rate_at_most(at_edge == "pass", 0.05)
    assert_rate_at_least([tolerant(seed, 0.75).verdict == "fail" for seed in range(15)], 0.95)


def test_the_tolerance_accepts_any_caution_and_names_overconfidence():
    cautious = tolerant(0, 3.0, level=NO_CHANCE)
    assert (cautious.verdict, cautious.coverage.direction) == ("pass", "conservative")
    assert cautious.quantities["theta[0]"].p_value is None
    assert cautious.to_dict()["tolerance"] == {"bias": None, "spread": None, "coverage": 0.05}
    bold = tolerant(0, 0.5, level=NO_CHANCE)
    assert bold.reason == "the errors exceed the tolerance of 0.05 in coverage."
    assert bold.diagnosis[0].text.startswith("The posterior is overconfident")


@pytest.mark.slow
def test_each_part_of_a_joint_tolerance_is_judged():
    wide = {"bias": 0.4, "spread": 0.7, "coverage": 0.02}
    verdicts = [tolerant(0, own, wide, total=600, level=NO_CHANCE) for own in (0.7, 1.3, 3)]
    assert [report.verdict for report in verdicts] == ["fail", "pass", "fail"]
    assert vars(verdicts[0].tolerance) == wide


def test_the_prior_does_not_pass_a_coverage_tolerance():
    _, truth, y = helpers.arrays(0)
    draws = np.random.default_rng(1).normal(size=(300, 99, 2))
    log_q = {"truth": -(truth**2).sum(1), "draws": -(draws**2).sum(2)}
    report = sbival.check(draws, truth, data=y, log_density=log_q, tolerance={"coverage": 0.05})
    assert report.verdict == "inconclusive" and "look alike" in report.reason


def test_draws_beyond_the_truths_edge_are_reported_as_a_share():
    random = np.random.default_rng(0)
    truth, draws = random.uniform(-1, 1, 1000), random.uniform(-1.25, 1.25, (1000, 99))
    assert sbival.check(draws, truth).fit_summary["outside_prior"] == pytest.approx(0.2, abs=0.03)
    assert "outside_prior" not in sbival.check(draws / 1.25, truth).fit_summary
