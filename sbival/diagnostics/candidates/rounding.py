"""Giving the truth and the draws the same rounding.

Rounding only one side tells the truth from the draws, and a right posterior fails. Whatever is
done to both alike keeps the ranks uniform.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from sbival.core.columns import column_names, finite_rows, named_leaves, take_rows
from sbival.core.types import PyTree
from sbival.diagnostics.candidates import grids
from sbival.diagnostics.candidates.grids import Grid, Sample

_SAMPLED_FITS = 32  # The grid is read off this many fits, which keeps the search quick.
_SAMPLED_DRAWS = 16  # Of each of those fits, for the same reason.
_ENOUGH_MISSES = 12  # So many values off the grid on one side alone have a chance of 2^-12.
_FEWEST_FITS = 5  # In a shorter run all must be off the grid, and at least this many.
_EDGE_STEPS = 8  # Values within this many floats of a range's end count as lying at that end.
_ERROR_STEPS = 64  # Summing parameters can leave an error of this many steps of the last digit.
_UNDERFLOW_MARGIN = 2**10  # So do values within this many times the smallest normal float.


class LeafRounding(NamedTuple):
    """How one leaf's truth and draws are rounded.

    Attributes:
        dtype: Both sides are cast to this.
        grids: Then the columns that are listed with each grid are rounded to it.
        precision: The float that the coarser side was computed in; None for whole numbers.
        size: The number of columns.
        rounded: By column, the other side's float or grid, where one side was rounded to that.
        too_coarse: The columns whose posterior is lost in that rounding.
    """

    dtype: np.dtype
    grids: list[tuple[np.ndarray, Grid]]
    precision: np.dtype | None
    size: int
    rounded: dict[str, np.dtype | Grid]
    too_coarse: list[str]


Rounding = dict[str, LeafRounding]
"""The rounding of each leaf, by name and in JAX's order."""


