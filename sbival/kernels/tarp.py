"""TARP without a sort: the true distance's rank and its two neighbours decide every level."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Real

Metric = str | Callable[[Array, Array], Array]
_MOST_UNROLLED = 16


def _distances(
    points: Float[Array, "N S D"],
    references: Float[Array, "N D"],
    scale: Float[Array, "N D"],
    metric: Metric,
) -> Float[Array, "N S"]:
    """Distances; for the Euclidean metric, their squares."""
    if callable(metric):
        between = jax.vmap(jax.vmap(metric, (0, None)))
        return between(points / scale[:, None], references / scale).astype(points.dtype)
    size = jnp.square if metric == "euclidean" else jnp.abs
    if points.shape[-1] > _MOST_UNROLLED:
        return size((points - references[:, None]) / scale[:, None]).sum(-1)
    # XLA reduces a short last axis slowly on a CPU.
    terms = [
        size((points[..., d] - references[:, d, None]) / scale[:, d, None])
        for d in range(points.shape[-1])
    ]
    return functools.reduce(jnp.add, terms)


@functools.partial(jax.jit, static_argnames="metric")
def locate_truth(
    draws: Real[Array, "N S D"],
    truth: Real[Array, "N D"],
    references: Real[Array, "N D"],
    scale: Float[Array, "N D"],
    *,
    metric: Metric,
) -> tuple[Int[Array, " N"], Int[Array, " N"], Float[Array, " N"]]:
    """Where the truth's distance lies among those of the draws.

    Returns:
        The draws that are closer (-1 if a distance is not finite), those equally far, and how far
        the true distance lies from its lower neighbour towards its upper one, from 0 to 1.
    """
    dtype = jnp.result_type(draws, truth, references, jnp.float32)
    draws, truth, references, scale = (x.astype(dtype) for x in (draws, truth, references, scale))
    distance = _distances(draws, references, scale, metric)
    true = _distances(truth[:, None], references, scale, metric)
    # The two distances are compiled apart and may round differently, so equal points are ties.
    near = jnp.abs(distance - true) <= 4 * jnp.finfo(dtype).eps * jnp.abs(true)
    closer = (distance < true) & ~near
    infinity = jnp.array(jnp.inf, dtype)
    below, tied, lower, upper, finite = lax.reduce(
        (
            closer.astype(jnp.int32),
            near.astype(jnp.int32),
            jnp.where(closer, distance, -infinity),
            jnp.where(closer, infinity, distance),
            jnp.isfinite(distance),
        ),
        (jnp.int32(0), jnp.int32(0), -infinity, infinity, jnp.bool_(True)),
        lambda a, b: (
            a[0] + b[0],
            a[1] + b[1],
            jnp.maximum(a[2], b[2]),
            jnp.minimum(a[3], b[3]),
            a[4] & b[4],
        ),
        (1,),
    )
    true = true[:, 0]
    if metric == "euclidean":
        true, lower, upper = jnp.sqrt(true), jnp.sqrt(jnp.maximum(lower, 0)), jnp.sqrt(upper)
    between = jnp.where((tied > 0) | (below == 0), 1, (true - lower) / (upper - lower))
    return jnp.where(finite & jnp.isfinite(true), below, -1), tied, between


@jax.jit
def count_covered(
    below: Int[Array, " N"], between: Float[Array, " N"], positions: Float[Array, " A"], most: int
) -> Int[Array, " A"]:
    """Simulations whose true distance is within the quantile at each position, 0 to S - 1."""
    reached = positions - (below[:, None] - 1) >= between[:, None]
    return (reached & (below[:, None] < most)).sum(0)


@jax.jit
def pooled_moments(
    draws: Real[Array, "N S D"], truth: Real[Array, "N D"]
) -> tuple[Float[Array, "N D"], Float[Array, "N D"]]:
    """Mean and variance of each simulation's truth and draws together."""
    dtype = jnp.result_type(draws, truth, jnp.float32)
    pooled = jnp.concatenate([truth[:, None], draws], axis=1, dtype=dtype)
    return pooled.mean(1), pooled.var(1)
