"""Cutting a run into blocks of pooled candidates, which is what every diagnostic reads.

A simulation's candidates are its S draws and its truth, K = S + 1 in all. If the inference is
right, nothing can tell which of them is the truth.
"""

import copy
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from sbival.core.columns import (
    as_columns,
    finite_rows,
    non_finite_leaves,
    power_of_two_below,
    size_in_bytes,
    take_rows,
)
from sbival.core.resident import ResidentDraws
from sbival.core.types import LOG_Q_DRAWS, LOG_Q_TRUTH, Failure, PyTree, Run, Stage
from sbival.diagnostics.candidates.embedding import Embed, embedder
from sbival.diagnostics.candidates.quantities import Column, Evaluator, NamedQuantity, name_columns
from sbival.diagnostics.candidates.rounding import (
    Rounding,
    hide_truth,
    piles_at_edges,
    pool_candidates,
    random_positions,
)
from sbival.stats.blocks import keeping_precision

FIRST_BLOCK = 32
"""A run that is cut at this times a power of two has the same blocks as the whole run."""
_LARGEST_BLOCK = 64
_BLOCK_BYTES = 4 * 2**20
_ROUNDING_STEPS = 8


class Layout(NamedTuple):
    """What all blocks of a run have in common.

    Attributes:
        columns: The D parameters, and then the E other quantities.
        dtype: The float type of both.
        resolution: For each column, the relative difference that is only a rounding error.
        rounding: How the truth and the draws are rounded alike.
        evaluate: Computes the other quantities.
        embed: Computes the user's summaries of the data, if there are any.
    """

    columns: list[Column]
    dtype: np.dtype
    resolution: Float[np.ndarray, " columns"]
    rounding: Rounding
    evaluate: Evaluator
    embed: Embed | None = None


class Block(NamedTuple):
    """B simulations. B is the same in every block, so that no N compiles anything anew.

    Attributes:
        params: The candidates' parameters, on the device if the draws have stayed there.
        truth: The truth's parameters.
        quantities: The log-likelihood and the user's quantities at each candidate.
        position: Which candidate is the truth.
        data: Leaves [B, ...], or None.
        usable: The rows that count. The others are padding or failed simulations.
        simulations: The index of each row's simulation.
        layout: The names and the precision of the columns.
        random: A generator that depends on the seed and the block alone.
        run: The run, or the part of it, that the block was cut from.
        rows: The block's rows in `run`.
        embedding: The user's summaries of each data set, if there are any.
    """

    params: Float[np.ndarray | Array, "B K D"]
    truth: Float[np.ndarray, "B D"]
    quantities: Float[np.ndarray, "B K E"]
    position: Int[np.ndarray, " B"]
    data: PyTree
    usable: Bool[np.ndarray, " B"]
    simulations: Int[np.ndarray, " B"]
    layout: Layout
    random: np.random.Generator
    run: Run
    rows: Int[np.ndarray, " B"]
    embedding: Float[np.ndarray, "B embedded"] | None = None


class Selection(NamedTuple):
    """The rows of a run that make up one block."""

    rows: Int[np.ndarray, " B"]
    usable: Bool[np.ndarray, " B"]
    simulations: Int[np.ndarray, " B"]
    random: np.random.Generator


class Given(NamedTuple):
    """The run before `transform`, `only` and `exclude`, whose parameters the quantities take."""

    run: Run
    rounding: Rounding


class Incidents(NamedTuple):
    """What went wrong in making a block.

    Attributes:
        failures: The simulations that cannot be ranked, by index.
        impossible_draws: How many draws had a log density of NaN.
        at_edge: For each leaf, how many simulations had values tied at the edge of its support.
    """

    failures: dict[int, Failure]
    impossible_draws: int
    at_edge: dict[str, int]


def select_rows(
    run: Run,
    start: int,
    usable: Bool[np.ndarray, " N"],
    order: Int[np.ndarray, " N"],
    seed: list[int],
) -> Iterator[Selection]:
    """Divide the rows into blocks, in this order. The run's first row is simulation `start`."""
    per_row = size_in_bytes(take_rows((run.draws, run.data), slice(1)))
    size = power_of_two_below(_BLOCK_BYTES / max(1, per_row), _LARGEST_BLOCK)
    first = 0
    while first < len(usable):
        # The joint quantities adapt between blocks, so the first blocks are left part empty.
        length = power_of_two_below(max(FIRST_BLOCK, (start + first) / 2), size)
        good = np.zeros(size, bool)
        good[: min(length, len(usable) - first)] = usable[order[first : first + length]]
        if good.any():
            rows = order[first + _padded(good)]
            yield Selection(rows, good, start + rows, np.random.default_rng([*seed, start + first]))
        first += length


