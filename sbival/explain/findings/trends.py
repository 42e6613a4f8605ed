"""The part of the posterior means' errors that the data predict."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.diagnostics.data.features import Scaling
from sbival.stats.z_values import (
    CONVINCING,
    ZValues,
    mean_z,
    standard_errors,
)

_ROWS_PER_PREDICTOR = 5
_MOST_PREDICTORS = 64
_WAVES = 6
_WORTH_REMOVING = 3.0


class Trend(NamedTuple):
    """A trend's z-values, the errors with it taken out, and the variance that may remain of it."""

    z: ZValues
    rest: Float[np.ndarray, "N D"]
    missed_variance: Float[np.ndarray, " D"]


def standardised(values: Float[np.ndarray, "N D"]) -> Float[np.ndarray, "N D"]:
    """Scale each column to mean 0 and variance 1. A constant column becomes 0."""
    sd = values.std(0)
    return (values - values.mean(0)) / np.where(sd > 0, sd, 1)


def _basis(predictors: Float[np.ndarray, "N P"]) -> Float[np.ndarray, "N F"]:
    """Orthonormal columns that span the predictors."""
    scaled = standardised(predictors)
    squares, axes = np.linalg.eigh(scaled.T @ scaled)
    kept = squares > 1e-8 * len(scaled)
    return scaled @ (axes[:, kept] / np.sqrt(squares[kept]))


def _waves(total: int) -> Float[np.ndarray, "N waves"]:
    """A cosine basis on sorted rows, for fitting a smooth curve."""
    frequencies = np.arange(1, 1 + min(_WAVES, total // (2 * _ROWS_PER_PREDICTOR)))
    return np.cos(np.pi * (np.arange(total)[:, None] + 0.5) / total * frequencies)


def _regression_z(
    errors: Float[np.ndarray, "N D"], predictors: Float[np.ndarray, "N P"]
) -> Float[np.ndarray, " D"]:
    """The z-value of the F test of standardised errors on the predictors."""
    basis = _basis(predictors)
    total, size = basis.shape
    if not size:
        return np.zeros(errors.shape[1])
    explained = ((basis.T @ errors) ** 2).sum(0).clip(0, total) / total
    return standard_errors(special.betainc((total - size - 1) / 2, size / 2, 1 - explained))


def _without(errors: Float[np.ndarray, " N"], predictors: list[np.ndarray]) -> np.ndarray:
    """The errors less a regression on the predictors, and then on a curve of its prediction."""
    basis = _basis(np.concatenate(predictors, axis=1))
    fitted = basis @ (basis.T @ errors)
    if basis.shape[1] < len(errors) / 20 or fitted.var() > errors.var() / 2:
        curve = _waves(len(errors))[fitted.argsort().argsort()]
        basis = _basis(np.concatenate([basis, curve], axis=1))
    rest = errors - errors.mean() - basis @ (basis.T @ errors)
    return rest * np.sqrt(len(errors) / max(1, len(errors) - basis.shape[1]))


def find_trend(
    errors: Float[np.ndarray, "N D"],
    estimates: Float[np.ndarray, "N D"],
    features: Float[np.ndarray, "N F"],
    spurious: Float[np.ndarray, " D"],
) -> Trend:
    """Predict the errors from the data, from each parameter's own estimate and from the others'.

    `spurious` is the correlation that Monte Carlo error could put between an error and its own
    estimate, as it is part of both.
    """
    total, scaled = len(errors), standardised(errors)
    most = min(_MOST_PREDICTORS, total // _ROWS_PER_PREDICTOR)
    estimates = standardised(Scaling.of(estimates).squash(estimates))
    clean = spurious * np.sqrt(total) < 0.5
    shared = [features[:, :most].astype(float), estimates[:, clean][:, :most]]
    order = estimates.argsort(0)
    own = mean_z(scaled * estimates, None, spurious, spurious)
    looks = np.array(
        [
            *(_regression_z(scaled, predictors) for predictors in shared),
            clean * _regression_z(np.take_along_axis(scaled, order, 0), _waves(total)),
            np.abs(own.each),
        ]
    )
    each = standard_errors(len(looks) * 2 * special.ndtr(-looks.max(0)))
    rest, missed = errors.copy(), np.zeros(errors.shape[1])
    for q in np.flatnonzero((each > _WORTH_REMOVING) | (abs(own.pooled) > CONVINCING)):
        predictors = [estimates[:, [q]]]
        predictors += [p for p, z in zip(shared, looks[:, q], strict=False) if z > _WORTH_REMOVING]
        line = _basis(np.concatenate(predictors, axis=1))
        straight = ((line.T @ errors[:, q]) ** 2).sum() / total
        if looks[2, q] > _WORTH_REMOVING:
            predictors.append(_waves(total)[order[:, q].argsort()])
        rest[:, q] = _without(errors[:, q], predictors)
        explained = max(0, errors[:, q].var() - rest[:, q].var())
        # The more of a trend is curved, the more of it a few waves miss.
        missed[q] = 0.2 * explained + 2 * max(0, explained - straight)
    return Trend(ZValues(each, own.pooled), rest, missed)
