import functools
import json

import numpy as np
import pytest
from scipy import signal, special

import sbival
from sbival.diagnostics.observed.regression import _PENALTIES, Ridge
from tests.helpers import NO_CHANCE, assert_rate_at_most

MIXING = np.array([[3.0, 3.0], [0.3, 0.0]])
COVARIANCE = np.linalg.inv(np.eye(2) + MIXING.T @ MIXING)


def correlated(random, total):
    """Each model gives truths, data, and the exact posterior of any data sets."""
    truth = random.normal(size=(total, 2))

    def posterior(y, count):
        noise = random.multivariate_normal([0, 0], COVARIANCE, (len(y), count))
        return (y @ MIXING @ COVARIANCE)[:, None] + noise

    return truth, random.normal(truth @ MIXING.T), posterior


def heteroscedastic(random, total):
    truth, noise = random.normal(size=total), 10 ** random.uniform(-2, 0, total)

    def posterior(y, count):
        mean, sd = y[:, :1] / (1 + y[:, 1:] ** 2), (1 + y[:, 1:] ** -2) ** -0.5
        return random.normal(mean, sd, (len(y), count))

    return truth, np.c_[random.normal(truth, noise), noise], posterior


def skewed(random, total):
    truth = random.gamma(0.7, 5, (total, 1))
    y = random.poisson(truth).astype(float)
    return truth, y, lambda y, count: random.gamma(0.7 + y[:, None], 1 / 1.2, (len(y), count, 1))


def two_modes(random, total):
    def signs(*shape):
        return random.choice([-1, 1], shape, p=[0.1, 0.9])

    def posterior(y, count):
        return random.normal(signs(len(y), count) * y / 1.01, 101**-0.5)

    truth = random.normal(size=total)
    return truth, random.normal(signs(total) * truth, 0.1)[:, None], posterior


def discrete(random, total):
    def posterior(y, count):
        return random.binomial(1, special.expit((y[:, None] - 0.5) / 0.3**2), (len(y), count, 2))

    truth = random.integers(2, size=(total, 2))
    return truth, random.normal(truth, 0.3), posterior


def heavy_tailed(random, total):
    truth, y, posterior = correlated(random, total)
    return np.exp(4 * truth), y, lambda y, count: np.exp(4 * posterior(y, count))


@functools.cache
def made(model, seed=0):
    truth, y, posterior = model(np.random.default_rng(seed), 600)
    return sbival.Run(truth=truth, data=y, draws=posterior(y, 99))


def exact(model, observed, count=2000):
    posterior = model(np.random.default_rng(1), 1)[2]
    return posterior(np.array([observed], float), count)[0]


def judged(model, observed, draws):
    return sbival.check_observed(made(model), observed, draws=draws, level=NO_CHANCE)


def scaled(draws, factor):
    centre = np.median(draws, 0)
    return centre + factor * (draws - centre)


Y = [2.0, 1.0]
RIGHT, SD = exact(correlated, Y), np.sqrt(np.diag(COVARIANCE))


def test_right_draws_pass_and_the_stated_limits_hold():
    answer = judged(correlated, Y, RIGHT)
    assert (answer.verdict, answer.draws.verdict, answer.predictive) == ("pass", "pass", None)
    assert "narrower by up to about" in answer.unchecked[0] and "check_fit" in answer.unchecked[0]
    shift, narrower, wider = answer.draws.unseen
    assert shift < 1 and max(narrower, wider) < 2
    for beyond in (RIGHT + 1.2 * shift * SD, scaled(RIGHT, 0.9 / narrower)):
        assert judged(correlated, Y, beyond).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("draws", "kind", "parameters", "size"),
    [
        (scaled(RIGHT, [1, 1 / 20]), "too_narrow", ("theta[1]",), 20),
        (scaled(RIGHT, [3, 1]), "too_wide", ("theta[0]",), 3),
        (RIGHT - SD * [0, 2], "shifted", ("theta[1]",), -2),
        (np.tile(RIGHT[:1], (500, 1)), "repeated", (), 1),
        (np.repeat(RIGHT[:4], 100, axis=0), "repeated", (), 4),
        (np.c_[RIGHT[:, 0], RIGHT[::-1, 1]], "correlation", ("theta[0]", "theta[1]"), 0),
    ],
)
def test_wrong_draws_are_named_with_their_size(draws, kind, parameters, size):
    answer = judged(correlated, Y, draws)
    assert answer.verdict == "inconclusive" and answer.remedies
    assert answer.draws.mismatch[:2] == (kind, parameters)
    assert answer.draws.mismatch.size == pytest.approx(size, rel=0.1, abs=0.1)
    assert all(name in answer.reason for name in ("the given draws", *parameters))
    assert json.loads(json.dumps(answer.to_dict(), allow_nan=False))["draws"]["doubted"] == [0]


