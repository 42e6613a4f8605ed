"""The calibration test for each form of prediction. Rows are taken to be independent."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Shaped
from scipy import special, stats

from sbival.core import inputs
from sbival.predictive import classification, intervals, pit, regression, scores
from sbival.predictive.arrays import ProbabilitiesAsLogitsWarning, look_like_probabilities
from sbival.predictive.classes import ClassRows
from sbival.predictive.report import calibration_metrics_report
from sbival.predictive.rounding import unrounded
from sbival.stats.label_test import RARE, Departure, probability_test

Form = Literal["samples", "quantiles", "gaussian", "interval", "probabilities", "logits"]
PlotKind = Literal["pit", "quantiles", "interval", "classes", "one_class"]
_NOTED_STEP = 1e-3
"""Rounded probabilities get a note if their steps are this coarse. Finer steps hide little."""
_PIT_MARGIN = 1e-6
"""PIT values are kept this far from 0 and 1, whose normal scores are infinite."""
_FAULT_THRESHOLD = 3
"""The diagnosis names a bias or a wrong width only if it exceeds this many standard errors."""
_NOT_LOGITS = (
    "The logits look like probabilities. If they are, call their column p, or p_0, p_1..., as with "
    "--columns p=logit: read as logits, even calibrated ones fail."
)


class Predictions(NamedTuple):
    """The targets `y`, and predictions of them. `form` says what `values` holds.

    For classes, `names` has their labels, and `whole` all rows, if only some of them are tested.
    """

    form: Form
    y: Shaped[np.ndarray, " N"]
    values: Any
    notes: tuple[str, ...] = ()
    names: tuple[Any, ...] | None = None
    whole: ClassRows | None = None


class TestOutcome(NamedTuple):
    """A test's name and p-value, what it finds wrong, and the arguments of the plot to show it."""

    test: str
    p_value: float
    faults: list[str]
    metrics: Mapping[str, Any]
    evidence: Mapping[PlotKind, tuple]
    notes: tuple[str, ...] = ()


def calibration_test(given: Predictions, level: float, seed: int) -> TestOutcome:
    """Run the test that suits the form of the predictions."""
    form, y, values, *_ = given
    # The result has a note for each of these two warnings, which would only repeat it.
    with warnings.catch_warnings(action="ignore", category=ProbabilitiesAsLogitsWarning):
        warnings.simplefilter("ignore", intervals.CrossedIntervalsWarning)
        if form == "samples":
            metrics = calibration_metrics_report(values, y, key=seed)
            return _test_pit(pit.pit_values(values, y, key=seed), metrics)
        if form == "gaussian":
            return _test_gaussians(y, *values)
        if form == "quantiles":
            return _test_quantiles(values, y)
        if form == "interval":
            return _test_intervals(y, *values)
        return _test_classes(given, level, seed)


def _test_pit(values: Any, metrics: Mapping[str, Any]) -> TestOutcome:
    z = special.ndtri(np.clip(values, _PIT_MARGIN, 1 - _PIT_MARGIN))
    faults = []
    if abs(z.mean()) * math.sqrt(len(z)) > _FAULT_THRESHOLD * max(1, z.std()):
        side = "low" if z.mean() > 0 else "high"
        faults.append(f"The predictions are too {side}, by {abs(z.mean()):.2g} of their sd.")
    if abs(z.std() - 1) * math.sqrt(2 * len(z)) > _FAULT_THRESHOLD:
        width = "narrow" if z.std() > 1 else "wide"
        faults.append(f"They are too {width}: errors scatter {z.std():.2g} times as far as stated.")
    shown = {name: x for name, x in metrics.items() if name not in ("count", "pit_p_value")}
    p_value = float(pit.pit_uniformity_pvalue(values))
    return TestOutcome("exact ECDF test of the PIT", p_value, faults, shown, {"pit": (values,)})


def _test_gaussians(y: Any, mean: Any, sd: Any) -> TestOutcome:
    z, half_width = (y - mean) / sd, special.ndtri(0.95) * sd
    metrics = {
        **regression.calibration_score(y, mean, sd),
        **intervals.interval_coverage(mean - half_width, mean + half_width, y, level=0.9),
        "interval_level": 0.9,
        **regression.point_errors(mean, y),
        "crps": scores.crps_gaussian(y, mean, sd).mean(),
        "negative_log_likelihood": -stats.norm.logpdf(y, mean, sd).mean(),
    }
    return _test_pit(special.ndtr(z), metrics)


