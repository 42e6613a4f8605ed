"""The draws as Markov chains: thinning them, and summing up how they mixed."""

import dataclasses
from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Bool, Int

from sbival import chains
from sbival.columns import finite_rows, take_rows
from sbival.types import Run

_FITS_MEASURED = 16
_FEWEST_KEPT = 9
_HIGH_R_HAT = 1.1


def usable_rows(run: Run) -> Bool[np.ndarray, " N"]:
    """The simulations that neither failed nor were rejected."""
    usable = np.ones(run.num_simulations, bool)
    usable[run.failed] = usable[run.rejected] = False
    return usable


def declare_chains(run: Run, num_chains: int) -> Run:
    """The run with its draws taken as unthinned chains, and with their diagnostics."""
    chains.check_layout(run.num_draws, num_chains)
    info = dict(run.info) | chains.fit_diagnostics(run.draws, num_chains, usable_rows(run))
    return dataclasses.replace(run, num_chains=num_chains, thinned=False, info=info)


def measured_time(run: Run, rows: Int[np.ndarray, " usable"]) -> float:
    """The autocorrelation time of the first fits' draws; 1 if it could be due to chance."""
    num_chains = run.num_chains or 1
    sample = take_rows(run.draws, rows[:_FITS_MEASURED])
    finite = finite_rows(sample, len(rows[:_FITS_MEASURED]))
    if not finite.any() or run.num_draws < chains.SHORTEST * num_chains:
        return 1.0
    measured = chains.as_chains(take_rows(sample, finite), num_chains)
    time = chains.autocorrelation_time(measured)
    return time if time > chains.time_of_independent_draws(measured) else 1.0


def choose_stride(run: Run, rows: Int[np.ndarray, " usable"]) -> tuple[int, str]:
    """How far to thin chains of a fixed length, and a note that says so."""
    num_chains = run.num_chains or 1
    length, time = run.num_draws // num_chains, measured_time(run, rows)
    wanted = chains.thinning_for(time) if time > 1 else 1
    stride = min(wanted, length, max(1, run.num_draws // _FEWEST_KEPT))
    note = (
        f"The chains were thinned by {stride}, from {run.num_draws:,} draws to "
        f"{length // stride * num_chains:,}: their autocorrelation time is about {time:.1f}."
    )
    if stride < wanted:
        note += f" They are too short to thin by {wanted}, as they need. Run longer chains."
    return stride, note


def thin(run: Run, stride: int) -> Run:
    """Keep the last of every `stride` draws of each chain."""
    if stride == 1:
        return run
    kept = np.arange(run.num_draws).reshape(run.num_chains or 1, -1)[:, stride - 1 :: stride]
    draws = jax.tree.map(lambda leaf: leaf[:, kept.ravel()], run.draws)
    return dataclasses.replace(run, draws=draws, thinned=True)


def summarise_fits(
    info: Mapping[str, np.ndarray], usable: Bool[np.ndarray, " N"]
) -> dict[str, float]:
    """Totals of the per-fit diagnostics that the sampler or the runner recorded."""
    summary: dict[str, float] = {}
    if not usable.any():
        return summary
    fits = {name: values[usable].reshape(usable.sum(), -1) for name, values in info.items()}
    if "divergences" in fits:
        summary["divergences"] = int(np.nansum(fits["divergences"]))
        summary["divergent_fits"] = int((fits["divergences"] > 0).any(1).sum())
    if {"ess", "r_hat", "stuck"} <= set(fits):
        summary["median_ess"] = float(np.median(fits["ess"].min(1)))
        summary["least_ess"] = float(fits["ess"].min())
        summary["high_r_hat_fits"] = int((fits["r_hat"] > _HIGH_R_HAT).any(1).sum())
        summary["stuck_fits"] = int(fits["stuck"].any(1).sum())
    if "stale_bounds" in fits:
        summary["stale_bound_fits"] = int(fits["stale_bounds"].any(1).sum())
    return summary
