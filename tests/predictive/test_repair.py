"""Recalibrators, splits and resampling."""

import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

from sbival import predictive as pred
from tests import helpers


def test_temperature():
    calibrator = pred.fit_temperature([[2, 0]] * 4, [0, 0, 0, 1])
    assert calibrator.temperature == pytest.approx(2 / np.log(3))
    np.testing.assert_allclose(calibrator([[2, 0]]), [[0.75, 0.25]])
    with pytest.raises(dataclasses.FrozenInstanceError):
        calibrator.temperature = 1
    random = np.random.default_rng(0)
    logits = random.normal(size=900)
    labels = random.random(900) < special.expit(3 * logits)
    best = optimize.minimize_scalar(
        lambda t: metrics.log_loss(labels, special.expit(logits / t)), bounds=(0.1, 5)
    )
    assert pred.fit_temperature(logits, labels).temperature == pytest.approx(best.x, rel=1e-3)
    with pytest.warns(UserWarning, match="every label is the top class"):
        assert pred.fit_temperature([1.0, -1.0], [1, 0]).temperature < 1


def test_isotonic():
    assert pred.fit_isotonic([0.2, 0.8], [0, 1])([0.1, 0.9]).tolist() == [0, 1]
    random = np.random.default_rng(0)
    probs, new = random.random(500).round(2), random.random(100)
    labels = random.random(500) < probs**2
    expected = IsotonicRegression(out_of_bounds="clip").fit(probs, labels).predict(new)
    np.testing.assert_allclose(pred.fit_isotonic(probs, labels)(new), expected)


def test_variance_and_quantile_repair_hold_on_new_rows():
    mean = np.random.default_rng(0).normal(size=(2, 16_000))
    y = np.random.default_rng(1).normal(mean, 2)
    assert pred.fit_variance_scale(y[0], mean[0], 0.5)(0.5) == pytest.approx(
        np.sqrt(np.mean((y - mean)[0] ** 2))
    )
    old, new = ({q: stats.norm.ppf(q, m + 0.3) for q in (0.05, 0.3, 0.5, 0.95)} for m in mean)
    repaired = pred.fit_quantile_isotonic(old, y[0])(new)
    for level, values in repaired.items():
        np.testing.assert_allclose(values, stats.norm.ppf(level, mean[1], 2), atol=0.2)


@pytest.mark.filterwarnings("ignore:No temperature")
@pytest.mark.parametrize("seed", range(12))
def test_no_calibrator_makes_its_own_loss_worse(seed):
    random = np.random.default_rng(seed)
    size = random.integers(2, 30)
    logits, labels = random.normal(0, 3, size).round(), random.integers(2, size=size)
    probs, y = special.expit(logits), random.poisson(1, size)
    assert (
        pred.log_loss(pred.fit_temperature(logits, labels)(logits), labels)
        <= pred.log_loss(probs, labels) + 1e-12
    )
    assert (
        pred.brier_score(pred.fit_isotonic(probs, labels)(probs), labels)
        <= pred.brier_score(probs, labels) + 1e-12
    )
    quantiles = dict(
        zip((0.2, 0.5, 0.9), np.sort(random.poisson(1, (3, size)), axis=0), strict=True)
    )
    before, after = (
        pred.expected_calibration_error(q, y)["mean_absolute_calibration_error"]
        for q in (quantiles, pred.fit_quantile_isotonic(quantiles, y)(quantiles))
    )
    assert after <= before


def test_a_split_by_group_shares_no_subject_and_ignores_row_order():
    groups = pd.Series([f"s{i}" for i in np.random.default_rng(0).integers(40, size=500)])
    calibration, test = pred.split_by_group(groups, calibration_fraction=0.3)
    assert sorted([*calibration, *test]) == list(range(500))
    assert not set(groups[calibration]) & set(groups[test])
    assert len(calibration) == pytest.approx(150, abs=12)
    flipped = pred.split_by_group(groups[::-1], calibration_fraction=0.3).calibration
    assert set(499 - flipped) == set(calibration)
    pred.check_no_leakage(groups[calibration], groups[test])
    with pytest.raises(ValueError, match="'b', 'c'"):
        pred.check_no_leakage(["a", "b", "c"], ["c", "b", "d"])
    for missing in (["a", None], [1, np.nan]):
        with pytest.raises(ValueError, match="missing"):
            pred.split_by_group(missing)


