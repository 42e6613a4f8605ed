"""Data of any size and scale as a few well-behaved numbers for each simulation."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.core.columns import real_parts
from sbival.core.padding import predictors_of
from sbival.core.types import PyTree
from sbival.stats.scaling import Scaling

MOST_FEATURES = 16  # Each further feature costs the test on the data a degree of freedom.
_LONGEST_LEAF = 2**14  # A longer leaf is summed in stretches, which limits the time and memory.


class DataColumns(NamedTuple):
    """Data sets as rows of numbers, and a weight for each column."""

    values: Float[np.ndarray, "N P"]
    weights: Float[np.ndarray, " P"]


def data_columns(data: PyTree) -> DataColumns:
    """The data side by side, with each leaf's mean and log sd among them.

    Each of those two has the variance of an eighth of its leaf, so that it counts in a large one.
    """
    columns, weights = [], []
    for leaf in (part for whole in predictors_of(data) for part in real_parts(whole)):
        flat = leaf.reshape(len(leaf), -1).astype(np.float64).clip(-1e150, 1e150)
        size = flat.shape[1]
        if size > 2:
            log_sd = np.log(flat.std(1).clip(1e-300))
            columns.append(np.stack([flat.mean(1), log_sd], axis=1))
            weights += [max(1, math.sqrt(min(size, _LONGEST_LEAF) / 8))] * 2
        if size > _LONGEST_LEAF:
            flat = np.add.reduceat(flat, np.arange(0, size, -(-size // _LONGEST_LEAF)), axis=1)
        columns.append(flat)
        weights += [1.0] * flat.shape[1]
    return DataColumns(np.concatenate(columns, axis=1), np.array(weights))


class DataModel:
    """Principal components of the data, and a ridge regression on it."""

    def __init__(self, columns: Float[np.ndarray, "N P"], weights: Float[np.ndarray, " P"]) -> None:
        self._scaling, self._weights = Scaling.of(columns), weights
        design = self._scaling.squash(columns) * weights
        self._mean = design.mean(0)
        design -= self._mean
        tall = design.shape[0] >= design.shape[1]
        squares, vectors = np.linalg.eigh(design.T @ design if tall else design @ design.T)
        kept = np.flatnonzero(squares > 1e-9 * max(squares[-1], 1e-9))[::-1]
        self._squares, vectors = squares[kept], vectors[:, kept]
        self._axes = vectors if tall else design.T @ (vectors / np.sqrt(self._squares))
        self._scores = design @ self._axes

    def design(self, columns: Float[np.ndarray, "N P"]) -> Float[np.ndarray, "N P"]:
        """The columns squashed, weighted and centred."""
        return self._scaling.squash(columns) * self._weights - self._mean

    def features(
        self, columns: Float[np.ndarray, "N P"], most: int = MOST_FEATURES
    ) -> Float[np.ndarray, "N F"]:
        """The leading principal components, each with unit variance."""
        sd = np.sqrt(self._squares[:most] / len(self._scores))
        return (self.design(columns) @ self._axes[:, :most] / sd).astype(np.float32)

    def regress(self, targets: Float[np.ndarray, "N D"]) -> Float[np.ndarray, "P D"]:
        """Coefficients on `design` that predict the targets of the rows that it was made from."""
        penalty = self._squares.sum() / len(targets)
        return self._axes @ (self._scores.T @ targets / (self._squares + penalty)[:, None])
