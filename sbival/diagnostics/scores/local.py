"""Score tests for errors that depend on the data.

Each test is a sum over simulations of a rank's score times a weight. The weight is a line, a wave
or an interval along one coordinate of `binning`, so sums by bin are all that needs keeping.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy import special

from sbival.diagnostics.data.binning import NUM_BINS, bins_within, sum_by_bin
from sbival.stats.nulls import union, weighted_sums

_INTERVALS = [
    *((0, end) for end in (1, 2, 3, 4, 5, 6, 8)),
    *((start, NUM_BINS) for start in (8, 10, 11, 12, 13, 14, 15)),
    *((start, start + 2) for start in range(3, 12, 2)),
    *((start, start + 4) for start in (2, 4, 6, 8, 10)),
    (5, 11),
]
_WAVES = np.arange(2, 9)  # The cosines that are tried have this many half periods.
_CURVE_WEIGHTS = np.array([0.3, 0.1, *np.full(len(_WAVES), 0.15 / len(_WAVES))])
_WEIGHTS = np.concatenate([_CURVE_WEIGHTS, np.full(len(_INTERVALS), 0.45 / len(_INTERVALS))])
"""The parts of the level of the line, the parabola, the waves and the intervals."""
_FEWEST_IN_INTERVAL = 4  # A sum over fewer simulations is not tested, as its tail is too rough.
_TRIED = 2  # Accurate tails are slow, so only this many tests of each score get one.
_AT_ONCE = 128  # Scores are tested in batches, which limits the memory.
_REPEATS = 32  # Simulations of how often the tests reject together. More would take longer.


class BinSums(NamedTuple):
    """The count and the sums of H scores in each bin. Under a tolerance a score has a range."""

    counts: Float[np.ndarray, "P bins"]
    least: Float[np.ndarray, "P bins H"]
    greatest: Float[np.ndarray, "P bins H"] | None


def add_sums(
    sums: BinSums | None,
    bins: UInt8[np.ndarray, "N P"],
    least: Float[np.ndarray, "N H"],
    greatest: Float[np.ndarray, "N H"] | None,
) -> BinSums:
    """Add these simulations."""
    size = least.shape[1]
    parts = [np.ones_like(least[:, :1]), least, *([] if greatest is None else [greatest])]
    new = sum_by_bin(bins, np.concatenate(parts, axis=1))
    most = None if greatest is None else new[..., 1 + size :]
    added = BinSums(new[..., 0], new[..., 1 : 1 + size], most)
    return added if sums is None else jax.tree.map(np.add, added, sums)


def _shapes(counts: Float[np.ndarray, "P bins"]) -> Float[np.ndarray, "P shapes bins"]:
    """Each bin's weight in each test, scaled so that the test's sum has variance 1."""
    total = counts[0].sum()
    place = ((counts.cumsum(1) - counts / 2) / total).clip(0.005, 0.995)[:, None]
    line = special.ndtri(place)
    curves = np.concatenate([line, line**2, np.cos(np.pi * _WAVES[:, None] * place)], axis=1)
    curves -= curves @ counts[..., None] / total
    intervals = np.tile(bins_within(_INTERVALS), (len(counts), 1, 1))
    shapes = np.concatenate([curves, intervals], axis=1)
    variance = shapes**2 @ counts[..., None]
    enough = variance >= _FEWEST_IN_INTERVAL
    return (enough * shapes / np.sqrt(variance.clip(1))).astype(np.float32)


def _z_values(shapes: np.ndarray, least: np.ndarray, greatest: np.ndarray | None) -> np.ndarray:
    """[P, shapes, H]. Under a tolerance it is the value nearest to 0 that the ranges allow."""
    if greatest is None:
        return shapes @ least
    middle, reach = shapes @ (least + greatest) / 2, np.abs(shapes) @ (greatest - least) / 2
    return middle - middle.clip(-reach, reach)


def centred(sums: BinSums) -> BinSums:
    """Exact sums, less what each score has on average over all the data."""
    mean = sums.least[0].sum(0) / sums.counts[0].sum()
    return sums._replace(least=sums.least - sums.counts[..., None] * mean)


def largest_effects(sums: BinSums) -> Float[np.ndarray, " H"]:
    """For exact sums, the root mean square of each score's mean along its best fitting shape."""
    shapes, size = _shapes(sums.counts), sums.least.shape[2]
    batches = np.split(sums.least, range(_AT_ONCE, size, _AT_ONCE), axis=2)
    largest = np.concatenate([np.abs(shapes @ batch).max((0, 1)) for batch in batches])
    return largest / np.sqrt(sums.counts[0].sum())


