"""Named summaries of each data set: its values, moments, correlations and spectrum.

A posterior that is right has errors that no summary predicts. Nothing here knows whether an array
is a set, a series or an image, so each gets the summaries of all that it could be.
"""

import collections
import itertools
import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import fft

from sbival.core.columns import column_names, named_leaves, real_parts
from sbival.core.types import PyTree

Group = Literal["value", "statistic", "embedding", "centre", "spread"]
Named = Iterator[tuple[list[str], np.ndarray]]
"""Names, and their values [B, names]."""

_MOST_VALUES = 128
_MOST_STATISTICS = 384
_MOST_CHANNELS = 12
_MOST_SERIES = 4
_SHORTEST_SERIES = 12
_MOST_NUMBERS = 2**16
_LAGS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
_TINY = 1e-30


class Summaries(NamedTuple):
    """A column for each summary. Values are entries of the data, or means of neighbouring ones."""

    names: list[str]
    groups: list[Group]
    values: Float[np.ndarray, "B P"]


@np.errstate(all="ignore")
def summarise(data: PyTree, embedding: Float[np.ndarray, "B E"] | None) -> Summaries:
    """The summaries of B data sets. At least one of the arguments must hold numbers."""
    leaves = {
        part_name: part.astype(np.float64).clip(-1e100, 1e100)
        for name, leaf in named_leaves(data, "data").items()
        for part_name, part in zip(_part_names(name, leaf), real_parts(leaf), strict=True)
        if leaf.size
    }
    found: list[tuple[Group, Named, int]] = [
        ("value", _values(leaves), 2 * _MOST_VALUES),
        ("statistic", _statistics(leaves), _MOST_STATISTICS),
    ]
    if embedding is not None:
        named = iter([(column_names("embedding", embedding.shape[1:]), embedding)])
        found.append(("embedding", named, embedding.shape[1]))
    names: list[str] = []
    groups: list[Group] = []
    columns = []
    for group, parts, most in found:
        for own_names, values in parts:
            names += own_names
            groups += [group] * len(own_names)
            columns.append(values.reshape(len(values), -1))
            if (most := most - len(own_names)) <= 0:
                break
    return Summaries(names, groups, np.nan_to_num(np.concatenate(columns, axis=1)))


def _part_names(name: str, leaf: np.ndarray) -> list[str]:
    return [f"{name}.real", f"{name}.imag"] if np.iscomplexobj(leaf) else [name]


def _values(leaves: dict[str, np.ndarray]) -> Named:
    """Every entry of a small leaf, and the means of up to 16 tiles of a large one."""
    for name, leaf in sorted(leaves.items(), key=lambda item: item[1].size):
        if leaf[0].size <= _MOST_VALUES:
            yield column_names(name, leaf.shape[1:]), leaf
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
        yield [f"the mean of {name}[{','.join(own)}]" for own in itertools.product(*labels)], leaf


def _channels(leaves: dict[str, np.ndarray]) -> Iterator[tuple[list[str], np.ndarray]]:
    """Arrays [B, channel, ...] of the leaves, and of their slices along a short first or last axis.

    Those of one shape go together, so that a covariate meets its response in another leaf.
    """
    by_shape: dict[tuple, dict[str, np.ndarray]] = collections.defaultdict(dict)
    for name, whole in leaves.items():
        leaf = whole.reshape(len(whole), *(length for length in whole.shape[1:] if length > 1))
        shape, sliced = leaf.shape[1:], False
        if len(shape) > 1:
            for axis, form in ((-1, "{}[...,{}]"), (1, "{}[{}]")):
                if leaf.shape[axis] <= min(_MOST_CHANNELS, 2 * leaf[0].size / leaf.shape[axis]):
                    sliced = True
                    for k, own in enumerate(np.moveaxis(leaf, axis, 0)):
                        by_shape[own.shape[1:]][form.format(name, k)] = own
        if math.prod(shape) > 2:
            own = leaf.reshape(len(leaf), -1) if sliced else leaf
            by_shape[(*own.shape[1:], sliced) if sliced else shape][name] = own
    for channels in by_shape.values():
        names = list(channels)
        for first in range(0, len(names), _MOST_CHANNELS):
            some = names[first : first + _MOST_CHANNELS]
            yield some, np.stack([channels[name] for name in some], axis=1)


def _statistics(leaves: dict[str, np.ndarray]) -> Named:
    """Moments of all channels first, since too many statistics are cut off at the end."""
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
                along = f" along axis {axis - 2}" if z.ndim > 3 else ""
                series = np.moveaxis(z, axis, -1).reshape(*z.shape[:2], -1, z.shape[axis])
                yield from _labelled([name + along for name in names], _of_series(series))
        if z.ndim > 3:
            yield from _labelled(names, _of_images(z))


def _cropped(z: np.ndarray) -> np.ndarray:
    """The first corner of a huge array, which shows its texture as well as all of it."""
    share = min(1, _MOST_NUMBERS / z[0, 0].size) ** (1 / (z.ndim - 2))
    corner = tuple(slice(math.ceil(share * length)) for length in z.shape[2:])
    return z[:, :, *corner]


def _labelled(channels: list[str], statistics: dict[str, np.ndarray]) -> Named:
    names = [f"the {statistic} of {name}" for statistic in statistics for name in channels]
    yield names, np.stack(list(statistics.values()), axis=1)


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


def _between_channels(names: list[str], z: Float[np.ndarray, "B C n"]) -> Named:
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
        labels = [f"the {statistic} of {names[a]} and {names[b]}" for a, b in pairs]
        yield labels, matrix[:, first, second] / z.shape[2]


def _of_series(z: Float[np.ndarray, "B C rows n"]) -> dict:
    length, squares = z.shape[3], z * z - 1
    # A flat vector may be two halves that belong together.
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
