"""The draws as Markov chains: thinning them, and summing up how they mixed."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from sbival.core import inputs
from sbival.core.types import FOR_EACH_DRAW, LOG_Q_DRAWS, LOG_Q_TRUTH, OUTSIDE_PRIOR, Run
from sbival.core.uneven import EFFECTIVE_SIZE, GIVEN_DRAWS
from sbival.diagnostics.candidates.dependence import lag_one_time
from sbival.stats import chains

_FEWEST_KEPT = 9  # Thinning leaves at least this many draws, so that the truth has ten ranks.
HIGH_R_HAT = 1.1  # The customary limit, above which chains are taken not to have mixed.


def usable_rows(run: Run) -> Bool[np.ndarray, " N"]:
    """The simulations that neither failed nor were rejected."""
    usable = np.ones(run.num_simulations, bool)
    usable[run.failed] = usable[run.rejected] = False
    return usable


def short_fits(run: Run, num_draws: int) -> Int[np.ndarray, " short"]:
    """The resampled fits whose effective size is under the number of draws that they gave."""
    sizes = run.info.get(EFFECTIVE_SIZE, ()) if GIVEN_DRAWS in run.info else ()
    return np.flatnonzero(np.asarray(sizes) < num_draws - 0.5)


def holds_density(run: Run) -> bool:
    """Whether the run has the sampler's log density at its truths and its draws."""
    shapes = [np.shape(run.info.get(name, ())) for name in (LOG_Q_TRUTH, LOG_Q_DRAWS)]
    return shapes == [(run.num_simulations,), (run.num_simulations, run.num_draws)]


def info_at(run: Run, picks: Int[np.ndarray, "*N kept"]) -> dict[str, np.ndarray]:
    """The run's info for fits that keep only these draws."""
    info, rows = dict(run.info), np.arange(run.num_simulations)[:, None]
    for name in FOR_EACH_DRAW:
        if np.shape(info.get(name, ())) == (run.num_simulations, run.num_draws):
            info[name] = info[name][rows, picks]
    return info


def declare_chains(run: Run, num_chains: int) -> Run:
    """The run with its draws taken as unthinned chains, and with their diagnostics."""
    inputs.equal_chains(run.num_draws, num_chains)
    info = dict(run.info) | chains.fit_diagnostics(run.draws, num_chains, usable_rows(run))
    return dataclasses.replace(run, num_chains=num_chains, thinned=False, info=info)


class Thinning(NamedTuple):
    """Keep the last of every `stride` steps of each chain."""

    stride: int
    layout: chains.Layout


def _measure(run: Run, rows: Int[np.ndarray, " usable"]) -> tuple[float, chains.Layout]:
    """The first fits' autocorrelation time, or 1 if it could be due to chance, and their layout."""
    sample = chains.first_chains(run.draws, run.num_chains or 1, rows)
    if not len(sample):
        return 1.0, chains.Layout(run.num_chains or 1)
    layout = chains.find_layout(sample)
    if not chains.is_measurable(measured := layout.arrange(sample)):
        return 1.0, layout
    by_chance = chains.time_of_independent_draws(measured)
    # Finding the discrete columns takes long, and changes nothing if the draws look independent.
    time = chains.autocorrelation_time(measured, np.zeros(measured.shape[1], bool))
    if time > by_chance or not np.diff(measured).all():
        time = chains.autocorrelation_time(measured, chains.discrete_columns(run.draws, rows))
    if time <= by_chance:
        return 1.0, layout
    # That time is measured on indicators of quantiles, which lose their correlation sooner than the
    # values do. The tests of shape read the values, so their lag-1 time counts too.
    steps = measured.transpose(0, 2, 3, 1)
    return max(time, float(lag_one_time(steps.reshape(-1, *steps.shape[2:])).max())), layout


@dataclasses.dataclass(frozen=True)
class ThinningNote:
    """What the thinning of a run's chains did, and why.

    Attributes:
        num_given: The draws of a fit before thinning.
        num_kept: The draws of a fit after thinning.
        time: The autocorrelation time that was measured.
        needed: The stride which that time calls for. Short chains get a smaller one.
        has_walkers: Whether the draws turned out to be in another layout than the declared one.
    """

    num_given: int
    num_kept: int
    time: float
    needed: int
    has_walkers: bool


