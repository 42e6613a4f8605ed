"""Named summaries of each data set: its values, moments, correlations and spectrum.

A posterior that is right has errors that no summary predicts. Nothing here knows whether an array
is a set, a series or an image, so each gets the summaries of all that it could be.
"""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import fft

from sbival.core.columns import column_names, element_name, named_leaves, real_parts
from sbival.core.padding import Filled, Sizes
from sbival.core.types import PyTree

Group = Literal[
    "value", "statistic", "embedding", "centre", "spread", "product", "mixture", "residual"
]

_MOST_VALUES = 128  # A larger leaf is described by the means of tiles, and not entry by entry.
_MOST_STATISTICS = 384  # Each statistic costs time and a part of the level, so the rest are cut.
_MOST_CHANNELS = 12  # An axis up to this long may list variables, which are correlated in pairs.
_MOST_SERIES = 4  # Only this many channels get the costlier statistics of series and images.
_SHORTEST_SERIES = 12  # A shorter vector says too little about its autocorrelation or spectrum.
_MOST_NUMBERS = 2**16  # Of a larger array only a part is sorted or transformed, to save time.
_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_TINY = 1e-30  # This avoids 0 / 0 for constant data.


@dataclasses.dataclass(frozen=True, slots=True)
class Coordinate:
    """A number that describes a simulation, along which errors can be looked for.

    Attributes:
        group: A "value" is an entry of the data, or a mean of neighbouring entries. "centre" and
            "spread" are the mean and the sd of a parameter's candidates. `binning` derives the
            groups "product", "mixture" and "residual" from the others.
        of: The names of the entries, arrays or parameters that it is computed from.
        statistic: The name of that computation, for labels only; None for an entry as it is.
        axis: The axis along which the statistic runs, if the array has several.
        factors: The two coordinates that a product is made of.
    """

    group: Group
    of: tuple[str, ...] = ()
    statistic: str | None = None
    axis: int | None = None
    factors: tuple["Coordinate", ...] = ()

    @property
    def parts(self) -> tuple["Coordinate", ...]:
        """A product's factors, or else the coordinate itself."""
        return self.factors or (self,)


class Summaries(NamedTuple):
    """The values of some coordinates in B simulations."""

    coordinates: list[Coordinate]
    values: Float[np.ndarray, "B P"]


Batches = Iterator[tuple[list[Coordinate], np.ndarray]]
"""Coordinates, a few at a time, and their values with a row for each data set."""


def groups_of(coordinates: list[Coordinate]) -> np.ndarray:
    """Each coordinate's group, as an array from which to select columns."""
    return np.array([coordinate.group for coordinate in coordinates], object)


@np.errstate(all="ignore")
def summarise(data: PyTree, embedding: Float[np.ndarray, "B E"] | None) -> Summaries:
    """The summaries of B data sets. At least one of the arguments must hold numbers."""
    data, sizes = data if isinstance(data, Filled) else (data, {})
    leaves = {
        part_name: part.astype(np.float64).clip(-1e100, 1e100)
        for name, leaf in named_leaves(data, "data").items()
        for part_name, part in zip(_part_names(name, leaf), real_parts(leaf), strict=True)
        if leaf.size
    }
    sources = [(_values(leaves, sizes), 2 * _MOST_VALUES), (_statistics(leaves), _MOST_STATISTICS)]
    if embedding is not None:
        sources.append((_entries("embedding", "embedding", embedding), embedding.shape[1]))
    coordinates, columns = [], []
    for batches, room in sources:
        for batch, values in batches:
            coordinates += batch
            columns.append(values.reshape(len(values), -1))
            if (room := room - len(batch)) <= 0:
                break
    return Summaries(coordinates, np.nan_to_num(np.concatenate(columns, axis=1)))


def _entries(group: Group, name: str, values: np.ndarray) -> Batches:
    yield [Coordinate(group, (entry,)) for entry in column_names(name, values.shape[1:])], values


def _part_names(name: str, leaf: np.ndarray) -> list[str]:
    return [f"{name}.real", f"{name}.imag"] if np.iscomplexobj(leaf) else [name]


