"""The progress bar, and the forecast of how long a run will take."""

import collections
import time
from collections.abc import Iterator

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from sbival.core.facts import SamplerFacts
from sbival.core.types import FinishedFits

_WORTH_SAYING = 60  # Without a terminal, a forecast of fewer seconds would only clutter the log.
_LONG_RUN = 600  # A forecast of this many seconds comes with advice on how to shorten the run.
_MOST_KEPT = 1000  # The forecast is made early, so later timings would only take memory.
_LONGEST_COUNTED = 5  # In medians. The first tasks wait for the compiler, which must not count.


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

    def at(self, thinning: int, sampler: SamplerFacts) -> float:
        """A fit's seconds. They grow linearly with the steps of warm-up and sampling."""
        measured, seconds = list(self._seconds.items())[-1]
        warm_up, kept = sampler.num_warmup or 0, sampler.draws_per_chain or 1
        typical = np.minimum(seconds, _LONGEST_COUNTED * np.median(seconds)).mean()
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


class Bar:
    """Fits done, their rate, the time left and the failures, on standard error."""

    def __init__(self, total: int, show: bool | None) -> None:
        console = Console(stderr=True)
        self._shown = (console.is_terminal or console.is_jupyter) if show is None else show
        self._may_speak = show is not False
        self._progress = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[rate]}"),
            TimeRemainingColumn(),
            TextColumn("{task.fields[failed]} failed"),
            console=console,
            refresh_per_second=4,
            redirect_stdout=False,
        )
        self._task = self._progress.add_task("Compiling", total=total, rate="", failed=0)
        self._failed = self._timed = self.done = 0
        self._first: float | None = None
        if self._shown:
            self._progress.start()

    def describe(self, activity: str) -> None:
        """Say what is going on before the fits."""
        self._progress.update(self._task, description=activity)

    def forecast(self, count: int, seconds: float) -> None:
        """Say how long the rest will take. A log gets that too, if it is long."""
        if self._shown or (self._may_speak and seconds > _WORTH_SAYING):
            self.say(forecast(count, seconds))

    def say(self, text: str) -> None:
        """Print a line, unless the user asked for silence."""
        if self._may_speak:
            self._progress.console.print(text, markup=False, highlight=False, soft_wrap=True)

    def timed(self, stream: Iterator[FinishedFits]) -> Iterator[FinishedFits]:
        """Pass on new fits, and count them. The rate leaves out the first, which compile."""
        for fits in stream:
            yield fits
            rate, now = "", time.perf_counter()
            if self._first is None:
                self._first = now
            else:
                self._timed += len(fits.indices)
                rate = f"{self._timed / max(now - self._first, 1e-3):,.1f} fits/s"
            self.count(fits.indices, fits, rate)

    def count(self, indices: np.ndarray, fits: FinishedFits, rate: str = "") -> None:
        """Count these simulations of the fits as done."""
        self.done += len(indices)
        if self._shown:
            self._failed += sum(index in fits.failures for index in indices)
            self._progress.update(
                self._task,
                description="Fitting",
                completed=self.done,
                rate=rate,
                failed=self._failed,
            )

    def close(self) -> None:
        """Leave the bar as it stands."""
        if self._shown:
            self._progress.stop()
