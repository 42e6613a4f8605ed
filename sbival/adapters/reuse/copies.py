"""Copies of the observed data in another role of the model, which no simulation would renew.

In `Normal(phi * lag, 1)` with `obs=y[1:]`, where `lag = y[:-1]` was made outside the model, `lag`
would keep the real data. And if two sites both have `obs=y`, a simulation would draw each apart.
Either way the run would pass for another model than the user fits.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from sbival.adapters.reuse import matching
from sbival.adapters.reuse.matching import FEWEST_VALUES, Series, finite, is_round, looks_real

_MOST_COLUMNS = 16
"""Data with more columns than this are searched for only as a whole, to bound the time."""
_SCALES = (np.positive, np.log, np.log1p, np.exp, np.expm1)
_LARGEST_SCALED = 1e100
"""The search squares the values, so a scale on which they get larger could overflow."""
_SPREAD_MULTIPLES = (1, 2, 2.5, 3, 5, 10)
"""Priors are commonly scaled to these multiples of the data's standard deviation."""
_STATISTIC_PRECISION = 2e-6
"""The relative error allowed in a statistic, which may have been computed in float32."""


class ObservedSeries(NamedTuple):
    """A site's data, or one row or column of them. `positions` index all sites' data end to end."""

    site: str
    values: Series
    positions: Int[np.ndarray, " n"]


class Copy(NamedTuple):
    """A constant holds, at its flat `places`, the data that `site` has at these `positions`.

    The copy `is_whole` if it is not shifted, and `is_equal` if it is in the data's units.
    """

    site: str
    positions: Int[np.ndarray, " n"]
    places: Int[np.ndarray, " n"]
    is_whole: bool
    is_equal: bool

    def in_words(self) -> str:
        how = [*["shifted"] * (not self.is_whole), *["in other units"] * (not self.is_equal)]
        return f"a copy of its data, {' and '.join(how)}," if how else "a copy of its data"


def numbers(value: Any) -> np.ndarray:
    """The value in float64, with NaN where it is not finite. Text and the like become empty."""
    array = np.asarray(value)
    array = array.astype(float) if array.dtype.kind in "biuf" else np.zeros(0)
    return np.where(np.isfinite(array), array, np.nan)


