"""Whether an array holds a series of observed values: whole, shifted, shuffled or in other units.

A regression of `y[1:]` on `lag = y[:-1] / 10` has such an array. Agreement alone proves nothing, as
placeholders such as zeros agree with many arrays, and small counts agree by chance. So a match
counts only if its values are irregular, and too many to be a coincidence.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Series = Float[np.ndarray, " _"]

FEWEST_VALUES = 5
"""Two shorter lists of small whole numbers could be equal just because both were made up."""
_FEWEST_SCATTERED = 8
"""The distinct values that must match where the matches have no pattern to support them."""
_IRREGULAR_COMPLEXITY = 8
"""About the Lempel-Ziv complexity of 30 coin tosses. Zeros, ranges and cycles have 1 to 4."""
_IRREGULAR_SHARE = 0.75
"""A series too short for that complexity needs this share of its length instead."""
_RECURRENCE_ORDER, _RECURRENCE_ERROR = 4, 1e-3
"""Four earlier steps predict a cubic, an exponential, or two waves, to within rounding."""
_MOST_EXAMINED = 2000
"""Regularity is judged from this many entries, which bounds the time spent on long data."""
_SPARE_BITS = 20
"""A match counts if chance would give it less than once in a million searches."""
_LARGEST_DIVISOR, _LARGEST_COUNT = 100, 10_000
"""With larger whole numbers, most values would be within float32's rounding of some ratio."""
_PRECISION = 1e-4
"""A share of the series' typical step. Rounding to float32 stays within it, and noise does not."""
_BEND_PRECISION = 2e-3
"""It is looser, since a bend has the rounding of three entries and only proposes a shift."""
_VOTERS, _SHIFTS_TRIED = 12, 6
"""The entries that vote for shifts, from each end and from all over, and the winners that are
checked in full. Each costs one pass over the array."""
_MISS_BITS = 2
"""The vote against a shift by an entry that disagrees. In a panel, one in four rightly may."""


class Match(NamedTuple):
    """The series' `entries` are in the other array at `places`, unshifted if it `is_aligned`."""

    entries: Int[np.ndarray, " n"]
    places: Int[np.ndarray, " n"]
    is_aligned: bool


def finite(values: np.ndarray) -> Series:
    return values[np.isfinite(values)]


def is_round(values: np.ndarray) -> np.ndarray:
    """Which values have at most four significant digits, as numbers that people type do."""
    sizes = np.where(values == 0, 1, abs(values))
    digits = sizes / 10 ** np.floor(np.log10(sizes) - 3)
    return abs(digits - digits.round()) < 2e-3


def _complexity(values: Series) -> int:
    """Count the stretches that have not come before (Lempel-Ziv), up to what is irregular."""
    rounding = 1e-4 * np.ptp(values) + 1e-6 * abs(values).max() or 1
    ordered = np.sort(values)
    # Values that differ by rounding alone, as the steps of a linspace do, become one letter.
    letters = np.searchsorted(ordered[1:][np.diff(ordered) > rounding], values, side="right")
    text, count, start = "".join(map(chr, letters)), 0, 0
    for end in range(1, len(text) + 1):
        if count < _IRREGULAR_COMPLEXITY and text[start:end] not in text[: end - 1]:
            count, start = count + 1, end
    return count


def _follows_a_formula(steps: Series) -> bool:
    """Whether one linear function gives each step from the steps before it."""
    if len(steps) < 3 * _RECURRENCE_ORDER:  # With few rows, any series fits some function.
        return False
    rows = np.lib.stride_tricks.sliding_window_view(steps, _RECURRENCE_ORDER + 1)
    rows = rows / np.maximum(abs(rows).max(1, keepdims=True), np.finfo(float).tiny)
    return bool(np.linalg.svd(rows, compute_uv=False)[-1] < _RECURRENCE_ERROR)


