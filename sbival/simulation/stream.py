"""Running a job: the pilot, and then a stream of finished fits that is gathered into runs."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor

import jax
import numpy as np

from sbival.core import inputs, tuning
from sbival.core.types import FinishedFits, Interrupted, Run
from sbival.simulation import identity, resuming
from sbival.simulation.assembly import Assembly
from sbival.simulation.fitters import CompiledFitter
from sbival.simulation.job import Job
from sbival.simulation.memory import bytes_of_one, require_memory
from sbival.simulation.pilot import choose_thinning
from sbival.simulation.progress import Bar
from sbival.simulation.resuming import Checkpoint
from sbival.simulation.runs import make_run
from sbival.simulation.samplers import MarkovChain, sampler_settings
from sbival.simulation.seeds import FIRST_PILOT
from sbival.simulation.source import FAILURES_BEFORE_STOPPING
from sbival.simulation.stragglers import naming_stragglers
from sbival.simulation.workers import FitStream, TimeUp, Workers

_PILOT_FITS = 16
_EXTERNAL_PILOT_FITS = 4
_PILOT_SHARE = 0.25
"""Of a time limit, after which the pilot tries no further thinning."""
_TIMED_TASKS = 3


def run_in_parts(
    job: Job,
    spans: Iterable[tuple[int, int]],
    *,
    kept: int,
    checkpoint: Checkpoint | None,
    executor: Executor | None,
    progress: bool | None,
    meanwhile: Callable[[], None] = lambda: None,
) -> Iterator[Run]:
    """Yield a run for each span (start, stop) of simulations. Close the generator to stop early.

    `kept` is the most simulations whose draws the caller holds at one time. `meanwhile` is called
    while the sampler compiles. Ctrl-C raises `Interrupted`, with the present span's finished fits.
    At the time limit, the last run is cut short.
    """
    _check_feasible(job, kept)
    assembly = Assembly(0, 1)
    with (
        contextlib.closing(Workers(job, executor, meanwhile)) as workers,
        contextlib.closing(Bar(job.plan.num_simulations, progress)) as bar,
        checkpoint or contextlib.nullcontext(),
        naming_stragglers(job.fitter.stopwatch, bar.say),
    ):
        damaged = checkpoint.unused if checkpoint else []
        try:
            described = identity.identity_of(job) if checkpoint else {}
            if checkpoint and checkpoint.manifest:
                job = resuming.resumed(job, checkpoint, described, workers.fit)
            else:
                job = prepare(job, workers.fit, kept, bar.describe)
            teller = _Teller(job, workers, bar)
            for start, stop in spans:
                assembly = Assembly(start, stop)
                if isinstance(job.fitter, CompiledFitter):  # Fits redone to compare do not count.
                    job.fitter.resident.forget()
                if checkpoint:
                    assembly.add_all(
                        bar.counted(checkpoint.read(start, stop), within=(start, stop))
                    )
                stream = _after_first_success(
                    workers.fit(assembly.unfinished, job.thinning), job, kept
                )
                if checkpoint:
                    stream = resuming.saved(stream, job, checkpoint, described)
                assembly.add_all(teller.watching(bar.timed(stream)))
                job = dataclasses.replace(job, structure=assembly.structure or job.structure)
                run, equalising = make_run(job, assembly, stop - start, damaged)
                job = dataclasses.replace(job, equalising=equalising)
                yield run
        except TimeUp:
            job = dataclasses.replace(job, structure=assembly.structure or job.structure)
            # With nothing finished, one unfinished simulation makes the verdict inconclusive.
            if count := assembly.fair_count() or int(assembly.start == 0):
                yield make_run(job, assembly, count, damaged)[0]
        except KeyboardInterrupt:
            job = dataclasses.replace(job, structure=assembly.structure or job.structure)
            finished = np.flatnonzero(assembly.finished)
            partial = (
                make_run(job, assembly, finished[-1] + 1, damaged)[0] if len(finished) else None
            )
            raise Interrupted(partial) from None


class _Teller:
    """Says once how long the run will take: after the pilot, or else after the first fits."""

    def __init__(self, job: Job, workers: Workers, bar: Bar) -> None:
        self._job, self._workers, self._bar, self._told = job, workers, bar, False

    def watching(self, stream: Iterator[FinishedFits]) -> Iterator[FinishedFits]:
        """Pass the stream on."""
        self._tell(1)
        for fits in stream:
            yield fits
            self._tell(_TIMED_TASKS * (self._workers.parallel or 1))

    def _tell(self, enough: int) -> None:
        job, timings, parallel = self._job, self._workers.timings, self._workers.parallel
        left = job.plan.num_simulations - self._bar.done
        if not self._told and parallel and left and timings.count() >= enough:
            self._told, seconds = True, timings.at(job.thinning, sampler_settings(job.plan.sampler))
            if time.monotonic() + left * seconds / parallel < job.plan.deadline:
                self._bar.forecast(left, left * seconds / parallel)


def prepare(
    job: Job, fit: FitStream, kept: int, announce: Callable[[str], None] = lambda _: None
) -> Job:
    """The job with its thinning settled, by a pilot if the sampler is a chain that needs one."""
    sampler = job.plan.sampler
    if not isinstance(sampler, MarkovChain):
        return job
    if sampler.thinning is not None:
        return dataclasses.replace(job, thinning=sampler.thinning)
    announce("Compiling, and running the pilot")
    thinning, note, structure = choose_thinning(
        sampler,
        lambda index, thinning: _after_first_success(fit(index, thinning), job, kept),
        _EXTERNAL_PILOT_FITS if job.fitter.program is None else _PILOT_FITS,
        time.monotonic() + _PILOT_SHARE * (job.plan.time_limit or math.inf),
    )
    return dataclasses.replace(
        job, thinning=thinning, structure=structure, notes=(*job.notes, note)
    )


def _check_feasible(job: Job, kept: int) -> None:
    total = job.plan.num_simulations
    require_memory(total, kept, job.row_bytes)
    if total > FIRST_PILOT:
        raise ValueError(f"num_simulations is {total}; the most is {FIRST_PILOT}.")
    one_at_a_time = job.fitter.program is not None and job.fitter.schedule.width == 1
    if one_at_a_time and tuning.has_slow_loops() and jax.default_backend() == "cpu":
        inputs.warn(
            "On this version of JAX, samplers with loops run about ten times slower on a CPU than "
            "they need to. Call sbival.tune_jax() at the top of your script, before JAX makes any "
            "array."
        )


def _after_first_success(
    stream: Iterator[FinishedFits], job: Job, kept: int
) -> Iterator[FinishedFits]:
    """Hold failures back until one fit has succeeded, and raise if many fail before that.

    Code that never works then stops at once, and stores nothing that its mended version would
    inherit from the checkpoint.
    """
    held: list[FinishedFits] = []
    for fits in stream if job.structure is None else ():
        if len(fits.fitted):
            require_memory(job.plan.num_simulations, kept, bytes_of_one(fits))
            if job.fitter.program is not None or not set(fits.fitted) <= set(fits.failures):
                held.insert(0, fits)
                break
        held.append(fits)
        _stop_if_hopeless(held, FAILURES_BEFORE_STOPPING)
    else:
        _stop_if_hopeless(held, 1)
    yield from held
    yield from stream


def _stop_if_hopeless(held: list[FinishedFits], enough: int) -> None:
    faults = {i: why for fits in held for i, why in fits.failures.items() if why.stage != "prior"}
    if len(faults) >= enough:
        raise RuntimeError(
            f"The first {len(faults)} simulations all failed, so the run was stopped. The first "
            f"failure:\n\n{faults[min(faults)].message}"
        )
