"""Choosing the simulations that are near an observed data set.

Among many dimensions, even the nearest are far in most of them, and would bring in faults from
elsewhere. So wherever the error varies along a summary, or a mixture of them, that gains weight in
the distance. The nearest also lie mostly to one side of a data set, towards the centre, so an error
that slopes along the data is not the same among them as at the data set itself.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special, stats

from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.data.binning import NUM_BINS, QUANTILES, bins_within, sum_by_bin
from sbival.diagnostics.observed.space import Space, scale
from sbival.stats.nulls.scores import normal_scores

FEWEST = 15  # The smallest neighbourhood, since fewer ranks could hardly reject.
LARGEST_SHARE = 0.25  # A neighbourhood with more of the simulations would no longer be local.
MOST_PREDICTED = 32  # This and the next two limit the columns that are used, to save time.
_MOST_SCORED = 64
_MOST_COMBINED = 6
_TELLING_WEIGHT = 4.0  # A coordinate that the errors vary along counts this many times over.
_MOST_TELLING = 3  # Each further one has a quarter of the weight, so more would hardly count.
_FEWEST_IN_INTERVAL = 5  # A mean of fewer scores is too far from normal for a z-value.
_ENDS = [(0, k) for k in range(1, NUM_BINS)] + [(k, k + 4) for k in range(2, 11, 2)] + [(4, 12)]
"""The intervals that are searched, as (first bin, stop): all lower tails, and some in the
middle."""
_INTERVALS = bins_within(_ENDS)
_ROWS_PER_AXIS = 4  # With fewer rows per axis, a regression could not estimate its noise.
_NO_SLOPE = 0.1
"""A slope with a larger p-value is taken for noise, so that an even error is not doubted."""
_NUM_FOLDS = 8  # Each fold is placed by the others, so that no error chooses its own place.
_FOOT_SHARE = 0.1  # The share of simulations at a slope's low end. More would reach the fault.
_TINY = 1e-9


class Layout(NamedTuple):
    """The fitted simulations and then the observed data sets, as rows.

    Attributes:
        position: Squared distances in it are 1 between two typical data sets, in each of two parts:
            the data or their embedding, and the posterior mean that they predict.
        coordinates: Those along which the error may vary.
        scores: Each simulation's errors in place and in spread, as normal scores.
        telling: The coordinates along which the errors of all simulations vary.
        chance: How often chance may mark a coordinate as telling.
        axes: The data or their embedding, uncorrelated, for regressions on them.
    """

    position: Float[np.ndarray, "n A"]
    coordinates: Float[np.ndarray, "n P"]
    scores: Float[np.ndarray, "N H"]
    telling: list[int]
    chance: float
    axes: Float[np.ndarray, "n B"]


def lay_out(
    space: Space, rows: Int[np.ndarray, " n"], tables: list[RankTable], chance: float
) -> Layout:
    """Place the space's `rows`: the tables' simulations, and then the observed data sets."""
    scaled, count = space.scaled[rows].clip(-8, 8), len(tables[0].ranks)
    located = scaled[:, space.groups == space.locating]
    assert tables[0].moments is not None
    predicted = predict(scaled, tables[0].moments.pooled_mean[:, :MOST_PREDICTED])
    scores = np.hstack([_error_scores(table) for table in tables]).astype(np.float32)
    axes = orthonormal_axes(located, count)
    mixtures = [steepest(axes, scores, chance), most_curved(axes, scores)]
    coordinates = np.hstack([scaled, predicted, _combined(located), *mixtures])
    coordinates /= coordinates[:count].std(0).clip(1e-9)
    telling = _telling(coordinates[:count], scores, chance)
    position = position_of(located, predicted, count)
    return Layout(position, coordinates, scores, telling, chance, axes)


def position_of(
    located: Float[np.ndarray, "n P"], predicted: Float[np.ndarray, "n D"], count: int
) -> Float[np.ndarray, "n A"]:
    """The two parts side by side, with equal weight among the first `count` rows."""
    return np.hstack(
        [
            located / max(2 * located[:count].var(0).sum(), 1e-9) ** 0.5,
            predicted / max(2 * predicted[:count].var(0).sum(), 1) ** 0.5,
        ]
    )


def predict(
    summaries: Float[np.ndarray, "n P"], means: Float[np.ndarray, "N D"]
) -> Float[np.ndarray, "n D"]:
    """Predict the posterior means by ridge regression, scaled down where it predicts poorly.

    The means pool the truth with the draws, so choosing neighbours by them keeps ranks uniform.
    """
    count, targets = len(means), scale(means.astype(float)).clip(-8, 8)
    targets -= targets.mean(0)
    design = summaries - summaries[:count].mean(0)
    gram = design[:count].T @ design[:count] + design.shape[1] * np.eye(design.shape[1])
    weights = np.linalg.solve(gram, design[:count].T)
    predicted = design @ (weights @ targets)
    leverage = np.einsum("np,pn->n", design[:count], weights)[:, None]
    left_out = (targets - predicted[:count]) / (1 - leverage)
    return predicted * (1 - left_out.var(0) / targets.var(0).clip(1e-9)).clip(0)


def _combined(points: Float[np.ndarray, "n A"]) -> Float[np.ndarray, "n B"]:
    """The radius, and the sums, differences and products of few columns or leading components."""
    centred = points - points.mean(0)
    radius, few = np.linalg.norm(centred, axis=1, keepdims=True), centred
    if points.shape[1] > _MOST_COMBINED:
        few = centred @ np.linalg.eigh(centred.T @ centred)[1][:, -_MOST_COMBINED:]
    first, second = (few[:, side] for side in np.triu_indices(few.shape[1], 1))
    return np.hstack([radius, few, first + second, first - second, first * second])


def _error_scores(table: RankTable) -> Float[np.ndarray, "N H"]:
    ranks = table.ranks[:, -_MOST_SCORED:]
    return np.hstack([scores[ranks] for scores in scores_by_rank(table.num_ranks)])


def scores_by_rank(num_ranks: int) -> Float[np.ndarray, "2 K"]:
    """The normal score of each rank, and that of its distance from the middle. Both are centred."""
    folded = stats.rankdata(np.abs(np.arange(num_ranks) - (num_ranks - 1) / 2)) - 0.5
    scores = np.stack([normal_scores(num_ranks), special.ndtri(folded / num_ranks)])
    return scores - scores.mean(1, keepdims=True)


def _telling(
    coordinates: Float[np.ndarray, "N P"], scores: Float[np.ndarray, "N H"], chance: float
) -> list[int]:
    """The coordinates with an interval in which some score's mean differs from the rest's."""
    total, bins = len(scores), np.zeros(coordinates.shape, np.uint8)
    for edge in np.sort(coordinates, axis=0)[(QUANTILES * (total - 1)).astype(int)]:
        bins += coordinates > edge
    standardised = (scores - scores.mean(0)) / scores.std(0).clip(0.5)
    sums = _INTERVALS @ sum_by_bin(bins, np.hstack([np.ones_like(scores[:, :1]), standardised]))
    inside = sums[..., :1]
    enough = np.minimum(inside, total - inside) >= _FEWEST_IN_INTERVAL
    z = (enough * np.abs(sums[..., 1:]) / np.sqrt((inside * (1 - inside / total)).clip(1))).max(1)
    needed = -special.ndtri(chance / (2 * z.size * len(_ENDS)))
    strongest = np.argsort(-z.max(0))
    best = (int(z[:, h].argmax()) for h in strongest if z[:, h].max() > needed)
    return list(dict.fromkeys(best))[:_MOST_TELLING]


def nearest(
    layout: Layout, data_set: int, share: float = LARGEST_SHARE
) -> Int[np.ndarray, " near"]:
    """The largest neighbourhood in which the errors are alike throughout, the nearest first."""
    count = len(layout.scores)
    position, coordinates = (x[:count] - x[count + data_set] for x in layout[:2])
    squares = (position**2).sum(1)
    rows, telling, size = np.arange(count), layout.telling, int(share * count)
    while True:
        for order, gaps in enumerate(coordinates.T[telling] ** 2):
            weight = _TELLING_WEIGHT / 4**order * squares[rows].mean()
            squares = squares + weight * gaps / max(gaps[rows].mean(), 1e-12)
        rows = np.argsort(squares, kind="stable")[:size]
        if size < 4 * FEWEST:
            return rows
        candidates = np.hstack([coordinates[rows], squares[rows, None]])
        if not (telling := _telling(candidates, layout.scores[rows], layout.chance)):
            return rows
        telling, size = [k for k in telling if k < coordinates.shape[1]], size // 2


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
    """Each row's fitted score from the other rows, so that its own error does not place it."""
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
    """Extrapolate the mean error in `scores` from the neighbours `rows` to the data.

    The regression gives the neighbours their own intercept, so that a fault among them alone is not
    read as a slope. The slope is shrunk by its share of noise, as in James and Stein's estimator.
    """
    count, size = axes.shape
    inside = np.isin(np.arange(count), rows)
    means, centre = scores[rows].mean(0), axes[rows].mean(0)
    residuals = scores - np.where(inside[:, None], means, scores[~inside].mean(0))
    gram = (1 + _TINY) * np.eye(size) - np.outer(centre, centre) * len(rows) / (1 - inside.mean())
    products, gap = axes.T @ residuals, observed - centre
    slopes, free = np.linalg.solve(gram, products), count - size - 2
    explained = (products * slopes).sum(0)
    noise = (((residuals**2).sum(0) - explained) / free).clip(_TINY)
    ratio = explained / max(size, 1) / noise
    shrinkage = 1 - 1 / ratio.clip(1)
    at_data = np.sign(means) * (means + shrinkage * (gap @ slopes))
    variance = noise * (1 / len(rows) + shrinkage * (gap @ np.linalg.solve(gram, gap)))
    # An error that remains where the slope predicts the least of it is present everywhere.
    signed = np.sign(means) * scores
    lowest = _places(axes, signed).argsort(0)[: math.ceil(_FOOT_SHARE * count)]
    foot = np.take_along_axis(signed, lowest, 0).sum(0) / np.sqrt(noise * len(lowest))
    p_values = (2 * special.ndtr(-np.maximum(at_data / np.sqrt(variance), foot))).clip(max=1)
    slopes_clearly = special.fdtrc(size, free, ratio) <= _NO_SLOPE
    return Carried(np.where(slopes_clearly, p_values, 0), at_data / abs(means).clip(_TINY))
