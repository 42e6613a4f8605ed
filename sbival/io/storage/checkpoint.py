"""A directory of finished fits: a manifest, a lock, and files (pieces) that are never rewritten."""

import contextlib
import json
import pathlib
import re
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, Self

import filelock
import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import join_rows, size_in_bytes
from sbival.core.types import FinishedFits, Path
from sbival.io.storage import archive

_MANIFEST = "manifest.json"
_LOCK = "lock"
_PIECE_NAME = re.compile(r"piece-(\d+)-(\d+)-[0-9a-f]{8}\.npz")
_INDICES = {
    "indices": "indices",
    "simulated": "simulated",
    "fitted": "fitted",
    "rejected": "skipped",
}
"""The stored name of each list of simulations, and its field."""
_LEAVES = ("truth", "data", "draws", "info")
_FLUSH_SECONDS, _FLUSH_BYTES = 0.5, 32 * 2**20
"""Fits wait up to about this long, or this size, to share a file. A crash loses only those."""


class Checkpoint:
    """Holds the directory's lock while it is open. The system frees it if the process dies."""

    def __init__(self, path: Path) -> None:
        self.path = pathlib.Path(path)
        self.manifest: dict[str, Any] | None = None
        self.unused: list[str] = []
        """Pieces that are damaged, or of another run."""
        self._lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        self._stored: list[tuple[int, int, pathlib.Path]] = []
        self._waiting: list[FinishedFits] = []
        self._waiting_bytes, self._flushed = 0, 0.0
        self._shapes: Any = None
        self._writing = threading.RLock()
        self._timer: threading.Timer | None = None

    def __enter__(self) -> Self:
        if self.path.is_file():
            raise ValueError(f"checkpoint must be a directory, but {self.path} is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise RuntimeError(
                f"Another run is writing to the checkpoint in {self.path}. Wait for it to end, "
                "or choose a new directory."
            ) from None
        try:
            self._scan()
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            # Fits still wait only if the run ended in an error, which a full disk must not hide.
            self._flush_quietly()
        finally:
            self._lock.release()

    def peek(self) -> dict[str, Any]:
        """The directory's manifest, or an empty one if none is readable. It takes no lock."""
        file = self.path / _MANIFEST
        try:
            return archive.unstamped("checkpoint", file.read_bytes(), file)
        except (OSError, ValueError, KeyError, TypeError):  # Opening it says what is wrong.
            return {}

    def _scan(self) -> None:
        for file in sorted(self.path.iterdir()):
            ours = file.name.startswith(("piece-", _MANIFEST))
            if ours and file.suffix == archive.UNFINISHED_SUFFIX:
                file.unlink()
            elif match := _PIECE_NAME.fullmatch(file.name):
                self._stored.append((int(match[1]), int(match[2]), file))
        manifest = self.path / _MANIFEST
        if not self._stored and not manifest.exists():
            return
        try:
            self.manifest = archive.unstamped("checkpoint", manifest.read_bytes(), manifest)
            archive.as_type(self.manifest["thinning_needed"], int | None, "thinning_needed")
        except archive.NewerFormat:
            raise
        except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
            raise archive.DamagedFile(
                f"{manifest} is missing or damaged ({error}), so nothing says which run the "
                "directory holds. Restore it, or choose a new directory."
            ) from error

    def describe(self, manifest: dict[str, Any]) -> None:
        """Record which run this is. If it had no id, the pieces so far are taken to be its own."""
        if "id" not in manifest:
            unlabelled = [file.name for _, _, file in self._stored]
            manifest = manifest | {"id": uuid.uuid4().hex, "unlabelled_pieces": unlabelled}
        text = archive.stamped("checkpoint", manifest)
        if (written := json.loads(text)) != self.manifest:
            with self._explaining():
                archive.write_atomically(self.path / _MANIFEST, lambda file: file.write(text))
            self.manifest = written

    def read(self, start: int = 0, stop: float = np.inf) -> Iterator[FinishedFits]:
        """Read the pieces with simulations in this range. Warn of damaged or foreign ones."""
        for entry in [entry for entry in self._stored if entry[0] < stop and entry[1] >= start]:
            file = entry[2]
            try:
                owner, piece = archive.read_archive(file, "piece", _build_piece)
                if self._owns(owner, file.name):
                    yield piece
                    continue
                fault = f"{file} is of another run."
            except archive.DamagedFile as error:
                fault = str(error)
                file.unlink()
            inputs.warn(f"{fault} Its simulations will be redone.")
            self.unused.append(file.name)
            self._stored.remove(entry)

    def _owns(self, owner: str | None, name: str) -> bool:
        assert self.manifest is not None
        unlabelled = self.manifest.get("unlabelled_pieces", ())
        return owner == self.manifest.get("id") or name in unlabelled

    def add(self, piece: FinishedFits) -> None:
        """Store a piece. Those of one shape that come in quick succession share a file."""
        with self._writing:
            if len(piece.fitted):
                shapes = jax.tree.map(lambda leaf: leaf.shape[1:], (piece.draws, piece.info))
                if shapes != self._shapes:
                    self.flush()
                self._shapes = shapes
            self._waiting.append(piece)
            self._waiting_bytes += size_in_bytes((piece.data, piece.draws))
            is_due = time.monotonic() - self._flushed > _FLUSH_SECONDS
            if is_due or self._waiting_bytes > _FLUSH_BYTES:
                self.flush()
            elif self._timer is None:  # The next fit may hang, so `add` may not be called again.
                self._timer = threading.Timer(2 * _FLUSH_SECONDS, self._flush_quietly)
                self._timer.start()

    def _flush_quietly(self) -> None:
        """What cannot be written stays waiting, and the next `add` raises the error."""
        with contextlib.suppress(OSError):
            self.flush()

    def flush(self) -> None:
        """Write what is waiting."""
        with self._writing:
            if self._timer is not None:
                self._timer.cancel()
                self._timer = None
            self._write_waiting()

    def _write_waiting(self) -> None:
        if not (waiting := self._waiting):
            return
        arrays = {
            name: np.concatenate([getattr(p, field) for p in waiting])
            for name, field in _INDICES.items()
        }
        failures = {index: why for piece in waiting for index, why in piece.failures.items()}
        assert self.manifest is not None
        header = {"checkpoint": self.manifest["id"], "failures": archive.failures_to_json(failures)}
        for part in _LEAVES:
            leaves = join_rows([getattr(p, part) for p in waiting if getattr(p, part)] or [{}])
            header[part] = list(leaves)
            arrays |= {f"{part}{k}": leaf for k, leaf in enumerate(leaves.values())}
        first, last = arrays["indices"].min(), arrays["indices"].max()
        name = f"piece-{first:09d}-{last:09d}-{uuid.uuid4().hex[:8]}.npz"
        with self._explaining():
            archive.write_archive(self.path / name, "piece", header, arrays)
        self._waiting, self._waiting_bytes, self._flushed = [], 0, time.monotonic()

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"Could not write to the checkpoint in {self.path}: {error.strerror}. What it "
                "holds is whole; make room and repeat the call to resume.",
            ) from error


def _build_piece(
    header: dict[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[str | None, FinishedFits]:
    """The id of the checkpoint that it was written to, and the piece."""
    fields: dict[str, Any] = {field: arrays[name] for name, field in _INDICES.items()}
    for part in _LEAVES:
        fields[part] = {name: arrays[f"{part}{k}"] for k, name in enumerate(header[part])}
    failures = archive.failures_from_json(header["failures"])
    return header["checkpoint"], FinishedFits(**fields, failures=failures)
