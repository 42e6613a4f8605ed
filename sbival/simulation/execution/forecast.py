"""How long a run will take, from the fits that are done."""

import collections
import statistics
from collections.abc import Mapping
from typing import Any

_LONG_RUN = 600
_MOST_KEPT = 1000


class Timings:
    """The seconds that one simulation took, by its thinning."""

    def __init__(self) -> None:
        self._seconds: dict[int, list[float]] = collections.defaultdict(list)

    def add(self, thinning: int, seconds: float) -> None:
        """Record one task's mean."""
        if len(self._seconds[thinning]) < _MOST_KEPT:
            self._seconds[thinning].append(seconds)

    def count(self) -> int:
        """The tasks that were recorded."""
        return sum(map(len, self._seconds.values()))

    def at(self, thinning: int, sampler: Mapping[str, Any]) -> float:
        """A fit's seconds. They grow linearly with the steps, which `sampler`'s settings give."""
        measured, seconds = list(self._seconds.items())[-1]
        warm_up, kept = sampler.get("num_warmup", 0), sampler.get("draws_per_chain", 1)
        # The first tasks wait for the compiler, which must not count.
        typical = statistics.fmean(min(own, 5 * statistics.median(seconds)) for own in seconds)
        return typical * (warm_up + kept * thinning) / (warm_up + kept * measured)


def duration(seconds: float) -> str:
    """A time in the unit that suits it, to two digits."""
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
    name, size = next((unit for unit in units if seconds >= 2 * unit[1]), units[-1])
    return f"{float(f'{max(seconds / size, 2):.2g}'):g} {name}"


def forecast(count: int, seconds: float) -> str:
    """The sentence for `count` fits that will take this long."""
    text = f"The {count:,} fits that remain will take about {duration(seconds)}."
    if seconds < _LONG_RUN:
        return text
    return (
        f"{text} Fewer simulations or stop_early=True give a verdict sooner, and checkpoint= "
        "keeps the fits that finish."
    )
