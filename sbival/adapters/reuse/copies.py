"""Constants of a model that were computed from its observed data, and so would not be simulated."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from sbival.adapters.reuse import alignment
from sbival.adapters.reuse.coincidence import FEWEST_VALUES, Series, is_round, known, looks_real

_MOST_COLUMNS = 16
"""Data with more columns than this are searched for as a whole only."""
_SCALES = (np.positive, np.log, np.log1p, np.exp, np.expm1)
_SPREAD_MULTIPLES = (1, 2, 2.5, 3, 5, 10)
"""Priors are commonly scaled to these multiples of the data's standard deviation."""


class Line(NamedTuple):
    """Observed `values` in a row, and their flat `positions` in all the sites' data together."""

    site: str
    values: Series
    positions: Int[np.ndarray, " n"]


class Copy(NamedTuple):
    """A constant's flat `places` hold the data of `site`, at those `positions` of a `Line`.

    It `is_whole` if they are not shifted, and `is_equal` if they are in the same units too.
    """

    site: str
    positions: Int[np.ndarray, " n"]
    places: Int[np.ndarray, " n"]
    is_whole: bool
    is_equal: bool

    def in_words(self) -> str:
        """How the data appear in the constant."""
        how = [*["shifted"] * (not self.is_whole), *["in other units"] * (not self.is_equal)]
        return f"a copy of its data, {' and '.join(how)}," if how else "a copy of its data"


def numbers(value: Any) -> np.ndarray:
    """As float64, with NaN for what is not finite. What holds no real numbers becomes empty."""
    array = np.asarray(value)
    array = array.astype(float) if array.dtype.kind in "biuf" else np.zeros(0)
    return np.where(np.isfinite(array), array, np.nan)


def real_lines(data: Mapping[str, Any]) -> list[Line]:
    """The rows of data to search for, without placeholders. NaN marks what is not observed."""
    lines, scalars, start = list[Line](), list[Line](), 0
    for site, value in data.items():
        values = numbers(value)
        positions, start = start + np.arange(values.size).reshape(values.shape), start + values.size
        (scalars if values.size == 1 else lines).append(
            Line(site, values.ravel(), positions.ravel())
        )
        for axis in (0, -1) if values.ndim > 1 else ():
            if 1 < values.shape[axis] <= min(_MOST_COLUMNS, values.size // FEWEST_VALUES):
                parts = zip(
                    *(np.moveaxis(own, axis, 0) for own in (values, positions)), strict=True
                )
                lines += [Line(site, part.ravel(), where.ravel()) for part, where in parts]
    if scalars:  # A loop observes a series at one site for each entry.
        sites, *columns = zip(*scalars, strict=True)
        lines.append(Line(sites[0], *map(np.concatenate, columns)))
    return [line for line in lines if looks_real(line.values)]


def copies_in(constant: Any, lines: list[Line]) -> Iterator[Copy]:
    """Yield the copies of those lines that the constant holds, in a row or down a column."""
    values = numbers(constant)
    if values.size < FEWEST_VALUES:
        return
    by_row = np.arange(values.size).reshape(values.shape).squeeze()
    orders = [by_row.ravel(), *[np.moveaxis(by_row, -1, 0).ravel()] * (by_row.ndim > 1)]
    is_taken = np.zeros(values.size, bool)
    for order, line in itertools.product(orders, lines):
        for match, is_equal in _matches(line.values, values.ravel()[order]):
            positions, places = line.positions[match.entries], order[match.places]
            # A value or two may be there for their own sake, such as the first of a series.
            if (~is_taken[places]).sum() >= FEWEST_VALUES - 1:
                is_taken[places] = True
                yield Copy(line.site, positions, places, match.is_aligned, is_equal)


def _matches(series: Series, other: Series) -> Iterator[tuple[alignment.Match, bool]]:
    """Each match, and whether it is in the series' own units."""
    yield from ((own, True) for own in alignment.equal_matches(series, other, may_pad=True))
    yield from ((own, True) for own in alignment.shuffled_matches(series, other))
    for scale in _SCALES:
        with np.errstate(all="ignore"):
            scaled = numbers(scale(series))
            usable = len(known(scaled)) == len(known(series)) and abs(known(scaled)).max() < 1e100
        if usable and looks_real(scaled):
            yield from ((own, False) for own in alignment.rescaled_matches(scaled, other))


def statistic_in(constants: Iterable[Any], lines: list[Line]) -> str | None:
    """A site whose mean, spread or extreme is among these constants, as in a scaled prior."""
    scalars = np.array([own.flat[0] for own in map(numbers, constants) if _is_one_value(own)])
    scalars = scalars[~is_round(scalars), None]
    for line in lines if len(scalars) else ():
        values = known(line.values)
        spreads = np.array([values.std(), values.std(ddof=1)])
        statistics = [values.mean(), np.median(values), values.min(), values.max(), np.ptp(values)]
        statistics += [*spreads**2, *1 / spreads, *np.outer(_SPREAD_MULTIPLES, spreads).flat]
        if np.isclose(scalars, statistics, rtol=2e-6, atol=0).any():
            return line.site
    return None


def _is_one_value(values: np.ndarray) -> bool:
    return values.size > 0 and bool((values == values.flat[0]).all())


def held_fixed_note(names: str) -> str:
    """The report's sentence on distributions whose numbers were computed from the user's data."""
    return (
        f"Held fixed: the numbers that your data gave to the distribution of {names}. They were "
        "not computed anew for each simulated data set, so the verdict is for this model with "
        "these numbers, and not for the rule that chose them."
    )
