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
from sbival.io.readers.formats.number_rows import is_nested_order
from sbival.io.readers.names import natural_key

SUFFIXES = (".json", ".gz", ".h5", ".hdf5")
_BOOKKEEPING = ("log_likelihood", "log_prior", "time_jitter")
_CHUNK_BYTES = 2**24
# How bilby_pipe names the results of an injection, as in pp_data3_0-0_analysis_H1L1_par0.
_NAME = re.compile(
    r"(?P<label>.*?)((?<=_analysis)_(?P<detectors>([A-Z][A-Z\d]+)))?"
    r"(_(?P<parallel>par\d+)|_(?P<merged>merge|combined))?(?P<reweighted>_reweighted)?"
    r"(_result)?(\.(?i:json|gz|h5|hdf5))+"
)
# The posterior's columns, the injection, and the names of the parameters that were sampled.
_Result = tuple[dict[str, Any], dict[str, Any], list[str]]


def _is_hdf5(file: File) -> bool:
    return file.suffix in (".h5", ".hdf5")


def _json_bytes(file: File) -> bytes:
    if file.suffix != ".gz":
        return file.path.read_bytes()
    with gzip.open(file.path) as stream:
        while stream.read(_CHUNK_BYTES):  # Measure it first: a small file may unpack to any size.
            require_size(file.path, stream.tell(), LARGEST_TEXT)
        stream.seek(0)
        return stream.read()


def recognises(file: File) -> bool:
    """Whether the file is named as bilby names a result, or holds one."""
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
    match = _NAME.fullmatch(file.path.name)
    return collections.defaultdict(str, match.groupdict("") if match else {"label": file.path.name})


def _fit_of(file: File) -> pathlib.Path:
    """A path that all results of one injection share, in both result/ and final_result/."""
    folder = file.path.absolute().parent
    folder = folder.parent if folder.name in ("result", "final_result") else folder
    return folder / _name_parts(file)["label"]


def _preference(file: File) -> tuple[object, ...]:
    """A sort key that is greatest for the best of one injection's results."""
    parts = _name_parts(file)
    return (
        len(parts["detectors"]),  # A coherence test also fits each detector alone.
        file.path.stat().st_size > 0,  # A job starts by writing an empty result.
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
        # Outside bilby_pipe, par0 and par1 may be different fits, which their injections show.
        is_doubtful = is_unmerged and not fit.name.endswith("_analysis")
        for file in fits[fit]:
            runs[repr(read_draws(file).truth) if is_doubtful else ""].append(file)
        kept += [max(results, key=_preference) for results in runs.values()]
    return kept


def _from_json(file: File) -> _Result:
    with reading(file.path, "a result of bilby", LARGEST_TEXT):
        result = json.loads(_json_bytes(file))
        columns = {
            name: np.array(values)
            for name, values in result["posterior"]["content"].items()
            if isinstance(values, list) and values and _is_real(values[0])
        }
        sampled = result.get("search_parameter_keys") or []
        return columns, result.get("injection_parameters") or {}, sampled


def _from_hdf5(file: File) -> _Result:
    h5py = optional("h5py")

    def numeric(group: Any) -> dict[str, Any]:
        items = group.items() if isinstance(group, h5py.Group) else ()
        arrays = {n: x for n, x in items if isinstance(x, h5py.Dataset) and x.dtype.kind in "iuf"}
        require_memory(file.path, sum(array.nbytes for array in arrays.values()))
        return {name: array[()] for name, array in arrays.items()}

    with reading(file.path, "a result of bilby"), h5py.File(file.path, "r") as store:
        require_memory(file.path, (keys := store["search_parameter_keys"]).nbytes)
        sampled = [key.decode() for key in np.ravel(keys[()]) if isinstance(key, bytes)]
        return numeric(store["posterior"]), numeric(store.get("injection_parameters")), sampled


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def read_draws(file: File) -> Contents:
    """Read the posterior, whose draws have equal weights."""
    if not file.path.stat().st_size:
        raise BadFile(file.path, "the file is empty. Let that fit finish, or remove the file.")
    columns, injection, sampled = (_from_hdf5 if _is_hdf5(file) else _from_json)(file)
    if not columns:
        raise BadFile(file.path, "its posterior is empty. Did that fit finish?")
    logs = columns.get("log_likelihood", np.zeros(0))
    if len(logs) > 2 and ((np.diff(logs) >= 0).all() or is_nested_order(logs)):
        # Nested runs are stored in order of likelihood, which would look like a slow Markov chain.
        order = np.random.default_rng(len(logs)).permutation(len(logs))
        columns = {name: values[order] for name, values in columns.items()}
    parameters = set(columns) - set(_BOOKKEEPING)
    injected = sorted(name for name in parameters if _is_real(injection.get(name)))
    sampled = [name for name in sampled if name not in _BOOKKEEPING]
    # The sampled parameters are ranked, unless the injection was given in other parameters.
    ranked = sampled if sampled and set(sampled) <= set(injected) else injected
    return Contents(
        file.path,
        {name: values[None].astype(float) for name, values in columns.items()},
        auxiliary=tuple(name for name in columns if name not in (sampled or parameters)),
        truth={name: np.array([injection[name]], float) for name in ranked} or None,
        declares_weights=True,
    )


def read_rows(file: File) -> Contents:
    """Refuse the file as a truth or as data."""
    raise BadFile(file.path, "it is one result of bilby. To use the injections, give no truth.")
