"""The bias that changes with the data: the part of the errors that a regression predicts.

Whatever is predicted is really there, and more may be, so this bounds that bias only from below.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.stats.errors.design import Design, orthonormal

_ROWS_PER_TERM, _MOST_WAVES, _OWN_WAVES = 5, 64, 5
FEWEST_SIMULATIONS = 20
_WORTH_A_LOOK = 0.2
"""With a larger p-value a regression shows nothing, whatever the errors' variances are."""
_LEAST_TRUE_SHARE = 0.25
"""At least this share of the errors' variance is taken to be real, and not Monte Carlo error."""


class Varying(NamedTuple):
    """For M regressions and Q quantities, a noncentral chi-square statistic of the fitted values.

    Attributes:
        statistic: Without such a bias, its mean is `freedom`.
        freedom: Its degrees of freedom.
        unit: The squared bias, in posterior variances, that one unit of it stands for.
        relative_error: How much the bias differs by chance between runs of this length.
    """

    statistic: Float[np.ndarray, "M Q"]
    freedom: Float[np.ndarray, "M Q"]
    unit: Float[np.ndarray, "M Q"]
    relative_error: Float[np.ndarray, "M Q"]

    def _each(self) -> Float[np.ndarray, "M Q"]:
        return np.sqrt((self.statistic - self.freedom).clip(0) * self.unit)

    def _bound(self, chance: float, side: int) -> Float[np.ndarray, "M Q"]:
        """Each regression's lower bound, or with a `side` of 1 its upper; 0 unless it is shown."""
        chance = min(0.25, chance / max(1, len(self.unit)))
        shown = special.chdtrc(self.freedom, self.statistic) < chance
        statistic, freedom, unit, relative_error = (part[shown] for part in self)
        z, size, bounds = -special.ndtri(chance), self._each()[shown], np.zeros(shown.shape)
        # The root of such a chi-square is close to normal, with a variance from a half to 1.
        variance = 1 - freedom / (2 * statistic)
        root = (np.sqrt(statistic) + side * z * np.sqrt(variance)).clip(0)
        gap = size - np.sqrt(unit * (root**2 - freedom + variance).clip(0))
        bounds[shown] = size + side * np.hypot(gap, z * relative_error * size)
        return bounds.clip(0)

    def at_least(self, chance: float) -> Float[np.ndarray, " Q"]:
        """A lower bound on the root mean square of the bias, which errs with this chance."""
        return self._bound(chance, -1).max(0, initial=0)

    def seen(self, chance: float) -> Float[np.ndarray, "2 Q"]:
        """The size of the part that is predicted, and its upper bound; 0 if none is shown."""
        upper = self._bound(chance, 1)
        return np.array([self._each() * (upper > 0), upper]).max(1, initial=0)


def measure_varying(
    errors: Float[np.ndarray, "N Q"],
    noise: Float[np.ndarray, " Q"],
    own: Float[np.ndarray, "N D"],
    groups: list[Float[np.ndarray, "N _P"]],
) -> Varying:
    """Regress the errors, whose Monte Carlo variance is `noise`, on the groups of predictors.

    The first D quantities are also regressed on their `own` estimates alone.
    """
    parts = []
    if len(errors) >= FEWEST_SIMULATIONS:
        errors = np.nan_to_num(errors - errors.mean(0))
        parts = [_regressed(*pair, noise) for pair in _regressions(errors, own, groups)]
    return Varying(*np.reshape(parts, (len(parts), 4, errors.shape[1])).swapaxes(0, 1))


def _regressions(
    errors: Float[np.ndarray, "N Q"], own: Float[np.ndarray, "N D"], groups: list[np.ndarray]
) -> Iterator[tuple[Float[np.ndarray, "N B"], Float[np.ndarray, "N Q"]]]:
    """Each basis, with the errors in the order of its rows. Few terms see a plain bias best."""
    (total, size), most = own.shape, len(errors) // _ROWS_PER_TERM
    by_estimate, place = np.zeros_like(errors), (np.arange(total)[:, None] + 0.5) / total
    by_estimate[:, :size] = np.take_along_axis(errors[:, :size], own.argsort(0, "stable"), 0)
    curve = np.cos(np.pi * place * np.arange(1, min(most, 1 + _OWN_WAVES)))
    yield orthonormal(special.ndtri(place)), by_estimate
    yield orthonormal(np.hstack([special.ndtri(place), curve])), by_estimate
    design = Design.of(groups, _MOST_WAVES)
    if (lines := design.lines(groups)).size:
        yield orthonormal(lines[:, :most]), errors
        yield orthonormal(np.hstack([lines, design.waves(lines)])[:, :most]), errors


@np.errstate(all="ignore")
def _regressed(
    basis: Float[np.ndarray, "N B"], errors: Float[np.ndarray, "N Q"], noise: np.ndarray
) -> Float[np.ndarray, "4 Q"]:
    """The fields of `Varying`, for errors whose variance may differ between the simulations."""
    (total, size), leverage = basis.shape, (basis**2).sum(1)
    products = basis.T @ errors
    fitted, explained = basis @ products, (products**2).sum(0)
    squares = (errors - fitted) ** 2 / (1 - leverage - 1 / total).clip(0.05)[:, None]
    # A few simulations of high leverage would fit their own errors, and so hide their variance.
    expected = np.maximum(leverage @ squares, leverage**2 @ errors**2).clip(1e-300)
    freedom = np.full(len(expected), float(size))
    for q in np.flatnonzero(special.chdtrc(size, explained / expected * size) < _WORTH_A_LOOK):
        covariance = (basis.T * squares[:, q]) @ basis
        freedom[q] = np.nan_to_num(np.trace(covariance) ** 2 / (covariance**2).sum(), nan=1)
    scale, variance = expected / freedom, squares.mean(0)
    true_variance = np.maximum(variance - noise, _LEAST_TRUE_SHARE * variance).clip(1e-300)
    unevenness = sum(x.var(0) / x.mean(0) ** 2 for x in (fitted**2, squares))
    relative_error = np.nan_to_num(np.sqrt(unevenness / total) / 2)
    return np.array([explained / scale, freedom, scale / total / true_variance, relative_error])