def _values(leaves: dict[str, np.ndarray], sizes: Sizes) -> Batches:
    """Every entry of a small leaf, and the means of up to 16 tiles of a large one.

    Data sets of varying size have no entry in common, so their size and their mean trial stand in.
    """
    for name, size in sizes.items():
        yield [Coordinate("value", (name,), "size")], size.astype(float)
    for name, leaf in sorted(leaves.items(), key=lambda item: item[1].size):
        if name in sizes and leaf[0, 0].size <= _MOST_VALUES:
            entries = (element_name(name, (":", *index)) for index in np.ndindex(leaf.shape[2:]))
            yield [Coordinate("value", (entry,), "mean") for entry in entries], leaf.mean(1)
            continue
        if leaf[0].size <= _MOST_VALUES:
            yield from _entries("value", name, leaf)
            continue
        long_axes = np.argsort(leaf.shape[1:], kind="stable")[-2:]
        parts = 16 // min(4 ** (len(long_axes) - 1), leaf.shape[1 + long_axes[0]])
        labels = []
        for axis, length in enumerate(leaf.shape[1:]):
            count = min(length, parts if axis == long_axes[-1] else 4 if axis in long_axes else 1)
            ends = np.arange(count + 1) * length // count
            sums = np.add.reduceat(leaf, ends[:-1], axis + 1)
            leaf = (sums.swapaxes(axis + 1, -1) / np.diff(ends)).swapaxes(axis + 1, -1)
            labels.append([f"{start}:{stop}" for start, stop in itertools.pairwise(ends)])
        tiles = (element_name(name, tile) for tile in itertools.product(*labels))
        yield [Coordinate("value", (tile,), "mean") for tile in tiles], leaf


