import tracemalloc

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import scoringrules
from scipy import special, stats
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

from sbival import predictive as pred
from tests import helpers

random = np.random.default_rng(0)
Y, MEAN, SD = random.normal(size=700), random.normal(size=700), random.uniform(0.5, 2, 700)
SAMPLES = random.normal(MEAN, SD, (30, 700))
LOGITS = random.normal(size=(700, 4))
TABLE, CLASSES = special.softmax(LOGITS, axis=1), (LOGITS + random.gumbel(size=(700, 4))).argmax(1)
PROBS, LABELS = TABLE[:, 0].round(2).clip(0.01), CLASSES == 0


@pytest.mark.parametrize(("fair", "estimator"), [(False, "nrg"), (True, "fair")])
def test_ensemble_crps(fair, estimator):
    expected = scoringrules.crps_ensemble(Y, SAMPLES.T, estimator=estimator)
    np.testing.assert_allclose(pred.crps_ensemble(SAMPLES, Y, fair), expected, rtol=1e-10)
    np.testing.assert_allclose(
        pred.crps_ensemble(SAMPLES + 1e9, Y + 1e9, fair), expected, atol=1e-6
    )
    shaped = pred.crps_ensemble({"y": SAMPLES.reshape(30, 100, 7)}, Y.reshape(100, 7), fair)
    np.testing.assert_allclose(shaped, expected.reshape(100, 7), rtol=1e-10)


