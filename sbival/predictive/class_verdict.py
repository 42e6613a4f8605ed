"""The test behind a verdict on class probabilities, and the words for what it finds."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from sbival.core import inputs
from sbival.predictive import classification, scores
from sbival.predictive.rounding import unrounded
from sbival.stats.probabilities import RARE, Departure, probability_test

_NOTED_STEP = 1e-3
"""Rounding at least this coarse gets a note."""


class ClassResult(NamedTuple):
    """The p-value, what departs, and the arguments of the reliability diagram that shows it."""

    p_value: float
    faults: list[str]
    metrics: Mapping[str, Any]
    diagram: tuple
    notes: tuple[str, ...]


def judge_classes(
    values: Any, labels: Any, *, logits: bool, level: float, seed: int
) -> ClassResult:
    """Test probabilities or logits, [N] or [N, C], against the labels."""
    log_loss = scores.log_loss(values, labels, logits=logits)
    values, labels = np.asarray(values, float), np.asarray(labels).astype(int)
    if logits:
        table = values if values.ndim == 2 else np.stack([np.zeros_like(values), values], 1)
        probs, slack, step = special.softmax(table, axis=1), None, 0.0
        values = probs if values.ndim == 2 else probs[:, 1]
    else:
        probs, slack, step = unrounded(values)
    random = np.random.default_rng(inputs.seed_words(seed))
    p_value, (worst, *others) = probability_test(probs, labels, random, level=level, slack=slack)

    floor = classification.ece_noise_floor(values, labels, seed=seed)
    metrics = {
        "ece": floor["ece"],
        "expected_ece": floor["expected_ece"],
        "brier_score": scores.brier_score(values, labels),
        "log_loss": log_loss,
    }
    shown: dict[str, Departure] = {}
    for departure in [worst, *(each for each in others if each.p_bound <= level)]:
        shown.setdefault(departure.kind, departure)
    diagram = (values, labels)
    if values.ndim == 2 and (of_class := shown.get("frequency") or shown.get("slope")):
        diagram = (values[:, of_class.label], labels == of_class.label)
    note = (
        f"The probabilities come in steps of {step:.2g}. They were taken to be rounded, so errors "
        "of less than half a step near 0 and 1 were allowed."
    )
    faults = [_described(departure, floor) for departure in shown.values()]
    return ClassResult(p_value, faults, metrics, diagram, (note,) * (step >= _NOTED_STEP))


def _described(departure: Departure, floor: classification.NoiseFloor) -> str:
    kind, label, column, observed, expected, _ = departure
    digits = f"{expected:,.0f}" if expected >= 10 else f"{expected:.2g}"
    counts = f"came true in {observed:,.0f} of the rows, where {digits} would be expected."
    if kind == "frequency":
        return f"Class {label} {counts}"
    if kind == "rare":
        return f"A class with a probability below {RARE[column]:g} {counts}"
    if kind == "slope":
        size = "more" if observed < expected else "less"
        return f"The probability of class {label} varies {size} between rows than the labels show."
    if kind == "log_score":
        word, side = ("over", "higher") if observed < expected else ("under", "lower")
        return f"The probabilities are {word}confident: their log loss is {side} than they predict."
    return (
        f"The reliability curve leaves the diagonal. The probabilities are off by "
        f"{floor['ece']:.3f} on average, and a calibrated model's by {floor['expected_ece']:.3f}."
    )
