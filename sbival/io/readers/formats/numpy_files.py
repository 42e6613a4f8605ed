"""The reader of npy and npz files. A model's arguments, in JSON or npz, are read here too."""

import json
import pathlib
import zipfile
from typing import Any

import numpy as np

from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.formatting import listed
from sbival.io import files
from sbival.io.files import BadFile, reading
from sbival.io.readers.contract import UNNAMED, Contents, File
from sbival.io.storage.archive import HEADER

SUFFIXES = BARE_SUFFIXES = (".npy", ".npz")
PART_SUFFIXES = (".npz",)
# A lone array of such a name holds all the parameters, so this is not a parameter's name.
_ROLES = ("arr_0", "draws", "samples", "posterior_samples", "truth", "truths", "thetas", "data")
_KIND = "plain numbers from numpy.save or numpy.savez (pickled objects are never loaded)"


def read_arrays(file: File) -> dict[str, np.ndarray]:
    """Read the arrays as stored. An npy file is memory-mapped, so it may exceed the memory."""
    if file.suffix != ".npz":
        with reading(file.path, _KIND), file.path.open("rb") as stream:
            files.require_whole(file.path, stream, file.path.stat().st_size, "its array")
            return {UNNAMED: np.lib.format.open_memmap(file.path, mode="r")}
    if not (arrays := _read_npz(file.path, file.part)):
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
        files.require_whole_members(path, packed, wanted)
        files.require_memory(path, sum(entry.file_size for entry in wanted))
        return {name: arrays[name] for name in arrays if member in (None, name)}


def is_saved_run(path: str) -> bool:
    """Whether the file is an archive that sbival saved."""
    return zipfile.is_zipfile(path) and zipfile.Path(path, HEADER).exists()


def read_arguments(path: pathlib.Path) -> dict[str, Any]:
    """Read a model's keyword arguments. Lists become arrays, with NaN for null.

    Single numbers become Python numbers, since a model may use them as sizes.
    """
    if path.suffix.lower() == ".npz":
        return {name: x if x.ndim else x.item() for name, x in _read_npz(path).items()}
    if path.suffix.lower() != ".json":
        raise BadFile(path, "a model's arguments must come in a .json or .npz file.")
    with reading(path, "JSON", files.LARGEST_TEXT):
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