class ChainTreatment(NamedTuple):
    """How a run's draws are thinned, and how dependent they are after that.

    Attributes:
        thinning: Its stride is 1 unless the draws are chains that nothing has thinned yet.
        time: The autocorrelation time after thinning; 1 if it could be due to chance.
        given_time: The same before thinning.
        hardly_move: Whether the draws of a fit are so alike that no thinning would help.
        note: None unless the draws are chains that nothing had thinned.
    """

    thinning: Thinning
    time: float
    given_time: float
    hardly_move: bool
    note: ThinningNote | None


def treat_chains(run: Run, rows: Int[np.ndarray, " usable"]) -> ChainTreatment:
    """Measure the autocorrelation in the first of these rows, and choose the thinning."""
    time, layout = _measure(run, rows)
    thinning, note, num_given = Thinning(1, layout), None, run.num_draws
    given_time = 1.0 if time > max(1, num_given - 1) else time
    if run.num_chains is not None and not run.thinned:
        needed = chains.thinning_for(time) if time > 1 else 1
        stride = min(needed, num_given // layout.num_chains, max(1, num_given // _FEWEST_KEPT))
        thinning, has_walkers = Thinning(stride, layout), layout != chains.Layout(run.num_chains)
        run = thin(run, thinning)
        note = ThinningNote(num_given, run.num_draws, time, needed, has_walkers)
    if thinning.stride > 1:
        time, _ = _measure(run, rows)
    hardly_move = time > max(1, run.num_draws - 1)
    return ChainTreatment(thinning, 1.0 if hardly_move else time, given_time, hardly_move, note)


def thin(run: Run, thinning: Thinning) -> Run:
    """The run with only the kept draws, chain after chain."""
    stride, layout = thinning
    if stride == 1:
        return run
    kept = layout.places(run.num_draws)[:, stride - 1 :: stride]
    draws = jax.tree.map(lambda leaf: leaf[:, kept.ravel()], run.draws)
    info = info_at(run, kept.ravel())
    return dataclasses.replace(
        run, draws=draws, info=info, num_chains=layout.num_chains, thinned=True
    )


def summarise_fits(
    info: Mapping[str, np.ndarray], usable: Bool[np.ndarray, " N"]
) -> dict[str, float]:
    """Totals of the per-fit diagnostics that the sampler or the runner recorded."""
    summary: dict[str, float] = {}
    # Unusable fits count here too, since a fit may have been stopped for leaving the support.
    if len(shares := np.ravel(info.get(OUTSIDE_PRIOR, ()))) and not np.isnan(shares).all():
        summary[OUTSIDE_PRIOR] = float(np.nanmean(shares))
        summary["most_outside_prior"] = float(np.nanmax(shares))
    if not usable.any():
        return summary
    fits = {name: values[usable].reshape(usable.sum(), -1) for name, values in info.items()}
    if "divergences" in fits:
        summary["divergences"] = int(np.nansum(fits["divergences"]))
        summary["divergent_fits"] = int((fits["divergences"] > 0).any(1).sum())
        if "transitions" in fits:
            summary["transitions"] = int(np.nansum(fits["transitions"], dtype=np.float64))
    if {"ess", "r_hat", "stuck"} <= set(fits):
        summary["median_ess"] = float(np.median(fits["ess"].min(1)))
        summary["least_ess"] = float(fits["ess"].min())
        summary["high_r_hat_fits"] = int((fits["r_hat"] > HIGH_R_HAT).any(1).sum())
        summary["stuck_fits"] = int(fits["stuck"].any(1).sum())
    if EFFECTIVE_SIZE in fits and GIVEN_DRAWS in fits and not np.isnan(fits[EFFECTIVE_SIZE]).all():
        summary["median_effective_size"] = float(np.nanmedian(fits[EFFECTIVE_SIZE]))
        summary["least_effective_size"] = float(np.nanmin(fits[EFFECTIVE_SIZE]))
    if "stale_bounds" in fits:
        summary["stale_bound_fits"] = int(fits["stale_bounds"].any(1).sum())
    return summary
