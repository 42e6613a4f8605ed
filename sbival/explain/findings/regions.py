"""Finding the data for which the inference is wrong.

A region is a range of one coordinate, or of two, in which a quantity's ranks differ from its ranks
elsewhere by more than the search would find by chance. An error that is everywhere has no region.
"""

import dataclasses
import decimal
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, UInt8
from scipy import special

from sbival.core.records import Tolerance
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.data.binning import NUM_BINS, sum_by_bin
from sbival.diagnostics.data.summaries import Coordinate
from sbival.diagnostics.scores.table import BinnedData, ScoreTable
from sbival.explain.findings.faults import Condition, Fault, feature_fault
from sbival.stats.nulls.weighted_sums import unit_scores

_FEWEST_DIGITS, _MOST_DIGITS = 3, 15
"""The significant digits of a region's bounds. A float64 holds no more than 15 for certain."""
_MOST_MOVED = 0.005
"""The share of the simulations that the rounding of a bound may move to its other side."""
_FALSE_REGIONS = 0.005
"""The chance of a region when the error is the same everywhere, at most."""
_AFTER_LOCAL_REJECTION = 5.0
"""The laxer bound on a split's p-value times the number of splits tried, which can exceed 1. It
applies where a local test has already shown that the error depends on the data."""
_PLAINLY_SHOWN = 1e-5
"""The p-value at which a factor shows an error well enough to stand in for a product."""
_FALSE_REFINEMENTS, _FEWEST_SIMULATIONS = 0.05, 10
"""The p-value that a second condition needs, and the simulations each side of a split needs."""
_WRONG, _RIGHT = 3.3, 2.5
"""A part of the data counts as wrong above the first z-value, and as right below the second."""
_DECISIVE = 6.0
"""Larger z-values are scaled down to this to choose a split. Otherwise their noise would outweigh
the preference for a plain rule: one bound, on the data themselves."""
_MOST_SEARCHED, _ROWS_AT_ONCE = 12, 2048
"""The features that are searched, to bound the time, and the rows in a block, to bound memory."""
_STEADY = 30
"""An estimate serves as a coordinate only if its variance is this many times that of its noise."""
_STARTS, _STOPS = np.triu_indices(NUM_BINS, 1)
_RANGE_WEIGHTS = np.where(_STARTS == 0, 0.7 / (NUM_BINS - 1), 0.3 / len(_STARTS))
"""Each range's share of the level. Ranges with one bound get most, as they are plainer. Those
that end at the top are not listed, since each is the outside of one that starts at the bottom."""


class Range(NamedTuple):
    """The simulations whose bin along `coordinate` is one of those `chosen`."""

    binned: BinnedData
    coordinate: int
    chosen: Bool[np.ndarray, " bins"]

    @property
    def rows(self) -> Bool[np.ndarray, " N"]:
        """Whether each simulation is in it."""
        return self.chosen[self.binned.bins[:, self.coordinate]]

    def stretches(self) -> list["Range"]:
        """Its unbroken parts, in order. A bin that ties have left empty does not break a part."""
        filled = np.flatnonzero(np.bincount(self.binned.bins[:, self.coordinate]))
        runs = np.split(filled, 1 + np.flatnonzero(np.diff(self.chosen[filled])))
        every = np.arange(len(self.chosen))
        return [self._replace(chosen=np.isin(every, run)) for run in runs if self.chosen[run[0]]]

    def condition(self) -> Condition:
        """The range as bounds on its coordinate, each with as few digits as will do."""
        binned = self.binned
        bins, edges = binned.bins[:, self.coordinate], binned.edges[self.coordinate]
        values, spans = binned.values[:, self.coordinate], []
        for stretch in self.stretches():
            first, last = np.flatnonzero(stretch.chosen)[[0, -1]]
            # The greatest value below the stretch, and the greatest in it.
            below = edges[bins[bins < first].max()] if first > bins.min() else None
            spans.append(_span(values, below, edges[last] if last < bins.max() else None))
        return Condition(binned.coordinates[self.coordinate], tuple(spans))


def _span(
    values: Float[np.ndarray, " n"], below: float | None, top: float | None
) -> tuple[float | None, float | None]:
    """Bounds for the values above `below` and up to `top`. Only a lone lower bound is exclusive."""
    inside = values if below is None else values[values > below]
    inside = inside if top is None else inside[inside <= top]
    if len(inside) > 1 and not np.ptp(inside):
        gap = np.abs(values - inside[0])[values != inside[0]].min(initial=np.inf)
        digits = _FEWEST_DIGITS + int(np.log10(max(1, abs(inside[0]) / gap)))
        return (only := float(f"{inside[0]:.{digits}g}")), only
    if top is None:
        assert below is not None
        return _upper_bound(values, below), None
    low = None if below is None else -_upper_bound(-values, -inside.min(initial=top))
    return low, _upper_bound(values, top)


