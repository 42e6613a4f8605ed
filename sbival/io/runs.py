"""Saving and loading a run."""

import collections
import pathlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from sbival.io import archive
from sbival.types import Path, PyTree, Run

_TREES = ("truth", "data", "draws", "info")
_PLAIN_FIELDS = ("num_chains", "thinned", "settings", "notes")


def save_run(run: Run, path: Path) -> None:
    """Write the run, atomically, to exactly this path."""
    arrays = {"rejected": run.rejected}

    def encode(node: PyTree) -> Any:
        if node is None:
            return None
        if isinstance(node, np.ndarray):
            arrays[name := f"leaf{len(arrays)}"] = node
            return {"array": name}
        if isinstance(node, Mapping):
            return {"dict": [[key, encode(value)] for key, value in node.items()]}
        if type(node) in (list, tuple):
            return {type(node).__name__: [encode(item) for item in node]}
        children = jax.tree_util.tree_flatten_with_path(node, lambda child: child is not node)[0]
        return {
            "fields": [[jax.tree_util.keystr(at, simple=True), encode(c)] for at, c in children]
        }

    header = {name: encode(getattr(run, name)) for name in _TREES}
    header |= {name: getattr(run, name) for name in _PLAIN_FIELDS}
    header["failures"] = archive.failures_to_json(run.failures)
    archive.write_archive(pathlib.Path(path), "run", header, arrays)


def load_run(path: Path) -> Run:
    """Read a run that `Run.save` wrote. No code is run, and nothing is unpickled.

    Functions are not stored, so give `check` the log-likelihood again. Named tuples and dataclasses
    come back as named tuples with the same fields.
    """
    if pathlib.Path(path).is_dir():
        raise ValueError(
            f"{path} is a directory. To open a checkpoint, repeat the call that made it; "
            "Run.save then writes a file that load_run reads."
        )
    return archive.read_archive(pathlib.Path(path), "run", _build)


def _build(header: dict[str, Any], arrays: Mapping[str, np.ndarray]) -> Run:
    records: dict[tuple, Any] = {}

    def decode(node: Any) -> PyTree:
        if node is None:
            return None
        ((kind, content),) = node.items()
        if kind == "array":
            return arrays[content]
        if kind == "dict":
            return {key: decode(value) for key, value in content}
        if kind == "fields":
            # The truth and the draws must share one class to count as one structure.
            names = tuple(name for name, _ in content)
            record = collections.namedtuple("Record", names, rename=True)  # type: ignore[misc]
            return records.setdefault(names, record)(*(decode(value) for _, value in content))
        return {"list": list, "tuple": tuple}[kind](map(decode, content))

    plain: dict[str, Any] = {name: header[name] for name in _PLAIN_FIELDS} | {
        "notes": tuple(header["notes"])
    }
    return Run(
        **{name: decode(header[name]) for name in _TREES},
        **plain,
        failures=archive.failures_from_json(header["failures"]),
        rejected=arrays["rejected"],
    )
