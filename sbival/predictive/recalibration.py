"""Calibrators that repair predictions.

Fit one on rows that the model was not trained on, and apply it to other rows.
"""

import dataclasses
from typing import Any, Unpack

import numpy as np
from jaxtyping import Array, Float
from scipy import optimize, special

from sbival.core import inputs
from sbival.predictive import arrays
from sbival.predictive.alignment import by_label
from sbival.predictive.classes import Layout, class_rows
from sbival.predictive.regression import expected_calibration_error
from sbival.predictive.scores import Labels, Probabilities, Quantiles, Targets, isotonic_fit
from sbival.stats import row_terms
from sbival.stats.row_sums import map_rows, mean_rows, namespace

_LARGEST_LOG_TEMPERATURE = 12.0  # The search ends here, since the best temperature may not exist.


@dataclasses.dataclass(frozen=True)
class TemperatureCalibrator:
    """A function from logits to calibrated probabilities, made by `fit_temperature`.

    Attributes:
        temperature: The logits are divided by it. Above 1, the model was overconfident.
    """

    temperature: float

    def __call__(
        self, logits: Probabilities, *, class_axis: int | None = None
    ) -> Float[Array, "N ..."]:
        """Divide logits by the temperature, and convert them to probabilities.

        Args:
            logits: The logit of class 1 of two, [N], or of every class, [N, C].
            class_axis: The axis of the classes, for images or sequences.

        Returns:
            Calibrated probabilities, shaped like `logits`.

        Raises:
            TypeError: If `logits` does not hold real numbers.
            ValueError: If `logits` is empty, not finite, or not [N] or [N, C].

        Example:
            >>> calibrator = sbival.predictive.fit_temperature([[2, 0]] * 4, [0, 0, 0, 1])
            >>> print(calibrator([[2, 0]]).round(2))
            [[0.75 0.25]]
        """
        given = arrays.real_array("logits", logits)
        if class_axis is not None:
            last = namespace(given).moveaxis(given, class_axis, -1)
            probs = self(last.reshape(-1, last.shape[-1])).reshape(last.shape)
            return namespace(probs).moveaxis(probs, -1, class_axis)
        scores = arrays.class_scores(given, logits=True)
        return map_rows(row_terms.probabilities, (scores / self.temperature,)).reshape(given.shape)


@by_label
def fit_temperature(
    logits: Probabilities, labels: Labels, **layout: Unpack[Layout]
) -> TemperatureCalibrator:
    """Fit temperature scaling: the logits' divisor that minimises the log loss (Guo et al. 2017).

    It warns if the logits look like probabilities. It also warns if no temperature is best, because
    every label is the top class or the logits are no better than chance.

    Args:
        logits: The logit of class 1 of two, [N], or of every class, [N, C]. If you have
            probabilities, pass `np.log(p / (1 - p))` for [N] and `np.log(p)` for [N, C].
        labels: The true classes, [N], as numbers from 0 or as text.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        A calibrator with the field `temperature`. Call it on new logits to get calibrated
        probabilities.

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, or a label is not a
            class number.

    Example:
        >>> calibrator = sbival.predictive.fit_temperature([[2, 0]] * 4, [0, 0, 0, 1])
        >>> print(f"{calibrator.temperature:.4f}")
        1.8205
    """
    rows = class_rows(logits, labels, logits=True, convert=False, **layout)

    def slope(log_factor: float) -> float:
        return float(
            mean_rows(row_terms.log_loss_slope, rows[:2], np.exp(log_factor), weights=rows.weights)
        )

    # The loss is convex in 1 / temperature, so its slope at 1 says on which side the minimum is.
    end = -np.sign(start := slope(0)) * _LARGEST_LOG_TEMPERATURE
    if abs(start) < 1e-12:
        return TemperatureCalibrator(1.0)
    if slope(end) * start < 0:
        return TemperatureCalibrator(float(np.exp(-optimize.brentq(slope, 0, end))))
    cause = "every label is the top class" if end > 0 else "the logits are no better than chance"
    inputs.warn(f"No temperature is best, as {cause}. Fit on more rows.")
    return TemperatureCalibrator(float(np.exp(-end)))


@dataclasses.dataclass(frozen=True)
class VarianceCalibrator:
    """A function from predicted sds to calibrated ones, made by `fit_variance_scale`.

    Attributes:
        scale: The sds are multiplied by it. Above 1, the model was overconfident.
    """

    scale: float

    def __call__(self, pred_std: Targets) -> Float[Array, "..."]:
        """Multiply predicted standard deviations by the scale.

        Args:
            pred_std: The predicted standard deviations, of any shape.

        Returns:
            Calibrated standard deviations, shaped like `pred_std`.

        Raises:
            TypeError: If `pred_std` does not hold real numbers.
            ValueError: If `pred_std` is empty, negative or not finite.

        Example:
            >>> calibrator = sbival.predictive.fit_variance_scale([-2, 2], 0, 1)
            >>> print(calibrator([1, 3]))
            [2. 6.]
        """
        sd = arrays.checked_array("pred_std", pred_std)
        return self.scale * arrays.require("pred_std", sd, sd >= 0, "not be negative")


