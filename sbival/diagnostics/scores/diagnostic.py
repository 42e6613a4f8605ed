"""The score diagnostic: wrong shapes, errors that depend on the data, and unused information."""

import itertools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from sbival.core.columns import join_rows, size_in_bytes, take_rows
from sbival.core.compile.contexts import lenient, one_blas_thread
from sbival.core.records import Tolerance
from sbival.core.types import PyTree
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.contract import Evidence, RankTable
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.data import binning
from sbival.diagnostics.data.summaries import Coordinate, Summaries, summarise
from sbival.diagnostics.ranks.uniformity import TEST_WEIGHTS
from sbival.diagnostics.scores import local, shapes
from sbival.diagnostics.scores.table import (
    BinnedData,
    Features,
    LocalEffects,
    ScoreTable,
    list_features,
)
from sbival.stats.blocks import keeping_precision
from sbival.stats.feature_ranks import MOST_CANDIDATES, FeatureRanks, rank_features
from sbival.stats.nulls.ecdf import largest_gaps
from sbival.stats.nulls.scores import score_p_value
from sbival.stats.nulls.weighted_sums import unit_scores

IN_EARLY_LOOKS = True
FEWEST_FOR_LOCAL = 30  # Fewer simulations would leave most of the bins nearly empty.
_FEW_PARAMETERS = 8  # With more parameters than this, fewer candidates are ranked among.
_FEWER_CANDIDATES = 64  # That smaller number. The cost grows with its square.
_CHUNK = 1024
"""The bins are fitted to this many simulations, and later ones are added so many at a time."""
_SMALL_DATA = 2**16
"""Data of fewer bytes in a block are summarised a chunk at a time, which is quicker."""
_MOST_LOCATING = 64  # At most this many parameters' means and sds serve as coordinates.
_MOST_NAMED = 160  # Bins are kept for the findings along this many coordinates, to limit memory.
_OWN_SHARE = 0.1
"""The part of a parameter's local test that goes to its own centre and spread."""


class _Launched(NamedTuple):
    """A block whose ranks may still be computing. The last three fields have only usable rows."""

    ranked: FeatureRanks
    usable: Bool[np.ndarray, " B"]
    simulations: Int[np.ndarray, " n"]
    noise: Float[np.ndarray, " n"]
    data: PyTree | Summaries


class _Binned(NamedTuple):
    """The local tests' sums, and for the findings the bins along the named coordinates.

    Under a tolerance, `sums` has the exact scores and then their ranges.
    """

    binning: binning.Binning
    named: Int[np.ndarray, " named"]
    first_bins: UInt8[np.ndarray, "n P"]
    first_values: Float[np.ndarray, "n named"]
    sums: tuple[local.BinSums, ...] = ()
    bins: tuple[np.ndarray, ...] = ()


class State(NamedTuple):
    """`counts` has the ranks of all features, and under a tolerance the least and the greatest.

    `kept` has, for each chunk, the simulations, their local ranks and their ranks of "shape".
    """

    features: Features
    tolerance: Tolerance | None
    num_ranks: int
    full_ranks: int
    counts: Int[np.ndarray, "bounds F K"]
    waiting: tuple[_Launched, ...] = ()
    binned: _Binned | None = None
    kept: tuple[tuple[np.ndarray, ...], ...] = ()


def init(criteria: Criteria, first: Block) -> State:
    """The state before any block."""
    (_, full_ranks, size), tolerance = first.params.shape, criteria.accepted
    random = np.random.default_rng([*criteria.seed_words, 0, 4])
    features = list_features(first.layout.columns, size, random)
    # More candidates resolve finer shapes, but only if there are few parameters.
    num_ranks = min(full_ranks, MOST_CANDIDATES if size <= _FEW_PARAMETERS else _FEWER_CANDIDATES)
    counts = np.zeros((3 if tolerance else 1, len(features.kinds), num_ranks), int)
    return State(features, tolerance, num_ranks, full_ranks, counts)


def update(state: State, block: Block) -> State:
    """Start ranking the block's features. The results are collected once a chunk is full."""
    usable, ranked = block.usable, _rank(state, block)
    data = take_rows((block.data, block.embedding), usable)
    if size_in_bytes((block.data, block.embedding)) > _SMALL_DATA:
        data = summarise(*data)
    noise = block.random.random(usable.sum())
    waiting = (*state.waiting, _Launched(ranked, usable, block.simulations[usable], noise, data))
    state = state._replace(waiting=waiting)
    return _collect(state) if sum(len(part.noise) for part in waiting) >= _CHUNK else state


