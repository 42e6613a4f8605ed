"""Warn when probabilities were passed where logits were declared."""

import numpy as np
from jaxtyping import Array, Real

from sbival.core import inputs

PROBABILITIES_WARNING = (
    "These logits look like probabilities, and as logits they stand for other predictions. Give "
    "them as probabilities or, where logits are needed, pass np.log(p) for [N, C] and "
    "np.log(p / (1 - p)) for [N]."
)
_FEWEST_ROWS = 8  # Fewer rows get no warning, since a few real logits may all lie from 0 to 1.
_FIRST_ROWS = 64  # Real logits nearly always leave 0 to 1 this early, which saves a full pass.
_ROW_SUM_ERROR = 0.02  # A row of rounded probabilities may have a sum this far from 1.


class ProbabilitiesAsLogitsWarning(UserWarning):
    """Values that were declared to be logits look like probabilities."""


def look_like_probabilities(scores: Real[np.ndarray, "N *C"]) -> bool:
    """Whether all scores lie from 0 to 1 and, for [N, C], each row sums to 1."""
    for rows in (scores[:_FIRST_ROWS], scores):
        if rows.min() < 0 or rows.max() > 1:
            return False
    if scores.ndim == 1:
        return len(scores) >= _FEWEST_ROWS and bool(scores.any())
    return bool((abs(scores.sum(1, dtype=float) - 1) <= _ROW_SUM_ERROR).all())


def warn_if_probabilities(scores: Real[Array | np.ndarray, "N *C"]) -> None:
    """Warn if these logits look like probabilities. Under `jit` their values are unknown."""
    if not inputs.is_traced(scores) and look_like_probabilities(np.asarray(scores)):
        inputs.warn(ProbabilitiesAsLogitsWarning(PROBABILITIES_WARNING))
