"""One verdict on a set of predictions. Rows are taken to be independent."""

import dataclasses
import math
import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special, stats

from sbival.core import formatting, inputs
from sbival.core.environment import versions
from sbival.core.types import Verdict
from sbival.predictive import intervals, pit, regression, scores
from sbival.predictive.class_verdict import judge_classes
from sbival.predictive.logits import PROBABILITIES_WARNING, look_like_probabilities
from sbival.predictive.report import calibration_metrics_report

Form = Literal["samples", "quantiles", "gaussian", "interval", "probabilities", "logits"]
FORMAT_VERSION = 1
_FEWEST_ROWS = 20
_FAULT_THRESHOLD = 3
"""The diagnosis names a bias or a wrong width only if it exceeds this many standard errors."""
_NOT_LOGITS = (
    "The logits look like probabilities. If they are, call their column p, or p_0, p_1..., as with "
    "--columns p=logit: read as logits, even calibrated ones fail."
)


class Predictions(NamedTuple):
    """The targets `y`, and predictions of them. `form` says what `values` holds."""

    form: Form
    y: Float[np.ndarray, " N"]
    values: Any
    notes: tuple[str, ...] = ()


class _TestResult(NamedTuple):
    test: str
    p_value: float
    faults: list[str]
    metrics: Mapping[str, Any]
    evidence: Mapping[str, tuple]
    notes: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class PredictiveReport:
    """The verdict on a set of predictions. Fields that `Report` also has mean the same here.

    `evidence` maps the name of the plot that shows the test to that plot's arguments.
    """

    verdict: Verdict
    reason: str
    p_value: float
    level: float
    num_rows: int
    form: Form
    test: str
    diagnosis: tuple[str, ...]
    metrics: Mapping[str, float]
    notes: tuple[str, ...]
    settings: Mapping[str, Any]
    evidence: Mapping[str, tuple]

    @property
    def heading(self) -> str:
        """One line with the p-value, the level, the number of rows and the name of the test."""
        p_value = formatting.p_statement(self.p_value)
        return f"{p_value} at level {self.level:g}; {self.num_rows:,} rows; {self.test}"

    @property
    def metric_rows(self) -> list[list[str]]:
        """The metrics as rows of a table, the header first."""
        return [["metric", "value"], *([name, f"{x:.4g}"] for name, x in self.metrics.items())]

    def to_dict(self) -> dict[str, Any]:
        """Return every field but `evidence`, as values that `json.dump` accepts."""
        fields = {name: value for name, value in vars(self).items() if name != "evidence"}
        return formatting.json_values({"format_version": FORMAT_VERSION} | fields)

    def __repr__(self) -> str:
        parts = [
            f"{formatting.verdict_line(self.verdict, self.reason)}\n{self.heading}",
            formatting.section("What is wrong", self.diagnosis),
            formatting.table(self.metric_rows),
            formatting.section("Notes", self.notes),
        ]
        return "\n\n".join(filter(None, parts))


def judge_predictions(given: Predictions, *, level: float, seed: int) -> PredictiveReport:
    """Test calibration in the way that suits the form of the predictions."""
    level, (form, y, _, notes) = inputs.fraction("level", level), given
    with warnings.catch_warnings():
        # The report has notes about these, so the warnings would only repeat them.
        warnings.filterwarnings("ignore", PROBABILITIES_WARNING.split(",")[0])
        warnings.filterwarnings("ignore", intervals.CROSSING_WARNING)
        result = _test(given, level, seed)
    verdict: Verdict = "pass"
    reason = "no miscalibration was found."
    if result.p_value <= level:
        verdict, reason = "fail", "the predictions are not calibrated."
    elif len(y) < _FEWEST_ROWS:
        verdict, reason = "inconclusive", f"fewer than {_FEWEST_ROWS} rows can show little."
    limits = "Rows were taken to be independent. Calibrated predictions may still be too vague."
    return PredictiveReport(
        verdict=verdict,
        reason=reason,
        p_value=float(result.p_value),
        level=level,
        num_rows=len(y),
        form=form,
        test=result.test,
        diagnosis=tuple(result.faults or ["The cause is unclear."]) if verdict == "fail" else (),
        metrics={name: float(x) for name, x in result.metrics.items() if np.ndim(x) == 0},
        notes=(*notes, *result.notes, limits),
        settings={"seed": seed, "level": level, "versions": dict(versions())},
        evidence=result.evidence,
    )


def _test(given: Predictions, level: float, seed: int) -> _TestResult:
    form, y, values, _ = given
    if form == "samples":
        metrics = calibration_metrics_report(values, y, key=seed)
        return _test_pit(pit.pit_values(values, y, key=seed), metrics)
    if form == "gaussian":
        return _test_gaussians(y, *values)
    if form == "quantiles":
        return _test_quantiles(values, y)
    if form == "interval":
        return _test_intervals(y, *values)
    return _test_classes(values, y, form == "logits", level, seed)


def _test_pit(values: Any, metrics: Mapping[str, Any]) -> _TestResult:
    z = special.ndtri(np.clip(values, 1e-6, 1 - 1e-6))
    faults = []
    if abs(z.mean()) * math.sqrt(len(z)) > _FAULT_THRESHOLD * max(1, z.std()):
        side = "low" if z.mean() > 0 else "high"
        faults.append(f"The predictions are too {side}, by {abs(z.mean()):.2g} of their sd.")
    if abs(z.std() - 1) * math.sqrt(2 * len(z)) > _FAULT_THRESHOLD:
        width = "narrow" if z.std() > 1 else "wide"
        faults.append(f"They are too {width}: errors scatter {z.std():.2g} times as far as stated.")
    shown = {name: x for name, x in metrics.items() if name not in ("count", "pit_p_value")}
    p_value = float(pit.pit_uniformity_pvalue(values))
    return _TestResult("exact ECDF test of the PIT", p_value, faults, shown, {"pit": (values,)})


def _test_gaussians(y: Any, mean: Any, sd: Any) -> _TestResult:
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


def _test_quantiles(quantiles: Mapping[float, Any], y: Any) -> _TestResult:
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
    evidence = {"quantiles": (quantiles, y)}
    test = "exact binomial test of each quantile"
    return _TestResult(test, p_value, [fault], metrics, evidence, (note,) * bool(crossed))


def _test_intervals(y: Any, lower: Any, upper: Any, promised: float) -> _TestResult:
    metrics = intervals.interval_coverage(lower, upper, y, level=promised)
    p_value = float(intervals.coverage_test(lower, upper, y, level=promised)["p_value"])
    fault = f"The intervals hold {metrics['picp']:.1%} of the targets, and promise {promised:.1%}."
    crossed = int(np.count_nonzero(lower > upper))
    notes = (intervals.crossing_note(crossed, len(y)),) * bool(crossed)
    test = "exact binomial test of too little coverage"
    return _TestResult(test, p_value, [fault], metrics, {}, notes)


def _test_classes(values: Any, labels: Any, logits: bool, level: float, seed: int) -> _TestResult:
    p_value, faults, metrics, diagram, notes = judge_classes(
        values, labels, logits=logits, level=level, seed=seed
    )
    if logits and look_like_probabilities(values):
        faults, notes = [_NOT_LOGITS, *faults], (*notes, _NOT_LOGITS)
    test = "test of every class and the log score"
    return _TestResult(test, p_value, faults, metrics, {"classes": diagram}, notes)
