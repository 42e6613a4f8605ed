"""Finding the grid that rounding has left numbers on: binary digits, decimal digits or steps."""

from collections.abc import Iterator
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

Sample = Float[np.ndarray, "n C"]
ByColumn = Float[np.ndarray, " C"]

NARROW_FLOATS = (jnp.float32, jnp.float16, jnp.bfloat16)
_MOST_DIGITS = 12  # Rounding to more decimal digits is too fine to matter, and is not looked for.
_FEWEST_DIGITS = 3  # Constants that agree in fewer digits are different numbers, not roundings.
_FEWEST_ON_STEPS = 4  # Fewer distinct values could lie at even steps by chance.


class Grid(NamedTuple):
    """For each column: values with `digits` digits in `base`, or steps from `origin` if coarser.

    A column with infinitely many digits and a step of 0 is on no grid.
    """

    base: ByColumn
    digits: ByColumn
    step: ByColumn
    origin: ByColumn

    @classmethod
    def of(
        cls, size: int, *, base: float = 10, digits: float = np.inf, step: ByColumn | float = 0.0
    ) -> "Grid":
        """Make a grid for `size` columns, whose steps start at 0."""
        return cls(*(np.full(size, part, float) for part in (base, digits, step, 0)))

    def where(self, chosen: Bool[np.ndarray, " C"], otherwise: "Grid") -> "Grid":
        """This grid in the chosen columns, and the other one in the rest."""
        return Grid(*np.where(chosen, self, otherwise))

    def columns(self, chosen: np.ndarray | list[int]) -> "Grid":
        """The grid of these columns alone."""
        return Grid(*(part[chosen] for part in self))

    @np.errstate(all="ignore")
    def step_at(self, values: Float[np.ndarray, "... C"]) -> Float[np.ndarray, "... C"]:
        """The distance between the grid's points near these values."""
        first_digit = np.floor(np.log2(np.abs(values)) / np.log2(self.base))
        return np.fmax(self.step, self.base ** (first_digit + 1 - self.digits))

    @np.errstate(all="ignore")
    def nearest(
        self, values: Float[np.ndarray, "... C"], nudge: np.ndarray | float = 0.0
    ) -> Float[np.ndarray, "... C"]:
        """The nearest points. `nudge`, in steps, settles values that lie halfway."""
        step = self.step_at(values)
        rounded = self.origin + step * np.rint((values - self.origin) / step + nudge)
        return np.where(np.isfinite(rounded), rounded, values)

    def misses(self, values: Sample) -> Bool[np.ndarray, "n C"]:
        """The values that are further off the grid than their own storage explains."""
        return np.abs(self.nearest(values) - values) > _storage_error(values, self.origin)


@np.errstate(over="ignore")
def fits_float32(values: Sample) -> Bool[np.ndarray, " C"]:
    """The columns that float32 holds exactly."""
    return (values.astype(np.float32) == values).all(0)


def _storage_error(values: Sample, origin: ByColumn | float = 0.0) -> Sample:
    """How far each value may lie off its grid only because it is stored as a float."""
    relative = np.where(fits_float32(values), 2.0**-24, 2.0**-50)
    # Points that were computed from an origin carry the errors of that sum.
    return relative * np.where(origin != 0, 8 * np.abs(values).max(0), np.abs(values))


def coarsest_grid(values: Sample) -> Grid:
    """The grid with the longest steps that holds each column; of equals, the last one tried."""
    best, longest = Grid.of(values.shape[1]), np.zeros(values.shape[1])
    # Steps are compared just below the largest value, since at exactly 10 a digit is worth ten
    # times as much as in all the values below it.
    typical = np.abs(values).max(0) * (1 - 1e-6)
    for grid in _grids_holding(values):
        step = grid.step_at(typical) * (np.ptp(values, axis=0) > 0)
        better = (step > 0.999 * longest) & ~grid.misses(values).any(0)
        best = grid.where(better, best)
        longest = np.where(better, step, longest)
    return best


