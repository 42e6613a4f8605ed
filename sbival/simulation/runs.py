"""From assembled arrays to a `Run`: the user's structures, the settings and the notes."""

import dataclasses
import time
from collections.abc import Collection, Iterator
from typing import Any

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import (
    COORDINATES,
    TRUTH_CHECKSUM,
    checksum,
    holds_nan,
    join_rows,
    named_leaves,
)
from sbival.core.environment import versions
from sbival.core.formatting import listed
from sbival.core.old_settings import facts_from_settings
from sbival.core.protocols import details_of
from sbival.core.types import LOG_Q_TRUTH, Failure, PyTree, Run
from sbival.simulation.assembly import Assembly
from sbival.simulation.fitting.equalising import Equalising, equalise
from sbival.simulation.fitting.networks import Network
from sbival.simulation.fitting.samplers import MarkovChain, sampler_settings
from sbival.simulation.fitting.structure import structure_of
from sbival.simulation.job import Job
from sbival.simulation.sources.stored import StoredSource
from sbival.stats import chains

RESUMED_FITS, OVERDUE_FITS = "resumed_fits", "overdue_fits"
"""In a run's settings: how many fits came from a checkpoint, and which never returned."""


def make_run(
    job: Job, assembly: Assembly, count: int, damaged: Collection[str]
) -> tuple[Run, Equalising | None]:
    """The first `count` simulations, and how later parts must get the same number of draws.

    `damaged` names checkpoint files that were redone.
    """
    job = dataclasses.replace(job, structure=assembly.structure or job.structure)
    truth, data, draws, info = (assembly.completed(part, count) for part in assembly.arrays)
    truth_shapes, data_shapes = job.source.shapes
    data_leaves = named_leaves(data_shapes, "data")
    if not truth:  # Every simulation of this part raised.
        truth, data = (
            {name: np.zeros((count, *leaf.shape), leaf.dtype) for name, leaf in named.items()}
            for named in (named_leaves(truth_shapes), data_leaves)
        )
    is_late = time.monotonic() > job.plan.deadline
    unfinished = Failure(
        "unfinished", "the time limit came first" if is_late else "the run was interrupted"
    )
    failures = {i: why for i, why in assembly.failures.items() if i < count}
    failures |= {int(i): unfinished for i in np.flatnonzero(~assembly.finished[:count])}
    num_chains, settings = job.expected_structure.num_chains, _settings(job)
    settings[RESUMED_FITS] = int(assembly.resumed[:count].sum())
    settings[OVERDUE_FITS] = (assembly.start + np.flatnonzero(assembly.overdue)).tolist()
    plan, thinned = job.equalising, isinstance(job.plan.sampler, MarkovChain)
    notes = job.notes
    if samples := assembly.samples(count, plan and plan.size):
        seed, declared = job.plan.words.tolist(), None if thinned else num_chains
        done = equalise(samples, count, declared, seed, first=assembly.start, plan=plan)
        # Draws may all have failed, and then settle nothing.
        plan = done.plan if len(done.failures) < len(samples) else plan
        draws, info, num_chains, thinned = done.draws, info | done.info, done.plan.num_chains, False
        draws = draws if plan else {}
        notes += (done.plan.note,)
    elif draws:
        plan = plan or Equalising(next(iter(draws.values())).shape[1], num_chains, False)
    if draws and num_chains is not None:
        usable = ~assembly.skipped[:count] & ~np.isin(np.arange(count), list(failures))
        info = chains.fit_diagnostics(draws, num_chains, usable) | info
    truth = _as_params(job, truth)
    if not isinstance(job.source, StoredSource):  # Stored rows may be in any order.
        settings[TRUTH_CHECKSUM] = checksum(truth)
    run = Run(
        truth=truth,
        data=jax.tree.unflatten(jax.tree.structure(data_shapes), map(data.get, data_leaves))
        if data_leaves
        else None,
        draws=_as_params(job, draws) if draws else None,
        info=_transitions(info, draws, settings["sampler"]) | info,
        failures=dict(sorted(failures.items())),
        rejected=np.flatnonzero(assembly.skipped[:count]),
        log_likelihood=job.log_likelihood,
        num_chains=num_chains,
        thinned=thinned,
        settings=settings,
        facts=facts_from_settings(settings),
        notes=(*notes, *_late_notes(job, info, damaged)),
    )
    return run, plan


def resumed_note(run: Run) -> tuple[str, ...]:
    """The note for a run that has fits from a checkpoint, if it has."""
    if not (count := run.settings[RESUMED_FITS]):
        return ()
    return (f"{count:,} {'fit was' if count == 1 else 'fits were'} resumed from the checkpoint.",)


def time_limit_note(job: Job, count: int) -> tuple[str, ...]:
    """The note for a run that the time limit has ended after `count` simulations, if it has."""
    if job.plan.time_limit is None or count == job.plan.num_simulations:
        return ()
    return (
        f"The time limit of {job.plan.time_limit:g} s ended the run after {count:,} of "
        f"{job.plan.num_simulations:,} simulations.",
    )


def judged_shapes(job: Job) -> tuple[PyTree, PyTree]:
    """The shapes of one simulation's truth and data, as the job's runs will have them."""
    truth, data = job.source.shapes
    return _as_params(job, named_leaves(truth)), data if jax.tree.leaves(data) else None