def test_a_split_by_time():
    times = np.array([3, 1, 2, 2, 5, 4], "datetime64[D]")
    assert [rows.tolist() for rows in pred.split_by_time(times)] == [[1, 2, 3], [0, 4, 5]]
    with pytest.warns(UserWarning, match="1 later rows"):
        assert pred.split_by_time(times, groups=list("xabcay")).test.tolist() == [0, 5]


def clustered(seed, subjects=40):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(subjects), 10)
    return random.normal(size=subjects)[groups] + 0.3 * random.normal(size=len(groups)), groups


def test_group_intervals_cover_where_row_intervals_do_not():
    def missed(seed, by_row):
        errors, groups = clustered(seed)
        result = pred.group_bootstrap(
            pred.bias,
            errors,
            0 * errors,
            groups=np.arange(400) if by_row else groups,
            num_resamples=300,
            seed=seed,
        )
        return not result["lower"] < 0 < result["upper"]

    helpers.assert_rate_at_most([missed(seed, False) for seed in range(200)], 0.07)
    helpers.assert_rate_at_least([missed(seed, True) for seed in range(50)], 0.4)


def test_the_fast_bootstrap_equals_a_loop_over_independent_metrics():
    errors, groups = clustered(0)
    groups[:7] = 5
    probs, labels = special.expit(errors), np.random.default_rng(1).random(400) < 0.5
    samples = np.random.default_rng(2).normal(size=(9, 400))
    by_width = functools.partial(pred.classification_calibration_error, n_bins=5, binning="width")

    def ece(probs, labels):
        return np.abs(np.bincount((5 * probs).astype(int), probs - labels)).sum() / len(probs)

    for fast, field, slow, arguments in [
        (pred.brier_score, None, lambda p, c: metrics.brier_score_loss(c, p), (probs, labels)),
        (by_width, "ece", ece, (probs, labels)),
        (pred.crps_ensemble, None, lambda s, y: pred.crps_ensemble(s, y).mean(), (samples, errors)),
    ]:
        options = {"groups": groups, "num_resamples": 30}
        ours = pred.group_bootstrap(fast, *arguments, field=field, **options)
        np.testing.assert_allclose(
            ours["resamples"], pred.group_bootstrap(slow, *arguments, **options)["resamples"]
        )
        flipped = pred.group_bootstrap(
            fast,
            *(x[..., ::-1] for x in arguments),
            field=field,
            groups=groups[::-1],
            num_resamples=30,
        )
        assert flipped["lower"] == pytest.approx(ours["lower"])


def test_folds_show_what_an_average_hides():
    y, folds = np.zeros(5), ["late", "early", "late", "early", "late"]
    result = pred.metric_by_fold(pred.bias, [2, -3, 2, -3, 2], y, folds=folds)
    assert result["overall"] == 0
    assert [result[key].tolist() for key in ("folds", "counts", "values")] == [
        ["early", "late"],
        [2, 3],
        [-3, 2],
    ]
    arguments = (pred.expected_calibration_error, {0.25: [2, -3, 2, -3, 2]}, y)
    assert pred.metric_by_fold(*arguments, folds=folds, field="maximum_calibration_error")[
        "values"
    ].tolist() == [0.25, 0.75]
    with pytest.raises(ValueError, match="Choose the metric's field"):
        pred.metric_by_fold(*arguments, folds=folds)
    with pytest.raises(ValueError, match="either axis"):
        pred.metric_by_fold(pred.crps_ensemble, np.zeros((5, 5)), y, folds=folds)


def test_intervals_from_few_groups_keep_their_confidence():
    def missed(seed):
        errors, groups = clustered(seed, subjects=4)
        result = pred.group_bootstrap(
            pred.bias, errors, 0 * errors, groups=groups, num_resamples=300, seed=seed
        )
        return not result["lower"] < 0 < result["upper"]

    helpers.assert_rate_at_most([missed(seed) for seed in range(200)], 0.05)
