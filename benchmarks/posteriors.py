"""Posteriors of fixed data whose answer is known, by quadrature or by a long run in a good form."""

import functools
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from numpyro.distributions import constraints
from numpyro.infer.reparam import LocScaleReparam

from sbival.cli.demo import EFFECTS, SIGMA

random = np.random.default_rng(7)
FLAT = dist.ImproperUniform(constraints.real, (), ())


class Posterior(NamedTuple):
    """`good_form` is the same posterior without its funnel. `modes` marks a multimodal one."""

    model: Any
    good_form: Any = None
    modes: bool = False


def schools():
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("schools", 8):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("y", dist.Normal(theta, SIGMA), obs=np.array(EFFECTS))


def neal():
    v = numpyro.sample("v", dist.Normal(0, 2))
    numpyro.sample("x", dist.Normal(0, jnp.exp(v / 2)).expand([6]))


def hospitals(deaths):
    mean = numpyro.sample("mean", dist.Normal(-2, 1))
    scale = numpyro.sample("scale", dist.HalfNormal(1))
    with numpyro.plate("hospitals", len(deaths)):
        risk = numpyro.sample("risk", dist.Normal(mean, scale))
        numpyro.sample("deaths", dist.Binomial(25, logits=risk), obs=deaths)


def collinear(X, y):
    beta = numpyro.sample("beta", FLAT.expand([X.shape[1]]))
    sigma = numpyro.sample("sigma", dist.Exponential(1))
    numpyro.sample("y", dist.Normal(X @ beta, sigma), obs=y)


def separated(x):
    intercept = numpyro.sample("intercept", dist.Normal(0, 5))
    slope = numpyro.sample("slope", dist.Normal(0, 5))
    numpyro.sample("y", dist.Bernoulli(logits=intercept + slope * x), obs=(x > 0.3).astype(int))


def rare_counts():
    rate = numpyro.sample("rate", dist.Gamma(2, 1))
    numpyro.sample("counts", dist.Poisson(rate), obs=np.array([0, 1, 0, 0]))


def proportion():
    share = numpyro.sample("share", dist.Beta(2, 2))
    numpyro.sample("hits", dist.Binomial(12, share), obs=np.array(1))


def five_values():
    mean = numpyro.sample("mean", FLAT)
    sd = numpyro.sample("sd", dist.LogNormal(0, 1))
    numpyro.sample("y", dist.Normal(mean, sd), obs=np.array([2.1, 3.4, 1.7, 2.9, 4.4]))


def cox(X):
    """The rows are in the order of their events, so each one's risk set is those from it on."""
    risks = X @ numpyro.sample("beta", FLAT.expand([X.shape[1]]))
    at_risk = jnp.where(np.triu(np.ones((len(X), len(X)), bool)), risks, -jnp.inf)
    numpyro.factor("partial likelihood", (risks - logsumexp(at_risk, 1)).sum())


def bend():
    a, b = numpyro.sample("a", dist.Normal(0, 1)), numpyro.sample("b", FLAT)
    numpyro.factor("ridge", -((b - 0.7 * a**2) ** 2) / (2 * 0.6**2))


def two_clusters():
    centre = numpyro.sample("centre", dist.Normal(0, 10))
    y = np.array([-6.2, -5.9, -6.1, -5.6, 5.1, 4.8, 5.0, 5.5])
    numpyro.sample("y", dist.Cauchy(centre, 0.5), obs=y)


def lost_sign():
    root = numpyro.sample("root", dist.Normal(0.3, 2))
    noise = numpyro.sample("noise", dist.LogNormal(-0.5, 0.3))
    numpyro.sample("y", dist.Normal(root**2, noise), obs=np.array([8.5, 9.6, 9.1, 8.8]))


def aliased(times):
    frequency = numpyro.sample("frequency", dist.Uniform(0, 6))
    size = numpyro.sample("size", dist.LogNormal(0, 0.5))
    signal = size * jnp.cos(frequency * times)
    numpyro.sample("y", dist.Normal(signal, 0.3), obs=np.cos(2 * times))


def sparse_shares():
    shares = numpyro.sample("shares", dist.Dirichlet(1.5 * jnp.ones(5)))
    numpyro.sample("counts", dist.Multinomial(14, shares), obs=np.array([9, 3, 1, 1, 0]))


def smoothing(y):
    level = numpyro.sample("level", FLAT.expand([len(y)]))
    numpyro.factor("roughness", -(jnp.diff(level) ** 2).sum() / (2 * 0.15**2))
    numpyro.sample("y", dist.Poisson(jnp.exp(level)), obs=y)


def tempered(x, y):
    beta = numpyro.sample("beta", dist.StudentT(4, 0, 2).expand([3]))
    noise = numpyro.sample("noise", dist.HalfNormal(2))
    with numpyro.handlers.scale(scale=0.3):
        numpyro.sample("y", dist.Normal(jnp.polyval(beta, x), noise), obs=y)


def with_funnel(model, site):
    return Posterior(model, numpyro.handlers.reparam(model, config={site: LocScaleReparam(0)}))


bound = functools.partial
SHARED = random.normal(size=(40, 1)) + 0.25 * random.normal(size=(40, 4))
RISKS = random.normal(size=(30, 3))
EVENTS = np.argsort(random.exponential(np.exp(-RISKS @ [1.0, -0.5, 0.0])))
PLACES = np.linspace(0, 2, 30)
POSTERIORS = {
    "eight schools, centred": with_funnel(schools, "theta"),
    "Neal's funnel": with_funnel(neal, "x"),
    "hospitals, centred": with_funnel(bound(hospitals, random.binomial(25, 0.12, 12)), "risk"),
    "collinear, flat prior": Posterior(bound(collinear, SHARED, random.normal(SHARED.sum(1)))),
    "separated logistic": Posterior(bound(separated, np.linspace(-2, 2, 14))),
    "rare counts": Posterior(rare_counts),
    "a proportion": Posterior(proportion),
    "five values, flat prior": Posterior(five_values),
    "Cox, a factor": Posterior(bound(cox, RISKS[EVENTS])),
    "a bend, a factor": Posterior(bend),
    "two clusters": Posterior(two_clusters, modes=True),
    "a lost sign": Posterior(lost_sign, modes=True),
    "an aliased frequency": Posterior(bound(aliased, np.arange(6.0)), modes=True),
    "sparse shares": Posterior(sparse_shares),
    "smoothing, a factor": Posterior(bound(smoothing, random.poisson(3 + 2 * np.sin(PLACES * 3)))),
    "a tempered likelihood": Posterior(bound(tempered, PLACES, random.normal(PLACES**2, 0.5))),
}