def find_rounding(draws: PyTree, truth: PyTree, rows: np.ndarray) -> Rounding:
    """Read the precision of both sides off their dtypes, and off the first of these rows."""
    spaced = jax.tree.map(lambda leaf: leaf[:, :: -(-leaf.shape[1] // _SAMPLED_DRAWS)], draws)
    sample = take_rows((spaced, truth), rows[:_SAMPLED_FITS])
    spaced, truth = take_rows(sample, finite_rows(sample, len(rows[:_SAMPLED_FITS])))
    leaves = zip(named_leaves(truth).items(), jax.tree.leaves(spaced), strict=True)
    scale = max(float(np.abs(leaf.astype(float)).max(initial=0)) for leaf in jax.tree.leaves(truth))
    return {name: _leaf_rounding(name, drawn, true, scale) for (name, true), drawn in leaves}


def _is_float(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def _common_dtype(first: np.dtype, second: np.dtype) -> np.dtype:
    """The coarser of two floats, and otherwise one that holds both."""
    floats = [dtype.newbyteorder("=") for dtype in (first, second) if _is_float(dtype)]
    if len(floats) == 2:
        return min(floats, key=lambda dtype: jnp.finfo(dtype).nmant)
    wide = (np.dtype(np.float32) if _is_half(dtype) else dtype for dtype in (first, second))
    return np.promote_types(*wide).newbyteorder("=")


def _is_half(dtype: np.dtype) -> bool:
    return _is_float(dtype) and dtype.itemsize < 4


def _cast(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Round to `dtype`. Half floats are then held in float32, since few functions take them."""
    if values.dtype != dtype and _is_float(dtype) and _is_float(values.dtype):
        largest = min(float(jnp.finfo(kind).max) for kind in (dtype, values.dtype))
        values = np.clip(values, -largest, largest)
    values = values.astype(dtype, copy=False)
    return values.astype(np.float32) if _is_half(dtype) else values


def _leaf_rounding(
    name: str, drawn: Shaped[np.ndarray, "n S ..."], true: Shaped[np.ndarray, "n ..."], scale: float
) -> LeafRounding:
    """Decide how to round one leaf. `scale` is the size of the largest parameter in any leaf."""
    dtype, names = _common_dtype(drawn.dtype, true.dtype), column_names(name, true.shape[1:])
    plan = LeafRounding(dtype, [], dtype if _is_float(dtype) else None, len(names), {}, [])
    if plan.precision is None or not true.size:
        return plan
    by_fit = (len(true), -1, len(names))
    uncast = [side.astype(float).reshape(by_fit) for side in (drawn, true)]
    draws, truth = (_cast(side, dtype).astype(float).reshape(by_fit) for side in (drawn, true))
    rounded: dict[int, np.dtype | Grid] = {}
    if _is_float(drawn.dtype) and _is_float(true.dtype) and drawn.dtype.name != true.dtype.name:
        rounded = dict.fromkeys(range(len(names)), dtype)
    if dtype == np.float64 and any(map(_came_from_float32, (draws, truth))):
        plan = plan._replace(precision=np.dtype(np.float32))
    step = Grid.of(len(names), base=2, digits=jnp.finfo(dtype).nmant + 1).step_at(truth[:, 0])
    pooled = np.concatenate([draws, truth], axis=1)
    is_zero = _is_rounding_error(_stacked(pooled), scale * _resolution_of(plan.precision))
    is_printed = np.ones(len(names), bool)
    for coarse, fine in ((draws, truth), (truth, draws)):
        grid = grids.coarsest_grid(_stacked(coarse))
        grid, is_constant = grids.with_constants(grid, _stacked(coarse), _stacked(fine))
        is_printed &= (grid.base == 10) & (grid.step_at(truth[0, 0]) > 0)
        if len(chosen := np.flatnonzero((_needs(grid, coarse, fine) | is_constant) & ~is_zero)):
            plan.grids.append((chosen, grid := grid.columns(chosen)))
            rounded |= {q: grid.columns([k]) for k, q in enumerate(chosen.tolist())}
            step[:, chosen] = np.maximum(step[:, chosen], grid.step_at(truth[:, 0, chosen]))
    if is_zero.any():
        plan.grids.append((np.flatnonzero(is_zero), Grid.of(is_zero.sum(), step=scale)))
    for chosen, grid in plan.grids:
        pooled[..., chosen] = grid.nearest(pooled[..., chosen])
    # Ties show a lost posterior only in a column that was continuous before rounding. If both sides
    # were rounded already, there are two signs of that: half floats that lie one step apart, and
    # printed decimals whose truths never repeat.
    continuous = ~_is_discrete(uncast[0][:, 0]) | ~_is_discrete(uncast[1][:, 0])
    gaps = np.diff(np.sort(pooled, axis=1), axis=1)
    adjacent = _is_half(dtype) & (gaps == step[:, None]).any((0, 1))
    is_printed &= (_distinct(truth[:, 0]) == len(truth)) & (truth % 1 != 0).any((0, 1))
    may_hide = adjacent | (continuous & (np.isin(range(len(names)), list(rounded)) | is_printed))
    varies = _varies(uncast[0], drawn.dtype) | _varies(uncast[1], true.dtype)
    lost = may_hide & _mostly_tie(pooled) & ~is_zero & varies
    return plan._replace(
        rounded={names[column]: rounded[column] for column in sorted(rounded)},
        too_coarse=[names[column] for column in np.flatnonzero(lost)],
    )


def _stacked(values: Float[np.ndarray, "n S C"]) -> Float[np.ndarray, "n*S C"]:
    return values.reshape(-1, values.shape[2])


def _came_from_float32(values: Float[np.ndarray, "n S C"]) -> bool:
    return bool(grids.fits_float32(_stacked(values)).all() and (values != np.rint(values)).any())


def _distinct(values: Sample) -> np.ndarray:
    return 1 + (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(0)


def _is_discrete(values: Sample) -> Bool[np.ndarray, " C"]:
    """Whether values from different simulations are mostly repeats."""
    return _distinct(values) <= max(2, len(values) / 4)


@np.errstate(all="ignore")
def _needs(
    grid: Grid, coarse: Float[np.ndarray, "n S C"], fine: Float[np.ndarray, "n s C"]
) -> Bool[np.ndarray, " C"]:
    """The columns in which the coarse side was rounded to this grid, and the fine side was not."""
    first, total = fine[:, 0], len(fine)
    # If nothing was rounded, either side is as likely to miss the grid. So many misses on the fine
    # side, and none on the coarse one, are evidence of rounding.
    evident = grid.misses(first).sum(0) >= max(_FEWEST_FITS, min(_ENOUGH_MISSES, total))
    # A sampler that skips whole numbers, such as the odd ones, is wrong and not rounded.
    skips = (first == np.rint(first)).all(0) & (grid.digits == np.inf)
    # Discrete values are rounded only if that makes one value equal itself, like 1/3 and 0.333.
    both = np.concatenate([_stacked(coarse), _stacked(fine)])
    rounded = grid.nearest(both)
    gaps = np.diff(np.sort(rounded, axis=0), axis=0)
    slight = np.abs(rounded - both).max(0) < 0.02 * np.where(gaps > 0, gaps, np.inf).min(0)
    joins = slight & (_distinct(rounded) < _distinct(both)) & (gaps > 0).any(0)
    return joins | (evident & ~skips & ~_is_discrete(first))


def _resolution_of(dtype: np.dtype | None) -> float:
    """The relative size of the errors that computing in this float leaves."""
    if dtype is None or not _is_float(dtype):
        return 0.0
    return _ERROR_STEPS * float(jnp.finfo(np.float32 if _is_half(dtype) else dtype).eps)


def _is_rounding_error(values: Sample, limit: float) -> Bool[np.ndarray, " C"]:
    """The columns that are zero but for rounding, like the sum of a vector that sums to zero.

    Such errors have both signs and few digits, so their values repeat. A tiny parameter's don't.
    """
    is_tiny = (values.min(0) < 0) & (values.max(0) > 0) & (np.abs(values).max(0) < limit)
    return is_tiny & (_distinct(values) < len(values) / 2) if is_tiny.any() else is_tiny


def _mostly_tie(pooled: Float[np.ndarray, "n K C"]) -> Bool[np.ndarray, " C"]:
    """Whether most pairs of a simulation's candidates are equal."""
    lags = (1, -pooled.shape[1] // 2)
    return np.mean([pooled == np.roll(pooled, lag, 1) for lag in lags], (0, 1, 2)) > 0.5


def _varies(values: Float[np.ndarray, "n S C"], dtype: np.dtype) -> Bool[np.ndarray, " C"]:
    """Whether the values differ by more than the errors of computing a constant in `dtype`."""
    return np.ptp(values, axis=(0, 1)) > _resolution_of(dtype) * np.abs(values).max((0, 1))


def pool_candidates(
    draws: PyTree, truth: PyTree, rounding: Rounding, random: np.random.Generator
) -> tuple[PyTree, Int[np.ndarray, " B"], dict[str, Bool[np.ndarray, " B"]]]:
    """Each simulation's draws, with the truth at a random position, all rounded alike.

    Returns leaves [B, K, ...], the positions, and for each leaf the rows with a tie at an edge.
    """
    leaves, structure = jax.tree.flatten(draws)
    position = random_positions(len(leaves[0]), leaves[0].shape[1], random)
    candidates, at_edge = [], {}
    for drawn, true, (name, plan) in zip(
        leaves, jax.tree.leaves(truth), rounding.items(), strict=True
    ):
        pooled = hide_truth(drawn, true, position, plan.dtype)
        at_edge[name] = _round_pooled(pooled, plan, random)
        candidates.append(pooled)
    return jax.tree.unflatten(structure, candidates), position, at_edge


def random_positions(
    total: int, num_draws: int, random: np.random.Generator
) -> Int[np.ndarray, " total"]:
    """Where each simulation's truth goes among its draws."""
    return random.integers(num_draws + 1, size=total, dtype=np.int32)


def hide_truth(
    drawn: Shaped[np.ndarray, "B S ..."],
    true: Shaped[np.ndarray, "B ..."],
    position: Int[np.ndarray, " B"],
    dtype: np.dtype | None = None,
) -> Shaped[np.ndarray, "B S+1 ..."]:
    """Put the truth among the draws, both rounded to `dtype` or else to the coarser of theirs."""
    dtype = _common_dtype(drawn.dtype, true.dtype) if dtype is None else dtype
    drawn, true, rows = _cast(drawn, dtype), _cast(true, dtype), np.arange(len(true))
    pooled = np.empty((len(true), drawn.shape[1] + 1, *true.shape[1:]), true.dtype)
    pooled[:, :-1], pooled[:, -1] = drawn, true
    pooled[:, -1] = pooled[rows, position]
    pooled[rows, position] = true
    return pooled


def _round_pooled(
    pooled: Shaped[np.ndarray, "B K ..."], plan: LeafRounding, random: np.random.Generator
) -> Bool[np.ndarray, " B"]:
    """Round a leaf's candidates in place. Returns the rows with different values at an edge."""
    columns = pooled.reshape(*pooled.shape[:2], -1)
    for chosen, grid in plan.grids:
        values = columns[..., chosen].astype(float)
        # A value that was rounded before often lies halfway, so a random nudge picks its direction.
        columns[..., chosen] = grid.nearest(values, random.uniform(-1e-4, 1e-4, values.shape))
    if plan.precision is None or not columns.size:
        return np.zeros(len(pooled), bool)
    return _join_at_edges(columns, plan.precision)


@np.errstate(over="ignore")
def _join_at_edges(
    columns: Float[np.ndarray, "B K C"], precision: np.dtype
) -> Bool[np.ndarray, " B"]:
    """Make the values that pile up at an end of a column's range equal.

    Libraries clip differently there: for a probability, one gives 0 and 1, another the least
    positive float and 1 - eps.
    """
    joined = np.zeros(len(columns), bool)
    for sign, piled, start in piles_at_edges(columns.min(0), columns.max(0), precision):
        values = sign * columns[..., piled]
        near = values >= start
        inner = np.where(near, values, np.inf).min((0, 1))
        outer = np.where(near, values, -np.inf).max(1)
        joined |= (outer > np.where(near, values, np.inf).min(1)).any(1)
        columns[..., piled] = sign * np.minimum(values, inner)
    return joined


@np.errstate(over="ignore")
def piles_at_edges(
    lowest: Float[np.ndarray, "K C"], highest: Float[np.ndarray, "K C"], precision: np.dtype
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """For each end with a pile: its sign, its columns, and where the pile starts in each."""
    info, piles = jnp.finfo(np.float32 if _is_half(precision) else precision), []
    span = highest.max(0) - lowest.min(0)
    for sign, extremes in ((1, highest), (-1, -lowest)):
        edge = extremes.max(0)
        # An exact 0 may be what is left of a subtraction, which is only as fine as its terms.
        size = np.where(edge == 0, span, np.abs(edge))
        reach = _EDGE_STEPS * float(info.eps) * size + _UNDERFLOW_MARGIN * float(info.tiny)
        piled = ((extremes >= edge - reach).sum(0) > 1) & (span > 1e4 * reach)
        if piled.any():
            piles.append((sign, piled, (edge - reach)[piled]))
    return piles
