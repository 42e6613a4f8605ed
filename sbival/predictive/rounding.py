"""Probabilities that were printed to few digits, or computed in half precision."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Real

HALF_PRECISION_ERROR = 2**-7
"""How far from 1 a row's sum may always be. A softmax in bfloat16 rounds twice, by up to 2^-8."""
_MOST_DECIMALS = 6  # Finer rounding cannot be told from the error of float32.
_COARSEST_STEP = 0.1  # Values that lie further apart are taken to be chosen, and not rounded.
_FEWEST_TENTHS = 6
"""With fewer distinct values, whole tenths were more likely chosen than left by rounding."""
_PARSING_ERROR = 1e-7  # A decimal moves by less than this when it is stored in float32.
_ROWS_FOR_A_LOOK = 2**15  # If so many rows show no rounding, the others are not searched for it.
_CROWDING = 0.4
"""Rounding biases p by at most this times (step / 2)^2 / p. Under the density 1 / p it is 0.35."""


class Unrounded(NamedTuple):
    """Probabilities that are within `slack` of those before rounding, and the step of rounding."""

    probs: Float[np.ndarray, "N C"]
    slack: Float[np.ndarray, "N C"] | None
    step: float


def row_sum_error(probs: Real[np.ndarray, "N C"]) -> float:
    """How far from 1 rounding can have moved the sum of a row."""
    # From 0.1 up, a number of significant digits is also a number of decimals.
    large = probs[probs >= min(0.1, probs.max())].astype(float)
    fewest = 1 if len(np.unique(probs)) >= _FEWEST_TENTHS else 2
    for decimals in range(fewest, _MOST_DECIMALS + 1):
        if (abs(large - large.round(decimals)) <= _PARSING_ERROR).all():
            error = probs.shape[1] * (10.0**-decimals / 2 + _PARSING_ERROR)
            return max(error, HALF_PRECISION_ERROR)
    return HALF_PRECISION_ERROR


def unrounded(given: Float[np.ndarray, "N *C"]) -> Unrounded:
    """Give every class's probability, with room for the bias that rounding leaves.

    Rounding errors cancel over rows, except near 0 and 1, where probabilities crowd to one side of
    a step. So a 0 stands for anything up to half a step, and the slack shrinks away from the ends.
    """
    first = _half_steps(given[:_ROWS_FOR_A_LOOK])
    if len(given) > _ROWS_FOR_A_LOOK and 0 < min(first) <= max(first) <= _PARSING_ERROR:
        # Steps as fine as those of float32 hide nothing, and allowing for them takes long.
        table = np.asfortranarray(given) if given.ndim == 2 else np.array([1 - given, given]).T
        return Unrounded(table / table.sum(1, keepdims=True), None, 2 * max(first))
    low, high = first if len(given) <= _ROWS_FOR_A_LOOK else _half_steps(given)
    half, distance = np.where(given > 0.5, high, low), np.minimum(given, 1 - given)
    slack = np.divide(_CROWDING * half**2, distance, out=half.copy(), where=distance > 0)
    if given.ndim == 1:
        probs, slack = np.stack([1 - given, given], 1), np.stack([slack, slack], 1)
    else:
        zeros, sums = (given == 0).sum(1, keepdims=True), given.sum(1, keepdims=True)
        # The zeros of a row can stand only for the probability that its other classes leave over.
        # Normalising would take that away, so rows with zeros keep their sums.
        room = 1 - sums + (half * (given > 0)).sum(1, keepdims=True)
        slack = np.where(given == 0, (room / zeros.clip(1)).clip(0, low), slack)
        probs = given / np.where(zeros, 1, sums)
    slack = np.where((probs == 0) | (probs == 1), slack / 2, slack)
    return Unrounded(probs + slack * (probs == 0) - slack * (probs == 1), slack, 2 * max(low, high))


def _half_steps(given: np.ndarray) -> tuple[float, float]:
    """Half the step of rounding below 0.5, and half of that above."""
    distinct = np.unique(given)
    low = _smallest_step(np.append(0, distinct[(distinct > 0) & (distinct <= 0.5)]))
    return low / 2, _smallest_step(np.append(distinct[(distinct >= 0.5) & (distinct < 1)], 1)) / 2


def _smallest_step(ordered: Float[np.ndarray, " n"]) -> float:
    """The step of rounding, taken as the least gap between the values; 0 if that is too wide."""
    step = np.diff(ordered).min(initial=1)
    return float(step) if step <= _COARSEST_STEP + _PARSING_ERROR else 0.0
