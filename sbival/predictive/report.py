"""Every regression metric that applies to a prediction, in one call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sbival.core import inputs
from sbival.core.types import Seed
from sbival.predictive import arrays, regression, scores
from sbival.predictive.alignment import by_label
from sbival.predictive.distributions import cdf_sides
from sbival.predictive.intervals import interval_coverage
from sbival.predictive.pit import pit_uniformity_pvalue, pit_values
from sbival.stats.row_sums import namespace

_LEVELS = [step / 20 for step in range(1, 20)]
# Metrics without a closed form are estimated from draws. More draws are more precise, but take
# memory, so many rows get fewer draws each.
_FEWEST_SAMPLES, _MOST_SAMPLES, _MOST_SAMPLED_VALUES = 50, 1000, 10**7


@by_label
def calibration_metrics_report(
    prediction: Any, y_true: scores.Targets, *, key: Seed = 0
) -> dict[str, Any]:
    """Compute every regression metric that applies to a prediction.

    It gives calibration errors, point errors and a proper score together, since none is enough
    alone.

    Args:
        prediction: A NumPyro distribution, samples [S, N, ...], or a dict from each level to the
            predicted quantiles, [N, ...]. If a distribution has no closed form for a metric, that
            metric is estimated from draws.
        y_true: The observed targets, [N, ...].
        key: An int or a JAX key, for those draws and for `pit_values`.

    Returns:
        A dict. It always has the keys of `expected_calibration_error`. Where the prediction allows,
        it also has:

        - For samples or a distribution, `crps`, the mean CRPS. For quantiles, `quantile_score`:
          twice the mean pinball loss, which depends on the levels.
        - `bias`, `mae` and `rmse` of the predictive mean, or of the median for quantiles.
        - `picp`, `mpiw` and `interval_score` of the widest central interval, and its promised
          coverage, `interval_level`.
        - For samples or a distribution, the keys of `marginal_calibration_error`, `pit_p_value`
          and `num_samples`.
        - For a distribution, `negative_log_likelihood`.

    Raises:
        TypeError: If an array does not hold real numbers, or `key` is needed and is not an int or a
            key.
        ValueError: If an array is empty or not finite, the shapes do not match, a level is outside
            0 to 1, or the distribution is multivariate or has a NaN log density.

    Example:
        >>> quantiles = {0.25: -1, 0.5: 0, 0.75: 1}
        >>> report = sbival.predictive.calibration_metrics_report(quantiles, [-2, -0.5, 0.5, 2])
        >>> print(report["interval_level"], report["picp"], report["mae"])
        0.5 0.5 1.25
    """
    y = arrays.checked_array("y_true", y_true)
    if arrays.is_distribution(prediction):
        return _distribution_metrics(prediction, y, key)
    if isinstance(prediction, Mapping) and not all(isinstance(name, str) for name in prediction):
        median = prediction.get(0.5)
        point = {} if median is None else regression.point_errors(median, y)
        score = scores.crps_quantiles(prediction, y).mean()
        return _quantile_metrics(prediction, y) | point | {"quantile_score": score}
    return _sample_metrics(prediction, y, key)


def _quantile_metrics(quantiles: scores.Quantiles, y: Any) -> dict[str, Any]:
    report = dict(regression.expected_calibration_error(quantiles, y))
    central = [(a, b) for a in quantiles for b in quantiles if 0 < a < b and abs(a + b - 1) < 1e-6]
    if central:
        low, high = min(central)
        level = round(float(high - low), 6)
        report |= interval_coverage(quantiles[low], quantiles[high], y, level=level)
        report["interval_level"] = level
    return report


def _sample_metrics(samples: Any, y: Any, key: Seed, *, fair: bool = False) -> dict[str, Any]:
    by_row = arrays.samples_per_target(samples, y)
    xp = namespace(by_row)
    by_row = by_row.astype(xp.result_type(by_row, np.float32))
    # A target falls below the k-th of S samples with chance k / (S + 1). The usual interpolation
    # would make the intervals of few samples too narrow, and levels beyond the ends have no sample.
    count = by_row.shape[1]
    levels = [level for level in _LEVELS if 1 <= round(level * (count + 1), 9) <= count]
    places = ((np.array(levels) * (count + 1) - 1) / max(count - 1, 1)).clip(0, 1)
    quantiles = xp.quantile(by_row, xp.asarray(places), axis=1).reshape(-1, *y.shape)
    mean = by_row.mean(1, dtype=np.float64 if xp is np else None).reshape(y.shape)
    return {
        **_quantile_metrics(dict(zip(levels, quantiles, strict=True)), y),
        **regression.point_errors(mean, y),
        **regression.marginal_calibration_error(samples, y),
        "crps": scores.crps_ensemble(samples, y, fair).mean(),
        "pit_p_value": pit_uniformity_pvalue(pit_values(samples, y, key=key)),
        "num_samples": count,
    }


def _distribution_metrics(distribution: Any, y: Any, key: Seed) -> dict[str, Any]:
    likelihood = scores.negative_log_likelihood(distribution, y)
    if distribution.event_shape:
        raise ValueError(
            f"The distribution's events have shape {distribution.event_shape}, but these metrics "
            "are for scalars. Pass its samples, to judge each component."
        )
    count = max(_FEWEST_SAMPLES, min(_MOST_SAMPLES, _MOST_SAMPLED_VALUES // y.size))
    samples = distribution.expand(y.shape).sample(inputs.as_key(key), (count,))
    report = _sample_metrics(samples, y, key, fair=True) | {"negative_log_likelihood": likelihood}

    def quantiles() -> dict[str, Any]:
        below, through = cdf_sides(distribution, y)
        if not inputs.is_traced(below) and (below != through).any():
            # NumPyro's `icdf` interpolates between point masses, so the samples' quantiles stay.
            return {}
        return _quantile_metrics({level: distribution.icdf(level) for level in _LEVELS}, y)

    def pit() -> dict[str, Any]:
        return {"pit_p_value": pit_uniformity_pvalue(pit_values(distribution, y, key=key))}

    def point() -> dict[str, Any]:
        mean = distribution.mean
        is_defined = inputs.is_traced(mean) or np.isfinite(mean).all()
        return regression.point_errors(mean, y) if is_defined else {}

    for closed_form in (quantiles, pit, point):
        try:
            report |= closed_form()
        except (NotImplementedError, ImportError):
            # The estimate from samples stays. NumPyro lacks some closed forms, and needs
            # TensorFlow Probability for others.
            continue
    if type(distribution).__name__ == "Normal":
        mean, sd = (
            namespace(x).broadcast_to(x, y.shape) for x in (distribution.loc, distribution.scale)
        )
        report["crps"] = scores.crps_gaussian(y, mean, sd).mean()
    return report
