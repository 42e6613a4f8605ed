"""Fits that take far longer than the others: naming them as they run, and when the run ends."""

import collections
import concurrent.futures as futures
import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sbival.core.formatting import listed
from sbival.simulation.plan import FIRST_PILOT

# While the run goes on, a line is printed only for a fit that surely hangs: one that has taken both
# this many times the median and this many seconds.
_TIMES_THE_USUAL, _LEAST_SECONDS = 30, 5.0
_WITHOUT_COMPARISON = 600.0  # The seconds that are allowed while no fit has ended to compare with.
_MOST_NAMED = 5  # More lines would flood the terminal, and give the same advice.
_POLL_SECONDS = 0.5
# When it ends, a fit is overdue if it is this far beyond both the usual and the slowest other fit.
_OVERDUE_BY_USUAL, _OVERDUE_BY_SLOWEST = 5, 2
_PAUSE_SECONDS = 1.0
"""A busy machine can hold up any fit for this long."""


class Overdue(NamedTuple):
    """One call that has not returned after `seconds`, where others took `usual`."""

    simulations: np.ndarray
    seconds: float
    usual: float | None

    @property
    def how_long(self) -> str:
        """The times, for a message."""
        others = "" if self.usual is None else f", where others took {self.usual:.2g} s"
        return f"{self.seconds:,.{1 if self.seconds < 10 else 0}f} s{others}"


class Reading(NamedTuple):
    """A stopwatch at one moment: each running call's simulations and seconds, and earlier times."""

    running: list[tuple[np.ndarray, float]]
    recent: list[float]
    slowest: float


class Stopwatch:
    """The calls that are under way, and how long the finished ones took."""

    def __init__(self) -> None:
        self._running: dict[Hashable, tuple[np.ndarray, float]] = {}
        self._recent: collections.deque[float] = collections.deque(maxlen=16)
        self._slowest, self._first_end, self._thinning = 0.0, float("inf"), 1

    def expect(self, thinning: int) -> None:
        """Forget the earlier times if they were those of shorter or longer chains."""
        if thinning != self._thinning:
            self._recent.clear()
            self._slowest, self._thinning = 0.0, thinning

    def start(self, call: Hashable, index: np.ndarray) -> None:
        """Note that this call has begun by now."""
        self._running.setdefault(call, (index, time.monotonic()))

    def stop(self, call: Hashable, seconds: float | None) -> None:
        """Note that it has ended, after `seconds` if it gave a result."""
        self._running.pop(call, None)
        if seconds is not None:
            now = time.monotonic()
            self._recent.append(seconds)
            if now - seconds >= self._first_end:  # The first calls may have had to compile.
                self._slowest = max(self._slowest, seconds)
            self._first_end = min(self._first_end, now)

    @contextlib.contextmanager
    def timing(self, index: np.ndarray) -> Iterator[None]:
        """Around one call. One that Ctrl-C breaks off stays on the watch, as it never returned."""
        call, start = object(), time.monotonic()
        self.start(call, index)
        try:
            yield
        except Exception:
            self.stop(call, None)
            raise
        self.stop(call, time.monotonic() - start)

    def read(self) -> Reading:
        """A call that is a future may be done before anyone has collected it."""
        running = [
            (index, time.monotonic() - start)
            for call, (index, start) in self._running.copy().items()
            if not (isinstance(call, futures.Future) and call.done())
        ]
        return Reading(running, list(self._recent.copy()), self._slowest)


def overdue(readings: Iterable[Reading], time_limit: float | None) -> list[Overdue]:
    """The calls that are not merely under way, among the readings of processes that share a job."""
    readings, allowed = list(readings), time_limit or float("inf")
    usual, limit = None, max(_PAUSE_SECONDS, min(_WITHOUT_COMPARISON, allowed / 2))
    if recent := [seconds for watch in readings for seconds in watch.recent]:
        usual, slowest = statistics.median_low(recent), max(watch.slowest for watch in readings)
        least = min(_PAUSE_SECONDS, allowed / 4)
        # The only other fit may have had to compile, so half of the whole time is long enough.
        long = min(_OVERDUE_BY_USUAL * usual, allowed / 2)
        limit = max(least, long, _OVERDUE_BY_SLOWEST * max(slowest, usual))
    running = (call for watch in readings for call in watch.running)
    return [Overdue(index, seconds, usual) for index, seconds in running if seconds > limit]


def _sentence(late: Overdue) -> str:
    index = late.simulations
    which = f"The fit of simulation {index[0]}"
    if index[0] >= FIRST_PILOT:
        which = "A fit of the pilot"
    elif len(index) > 1:
        which = f"The batch of simulations {listed(index, 3)}"
    return f"{which} has run for {late.how_long}. fit_timeout= would stop it, and go on."


@contextlib.contextmanager
def naming_stragglers(watch: Stopwatch, say: Callable[[str], None]) -> Iterator[None]:
    """Watch from a thread of its own, since the caller's may be inside the fit."""
    over, named = threading.Event(), set[int]()

    def look() -> None:
        while not over.wait(_POLL_SECONDS) and len(named) < _MOST_NAMED:
            running, recent, _ = watch.read()
            usual = statistics.median(recent) if recent else None
            limit = _WITHOUT_COMPARISON if usual is None else _TIMES_THE_USUAL * usual
            for index, seconds in running:
                if index[0] not in named and seconds > max(limit, _LEAST_SECONDS):
                    named.add(index[0])
                    say(_sentence(Overdue(index, seconds, usual)))

    threading.Thread(target=look, name="sbival watch", daemon=True).start()
    try:
        yield
    finally:
        over.set()
