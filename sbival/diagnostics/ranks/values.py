"""The probability that the draws give to each value of a discrete parameter. It tests nothing."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from sbival.core.columns import join_rows
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.contract import Evidence
from sbival.diagnostics.criteria import Criteria

IN_EARLY_LOOKS = True
_MOST_VALUES = 20  # A count that spans more values is well described by its mean and its width.
_MOST_NUMBERS = 2**23  # This limits the memory of the draws that are kept.
_MOST_COLUMNS = 256


class State(NamedTuple):
    """The discrete columns by name, and each block's simulations, truths and draws."""

    columns: dict[str, int]
    kept: tuple[tuple[np.ndarray, np.ndarray, np.ndarray], ...] = ()


class Chance(NamedTuple):
    """The mean probability of a value, how often it was the truth, and the z-value of the gap.

    `value` is None for whichever value each fit finds likeliest.
    """

    value: int | None
    stated: float
    observed: float
    z: float


class Values(NamedTuple):
    """The truths and the draws of the discrete parameters, in the first simulations."""

    names: list[str]
    simulations: Int[np.ndarray, " n"]
    truth: Int[np.ndarray, "n D"]
    draws: Int[np.ndarray, "n S D"]

    def chances(self, name: str, among: np.ndarray | None = None) -> tuple[Chance, Chance]:
        """For the value that is furthest off, and for the likeliest, in these simulations."""
        rows = np.isin(self.simulations, self.simulations if among is None else among)
        column = self.names.index(name)
        truth, draws = self.truth[rows, column], self.draws[rows, :, column]
        if not len(truth):
            return (Chance(None, math.nan, math.nan, 0),) * 2
        values = np.union1d(truth, draws)
        is_true, is_drawn = truth[:, None] == values, draws[..., None] == values
        each = [
            _chance(value, is_drawn[..., k].mean(1), is_true[:, k])
            for k, value in enumerate(values.tolist())
        ]
        # One half of the draws names the likeliest value, or its luck would raise its probability.
        likeliest = np.arange(len(truth)), is_drawn[:, 1::2].sum(1).argmax(1)
        top = _chance(None, is_drawn[:, ::2].mean(1)[likeliest], is_true[likeliest])
        # Of two values that are off alike, the one that gets too much is named.
        return max(each, key=lambda own: abs(own.z) + 1e-6 * own.z), top


def _chance(value: int | None, stated: np.ndarray, is_true: np.ndarray) -> Chance:
    z = (stated - is_true).sum() / math.sqrt(max(((stated - is_true) ** 2).sum(), 1e-9))
    return Chance(value, float(stated.mean()), float(is_true.mean()), float(z))


def init(criteria: Criteria, first: Block) -> State | None:
    """The first state, or None if no parameter takes a few whole values."""
    truth = first.truth[first.usable]
    places = np.flatnonzero((truth == np.rint(truth)).all(0))[:_MOST_COLUMNS]
    if not len(places):
        return None
    pools = np.asarray(first.params)[first.usable][..., places]
    is_whole = ((pools == np.rint(pools)) & (np.abs(pools) < 2**14)).all((0, 1))
    places = places[is_whole & (np.ptp(pools, axis=(0, 1)) < _MOST_VALUES)]
    return State({first.layout.columns[q].name: q for q in places}) if len(places) else None


def update(state: State, block: Block) -> State:
    """Keep the block's values, unless there are enough."""
    if sum(draws.size for *_, draws in state.kept) > _MOST_NUMBERS:
        return state
    pools = np.asarray(block.params)[block.usable][..., list(state.columns.values())]
    pools = pools.clip(-(2**14), 2**14).astype(np.int16)
    is_truth = np.arange(pools.shape[1]) == block.position[block.usable, None]
    draws = pools[~is_truth].reshape(len(pools), -1, pools.shape[2])
    kept = block.simulations[block.usable], pools[is_truth], draws
    return state._replace(kept=(*state.kept, kept))


def finish(state: State) -> Evidence:
    """The values, for the findings."""
    return Evidence(details=Values(list(state.columns), *join_rows(list(state.kept))))
