"""The features that the score tests rank, and what those tests leave for the findings."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8

from sbival.diagnostics.candidates.quantities import Column, built_in_column
from sbival.diagnostics.data.summaries import Coordinate
from sbival.stats.feature_ranks import PAIR_FEATURES, POOL_FEATURES

MOST_PAIRED = 128  # The cost grows with its square, so a random part of more parameters is paired.
_MOST_PAIRS = 1225
"""All the pairs of 50 parameters. Beyond that, pairs are picked by the seed."""
_MOST_QUANTITIES = 32  # Further quantities get only the rank tests, which limits the time.
_LOCAL_PAIRS = {"product": 66, "ring": 10, "bend": 10, "reverse bend": 10}
"""Up to this many pairs, a feature is also tested along the data."""
_OWNERS = {"sum": "joint_bias", "radius": "mahalanobis", "product": "correlation"}


class Features(NamedTuple):
    """The features of `rank_features`, in its order.

    Attributes:
        kinds: "given" for a parameter or a quantity, "radial", or a name in `stats.feature_ranks`.
        about: The two columns that each is made of; -1 where there are fewer.
        owner: The place in `columns` of the quantity that answers for each.
        columns: The given columns, and then the built-in ones.
        local: The features that are tested along the data.
        pairs: Places in `paired`.
        paired: The parameters that are in pairs.
    """

    kinds: np.ndarray
    about: Int[np.ndarray, "F 2"]
    owner: Int[np.ndarray, " F"]
    columns: list[Column]
    local: Int[np.ndarray, " L"]
    pairs: Int[np.ndarray, "2 pairs"]
    paired: Int[np.ndarray, " paired"]

    def names(self, feature: int) -> tuple[str, ...]:
        """The parameters or quantities that a feature is made of."""
        return tuple(self.columns[q].name for q in self.about[feature] if q >= 0)


def list_features(given: list[Column], size: int, random: np.random.Generator) -> Features:
    """For `size` parameters, and the first of the other `given` columns."""
    built_in = ["joint_bias", "mahalanobis", "correlation", "shape"]
    added = [built_in_column(name, given) for name in built_in]
    given = given[: size + _MOST_QUANTITIES]
    paired = np.sort(random.permutation(size)[:MOST_PAIRED]).astype(np.int32)
    pairs = np.array(np.triu_indices(len(paired), 1), np.int32)
    pairs = pairs[:, np.sort(random.permutation(pairs.shape[1])[:_MOST_PAIRS])]
    count = pairs.shape[1]
    names = ["given", *POOL_FEATURES, "radial", *PAIR_FEATURES]
    lengths = [len(given), *[1] * len(POOL_FEATURES), size, *[count] * len(PAIR_FEATURES)]
    kinds = np.repeat(names, lengths)
    about = np.full((len(kinds), 2), -1)
    about[kinds == "given", 0], about[kinds == "radial", 0] = range(len(given)), range(size)
    about[np.isin(kinds, PAIR_FEATURES)] = np.tile(paired[pairs], len(PAIR_FEATURES)).T
    owners = [len(given) + built_in.index(_OWNERS.get(name, "shape")) for name in names]
    owner = np.where(kinds == "given", about[:, 0], np.repeat(owners, lengths))
    local = ["given", "neighbours", *(["sum", "radius"] if size > 1 else [])]
    local += [kind for kind, most in _LOCAL_PAIRS.items() if count <= most]
    chosen = np.flatnonzero(np.isin(kinds, local))
    return Features(kinds, about, owner, given + added, chosen, pairs, paired)


class BinnedData(NamedTuple):
    """The simulations sorted into bins along the coordinates that can describe a region.

    Attributes:
        coordinates: Those that a user could compute, unlike a fitted mixture.
        edges: Between the bins.
        weights: The coordinates' parts of the level.
        bins: Of every usable simulation.
        values: Of the first of those.
    """

    coordinates: list[Coordinate]
    edges: Float[np.ndarray, "P edges"]
    weights: Float[np.ndarray, " P"]
    bins: UInt8[np.ndarray, "N P"]
    values: Float[np.ndarray, "n P"]


class LocalEffects(NamedTuple):
    """For H scores, how much they change along the coordinate along which they change most.

    Attributes:
        places: Of each score's feature, among the local ones.
        powers: 1 for a normal score, and 2 for its square.
        p_values: That it does not change at all.
        sizes: The root mean square of the change, in the score's sd.
    """

    places: Int[np.ndarray, " H"]
    powers: Int[np.ndarray, " H"]
    p_values: Float[np.ndarray, " H"]
    sizes: Float[np.ndarray, " H"]


class ScoreTable(NamedTuple):
    """What the score tests found. Rows are the usable simulations, in the order of ranking.

    Attributes:
        features: What was ranked.
        ranks: In the local features, from 0 to `num_ranks` - 1.
        num_ranks: The number of candidates that were used.
        overall: Each feature's p-value over all the data; NaN if it was not tested so.
        neighbours: The same for the feature "neighbours", which the column "shape" ranks.
        local: Each local feature's p-value along all coordinates.
        along: For each local feature, its most telling coordinate, and the power of the score
            that shows most there.
        binned: None if there are too few simulations, or nothing varies.
        ecdf_gaps: The largest gap between each feature's ECDF and the uniform one.
        local_effects: What a tolerance must bound. It is None without one.
    """

    features: Features
    ranks: UInt8[np.ndarray, "N L"]
    num_ranks: int
    overall: Float[np.ndarray, " F"]
    neighbours: float
    local: Float[np.ndarray, " L"]
    along: list[tuple[Coordinate, int]]
    binned: BinnedData | None
    ecdf_gaps: Float[np.ndarray, " F"]
    local_effects: LocalEffects | None
