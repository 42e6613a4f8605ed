"""The verdict on predictions: `predictive.check_classifier`, and that of `sbival predictive`."""

from typing import Unpack

import numpy as np

from sbival.core import inputs
from sbival.core.environment import versions
from sbival.core.formatting import listed
from sbival.core.types import Seed, Verdict
from sbival.predictive.alignment import by_label
from sbival.predictive.classes import ClassRows, Layout, class_rows
from sbival.predictive.scores import Labels, Probabilities
from sbival.predictive.verdict import Predictions, calibration_test
from sbival.results.predictive import PredictiveReport

_FEWEST_ROWS = 20
"""With fewer rows the tests miss even large faults, so a pass would mislead."""


@by_label
def check_classifier(
    probs: Probabilities,
    labels: Labels,
    *,
    logits: bool = False,
    level: float = 0.01,
    seed: Seed = 0,
    **layout: Unpack[Layout],
) -> PredictiveReport:
    """Test whether a classifier's probabilities are calibrated, for every class.

    The test needs independent rows of equal weight. So it takes one random place of each image or
    sequence, and keeps a weighted row with a chance in proportion to its weight. The metrics are of
    all rows.

    Args:
        probs: The probability of class 1 of two, [N], or of every class, [N, C].
        labels: The true classes, [N], as numbers from 0 or as text.
        logits: Whether `probs` holds logits and not probabilities.
        level: The chance that a calibrated classifier fails.
        seed: An int or a JAX key, for the redraws of the labels and the choice of rows.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        A report with a `verdict`, a `diagnosis` and `metrics`. It prints, plots and exports.

    Raises:
        TypeError: If `probs` does not hold real numbers, or an option has the wrong type.
        ValueError: If an array is empty or not finite, the shapes do not match, a probability is
            outside 0 to 1, a row of [N, C] does not sum to 1, or a label is no class.

    Example:
        >>> sbival.predictive.check_classifier([0.9] * 100, ["no", "yes"] * 50).verdict
        'fail'
    """
    rows, words = (
        class_rows(probs, labels, logits=logits, convert=False, **layout),
        inputs.seed_words(seed),
    )
    tested, notes = _independent_rows(rows, np.random.default_rng([*words, 1])), []
    y, values = rows.labels[tested], rows.scores[tested]
    if len(y) < len(rows.labels):
        notes.append(
            f"{len(y):,} of the {len(rows.labels):,} rows were tested, as a "
            "fair and independent sample of them."
        )
    if rows.classes:
        notes.append(f"The classes are in the order {listed(rows.classes, 20)}.")
    given = Predictions(
        "logits" if logits else "probabilities", y, values, tuple(notes), rows.classes, rows
    )
    return judge_predictions(given, level=level, seed=inputs.seed_number(words))


def _independent_rows(rows: ClassRows, random: np.random.Generator) -> np.ndarray | slice:
    """Weights may follow the labels, as those that balance classes do, so they draw the rows."""
    if rows.items is None and rows.weights is None:
        return slice(None)
    count = len(rows.labels)
    weights = np.ones(count) if rows.weights is None else rows.weights
    totals = np.bincount(np.arange(count) if rows.items is None else rows.items, weights)
    # Each item gets one point along its rows' weights, which falls past them if they are light.
    points = random.random(len(totals)) * totals.max()
    return (
        np.cumsum(weights)
        .searchsorted((np.cumsum(totals) - totals + points)[points < totals], "right")
        .clip(max=count - 1)
    )


def judge_predictions(predictions: Predictions, *, level: float, seed: int) -> PredictiveReport:
    """Test calibration in the way that suits the form of the predictions."""
    level = inputs.fraction("level", level)
    result = calibration_test(predictions, level, seed)
    verdict: Verdict = "pass"
    reason = "no miscalibration was found."
    if result.p_value <= level:
        verdict, reason = "fail", "the predictions are not calibrated."
    elif len(predictions.y) < _FEWEST_ROWS:
        verdict, reason = "inconclusive", f"fewer than {_FEWEST_ROWS} rows can show little."
    limits = "Rows were taken to be independent. Calibrated predictions may still be too vague."
    return PredictiveReport(
        verdict=verdict,
        reason=reason,
        p_value=float(result.p_value),
        level=level,
        num_rows=len(predictions.y),
        form=predictions.form,
        test=result.test,
        diagnosis=tuple(result.faults or ["The cause is unclear."]) if verdict == "fail" else (),
        metrics={name: float(x) for name, x in result.metrics.items() if np.ndim(x) == 0},
        notes=(*predictions.notes, *result.notes, limits),
        settings={"seed": seed, "level": level, "versions": dict(versions())},
        evidence=result.evidence,
    )
