"""The diagnosis names what is there, and nothing else."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats

import sbival
from benchmarks import diagnoses
from benchmarks.families import FAMILIES
from benchmarks.faults import CASES
from tests import helpers
from tests.helpers import SD, assert_rate_at_least, assert_rate_at_most


def kinds(report):
    return [finding.kind for finding in report.diagnosis]


@pytest.mark.parametrize("shift", [4, -10, 100])
def test_a_large_shift_is_a_bias_of_that_size_and_nothing_else(shift):
    reports = [helpers.check_arrays(seed, total=1000, bias=shift) for seed in range(5)]
    assert_rate_at_least([kinds(report) == ["bias"] for report in reports], 0.99)
    for report in reports:
        result = report.quantities["theta[0]"]
        assert result.bias == pytest.approx(shift, rel=0.1)
        assert result.spread == pytest.approx(1, abs=0.15)
        assert "wide" not in str(report).replace("too wide.", "") and "skew" not in str(report)


@pytest.mark.parametrize(
    "dimensions", [(1, 2), pytest.param((10, 50), marks=[pytest.mark.slow, pytest.mark.study])]
)
@pytest.mark.parametrize(
    "fault", helpers.slow_except(diagnoses.FAULTS, diagnoses.bias, diagnoses.too_narrow)
)
def test_the_planted_kind_comes_first_and_alone(fault, dimensions):
    cases = [
        (size, each) for size in diagnoses.SIZES for each in diagnoses.settings(fault, dimensions)
    ]
    cases = cases[:: 1 if 1 in dimensions else 3]
    named = []
    # Only detections count as repeats, and rates of 0.9 and 0.1 need 20 of them.
    for seed, case in zip(range(60), itertools.cycle(cases)):
        named.append(diagnoses.kinds_named(fault, *case, 2 * seed))
        if len(named) >= len(cases) and sum(map(bool, named)) >= 20:
            break
    counts = diagnoses.tally(fault, named)
    assert counts["detected"] >= len(named) / 3
    assert_rate_at_least(
        [True] * counts["first"] + [False] * (counts["detected"] - counts["first"]), 0.9
    )
    assert_rate_at_most(
        [True] * counts["false"] + [False] * (counts["detected"] - counts["false"]), 0.1
    )


def test_a_slight_error_of_width_is_not_called_a_wrong_shape_or_correlation():
    family, named = FAMILIES["Gaussian"], []
    cases = [case for case in CASES[:4] if case[3] != "bias"]
    for seed, (_, fault, size, kind) in zip(range(60), itertools.cycle(cases)):
        random = np.random.default_rng([5, seed])
        truth, y = family.simulate(random, 300)
        report = sbival.check(fault(family, random, y, size), truth, data=y, level=0.05, seed=seed)
        named += [finding.kind == kind for finding in report.diagnosis[:1]]
    assert_rate_at_least(named, 0.9)


@pytest.mark.slow
def test_a_sampler_that_ignores_its_key_is_told_so():
    def told(seed):
        fixed = jax.random.key(seed)
        report = sbival.validate(
            helpers.simulator(), lambda key, y: helpers.sampler()(fixed, y), num_simulations=4000
        )
        assert "share their random numbers" in str(report)
        assert "the inference is wrong" not in report.reason
        return kinds(report) == ["shared_randomness"]

    assert_rate_at_least([told(seed) for seed in range(4)], 0.99)


def antithetic(random, shape):
    half = random.normal(size=(shape[0], shape[1] // 2, shape[2]))
    return np.concatenate([half, -half], axis=1)


def sobol(random, shape):
    points = [stats.qmc.Sobol(shape[2], seed=random).random(shape[1]) for _ in range(shape[0])]
    return special.ndtri(np.array(points).clip(1e-9, 1 - 1e-9))


def shared(random, shape):
    return np.broadcast_to(random.normal(size=shape[1:]), shape)


PATTERNS = {antithetic: "antithetic", sobol: "Sobol", shared: "share their random numbers"}


@pytest.mark.parametrize("noise", PATTERNS)
def test_dependent_draws_are_named_and_do_not_hide_a_real_fault(noise):
    for seed in range(4):
        _, truth, y = helpers.arrays(seed, total=400)
        draws = y[:, None] / 2 + SD * noise(np.random.default_rng(seed), (400, 16, 2))
        report = sbival.check(draws, truth, data=y)
        assert PATTERNS[noise] in str(report).replace("\n    ", " ")
        assert set(kinds(report)) <= {"shared_randomness", "dependent_draws"}
        assert kinds(sbival.check(draws + 3 * SD, truth, data=y))[0] == "bias"


@pytest.mark.parametrize("num_draws", [9, 99])
def test_independent_draws_are_not_called_dependent(num_draws):
    reports = [helpers.check_arrays(seed, total=64, num_draws=num_draws) for seed in range(30)]
    assert not any(report.notes for report in reports)


def test_a_tail_that_chains_never_enter_is_not_put_down_to_slight_autocorrelation():
    def first_kind(seed):
        _, truth, y = helpers.arrays(seed, total=1000)
        noise = helpers.autoregressive(seed + 100, (1000, 99, 2), 0.35)
        noise[..., 0] = special.ndtri(0.12 + 0.88 * special.ndtr(noise[..., 0]))
        return kinds(sbival.check(y[:, None] / 2 + SD * noise, truth, data=y))[0]

    assert_rate_at_most([first_kind(seed) == "autocorrelation" for seed in range(4)], 0.01)


@pytest.mark.parametrize(
    "fault", [diagnoses.bias, diagnoses.too_narrow, diagnoses.data_dependent_bias]
)
def test_a_gross_fault_in_one_of_two_correlated_parameters_brings_no_second_finding(fault):
    named = [diagnoses.kinds_named(fault, 10, (2, 0.6, False), 2 * seed) for seed in range(5)]
    assert_rate_at_least([own == [fault.__name__] for own in named], 0.99)
