"""Putting finished fits, which come in any order, into arrays in the order of the simulations."""

from collections.abc import Iterable

import jax
import numpy as np

from sbival.core.columns import holds_nan, take_rows
from sbival.core.types import DrawStructure, Failure, FinishedFits
from sbival.core.uneven import LENGTH, LOG_WEIGHTS, Sample, is_uneven, sample_at
from sbival.simulation.fitting.matching import require_same_shapes
from sbival.simulation.plan import FIRST_PILOT
from sbival.simulation.stragglers import Overdue


def _width(draws: dict[str, np.ndarray]) -> int:
    return next(iter(draws.values())).shape[1]


class Assembly:
    """The arrays of simulations `start` to `stop`. Unfilled rows hold NaN, or 0 for integers.

    Fits that are weighted, or of another length than the first, are kept apart as `samples`.
    """

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop = start, stop
        self.finished = np.zeros(stop - start, bool)
        self.skipped = np.zeros(stop - start, bool)
        self.resumed = np.zeros(stop - start, bool)
        self.overdue = np.zeros(stop - start, bool)
        self.structure: DrawStructure | None = None
        self.failures: dict[int, Failure] = {}
        self.arrays: dict[str, dict[str, np.ndarray]] = {
            part: {} for part in ("truth", "data", "draws", "info")
        }
        self._filled = {part: np.zeros(stop - start, bool) for part in self.arrays}
        self._first: tuple[dict, dict] | None = None
        self._uneven: dict[int, Sample] = {}

    def samples(self, count: int, length: int | None) -> dict[int, Sample]:
        """The fits among the first `count` rows, unless all are unweighted and of this `length`."""
        draws = self.arrays["draws"]
        if not self._uneven and (not draws or length in (None, _width(draws))):
            return {}
        rows = np.flatnonzero(self._filled["draws"]).tolist()
        samples = {row: Sample(take_rows(draws, row)) for row in rows} | self._uneven
        return {row: samples[row] for row in sorted(samples) if row < count}

    @property
    def unfinished(self) -> np.ndarray:
        """The indices of the simulations that are still to do."""
        return self.start + np.flatnonzero(~self.finished)

    def mark_overdue(self, calls: Iterable[Overdue]) -> None:
        """Make each simulation of these calls a failure, which says for how long it ran."""
        for call in calls:
            rows = self._place(call.simulations)[1]
            what = "it" if len(rows) == 1 else f"its batch of {len(rows):,}"
            self._fail_overdue(rows, f"{what} was still running after {call.how_long}")

    def mark_held_up(self, calls: Iterable[Overdue]) -> None:
        """The same for a call before the run's own, which the first simulation has to stand for."""
        for call in calls:
            is_pilot = call.simulations[0] >= FIRST_PILOT
            what = "a fit of the pilot" if is_pilot else "a stored fit that was being redone"
            why = f"it never began, as {what} was still running after {call.how_long}"
            self._fail_overdue(np.zeros(1, int), why)

    def _fail_overdue(self, rows: np.ndarray, message: str) -> None:
        self.finished[rows] = self.overdue[rows] = True
        self.failures |= dict.fromkeys(rows.tolist(), Failure("unfinished", message, "unfinished"))

    def fair_count(self) -> int:
        """How many of the first simulations to judge, when there is no time to finish the rest.

        Those past a fit that is merely under way are the quick ones, and are left out. An overdue
        fit always stays in.
        """
        first_gap = np.append(~self.finished, True).argmax()
        return int(max(first_gap, np.flatnonzero(self.overdue).max(initial=-1) + 1))

    def whole_count(self) -> int:
        """How many of the first simulations hold all that are finished or overdue."""
        return int(np.flatnonzero(self.finished).max(initial=-1) + 1)

    def add_all(self, stream: Iterable[FinishedFits]) -> None:
        """Copy in those simulations of the stream that lie between `start` and `stop`."""
        for fits in stream:
            self._add(fits)

    def add_stored(self, fits: FinishedFits) -> None:
        """The same for fits from a checkpoint."""
        self._add(fits)
        self.resumed[self._place(fits.fitted)[1]] = True

    def _add(self, fits: FinishedFits) -> None:
        self.structure = fits.structure or self.structure
        parts: tuple[str, ...] = tuple(self.arrays)
        if len(fits.fitted):
            fitted = fits.draws, fits.info
            self._first = self._first or jax.tree.map(lambda leaf: leaf[:0].copy(), fitted)
            require_same_shapes(int(fits.fitted[0]), fitted, self._first, 1)
            usual_width = _width(self.arrays["draws"] or fits.draws)
            if is_uneven(fits.info) or _width(fits.draws) != usual_width:
                inside, rows = self._place(fits.fitted)
                places = zip(rows.tolist(), np.flatnonzero(inside).tolist(), strict=True)
                self._uneven |= {row: sample_at(*fitted, place) for row, place in places}
                reported = {k: x for k, x in fits.info.items() if k not in (LENGTH, LOG_WEIGHTS)}
                fits, parts = fits._replace(info=reported), ("truth", "data", "info")
        for part in parts:
            arrays = self.arrays[part]
            index = fits.simulated if part in ("truth", "data") else fits.fitted
            inside, rows = self._place(index)
            for name, leaf in getattr(fits, part).items():
                if name not in arrays:
                    arrays[name] = np.zeros((len(self.finished), *leaf.shape[1:]), leaf.dtype)
                elif not np.can_cast(leaf.dtype, arrays[name].dtype):
                    # External code may return an int in one call and a float in the next.
                    arrays[name] = arrays[name].astype(np.result_type(leaf, arrays[name]))
                arrays[name][rows] = leaf[inside]
            self._filled[part][rows] = True
        self.skipped[self._place(fits.skipped)[1]] = True
        done = self._place(fits.indices)[1]
        for row in done[self.finished[done]].tolist():  # It has been tried again.
            self.failures.pop(row, None)
        self.failures |= {
            i - self.start: why for i, why in fits.failures.items() if self.start <= i < self.stop
        }
        self.finished[done] = True

    def _place(self, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = (index >= self.start) & (index < self.stop)
        return inside, index[inside] - self.start

    def completed(self, part: str, count: int) -> dict[str, np.ndarray]:
        """The first `count` rows of the truth, data, draws or info."""
        for leaf in self.arrays[part].values():
            if holds_nan(leaf.dtype):
                leaf[:count][~self._filled[part][:count]] = np.nan
        return {name: leaf[:count] for name, leaf in self.arrays[part].items()}
