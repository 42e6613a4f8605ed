"""Proper scores, and the bias. Lower scores are better, and all are differentiable."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real, Shaped
from scipy import optimize

from sbival.predictive import arrays
from sbival.predictive.alignment import by_label
from sbival.predictive.classes import Layout, class_rows
from sbival.stats import row_terms
from sbival.stats.blocks import on_host
from sbival.stats.row_sums import map_rows, mean_rows, namespace

Scalar = Float[Array, ""]
Targets = Real[ArrayLike, "N ..."] | Real[ArrayLike, ""]
Samples = Real[ArrayLike, "S N ..."] | Mapping[str, Any]
Quantiles = Mapping[float, Targets]
Probabilities = Float[ArrayLike, "N ..."]
Labels = Shaped[ArrayLike, "N ..."]


class RowTerms(NamedTuple):
    """A function that gives one term for each row, the arrays to call it on, and their weights."""

    function: Callable[..., Any]
    rows: tuple
    weights: Any

    def mean(self) -> Scalar:
        """The weighted mean of the terms."""
        return mean_rows(self.function, self.rows, weights=self.weights)


def _bias_terms(y_pred: Any, y_true: Any, sample_weight: Any = None) -> RowTerms:
    y = arrays.checked_array("y_true", y_true)
    rows = arrays.per_target("y_pred", y_pred, y), y.reshape(-1)
    return RowTerms(operator.sub, rows, arrays.row_weights(sample_weight, y.shape))


def _brier_terms(probs: Any, labels: Any, *, logits: bool = False, **layout: Any) -> RowTerms:
    rows = class_rows(probs, labels, logits=logits, **layout)
    return RowTerms(row_terms.brier, rows[:2], rows.weights)


def _log_loss_terms(probs: Any, labels: Any, *, logits: bool = False, **layout: Any) -> RowTerms:
    loss = row_terms.log_loss_of_logits if logits else row_terms.log_loss
    rows = class_rows(probs, labels, logits=logits, convert=False, **layout)
    return RowTerms(loss, rows[:2], rows.weights)


@by_label
def bias(y_pred: Targets, y_true: Targets, *, sample_weight: Any = None) -> Scalar:
    """Compute the mean of prediction minus target.

    Args:
        y_pred: The point predictions, shaped like `y_true`, or one number for all.
        y_true: The observed targets, [N, ...].
        sample_weight: A weight for each row, [N], or for each target.

    Returns:
        A scalar, which is positive if the predictions are too high.

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If an array is empty or not finite, or the shapes do not match.

    Example:
        >>> print(sbival.predictive.bias([2, 3], [1, 1]))
        1.5
    """
    return _bias_terms(y_pred, y_true, sample_weight).mean()


@by_label
def brier_score(
    probs: Probabilities, labels: Labels, *, logits: bool = False, **layout: Unpack[Layout]
) -> Scalar:
    """Compute the mean squared error of class probabilities, summed over classes for [N, C].

    Args:
        probs: The probability of class 1 of two, [N], or of every class, [N, C].
        labels: The true classes, [N], as numbers from 0 or as text.
        logits: Whether `probs` holds logits and not probabilities.
        **layout: How the labels and the rows are to be read, as in all functions of classes.
            `classes` gives each column's label; text is otherwise in sorted order, as in
            scikit-learn. Rows whose label is `ignore_index` are left out. `class_axis` is that of
            the classes in images or sequences, if the shapes leave a doubt. `sample_weight` has a
            weight for each row, or for each label.

    Returns:
        A scalar, from 0 (best) to 1 for [N], or to 2 for [N, C].

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, a probability is
            outside 0 to 1, a row of [N, C] does not sum to 1, or a label is not a class number.

    Example:
        >>> print(f"{sbival.predictive.brier_score([0.9, 0.9], [1, 1]):.2f}")
        0.01
    """
    return _brier_terms(probs, labels, logits=logits, **layout).mean()


@by_label
def log_loss(
    probs: Probabilities, labels: Labels, *, logits: bool = False, **layout: Unpack[Layout]
) -> Scalar:
    """Compute the mean negative log probability of the true class.

    Args:
        probs: The probability of class 1 of two, [N], or of every class, [N, C].
        labels: The true classes, [N], as numbers from 0 or as text.
        logits: Whether `probs` holds logits and not probabilities.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        A scalar, in nats; lower is better. Probabilities are not clipped, so it is infinite if a
        true class was given probability 0.

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, a probability is
            outside 0 to 1, a row of [N, C] does not sum to 1, or a label is not a class number.

    Example:
        >>> print(f"{sbival.predictive.log_loss([0.5, 0.5], [0, 1]):.3f}")
        0.693
    """
    return _log_loss_terms(probs, labels, logits=logits, **layout).mean()


MEANS_OF_TERMS: dict[Callable, Callable[..., RowTerms]] = {
    bias: _bias_terms,
    brier_score: _brier_terms,
    log_loss: _log_loss_terms,
}
"""The metrics that are a mean of one term for each row. The bootstrap resamples those terms."""


@by_label
def crps_ensemble(samples: Samples, y_true: Targets, fair: bool = False) -> Float[Array, "N ..."]:
    """Compute the continuous ranked probability score (CRPS) of each target, from samples.

    For target y and samples X and X', it is E|X - y| - E|X - X'| / 2. The samples are sorted and
    not compared in pairs, so time and memory are nearly linear in S.

    Args:
        samples: Predictive samples, [S, N, ...], or a dict with one such array, as NumPyro's
            `Predictive` returns.
        y_true: The observed targets, [N, ...].
        fair: Leave out the pairs of a sample with itself, which makes the score unbiased for the
            distribution behind the samples.

    Returns:
        The scores, shaped like `y_true` and in its units; lower is better.

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, `samples` has
            several sites, or `fair` is used with only one sample.

    Example:
        >>> print(sbival.predictive.crps_ensemble([[0, 0], [2, 2]], [1, 3]))
        [0.5 1.5]
    """
    y = arrays.checked_array("y_true", y_true)
    by_row = arrays.samples_per_target(samples, y)
    if fair and by_row.shape[1] < 2:
        raise ValueError("The fair CRPS needs at least two samples, but there is one.")
    rows = (by_row, y.reshape(-1))
    return map_rows(row_terms.ensemble_crps, rows, float(fair), presort=True).reshape(y.shape)


@by_label
def crps_gaussian(y_true: Targets, pred_mean: Targets, pred_std: Targets) -> Float[Array, "N ..."]:
    """Compute the CRPS of each target under a Gaussian prediction, in closed form.

    The formula is that of Gneiting and Raftery (2007). Where the sd is 0, it is the absolute error.

    Args:
        y_true: The observed targets, [N, ...].
        pred_mean: The predicted means, shaped like `y_true`, or one number for all.
        pred_std: The predicted standard deviations, shaped like `y_true`, or one number for all.

    Returns:
        The scores, shaped like `y_true` and in its units; lower is better.

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, or a standard
            deviation is negative.

    Example:
        >>> print(sbival.predictive.crps_gaussian([0, 1], pred_mean=0, pred_std=1).round(3))
        [0.234 0.602]
    """
    y, mean, sd = arrays.gaussian_rows(y_true, pred_mean, pred_std)
    return map_rows(row_terms.gaussian_crps, (mean, sd, y)).reshape(np.shape(y_true))


@by_label
def crps_quantiles(quantiles: Quantiles, y_true: Targets) -> Float[Array, "N ..."]:
    """Compute the quantile score of each target: twice the mean pinball loss over the levels.

    It depends on the levels, so compare it only between predictions at the same levels. With more
    and more evenly spaced levels, it approaches the CRPS.

    Args:
        quantiles: A dict from each level, 0 to 1, to the predicted quantiles, shaped like `y_true`.
        y_true: The observed targets, [N, ...].

    Returns:
        The scores, shaped like `y_true` and in its units; lower is better.

    Raises:
        TypeError: If `quantiles` is not a non-empty dict, or an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, or a level is not a
            number from 0 to 1.

    Example:
        >>> print(sbival.predictive.crps_quantiles({0.25: [0, 0], 0.75: [2, 2]}, [1, 3]))
        [0.5 1.5]
    """
    y = arrays.checked_array("y_true", y_true)
    levels, predictions = arrays.quantiles_per_target(quantiles, y)
    losses = (
        map_rows(row_terms.pinball, (predicted, y.reshape(-1)), level)
        for level, predicted in zip(levels, predictions, strict=True)
    )
    return (2 * functools.reduce(operator.add, losses) / len(levels)).reshape(y.shape)


def negative_log_likelihood(
    distribution: Any, y_true: Targets, *, sample_weight: Any = None
) -> Scalar:
    """Compute the mean negative log density of the targets under a NumPyro distribution.

    Args:
        distribution: A NumPyro distribution whose batch and event shapes together are the shape of
            `y_true`, or one without a batch shape, which serves for all targets.
        y_true: The observed targets, [N, ...].
        sample_weight: A weight for each row, [N], or for each target.

    Returns:
        A scalar, in nats; lower is better.

    Raises:
        TypeError: If `distribution` is not a distribution, or `y_true` does not hold real numbers.
        ValueError: If `y_true` is empty or not finite, the shapes do not match, or the log density
            is NaN.

    Example:
        >>> from numpyro.distributions import Normal
        >>> print(f"{sbival.predictive.negative_log_likelihood(Normal(0, 1), [-1.0, 1.0]):.3f}")
        1.419
    """
    y = arrays.checked_array("y_true", y_true)
    arrays.check_distribution(distribution, y)
    terms = distribution.log_prob(y).reshape(-1)
    terms = namespace(terms).asarray(terms)
    terms = arrays.require("The log density", terms, terms == terms, "not be NaN (check its scale)")
    weights = arrays.row_weights(sample_weight, y.shape[: y.ndim - len(distribution.event_shape)])
    return mean_rows(operator.neg, (terms,), weights=weights)


class BrierDecomposition(TypedDict):
    """`brier_score` = `reliability` - `resolution` + `uncertainty`."""

    brier_score: Scalar
    reliability: Scalar
    resolution: Scalar
    uncertainty: Scalar


def isotonic_fit(
    probs: Float[np.ndarray, " N"],
    outcomes: Shaped[np.ndarray, " N"],
    weights: Float[np.ndarray, " N"] | None = None,
) -> tuple[Real[np.ndarray, " distinct"], ...]:
    """Return the distinct probabilities, the isotonic fit at each, and each one's row count."""
    if weights is not None:
        probs, outcomes, weights = (x[weights > 0] for x in (probs, outcomes * weights, weights))
    distinct, index = np.unique(probs, return_inverse=True)
    counts = np.bincount(index, weights)
    fitted = optimize.isotonic_regression(np.bincount(index, outcomes) / counts, weights=counts).x
    return distinct.astype(float), fitted, counts