def looks_real(values: np.ndarray) -> bool:
    """Whether the values are too irregular for a placeholder, such as zeros, a range or a wave."""
    values = finite(values)
    if len(values) < (FEWEST_VALUES if (values == values.round()).all() else 3):
        return False
    # A constant start is skipped, since rare events may begin late in a long series.
    values = values[max(0, np.argmax(values != values[0]) - FEWEST_VALUES) :][:_MOST_EXAMINED]
    steps = np.diff(values)
    complexity = min(_complexity(values - np.median(values)), 1 + _complexity(steps))
    needed = min(_IRREGULAR_COMPLEXITY, _IRREGULAR_SHARE * len(values))
    return complexity >= needed and not _follows_a_formula(steps)


def _is_unmistakable(matched: Series, series: Series) -> bool:
    """Whether a matched value is a long decimal of continuous data, which chance never repeats."""
    if len(set(series := finite(series))) < len(series):
        return False
    return not all(map(_may_be_from_counts, matched[~is_round(matched)]))


@np.errstate(over="ignore")
def _may_be_from_counts(value: float) -> bool:
    """Whether the value is a ratio of small whole numbers, or the log or the root of one."""
    wholes = np.r_[np.exp(value), 10**value, value**2, value * np.arange(1, _LARGEST_DIVISOR)]
    wholes = wholes[(abs(wholes) > 0.5) & (abs(wholes) < _LARGEST_COUNT)]
    return bool(np.isclose(wholes, wholes.round(), rtol=1e-6, atol=0).any())


def _is_beyond_chance(matched: Series, series: Series, num_shifts: int, num_fitted: int) -> bool:
    """Whether the matched values are too many and too irregular to agree by chance at any shift.

    A fitted change of units makes `num_fitted` values agree in any case, so they do not count.
    """
    levels, counts = np.unique(series := finite(series), return_counts=True)
    bits = -np.log2(counts / len(series))[np.searchsorted(levels, matched)]
    if len(levels) == len(series):  # No value comes twice, so many unseen values are possible too.
        bits += np.log2(np.median(gaps := np.diff(levels)) / gaps.min())
    is_unlikely = bits[num_fitted:].sum() >= np.log2(num_shifts) + _SPARE_BITS
    return bool(is_unlikely) and looks_real(matched)


def _tolerance(series: Series) -> Series:
    """How far a copy of each entry may be off. A common offset, as in dates, does not widen it."""
    steps = abs(np.diff(values := finite(series)))
    return _PRECISION * (np.median(steps[steps > 0]) + abs(series - np.median(values)))


@np.errstate(all="ignore")
def _bends(series: Series) -> Series:
    """Describe each three entries in a row by a number that no change of units alters."""
    first, second = np.diff(series)[:-1], np.diff(series)[1:]
    return first * (first + 2 * second) / (first**2 + second**2)


