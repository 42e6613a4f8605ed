"""Whether draws follow a log density, which need be known only up to a constant.

Two identities hold if they do, and both have bounded terms. A Metropolis step under the density
leaves the draws' distribution as it is, which tests the shape. And for two settings p and q of the
parameters, q / (p + q) has the same mean under p as p / (p + q) has under q, which tests how the
normalising constant changes.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray, Shaped

LogDensity = Callable[[Array], Array]
"""A function from draws [M, ...] to the log density of each of their entries or events."""
_DRAWS_FOR_SCALES = 200  # These set the size and range of the steps, and are not tested.
_STANDARD_ERRORS = 7.0  # Chance reaches this many in fewer than one of 1e11 tests.
_ROUNDING_BIAS = 0.002  # Rounding could give this mean to the terms, which lie from -2 to 2.


def balance(
    p_draws: Shaped[Array, "M ..."],
    q_draws: Shaped[Array, "M ..."],
    log_p: LogDensity,
    log_q: LogDensity,
) -> Float[Array, "M ..."]:
    """Terms with mean 0 if the two sets of draws follow p and q, normalised by one constant."""
    under_p = jax.nn.sigmoid(log_q(p_draws) - log_p(p_draws))
    return under_p - jax.nn.sigmoid(log_p(q_draws) - log_q(q_draws))


def drifts(
    key: PRNGKeyArray, draws: Shaped[Array, "M ..."], density: LogDensity, *, discrete: bool
) -> list[Float[Array, "..."]]:
    """The expected change in a few bounded functions, over one Metropolis step from each draw.

    Each change has mean 0 if the draws follow the density. No step may leave the range of the
    first draws, because a density's formula can give finite values outside its support.
    """
    first, draws = draws[:_DRAWS_FOR_SCALES].astype(float), draws[_DRAWS_FOR_SCALES:]
    least, low, centre, high, most = jnp.nanquantile(first, jnp.array([0, 0.16, 0.5, 0.84, 1]), 0)
    spread, before = jnp.where(high > low, (high - low) / 2, 1.0), density(draws)
    event = draws.shape[before.ndim :]
    step = spread * jax.random.normal(key, draws.shape) / math.prod(event) ** 0.5
    moved = draws + (jnp.sign(step) * jnp.ceil(abs(step)) if discrete else step).astype(draws.dtype)
    inside = (jnp.minimum(draws, moved) >= least) & (jnp.maximum(draws, moved) <= most)
    inside = inside.all(tuple(range(before.ndim, draws.ndim)))
    chance = jnp.where(inside, jnp.exp(jnp.minimum(density(moved) - before, 0)), 0)
    chance = chance.reshape(chance.shape + (1,) * len(event))

    def features(values: Array) -> list[Array]:
        z = (values - centre) / spread
        waves = [jnp.tanh(z), jnp.exp(-(z**2) / 2), jnp.cos(2 * z), jnp.sin(2 * z)]
        return [*waves, jnp.tanh(z * jnp.roll(z, 1, -1))] if event else waves

    return [chance * (new - old) for new, old in zip(features(moved), features(draws), strict=True)]


def is_off(terms: Float[np.ndarray, "M ..."]) -> bool:
    """Whether the terms' mean is surely not 0, in any one entry or averaged over the entries."""
    terms = np.nan_to_num(terms.reshape(len(terms), -1).astype(float))
    terms = np.column_stack([terms, terms.mean(1)])
    error = terms.std(0) / len(terms) ** 0.5
    return bool((abs(terms.mean(0)) > _STANDARD_ERRORS * error + _ROUNDING_BIAS).any())
