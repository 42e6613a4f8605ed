"""Joint quantities and ranks for one block of simulations, in one jitted function.

Each simulation comes as K candidates: its draws, with the truth at a random position among them.
Everything up to the ranking treats the candidates alike, so a right posterior gives uniform ranks
whatever the settings are, and even rounding errors cannot favour the truth.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sbival.stats.errors.moments import FEWEST_DRAWS
from sbival.stats.ranks import count_below_and_tied, differ, row_sums

JOINT_NAMES = ("tarp", "tarp_data", "mahalanobis", "joint_bias", "shrinkage", "correlation")
_EXACT = jax.lax.Precision.HIGHEST


class JointSettings(NamedTuple):
    """What the joint quantities have been fitted to in earlier simulations.

    Attributes:
        is_fitted: False until there are enough simulations for `centre` and `scale`.
        centre: The prior's median.
        scale: The prior's spread.
        bias: The truths' mean z-score.
        correlation: The direction from the draws' correlation matrix to the truths'.
        paired: The parameters that `correlation` is about.
    """

    is_fitted: Bool[ArrayLike, ""]
    centre: Float[np.ndarray, " D"]
    scale: Float[np.ndarray, " D"]
    bias: Float[np.ndarray, " D"]
    correlation: Float[np.ndarray, "paired paired"]
    paired: Int[np.ndarray, " paired"]


class BlockSummary(NamedTuple):
    """What is kept of a block. Columns are the parameters, the quantities, then `JOINT_NAMES`."""

    ranks: Int[Array, "*B columns"]
    varies: Bool[Array, "*B columns"]
    pooled_mean: Float[Array, "*B D"]
    mean: Float[Array, "*B D"]
    sd: Float[Array, "*B D"]
    half_gap: Float[Array, "*B 2 columns"]
    half_sd: Float[Array, "*B 2 columns"]
    residual: Float[Array, "*B D"]
    correlation_sum: Float[Array, "paired paired"]


def _squared_mahalanobis(
    z: Float[Array, "D K"], products: Float[Array, "paired paired"]
) -> Float[Array, " K"]:
    """Each candidate's distance from the pool's mean, under the pool's correlation matrix."""
    size, count = z.shape
    # With fewer candidates for each parameter the matrix is noisier, so it is shrunk more.
    shrink = (size / (size + count)) ** 2 + 1e-4
    if size < count:
        matrix = products if len(products) == size else jnp.matmul(z, z.T, precision=_EXACT) / count
        factor = jnp.linalg.cholesky((1 - shrink) * matrix + shrink * jnp.eye(size, dtype=z.dtype))
        # Inverting the small factor is quicker than solving for every candidate.
        inverse = solve_triangular(factor, jnp.eye(size, dtype=z.dtype), lower=True)
        return jnp.square(jnp.matmul(inverse, z, precision=_EXACT)).sum(0)
    # With more parameters than candidates, the K by K Gram matrix is cheaper to invert. The result
    # orders the candidates as the distance does. Centring made the matrix singular; 1 / K mends it.
    identity = jnp.eye(count, dtype=z.dtype)
    gram = (1 - shrink) * jnp.matmul(z.T, z, precision=_EXACT) / count + 1 / count
    factor = jnp.linalg.cholesky(gram + shrink * identity)
    return -jnp.square(solve_triangular(factor, identity, lower=True)).sum(0)


def _halves(
    values: Float[Array, "C K"], position: Int[Array, ""]
) -> tuple[Float[Array, "2 C"], Float[Array, "2 C"]]:
    """The mean less the truth, and the sd, of each half of the draws."""
    num_draws = values.shape[1] - 1
    # The halves are scattered, so that they are alike even if the draws were sorted.
    is_first = np.random.default_rng(0).permutation(num_draws) < num_draws // 2
    members = np.stack([is_first, ~is_first], axis=1) | (num_draws < FEWEST_DRAWS)
    # The last candidate is the draw that the truth has displaced.
    weights, sizes = jnp.asarray(np.vstack([members, [0, 0]]), values.dtype), members.sum(0)
    weights = weights.at[-1].set(weights[position]).at[position].set(0)
    # Steps from one draw are exact for equal draws, and small even if the truth is far away.
    origin = values[:, (position == 0).astype(jnp.int32)]
    steps = jnp.where(weights.any(1), values - origin[:, None], 0)
    span = jnp.abs(steps).max(1, keepdims=True)
    unit = steps / jnp.where(span > 0, span, 1)
    mean, square = (jnp.matmul(x, weights, precision=_EXACT) / sizes for x in (unit, unit**2))
    sd = jnp.sqrt((square - mean**2).clip(0) * (sizes / np.maximum(sizes - 1, 1)))
    gap = (origin - values[:, position])[:, None] + span * mean
    return gap.T.astype(values.dtype), (span * sd).T.astype(values.dtype)