def placeholder_run(job: Job) -> Run:
    """One simulation filled with ones, in the shapes of a traced sampler's run."""
    assert job.fitter.program is not None
    shapes = (*judged_shapes(job), _as_params(job, job.fitter.program.shapes[0]))
    truth, data, draws = jax.tree.map(lambda x: np.ones((1, *x.shape), x.dtype), shapes)
    num_chains = job.expected_structure.num_chains
    thinned = isinstance(job.plan.sampler, MarkovChain)
    labels = {COORDINATES: details_of(job.plan.simulator).coordinates}
    return Run(
        truth=truth,
        data=data,
        draws=draws,
        num_chains=num_chains,
        thinned=thinned,
        facts=facts_from_settings(labels),
    )


def _as_params(job: Job, leaves: dict[str, Any]) -> PyTree:
    """Named leaves in the prior's structure, without the parameters that have no draws."""
    truth, missing = job.source.shapes[0], job.expected_structure.missing
    if missing:
        return {name: leaves[name] for name in named_leaves(truth) if name not in missing}
    return jax.tree.unflatten(jax.tree.structure(truth), [leaves[n] for n in named_leaves(truth)])


def _transitions(info: dict, draws: dict, sampler: dict[str, Any]) -> dict[str, np.ndarray]:
    """Each fit's transitions after warm-up, for an MCMC kernel whose divergences were counted."""
    if "divergences" not in info or "kernel" not in sampler or not draws:
        return {}
    total, num_draws = next(iter(draws.values())).shape[:2]
    return {"transitions": np.full(total, num_draws * (sampler.get("thinning") or 1))}


def _settings(job: Job) -> dict[str, Any]:
    plan, schedule, missing = job.plan, job.fitter.schedule, job.expected_structure.missing
    sampler = sampler_settings(plan.sampler)
    if isinstance(plan.sampler, MarkovChain):
        sampler["thinning"] = job.thinning
    unchecked = (
        f"{listed(missing)}, of which the sampler returns no draws, and so the log-likelihood too."
    )
    return {
        "seed": inputs.seed_number(plan.words),
        "num_simulations": plan.num_simulations,
        "sampler": sampler,
        "reject_rule": plan.reject is not None,
        "x64": plan.context.x64,
        "backend": jax.default_backend(),
        "batch_size": schedule.width,
        "devices": len(schedule.devices),
        "versions": dict(versions()),
        "structure": structure_of(plan, job.source.shapes),
        "unchecked": [unchecked] if missing else [],
        **(
            {COORDINATES: dict(labels)}
            if (labels := details_of(plan.simulator).coordinates)
            else {}
        ),
    }


def _late_notes(job: Job, info: Collection[str], damaged: Collection[str]) -> Iterator[str]:
    """The notes that are known only once the fits are done."""
    wide = any(leaf.dtype == np.float64 for leaf in jax.tree.leaves(job.source.shapes[1]))
    if wide and job.fitter.program is not None and not job.plan.context.x64:
        yield "The sampler got float64 data as float32. Set jax_enable_x64 to keep them whole."
    if extra := job.expected_structure.extra:
        yield f"Unranked, as the simulator has no such site: {listed(extra)}."
    network = job.plan.sampler
    if isinstance(network, Network) and network.log_density and LOG_Q_TRUTH not in info:
        cause = network.settings.get("no_density", "it cannot compute one")
        why = "it also draws parameters without a truth" if extra else cause
        yield f"The network gave no density, as {why}. So there is no expected coverage."
    if (width := job.fitter.schedule.width) != job.fitter.first_width:
        yield f"Out of device memory: the width fell from {job.fitter.first_width} to {width}."
    if damaged:
        yield f"Damaged or foreign checkpoint pieces were redone: {listed(damaged)}."


def joined_runs(parts: list[Run]) -> Run:
    """Join consecutive parts into one run."""
    lengths = [part.num_simulations for part in parts]
    placed = list(zip(parts, np.cumsum([0, *lengths]).tolist(), strict=False))

    def joined(field: str, of_info: bool = False) -> PyTree:
        """A part in which nothing was fitted has no draws or info, and gets blanks."""
        trees = [part.info.get(field) if of_info else getattr(part, field) for part in parts]
        model = max(trees, key=lambda tree: len(jax.tree.leaves(tree)))

        def blank(length: int) -> PyTree:
            return jax.tree.map(
                lambda x: np.full(
                    (length, *x.shape[1:]), np.nan if holds_nan(x.dtype) else 0, x.dtype
                ),
                model,
            )

        return join_rows(
            [t if jax.tree.leaves(t) else blank(n) for t, n in zip(trees, lengths, strict=True)]
        )

    trees = {field: joined(field) for field in ("truth", "data", "draws")}
    trees["info"] = {
        name: joined(name, True) for name in dict.fromkeys(n for p in parts for n in p.info)
    }
    settings = dict(parts[-1].settings)
    settings[RESUMED_FITS] = sum(part.settings[RESUMED_FITS] for part in parts)
    if TRUTH_CHECKSUM in settings:
        settings[TRUTH_CHECKSUM] = checksum(trees["truth"])
    return dataclasses.replace(
        parts[-1],
        **trees,
        settings=settings,
        facts=facts_from_settings(settings),
        notes=max((part.notes for part in parts[::-1]), key=len),
        failures={start + i: why for part, start in placed for i, why in part.failures.items()},
        rejected=np.concatenate([start + part.rejected for part, start in placed]),
    )
