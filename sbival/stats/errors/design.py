"""The functions of a simulation that its error is regressed on. None of them knows the truth."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import linalg

from sbival.stats.scaling import Scaling

_MOST_IN_GROUP = 16
"""A larger group of predictors is reduced to this many principal components."""
_ROWS_FOR_SCALE, _ROWS_FOR_AXES = 1024, 256
_FURTHEST = 5.0
"""Predictors are cut off at this many sd, so that nothing is extrapolated to unusual data."""
_MIXED_IN_WAVE = (1, 1, 2, 2, 3, 6)
"""How many predictors a wave runs along, in turn. Most errors depend on few of them."""


class Design(NamedTuple):
    """Turns P predictors into L standardised lines, and those into R waves.

    Attributes:
        centre: The median of each predictor.
        scale: Its robust sd.
        axes: Give the lines, from the squashed predictors.
        offset: The mean that is taken off each line.
        frequencies: Of each wave along the lines.
        phases: Of each wave.
    """

    centre: Float[np.ndarray, " P"]
    scale: Float[np.ndarray, " P"]
    axes: Float[np.ndarray, "P L"]
    offset: Float[np.ndarray, " L"]
    frequencies: Float[np.ndarray, "L R"]
    phases: Float[np.ndarray, " R"]

    @classmethod
    def of(cls, groups: Sequence[Float[np.ndarray, "N _P"]], num_waves: int) -> "Design":
        """Fit it to these groups of predictors, such as the data and the posterior means."""
        first = np.hstack([group[:_ROWS_FOR_SCALE] for group in groups]).astype(float)
        scaling = Scaling.of(first)
        squashed = scaling.squash(first).clip(-_FURTHEST, _FURTHEST)
        ends = np.cumsum([group.shape[1] for group in groups])[:-1]
        axes = linalg.block_diag(*map(_leading_axes, np.split(squashed, ends, axis=1)))
        sd = (squashed @ axes).std(0)
        axes = axes[:, sd > 1e-9] / sd[sd > 1e-9]
        # The waves are the same for all seeds, since any others would serve as well.
        random, size = np.random.default_rng(0), axes.shape[1]
        mixed = np.resize(_MIXED_IN_WAVE, num_waves).clip(max=max(1, size))
        is_used = random.random((size, num_waves)).argsort(0) < mixed
        frequencies = is_used * random.normal(0, 1.3, is_used.shape) / np.sqrt(mixed)
        phases = random.uniform(0, 2 * math.pi, num_waves)
        return cls(*scaling, axes, (squashed @ axes).mean(0), frequencies, phases)

    def lines(self, groups: Sequence[Float[np.ndarray, "n _P"]]) -> Float[np.ndarray, "n L"]:
        """The predictors, or their principal components, with about mean 0 and variance 1."""
        squashed = Scaling(self.centre, self.scale).squash(np.hstack(groups).astype(float))
        lines = squashed.clip(-_FURTHEST, _FURTHEST) @ self.axes - self.offset
        return lines.clip(-_FURTHEST, _FURTHEST)

    def waves(self, lines: Float[np.ndarray, "n L"]) -> Float[np.ndarray, "n R"]:
        """Cosines along few lines each, whose sums come close to any smooth function."""
        return np.cos((lines @ self.frequencies + self.phases).astype(np.float32)).astype(float)


def _leading_axes(values: Float[np.ndarray, "N P"]) -> Float[np.ndarray, "P L"]:
    if values.shape[1] <= _MOST_IN_GROUP:
        return np.eye(values.shape[1])
    rows = values if values.shape[1] <= _ROWS_FOR_AXES else values[:_ROWS_FOR_AXES]
    rows = rows - rows.mean(0)
    if len(rows) >= rows.shape[1]:
        return np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :_MOST_IN_GROUP]
    return rows.T @ np.linalg.eigh(rows @ rows.T)[1][:, ::-1][:, :_MOST_IN_GROUP]


def orthonormal(columns: Float[np.ndarray, "N P"]) -> Float[np.ndarray, "N B"]:
    """Orthonormal columns with mean 0 that span the given ones."""
    centred = columns - columns.mean(0)
    squares, axes = np.linalg.eigh(centred.T @ centred)
    kept = squares > 1e-8 * len(centred)
    return centred @ (axes[:, kept] / np.sqrt(squares[kept]))
