"""Telling real data from a placeholder, and a copy of them from a match by chance."""

import numpy as np
from jaxtyping import Float

Series = Float[np.ndarray, " _"]

FEWEST_VALUES = 5
"""Fewer small whole numbers than this may well be typed alike twice."""
_ENOUGH_NOVELTIES = 8
"""About what 30 tosses of a coin have. Zeros, ranges and their repeats have 1 to 4."""
_NOVEL_SHARE = 0.75
"""A series too short for that many is irregular if this share of its entries is new."""
_RECURRENCE_ORDER, _RECURRENCE_ERROR = 4, 1e-3
"""Four earlier steps predict a cubic, an exponential, or two waves, to within rounding."""
_SPARE_BITS = 20
"""A match counts if chance would give it less than once in a million searches."""
_LARGEST_DIVISOR, _LARGEST_COUNT = 100, 10_000
"""With larger ones, most values would be within float32's rounding of some ratio."""
_EXAMINED = 2000
"""Entries of a series that are read to judge its regularity."""


def known(values: np.ndarray) -> Series:
    """The finite entries."""
    return values[np.isfinite(values)]


def is_round(values: np.ndarray) -> np.ndarray:
    """Which values have at most four significant digits, as those that people type do."""
    sizes = np.where(values == 0, 1, abs(values))
    digits = sizes / 10 ** np.floor(np.log10(sizes) - 3)
    return abs(digits - digits.round()) < 2e-3


def _novelties(values: Series) -> int:
    """The Lempel-Ziv complexity, up to what is enough: how often a stretch has not come before."""
    grid = 1e-4 * np.ptp(values) + 1e-6 * abs(values).max() or 1
    ordered = np.sort(values)
    # Values that differ by rounding alone, as the steps of a linspace do, are one letter.
    letters = np.searchsorted(ordered[1:][np.diff(ordered) > grid], values, side="right")
    text, count, start = "".join(map(chr, letters)), 0, 0
    for end in range(1, len(text) + 1):
        if count < _ENOUGH_NOVELTIES and text[start:end] not in text[: end - 1]:
            count, start = count + 1, end
    return count


def _follows_a_formula(steps: Series) -> bool:
    """Whether each step is one linear function of those before it."""
    if len(steps) < 3 * _RECURRENCE_ORDER:
        return False
    rows = np.lib.stride_tricks.sliding_window_view(steps, _RECURRENCE_ORDER + 1)
    rows = rows / np.maximum(abs(rows).max(1, keepdims=True), np.finfo(float).tiny)
    return bool(np.linalg.svd(rows, compute_uv=False)[-1] < _RECURRENCE_ERROR)


def looks_real(values: np.ndarray) -> bool:
    """Whether they are too irregular to be a placeholder, such as zeros, a range or a wave."""
    values = known(values)
    if len(values) < (FEWEST_VALUES if (values == values.round()).all() else 3):
        return False
    # Rare events may begin late in a long series.
    values = values[max(0, np.argmax(values != values[0]) - FEWEST_VALUES) :][:_EXAMINED]
    steps = np.diff(values)
    novelties = min(_novelties(values - np.median(values)), 1 + _novelties(steps))
    needed = min(_ENOUGH_NOVELTIES, _NOVEL_SHARE * len(values))
    return novelties >= needed and not _follows_a_formula(steps)


def is_unmistakable(matched: Series, series: Series) -> bool:
    """Whether one is a long decimal on no grid, so that no other data would have it by chance."""
    if len(set(series := known(series))) < len(series):
        return False
    return not all(map(_may_be_from_counts, matched[~is_round(matched)]))


def _may_be_from_counts(value: float) -> bool:
    """Whether it is a ratio of small whole numbers, or the log or the root of a whole number."""
    with np.errstate(over="ignore"):
        wholes = np.r_[np.exp(value), 10**value, value**2, value * np.arange(1, _LARGEST_DIVISOR)]
    wholes = wholes[(abs(wholes) > 0.5) & (abs(wholes) < _LARGEST_COUNT)]
    return bool(np.isclose(wholes, wholes.round(), rtol=1e-6, atol=0).any())


def is_beyond_chance(matched: Series, series: Series, *, searched: int, fitted: int) -> bool:
    """Whether these entries of the series are too many and too irregular to match by chance.

    `searched` is the number of shifts tried, and `fitted` the entries spent on a change of units.
    """
    levels, counts = np.unique(series := known(series), return_counts=True)
    surprises = -np.log2(counts / len(series))[np.searchsorted(levels, matched)]
    if len(levels) == len(series):  # No value comes twice, so the grid has room for many more.
        surprises += np.log2(np.median(gaps := np.diff(levels)) / gaps.min())
    return bool(surprises[fitted:].sum() >= np.log2(searched) + _SPARE_BITS) and looks_real(matched)