def _upper_bound(values: Float[np.ndarray, " n"], exact: float) -> float:
    """A number of few digits that has nearly the same values at or below it.

    Plain rounding could move all the simulations that tie at the bound, or all at a large offset.
    """
    wanted = np.count_nonzero(values <= exact)
    for digits in range(_FEWEST_DIGITS, _MOST_DIGITS):
        for rounding in (decimal.ROUND_HALF_EVEN, decimal.ROUND_CEILING):
            bound = float(decimal.Context(digits, rounding).create_decimal(float(exact)))
            if abs(np.count_nonzero(values <= bound) - wanted) <= _MOST_MOVED * len(values):
                return bound
    return exact


class FaultyRegion(NamedTuple):
    """A region, with its rows among the ranks.

    Attributes:
        z: The z-value of the error inside it.
        contrast: The z-value of the difference from elsewhere, corrected for the search.
        confined: Whether the same error is absent elsewhere.
        rows: Whether each simulation is in it.
        fault: What is wrong there, with the conditions that define the region.
    """

    z: float
    contrast: float
    confined: bool
    rows: Bool[np.ndarray, " N"]
    fault: Fault

    @property
    def over(self) -> list[Coordinate]:
        """The coordinates in the conditions, with products taken apart."""
        parts = (part for condition in self.fault.where for part in condition.coordinate.parts)
        return list(dict.fromkeys(parts))


class _Split(NamedTuple):
    """A range of bins along a coordinate, in which the scores' mean or their variance differs."""

    p_value: float
    of_spread: bool
    coordinate: int
    start: int
    stop: int


def find_regions(
    scores: ScoreTable,
    table: RankTable,
    decisive: set[int],
    tolerance: Tolerance | None,
    time: float,
) -> list[FaultyRegion]:
    """The regions, the worst first.

    `decisive` are the features that a local test has rejected, and `time` is the draws'
    autocorrelation time.
    """
    if scores.binned is None:
        return []
    weights = scores.binned.weights * _steady(scores.binned, table, time)
    if not weights.any():
        return []
    is_given = scores.features.kinds[scores.features.local] == "given"
    is_not_density = [
        scores.features.columns[q].kind != "density"
        for q in scores.features.owner[scores.features.local]
    ]
    # Any fault in a parameter moves the joint features too, so those come second.
    for searched in (is_given & is_not_density, ~is_given):
        places = np.flatnonzero(searched)
        found: list[FaultyRegion] = []
        for place in places[np.argsort(scores.local[places], kind="stable")[:_MOST_SEARCHED]]:
            x = unit_scores(scores.num_ranks, 1)[scores.ranks[:, place]]
            split = _best_split(scores.binned.bins, x, weights, with_spread=is_given[place])
            # Under a large bias all ranks lie at one end, which says nothing of the spread.
            sides = [side.rows for side in _sides(split, scores.binned)]
            if split.of_spread and any(abs(x[rows].sum()) > rows.sum() for rows in sides):
                split = _best_split(scores.binned.bins, x, weights, with_spread=False)
            split = split._replace(p_value=split.p_value * len(places))
            if split.p_value <= (_AFTER_LOCAL_REJECTION if place in decisive else _FALSE_REGIONS):
                split = _without_product(scores.binned, x, split, weights)
                found += _wrong_sides(scores, table, place, x, split, weights, tolerance)
        if found or not decisive:
            break
    return sorted(found, key=lambda region: -abs(region.z))


def ranges_that_differ(binned: BinnedData, x: Float[np.ndarray, " N"]) -> list[Range]:
    """The sides of the clearest split on which scores with a variance of about 1 are off 0."""
    if not binned.weights.any():
        return []
    split = _best_split(binned.bins, x, binned.weights, with_spread=False)
    if split.p_value > _FALSE_REGIONS:
        return []
    sides = _sides(_without_product(binned, x, split, binned.weights), binned)
    wrong = [
        _trimmed(x, side, False) for side in sides if abs(_error_z(x[side.rows], False)) > _WRONG
    ]
    return sorted(wrong, key=lambda side: -abs(_error_z(x[side.rows], False)))


