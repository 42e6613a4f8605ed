import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from sbival import predictive as pred
from sbival.api.judge_predictions import judge_predictions
from sbival.io.readers.predictions import read_predictions
from sbival.predictive import intervals
from sbival.predictive.verdict import Predictions, calibration_test
from tests import helpers

FORMS = ["samples", "quantiles", "gaussian", "interval", "probabilities", "logits"]


def predictions(form, seed, sharpness=1.0, rows=500):
    random = np.random.default_rng(seed)
    mean = random.normal(size=rows)
    y, sd = random.normal(mean), np.full(rows, 1 / sharpness)
    if form in ("probabilities", "logits"):
        labels = (random.random(rows) < special.expit(mean)).astype(float)
        logits = sharpness**2 * mean
        return Predictions(form, labels, logits if form == "logits" else special.expit(logits))
    quantiles = {level: stats.norm.ppf(level, mean, sd) for level in (0.05, 0.5, 0.95)}
    values = {
        "samples": random.normal(mean, sd, (19, rows)),
        "quantiles": quantiles,
        "gaussian": [mean, sd],
        "interval": (quantiles[0.05], quantiles[0.95], 0.9),
    }
    return Predictions(form, y, values[form])


@pytest.mark.parametrize(
    "form", [pytest.param(f, marks=[pytest.mark.slow] * (f == "logits")) for f in FORMS]
)
def test_false_alarms_keep_the_level_and_overconfidence_is_caught(form):
    def fails(seed, sharpness):
        report = judge_predictions(predictions(form, seed, sharpness), level=0.05, seed=seed)
        return report.verdict == "fail"

    helpers.assert_rate_at_most([fails(seed, 1) for seed in range(60)], 0.05)
    helpers.assert_rate_at_least([fails(seed, 1.6) for seed in range(5)], 0.99)


def test_ties_with_a_quantile_raise_no_alarm_and_few_rows_give_no_pass():
    y = np.random.default_rng(0).poisson(1, 2000).astype(float)
    quantiles = {level: np.full(2000, stats.poisson.ppf(level, 1)) for level in (0.1, 0.5, 0.9)}
    assert (
        judge_predictions(Predictions("quantiles", y, quantiles), level=0.01, seed=0).p_value == 1
    )
    few = judge_predictions(predictions("gaussian", 0, rows=5), level=0.01, seed=0)
    assert few.verdict == "inconclusive"


def test_the_diagnosis_gives_the_direction():
    form, y, (mean, sd), *_ = predictions("gaussian", 0, 1.5)
    report = judge_predictions(Predictions(form, y, [mean + 0.5, sd]), level=0.01, seed=0)
    assert "too high" in report.diagnosis[0]
    assert "too narrow" in report.diagnosis[1]


def read(tmp_path, names, columns=None, cell=0.5):
    pd.DataFrame([[1, *[cell] * (len(names) - 1)]] * 2, columns=names).to_csv(
        tmp_path / "table.csv", index=False
    )
    return read_predictions(tmp_path / "table.csv", columns=columns or {}, interval_level=0.8)


@pytest.mark.parametrize(
    ("names", "form"),
    [
        (["Y", "Mean", "STD"], "gaussian"),
        (["y", "mean", "sd", "q0.9", "2.5%"], "quantiles"),
        (["target", "sample_1", "sample_2", "mean"], "samples"),
        (["y", "lower", "upper"], "interval"),
        (["label", "prob"], "probabilities"),
        (["label", "logit_1", "logit_0"], "logits"),
    ],
)
def test_the_form_is_read_off_the_header(names, form, tmp_path):
    found = read(tmp_path, names)
    assert (found.form, found.y.tolist()) == (form, [1, 1])
    if form == "quantiles":
        assert list(found.values) == [0.025, 0.9]
        assert "Unused: mean, sd." in found.notes[0]


def test_columns_can_be_mapped_and_are_never_guessed(tmp_path):
    assert read(tmp_path, ["sold", "y", "guess"], {"y": "sold", "p": "guess"}).y.tolist() == [1, 1]
    for names, message in [
        (["sold", "guess"], "--columns"),
        (["y", "label", "p"], "could each be y"),
        (["y", "p_1", "p_2"], "counted from 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(tmp_path, names)
    with pytest.raises(ValueError, match="line 2, the column 'mean' holds 'NA'"):
        read(tmp_path, ["y", "mean", "sd"], cell="NA")


@pytest.mark.parametrize("form", ["interval", "quantiles"])
def test_a_crossed_interval_is_a_miss_with_a_note(form):
    y, lower, upper = (np.arange(1000) + 0.5) / 1000, np.full(1000, 0.05), np.full(1000, 0.95)
    lower[500], upper[500] = 0.95, 0.05
    values = (lower, upper, 0.9) if form == "interval" else {0.05: lower, 0.95: upper}
    with warnings.catch_warnings(action="error"):
        report = judge_predictions(Predictions(form, y, values), level=0.01, seed=0)
    assert report.verdict == "pass"
    assert (report.metrics["picp"], report.metrics["mpiw"]) == pytest.approx((0.899, 0.8991))
    assert "in 1 of 1,000" in report.notes[0]
    with pytest.warns(UserWarning, match="in 1 of 1,000 intervals"):
        score = pred.interval_coverage(lower, upper, y, level=0.9)["interval_score"]
    assert score == pytest.approx(20 * pred.crps_quantiles({0.05: lower, 0.95: upper}, y).mean())
    with pytest.raises(ValueError, match="swapped"):
        pred.interval_coverage(upper, lower, y)


def test_only_the_warnings_that_notes_repeat_are_silenced(monkeypatch):
    def warning_test(*args, **options):
        warnings.warn("unrelated", stacklevel=1)
        return coverage_test(*args, **options)

    coverage_test = intervals.coverage_test
    monkeypatch.setattr(intervals, "coverage_test", warning_test)
    lower, upper, y = np.array([2.0, -1, -1]), np.ones(3), np.zeros(3)
    with pytest.warns(intervals.CrossedIntervalsWarning):
        intervals.interval_coverage(lower, upper, y)
    with pytest.warns(UserWarning) as caught:
        outcome = calibration_test(Predictions("interval", y, (lower, upper, 0.9)), 0.01, 0)
    assert [str(warning.message) for warning in caught] == ["unrelated"]
    assert "1 of 3 intervals" in outcome.notes[0]