def _padded(usable: Bool[np.ndarray, " B"]) -> Int[np.ndarray, " B"]:
    """Row numbers in which the first usable row stands in for each unusable one."""
    return np.where(usable, np.arange(len(usable)), usable.argmax())


def make_block(
    run: Run,
    selection: Selection,
    quantities: list[NamedQuantity],
    rounding: Rounding,
    layout: Layout | None,
    given: Given | None,
    embedding: Any,
) -> tuple[Block | None, Incidents]:
    """Pool and evaluate the selected rows. `layout` is that of the block before, if any.

    There is no block if every row holds NaN or infinity.
    """
    rows, usable, simulations, random = selection
    draws, truth, data = take_rows((run.draws, run.truth, run.data), rows)
    failures = _non_finite(draws, truth, data, usable, simulations)
    if failures:
        usable = usable & ~np.isin(simulations, list(failures))
        if not usable.any():
            return None, Incidents(failures, 0, {})
        draws, truth, data = take_rows((draws, truth, data), _padded(usable))

    arguments = None
    if given is not None:  # An equal generator hides the truth at the same position.
        many, one = take_rows((given.run.draws, given.run.truth), rows[_padded(usable)])
        arguments = pool_candidates(many, one, given.rounding, copy.deepcopy(random)).candidates
    candidates, position, at_edge = pool_candidates(draws, truth, rounding, random)
    arguments = candidates if arguments is None else arguments
    evaluate = layout.evaluate if layout else Evaluator(quantities, arguments, data)
    held = None
    if any(quantity.function is None for quantity in quantities):
        log_q = take_rows((run.info[LOG_Q_DRAWS], run.info[LOG_Q_TRUTH]), rows[_padded(usable)])
        held = -hide_truth(log_q[0], log_q[1], position)
    values = evaluate(arguments, data, usable, held)
    if layout is None:
        embed = None if embedding is None else embedder(embedding, data, len(rows))
        layout = _layout(candidates, quantities, values, rounding, evaluate)._replace(embed=embed)
    params = as_columns(candidates, 2, layout.dtype)
    others = as_columns(values, 2, layout.dtype) if values else params[..., :0]
    true = params[np.arange(len(rows)), position]
    block, undefined, impossible_draws = _completed(
        Block(params, true, others, position, data, usable, simulations, layout, random, run, rows)
    )
    tied = {name: int(joined[block.usable].sum()) for name, joined in at_edge.items()}
    return block, Incidents(failures | undefined, impossible_draws, tied)


def block_on_device(
    run: Run, selection: Selection, layout: Layout, resident: ResidentDraws
) -> tuple[Block, Incidents] | None:
    """What `make_block` gives for traced quantities, or None if the block needs the host."""
    rows, usable, simulations, _ = selection
    truth, data = take_rows((run.truth, run.data), rows)
    random = copy.deepcopy(selection.random)
    position = random_positions(len(rows), run.num_draws, random)
    pool = pool_on_device(resident, simulations, truth, position, layout.rounding, layout.dtype)
    if pool is None or not finite_rows(data, len(rows)).all():
        return None
    values = layout.evaluate(pool.candidates, data, usable)
    nothing = np.zeros((*pool.params.shape[:2], 0), layout.dtype)
    columns = pool.params, pool.truth, as_columns(values, 2, layout.dtype) if values else nothing
    block, undefined, impossible_draws = _completed(
        Block(*columns, position, data, usable, simulations, layout, random, run, rows)
    )
    return block, Incidents(undefined, impossible_draws, {})


def _completed(block: Block) -> tuple[Block, dict[int, Failure], int]:
    if (embed := block.layout.embed) is not None:
        block = block._replace(embedding=embed(block.data, block.simulations, block.usable))
    return _resolve_nan(block)


def _non_finite(
    draws: PyTree,
    truth: PyTree,
    data: PyTree,
    usable: Bool[np.ndarray, " B"],
    simulations: Int[np.ndarray, " B"],
) -> dict[int, Failure]:
    """A failure for each row with NaN or infinity. It names the earliest stage that has one."""
    failures: dict[int, Failure] = {}
    if all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((draws, truth, data))):
        return failures
    stages: list[tuple[Stage, str, PyTree]] = [
        ("prior", "truth", truth),
        ("prior", "data", data),
        ("sampler", "draws", draws),
    ]
    for stage, what, tree in stages:
        for row in np.flatnonzero(usable & ~finite_rows(tree, len(usable))):
            names = non_finite_leaves(tree, int(row), "data" if what == "data" else "theta")
            failure = Failure(stage, f"NaN or infinity in the {what}: {names}")
            failures.setdefault(int(simulations[row]), failure)
    return failures


