"""pandas and xarray arguments are matched by label, or refused."""

import inspect

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.figure import Figure
from scipy import special

from sbival import predictive as pred
from tests import helpers

random = np.random.default_rng(0)
N = 700
NAMES, ORDER = np.array([f"row {i}" for i in range(N)]), random.permutation(N)
MEAN, SD = random.normal(size=N), random.uniform(0.5, 2, N)
Y, SAMPLES = random.normal(MEAN, SD), random.normal(MEAN, SD, (30, N))
PROBS, GROUPS = special.expit(MEAN), np.arange(N) // 10
LABELS, QUANTILES = random.random(N) < PROBS, {0.2: MEAN - SD, 0.8: MEAN + SD}


def streamed(metric, prediction, y):
    metric.update(prediction, y)
    return metric.compute()


def plotted(plot, *arguments):
    return plot(*arguments, ax=Figure().subplots()).get_title()


def calls(target, other):
    """Every public function of two arrays or more. `target` wraps targets, `other` the rest."""
    y, labels, mean, sd, probs = target(Y), target(LABELS), other(MEAN), other(SD), other(PROBS)
    samples, quantiles = other(SAMPLES), {q: other(x) for q, x in QUANTILES.items()}
    arguments = {
        "bias": (mean, y),
        "fit_temperature": (mean, labels),
        **dict.fromkeys(
            ["calibration_score", "crps_gaussian", "fit_variance_scale"], (y, mean, sd)
        ),
        **dict.fromkeys(["brier_decomposition", "brier_score", "log_loss"], (probs, labels)),
        **dict.fromkeys(["classification_calibration_error", "ece_noise_floor"], (probs, labels)),
        **dict.fromkeys(["fit_isotonic", "reliability_curve"], (probs, labels)),
        **dict.fromkeys(["crps_ensemble", "marginal_calibration_error"], (samples, y)),
        **dict.fromkeys(["calibration_metrics_report", "pit_values"], (samples, y)),
        **dict.fromkeys(["crps_quantiles", "expected_calibration_error"], (quantiles, y)),
        "fit_quantile_isotonic": (quantiles, y),
    }
    return {name: getattr(pred, name)(*each) for name, each in arguments.items()} | {
        "interval_coverage": pred.interval_coverage(*quantiles.values(), y_true=y),
        "coverage_test": pred.coverage_test(*quantiles.values(), y, level=0.7),
        "ExpectedCalibrationError": streamed(pred.ExpectedCalibrationError(), quantiles, y),
        "MarginalCalibrationError": streamed(pred.MarginalCalibrationError(), samples, y),
        "group_bootstrap": pred.group_bootstrap(
            pred.crps_ensemble, samples, y, groups=other(GROUPS), num_resamples=20
        ),
        "metric_by_fold": pred.metric_by_fold(
            lambda a, b: abs(a - b), target(MEAN), other(Y), folds=other(GROUPS % 3)
        ),
        "split_by_time": pred.split_by_time(target(np.arange(N)), groups=other(GROUPS)),
        "plot_reliability_diagram": plotted(pred.plot_reliability_diagram, probs, labels),
        "plot_quantile_calibration": plotted(pred.plot_quantile_calibration, quantiles, y),
        "check_classifier": pred.check_classifier(probs, labels, sample_weight=sd).p_value,
        "set_coverage": pred.set_coverage(other(np.array([PROBS < 0.7, PROBS > 0.3])).T, labels),
        "a calibrator": pred.fit_quantile_isotonic(QUANTILES, Y)(
            {0.2: target(MEAN), 0.8: other(MEAN + 1)}
        ),
    }


def in_pandas(values):
    return pd.Series(values, NAMES) if values.ndim == 1 else pd.DataFrame(values, columns=NAMES).T


def in_xarray(values):
    return xr.DataArray(values, {"row": NAMES}, ["draw", "row"][-values.ndim :]).T


