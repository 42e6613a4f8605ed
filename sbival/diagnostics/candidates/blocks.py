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

from sbival.core import columns
from sbival.core.columns import as_columns, finite_rows, take_rows
from sbival.core.padding import filled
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
_ROUNDING_STEPS = 8  # Values that are this few floats apart may differ only by rounding.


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
        data: Leaves [B, ...], or None. The diagnostics get padded data as `Filled`.
        usable: The rows that count. The others are padding or failed simulations.
        simulations: The index of each row's simulation.
        layout: The names and the precision of the columns.
        random: A generator that depends on the seed and the block alone.
        run: The run, or the part of it, that the block was cut from.
        rows: The block's rows in `run`.
        embedding: The user's summaries of each data set, if there are any.
        given: `run` with its parameters as the simulator has them, if its density is to be tested.
        retained: The share of each parameter's posterior variance that a proposal leaves.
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
    given: Run | None = None
    retained: Float[np.ndarray, " D"] | None = None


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
    size, first = columns.block_size((run.draws, run.data)), 0
    while first < len(usable):
        # The joint quantities are refitted only between blocks. So the first blocks take fewer rows
        # than they could, which lets the early refits happen on time.
        length = columns.power_of_two_below(max(FIRST_BLOCK, (start + first) / 2), size)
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
    failures = _non_finite(draws, truth, filled(data, run.facts.padding), usable, simulations)
    if failures:
        usable = usable & ~np.isin(simulations, list(failures))
        if not usable.any():
            return None, Incidents(failures, 0, {})
        draws, truth, data = take_rows((draws, truth, data), _padded(usable))

    arguments = None
    if given is not None:  # A copy of the generator puts the truth at the same position.
        drawn, true = take_rows((given.run.draws, given.run.truth), rows[_padded(usable)])
        arguments = pool_candidates(drawn, true, given.rounding, copy.deepcopy(random))[0]
    candidates, position, at_edge = pool_candidates(draws, truth, rounding, random)
    arguments = candidates if arguments is None else arguments
    evaluate = layout.evaluate if layout else Evaluator(quantities, arguments, data)
    held = None
    if any(quantity.function is None for quantity in quantities):
        log_q = take_rows((run.info[LOG_Q_DRAWS], run.info[LOG_Q_TRUTH]), rows[_padded(usable)])
        held = -hide_truth(log_q[0], log_q[1], position)
    values = evaluate(arguments, data, usable, held)
    if layout is None:
        embed = (
            None if embedding is None else embedder(embedding, data, len(rows), run.facts.padding)
        )
        layout = _layout(candidates, quantities, values, rounding, evaluate)._replace(embed=embed)
    params = as_columns(candidates, 2, layout.dtype)
    others = as_columns(values, 2, layout.dtype) if values else params[..., :0]
    true = params[np.arange(len(rows)), position]
    block, incidents = _completed(
        Block(params, true, others, position, data, usable, simulations, layout, random, run, rows)
    )
    tied = {name: int(joined[block.usable].sum()) for name, joined in at_edge.items()}
    return block, incidents._replace(failures=failures | incidents.failures, at_edge=tied)


