"""Eight ordinary models, each written in NumPyro and in PyMC with the same priors.

A NumPyro model takes its data as `y`. A PyMC model holds them in `pm.Data("observed")`, so that
nutpie can swap them without compiling again.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample
from numpyro.contrib.control_flow import scan

_random = np.random.default_rng(0)
SIGMA = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
X, GROUP, TRIALS = _random.normal(size=(200, 3)), np.arange(200) % 10, _random.integers(10, 50, 200)
X_LONG, GROUP_LONG = _random.normal(size=(2000, 3)), _random.integers(0, 20, 2000)
PLACES = np.linspace(0, 10, 30)
SQUARED_DISTANCES = (PLACES[:, None] - PLACES) ** 2
DAYS, DAY = 30, 0.5


def eight_schools(y):
    mu, tau = sample("mu", dist.Normal(0, 5)), sample("tau", dist.HalfNormal(5))
    z = sample("z", dist.Normal().expand([8]))
    sample("y", dist.Normal(mu + tau * z, SIGMA), obs=y)


def eight_schools_in_pymc(pm, y):
    mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
    pm.Normal("y", mu + tau * pm.Normal("z", shape=8), SIGMA, observed=y)


def negative_binomial(y):
    mu, beta = sample("mu", dist.Normal(2, 0.5)), sample("beta", dist.Normal(0, 0.3).expand([3]))
    shape = sample("shape", dist.Gamma(4, 1))
    sample("y", dist.NegativeBinomial2(jnp.exp(mu + X @ beta), shape), obs=y)


def negative_binomial_in_pymc(pm, y):
    mu, beta = pm.Normal("mu", 2, 0.5), pm.Normal("beta", 0, 0.3, shape=3)
    shape = pm.Gamma("shape", 4, 1)
    pm.NegativeBinomial("y", mu=pm.math.exp(mu + X @ beta), alpha=shape, observed=y)


def beta_binomial(y):
    mu, beta = sample("mu", dist.Normal(0, 0.7)), sample("beta", dist.Normal(0, 0.3).expand([3]))
    size, share = sample("size", dist.Gamma(5, 0.5)), jax.nn.sigmoid(mu + X @ beta)
    sample("y", dist.BetaBinomial(size * share, size * (1 - share), TRIALS), obs=y)


def beta_binomial_in_pymc(pm, y):
    mu, beta = pm.Normal("mu", 0, 0.7), pm.Normal("beta", 0, 0.3, shape=3)
    size, share = pm.Gamma("size", 5, 0.5), pm.math.sigmoid(mu + X @ beta)
    pm.BetaBinomial("y", alpha=size * share, beta=size * (1 - share), n=TRIALS, observed=y)


def student_t(y):
    mu, beta = sample("mu", dist.Normal()), sample("beta", dist.Normal().expand([3]))
    effects = sample("tau", dist.HalfNormal(0.3)) * sample("z", dist.Normal().expand([10]))
    nu, noise = sample("nu", dist.Gamma(4, 0.5)), sample("noise", dist.LogNormal(0, 0.3))
    sample("y", dist.StudentT(nu, mu + X @ beta + effects[GROUP], noise), obs=y)


def student_t_in_pymc(pm, y):
    mu, beta = pm.Normal("mu"), pm.Normal("beta", shape=3)
    effects = pm.HalfNormal("tau", 0.3) * pm.Normal("z", shape=10)
    nu, noise = pm.Gamma("nu", 4, 0.5), pm.LogNormal("noise", 0, 0.3)
    pm.StudentT("y", nu=nu, mu=mu + X @ beta + effects[GROUP], sigma=noise, observed=y)


def multilevel_logistic(y):
    mu, beta = sample("mu", dist.Normal()), sample("beta", dist.Normal(0, 0.5).expand([3]))
    effects = sample("tau", dist.HalfNormal(0.5)) * sample("z", dist.Normal().expand([20]))
    sample("y", dist.Bernoulli(logits=mu + X_LONG @ beta + effects[GROUP_LONG]), obs=y)


def multilevel_logistic_in_pymc(pm, y):
    mu, beta = pm.Normal("mu"), pm.Normal("beta", 0, 0.5, shape=3)
    effects = pm.HalfNormal("tau", 0.5) * pm.Normal("z", shape=20)
    pm.Bernoulli("y", logit_p=mu + X_LONG @ beta + effects[GROUP_LONG], observed=y)


def autoregression(y):
    mu, rho = sample("mu", dist.Normal(0, 0.5)), sample("rho", dist.Uniform(-0.8, 0.8))
    noise = sample("noise", dist.LogNormal(0, 0.3))

    def day(before, observed):
        return sample("y", dist.Normal(mu + rho * before, noise), obs=observed), None

    scan(day, 0.0, y)


def autoregression_in_pymc(pm, y):
    mu, rho = pm.Normal("mu", 0, 0.5), pm.Uniform("rho", -0.8, 0.8)
    noise = pm.LogNormal("noise", 0, 0.3)
    terms, first = pm.math.stack([mu, rho]), pm.Normal.dist(mu, noise)
    pm.AR("y", terms, noise, constant=True, ar_order=1, init_dist=first, observed=y)


def _covariance(exp, height, length, noise):
    return height**2 * exp(-SQUARED_DISTANCES / (2 * length**2)) + noise**2 * np.eye(len(PLACES))


def gaussian_process(y):
    mu, height = sample("mu", dist.Normal()), sample("height", dist.LogNormal(0, 0.3))
    length, noise = sample("length", dist.Gamma(6, 4)), sample("noise", dist.LogNormal(-1, 0.3))
    covariance = _covariance(jnp.exp, height, length, noise)
    sample("y", dist.MultivariateNormal(mu * jnp.ones(len(PLACES)), covariance), obs=y)


def gaussian_process_in_pymc(pm, y):
    mu, height = pm.Normal("mu"), pm.LogNormal("height", 0, 0.3)
    length, noise = pm.Gamma("length", 6, 4), pm.LogNormal("noise", -1, 0.3)
    covariance = _covariance(pm.math.exp, height, length, noise)
    pm.MvNormal("y", mu * np.ones(len(PLACES)), covariance, observed=y)


def _epidemic_day(healthy, ill, infection, recovery):
    """One step of the classical Runge-Kutta method on the SIR equations."""

    def slopes(h, i):
        return -infection * h * i, (infection * h - recovery) * i

    a = slopes(healthy, ill)
    b = slopes(healthy + DAY / 2 * a[0], ill + DAY / 2 * a[1])
    c = slopes(healthy + DAY / 2 * b[0], ill + DAY / 2 * b[1])
    d = slopes(healthy + DAY * c[0], ill + DAY * c[1])
    steps = [DAY / 6 * (a[k] + 2 * b[k] + 2 * c[k] + d[k]) for k in (0, 1)]
    return healthy + steps[0], ill + steps[1]


def epidemic(y):
    mu, recovery = sample("mu", dist.Normal(0, 0.2)), sample("recovery", dist.LogNormal(-1, 0.2))
    noise = sample("noise", dist.LogNormal(-1.5, 0.3))

    def day(state, _):
        state = _epidemic_day(*state, jnp.exp(mu), recovery)
        return state, state[1]

    _, ill = jax.lax.scan(day, (0.99, 0.01), length=DAYS)
    sample("y", dist.LogNormal(jnp.log(ill), noise), obs=y)


def epidemic_in_pymc(pm, y):
    import pytensor

    mu, recovery = pm.Normal("mu", 0, 0.2), pm.LogNormal("recovery", -1, 0.2)
    noise = pm.LogNormal("noise", -1.5, 0.3)
    _, ill = pytensor.scan(
        _epidemic_day,
        outputs_info=[np.float64(0.99), np.float64(0.01)],
        non_sequences=[pm.math.exp(mu), recovery],
        n_steps=DAYS,
        return_updates=False,
    )
    pm.LogNormal("y", pm.math.log(ill), noise, observed=y)


class Model(NamedTuple):
    """Each has a scalar parameter `mu`, by which the contenders' posteriors are compared."""

    in_numpyro: Callable
    build_in_pymc: Callable
    template: np.ndarray

    def in_pymc(self):
        import pymc as pm

        with pm.Model() as model:
            self.build_in_pymc(pm, pm.Data("observed", self.template, shape=self.template.shape))
        return model


MODELS = {
    "eight schools": Model(eight_schools, eight_schools_in_pymc, np.zeros(8)),
    "negative binomial": Model(negative_binomial, negative_binomial_in_pymc, np.ones(200, int)),
    "beta-binomial": Model(beta_binomial, beta_binomial_in_pymc, np.ones(200, int)),
    "Student-t": Model(student_t, student_t_in_pymc, np.zeros(200)),
    "multilevel logistic": Model(
        multilevel_logistic, multilevel_logistic_in_pymc, np.zeros(2000, int)
    ),
    "autoregression": Model(autoregression, autoregression_in_pymc, np.zeros(200)),
    "Gaussian process": Model(gaussian_process, gaussian_process_in_pymc, np.zeros(len(PLACES))),
    "epidemic ODE": Model(epidemic, epidemic_in_pymc, np.ones(DAYS)),
}
