"""Fits in processes of their own, where one that hangs or crashes can be stopped alone."""

import concurrent.futures as futures
import dataclasses
import math
import os
import queue
import re
import signal
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import loky
import numpy as np
from jaxtyping import Int

from sbival.core.types import FinishedFits
from sbival.simulation.execution.remote_job import ShippedJob
from sbival.simulation.stragglers import Stopwatch

# Without the size, JAX neither locks the cache nor writes the dates that it needs to evict entries.
_CACHE_SETTINGS = (
    "jax_compilation_cache_dir",
    "jax_compilation_cache_max_size",
    "jax_persistent_cache_min_compile_time_secs",
)
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class Lost(Exception):
    """A task gave no result. The message says why."""


def _leave_ctrl_c_to_the_parent() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


class Processes:
    """Up to `count` of loky's pools, each of one process, so that a crash points to one fit.

    Any number of threads may call it. The time to start a process and compile does not count.
    """

    def __init__(self, job: ShippedJob, count: int, timeout: float) -> None:
        self._job, self._timeout, self.stopwatch = job, timeout, Stopwatch()
        self._known = dataclasses.replace(job, plan=b"")  # A process keeps the job by its token.
        self._idle = queue.LifoQueue[Any]()
        for _ in range(count):
            self._idle.put(None)
        self._pools: set[Any] = set()
        self._lock, self._closed = threading.Lock(), False
        defaults = dict.fromkeys(_ONE_THREAD, "1") | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        if jax.config.values["jax_compilation_cache_dir"]:
            defaults |= {name.upper(): str(jax.config.values[name]) for name in _CACHE_SETTINGS}
        self._environment = {name: os.environ.get(name, value) for name, value in defaults.items()}

    def _started(self) -> Any:
        with self._lock:
            if self._closed:
                raise futures.CancelledError
            pool = loky.ProcessPoolExecutor(
                1, initializer=_leave_ctrl_c_to_the_parent, env=self._environment
            )
            self._pools.add(pool)
            ready = pool.submit(self._job.compile)
        ready.result()
        return pool

    def _call(
        self, function: Callable[..., FinishedFits], index: np.ndarray, *args: Any
    ) -> FinishedFits:
        pool, call, seconds = self._idle.get(), object(), None
        try:
            pool = pool or self._started()
            future, start = pool.submit(function, index, *args), time.monotonic()
            self.stopwatch.start(call, index)
            if not futures.wait(
                [future], None if math.isinf(self._timeout) else self._timeout
            ).done:
                reason = f"it was stopped after fit_timeout = {self._timeout:g} s"
            elif isinstance(error := future.exception(), loky.BrokenProcessPool):
                codes = re.search(r"exit codes of the workers are \{(.+?)\}", str(error))
                reason = f"its process died, with {codes[1]}" if codes else "its process died"
            elif isinstance(error, SystemExit):
                reason = f"it called sys.exit({error.code})"
            else:
                fits = future.result()
                seconds = time.monotonic() - start if len(fits.fitted) else None
                return fits
            pool.shutdown(kill_workers=True)
            self._pools.discard(pool)
            pool = None
            raise Lost(reason)
        finally:
            self.stopwatch.stop(call, seconds)
            self._idle.put(pool)

    def __call__(self, index: Int[np.ndarray, " n"], thinning: int) -> FinishedFits:
        """Simulate and fit, or raise `Lost`."""
        self.stopwatch.expect(thinning)
        return self._call(self._known, index, thinning)

    def simulate(self, index: Int[np.ndarray, " n"]) -> FinishedFits:
        """Simulate without fitting, or raise `Lost`."""
        return self._call(self._known.simulate, index)

    def close(self) -> None:
        """Stop all processes, with any that their fits have started."""
        with self._lock:
            self._closed = True
            for pool in list(self._pools):
                pool.shutdown(kill_workers=True)
