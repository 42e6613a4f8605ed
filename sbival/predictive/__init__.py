"""Measure and repair the calibration of predictions against observed targets, with error bars.

N is the number of rows, S of samples and C of classes. Samples are [S, N, ...], as NumPyro's
`Predictive` returns them. The metrics work under `jit`, `vmap` and `grad`. There they cannot raise
an error for a bad value, so they return NaN instead. Arguments in pandas or xarray are matched by
their labels, and results for each row come in the order of the targets.
"""

from typing import TYPE_CHECKING

import lazy_loader

from sbival.predictive.classification import (
    classification_calibration_error,
    ece_noise_floor,
    reliability_curve,
)
from sbival.predictive.intervals import coverage_test, interval_coverage
from sbival.predictive.pit import pit_uniformity_pvalue, pit_values
from sbival.predictive.recalibration import (
    fit_isotonic,
    fit_quantile_isotonic,
    fit_temperature,
    fit_variance_scale,
)
from sbival.predictive.regression import (
    ExpectedCalibrationError,
    MarginalCalibrationError,
    calibration_score,
    expected_calibration_error,
    marginal_calibration_error,
)
from sbival.predictive.report import calibration_metrics_report
from sbival.predictive.scores import (
    bias,
    brier_decomposition,
    brier_score,
    crps_ensemble,
    crps_gaussian,
    crps_quantiles,
    log_loss,
    negative_log_likelihood,
)
from sbival.predictive.sets import set_coverage
from sbival.predictive.splits import check_no_leakage, split_by_group, split_by_time
from sbival.predictive.subsets import group_bootstrap, metric_by_fold

if TYPE_CHECKING:
    from sbival.api.judge_predictions import check_classifier
    from sbival.plots.predictive import (
        plot_metric_by_fold,
        plot_pit_histogram,
        plot_quantile_calibration,
        plot_reliability_diagram,
    )

__all__ = [
    "ExpectedCalibrationError",
    "MarginalCalibrationError",
    "bias",
    "brier_decomposition",
    "brier_score",
    "calibration_metrics_report",
    "calibration_score",
    "check_classifier",
    "check_no_leakage",
    "classification_calibration_error",
    "coverage_test",
    "crps_ensemble",
    "crps_gaussian",
    "crps_quantiles",
    "ece_noise_floor",
    "expected_calibration_error",
    "fit_isotonic",
    "fit_quantile_isotonic",
    "fit_temperature",
    "fit_variance_scale",
    "group_bootstrap",
    "interval_coverage",
    "log_loss",
    "marginal_calibration_error",
    "metric_by_fold",
    "negative_log_likelihood",
    "pit_uniformity_pvalue",
    "pit_values",
    "plot_metric_by_fold",
    "plot_pit_histogram",
    "plot_quantile_calibration",
    "plot_reliability_diagram",
    "reliability_curve",
    "set_coverage",
    "split_by_group",
    "split_by_time",
]


# The plots and the verdict lie in the layers above this one, and are imported when first used.
_PLOTS = [name for name in __all__ if name.startswith("plot_")]
__getattr__, _, _ = lazy_loader.attach(
    "sbival",
    submod_attrs={"plots.predictive": _PLOTS, "api.judge_predictions": ["check_classifier"]},
)
