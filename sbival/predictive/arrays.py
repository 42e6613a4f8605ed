"""Checks on predictions and targets.

A bad value raises an error. Under `jit` values are unknown, so a bad one is replaced by NaN.
"""

import math
import numbers
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Real

from sbival.core import inputs
from sbival.core.formatting import listed
from sbival.predictive.rounding import HALF_PRECISION_ERROR, row_sum_error
from sbival.stats.row_sums import namespace

_LOOK_LIKE_PROBABILITIES = (
    "These logits look like probabilities, and as logits they stand for other predictions. Give "
    "them as probabilities or, where logits are needed, pass np.log(p) for [N, C] and "
    "np.log(p / (1 - p)) for [N]."
)
_FEWEST_ROWS = 8  # Fewer rows get no warning, since a few real logits may all lie from 0 to 1.
_FIRST_ROWS = 64  # Real logits nearly always leave 0 to 1 this early, which saves a full pass.
_ROW_SUM_ERROR = 0.02  # A row of rounded probabilities may have a sum this far from 1.


def require(name: str, values: Any, holds: Any, expected: str) -> Any:
    """Return `values` if `holds` is true everywhere, and else raise "{name} must {expected}".

    If `holds` is traced, the values where it is false become NaN instead.
    """
    if inputs.is_traced(holds):
        return jnp.where(holds, values, jnp.nan)
    if not np.all(holds):
        wrong = ~np.broadcast_to(holds, np.shape(values))
        first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
        raise ValueError(
            f"{name} must {expected}, but {wrong.sum():,} of {wrong.size:,} values do not: the "
            f"first is {values[first]}, at {list(first)}."
        )
    return values


def real_array(name: str, value: Any) -> Any:
    """Return `value` as a non-empty array of real numbers, which may be NaN."""
    array = inputs.numeric_array(name, value)
    if array.size == 0:
        raise ValueError(f"{name} is empty, with shape {array.shape}. Give at least one row.")
    array = namespace(array).asarray(array)
    # Sums and comparisons in half precision would add errors of their own.
    return array.astype(np.float32) if array.dtype in (jnp.bfloat16, jnp.float16) else array


def checked_array(name: str, value: Any, *, infinite: bool = False) -> Any:
    """Return `value` as a non-empty array of finite numbers. `infinite` allows infinities too."""
    array = real_array(name, value)
    xp = namespace(array)
    if infinite:
        return require(name, array, ~xp.isnan(array), "not be NaN (drop or fill such rows)")
    return require(name, array, xp.isfinite(array), "be finite (drop or fill such rows)")


def require_range(name: str, array: Any, most: int, expected: str) -> Any:
    """Return `array` if all of its values lie from 0 to `most`.

    The minimum and maximum are checked first, which takes half the time of checking each value.
    """
    if not inputs.is_traced(array):
        # Signed integers need only the maximum: viewed as unsigned, a negative one is huge.
        viewed = array.view(array.dtype.str.replace("i", "u")) if array.dtype.kind == "i" else array
        if viewed.max() <= most and (viewed.dtype.kind in "bu" or viewed.min() >= 0):
            return array
    array = checked_array(name, array)
    return require(name, array, (array >= 0) & (array <= most), expected)