def real_series(data: Mapping[str, Any]) -> list[ObservedSeries]:
    """The series to search for, without placeholders. NaN in `data` marks what is not observed."""
    series, scalars, start = list[ObservedSeries](), list[ObservedSeries](), 0
    for site, value in data.items():
        values = numbers(value)
        positions, start = start + np.arange(values.size).reshape(values.shape), start + values.size
        whole = ObservedSeries(site, values.ravel(), positions.ravel())
        (scalars if values.size == 1 else series).append(whole)
        for axis in (0, -1) if values.ndim > 1 else ():
            if 1 < values.shape[axis] <= min(_MOST_COLUMNS, values.size // FEWEST_VALUES):
                rows = zip(
                    np.moveaxis(values, axis, 0), np.moveaxis(positions, axis, 0), strict=True
                )
                series += [ObservedSeries(site, row.ravel(), at.ravel()) for row, at in rows]
    if scalars:  # A model with a loop has a site for each entry, and together they are one series.
        sites, *columns = zip(*scalars, strict=True)
        series.append(ObservedSeries(sites[0], *map(np.concatenate, columns)))
    return [candidate for candidate in series if looks_real(candidate.values)]


def copies_in(constant: Any, observed: list[ObservedSeries]) -> Iterator[Copy]:
    """Yield the copies of these series that the constant holds, along rows or down columns."""
    values = numbers(constant)
    if values.size < FEWEST_VALUES:
        return
    by_row = np.arange(values.size).reshape(values.shape).squeeze()
    orders = [by_row.ravel(), *[np.moveaxis(by_row, -1, 0).ravel()] * (by_row.ndim > 1)]
    is_reported = np.zeros(values.size, bool)
    for order, series in itertools.product(orders, observed):
        for match, is_equal in _matches(series.values, values.ravel()[order]):
            positions, places = series.positions[match.entries], order[match.places]
            # A model may rightly hold a value or two of the data, such as the start of a series.
            if (~is_reported[places]).sum() >= FEWEST_VALUES - 1:
                is_reported[places] = True
                yield Copy(series.site, positions, places, match.is_aligned, is_equal)


def _matches(series: Series, other: Series) -> Iterator[tuple[matching.Match, bool]]:
    """Yield each match, and whether it is in the units of the series."""
    yield from ((match, True) for match in matching.equal_matches(series, other, may_pad=True))
    yield from ((match, True) for match in matching.shuffled_matches(series, other))
    for scale in _SCALES:
        with np.errstate(all="ignore"):
            scaled = numbers(scale(series))
        is_defined = len(finite(scaled)) == len(finite(series))
        if is_defined and abs(finite(scaled)).max() < _LARGEST_SCALED and looks_real(scaled):
            yield from ((match, False) for match in matching.rescaled_matches(scaled, other))


def holds_statistic(constants: Iterable[Any], observed: list[ObservedSeries]) -> bool:
    """Whether a constant is a mean, spread or extreme of the data, as in a prior scaled to them."""
    arrays = (array for array in map(numbers, constants) if array.size)
    scalars = np.array([array.flat[0] for array in arrays if (array == array.flat[0]).all()])
    scalars = scalars[~is_round(scalars), None]
    for series in observed if len(scalars) else ():
        values = finite(series.values)
        spreads = np.array([values.std(), values.std(ddof=1)])
        statistics = [values.mean(), np.median(values), values.min(), values.max(), np.ptp(values)]
        statistics += [*spreads**2, *1 / spreads, *np.outer(_SPREAD_MULTIPLES, spreads).flat]
        if np.isclose(scalars, statistics, rtol=_STATISTIC_PRECISION, atol=0).any():
            return True
    return False


def held_fixed_note(names: str) -> str:
    """The report's sentence on distributions whose numbers were computed from the user's data."""
    return (
        f"Held fixed: the numbers that your data gave to the distribution of {names}. They were "
        "not computed anew for each simulated data set, so the verdict is for this model with "
        "these numbers, and not for the rule that chose them."
    )


def counted_twice(first: str, second: str) -> tuple[str, str, str]:
    """The site, the fault and the remedy for an adapter's `refusal` of two sites' shared data."""
    return (
        second,
        f"observes data that {first!r} observes too, so they count twice",
        "Observe each value once; for a choice between two likelihoods, use a mixture. If the "
        "values are only a template of shapes, give each its own array of zeros",
    )


def sharing_values(data: Mapping[str, Any]) -> tuple[str, str] | None:
    """Two sites whose real data are equal, or overlap as slices of one array do."""
    observed = [(series, set(finite(series.values))) for series in real_series(data)]
    for (first, first_values), (second, second_values) in itertools.combinations(observed, 2):
        if first.site == second.site or first_values.isdisjoint(second_values):
            continue
        if (
            np.array_equal(first.values, second.values, equal_nan=True)
            or any(matching.equal_matches(first.values, second.values, may_pad=False))
            or any(matching.shuffled_matches(first.values, second.values))
        ):
            return first.site, second.site
    return None


def sharing_entries(
    observe: Callable[[np.ndarray], Mapping[str, Any]], template: np.ndarray
) -> tuple[str, str] | None:
    """Two sites that observe one entry of an array, or its log, even if the array is all zeros.

    `observe(array)` gives each site's data, with NaN for what is not observed. The array is filled
    twice with distinct numbers, so that an entry is recognised by the pair of values it shows.
    """
    size, random, runs = template.size, np.random.default_rng(0), []
    # The numbers avoid 0 and 1, or an indicator such as `y > 0` would look like a copy of `y`.
    fillings = [start + random.permutation(size) for start in (2, 2 + size)]
    for filling in fillings:
        array = filling.reshape(template.shape)
        if template.dtype.kind == "f":
            array = np.where(np.isnan(template), np.nan, array)
        runs.append(observe(array))
    partners, readers = dict(zip(*fillings, strict=True)), dict[float, str]()
    sites = [site for site in runs[0] if site in runs[1]]
    for site, undo in itertools.product(sites, (np.positive, np.exp, np.expm1)):
        with np.errstate(all="ignore"):
            shown = [undo(numbers(run[site])).ravel().round(1) for run in runs]
        for first, second in zip(*shown, strict=False):
            if partners.get(first) == second and readers.setdefault(first, site) != site:
                return readers[first], site
    return None
