"""The tests in whitened coordinates."""

import numpy as np
import pytest
from scipy import stats

import sbival
from benchmarks import oblique_faults
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.directions import oblique
from sbival.diagnostics.verdict import pipeline
from tests import helpers
from tests.helpers import assert_rate_at_least, assert_rate_at_most

FAULTS = {fault.__name__: fault for kind in oblique_faults.FAULTS.values() for fault in kind}
POSTERIORS = {
    "Gaussian": lambda random: random.normal(size=(60, 20, 3)),
    "log-normal": lambda random: random.lognormal(0, 1.5, (60, 20, 3)),
    "rare events": lambda random: 1.0 * (random.random((60, 20, 3)) < 0.03),
    "more parameters than draws": lambda random: random.normal(size=(60, 8, 14)).cumsum(2),
}


def found_in(draws, truth, data, seed=0):
    run = sbival.Run(truth=truth, data=data, draws=draws)
    outcome = pipeline.check_whole(run, Criteria(seed=seed, level=0.05), (oblique,))
    return outcome.details(oblique.Directions).found


@pytest.mark.parametrize("name", helpers.slow_except(POSTERIORS, "log-normal"))
def test_each_p_value_keeps_its_level(name):
    p_values = []
    for seed in range(100):
        values = POSTERIORS[name](random := np.random.default_rng(seed))
        found = found_in(values[:, 1:], values[:, 0], random.normal(size=(60, 2)), seed)
        p_values += [direction.p_value for direction in found.values()]
    assert_rate_at_most(np.array(p_values) <= 0.02, 0.02)
    assert 0.3 < np.median(p_values) < 0.7


@pytest.mark.parametrize(
    ("name", "test"),
    [
        ("thin_shift_in_3", "shift"),
        ("shift_with_sum_in_3", "shift with data"),
        ("oblique_narrow_in_5", "widths"),
        ("bend_lost_in_4_warped", "third moments"),
        ("two_modes_merged_in_3", "fourth moments"),
        ("two_modes_added_in_8", "own shape"),
    ],
)
def test_each_test_sees_its_own_fault_however_the_axes_are_turned(name, test):
    rejected = []
    for seed in range(12):
        draws, truth, y = FAULTS[name](np.random.default_rng(seed), 600)
        turn = stats.ortho_group.rvs(truth.shape[1], random_state=seed)
        rejected.append(found_in(draws @ turn, truth @ turn, y)[test].p_value < 0.005)
    assert_rate_at_least(rejected, 0.97)


def test_a_bias_along_a_thin_direction_is_named_with_its_size():
    draws, truth, y = helpers.arrays(0, 1000, size=3, bias=[0, 0, 0.35])
    thin = np.array([[1, 1, 0], [0, 0, 1], [0.02, -0.02, 0]])
    finding = sbival.check(draws @ thin, truth @ thin, data=y).diagnosis[0]
    assert (finding.kind, finding.quantities) == ("bias", ("theta[0]", "theta[1]"))
    assert finding.size == pytest.approx(0.35, abs=0.12)
