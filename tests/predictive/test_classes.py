"""The verdict on class probabilities, and its kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from sbival import predictive as pred
from sbival.api.judge_predictions import judge_predictions
from sbival.predictive.rounding import unrounded
from sbival.predictive.verdict import Predictions
from sbival.stats.label_test import Probes, probability_test
from tests import helpers


def draw(random, probs):
    return (random.random((len(probs), 1)) > probs.cumsum(1)[:, :-1]).sum(1)


def softmax_rows(seed, rows, classes, scale):
    random = np.random.default_rng(seed)
    logits = scale * random.normal(size=(rows, classes))
    return logits, draw(random, special.softmax(logits, axis=1))


def judged(probs, labels, level=helpers.NO_CHANCE):
    given = Predictions("probabilities", labels.astype(float), probs)
    return judge_predictions(given, level=level, seed=0)


def p_value(probs, labels, seed=0, **options):
    random = np.random.default_rng([1, seed])
    return probability_test(probs, labels, random, level=0.1, **options).p_value


def test_classes_below_the_top_one_are_judged():
    labels = np.repeat([0, 1, 2], [1200, 20, 780])
    report = judged(np.tile([0.6, 0.39, 0.01], (2000, 1)), labels, level=0.01)
    helpers.assert_surely_rejected(report)
    assert "Class 2 came true in 780 of the rows, where 20 would be expected." in report.diagnosis
    np.testing.assert_array_equal(report.evidence["one_class"][1], labels == 2)


@pytest.mark.parametrize(
    ("stated", "others", "flipped"),
    [(1e-6, 50_000, False), (1e-6, 1500, True), (0, 1500, False), (0, 1500, True)],
)
def test_confident_errors_are_found_among_right_rows(stated, others, flipped):
    random = np.random.default_rng(0)
    right = random.uniform(0.05, 0.95, others)
    probs = np.append(np.full(500, stated), right)
    labels = np.append(np.arange(500) < 10, random.random(others) < right)
    report = judged(*((1 - probs, ~labels) if flipped else (probs, labels)), level=0.01)
    helpers.assert_surely_rejected(report)
    assert any("came true in 10 of the rows" in text for text in report.diagnosis)


def test_the_null_of_a_rare_class_is_the_binomial():
    probs = np.tile([1 - 1e-4, 1e-4], (500, 1))
    assert p_value(probs, np.zeros(500, int)) == 1
    one = [p_value(probs, (np.arange(500) < 1).astype(int), seed) for seed in range(10)]
    assert np.mean(one) == pytest.approx(stats.binom.sf(0, 500, 1e-4), rel=0.25)
    assert p_value(probs, (np.arange(500) < 6).astype(int)) >= stats.binom.sf(5, 500, 1e-4)


@pytest.mark.parametrize(("classes", "scale"), [(2, 1), (4, 12)])
def test_right_probabilities_are_rejected_at_the_level(classes, scale):
    def rejected(seed):
        logits, labels = softmax_rows(seed, 60, classes, scale)
        probes = Probes(logits, np.full(classes, 1 / classes))
        return p_value(special.softmax(logits, axis=1), labels, seed, probes=probes) <= 0.1

    events = [rejected(seed) for seed in range(200)]
    helpers.assert_rate_at_most(events, 0.1)
    helpers.assert_rate_at_least(events, 0.09)


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize(("classes", "factor"), [(2, 1.3), (2, 0.75), (6, 1.2), (6, 0.83)])
def test_wrong_confidence_is_found_more_often_than_by_the_ece(classes, factor):
    ours = by_ece = 0
    for seed in range(100):
        logits, labels = softmax_rows(seed, 400, classes, 1.5)
        probs = special.softmax(factor * logits, axis=1)
        ours += p_value(probs, labels, seed) <= 0.05
        by_ece += pred.ece_noise_floor(probs, labels, num_resamples=200)["p_value"] <= 0.05
    assert ours >= max(by_ece, 40)


def test_probes_find_probabilities_that_ignore_the_data():
    logits, labels = softmax_rows(0, 600, 3, 1)
    ignorant = np.full((600, 3), 1 / 3)
    assert p_value(ignorant, labels) > helpers.NO_CHANCE
    result = probability_test(
        ignorant,
        labels,
        np.random.default_rng(0),
        level=0.01,
        probes=Probes(logits[:, 2:], np.ones(1)),
    )
    assert result.p_value < helpers.NO_CHANCE
    assert result.departures[0][:3] == ("weight", 2, 0)


ROUNDED = {
    "bfloat16": lambda z: np.asarray(jax.nn.softmax(jnp.asarray(z, jnp.bfloat16))),
    "float16": lambda z: special.softmax(z, axis=1).astype(np.float16),
    "two decimals": lambda z: special.softmax(z, axis=1).round(2),
    "one decimal": lambda z: special.softmax(z, axis=1).round(1),
    "two digits": lambda z: np.char.mod("%.2g", special.softmax(z, axis=1)).astype(float),
    "one column": lambda z: special.softmax(z, axis=1)[:, 1].round(2),
    "one column in bfloat16": lambda z: special.softmax(z, axis=1)[:, 1].astype(jnp.bfloat16),
}


@pytest.mark.parametrize("name", ROUNDED)
def test_rounded_probabilities_are_judged(name):
    logits, labels = softmax_rows(0, 5000, 2 if "column" in name else 8, 4)
    right = judged(ROUNDED[name](logits), labels)
    assert right.verdict == "pass"
    exact = special.softmax(logits, axis=1)
    brier = pred.brier_score(exact[:, 1] if "column" in name else exact, labels)
    assert right.metrics["brier_score"] == pytest.approx(brier, rel=0.02)
    assert any("rounded" in note for note in right.notes) == (name != "float16")
    assert judged(ROUNDED[name](2 * logits), labels).verdict == "fail"


def test_rounding_excuses_only_what_it_can_explain():
    assert not unrounded(np.array([0, 0.3, 0.7, 1.0])).slack.any()
    assert judged(np.tile([0.33, 0.33, 0.33], (300, 1)), np.arange(300) % 3).verdict == "pass"
    for row in ([0.5, 0.4], [0.33, 0.33, 0.31], [1, 1, 0], [0.4321, 0.5555]):
        with pytest.raises(ValueError, match="row sums"):
            pred.brier_score([row], [0])
