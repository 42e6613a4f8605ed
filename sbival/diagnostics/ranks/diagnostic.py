"""The rank diagnostic: SBC on each parameter, on the other quantities and on six joint ones."""

import dataclasses
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from sbival.core.columns import join_rows, size_in_bytes
from sbival.core.compile.contexts import lenient
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.candidates.quantities import Column, built_in_column
from sbival.diagnostics.contract import Evidence, Moments, RankTable, unchained
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.data.features import DataColumns, data_columns
from sbival.diagnostics.ranks import coverage, joint_quantities
from sbival.diagnostics.ranks.uniformity import rank_evidence
from sbival.stats.blocks import keeping_precision
from sbival.stats.errors.moments import Halves
from sbival.stats.joint_ranks import JOINT_NAMES, BlockSummary, summarise_block

IN_EARLY_LOOKS = True
_MOST_WAITING = 4  # So many blocks may be computing at once. More would only hold memory.
_MOST_SIZED, _FEWEST_SIZED = 2**21, 4096
"""Errors are sized on this many ranks, or simulations, unless a tolerance is to be proved."""


class _Ranked(NamedTuple):
    """What is kept of one block. It has features only once the data model is final."""

    simulations: Int[np.ndarray, " n"]
    ranks: Int[np.ndarray, "n Q"]
    moments: Moments
    features: Float[np.ndarray, "n F"] | None
    halves: Halves | None


class _Launched(NamedTuple):
    """A block whose summary may still be computing. Fields of length n have only usable rows."""

    summary: BlockSummary
    usable: Bool[np.ndarray, " B"]
    simulations: Int[np.ndarray, " n"]
    truth: Float[np.ndarray, "n D"]
    data: DataColumns | None


class State(NamedTuple):
    """`ranked` is the pair (last block, earlier `ranked`), so adding a block copies nothing."""

    columns: list[Column]
    num_ranks: int
    criteria: Criteria
    adapted: joint_quantities.Adaptation
    varies: Bool[np.ndarray, " Q"]
    ranked: tuple[_Ranked, Any] | None = None
    waiting: tuple[_Launched, ...] = ()
    num_ranked: int = 0
    retained: Float[np.ndarray, " Q"] | None = None


def init(criteria: Criteria, first: Block) -> State:
    """The state before any block is ranked."""
    (_, num_ranks, size), given = first.params.shape, first.layout.columns
    columns = [*given, *(built_in_column(name, given) for name in JOINT_NAMES)]
    random = np.random.default_rng([*criteria.seed_words, 0, 2])
    adapted = joint_quantities.init(size, first.layout.dtype, random)
    state = State(columns, num_ranks, criteria, adapted, np.zeros(len(columns), bool))
    if first.retained is None:
        return state
    # Any other quantity is taken to be narrowed as the parameters are on average.
    return state._replace(retained=np.pad(first.retained, (0, len(columns) - size), "mean"))


def update(state: State, block: Block) -> State:
    """Start ranking the block. Earlier blocks are waited for only if the settings must adapt."""
    seen = sum(len(earlier.truth) for earlier in state.waiting)
    if joint_quantities.is_due(state.adapted, seen) or len(state.waiting) == _MOST_WAITING:
        state = _collect(state)
    params, usable, dtype, adapted = block.params, block.usable, block.layout.dtype, state.adapted
    # The user's summaries stand in for the data, which may be too large for a regression to read.
    inputs = block.data if block.embedding is None else block.embedding
    data = data_columns(inputs) if size_in_bytes(inputs) else None
    predicted = np.zeros_like(block.truth)
    predicted += joint_quantities.predicted_params(adapted, data)
    tie_breakers = block.random.random((len(usable), len(state.columns)), dtype)
    references = block.random.standard_normal(predicted.shape, dtype)
    candidates, resolution = (params, block.quantities, block.position), block.layout.resolution
    with keeping_precision(params), lenient():
        summary = summarise_block(
            *candidates, tie_breakers, references, predicted, usable, resolution, adapted.settings
        )
    data = data and data._replace(values=data.values[usable])
    launched = _Launched(summary, usable, block.simulations[usable], block.truth[usable], data)
    return state._replace(waiting=(*state.waiting, launched))


def _collect(state: State) -> State:
    """Keep the waiting blocks' ranks, and adapt the settings to them."""
    for summary, usable, simulations, truth, data in state.waiting:
        summary, adapted, features = jax.device_get(summary), state.adapted, None
        if data and adapted.data_model and joint_quantities.is_final(adapted):
            features = adapted.data_model.features(data.values)
        mean, sd, residual = summary.mean[usable], summary.sd[usable], summary.residual[usable]
        moments = Moments(truth, mean, sd, summary.pooled_mean[usable])
        adapted = joint_quantities.update(adapted, truth, residual, summary.correlation_sum, data)
        halves: Halves | None = Halves(summary.half_gap[usable], summary.half_sd[usable])
        enough = max(_FEWEST_SIZED, _MOST_SIZED // len(state.columns))
        if state.num_ranked >= enough and state.criteria.accepted is None:
            halves = None
        ranked = _Ranked(simulations, summary.ranks[usable], moments, features, halves)
        state = state._replace(
            adapted=adapted,
            varies=state.varies | summary.varies[usable].any(0),
            ranked=(ranked, state.ranked),
            num_ranked=state.num_ranked + len(truth),
        )
    return state._replace(waiting=())


def finish(state: State) -> Evidence:
    """Test the ranks of every quantity that differed from its draws at least once."""
    state = _collect(state)
    blocks = unchained(state.ranked)
    simulations, ranks, moments = join_rows([block[:3] for block in blocks])
    features = None
    if state.adapted.data:
        later = (block.features for block in blocks if block.features is not None)
        features = np.concatenate([joint_quantities.first_features(state.adapted), *later])

    needs_data = np.array([column.built_in == "tarp_data" for column in state.columns])
    kept = state.varies & ~(needs_data & (features is None))
    marked = list(zip(state.columns, kept, strict=True))
    if not kept[: (size := moments.truth.shape[1])].all():
        moments = Moments(*(part[:, kept[:size]] for part in moments))
    table = RankTable(
        columns=[column for column, keep in marked if keep],
        ranks=ranks[:, kept],
        num_ranks=state.num_ranks,
        simulations=simulations,
        moments=moments,
        features=features,
        constant=tuple(c.name for c, keep in marked if not keep and c.kind != "joint"),
        correlation_gap=state.adapted.correlation_gap,
        halves=join_rows([b.halves for b in blocks if b.halves]).take(np.s_[:], kept),
        retained=None if state.retained is None else state.retained[kept],
    )
    evidence = rank_evidence(table, state.criteria.accepted) if table.columns else Evidence()
    evidence = coverage.with_tolerance_test(evidence, table, state.criteria.accepted_overconfidence)
    return dataclasses.replace(evidence, table=table, details=table)
