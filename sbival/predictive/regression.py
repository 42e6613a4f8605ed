"""Calibration errors of predictions for real-valued targets, in one call or batch by batch."""

from typing import Any, TypedDict

import numpy as np
from jaxtyping import Array, Float
from scipy import special

from sbival.core import inputs
from sbival.predictive import arrays
from sbival.predictive.alignment import by_label
from sbival.predictive.scores import Quantiles, Samples, Scalar, Targets
from sbival.stats import row_terms
from sbival.stats.row_sums import mean_rows, namespace, sum_rows

_NO_DATA = "There is nothing to compute yet. Call update first."


class QuantileCalibration(TypedDict):
    """Gaps between each level and the share of targets below its quantile."""

    mean_absolute_calibration_error: Scalar
    root_mean_squared_calibration_error: Scalar
    maximum_calibration_error: Scalar
    levels: Float[np.ndarray, " L"]
    observed: Float[Array, " L"]
    count: int


class MarginalCalibration(TypedDict):
    """Gaps between the shares of targets and of samples below each upper edge."""

    marginal_calibration_error: Scalar
    root_mean_squared_mce: Scalar
    maximum_marginal_calibration_error: Scalar
    bin_edges: Float[Array, " B+1"]
    observed_cdf: Float[Array, " B"]
    predicted_cdf: Float[Array, " B"]


def _mean_rms_and_max(gaps: Any) -> tuple[Scalar, Scalar, Scalar]:
    return abs(gaps).mean(), (gaps**2).mean() ** 0.5, abs(gaps).max()


def quantile_calibration(levels: np.ndarray, covered: Any, count: int) -> QuantileCalibration:
    """Compute the errors from the numbers of targets below, and at or below, each quantile: [2, L].

    A quantile is right if its level lies between those two shares, which differ only with ties.
    """
    observed = namespace(covered).clip(levels, *(covered / count))
    mean, root_mean_square, largest = _mean_rms_and_max(observed - levels)
    return QuantileCalibration(
        mean_absolute_calibration_error=mean,
        root_mean_squared_calibration_error=root_mean_square,
        maximum_calibration_error=largest,
        levels=levels,
        observed=observed,
        count=count,
    )


def _averaging_one(sample_weight: Any, shape: tuple[int, ...]) -> Any:
    weights = arrays.row_weights(sample_weight, shape)
    return None if weights is None else weights / weights.mean()


def count_covered(
    quantiles: Quantiles, y_true: Targets, sample_weight: Any = None
) -> tuple[np.ndarray, Any, int]:
    """Return the levels, the counts that `quantile_calibration` takes, and the total count."""
    y = arrays.checked_array("y_true", y_true)
    levels, predictions = arrays.quantiles_per_target(quantiles, y)
    weights = _averaging_one(sample_weight, y.shape)
    covered = [
        sum_rows(row_terms.below_and_at_most, (q, y.reshape(-1)), weights=weights)
        for q in predictions
    ]
    return levels, namespace(covered).stack(covered, 1), y.size


@by_label
def expected_calibration_error(
    quantiles: Quantiles, y_true: Targets, *, sample_weight: Any = None
) -> QuantileCalibration:
    """Measure how far the share of targets below each predicted quantile is from its level.

    Discrete targets often equal their quantiles. As many of those count as below as bring the share
    nearest to the level, so the true quantiles of a discrete distribution have no error.

    Args:
        quantiles: A dict from each level, 0 to 1, to the predicted quantiles, shaped like `y_true`.
        y_true: The observed targets, [N, ...].
        sample_weight: A weight for each row, [N], or for each target.

    Returns:
        A dict. `mean_absolute_calibration_error`, `root_mean_squared_calibration_error` and
        `maximum_calibration_error` summarise the gaps over the L levels. `levels` [L] is in
        increasing order, `observed` [L] is the share at each, and `count` is the number of targets.

    Raises:
        TypeError: If `quantiles` is not a non-empty dict, or an array does not hold real numbers.
        ValueError: If an array is empty or not finite, the shapes do not match, or a level is not a
            number from 0 to 1.

    Example:
        >>> result = sbival.predictive.expected_calibration_error({0.5: [1, 1, 1, 1]}, [0, 2, 2, 2])
        >>> print(result["mean_absolute_calibration_error"])
        0.25
    """
    return quantile_calibration(*count_covered(quantiles, y_true, sample_weight))


