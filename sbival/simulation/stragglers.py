"""Naming a fit that takes far longer than the others, while it runs."""

import collections
import contextlib
import statistics
import threading
import time
from collections.abc import Callable, Iterator

import numpy as np

from sbival.core.formatting import listed
from sbival.simulation.seeds import FIRST_PILOT

_TIMES_THE_USUAL = 30
_LEAST_SECONDS = 5.0
_WITHOUT_COMPARISON = 600.0
_MOST_NAMED = 5
_POLL_SECONDS = 0.5


class Stopwatch:
    """The fits that are under way in this process, and how long the last ones took."""

    def __init__(self) -> None:
        self.running: dict[int, tuple[np.ndarray, float]] = {}
        self.recent: collections.deque[float] = collections.deque(maxlen=16)

    @contextlib.contextmanager
    def timing(self, index: np.ndarray) -> Iterator[None]:
        """Around one call of the sampler."""
        start, thread = time.monotonic(), threading.get_ident()
        self.running[thread] = index, start
        try:
            yield
        finally:
            del self.running[thread]
        self.recent.append(time.monotonic() - start)


def _sentence(index: np.ndarray, seconds: float, usual: float | None) -> str:
    which = f"The fit of simulation {index[0]}"
    if index[0] >= FIRST_PILOT:
        which = "A fit of the pilot"
    elif len(index) > 1:
        which = f"The batch of simulations {listed(index, 3)}"
    others = "" if usual is None else f", where others took {usual:.2g} s"
    return f"{which} has run for {seconds:.0f} s{others}. fit_timeout= would stop it, and go on."


@contextlib.contextmanager
def naming_stragglers(watch: Stopwatch, say: Callable[[str], None]) -> Iterator[None]:
    """Watch from a thread of its own, since the caller's may be inside the fit."""
    over, named = threading.Event(), set[float]()

    def look() -> None:
        while not over.wait(_POLL_SECONDS) and len(named) < _MOST_NAMED:
            recent = watch.recent.copy()
            usual = statistics.median(recent) if recent else None
            limit = _WITHOUT_COMPARISON if usual is None else _TIMES_THE_USUAL * usual
            for index, start in watch.running.copy().values():
                if start not in named and (age := time.monotonic() - start) > max(
                    limit, _LEAST_SECONDS
                ):
                    named.add(start)
                    say(_sentence(index, age, usual))

    threading.Thread(target=look, name="sbival watch", daemon=True).start()
    try:
        yield
    finally:
        over.set()
