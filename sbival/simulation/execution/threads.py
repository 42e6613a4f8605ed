"""Threads for fits that may never end, and leaving the interpreter while one is under way.

A compiled fit cannot be stopped. The standard pool waits for its threads at exit, for ever if a fit
hangs, and a Ctrl-C during that wait aborts the interpreter. External code can be stopped, and must
be: PyTorch aborts the process if one of its calls returns while the interpreter shuts down.
"""

import atexit
import concurrent.futures as futures
import contextlib
import ctypes
import os
import queue
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

_INTERRUPTED = 130  # The shell's exit status for Ctrl-C.
_GRACE_SECONDS = 3.0  # How long the interpreter waits at exit for fits that are under way.
_UNWINDING_SECONDS = 0.5  # How long interrupted code gets to run its `finally` blocks.
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_interrupted: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class DaemonThreads(futures.Executor):
    """A pool whose threads do not keep the process alive."""

    def __init__(self, count: int) -> None:
        self._tasks = queue.SimpleQueue[Any]()
        self._busy: set[threading.Thread] = set()
        self._workers = [
            threading.Thread(target=self._serve, name="sbival", daemon=True) for _ in range(count)
        ]
        for thread in self._workers:
            _threads.add(thread)
            thread.start()

    def _serve(self) -> None:
        with contextlib.suppress(SystemExit):  # An interruption may come just after its task.
            for future, call in iter(self._tasks.get, None):
                self._busy.add(thread := threading.current_thread())
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(call())
                    except BaseException as error:
                        future.set_exception(error)
                self._busy.discard(thread)

    def submit(self, function: Callable, /, *args: Any, **kwargs: Any) -> futures.Future:
        future: futures.Future = futures.Future()
        self._tasks.put((future, lambda: function(*args, **kwargs)))
        return future

    def shutdown(self, wait: bool = False, *, cancel_futures: bool = False) -> None:
        """Each thread ends after its present task. Nothing waits for that."""
        for _ in self._workers:
            self._tasks.put(None)

    def interrupt(self) -> None:
        """After `shutdown`, break off the present tasks as Ctrl-C would, and let them clean up."""
        end = time.monotonic() + _UNWINDING_SECONDS
        for thread in self._busy.copy():
            _interrupted.add(thread)
            _interrupt(thread)
            thread.join(max(0, end - time.monotonic()))


def _interrupt(thread: threading.Thread) -> None:
    """Raise SystemExit there as soon as it runs Python code. A thread ends on that in silence."""
    if thread.is_alive():
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
        )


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
            for thread in list(_interrupted):  # A bare `except` may have caught the first.
                _interrupt(thread)
            time.sleep(0.01)
        if not isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
            return
    except KeyboardInterrupt:
        pass
    if _any_alive():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(_INTERRUPTED)