def _recalibrated_and_constant(
    probs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return the Brier scores of the isotonic fit and of always predicting the base rate."""
    scores = np.zeros(2)
    if np.isnan(probs).any() or np.isnan(labels).any():
        return scores + np.nan
    for label, column in [(1, probs)] if probs.ndim == 1 else enumerate(probs.T):
        _, fitted, counts = isotonic_fit(column, labels == label, weights)
        rate = np.average(labels == label, weights=weights)
        scores += (counts @ (fitted * (1 - fitted)) / counts.sum(), rate * (1 - rate))
    return scores


@by_label
def brier_decomposition(
    probs: Probabilities, labels: Labels, *, logits: bool = False, **layout: Unpack[Layout]
) -> BrierDecomposition:
    """Split the Brier score by the CORP method (Dimitriadis, Gneiting and Jordan 2021).

    It uses isotonic recalibration, so it needs no bins, and is not differentiable.

    Args:
        probs: The probability of class 1 of two, [N], or of every class, [N, C].
        labels: The true classes, [N], as numbers from 0 or as text.
        logits: Whether `probs` holds logits and not probabilities.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        A dict of scalars, with `brier_score` = `reliability` - `resolution` + `uncertainty`.
        `reliability` is how much recalibration would lower the score. `uncertainty` is the score of
        always predicting the base rate, and `resolution` is how much lower the recalibrated score
        is than that.

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, a probability is
            outside 0 to 1, a row of [N, C] does not sum to 1, or a label is not a class number.

    Example:
        >>> parts = sbival.predictive.brier_decomposition([0.2, 0.2, 0.8, 0.8], [0, 0, 1, 1])
        >>> print(f"{parts['reliability']:.2f} {parts['resolution']:.2f}")
        0.04 0.25
    """
    terms = _brier_terms(probs, labels, logits=logits, **layout)
    score, weights = terms.mean(), () if terms.weights is None else (terms.weights,)
    recalibrated, uncertainty = on_host(_recalibrated_and_constant, (2,), *terms.rows, *weights)
    return BrierDecomposition(
        brier_score=score,
        reliability=score - recalibrated,
        resolution=uncertainty - recalibrated,
        uncertainty=uncertainty,
    )
