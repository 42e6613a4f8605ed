"""The reader of MultiNest's output, whose files have no header.

ROOT.txt holds the weight, -2 log L and the parameters. ROOTpost_equal_weights.dat holds the
parameters and log L. ROOT is any start of a name, such as `1-`, and may be empty.
"""

import json
import pathlib

from sbival.io.files import BadFile, reading
from sbival.io.readers.contract import Contents, File
from sbival.io.readers.formats import getdist, number_rows
from sbival.io.readers.tables import draws as tables

SUFFIXES = (".txt", ".dat")
_WEIGHTED, _EQUAL = ".txt", "post_equal_weights.dat"
_NOT_DRAWS = ("summary.txt", "dead-birth.txt", "phys_live-birth.txt", "ev.dat", "post_separate.dat")
_SIDE_FILES = (_EQUAL, "stats.dat", "resume.dat", "ev.dat", "phys_live.points")
_SUM_TOLERANCE = 0.01  # The weights sum to 1, but may have been printed with few digits.

read_rows = tables.read_rows


def _ending(path: pathlib.Path) -> str:
    """What follows ROOT in the file's name, or "" if MultiNest names no file so."""
    return next(filter(path.name.lower().endswith, (_EQUAL, *_NOT_DRAWS, _WEIGHTED)), "")


def _beside(path: pathlib.Path, ending: str) -> pathlib.Path:
    """The file of the same run that has this ending."""
    return path.with_name(path.name[: -len(_ending(path))] + ending)


def recognises(file: File) -> bool:
    """Whether the file has MultiNest's side files, or is bare numbers whose weights sum to 1."""
    path = file.path
    if not (ending := _ending(path)):
        return False
    if any(_beside(path, side).is_file() for side in _SIDE_FILES):
        return True
    if ending != _WEIGHTED or getdist.recognises(file) or number_rows.first_line(path)[:1] == "#":
        return False
    try:
        weights = number_rows.read_numbers(path, (), number_rows.WEIGHT_COLUMNS)[:, 0]
    except BadFile:
        return False
    return bool(weights.min() >= 0 and abs(weights.sum() - 1) < _SUM_TOLERANCE)


def draw_files(files: list[File]) -> list[File]:
    """The weighted points of each run, or else its equally weighted draws."""
    paths = {file.path for file in files}
    return [
        file
        for file in files
        if _ending(file.path) == _WEIGHTED
        or (_ending(file.path) == _EQUAL and _beside(file.path, _WEIGHTED) not in paths)
    ]


def _names(path: pathlib.Path) -> tuple[list[str], tuple[str, ...]]:
    """The names, and the derived ones. MultiNest writes none, but its users may list them."""
    if text := number_rows.side_text(listing := _beside(path, "params.json")):
        with reading(listing, "JSON"):
            names = json.loads(text)
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return names, ()
    return number_rows.paramnames(_beside(path, ".paramnames"))


def read_draws(file: File) -> Contents:
    """Read the weighted points of one run."""
    path = file.path
    if _ending(path) in _NOT_DRAWS:
        raise BadFile(path, f"it is a side file. Give {_beside(path, _WEIGHTED).name}.")
    names, derived = _names(path)
    if _ending(path) == _EQUAL:
        values = number_rows.read_numbers(path, names, ["the log likelihood"])
        return number_rows.as_fit(path, values[:, :-1], None, names, derived)
    values = number_rows.read_numbers(path, names, number_rows.WEIGHT_COLUMNS)
    return number_rows.as_fit(path, values[:, 2:], values[:, 0], names, derived)
