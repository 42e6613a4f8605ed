"""Calibration of class probabilities, in bins."""

from typing import Any, Literal, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sbival.core import inputs
from sbival.core.types import Seed
from sbival.predictive.alignment import by_label
from sbival.predictive.classes import ClassRows, Layout, class_rows
from sbival.predictive.scores import Labels, Probabilities, Scalar
from sbival.stats import row_terms
from sbival.stats.row_sums import namespace, sum_rows

Binning = Literal["mass", "width"]
_FINE_CELLS = 512  # The noise floor treats confidences within 1 / 512 of each other as equal.


class ReliabilityCurve(TypedDict):
    """The edges of B bins, and each bin's number of rows, mean confidence and accuracy."""

    bin_edges: Float[Array, "*C B+1"]
    bin_counts: Float[Array, "*C B"]
    bin_confidence: Float[Array, "*C B"]
    bin_accuracy: Float[Array, "*C B"]


class ClassificationCalibration(ReliabilityCurve):
    """The bins, and three summaries of the gaps between their confidence and their accuracy."""

    ece: Scalar
    mce: Scalar
    debiased_squared_ece: Scalar


class NoiseFloor(TypedDict):
    """The observed ECE, a calibrated model's mean ECE, and a band for that model's accuracies."""

    ece: float
    expected_ece: float
    p_value: float
    band_lower: Float[np.ndarray, " B"]
    band_upper: Float[np.ndarray, " B"]


def confidence_and_hits(rows: ClassRows) -> tuple[Any, Any]:
    """Return each row's confidence, and whether the class that it is for was the true one.

    The confidence is the probability of class 1 for [N], and the largest probability for [N, C].
    """
    probs, labels = rows[:2]
    if probs.ndim == 1:
        return probs, labels
    top = probs.argmax(1)
    return namespace(probs).take_along_axis(probs, top[:, None], 1)[:, 0], _hits(labels, top)


def _hits(labels: Any, predicted: Any) -> Any:
    """Whether each label is the predicted class. Under `jit`, a bad label's NaN is passed on."""
    hits = labels == predicted
    return jnp.where(jnp.isnan(labels), np.nan, hits) if inputs.is_traced(hits) else hits


