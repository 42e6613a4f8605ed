"""Sorting simulations into bins along many coordinates, from their data and their pools.

No coordinate knows which candidate is the truth, so right ranks are uniform within every bin.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import sparse

from sbival.diagnostics.data.summaries import Coordinate, Summaries, groups_of
from sbival.stats.scaling import Scaling

QUANTILES = np.array([2, 5, 10, 17, 25, 33, 42, 50, 58, 67, 75, 83, 90, 95, 98]) / 100
"""The bins' edges. They lie closer in the tails, so that a fault in a few extreme data sets
shows."""
NUM_BINS = len(QUANTILES) + 1
_GROUP_WEIGHTS = {
    "value": 0.3,
    "embedding": 0.6,
    "statistic": 0.2,
    "centre": 0.1,
    "spread": 0.05,
    "product": 0.08,
    "mixture": 0.12,
    "residual": 0.15,
}
"""How the local tests' part of the level is divided among the kinds of coordinate."""
UNNAMED = ("mixture", "residual")  # These are fitted, so a finding cannot describe them to a user.
_MOST_MULTIPLIED = 12  # The number of pairs grows as a square, so only this many are multiplied.
_MOST_ADDED = 4  # The same limit for sums, differences and distances.
_NUM_ANCHORS = 12  # Distances from this many simulations find faults in a small patch of the data.
_NUM_COMPONENTS = 6  # Principal components stand in where there are too many columns to add.
_MOST_EMBEDDED = 128  # They are fitted to this many columns at most, which limits the time.


class Binning(NamedTuple):
    """All that is fitted to the first simulations.

    Attributes:
        coordinates: The given ones that vary, and then those derived from them.
        groups: Each coordinate's group.
        edges: A simulation's bin is the number of edges below its coordinate.
        kept: The given columns that vary.
        scaling: Of the kept columns.
        leading: The kept columns that locate a data set, which are combined with each other.
        mixtures: Turns the kept columns into sums, differences and principal components.
        anchors: Points in the leading columns, from which distances are measured.
        regression: Predicts the data's summaries from the pool's centre and spread.
    """

    coordinates: list[Coordinate]
    groups: np.ndarray
    edges: Float[np.ndarray, "P edges"]
    kept: np.ndarray
    scaling: Scaling
    leading: np.ndarray
    mixtures: Float[np.ndarray, "kept mixtures"]
    anchors: Float[np.ndarray, "anchors anchored"]
    regression: Float[np.ndarray, "predictors predicted"]

    @property
    def weights(self) -> Float[np.ndarray, " P"]:
        """Each coordinate's part of the level."""
        kinds, kind, sizes = np.unique(self.groups, return_inverse=True, return_counts=True)
        shares = np.array([_GROUP_WEIGHTS[name] for name in kinds])
        return (shares / shares.sum() / sizes)[kind]


def fit_binning(given: Summaries) -> tuple[Binning, Float[np.ndarray, "N P"]] | None:
    """The binning for these simulations, and their coordinates. None if nothing varies."""
    kept = np.flatnonzero(np.ptp(given.values, axis=0) > 0)
    if not len(kept):
        return None
    coordinates = [given.coordinates[k] for k in kept]
    groups = groups_of(coordinates)
    scaling = Scaling.of(given.values[:, kept])
    scaled = _scaled(given.values[:, kept], scaling)
    leading = _leading(groups)
    anchors = scaled[: _NUM_ANCHORS * (len(leading) > 1), leading[:_MOST_ADDED]]
    predictors, predicted = _regression_parts(scaled, groups)
    # Without the penalty, many parameters could fit the summaries exactly and leave no residual.
    gram = predictors.T @ predictors + 1e-2 * predictors.shape[1] * np.eye(predictors.shape[1])
    regression = np.linalg.solve(gram, predictors.T @ predicted).astype(np.float32)
    mixtures = _mixtures(scaled, groups, leading)

    pairs = zip(*(leading[side] for side in np.triu_indices(len(leading), 1)), strict=True)
    coordinates += [
        Coordinate("product", factors=(coordinates[a], coordinates[b])) for a, b in pairs
    ]
    coordinates += [Coordinate("mixture")] * (mixtures.shape[1] + len(anchors))
    coordinates += [Coordinate("residual")] * predicted.shape[1]
    groups, no_edges = groups_of(coordinates), np.zeros((len(coordinates), 0))
    binning = Binning(
        coordinates, groups, no_edges, kept, scaling, leading, mixtures, anchors, regression
    )
    values = coordinate_values(binning, given.values)
    return binning._replace(edges=_edges(values)), values


