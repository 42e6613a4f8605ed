"""The truth's rank in features of its pool of candidates, for the score tests.

A feature is computed without knowing which candidate is the truth, so its rank is uniform if the
posterior is right, whatever the data and the pool are. With z a candidate in the pool's mean and
sd, the features are low powers and products of z, and the closeness of the other candidates.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sbival.stats.ranks import differ, row_sums

POOL_FEATURES = ("sum", "radius", "neighbours", "own skew", "own bend")
"""Features of all parameters at once. The last two ask if the truth has its draws' shape."""
PAIR_FEATURES = ("product", "ring", "bend", "reverse bend", "funnel", "reverse funnel")
_EXACT = jax.lax.Precision.HIGHEST
_SAME_POINT = 1e-5  # A smaller mean squared distance may be float32's rounding of 0.
_BANDWIDTH = 0.004  # In mean squared distance. It is narrow, so that thin shapes show.
_TIE_MARGIN = 0.003  # Features of z that lie closer are ordered partly by the random priority.
_MANY_PAIRS = 150  # With this many, only a few simulations at a time fit in the processor's cache.
MOST_CANDIDATES = 128  # A count of candidates must fit in a byte, for `_count_packed`.


class FeatureRanks(NamedTuple):
    """The truth's ranks, and with a tolerance the least and greatest that tolerated errors allow.

    The features are: the D parameters, the E quantities, `POOL_FEATURES`, each parameter times the
    others' radius, and each of `PAIR_FEATURES` for every pair.
    """

    ranks: Int[Array, "*B F"]
    least: Int[Array, "*B F"] | None
    greatest: Int[Array, "*B F"] | None
    centre: Float[Array, "*B D"]
    sd: Float[Array, "*B D"]


def _standardised(values: Float[Array, "C K"]) -> tuple[Array, Array, Array]:
    """Each row's z-scores, mean and sd."""
    # Shifting and scaling roughly first keeps squares finite, and loses no digits to an offset.
    count, origin, largest = values.shape[1], values[:, 0], jnp.finfo(values.dtype).max
    steps = (values - origin[:, None]).clip(-largest, largest) / count
    span = row_sums(jnp.abs(steps))
    unit = (steps / jnp.where(span > 0, span, 1)[:, None]).astype(jnp.float32)
    mean = row_sums(unit) / count
    sd = jnp.sqrt(row_sums(jnp.square(unit - mean[:, None])) / count)
    z = (unit - mean[:, None]) / jnp.where(sd > 0, sd, 1)[:, None]
    return z, origin + span * (count * mean), span * (count * sd)


def _pair_features(a: Array, b: Array, correlation: Array) -> list[Array]:
    """`PAIR_FEATURES` of two z-scores. `rest_a` is the standardised residual of a given b."""
    scale = jax.lax.rsqrt(1.0001 - jnp.square(correlation).clip(max=1))
    rest_a, rest_b = (a - correlation * b) * scale, (b - correlation * a) * scale
    return [
        a * b,
        b * b + rest_a * rest_a,
        rest_a * (b * b - 1),
        rest_b * (a * a - 1),
        b * (rest_a * rest_a - 1),
        a * (rest_b * rest_b - 1),
    ]


def _isolation(z: Float[Array, "D K"], radius: Float[Array, " K"]) -> Float[Array, " K"]:
    """Minus a kernel density at each candidate, to which its own copies do not add."""
    distance = (radius + radius[:, None] - 2 * jnp.matmul(z.T, z, precision=_EXACT)) / len(z)
    return -row_sums(jnp.where(distance > _SAME_POINT, 1 / jnp.square(distance + _BANDWIDTH), 0))


def _shape_features(z: Float[Array, "D K"]) -> list[Array]:
    """How much each candidate adds to the pool's skews and bends, which may turn with the data.

    The pool's moments are cubed as weights, so that the strongest few outweigh the noisy rest.
    """
    squares, apart = z * z - 1, 1 - jnp.eye(len(z), dtype=z.dtype)
    third = z @ squares.T / z.shape[1]
    skew, bend = jnp.diagonal(third)[:, None], apart * third**3
    return [(skew**3 * z * (jnp.tanh(squares / 3))).sum(0), (z * (bend @ squares)).sum(0)]


def _count_below(values: Array, true: Array, wins_ties: Array) -> Int[Array, " F"]:
    below = jnp.where(wins_ties, values <= true[:, None], values < true[:, None])
    return below.sum(1, dtype=jnp.int32)


def _count_packed(features: list[Array], true: list[Array], margin: Array) -> list[Array]:
    """Count the candidates below the truth in each feature, with ties broken by `margin`.

    Three counts share the bytes of one float32, so that one sum gives all three. The truth's values
    are computed separately, so that the features need not be stored. They may then round
    differently from the other candidates', but by far less than the margin.
    """
    counts = []
    for first in range(0, len(features), 3):
        three = enumerate(zip(features[first : first + 3], true[first : first + 3], strict=True))
        packed = sum(jnp.where(x + margin < at_truth, 256.0**k, 0) for k, (x, at_truth) in three)
        total = row_sums(jnp.asarray(packed, jnp.float32)).astype(jnp.int32)
        counts += [total >> 8 * k & 255 for k in range(3)]
    return counts[: len(features)]


