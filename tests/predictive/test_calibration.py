import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import Predictive
from scipy import special, stats
from sklearn.calibration import calibration_curve
from sklearn.metrics import mean_pinball_loss

from sbival import predictive as pred
from tests import helpers

random = np.random.default_rng(0)
N = 1000
MEAN = random.normal(size=N)
Y, SAMPLES = random.normal(MEAN), random.normal(MEAN, 0.7, (30, N))
PROBS = random.uniform(size=3000)
LABELS = random.random(3000) < PROBS**1.3


def test_quantile_calibration_matches_numpy_and_the_closed_form():
    levels = np.linspace(0.05, 0.95, 19)
    quantiles = {level: stats.norm.ppf(level, MEAN, 0.5) for level in levels[::-1]}
    observed = np.array([np.mean(quantiles[level] >= Y) for level in levels])
    gaps = np.abs(observed - levels)
    for result in (
        pred.expected_calibration_error(quantiles, Y),
        pred.calibration_score(Y, MEAN, 0.5),
    ):
        np.testing.assert_allclose(result["observed"], observed)
        assert result["mean_absolute_calibration_error"] == pytest.approx(gaps.mean())
        assert result["root_mean_squared_calibration_error"] == pytest.approx(
            np.sqrt(np.mean(gaps**2))
        )
        assert result["maximum_calibration_error"] == pytest.approx(gaps.max())
    np.testing.assert_allclose(observed, stats.norm.cdf(0.5 * stats.norm.ppf(levels)), atol=0.06)


@pytest.mark.parametrize("transform", [np.asarray, np.round])
def test_marginal_calibration_matches_numpy(transform):
    samples, y = transform(SAMPLES), transform(Y)
    result = pred.marginal_calibration_error(samples, y, 10)
    edges = np.histogram_bin_edges(np.append(samples, y), 10)
    observed, predicted = (np.histogram(x, edges)[0].cumsum() / x.size for x in (y, samples))
    np.testing.assert_allclose(
        [result["observed_cdf"], result["predicted_cdf"]], [observed, predicted]
    )
    assert result["marginal_calibration_error"] == pytest.approx(
        np.abs(observed - predicted).mean()
    )
    assert result["maximum_marginal_calibration_error"] == pytest.approx(
        np.abs(observed - predicted).max()
    )


def test_any_batching_gives_the_one_call_result():
    ends = min(SAMPLES.min(), Y.min()), max(SAMPLES.max(), Y.max())
    quantile = pred.ExpectedCalibrationError()
    marginals = [pred.MarginalCalibrationError(), pred.MarginalCalibrationError(value_range=ends)]
    for rows in np.split(np.random.default_rng(0).permutation(N), [1, 150, 400]):
        quantile.update({0.5: MEAN[rows], 0.8: MEAN[rows] + 1}, Y[rows])
        for marginal in marginals:
            marginal.update(SAMPLES[:, rows], Y[rows])
    helpers.assert_same(
        quantile.compute(), pred.expected_calibration_error({0.5: MEAN, 0.8: MEAN + 1}, Y)
    )
    for marginal in marginals:
        helpers.assert_same(marginal.compute(), pred.marginal_calibration_error(SAMPLES, Y))
    with pytest.raises(ValueError, match="earlier ones had"):
        quantile.update({0.5: MEAN}, Y)
    with pytest.raises(ValueError, match="value_range"):
        marginals[1].update(SAMPLES + 100, Y)
    for streaming in (quantile, *marginals):
        streaming.reset()
        with pytest.raises(ValueError, match="Call update first"):
            streaming.compute()


@pytest.mark.parametrize(("binning", "strategy"), [("mass", "quantile"), ("width", "uniform")])
def test_classification_bins_match_scikit_learn(binning, strategy):
    result = pred.classification_calibration_error(PROBS, LABELS, binning=binning)
    accuracy, confidence = calibration_curve(LABELS, PROBS, n_bins=15, strategy=strategy)
    curve = pred.reliability_curve(PROBS, LABELS, binning=binning)
    np.testing.assert_allclose(
        [curve["bin_accuracy"], curve["bin_confidence"]], [accuracy, confidence]
    )
    counts, gaps = np.histogram(PROBS, result["bin_edges"])[0], np.abs(accuracy - confidence)
    assert (result["ece"], result["mce"]) == pytest.approx((counts @ gaps / 3000, gaps.max()))
    debiased = counts @ (gaps**2 - accuracy * (1 - accuracy) / (counts - 1)) / 3000
    assert result["debiased_squared_ece"] == pytest.approx(debiased)


def test_ends_ties_and_a_known_gap():
    def ece(*arguments):
        return pred.classification_calibration_error(*arguments)["ece"]

    assert ece([0.92, 1], [1, 0], 10, "width") == pytest.approx(0.46)
    assert ece([0], [1], 10, "width") == ece([0], [1]) == 1
    assert ece([0.5] * 100, [0] * 50 + [1] * 50) == 0
    confidence = np.random.default_rng(1).uniform(0.5, 1, 30_000)
    hits = np.random.default_rng(2).random(30_000) < confidence - 0.08
    assert ece(confidence, hits) == pytest.approx(0.08, abs=0.015)


def test_top_label_and_classwise():
    logits = np.random.default_rng(1).normal(size=(500, 3))
    table, labels = special.softmax(logits, axis=1), np.random.default_rng(2).integers(3, size=500)

    def ece(*arguments, **options):
        return pred.classification_calibration_error(*arguments, **options)["ece"]

    assert ece(logits, labels, logits=True) == pytest.approx(
        ece(table.max(1), table.argmax(1) == labels)
    )
    assert ece(table, labels, classwise=True) == pytest.approx(
        np.mean([ece(table[:, c], labels == c) for c in range(3)])
    )


