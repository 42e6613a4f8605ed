"""The container of every stored file: a zip of .npy arrays with a JSON header, and no pickle."""

import dataclasses
import json
import os
import pathlib
import types
import typing
import uuid
import zipfile
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np

from sbival.core.types import Failure, FailureKind
from sbival.io.files import LARGEST_ARRAYS, BadFile, require_whole_members
from sbival.io.storage.migrations import migrated

FORMAT_VERSIONS = {"run": 2, "checkpoint": 4, "piece": 4, "correction": 1}
UNFINISHED_SUFFIX = ".unfinished"
HEADER = "header.json"
_ADDED_BY_A_LIBRARY = 2  # NumPy's `isbuiltin` for a dtype that another package has defined.


class DamagedFile(ValueError):
    """A file that cannot be read whole."""


class NewerFormat(ValueError):
    """A file from a later release."""


def write_atomically(path: pathlib.Path, write: Callable[[IO[bytes]], Any]) -> None:
    """Write a file so that, even after a crash, it holds its old contents or all the new ones."""
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{UNFINISHED_SUFFIX}")
    try:
        with temporary.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def stamped(kind: str, header: Mapping[str, Any]) -> bytes:
    """Encode the header as JSON, with its format and version added."""
    stamp = {"format": f"sbival-{kind}", "format_version": FORMAT_VERSIONS[kind]}
    return json.dumps(stamp | dict(header) | stamp, indent=1, default=np.generic.item).encode()


def unstamped(kind: str, text: bytes, path: pathlib.Path) -> dict[str, Any]:
    """Decode a header into the present format. Raise if it is of another kind, or is newer."""
    header = json.loads(text)
    if not isinstance(header, dict) or header.get("format") != f"sbival-{kind}":
        raise ValueError(f"its header does not say sbival-{kind}")
    if header["format_version"] > FORMAT_VERSIONS[kind]:
        raise NewerFormat(
            f"{path} has format version {header['format_version']}, and this sbival reads up to "
            f"{FORMAT_VERSIONS[kind]}. Upgrade sbival."
        )
    return migrated(kind, header)


def is_widened(dtype: np.dtype) -> bool:
    """Whether this dtype is stored as float32, because .npy lacks it, as it does bfloat16."""
    return dtype.isbuiltin == _ADDED_BY_A_LIBRARY


def write_archive(
    path: pathlib.Path, kind: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> None:
    """Write one file, which `numpy.load` can open too."""

    def write(file: IO[bytes]) -> None:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr(HEADER, stamped(kind, header))
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    plain = array.astype(np.float32) if is_widened(array.dtype) else array
                    np.lib.format.write_array(member, plain, allow_pickle=False)

    write_atomically(path, write)


def read_archive(
    path: pathlib.Path, kind: str, build: Callable[[dict[str, Any], Mapping[str, np.ndarray]], Any]
) -> Any:
    """Return `build(header, arrays)`. The arrays are read lazily, and checksums reveal damage."""
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                # sbival does not compress, so a file of its own holds no more than its length.
                packed, limit = zipfile.ZipFile(file), max(LARGEST_ARRAYS, path.stat().st_size)
                require_whole_members(path, packed, packed.infolist(), limit)
                return build(unstamped(kind, bytes(arrays[HEADER]), path), arrays)
        except (NewerFormat, MemoryError):
            raise
        except BadFile as error:
            raise DamagedFile(f"{path} is damaged: {error.cause}") from error
        except Exception as error:  # zipfile, zlib, json and NumPy each have their own.
            raise DamagedFile(f"{path} is damaged, or is not an sbival {kind}: {error}.") from error


def failures_to_json(failures: Mapping[int, Failure]) -> list[list]:
    """Encode each failure as [index, stage, message, kind]."""
    return [[int(index), *dataclasses.astuple(failure)] for index, failure in failures.items()]


def failures_from_json(rows: list[list]) -> dict[int, Failure]:
    """Decode what `failures_to_json` encoded."""
    return {
        index: Failure(stage, message, as_type(kind, FailureKind, "the kind of a failure"))
        for index, stage, message, kind in rows
    }


def as_type(value: Any, hint: Any, name: str) -> Any:
    """A JSON value as the type that `hint` annotates. Raises ValueError if it is of another."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is types.UnionType:  # Each union is of one type and None.
        return None if value is None else as_type(value, arguments[0], name)
    if origin in (tuple, list) and isinstance(value, list):
        return origin(as_type(item, arguments[0], f"an item of {name}") for item in value)
    if origin is Mapping and isinstance(value, dict):
        keys = [as_type(key, arguments[0], f"a key of {name}") for key in value]
        return {key: as_type(value[key], arguments[1], f"{name}[{key!r}]") for key in keys}
    if isinstance(hint, type) and dataclasses.is_dataclass(hint) and isinstance(value, dict):
        fields = typing.get_type_hints(hint)
        if value.keys() <= fields.keys():
            return hint(**{k: as_type(x, fields[k], f"{name}.{k}") for k, x in value.items()})
    is_plain = type(value) is hint and not (hint is int and value < 0)
    if is_plain or (origin is typing.Literal and value in arguments):
        return value
    raise ValueError(f"{name} cannot be {str(value)[:40]!r}")