@by_label
def calibration_score(
    y_true: Targets,
    pred_mean: Targets,
    pred_std: Targets,
    n_levels: int = 19,
    *,
    sample_weight: Any = None,
) -> QuantileCalibration:
    """Compute `expected_calibration_error` for the quantiles of Gaussian predictions.

    Args:
        y_true: The observed targets, [N, ...].
        pred_mean: The predicted means, shaped like `y_true`, or one number for all.
        pred_std: The predicted standard deviations, shaped like `y_true`, or one number for all.
        n_levels: The number of levels, evenly spaced from 0.05 to 0.95.
        sample_weight: A weight for each row, [N], or for each target.

    Returns:
        The same dict as `expected_calibration_error`: the mean, root mean square and maximum of the
        gaps, with `levels`, `observed` and `count`.

    Raises:
        TypeError: If an array does not hold real numbers, or `n_levels` is not an int.
        ValueError: If an array is empty or not finite, the shapes do not match, a standard
            deviation is negative, or `n_levels` is below 2.

    Example:
        >>> result = sbival.predictive.calibration_score([-3, -1, 1, 3], 0, 1, n_levels=3)
        >>> print(result["levels"], result["observed"])
        [0.05 0.5  0.95] [0.25 0.5  0.75]
    """
    levels = np.linspace(0.05, 0.95, inputs.whole_number("n_levels", n_levels, least=2)).round(12)
    rows = arrays.gaussian_rows(y_true, pred_mean, pred_std)
    weights, z = _averaging_one(sample_weight, np.shape(y_true)), special.ndtri(levels)
    covered = sum_rows(row_terms.below_and_at_most_gaussian, rows, z, weights=weights)
    return quantile_calibration(levels, covered, len(rows[0]))


def even_edges(low: Any, high: Any, n_bins: int) -> Float[Array, " B+1"]:
    """Return the edges of `n_bins` bins of equal width, from `low` to `high`."""
    n_bins = inputs.whole_number("n_bins", n_bins)
    if inputs.is_traced((low, high)):
        return low + (high - low) * np.linspace(0, 1, n_bins + 1)
    return np.linspace(float(low), float(high), n_bins + 1)  # type: ignore[return-value]


def marginal_values(samples: Samples, y_true: Targets) -> tuple[Any, Any]:
    """Return all targets as one vector, and all samples as another."""
    y = arrays.checked_array("y_true", y_true)
    return y.reshape(-1), arrays.samples_per_target(samples, y).T.reshape(-1)


def count_in_bins(values: tuple[Any, Any], edges: Any) -> Float[Array, "2 B"]:
    """Count the targets (row 0) and the samples (row 1) in each bin."""
    inner_edges, n_bins = edges[1:-1], len(edges) - 1
    counts = [sum_rows(row_terms.in_bins, (x,), inner_edges, n_bins=n_bins) for x in values]
    return namespace(counts).stack(counts)


def marginal_calibration(
    counts: Float[Array | np.ndarray, "2 B"], edges: Any
) -> MarginalCalibration:
    """Compute the errors from the result of `count_in_bins`."""
    observed, predicted = counts.cumsum(1) / counts.sum(1, keepdims=True)
    mean, root_mean_square, largest = _mean_rms_and_max(observed - predicted)
    return MarginalCalibration(
        marginal_calibration_error=mean,
        root_mean_squared_mce=root_mean_square,
        maximum_marginal_calibration_error=largest,
        bin_edges=edges,
        observed_cdf=observed,
        predicted_cdf=predicted,
    )


@by_label
def marginal_calibration_error(
    samples: Samples, y_true: Targets, n_bins: int = 20
) -> MarginalCalibration:
    """Measure how far the CDF of all samples, pooled over rows, is from the CDF of the targets.

    Args:
        samples: Predictive samples, [S, N, ...], or a dict with one such array, as NumPyro's
            `Predictive` returns.
        y_true: The observed targets, [N, ...].
        n_bins: The number of bins, B. They have equal widths and span all samples and targets. A
            bin includes its left edge, and the last bin its right edge too.

    Returns:
        A dict. `observed_cdf` and `predicted_cdf`, [B], are the two CDFs at the upper ends of the
        bins, whose edges are `bin_edges` [B + 1]. `marginal_calibration_error` is the mean absolute
        gap between them, `root_mean_squared_mce` its root mean square, and
        `maximum_marginal_calibration_error` the largest.

    Raises:
        TypeError: If an array does not hold real numbers, or `n_bins` is not an int.
        ValueError: If an array is empty or not finite, the shapes do not match, `samples` has
            several sites, or `n_bins` is below 1.

    Example:
        >>> samples, y = [[0, 0], [0, 1]], [0, 1]
        >>> result = sbival.predictive.marginal_calibration_error(samples, y, n_bins=2)
        >>> print(result["predicted_cdf"], result["marginal_calibration_error"])
        [0.75 1.  ] 0.125
    """
    y, pooled = values = marginal_values(samples, y_true)
    xp = namespace(values)
    edges = even_edges(xp.minimum(y.min(), pooled.min()), xp.maximum(y.max(), pooled.max()), n_bins)
    return marginal_calibration(count_in_bins(values, edges), edges)


def point_errors(predicted: Any, y: Any) -> dict[str, Scalar]:
    """The bias, the mean absolute error and the root mean squared error of a point prediction."""
    rows = (arrays.per_target("The point prediction", predicted, y), y.reshape(-1))
    mean, size, square = mean_rows(row_terms.errors, rows)
    return {"bias": mean, "mae": size, "rmse": square**0.5}


