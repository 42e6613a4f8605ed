"""Calibration errors, batch by batch. The result is the same as from one call on all rows."""

import numpy as np

from sbival.core import inputs
from sbival.predictive import arrays, regression
from sbival.predictive.alignment import by_label
from sbival.predictive.scores import Quantiles, Samples, Targets

_NO_DATA = "There is nothing to compute yet. Call update first."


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
        levels, covered, count = regression.count_covered(quantiles, y_true)
        if self._count and not np.array_equal(levels, self._levels):
            raise ValueError(
                f"This batch has the levels {levels.tolist()}, but earlier ones had "
                f"{self._levels.tolist()}. Use the same, or call reset."
            )
        self._covered = np.asarray(covered) + (self._covered if self._count else 0)
        self._levels, self._count = levels, self._count + count

    def compute(self) -> regression.QuantileCalibration:
        """Compute the calibration errors of all batches so far.

        Returns:
            The same dict as `expected_calibration_error`.

        Raises:
            ValueError: If no batch has been added.
        """
        if not self._count:
            raise ValueError(_NO_DATA)
        return regression.quantile_calibration(self._levels.copy(), self._covered, self._count)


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
            self._edges = regression.even_edges(ends[0], ends[1], n_bins)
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
        y, pooled = values = regression.marginal_values(samples, y_true)
        if self._edges is None:
            self._batches.append((np.array(y), np.array(pooled)))
            return
        for name, array in zip(("y_true", "samples"), values, strict=True):
            inside = (array >= self._edges[0]) & (array <= self._edges[-1])
            arrays.require(name, array, inside, "lie within value_range (widen it)")
        self._counts += np.asarray(regression.count_in_bins(values, self._edges))

    def compute(self) -> regression.MarginalCalibration:
        """Compute the calibration errors of all batches so far.

        Returns:
            The same dict as `marginal_calibration_error`.

        Raises:
            ValueError: If no batch has been added.
        """
        if not self._batches and not self._counts.any():
            raise ValueError(_NO_DATA)
        if self._edges is not None:
            return regression.marginal_calibration(self._counts, self._edges.copy())
        kept = [values for batch in self._batches for values in batch]
        low, high = min(float(x.min()) for x in kept), max(float(x.max()) for x in kept)
        edges = regression.even_edges(low, high, self._n_bins)
        counts = np.sum([regression.count_in_bins(batch, edges) for batch in self._batches], axis=0)
        return regression.marginal_calibration(counts, edges)