@by_label
def fit_variance_scale(
    y_true: Targets, pred_mean: Targets, pred_std: Targets
) -> VarianceCalibrator:
    """Fit the factor on Gaussian standard deviations that minimises the negative log-likelihood.

    Args:
        y_true: The observed targets, [N, ...].
        pred_mean: The predicted means, shaped like `y_true`, or one number for all.
        pred_std: The predicted standard deviations, shaped like `y_true`, or one number for all.

    Returns:
        A calibrator with the field `scale`. Call it on new standard deviations to get calibrated
        ones.

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, a standard
            deviation is not positive, or every mean equals its target.

    Example:
        >>> print(sbival.predictive.fit_variance_scale([-2, 2], pred_mean=0, pred_std=1).scale)
        2.0
    """
    rows = arrays.gaussian_rows(y_true, pred_mean, pred_std)
    arrays.require("pred_std", rows[2], rows[2] > 0, "be positive, to be scaled")
    if not (square := mean_rows(row_terms.squared_z, rows)):
        raise ValueError("Every mean equals its target. Fit on rows that the model has not seen.")
    return VarianceCalibrator(float(square**0.5))


@dataclasses.dataclass(frozen=True)
class IsotonicCalibrator:
    """A function from probabilities to calibrated ones, made by `fit_isotonic`.

    It is linear between its knots, and constant beyond them.

    Attributes:
        knots: Predicted probabilities, in increasing order.
        values: The calibrated probability at each knot.
    """

    knots: tuple[float, ...]
    values: tuple[float, ...]

    def __call__(self, probs: Probabilities) -> Float[Array, " N"]:
        """Map probabilities through the fitted curve.

        Args:
            probs: The probability of class 1 of two, [N].

        Returns:
            Calibrated probabilities, [N].

        Raises:
            TypeError: If `probs` does not hold real numbers.
            ValueError: If `probs` is empty, is not [N], or has a value that is NaN or outside 0 to
                1.

        Example:
            >>> calibrator = sbival.predictive.fit_isotonic([0.2, 0.2, 0.6, 0.6], [0, 1, 1, 1])
            >>> print(calibrator([0.1, 0.4, 0.9]))
            [0.5  0.75 1.  ]
        """
        probs = _require_binary(arrays.class_scores(probs, logits=False))
        return namespace(probs).interp(probs, np.array(self.knots), np.array(self.values))


def _require_binary(probs: Any) -> Any:
    if probs.ndim != 1:
        raise ValueError(
            f"probs has shape {probs.shape}, but isotonic calibration takes one class's "
            "probabilities, [N]. For many classes, use fit_temperature."
        )
    return probs


@by_label
def fit_isotonic(
    probs: Probabilities, labels: Labels, **layout: Unpack[Layout]
) -> IsotonicCalibrator:
    """Fit isotonic calibration for two classes.

    It finds the non-decreasing map of the probabilities that minimises the Brier score. The same
    map minimises the log loss.

    Args:
        probs: The probability of class 1 of two, [N].
        labels: The true classes, [N], each 0 or 1.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        A calibrator with the fields `knots` and `values`. Call it on new probabilities to get
        calibrated ones.

    Raises:
        TypeError: If an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes are not both [N], a probability
            is outside 0 to 1, or a label is not 0 or 1.

    Example:
        >>> calibrator = sbival.predictive.fit_isotonic([0.2, 0.2, 0.6, 0.6], [0, 1, 1, 1])
        >>> print(calibrator.knots, calibrator.values)
        (0.2, 0.6) (0.5, 1.0)
    """
    probs, labels, weights, *_ = class_rows(probs, labels, logits=False, **layout)
    knots, values, _ = isotonic_fit(_require_binary(probs), np.asarray(labels, float), weights)
    steps = np.diff(values) > 0  # Only the ends of each flat stretch are needed as knots.
    corners = np.append(steps, True) | np.append(True, steps)
    return IsotonicCalibrator(tuple(knots[corners].tolist()), tuple(values[corners].tolist()))


