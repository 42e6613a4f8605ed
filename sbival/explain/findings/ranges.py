"""A range of one coordinate's bins, or the outside of one: its simulations, and its words."""

import decimal
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from sbival.diagnostics.scores.table import Coordinates

_FEWEST_DIGITS, _MOST_DIGITS = 3, 15
_MOST_MOVED = 0.005
"""The share of the simulations that the rounding of a bound may move to its other side."""


class Range(NamedTuple):
    """The simulations whose bin along `coordinate` is one of those `chosen`."""

    coordinate: int
    chosen: Bool[np.ndarray, " bins"]

    def rows(self, coordinates: Coordinates) -> Bool[np.ndarray, " N"]:
        """Whether each simulation is in it."""
        return self.chosen[coordinates.bins[:, self.coordinate]]

    def stretches(self, coordinates: Coordinates) -> list["Range"]:
        """Its unbroken parts, in order. Ties leave empty bins, which break nothing."""
        filled = np.flatnonzero(np.bincount(coordinates.bins[:, self.coordinate]))
        runs = np.split(filled, 1 + np.flatnonzero(np.diff(self.chosen[filled])))
        every = np.arange(len(self.chosen))
        return [self._replace(chosen=np.isin(every, run)) for run in runs if self.chosen[run[0]]]

    def in_words(self, coordinates: Coordinates) -> str:
        """For one stretch or two tails. The ends of "between" belong to it."""
        bins, edges = coordinates.bins[:, self.coordinate], coordinates.edges[self.coordinate]
        values, parts = coordinates.values[:, self.coordinate], []
        for stretch in self.stretches(coordinates):
            first, last = np.flatnonzero(stretch.chosen)[[0, -1]]
            # The greatest value below the stretch, and the greatest in it.
            below = edges[bins[bins < first].max()] if first > bins.min() else None
            parts.append(_stretch_words(values, below, edges[last] if last < bins.max() else None))
        return f"{coordinates.names[self.coordinate]} is {' or '.join(parts)}"


def _stretch_words(values: Float[np.ndarray, " n"], below: float | None, top: float | None) -> str:
    """The values above `below` and up to `top`. None is no bound."""
    inside = values if below is None else values[values > below]
    inside = inside if top is None else inside[inside <= top]
    if len(inside) > 1 and not np.ptp(inside):
        gap = np.abs(values - inside[0])[values != inside[0]].min(initial=np.inf)
        return _written(inside[0], _FEWEST_DIGITS + int(np.log10(max(1, abs(inside[0]) / gap))))
    if top is None:
        assert below is not None
        return f"above {_written(_upper_bound(values, below))}"
    high = _written(_upper_bound(values, top))
    if below is None:
        return f"at most {high}"
    return f"between {_written(-_upper_bound(-values, -inside.min(initial=top)))} and {high}"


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


def _written(value: float, digits: int = _MOST_DIGITS) -> str:
    """Without an exponent for a large count, and without the sign of a negative zero."""
    return f"{float(f'{value:.{digits}g}') + 0.0:.{_MOST_DIGITS}g}"
