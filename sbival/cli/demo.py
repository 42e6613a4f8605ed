"""The eight schools of Rubin (1981), in the two forms that Talts et al. (2018) compare."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import ArrayLike, Float

from sbival.adapters.numpyro.model import from_numpyro
from sbival.api.validate import validate
from sbival.results.report import Report

SIGMA = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SAMPLER_SETTINGS = {"num_warmup": 500, "num_samples": 990, "thinning": 10}
Schools = Float[ArrayLike, " schools"]


def centred(sigma: Schools, y: Schools | None = None) -> None:
    """NUTS cannot enter this form's funnel, and so misses small values of tau."""
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfNormal(5))
    with numpyro.plate("schools", jnp.size(sigma)):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


def non_centred(sigma: Schools, y: Schools | None = None) -> None:
    """The same model, without the funnel."""
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfNormal(5))
    with numpyro.plate("schools", jnp.size(sigma)):
        eta = numpyro.sample("eta", dist.Normal(0, 1))
        theta = numpyro.deterministic("theta", mu + tau * eta)
        numpyro.sample("y", dist.Normal(theta, sigma), obs=y)


FORMS = {"non-centred": non_centred, "centred": centred}


def validate_form(form: str, *, num_simulations: int = 1000, seed: int) -> Report:
    """Validate NUTS on one of the `FORMS`."""
    model = from_numpyro(FORMS[form], SIGMA, y=EFFECTS)
    sampler = model.nuts(**SAMPLER_SETTINGS)
    return validate(model, sampler, num_simulations=num_simulations, seed=seed)
