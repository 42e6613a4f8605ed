"""Handing out simulations as threads or workers come free."""

import collections
import concurrent.futures as futures
import functools
import math
import time
import uuid
from collections.abc import Callable, Iterator

import joblib
import numpy as np
from jaxtyping import Int

from sbival.core.types import Failure, FinishedFits
from sbival.simulation.execution.clusters import Cluster
from sbival.simulation.execution.processes import Lost, Processes
from sbival.simulation.execution.progress import Timings
from sbival.simulation.execution.remote_job import readings_here, ship
from sbival.simulation.execution.threads import DaemonThreads, InThisThread
from sbival.simulation.job import Job
from sbival.simulation.stragglers import Overdue, Reading, Stopwatch, overdue

FitStream = Callable[[np.ndarray, int], Iterator[FinishedFits]]
"""fit(indices, thinning) yields those simulations as they finish."""
Work = Callable[[np.ndarray, int], FinishedFits]
_LOCAL_TASK_SECONDS, _REMOTE_TASK_SECONDS = 0.1, 1.0
"""Tasks grow to this length, which makes up for handing them to a thread or to another process."""
_FEWEST_IN_FLIGHT, _MOST_IN_FLIGHT, _BYTES_IN_FLIGHT = 16, 1024, 256 * 2**20
"""Many waiting tasks keep an executor of unknown size busy, but each holds a copy of the plan."""
_POLL_SECONDS = 0.2  # While no task ends, the clock and the cluster are checked this often.


class TimeUp(Exception):
    """The run's time limit has passed."""


def _timed(work: Work, index: np.ndarray, thinning: int, _: str) -> tuple[FinishedFits, float]:
    """The last argument is unique, as Dask gives an earlier call's result for equal arguments."""
    start = time.perf_counter()
    return work(index, thinning), time.perf_counter() - start


def _why_lost(error: BaseException | None) -> str | None:
    if type(error).__name__ == "KilledWorker":  # Dask has tried it on several workers.
        return "each Dask worker that tried it died"
    return str(error) if isinstance(error, Lost) else None


