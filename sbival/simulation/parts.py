"""Making a `Run` of each part of a job's simulations, joining the parts, and never losing them."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Collection, Iterator
from typing import Any

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import checksum, holds_nan, in_structure_of, join_rows, named_leaves
from sbival.core.environment import versions
from sbival.core.facts import RunFacts
from sbival.core.formatting import listed
from sbival.core.protocols import details_of
from sbival.core.types import LOG_Q_TRUTH, Failure, Interrupted, PyTree, Run
from sbival.simulation import notes
from sbival.simulation.assembly import Assembly
from sbival.simulation.fitting.equalising import Equalising, equalise
from sbival.simulation.job import Job
from sbival.stats import chains

_NOTE = (
    "No finished fit is lost. In Python, this error's .run holds them for sbival.check (at a "
    "prompt, sys.last_value.run). With a checkpoint, the same call resumes."
)


def make_run(
    job: Job, assembly: Assembly, count: int, damaged: Collection[str], prior: str | None
) -> tuple[Run, Job]:
    """The first `count` simulations of a part, and the job with which the next part goes on.

    The run's notes and settings cover the earlier parts too. `damaged` names checkpoint files
    that were redone, and `prior` is the note on the first simulations.
    """
    facts = job.sampler_facts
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
    why = "the time limit came first" if is_late else "the run was interrupted"
    unfinished = Failure("unfinished", why, "unfinished")
    failures = {i: why for i, why in assembly.failures.items() if i < count}
    failures |= {int(i): unfinished for i in np.flatnonzero(~assembly.finished[:count])}

    num_chains, thinned = job.expected_structure.num_chains, job.sampler.chain is not None
    plan, resampled = job.equalising, job.history.resampled
    if samples := assembly.samples(count, plan and plan.size):
        seed, declared = job.plan.words.tolist(), None if thinned else num_chains
        done = equalise(samples, count, declared, seed, first=assembly.start, plan=plan)
        # Draws may all have failed, and then settle nothing.
        plan = done.plan if len(done.failures) < len(samples) else plan
        draws, info, num_chains, thinned = done.draws, info | done.info, done.plan.num_chains, False
        draws, resampled = draws if plan else {}, done.plan
    elif draws:
        plan = plan or Equalising(next(iter(draws.values())).shape[1], num_chains, False)
    if draws and num_chains is not None:
        usable = ~assembly.skipped[:count] & ~np.isin(np.arange(count), list(failures))
        info = chains.fit_diagnostics(draws, num_chains, usable) | info
    if draws and "divergences" in info and facts.num_warmup is not None:
        steps = next(iter(draws.values())).shape[1] * (facts.thinning or 1)
        info = {"transitions": np.full(count, steps)} | info

    is_wide = any(leaf.dtype == np.float64 for leaf in data_leaves.values())
    widths = job.fitter.first_width, job.fitter.schedule.width
    history = dataclasses.replace(
        job.history,
        resumed=job.history.resumed + int(assembly.resumed[:count].sum()),
        resampled=resampled,
        narrowed_data=is_wide and not job.sampler.is_external and not job.plan.context.x64,
        unranked=job.expected_structure.extra,
        lacks_density=job.history.lacks_density and LOG_Q_TRUTH not in info,
        why_no_density=facts.why_no_density,
        narrowed_width=None if widths[0] == widths[1] else widths,
        damaged=tuple(damaged),
        prior=prior,
    )
    test = job.truth_test or (job.test_truths() if draws else None)
    job = dataclasses.replace(job, equalising=plan, history=history, truth_test=test)
    details, truth = details_of(job.plan.simulator), _as_params(job, truth)
    overdue = (assembly.start + np.flatnonzero(assembly.overdue)).tolist()
    run = Run(
        truth=truth,
        data=in_structure_of(data_shapes, data, "data") if data_leaves else None,
        draws=_as_params(job, draws) if draws else None,
        info=info,
        failures=dict(sorted(failures.items())),
        rejected=np.flatnonzero(assembly.skipped[:count]),
        log_likelihood=job.log_likelihood,
        density=job.density,
        num_chains=num_chains,
        thinned=thinned,
        settings=_settings(job) | {"resumed_fits": history.resumed, "overdue_fits": overdue},
        notes=tuple(notes.of_history(history)),
        facts=RunFacts(
            sampler=facts,
            is_replayable=True,
            has_data=details.has_data,
            simulator_faults=details.faults,
            faulty_sites=details.faulty_sites,
            coordinates=details.coordinates,
            undrawn=job.expected_structure.missing,
            overdue=tuple(overdue),
            thinning_needed=job.thinning_needed,
            # Stored rows may be in any order.
            truth_checksum=None if details.num_stored else checksum(truth),
            padding=details.padding,
        ),
    )
    if job.priors.proposal and (missing := job.expected_structure.missing):
        raise ValueError(
            f"The sampler returns no draws of {listed(missing)}, but log_proposal is a density of "
            "all parameters. Give the simulations and both densities without those."
        )
    return job.priors.applied(run, test), job


def judged_shapes(job: Job) -> tuple[PyTree, PyTree]:
    """The shapes of one simulation's truth and data, as the job's runs will have them."""
    truth, data = job.source.shapes
    return _as_params(job, named_leaves(truth)), data if jax.tree.leaves(data) else None


def placeholder_run(job: Job) -> Run:
    """One simulation filled with ones, in the shapes of a traced sampler's run."""
    assert job.fitter.program is not None
    details = details_of(job.plan.simulator)
    shapes = (*judged_shapes(job), _as_params(job, job.fitter.program.shapes[0]))
    truth, data, draws = jax.tree.map(lambda x: np.ones((1, *x.shape), x.dtype), shapes)
    return Run(
        truth=truth,
        data=data,
        draws=draws,
        density=job.density,
        num_chains=job.expected_structure.num_chains,
        thinned=job.sampler.chain is not None,
        facts=RunFacts(
            coordinates=details.coordinates,
            from_proposal=job.priors.proposal is not None,
            padding=details.padding,
        ),
    )