def with_constants(
    grid: Grid, values: Sample, finer: Float[np.ndarray, "m C"]
) -> tuple[Grid, Bool[np.ndarray, " C"]]:
    """Extend the grid to constant columns that are a rounding of the `finer` values.

    A constant shows no steps, so its digits are found by comparison. Also returns those columns.
    """
    found = np.zeros(values.shape[1], bool)
    is_open = (np.ptp(values, axis=0) == 0) & (finer != values[0]).any(0)
    for digits in range(_MOST_DIGITS, _FEWEST_DIGITS - 1, -1) if is_open.any() else ():
        # Zero has no significant digits, so there the decimals count.
        tried = Grid.of(len(found), digits=digits, step=(values[0] == 0) * 10.0 ** -(digits + 1))
        agree = np.isclose(tried.nearest(finer), tried.nearest(values[0]), 1e-14, 0).all(0)
        new = is_open & ~found & agree & ~tried.misses(values[:1])[0]
        grid = tried.where(new, grid)
        found |= new
    return grid, found


def _grids_holding(values: Sample) -> Iterator[Grid]:
    """Grids that may hold some of the columns."""
    size, narrow = values.shape[1], fits_float32(values)
    if narrow.any():
        for info in map(jnp.finfo, NARROW_FLOATS):
            with np.errstate(over="ignore"):
                exact = (values.astype(info.dtype).astype(float) == values).all(0)
            least = float(info.smallest_subnormal)
            grid = Grid.of(size, base=2, digits=info.nmant + 1, step=least * exact)
            yield grid._replace(digits=np.where(exact, grid.digits, np.inf))
    yield _even_steps(values)
    # Eight digits tell any two float32 numbers apart, and so hold them all.
    decimal, fixed_point = np.zeros(values.shape), np.ones(size, bool)
    for digits in range(7 if narrow.all() else _MOST_DIGITS, 0, -1):
        grid = Grid.of(size, digits=digits)
        missed = grid.misses(values)
        if not decimal.any():
            fixed_point = np.asarray(~missed.any(0))
        if not fixed_point.any():
            return
        decimal = np.where(missed, decimal, grid.step_at(values))
        if not missed.any(0).all():
            # Keep the finest step seen: 1, 5 and 20 have one digit, but 0.1 need not occur.
            finest = np.where(values != 0, grid.step_at(values), np.inf).min(0)
            yield grid._replace(step=np.where(finest < np.inf, finest, 0))
    yield _decimal_steps(values, np.where((decimal > 0) & fixed_point, decimal, np.inf).min(0))


@np.errstate(all="ignore")
def _decimal_steps(values: Sample, last_place: ByColumn) -> Grid:
    """Multiples of the last decimal place that any value uses, or of a multiple of that."""
    counts = np.rint(values / last_place)
    usable = (np.abs(counts) < 2**53).all(0) & (last_place < np.inf)
    factor = np.gcd.reduce(np.where(usable, counts, 1).astype(np.int64), axis=0)
    return Grid.of(values.shape[1], step=np.where(usable, last_place * factor, 0))


@np.errstate(all="ignore")
def _even_steps(values: Sample) -> Grid:
    """The grid whose step is the least gap between values, as in a grid approximation."""
    gaps = np.diff(np.sort(values, axis=0), axis=0)
    apart = gaps > 64 * _storage_error(values).max(0)
    span = np.ptp(values, axis=0)
    step = span / np.rint(span / np.where(apart, gaps, np.inf).min(0, initial=np.inf))
    enough = apart.sum(0) >= _FEWEST_ON_STEPS - 1
    # The origin is a point of the grid. 0 is avoided, as `_storage_error` takes it to be exact.
    origin = np.where(values.min(0) == 0, step, values.min(0))
    return Grid.of(len(span), step=step)._replace(origin=origin).where(enough, Grid.of(len(span)))