@one_blas_thread()
def _collect(state: State) -> State:
    """Count the waiting blocks' ranks, and add their scores to the sums by bin."""
    if not state.waiting:
        return state
    features = state.features
    finished = jax.device_get([block[:4] for block in state.waiting])
    ranked, usable, simulations, noise = join_rows(finished)
    ranked = take_rows(ranked, usable)
    bounds = [ranked.ranks] if state.tolerance is None else [*ranked[:3]]
    starts = state.num_ranks * np.arange(state.counts[..., 0].size, dtype=np.int32)
    counts = np.bincount((np.concatenate(bounds, axis=1) + starts).ravel(), None, state.counts.size)
    # The rank in "neighbours" is rescaled to 0..S, so that it can be reported like any other.
    within = ranked.ranks[:, features.kinds == "neighbours"][:, 0] + noise
    shape = (within * state.full_ranks / state.num_ranks).astype(np.int32)
    ranks, *limits = jax.tree.map(lambda r: r[:, features.local].astype(np.uint8), ranked[:3])
    summaries = _summaries([part.data for part in state.waiting], ranked, features)
    scores = [_scores(state, ranks, None, None)]
    scores += [_scores(state, ranks, *limits)] if state.tolerance else []
    return state._replace(
        counts=state.counts + counts.reshape(state.counts.shape),
        waiting=(),
        binned=_binned(state, summaries, scores),
        kept=(*state.kept, (simulations, ranks, shape)),
    )


def _rank(state: State, block: Block) -> FeatureRanks:
    """Rank among a random part of a large pool, since the cost grows with its square."""
    features, position = state.features, block.position
    extra = np.count_nonzero(features.kinds == "given") - block.params.shape[2]
    arrays = [block.params, block.quantities[..., :extra]]
    priority = block.random.random(block.params.shape[:2], np.float32)
    if state.num_ranks < state.full_ranks:
        rows = np.arange(len(position))
        priority[rows, position] = -1
        chosen = priority.argpartition(state.num_ranks - 1)[:, : state.num_ranks]
        flat = chosen + state.full_ranks * rows[:, None]
        with keeping_precision(block.params):
            arrays = [x.reshape(priority.size, x.shape[2]).take(flat, 0) for x in arrays]
        position = (chosen == position[:, None]).argmax(1).astype(np.int32)
        priority = block.random.random(chosen.shape, np.float32)
    tolerance = state.tolerance and np.array(
        [state.tolerance.bias, state.tolerance.spread], np.float32
    )
    resolution = block.layout.resolution[: block.params.shape[2] + extra]
    with keeping_precision(block.params), lenient():
        return rank_features(
            *arrays, position, priority, features.pairs, features.paired, resolution, tolerance
        )


def _summaries(
    data: list[PyTree | Summaries], ranked: FeatureRanks, features: Features
) -> Summaries:
    """The data's summaries, and then the centre and the spread of each pool."""
    chosen = features.paired[:_MOST_LOCATING]
    names = [(features.columns[q].name,) for q in chosen]
    pool = Summaries(
        [Coordinate("centre", name, "posterior mean") for name in names]
        + [Coordinate("spread", name, "posterior sd") for name in names],
        np.nan_to_num(np.concatenate([ranked.centre[:, chosen], ranked.sd[:, chosen]], axis=1)),
    )
    if isinstance(data[0], Summaries):
        of_data = data[0]._replace(values=np.concatenate([part.values for part in data]))
    elif size_in_bytes(data):
        of_data = summarise(*join_rows(data))
    else:
        return pool
    values = np.concatenate([of_data.values, pool.values], axis=1)
    return Summaries(of_data.coordinates + pool.coordinates, values)