def test_the_noise_floor_is_what_calibrated_models_get():
    def floor(seed, gap=0.0):
        random = np.random.default_rng(seed)
        probs = random.uniform(0.5, 1, 510)
        labels = random.random(510) < probs - gap
        result = pred.classification_calibration_error(probs, labels)
        return result | pred.ece_noise_floor(probs, labels, num_resamples=400, level=0.2, seed=seed)

    floors = [floor(seed) for seed in range(200)]
    assert np.mean([f["ece"] for f in floors]) == pytest.approx(
        np.mean([f["expected_ece"] for f in floors]), rel=0.05
    )
    assert floors[0]["expected_ece"] == pytest.approx(0.055, abs=0.005)
    assert abs(np.mean([f["debiased_squared_ece"] for f in floors])) < 5e-4
    helpers.assert_rate_at_most([f["p_value"] <= 0.1 for f in floors], 0.1)
    helpers.assert_rate_at_least([f["p_value"] <= 0.1 for f in floors], 0.09)
    outside = [
        ((f["bin_accuracy"] < f["band_lower"]) | (f["bin_accuracy"] > f["band_upper"])).any()
        for f in floors
    ]
    helpers.assert_rate_at_most(outside, 0.2)
    helpers.assert_rate_at_least([floor(seed, 0.12)["p_value"] <= 0.05 for seed in range(40)], 0.9)


def test_pit_from_a_cdf():
    expected = stats.norm.cdf(Y, MEAN)
    np.testing.assert_allclose(pred.pit_values(dist.Normal(MEAN), Y), expected, atol=1e-6)
    np.testing.assert_allclose(pred.pit_values(stats.norm(MEAN).cdf, Y), expected)
    assert pred.pit_uniformity_pvalue(pred.pit_values(SAMPLES, Y)) < 1e-10


@pytest.mark.parametrize("form", ["samples", "distribution", "function"])
def test_pit_of_counts_is_uniform(form):
    random = np.random.default_rng(1)
    rate = random.uniform(0.1, 2, 30_000)
    prediction = {
        "samples": random.poisson(rate, (5, len(rate))),
        "distribution": dist.Poisson(rate),
        "function": stats.poisson(rate).cdf,
    }[form]
    values = pred.pit_values(prediction, random.poisson(rate), discrete=True, key=2)
    assert stats.kstest(values, "uniform").pvalue > helpers.NO_CHANCE
    assert pred.pit_uniformity_pvalue(values) > helpers.NO_CHANCE


def test_the_report_agrees_across_forms_of_one_prediction():
    def model():
        numpyro.sample("y", dist.Normal(MEAN, 0.7))

    exact = pred.calibration_metrics_report(dist.Normal(MEAN, 0.7), Y)
    assert exact["rmse"] == pytest.approx(np.sqrt(np.mean((Y - MEAN) ** 2)))
    assert exact["crps"] == pytest.approx(pred.crps_gaussian(Y, MEAN, 0.7).mean())
    assert exact["pit_p_value"] < 1e-10 < exact["negative_log_likelihood"]
    samples = Predictive(model, num_samples=400)(jax.random.key(0))
    quantiles = {step / 20: stats.norm.ppf(step / 20, MEAN, 0.7) for step in range(1, 20)}
    for form in (samples, quantiles):
        report = pred.calibration_metrics_report(form, Y)
        for name in (
            "mean_absolute_calibration_error",
            "bias",
            "mae",
            "rmse",
            "picp",
            "interval_level",
        ):
            assert report[name] == pytest.approx(exact[name], rel=0.05, abs=0.005)
        score = report["crps" if form is samples else "quantile_score"]
        assert score == pytest.approx(exact["crps"], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("law", [dist.Poisson(3.0), dist.Cauchy(), dist.Gamma(2.0)], ids=type)
def test_the_report_samples_what_has_no_closed_form(law):
    report = pred.calibration_metrics_report(law, law.sample(jax.random.key(5), (600,)))
    assert report["pit_p_value"] > helpers.NO_CHANCE
    assert all(np.isfinite(value).all() for value in report.values())


def test_a_score_from_quantiles_is_not_called_the_crps():
    quantiles = {level: stats.norm.ppf(level) for level in (0.05, 0.5, 0.95)}
    report = pred.calibration_metrics_report(quantiles, Y - MEAN)
    losses = [mean_pinball_loss(Y - MEAN, 0 * Y + q, alpha=a) for a, q in quantiles.items()]
    assert report["quantile_score"] == pytest.approx(2 * np.mean(losses))
    assert "crps" not in report


def test_targets_that_equal_their_quantiles_add_no_error_and_hide_none():
    y, levels = np.repeat([0, 1, 2], [1000, 600, 400]), (0.1, 0.6, 0.9)
    right = pred.expected_calibration_error(dict(zip(levels, (0, 1, 2), strict=True)), y)
    assert right["maximum_calibration_error"] == 0
    wrong = pred.expected_calibration_error(dict.fromkeys(levels, 1), y)
    np.testing.assert_allclose(wrong["observed"], [0.5, 0.6, 0.8])


def test_few_right_samples_give_intervals_with_their_stated_coverage():
    values = np.random.default_rng(1).normal(size=(10, 2000))
    report = pred.calibration_metrics_report(values[1:], values[0])
    assert report["interval_level"] == 0.8
    assert report["picp"] == pytest.approx(0.8, abs=0.04)
    assert report["maximum_calibration_error"] < 0.05
