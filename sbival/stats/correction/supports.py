"""The prior's support and constraints, as the truths show them.

To take a constraint that is there only by chance for a real one costs little: a parameter stays as
it is, or a rare draw does.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

_MOST_ROWS = 4096
_MOST_TIES = 0.05
"""A parameter is discrete, wholly or in part, if a larger share of its truths repeats another."""
_ROUNDING, _INVOLVED = 1e-9, 1e-6
"""A combination of columns with less variance than the first is a constraint, and a column with
a squared weight above the second is part of it."""
_DENSE_EDGE = 3.5
"""At a hard edge, the outermost truths lie at most this many times as far apart as central ones."""
_MOST_PAIRED = 32
_CROSSINGS = 12
"""A wall is real if this many more truths would lie beyond it if the pair were independent."""


class Support(NamedTuple):
    """Where the M parameters that may be moved can go, among D.

    Attributes:
        moved: Their columns. The others are discrete or constant, or obey an equation.
        least: The least truth of each, and `greatest` the greatest.
        low: The lower end of its range, or -inf if it has none; `high` is the upper.
        is_hard: Whether the prior has mass right up to the lower end, and to the upper.
        walls: The largest value of each of `_combinations`, or inf if that has no bound.
    """

    moved: Int[np.ndarray, " M"]
    least: Float[np.ndarray, " M"]
    greatest: Float[np.ndarray, " M"]
    low: Float[np.ndarray, " M"]
    high: Float[np.ndarray, " M"]
    is_hard: Bool[np.ndarray, "2 M"]
    walls: Float[np.ndarray, " W"]

    def _reflected(self, values: np.ndarray, least: np.ndarray, greatest: np.ndarray) -> np.ndarray:
        values = np.where(values < least, 2 * least - values, values)
        return np.where(values > greatest, 2 * greatest - values, values).clip(least, greatest)

    @np.errstate(all="ignore")
    def unbounded(self, values: Float[np.ndarray, "*B M"]) -> Float[np.ndarray, "*B M"]:
        """As a probit between two ends, and a log beside one. A leaked draw is mirrored."""
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        values = self._reflected(values, self.low, self.high)
        # A draw right at an end would otherwise be infinitely far from all the others.
        above = (values - self.low).clip((self.least - self.low) / 100)
        below = (self.high - values).clip((self.high - self.greatest) / 100)
        between = special.ndtri(above / (above + below))
        beside = np.where(has_low, np.log(above), np.where(has_high, -np.log(below), values))
        return np.where(has_low & has_high, between, beside)

    @np.errstate(all="ignore")
    def bounded(
        self, free: Float[np.ndarray, "B S M"], given: Float[np.ndarray, "B S M"]
    ) -> Float[np.ndarray, "B S M"]:
        """The inverse, for corrections of the `given` draws. None goes where nothing has been."""
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        between = self.low + (self.high - self.low) * special.ndtr(free)
        beside = np.where(has_low, self.low + np.exp(free), self.high - np.exp(-free))
        values = np.where(has_low & has_high, between, np.where(has_low | has_high, beside, free))
        lowest, highest = given.min(1, keepdims=True), given.max(1, keepdims=True)
        goes_below = ~self.is_hard[0] & (lowest > self.low) & (lowest < self.least)
        goes_above = ~self.is_hard[1] & (highest < self.high) & (highest > self.greatest)
        ends = (
            np.where(goes_below, lowest, self.least),
            np.where(goes_above, highest, self.greatest),
        )
        values = self._reflected(np.nan_to_num(values), *ends)
        if np.isinf(self.walls).all():
            return values
        is_beyond = [(_combinations(fit) > self.walls).any(1, keepdims=True) for fit in values]
        return np.where(is_beyond, self._reflected(given, *ends), values)


def _combinations(values: Float[np.ndarray, "n M"]) -> Float[np.ndarray, "n W"]:
    """Sums, differences and radii of pairs, and the sum of all, each with both signs."""
    first, second = np.triu_indices(min(values.shape[1], _MOST_PAIRED), 1)
    # Among more parameters, only neighbours are compared, as those of an ordered vector are.
    steps = np.diff(values[:, _MOST_PAIRED - 1 :])
    a, b = values[:, first], values[:, second]
    found = np.hstack([a + b, a - b, np.hypot(a, b), steps, values.sum(1, keepdims=True)])
    return np.hstack([found, -found])


def _obeys_equation(columns: Float[np.ndarray, "n C"]) -> Bool[np.ndarray, " C"]:
    """The columns that are linear functions of others. Too few rows cannot show that."""
    if not 0 < columns.shape[1] < len(columns) - 1:
        return np.zeros(columns.shape[1], bool)
    scaled = columns - columns.mean(0)
    scaled /= np.linalg.norm(scaled, axis=0).clip(1e-300)
    variances, axes = np.linalg.eigh(scaled.T @ scaled)
    return (axes[:, variances < _ROUNDING] ** 2).sum(1) > _INVOLVED


def _is_free(truth: Float[np.ndarray, "N D"], rows: list[np.ndarray]) -> Bool[np.ndarray, " D"]:
    """`rows` has the columns along each last axis, whose sum a simplex or a unit vector fixes."""
    ties = (np.diff(np.sort(truth, axis=0), axis=0) == 0).mean(0)
    is_free = (ties <= _MOST_TIES) & (truth != np.rint(truth)).any(0)
    varies = np.flatnonzero(ties < 1)
    # A monotone function of another parameter, such as its log, has the same ranks.
    for form in (truth, truth**2, truth.argsort(0).argsort(0).astype(float)):
        is_free[varies[_obeys_equation(form[:, varies])]] = False
    for row in rows:
        for form in (truth[:, row], truth[:, row] ** 2):
            is_free[row] &= form.sum(1).var() > _ROUNDING * form.var(0).sum()
    return is_free


def find_support(truth: Float[np.ndarray, "N D"], rows: list[np.ndarray]) -> Support:
    """Read the support off the truths. `rows` has the columns along each array's last axis."""
    moved = np.flatnonzero(_is_free(truth[:_MOST_ROWS], rows))
    ordered, total = np.sort(truth[:, moved], axis=0), len(truth)
    least, greatest, outer = ordered[0], ordered[-1], max(8, total // 50)
    usual = _DENSE_EDGE * (ordered[-1 - total // 4] - ordered[total // 4]) * outer / total
    is_hard = np.array([ordered[outer] - least, greatest - ordered[-1 - outer]]) <= usual
    margin = (greatest - least) / total
    is_share = (least > 0) & (greatest < 1) & (greatest > 0.5)
    low = np.where(is_hard[0], least - margin, np.where(least > 0, 0, -np.inf))
    high = np.where(is_share, 1, np.where(greatest < 0, 0, np.inf))
    high = np.where(is_hard[1], greatest + margin, high)

    values = truth[:_MOST_ROWS, moved]
    walls = _combinations(truth[:, moved]).max(0) if len(moved) else np.zeros(0)
    independent = np.random.default_rng(0).permuted(values, axis=0)
    crossings = (_combinations(independent) > walls).sum(0) if len(moved) else walls
    return Support(
        moved, least, greatest, low, high, is_hard, np.where(crossings >= _CROSSINGS, walls, np.inf)
    )
