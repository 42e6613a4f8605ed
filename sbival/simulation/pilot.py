"""Choosing a Markov chain's thinning from a few extra simulations."""

from time import monotonic

import numpy as np

from sbival.core.columns import take_rows
from sbival.core.types import DrawStructure
from sbival.core.uneven import LENGTH
from sbival.simulation.execution.workers import FitStream
from sbival.simulation.fitting.samplers import MarkovChain
from sbival.simulation.seeds import FIRST_PILOT
from sbival.stats import chains

_FAR_PAST_THE_CAP = 2


def choose_thinning(
    sampler: MarkovChain, fit: FitStream, num_fits: int, deadline: float
) -> tuple[int, str, DrawStructure | None]:
    """Return the thinning, a note on how it was chosen, and the structure of the pilot's draws.

    A short chain cannot show slow drift, so each choice is tried in turn, until the kept draws
    look independent or the `deadline` has passed.
    """
    thinning, wanted = 1, 0
    layout: chains.Layout | None = None
    while True:
        finished = list(fit(FIRST_PILOT + np.arange(num_fits), thinning))
        structure = next((fits.structure for fits in finished if fits.structure), None)
        usable = {
            int(index): chains.as_chains(take_rows(fits.draws, [row]), sampler.num_chains)
            for fits in finished
            for row, index in enumerate(fits.fitted)
            if index not in fits.failures
        }
        measured = [usable[index] for index in sorted(usable)]
        if len({own.shape for own in measured}) > 1 or any(LENGTH in own.info for own in finished):
            raise ValueError(
                "A MarkovChain must return the same number of draws for every data set. For chains "
                "of any length, return Fit(draws, num_chains=...) from a plain sampler."
            )
        if measured:
            # An ensemble's layout shows best before any thinning.
            layout = layout or chains.find_layout(np.concatenate(measured))
            measured = [layout.arrange(each) for each in measured]
        if not measured or not chains.is_measurable(measured[0]):
            cause = "its chains keep too few draws" if measured else "none of its fits was usable"
            note = (
                f"The pilot could not measure autocorrelation, as {cause}, so the chains were "
                f"thinned by max_thinning = {sampler.max_thinning}."
            )
            return sampler.max_thinning, note, structure
        sample = np.concatenate(measured)
        time = chains.autocorrelation_time(sample)
        independent = time <= chains.time_of_independent_draws(sample)
        if independent and wanted:
            break
        wanted = chains.thinning_for(thinning * time)
        # A slow chain needs no trial at the cap, which would be the dearest one.
        if thinning == sampler.max_thinning or wanted > _FAR_PAST_THE_CAP * sampler.max_thinning:
            thinning = sampler.max_thinning
            break
        thinning = min(wanted, sampler.max_thinning)
        if monotonic() > deadline:
            note = f"A pilot chose to thin by {thinning}, and had no time to try that choice."
            return thinning, note, structure
    # Correlation too slight to be sure of is still worth thinning away.
    thinning = min(round(thinning * time**2), sampler.max_thinning)
    note = f"A pilot of {len(measured)} fits chose to thin by {thinning}."
    if not independent:
        note += f" That is the cap; the chains need {wanted} or more. Raise max_thinning."
    return thinning, note, structure
