"""What real pipelines give, against scikit-learn, torchmetrics and MAPIE."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special
from sklearn import isotonic, metrics

from sbival import predictive as pred
from sbival.api.judge_predictions import judge_predictions
from sbival.io.files import BadFile
from sbival.io.readers.predictions import read_predictions
from tests import helpers
from tests.helpers import library

NAMES = np.array(["cat", "dog", "owl"])
METRICS = {
    "brier": pred.brier_score,
    "log loss": pred.log_loss,
    "ece": lambda *args, **options: pred.classification_calibration_error(*args, **options)["ece"],
    "reliability": lambda *args, **more: pred.brier_decomposition(*args, **more)["reliability"],
}
each_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)


def rows(shape=(300,), seed=0, scale=1.0):
    """Probabilities with the classes last, and labels that follow them if `scale` is 1."""
    random = np.random.default_rng(seed)
    logits = 1.5 * random.normal(size=(*shape, 3))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(-1)
    return special.softmax(scale * logits, axis=-1), labels


def test_text_labels_and_weights_agree_with_scikit_learn():
    (probs, labels), weights = rows(), np.random.default_rng(1).exponential(size=300)
    options = {"sample_weight": weights}
    for ours, theirs in (
        (pred.log_loss, metrics.log_loss),
        (pred.brier_score, metrics.brier_score_loss),
    ):
        expected = theirs(NAMES[labels], probs, **options)
        assert ours(probs, NAMES[labels], **options) == pytest.approx(expected)
    binary = np.where(labels == 2, "yes", "no")
    expected = metrics.brier_score_loss(binary, probs[:, 2], pos_label="yes", **options)
    assert pred.brier_score(probs[:, 2:], binary[:, None], **options) == pytest.approx(expected)
    fitted = isotonic.IsotonicRegression().fit(probs[:, 2], labels == 2, **options)
    ours = pred.fit_isotonic(probs[:, 2], binary, **options)(probs[:, 2])
    np.testing.assert_allclose(ours, fitted.predict(probs[:, 2]), atol=1e-9)


@each_metric
def test_every_layout_gives_the_same_number(metric):
    probs, labels = rows((20, 3, 5))
    flat, plain = probs.reshape(-1, 3), labels.ravel()
    table = pd.DataFrame(flat, columns=NAMES)[["owl", "cat", "dog"]]
    found = [
        metric(probs, labels, class_axis=-1),
        metric(np.moveaxis(probs, -1, 1), labels),
        metric(np.moveaxis(probs, -1, 1), labels[:, None]),
        metric(flat, np.eye(3)[plain]),
        metric(flat.T, plain, class_axis=0),
        metric(flat, plain[:, None]),
        metric(flat, NAMES[plain].tolist()),
        metric(flat[:, ::-1], NAMES[plain], classes=NAMES[::-1]),
        metric(flat, plain + 1, classes=[1, 2, 3]),
        metric(table, pd.Series(NAMES[plain], dtype="category")),
        metric(table.add_prefix("p_"), NAMES[plain]),
    ]
    np.testing.assert_allclose(found, metric(flat, plain))


@each_metric
def test_whole_weights_are_repeats_and_an_ignored_row_is_absent(metric):
    (probs, labels), counts = rows(), np.random.default_rng(1).integers(0, 4, 300)
    repeated = metric(probs.repeat(counts, 0), labels.repeat(counts))
    assert metric(probs, labels, sample_weight=counts) == pytest.approx(repeated)
    kept = counts > 0
    padded, marked = np.where(kept[:, None], probs, np.nan), np.where(kept, labels, -100)
    ignoring = functools.partial(metric, ignore_index=-100)
    assert ignoring(padded, marked) == pytest.approx(metric(probs[kept], labels[kept]))
    assert jax.jit(ignoring)(padded, marked) == pytest.approx(ignoring(padded, marked), rel=1e-4)


def test_weights_and_columns_in_regression_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    (y, mean), weights = random.normal(size=(2, 200)), random.exponential(size=200)
    options, average = {"sample_weight": weights}, functools.partial(np.average, weights=weights)
    assert pred.bias(mean[:, None], y, **options) == pytest.approx(average(mean - y))
    result = pred.interval_coverage(mean - 1, mean + 1, y[:, None], level=0.8, **options)
    losses = [
        metrics.mean_pinball_loss(y, mean + d, alpha=a, **options) for d, a in ((-1, 0.1), (1, 0.9))
    ]
    assert result["interval_score"] == pytest.approx(10 * sum(losses))
    by_level = pred.expected_calibration_error({0.5: mean}, y, **options)["observed"]
    gaussian = pred.calibration_score(y, mean, 1, n_levels=3, **options)["observed"]
    assert by_level[0] == pytest.approx(average(y < mean)) == gaussian[1]
    samples = random.normal(size=(30, 200))
    np.testing.assert_array_equal(
        pred.crps_ensemble(samples[..., None], y), pred.crps_ensemble(samples, y)
    )


def test_the_bootstrap_resamples_weights_and_images():
    (probs, labels), counts = rows((40, 6)), np.random.default_rng(1).integers(1, 4, 40)
    options = {"num_resamples": 20}
    weighted = functools.partial(pred.brier_score, sample_weight=counts)
    ours = pred.group_bootstrap(weighted, probs, labels, groups=np.arange(40), **options)
    repeated = (x.repeat(counts, 0) for x in (probs, labels))
    theirs = pred.group_bootstrap(
        pred.brier_score, *repeated, groups=np.arange(40).repeat(counts), **options
    )
    np.testing.assert_allclose(ours["resamples"], theirs["resamples"])


def test_a_temperature_is_fitted_to_images_and_applied_to_them():
    probs, labels = rows((50, 8, 8), scale=2)
    logits = np.moveaxis(np.log(probs), -1, 1)
    calibrator = pred.fit_temperature(logits, labels)
    assert calibrator.temperature == pytest.approx(2, rel=0.15)
    expected = special.softmax(logits / calibrator.temperature, axis=1)
    np.testing.assert_allclose(calibrator(logits, class_axis=1), expected)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda p, y: pred.log_loss(p, NAMES[y % 2]), "Give classes="),
        (lambda p, y: pred.log_loss(p, NAMES[y], classes=["cat", "dog", "emu"]), "'owl'"),
        (lambda p, y: pred.log_loss(p, y - 1), "ignore_index="),
        (lambda p, y: pred.log_loss(p, 0 * y, ignore_index=0), "Every label"),
        (lambda p, y: pred.log_loss(p, y, sample_weight=y - 1), "not be negative"),
        (lambda p, y: pred.log_loss(p, y, sample_weight=[1, 2]), "a weight for each row"),
        (
            lambda p, y: pred.log_loss(np.ones((5, 3, 3)), y[:15].reshape(5, 3), logits=True),
            "class_axis",
        ),
        (lambda p, y: pred.log_loss(np.log(p), np.eye(3)[y], logits=True), "one-hot"),
        (lambda p, y: pred.set_coverage(np.ones((300, 3, 2)), y), "several levels"),
        (lambda p, y: pred.set_coverage(p, y), "be flags"),
    ],
)
def test_what_would_be_a_guess_is_refused(call, words):
    with pytest.raises(ValueError, match=words):
        call(*rows())


def test_the_verdict_names_a_class_by_its_label(tmp_path):
    probs, labels = rows((3000,))
    assert pred.check_classifier(probs, NAMES[labels], level=1e-4).passed
    wrong = special.softmax(np.log(probs) + np.array([0, 0, -1]), axis=1)
    report = pred.check_classifier(wrong, NAMES[labels])
    assert report.p_value < helpers.NO_CHANCE and "Class owl came true" in str(report.diagnosis)
    table = pd.DataFrame(wrong, columns=["P_Cat", "p_dog", "p_owl"]).assign(label=NAMES[labels])
    table.iloc[:, ::-1].to_csv(tmp_path / "table.csv", index=False)
    read = functools.partial(
        read_predictions, tmp_path / "table.csv", columns={}, interval_level=None
    )
    assert "Class owl came true" in str(judge_predictions(read(), level=0.01, seed=0).diagnosis)
    table.assign(p_dog="?").to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(BadFile, match="the column 'p_dog' holds"):
        read()
    table.drop(columns="p_owl").to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(BadFile, match="holds 'owl', but needs one of Cat, dog"):
        read()


def test_pixels_that_are_alike_and_weights_that_follow_the_labels_raise_no_false_alarm():
    probs, labels = rows((2000,))
    images = probs[:, None].repeat(50, 1), labels[:, None].repeat(50, 1)
    report = pred.check_classifier(*images, level=1e-4)
    assert report.passed and report.num_rows == 2000
    weights = np.array([1, 1, 5])
    balanced = probs * weights / (probs @ weights)[:, None]
    assert pred.check_classifier(balanced, labels, sample_weight=weights[labels], level=1e-4).passed
    helpers.assert_surely_rejected(
        pred.check_classifier(probs, labels, sample_weight=weights[labels])
    )


def test_sets_may_be_flags_or_lists_of_labels():
    probs, labels = rows()
    flags = probs > 0.2
    result = pred.set_coverage(flags, labels, level=0.95)
    hits = flags[np.arange(300), labels]
    np.testing.assert_allclose(
        result["coverage_by_class"], [hits[labels == k].mean() for k in range(3)]
    )
    assert result["p_value"] < 0.01
    listed = pred.set_coverage([NAMES[own].tolist() for own in flags], NAMES[labels])
    np.testing.assert_array_equal(listed["coverage_by_size"], result["coverage_by_size"])
    assert listed["classes"].tolist() == NAMES.tolist()


@pytest.mark.slow
@pytest.mark.peers
def test_tensors_images_and_an_ignore_index_agree_with_torchmetrics():
    torch, functional = library("torch"), library("torchmetrics.functional.classification")
    probs, labels = rows((6, 9, 7), scale=2)
    logits = torch.tensor(np.log(probs)).movedim(-1, 1).float().requires_grad_()
    target = torch.tensor(np.where(probs[..., 0] > 0.9, 255, labels))
    options = {"n_bins": 10, "ignore_index": 255}
    ours = pred.classification_calibration_error(
        logits, target, binning="width", logits=True, **options
    )
    for field, norm in (("ece", "l1"), ("mce", "max")):
        theirs = functional.multiclass_calibration_error(logits, target, 3, norm=norm, **options)
        assert ours[field] == pytest.approx(theirs.item(), rel=1e-4)
    entropy = torch.nn.functional.cross_entropy(logits, target, ignore_index=255).item()
    assert pred.log_loss(logits, target, logits=True, ignore_index=255) == pytest.approx(
        entropy, rel=1e-5
    )


@pytest.mark.slow
@pytest.mark.peers
def test_conformal_sets_agree_with_mapie():
    from sklearn.linear_model import LogisticRegression

    conformal, scores = library("mapie.classification"), library("mapie.metrics.classification")
    probs, labels = rows((1500,))
    x, model = np.log(probs), LogisticRegression().fit(np.log(probs[:500]), labels[:500])
    made = conformal.SplitConformalClassifier(model, confidence_level=0.9)
    sets, y = (
        made.conformalize(x[500:1000], labels[500:1000]).predict_set(x[1000:])[1],
        labels[1000:],
    )
    ours = pred.set_coverage(sets, y)
    assert ours["coverage"] == pytest.approx(scores.classification_coverage_score(y, sets)[0])
    assert ours["mean_size"] == pytest.approx(scores.classification_mean_width_score(sets)[0])
    np.testing.assert_allclose(ours["coverage_by_size"], scores.classification_ssc(y, sets)[0])