def _scaled(values: Float[np.ndarray, "N C"], scaling: Scaling) -> Float[np.ndarray, "N C"]:
    with np.errstate(over="ignore"):
        return ((values - scaling.centre) / scaling.scale).clip(-6, 6).astype(np.float32)


def _leading(groups: np.ndarray) -> np.ndarray:
    """The first kind of column of which there are few enough to combine, or else the first few."""
    kinds = [np.flatnonzero(groups == kind) for kind in ("embedding", "value", "centre")]
    few = (columns for columns in kinds if 2 <= len(columns) <= _MOST_MULTIPLIED)
    return next(few, np.concatenate(kinds)[:_MOST_MULTIPLIED])


def _regression_parts(scaled: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The predictors, the candidates' centres and spreads, and the summaries to predict.

    A residual of that regression is information in the data that the posterior does not reflect.
    """
    groups = groups[: scaled.shape[1]]
    centre, spread = scaled[:, groups == "centre"], scaled[:, groups == "spread"]
    curves = [centre**2, centre**3] if centre.shape[1] <= _MOST_ADDED else []
    predictors = np.concatenate([np.ones_like(scaled[:, :1]), centre, spread, *curves], axis=1)
    return predictors, scaled[:, (groups != "centre") & (groups != "spread")]


def _mixtures(scaled: np.ndarray, groups: np.ndarray, leading: np.ndarray) -> np.ndarray:
    """Weights for the sums and differences of leading columns, and for principal components."""
    identity = np.eye(scaled.shape[1], dtype=np.float32)
    few = leading[:_MOST_ADDED]
    first, second = (identity[:, few[side]] for side in np.triu_indices(len(few), 1))
    found = [first + second, first - second]
    for kind in ("embedding", "value"):
        if len(chosen := np.flatnonzero(groups == kind)[:_MOST_EMBEDDED]) > _MOST_ADDED:
            axes = np.linalg.eigh(np.cov(scaled[:, chosen].T))[1][:, -_NUM_COMPONENTS:]
            found.append(identity[:, chosen] @ axes.astype(np.float32))
    return np.concatenate(found, axis=1)


def coordinate_values(
    binning: Binning, given: Float[np.ndarray, "N given"]
) -> Float[np.ndarray, "N P"]:
    """The given columns that vary, and those derived from them."""
    values = given[:, binning.kept]
    scaled = _scaled(values, binning.scaling)
    leading = scaled[:, binning.leading]
    first, second = np.triu_indices(leading.shape[1], 1)
    distances = ((leading[:, None, :_MOST_ADDED] - binning.anchors) ** 2).sum(2)
    predictors, predicted = _regression_parts(scaled, binning.groups)
    derived = [
        leading[:, first] * leading[:, second],
        scaled @ binning.mixtures,
        distances,
        predicted - predictors @ binning.regression,
    ]
    return np.concatenate([values, *derived], axis=1)


def _edges(values: Float[np.ndarray, "N P"]) -> Float[np.ndarray, "P edges"]:
    """Quantiles as edges. One at the maximum is lowered, so that some values lie above it."""
    ordered = np.sort(values.T)
    below_top = (ordered < ordered[:, -1:]).sum(1, keepdims=True) - 1
    places = np.minimum((QUANTILES * (len(values) - 1)).astype(int), below_top.clip(0))
    return np.take_along_axis(ordered, places, 1)


def bins_of(binning: Binning, values: Float[np.ndarray, "N P"]) -> UInt8[np.ndarray, "N P"]:
    """The bin of each simulation along each coordinate."""
    bins = np.zeros(values.shape, np.uint8)
    for edge in np.ascontiguousarray(binning.edges.T):
        bins += (values > edge).view(np.uint8)
    return bins


def bins_within(intervals: list[tuple[int, int]]) -> Bool[np.ndarray, "intervals bins"]:
    """For each pair (start, stop), which bins lie from `start` to just before `stop`."""
    return np.array([np.isin(range(NUM_BINS), range(*ends)) for ends in intervals])


def sum_by_bin(
    bins: UInt8[np.ndarray, "N P"], values: Float[np.ndarray, "N H"]
) -> Float[np.ndarray, "P bins H"]:
    """The sum of each column of `values` over the simulations in each bin."""
    total, size = bins.shape
    places = (bins + NUM_BINS * np.arange(size, dtype=np.int32)).ravel()
    starts = size * np.arange(total + 1, dtype=np.int32)
    members = sparse.csc_array(
        (np.ones(bins.size, np.float32), places, starts), (size * NUM_BINS, total)
    )
    return (members @ np.ascontiguousarray(values)).reshape(size, NUM_BINS, -1)
