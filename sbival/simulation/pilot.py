"""Choosing a Markov chain's thinning from a few extra simulations."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from sbival import chains
from sbival.columns import take_rows
from sbival.simulation.samplers import MarkovChain
from sbival.simulation.seeds import FIRST_PILOT
from sbival.types import Piece

_RELIABLE_TIME = 4.0
"""A longer autocorrelation time is underestimated in a hundred draws, so the pilot looks again."""


def choose_thinning(
    sampler: MarkovChain, fit: Callable[[np.ndarray, int], Iterable[Piece]], num_fits: int
) -> tuple[int, str]:
    """The thinning, and a note that says how it was chosen."""
    thinning = 1
    while True:
        pieces = fit(FIRST_PILOT + np.arange(num_fits), thinning)
        usable = {
            int(index): chains.as_chains(take_rows(piece.draws, [row]), sampler.num_chains)
            for piece in pieces
            for row, index in enumerate(piece.fitted)
            if index not in piece.failures
        }
        measured = [usable[index] for index in sorted(usable)]
        if not measured or measured[0].shape[-1] < chains.SHORTEST:
            cause = "its chains keep too few draws" if measured else "none of its fits was usable"
            return sampler.max_thinning, (
                f"The pilot could not measure autocorrelation, as {cause}, so the chains were "
                f"thinned by max_thinning = {sampler.max_thinning}."
            )
        time = chains.autocorrelation_time(np.concatenate(measured))
        if time <= _RELIABLE_TIME or thinning == sampler.max_thinning:
            break
        thinning = min(sampler.max_thinning, math.ceil(thinning * time / 2))
    wanted = chains.thinning_for(thinning * time)
    chosen = min(wanted, sampler.max_thinning)
    note = (
        f"A pilot of {len(measured)} fits measured an autocorrelation time of "
        f"{thinning * time:.1f} steps, and chose to thin by {chosen}."
    )
    if wanted > chosen:
        note += f" That is the cap; the chains need {wanted} or more. Raise max_thinning."
    return chosen, note
