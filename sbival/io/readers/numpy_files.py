"""The reader of npy and npz files. A model's arguments, in JSON or npz, are read here too."""

import json
import pathlib
import zipfile
from typing import Any

import numpy as np

from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.formatting import listed
from sbival.io.files import LARGEST_TEXT, BadFile, reading, require_memory
from sbival.io.npy_headers import require_whole, require_whole_members
from sbival.io.readers.contract import UNNAMED, Contents, File
from sbival.io.storage.archive import HEADER

SUFFIXES = BARE_SUFFIXES = (".npy", ".npz")
PART_SUFFIXES = (".npz",)
_ROLES = ("arr_0", "draws", "samples", "posterior_samples", "truth", "truths", "thetas", "data")
"""Names that give a lone array's role, and so are not taken as a parameter's name."""
_KIND = "plain numbers from numpy.save or numpy.savez (pickled objects are never loaded)"


def read_arrays(file: File) -> dict[str, np.ndarray]:
    """Read the arrays as they are stored."""
    arrays = (
        _read_npz(file.path, file.part)
        if file.suffix == ".npz"
        else {UNNAMED: _read_npy(file.path)}
    )
    if not arrays:
        raise BadFile(file.path, "it holds no arrays.")
    if len(arrays) == 1 and (file.part or next(iter(arrays)) in _ROLES):
        arrays = {UNNAMED: arrays.popitem()[1]}
    return arrays


def read_rows(file: File) -> Contents:
    """Read arrays that have a row for each simulation."""
    arrays = read_arrays(file)
    for name, array in arrays.items():
        what = f"{file.path}:{name}".rstrip(":")
        if inputs.numeric_array(what, array, real=False).ndim == 0 or not array.size:
            raise ValueError(
                f"{what} has shape {array.shape}, but needs a row for each simulation."
            )
    return Contents(file.path, arrays)


def read_draws(file: File) -> Contents:
    """Read arrays [S, ...] as the draws of one fit."""
    return Contents(file.path, take_rows(read_rows(file).arrays, np.newaxis))


def _read_npy(path: pathlib.Path) -> np.ndarray:
    """Memory-map the array, so that it may be larger than the memory."""
    with reading(path, _KIND), path.open("rb") as file:
        require_whole(path, file, path.stat().st_size, "its array")
        return np.lib.format.open_memmap(path, mode="r")


def _read_npz(path: pathlib.Path, member: str | None = None) -> dict[str, np.ndarray]:
    """Read all arrays of the file, or only the one called `member`."""
    with (
        reading(path, _KIND),
        path.open("rb") as file,
        np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays,
    ):
        if HEADER in arrays:
            raise BadFile(path, "this is a saved run. Give it alone, without a truth.")
        if member is not None and member not in arrays:
            raise BadFile(path, f"it has no array {member!r}, only {listed(arrays)}.")
        packed = zipfile.ZipFile(file)
        wanted = [e for e in packed.infolist() if member in (None, e.filename.removesuffix(".npy"))]
        require_whole_members(path, packed, wanted)
        require_memory(path, sum(entry.file_size for entry in wanted))
        return {name: arrays[name] for name in arrays if member in (None, name)}


def is_saved_run(path: str) -> bool:
    """Whether this is one of sbival's own archives."""
    return zipfile.is_zipfile(path) and zipfile.Path(path, HEADER).exists()


def read_arguments(path: pathlib.Path) -> dict[str, Any]:
    """Read a model's keyword arguments. Lists become arrays, with NaN for null.

    Single numbers become Python numbers, since a model may use them as sizes.
    """
    if path.suffix.lower() == ".npz":
        return {name: x if x.ndim else x.item() for name, x in _read_npz(path).items()}
    if path.suffix.lower() != ".json":
        raise BadFile(path, "a model's arguments must come in a .json or .npz file.")
    with reading(path, "JSON", LARGEST_TEXT):
        arguments = json.loads(path.read_bytes())
    if not isinstance(arguments, dict):
        raise BadFile(path, 'it must hold the model\'s arguments by name, as in {"y": [1, 2]}.')

    def convert(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: convert(f"{name}.{key}", item) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        try:
            if (array := np.array(value)).dtype.kind == "U":
                raise TypeError
            return array.astype(float) if array.dtype == object else array
        except (ValueError, TypeError):
            raise BadFile(
                path,
                f"{name!r} must be a rectangular array of numbers without quotes; null is NaN.",
            ) from None

    return {name: convert(name, value) for name, value in arguments.items()}