def _steady(binned: BinnedData, table: RankTable, time: float) -> Bool[np.ndarray, " P"]:
    """Mark the coordinates that are fit to define a region.

    A posterior mean or sd is not if much of its variation is noise. That noise is part of the error
    too, so a range of the coordinate would select large errors even for a right posterior.
    """
    swayed: set[tuple[str, tuple[str, ...]]] = set()
    if table.moments is not None:
        truth, mean, sd, pooled = (part[:4096].astype(float) for part in table.moments)
        with np.errstate(all="ignore"):
            count, error = table.num_ranks, truth - mean
            in_mean = (error**2).mean(0) / count**2 + (sd**2).mean(0) * time / count
            in_sd = (np.log1p((error / sd) ** 2 / count) / 2).var(0) + time / count
            steady = pooled.var(0) > _STEADY * in_mean, np.log(sd).var(0) > _STEADY * in_sd
        for group, flags in zip(("centre", "spread"), steady, strict=True):
            swayed |= {(group, (table.columns[q].name,)) for q in np.flatnonzero(~flags)}
    parts = (coordinate.parts for coordinate in binned.coordinates)
    return np.array([swayed.isdisjoint((c.group, c.of) for c in factors) for factors in parts])


def _best_split(
    bins: UInt8[np.ndarray, "N P"],
    x: Float[np.ndarray, " N"],
    weights: Float[np.ndarray, " P"],
    *,
    with_spread: bool,
) -> _Split:
    """The range whose scores differ most from the others, with a weighted Bonferroni p-value."""
    x = (x - x.mean()) / max(x.std(), 1e-6)
    powers = np.stack([np.ones_like(x), x, x**2], axis=1).astype(np.float32)
    chunks = (slice(first, first + _ROWS_AT_ONCE) for first in range(0, len(x), _ROWS_AT_ONCE))
    sums = sum(sum_by_bin(bins[rows], powers[rows]).astype(float) for rows in chunks)
    below = np.pad(np.cumsum(sums, axis=1), ((0, 0), (1, 0), (0, 0)))
    inside = below[:, _STOPS] - below[:, _STARTS]
    sides = np.stack([inside, below[:, -1:] - inside])
    count = sides[..., 0].clip(2)
    mean = sides[..., 1] / count
    variance = (sides[..., 2] - count * mean**2).clip(1e-6) / (count - 1)
    # Each side is given at least the variance of the whole, or a quiet stretch would stand out.
    z = [(mean[0] - mean[1]) / np.sqrt((variance.clip(1) / count).sum(0))]
    if with_spread:  # The cube root of a variance is nearly normal.
        error = np.sqrt(max((x**4).mean() - 1, 1.8) * (1 / count).sum(0)) / 3
        z.append((np.cbrt(variance[0]) - np.cbrt(variance[1])) / error)
    allowed = (count.min(0) >= _FEWEST_SIMULATIONS) * (weights / weights.sum())[:, None]
    with np.errstate(divide="ignore"):
        log_weights = np.log(allowed * _RANGE_WEIGHTS / (2 * len(z)))
    strength = np.abs(z) * (allowed > 0)
    log_p = special.log_ndtr(-strength) - log_weights
    tempered = special.log_ndtr(-strength / max(1, strength.max() / _DECISIVE)) - log_weights
    kind, coordinate, span = np.unravel_index(tempered.argmin(), log_p.shape)
    place = (int(index) for index in (coordinate, _STARTS[span], _STOPS[span]))
    return _Split(float(np.exp(log_p.min())), bool(kind == 1), *place)


def _without_product(
    binned: BinnedData, x: Float[np.ndarray, " N"], split: _Split, weights: np.ndarray
) -> _Split:
    """A split of one of its factors in place of that of a product, if the factor shows it too.

    A product of two related coordinates bends like a parabola, and so imitates a range of either.
    """
    factors = binned.coordinates[split.coordinate].factors
    weights = weights * [coordinate in factors for coordinate in binned.coordinates]
    if not weights.any():
        return split
    plainer = _best_split(binned.bins, x, weights, with_spread=split.of_spread)
    is_enough = plainer.p_value < _PLAINLY_SHOWN and plainer.of_spread == split.of_spread
    return plainer._replace(p_value=split.p_value) if is_enough else split


