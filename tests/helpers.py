"""A model with a closed-form posterior: theta ~ N(0, I), y ~ N(theta, I), posterior N(y/2, I/2)."""

import contextlib

import jax
import numpy as np
from scipy import stats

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


def check_arrays(seed, *, options=None, **faults):
    draws, truth, y = arrays(seed, **faults)
    return sbival.check(draws, truth, data=y, seed=seed, **(options or {}))


def assert_rate_at_most(events, rate):
    assert sum(events) <= stats.binom.ppf(0.999, len(events), rate), np.mean(events)


def assert_rate_at_least(events, rate):
    assert sum(events) >= stats.binom.ppf(0.001, len(events), rate), np.mean(events)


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
