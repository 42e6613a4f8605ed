"""Planted causes on models that no other set has. Never tune a remedy on them."""

import numpy as np
import numpyro
import numpyro.distributions as dist

from benchmarks.causes import NONE, PRIOR, UNDERTRAINED, UNUSED
from benchmarks.families import NUM_DRAWS
from benchmarks.planting import NUM_SIMULATIONS as N
from benchmarks.planting import grid_draws, in_arrays, in_network, in_numpyro

SUBSTRATE = np.array([0.2, 0.5, 1, 2, 4, 8])


def kinetics(random, prior_sd=0.5, jacobian=1, noise=0.2, counted=1.0, scale=1.0):
    """The two positive constants of Michaelis and Menten, on a grid of their logs."""
    truth = random.lognormal(0, 0.5, (N, 2))
    y = random.normal(truth[:, :1] * SUBSTRATE / (truth[:, 1:] + SUBSTRATE), 0.2)
    weights = counted * np.ones(6) / noise**2

    def log_density(log_speed, log_half):
        curve = np.exp(log_speed) * SUBSTRATE[:, None] / (np.exp(log_half) + SUBSTRATE[:, None])
        prior = -(log_speed**2 + log_half**2) / prior_sd**2 / 2
        fit = (scale * y * weights) @ curve - weights @ curve**2 / 2
        return prior + (jacobian - 1) * (log_speed + log_half) + fit

    axes = np.linspace(-2.5, 2.5, 150), np.linspace(-3, 3, 50)
    return np.exp(grid_draws(random, log_density, *axes)), truth, y


def variances(random, shape=5.0, rate=4.0, power=1.0, rows=3, root=False):
    """Two variances with inverse gamma priors, of three observations each."""
    truth = 4 / random.gamma(5, 1, (N, 2))
    y = random.normal(0, truth[..., None] ** 0.5, (N, 2, 3))
    squares = (y[:, None, :, :rows] ** 2).sum(3)
    draws = (rate + power * squares / 2) / random.gamma(
        shape + power * rows / 2, 1, (N, NUM_DRAWS, 2)
    )
    return draws**0.5 if root else draws, truth, y.reshape(N, 6)


def bearing(random, both_sides=False, outliers=0.0):
    """A position, from a sensor that cannot tell left from right."""
    truth = random.normal(0, 4, (N, 2))
    y = random.normal(np.column_stack([abs(truth[:, 0]), truth[:, 1]]), 0.2)
    y[:, 1] += random.normal(0, 4, N) * (random.random(N) < outliers)
    draws = random.normal(y[:, None] * 400 / 401, 0.2, (N, NUM_DRAWS, 2))
    draws[..., 0] *= random.choice([-1, 1], (N, NUM_DRAWS if both_sides else 1))
    return draws, truth, y


def random_slopes(y):
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    spread = numpyro.sample("spread", dist.Exponential(2))
    with numpyro.plate("subjects", len(y)):
        own = numpyro.sample("own", dist.Normal(slope, spread))
        numpyro.sample("y", dist.Normal(own * np.linspace(0.2, 1, len(y)), 1), obs=y)


def quantiles(random, count, prior_sd=1.0, size=30, freedom=10, units=1.0):
    """A location and a log scale, from six quantiles of a sample."""
    theta = random.normal(0, prior_sd * np.array([1, 0.4]), (count, 2))
    sample = theta[:, :1] + np.exp(theta[:, 1:]) * random.standard_t(freedom, (count, size))
    return theta, units * np.quantile(sample, np.linspace(0.1, 0.9, 6), axis=1).T


def ricker(random, count, low=0.2, noise=0.15, detection=30, shift=0.0):
    """A growth rate and a log capacity, from six years of log counts."""
    theta = np.column_stack([random.uniform(low, 1.8, count), random.normal(0, 0.5, count)])
    size, years = np.full(count, 0.1), []
    for _ in range(6):
        size = size * np.exp(random.normal(theta[:, 0] * (1 - size / np.exp(theta[:, 1])), noise))
        years.append(np.log1p(random.poisson(detection * size)))
    return theta, shift + np.column_stack(years)


CAUSES = {
    "NUTS: a funnel": (
        ("funnel",),
        in_numpyro(random_slopes, np.zeros(8), num_simulations=400, num_warmup=200, thinning=5),
    ),
    "kinetics: a tighter prior": (PRIOR, in_arrays(kinetics, prior_sd=0.25)),
    "kinetics: a wider prior": (PRIOR, in_arrays(kinetics, prior_sd=1.0)),
    "kinetics: a lost Jacobian": (NONE, in_arrays(kinetics, jacobian=0)),
    "kinetics: a variance for an sd": (NONE, in_arrays(kinetics, noise=0.2**0.5)),
    "kinetics: dropped readings": (UNUSED, in_arrays(kinetics, counted=np.arange(6) < 4)),
    "kinetics: a doubled reading": (NONE, in_arrays(kinetics, counted=1 + 2 * np.eye(6)[5])),
    "kinetics: data in other units": (NONE, in_arrays(kinetics, scale=1.15)),
    "variances: a vague prior": (PRIOR, in_arrays(variances, shape=2.0, rate=1.0)),
    "variances: a lost Jacobian": (NONE, in_arrays(variances, shape=6.0)),
    "variances: tempering": (NONE, in_arrays(variances, power=2.0)),
    "variances: a dropped observation": (UNUSED, in_arrays(variances, rows=2)),
    "variances: an sd for a variance": (NONE, in_arrays(variances, root=True)),
    "bearing: a missed mode": (("missed_mode",), in_arrays(bearing)),
    "bearing: outliers": (NONE, in_arrays(bearing, both_sides=True, outliers=0.06)),
    **{
        f"network, {task.__name__}: {steps} steps": (
            UNDERTRAINED + ("leakage",) * (task is ricker),
            in_network(task, steps=steps),
        )
        for task in (quantiles, ricker)
        for steps in (3, 15, 60)
    },
    "network, quantiles: a tighter prior": (
        PRIOR,
        in_network(quantiles, trained={"prior_sd": 0.5}),
    ),
    "network, quantiles: smaller samples": (NONE, in_network(quantiles, given={"size": 15})),
    "network, quantiles: heavier tails": (NONE, in_network(quantiles, given={"freedom": 3})),
    "network, quantiles: other units": (NONE, in_network(quantiles, given={"units": 1.2})),
    "network, Ricker: a smaller prior": (PRIOR, in_network(ricker, trained={"low": 0.7})),
    "network, Ricker: more noise": (NONE, in_network(ricker, given={"noise": 0.3})),
    "network, Ricker: other detection": (NONE, in_network(ricker, given={"detection": 22})),
    "network, Ricker: lossy summaries": (
        (*UNUSED, "leakage"),
        in_network(ricker, seen=np.eye(6)[:, [0, 5]]),
    ),
}