def _summarise(
    params: Float[Array, "D K"],
    quantities: Float[Array, "E K"],
    position: Int[Array, ""],
    tie_breakers: Float[Array, " columns"],
    random_reference: Float[Array, " D"],
    data_reference: Float[Array, " D"],
    usable: Bool[Array, ""],
    resolution: Float[Array, " D+E"],
    settings: JointSettings,
) -> BlockSummary:
    size, count = params.shape
    given = jnp.concatenate([params, quantities])
    low, high = given.min(1), given.max(1)
    varies = differ(low, high, resolution)
    # Scaling by the range first keeps squares finite, and small steps at a large offset exact.
    low, span = low[:size], jnp.where(varies, high - low, 1)[:size]
    unit = jnp.where(varies[:size, None], (params - low[:, None]) / span[:, None], 0)
    unit_mean = row_sums(unit) / count
    unit_variance = row_sums(jnp.square(unit - unit_mean[:, None])) / count
    unit_sd = jnp.where(varies[:size], jnp.sqrt(unit_variance), 1)
    z = (unit - unit_mean[:, None]) / unit_sd[:, None]
    pooled_mean = low + span * unit_mean

    offset = jnp.where(settings.is_fitted, (pooled_mean - settings.centre) / settings.scale, 0)
    stretch = jnp.where(settings.is_fitted, span * unit_sd / settings.scale, 1)
    offset, stretch = offset.clip(-1e6, 1e6), stretch.clip(0, 1e6)
    step = z * stretch[:, None]
    paired = z if len(settings.paired) == size else z[settings.paired]
    products = jnp.matmul(paired, paired.T, precision=_EXACT) / count
    joint = jnp.stack(
        [
            # TARP's squared distances to the references, less a term that all candidates share.
            (step * (step + 2 * (offset - random_reference)[:, None])).sum(0),
            (step * (step + 2 * (offset - data_reference)[:, None])).sum(0),
            _squared_mahalanobis(z, products),
            (z * settings.bias[:, None]).sum(0),
            (z * jnp.arcsinh(offset)[:, None]).sum(0),
            ((settings.correlation @ paired) * paired).sum(0),
        ]
    )

    values = jnp.concatenate([given, joint])
    below, tied = count_below_and_tied(values, values[:, position])
    varies = jnp.concatenate([varies, (below >= 0)[len(given) :] & (tied < count)[len(given) :]])
    below, tied = jnp.where(varies, below, 0), jnp.where(varies, tied, count)
    ranks = below + jnp.minimum((tie_breakers * tied).astype(below.dtype), tied - 1)

    is_draw = jnp.arange(count) != position
    draw_mean = row_sums(unit * is_draw) / (count - 1)
    squares = row_sums(jnp.square(unit - draw_mean[:, None]) * is_draw)
    half_gap, half_sd = _halves(values, position)
    return BlockSummary(
        ranks=ranks.astype(jnp.int32),
        varies=varies,
        pooled_mean=pooled_mean,
        mean=low + span * draw_mean,
        sd=span * jnp.sqrt(squares / max(1, count - 2)),
        half_gap=jnp.where(varies, half_gap, 0),
        half_sd=jnp.where(varies, half_sd, 0),
        residual=z[:, position],
        correlation_sum=jnp.where(usable, products, 0),
    )


@jax.jit
def summarise_block(
    params: Float[Array, "B K D"],
    quantities: Float[Array, "B K E"],
    position: Int[Array, " B"],
    tie_breakers: Float[Array, "B columns"],
    random_reference: Float[Array, "B D"],
    data_reference: Float[Array, "B D"],
    usable: Bool[Array, " B"],
    resolution: Float[Array, " D+E"],
    settings: JointSettings,
) -> BlockSummary:
    """Rank the truth in every column, breaking ties at random.

    References are in the units of the settings' centre and scale. `resolution` is each column's
    relative rounding error.
    """
    # With the candidates last, a CPU reduces over them about twice as fast.
    candidates, references = (params.mT, quantities.mT), (random_reference, data_reference)
    rows = (*candidates, position, tie_breakers, *references, usable)
    summary = jax.vmap(_summarise, (0,) * len(rows) + (None, None))(*rows, resolution, settings)
    return summary._replace(correlation_sum=summary.correlation_sum.sum(0))
