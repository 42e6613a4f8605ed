"""What the runner asks of every fitter, and the retries that fitters of Python code share."""

import traceback
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from jaxtyping import Int

from sbival.core.compile.programs import Program
from sbival.core.resident import ResidentDraws
from sbival.core.types import DrawStructure, Failure, Fit, PyTree
from sbival.simulation.fitting.schedule import Schedule
from sbival.simulation.stragglers import Stopwatch

Result = TypeVar("Result")


class Mismatch(ValueError):
    """The simulations do not have the names or shapes that a network was trained on."""


class Batch(NamedTuple):
    """Simulations to fit. No sampler sees the truth; a network's density is evaluated there."""

    indices: Int[np.ndarray, " n"]
    truth: PyTree
    data: PyTree


class Fitted(NamedTuple):
    """The fits of the simulations in `indices`. One that raised is only in `failures`."""

    indices: Int[np.ndarray, " n"]
    draws: dict[str, np.ndarray]
    info: dict[str, np.ndarray]
    failures: dict[int, Failure]
    structure: DrawStructure | None


class Fitter(Protocol):
    """Runs the sampler on any simulations of a run.

    Attributes:
        schedule: How many fits run side by side at present.
        first_width: The schedule's width before a lack of memory lowered it.
        stopwatch: Times the calls of the sampler.
        program: The traced sampler, or None if it runs as ordinary Python.
        structure: The structure of the draws, if it is known before any fit.
        resident: The draws that stay on an accelerator, if this fitter can leave any there.
    """

    schedule: Schedule
    first_width: int
    stopwatch: Stopwatch
    program: Program | None = None
    structure: DrawStructure | None = None
    resident: ResidentDraws | None = None

    def __call__(self, batch: Batch, thinning: int) -> Fitted:
        """Fit these simulations. Only a Markov chain uses `thinning`."""

    def replay(self, batch: Batch, thinning: int) -> Fit:
        """Call the sampler once, uncompiled, on a batch of one, and let it raise."""

    def compile(self) -> None:
        """Compile now, and not in the first call."""
        return

    def keep_on_device(self, count: int) -> None:
        """Leave the last `count` fits in `resident` too, if that is possible."""
        return


def batch_groups(index: Int[np.ndarray, " n"], size: int) -> list[np.ndarray]:
    """Positions in `index`, grouped by the batch that a whole run puts them in."""
    return np.split(np.arange(len(index)), np.flatnonzero(np.diff(index // size)) + 1)


def retried_in_parts(
    call: Callable[[np.ndarray], Result], index: Int[np.ndarray, " n"], size: int, most_parts: int
) -> Iterator[tuple[np.ndarray, Result | Exception]]:
    """Call `call` on the positions in `index` of each batch, and yield them with its result.

    A batch that raises is split into at most `most_parts`, which are tried again, until the
    exception belongs to one simulation. A `Mismatch` would recur for all, and ends the run.
    """
    waiting = batch_groups(index, size)
    while waiting:
        rows = waiting.pop(0)
        result: Result | Exception
        try:
            result = call(rows)
        except Mismatch:
            raise
        except Exception as error:
            result = error
        if isinstance(result, Exception) and len(rows) > 1:
            waiting[:0] = np.array_split(rows, min(len(rows), most_parts))
        else:
            yield rows, result


def failure_of(error: Exception) -> Failure:
    """The failure of a fit that raised this."""
    return Failure("sampler", "".join(traceback.format_exception(error)), "raised")
