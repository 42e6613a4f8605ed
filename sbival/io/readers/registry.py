"""The list of readers, and finding the file and the reader that a user's path stands for."""

import os
import pathlib

from sbival.core.formatting import listed
from sbival.core.types import Path
from sbival.io.files import BadFile
from sbival.io.readers import (
    bilby,
    emcee,
    getdist,
    long_tables,
    multinest,
    netcdf,
    numpy_files,
    stan,
    ultranest,
)
from sbival.io.readers.contract import File, Reader

READERS: list[Reader] = [
    numpy_files,
    stan,
    ultranest,
    multinest,
    getdist,
    long_tables,
    netcdf,
    bilby,
    emcee,
]
"""The first that accepts a file reads it, so a special kind of CSV comes before any CSV."""
_PICKLES = (".pkl", ".pickle", ".dill", ".dill_pickle")


def suffixes(member: str = "SUFFIXES") -> list[str]:
    """Return the suffixes that the readers list under this member of `Reader`, each once."""
    return list(dict.fromkeys(each for reader in READERS for each in getattr(reader, member, ())))


def reader_of(file: File) -> Reader:
    """Return the first reader that accepts the file."""
    for reader in READERS:
        recognises = getattr(reader, "recognises", lambda _: True)
        if file.suffix in reader.SUFFIXES and recognises(file):
            return reader
    raise BadFile(file.path, "its contents are in no format that sbival reads.")


def find_file(given: Path) -> File:
    """Parse `path` or `path:part`, and refuse a suffix that no reader lists."""
    file, (before, _, after) = File(pathlib.Path(given)), os.fspath(given).rpartition(":")
    if (picked := File(pathlib.Path(before), after)).suffix in suffixes("PART_SUFFIXES"):
        return picked
    if file.suffix in _PICKLES:
        raise BadFile(file.path, "pickles are never loaded. Save it as JSON, HDF5, npz or CSV.")
    if file.suffix not in suffixes():
        found = "there is no such file" if not file.path.exists() else "its kind is unknown"
        raise BadFile(file.path, f"{found}. Give a file that ends in {listed(suffixes(), 20)}.")
    return file
