"""Threads for fits that may never end, and leaving the interpreter while one is under way.

A compiled fit cannot be stopped. The standard pool waits for its threads at exit, for ever if a fit
hangs, and a Ctrl-C during that wait aborts the interpreter.
"""

import atexit
import concurrent.futures as futures
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

_INTERRUPTED = 130
_GRACE_SECONDS = 3.0
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class DaemonThreads(futures.Executor):
    """A pool whose threads do not keep the process alive."""

    def __init__(self, count: int) -> None:
        self._count, self._tasks = count, queue.SimpleQueue[Any]()
        for _ in range(count):
            _threads.add(thread := threading.Thread(target=self._serve, name="sbival", daemon=True))
            thread.start()

    def _serve(self) -> None:
        for future, call in iter(self._tasks.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)

    def submit(self, function: Callable, /, *args: Any, **kwargs: Any) -> futures.Future:
        future: futures.Future = futures.Future()
        self._tasks.put((future, lambda: function(*args, **kwargs)))
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """Each thread ends after its present task. Nothing waits for that."""
        for _ in range(self._count):
            self._tasks.put(None)


class InThisThread(futures.Executor):
    """Runs each task at once in the calling thread, so that Ctrl-C reaches external code."""

    def submit(self, function: Callable, /, *args: Any, **kwargs: Any) -> futures.Future:
        future: futures.Future = futures.Future()
        future.set_result(function(*args, **kwargs))
        return future


def _any_alive() -> bool:
    return any(thread.is_alive() for thread in list(_threads))


@atexit.register
def _leave() -> None:
    """Let fits end, since one that returns while the interpreter shuts down would abort it."""
    end = time.monotonic() + _GRACE_SECONDS
    try:
        # Before Python 3.13, Ctrl-C during `join` marks a thread that still runs as ended.
        while _any_alive() and time.monotonic() < end:
            time.sleep(0.01)
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            return
    except KeyboardInterrupt:
        pass
    if _any_alive():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(_INTERRUPTED)
