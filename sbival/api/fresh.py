"""Fitting the observed data, and new simulations around their posterior."""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from sbival.api.simulate import simulate
from sbival.core.columns import take_rows
from sbival.core.padding import covering
from sbival.core.protocols import Sampler, Simulator, details_of
from sbival.core.records import Tolerance
from sbival.core.types import PyTree, Run
from sbival.diagnostics.observed.fresh import Fresh
from sbival.simulation import replicates
from sbival.simulation.fitting.networks import prior_batches
from sbival.simulation.fitting.samplers import describe
from sbival.simulation.nearby import draw_nearby
from sbival.simulation.priors import with_ratios
from sbival.simulation.sources import drawing
from sbival.simulation.sources.stored import StoredSimulations

Simulate = Callable[[PyTree, int, int], tuple[PyTree, PyTree]]
"""simulate(params, count, seed) gives the parameters that could be simulated, and their data."""
_FOR_A_PROOF = 120
"""Over the square of a tolerance, this many simulations give bounds that are under half as wide."""
_MOST_BY_DEFAULT = 10_000


def enough_to_prove(accepted: Tolerance) -> int:
    """About how many fresh simulations prove this tolerance for a right posterior."""
    least = min((part for part in (accepted.bias, accepted.spread) if part), default=math.inf)
    return min(_MOST_BY_DEFAULT, round(_FOR_A_PROOF / least**2))


def _stored(truth: PyTree, data: PyTree, run: Run) -> Any:
    padding = run.facts.padding and covering(run.facts.padding, data)
    return StoredSimulations(truth, data, padding=padding)


def fit_observed(run: Run, observed: PyTree, sampler: Sampler, seed: int) -> PyTree:
    """The sampler's draws [M, S, ...]. The runner wants truths, and any of the run's will do."""
    count = len(jax.tree.leaves(observed)[0])
    usable = np.setdiff1d(np.arange(run.num_simulations), run.failed)
    stand_ins = take_rows(run.truth, usable[np.zeros(count, int)])
    fits = simulate(_stored(stand_ins, observed, run), sampler, seed=seed, progress=False)
    for data_set, failure in fits.failures.items():
        raise ValueError(f"The sampler failed on observed data set {data_set}: {failure.message}")
    return fits.draws


def _prior(simulator: Any, sampler: Sampler, truth: PyTree, seed: int) -> Iterator[PyTree]:
    if isinstance(simulator, Simulator) and details_of(simulator).truths is None:
        return drawing.prior_batches(simulator, seed)
    network = describe(sampler).network
    if isinstance(simulator, Simulator) or network is None or network.prior is None:
        raise TypeError(
            "Fresh simulations start from draws of the prior, which neither this simulator nor "
            "this sampler can make. Pass simulator=sbival.Simulator(prior, likelihood)."
        )
    return prior_batches(network, truth, seed)


def simulate_nearby(
    run: Run,
    draws: PyTree,
    simulator: Any,
    in_batches: Simulate,
    sampler: Sampler,
    count: int,
    random: np.random.Generator,
) -> Fresh:
    """Make and fit `count` simulations around the posterior `draws` [S, ...] of one data set."""
    of_prior, of_run = random.integers(2**62, size=2).tolist()
    nearby = draw_nearby(_prior(simulator, sampler, run.truth, of_prior), draws, count, random)
    if isinstance(simulator, Simulator) and run.facts.padding is None:
        source = replicates.with_truths(simulator, nearby.truths)
    else:
        source = _stored(*in_batches(nearby.truths, count, of_run), run)
        count = len(source)
    fresh = with_ratios(
        simulate(source, sampler, num_simulations=count, seed=of_run), nearby.window
    )
    facts = dataclasses.replace(fresh.facts, is_replayable=False)
    return Fresh(dataclasses.replace(fresh, facts=facts), nearby.reach)