def _error_z(x: Float[np.ndarray, " n"], of_spread: bool) -> float:
    """How far these scores are from those of uniform ranks, in their mean or their variance."""
    if len(x) < 2:
        return 0.0
    if of_spread:
        return float((np.cbrt(x.var(ddof=1)) - 1) * 3 * np.sqrt(len(x) / 1.8))
    return float(x.mean() * np.sqrt(len(x) / max(1, x.var())))


def _sides(split: _Split, binned: BinnedData) -> tuple[Range, Range]:
    """The range and its outside."""
    inside = np.isin(np.arange(NUM_BINS), range(split.start, split.stop))
    return Range(binned, split.coordinate, inside), Range(binned, split.coordinate, ~inside)


def _wrong_sides(
    scores: ScoreTable,
    table: RankTable,
    place: int,
    x: Float[np.ndarray, " N"],
    split: _Split,
    weights: Float[np.ndarray, " P"],
    tolerance: Tolerance | None,
) -> Iterator[FaultyRegion]:
    assert scores.binned is not None
    contrast = float(-special.ndtri(np.clip(split.p_value, 1e-300, 1) / 2))
    for side in _sides(split, scores.binned):
        if abs(_error_z(x[side.rows], split.of_spread)) < _WRONG:
            continue
        ranges = [side := _trimmed(x, side, split.of_spread)]
        others = weights * (np.arange(len(weights)) != side.coordinate)
        if second := _wrong_part(x, side, others, split.of_spread):
            ranges.append(second)
        rows = np.all([condition.rows for condition in ranges], axis=0)
        z, elsewhere = (_error_z(x[part], split.of_spread) for part in (rows, ~rows))
        if fault := _fault(scores, table, place, rows, split.of_spread, tolerance):
            fault = dataclasses.replace(fault, where=tuple(r.condition() for r in ranges))
            yield FaultyRegion(z, contrast, elsewhere * np.sign(z) < _WRONG, rows, fault)


def _trimmed(x: Float[np.ndarray, " N"], side: Range, of_spread: bool) -> Range:
    """The side without the stretches of its own coordinate in which nothing is wrong.

    A split has two sides, but an error can have three levels: large, small and none.
    """
    alone = 1.0 * (np.arange(len(side.binned.coordinates)) == side.coordinate)
    if part := _wrong_part(x, side, alone, of_spread):
        narrower = side._replace(chosen=side.chosen & part.chosen)
        if len(narrower.stretches()) <= len(side.stretches()):
            side = narrower
    stretches = side.stretches()
    z = np.array([_error_z(x[stretch.rows], of_spread) for stretch in stretches])
    wrong = z * np.sign(_error_z(x[side.rows], of_spread)) > _RIGHT
    return stretches[wrong.argmax()] if wrong.sum() == 1 else side


def _wrong_part(
    x: Float[np.ndarray, " N"], side: Range, weights: Float[np.ndarray, " P"], of_spread: bool
) -> Range | None:
    """A second condition, if it cuts off a part of the side in which nothing is wrong."""
    if not weights.any():
        return None
    rows = side.rows
    split = _best_split(side.binned.bins[rows], x[rows], weights, with_spread=of_spread)
    if split.p_value > _FALSE_REFINEMENTS or split.of_spread != of_spread:
        return None
    for part in _sides(split, side.binned):
        inside = part.rows
        kept, cut = (abs(_error_z(x[rows & half], of_spread)) for half in (inside, ~inside))
        if kept > _WRONG and cut < _RIGHT:
            return part
    return None


def _fault(
    scores: ScoreTable,
    table: RankTable,
    place: int,
    rows: Bool[np.ndarray, " N"],
    of_spread: bool,
    tolerance: Tolerance | None,
) -> Fault | None:
    """What is wrong in these rows, unless it is tolerated."""
    feature = scores.features.local[place]
    kind, names = scores.features.kinds[feature], scores.features.names(feature)
    if kind != "given":
        is_excess = scores.ranks[rows, place].mean() < (scores.num_ranks - 1) / 2
        return dataclasses.replace(feature_fault(kind, names), is_excess=is_excess)
    column = scores.features.columns[scores.features.owner[feature]]
    if table.errors is None or column not in table.columns:
        return None
    sizes = table.errors.among(np.flatnonzero(rows), [table.columns.index(column)])
    bias, spread = sizes.bias.item(), sizes.spread.item()
    if tolerance and abs(bias) <= tolerance.bias and abs(spread - 1) <= tolerance.spread:
        return None
    if of_spread:
        return Fault("data_dependent_spread", "quantity", names, spread)
    return Fault("data_dependent_bias", "quantity", names, bias)
