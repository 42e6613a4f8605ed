"""Choosing a Markov chain's thinning from a few extra simulations."""

import dataclasses
import math
from time import monotonic

import numpy as np

from sbival.core.columns import take_rows
from sbival.core.types import DrawStructure
from sbival.core.uneven import LENGTH
from sbival.simulation.execution.workers import FitStream
from sbival.simulation.fitting.samplers import THINNING_WITHOUT_PILOT
from sbival.simulation.job import Job
from sbival.simulation.notes import Pilot
from sbival.simulation.plan import FIRST_PILOT
from sbival.stats import chains

_FITS, _EXTERNAL_FITS = 16, 4
"""The fits in each round of a pilot. External fits are slow, and run one at a time."""
_SHARE_OF_TIME = 0.25
"""After this share of a time limit, the pilot tries no further thinning."""
_FAR_PAST_THE_CAP = 2
"""Chains that need this many times `max_thinning` get it untried, as that trial costs the most."""


def with_pilot(job: Job, fit: FitStream) -> Job:
    """The job of a Markov chain, with the thinning that a pilot has chosen."""
    assert job.sampler.chain is not None
    most = job.sampler.chain.max_thinning
    pilot, structure = _choose_thinning(job, fit, most)
    if job.sampler.wraps_chain:
        # The wrapper may reorder the draws, and so hide their autocorrelation from the pilot.
        least = min(THINNING_WITHOUT_PILOT, most)
        pilot = dataclasses.replace(pilot, thinning=max(pilot.thinning, least))
    return dataclasses.replace(
        job,
        thinning=pilot.thinning,
        thinning_needed=pilot.needed,
        structure=structure,
        history=dataclasses.replace(job.history, pilot=pilot),
    )


def _choose_thinning(job: Job, fit: FitStream, most: int) -> tuple[Pilot, DrawStructure | None]:
    """Return the pilot's choice, which is at most `most`, and the structure of its draws.

    A short chain cannot show slow drift, so each choice is tried in turn, until the kept draws
    look independent or the pilot's share of the time has passed.
    """
    deadline = monotonic() + _SHARE_OF_TIME * (job.plan.time_limit or math.inf)
    num_fits = _EXTERNAL_FITS if job.sampler.is_external else _FITS
    thinning, wanted = 1, 0
    layout: chains.Layout | None = None
    while True:
        finished = list(fit(FIRST_PILOT + np.arange(num_fits), thinning))
        structure = next((fits.structure for fits in finished if fits.structure), None)
        usable = {
            int(index): chains.as_chains(take_rows(fits.draws, [row]), job.sampler.num_chains)
            for fits in finished
            for row, index in enumerate(fits.fitted)
            if index not in fits.failures
        }
        measured = [usable[index] for index in sorted(usable)]
        if len({x.shape for x in measured}) > 1 or any(LENGTH in fits.info for fits in finished):
            raise ValueError(
                "A MarkovChain must return the same number of draws for every data set. For chains "
                "of any length, return Fit(draws, num_chains=...) from a plain sampler."
            )
        if measured:
            # An ensemble's layout shows best before any thinning.
            layout = layout or chains.find_layout(np.concatenate(measured))
            measured = [layout.arrange(each) for each in measured]
        if not measured or not chains.is_measurable(measured[0]):
            return Pilot(most, "too_short" if measured else "unusable"), structure
        sample = np.concatenate(measured)
        time = chains.autocorrelation_time(sample)
        independent = time <= chains.time_of_independent_draws(sample)
        if independent and wanted:
            break
        wanted = chains.thinning_for(thinning * time)
        if thinning == most or wanted > _FAR_PAST_THE_CAP * most:
            thinning = most
            break
        thinning = min(wanted, most)
        if monotonic() > deadline:
            return Pilot(thinning, "out_of_time"), structure
    # Correlation too slight to be sure of is still worth thinning away.
    thinning = min(round(thinning * time**2), most)
    return Pilot(thinning, "measured", len(measured), None if independent else wanted), structure
