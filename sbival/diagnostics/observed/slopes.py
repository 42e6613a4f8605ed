"""How the errors slope across the data, along any direction.

Among many dimensions the nearest simulations lie mostly to one side of a data set, towards the
centre. An error that slopes along a mixture of the summaries is then not the same in both places.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

_ROWS_PER_AXIS = 4
"""With fewer, a regression would leave too little to estimate its own noise."""
_NO_SLOPE = 0.1
"""A slope with a larger p-value is taken for noise, so that an even error is not doubted."""
_NUM_FOLDS = 8
_FOOT_SHARE = 0.1
"""The simulations at the foot of a slope. More would reach up into the fault that makes it."""
_TINY = 1e-9


class Carried(NamedTuple):
    """The mean errors of a neighbourhood, carried along their slope to the observed data.

    Attributes:
        p_values: That the error is absent there. They are 0 where the errors show no slope.
        shares: The part of the neighbours' error that is left there.
    """

    p_values: Float[np.ndarray, " H"]
    shares: Float[np.ndarray, " H"]


def orthonormal_axes(points: Float[np.ndarray, "n P"], count: int) -> Float[np.ndarray, "n A"]:
    """The leading principal components, centred and of unit length in the first `count` rows."""
    centred = points - points[:count].mean(0)
    squares, vectors = np.linalg.eigh(centred[:count].T @ centred[:count])
    kept = np.flatnonzero(squares > _TINY * squares.max(initial=1))[-(count // _ROWS_PER_AXIS) :]
    return centred @ (vectors[:, kept] / np.sqrt(squares[kept]))


def steepest(
    axes: Float[np.ndarray, "n A"], scores: Float[np.ndarray, "N H"], chance: float
) -> Float[np.ndarray, "n _found"]:
    """The place of each row along the clearest slope, if any is clear beyond `chance`."""
    count, size = len(scores), axes.shape[1]
    centred = scores - scores.mean(0)
    slopes = axes[:count].T @ centred
    explained = (slopes**2).sum(0) / (centred**2).sum(0).clip(_TINY)
    best = explained.argmax()
    p_value = special.betainc((count - size - 1) / 2, size / 2, 1 - min(explained[best], 1))
    if not size or p_value * len(explained) > chance:
        return axes[:, :0]
    return np.vstack([_places(axes[:count], centred[:, [best]]), axes[count:] @ slopes[:, [best]]])


def _places(
    axes: Float[np.ndarray, "N A"], scores: Float[np.ndarray, "N H"]
) -> Float[np.ndarray, "N H"]:
    """Each one's place on the slope of the others, or to choose places would choose errors."""
    centred, leverage = scores - scores.mean(0), (axes**2).sum(1, keepdims=True)
    fitted = axes @ (axes.T @ centred)
    return fitted - leverage * (centred - fitted) / (1 - leverage).clip(0.1)


def most_curved(
    axes: Float[np.ndarray, "n A"], scores: Float[np.ndarray, "N H"]
) -> Float[np.ndarray, "n _found"]:
    """The place of each row along the direction in which the largest mean error curves most.

    A fault at both ends of a direction has no slope, but is a principal direction of the Hessian
    (Li 1992). Each fold's places come from the errors of the other folds.
    """
    if axes.shape[1] < 2:
        return axes[:, :0]
    count, worst = len(scores), scores[:, abs(scores.mean(0)).argmax()]
    weighted = axes[:count] * (worst - worst.mean())[:, None]
    hessian = weighted.T @ axes[:count]
    values, vectors = np.linalg.eigh(hessian)
    end = abs(values).argmax()
    places = axes @ vectors[:, end]
    for fold in (slice(first, count, _NUM_FOLDS) for first in range(_NUM_FOLDS)):
        direction = np.linalg.eigh(hessian - weighted[fold].T @ axes[fold])[1][:, end]
        places[fold] = axes[fold] @ direction * np.sign(direction @ vectors[:, end])
    return places[:, None]


def carried(
    axes: Float[np.ndarray, "N A"],
    observed: Float[np.ndarray, " A"],
    scores: Float[np.ndarray, "N H"],
    rows: Int[np.ndarray, " near"],
) -> Carried:
    """`scores` have mean 0 where the posterior is right, and `rows` are the neighbourhood's.

    The regression gives the neighbours a mean of their own, so that a fault which is only near
    the data is no slope. The slope is shrunk by its share of noise, as by James and Stein.
    """
    count, size = axes.shape
    inside = np.isin(np.arange(count), rows)
    means, centre = scores[rows].mean(0), axes[rows].mean(0)
    rest = scores - np.where(inside[:, None], means, scores[~inside].mean(0))
    gram = (1 + _TINY) * np.eye(size) - np.outer(centre, centre) * len(rows) / (1 - inside.mean())
    products, gap = axes.T @ rest, observed - centre
    slopes, free = np.linalg.solve(gram, products), count - size - 2
    explained = (products * slopes).sum(0)
    noise = (((rest**2).sum(0) - explained) / free).clip(_TINY)
    ratio = explained / max(size, 1) / noise
    real = 1 - 1 / ratio.clip(1)
    there = np.sign(means) * (means + real * (gap @ slopes))
    variance = noise * (1 / len(rows) + real * (gap @ np.linalg.solve(gram, gap)))
    # An error that is there even at the foot of its slope is there everywhere.
    signed = np.sign(means) * scores
    lowest = _places(axes, signed).argsort(0)[: math.ceil(_FOOT_SHARE * count)]
    foot = np.take_along_axis(signed, lowest, 0).sum(0) / np.sqrt(noise * len(lowest))
    p_values = (2 * special.ndtr(-np.maximum(there / np.sqrt(variance), foot))).clip(max=1)
    slopes_clearly = special.fdtrc(size, free, ratio) <= _NO_SLOPE
    return Carried(np.where(slopes_clearly, p_values, 0), there / abs(means).clip(_TINY))