def _as_params(job: Job, leaves: dict[str, Any]) -> PyTree:
    """Named leaves in the prior's structure, without the parameters that have no draws."""
    drawn = {name: x for name, x in leaves.items() if name not in job.expected_structure.missing}
    return in_structure_of(job.source.shapes[0], drawn)


def _settings(job: Job) -> dict[str, Any]:
    plan, schedule = job.plan, job.fitter.schedule
    thinning = {"thinning": job.thinning} if job.sampler.chain else {}
    return {
        "seed": inputs.seed_number(plan.words),
        "num_simulations": plan.num_simulations,
        "sampler": {**job.sampler.settings, **thinning},
        "reject_rule": plan.reject is not None,
        "x64": plan.context.x64,
        "backend": jax.default_backend(),
        "batch_size": schedule.width,
        "devices": len(schedule.devices),
        "versions": dict(versions()),
    }


def joined_runs(parts: list[Run]) -> Run:
    """Join consecutive parts into one run. The last part's notes and settings cover them all."""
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
    facts = parts[-1].facts
    if facts.truth_checksum is not None:
        facts = dataclasses.replace(facts, truth_checksum=checksum(trees["truth"]))
    return dataclasses.replace(
        parts[-1],
        **trees,
        facts=facts,
        failures={start + i: why for part, start in placed for i, why in part.failures.items()},
        rejected=np.concatenate([start + part.rejected for part, start in placed]),
    )


def fits_of(error: BaseException) -> Run | None:
    """The run that this error carries, if it does."""
    run = getattr(error, "run", None)
    return run if isinstance(run, Run) else None


@contextlib.contextmanager
def carrying_fits(finished: Callable[[], Run | None]) -> Iterator[None]:
    """Give an error the attribute `run`, and turn Ctrl-C into `Interrupted`."""
    try:
        yield
    except KeyboardInterrupt:
        raise Interrupted(finished()) from None
    except Exception as error:
        # If the fits cannot make a run, that is often the very error, which must not be hidden.
        with contextlib.suppress(Exception):
            if (run := finished()) is not None:
                if fits_of(error) is None and run.draws is not None:
                    error.add_note(_NOTE)
                vars(error)["run"] = run
        raise