def strongest_tests(
    sums: BinSums,
    bins: UInt8[np.ndarray, "n P"],
    weights: Float[np.ndarray, "P H"],
    powers: np.ndarray,
    num_ranks: int,
) -> tuple[Float[np.ndarray, " H"], Int[np.ndarray, " H"]]:
    """Each score's p-value over all its tests, and the coordinate of its strongest test.

    `bins` are those of the first simulations, `weights` divide each score's part of the level
    among the coordinates, and `powers` are 1 for normal scores and 2 for their squares.
    """
    shapes, size = _shapes(sums.counts), len(powers)
    p_values, best = np.ones(size), np.zeros(size, int)
    for power in (1, 2):
        of_power = np.flatnonzero(powers == power)
        for first in range(0, len(of_power), _AT_ONCE):
            batch = of_power[first : first + _AT_ONCE]
            greatest = None if sums.greatest is None else sums.greatest[..., batch]
            z = _z_values(shapes, sums.least[..., batch], greatest)
            p_values[batch], best[batch] = _least_p_values(
                z, shapes, sums.counts, weights[:, batch], num_ranks, power
            )
    # The share is computed at the least p-value. For larger ones it is conservative.
    chances = min(p_values.min(), 1) * weights.mean(1)[:, None] * _WEIGHTS
    return (p_values * _used_share(chances, shapes, bins)).clip(max=1), best


def _least_p_values(
    z: Float[np.ndarray, "P shapes H"],
    shapes: Float[np.ndarray, "P shapes bins"],
    counts: Float[np.ndarray, "P bins"],
    weights: Float[np.ndarray, "P H"],
    num_ranks: int,
    power: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Each score's weighted Bonferroni p-value and best coordinate, from its likeliest tests."""
    columns, kinds = np.arange(z.shape[2]), np.arange(z.shape[1])[:, None]
    evidence = np.square(z)
    evidence += 2 * np.log(weights, dtype=np.float32)[:, None]
    coordinate = (evidence == evidence.max(0)).argmax(0)  # Quicker than argmax on the floats.
    z, weights = z[coordinate, kinds, columns], weights[coordinate, columns] * _WEIGHTS[:, None]
    skew = (shapes**3 @ counts[..., None])[coordinate, kinds, 0] * np.sign(z)
    skew = (skew * (weighted_sums.unit_scores(num_ranks, power) ** 3).mean()).clip(1e-3)
    rough = 6 / skew * (np.cbrt(1 + skew * np.abs(z) / 2) - 1)  # Wilson-Hilferty z-value.
    tried = np.argsort(-(rough**2) - 2 * np.log(weights), axis=0)[:_TRIED]
    z, weights, coordinate = (np.take_along_axis(x, tried, 0) for x in (z, weights, coordinate))
    signed = shapes[coordinate, tried] * np.sign(z)[..., None]
    tails = weighted_sums.upper_tail(
        np.abs(z).ravel().astype(float),
        signed.reshape(-1, NUM_BINS).astype(float),
        counts[coordinate.ravel()],
        num_ranks,
        power,
    )
    p_values = 2 * tails.reshape(z.shape) / weights
    return p_values.min(0), coordinate[p_values.argmin(0), columns]


def _used_share(
    chances: Float[np.ndarray, "P shapes"],
    shapes: Float[np.ndarray, "P shapes bins"],
    bins: UInt8[np.ndarray, "n P"],
) -> float:
    """The share of Bonferroni's bound that is used, as similar tests tend to reject together."""
    counts = sum_by_bin(bins, np.ones((len(bins), 1), np.float32))
    variance = shapes**2 @ counts
    shapes = shapes / np.sqrt(variance.clip(1e-12))
    chances = chances * (variance[..., 0] > 0)

    def terms_of(chosen: np.ndarray) -> np.ndarray:
        coordinate, kind = np.divmod(chosen, shapes.shape[1])
        return np.take_along_axis(shapes[coordinate, kind], bins[:, coordinate].T, 1)

    def statistics_of(noise: np.ndarray) -> np.ndarray:
        return (shapes @ sum_by_bin(bins, noise.T)).reshape(-1, len(noise)).T

    return union.used_share(chances.ravel(), terms_of, statistics_of, _REPEATS)
