"""Counting draws below the truth, and ranks into bins."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, Real, Shaped


@jax.jit
def count_below_and_tied(
    draws: Shaped[Array, "N S *D"], truth: Shaped[Array, "N *D"]
) -> tuple[Int[Array, "N *D"], Int[Array, "N *D"]]:
    """Draws below the truth, and draws equal to it. The first is -1 where a NaN took part."""
    truth = truth[:, None]
    flags = (draws < truth, draws == truth, draws > truth)
    # One reduction over all counts reads the draws once; separate sums are many times slower.
    below, tied, above = lax.reduce(
        tuple(flag.astype(jnp.int32) for flag in flags),
        (jnp.int32(0),) * 3,
        lambda a, b: (a[0] + b[0], a[1] + b[1], a[2] + b[2]),
        (1,),
    )
    return jnp.where(below + tied + above == draws.shape[1], below, -1), tied


@jax.jit
def break_ties(
    key: PRNGKeyArray, below: Int[Array, "*shape"], tied: Int[Array, "*shape"]
) -> Int[Array, "*shape"]:
    """Add a uniform whole number from 0 to the number of ties."""
    share = jax.random.randint(key, below.shape, 0, tied + 1, jnp.int32)
    return jnp.where(below < 0, -1, below + share)


@jax.jit
def count_in_bins(ranks: Real[Array, "N D"], edges: Int[Array, " B+1"]) -> Int[Array, "D B"]:
    """Ranks in each [edge, next edge). A rank outside all bins, or NaN, makes its row -1."""
    bins = jnp.searchsorted(edges, ranks, side="right") - 1
    counts = jax.vmap(lambda column: jnp.bincount(column, length=len(edges) - 1), 1)(bins)
    inside = ((ranks >= 0) & (ranks <= edges[-1] - 1)).all(0)
    return jnp.where(inside[:, None], counts, -1)