def bin_edges(confidence: Any, n_bins: int, binning: Binning, weights: Any) -> Any:
    """Return the `n_bins + 1` edges, from 0 to 1.

    For bins of equal mass the inner edges are observed confidences, so ties always share a bin.
    """
    steps = np.arange(inputs.whole_number("n_bins", n_bins) + 1)
    if binning == "width":
        # The edges get the confidences' dtype, so that 0.7 in float32 is not below the edge 0.7.
        floating = confidence.dtype.kind == "f"
        return (steps / n_bins).astype(confidence.dtype if floating else float)
    if binning != "mass":
        raise ValueError(f"binning is {binning!r}; use 'mass' or 'width'.")
    xp = namespace(confidence, weights)
    confidence = confidence if xp is np else jax.lax.stop_gradient(confidence)
    if weights is None:
        inner = xp.sort(confidence)[steps[1:-1] * len(confidence) // n_bins]
    else:
        order = xp.argsort(confidence)
        below = xp.cumsum(xp.asarray(weights)[order])
        # The margin makes whole-number weights give the same edges as repeated rows.
        places = xp.searchsorted(below, steps[1:-1] / n_bins * (1 + 1e-9) * below[-1], side="right")
        inner = xp.asarray(confidence)[order[places]]
    return xp.concatenate([np.zeros(1), inner, np.ones(1)])


def calibration_errors(sums: Float[Array | np.ndarray, "... B 3"]) -> dict[str, Any]:
    """Compute the three errors from each bin's count, total confidence and number of hits."""
    counts, confidence, hits = (sums[..., column] for column in range(3))
    divisor = counts + (counts == 0)
    gaps, accuracy = abs(hits - confidence) / divisor, hits / divisor
    # A bin with one row adds nothing, since its variance cannot be estimated.
    squares = (gaps**2 - accuracy * (1 - accuracy) / (counts - 1).clip(1)) * (counts > 1)
    shares = counts / counts.sum(-1, keepdims=True)
    return {
        "ece": (shares * gaps).sum(-1),
        "mce": gaps.max(-1),
        "debiased_squared_ece": (shares * squares).sum(-1),
    }


def _edges_and_sums(
    confidence: Any, hits: Any, weights: Any, n_bins: int, binning: Binning
) -> tuple[Any, Any]:
    edges = bin_edges(confidence, n_bins, binning, weights)
    rows = (confidence, hits)
    return edges, sum_rows(
        row_terms.calibration_terms, rows, edges[1:-1], n_bins=n_bins, weights=weights
    )


@by_label
def classification_calibration_error(
    probs: Probabilities,
    labels: Labels,
    n_bins: int = 15,
    binning: Binning = "mass",
    *,
    logits: bool = False,
    classwise: bool = False,
    **layout: Unpack[Layout],
) -> ClassificationCalibration:
    """Measure the gap between mean confidence and accuracy, in bins of confidence.

    The expected calibration error (ECE) is biased upward: see `ece_noise_floor` for what a
    calibrated model would get.

    Args:
        probs: The probability of class 1 of two, [N], or of every class, [N, C]. Of [N, C], only
            each row's most probable class is judged.
        labels: The true classes, [N], as numbers from 0 or as text.
        n_bins: The number of bins, B.
        binning: "mass" for bins with equal counts, or "width" for bins of equal width.
        logits: Whether `probs` holds logits and not probabilities.
        classwise: Judge each class of [N, C] against the rest. `mce` is then the largest over
            classes, the other errors are means, and the bins' arrays get a leading axis of C.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        A dict. `ece` is the mean gap, weighted by the bins' counts; `mce` is the largest gap; and
        `debiased_squared_ece` is an unbiased estimate of the mean squared gap. It also has the keys
        of `reliability_curve`.

    Raises:
        TypeError: If an array does not hold real numbers, or `n_bins` is not an int.
        ValueError: If an array is empty or not finite, the shapes do not match, a probability is
            outside 0 to 1, a row of [N, C] does not sum to 1, a label is not a class number,
            `n_bins` is below 1, `binning` is unknown, or `classwise` is used with [N].

    Example:
        >>> result = sbival.predictive.classification_calibration_error(
        ...     [0.92, 1], [1, 0], n_bins=10, binning="width"
        ... )
        >>> print(f"{result['ece']:.2f}")
        0.46
    """
    rows = class_rows(probs, labels, logits=logits, **layout)
    if classwise:
        table, labels = rows[:2]
        if table.ndim == 1:
            raise ValueError("classwise=True needs a column for each class, [N, C], but got [N].")
        by_class = enumerate(table.T)
        bins = [
            _edges_and_sums(p, _hits(labels, c), rows.weights, n_bins, binning) for c, p in by_class
        ]
        edges, sums = map(namespace(bins).stack, zip(*bins, strict=True))
    else:
        edges, sums = _edges_and_sums(*confidence_and_hits(rows), rows.weights, n_bins, binning)
    errors, counts = calibration_errors(sums), sums[..., 0]
    divisor = namespace(sums).where(counts > 0, counts, np.nan)
    return ClassificationCalibration(
        ece=errors["ece"].mean(),
        mce=errors["mce"].max(),
        debiased_squared_ece=errors["debiased_squared_ece"].mean(),
        bin_edges=edges,
        bin_counts=counts,
        bin_confidence=sums[..., 1] / divisor,
        bin_accuracy=sums[..., 2] / divisor,
    )


@by_label
def reliability_curve(
    probs: Probabilities,
    labels: Labels,
    *,
    n_bins: int = 15,
    binning: Binning = "mass",
    logits: bool = False,
    **layout: Unpack[Layout],
) -> ReliabilityCurve:
    """Compute the mean confidence and the accuracy in each bin of confidence.

    The bins are those of `classification_calibration_error`. Each includes its left edge, and the
    last one its right edge too.

    Args:
        probs: The probability of class 1 of two, [N], or of every class, [N, C]. Of [N, C], only
            each row's most probable class is judged.
        labels: The true classes, [N], as numbers from 0 or as text.
        n_bins: The number of bins, B.
        binning: "mass" for bins with equal counts, or "width" for bins of equal width.
        logits: Whether `probs` holds logits and not probabilities.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        A dict of `bin_edges` [B + 1], and `bin_counts`, `bin_confidence` and `bin_accuracy` [B].
        The confidence and accuracy of an empty bin are NaN.

    Raises:
        TypeError: If an array does not hold real numbers, or `n_bins` is not an int.
        ValueError: If an array is empty or not finite, the shapes do not match, a probability is
            outside 0 to 1, a row of [N, C] does not sum to 1, a label is not a class number,
            `n_bins` is below 1, or `binning` is unknown.

    Example:
        >>> probs, labels = [0.1, 0.3, 0.7, 0.9], [0, 1, 1, 1]
        >>> curve = sbival.predictive.reliability_curve(probs, labels, n_bins=2)
        >>> print(curve["bin_confidence"], curve["bin_accuracy"])
        [0.2 0.8] [0.5 1. ]
    """
    result = classification_calibration_error(
        probs, labels, n_bins, binning, logits=logits, **layout
    )
    return {key: result[key] for key in ReliabilityCurve.__annotations__}  # type: ignore[literal-required, return-value]


@by_label
def ece_noise_floor(
    probs: Probabilities,
    labels: Labels,
    *,
    n_bins: int = 15,
    binning: Binning = "mass",
    logits: bool = False,
    num_resamples: int = 2000,
    level: float = 0.05,
    seed: Seed = 0,
    **layout: Unpack[Layout],
) -> NoiseFloor:
    """Test the ECE against what a calibrated model would get with the same confidences.

    Each resample draws every row's outcome anew, independently, with that row's confidence as the
    chance of a hit.

    Args:
        probs: The probability of class 1 of two, [N], or of every class, [N, C]. Of [N, C], only
            each row's most probable class is judged.
        labels: The true classes, [N], as numbers from 0 or as text.
        n_bins: The number of bins, B.
        binning: "mass" for bins with equal counts, or "width" for bins of equal width.
        logits: Whether `probs` holds logits and not probabilities.
        num_resamples: The number of resamples. The p-value is at least 1 / (num_resamples + 1).
        level: The chance that a calibrated model leaves the band in any bin.
        seed: An int or a JAX key, for the resamples.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        A dict. `ece` is the observed ECE, `expected_ece` is a calibrated model's mean ECE, and
        `p_value` is the chance that such a model gets the observed ECE or more. `band_lower` and
        `band_upper`, [B], bound that model's accuracy in each bin.

    Raises:
        TypeError: If an array does not hold real numbers, or an option has the wrong type.
        ValueError: If an array is empty or not finite, the shapes do not match, a probability is
            outside 0 to 1, a row of [N, C] does not sum to 1, a label is not a class number, or an
            option is out of range.

    Example:
        >>> floor = sbival.predictive.ece_noise_floor([0.9] * 100, [0, 1] * 50)
        >>> print(f"{floor['ece']:.2f} {floor['expected_ece']:.2f} {floor['p_value']:.4f}")
        0.40 0.02 0.0005
    """
    rows = class_rows(probs, labels, logits=logits, **layout)
    (confidence, hits), weights = map(np.asarray, confidence_and_hits(rows)), rows.weights
    edges, sums = _edges_and_sums(confidence, hits, weights, n_bins, binning)
    resamples = inputs.whole_number("num_resamples", num_resamples)
    # Rows of nearly equal confidence are drawn as one binomial, so the cost does not grow with N.
    fine = np.union1d(edges[1:-1], np.arange(1, _FINE_CELLS) / _FINE_CELLS)
    cell = np.searchsorted(fine, confidence, side="right")
    weights = np.ones(len(cell)) if weights is None else weights
    total, squares, expected = (
        np.bincount(cell, weights * term, len(fine) + 1) for term in (1, weights, confidence)
    )
    # Unequal weights vary as fewer rows do.
    counts = np.rint(total**2 / squares.clip(1e-300)).astype(int)
    chances = (expected / total.clip(1e-300)).round(12).clip(0, 1)
    random = np.random.default_rng(inputs.seed_words(seed))
    drawn = random.binomial(counts, chances, (resamples, len(counts))) * (total / counts.clip(1))
    bins = np.searchsorted(edges[1:-1], np.append(-np.inf, fine), side="right")
    simulated = np.tile(sums, (resamples, 1, 1))
    simulated[..., 2] = drawn @ (bins[:, None] == np.arange(n_bins)).astype(float)

    ece, null = calibration_errors(sums)["ece"], calibration_errors(simulated)["ece"]
    tail = inputs.fraction("level", level) / 2 / np.count_nonzero(sums[:, 0])
    divisor = np.where(sums[:, 0] > 0, sums[:, 0], np.nan)
    lower, upper = np.quantile(simulated[..., 2], [tail, 1 - tail], axis=0) / divisor
    return NoiseFloor(
        ece=float(ece),
        expected_ece=float(null.mean()),
        p_value=float((1 + (null >= ece - 1e-12).sum()) / (1 + resamples)),
        band_lower=lower,
        band_upper=upper,
    )