def _test_quantiles(quantiles: Mapping[float, Any], y: Any) -> TestOutcome:
    """Test the number of targets below each quantile, with a Bonferroni correction over levels.

    A target that equals its quantile counts on whichever side favours the model.
    """
    metrics = calibration_metrics_report(quantiles, y)
    levels, count = metrics["levels"], metrics.pop("count")
    below = (metrics["observed"] * count).round(6)
    too_few = stats.binom.cdf(np.ceil(below), count, levels)
    tails = np.minimum(too_few, stats.binom.sf(np.floor(below) - 1, count, levels))
    share, worst = metrics["observed"][tails.argmin()], levels[tails.argmin()]
    side = "below" if share > worst else "at or below"
    fault = f"{share:.1%} of the targets lie {side} the {worst:g} quantile."
    crossed = (np.diff([quantiles[level] for level in levels], axis=0) < 0).any(0).sum()
    note = f"The quantiles cross in {crossed:,} of {count:,} rows, and were judged as they are."
    p_value = min(1, 2 * len(levels) * tails.min())
    evidence: dict[PlotKind, tuple] = {"quantiles": (quantiles, y)}
    test = "exact binomial test of each quantile"
    return TestOutcome(test, p_value, [fault], metrics, evidence, (note,) * bool(crossed))


def _test_intervals(y: Any, lower: Any, upper: Any, promised: float) -> TestOutcome:
    metrics = intervals.interval_coverage(lower, upper, y, level=promised)
    p_value = float(intervals.coverage_test(lower, upper, y, level=promised)["p_value"])
    fault = f"The intervals hold {metrics['picp']:.1%} of the targets, and promise {promised:.1%}."
    crossed = int(np.count_nonzero(lower > upper))
    notes = (intervals.crossing_note(crossed, len(y)),) * bool(crossed)
    test = "exact binomial test of too little coverage"
    evidence: dict[PlotKind, tuple] = {"interval": (float(metrics["picp"]), promised, len(y))}
    return TestOutcome(test, p_value, [fault], metrics, evidence, notes)


def _test_classes(given: Predictions, level: float, seed: int) -> TestOutcome:
    """Test probabilities or logits, [N] or [N, C], against the labels."""
    values, labels, logits = given.values, given.y, given.form == "logits"
    whole = given.whole or ClassRows(values, labels)
    options: dict[str, Any] = {"logits": logits, "sample_weight": whole.weights}
    log_loss = scores.log_loss(*whole[:2], **options)
    mistaken_for_logits = logits and look_like_probabilities(values)
    values, labels = np.asarray(values, float, order="F"), np.asarray(labels).astype(int)
    if logits:
        table = values if values.ndim == 2 else np.stack([np.zeros_like(values), values], 1)
        probs, slack, step = special.softmax(table, axis=1), None, 0.0
        values = probs if values.ndim == 2 else probs[:, 1]
    else:
        probs, slack, step = unrounded(values)
    random = np.random.default_rng(inputs.seed_words(seed))
    p_value, (worst, *others) = probability_test(probs, labels, random, level=level, slack=slack)

    floor = classification.ece_noise_floor(*whole[:2], seed=seed, **options)
    metrics = {
        "ece": floor["ece"],
        "expected_ece": floor["expected_ece"],
        "brier_score": scores.brier_score(*whole[:2], **options),
        "log_loss": log_loss,
    }
    # The diagnosis names the worst departure, and the worst significant one of each other kind.
    shown: dict[str, Departure] = {}
    for departure in [worst, *(other for other in others if other.p_bound <= level)]:
        shown.setdefault(departure.kind, departure)
    evidence: dict[PlotKind, tuple] = {}
    of_class = (shown.get("frequency") or shown.get("slope")) if values.ndim == 2 else None
    if of_class is None or shown.keys() - {"frequency", "slope"}:
        evidence["classes"] = (values, labels)
    if of_class is not None:
        number, name = of_class.label, _class_name(of_class, given.names)
        evidence["one_class"] = (values[:, number], labels == number, name)
    note = (
        f"The probabilities come in steps of {step:.2g}. They were taken to be rounded, so errors "
        "of less than half a step near 0 and 1 were allowed."
    )
    faults = [_described(departure, floor, given.names) for departure in shown.values()]
    notes = [note] if step >= _NOTED_STEP else []
    if mistaken_for_logits:
        faults, notes = [_NOT_LOGITS, *faults], [*notes, _NOT_LOGITS]
    test = "test of every class and the log score"
    return TestOutcome(test, p_value, faults, metrics, evidence, tuple(notes))


def _class_name(departure: Departure, names: tuple[Any, ...] | None) -> str:
    return f"{names[departure.label] if names else departure.label}"


def _described(
    departure: Departure, floor: classification.NoiseFloor, names: tuple[Any, ...] | None
) -> str:
    kind, _, column, observed, expected, _ = departure
    label = _class_name(departure, names)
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