class ExpectedCalibrationError:
    """Compute `expected_calibration_error` batch by batch, keeping only two counts for each level.

    Example:
        >>> metric = sbival.predictive.ExpectedCalibrationError()
        >>> metric.update({0.5: [1, 1]}, [0, 2])
        >>> metric.update({0.5: [1, 1]}, [2, 2])
        >>> print(metric.compute()["mean_absolute_calibration_error"])
        0.25
    """

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Forget all batches."""
        self._levels = self._covered = np.zeros(0)
        self._count = 0

    @by_label
    def update(self, quantiles: Quantiles, y_true: Targets) -> None:
        """Add a batch of rows.

        Args:
            quantiles: A dict from each level, 0 to 1, to the predicted quantiles, shaped like
                `y_true`. Every batch needs the same levels.
            y_true: The observed targets, [N, ...].

        Raises:
            TypeError: If `quantiles` is not a non-empty dict, or an array does not hold real
                numbers.
            ValueError: If an array is empty or not finite, the shapes do not match, or the levels
                are outside 0 to 1 or differ from those of earlier batches.
        """
        levels, covered, count = count_covered(quantiles, y_true)
        if self._count and not np.array_equal(levels, self._levels):
            raise ValueError(
                f"This batch has the levels {levels.tolist()}, but earlier ones had "
                f"{self._levels.tolist()}. Use the same, or call reset."
            )
        self._covered = np.asarray(covered) + (self._covered if self._count else 0)
        self._levels, self._count = levels, self._count + count

    def compute(self) -> QuantileCalibration:
        """Compute the calibration errors of all batches so far.

        Returns:
            The same dict as `expected_calibration_error`.

        Raises:
            ValueError: If no batch has been added.
        """
        if not self._count:
            raise ValueError(_NO_DATA)
        return quantile_calibration(self._levels.copy(), self._covered, self._count)


class MarginalCalibrationError:
    """Compute `marginal_calibration_error` batch by batch.

    Args:
        n_bins: The number of bins, which have equal widths.
        value_range: The (lowest, highest) that any target or sample can be. It fixes the bins, so
            that only counts are kept. Without it the bins span all samples and targets. That range
            is known only at the end, so every value is kept in memory.

    Raises:
        TypeError: If `n_bins` is not an int, or `value_range` does not hold real numbers.
        ValueError: If `n_bins` is below 1, or `value_range` is not two finite numbers in increasing
            order.

    Example:
        >>> metric = sbival.predictive.MarginalCalibrationError(2, value_range=(0, 1))
        >>> metric.update([[0], [0]], [0])
        >>> metric.update([[0], [1]], [1])
        >>> print(metric.compute()["marginal_calibration_error"])
        0.125
    """

    def __init__(self, n_bins: int = 20, *, value_range: tuple[float, float] | None = None) -> None:
        self._n_bins = inputs.whole_number("n_bins", n_bins)
        self._edges = None
        if value_range is not None:
            ends = arrays.checked_array("value_range", value_range)
            if ends.shape != (2,) or not ends[0] < ends[1]:
                raise ValueError(f"value_range is {value_range}, but must be (lowest, highest).")
            self._edges = even_edges(ends[0], ends[1], n_bins)
        self.reset()

    def reset(self) -> None:
        """Forget all batches."""
        self._counts = np.zeros((2, self._n_bins))
        self._batches: list[tuple[np.ndarray, np.ndarray]] = []

    @by_label
    def update(self, samples: Samples, y_true: Targets) -> None:
        """Add a batch of rows.

        Args:
            samples: Predictive samples, [S, N, ...], or a dict with one such array, as NumPyro's
                `Predictive` returns.
            y_true: The observed targets, [N, ...].

        Raises:
            TypeError: If an array does not hold real numbers.
            ValueError: If an array is empty or not finite, the shapes do not match, `samples` has
                several sites, or a value is outside `value_range`.
        """
        y, pooled = values = marginal_values(samples, y_true)
        if self._edges is None:
            self._batches.append((np.array(y), np.array(pooled)))
            return
        for name, array in zip(("y_true", "samples"), values, strict=True):
            inside = (array >= self._edges[0]) & (array <= self._edges[-1])
            arrays.require(name, array, inside, "lie within value_range (widen it)")
        self._counts += np.asarray(count_in_bins(values, self._edges))

    def compute(self) -> MarginalCalibration:
        """Compute the calibration errors of all batches so far.

        Returns:
            The same dict as `marginal_calibration_error`.

        Raises:
            ValueError: If no batch has been added.
        """
        if not self._batches and not self._counts.any():
            raise ValueError(_NO_DATA)
        if self._edges is not None:
            return marginal_calibration(self._counts, self._edges.copy())
        kept = [values for batch in self._batches for values in batch]
        low, high = min(float(x.min()) for x in kept), max(float(x.max()) for x in kept)
        edges = even_edges(low, high, self._n_bins)
        counts = np.sum([count_in_bins(batch, edges) for batch in self._batches], axis=0)
        return marginal_calibration(counts, edges)
