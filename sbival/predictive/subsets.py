"""Compute any metric on subsets of the rows: bootstrap resamples of groups, or folds."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypedDict

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from sbival.core import inputs
from sbival.core.formatting import listed
from sbival.core.types import Seed
from sbival.predictive import classification
from sbival.predictive.alignment import aligned
from sbival.predictive.arrays import factorize, is_distribution
from sbival.predictive.classes import class_rows
from sbival.predictive.scores import MEANS_OF_TERMS
from sbival.stats.row_sums import map_rows

Metric = Callable[..., Any]
Weights = Int[np.ndarray, "resamples groups"]
"""How often each group is drawn in each resample."""
_WEIGHTS_AT_ONCE = 2**20  # This limits the memory of a block of resamples.


class Bootstrap(TypedDict):
    """The metric on all rows, its percentile interval, and its value in each resample."""

    estimate: float
    lower: float
    upper: float
    standard_error: float
    resamples: Float[np.ndarray, " R"]


class ByFold(TypedDict):
    """The sorted folds, each one's number of rows and metric, and the metric on all rows."""

    folds: np.ndarray
    counts: Int[np.ndarray, " F"]
    values: Float[np.ndarray, " F"]
    overall: float


def _row_picker(arg: Any, count: int) -> Callable[[np.ndarray], Any]:
    """A function from row indices to those rows of `arg`, found on its axis of length `count`."""
    if isinstance(arg, Mapping):
        pickers = {key: _row_picker(value, count) for key, value in arg.items()}
        return lambda rows: {key: pick(rows) for key, pick in pickers.items()}
    if is_distribution(arg):
        raise TypeError(
            "A distribution's rows cannot be picked out. Pass its parameters, and a metric "
            "that builds it: lambda loc, scale, y: metric(Normal(loc, scale), y)."
        )
    array = np.asarray(arg)
    axes = [axis for axis, size in enumerate(array.shape[:2]) if size == count]
    if array.ndim and len(axes) != 1:
        fault = "could lie on either axis; drop a sample" if axes else "are not on axis 0 or 1"
        raise ValueError(f"An argument has shape {array.shape}: its {count} rows {fault}.")
    return lambda rows: array.take(rows, axes[0]) if axes else arg


def _as_number(result: Any, field: str | None) -> float:
    """A metric's result as one number: this field of a dict, or else the mean."""
    if isinstance(result, Mapping):
        if field not in result or np.ndim(result[field]):
            scalars = (key for key, value in result.items() if not np.ndim(value))
            raise ValueError(f"Choose the metric's field=, from {listed(scalars, 20)}.")
        return float(result[field])
    if field is not None:
        raise ValueError(f"field is {field!r}, but the metric returns no dict.")
    return float(np.mean(np.asarray(result), dtype=float))


def _on_rows(metric: Metric, args: tuple, count: int, field: str | None) -> Callable[..., float]:
    """A function from indices among the `count` rows to the metric on those rows."""
    inputs.function("metric", metric, "of the arrays, such as brier_score")
    pickers = [_row_picker(arg, count) for arg in args]
    return lambda rows: _as_number(metric(*(pick(rows) for pick in pickers)), field)


def _matched(metric: Metric, args: tuple, name: str, rows: Any) -> tuple[Metric, tuple, Any]:
    """Match the metric's arguments and the groups or folds by label, under the metric's names.

    Weights among the metric's options become a last argument, so that they are resampled too.
    """
    try:
        parameters = list(inspect.signature(metric).parameters.values())
    except (TypeError, ValueError):  # It is built in, or is no function, which is refused later.
        parameters = []
    names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
    names += [f"argument {place + 1}" for place in range(len(names), len(args))]
    weights = getattr(metric, "keywords", {}).get("sample_weight")
    given = [*zip(names, args, strict=False), ("sample_weight", weights), (name, rows)]
    *matched, weights, rows = aligned(given)
    if weights is None:
        return metric, tuple(matched), rows
    return lambda *own: metric(*own[:-1], sample_weight=own[-1]), (*matched, weights), rows