@dataclasses.dataclass(frozen=True)
class QuantileCalibrator:
    """A function from predicted quantiles to calibrated ones, made by `fit_quantile_isotonic`.

    It sorts each row's quantiles and joins them by straight lines, as a function of the normal
    score of their level (the inverse normal CDF). The first and last lines continue beyond the
    ends. The new quantiles are that function's values at `scores`.

    Attributes:
        levels: The levels that it was fitted to, in increasing order.
        scores: The normal score at which each level's new quantile is read, or None if the
            quantiles are left unchanged.
    """

    levels: tuple[float, ...]
    scores: tuple[float, ...] | None

    @by_label
    def __call__(self, quantiles: Quantiles) -> dict[float, Float[Array, "..."]]:
        """Move predicted quantiles so that each covers as often as its level says.

        Args:
            quantiles: A dict from each level to the predicted quantiles, [N, ...]. The levels must
                be those used in fitting.

        Returns:
            A dict from each level to the calibrated quantiles, [N, ...].

        Raises:
            TypeError: If an array does not hold real numbers.
            ValueError: If an array is empty or not finite, the shapes do not match, or the levels
                differ from those used in fitting.

        Example:
            >>> y = np.linspace(-4, 4, 101)
            >>> calibrator = sbival.predictive.fit_quantile_isotonic({0.25: -1, 0.75: 1}, y)
            >>> print(calibrator({0.25: [9, 18], 0.75: [11, 22]})[0.75].round(2))
            [12. 24.]
        """
        first = arrays.checked_array("quantiles", next(iter(quantiles.values())))
        levels, columns = arrays.quantiles_per_target(quantiles, first)
        if tuple(levels) != self.levels:
            raise ValueError(
                f"The levels are {levels.tolist()}, but were {self.levels} in fitting."
            )
        columns = [column * 1.0 for column in columns]
        if self.scores is not None:
            xp, knots = namespace(columns), special.ndtri(levels)
            ordered = xp.sort(xp.stack(columns), axis=0)
            left = (np.searchsorted(knots, self.scores) - 1).clip(0, len(knots) - 2)
            share = (self.scores - knots[left]) / np.diff(knots)[left]
            columns = ordered[left] + share[:, None] * (ordered[left + 1] - ordered[left])
        return {q: new.reshape(first.shape) for q, new in zip(self.levels, columns, strict=True)}


@by_label
def fit_quantile_isotonic(quantiles: Quantiles, y_true: Targets) -> QuantileCalibrator:
    """Fit a non-decreasing map of levels that gives each quantile its stated coverage.

    The method is that of Kuleshov et al. (2018). Unless it lowers the calibration error on these
    rows, the calibrator leaves quantiles unchanged.

    Args:
        quantiles: A dict from each level to the predicted quantiles, shaped like `y_true`. It needs
            two levels or more, strictly between 0 and 1.
        y_true: The observed targets, [N, ...].

    Returns:
        A calibrator with the fields `levels` and `scores`. Call it on new quantiles at the same
        levels to get calibrated ones.

    Raises:
        TypeError: If `quantiles` is not a non-empty dict, or an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, there is only one
            level, or a level is not strictly between 0 and 1.

    Example:
        >>> y = np.linspace(-4, 4, 101)  # Its quartiles are -2 and 2.
        >>> calibrator = sbival.predictive.fit_quantile_isotonic({0.25: -1, 0.75: 1}, y)
        >>> print([f"{q:.1f}" for q in calibrator({0.25: -1, 0.75: 1}).values()])
        ['-2.0', '2.0']
    """
    y = arrays.checked_array("y_true", y_true)
    levels, columns = arrays.quantiles_per_target(quantiles, y)
    if len(levels) < 2 or levels[0] == 0 or levels[-1] == 1:
        raise ValueError(f"The levels are {levels.tolist()}; give two or more, between 0 and 1.")
    ordered, knots = np.sort(np.stack(columns, dtype=float), axis=0), special.ndtri(levels)
    targets, rows = y.reshape(-1), np.arange(y.size)
    left = ((ordered < targets).sum(0) - 1).clip(0, len(levels) - 2)
    low, high = ordered[left, rows], ordered[left + 1, rows]
    with np.errstate(all="ignore"):
        share = np.nan_to_num((targets - low) / (high - low)).clip(-1e6, 1e6)
    scores = np.quantile(knots[left] + share * np.diff(knots)[left], levels)
    fitted = QuantileCalibrator(tuple(levels.tolist()), tuple(scores.tolist()))

    def loss(candidate: Quantiles) -> Any:
        return expected_calibration_error(candidate, y)["mean_absolute_calibration_error"]

    # With ties or few rows the fit can make calibration worse. Then the quantiles stay unchanged.
    is_better = loss(fitted(quantiles)) < loss(quantiles)
    return fitted if is_better else QuantileCalibrator(fitted.levels, None)