def test_crps_is_never_quadratic():
    samples = np.zeros((100_000, 1))
    pred.crps_ensemble(samples, [1.0])
    tracemalloc.start()
    assert pred.crps_ensemble(samples, [1.0]) == pytest.approx([1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6


def test_gaussian_and_quantile_crps_and_likelihood():
    expected = scoringrules.crps_normal(Y, MEAN, SD)
    np.testing.assert_allclose(pred.crps_gaussian(Y, MEAN, SD), expected, rtol=1e-10)
    np.testing.assert_allclose(pred.crps_gaussian(Y, MEAN, 0), np.abs(Y - MEAN))
    quantiles = {level: stats.norm.ppf(level, MEAN, SD) for level in (0.9, 0.1, 0.5)}
    losses = [metrics.mean_pinball_loss(Y, q, alpha=level) for level, q in quantiles.items()]
    assert pred.crps_quantiles(quantiles, Y).mean() == pytest.approx(2 * np.mean(losses))
    assert pred.negative_log_likelihood(dist.Normal(MEAN, SD), Y) == pytest.approx(
        -stats.norm.logpdf(Y, MEAN, SD).mean()
    )
    assert pred.bias(pd.Series(MEAN), list(Y)) == pytest.approx((MEAN - Y).mean())


@pytest.mark.parametrize(
    ("probs", "logits", "labels"), [(PROBS, special.logit(PROBS), LABELS), (TABLE, LOGITS, CLASSES)]
)
def test_brier_and_log_loss(probs, logits, labels):
    for ours, theirs in (
        (pred.brier_score, metrics.brier_score_loss),
        (pred.log_loss, metrics.log_loss),
    ):
        assert ours(probs, labels) == pytest.approx(theirs(labels, probs), rel=1e-12)
        assert ours(logits, labels, logits=True) == pytest.approx(theirs(labels, probs), rel=1e-12)


def test_logits_are_declared_and_one_class_is_enough():
    alone = [pred.brier_score([logit], [1], logits=True) for logit in (0.2, 3)]
    assert np.mean(alone) == pytest.approx(0.1024, abs=1e-4)
    with pytest.raises(ValueError, match="logits=True"):
        pred.brier_score([0.2, 3], [1, 1])
    assert pred.brier_score([0.9, 0.9], [1, 1]) == pytest.approx(0.01)
    assert pred.log_loss([-1000.0], [1], logits=True) == 1000


def test_the_brier_decomposition_adds_up():
    parts = pred.brier_decomposition(PROBS, LABELS)
    fitted = IsotonicRegression().fit_transform(PROBS, LABELS)
    assert parts["reliability"] == pytest.approx(
        np.mean((PROBS - LABELS) ** 2 - (fitted - LABELS) ** 2)
    )
    assert parts["uncertainty"] == pytest.approx(LABELS.var())
    for each in (parts, pred.brier_decomposition(TABLE, CLASSES)):
        total = each["reliability"] - each["resolution"] + each["uncertainty"]
        assert total == pytest.approx(each["brier_score"], rel=1e-14)
        assert min(each.values()) > 0


def test_intervals():
    assert pred.interval_coverage([0, 0], [1, 2], [0, 2]) == {"picp": 1, "mpiw": 1.5}
    assert pred.interval_coverage(-np.inf, [1, 1], [0, 2]) == {"picp": 0.5, "mpiw": np.inf}
    lower, upper = MEAN - SD, MEAN + SD
    score = scoringrules.interval_score(Y, lower, upper, 0.2).mean()
    assert pred.interval_coverage(lower, upper, Y, level=0.8)["interval_score"] == pytest.approx(
        score
    )
    expected = stats.binomtest(int((np.abs(Y - MEAN) <= SD).sum()), 700, 0.62, alternative="less")
    assert pred.coverage_test(lower, upper, Y, level=0.62)["p_value"] == pytest.approx(
        expected.pvalue
    )


METRICS = {
    "crps": (lambda s, y: pred.crps_ensemble(s, y).mean(), SAMPLES, Y),
    "gaussian": (lambda m, y: pred.crps_gaussian(y, m, SD).mean(), MEAN, Y),
    "quantiles": (lambda m, y: pred.crps_quantiles({0.3: m}, y).mean(), MEAN, Y),
    "likelihood": (lambda m, y: pred.negative_log_likelihood(dist.Normal(m, SD), y), MEAN, Y),
    "interval": (
        lambda m, y: pred.interval_coverage(m - 1, m + 1, y, level=0.5)["interval_score"],
        MEAN,
        Y,
    ),
    "brier": (lambda z, c: pred.brier_score(z, c, logits=True), LOGITS, CLASSES),
    "log loss": (pred.log_loss, PROBS, LABELS),
}
STEPWISE = {
    "ece": (lambda p, c: pred.classification_calibration_error(p, c)["ece"], TABLE, CLASSES),
    "classwise": (
        lambda p, c: pred.classification_calibration_error(p, c, 5, "width", classwise=True)["ece"],
        TABLE,
        CLASSES,
    ),
    "score": (lambda m, y: pred.calibration_score(y, m, SD)["maximum_calibration_error"], MEAN, Y),
    "marginal": (
        lambda s, y: pred.marginal_calibration_error(s, y)["root_mean_squared_mce"],
        SAMPLES,
        Y,
    ),
    "corp": (lambda p, c: pred.brier_decomposition(p, c)["resolution"], PROBS, LABELS),
    "pit": (lambda s, y: pred.pit_values(s, y).std(), SAMPLES, Y),
    "report": (lambda s, y: pred.calibration_metrics_report(s, y)["rmse"], SAMPLES, Y),
}


@pytest.mark.parametrize("name", METRICS | STEPWISE)
def test_jit_vmap_and_row_order_change_nothing_and_nan_is_not_lost(name):
    metric, first, second = (METRICS | STEPWISE)[name]
    expected, spoilt = metric(first, second), first.copy()
    spoilt.flat[3] = np.nan
    mapped = jax.jit(jax.vmap(metric, (0, None)))(np.stack([first, spoilt]), second)
    assert mapped[0] == pytest.approx(expected, rel=1e-4)
    assert np.isnan(mapped[1])
    if name not in ("gaussian", "likelihood", "score"):  # These close over SD.
        flipped = np.flip(first, int(first is SAMPLES))
        assert metric(flipped, second[::-1]) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", METRICS)
def test_gradients_match_finite_differences(name):
    metric, first, second = METRICS[name]
    direction = np.random.default_rng(1).uniform(size=first.shape)
    slope = (
        metric(first + 1e-3 * direction, second) - metric(first - 1e-3 * direction, second)
    ) / 2e-3
    gradient = np.asarray(jax.jit(jax.grad(lambda first: metric(first, second)))(first))
    assert (gradient * direction).sum() == pytest.approx(slope, rel=0.02, abs=3e-4)


# Beyond 2**24 rows, float32 can no longer even count them.
@pytest.mark.parametrize("count", [500_001, pytest.param(20_000_001, marks=pytest.mark.slow)])
def test_many_float32_rows_lose_nothing(count):
    probs, labels = np.full(count, 0.9, np.float32), np.ones(count, np.int8)
    gap = 1 - float(probs[0])

    def both(probs, labels):
        return pred.brier_score(probs, labels), pred.classification_calibration_error(
            probs, labels, 3, "width"
        )["ece"]

    np.testing.assert_allclose(both(probs, labels), [gap**2, gap], rtol=1e-10)
    np.testing.assert_allclose(jax.jit(both)(probs, labels), [gap**2, gap], rtol=2e-5)


def test_similar_numbers_of_rows_share_a_compilation():
    pred.brier_score(PROBS[:600], LABELS[:600])
    with helpers.compilations() as seen:
        pred.brier_score(PROBS[:650], LABELS[:650])
    assert not seen


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (pred.bias, (MEAN[None], Y), r"\(1, 700\).*\(700,\)"),
        (pred.bias, ([1, np.nan], [1, 2]), r"y_pred must be finite.*nan, at \[1\]"),
        (pred.bias, ([], []), "empty"),
        (pred.crps_ensemble, (SAMPLES.T, Y), "moveaxis"),
        (pred.crps_ensemble, ({"a": SAMPLES, "b": SAMPLES}, Y), "sites a, b"),
        (pred.crps_ensemble, (SAMPLES[:1], Y, True), "two samples"),
        (pred.crps_gaussian, (Y, MEAN, -SD), "not be negative"),
        (pred.crps_quantiles, ({90: MEAN}, Y), "from 0 to 1"),
        (pred.negative_log_likelihood, (dist.Normal(MEAN[:, None]), Y), "broadcasting"),
        (pred.interval_coverage, ([2], [1], [0]), "above upper"),
        (pred.brier_score, (TABLE / 2, CLASSES), "row sums"),
        (pred.brier_score, (TABLE, CLASSES + 1), "from 0 to 3"),
        (pred.brier_score, (PROBS, 2.0 * LABELS - 1), "from 0 to 1"),
        (pred.brier_score, (PROBS, 2 * LABELS - 1), "from 0 to 1"),
        (pred.brier_score, (PROBS, PROBS), "class numbers"),
        (pred.brier_score, (PROBS[None], LABELS), r"\(1, 700\)"),
        (pred.brier_score, (PROBS, LABELS[None]), r"\(1, 700\)"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