def _widened_percentiles(
    values: Float[np.ndarray, " R"], tail: float, num_groups: int
) -> Float[np.ndarray, "2"]:
    """The percentile interval, widened as Student's t interval is wider than the normal one."""
    lower, middle, upper = np.quantile(values, [tail, 0.5, 1 - tail], method="closest_observation")
    factor = stats.t.ppf(tail, num_groups - 1) / stats.norm.ppf(tail)
    # The variance of resamples is too small by the factor (G - 1) / G, for G groups.
    factor *= (num_groups / (num_groups - 1)) ** 0.5
    ends = np.array([lower, upper])
    return middle + factor * (ends - middle) if np.isfinite(middle) else ends


def _from_group_sums(
    metric: Metric, args: tuple, result: Any, group: np.ndarray, field: str | None
) -> Callable[[Weights], np.ndarray] | None:
    """Return a fast function from resampled group counts to the metric, or None if there is none.

    A metric that is made of sums over rows needs only each group's sums and one matrix product.
    """
    options = {}
    if isinstance(metric, functools.partial) and not metric.args:
        options, metric = metric.keywords, metric.func
    if metric is classification.classification_calibration_error and not options.get("classwise"):
        given = inspect.signature(metric).bind(*args, **options).arguments
        is_logits, layout = given.get("logits", False), given.get("layout", {})
        rows = class_rows(given["probs"], given["labels"], logits=is_logits, **layout)
        if len(rows.labels) != len(group) or rows.items is not None:
            return None
        confidence, hits = classification.confidence_and_hits(rows)
        n_bins = len(result["bin_counts"])
        cell = group * n_bins + np.searchsorted(result["bin_edges"][1:-1], confidence, side="right")
        cells = (group.max() + 1) * n_bins
        table = np.stack([np.bincount(cell, part, cells) for part in (None, confidence, hits)], 1)

        def errors(weights: Weights) -> np.ndarray:
            sums = (weights @ table.reshape(-1, n_bins * 3)).reshape(-1, n_bins, 3)
            return classification.calibration_errors(sums)[str(field)]

        return errors
    if metric in MEANS_OF_TERMS:
        result = map_rows(*MEANS_OF_TERMS[metric](*args, **options)[:2])
        if options.get("ignore_index") is not None:
            return None
        result = result.reshape(len(group), -1)
    elif isinstance(result, Mapping) or np.shape(result)[:1] != group.shape:
        return None
    terms = np.asarray(result, float).reshape(len(group), -1).mean(1)
    if not np.isfinite(terms).all():
        # The product would give NaN, as 0 times infinity, for a group that is not drawn.
        return None
    sums, counts = np.bincount(group, terms), np.bincount(group).astype(float)
    return lambda weights: weights @ sums / (weights @ counts)


def _resampled_counts(size: int, resamples: int, seed: Seed) -> Iterator[Weights]:
    """Yield how often each of `size` groups is drawn, for a block of resamples at a time."""
    random, step = np.random.default_rng(inputs.seed_words(seed)), max(1, _WEIGHTS_AT_ONCE // size)
    for start in range(0, resamples, step):
        drawn = random.integers(size, size=(min(step, resamples - start), size))
        drawn += size * np.arange(len(drawn))[:, None]
        yield np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape)


