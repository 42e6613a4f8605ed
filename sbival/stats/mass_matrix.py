"""The shape of a posterior, from some points in it, as Hamiltonian Monte Carlo needs it.

The points' covariance is matched with that of the gradients there (Seyboldt et al.'s nutpie does
the same). For a Gaussian that gives the exact covariance, even if the points are too narrow.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

_RIDGE = 1e-5
"""Keeps a covariance invertible, and still resolves a correlation of 0.9999."""
_WIDEST = 4.0
"""The shape is at most this many times as wide as the points, or a flat density would have none."""
_GRADIENT_REACH = 3.0
"""Gradients are cut off at this multiple of their 90% quantile, since a funnel's are huge."""
_ENERGY_ERROR = 0.35
"""The sd of a trajectory's energy error that the step aims at. About 85% are then accepted."""
_POINTS_PAIRED = 64


class Shape(NamedTuple):
    """G shapes. A unit velocity v moves a point by `scale * (factor @ v)`.

    Attributes:
        centre: The mean of the points.
        sd: Their sd.
        scale: It is 0 for a number that stays put.
        factor: None for a diagonal shape.
        step: The longest leapfrog step that is likely to be accepted.
    """

    centre: Float[np.ndarray, "G F"]
    sd: Float[np.ndarray, "G F"]
    scale: Float[np.ndarray, "G F"]
    factor: Float[np.ndarray, "G F F"] | None
    step: Float[np.ndarray, " G"]

    def turned(self, velocity: Float[np.ndarray, "G K F"]) -> Float[np.ndarray, "G K F"]:
        """The displacement that these velocities give, in units of `scale`."""
        return velocity if self.factor is None else velocity @ self.factor.mT

    def whitened(self, gaps: Float[np.ndarray, "G K F"]) -> Float[np.ndarray, "G K F"]:
        """The velocities that would cover these gaps. Numbers that stay put have none."""
        scaled = gaps / np.where(self.scale > 0, self.scale, np.inf)[:, None]
        return scaled if self.factor is None else np.linalg.solve(self.factor, scaled.mT).mT

    @property
    def log_volume(self) -> Float[np.ndarray, " G"]:
        """The log of the determinant of the map from velocities to displacements."""
        turning = 0 if self.factor is None else np.linalg.slogdet(self.factor)[1]
        return np.log(np.where(self.scale > 0, self.scale, 1)).sum(1) + turning


def fit_shape(
    points: Float[np.ndarray, "G n F"],
    gradients: Float[np.ndarray, "G n F"] | None,
    usable: Bool[np.ndarray, "G n"],
    movable: Bool[np.ndarray, " F"],
    *,
    dense: bool,
    is_walled: bool = False,
) -> Shape:
    """Fit each group's shape to its usable points.

    If `is_walled`, steps may not leave the points' range. Where the density is flatter than the
    points are, a wall is then what holds them, so the shape is made narrower there and not wider.
    """
    count, size = usable.sum(1).clip(2)[:, None, None], points.shape[2]

    def centred(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.where(usable[..., None], values, 0).astype(float)
        mean = values.sum(1, keepdims=True) / count
        return mean[:, 0], (values - mean) * usable[..., None] / np.sqrt(count - 1)

    def widths_for(curvatures: np.ndarray) -> np.ndarray:
        widths = curvatures.clip(_WIDEST**-4) ** -0.25
        return np.minimum(widths, 1 / widths) if is_walled else widths

    centre, gaps = centred(points)
    sd = np.linalg.norm(gaps, axis=1)
    # Equal points can differ from their mean by its rounding error.
    moves = movable & (sd > 1e-12 * np.abs(centre)) & (usable.sum(1, keepdims=True) > 2)
    gaps = gaps / np.where(moves, sd, np.inf)[:, None]
    if gradients is None:
        # Without gradients the correlations are noisy, so they are shrunk towards 0.
        shrinkage = size / (size + 4 * count)
        correlation = (1 - shrinkage) * (gaps.mT @ gaps) if dense else None
        factor = None if correlation is None else _root(correlation, moves, shrinkage)
        return Shape(centre, sd, sd * moves, factor, np.ones(len(sd)))

    reach = _GRADIENT_REACH * np.quantile(np.abs(slopes := centred(gradients)[1]), 0.9, axis=1)
    slopes = centred(gradients.clip(*_around(gradients, reach * np.sqrt(count[:, 0]))))[1]
    slopes *= (sd * moves)[:, None]
    if dense:
        root = _root(gaps.mT @ gaps, moves, _RIDGE)
        curvatures, axes = np.linalg.eigh((slopes @ root).mT @ (slopes @ root))
        widths = widths_for(curvatures)
        # The product is made symmetric in the turn, so that numbers which stay put keep apart.
        factor, scale = root @ (axes * widths[:, None]) @ axes.mT, sd * moves
        slopes = slopes @ factor
    else:
        widths = widths_for((slopes**2).sum(1))
        factor, scale, slopes = None, sd * moves * widths, slopes * widths[:, None]
    return Shape(centre, sd, scale, factor, _longest_step(slopes * np.sqrt(count)))


def _around(
    values: Float[np.ndarray, "G n F"], reach: Float[np.ndarray, "G F"]
) -> tuple[np.ndarray, np.ndarray]:
    median = np.median(values, axis=1, keepdims=True)
    return median - reach[:, None], median + reach[:, None]


def _root(
    correlation: Float[np.ndarray, "G F F"],
    moves: Bool[np.ndarray, "G F"],
    ridge: np.ndarray | float,
) -> Float[np.ndarray, "G F F"]:
    """A Cholesky factor, with 1 on the diagonal for the numbers that stay put."""
    identity = np.eye(moves.shape[1])
    return np.linalg.cholesky(correlation + identity * np.where(moves[:, None], ridge, 1))


def _longest_step(slopes: Float[np.ndarray, "G n F"]) -> Float[np.ndarray, " G"]:
    """The energy error's sd is a quarter of the step squared, times the norm of the Hessian.

    The mean square of the product of two points' whitened gradients estimates that norm squared.
    """
    some = slopes[:, :: -(-slopes.shape[1] // _POINTS_PAIRED)]
    products = (some @ some.mT)[:, *np.triu_indices(some.shape[1], 1)]
    return np.sqrt(4 * _ENERGY_ERROR / np.sqrt((products**2).mean(1)).clip(1))
