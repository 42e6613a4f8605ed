"""What a Dask cluster can tell beyond its executor: whether it has workers, and what they do."""

import concurrent.futures as futures
import time
from collections.abc import Callable
from typing import Any

from sbival.core import inputs
from sbival.simulation.execution.threads import DaemonThreads

_LOOK_SECONDS = 2.0  # While no result comes, the scheduler is asked for its workers this often.
_ANSWER_SECONDS = 5.0  # A busy or broken cluster may never answer, and must not hang the run.
_GRACE_SECONDS = 30.0
"""Time for a worker that died to be restarted, or for an adaptive cluster to ask for another."""


class Cluster:
    """The cluster behind a Dask client."""

    def __init__(self, client: Any) -> None:
        self._client, self._has_worked = client, False
        self._looked, self._empty_since = time.monotonic(), float("inf")

    @classmethod
    def behind(cls, executor: futures.Executor) -> "Cluster | None":
        """The executor's, if it is Dask's."""
        is_dask = type(executor).__module__.startswith("distributed.")
        client = getattr(executor, "_client", None) if is_dask else None
        return None if client is None else cls(client)

    def note_result(self) -> None:
        """A task has ended, so there was a worker."""
        self._has_worked, self._looked, self._empty_since = True, time.monotonic(), float("inf")

    def require_workers(self) -> None:
        """Warn when there is none, and raise if the last has gone and no other is on its way."""
        if (now := time.monotonic()) < self._looked + _LOOK_SECONDS:
            return
        self._looked = now
        if _answer(self._client.nthreads):
            self.note_result()
        elif now < self._empty_since:
            self._empty_since = now
            state = "has lost its last worker" if self._has_worked else "has no worker yet"
            inputs.warn(f"The Dask cluster {state}. The run waits for one.")
        elif self._has_worked and now > self._empty_since + _GRACE_SECONDS:
            if getattr(self._client.cluster, "requested", None):
                return  # Its jobs are waiting in a queue.
            raise RuntimeError(
                f"The Dask cluster lost its last worker, and got no other in {_GRACE_SECONDS:g} s. "
                "Start workers, and repeat the call."
            )

    def ask_workers(self, question: Callable[[], Any]) -> list[Any] | None:
        """Call `question` on every worker, outside its tasks. None if one is too busy to answer."""
        answers = _answer(lambda: self._client.run(question, on_error="ignore"))
        return None if answers is None else list(answers.values())


def _answer(request: Callable[[], Any]) -> Any:
    """The result, or None if it does not come in time or the connection is broken."""
    thread = DaemonThreads(1)
    try:
        return thread.submit(request).result(_ANSWER_SECONDS)
    except Exception:  # Dask has many kinds of error for that.
        return None
    finally:
        thread.shutdown()