def block_on_device(
    run: Run, selection: Selection, layout: Layout, resident: ResidentDraws
) -> tuple[Block, Incidents] | None:
    """What `make_block` gives for traced quantities, from draws that are still on the device.

    It is None if those draws are absent, or need the rounding or the checks that only the host has.
    """
    rows, usable, simulations, _ = selection
    truth, data = take_rows((run.truth, run.data), rows)
    random, plans = copy.deepcopy(selection.random), layout.rounding.values()
    position = random_positions(len(rows), run.num_draws, random)
    true_leaves, structure = jax.tree.flatten(truth)
    with keeping_precision(np.zeros(0, layout.dtype)):
        if (held := resident.take(simulations)) is None or set(layout.rounding) - set(held):
            return None
        drawn_leaves = [held[name] for name in layout.rounding]
        for drawn, true, plan in zip(drawn_leaves, true_leaves, plans, strict=True):
            needs_no_cast = drawn.dtype == true.dtype == plan.dtype and plan.dtype.itemsize >= 4
            if plan.grids or not needs_no_cast or not true.size:
                return None
        leaves, params, *for_the_host = _pool(drawn_leaves, true_leaves, position, layout.dtype)
    true, extremes = jax.device_get(for_the_host)
    for (lowest, highest), plan in zip(extremes, plans, strict=True):
        if plan.precision is not None and (
            not np.isfinite([lowest, highest]).all()
            or any(piles_at_edges(lowest, highest, plan.precision))
        ):
            return None
    if not finite_rows(data, len(rows)).all():
        return None
    values = layout.evaluate(jax.tree.unflatten(structure, leaves), data, usable)
    nothing = np.zeros((*params.shape[:2], 0), layout.dtype)
    others = as_columns(values, 2, layout.dtype) if values else nothing
    return _completed(
        Block(params, true, others, position, data, usable, simulations, layout, random, run, rows)
    )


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
            names = columns.non_finite_leaves(tree, int(row), "data" if what == "data" else "theta")
            failure = Failure(stage, f"NaN or infinity in the {what}: {names}", "not_finite")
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
    precisions = [plan.precision for plan in rounding.values()]
    precisions += [leaf.dtype for leaf in jax.tree.leaves(values)]
    by_leaf = np.array(list(map(_resolution, precisions)), dtype)
    resolution = np.repeat(by_leaf, [leaf[0, 0].size for leaf in leaves])
    named = name_columns(candidates, quantities, values)
    return Layout(named, dtype, resolution, rounding, evaluate)


def _resolution(dtype: np.dtype | None) -> float:
    """A relative rounding error. Half floats get float32's, as theirs could span a posterior."""
    if dtype is None or not jnp.issubdtype(dtype, jnp.floating):
        return 0.0
    return _ROUNDING_STEPS * min(float(jnp.finfo(dtype).eps), float(np.finfo(np.float32).eps))


def _completed(block: Block) -> tuple[Block, Incidents]:
    """Add the user's embedding, and deal with quantities that are NaN.

    A draw whose log density is NaN has left the support. That is the sampler's fault and must count
    against it, so the draw gets the worst density. Any other NaN fails its simulation.
    """
    if (embed := block.layout.embed) is not None:
        block = block._replace(embedding=embed(block.data, block.simulations, block.usable))
    undefined = np.isnan(block.quantities) & block.usable[:, None, None]
    if not undefined.any():
        return block, Incidents({}, 0, {})
    others = block.layout.columns[block.params.shape[2] :]
    impossible = undefined & np.array([column.kind == "density" for column in others])
    # Rounding may take the truth out of the support too, and it must then be treated like a draw.
    if not any(plan.rounded for plan in block.layout.rounding.values()):
        impossible[np.arange(len(block.usable)), block.position] = False
    worst = [np.inf if column.built_in == "hpd" else -np.inf for column in others]
    unranked, failures = (undefined & ~impossible).any(1), {}
    for row in np.flatnonzero(unranked.any(1)):
        message = f"the quantity {others[unranked[row].argmax()].name} is NaN"
        failures[int(block.simulations[row])] = Failure("quantity", message)
    quantities = np.where(impossible, np.array(worst, block.layout.dtype), block.quantities)
    block = block._replace(quantities=quantities, usable=block.usable & ~unranked.any(1))
    return block, Incidents(failures, int(impossible.any(2).sum()), {})


@functools.partial(jax.jit, static_argnames="dtype")
def _pool(
    draws: list[Shaped[Array, "B S ..."]],
    truth: list[Shaped[Array, "B ..."]],
    position: Int[Array, " B"],
    dtype: np.dtype,
) -> tuple:
    """`hide_truth` on the device. Gives the leaves, the columns, the truth and the extremes."""
    rows, leaves = jnp.arange(len(position)), []
    for drawn, true in zip(draws, truth, strict=True):
        pooled = jnp.concatenate([drawn, true[:, None]], axis=1)
        leaves.append(pooled.at[:, -1].set(pooled[rows, position]).at[rows, position].set(true))
    flat = [leaf.reshape(*leaf.shape[:2], -1) for leaf in leaves]
    params = jnp.concatenate(flat, axis=2, dtype=dtype)
    return leaves, params, params[rows, position], [(x.min(0), x.max(0)) for x in flat]
