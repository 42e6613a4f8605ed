"""A tolerance passes only when it is proved."""

import numpy as np
import pytest

import sbival
from benchmarks import bounds
from tests import helpers
from tests.helpers import SD, assert_rate_at_least, assert_rate_at_most


def check(total=1000, seed=0, tolerance=0.3, **fault):
    draws, truth, y = helpers.arrays(seed, total, **fault)
    return sbival.check(draws, truth, data=y, tolerance=tolerance, seed=seed)


def test_a_pass_has_its_bounds_inside_and_says_what_was_shown():
    report = check(bias=0.05, spread=1.05)
    assert report.passed and "bias is within 0.3 sd and its width is within 30%" in report.reason
    assert (report.to_table()[["bias low", "bias high"]].abs() < 0.3).all(axis=None)
    assert "no error in width was found" in check(tolerance={"bias": 0.3}).reason


def test_too_few_simulations_are_inconclusive_and_the_number_asked_for_is_enough():
    finding = check(30, tolerance=0.05).diagnosis[0]
    assert finding.kind == "unproved_tolerance" and 4000 < finding.size < 30_000
    assert f"{finding.size:,} simulations" in finding.text
    assert check(int(check(100, tolerance=0.25).diagnosis[0].size), tolerance=0.25).passed


def test_a_bias_that_cancels_over_the_data_does_not_pass_although_the_width_covers_it():
    draws, truth, y = helpers.arrays(0, 1000, spread=1.17)
    report = sbival.check(draws + 0.6 * SD * y[:, None] / 2**0.5, truth, data=y, tolerance=0.2)
    assert (report.verdict, report.diagnosis[0].kind) == ("fail", "data_dependent_bias")


@pytest.mark.parametrize("turn", [1, 1j**0.5], ids=["along the axes", "diagonal"])
def test_a_truth_on_crossing_lines_does_not_pass(turn):
    (draws, _, y), random = helpers.arrays(0, 1000), np.random.default_rng(1)
    points = turn * random.normal(size=1000) * random.choice([1, 1j], 1000)
    truth = y / 2 + np.column_stack([points.real, points.imag])
    assert not sbival.check(draws, truth, data=y, tolerance=0.2).passed


def test_a_tolerated_bias_of_sharp_modes_does_not_fail():
    draws, truth, y = bounds.planted("two modes", (0.15, 1, 0), 3000, 99, 0)
    assert sbival.check(draws, truth, data=y, tolerance=0.2).verdict != "fail"


def test_a_run_stops_once_its_tolerance_is_proved():
    options = {"tolerance": 0.5, "stop_early": True}
    report = sbival.validate(helpers.simulator(), helpers.sampler(), **options)
    assert report.passed and 64 <= report.num_simulations <= 512
    unprovable = options | {"tolerance": {"bias": 0.5}}
    assert (
        sbival.validate(helpers.simulator(), helpers.sampler(), **unprovable).num_simulations
        == 1000
    )


@pytest.mark.slow
def test_at_the_edge_of_the_tolerance_it_seldom_passes_or_fails_and_well_inside_it_passes():
    def verdicts(bias, count):
        options = {"tolerance": 0.6, "stop_early": True, "level": 0.05, "num_simulations": 256}
        sampler = helpers.sampler(bias=np.array([bias, 0]))
        runs = (
            sbival.validate(helpers.simulator(), sampler, seed=s, **options) for s in range(count)
        )
        return np.array([report.verdict for report in runs])

    at_edge = verdicts(0.6, 60)
    assert_rate_at_most(at_edge != "inconclusive", 0.05)
    assert_rate_at_least(verdicts(0.1, 20) == "pass", 0.9)


def test_check_observed_gives_the_error_at_the_data_and_proves_a_tolerance_there():
    draws, truth, y = helpers.arrays(0, 2000)
    run = sbival.Run(truth=truth, data=y, draws=draws + 0.4 * SD * y[:, None, :1])
    error = sbival.check_observed(run, [2.0, 0.0]).local.errors["theta[1]"]
    assert error.bias == pytest.approx(0.8, abs=0.25) and error.bias_bounds[1] > 0.8
    verdicts = [
        sbival.check_observed(run, [place, 0.0], tolerance=tolerance).verdict
        for place, tolerance in [(2.0, 0.2), (0.0, 0.05), (0.0, 0.5)]
    ]
    assert verdicts == ["fail", "inconclusive", "pass"]
