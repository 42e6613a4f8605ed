"""The reader of bilby's results, in JSON or HDF5. An injection is its fit's truth."""

import collections
import gzip
import json
import numbers
import pathlib
import re
from typing import Any

import numpy as np

from sbival.core.environment import optional
from sbival.io.files import LARGEST_TEXT, BadFile, reading, require_memory, require_size
from sbival.io.readers.contract import Contents, File
from sbival.io.readers.names import natural_key
from sbival.io.readers.points import is_nested_order

SUFFIXES = (".json", ".gz", ".h5", ".hdf5")
_BOOKKEEPING = ("log_likelihood", "log_prior", "time_jitter")
_CHUNK = 2**24
_NAME = re.compile(
    r"(?P<label>.*?)((?<=_analysis)_(?P<detectors>([A-Z][A-Z\d]+)))?"
    r"(_(?P<parallel>par\d+)|_(?P<merged>merge|combined))?(?P<reweighted>_reweighted)?"
    r"(_result)?(\.(?i:json|gz|h5|hdf5))+"
)
"""How bilby_pipe names the results of an injection, as in pp_data3_0-0_analysis_H1L1_par0."""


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
    is_named = re.search(r"result\.(json(\.gz)?|h5|hdf5)$", file.path.name, re.I)
    if _is_hdf5(file):
        if is_named and not optional("h5py").is_hdf5(file.path):
            return True  # An unfinished fit must not pass for a side file.
        with reading(file.path, "HDF5"), optional("h5py").File(file.path, "r") as store:
            return "posterior" in store and "search_parameter_keys" in store
    if is_named:
        return True
    with reading(file.path, "JSON", LARGEST_TEXT):
        return b'"search_parameter_keys"' in _json_bytes(file)


def _name_parts(file: File) -> dict[str, str]:
    found = _NAME.fullmatch(file.path.name)
    return collections.defaultdict(str, found.groupdict("") if found else {"label": file.path.name})


def _fit_of(file: File) -> pathlib.Path:
    """What all results of one injection share. final_result/ has copies of those in result/."""
    folder = file.path.absolute().parent
    folder = folder.parent if folder.name in ("result", "final_result") else folder
    return folder / _name_parts(file)["label"]


def _preference(file: File) -> tuple[object, ...]:
    """A coherence test also fits each detector alone, and a job starts with an empty result."""
    parts = _name_parts(file)
    return (
        len(parts["detectors"]),
        file.path.stat().st_size > 0,
        not parts["parallel"],
        bool(parts["reweighted"]),
        bool(parts["merged"]),
        file.path.parent.name != "final_result",  # That copy may be thinned.
    )


def draw_files(files: list[File]) -> list[File]:
    """One result for each fit: that of all detectors, merged and reweighted if it was."""
    fits = collections.defaultdict(list)
    for file in files:
        fits[_fit_of(file)].append(file)
    kept = []
    for fit in sorted(fits, key=natural_key):
        runs = collections.defaultdict(list)
        is_unmerged = all(_name_parts(file)["parallel"] for file in fits[fit])
        # Outside bilby_pipe, par0 and par1 may stand for different parameters.
        is_doubtful = is_unmerged and not fit.name.endswith("_analysis")
        for file in fits[fit]:
            runs[repr(read_draws(file).truth) if is_doubtful else ""].append(file)
        kept += [max(own, key=_preference) for own in runs.values()]
    return kept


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
    if not file.path.stat().st_size:
        raise BadFile(file.path, "the file is empty. Let that fit finish, or remove the file.")
    columns, injection, searched = (_from_hdf5 if _is_hdf5(file) else _from_json)(file)
    if not columns:
        raise BadFile(file.path, "its posterior is empty. Did that fit finish?")
    logs = columns.get("log_likelihood", np.zeros(0))
    if len(logs) > 2 and ((np.diff(logs) >= 0).all() or is_nested_order(logs)):
        # Each nested run is sorted, in a merged result too, which would look like a slow chain.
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
