"""The verdict that `sbival predictive` gives on a table of predictions."""

import numpy as np

from sbival.core import inputs
from sbival.core.environment import versions
from sbival.core.types import Verdict
from sbival.predictive.verdict import Predictions, calibration_test
from sbival.results.predictive import PredictiveReport

_FEWEST_ROWS = 20
"""With fewer rows the tests miss even large faults, so a pass would mislead."""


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
