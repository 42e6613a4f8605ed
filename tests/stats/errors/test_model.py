"""The model of the error, against errors that were planted."""

import numpy as np
import pytest

import sbival
from benchmarks import bounds
from sbival.stats.errors.design import Design
from sbival.stats.errors.regression import NUM_WAVES, Regression, fit_log_scale, scales, terms_at
from tests import helpers
from tests.helpers import NO_CHANCE, assert_rate_at_most


@pytest.mark.parametrize("name", helpers.slow_except(bounds.POSTERIORS, "exponential"))
@pytest.mark.parametrize("fault", bounds.FAULTS)
def test_the_bounds_hold_together_with_few_draws(name, fault):
    found = [bounds.misses(name, bounds.FAULTS[fault], 100, 9, seed) for seed in range(150)]
    assert_rate_at_most(found, bounds.LEVEL)


@pytest.mark.parametrize("name", bounds.POSTERIORS)
def test_a_report_measures_the_errors_of_any_shape(name):
    draws, truth, y = bounds.planted(name, (0.3, 0.8, 0.5), 2000, 99, 0)
    report = sbival.check(draws, truth, data=y, level=NO_CHANCE)
    for size, lower, upper, spread, narrowest, widest, varying, *_ in report.to_table().values:
        assert lower < 0.3 < upper < lower + 0.6 and size == pytest.approx(0.3, abs=0.12)
        assert narrowest < 0.8 < widest and spread == pytest.approx(0.8, abs=0.1)
        assert 0.2 < varying < 0.5


def test_a_pass_has_bounds_too_and_no_varying_bias():
    draws, truth, y = helpers.arrays(0, 1000)
    report = sbival.check(draws, truth, data=y, level=NO_CHANCE)
    result = report.quantities["theta[0]"]
    # Those are the bounds of a t test, but for the skew that it allows for.
    assert np.ptp(result.bias_bounds) == pytest.approx(2 * 5.3 / 1000**0.5, rel=0.15)
    assert result.spread_bounds[0] < 1 < result.spread_bounds[1] and result.varying_bias == 0
    assert "Errors, largest first" in str(report)


def test_the_noise_of_an_uninformed_mean_is_no_varying_bias():
    values = np.random.default_rng(0).normal(size=(8000, 10, 2))
    report = sbival.check(2 * values[:, 1:], values[:, 0], level=NO_CHANCE)
    assert [report.quantities[name].varying_bias for name in report.estimates] == [0, 0]


def test_one_wild_fit_does_not_set_the_sizes():
    draws, truth, y = helpers.arrays(0, 1000, bias=0.5)
    draws[3] += 1e6
    result = sbival.check(draws, truth, data=y).quantities["theta[0]"]
    assert (result.bias, result.spread) == pytest.approx((0.5, 1), abs=0.12)


def test_the_regression_follows_a_curve_and_a_scale_and_leaves_noise_alone():
    random = np.random.default_rng(0)
    x, noise = random.normal(size=(2, 2000, 3))
    curve, scale = np.sin(2 * x[:, 0]), np.exp(0.5 * x[:, 1])
    design = Design.of([x], NUM_WAVES)
    regression = Regression(terms := terms_at(design, [x]), 3)
    fitted = terms @ regression.fit(np.column_stack([curve + noise[:, 0], noise[:, 1]]))
    assert (fitted[:, 0] - curve).std() < 0.25 and np.abs(fitted[:, 1]).mean() < 0.05
    sizes = (scale * np.abs(noise[:, 2]) / np.sqrt(2 / np.pi))[:, None]
    assert np.log(scales(terms, fit_log_scale(regression, terms, sizes))[:, 0] / scale).std() < 0.15


def test_a_posterior_without_a_variance_is_not_proved_and_its_fault_is_still_named():
    random = np.random.default_rng(0)
    y, noise = random.normal(0, 20, (1000, 1, 2)), random.standard_cauchy((1000, 100, 2))
    draws, truth = y + noise[:, 1:], (y + noise)[:, 0]
    assert "has no bound" in sbival.check(draws, truth, tolerance=0.2).reason
    assert sbival.check(y + noise[:, 1:] / 2, truth).diagnosis[0].kind == "too_narrow"


@pytest.mark.slow
@pytest.mark.parametrize("num_draws", [1, 3])
def test_draws_that_are_too_few_to_split_still_give_bounds(num_draws):
    draws, truth, y = helpers.arrays(0, 2000, bias=0.5, num_draws=num_draws)
    result = sbival.check(draws, truth, data=y, level=NO_CHANCE).quantities["theta[0]"]
    assert 0.2 < result.bias_bounds[0] < 0.5 < result.bias_bounds[1] < 0.9
    assert result.spread_bounds[0] < 1 < result.spread_bounds[1]
    assert num_draws > 1 or result.spread_bounds == (0, np.inf)
