"""Planted causes of failure, on which the remedies were tuned.

`CAUSES` maps a name to the remedies that would cure it, and to a function from a seed to a report.
"""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from numpyro.contrib.control_flow import scan
from numpyro.infer.autoguide import AutoNormal
from scipy import stats

from benchmarks import models
from benchmarks.families import NUM_DRAWS
from benchmarks.planting import NUM_SIMULATIONS as N
from benchmarks.planting import grid_draws, in_arrays, in_network, in_numpyro, in_sbi
from sbival.cli import demo

NONE = ()
PRIOR, UNUSED = ("other_prior",), ("unused_information",)
UNDERTRAINED = ("undertraining", "unused_information")
"""For a network, the remedy for unused information says when to train for longer."""
DESIGN = np.column_stack([np.ones(8), np.linspace(0.5, 2, 8), np.cos(np.arange(8))])


def regression(random, prior_sd=1.0, noise=2.0, rows=slice(None), power=1.0, mean_field=False):
    """Three correlated coefficients, with a noise of sd 2."""
    truth = random.normal(size=(N, 3))
    y = random.normal(truth @ DESIGN.T, 2)
    x, weight = DESIGN[rows], power / noise**2
    precision = np.eye(3) / np.square(prior_sd) + weight * x.T @ x
    mean = np.linalg.solve(precision, weight * x.T @ y[:, rows].T).T
    root = np.linalg.cholesky(np.linalg.inv(precision * (np.eye(3) if mean_field else 1)))
    return mean[:, None] + random.normal(size=(N, NUM_DRAWS, 3)) @ root.T, truth, y


def normal(random, jacobian=1, sd_power=1, prior_sd=1.0, rows=slice(None), power=1.0):
    """The mean and the sd of five observations. The sd has a gamma prior, and a grid of its log."""
    truth = np.column_stack([random.normal(size=N), random.gamma(4, 0.4, N)])
    y = random.normal(truth[:, :1], truth[:, 1:], (N, 5))
    seen = y[:, rows]

    def log_density(mu, log_sd):
        prior = -((mu / prior_sd) ** 2) / 2 + (3 + jacobian) * log_sd - np.exp(log_sd) / 0.4
        squares = seen.var(1)[:, None] + (seen.mean(1)[:, None] - mu) ** 2
        log_sd = sd_power * log_sd
        return prior - power * seen.shape[1] * (log_sd + squares * np.exp(-2 * log_sd) / 2)

    draws = grid_draws(random, log_density, np.linspace(-5, 5, 100), np.linspace(-3, 2.2, 50))
    return np.stack([draws[..., 0], np.exp(draws[..., 1])], -1), truth, y


def rates(random, shape=3.0, rate=1.0, in_order=False):
    """Two Poisson rates with Gamma(3, 1) priors. Without its Jacobian, a log has the shape 2."""
    truth = random.gamma(3, 1, (N, 2))
    counts = random.poisson(truth)
    draws = random.gamma(shape + counts[:, None], 1 / (rate + 1), (N, NUM_DRAWS, 2))
    if in_order:  # Of rising density, as nested sampling leaves them.
        order = ((shape - 1 + counts[:, None]) * np.log(draws) - 2 * draws).sum(2).argsort(1)
        draws = np.take_along_axis(draws, order[..., None], 1)
    return draws, truth, counts


def shares(random, prior=1.0, gaussian=False):
    """Two binomial shares with uniform priors."""
    truth = random.random((N, 2))
    hits = random.binomial(4, truth)
    draws = random.beta(prior + hits[:, None], prior + 4 - hits[:, None], (N, NUM_DRAWS, 2))
    if gaussian:
        mean = (1 + hits[:, None]) / 6
        draws = random.normal(mean, np.sqrt(mean * (1 - mean) / 7), draws.shape)
    return draws, truth, hits


def unbounded(random):
    """The simulator's prior is a box, and the sampler's is flat everywhere."""
    truth = random.uniform(-1, 1, (N, 2))
    y = random.normal(truth, 0.4)
    return random.normal(y[:, None], 0.4, (N, NUM_DRAWS, 2)), truth, y


def truncated(random):
    """The sampler's prior ends at -1, and the simulator's goes on."""
    truth = random.normal(size=(N, 2))
    y = random.normal(truth, 0.1)
    mean, sd = y[:, None] / 1.01, 101**-0.5
    draws = stats.truncnorm.rvs(
        (-1 - mean) / sd, np.inf, mean, sd, (N, NUM_DRAWS, 2), random_state=random
    )
    return draws, truth, y


