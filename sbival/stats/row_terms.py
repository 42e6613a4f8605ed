"""Each row's term in the predictive metrics. A row with a NaN gives NaN, even in comparisons."""

import jax
import jax.numpy as jnp
from jax.scipy import special, stats
from jaxtyping import Array, Float, Int

Vector = Float[Array, " N"]
Table = Float[Array, "N C"]


def _indicator(condition: Array, *operands: Array) -> Array:
    """Return `condition` as 1.0 or 0.0, and NaN where any of the `operands` is NaN."""
    return jnp.where(jnp.isnan(sum(operands)), jnp.nan, condition.astype(operands[0].dtype))


def errors(predicted: Vector, y: Vector) -> Float[Array, "N 3"]:
    """Prediction minus target, its absolute value and its square."""
    error = predicted - y
    return jnp.stack([error, jnp.abs(error), error**2], axis=1)


def below_and_at_most(predicted: Vector | Table, y: Vector | Table) -> Float[Array, "N 2 ..."]:
    """Whether the target is below the prediction, and whether it is at most the prediction."""
    return jnp.stack([_indicator(x, y, predicted) for x in (y < predicted, y <= predicted)], axis=1)


def below_and_at_most_gaussian(
    y: Vector, mean: Vector, sd: Vector, z: Float[Array, " L"]
) -> Float[Array, "N 2 L"]:
    """`below_and_at_most` for the quantiles `mean + z * sd`, with a column for each `z`."""
    predicted = mean[:, None] + sd[:, None] * z
    return below_and_at_most(predicted, jnp.broadcast_to(y[:, None], predicted.shape))


def in_bins(values: Vector, inner_edges: Float[Array, " B-1"]) -> tuple[Int[Array, " N"], Vector]:
    """Each value's bin, which includes its left edge, and the 1 that it adds to the count."""
    bins = (values[:, None] >= inner_edges).sum(1)
    return bins, _indicator(jnp.ones_like(values, bool), values)


def calibration_terms(
    confidence: Vector, hit: Vector, inner_edges: Float[Array, " B-1"]
) -> tuple[Int[Array, " N"], Float[Array, "N 3"]]:
    """Each row's bin, and what the row adds to that bin's count, total confidence and hits."""
    bins, ones = in_bins(confidence, inner_edges)
    return bins, jnp.stack([ones, confidence, hit], axis=1)


def interval_terms(lower: Vector, upper: Vector, y: Vector) -> Float[Array, "N 4"]:
    """Whether the target is inside, the width, how far outside it lies, and how far the ends cross.

    An interval whose ends cross is empty.
    """
    outside = jnp.maximum(lower - y, 0) + jnp.maximum(y - upper, 0)
    width, crossing = jnp.maximum(upper - lower, 0), jnp.maximum(lower - upper, 0)
    return jnp.stack([_indicator(outside == 0, outside), width, outside, crossing], axis=1)


def ensemble_crps(ordered: Float[Array, "N S"], y: Vector, fair: Float[Array, ""]) -> Vector:
    """The CRPS from sorted samples; `fair` is 1 or 0.

    It is a sum of pinball losses. These are never negative, so no digits are lost to cancellation.
    """
    count, error = ordered.shape[1], ordered - y[:, None]
    level = (jnp.arange(count) + (1 - fair) / 2) / (count - fair)
    return 2 * (error * ((error > 0) - level)).mean(1)


def gaussian_crps(mean: Vector, sd: Vector, y: Vector) -> Vector:
    """The Gaussian CRPS (Gneiting and Raftery 2007), or the absolute error where sd is 0."""
    scale = jnp.where(sd == 0, 1, sd)
    z = (y - mean) / scale
    score = z * special.erf(z / 2**0.5) + 2 * stats.norm.pdf(z) - jnp.pi**-0.5
    return jnp.where(sd == 0, jnp.abs(y - mean), scale * score)


def pinball(predicted: Vector, y: Vector, level: Float[Array, ""]) -> Vector:
    """The quantile loss."""
    return (predicted - y) * ((y < predicted) - level)


def squared_z(y: Vector, mean: Vector, sd: Vector) -> Vector:
    """The squared standardised error."""
    return ((y - mean) / sd) ** 2


def below_and_tied(samples: Float[Array, "N S"], y: Vector) -> Float[Array, "N 2"]:
    """The number of samples below each target, and the number equal to it."""
    y = y[:, None]
    return jnp.stack([_indicator(samples < y, samples, y).sum(1), (samples == y).sum(1)], axis=1)


def probabilities(logits: Vector | Table) -> Vector | Table:
    """Convert logits to probabilities: of class 1 for [N], and of every class for [N, C]."""
    return jax.nn.sigmoid(logits) if logits.ndim == 1 else jax.nn.softmax(logits)


def _one_hot(scores: Vector | Table, labels: Vector) -> Vector | Table:
    if scores.ndim == 1:
        return labels
    return _indicator(labels[:, None] == jnp.arange(scores.shape[1]), labels[:, None])


def _at_label(scores: Table, labels: Vector) -> Vector:
    chosen = jnp.take_along_axis(scores, labels.astype(int)[:, None], axis=1)[:, 0]
    return jnp.where(jnp.isnan(labels), jnp.nan, chosen)


def brier(probs: Vector | Table, labels: Vector) -> Vector:
    """The squared error, summed over classes."""
    return ((probs - _one_hot(probs, labels)) ** 2).reshape(len(probs), -1).sum(1)


def log_loss(probs: Vector | Table, labels: Vector) -> Vector:
    """Minus the log probability of the label."""
    if probs.ndim == 1:
        return -jnp.log(labels * probs + (1 - labels) * (1 - probs))
    return -jnp.log(_at_label(probs, labels))


def log_loss_of_logits(logits: Vector | Table, labels: Vector) -> Vector:
    """The log loss straight from logits, since a tiny probability could round to 0."""
    if logits.ndim == 1:
        return jax.nn.softplus((1 - 2 * labels) * logits)
    return -_at_label(jax.nn.log_softmax(logits), labels)


def log_loss_slope(logits: Vector | Table, labels: Vector, factor: Float[Array, ""]) -> Vector:
    """The derivative of the log loss of `factor * logits` with respect to `factor`."""
    excess = probabilities(factor * logits) - _one_hot(logits, labels)
    return (excess * logits).reshape(len(logits), -1).sum(1)
