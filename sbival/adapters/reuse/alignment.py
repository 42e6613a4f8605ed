"""Lining up a series of observed values with another array that may hold them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from sbival.adapters.reuse.coincidence import (
    FEWEST_VALUES,
    Series,
    is_beyond_chance,
    is_round,
    is_unmistakable,
    known,
)

_PRECISION = 1e-4
"""Of the series' own steps. Rounding to float32 stays within it, and noise does not."""
_FLOAT32_STEP = 2.0**-23
_BEND_PRECISION = 2e-3
"""A bend compounds the rounding of three entries, and only proposes a shift."""
_ANCHORS = 12
"""So many entries vote for a shift from each end of the series, and as many from all over it."""
_MISS_BITS = 2
"""The vote against a shift of an entry that disagrees, as up to one in four does in a panel."""
_SHIFTS_TRIED = 6
_FEWEST_SCATTERED = 8
"""Distinct values that must match, where the matches form no pattern."""


class Match(NamedTuple):
    """The series' `entries` are in the other array at `places`.

    It `is_aligned` if the two are side by side, without a shift.
    """

    entries: Int[np.ndarray, " n"]
    places: Int[np.ndarray, " n"]
    is_aligned: bool


def _tolerance(series: Series) -> Series:
    """For each entry. It does not grow with a common offset, as that of dates."""
    steps = abs(np.diff(values := known(series)))
    return _PRECISION * (np.median(steps[steps > 0]) + abs(series - np.median(values)))


@np.errstate(all="ignore")
def _bends(series: Series) -> Series:
    """A number for each three entries in a row, which no change of units alters."""
    first, second = np.diff(series)[:-1], np.diff(series)[1:]
    return first * (first + 2 * second) / (first**2 + second**2)


def _likely_shifts(series: Series, other: Series, tolerance: Series) -> list[int]:
    """Shifts at which `other[entry + shift]` often equals `series[entry]`, the likeliest first."""
    # Repeats say little of the shift, and in sparse data most entries are repeats.
    changes = np.flatnonzero(np.isfinite(series) & (np.diff(series, prepend=np.nan) != 0))
    spread = changes[:: max(1, len(changes) // _ANCHORS)]
    votes = np.zeros(len(series) + len(other), np.float32)
    against = -_MISS_BITS * np.isfinite(other)
    for entry in {*changes[:_ANCHORS], *changes[-_ANCHORS:], *spread}:
        start, agrees = len(series) - entry, abs(other - series[entry]) <= tolerance[entry]
        bits = np.log2(len(series) / (abs(series - series[entry]) <= tolerance[entry]).sum())
        votes[start : start + len(other)] += np.where(agrees, bits, against)
    best = np.flatnonzero(votes > 0)
    return list(best[np.argsort(-votes[best], kind="stable")[:_SHIFTS_TRIED]] - len(series))


def _overlap(series: Series, other: Series, shift: int) -> Int[np.ndarray, " n"]:
    entries = np.arange(max(0, -shift), min(len(series), len(other) - shift))
    return entries[np.isfinite(series[entries] + other[entries + shift])]


def _lagged(series: Series, entries: np.ndarray, agrees: Bool[np.ndarray, " n"]) -> np.ndarray:
    """The entries that agree as those of a lag do, which has padding where its series start."""
    misses = np.flatnonzero(~agrees)
    longest = max(np.split(np.arange(len(entries)), misses), key=len)
    found = [entries[longest[agrees[longest]]]]
    if (length := np.gcd.reduce(np.diff(entries[misses]))) > 1:  # A panel of equally long series.
        found.append(entries[(entries - entries[misses[0]]) % length != 0])
    # In a ragged panel the misses have no pattern. Values that linger would agree at any shift.
    steps = np.diff(series, prepend=np.nan, append=np.nan)
    telling = entries[agrees & (steps[entries] != 0) & (steps[entries + 1] != 0)]
    found += [telling] * (len(set(series[telling])) >= _FEWEST_SCATTERED)
    best = max(found, key=len)
    return best if 2 * len(best) >= len(entries) else best[:0]


def _matches_at(
    series: Series, other: Series, shift: int, *, may_pad: bool, fitted: int = 0
) -> Iterator[Match]:
    entries, is_aligned = _overlap(series, other, shift), shift % len(series) == 0
    tolerance = _tolerance(series)
    agrees = abs(other[entries + shift] - series[entries]) <= tolerance[entries]
    if not agrees.all():
        # Side by side, many entries agree in honest models: a count and its number of trials, or
        # a censored time and its bound.
        entries = _lagged(series, entries, agrees) if may_pad and not is_aligned else entries[:0]
    if not len(entries):
        return
    same = np.isclose(other[entries + shift], series[entries], rtol=_FLOAT32_STEP, atol=0)
    # Values that the tolerance cannot tell apart are one value, however many digits they have.
    coarse = np.round((series - np.nanmedian(series)) / np.nanmin(tolerance))
    if (not fitted and is_unmistakable(series[entries[same]], series)) or is_beyond_chance(
        coarse[entries], coarse, searched=len(series) + len(other), fitted=fitted
    ):
        yield Match(entries, entries + shift, is_aligned)


def equal_matches(series: Series, other: Series, *, may_pad: bool) -> Iterator[Match]:
    """Where `other` has the series' own values. Unless it `may_pad`, all the overlap must agree."""
    for shift in _likely_shifts(series, other, _tolerance(series)):
        yield from _matches_at(series, other, shift, may_pad=may_pad)


def rescaled_matches(series: Series, other: Series) -> Iterator[Match]:
    """Where `other` has the series in other units, as when it was centred or standardised."""
    own, others = _bends(series), _bends(other)
    for shift in _likely_shifts(own, others, np.full(len(own), _BEND_PRECISION)):
        entries = _overlap(own, others, shift)
        entries = entries[abs(others[entries + shift] - own[entries]) <= _BEND_PRECISION]
        entries = entries[other[entries + shift + 1] != other[entries + shift]]
        if len(entries) >= FEWEST_VALUES - 2:
            slope = np.median(np.diff(series)[entries] / np.diff(other)[entries + shift])
            offset = np.median(series[entries] - slope * other[entries + shift])
            yield from _matches_at(series, offset + slope * other, shift, may_pad=True, fitted=2)


def shuffled_matches(series: Series, other: Series) -> Iterator[Match]:
    """Where `other` has many of a continuous series' values, in any order but side by side."""
    shared, entries, places = np.intersect1d(series, other, return_indices=True)
    # Whole numbers of any length may all be in a long range of indices.
    is_telling = ~is_round(shared) & (shared != shared.round())
    moved = is_telling & ((places - entries) % len(series) != 0)
    if moved.sum() < _FEWEST_SCATTERED:
        return
    # Values on a grid, such as the logs of counts, come twice within one array as they do in two.
    own, others = known(series), known(other)
    repeats = sum(len(each) - len(np.unique(each)) for each in (own, others))
    expected = 2 * (1 + repeats) * len(own) * len(others) / (len(own) ** 2 + len(others) ** 2)
    if moved.sum() >= _FEWEST_SCATTERED * expected:
        yield Match(entries[moved], places[moved], False)
