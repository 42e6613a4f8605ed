"""The progress bar."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


class Bar:
    """Fits done, their rate, the time left and the failures, on standard error."""

    def __init__(self, total: int, show: bool | None) -> None:
        console = Console(stderr=True)
        self._shown = (console.is_terminal or console.is_jupyter) if show is None else show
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
        self._failed = self._timed = 0
        self._first: float | None = None
        if self._shown:
            self._progress.start()

    def describe(self, activity: str) -> None:
        """Say what is going on before the fits."""
        self._progress.update(self._task, description=activity)

    def advance(self, finished: int, failed: int, *, restored: bool = False) -> None:
        """Count simulations. The rate leaves out the first task, which holds the compilation."""
        if not self._shown:
            return
        self._failed += failed
        rate, now = "", time.perf_counter()
        if self._first is not None and not restored:
            self._timed += finished
            rate = f"{self._timed / max(now - self._first, 1e-3):,.1f} fits/s"
        elif not restored:
            self._first = now
        self._progress.update(
            self._task, description="Fitting", advance=finished, rate=rate, failed=self._failed
        )

    def close(self) -> None:
        """Leave the bar as it stands."""
        if self._shown:
            self._progress.stop()