def group_bootstrap(
    metric: Metric,
    *args: Any,
    groups: Any,
    field: str | None = None,
    num_resamples: int = 1000,
    confidence: float = 0.95,
    seed: Seed = 0,
) -> Bootstrap:
    """Compute a percentile bootstrap interval for any metric, by resampling whole groups.

    Rows of one subject are alike, so resampling single rows gives intervals that are too narrow.
    The percentiles are moved apart by Student's t for the number of groups. With very few groups,
    an end can then lie beyond the values that the metric can take.

    Means, per-row scores and the classification ECE are fast: all resamples take one matrix
    product. For that ECE, every resample uses the bins of the full data. Any other metric is called
    once for each resample. An interval for ECE can lie above zero even for a calibrated model, so
    test calibration with `ece_noise_floor`.

    Args:
        metric: A function that returns a number, a dict, or a score for each row, which is
            averaged. Give it options with `functools.partial`.
        *args: The metric's arguments: arrays [N, ...], samples [S, N, ...], scalars, or dicts of
            them.
        groups: Each row's subject, [N]. Pass `np.arange(N)` if rows are independent.
        field: The key to take, if the metric returns a dict.
        num_resamples: The number of resamples, R.
        confidence: The confidence level of the interval.
        seed: An int or a JAX key, for the resamples. They do not depend on the order of the rows.

    Returns:
        A dict. `estimate` is the metric on all rows, `lower` and `upper` are the interval's ends,
        `resamples` [R] is the metric in each resample, and `standard_error` is their sd.

    Raises:
        TypeError: If `metric` is not callable, an argument is a distribution, or an option has the
            wrong type.
        ValueError: If `groups` is not [N], has missing entries or has only one group; an array does
            not have N rows on exactly one of its first two axes; `field` does not name a scalar of
            the metric's result; or an option is out of range.

    Example:
        >>> predicted, subjects = [0, 0, 4, 4] * 10, np.arange(40) // 2
        >>> result = sbival.predictive.group_bootstrap(
        ...     sbival.predictive.bias, predicted, np.zeros(40), groups=subjects
        ... )
        >>> print(f"{result['lower']:.0f} {result['estimate']:.0f} {result['upper']:.0f}")
        1 2 3
    """
    metric, args, groups = _matched(metric, args, "groups", groups)
    distinct, group = factorize("groups", groups)
    if len(distinct) < 2:
        raise ValueError("All rows are in one group, so there is nothing to resample.")
    resamples = inputs.whole_number("num_resamples", num_resamples, least=2)
    tail = (1 - inputs.fraction("confidence", confidence)) / 2
    metric_on, rows = _on_rows(metric, args, len(group), field), np.arange(len(group))
    result = metric(*args)
    estimate = _as_number(result, field)

    def one_by_one(weights: Weights) -> np.ndarray:
        return np.array([metric_on(rows.repeat(counts[group])) for counts in weights])

    values_of = _from_group_sums(metric, args, result, group, field) or one_by_one
    blocks = _resampled_counts(len(distinct), resamples, seed)
    values = np.concatenate([values_of(weights) for weights in blocks])
    lower, upper = _widened_percentiles(values, tail, len(distinct))
    return Bootstrap(
        estimate=estimate,
        lower=float(lower),
        upper=float(upper),
        standard_error=float(values.std(ddof=1)),
        resamples=values,
    )


def metric_by_fold(metric: Metric, *args: Any, folds: Any, field: str | None = None) -> ByFold:
    """Compute any metric within each fold, to show differences that an average hides.

    Args:
        metric: A function that returns a number, a dict, or a score for each row, which is
            averaged. Give it options with `functools.partial`.
        *args: The metric's arguments: arrays [N, ...], samples [S, N, ...], scalars, or dicts of
            them.
        folds: Each row's fold, [N], such as its site, time window or covariate bin.
        field: The key to take, if the metric returns a dict.

    Returns:
        A dict. `folds` has the F distinct folds, sorted; `counts` [F] their numbers of rows; and
        `values` [F] the metric in each. `overall` is the metric on all rows.

    Raises:
        TypeError: If `metric` is not callable, or an argument is a distribution.
        ValueError: If `folds` is not [N] or has missing entries, an array does not have N rows on
            exactly one of its first two axes, or `field` does not name a scalar of the metric's
            result.

    Example:
        >>> result = sbival.predictive.metric_by_fold(
        ...     sbival.predictive.bias, [1, 1, -1, -1], [0, 0, 0, 0], folds=["a", "a", "b", "b"]
        ... )
        >>> print(result["folds"], result["values"], result["overall"])
        ['a' 'b'] [ 1. -1.] 0.0
    """
    metric, args, folds = _matched(metric, args, "folds", folds)
    distinct, index = factorize("folds", folds)
    metric_on, counts = _on_rows(metric, args, len(index), field), np.bincount(index)
    overall = _as_number(metric(*args), field)
    parts = np.split(np.argsort(index, kind="stable"), counts.cumsum()[:-1])
    values = np.array([metric_on(rows) for rows in parts])
    return ByFold(folds=distinct, counts=counts, values=values, overall=overall)
