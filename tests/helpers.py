"""A model with a closed-form posterior: theta ~ N(0, I), y ~ N(theta, I), posterior N(y/2, I/2)."""

import contextlib
import functools
import importlib
import os
import types

import jax
import numpy as np
import pytest
from scipy import signal, stats

import sbival

SD = 0.5**0.5


def log_likelihood(theta, y):
    return -((y - theta) ** 2).sum() / 2


def simulator(size=2):
    return sbival.Simulator(
        lambda key: jax.random.normal(key, (size,)),
        lambda key, theta: theta + jax.random.normal(key, (size,)),
        log_likelihood=log_likelihood,
    )


def sampler(bias=0.0, spread=1.0, num_draws=99):
    def sample(key, y):
        return y / 2 + SD * (bias + spread * jax.random.normal(key, (num_draws, *y.shape)))

    return sample


def arrays(seed, total=300, size=2, bias=0.0, spread=1.0, num_draws=99):
    """Draws, truth and data."""
    random = np.random.default_rng(seed)
    truth = random.normal(size=(total, size))
    y = truth + random.normal(size=(total, size))
    noise = random.normal(size=(total, num_draws, size))
    return y[:, None] / 2 + SD * (np.asarray(bias) + np.asarray(spread) * noise), truth, y


def autoregressive(seed, shape, correlation):
    """Stationary, of unit variance, along axis 1."""
    noise = np.random.default_rng(seed).normal(size=shape)
    noise[:, 1:] *= (1 - correlation**2) ** 0.5
    return signal.lfilter([1], [1, -correlation], noise, axis=1)


def check_arrays(seed, *, options=None, **faults):
    draws, truth, y = arrays(seed, **faults)
    return sbival.check(draws, truth, data=y, seed=seed, **(options or {}))


NO_CHANCE = 1e-6
"""A p-value this small is never luck, so a test that has only one run does not rest on its seed."""

firmly = types.SimpleNamespace(
    **{
        name: functools.partial(getattr(sbival, name), level=NO_CHANCE)
        for name in ("check", "check_kernel", "compare", "validate")
    }
)
"""The package's verbs at the level `NO_CHANCE`: a right posterior passes them with any seed."""


def assert_surely_rejected(result):
    """For a report, or one quantity's result, at any level."""
    assert result.p_value < NO_CHANCE, result


def assert_normal(draws, mean, sd, atol=0.05):
    """Compare the draws of all fits, [N, S, ...], with their exact posteriors, of means [N, ...].

    This uses N * S numbers where ranks use N, so it sees far smaller faults than a verdict.
    """
    z = (draws - mean[:, None]) / sd
    np.testing.assert_allclose([z.mean(), z.std()], [0, 1], atol=atol)


def assert_same_distribution(simulated, by_hand):
    """Compare arrays [N, ...] by name with a list of dicts: each entry, and each pair's relation.

    An entry that is NaN by hand must be constant.
    """
    theirs = np.array([np.hstack([np.ravel(x) for x in row.values()]) for row in by_hand], float)
    ours = np.hstack([simulated[name].reshape(len(by_hand), -1) for name in by_hand[0]])
    hidden = np.isnan(theirs[0])
    assert (ours[:, hidden] == ours[0, hidden]).all()
    ours, theirs = ours[:, ~hidden], theirs[:, ~hidden]
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > NO_CHANCE
    ranks = stats.rankdata(np.vstack([ours, theirs]), axis=0) / len(ours) - 1
    features = np.hstack([ranks, abs(ranks)]).reshape(2, len(ours), -1)
    means, squares = (x.swapaxes(1, 2) @ x / len(ours) for x in (features, features**2))
    error = np.sqrt((squares - means**2).sum(0).clip(0) / len(ours))
    assert (abs(means[0] - means[1]) <= 6.5 * error + 1e-9).all()


LOW_LEVEL = 0.001
"""A gross fault is rejected even at this level, so a few repeats show that there is none."""


def _refuse_if_weak(accepted, total, rate):
    # With few repeats the binomial tolerance is so wide that broken code passes: at a rate of 0.05
    # it accepts 3 false alarms in 6. One event is always allowed, since luck can bring one.
    if not total or accepted > max(1, (rate + 0.25) * total + 1e-9):
        raise ValueError(
            f"Too weak to tell: {accepted:.0f} of {total} repeats may go wrong, where a share of "
            f"{rate:.3g} should. Use more repeats, or judge at a lower level and assert that rate."
        )


def assert_rate_at_most(events, rate):
    most = stats.binom.ppf(0.999, len(events), rate)
    _refuse_if_weak(most, len(events), rate)
    assert sum(events) <= most, np.mean(events)


def assert_rate_at_least(events, rate):
    least = stats.binom.ppf(0.001, len(events), rate)
    _refuse_if_weak(len(events) - least, len(events), 1 - rate)
    assert sum(events) >= least, np.mean(events)


def study_except(cases, *kept):
    """The values of one parameter of a slow test, of which `.ci/run` runs only those kept."""
    assert all(case in cases for case in kept)
    return [case if case in kept else pytest.param(case, marks=pytest.mark.study) for case in cases]


def slow_except(cases, *kept):
    """The values of one parameter, of which only those kept run by default."""
    assert all(case in cases for case in kept)
    return [case if case in kept else pytest.param(case, marks=pytest.mark.slow) for case in cases]


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


_compilations = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, _, **more: _compilations.append(more) if "backend_compile" in event else None
)


@contextlib.contextmanager
def compilations():
    """A list that holds, afterwards, an entry for each program that XLA compiled."""
    start, seen = len(_compilations), []
    yield seen
    seen += _compilations[start:]


def library(name):
    """An optional library. Without it the test is skipped, unless CI requires it."""
    if os.environ.get("SBIVAL_REQUIRE_PEERS"):
        return importlib.import_module(name)
    return pytest.importorskip(name)


def log_posterior(theta, y, spread=1.0):
    """The normalised density of `sampler`, for any leading axes."""
    return stats.norm.logpdf(theta, y / 2, spread * SD).sum(-1)


def check_with_density(seed, *, spread=1.0, options=None, **more):
    draws, truth, y = arrays(seed, spread=spread, **more)
    log_q = {
        "truth": log_posterior(truth, y, spread),
        "draws": log_posterior(draws, y[:, None], spread),
    }
    return sbival.check(draws, truth, data=y, log_density=log_q, seed=seed, **(options or {}))