def importance(random, weights=lambda logs: logs, power=1.0):
    """The log of a Poisson rate, from a Gaussian proposal that is poor for small counts."""
    truth = random.gamma(2, 8, (N, 1))
    counts = random.poisson(truth)
    shape, rate = 2 + power * counts, 1 / 8 + power
    sd, noise = (1 + 6 / shape) / np.sqrt(shape), random.normal(size=(N, 400))
    draws = np.log(shape / rate) + sd * noise
    logs = shape * draws - rate * np.exp(draws) + noise**2 / 2
    return draws[..., None], np.log(truth), counts, weights(logs)


def squared(y):
    """The data give the size of an amplitude, and hardly its sign."""
    amplitude = numpyro.sample("amplitude", dist.Normal(0.5, 2))
    numpyro.sample("y", dist.Normal(amplitude**2, 0.5).expand([5]), obs=y)


def mixture(y):
    means = numpyro.sample("means", dist.Normal(0, 4).expand([2]))
    halves = dist.Categorical(jnp.full(2, 0.5))
    numpyro.sample("y", dist.MixtureSameFamily(halves, dist.Normal(means, 1)).expand([20]), obs=y)


def large_counts(counts):
    log_rate = numpyro.sample("log_rate", dist.Normal(15, 0.1))
    numpyro.sample("counts", dist.Poisson(jnp.exp(log_rate)), obs=counts)


def autoregression(y):
    """The prior lets one series in ten explode."""
    phi = numpyro.sample("phi", dist.Normal(0, 0.6))
    sigma = numpyro.sample("sigma", dist.LogNormal(0, 0.3))

    def step(previous, observed):
        return numpyro.sample("y", dist.Normal(phi * previous, sigma), obs=observed), None

    scan(step, 0.0, y)


def threshold(y):
    """Below the threshold, the gradient of the branch that is not taken is NaN."""
    dose = numpyro.sample("dose", dist.Normal(0, 1))
    response = dose + jnp.where(dose > -1, jnp.sqrt(dose + 1), 0)
    numpyro.sample("y", dist.Normal(response, 0.1).expand([5]), obs=y)


def moons(random, count, units=1.0):
    theta, angle = random.uniform(-1, 1, (count, 2)), random.uniform(-np.pi / 2, np.pi / 2, count)
    moon = random.normal(0.1, 0.01, (count, 1)) * np.column_stack([np.cos(angle), np.sin(angle)])
    shift = np.column_stack([-abs(theta.sum(1)), theta[:, 1] - theta[:, 0]]) / 2**0.5
    return theta, units * (moon + shift)


def saturating(random, count, prior_sd=1.0, noise=0.5, units=1.0):
    theta = random.normal(0, prior_sd, (count, 2))
    return theta, units * np.sinh(random.normal(theta, noise))


def box(random, count, noise=0.4):
    theta = random.uniform(-1, 1, (count, 2))
    return theta, random.normal(theta, noise)


def decay(random, count, prior_mean=0.0, noise=0.3, interval=0.4, offset=0.0):
    """The logs of an amplitude and of a rate of decay, from six noisy readings."""
    theta = random.normal(prior_mean, 0.5, (count, 2))
    curve = 2 * np.exp(theta[:, :1] - np.exp(theta[:, 1:]) * interval * np.arange(6))
    return theta, offset + random.normal(curve, noise)


_SHORT = {"num_warmup": 200, "thinning": 5}
_LINE = (models.correlated_regression, np.linspace(1, 3, 10), np.zeros(10))
_ADAM = optax.adam(optax.exponential_decay(0.5, 1000, 0.3))
_TWICE = [*range(8), 5, 6, 7, 7]

