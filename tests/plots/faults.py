"""A report for each kind of fault that has a view of its own."""

import functools

import numpy as np

import sbival
from tests.helpers import SD


def _exact(size, total=500, num_draws=99):
    """Truths, data, the posterior means [N, 1, D], and each fit's right offsets from those."""
    random = np.random.default_rng(0)
    truth = random.normal(size=(total, size))
    y = random.normal(truth)
    return truth, y, y[:, None] / 2, SD * random.normal(size=(total, num_draws, size))


def _in_first(change, size=3, total=500, **options):
    truth, y, mean, noise = _exact(size, total)
    draws = mean + noise
    draws[..., 0] = change(mean[..., 0], noise[..., 0], y)
    return sbival.check(draws, truth, data=y, **options)


def shared_width():
    truth, y, mean, noise = _exact(30, 300)
    return sbival.check(mean + 0.95 * noise, truth, data=y)


def bend():
    truth, y, mean, noise = _exact(3)
    offset = truth - mean[:, 0]
    truth[:, 1] = mean[:, 0, 1] + 0.6 * offset[:, 1] + 0.8 * (offset[:, 0] ** 2 - SD**2)
    return sbival.check(mean + noise, truth, data=y)


def correlation():
    truth, y, mean, noise = _exact(3)
    noise[..., 2] = 0.7 * noise[..., 0] + 0.51**0.5 * noise[..., 2]
    return sbival.check(mean + noise, truth, data=y)


def field():
    random = np.random.default_rng(0)
    centres, walks = random.normal(size=(200, 1, 1)), random.normal(size=(200, 50, 64)).cumsum(2)
    smoothed = 0.8 * walks + 0.1 * (walks[..., np.r_[0, :63]] + walks[..., np.r_[1:64, 63]])
    return sbival.check((10 * centres + smoothed)[:, 1:], (10 * centres + walks)[:, 0])


def slow_chains():
    truth, y, mean, noise = _exact(2)
    for step in range(1, noise.shape[1]):
        noise[:, step] = 0.98 * noise[:, step - 1] + (1 - 0.98**2) ** 0.5 * noise[:, step]
    return sbival.check(mean + noise, truth, data=y, num_chains=1)


def leakage():
    random = np.random.default_rng(0)
    return sbival.check(random.normal(0.5, 12**-0.5, (500, 99)), random.random(500))


def slight_by_density():
    densities = {
        "log_likelihood": lambda theta, y: -((y - theta) ** 2).sum() / 2,
        "log_prior": lambda theta: -(theta**2).sum() / 2,
    }
    return _in_first(lambda mean, noise, y: mean + noise + 0.12, total=50, **densities)


FAULTS = {
    "right": lambda: _in_first(lambda mean, noise, y: mean + noise),
    "bias": lambda: _in_first(lambda mean, noise, y: mean + noise + 0.3),
    "narrow": lambda: _in_first(lambda mean, noise, y: mean + 0.6 * noise),
    "local": lambda: _in_first(lambda mean, noise, y: mean + noise + (y[:, 1:2] > 0.8)),
    "ignored data": lambda: _in_first(lambda mean, noise, y: noise / SD),
    "shared width": shared_width,
    "bend": bend,
    "correlation": correlation,
    "field": field,
    "slow chains": slow_chains,
    "leakage": leakage,
    "slight, by density": slight_by_density,
}


@functools.cache
def report_of(name):
    return FAULTS[name]()
