"""Gathering a run's first simulations, and saying once what is wrong with them."""

import math
import time
from collections.abc import Iterable, Iterator

import numpy as np

from sbival.core import inputs
from sbival.core.columns import in_structure_of, power_of_two_below, size_in_bytes, take_rows
from sbival.core.protocols import details_of
from sbival.core.types import FinishedFits
from sbival.simulation.assembly import Assembly
from sbival.simulation.fitting.schedule import has_while_loop
from sbival.simulation.job import Job
from sbival.simulation.prior import wording
from sbival.simulation.prior.faults import Sample, are_many, faults_of, rows_of
from sbival.simulation.sources import screening

_FEWEST, _FAIR = 8, 32
"""So few simulations can show a fault that is common. To call a prior sound takes the second."""
_PATIENCE_SECONDS = 1.0
"""No more external simulations are made ahead of the fits once this time has passed."""


class Look:
    """Looks at the first simulations: before any fit if it can, or else as they come in.

    It changes no simulation and no verdict. It takes at most `count` simulations, and `note` is
    what it found, once it has looked.
    """

    def __init__(self, job: Job, *, has_executor: bool) -> None:
        self._job, plan, program = job, job.plan, job.source.program
        affordable = screening.SAMPLE_BYTES / max(1, size_in_bytes(job.source.shapes))
        count = max(_FEWEST, power_of_two_below(affordable, screening.SAMPLE))
        self.count = min(count, plan.num_simulations)
        self._first = Assembly(0, self.count)
        self._is_external = job.source.stopwatch is not None
        # Workers would have to repeat an external simulation, and only they can leave a hung one.
        is_remote = has_executor or plan.fit_timeout is not None
        may_hang = self._is_external or (program is not None and has_while_loop(program.jaxpr))
        self._must_wait = (self._is_external and is_remote) or (
            may_hang and math.isfinite(plan.deadline)
        )
        self._stored = self._first.finished.copy()
        self._is_over = False
        self.note: str | None = None

    def ahead_of_fits(self, stored: Iterable[FinishedFits]) -> None:
        """Take the simulations that a checkpoint has, and have the source make and keep others."""
        for fits in stored:
            self._add(fits)
        self._stored = self._first.finished.copy()
        patience = time.monotonic() + (_PATIENCE_SECONDS if self._is_external else math.inf)
        while not self._must_wait and len(todo := self._first.unfinished):
            now = time.monotonic()
            if now > self._job.plan.deadline or (now > patience and self._has_usable()):
                break
            self._add(self._job.simulate_ahead(todo[: max(_FEWEST, todo[0])]))
        self._conclude_if_enough()

    def watching(self, stream: Iterator[FinishedFits]) -> Iterator[FinishedFits]:
        """Pass the stream on, and take from it the simulations that are still needed."""
        for fits in stream:
            yield fits
            if not self._is_over:
                self._add(fits)
                self._conclude_if_enough()

    def _add(self, fits: FinishedFits) -> None:
        failures = {i: why for i, why in fits.failures.items() if why.stage != "sampler"}
        # A simulation whose process was lost may have no truth, whichever part was at fault.
        failures |= {i: why for i, why in fits.failures.items() if i not in fits.simulated}
        bare = fits._replace(fitted=fits.fitted[:0], draws={}, info={}, failures=failures)
        self._first.add_all([bare])

    def _has_usable(self) -> bool:
        made = self._first.finished & ~self._first.skipped
        return bool(made.sum() > len(self._first.failures))

    def _conclude_if_enough(self) -> None:
        count = self._first.fair_count()
        is_telling = count >= _FAIR or (count >= _FEWEST and len(self._first.failures) > 1)
        if count == self.count or (is_telling and self._has_usable()):
            self.conclude()

    def conclude(self) -> None:
        """Warn of the faults so far, unless that is done. Raises if nothing can be fitted."""
        if self._is_over:
            return
        job, first, has_usable = self._job, self._first, self._has_usable()
        self._is_over, self._first = True, Assembly(0, 0)  # The run goes on without this copy.
        count = first.fair_count()
        lost = [i for i, why in first.failures.items() if why.kind == "lost"]
        rows = np.setdiff1d(np.flatnonzero(~first.skipped[:count]), lost)
        if not len(rows) or not first.arrays["truth"]:
            return
        truth, data = (take_rows(first.arrays[part], rows) for part in ("truth", "data"))
        sample = Sample(
            in_structure_of(job.source.shapes[0], truth),
            in_structure_of(job.source.shapes[1], data, "data"),
            [first.failures.get(i) for i in rows.tolist()],
        )
        is_whole_run = count == job.plan.num_simulations
        # Building the density runs the model eagerly, which the run's context would compile anew.
        job.known_density()
        with job.plan.context.entered(), np.errstate(all="ignore"):
            faults = faults_of(job, sample)
            faulty = rows_of(faults, len(rows))
            if not are_many(faulty, is_whole_run) or (
                not is_whole_run and details_of(job.plan.simulator).look_sorted()
            ):
                return
            self.note = wording.message(job, sample, faults)
        # A rule may keep so few simulations that the sample has none of the usable ones.
        is_fair = count == self.count and not first.skipped.any()
        if not has_usable and (is_fair or is_whole_run):
            raise ValueError(f"No simulation can be fitted. {self.note}")
        # The run that stored faulty simulations has given this warning already.
        if not (faulty & self._stored[rows]).any():
            inputs.warn(self.note)
