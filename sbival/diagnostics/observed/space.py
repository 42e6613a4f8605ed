"""Simulated and observed data sets as points in one space of summaries.

Everything here treats all data sets alike, so that an observed one has the rank of any other.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from sbival.core.columns import block_size, equal_blocks, finite_rows, join_rows
from sbival.core.facts import Padding
from sbival.core.padding import covering, filled, for_diagnostics, widened
from sbival.core.types import PyTree
from sbival.diagnostics.candidates.embedding import embedder
from sbival.diagnostics.data.summaries import Coordinate, Summaries, groups_of, summarise
from sbival.stats.scaling import Scaling

_BLOCK_BYTES = 2**20  # This and the next limit the memory that summarising takes.
_LARGEST_BLOCK = 256
_HEAVY_TAIL = 6.0
"""The range of the middle 98% over that of the middle half. For a Gaussian it is 3.4."""
_FURTHEST = 1e4  # Scaled values are clipped here, so that their squares stay finite.
_SAME = 1e-5  # A smaller relative difference may come from storing a number as text or float32.
_NEIGHBOURS = 5  # The distance to a few neighbours is less noisy than that to the nearest one.
_MOST_REFERENCES = 2000  # Neighbours are sought among this many points, which limits the time.
_ROWS_AT_ONCE = 1024  # This limits the memory of the table of distances.


class Space(NamedTuple):
    """A row for each data set, the simulated ones first, and a column for each summary that varies.

    Attributes:
        coordinates: What each column is.
        groups: Each column's group: "value", "statistic" or "embedding".
        values: As they are.
        scaled: Standardised, with heavy tails drawn in.
        num_simulated: The rows before the observed ones.
    """

    coordinates: list[Coordinate]
    groups: np.ndarray
    values: Float[np.ndarray, "n P"]
    scaled: Float[np.ndarray, "n P"]
    num_simulated: int

    def view(self, group: str) -> Float[np.ndarray, "n some"]:
        """The scaled columns of one kind."""
        return self.scaled[:, self.groups == group]

    def only(self, data_sets: Int[np.ndarray, " some"]) -> "Space":
        """The simulated data sets with these of the observed, scaled without the other ones."""
        count = self.num_simulated
        values = self.values[np.r_[:count, count + data_sets]]
        return self._replace(values=values, scaled=scale(values))

    @property
    def locating(self) -> str:
        """The kind of column by which data sets are near or far."""
        return "embedding" if "embedding" in self.groups else "value"


def sound_rows(data: PyTree, padding: Padding | None) -> Int[np.ndarray, " sound"]:
    """The data sets without NaN or infinity, other than their padding."""
    whole = filled(data, padding and covering(padding, data))
    return np.flatnonzero(finite_rows(whole, len(jax.tree.leaves(data)[0])))


def summarise_in_blocks(
    data: PyTree, indices: Int[np.ndarray, " n"], embedding: Any, padding: Padding | None
) -> Summaries:
    """The summaries of n data sets, in little memory. `indices` are as `Embed` takes them."""
    size, embed, parts = block_size((data, indices), _BLOCK_BYTES, _LARGEST_BLOCK), None, []
    for (block, own), _, real in equal_blocks((data, indices), size):
        if embedding is not None:
            embed = embed or embedder(embedding, block, size, padding)
        found = summarise(for_diagnostics(block, padding), embed and embed(block, own, real))
        parts.append(found.values[real])
    return Summaries(found.coordinates, np.concatenate(parts))


def make_space(
    simulated: PyTree, observed: PyTree, embedding: Any, padding: Padding | None = None
) -> Space:
    """The leaves of both have a row for each data set. `embedding` is a function, or None."""
    simulated, observed = (
        widened(simulated, observed, padding),
        widened(observed, simulated, padding),
    )
    count, pooled = len(jax.tree.leaves(simulated)[0]), join_rows([simulated, observed])
    padding = padding and covering(padding, pooled)
    indices = np.r_[:count, ~np.arange(len(jax.tree.leaves(observed)[0]))]
    coordinates, values = summarise_in_blocks(pooled, indices, embedding, padding)
    groups = groups_of(coordinates)
    kept = np.flatnonzero(_varies(values, groups, count))
    values = values[:, kept]
    return Space([coordinates[k] for k in kept], groups[kept], values, scale(values), count)


def _varies(values: Float[np.ndarray, "n P"], groups: np.ndarray, count: int) -> np.ndarray:
    """The columns that vary by more than rounding, unlike a fixed covariate or a centred mean."""
    span, size = np.ptp(values, axis=0), np.abs(values).max(0)
    fixed = (np.ptp(values[:count], axis=0) == 0) & (span <= _SAME * size)
    unit = min(1.0, float(np.median(size[groups == "value"])))
    return ~fixed & ~((groups == "statistic") & (span <= 10 * _SAME * unit))


@np.errstate(over="ignore")
def scale(values: Float[np.ndarray, "n P"]) -> Float[np.ndarray, "n P"]:
    """Standardise robustly. Heavy tails get a log scale, or they would dominate the distances."""
    scaling = Scaling.of(values)
    low, first, third, high = np.quantile(values, [0.01, 0.25, 0.75, 0.99], axis=0)
    linear = ((values - scaling.centre) / scaling.scale).clip(-_FURTHEST, _FURTHEST)
    return np.where(high - low > _HEAVY_TAIL * (third - first), scaling.squash(values), linear)


def whitened(points: Float[np.ndarray, "n P"]) -> Float[np.ndarray, "n P"]:
    """Decorrelate the points. Variances get a floor that grows with P / n, as their errors do."""
    centred = points - np.median(points, 0)
    tame = centred.clip(-8, 8)
    variances, axes = np.linalg.eigh(tame.T @ tame / len(tame))
    floor = (1e-3 + points.shape[1] / len(points)) ** 2 * max(variances.mean(), 1e-12)
    return centred @ (axes / np.sqrt(variances.clip(0) + floor))


def usual_distance(points: Float[np.ndarray, "n P"], random: np.random.Generator) -> float:
    """The median distance between two of the points."""
    pairs = points[random.integers(len(points), size=(2, 1000))]
    distances = np.linalg.norm(pairs[0] - pairs[1], axis=1)
    return float(np.median(distances) or distances.mean() or 1.0)


def isolation(
    points: Float[np.ndarray, "n P"], random: np.random.Generator, among: int | None = None
) -> Float[np.ndarray, " n"]:
    """Each point's root mean square distance to its few nearest others, among a random part.

    Given `among`, only the first so many points serve as those others.
    """
    among = among or len(points)
    order = np.r_[random.permutation(among), among : len(points)]
    shuffled, result = points[order], np.empty(len(points))
    references, count = shuffled[: min(among, _MOST_REFERENCES)], min(_NEIGHBOURS, among - 1)
    for start in range(0, len(points), _ROWS_AT_ONCE):
        batch = shuffled[start : start + _ROWS_AT_ONCE]
        squares = (batch**2).sum(1)[:, None] + (references**2).sum(1) - 2 * batch @ references.T
        np.fill_diagonal(squares[:, start:], np.inf)
        nearest = np.partition(squares, count - 1)[:, :count]
        result[order[start : start + len(batch)]] = np.sqrt(nearest.mean(1).clip(0).round(9))
    return result
