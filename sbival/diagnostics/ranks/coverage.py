"""The sampler's log density at each truth, and the test of a tolerance for the coverage."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.candidates.quantities import place_of
from sbival.diagnostics.contract import Evidence, RankTable, unchained
from sbival.diagnostics.criteria import Criteria

IN_EARLY_LOOKS = False
TEST = "coverage"
_TESTED_LEVELS = np.array([0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.99])
"""Only a few levels are tested, since each adds to Bonferroni's factor."""


class State(NamedTuple):
    """`kept` is the pair (last block's simulations and log densities, earlier `kept`)."""

    column: int
    kept: Any = None


class LogDensities(NamedTuple):
    """The sampler's log density at each usable simulation's truth, in the simulations' order."""

    values: Float[np.ndarray, " usable"]


def init(criteria: Criteria, first: Block) -> State | None:
    """The first state, or None if there is no density to keep."""
    place = place_of("hpd", first.layout.columns[first.params.shape[2] :])
    return None if place is None else State(place)


def update(state: State, block: Block) -> State:
    """Keep the log density at each truth."""
    values = -block.quantities[block.usable, block.position[block.usable], state.column]
    return state._replace(kept=((block.simulations[block.usable], values), state.kept))


def finish(state: State) -> Evidence:
    """The log densities in the order of the simulations. The rank diagnostic tests their ranks."""
    simulations, values = map(np.concatenate, zip(*unchained(state.kept), strict=True))
    return Evidence(details=LogDensities(values[simulations.argsort()]))


def _cuts(num_ranks: int) -> Int[np.ndarray, " levels"]:
    return np.unique(np.round(_TESTED_LEVELS * num_ranks).astype(int).clip(1, num_ranks - 1))


def shortfalls(counts: Int[np.ndarray, " K"], chance: float) -> Float[np.ndarray, "2 levels"]:
    """How far the coverage is below each level, and Clopper and Pearson's upper bound on that."""
    cuts, total = _cuts(len(counts)), counts.sum()
    held = counts.cumsum()[cuts - 1]
    least = np.nan_to_num(special.betaincinv(held, total - held + 1, chance))
    return cuts / len(counts) - np.array([held / total, least])


def overconfidence_p_value(counts: Int[np.ndarray, " K"], accepted: float) -> float:
    """Test that at every level, the coverage is at most `accepted` below it."""
    cuts = _cuts(len(counts))
    least = (cuts / len(counts) - accepted).clip(0)
    p_values = special.bdtr(counts.cumsum()[cuts - 1], counts.sum(), least)
    return float(min(1, len(cuts) * p_values.min()))


def with_tolerance_test(evidence: Evidence, table: RankTable, accepted: float | None) -> Evidence:
    """Add the test of the coverage, if it has a tolerance and the density is among the ranks."""
    if accepted is None or (place := place_of("hpd", table.columns)) is None:
        return evidence
    p_values = np.full(len(table.columns), np.nan)
    p_values[place] = overconfidence_p_value(table.counts[place], accepted)
    return dataclasses.replace(evidence, p_values={**evidence.p_values, TEST: p_values})


def without_other_tests(evidence: Evidence) -> Evidence:
    """Give every test but that of the coverage the weight 0."""
    weights = {test: float(test == TEST) for test in evidence.p_values}
    return dataclasses.replace(evidence, weights=weights, terms={})
