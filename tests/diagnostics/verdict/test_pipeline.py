"""False alarms, power and diagnoses, over many fixed seeds."""

import numpy as np
import pytest
from scipy import stats

import sbival
from benchmarks import faults
from benchmarks.families import FAMILIES
from tests import helpers
from tests.helpers import (
    NO_CHANCE,
    assert_rate_at_least,
    assert_rate_at_most,
    assert_surely_rejected,
    check_arrays,
)


def check_family(name, seed, fault=None, size=None, total=300, level=0.05):
    family, random = FAMILIES[name], np.random.default_rng([7, seed])
    truth, y = family.simulate(random, total)
    draws = fault(family, random, y, size) if fault else family.posterior(random, y)
    return sbival.check(
        draws, truth, data=y, log_likelihood=family.log_likelihood, level=level, seed=seed
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    helpers.study_except(["discrete", "Gaussian", "skewed", "multimodal"], "discrete", "skewed"),
)
def test_right_posteriors_keep_the_level_in_the_verdict_and_in_each_test(name):
    reports = [check_family(name, seed, total=100, level=0.2) for seed in range(120)]
    assert_rate_at_most([not report.passed for report in reports], 0.2)
    for quantity in ("theta[0]", "mahalanobis", "tarp_data", "correlation", "log_likelihood"):
        for test in reports[0].quantities[quantity].tests:
            assert_rate_at_most([r.quantities[quantity].tests[test] <= 0.05 for r in reports], 0.06)


@pytest.mark.slow
@pytest.mark.study
def test_false_alarms_at_the_default_level():
    """With 1,500 repeats, a true rate of 0.03 fails this test 99 times in 100."""
    reports = (check_arrays(seed, total=64, num_draws=19) for seed in range(1500))
    levels, verdicts = zip(*((report.level, report.verdict) for report in reports), strict=True)
    assert set(levels) == {0.01}
    assert_rate_at_most([verdict != "pass" for verdict in verdicts], 0.01)


@pytest.mark.slow
def test_heavy_tails_and_an_uninformative_likelihood_raise_no_alarm():
    def alarm(seed):
        random = np.random.default_rng(seed)
        pooled, y = random.standard_cauchy((100, 20, 2)), random.standard_cauchy((100, 5)) ** 3
        return not sbival.check(pooled[:, 1:], pooled[:, 0], data=y, level=0.1, seed=seed).passed

    assert_rate_at_most([alarm(seed) for seed in range(100)], 0.1)


def modrak(seed, fault, total):
    """The bivariate case of Modrák et al. (2023)."""
    random, covariance = np.random.default_rng(seed), np.array([[1, 0.8], [0.8, 1]])
    root, precision = np.linalg.cholesky(covariance).T, np.linalg.inv(covariance)
    mu = random.normal(size=(total, 2)) @ root
    y = mu[:, None] + random.normal(size=(total, 3, 2)) @ root
    used = y[:, {"prior": 3, "drops first": 1}.get(fault, 0) :]
    noise = random.normal(size=(total, 99, 2)) @ (np.eye(2) if fault == "independent" else root)
    count = used.shape[1] + 1
    draws = used.sum(1, keepdims=True) / count + noise / count**0.5
    return sbival.check(
        draws,
        mu,
        data=y,
        log_likelihood=lambda mu, y: -((y - mu) @ precision * (y - mu)).sum() / 2,
        level=0.05,
    )


@pytest.mark.parametrize(
    "fault", helpers.slow_except(["prior", "drops first", "independent"], "drops first")
)
def test_modrak_faults_pass_marginal_ranks_and_fail_the_verdict(fault):
    reports = [modrak(seed, fault, 150) for seed in range(30)]
    assert_rate_at_least([r.verdict == "fail" for r in reports], 0.95)
    assert_rate_at_least([r.quantities["log_likelihood"].rejected for r in reports], 0.8)
    assert_rate_at_most([r.quantities["theta[0]"].tests["ecdf"] <= 0.05 for r in reports], 0.05)


def test_modrak_right_posterior_passes():
    assert_rate_at_most([not modrak(seed, None, 150).passed for seed in range(20)], 0.05)


def test_a_sampler_that_ignores_its_data_fails_and_is_told_so():
    random = np.random.default_rng(0)
    truth = random.normal(size=500)
    report = sbival.check(random.normal(size=(500, 99)), truth, data=random.normal(truth, 0.1))
    assert_surely_rejected(report)
    assert "ignores the data" in report.diagnosis[0].text


