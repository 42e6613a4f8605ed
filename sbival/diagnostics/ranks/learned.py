"""The learned diagnostic: a network that picks the truth out of the draws (Yao and Domke 2023)."""

import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from sbival.core.columns import as_columns, join_rows, take_rows
from sbival.core.compile.contexts import lenient
from sbival.core.inputs import key_of
from sbival.core.padding import for_diagnostics
from sbival.core.records import Divergence
from sbival.core.types import PyTree, Run
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.candidates.quantities import Column, built_in_column
from sbival.diagnostics.candidates.rounding import Rounding, pool_candidates
from sbival.diagnostics.contract import Evidence, RankTable
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.data.features import DataModel, data_columns
from sbival.diagnostics.ranks.uniformity import rank_evidence
from sbival.stats.errors.design import Design
from sbival.stats.errors.regression import NUM_WAVES, Regression, terms_at
from sbival.stats.scaling import Scaling

IN_EARLY_LOOKS = False
FEWEST_SIMULATIONS = 40  # Half train the network and half test it, and fewer would serve neither.
_MOST_FOR_TRAINING = 5000  # This limits the time and memory of training.
_DATA_FEATURES = 32  # The network sees this many principal components of the data.
_SCORED_AT_ONCE = 256  # This limits the memory of scoring.


class State(NamedTuple):
    """Training needs all the draws, so the state notes where they are, and copies none.

    `rows` has each block's usable rows, counted through `runs` as if those were joined.
    """

    column: Column
    seed: list[int]
    rounding: Rounding
    runs: tuple[Run, ...] = ()
    rows: tuple[np.ndarray, ...] = ()
    simulations: tuple[np.ndarray, ...] = ()


class Learned(NamedTuple):
    """The bound, and the simulations that it rests on. Both are None if there were too few."""

    divergence: Divergence | None = None
    held_out: Int[np.ndarray, " held_out"] | None = None


def init(criteria: Criteria, first: Block) -> State | None:
    """The first state, or None without `learn=True`."""
    column = built_in_column("learned", first.layout.columns)
    return State(column, criteria.seed_words, first.layout.rounding) if criteria.learn else None


def update(state: State, block: Block) -> State:
    """Note the block's usable rows."""
    runs = state.runs if block.run in state.runs else (*state.runs, block.run)
    offset = sum(run.num_simulations for run in runs[:-1])
    return state._replace(
        runs=runs,
        rows=(*state.rows, offset + block.rows[block.usable]),
        simulations=(*state.simulations, block.simulations[block.usable]),
    )


def finish(state: State) -> Evidence:
    """Train on the first half of the simulations, and test the truth's ranks in the others."""
    rows = np.concatenate(state.rows)
    if len(rows) < FEWEST_SIMULATIONS:
        return Evidence(details=Learned())
    split, num_ranks = min(len(rows) // 2, _MOST_FOR_TRAINING), state.runs[0].num_draws + 1
    arrays = join_rows(
        [(run.draws, run.truth, for_diagnostics(run.data, run.facts.padding)) for run in state.runs]
    )
    ranks, log_chances = _train_and_rank(state, arrays, rows[:split], rows[split:])

    gain = log_chances + math.log(num_ranks)
    divergence = Divergence(float(gain.mean()), float(gain.std(ddof=1) / math.sqrt(len(gain))))
    held_out = np.concatenate(state.simulations)[split:]
    table = RankTable([state.column], ranks[:, None], num_ranks, held_out)
    return dataclasses.replace(rank_evidence(table), details=Learned(divergence, held_out))


@lenient()
def _train_and_rank(
    state: State, arrays: PyTree, training: Int[np.ndarray, " n"], held_out: Int[np.ndarray, " m"]
) -> tuple[np.ndarray, np.ndarray]:
    """For each held-out row, the truth's rank and the log chance that the network gave it."""
    from sbival.stats.truth_classifier import scores_of, train  # optax is slow to import.

    (_, all_truth, all_data), random = arrays, np.random.default_rng([*state.seed, 0, 1])
    scaling = Scaling.of(as_columns(take_rows(all_truth, training), 1, np.float64))
    model = None
    if all_data is not None:
        model = DataModel(*data_columns(take_rows(all_data, training[:1024])))

    def examples(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        draws, truth, data = take_rows(arrays, rows)
        pooled, position, _ = pool_candidates(draws, truth, state.rounding, random)
        params = as_columns(pooled, 2, np.float64)
        centre, sd = params.mean(1, keepdims=True), params.std(1, keepdims=True)
        within = (params - centre) / np.where(sd > 0, sd, 1)
        shared = [scaling.squash(centre[:, 0])]
        if model is not None:
            shared.append(model.features(data_columns(data).values, _DATA_FEATURES))
        return within.astype(np.float32), np.concatenate(shared, 1, dtype=np.float32), position

    within, shared, position = examples(training)
    design = Design.of([shared[:, : within.shape[2]], shared[:, within.shape[2] :]], NUM_WAVES)

    def terms_of(shared: np.ndarray) -> np.ndarray:
        return terms_at(design, [shared])

    errors = within[np.arange(len(position)), position].astype(float)
    shift = Regression(terms_of(shared), design.axes.shape[1]).fit(errors)

    def by_the_model(within: np.ndarray, shared: np.ndarray) -> np.ndarray:
        """The scores if the model's bias were the only error, and the draws were Gaussian."""
        return np.einsum("nkd,nd->nk", within, terms_of(shared) @ shift).astype(np.float32)

    key = key_of(np.array(state.seed, np.uint32))
    weights, results = train(key, within, shared, by_the_model(within, shared), position), []
    for start in range(0, len(held_out), _SCORED_AT_ONCE):
        within, shared, position = examples(held_out[start : start + _SCORED_AT_ONCE])
        log_chances = np.asarray(scores_of(weights, within, shared, by_the_model(within, shared)))
        true = np.take_along_axis(log_chances, position[:, None], axis=1)
        ranks = (log_chances < true).sum(1) + random.integers((log_chances == true).sum(1))
        results.append((ranks, true[:, 0]))
    return join_rows(results)