class Workers:
    """Runs a job on the user's executor, in processes if its fits have a timeout, or in threads.

    `meanwhile` is called once, in this thread, while our own threads compile the sampler.
    `parallel` is how many tasks run at once, or None if only the user's executor knows.
    """

    def __init__(
        self, job: Job, executor: futures.Executor | None, meanwhile: Callable[[], None]
    ) -> None:
        self._job, self._is_ours, self._deadline = job, executor is None, job.plan.deadline
        self._meanwhile: Callable[[], None] | None = None
        self._is_compiling = False
        self._processes: Processes | None = None
        self._work: Work = job.simulate_and_fit
        self.timings = Timings()
        self.parallel: int | None = None
        # Tasks of external code stay single, so that Ctrl-C or a crash loses no finished fit.
        self._task_seconds = 0.0
        # Times the tasks of the user's executor, as far as the order of their results shows.
        self._queue = Stopwatch()
        self._cluster: Cluster | None = None
        self._abandoned: list[futures.Future] = []
        if executor is not None:
            self._work = shipped = ship(job)
            self._cluster = Cluster.behind(executor)
            self._readings_there = functools.partial(readings_here, shipped.token)
            self._task_seconds = _REMOTE_TASK_SECONDS
            affordable = _BYTES_IN_FLIGHT // len(shipped.plan)
            self._window = min(_MOST_IN_FLIGHT, max(_FEWEST_IN_FLIGHT, affordable))
        elif job.plan.fit_timeout is not None:
            self.parallel = 1 if job.fits_on_accelerator else joblib.cpu_count()
            self._work = self._processes = Processes(ship(job), self.parallel, job.plan.fit_timeout)
            executor, self._window = DaemonThreads(self.parallel), 2 * self.parallel
        elif job.is_external:
            # With a time limit, this thread must stay free to leave a fit that hangs.
            executor = InThisThread() if math.isinf(self._deadline) else DaemonThreads(1)
            self.parallel = self._window = 1
        else:
            self.parallel, self._task_seconds = job.fitter.schedule.threads, _LOCAL_TASK_SECONDS
            executor, self._window = DaemonThreads(self.parallel), 2 * self.parallel
            self._meanwhile = meanwhile
        if math.isfinite(self._deadline) and job.may_hang:
            self._task_seconds = 0.0  # A fit that hangs would take the rest of its task with it.
        self._executor = executor

    def fit(self, index: Int[np.ndarray, " n"], thinning: int) -> Iterator[FinishedFits]:
        """Do these simulations, and yield them in the order that they finish. Raises `TimeUp`.

        Tasks grow until their overhead is slight, and always hold whole batches, so no result
        depends on the timing.
        """
        batch = self._job.fitter.schedule.batch
        done, batches = 0, 1
        running: dict[futures.Future, np.ndarray] = {}
        again: collections.deque[np.ndarray] = collections.deque()
        try:
            if len(index):
                self._queue.expect(thinning)
                self._start(index[:1])
            while done < len(index) or running or again:
                if (left := self._deadline - time.monotonic()) <= 0:
                    raise TimeUp
                while (again or done < len(index)) and len(running) < self._window:
                    if again:
                        task = again.popleft()
                    else:
                        fair = (len(index) - done) // (batch * self._window)
                        end = (index[done] // batch + max(1, min(batches, fair))) * batch
                        task = index[done : index.searchsorted(end)]
                        done += len(task)
                    running[self._submit(task, thinning)] = task
                for future in self._wait(running, min(left, _POLL_SECONDS)):
                    task = running.pop(future)
                    self._queue.stop(future, None)
                    if (reason := _why_lost(future.exception())) and len(task) > 1:
                        again.extend(task[:, None])  # Find which simulation it was.
                    elif reason:
                        yield self._failed(task, reason)
                    else:
                        fits, seconds = future.result()
                        if len(fits.fitted):
                            if not self._is_ours:
                                self._queue.stop(future, seconds)
                            self.timings.add(thinning, seconds / max(batch, len(task)))
                            enough = len(task) / batch * self._task_seconds / max(seconds, 1e-6)
                            batches = max(1, int(min(2 * batches, enough)))
                        yield fits
        finally:
            for future in running:
                # A cancelled task would seem to have ended, before `overdue` has looked at it.
                if self._is_ours:
                    future.cancel()
                else:
                    self._abandoned.append(future)

    def _submit(self, task: Int[np.ndarray, " n"], thinning: int) -> futures.Future:
        # At a time limit only the first simulations are judged, so Dask must begin with those.
        order = {"priority": -int(task[0])} if self._cluster else {}
        return self._executor.submit(_timed, self._work, task, thinning, uuid.uuid4().hex, **order)

    def _wait(
        self, running: dict[futures.Future, np.ndarray], seconds: float
    ) -> set[futures.Future]:
        """The tasks that have ended, as soon as there are any."""
        done = futures.wait(running, seconds, futures.FIRST_COMPLETED).done
        if not self._is_ours:
            # An executor begins tasks in order. So the oldest has begun, and so has every task
            # that was submitted before one that has ended.
            waiting = len(done)
            for future, task in running.items():
                self._queue.start(future, task)
                if (waiting := waiting - (future in done)) <= 0:
                    break
        if self._cluster and done:
            self._cluster.note_result()
        elif self._cluster:
            self._cluster.require_workers()
        return done

    def overdue(self) -> list[Overdue]:
        """The calls of the sampler or the simulator that have run far longer than the others."""
        answers: list[dict[str, Reading]] | None = None
        if self._cluster:
            answers = self._cluster.ask_workers(self._readings_there)
        elif not self._is_ours:  # The executor's workers may be threads of this process.
            answers = [here] if (here := self._readings_there()) else None
        elif self._processes:
            answers = [{"sampler": self._processes.stopwatch.read()}]
        else:
            answers = [self._job.readings()]
        if answers is None:
            answers = [{"sampler": self._queue.read()}]
        return [
            call
            for part in ("simulator", "sampler")
            for call in overdue((a[part] for a in answers if part in a), self._job.plan.time_limit)
        ]

    def without_fits(self, tasks: list[np.ndarray]) -> Iterator[FinishedFits]:
        """The truths and data of overdue fits, unless making them could hang as well."""
        if self._job.source.program is not None and self._job.fitter.program is None:
            yield from map(self._job.simulate, tasks)

    def start_compiling(self) -> None:
        """Begin to compile the sampler, if our own threads will run it, and return at once."""
        if self._meanwhile and not self._is_compiling:
            self._is_compiling = True
            self._executor.submit(self._job.compile)

    def _start(self, first: Int[np.ndarray, "1"]) -> None:
        """Compile the sampler, the simulator and the diagnostics side by side."""
        self.start_compiling()
        if meanwhile := self._meanwhile:
            self._meanwhile = None
            self._job.simulate_ahead(first)
            meanwhile()

    def _failed(self, index: Int[np.ndarray, "1"], reason: str) -> FinishedFits:
        """A lost simulation, with its truth and data if those can be had safely."""
        failure, none = Failure("sampler", reason, "lost"), index[:0]
        fits = FinishedFits(index, none, {}, {}, none, {}, {}, none, {})
        if self._job.source.program is not None:
            fits = self._job.simulate(index)
        elif self._processes is not None:
            try:
                fits = self._processes.simulate(index)
            except Lost:
                failure = Failure("simulator", reason, "lost")
        return fits._replace(failures={int(index[0]): failure})

    def close(self) -> None:
        """Stop our own processes and threads, without waiting for the fits that they are in."""
        for future in self._abandoned:
            future.cancel()
        if self._processes is not None:
            self._processes.close()
        if self._is_ours:
            self._executor.shutdown(wait=False, cancel_futures=True)
        runs_external_code = self._job.is_external and not self._processes
        if runs_external_code and isinstance(self._executor, DaemonThreads):
            self._executor.interrupt()