def _scores(
    state: State, ranks: np.ndarray, least: np.ndarray | None, greatest: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The lower and upper bounds of the scores that `_scored` lists. Exact ones have no upper."""
    line, square = (unit_scores(state.num_ranks, power).astype(np.float32) for power in (1, 2))
    squared = _scored(state.features)[0][len(state.features.local) :]
    if least is None or greatest is None:
        return np.concatenate([line[ranks], square[ranks[:, squared]]], axis=1), None
    low, high = least[:, squared], greatest[:, squared]
    nearest = square[np.clip(state.num_ranks // 2, low, high)]
    return (
        np.concatenate([line[least], nearest], axis=1),
        np.concatenate([line[greatest], np.maximum(square[low], square[high])], axis=1),
    )


def _scored(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """For each score, its place among the local features, and its power."""
    squared = np.flatnonzero(np.isin(features.kinds[features.local], ("given", "ring")))
    places = np.concatenate([np.arange(len(features.local)), squared])
    return places, np.repeat([1, 2], [len(features.local), len(squared)])


def _binned(state: State, summaries: Summaries, scores: list[tuple]) -> _Binned | None:
    """Add a chunk to the sums by bin. The first chunk fixes the bins, if it is large enough."""
    if binned := state.binned:
        fitted, values = binned.binning, binning.coordinate_values(binned.binning, summaries.values)
    elif state.kept or len(summaries.values) < FEWEST_FOR_LOCAL:
        return None
    elif first := binning.fit_binning(summaries):
        fitted, values = first
    else:
        return None
    bins = binning.bins_of(fitted, values)
    if binned is None:
        named = np.flatnonzero(~np.isin(fitted.groups, binning.UNNAMED))
        named = np.sort(named[np.argsort(-fitted.weights[named], kind="stable")[:_MOST_NAMED]])
        binned = _Binned(fitted, named, bins, values[:, named])
    pairs = itertools.zip_longest(binned.sums, scores)
    sums = tuple(local.add_sums(before, bins, *new) for before, new in pairs)
    return binned._replace(sums=sums, bins=(*binned.bins, bins[:, binned.named]))


@one_blas_thread()
def finish(state: State) -> Evidence:
    """Rank the quantity "shape", and test the features of every column, ranked here or not."""
    state = _collect(state)
    simulations, ranks, shape = join_rows(list(state.kept))
    features, tolerant = state.features, state.tolerance is not None

    weights = shapes.feature_weights(features, tolerant=tolerant)
    overall, tested = np.full(len(weights), np.nan), weights > 0
    if tolerant:
        overall[tested] = shapes.tolerant_p_values(*state.counts[1:, tested])
    else:
        overall[tested] = shapes.exact_p_values(state.counts[0, tested], features.kinds[tested])
    along_data, along = _local_p_values(state)
    local_owner = features.owner[features.local]
    along_adjusted = along_data * np.bincount(local_owner)[local_owner]
    tests = {
        "features": _by_owner(overall / weights.clip(1e-300), features.owner, features),
        "local": _by_owner(along_adjusted, local_owner, features),
    }
    if tolerant:
        for p_values in tests.values():
            p_values[[column.kind == "density" for column in features.columns]] = np.nan

    table = RankTable(features.columns[-1:], shape[:, None], state.full_ranks, simulations)
    neighbours = 1.0
    if not tolerant:
        unranked = np.full(len(features.columns) - 1, np.nan)
        tests["bias"] = np.append(unranked, score_p_value(table.counts, 1))
        tests["spread"] = np.append(unranked, score_p_value(table.counts, 2))
        neighbours = float(min(tests["bias"][-1], tests["spread"][-1]))
    binned, num_ranks = _binned_data(state), state.num_ranks
    gaps = largest_gaps(state.counts[0])
    tested_for = overall, neighbours, along_data, along
    scores = ScoreTable(
        features, ranks, num_ranks, *tested_for, binned, gaps, _local_effects(state)
    )
    return Evidence(features.columns, tests, TEST_WEIGHTS, table, details=scores)


def _by_owner(p_values: np.ndarray, owner: np.ndarray, features: Features) -> np.ndarray:
    """For each column, the least p-value among the features that it answers for."""
    least = np.full(len(features.columns), np.nan)
    np.fmin.at(least, owner, p_values)
    return least.clip(max=1)


def _strongest(state: State, sums: local.BinSums) -> tuple[np.ndarray, np.ndarray]:
    """Each score's p-value along all coordinates, and the coordinate along which it is least."""
    assert state.binned is not None
    (places, powers), fitted = _scored(state.features), state.binned.binning
    weights = np.tile(fitted.weights[:, None], len(places))
    column_of = {column.name: q for q, column in enumerate(state.features.columns)}
    for row in np.flatnonzero(np.isin(fitted.groups, ("centre", "spread"))):
        weights[row, places == column_of[fitted.coordinates[row].of[0]]] += _OWN_SHARE / 2
    return local.strongest_tests(
        sums, state.binned.first_bins, weights / weights.sum(0), powers, state.num_ranks
    )


def _local_effects(state: State) -> LocalEffects | None:
    if state.binned is None or state.tolerance is None:
        return None
    sums = local.centred(state.binned.sums[0])
    p_values, _ = _strongest(state, sums)
    return LocalEffects(*_scored(state.features), p_values, local.largest_effects(sums))


def _local_p_values(state: State) -> tuple[Float[np.ndarray, " L"], list[tuple[Coordinate, int]]]:
    """Each local feature's p-value, and the coordinate along which it is least."""
    if (binned := state.binned) is None:
        return np.full(len(state.features.local), np.nan), []
    (places, powers), fitted = _scored(state.features), binned.binning
    p_values, strongest = _strongest(state, binned.sums[-1])
    p_values = p_values * np.bincount(places)[places]
    order = np.lexsort([p_values, places])
    best = order[np.diff(places[order], prepend=-1) > 0]
    along = [(fitted.coordinates[strongest[k]], powers[k]) for k in best]
    return p_values[best].clip(max=1), along


def _binned_data(state: State) -> BinnedData | None:
    if (binned := state.binned) is None:
        return None
    fitted, named = binned.binning, binned.named
    return BinnedData(
        coordinates=[fitted.coordinates[c] for c in named],
        edges=fitted.edges[named],
        weights=fitted.weights[named],
        bins=np.concatenate(binned.bins),
        values=binned.first_values,
    )
