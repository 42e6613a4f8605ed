"""Models whose data shape their own distributions, or are masked or missing, with arguments."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers, plate, sample
from numpyro.contrib.control_flow import scan

random = np.random.default_rng(1)


def lags_by_slices(y):
    first = sample("first", dist.Uniform(-0.6, 0.6))
    second = sample("second", dist.Uniform(-0.3, 0.3))
    sigma = sample("sigma", dist.LogNormal(0, 0.3))
    sample("y", dist.Normal(first * y[1:-1] + second * y[:-2], sigma), obs=y[2:])


def vector_autoregression(y):
    weights = sample("weights", dist.Uniform(-0.45, 0.45).expand([2, 2]).to_event(2))
    root = sample("root", dist.LKJCholesky(2, 3))

    def step(previous, t):
        noise = dist.MultivariateNormal(weights @ previous, scale_tril=root)
        return sample("y", noise, obs=jnp.asarray(y)[t]), None

    scan(step, y[0], jnp.arange(1, len(y)))


def smoothing(y):
    """Simple exponential smoothing: the level follows each datum after it is seen."""
    y = jnp.asarray(y)
    pull = sample("pull", dist.Beta(2, 2))
    start = sample("start", dist.Normal(0, 1))
    noise = sample("noise", dist.LogNormal(0, 0.3))

    def step(level, t):
        sample("y", dist.Normal(level, noise))
        return level + pull * (y[t] - level), None

    with handlers.condition(data={"y": y}):
        scan(step, start, jnp.arange(len(y)))


def self_exciting_counts(counts):
    base = sample("base", dist.Gamma(6, 0.5))
    echo = sample("echo", dist.Uniform(0, 0.7))
    sample("counts", dist.Poisson(base + echo * counts[:-1]), obs=counts[1:])


def ragged_walks(y, lengths):
    drift = sample("drift", dist.Normal(0, 0.5))
    inside = np.arange(y.shape[1]) < lengths[:, None]
    with handlers.mask(mask=inside):
        steps = sample("steps", dist.Normal(0, 1).expand(y.shape))
        path = numpyro.deterministic("path", jnp.cumsum(drift + 0.5 * steps, 1))
        sample("y", dist.Normal(path, 1), obs=y)


def ragged_hidden_markov(y, lengths):
    stay = sample("stay", dist.Beta(6, 2))
    gap = sample("gap", dist.LogNormal(0.7, 0.2))

    def step(carry, seen):
        state, t = carry
        with plate("sequences", len(lengths)), handlers.mask(mask=t < lengths):
            chance = jnp.where(state == 1, stay, 1 - stay)
            state = sample("state", dist.Bernoulli(chance), infer={"enumerate": "parallel"})
            sample("y", dist.Normal(gap * state, 1), obs=seen)
        return (state, t + 1), None

    scan(step, (jnp.zeros(len(lengths), int), 0), y.T)


def recapture(history):
    """An animal counts from its first capture on. Whether it is alive is summed out."""
    survival = sample("survival", dist.Beta(4, 2))
    detection = sample("detection", dist.Beta(3, 3))

    def season(carry, caught):
        marked, alive = carry
        with plate("animals", len(history)), handlers.mask(mask=marked):
            chance = dist.util.clamp_probs(jnp.where(marked, survival * alive, 1.0))
            alive = sample("alive", dist.Bernoulli(chance), infer={"enumerate": "parallel"})
            sample("caught", dist.Bernoulli(dist.util.clamp_probs(detection * alive)), obs=caught)
        return (marked | (caught > 0), alive), None

    scan(season, (history[:, 0] > 0, jnp.ones(len(history), int)), history[:, 1:].T)


def until_first_success(tries):
    """Each subject tries until one try succeeds. Later tries are padding."""
    skill = sample("skill", dist.Normal(-1, 1))
    learning = sample("learning", dist.Normal(0, 0.3))
    earlier = jnp.cumsum(tries, 1) - tries
    with handlers.mask(mask=earlier == 0):
        logits = skill + learning * jnp.arange(tries.shape[1])
        sample("tries", dist.Bernoulli(logits=logits), obs=tries)


def imputed_covariate(x, y):
    centre = sample("centre", dist.Normal(0, 1))
    slope = sample("slope", dist.Normal(0, 1))
    (gaps,) = np.nonzero(np.isnan(x))
    guesses = sample("guesses", dist.Normal(0, 1).expand([len(gaps)]).mask(False))
    x = jnp.asarray(x).at[gaps].set(guesses)
    sample("x", dist.Normal(centre, 1), obs=x)
    sample("y", dist.Normal(slope * x, 1), obs=y)


def partly_seen(y, seen):
    mean = sample("mean", dist.Normal(0, 1))
    with plate("rows", len(y)):
        sample("y", dist.Normal(mean, 1), obs=y, obs_mask=seen)


def funnel():
    scale = sample("scale", dist.Normal(0, 3))
    sample("x", dist.Normal(jnp.zeros(4), jnp.exp(scale / 2)))


def volatility(returns):
    step = sample("step", dist.Exponential(50))
    level = sample("level", dist.GaussianRandomWalk(step, len(returns)))
    tails = sample("tails", dist.Gamma(4, 0.5))
    sample("returns", dist.StudentT(tails, 0, jnp.exp(level)), obs=returns)


LENGTHS = np.array([6, 3, 5, 1])
HISTORY = (np.arange(5) == random.integers(0, 4, (30, 1))).astype(int)
GAPS = np.where(np.arange(12) % 4 == 1, np.nan, 0.0)
DEPENDENT = {
    "AR(2), by slices": (lags_by_slices, np.r_[1.0, -1.0, np.zeros(18)]),
    "VAR, scan from y[0]": (vector_autoregression, np.ones((15, 2))),
    "smoothing, by indices": (smoothing, np.zeros(15)),
    "self-exciting counts": (self_exciting_counts, np.full(15, 10)),
    "ragged walks, masked latents": (ragged_walks, np.zeros((4, 6)), LENGTHS),
    "ragged hidden Markov model": (ragged_hidden_markov, np.zeros((4, 6)), LENGTHS),
    "capture and recapture": (recapture, HISTORY),
    "mask after the first success": (until_first_success, np.zeros((10, 5), int)),
    "imputed covariate": (imputed_covariate, GAPS, np.zeros(12)),
    "obs_mask": (partly_seen, np.zeros(6), np.arange(6) % 3 > 0),
    "no data: funnel, non-centred": (
        handlers.reparam(funnel, {"x": numpyro.infer.reparam.LocScaleReparam(0)}),
    ),
}
