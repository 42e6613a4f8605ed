"""Writing a run's finished fits to a checkpoint, and taking up a run from one."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator
from typing import Any, Protocol, Self

import numpy as np
from jaxtyping import Int

from sbival.core.types import DrawStructure, FinishedFits
from sbival.simulation import notes
from sbival.simulation.checkpoints import identity
from sbival.simulation.checkpoints.code_hashes import hashes_of
from sbival.simulation.checkpoints.refits import only
from sbival.simulation.execution.workers import FitStream
from sbival.simulation.job import Job
from sbival.simulation.plan import Plan


class Checkpoint(Protocol):
    """Where finished fits are kept. Entering it locks it and reads its `manifest`, if it has one.

    `unused` names the stored files that were damaged or of another run. The manifest's "caveats"
    say what is weak about the stored fits: "no_code_hashes" if it holds no hashes of Python code,
    "unchecked_pieces" if another run's piece could be among them, and "other_compilation" if some
    were compiled in a way that rounds otherwise.
    """

    path: Any
    manifest: dict[str, Any] | None
    unused: list[str]

    def __enter__(self) -> Self: ...
    def __exit__(self, *_: object) -> None: ...
    def describe(self, manifest: dict[str, Any]) -> None: ...
    def read(self, start: int = ..., stop: float = ...) -> Iterator[FinishedFits]: ...
    def add(self, fits: FinishedFits) -> None: ...
    def flush(self) -> None: ...


class Keeper:
    """One run's use of a checkpoint. Make it before any of the plan's functions is called."""

    def __init__(self, checkpoint: Checkpoint, plan: Plan, *, trusted: bool) -> None:
        self.checkpoint, self._trusted = checkpoint, trusted
        self._hashes = hashes_of(plan)
        self._is_ours = False
        self._unseeded: Collection[str] = ()

    @contextlib.contextmanager
    def opened(self, job: Job) -> Iterator[None]:
        """Lock the checkpoint. On leaving, record which values the user's code has changed."""
        with self.checkpoint:
            try:
                yield
            finally:
                if self._is_ours:
                    with contextlib.suppress(OSError):  # A full disk has raised already.
                        self._describe(job, {})

    def _describe(self, job: Job, news: dict[str, Any]) -> None:
        stored = self.checkpoint.manifest or {}
        state = {"changing": identity.changing(job, self._hashes, stored)}
        self.checkpoint.describe(stored | news | state)
        self._is_ours = True

    def resumed(self, job: Job, fit: FitStream) -> Job:
        """The job with the stored run's thinning and notes. Raises if that is another run."""
        stored: Any = self.checkpoint.manifest
        thinning, (num_chains, missing, extra) = stored["thinning"], stored["match"]
        job = dataclasses.replace(job, thinning=thinning, thinning_needed=stored["thinning_needed"])
        try:
            found = identity.require_same_run(
                stored,
                job,
                self._hashes,
                self.checkpoint.read,
                lambda index: list(fit(index, thinning)),
                trusted=self._trusted,
            )
        except identity.AnotherRun as difference:
            raise ValueError(
                f"The checkpoint in {self.checkpoint.path} is of another run: {difference}. "
                f"Repeat the first call, or choose a new directory.{difference.way_on}"
            ) from None
        sentences = tuple(dict.fromkeys([*stored["notes"], *found.notes]))
        # The check has settled the other caveats, but the stored fits stay as they were compiled.
        caveats = [caveat for caveat in stored["caveats"] if caveat == "other_compilation"]
        news = {"notes": sentences, "caveats": caveats}
        self._describe(job, identity.identity_of(job, self._hashes) | news)
        self._unseeded = found.unseeded
        return dataclasses.replace(
            job,
            structure=DrawStructure(num_chains, tuple(missing), tuple(extra)),
            history=dataclasses.replace(job.history, sentences=sentences),
        )

    def stored(self, start: int, stop: int) -> Iterator[FinishedFits]:
        """The stored simulations in this range. An answer replaces the errors of earlier tries."""
        answered, errors = np.zeros(stop - start, bool), []
        for piece in self.checkpoint.read(start, stop):
            inside = piece.indices[(piece.indices >= start) & (piece.indices < stop)]
            if len(failed := np.intersect1d(inside, piece.unanswered)):
                errors.append(only(piece, failed))
            answered[(good := np.setdiff1d(inside, failed)) - start] = True
            yield only(piece, good)
        for piece in errors:
            still_failed = piece.indices[~answered[piece.indices - start]]
            answered[still_failed - start] = True
            yield only(piece, still_failed)

    def to_retry(self, fits: FinishedFits) -> Int[np.ndarray, " n"]:
        """Those of some stored simulations that deserve another try."""
        # A simulator that ignores its seed would give another simulation, and hide the failure.
        return fits.indices[:0] if "simulator" in self._unseeded else fits.unanswered

    def saved(self, stream: Iterator[FinishedFits], job: Job) -> Iterator[FinishedFits]:
        """Pass the stream on, and store each item once its reader has accepted it."""
        for fits in stream:
            yield fits
            structure = fits.structure or job.structure or job.fitter.structure
            if self.checkpoint.manifest is None and structure:
                chosen: dict[str, Any] = {
                    "thinning": job.thinning,
                    "thinning_needed": job.thinning_needed,
                    "match": structure,
                    "notes": notes.before_fits(job.history),
                    "caveats": [],
                }
                self._describe(job, identity.identity_of(job, self._hashes) | chosen)
            if self.checkpoint.manifest is not None:
                self.checkpoint.add(fits)
        self.checkpoint.flush()