def test_swapped_parameters_are_named():
    run = made(correlated)
    truth, draws = ({"a": x[..., 0], "b": 5 + 9 * x[..., 1]} for x in (run.truth, run.draws))
    swapped = {"b": RIGHT[:, 0], "a": 5 + 9 * RIGHT[:, 1]}
    named = sbival.Run(truth=truth, data=run.data, draws=draws)
    answer = sbival.check_observed(named, Y, draws=swapped, level=NO_CHANCE)
    assert answer.draws.mismatch[:2] == ("swapped", ("a", "b"))


def test_the_draws_of_another_data_set_are_doubted_and_an_outlier_is_not_judged():
    observed = [Y, [-5.0, 0.0], [0.0, 30.0], [0.0, 0.0]]
    answer = judged(correlated, observed, [RIGHT, RIGHT, RIGHT, exact(correlated, [0, 0])])
    assert (answer.draws.compared, answer.draws.doubted) == ((0, 1, 3), (1,))
    assert "for data set 1" in answer.reason and "data sets 2" in answer.unchecked[0]


def test_a_failure_stands_beside_a_doubt_and_no_draws_are_said_to_be_none():
    run = made(correlated)
    stuck = sbival.Run(truth=run.truth, data=run.data, draws=run.draws[:, [0] * 99])
    answer = sbival.check_observed(stuck, Y, draws=RIGHT[[0] * 99])
    assert not answer.passed and answer.draws.mismatch.kind == "repeated"
    biased = sbival.Run(truth=run.truth + SD, data=run.data, draws=run.draws)
    answer = sbival.check_observed(biased, Y, draws=scaled(RIGHT, 1 / 20))
    assert (answer.verdict, answer.draws.verdict) == ("fail", "inconclusive")
    answer = sbival.check_observed(run, Y, level=NO_CHANCE)
    assert answer.draws is None and "none were given" in answer.unchecked[0]


@pytest.mark.parametrize(
    ("model", "observed"),
    [
        (heteroscedastic, [0.5, 0.015]),
        (heteroscedastic, [0.5, 0.7]),
        (two_modes, [1.0]),
        (heavy_tailed, Y),
    ],
)
def test_narrow_draws_are_seen_whatever_the_shape(model, observed):
    draws = exact(model, observed)
    assert judged(model, observed, draws).draws.verdict == "pass"
    assert judged(model, observed, scaled(draws, 1 / 20)).verdict == "inconclusive"


def test_a_discrete_parameter_may_be_sure_of_the_right_value():
    assert judged(discrete, [1.2, -0.2], np.tile([1, 0], (500, 1))).draws.verdict == "pass"
    assert judged(discrete, [1.2, -0.2], np.tile([0, 0], (500, 1))).draws.verdict == "inconclusive"


@pytest.mark.slow
def test_short_chains_are_allowed_their_monte_carlo_error():
    noise = np.random.default_rng(0).multivariate_normal([0, 0], COVARIANCE, (30, 400))
    chains = signal.lfilter([0.19**0.5], [1, -0.9], noise, axis=1)[:, 200:]
    answer = judged(correlated, [Y] * 30, Y @ MIXING @ COVARIANCE + chains)
    assert len(answer.draws.compared) == 30 and not answer.draws.doubted


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("model", [heteroscedastic, skewed, two_modes, discrete, heavy_tailed])
def test_right_draws_are_hardly_ever_doubted(model):
    doubts = []
    for seed, count in enumerate([20, 99, 1000, 10_000]):
        _, observed, posterior = model(np.random.default_rng([seed, 1]), 30)
        answer = sbival.check_observed(
            made(model, seed), observed, draws=posterior(observed, count), seed=seed
        )
        doubts += [k in answer.draws.doubted for k in answer.draws.compared]
    assert len(doubts) > 100
    assert_rate_at_most(doubts, 0.001)


@pytest.mark.parametrize("num_columns", [3, 30])
def test_a_ridge_predicts_each_row_as_if_it_were_left_out(num_columns):
    random = np.random.default_rng(0)
    design, targets = random.normal(size=(21, num_columns)), random.normal(size=(20, 2))
    found = Ridge(design, targets, np.arange(20)).predict(np.array([4, 7]), 20).values[4]
    full = np.c_[np.ones(21), design / design[:20].std(0)]
    penalty = np.diag([0, *[20 * _PENALTIES[4]] * num_columns])
    for row, predicted in zip([4, 7, 20], found, strict=True):
        rest = np.setdiff1d(np.arange(20), row)
        slopes = np.linalg.solve(full[rest].T @ full[rest] + penalty, full[rest].T @ targets[rest])
        np.testing.assert_allclose(predicted, full[row] @ slopes)
