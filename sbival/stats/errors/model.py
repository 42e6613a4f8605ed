"""All that is known of the errors' sizes, as one object."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.stats.errors.moments import Halves, standardise
from sbival.stats.errors.sizes import ByQuantity, Sizes, measure_sizes
from sbival.stats.errors.varying import Varying, measure_varying

_NUM_BOUNDS = 5
"""Each quantity has two bounds on its bias, two on its spread, and one on its varying bias."""
_MOST_REGRESSED = 8192
"""These many simulations show a varying bias of 0.05 sd."""
_PLAINLY_VARYING = 0.01
_Z_VALUES = np.r_[np.linspace(0.01, 8, 33), np.geomspace(9, 37, 8)]
"""A p-value is found by trying the bounds of these strengths."""


class Bounds(NamedTuple):
    """Estimates, each before its lower and its upper bound. The sd is the true posterior's.

    Attributes:
        bias: How far the draws lie above the posterior, on average over the data.
        spread: The draws' sd over the posterior's.
        varying: The root mean square of the bias that changes with the data, as far as it is seen.
            All three are 0 if none is shown. The upper bound leaves out what cannot be predicted.
    """

    bias: Float[np.ndarray, "3 Q"]
    spread: Float[np.ndarray, "3 Q"]
    varying: Float[np.ndarray, "3 Q"]


class ErrorModel:
    """The errors of Q quantities in N simulations, of which the first D are parameters.

    The bounds of the first `num_judged` quantities hold together. `features` describe the data,
    and `retained` is as in `Sizes`.
    """

    def __init__(
        self,
        halves: Halves,
        num_draws: int,
        truth: Float[np.ndarray, "N D"],
        features: Float[np.ndarray, "N F"] | None,
        num_judged: int,
        retained: ByQuantity | None = None,
    ) -> None:
        self._halves, self._num_draws, self.num_judged = halves, num_draws, num_judged
        self._truth, self._features = truth, features
        self._errors = standardise(halves, num_draws)
        self._retained = np.ones(halves.gap.shape[-1]) if retained is None else retained
        self.sizes = measure_sizes(self._errors)._replace(retained=self._retained)

    def among(self, rows: np.ndarray, columns: np.ndarray | list[int]) -> Sizes:
        """The sizes in some of the simulations. Rows that the model does not hold are left out."""
        held = rows[rows < len(self._truth)]
        halves = self._halves.take(held if len(held) else np.s_[:], np.asarray(columns))
        sizes = measure_sizes(standardise(halves, self._num_draws))
        return sizes._replace(retained=self._retained[columns])

    @np.errstate(all="ignore")
    def each(self, count: int) -> Float[np.ndarray, "count Q"]:
        """The error of the first simulations, in the sd of their draws."""
        error, sd = self._errors.error[:count], self._errors.sd[:count]
        return error.mean(1) / np.sqrt((sd**2).mean((0, 1)))

    @functools.cached_property
    @np.errstate(all="ignore")
    def varying(self) -> Varying:
        """One half of each fit gives the predictors, so they share no noise with the errors."""
        judged, size = np.s_[:_MOST_REGRESSED, 1, : self.num_judged], self._truth.shape[1]
        error, sd, noise = (part[judged] for part in self._errors[:3])
        # A bias that is the same number of sd throughout must not count as one that varies.
        residuals = error - np.nan_to_num(error.mean(0) / sd.mean(0)) * sd
        gap, width = (part[:_MOST_REGRESSED, 0, :size].astype(float) for part in self._halves)
        centre = np.nan_to_num(self._truth[:_MOST_REGRESSED] + gap)
        groups = [centre, np.log(np.nan_to_num(width).clip(1e-300))]
        if not self._errors.has_halves:
            centre, groups = centre[:, :0], [centre[:, :0]]
        groups += [] if self._features is None else [self._features[:_MOST_REGRESSED]]
        return measure_varying(residuals, noise.mean(0), centre, groups[::-1])

    def _chance(self, level: np.ndarray | float) -> np.ndarray | float:
        return level / (_NUM_BOUNDS * max(1, self.num_judged))

    def bounds(self, level: float) -> Bounds:
        """Bounds of which any one errs with at most this chance in all."""
        chance, sizes = float(self._chance(level)), self.sizes
        varying = np.zeros((3, len(sizes.offset)))
        varying[[0, 2], : self.num_judged] = self.varying.seen(chance)
        varying[1, : self.num_judged] = self.varying.at_least(chance)
        # A varying bias scatters the errors, so the posterior is narrower than they are. Without
        # that correction the sizes are those of the calibration, and the bounds hold for both.
        best, _, most = np.hypot(1, varying)
        bias, spread = sizes.bounds(chance)
        if self._num_draws == 1:  # One draw shows no width.
            sizes, spread = sizes._replace(unit=np.nan * sizes.unit), np.outer([0, np.inf], most)
        outwards = np.where(np.sign(bias) == [[-1], [1]], most, 1)
        return Bounds(
            np.vstack([sizes.bias * best, bias * outwards]),
            np.vstack([sizes.spread * best, spread[0], spread[1] * most]),
            varying / np.sqrt(self._retained),
        )

    def p_values_beyond(self, bias: float, spread: float) -> dict[str, ByQuantity]:
        """Test that the judged quantities are within this tolerance. Each p-value is its own."""
        # A varying bias makes the draws look narrow, which must not be held against their width.
        stretch = np.ones((2, 2, 1, self.num_judged))
        stretch[1, 1] = np.hypot(1, self.varying.seen(_PLAINLY_VARYING)[1])
        of_bias, of_spread = p_values_beyond(
            lambda chances: stretch * self.sizes.bounds(chances)[..., : self.num_judged],
            bias,
            spread,
        )
        varying = np.array([self.varying.at_least(chance) for chance in special.ndtr(-_Z_VALUES)])
        varying /= np.sqrt(self._retained[: self.num_judged])
        return {"bias": of_bias, "spread": of_spread, "data": _p_values(varying - bias)}


def p_values_beyond(
    bounds: Callable[[np.ndarray], np.ndarray], bias: float, spread: float
) -> tuple[ByQuantity, ByQuantity]:
    """That each bias, and each spread, is within a tolerance. `bounds` is like `Sizes.bounds`."""
    (low, high), (narrowest, widest) = bounds(special.ndtr(-_Z_VALUES)[:, None])
    of_spread = np.maximum(narrowest - 1 - spread, 1 - spread - widest)
    return _p_values(np.maximum(low, -high) - bias), _p_values(of_spread)


@np.errstate(all="ignore")
def _p_values(excess: Float[np.ndarray, "strengths Q"]) -> ByQuantity:
    """Twice the chance of the bounds whose excess over the tolerance just reaches 0."""
    count = np.logical_and.accumulate(excess > 0).sum(0)
    before, after = (count - 1).clip(0), count.clip(max=len(excess) - 1)
    above, below = (np.take_along_axis(excess, place[None], 0)[0] for place in (before, after))
    share = np.nan_to_num(above / (above - below), posinf=0, neginf=0).clip(0, 1) * (below < 0)
    z = _Z_VALUES[before] + share * (_Z_VALUES[after] - _Z_VALUES[before])
    return np.where(count > 0, 2 * special.ndtr(-z), 1)
