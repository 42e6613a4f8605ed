"""TARP without a sort: the true distance's rank and its two neighbours decide every level."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Real

from sbival.stats.ranks import in_common_precision

Metric = str | Callable[[Array, Array], Array]
_MOST_UNROLLED = 48  # Adding the dimensions one by one runs faster, but more compile too slowly.


def _distances(
    points: Float[Array, "N S D"],
    references: Float[Array, "N D"],
    weights: Float[Array, " D"] | None,
    metric: Metric,
) -> Float[Array, "N S"]:
    """Each point's distance from its reference. The Euclidean distance is left squared."""

    def weighted(values: Array, d: int | slice = slice(None)) -> Array:
        return values if weights is None else values * weights[d].astype(values.dtype)

    if callable(metric):
        between = jax.vmap(jax.vmap(metric, (0, None)))
        return between(weighted(points), weighted(references)).astype(points.dtype)
    size = jnp.square if metric == "euclidean" else jnp.abs
    if points.shape[-1] > _MOST_UNROLLED:
        return size(weighted(points - references[:, None])).sum(-1)
    # XLA reduces a short last axis slowly on a CPU.
    terms = [
        size(weighted(points[..., d] - references[:, d, None], d)) for d in range(points.shape[-1])
    ]
    return functools.reduce(jnp.add, terms)


def _flip_negative(bits: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
    """Turn a float's bits into an integer that sorts as the float does, or turn them back."""
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def locate_truth(
    draws: Real[Array, "N S D"],
    truth: Real[Array, "N D"],
    references: Real[Array, "N D"],
    *,
    weights: Float[Array, " D"] | None,
    metric: Metric,
) -> tuple[Int[Array, " N"], Int[Array, " N"], Float[Array, " N"]]:
    """Where the truth's distance lies among those of the draws.

    Returns:
        The draws that are closer (-1 if a distance is not finite), those equally far, and how far
        the true distance lies from its lower neighbour towards its upper one, from 0 to 1.
    """
    dtype = jnp.result_type(draws, truth, references, jnp.float32)
    given = (*in_common_precision(draws, truth), references)
    draws, truth, references = (x.astype(dtype) for x in given)
    distance = _distances(draws, references, weights, metric)
    true = _distances(truth[:, None], references, weights, metric)
    # Equal points must tie, but the truth's distance is compiled apart and may round differently.
    rounding = 4 * jnp.finfo(dtype).eps * jnp.abs(true)
    closer, within = distance < true - rounding, distance <= true + rounding
    # The neighbours are found as integers, whose maximum XLA vectorises, unlike that of floats.
    whole = jnp.dtype(f"int{8 * dtype.itemsize}")
    order = _flip_negative(distance.view(whole))
    least, most = _flip_negative(jnp.array([-jnp.inf, jnp.inf], dtype).view(whole))
    flags = [flag.astype(jnp.int32) for flag in (closer, within, jnp.isfinite(distance))]
    reducers = (jnp.add, jnp.add, jnp.add, jnp.maximum, jnp.minimum)
    below, reached, finite, lower, upper = lax.reduce(
        (*flags, jnp.where(closer, order, least), jnp.where(closer, most, order)),
        (*(jnp.int32(0),) * 3, least, most),
        lambda left, right: tuple(f(a, b) for f, a, b in zip(reducers, left, right, strict=True)),
        (1,),
    )
    lower, upper = (_flip_negative(bits).view(dtype) for bits in (lower, upper))
    tied, finite = reached - below, finite == draws.shape[1]
    true = true[:, 0]
    if metric == "euclidean":
        true, lower, upper = jnp.sqrt(true), jnp.sqrt(jnp.maximum(lower, 0)), jnp.sqrt(upper)
    between = jnp.where((tied > 0) | (below == 0), 1, (true - lower) / (upper - lower))
    return jnp.where(finite & jnp.isfinite(true), below, -1), tied, between


locate_truth_by_name = jax.jit(locate_truth, static_argnames="metric")
"""For the built-in metrics only: `jit` would remember a user's function with its old values."""


@jax.jit
def pooled_moments(
    draws: Real[Array, "N S D"], truth: Real[Array, "N D"]
) -> tuple[Float[Array, "N D"], Float[Array, "N D"]]:
    """Mean and variance of each simulation's truth and draws together."""
    dtype = jnp.result_type(draws, truth, jnp.float32)
    pooled = jnp.concatenate([truth[:, None], draws], axis=1, dtype=dtype)
    return pooled.mean(1), pooled.var(1)
