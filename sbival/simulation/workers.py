"""Handing out simulations as threads or workers come free."""

import concurrent.futures as futures
import time
from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Int

from sbival.core.types import FinishedFits
from sbival.simulation.forecast import Timings
from sbival.simulation.job import Job
from sbival.simulation.shipping import ship

FitStream = Callable[[np.ndarray, int], Iterator[FinishedFits]]
"""fit(indices, thinning) yields those simulations as they finish."""
Work = Callable[[np.ndarray, int], FinishedFits]
_LOCAL_TASK_SECONDS = 0.1
_REMOTE_TASK_SECONDS = 1.0
_MOST_IN_FLIGHT = 1024
_BYTES_IN_FLIGHT = 256 * 2**20
_POLL_SECONDS = 0.2


class _InThisThread(futures.Executor):
    """Runs each task at once in the calling thread, so that Ctrl-C reaches external code."""

    def submit(self, function: Callable, /, *args: object, **kwargs: object) -> futures.Future:
        future: futures.Future = futures.Future()
        future.set_result(function(*args, **kwargs))
        return future


def _timed(work: Work, index: np.ndarray, thinning: int) -> tuple[FinishedFits, float]:
    start = time.perf_counter()
    return work(index, thinning), time.perf_counter() - start


class Workers:
    """Runs a job on the user's executor, or on every core.

    `meanwhile` is called once, in this thread, while our own threads compile the sampler.
    `parallel` is how many tasks run at once, or None if only the user's executor knows.
    """

    def __init__(
        self, job: Job, executor: futures.Executor | None, meanwhile: Callable[[], None]
    ) -> None:
        self._job, self._own = job, executor is None
        self._meanwhile = meanwhile if self._own and not job.is_external else None
        self.timings, self.parallel = Timings(), 1 if executor is None else None
        self._work: Work = job.simulate_and_fit
        self._seconds = _LOCAL_TASK_SECONDS
        if executor is not None:
            self._work = shipped = ship(job)
            self._seconds = _REMOTE_TASK_SECONDS
            self._window = min(_MOST_IN_FLIGHT, max(16, _BYTES_IN_FLIGHT // len(shipped.plan)))
        elif job.is_external:
            # Tasks stay single, so that Ctrl-C loses no finished fit.
            executor, self._window, self._seconds = _InThisThread(), 1, 0.0
        else:
            threads = job.fitter.schedule.threads
            self.parallel = threads
            executor, self._window = futures.ThreadPoolExecutor(threads, "sbival"), 2 * threads
        self._executor = executor

    def fit(self, index: Int[np.ndarray, " n"], thinning: int) -> Iterator[FinishedFits]:
        """Do these simulations, and yield them in the order that they finish.

        Tasks grow until their overhead is slight, and always hold whole batches, so no result
        depends on the timing.
        """
        batch = self._job.fitter.schedule.batch
        done, batches = 0, 1
        running: set[futures.Future] = set()
        try:
            if len(index) and (meanwhile := self._meanwhile):
                self._meanwhile = None
                self._executor.submit(self._job.compile)
                self._job.source(index[:1])
                meanwhile()
            while done < len(index) or running:
                while done < len(index) and len(running) < self._window:
                    fair = (len(index) - done) // (batch * self._window)
                    end = (index[done] // batch + max(1, min(batches, fair))) * batch
                    task = index[done : index.searchsorted(end)]
                    running.add(self._executor.submit(_timed, self._work, task, thinning))
                    done += len(task)
                finished, running = futures.wait(running, _POLL_SECONDS, futures.FIRST_COMPLETED)
                for future in finished:
                    fits, seconds = future.result()
                    if len(fits.fitted):
                        self.timings.add(thinning, seconds / max(batch, len(fits.indices)))
                        enough = len(fits.indices) / batch * self._seconds / max(seconds, 1e-6)
                        batches = max(1, int(min(2 * batches, enough)))
                    yield fits
        finally:
            for future in running:
                future.cancel()

    def close(self) -> None:
        """Stop our own threads, without waiting for the fits that they are in."""
        if self._own:
            self._executor.shutdown(wait=False, cancel_futures=True)