def _same_but_for_a_column(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether the shapes are equal, or one is the other with a last axis of length 1."""
    return first == second or (*first, 1) == second or first == (*second, 1)


def row_weights(sample_weight: Any, shape: tuple[int, ...]) -> Any:
    """A weight for each entry of this shape, flattened, or None. One for each row is repeated.

    They are scaled so that their sum is their effective number, and so serve as counts.
    """
    if sample_weight is None:
        return None
    weights = checked_array("sample_weight", sample_weight)
    if not any(_same_but_for_a_column(weights.shape, own) for own in (shape, shape[:1])):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but the targets have {shape}. Give a weight "
            "for each row, or for each target."
        )
    weights, xp = (
        require("sample_weight", weights, weights >= 0, "not be negative"),
        namespace(weights),
    )
    if xp is np and not weights.any():
        raise ValueError("sample_weight is 0 throughout. Give some row a weight.")
    weights = xp.repeat(weights.reshape(-1).astype(float), math.prod(shape) // weights.size)
    weights = weights / weights.max()
    return weights * (weights.sum() / (weights**2).sum())


def per_target(name: str, value: Any, y: Any, *, infinite: bool = False) -> Any:
    """Return `value` flattened, with one entry for each target in `y`.

    It must have the shape of `y`, or be a scalar, which is repeated. Either may be a column.
    """
    array = checked_array(name, value, infinite=infinite)
    if array.shape and _same_but_for_a_column(array.shape, y.shape):
        return array.reshape(-1)
    if array.shape:
        raise ValueError(
            f"{name} has shape {array.shape} and y_true has shape {y.shape}. They must be equal, "
            "since broadcasting would compare every row with every other: reshape one."
        )
    return namespace(array).broadcast_to(array, y.shape).reshape(-1)


def gaussian_rows(y_true: Any, mean: Any, sd: Any) -> tuple[Any, Any, Any]:
    """Return the targets, the means and the sds, checked and flattened."""
    y = checked_array("y_true", y_true)
    sd = per_target("pred_std", sd, y)
    sd = require("pred_std", sd, sd >= 0, "not be negative")
    return y.reshape(-1), per_target("pred_mean", mean, y), sd


def quantiles_per_target(quantiles: Any, y: Any) -> tuple[np.ndarray, list[Any]]:
    """Return the levels in increasing order, and the flattened predictions at each level."""
    if not hasattr(quantiles, "items") or not len(pairs := list(quantiles.items())):
        raise TypeError("quantiles must be a dict of level to predictions, such as {0.5: medians}.")
    if not all(isinstance(level, numbers.Real) and 0 <= float(level) <= 1 for level, _ in pairs):
        raise ValueError(
            f"The levels in quantiles are {listed(repr(level) for level, _ in pairs)}, but "
            "must be numbers from 0 to 1."
        )
    pairs.sort(key=lambda pair: pair[0])
    levels = np.array([level for level, _ in pairs], float)
    return levels, [per_target(f"quantiles[{level}]", values, y) for level, values in pairs]


def samples_per_target(samples: Any, y: Any) -> Any:
    """Return samples [S, ...] as [targets, S]. They may come in a dict with a single site."""
    if isinstance(samples, Mapping):
        if len(samples) != 1:
            raise ValueError(f"samples has the sites {listed(samples)}. Pass one of them.")
        (samples,) = samples.values()
    array = checked_array("samples", samples)
    if array.ndim == 0 or not _same_but_for_a_column(array.shape[1:], y.shape):
        swapped = array.ndim > 0 and array.shape[:-1] == y.shape
        raise ValueError(
            f"samples has shape {array.shape} and y_true has shape {y.shape}, but [S, N, ...] and "
            f"[N, ...] were expected.{' Pass np.moveaxis(samples, -1, 0).' * swapped}"
        )
    return array.reshape(len(array), -1).T


def is_distribution(prediction: Any) -> bool:
    """Whether the prediction has the interface of NumPyro's distributions."""
    return all(hasattr(prediction, name) for name in ("log_prob", "batch_shape", "event_shape"))


def check_distribution(distribution: Any, y: Any) -> None:
    """Raise unless `distribution` has the shape of `y`, or is one distribution for all targets."""
    if not is_distribution(distribution):
        raise TypeError(f"A NumPyro distribution is needed, not a {type(distribution).__name__}.")
    batch, event = tuple(distribution.batch_shape), tuple(distribution.event_shape)
    if y.shape != batch + event and (batch or y.shape[y.ndim - len(event) :] != event):
        raise ValueError(
            f"The distribution has shape {batch + event} and y_true has shape {y.shape}. They must "
            "be equal, since broadcasting would compare every row with every other: reshape one."
        )


def class_scores(probs: Any, *, logits: bool) -> Any:
    """Return checked probabilities, or checked logits if `logits`, as [N] or [N, C]."""
    scores = checked_array("logits", probs) if logits else real_array("probs", probs)
    scores = scores[:, 0] if scores.shape[1:] == (1,) else scores
    if scores.ndim not in (1, 2):
        raise ValueError(
            f"The predictions have shape {scores.shape}. Give [N] for class 1 of two, or [N, C] "
            "with a column for each class."
        )
    if logits:
        if not inputs.is_traced(scores) and look_like_probabilities(np.asarray(scores)):
            inputs.warn(ProbabilitiesAsLogitsWarning(_LOOK_LIKE_PROBABILITIES))
        return scores
    scores = require_range("probs", scores, 1, "lie from 0 to 1 (for logits, pass logits=True)")
    if scores.ndim == 2:
        sums = (
            scores.sum(1, keepdims=True)
            if inputs.is_traced(scores)
            else scores @ np.ones((scores.shape[1], 1), np.float32)
        )
        sum_to_one = abs(sums - 1) <= HALF_PRECISION_ERROR
        if inputs.is_traced(sum_to_one):
            return jnp.where(sum_to_one, scores, jnp.nan)
        if not sum_to_one.all():  # Only then is the slower search for coarse rounding needed.
            sum_to_one = abs(sums - 1) <= row_sum_error(scores)
            require("The row sums of probs", sums, sum_to_one, "be 1 (normalise the rows)")
    return scores


def factorize(name: str, value: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct groups, folds or times in order, and each row's index among them."""
    array = np.asarray(value)
    if array.ndim != 1 or array.size == 0:
        raise ValueError(f"{name} has shape {array.shape}, but needs one entry for each row, [N].")
    try:
        if (array != array).any():
            raise TypeError
        return np.unique(array, return_inverse=True)
    except TypeError:
        raise ValueError(f"{name} has missing entries, or mixes types. Mend those rows.") from None


class ProbabilitiesAsLogitsWarning(UserWarning):
    """Values that were declared to be logits look like probabilities."""


def look_like_probabilities(scores: Real[np.ndarray, "N *C"]) -> bool:
    """Whether all scores lie from 0 to 1 and, for [N, C], each row sums to 1."""
    for rows in (scores[:_FIRST_ROWS], scores):
        if rows.min() < 0 or rows.max() > 1:
            return False
    if scores.ndim == 1:
        return len(scores) >= _FEWEST_ROWS and bool(scores.any())
    return bool((abs(scores.sum(1, dtype=float) - 1) <= _ROW_SUM_ERROR).all())
