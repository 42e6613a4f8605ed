"""More planted causes on which the remedies were tuned, with other models than `causes.py`."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.autoguide import AutoDiagonalNormal
from scipy import special

from benchmarks import models
from benchmarks.causes import NONE, PRIOR, UNDERTRAINED, UNUSED
from benchmarks.families import NUM_DRAWS
from benchmarks.planting import NUM_SIMULATIONS as N
from benchmarks.planting import grid_draws, in_arrays, in_network, in_numpyro, in_sbi

DOSES = np.linspace(-1, 2, 6)


def bioassay(random, prior_sd=1.0, link=special.expit, doses=DOSES, counted=1, jacobian=1):
    """Logistic regression with a positive slope, whose grid is of its log."""
    truth = np.column_stack([random.normal(size=N), random.lognormal(0, 0.6, N)])
    deaths = random.binomial(5, special.expit(truth[:, :1] + truth[:, 1:] * DOSES))

    def log_density(intercept, log_slope):
        chance = link(intercept + np.exp(log_slope) * doses[:, None]).clip(1e-12, 1 - 1e-12)
        prior = -((intercept / prior_sd) ** 2 + (log_slope / 0.6) ** 2) / 2
        fit = (counted * deaths) @ np.log(chance) + (counted * (5 - deaths)) @ np.log1p(-chance)
        return prior + (jacobian - 1) * log_slope + fit

    draws = grid_draws(random, log_density, np.linspace(-5, 5, 80), np.linspace(-3, 3, 60))
    return np.stack([draws[..., 0], np.exp(draws[..., 1])], -1), truth, deaths


def survival(random, shape=4.0, rate=4.0, censoring=True, power=1.0, gaussian=False, rows=6):
    """Two exponential hazards, with six subjects each, who are followed until time 1.5."""
    truth = random.gamma(4, 1 / 4, (N, 2))
    times = random.exponential(1 / truth[..., None], (N, 2, 6)).clip(max=1.5)
    seen = times[:, None, :, :rows]
    events = (seen < 1.5).sum(3) if censoring else rows
    shape, rate = shape + power * events, rate + power * seen.sum(3)
    if gaussian:
        return random.normal(shape / rate, shape**0.5 / rate, (N, NUM_DRAWS, 2)), truth, times
    return random.gamma(shape, 1 / rate, (N, NUM_DRAWS, 2)), truth, times


def location(random, freedom=np.inf, correlation=0.0, prior_sd=3.0, mixed_up=0):
    """Two means, of four observations each, fitted as if the noise were independent and normal."""
    truth = random.normal(0, 3, (N, 2))
    noise = random.standard_t(min(freedom, 1e6), (N, 2, 4))
    noise = (1 - correlation) ** 0.5 * noise + correlation**0.5 * random.normal(size=(N, 2, 1))
    y, precision = truth[..., None] + noise, 4 + prior_sd**-2
    draws = random.normal(y.sum(2)[:, None] / precision, precision**-0.5, (N, NUM_DRAWS, 2))
    draws[:mixed_up] = np.roll(draws[:mixed_up], 1, 0)
    return draws, truth, y


def from_the_prior(random, weights=lambda logs: logs, noise=1.0):
    """Draws of the prior, weighted by the likelihood of one observation."""
    truth, draws = random.normal(size=(N, 1)), random.normal(size=(N, 2000))
    y = random.normal(truth, 1)
    return draws[..., None], truth, y, weights(-(((y - draws) / noise) ** 2) / 2)


def from_a_wide_t(random, proposal=1):
    """The logit of a binomial share, from a Student proposal whose density may be left out."""
    truth = random.beta(2, 2, (N, 1))
    hits, noise = random.binomial(20, truth), random.standard_t(5, (N, 600))
    draws = np.log((2 + hits) / (22 - hits)) + noise * np.sqrt(1 / (2 + hits) + 1 / (22 - hits))
    logs = (2 + hits) * draws - 24 * np.logaddexp(0, draws) + proposal * 3 * np.log1p(noise**2 / 5)
    return draws[..., None], special.logit(truth), hits, logs


def group_rates(counts):
    centre = numpyro.sample("centre", dist.Normal(0, 1))
    spread = numpyro.sample("spread", dist.HalfNormal(0.4))
    with numpyro.plate("groups", len(counts)):
        log_rate = numpyro.sample("log_rate", dist.Normal(centre, spread))
        numpyro.sample("counts", dist.Poisson(jnp.exp(log_rate)), obs=counts)


def frequency(y):
    omega = numpyro.sample("omega", dist.Uniform(0.5, 3))
    numpyro.sample("y", dist.Normal(jnp.sin(omega * jnp.arange(8)), 0.3), obs=y)


def growth(y):
    """The gradient of the power is NaN where the start is negative."""
    start = numpyro.sample("start", dist.Normal(1, 1))
    rate = numpyro.sample("rate", dist.Normal(0, 1))
    size = start + jnp.where(start > 0, start**0.7, 0) + rate * jnp.linspace(-1, 1, 6)
    numpyro.sample("y", dist.Normal(size, 0.2), obs=y)


def far_level(y):
    level = numpyro.sample("level", dist.Normal(0, 500))
    scale = numpyro.sample("scale", dist.LogNormal(0, 0.5))
    numpyro.sample("y", dist.Normal(level, scale).expand([8]), obs=y)


def moving_average(random, count, edge=0.8, noise=1.0, length=60, units=1.0):
    """MA(2), with the first six autocovariances as the data."""
    theta = random.uniform(-edge, edge, (count, 2))
    shocks = random.normal(0, noise, (count, length + 2))
    y = shocks[:, 2:] + theta[:, :1] * shocks[:, 1:-1] + theta[:, 1:] * shocks[:, :-2]
    lags = [(y[:, lag:] * y[:, : length - lag]).mean(1) for lag in range(6)]
    return theta, units * np.column_stack(lags)


def epidemic(random, count, prior_sd=0.3, reported=0.5, first=20, shift=0.0):
    """The logs of the rates of infection and recovery, from six weeks of log counts."""
    theta = random.normal([0.2 + shift, -0.7], prior_sd, (count, 2))
    healthy, ill, weeks = np.full(count, 1000 - first), np.full(count, first), []
    for _ in range(6):
        new = random.binomial(healthy, -np.expm1(-np.exp(theta[:, 0]) * ill / 1000))
        healthy, ill = healthy - new, new + random.binomial(ill, np.exp(-np.exp(theta[:, 1])))
        weeks.append(np.log1p(random.binomial(new, reported)))
    return theta, np.column_stack(weeks)


_SHORT = {"num_warmup": 200, "thinning": 5}
_SHIFTED = models.X[:20, :2] + 1.5

CAUSES = {
    "NUTS: a funnel": (
        ("funnel",),
        in_numpyro(group_rates, np.ones(10, int), num_simulations=400, **_SHORT),
    ),
    "NUTS: a missed frequency": (("missed_mode",), in_numpyro(frequency, np.zeros(8), **_SHORT)),
    "NUTS: a NaN gradient": (
        ("barrier",),
        in_numpyro(growth, np.zeros(6), max_tree_depth=6, **_SHORT),
    ),
    "NUTS: a short warm-up": (
        ("short_warm_up",),
        in_numpyro(far_level, np.zeros(8), num_warmup=15, thinning=3, max_tree_depth=6),
    ),
    "SVI: mean field": (
        ("mean_field",),
        in_numpyro(
            models.logistic_regression,
            _SHIFTED,
            np.zeros(20),
            method="svi",
            guide=AutoDiagonalNormal,
            num_steps=1000,
        ),
    ),
    "bioassay: a tighter prior": (PRIOR, in_arrays(bioassay, prior_sd=0.4)),
    "bioassay: a lost Jacobian": (NONE, in_arrays(bioassay, jacobian=0)),
    "bioassay: probit for logit": (NONE, in_arrays(bioassay, link=special.ndtr)),
    "bioassay: doses in other units": (NONE, in_arrays(bioassay, doses=DOSES / 2)),
    "bioassay: a dropped dose": (UNUSED, in_arrays(bioassay, counted=np.arange(6) > 0)),
    "bioassay: a doubled dose": (NONE, in_arrays(bioassay, counted=1 + (np.arange(6) == 0))),
    "survival: a scale for the prior's rate": (PRIOR, in_arrays(survival, rate=1 / 4)),
    "survival: a vague prior": (PRIOR, in_arrays(survival, shape=1.0, rate=1.0)),
    "survival: censoring ignored": (NONE, in_arrays(survival, censoring=False)),
    "survival: tempering": (NONE, in_arrays(survival, power=0.5)),
    "survival: dropped subjects": (UNUSED, in_arrays(survival, rows=4)),
    "survival: a Gaussian": (("leakage",), in_arrays(survival, gaussian=True)),
    "location: heavy-tailed noise": (NONE, in_arrays(location, freedom=2)),
    "location: correlated noise": (NONE, in_arrays(location, correlation=0.3)),
    "location: a tighter prior": (PRIOR, in_arrays(location, prior_sd=1.0)),
    "location: mixed-up fits": (NONE, in_arrays(location, mixed_up=25)),
    "weights: of other draws": (
        ("wrong_weights",),
        in_arrays(from_the_prior, weights=lambda logs: np.roll(logs, 1, 1)),
    ),
    "weights: without the proposal": (("wrong_weights",), in_arrays(from_a_wide_t, proposal=0)),
    "weights: right, for other noise": (NONE, in_arrays(from_the_prior, noise=0.7)),
    **{
        f"network, {task.__name__}: {steps} steps": (
            UNDERTRAINED + ("leakage",) * (task is moving_average),
            in_network(task, steps=steps),
        )
        for task in (moving_average, epidemic)
        for steps in (10, 50)
    },
    "network, epidemic: 300 simulations": (UNDERTRAINED, in_network(epidemic, count=300)),
    "network, epidemic: a wider prior": (PRIOR, in_network(epidemic, trained={"prior_sd": 0.6})),
    "network, epidemic: a shifted prior": (PRIOR, in_network(epidemic, trained={"shift": 0.3})),
    "network, epidemic: other reporting": (NONE, in_network(epidemic, given={"reported": 0.4})),
    "network, epidemic: another start": (NONE, in_network(epidemic, given={"first": 30})),
    "network, epidemic: lossy summaries": (UNUSED, in_network(epidemic, seen=np.eye(6)[:, :2])),
    "network, MA(2): a smaller box": (PRIOR, in_network(moving_average, trained={"edge": 0.5})),
    "network, MA(2): shorter series": (NONE, in_network(moving_average, trained={"length": 25})),
    "network, MA(2): other noise": (NONE, in_network(moving_average, given={"noise": 1.2})),
    "network, MA(2): other units": (NONE, in_network(moving_average, given={"units": 0.1})),
    "sbi, MA(2): two epochs": (UNDERTRAINED, in_sbi(moving_average, 0.8, epochs=2)),
    "sbi, MA(2): other units": (NONE, in_sbi(moving_average, 0.8, epochs=20, given={"units": 0.6})),
}
