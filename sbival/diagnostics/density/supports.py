"""Coordinates for a density that comes as a plain function, whose constraints nobody has stated.

They are read off some draws. To keep a number in place, or a point out of a region, is always
valid, so a constraint that is seen by chance costs only power.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from sbival.core.columns import as_columns, column_names, holds_nan, named_leaves, take_rows
from sbival.core.density import Coordinates, Density, Free, one_number
from sbival.core.types import PyTree
from sbival.diagnostics.density.moves import Mover, Setting

_SAME = 1e-4
"""Sums that differ by less than this share of their terms are equal but for rounding."""
_FEWEST_TO_TELL = 16
"""Fewer draws could be in order, or whole numbers, by chance."""
_FURTHEST_EDGE = 256.0
"""In sd of the draws. An edge that lies further out makes no difference to a sampler."""
_HALVINGS = 24


class Edges(NamedTuple):
    """The ends of each number's range, which may be infinite."""

    low: Float[np.ndarray, " F"]
    high: Float[np.ndarray, " F"]


class _Constraints(NamedTuple):
    """Places among the columns of all leaves.

    Attributes:
        moved: The columns that are coordinates.
        sums: For each leaf whose last axis has a fixed sum, as a simplex has, its columns by row.
        rising: Pairs of columns of which the first is always the lesser.
    """

    moved: Int[np.ndarray, " F"]
    sums: list[Int[np.ndarray, "rows length"]]
    rising: Int[np.ndarray, "pairs 2"]


def _constraints(draws: PyTree) -> _Constraints:
    moved, sums, rising, first = [np.zeros(0, int)], [], [np.zeros((0, 2), int)], 0
    for leaf in jax.tree.leaves(draws):
        length = leaf.shape[-1] if leaf.ndim > 1 else 1
        rows = leaf.astype(float).reshape(len(leaf), -1, length)
        places = first + np.arange(rows[0].size).reshape(rows.shape[1:])
        first += places.size
        can_tell = length > 1 and len(leaf) >= _FEWEST_TO_TELL and np.ptp(rows, axis=0).any()
        if not holds_nan(leaf.dtype):
            continue
        if can_tell and _has_fixed_sum(rows):
            sums.append(places)
            places = places[:, :-1]
        elif can_tell and (_has_fixed_sum(rows**2) or _is_symmetric(leaf)):
            continue  # No straight step keeps a unit vector or a symmetric matrix what it is.
        elif can_tell and (np.diff(rows) >= 0).all():
            rising.append(np.stack([places[:, :-1].ravel(), places[:, 1:].ravel()], axis=1))
        moved.append(places.ravel())
    return _Constraints(np.concatenate(moved), sums, np.concatenate(rising))


def _has_fixed_sum(rows: Float[np.ndarray, "n rows length"]) -> bool:
    spread = np.ptp(rows, axis=0).max(1)
    return bool((np.ptp(rows.sum(2), axis=0) <= _SAME * spread.max()).all())


def _is_symmetric(leaf: np.ndarray) -> bool:
    return leaf.ndim > 2 and leaf.shape[-1] == leaf.shape[-2] and np.allclose(leaf, leaf.mT)


def plain_coordinates(
    density: Density, draws: PyTree, *, edges: Edges | None = None, keeps_order: bool = True
) -> Coordinates:
    """Coordinates for draws like these, which have leaves [n, ...].

    A number with `edges` is moved on the scale of its log or its logit. With `keeps_order`, the
    elements of a leaf that is always sorted may not cross.
    """
    xp: Any = np if density.is_external else jnp
    moved, sums, rising = _constraints(draws)
    leaves = named_leaves(draws)
    names = [
        scalar for name, leaf in leaves.items() for scalar in column_names(name, leaf.shape[1:])
    ]
    ends = np.cumsum([leaf[0].size for leaf in leaves.values()])[:-1]
    low, high = edges or (np.full(len(moved), -np.inf), np.full(len(moved), np.inf))
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    both, one = has_low & has_high, has_low ^ has_high
    origin, sign = np.where(has_low, low, np.where(has_high, high, 0)), np.where(has_low, 1.0, -1.0)
    width = np.where(both, high - low, 1)
    lasts = np.concatenate([np.zeros(0, int), *(places[:, -1] for places in sums)])
    values = as_columns(draws, 1, float)
    last_is_positive = (values[:, lasts] >= 0).all(0)

    def flat(params: PyTree) -> Any:
        return xp.concatenate([xp.ravel(leaf) for leaf in jax.tree.leaves(params)])

    def with_values(vector: Any, places: np.ndarray, new: Any) -> Any:
        if xp is jnp:
            return vector.at[places].set(new.astype(vector.dtype))
        np.put(vector := vector.copy(), places, new)
        return vector

    def unconstrain(params: PyTree, _: PyTree) -> Free:
        given = flat(params)[moved]
        share = sign * (given - origin) / width
        logs = xp.log(share) - xp.where(both, xp.log1p(-share), 0)
        return xp.where(both | one, logs, given)

    def columns_at(free: Free, params: PyTree) -> tuple[Any, Any]:
        """All columns of the draw, and the log of the Jacobian."""
        log_share = xp.where(both, -xp.logaddexp(0, -free), xp.where(one, free, 0))
        bounded = origin + sign * width * xp.exp(log_share)
        old = flat(params)
        new = with_values(old, moved, xp.where(both | one, bounded, free))
        for places in sums:
            change = (new - old)[places].sum(1)
            new = with_values(new, places[:, -1], old[places[:, -1]] - change)
        return new, (log_share + xp.where(both, log_share - free, 0)).sum()

    def in_structure(columns: Any, params: PyTree) -> PyTree:
        old, structure = jax.tree.flatten(params)
        parts = zip(xp.split(columns, ends), old, strict=True)
        # Whole numbers never move, and a float could not hold all of them.
        new = [
            part.reshape(leaf.shape).astype(leaf.dtype) if holds_nan(leaf.dtype) else leaf
            for part, leaf in parts
        ]
        return jax.tree.unflatten(structure, new)

    def log_density(free: Free, params: PyTree, data: PyTree) -> Any:
        columns, log_jacobian = columns_at(free, params)
        is_allowed = ((columns[lasts] >= 0) | ~last_is_positive).all()
        if keeps_order:
            is_allowed &= (columns[rising[:, 0]] <= columns[rising[:, 1]]).all()
        if density.is_external and not is_allowed:
            return -np.inf
        value = density.log_posterior(in_structure(columns, params), data)
        return xp.where(is_allowed, one_number("The log density", value) + log_jacobian, -np.inf)

    return Coordinates(
        names=tuple(names[column] for column in moved),
        unconstrain=unconstrain,
        constrain=lambda free, params, _: in_structure(columns_at(free, params)[0], params),
        log_density=log_density,
    )


