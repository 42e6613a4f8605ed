"""Counting draws below the truth, and ranks into bins."""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, Real, Shaped

_FOLDS = 8  # The number of slices that `_count_folded` adds up before it reduces.
_WORTH_FOLDING = ((256, 8), (64, 16))
"""Folding is the faster way from either of these numbers of (draws, columns) on."""


def row_sums(values: Float[Array, "C K"]) -> Float[Array, " C"]:
    """Each row's sum, as a product with ones, which XLA does about twice as fast on a CPU."""
    ones = jnp.ones(values.shape[1], values.dtype)
    return jnp.matmul(values, ones, precision=lax.Precision.HIGHEST)


def differ(
    low: Float[Array, " C"], high: Float[Array, " C"], resolution: Float[Array, " C"]
) -> Bool[Array, " C"]:
    """Whether each range is wider than rounding explains. A constant can vary in its last bits."""
    return (high > low) & ~(high - low < resolution * jnp.minimum(jnp.abs(low), jnp.abs(high)))


def _sum_over_draws(*counts: Shaped[Array, "N S *D"]) -> tuple[Int[Array, "N *D"], ...]:
    """Sum all counts in one reduction, which reads the draws once. Separate sums are far slower."""
    return lax.reduce(
        tuple(count.astype(jnp.int32) for count in counts),
        (jnp.int32(0),) * len(counts),
        lambda left, right: tuple(a + b for a, b in zip(left, right, strict=True)),
        (1,),
    )


def _count_folded(
    draws: Shaped[Array, "N S *D"], truth: Shaped[Array, "N 1 *D"]
) -> tuple[Int[Array, "N *D"], ...]:
    """Count the draws below, equal to and above the truth, for many draws of many parameters.

    XLA reduces across long rows slowly, so slices are added first, with one count in each byte.
    """
    packed = sum(
        jnp.where(part < truth, 1, jnp.where(part == truth, 1 << 8, (part > truth) * (1 << 16)))
        for part in jnp.split(draws, _FOLDS, axis=1)
    )
    packed = lax.optimization_barrier(jnp.asarray(packed, jnp.int32))
    return _sum_over_draws(packed & 255, packed >> 8 & 255, packed >> 16)


def in_common_precision(
    draws: Shaped[Array, "N S *D"], truth: Shaped[Array, "N *D"]
) -> tuple[Shaped[Array, "N S *D"], Shaped[Array, "N *D"]]:
    """Round the more precise array to the other's precision, so that equal values stay tied."""
    if not all(jnp.issubdtype(x.dtype, jnp.floating) for x in (draws, truth)):
        return draws, truth
    coarse = min((jnp.finfo(x.dtype) for x in (draws, truth)), key=lambda info: info.nmant)

    def rounded(x: Array) -> Array:
        # A cast there and back would be simpler, but XLA may optimise it away.
        if x.dtype == coarse.dtype:
            return x
        return lax.reduce_precision(x, jnp.finfo(x.dtype).nexp, coarse.nmant)

    return rounded(draws), rounded(truth)


@jax.jit
def count_below_and_tied(
    draws: Shaped[Array, "N S *D"], truth: Shaped[Array, "N *D"]
) -> tuple[Int[Array, "N *D"], Int[Array, "N *D"]]:
    """Draws below the truth, and draws equal to it. The first is -1 where a NaN took part."""
    draws, truth = in_common_precision(draws, truth)
    truth, num_draws = truth[:, None], draws.shape[1]
    size = math.prod(truth.shape[2:])
    fold = any(num_draws >= rows and size >= columns for rows, columns in _WORTH_FOLDING)
    folded = num_draws // _FOLDS * _FOLDS if fold else 0
    rest = draws[:, folded:]
    counts = _sum_over_draws(rest < truth, rest == truth, rest > truth)
    if fold:
        counts = jax.tree.map(jnp.add, counts, _count_folded(draws[:, :folded], truth))
    below, tied, above = counts
    return jnp.where(below + tied + above == num_draws, below, -1), tied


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
