"""Running a job: the pilot, and then a stream of finished fits that is gathered into runs."""

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor

import jax
import numpy as np
from jaxtyping import Int

from sbival.core import inputs
from sbival.core.columns import size_in_bytes
from sbival.core.compile import tuning
from sbival.core.environment import memory
from sbival.core.types import FinishedFits, Run
from sbival.simulation.assembly import Assembly
from sbival.simulation.checkpoints.resuming import Keeper
from sbival.simulation.execution.progress import Bar
from sbival.simulation.execution.workers import FitStream, TimeUp, Workers
from sbival.simulation.job import Job
from sbival.simulation.parts import carrying_fits, make_run
from sbival.simulation.pilot import with_pilot
from sbival.simulation.plan import FAILURES_BEFORE_STOPPING, FIRST_PILOT
from sbival.simulation.prior.look import Look
from sbival.simulation.stragglers import naming_stragglers

_SUMMARY_BYTES = (300, 30)
"""What judging a simulation takes: a fixed part, and a multiple of its parameters' bytes."""
_TIMED_TASKS = 3  # For each thread, before a forecast. The first may have waited for the compiler.


def run_in_parts(
    job: Job,
    spans: Iterable[tuple[int, int]],
    *,
    kept: int,
    keeper: Keeper | None,
    executor: Executor | None,
    progress: bool | None,
    meanwhile: Callable[[], None] = lambda: None,
) -> Iterator[Run]:
    """Yield a run for each span (start, stop) of simulations. Close the generator to stop early.

    `kept` is the most simulations whose draws the caller holds at one time. `meanwhile` is called
    while the sampler compiles. An error, or Ctrl-C as `Interrupted`, carries the present span's
    finished fits. At the time limit, the last run is cut short.
    """
    _check_feasible(job, kept)
    assembly: Assembly | None = None  # There is none during the pilot, or while fits are redone.
    last: Run | None = None
    damaged = keeper.checkpoint.unused if keeper else []
    look = Look(job, has_executor=executor is not None)

    def cut_short(*, at_limit: bool) -> Run | None:
        """The present span as far as it has come, with the fits that are overdue."""
        so_far, late = assembly or Assembly(0, 1), workers.overdue()
        if assembly is None:
            so_far.mark_held_up(late)
        else:
            so_far.add_all(workers.without_fits([call.simulations for call in late]))
            so_far.mark_overdue(late)
        # With nothing finished, one unfinished simulation makes the verdict inconclusive.
        count = (
            (so_far.fair_count() or int(so_far.start == 0)) if at_limit else so_far.whole_count()
        )
        return make_run(job, so_far, count, damaged, look.note)[0] if count else None

    with (
        contextlib.closing(Workers(job, executor, meanwhile)) as workers,
        contextlib.closing(Bar(job.plan.num_simulations, progress)) as bar,
        keeper.opened(job) if keeper else contextlib.nullcontext(),
        naming_stragglers(job.fitter.stopwatch, bar.say),
        carrying_fits(lambda: cut_short(at_limit=False)),
    ):
        try:
            if keeper and keeper.checkpoint.manifest:
                job = keeper.resumed(job, workers.fit)
                look.ahead_of_fits(keeper.stored(0, look.count))
            else:
                workers.start_compiling()
                look.ahead_of_fits(())
                job = prepare(job, workers.fit, kept, bar.describe)
            teller = _Teller(job, workers, bar)
            for start, stop in spans:
                assembly = Assembly(start, stop)
                if job.fitter.resident:  # Fits redone to compare do not count.
                    job.fitter.resident.forget()
                retries = _take_up(keeper, assembly, bar) if keeper else np.zeros(0, int)
                # Fits that timed out before come last, so that they cannot use up every call.
                for index in (assembly.unfinished, retries):
                    stream = _after_first_success(workers.fit(index, job.thinning), job, kept)
                    stream = keeper.saved(stream, job) if keeper else stream
                    assembly.add_all(look.watching(teller.watching(bar.timed(stream))))
                run, job = make_run(job, assembly, stop - start, damaged, look.note)
                yield run
        except TimeUp:
            look.conclude()
            last = cut_short(at_limit=True)
    if last is not None:  # The workers have been stopped, and take no time from its judging.
        yield last


def _take_up(keeper: Keeper, assembly: Assembly, bar: Bar) -> Int[np.ndarray, " retries"]:
    """Fill in the stored simulations, and return those of them that are to be tried again."""
    retries = [np.zeros(0, int)]
    for fits in keeper.stored(assembly.start, assembly.stop):
        assembly.add_stored(fits)
        retries.append(keeper.to_retry(fits))
        bar.count(np.setdiff1d(fits.indices, retries[-1]), fits)
    return np.sort(np.concatenate(retries))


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
            self._told, seconds = True, timings.at(job.thinning, job.sampler_facts)
            if time.monotonic() + left * seconds / parallel < job.plan.deadline:
                self._bar.forecast(left, left * seconds / parallel)


def prepare(
    job: Job, fit: FitStream, kept: int, announce: Callable[[str], None] = lambda _: None
) -> Job:
    """The job with its thinning settled, by a pilot if the sampler is a chain that needs one."""
    if (chain := job.sampler.chain) is None:
        return job
    if chain.thinning is not None:
        return dataclasses.replace(job, thinning=chain.thinning)
    announce("Compiling, and running the pilot")
    return with_pilot(job, lambda *task: _after_first_success(fit(*task), job, kept))


def _check_feasible(job: Job, kept: int) -> None:
    total = job.plan.num_simulations
    _require_memory(total, kept, job.row_bytes)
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
            _require_memory(job.plan.num_simulations, kept, _bytes_of_one(fits))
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


def _require_memory(simulations: int, kept: int, row: dict[str, int]) -> None:
    """Raise MemoryError unless `kept` simulations' arrays fit. `row` has the bytes of one."""
    summaries = simulations * (_SUMMARY_BYTES[0] + _SUMMARY_BYTES[1] * row["truth"])
    needed, free = summaries + kept * sum(row.values()), memory().available
    if needed <= free:
        return
    remedy = "Lower num_simulations."
    if summaries < free and kept >= simulations:
        remedy = (
            "validate(..., keep_draws=False) keeps only ranks and summaries, about "
            f"{summaries / 1e9:.2g} GB."
        )
    elif kept >= simulations:
        remedy = f"Even keep_draws=False would need {summaries / 1e9:,.1f} GB. {remedy}"
    raise MemoryError(
        f"{simulations:,} simulations need about {needed / 1e9:,.1f} GB of memory, and "
        f"{free / 1e9:,.1f} GB is free. {remedy}"
    )


def _bytes_of_one(fits: FinishedFits) -> dict[str, int]:
    """The bytes of one simulation's truth, data and draws. At least one must have been fitted."""
    return {
        "truth": size_in_bytes(fits.truth) // len(fits.simulated),
        "data": size_in_bytes(fits.data) // len(fits.simulated),
        "draws": size_in_bytes(fits.draws) // len(fits.fitted),
    }
