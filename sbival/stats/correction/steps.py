"""The correction as a map of draws: whiten, shift, scale, mix, and then move the quantiles.

Arrays have the axes [B, S, M]: B data sets, their draws, and the M parameters that may be moved.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.stats.correction.supports import Support
from sbival.stats.errors.design import Design
from sbival.stats.errors.regression import scales, terms_at

KNOTS = np.array([-2.2, -1.645, -1.0, 0.0, 1.0, 1.645, 2.2])
"""The normal scores of the quantiles that are moved. They include the usual intervals' ends."""
MOST_WHITENED = 128
_RIDGE = 1e-6


def matrix_power(
    matrices: Float[np.ndarray, "*B M M"], power: float
) -> Float[np.ndarray, "*B M M"]:
    """Of symmetric matrices that have no negative eigenvalue."""
    variances, axes = np.linalg.eigh(matrices)
    return (axes * variances.clip(_RIDGE)[..., None, :] ** power) @ axes.mT


def standardised(free: Float[np.ndarray, "B S M"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each fit's mean and sd [B, 1, M], and its z-scores."""
    mean, sd = free.mean(1, keepdims=True), free.std(1, ddof=1, keepdims=True)
    sd = np.maximum(sd, 1e-12 * np.abs(mean)).clip(1e-300)
    return mean, sd, (free - mean) / sd


def correlations(z: Float[np.ndarray, "B S M"]) -> Float[np.ndarray, "B M M"]:
    """Of each fit's z-scores."""
    return z.mT @ z / (z.shape[1] - 1)


class Frame(NamedTuple):
    """Each fit's mean and sd, and the root of its correlation matrix, if that is used."""

    mean: Float[np.ndarray, "B 1 M"]
    sd: Float[np.ndarray, "B 1 M"]
    root: Float[np.ndarray, "B M M"] | None

    def whitened(self, free: Float[np.ndarray, "B n M"]) -> Float[np.ndarray, "B n M"]:
        """Points in units in which the fit's draws have mean 0 and unit covariance."""
        z = (free - self.mean) / self.sd
        return z if self.root is None else np.linalg.solve(self.root, z.mT).mT

    def restored(self, white: Float[np.ndarray, "B n M"]) -> Float[np.ndarray, "B n M"]:
        """The inverse of `whitened`."""
        return self.mean + self.sd * (white if self.root is None else white @ self.root)

    def predictors(self, data: Float[np.ndarray, "B P"]) -> list[np.ndarray]:
        """The groups that the error is regressed on."""
        return [data, self.mean[:, 0], np.log(self.sd[:, 0])]


class Whitening(NamedTuple):
    """A fit's correlations are the `usual` ones, moved this `share` of the way to its own."""

    usual: Float[np.ndarray, "W W"]
    share: Float[np.ndarray, ""]

    def frame(self, free: Float[np.ndarray, "B S M"]) -> Frame:
        """With too many parameters, `usual` is empty and they are only standardised."""
        mean, sd, z = standardised(free)
        if not self.usual.size:
            return Frame(mean, sd, None)
        own = self.usual + self.share * (correlations(z) - self.usual)
        return Frame(mean, sd, matrix_power(own, 0.5))


class Steps(NamedTuple):
    """A fitted correction. A step that is not taken has zeros, or the identity.

    Attributes:
        support: Where the draws may go.
        whitening: How each fit is whitened.
        design: The terms that the next two are functions of.
        shift: The coefficients of the whitened draws' shift.
        log_scale: Those of the log of their stretch.
        mixing: It multiplies them, to mend their correlations. It is empty for many parameters.
        quantiles: The normal score to which each of `KNOTS` is moved.
    """

    support: Support
    whitening: Whitening
    design: Design
    shift: Float[np.ndarray, "T M"]
    log_scale: Float[np.ndarray, "T M"]
    mixing: Float[np.ndarray, "W W"]
    quantiles: Float[np.ndarray, "knots M"]

    def __call__(
        self, draws: Float[np.ndarray, "B S D"], data: Float[np.ndarray, "B P"]
    ) -> Float[np.ndarray, "B S D"]:
        given, corrected = draws[..., self.support.moved], draws.copy()
        free = with_quantiles(self.transformed(self.support.unbounded(given), data), self.quantiles)
        corrected[..., self.support.moved] = self.support.bounded(free, given)
        return corrected

    def transformed(
        self, free: Float[np.ndarray, "B S M"], data: Float[np.ndarray, "B P"]
    ) -> Float[np.ndarray, "B S M"]:
        """The draws after every step but that of the quantiles."""
        frame = self.whitening.frame(free)
        terms = terms_at(self.design, frame.predictors(data))
        white = frame.whitened(free)
        white = white @ self.mixing if self.mixing.size else white
        return frame.restored(
            white * scales(terms, self.log_scale)[:, None] + (terms @ self.shift)[:, None]
        )


def order_scores(num_draws: int) -> Float[np.ndarray, " S"]:
    """The j-th of S right draws lies above the truth with a chance of exactly j / (S + 1)."""
    return special.ndtri(np.arange(1, num_draws + 1) / (num_draws + 1))


def with_quantiles(
    free: Float[np.ndarray, "B S M"], quantiles: Float[np.ndarray, "knots M"]
) -> Float[np.ndarray, "B S M"]:
    """Move each draw to another quantile of its fit. Beyond the draws, the tails are Gaussian."""
    scores, moved = order_scores(free.shape[1]), free.copy()
    for column in np.flatnonzero(~np.isclose(quantiles, KNOTS[:, None]).all(0)):
        wanted = scores + np.interp(scores, KNOTS, quantiles[:, column] - KNOTS)
        place = np.interp(wanted, scores, np.arange(len(scores)))
        lower = place.astype(int).clip(max=len(scores) - 2)
        order = free[..., column].argsort(1)
        ordered = np.take_along_axis(free[..., column], order, 1)
        new = ordered[:, lower] + (place - lower) * np.diff(ordered)[:, lower]
        new += (wanted - wanted.clip(scores[0], scores[-1])) * ordered.std(1, keepdims=True)
        np.put_along_axis(moved[..., column], order, new, 1)
    return moved
