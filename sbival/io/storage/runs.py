"""Saving and loading a run."""

import collections
import dataclasses
import pathlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from sbival.core.facts import RunFacts
from sbival.core.leaves import TREES, with_numpy_leaves
from sbival.core.types import Path, PyTree, Run
from sbival.io.storage import archive

_PLAIN_FIELDS = ("num_chains", "thinned", "settings", "notes")


def save_run(run: Run, path: Path) -> None:
    """Write the run, atomically, to exactly this path."""
    run = with_numpy_leaves(run)
    arrays = {"rejected": run.rejected}

    def encode(node: PyTree) -> Any:
        if node is None:
            return None
        if isinstance(node, np.ndarray):
            arrays[name := f"leaf{len(arrays)}"] = node
            return {"array": name}
        if isinstance(node, Mapping):
            return {"dict": [[_key_to_json(key), encode(value)] for key, value in node.items()]}
        if type(node) in (list, tuple):
            return {type(node).__name__: [encode(item) for item in node]}
        children = jax.tree_util.tree_flatten_with_path(node, lambda child: child is not node)[0]
        return {
            "fields": [[jax.tree_util.keystr(at, simple=True), encode(c)] for at, c in children]
        }

    header = {name: encode(getattr(run, name)) for name in TREES}
    header |= {name: _to_json(getattr(run, name), name) for name in _PLAIN_FIELDS}
    if widened := {name: x.dtype.name for name, x in arrays.items() if archive.is_widened(x.dtype)}:
        header["dtypes"] = widened
    header["facts"] = _to_json(dataclasses.asdict(run.facts), "facts")
    header["failures"] = archive.failures_to_json(run.failures)
    archive.write_archive(pathlib.Path(path), "run", header, arrays)


def _key_to_json(key: Any) -> Any:
    if isinstance(key, tuple):
        return [_key_to_json(part) for part in key]
    plain = key.item() if isinstance(key, np.generic) else key
    if not isinstance(plain, str | int | float | None):
        raise TypeError(
            f"The run has the dict key {key!r}, which cannot be saved. Use strings, numbers or "
            "tuples of them."
        )
    return plain


def _key_from_json(key: Any) -> Any:
    return tuple(map(_key_from_json, key)) if isinstance(key, list) else key


def _to_json(value: Any, name: str) -> Any:
    """Convert to JSON values: arrays to lists, a JAX key to its integers, dict keys to strings."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Mapping):
        return {str(key): _to_json(item, f"{name}[{key!r}]") for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_json(item, f"{name}[{place}]") for place, item in enumerate(value)]
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = jax.random.key_data(value)
    if not isinstance(value, type) and hasattr(value, "__array__"):
        return _to_json(np.asarray(value).tolist(), name)
    raise TypeError(
        f"The run's {name} is a {type(value).__name__}, which cannot be saved. Use numbers, "
        "strings, arrays, or lists and dicts of them."
    )


def _narrowed(array: np.ndarray, name: str) -> np.ndarray:
    if not archive.is_widened(dtype := np.dtype(name)):
        raise ValueError(f"{name} is not a type that is stored as float32")
    return array.astype(dtype)


def load_run(path: Path) -> Run:
    """Read a run that `Run.save` wrote. No code is run, and nothing is unpickled.

    Functions are not stored, so give `check` the log-likelihood again. Named tuples and dataclasses
    come back as named tuples with the same fields.

    Args:
        path: The file that `Run.save` wrote.

    Returns:
        The `Run`, with NumPy arrays: draws [N, S, ...], and truth and data [N, ...].

    Raises:
        ValueError: If the path is a directory, or the file is damaged, is not a saved run or comes
            from a later release with a newer format.
        OSError: If the file is missing or cannot be opened.

    Example:
        >>> sbival.Run(truth=np.zeros(20), data=None, draws=np.zeros((20, 9))).save("run.npz")
        >>> sbival.load_run("run.npz").draws.shape
        (20, 9)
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
            # Restore a dtype that was stored as float32, as ranks depend on the draws' precision.
            dtype = header.get("dtypes", {}).get(content)
            return arrays[content] if dtype is None else _narrowed(arrays[content], dtype)
        if kind == "dict":
            return {_key_from_json(key): decode(value) for key, value in content}
        if kind == "fields":
            # The truth and the draws must share one class to count as one structure.
            names = tuple(name for name, _ in content)
            record = collections.namedtuple("Record", names, rename=True)  # type: ignore[misc]
            return records.setdefault(names, record)(*(decode(value) for _, value in content))
        return {"list": list, "tuple": tuple}[kind](map(decode, content))

    plain = {name: header[name] for name in _PLAIN_FIELDS}
    plain["notes"] = tuple(plain["notes"])
    return Run(
        **{name: decode(header[name]) for name in TREES},
        **plain,
        failures=archive.failures_from_json(header["failures"]),
        rejected=arrays["rejected"],
        facts=archive.as_type(header["facts"], RunFacts, "facts"),
    )