@pytest.mark.parametrize(
    ("fault", "kind", "size", "words"),
    [
        ({"bias": [0, 0.4]}, "bias", 0.4, "theta[1] is biased high"),
        ({"bias": [-2, 0]}, "bias", -2, "theta[0] is biased low"),
        ({"spread": 0.75}, "too_narrow", 0.75, "% too narrow"),
        ({"spread": [1, 1.4]}, "too_wide", 1.4, "theta[1] is"),
    ],
)
def test_the_diagnosis_names_the_fault_and_its_size(fault, kind, size, words):
    findings = [check_arrays(seed, total=500, **fault).diagnosis[0] for seed in range(5)]
    assert_rate_at_least([f.kind == kind and words in f.text for f in findings], 0.99)
    assert np.median([f.size for f in findings if f.kind == kind]) == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize(
    ("name", "fault", "size", "words"),
    [
        ("Gaussian", faults.correlation_lost, None, "Marginals fine, correlations wrong"),
        ("Gaussian", faults.bias_follows_data, 0.4, "depends on the data"),
        pytest.param("skewed", faults.skew_lost, 1, "wrong skew", marks=pytest.mark.slow),
    ],
)
def test_other_diagnoses(name, fault, size, words):
    reports = [check_family(name, seed, fault, size, total=1000) for seed in range(5)]
    assert_rate_at_least([any(words in f.text for f in r.diagnosis) for r in reports], 0.99)


def test_a_ripple_is_not_blamed_on_bias_spread_or_skew():
    """The truth's ranks ripple, with the mean, spread and skew of uniform ones."""

    def kind(seed):
        random = np.random.default_rng(seed)
        pooled = np.sort(random.normal(size=(2000, 100)))
        ranks = random.choice(np.r_[:30, 45:55, 70:100], 2000)
        ranks = np.where(random.random(2000) < 0.3, random.integers(45, 55, 2000), ranks)
        is_truth = np.arange(100) == ranks[:, None]
        draws = random.permuted(pooled[~is_truth].reshape(2000, 99), axis=1)
        return sbival.check(draws, pooled[is_truth]).diagnosis[0].kind

    assert_rate_at_least([kind(seed) in ("shape", "unclear") for seed in range(5)], 0.99)


def test_coverage_matches_the_closed_form():
    report = check_arrays(0, total=12_000, spread=0.7)
    for nominal, actual in report.quantities["theta[0]"].coverage.items():
        exact = 2 * stats.norm.cdf(0.7 * stats.norm.ppf(0.5 + nominal / 2)) - 1
        assert actual == pytest.approx(exact, abs=0.025)


@pytest.mark.slow
def test_a_thousand_parameters_neither_break_nor_drown_a_slight_shared_fault():
    assert check_arrays(0, total=100, size=1000, num_draws=49, options={"level": NO_CHANCE}).passed
    report = check_arrays(0, total=100, size=1000, num_draws=49, spread=0.98)
    assert_surely_rejected(report.quantities["mahalanobis"])
    assert report.diagnosis[0].kind == "too_narrow"


@pytest.mark.slow
def test_ten_thousand_data_do_not_hide_a_sampler_that_uses_half():
    def verdicts(seed):
        random = np.random.default_rng(seed)
        truth = random.normal(size=200)
        y = random.normal(truth[:, None], 100, (200, 10_000))
        for used in (y, y[:, :5000]):
            precision = 1 + used.shape[1] / 1e4
            mean = used.sum(1, keepdims=True) / 1e4 / precision
            draws = random.normal(mean, precision**-0.5, (200, 99))
            yield sbival.check(draws, truth, data=y, seed=seed).verdict

    right, half = zip(*map(verdicts, range(5)), strict=True)
    assert_rate_at_most([verdict != "pass" for verdict in right], 0.01)
    assert_rate_at_least([verdict == "fail" for verdict in half], 0.99)


@pytest.mark.slow
@pytest.mark.study
def test_the_stated_sensitivity_is_met():
    bias, narrow, wide, _ = vars(check_arrays(0, total=200).sensitivity).values()
    for fault in ({"bias": [bias, 0]}, {"spread": [1 - narrow, 1]}, {"spread": [1 + wide, 1]}):
        assert_rate_at_least(
            [not check_arrays(s, total=200, **fault).passed for s in range(60)], 0.8
        )
    assert_rate_at_most(
        [not check_arrays(s, total=200, bias=[bias / 2, 0]).passed for s in range(40)], 0.3
    )


