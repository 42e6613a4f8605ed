"""The reader of bilby's results, in JSON or HDF5. An injection is its fit's truth."""

import gzip
import json
import numbers
import re
from typing import Any

import numpy as np

from sbival.core.environment import optional
from sbival.io.files import LARGEST_TEXT, BadFile, reading, require_memory, require_size
from sbival.io.readers.contract import Contents, File

SUFFIXES = (".json", ".gz", ".h5", ".hdf5")
_BOOKKEEPING = ("log_likelihood", "log_prior", "time_jitter")
_CHUNK = 2**24


def _is_hdf5(file: File) -> bool:
    return file.suffix in (".h5", ".hdf5")


def _json_bytes(file: File) -> bytearray:
    text = bytearray()
    with (gzip.open if file.suffix == ".gz" else open)(file.path, "rb") as stream:
        # Measured first, as a small file may unpack to any size.
        while file.suffix == ".gz" and stream.read(_CHUNK):
            require_size(file.path, stream.tell(), LARGEST_TEXT)
        stream.seek(0)
        text += stream.read()
    return text


def recognises(file: File) -> bool:
    """Whether it is named as bilby names a result, or holds one."""
    if _is_hdf5(file):
        with reading(file.path, "HDF5"), optional("h5py").File(file.path, "r") as store:
            return "posterior" in store and "search_parameter_keys" in store
    if re.search(r"result\.json(\.gz)?$", file.path.name, re.I):
        return True
    with reading(file.path, "JSON", LARGEST_TEXT):
        return b'"search_parameter_keys"' in _json_bytes(file)


def draw_files(files: list[File]) -> list[File]:
    """One file of a result that was saved in several formats."""
    by_name = {re.sub(r"\.(json|gz|h5|hdf5)", "", str(file.path)): file for file in files[::-1]}
    return list(by_name.values())[::-1]


def _from_json(file: File) -> tuple[dict[str, Any], Any, list[str]]:
    with reading(file.path, "a result of bilby", LARGEST_TEXT):
        result = json.loads(_json_bytes(file))
        columns = result["posterior"]["content"]
        numeric = {
            n: np.array(x)
            for n, x in columns.items()
            if isinstance(x, list) and x and _is_real(x[0])
        }
        return (
            numeric,
            result.get("injection_parameters"),
            result.get("search_parameter_keys") or [],
        )


def _from_hdf5(file: File) -> tuple[dict[str, Any], Any, list[str]]:
    h5py = optional("h5py")

    def numeric(group: Any) -> dict[str, Any]:
        items = group.items() if isinstance(group, h5py.Group) else ()
        own = {n: x for n, x in items if isinstance(x, h5py.Dataset) and x.dtype.kind in "iuf"}
        require_memory(file.path, sum(x.nbytes for x in own.values()))
        return {name: x[()] for name, x in own.items()}

    with reading(file.path, "a result of bilby"), h5py.File(file.path, "r") as store:
        require_memory(file.path, (keys := store["search_parameter_keys"]).nbytes)
        searched = [key.decode() for key in np.ravel(keys[()]) if isinstance(key, bytes)]
        return numeric(store["posterior"]), numeric(store.get("injection_parameters")), searched


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def read_draws(file: File) -> Contents:
    """Read the posterior, whose draws have equal weights."""
    columns, injection, searched = (_from_hdf5 if _is_hdf5(file) else _from_json)(file)
    if not columns:
        raise BadFile(file.path, "its posterior is empty. Did that fit finish?")
    logs = columns.get("log_likelihood", ())
    if len(logs) > 2 and (np.diff(logs) >= 0).all():
        # Nested sampling leaves them sorted, which would look like a slow chain.
        order = np.random.default_rng(len(logs)).permutation(len(logs))
        columns = {name: values[order] for name, values in columns.items()}
    known = [
        n
        for n, x in (injection or {}).items()
        if n in columns and _is_real(x) and n not in _BOOKKEEPING
    ]
    sampled = [name for name in searched if name not in _BOOKKEEPING]
    # An injection may be given in other parameters than those that were sampled.
    known = sampled if sampled and set(sampled) <= set(known) else sorted(known)
    return Contents(
        file.path,
        {name: values[None].astype(float) for name, values in columns.items()},
        aside=tuple(
            name for name in columns if name not in (sampled or set(columns) - {*_BOOKKEEPING})
        ),
        truth={name: np.array([injection[name]], float) for name in known} or None,
        declares_weights=True,
    )


def read_rows(file: File) -> Contents:
    """It has none."""
    raise BadFile(file.path, "it is one result of bilby. To use the injections, give no truth.")
