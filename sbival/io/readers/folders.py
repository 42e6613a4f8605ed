"""Finding the fits among the files that a sampler has left."""

import contextlib
import glob
import os
import pathlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sbival.core.formatting import listed
from sbival.core.types import Path
from sbival.io.files import BadFile
from sbival.io.readers import bilby
from sbival.io.readers.contract import File
from sbival.io.readers.names import natural_key
from sbival.io.readers.registry import find_file, reader_of, suffixes

_SELDOM_DRAWS = (".txt", ".dat", ".json", ".gz")
"""In a folder, such a file counts only if a tool's reader knows it. Most are logs and settings."""


class Found(NamedTuple):
    """Files of draws, sorted by name with sim2 before sim10, their readers, and notes."""

    files: list[File]
    readers: list[Any]
    notes: tuple[str, ...]


def _listing(draws: Path | Sequence[Path], others: list[File]) -> tuple[list[Path], list[Path]]:
    """The paths that were named or match a pattern, and those that lie in a folder."""
    named: list[Path] = []
    inside: list[Path] = []
    apart = {other.path.resolve() for other in others}
    for given in [draws] if isinstance(draws, str | os.PathLike) else draws:
        matches = [] if os.path.exists(given) else glob.glob(os.fspath(given), recursive=True)
        for path in matches or [os.fspath(given)]:
            if os.path.isdir(path):
                inside += [each for each in pathlib.Path(path).rglob("*") if each.is_file()]
            elif not matches or pathlib.Path(path).resolve() not in apart:
                named.append(path)
    names = {path.name for path in apart}
    hidden = re.compile(r"\.ipynb_checkpoints|(^|[/\\])\._")
    return named, [
        path
        for path in map(pathlib.Path, inside)
        if not hidden.search(str(path)) and not (path.name in names and path.resolve() in apart)
    ]


def _tool_of(file: File) -> Any:
    """The file's reader, if that is one of a tool which leaves other files beside its draws."""
    with contextlib.suppress(BadFile):
        if file.suffix in suffixes() and hasattr(reader := reader_of(file), "draw_files"):
            return reader
    return None


def find_files(draws: Path | Sequence[Path], others: list[File]) -> Found:
    """Expand folders and patterns, without the tools' side files and without these `others`."""
    named, inside = _listing(draws, others)
    for path in named:
        if not os.path.exists(path) and not find_file(path).path.exists():
            raise BadFile(pathlib.Path(path), "there is no such file.")
    files = {
        File(pathlib.Path(p)) if os.path.exists(p) else find_file(p) for p in (*named, *inside)
    }
    tools = {file: _tool_of(file) for file in _sorted(files)} if inside or len(files) > 1 else {}
    if kinds := list(dict.fromkeys(filter(None, tools.values()))):
        # bilby keeps the files of the sampler that it ran.
        tool = bilby if bilby in kinds else kinds[0]
        if tool is not bilby and len(kinds) > 1:
            first, second = (next(f.path for f in tools if tools[f] is own) for own in kinds[:2])
            raise BadFile(first, f"it is of another format than {second}. Pick one, by a pattern.")
        own = [file for file in tools if tools[file] is tool]
        kept = tool.draw_files(own) or own
        left = [f.path.name for f in _sorted(files - set(kept)) if f.suffix in suffixes()]
        notes = (f"Taken as side files, and left out: {listed(left, 4)}.",) if left else ()
        return Found(kept, [tool] * len(kept), notes)
    known = set(suffixes()) - set(_SELDOM_DRAWS)
    plain = [path for path in inside if pathlib.Path(path).suffix.lower() in known]
    if not (chosen := _sorted(set(map(find_file, (*named, *plain))))):
        raise ValueError(
            f"No file of draws was found in {draws}. Plain text needs a pattern, such as *.txt, "
            "a GetDist chain needs its .paramnames file, and a nested sampler must have finished."
        )
    return Found(chosen, list(map(reader_of, chosen)), ())


def _sorted(files: set[File]) -> list[File]:
    return sorted(files, key=lambda file: natural_key(file.path))


def labels_from_names(paths: list[pathlib.Path], known: list[Any]) -> list[str] | None:
    """The label of each fit, if the files or their folders are named after the truth's labels."""
    ways = (
        lambda path: path.name,
        lambda path: path.stem,
        lambda path: re.sub(r"[._-](chain)?(\d+|result)$", "", path.stem),
        lambda path: re.sub(r"(\.post\..*|[._-]?(post_equal_weights)?)$", "", path.stem),
        # UltraNest's draws lie in LABEL/run1/chains/, and bilby_pipe's in LABEL/result/.
        *(lambda path, up=up: "".join(path.parts[-up - 1 : -up]) for up in (1, 2, 3)),
    )
    found = (list(map(way, paths)) for way in ways)
    return next((own for own in found if sorted(own) == sorted(map(str, known))), None)