def _channels(leaves: dict[str, np.ndarray]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Arrays [B, channel, ...] of the leaves, and of their slices along a short first or last axis.

    Arrays of one shape are stacked, so that a covariate is correlated with another leaf's response.
    """
    by_shape: dict[tuple, dict[str, np.ndarray]] = collections.defaultdict(dict)
    for name, whole in leaves.items():
        leaf = whole.reshape(len(whole), *(length for length in whole.shape[1:] if length > 1))
        shape, sliced = leaf.shape[1:], False
        if len(shape) > 1:
            for axis, form in ((-1, "{}[...,{}]"), (1, "{}[{}]")):
                if leaf.shape[axis] <= min(_MOST_CHANNELS, 2 * leaf[0].size / leaf.shape[axis]):
                    sliced = True
                    for k, channel in enumerate(np.moveaxis(leaf, axis, 0)):
                        by_shape[channel.shape[1:]][form.format(name, k)] = channel
        if math.prod(shape) > 2:
            channel = leaf.reshape(len(leaf), -1) if sliced else leaf
            by_shape[(*channel.shape[1:], sliced) if sliced else shape][name] = channel
    for channels in by_shape.values():
        names = list(channels)
        for first in range(0, len(names), _MOST_CHANNELS):
            batch = names[first : first + _MOST_CHANNELS]
            yield batch, np.stack([channels[name] for name in batch], axis=1)


def _statistics(leaves: dict[str, np.ndarray]) -> Batches:
    """The statistics of all channels. Moments come first, as the last ones may be cut off."""
    standardised = []
    for names, values in _channels(leaves):
        flat = values.reshape(*values.shape[:2], -1)
        mean = flat.mean(2, keepdims=True)
        z = flat - mean
        sd = np.sqrt(_mean_product(z, z))[..., None]
        z = (z / np.where(sd > 0, sd, 1)).astype(np.float32)
        yield from _labelled(names, _moments(z, mean[..., 0], sd[..., 0]))
        standardised.append((names, z.reshape(values.shape)))
    for names, z in standardised:
        if len(names) > 1 and z[0, 0].size > 4:
            yield from _between_channels(names, z.reshape(*z.shape[:2], -1))
    for names, z in standardised:
        names, z = names[:_MOST_SERIES], _cropped(z[:, :_MOST_SERIES])
        for axis in range(2, z.ndim):
            if z.shape[axis] >= (_SHORTEST_SERIES if z.ndim == 3 else 4):
                series = np.moveaxis(z, axis, -1).reshape(*z.shape[:2], -1, z.shape[axis])
                yield from _labelled(names, _of_series(series), axis - 2 if z.ndim > 3 else None)
        if z.ndim > 3:
            yield from _labelled(names, _of_images(z))


def _cropped(z: np.ndarray) -> np.ndarray:
    """The first corner of a huge array, which shows its texture as well as all of it."""
    share = min(1, _MOST_NUMBERS / z[0, 0].size) ** (1 / (z.ndim - 2))
    corner = tuple(slice(math.ceil(share * length)) for length in z.shape[2:])
    return z[:, :, *corner]


def _labelled(
    channels: list[str], statistics: dict[str, np.ndarray], axis: int | None = None
) -> Batches:
    pairs = itertools.product(statistics, channels)
    coordinates = [Coordinate("statistic", (name,), statistic, axis) for statistic, name in pairs]
    yield coordinates, np.stack(list(statistics.values()), axis=1)


def _mean_product(first: np.ndarray, second: np.ndarray) -> Float[np.ndarray, "B C"]:
    """The mean over all axes after the channel."""
    axes = "ijklmnopq"[: first.ndim - 2]
    return np.einsum(f"bc{axes},bc{axes}->bc", first, second) / math.prod(first.shape[2:])


def _moments(z: Float[np.ndarray, "B C n"], mean: np.ndarray, sd: np.ndarray) -> dict:
    found = {"mean": mean, "sd": sd}
    if z.shape[2] < 5:
        return found
    ordered = np.sort(z[..., :: -(-z.shape[2] // _MOST_NUMBERS)])
    count, squares = ordered.shape[2], z * z
    low, high = ordered[..., 0], ordered[..., -1]
    median = (ordered[..., count // 2] + ordered[..., (count - 1) // 2]) / 2
    return found | {
        "root mean square": np.hypot(mean, sd),
        "median": mean + sd * median,
        "least value": mean + sd * low,
        "greatest value": mean + sd * high,
        "skewness": _mean_product(squares, z),
        "kurtosis": _mean_product(squares, squares),
        "standardised median": median,
        "standardised midrange": (low + high) / 2,
        "standardised quartile range": ordered[..., -1 - count // 4] - ordered[..., count // 4],
    }


def _between_channels(names: list[str], z: Float[np.ndarray, "B C n"]) -> Batches:
    first, second = np.triu_indices(len(names), 1)
    products = {"correlation": z @ z.mT}
    if len(names) <= _MOST_SERIES:
        squares, lagged = z * z - 1, z[..., 1:] @ z[..., :-1].mT
        bend = squares @ z.mT
        products |= {
            "correlation of the squares": squares @ squares.mT,
            "bend": bend,
            "reverse bend": bend.mT,
            "lagged correlation": lagged,
            "reverse lagged correlation": lagged.mT,
        }
    for statistic, matrix in products.items():
        pairs = zip(first, second, strict=True)
        coordinates = [Coordinate("statistic", (names[a], names[b]), statistic) for a, b in pairs]
        yield coordinates, matrix[:, first, second] / z.shape[2]


def _of_series(z: Float[np.ndarray, "B C rows n"]) -> dict:
    length, squares = z.shape[3], z * z - 1
    # Half the length is a lag too, since a vector may be two paired arrays laid end to end.
    lags = sorted({*(lag for lag in _LAGS if lag <= length / 4), length // 2})
    found = {
        f"lag-{lag} autocorrelation": _mean_product(z[..., lag:], z[..., :-lag]) for lag in lags
    }
    spectrum = fft.rfft(z)
    power = (spectrum.real**2 + spectrum.imag**2).mean(2)[..., 1:]
    place = np.linspace(-1, 1, length, dtype=np.float32)
    profile, energy = z.mean(2), squares.mean(2)
    found |= {
        "volatility clustering": _mean_product(squares[..., 1:], squares[..., :-1]),
        "forward nonlinearity": _mean_product(z[..., 1:], squares[..., :-1]),
        "backward nonlinearity": _mean_product(squares[..., 1:], z[..., :-1]),
        "trend": profile @ place / length,
        "trend in the variance": energy @ place / length,
        "bow in the variance": energy @ place**2 / length,
        "place of the largest swing": energy.argmax(2),
        "place of the sharpest change": np.abs(profile.cumsum(2)).argmax(2),
        "peak frequency": (1 + power.argmax(2)) / length,
        "peak's share of the power": power.max(2) / (power.sum(2) + _TINY),
    }
    starts = np.unique((power.shape[2] * np.array([0, 1 / 16, 1 / 8, 1 / 4, 1 / 2])).astype(int))
    shares = np.add.reduceat(power, starts, 2) / (power.sum(2, keepdims=True) + _TINY)
    for k, start in enumerate(starts):
        found[f"share of the power in the band from {(1 + start) / length:.2g}"] = shares[..., k]
    return found


def _of_images(z: np.ndarray) -> dict:
    """The direction of the texture in the last two axes, and the tilt of the bright part."""
    down, across = z[..., 1:, 1:] - z[..., :-1, 1:], z[..., 1:, 1:] - z[..., 1:, :-1]
    steep, flat = _mean_product(down, down), _mean_product(across, across)
    rising = _mean_product(z[..., 1:, 1:], z[..., :-1, :-1])
    falling = _mean_product(z[..., 1:, :-1], z[..., :-1, 1:])
    rows, columns = (np.linspace(-1, 1, length, dtype=np.float32) for length in z.shape[-2:])
    saddle = np.broadcast_to(rows[:, None] * columns, z.shape)
    return {
        "anisotropy": (steep - flat) / (steep + flat + _TINY),
        "diagonal anisotropy": (rising - falling) / (steep + flat + _TINY),
        "tilt": _mean_product(z * z, saddle),
    }
