"""The progress bar."""

import time
from collections.abc import Iterator

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from sbival.core.types import FinishedFits
from sbival.simulation.execution.forecast import forecast

_WORTH_SAYING = 60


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

    def count(self, index: np.ndarray, fits: FinishedFits) -> None:
        """Count these simulations of some fits from a checkpoint."""
        self._advance(index.tolist(), fits, "")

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
            self._advance(fits.indices.tolist(), fits, rate)

    def _advance(self, indices: list[int], fits: FinishedFits, rate: str) -> None:
        self.done += len(indices)
        if self._shown:
            self._failed += sum(index in fits.failures for index in indices)
            self._progress.update(
                self._task,
                description="Fitting",
                advance=len(indices),
                rate=rate,
                failed=self._failed,
            )

    def close(self) -> None:
        """Leave the bar as it stands."""
        if self._shown:
            self._progress.stop()
