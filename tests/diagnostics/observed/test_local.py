import numpy as np
import pytest

import sbival
from tests import helpers
from tests.helpers import NO_CHANCE, assert_rate_at_least, assert_rate_at_most


def answer(seed, place, *, size=2, bias=lambda y: 0, spread=lambda y: 1, total=600, level=0.1):
    """The data's columns after the second are noise. The observed data have `place` first."""
    draws, truth, y = helpers.arrays(seed, total)
    random = np.random.default_rng([seed, 1])
    noise = random.normal(0, 2**0.5, (total + 1, size - 2))
    centre, y = y[:, None] / 2, np.hstack([y, noise[1:]])[:, ::-1]
    shift, factor = (np.reshape(f(y), (-1, 1, 1)) for f in (bias, spread))
    draws = centre + (draws - centre) * factor + helpers.SD * shift * [1, 0]
    observed = np.r_[place, noise[0], 0]
    return sbival.check_observed(
        sbival.Run(truth=truth, data=y, draws=draws), observed, level=level, seed=seed
    )


@pytest.mark.parametrize("size", [2, 30])
@pytest.mark.slow
def test_a_right_posterior_keeps_the_level(size):
    found = [answer(seed, 0.5, size=size, total=200).local.p_value for seed in range(80)]
    assert_rate_at_most([p <= 0.05 for p in found], 0.05)


@pytest.mark.parametrize("size", helpers.slow_except([2, 30], 2))
def test_a_fault_fails_the_data_in_it_and_not_those_far_from_it(size):
    def local(seed, place):
        return answer(seed, place, size=size, bias=lambda y: 1.5 * (y[:, 0] > 1)).local

    assert_rate_at_most([local(seed, -1.0).p_value <= 0.05 for seed in range(25)], 0.05)
    inside = [local(seed, 2.0) for seed in range(8)]
    assert_rate_at_least([own.p_value <= 0.001 for own in inside], 0.99)
    assert np.median([own.diagnosis[0].size for own in inside]) == pytest.approx(1.5, abs=0.5)
    assert {(o.diagnosis[0].kind, *o.diagnosis[0].quantities) for o in inside} == {
        ("bias", "theta[0]")
    }
    assert all(len(own.simulations) <= 150 for own in inside)


@pytest.mark.slow
def test_a_fault_along_an_oblique_direction_of_many_fails_only_the_data_in_it():
    def failed(seed, place):
        draws, truth, y = helpers.arrays(seed, 1001, num_draws=19)
        random = np.random.default_rng([seed, 1])
        y = np.hstack([y / 2**0.5, random.normal(size=(1001, 48))])
        direction = random.choice([-1, 1], 50) / 50**0.5
        y[0] += (place - y[0] @ direction) * direction
        draws[..., 0] += 1.5 * helpers.SD * (y @ direction > 0)[:, None]
        run = sbival.Run(truth=truth[1:], data=y[1:], draws=draws[1:])
        return sbival.check_observed(run, y[0], seed=seed).local.verdict == "fail"

    assert_rate_at_most([failed(seed, -1.5) for seed in range(12)], 0.005)
    assert_rate_at_least([failed(seed, 1.5) for seed in range(4)], 0.99)


def test_errors_that_cancel_over_the_prior_are_named_on_each_side():
    def spread(y):
        return np.where(y[:, 0] > 0, 0.5, 2.0)

    found = [answer(0, place, spread=spread, level=NO_CHANCE) for place in (2.0, -2.0)]
    assert [own.local.diagnosis[0].kind for own in found] == ["too_narrow", "too_wide"]
    assert {own.reason for own in found} == {"the posterior is wrong near these data."}


def test_with_none_near_even_a_wrong_posterior_is_inconclusive():
    found = answer(0, 12.0, bias=lambda y: 2).local
    assert (found.verdict, found.p_value) == ("inconclusive", 1)
    assert found.distance > 2 and "no simulation is near" in found.text


def test_few_simulations_or_failed_fits_nearby_are_inconclusive():
    few = answer(0, 0.0, total=40, level=NO_CHANCE)
    assert few.verdict == "inconclusive" and "needs 60" in few.local.text
    holed = [
        answer(0, place, bias=lambda y: np.where(y[:, 0] > 1.5, np.nan, 0), level=NO_CHANCE)
        for place in (1.5, -1.5)
    ]
    assert [own.verdict for own in holed] == ["inconclusive", "pass"]
    assert "have no usable fit" in holed[0].local.text