def _likely_shifts(series: Series, other: Series, tolerance: Series) -> list[int]:
    """Shifts at which `other[entry + shift]` often equals `series[entry]`, the likeliest first."""
    # Only entries that differ from the one before vote. A run of zeros agrees at many shifts.
    changes = np.flatnonzero(np.isfinite(series) & (np.diff(series, prepend=np.nan) != 0))
    spread = changes[:: max(1, len(changes) // _VOTERS)]
    votes = np.zeros(len(series) + len(other), np.float32)
    against = -_MISS_BITS * np.isfinite(other)
    for entry in {*changes[:_VOTERS], *changes[-_VOTERS:], *spread}:
        start, agrees = len(series) - entry, abs(other - series[entry]) <= tolerance[entry]
        bits = np.log2(len(series) / (abs(series - series[entry]) <= tolerance[entry]).sum())
        votes[start : start + len(other)] += np.where(agrees, bits, against)
    best = np.flatnonzero(votes > 0)
    return list(best[np.argsort(-votes[best], kind="stable")[:_SHIFTS_TRIED]] - len(series))


def _overlap(series: Series, other: Series, shift: int) -> Int[np.ndarray, " n"]:
    """The entries of the series at which both arrays have a finite value."""
    entries = np.arange(max(0, -shift), min(len(series), len(other) - shift))
    return entries[np.isfinite(series[entries] + other[entries + shift])]


def _lagged(series: Series, entries: np.ndarray, agrees: Bool[np.ndarray, " n"]) -> np.ndarray:
    """The entries that agree, if they are at least half and the rest look like a lag's padding."""
    misses = np.flatnonzero(~agrees)
    longest_run = max(np.split(np.arange(len(entries)), misses), key=len)
    patterns = [entries[longest_run[agrees[longest_run]]]]
    # In a panel of equally long series, the padding comes at regular intervals.
    if (length := np.gcd.reduce(np.diff(entries[misses]))) > 1:
        patterns.append(entries[(entries - entries[misses[0]]) % length != 0])
    # In a ragged panel it comes anywhere. A value that its neighbour repeats is then no evidence.
    steps = np.diff(series, prepend=np.nan, append=np.nan)
    scattered = entries[agrees & (steps[entries] != 0) & (steps[entries + 1] != 0)]
    if len(set(series[scattered])) >= _FEWEST_SCATTERED:
        patterns.append(scattered)
    best = max(patterns, key=len)
    return best if 2 * len(best) >= len(entries) else best[:0]


def _matches_at(
    series: Series, other: Series, shift: int, *, may_pad: bool, num_fitted: int = 0
) -> Iterator[Match]:
    """Yield the match at this shift, if there is one that chance does not explain."""
    entries, is_aligned = _overlap(series, other, shift), shift % len(series) == 0
    tolerance = _tolerance(series)
    agrees = abs(other[entries + shift] - series[entries]) <= tolerance[entries]
    if not agrees.all():
        # Without a shift, partial agreement is innocent: a count often equals its number of
        # trials, and a censored time its bound.
        entries = _lagged(series, entries, agrees) if may_pad and not is_aligned else entries[:0]
    if not len(entries):
        return
    is_exact = np.isclose(other[entries + shift], series[entries], np.finfo("f4").eps, atol=0)
    # Values that the tolerance cannot tell apart are one value, however many digits they have.
    coarse = np.round((series - np.nanmedian(series)) / np.nanmin(tolerance))
    is_sure = not num_fitted and _is_unmistakable(series[entries[is_exact]], series)
    if is_sure or _is_beyond_chance(coarse[entries], coarse, len(series) + len(other), num_fitted):
        yield Match(entries, entries + shift, is_aligned)


def equal_matches(series: Series, other: Series, *, may_pad: bool) -> Iterator[Match]:
    """Where `other` has the series' values. Unless it `may_pad`, all the overlap must agree."""
    for shift in _likely_shifts(series, other, _tolerance(series)):
        yield from _matches_at(series, other, shift, may_pad=may_pad)


def rescaled_matches(series: Series, other: Series) -> Iterator[Match]:
    """Where `other` has the series in other units, as when it was centred or standardised."""
    bends, other_bends = _bends(series), _bends(other)
    for shift in _likely_shifts(bends, other_bends, np.full(len(bends), _BEND_PRECISION)):
        entries = _overlap(bends, other_bends, shift)
        entries = entries[abs(other_bends[entries + shift] - bends[entries]) <= _BEND_PRECISION]
        entries = entries[other[entries + shift + 1] != other[entries + shift]]
        if len(entries) >= FEWEST_VALUES - 2:  # A series has two bends fewer than values.
            slope = np.median(np.diff(series)[entries] / np.diff(other)[entries + shift])
            rescaled = slope * other + np.median(series[entries] - slope * other[entries + shift])
            yield from _matches_at(series, rescaled, shift, may_pad=True, num_fitted=2)


def shuffled_matches(series: Series, other: Series) -> Iterator[Match]:
    """Where `other` has many values of a continuous series, each at another index."""
    shared, entries, places = np.intersect1d(series, other, return_indices=True)
    # Whole numbers are no evidence, since a long range of indices holds them all.
    moved = ~is_round(shared) & (shared != shared.round()) & ((places - entries) % len(series) != 0)
    if moved.sum() < _FEWEST_SCATTERED:
        return
    # Values on a grid, such as logs of counts, are shared by chance. How often values repeat
    # within each array tells how many shared ones to expect.
    first, second = finite(series), finite(other)
    repeats = sum(len(values) - len(np.unique(values)) for values in (first, second))
    expected = 2 * (1 + repeats) * len(first) * len(second) / (len(first) ** 2 + len(second) ** 2)
    if moved.sum() >= _FEWEST_SCATTERED * expected:
        yield Match(entries[moved], places[moved], False)