def test_required_simulations_inverts_the_sensitivity():
    total = sbival.required_simulations(bias=0.25, num_parameters=2)
    assert check_arrays(0, total=total).sensitivity.bias == pytest.approx(0.25, rel=0.03)
    assert 3.7 < sbival.required_simulations(bias=0.125, num_parameters=2) / total < 4.3
    total = sbival.required_simulations(spread=0.2, num_parameters=2)
    assert check_arrays(0, total=total).sensitivity.too_wide == pytest.approx(0.2, rel=0.03)
    with pytest.raises(TypeError, match="bias=, spread="):
        sbival.required_simulations()


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize(("bias", "spread"), [(0.3, 0.8), (0, 1.2), (-0.3, 1.0)])
def test_errors_at_the_edge_of_the_tolerance_keep_the_level(bias, spread):
    options = {"tolerance": {"bias": 0.3, "spread": 0.2}, "level": 0.1}
    reports = [check_arrays(s, bias=bias, spread=spread, options=options) for s in range(40)]
    verdicts = np.array([report.verdict for report in reports])
    assert_rate_at_most(verdicts == "fail", 0.1)
    assert_rate_at_most(verdicts == "pass", 0.1)
    strict = [check_arrays(seed, bias=bias, spread=spread) for seed in range(5)]
    assert_rate_at_least([report.verdict == "fail" for report in strict], 0.99)


def test_errors_beyond_the_tolerance_fail():
    options = {"tolerance": 0.1}
    for fault in ({"bias": 0.4}, {"spread": 0.7}, {"spread": 1.4}):
        assert_surely_rejected(check_arrays(0, total=1000, options=options, **fault))
    _, truth, y = helpers.arrays(0)
    prior = np.random.default_rng(1).normal(size=(300, 99, 2))
    assert_surely_rejected(sbival.check(prior, truth, data=y, **options))


def test_hpd_and_pointwise_quantities():
    def log_density(theta, y):
        return -((theta - y / 2) ** 2).sum()

    draws, truth, y = helpers.arrays(0, total=600, spread=0.8)
    report = sbival.check(
        draws, truth, data=y, log_density=log_density, pointwise=lambda t, y: -((t - y) ** 2)
    )
    distance = ((np.concatenate([truth[:, None], draws], 1) - y[:, None] / 2) ** 2).sum(-1)
    np.testing.assert_array_equal(report.ranks["hpd"], (distance[:, 1:] < distance[:, :1]).sum(1))
    assert_surely_rejected(report.quantities["hpd"])
    assert {"pointwise[0]", "pointwise[1]"} < set(report.ranks)


@pytest.mark.slow
def test_the_learned_quantity_bounds_the_divergence():
    report = check_arrays(0, total=1200, bias=[1, 0], options={"learn": True})
    assert_surely_rejected(report.quantities["learned"])
    assert len(report.ranks["learned"]) == 600
    estimate, error = report.divergence
    assert 0.3 < estimate < 0.5 + 3 * error  # The true KL divergence is bias^2 / 2.


@pytest.mark.slow
@pytest.mark.study
def test_the_learned_quantity_keeps_its_level():
    reports = [check_arrays(s, total=120, num_draws=9, options={"learn": True}) for s in range(30)]
    assert_rate_at_most([r.quantities["learned"].tests["bias"] <= 0.1 for r in reports], 0.1)
    assert np.mean([r.divergence.estimate for r in reports]) < 0.01


@pytest.mark.parametrize(
    ("bias", "spread", "correlation", "findings"),
    [
        ([0.3, 0], 1, -0.8, {"bias": "theta[0] is biased high"}),
        (0, 0.7, -0.8, {"too_narrow": "too narrow"}),
        (0, 0.6, 0, {"too_narrow": "too narrow", "correlation": "correlations are wrong"}),
    ],
)
def test_correlated_parameters_get_the_planted_findings_and_no_others(
    bias, spread, correlation, findings
):
    def exact(seed):
        random = np.random.default_rng(seed)
        truth = random.multivariate_normal([0, 0], [[1, -0.8], [-0.8, 1]], 1000)
        noise = random.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], (1000, 99))
        found = {f.kind: f.text for f in sbival.check(bias + spread * noise, truth).diagnosis}
        return found.keys() == findings.keys() and all(findings[k] in found[k] for k in found)

    helpers.assert_rate_at_least([exact(seed) for seed in range(5)], 0.99)