def _layout(
    candidates: PyTree,
    quantities: list[NamedQuantity],
    values: list[PyTree],
    rounding: Rounding,
    evaluate: Evaluator,
) -> Layout:
    leaves = jax.tree.leaves((candidates, values))
    dtype = np.result_type(np.float32, *(leaf.dtype for leaf in leaves))
    precisions = [own.precision for own in rounding.values()]
    precisions += [leaf.dtype for leaf in jax.tree.leaves(values)]
    resolution = np.repeat(
        np.array(list(map(_resolution, precisions)), dtype), [leaf[0, 0].size for leaf in leaves]
    )
    return Layout(
        name_columns(candidates, quantities, values), dtype, resolution, rounding, evaluate
    )


def _resolution(dtype: np.dtype | None) -> float:
    """Half floats get float32's resolution, since eight of their steps could hold a posterior."""
    if dtype is None or not jnp.issubdtype(dtype, jnp.floating):
        return 0.0
    return _ROUNDING_STEPS * min(float(jnp.finfo(dtype).eps), float(np.finfo(np.float32).eps))


def _resolve_nan(block: Block) -> tuple[Block, dict[int, Failure], int]:
    """Give a draw whose log density is NaN the worst density; any other NaN fails its simulation.

    Leaving the support is the sampler's fault, and must count against it. Returns the block, the
    failures and the number of such draws.
    """
    undefined = np.isnan(block.quantities) & block.usable[:, None, None]
    if not undefined.any():
        return block, {}, 0
    columns = block.layout.columns[block.params.shape[2] :]
    impossible = undefined & np.array([column.kind == "density" for column in columns])
    # Rounding may take the truth out of the support too, and it must then fare as the draws do.
    if not any(own.rounded for own in block.layout.rounding.values()):
        impossible[np.arange(len(block.usable)), block.position] = False
    worst = np.array(
        [np.inf if c.built_in == "hpd" else -np.inf for c in columns], block.layout.dtype
    )
    unranked = (undefined & ~impossible).any(1)
    failures = {
        int(block.simulations[row]): Failure(
            "quantity", f"the quantity {columns[unranked[row].argmax()].name} is NaN"
        )
        for row in np.flatnonzero(unranked.any(1))
    }
    resolved = block._replace(
        quantities=np.where(impossible, worst, block.quantities),
        usable=block.usable & ~unranked.any(1),
    )
    return resolved, failures, int(impossible.any(2).sum())


class ResidentPool(NamedTuple):
    """The candidates as leaves [B, K, ...] and as columns, and on the host the truth's columns."""

    candidates: PyTree
    params: Float[Array, "B K D"]
    truth: Float[np.ndarray, "B D"]


@functools.partial(jax.jit, static_argnames="dtype")
def _pool(
    draws: list[Shaped[Array, "B S ..."]],
    truth: list[Shaped[Array, "B ..."]],
    position: Int[Array, " B"],
    dtype: np.dtype,
) -> tuple:
    """As `hide_truth` does it. Also gives each leaf's extremes over the simulations."""
    rows, leaves = jnp.arange(len(position)), []
    for drawn, true in zip(draws, truth, strict=True):
        pooled = jnp.concatenate([drawn, true[:, None]], axis=1)
        leaves.append(pooled.at[:, -1].set(pooled[rows, position]).at[rows, position].set(true))
    columns = [leaf.reshape(*leaf.shape[:2], -1) for leaf in leaves]
    params = jnp.concatenate(columns, axis=2, dtype=dtype)
    return leaves, params, params[rows, position], [(x.min(0), x.max(0)) for x in columns]


def pool_on_device(
    resident: ResidentDraws,
    simulations: Int[np.ndarray, " B"],
    truth: PyTree,
    position: Int[np.ndarray, " B"],
    rounding: Rounding,
    dtype: np.dtype,
) -> ResidentPool | None:
    """What `pool_candidates` would give, or None if these draws are absent or need the host."""
    true, structure = jax.tree.flatten(truth)
    with keeping_precision(np.zeros(0, dtype)):
        if (held := resident.take(simulations)) is None or set(rounding) - set(held):
            return None
        drawn = [held[name] for name in rounding]
        for many, one, plan in zip(drawn, true, rounding.values(), strict=True):
            is_whole = many.dtype == one.dtype == plan.dtype and plan.dtype.itemsize >= 4
            if plan.grids or not is_whole or not one.size:
                return None
        leaves, params, *small = _pool(drawn, true, position, dtype)
    columns, extremes = jax.device_get(small)
    for (lowest, highest), plan in zip(extremes, rounding.values(), strict=True):
        if plan.precision is not None and (
            not np.isfinite([lowest, highest]).all()
            or any(piles_at_edges(lowest, highest, plan.precision))
        ):
            return None
    return ResidentPool(jax.tree.unflatten(structure, leaves), params, columns)