def _with_one_changed(
    mover: Mover, setting: Setting, point: Free, values: Float[np.ndarray, " F"]
) -> Float[np.ndarray, " F"]:
    """The log density with each number of the point changed in turn, given the first draw."""
    num_data_sets, num_points = jax.tree.leaves(setting.params)[0].shape[:2]
    rows, size = np.zeros(num_data_sets, int), num_data_sets * num_points
    params = jax.tree.map(lambda leaf: leaf[rows][:, np.zeros(num_points, int)], setting.params)
    same, results = Setting(params, take_rows(setting.data, rows)), []
    for places in np.split(np.arange(len(point)), range(size, len(point), size)):
        points = np.tile(point, (size, 1))
        points[np.arange(len(places)), places] = values[places]
        found = mover.evaluate(points.reshape(num_data_sets, num_points, -1), same)
        results.append(found.log_density.ravel()[: len(places)])
    return np.concatenate(results)


def movable(
    mover: Mover, setting: Setting, free: Float[np.ndarray, "n F"]
) -> Bool[np.ndarray, " F"]:
    """The numbers that are continuous, and that the density reads. `free[0]` is the first draw's.

    One that it does not read follows from the others, and would wander off if it were moved.
    """
    point, is_whole = free[0], (free == np.rint(free)).all(0)
    furthest = free[np.abs(free - point).argmax(0), np.arange(len(point))]
    nearby = np.where(furthest == point, point * (1 + 1e-2), (point + furthest) / 2)
    before, after = (_with_one_changed(mover, setting, point, x) for x in (point, nearby))
    # If the first draw has no density, nothing can be told from it.
    return ~is_whole & ((before != after) | np.isinf(before))


def find_edges(mover: Mover, setting: Setting, free: Float[np.ndarray, "n F"]) -> Edges:
    """Where the density stops being finite along each number, if the other numbers have no say."""
    spread = np.maximum(free.std(0), 1e-2 * np.abs(free[0]))
    found = []
    for sign, extreme in ((-1, free.min(0)), (1, free.max(0))):

        def is_finite(values: np.ndarray, point: Free = free[0]) -> Bool[np.ndarray, " F"]:
            return np.isfinite(_with_one_changed(mover, setting, point, values))

        inside = extreme.astype(float)
        # An edge at 0 counts however far it is, since such a parameter is best moved as its log.
        is_signed = (sign * extreme < 0) & ~is_finite(-inside)
        outside = np.where(is_signed, -inside, inside + sign * _FURTHEST_EDGE * spread)
        has_edge = is_finite(inside) & ~is_finite(outside)
        for _ in range(_HALVINGS if has_edge.any() else 0):
            middle = (inside + outside) / 2
            is_inside = is_finite(middle)
            inside, outside = (
                np.where(is_inside, middle, inside),
                np.where(is_inside, outside, middle),
            )
        # An edge that lies elsewhere for another draw, as an order or an overflow does, is none.
        margin = 1e-3 * np.abs(outside - extreme) + 1e-5 * spread
        for other in free[[len(free) // 2, -1]]:
            has_edge &= is_finite(inside - sign * margin, other)
            has_edge &= ~is_finite(outside + sign * margin, other)
        edge = np.where(is_signed & (np.abs(outside) < margin), 0, outside)
        found.append(np.where(has_edge, edge, sign * np.inf))
    return Edges(*found)
