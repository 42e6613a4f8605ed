"""How often prediction intervals hold the target, and a test that they do so often enough."""

from typing import Any, NotRequired, TypedDict

import numpy as np
from scipy import stats

from sbival.core import inputs
from sbival.predictive import arrays
from sbival.predictive.alignment import by_label
from sbival.predictive.scores import Scalar, Targets
from sbival.stats import row_terms
from sbival.stats.blocks import on_host
from sbival.stats.row_sums import sum_rows


class CrossedIntervalsWarning(UserWarning):
    """Some intervals have their lower end above their upper end."""


class IntervalCoverage(TypedDict):
    """The share of targets inside, the mean width, and Winkler's proper score."""

    picp: Scalar
    mpiw: Scalar
    interval_score: NotRequired[Scalar]


class CoverageTest(TypedDict):
    """The share of targets inside, and the chance of so few at the promised coverage."""

    picp: Scalar
    p_value: Scalar


def crossing_note(crossed: int, count: int) -> str:
    """Say how many intervals cross, and what was done with them."""
    return (
        f"The lower end lies above the upper end in {crossed:,} of {count:,} intervals, which "
        "count as misses."
    )


def _interval_sums(
    lower: Any, upper: Any, y_true: Any, sample_weight: Any = None
) -> tuple[Any, Any]:
    """Check the intervals, and return the sums of their `interval_terms` and their number."""
    y = arrays.checked_array("y_true", y_true)
    low = arrays.per_target("lower", lower, y, infinite=True)
    high = arrays.per_target("upper", upper, y, infinite=True)
    low = arrays.require("lower", low, low < np.inf, "be below infinity")
    high = arrays.require("upper", high, high > -np.inf, "be above minus infinity")
    # Separately fitted ends cross now and then. If most do, the arguments were swapped.
    crossed = low > high
    usable = ~crossed | (crossed.mean() <= 0.5)
    low = arrays.require("lower", low, usable, "not lie above upper (are they swapped?)")
    if not inputs.is_traced(crossed) and crossed.any():
        inputs.warn(CrossedIntervalsWarning(crossing_note(int(crossed.sum()), y.size)))
    weights = arrays.row_weights(sample_weight, y.shape)
    sums = sum_rows(row_terms.interval_terms, (low, high, y.reshape(-1)), weights=weights)
    return sums, y.size if weights is None else weights.sum()


@by_label
def interval_coverage(
    lower: Targets,
    upper: Targets,
    y_true: Targets,
    *,
    level: float | None = None,
    sample_weight: Any = None,
) -> IntervalCoverage:
    """Measure how often prediction intervals hold their targets, and how wide they are.

    Both ends count as inside, and may be infinite. An interval whose ends cross is empty: it counts
    as a miss of width 0, with a warning.

    Args:
        lower: Each interval's lower end, shaped like `y_true`, or one number for all.
        upper: Each interval's upper end, shaped like `y_true`, or one number for all.
        y_true: The observed targets, [N, ...].
        level: The promised coverage, such as 0.9. It is needed for the interval score.
        sample_weight: A weight for each row, [N], or for each target.

    Returns:
        A dict. `picp` is the share of targets inside their interval, and `mpiw` is the mean width.
        With `level` it also has Winkler's `interval_score`: the mean of the width plus 2 / (1 -
        level) times the distance by which the target is missed.

    Raises:
        TypeError: If an array does not hold real numbers, or `level` is not a number.
        ValueError: If an array is empty or has NaN, a target is infinite, the shapes do not match,
            `lower` is above `upper` in most rows, or `level` is not between 0 and 1.

    Example:
        >>> result = sbival.predictive.interval_coverage(-1, 1, [0, 0.5, 1, 3], level=0.5)
        >>> print(result["picp"], result["mpiw"], result["interval_score"])
        0.75 2.0 4.0
    """
    sums, count = _interval_sums(lower, upper, y_true, sample_weight)
    inside, width, outside, crossing = sums / count
    result = IntervalCoverage(picp=inside, mpiw=width)
    if level is not None:
        # With the signed width, the score is a sum of two pinball losses, so it stays proper.
        penalty = 2 / (1 - inputs.fraction("level", level)) * outside
        result["interval_score"] = width - crossing + penalty
    return result


@by_label
def coverage_test(lower: Targets, upper: Targets, y_true: Targets, *, level: float) -> CoverageTest:
    """Test that intervals cover at least `level` of the time, by an exact one-sided binomial test.

    Rows must be independent. A conformal interval has its promised coverage only on average over
    calibration sets. One from a small set can really cover less, and this test then rejects it.

    Args:
        lower: Each interval's lower end, shaped like `y_true`, or one number for all.
        upper: Each interval's upper end, shaped like `y_true`, or one number for all.
        y_true: The observed targets, [N, ...].
        level: The promised coverage, such as 0.9.

    Returns:
        A dict. `picp` is the share of targets inside their interval, and `p_value` is the chance of
        so few or fewer at the promised coverage.

    Raises:
        TypeError: If an array does not hold real numbers, or `level` is not a number.
        ValueError: If an array is empty or has NaN, a target is infinite, the shapes do not match,
            `lower` is above `upper` in most rows, or `level` is not between 0 and 1.

    Example:
        >>> result = sbival.predictive.coverage_test(-1, 1, [0, 2, 3, 4], level=0.9)
        >>> print(f"{result['picp']:.2f} {result['p_value']:.4f}")
        0.25 0.0037
    """
    promised, (sums, count) = inputs.fraction("level", level), _interval_sums(lower, upper, y_true)
    p_value = on_host(lambda inside: stats.binom.cdf(inside, count, promised), (), sums[0])
    return CoverageTest(picp=sums[0] / count, p_value=p_value)
