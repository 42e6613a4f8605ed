"""Models of the kind that people fit, written as they write them, each with its arguments."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.experimental.ode import odeint
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam

random = np.random.default_rng(0)
X = random.normal(size=(50, 3))
GROUP = np.repeat(np.arange(6), 8)
TIMES = np.linspace(0, 4, 12)


def linear_regression(X, y=None):
    intercept = numpyro.sample("intercept", dist.Normal(0, 2))
    beta = numpyro.sample("beta", dist.Normal(0, 1).expand([X.shape[1]]))
    sigma = numpyro.sample("sigma", dist.LogNormal(0, 0.5))
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(intercept + X @ beta, sigma), obs=y)


def logistic_regression(X, y=None):
    intercept = numpyro.sample("intercept", dist.Normal(0, 1.5))
    beta = numpyro.sample("beta", dist.Normal(jnp.zeros(X.shape[1]), 1).to_event(1))
    numpyro.sample("y", dist.Bernoulli(logits=intercept + X @ beta), obs=y)


def negative_binomial_regression(X, exposure, counts=None):
    intercept = numpyro.sample("intercept", dist.Normal(1, 0.5))
    beta = numpyro.sample("beta", dist.Normal(0, 0.3).expand([X.shape[1]]))
    concentration = numpyro.sample("concentration", dist.Gamma(4, 1))
    mean = exposure * jnp.exp(intercept + X @ beta)
    with numpyro.plate("rows", len(X)):
        numpyro.sample("counts", dist.NegativeBinomial2(mean, concentration), obs=counts)


def varying_slopes(group, x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0, 1).expand([2]))
    scale = numpyro.sample("scale", dist.HalfNormal(0.5).expand([2]))
    root = numpyro.sample("root", dist.LKJCholesky(2, 2))
    with numpyro.plate("groups", len(np.unique(group))):
        z = numpyro.sample("z", dist.Normal(0, 1).expand([2]).to_event(1))
    effects = numpyro.deterministic("effects", mean + z @ (scale[:, None] * root).T)
    sigma = numpyro.sample("sigma", dist.LogNormal(0, 0.3))
    numpyro.sample("y", dist.Normal(effects[group, 0] + effects[group, 1] * x, sigma), obs=y)


def dirichlet_multinomial(counts):
    shares = numpyro.sample("shares", dist.Dirichlet(2 * jnp.ones(counts.shape[1])))
    concentration = numpyro.sample("concentration", dist.LogNormal(2.5, 0.5))
    with numpyro.plate("sites", len(counts)):
        likelihood = dist.DirichletMultinomial(concentration * shares, counts.sum(-1))
        numpyro.sample("counts", likelihood, obs=counts)


def mixture(y):
    weight = numpyro.sample("weight", dist.Beta(3, 3))
    means = numpyro.sample("means", dist.Normal(jnp.array([-2.0, 2.0]), 0.5).to_event(1))
    with numpyro.plate("rows", len(y)):
        z = numpyro.sample("z", dist.Bernoulli(weight), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Normal(means[z], 1), obs=y)


def autoregression(y):
    phi = numpyro.sample("phi", dist.Uniform(-0.9, 0.9))
    level = numpyro.sample("level", dist.Normal(0, 1))
    sigma = numpyro.sample("sigma", dist.LogNormal(0, 0.5))

    def step(previous, observed):
        current = numpyro.sample("y", dist.Normal(level + phi * previous, sigma), obs=observed)
        return current, None

    scan(step, 0.0, y)


def gaussian_process(times, y):
    amplitude = numpyro.sample("amplitude", dist.LogNormal(0, 0.5))
    length = numpyro.sample("length", dist.InverseGamma(5, 5))
    noise = numpyro.sample("noise", dist.LogNormal(-1, 0.4))
    kernel = amplitude**2 * jnp.exp(-0.5 * ((times[:, None] - times) / length) ** 2)
    covariance = kernel + noise**2 * jnp.eye(len(times))
    numpyro.sample("y", dist.MultivariateNormal(jnp.zeros(len(times)), covariance), obs=y)


def logistic_growth(times, population):
    rate = numpyro.sample("rate", dist.LogNormal(0, 0.3))
    capacity = numpyro.sample("capacity", dist.LogNormal(2, 0.3))
    sigma = numpyro.sample("sigma", dist.LogNormal(-1.5, 0.3))

    def growth(size, _, rate, capacity):
        return rate * size * (1 - size / capacity)

    sizes = odeint(
        growth, 1.0, jnp.asarray(times), rate, capacity, rtol=1e-5, atol=1e-5, mxstep=200
    )
    numpyro.sample("log_population", dist.Normal(jnp.log(sizes), sigma), obs=jnp.log(population))


def masked_panel(y):
    mean = numpyro.sample("mean", dist.Normal(0, 1))
    scale = numpyro.sample("scale", dist.HalfNormal(0.5))
    with (
        numpyro.plate("subjects", y.shape[1]),
        numpyro.handlers.reparam(config={"level": LocScaleReparam(0)}),
    ):
        level = numpyro.sample("level", dist.Normal(mean, scale))
        with numpyro.plate("visits", y.shape[0]), numpyro.handlers.mask(mask=~np.isnan(y)):
            numpyro.sample("y", dist.Normal(level, 1), obs=y)


def censored_survival(x, time, censored):
    """Its factor cannot be run forwards, so the gallery brings a simulator for it."""
    base = numpyro.sample("base", dist.Normal(0, 0.5))
    effect = numpyro.sample("effect", dist.Normal(0, 0.5))
    rate = jnp.exp(base + effect * x)
    numpyro.factor("survival", (jnp.where(censored, 0, jnp.log(rate)) - rate * time).sum())


def correlated_regression(x, y, prior_sd=10.0):
    """The regression of Talts et al. (2018). x is far from 0, so the two parameters correlate."""
    alpha = numpyro.sample("alpha", dist.Normal(0, 10))
    beta = numpyro.sample("beta", dist.Normal(0, prior_sd))
    numpyro.sample("y", dist.Normal(alpha + beta * x, 1.2), obs=y)


PANEL = np.where(random.random((4, 6)) < 0.3, np.nan, 0.0)
GALLERY = {
    "linear regression": (linear_regression, X, np.zeros(50)),
    "logistic regression": (logistic_regression, X, np.zeros(50)),
    "negative binomial": (negative_binomial_regression, X, random.uniform(1, 3, 50), np.ones(50)),
    "varying slopes, LKJ": (varying_slopes, GROUP, X[:48, 0], np.zeros(48)),
    "Dirichlet-multinomial": (dirichlet_multinomial, random.integers(1, 12, (8, 4))),
    "mixture, discrete latents": (mixture, np.zeros(20)),
    "autoregression, scan": (autoregression, np.zeros(30)),
    "Gaussian process": (gaussian_process, TIMES, np.zeros(12)),
    "ODE, logistic growth": (logistic_growth, TIMES, np.ones(12)),
    "masked panel, reparam": (masked_panel, PANEL),
}
