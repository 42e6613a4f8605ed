"""Each quantity's bias and spread, with bounds that hold for a posterior of any shape."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.stats.errors.moments import Errors

ByQuantity = Float[np.ndarray, " Q"]
_DOUBT = 0.3
"""A half's sd falls short by a share that depends on the posterior's shape, which may differ
between the fits. This much of the correction for it is counted as error."""


class Sizes(NamedTuple):
    """The errors of Q quantities over all the data, and what their bounds are made from.

    Attributes:
        offset: The mean error, in the draws' sd.
        variance: That of the errors, over the draws' variance. It is 1 for a right posterior.
        unit: 1, or 0 if the draws never differ. The first two are then in the quantity's units.
        offset_error: The standard error of `offset`.
        variance_error: The standard error of `variance`.
        correlation: That of those two estimates, which a skewed posterior brings.
        doubt: The share by which `offset` squared may be off, whatever the number of simulations.
        skew: A bound on the skew of the errors.
        total: The number of simulations.
        retained: The share of the posterior's variance that a proposal has left. It hides a part
            of every error, which `bias`, `spread` and `bounds` put back as for a Gaussian.
    """

    offset: ByQuantity
    variance: ByQuantity
    unit: ByQuantity
    offset_error: ByQuantity
    variance_error: ByQuantity
    correlation: ByQuantity
    doubt: ByQuantity
    skew: ByQuantity
    total: int
    retained: ByQuantity | float = 1.0

    def _whole_spread(self, seen: np.ndarray) -> np.ndarray:
        """The proposal adds the same precision to the draws and to the true posterior."""
        if np.all(self.retained == 1):
            return seen
        # The floor keeps an estimate above 0, and takes over only where the formula breaks down.
        squares = np.fmax(
            1 + (seen**2 - 1) / self.retained, seen ** (2 / self.retained) / 10 * (seen < 1)
        )
        return np.sqrt(squares)

    @property
    @np.errstate(all="ignore")
    def bias(self) -> ByQuantity:
        """How far the draws lie above the truth, in the sd of the errors."""
        return self.offset / np.sqrt(self.variance * self.retained)

    @property
    @np.errstate(all="ignore")
    def spread(self) -> ByQuantity:
        """The draws' sd over that of the errors."""
        return self._whole_spread(self.unit / np.sqrt(self.variance))

    @np.errstate(all="ignore")
    def _variance_bounds(self, chance: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """A variance is close to a chi-square, whose freedom follows from its standard error."""
        freedom = (self.variance / self.variance_error).clip(1e-3) ** 2
        high, low = (
            f(freedom, chance) / freedom for f in (special.gammainccinv, special.gammaincinv)
        )
        slack = self.doubt * self.offset**2
        return (self.variance / high - slack).clip(0), self.variance / low + slack

    @np.errstate(all="ignore")
    def bounds(self, chance: np.ndarray | float) -> Float[np.ndarray, "2 2 *C Q"]:
        """The lower and upper bounds of the bias, and of the spread. Each errs with this chance."""
        low, high = self._variance_bounds(chance)
        spreads = self._whole_spread(self.unit / np.sqrt([high, low]))
        z = -special.stdtrit(max(1, self.total - 1), chance)
        # A t statistic of skewed values has a long tail, by Cornish and Fisher's first term.
        z = z + self.skew * (2 * z**2 + 1) / (6 * math.sqrt(self.total))
        noise = z * self.offset_error / np.sqrt(self.variance)
        nearest, furthest = np.abs(self.offset) / np.sqrt([high, low])
        size = np.abs(self.offset / np.sqrt(self.variance))
        together = (-self.correlation * np.sign(self.offset)).clip(0)
        shifts = np.array([size - nearest, furthest - size])
        reach = np.sqrt((noise + together * shifts) ** 2 + (1 - together**2) * shifts**2)
        reach = np.where(np.isinf(shifts), np.inf, reach) + size * self.doubt / 2
        ends = np.array([size - reach[0], size + reach[1]]) / np.sqrt(self.retained)
        return np.array([np.where(self.offset < 0, -ends[::-1], ends), spreads])


@np.errstate(all="ignore")
def measure_sizes(errors: Errors) -> Sizes:
    """The delta method gives the standard errors. The draws' own tails set a floor under them."""
    total = len(errors.error)
    error, sd = errors.error.mean(1), errors.sd.mean(1) / errors.sd_shortfall
    square, claimed = (errors.error**2 - errors.noise).mean(1), (errors.sd**2).mean(1)
    varies = claimed.any(0)
    sd, claimed = np.where(varies, sd, 1), np.where(varies, claimed, 1)
    sd, error = (values / sd.mean(0) for values in (sd, error))
    square, claimed = (values / claimed.mean(0) for values in (square, claimed))
    offset, mean_square = error.mean(0), square.mean(0)
    residual = error - offset * sd
    variance = (mean_square - offset**2) * total / max(1, total - 1)
    terms = square - mean_square * claimed - 2 * offset * residual
    tails = errors.kurtosis * (claimed**2).mean(0) - 1
    variance_error = np.sqrt(np.maximum(terms.var(0), tails * variance**2) / max(1, total - 1))
    # A bias of many sd, in noisy units, drowns the variance. That is then taken to be right.
    shortfall = errors.sd_shortfall**-2 - 1
    variance = 1 + (variance - 1) / (1 + varies * (2 * shortfall * offset**2) ** 2 / total)
    # Monte Carlo error can hide all of the variance of draws that are far too wide.
    variance = np.maximum(variance, np.minimum(variance_error / 2, 1))
    seen_skew = np.abs((residual**3).mean(0)) / residual.var(0) ** 1.5
    return Sizes(
        offset=offset,
        variance=variance,
        unit=1.0 * varies,
        offset_error=residual.std(0) / math.sqrt(max(1, total - 1)),
        variance_error=variance_error,
        correlation=np.nan_to_num((residual * terms).mean(0) / residual.std(0) / terms.std(0)),
        doubt=_DOUBT * shortfall,
        # A gamma distribution has this skew for its kurtosis.
        skew=np.fmax(seen_skew, np.sqrt((errors.kurtosis - 3).clip(0) / 1.5)),
        total=total,
    )