def test_every_function_matches_rows_by_label():
    expected = calls(np.asarray, np.asarray)
    helpers.assert_same(calls(in_pandas, lambda x: in_pandas(x).iloc[ORDER]), expected)
    helpers.assert_same(calls(in_xarray, lambda x: in_xarray(x).isel(row=ORDER)), expected)
    unpaired = {"check_no_leakage", "negative_log_likelihood", "pit_uniformity_pvalue"}
    unpaired |= {"plot_metric_by_fold", "plot_pit_histogram", "split_by_group"}
    assert set(pred.__all__) - set(expected) == unpaired
    assert list(inspect.signature(pred.bias).parameters) == ["y_pred", "y_true", "sample_weight"]


def test_dimensions_of_equal_length_are_matched_by_name():
    samples, y = random.normal(size=(2, 5, 5, 5)), random.normal(size=(5, 5))
    named = xr.DataArray(samples, dims=["chain", "draw", "time", "site"])
    targets = xr.DataArray(y, dims=["time", "site"])
    for given in (named.T, xr.Dataset({"y": named.transpose("site", "chain", "time", "draw")})):
        np.testing.assert_allclose(
            pred.crps_ensemble(given, targets), pred.crps_ensemble(samples.reshape(10, 5, 5), y)
        )
    assert not pred.crps_gaussian(targets, targets.T, 0).any()
    frame = pd.DataFrame(y, list("abcde"), list("vwxyz"))
    assert not pred.crps_gaussian(frame, frame.iloc[::-1, ::-1].T, 0).any()
    assert not pred.crps_gaussian(frame, xr.DataArray(frame).T, 0).any()
    stacked = frame.stack().rename_axis(["time", "site"])
    assert not pred.crps_gaussian(stacked, stacked.swaplevel().sort_index(), 0).any()


def test_classes_and_levels_are_read_from_their_labels():
    expected = pred.log_loss(PROBS, LABELS)
    for columns in ([1, 0], ["p_1", "p_0"], [True, False]):
        table = pd.DataFrame(np.stack([PROBS, 1 - PROBS], 1), NAMES, columns)
        assert pred.log_loss(table, LABELS) == pytest.approx(expected)
        assert pred.log_loss(xr.DataArray(table).T, in_pandas(LABELS)) == pytest.approx(expected)
    table = pd.DataFrame(QUANTILES, NAMES).iloc[ORDER]
    for given in (table, xr.DataArray(table, dims=["row", "quantile"])):
        report = pred.calibration_metrics_report(given, in_pandas(Y))
        helpers.assert_same(report, pred.calibration_metrics_report(QUANTILES, Y))


def series(index):
    return pd.Series([1.0, 2.0, 3.0], index)


def along(**coordinates):
    return xr.DataArray([1.0, 2.0, 3.0], {k: ("row", v) for k, v in coordinates.items()}, "row")


@pytest.mark.parametrize(
    ("y", "mean", "sd", "message"),
    [
        (series([1, 2, 3]), series([1, 2, 4]), 1, "only one of them has 4, 3"),
        (series([1, 1, 2]), series([1, 2, 1]), 1, "some repeat"),
        (series([2, 0, 1]), series(None), 1, "default index"),
        (np.ones(3), series([1, 2, 3]), series([3, 2, 1]), "y_true has no labels"),
        (along(site=[1, 2, 3]), along(site=[3, 2, 1]), 1, "coordinate 'site'"),
        (xr.DataArray(np.eye(2), dims=["a", "b"]), xr.DataArray(np.eye(2)), 1, "cannot be paired"),
    ],
)
def test_what_cannot_be_matched_is_refused(y, mean, sd, message):
    with pytest.raises(ValueError, match=message):
        pred.crps_gaussian(y, mean, sd)


def test_equal_labels_may_repeat_and_may_stand_beside_plain_arrays():
    assert not pred.crps_gaussian(series([1, 1, 2]), series([1, 1, 2]), np.zeros(3)).any()
