"""Finding the files that a user's paths stand for, and the reader of each file."""

import contextlib
import glob
import os
import pathlib
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sbival.core.formatting import listed
from sbival.core.types import Path
from sbival.io.files import BadFile
from sbival.io.readers.contract import File, Reader
from sbival.io.readers.formats import (
    bilby,
    emcee,
    getdist,
    multinest,
    netcdf,
    numpy_files,
    stan,
    ultranest,
)
from sbival.io.readers.names import natural_key
from sbival.io.readers.tables import draws as tables

# The first reader that accepts a file reads it, so a special kind of CSV comes before any table.
READERS: list[Reader] = [
    numpy_files,
    stan,
    ultranest,
    multinest,
    getdist,
    tables,
    netcdf,
    bilby,
    emcee,
]
_PICKLES = (".pkl", ".pickle", ".dill", ".dill_pickle")
# In a folder these are mostly logs or settings, so they count only if a tool's reader knows them.
_SELDOM_DRAWS = (".txt", ".dat", ".json", ".gz")
_LEFT_BY_JUPYTER_OR_MACOS = re.compile(r"\.ipynb_checkpoints|(^|[/\\])\._")


class DrawFiles(NamedTuple):
    """Files of draws in the order of their names, their readers, and notes on files left out."""

    files: list[File]
    readers: list[Any]
    notes: tuple[str, ...] = ()


def suffixes(member: str = "SUFFIXES") -> list[str]:
    """Return the suffixes that the readers list under this member of `Reader`, each once."""
    return list(dict.fromkeys(end for reader in READERS for end in getattr(reader, member, ())))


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
        problem = "there is no such file" if not file.path.exists() else "its kind is unknown"
        raise BadFile(file.path, f"{problem}. Give a file that ends in {listed(suffixes(), 20)}.")
    return file


def find_draws(draws: Path | Sequence[Path], excluded: list[File]) -> DrawFiles:
    """Expand folders and patterns, leaving out the tools' side files and the `excluded` files."""
    named, in_folders = _expanded(draws, excluded)
    for path in named:
        if not os.path.exists(path) and not find_file(path).path.exists():
            raise BadFile(pathlib.Path(path), "there is no such file.")
    paths: list[Path] = [*named, *in_folders]
    files = _sorted(File(pathlib.Path(p)) if os.path.exists(p) else find_file(p) for p in paths)
    if (in_folders or len(files) > 1) and (by_tool := _by_tool(files)):
        # bilby keeps the files of the sampler that it ran, so other formats are expected beside it.
        tool = bilby if bilby in by_tool else next(iter(by_tool))
        if tool is not bilby and len(by_tool) > 1:
            first, second, *_ = (group[0].path for group in by_tool.values())
            raise BadFile(first, f"it is of another format than {second}. Pick one, by a pattern.")
        kept = tool.draw_files(by_tool[tool]) or by_tool[tool]
        left = [f.path.name for f in _sorted(set(files) - set(kept)) if f.suffix in suffixes()]
        notes = (f"Taken as side files, and left out: {listed(left, 4)}.",) if left else ()
        return DrawFiles(kept, [tool] * len(kept), notes)
    likely = set(suffixes()) - set(_SELDOM_DRAWS)
    plain = [path for path in in_folders if path.suffix.lower() in likely]
    if not (chosen := _sorted([*map(find_file, named), *map(find_file, plain)])):
        raise ValueError(
            f"No file of draws was found in {draws}. Plain text needs a pattern, such as *.txt, "
            "a GetDist chain needs its .paramnames file, and a nested sampler must have finished."
        )
    return DrawFiles(chosen, list(map(reader_of, chosen)))


def _expanded(
    draws: Path | Sequence[Path], excluded: list[File]
) -> tuple[list[str], list[pathlib.Path]]:
    """The paths that were named or match a pattern, and the files inside any folders among them."""
    named, in_folders = [], list[pathlib.Path]()
    excluded_paths = {file.path.resolve() for file in excluded}
    for given in [draws] if isinstance(draws, str | os.PathLike) else draws:
        matches = [] if os.path.exists(given) else glob.glob(os.fspath(given), recursive=True)
        for path in matches or [os.fspath(given)]:
            if os.path.isdir(path):
                in_folders += filter(pathlib.Path.is_file, pathlib.Path(path).rglob("*"))
            elif not matches or pathlib.Path(path).resolve() not in excluded_paths:
                named.append(path)
    excluded_names = {path.name for path in excluded_paths}  # Resolving every path would be slow.
    return named, [
        path
        for path in in_folders
        if not _LEFT_BY_JUPYTER_OR_MACOS.search(str(path))
        and not (path.name in excluded_names and path.resolve() in excluded_paths)
    ]


def _by_tool(files: list[File]) -> dict[Any, list[File]]:
    """The files that each reader recognises, for tools that leave side files beside their draws."""
    by_tool: dict[Any, list[File]] = {}
    for file in files:
        with contextlib.suppress(BadFile):
            if file.suffix in suffixes() and hasattr(reader := reader_of(file), "draw_files"):
                by_tool.setdefault(reader, []).append(file)
    return by_tool


def _sorted(files: Iterable[File]) -> list[File]:
    return sorted(set(files), key=lambda file: natural_key(file.path))