def _tolerated(true: Float[Array, " C"], tolerance: Float[Array, "2"]) -> Float[Array, "C 5"]:
    """Five z-scores that the truth could have if the draws had a tolerated bias and spread.

    Four are evenly spaced over the range. The fifth is the nearest to 0, where squares are least.
    """
    bias, spread = tolerance
    reach = spread * jnp.abs(true) + bias / (1 - spread)
    steps = true[:, None] + reach[:, None] * jnp.linspace(-1, 1, 4, dtype=true.dtype)
    return jnp.concatenate([steps, jnp.clip(0, steps[:, :1], steps[:, -1:])], axis=1)


def _rank_one(
    params: Float[Array, "D K"],
    quantities: Float[Array, "E K"],
    position: Int[Array, ""],
    priority: Float[Array, " K"],
    pairs: Int[Array, "2 pairs"],
    paired: Int[Array, " paired"],
    resolution: Float[Array, " D+E"],
    tolerance: Float[Array, "2"] | None,
) -> FeatureRanks:
    (size, count), given = params.shape, jnp.concatenate([params, quantities])
    low, high = given.min(1), given.max(1)
    given = jnp.where(differ(low, high, resolution)[:, None], given, low[:, None])
    z, centre, sd = _standardised(given[:size])
    paired_z = z if len(paired) == size else z[paired]
    correlation = paired_z @ paired_z.T / count
    of_pairs = correlation[pairs[0], pairs[1]][:, None]
    radius = (z * z).sum(0)
    pooled = jnp.stack([z.sum(0), radius, _isolation(z, radius), *_shape_features(paired_z)])
    # Without the barrier, XLA might compute the truth's value again and round it differently.
    features, wins = jax.lax.optimization_barrier([given, pooled]), priority < priority[position]
    counts = [_count_below(values, values[:, position], wins) for values in features]
    is_truth, true = jnp.arange(count) == position, paired_z[:, position, None]
    margin = jnp.where(is_truth, jnp.inf, _TIE_MARGIN * (priority - priority[position]))
    of_draws = _pair_features(paired_z[pairs[0]], paired_z[pairs[1]], of_pairs)
    of_truth = _pair_features(true[pairs[0]], true[pairs[1]], of_pairs)
    # This barrier stops XLA from computing the truth's features anew for every candidate.
    of_truth, margin = jax.lax.optimization_barrier((of_truth, margin))
    radial = z * (radius - z * z - (size - 1))
    counts += _count_packed([radial], [radial[:, position, None]], margin)
    ranks = jnp.concatenate([*counts, *_count_packed(of_draws, of_truth, margin)])
    if tolerance is None:
        return FeatureRanks(ranks, None, None, centre, sd)

    # Bound each feature over the tolerated points. One with no simple bound may take any rank.
    all_z = jnp.concatenate([z, _standardised(given[size:])[0]])
    features = [all_z, features[1], radial, *of_draws]
    points = _tolerated(all_z[:, position], tolerance)
    a, b = (points[paired][side] for side in pairs)
    on_grid = _pair_features(jnp.repeat(a, 5, axis=1), jnp.tile(b, 5), of_pairs)
    bounds = []
    for extreme, unbounded in ((jnp.min, -jnp.inf), (jnp.max, jnp.inf)):
        sums = [extreme(points[:size] ** power, 1).sum() for power in (1, 2)]
        limits = [
            extreme(points, 1),
            jnp.array(sums + [unbounded] * (len(POOL_FEATURES) - 2)),
            jnp.full(size, unbounded),
            *(extreme(values, 1) for values in on_grid),
        ]
        rivals = (jnp.where(is_truth, jnp.nan, values) for values in features)
        counts = [_count_below(*pair, wins) for pair in zip(rivals, limits, strict=True)]
        bounds.append(jnp.concatenate(counts))
    least, greatest = jnp.minimum(bounds[0], ranks), jnp.maximum(bounds[1], ranks)
    return FeatureRanks(ranks, least, greatest, centre, sd)


@jax.jit
def rank_features(
    params: Float[Array, "B K D"],
    quantities: Float[Array, "B K E"],
    position: Int[Array, " B"],
    priority: Float[Array, "B K"],
    pairs: Int[Array, "2 pairs"],
    paired: Int[Array, " paired"],
    resolution: Float[Array, " D+E"],
    tolerance: Float[Array, "2"] | None,
) -> FeatureRanks:
    """Rank the truth in every feature. Random `priority` breaks ties.

    K is at most `MOST_CANDIDATES`. `pairs` are places in `paired`, which lists parameters.
    `resolution` is each column's relative rounding error, and `tolerance` a bias and a spread.
    """
    rows = (params.mT, quantities.mT, position, priority)
    shared = (pairs, paired, resolution, tolerance)
    width = len(position) if pairs.shape[1] < _MANY_PAIRS else min(8, len(position))
    return jax.lax.map(lambda row: _rank_one(*(row + shared)), rows, batch_size=width)