CAUSES = {
    "NUTS: a funnel": (
        ("funnel",),
        in_numpyro(demo.centred, demo.SIGMA, demo.EFFECTS, num_simulations=400, **_SHORT),
    ),
    "NUTS: a missed mode": (("missed_mode",), in_numpyro(squared, np.zeros(5), **_SHORT)),
    "NUTS: switched labels": (("switched_labels",), in_numpyro(mixture, np.zeros(20), **_SHORT)),
    "NUTS: a short warm-up": (("short_warm_up",), in_numpyro(*_LINE, num_warmup=3, thinning=3)),
    "NUTS: float32": (
        ("float32",),
        in_numpyro(large_counts, np.full(3, 3_000_000), max_tree_depth=4, **_SHORT),
    ),
    "NUTS: another prior": (
        PRIOR,
        in_numpyro(*_LINE, fitted=functools.partial(_LINE[0], prior_sd=1.0), **_SHORT),
    ),
    "NUTS: explosive AR(1) data": (
        NONE,
        in_numpyro(autoregression, np.zeros(40), max_tree_depth=6, **_SHORT),
    ),
    "NUTS: a NaN gradient": (
        ("barrier",),
        in_numpyro(threshold, np.zeros(5), max_tree_depth=6, **_SHORT),
    ),
    "SVI: mean field": (
        ("mean_field",),
        in_numpyro(*_LINE, method="svi", guide=AutoNormal, optimizer=_ADAM, num_steps=5000),
    ),
    "regression: mean field": (("mean_field",), in_arrays(regression, mean_field=True)),
    "regression: a tighter prior": (PRIOR, in_arrays(regression, prior_sd=0.5)),
    "regression: one wider prior": (PRIOR, in_arrays(regression, prior_sd=np.array([1, 1, 10]))),
    "regression: a variance for an sd": (NONE, in_arrays(regression, noise=4.0)),
    "regression: dropped rows": (UNUSED, in_arrays(regression, rows=slice(6))),
    "regression: doubled rows": (NONE, in_arrays(regression, rows=_TWICE)),
    "regression: tempering": (NONE, in_arrays(regression, power=2.0)),
    "normal: a lost Jacobian": (NONE, in_arrays(normal, jacobian=0)),
    "normal: a variance for an sd": (NONE, in_arrays(normal, sd_power=2)),
    "normal: a tighter prior": (PRIOR, in_arrays(normal, prior_sd=0.5)),
    "normal: a dropped observation": (UNUSED, in_arrays(normal, rows=slice(4))),
    "normal: a doubled observation": (NONE, in_arrays(normal, rows=[0, 1, 2, 3, 4, 4])),
    "normal: tempering": (NONE, in_arrays(normal, power=0.5)),
    "rates: a lost Jacobian, sorted draws": (NONE, in_arrays(rates, shape=2.0, in_order=True)),
    "rates: a lost Jacobian": (NONE, in_arrays(rates, shape=2.0)),
    "rates: a vague prior": (PRIOR, in_arrays(rates, shape=0.5, rate=0.01)),
    "shares: a tighter prior": (PRIOR, in_arrays(shares, prior=3.0)),
    "shares: a Gaussian leaks": (("leakage",), in_arrays(shares, gaussian=True)),
    "normal: a truncated prior": (PRIOR, in_arrays(truncated)),
    "box: a prior without bounds": (PRIOR, in_arrays(unbounded)),
    "weights: in reverse order": (
        ("wrong_weights",),
        in_arrays(importance, weights=lambda logs: logs[:, ::-1]),
    ),
    "weights: logs to base 10": (
        ("wrong_weights",),
        in_arrays(importance, weights=lambda logs: logs / np.log(10)),
    ),
    "weights: right, for a tempered target": (NONE, in_arrays(importance, power=0.5)),
    "weights: right, for doubled data": (NONE, in_arrays(importance, power=2.0)),
    **{
        f"network, {task.__name__}: {steps} steps": (
            UNDERTRAINED + ("leakage",) * (task is moons),
            in_network(task, steps=steps),
        )
        for task in (moons, saturating, decay)
        for steps in (2, 5, 10, 20, 50)
    },
    "network, moons: one Gaussian": (
        (*UNDERTRAINED, "leakage"),
        in_network(moons, components=1, steps=1000),
    ),
    "network, box: a Gaussian leaks": (
        ("leakage", "undertraining"),
        in_network(box, components=1, steps=1000),
    ),
    "network, saturating: a tighter prior": (
        PRIOR,
        in_network(saturating, trained={"prior_sd": 0.6}),
    ),
    "network, saturating: more noise": (NONE, in_network(saturating, trained={"noise": 0.8})),
    "network, saturating: other units": (NONE, in_network(saturating, given={"units": 0.5})),
    "network, saturating: far other units": (NONE, in_network(saturating, given={"units": 1e3})),
    "network, decay: a shifted prior": (PRIOR, in_network(decay, trained={"prior_mean": 0.5})),
    "network, decay: less noise": (NONE, in_network(decay, trained={"noise": 0.2})),
    "network, decay: more noise": (NONE, in_network(decay, given={"noise": 0.2})),
    "network, moons: other units": (NONE, in_network(moons, steps=1000, given={"units": 0.9})),
    "network, decay: other times": (NONE, in_network(decay, trained={"interval": 0.5})),
    "network, decay: an offset": (NONE, in_network(decay, given={"offset": 0.15})),
    "network, decay: lossy summaries": (UNUSED, in_network(decay, seen=np.eye(6)[:, [0, 5]])),
    "sbi, box: one epoch": (UNDERTRAINED, in_sbi(box, 1, epochs=1)),
    "sbi, box: more noise": (NONE, in_sbi(box, 1, epochs=20, trained={"noise": 0.7})),
}
