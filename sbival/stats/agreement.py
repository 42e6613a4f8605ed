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
"""Of draws [M, ...], for each of their entries or events."""
_FOR_SCALES = 200
_SURE = 7.0
"""Standard errors. Chance reaches this once in 1e11 tests."""
_SLIGHT = 0.002
"""A mean of the terms, which lie within 2 of 0, that rounding could explain."""


def balance(
    draws: Shaped[Array, "M ..."],
    others: Shaped[Array, "M ..."],
    own: LogDensity,
    other: LogDensity,
) -> Float[Array, "M ..."]:
    """The terms of the second identity."""
    return jax.nn.sigmoid(other(draws) - own(draws)) - jax.nn.sigmoid(own(others) - other(others))


def drifts(
    key: PRNGKeyArray, draws: Shaped[Array, "M ..."], density: LogDensity, *, discrete: bool
) -> list[Float[Array, "..."]]:
    """The expected change in a few bounded functions, over one Metropolis step from each draw.

    The first draws set the scales, and a range that no step leaves, as the density may not know
    its own support.
    """
    first, draws = draws[:_FOR_SCALES].astype(float), draws[_FOR_SCALES:]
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
    """Whether the mean is surely not 0, in one entry or over all."""
    terms = np.nan_to_num(terms.reshape(len(terms), -1).astype(float))
    terms = np.column_stack([terms, terms.mean(1)])
    error = terms.std(0) / len(terms) ** 0.5
    return bool((abs(terms.mean(0)) > _SURE * error + _SLIGHT).any())
