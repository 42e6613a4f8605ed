"""The reader of MultiNest's output, whose files have no header.

ROOT.txt holds the weight, -2 log L and the parameters. ROOTpost_equal_weights.dat holds the
parameters and log L. ROOT is any start of a name, such as `1-`, and may be empty.
"""

import json
import pathlib

from sbival.io.files import BadFile, reading
from sbival.io.readers import getdist, long_tables, points
from sbival.io.readers.contract import Contents, File

SUFFIXES = (".txt", ".dat")
_WEIGHTED, _EQUAL = ".txt", "post_equal_weights.dat"
_OTHERS = ("summary.txt", "dead-birth.txt", "phys_live-birth.txt", "ev.dat", "post_separate.dat")
_MARKS = (_EQUAL, "stats.dat", "resume.dat", "ev.dat", "phys_live.points")
_WEIGHTED_COLUMNS = ("the weight", "the log likelihood")
_SUM_TOLERANCE = 0.01
"""Of weights that sum to 1 before they are printed, perhaps with few digits."""

read_rows = long_tables.read_rows


def _ending(path: pathlib.Path) -> str:
    known = (own for own in (_EQUAL, *_OTHERS, _WEIGHTED) if path.name.lower().endswith(own))
    return next(known, "")


def _beside(path: pathlib.Path, ending: str) -> pathlib.Path:
    """The file of the same run that has this ending."""
    return path.with_name(path.name[: -len(_ending(path))] + ending)


def recognises(file: File) -> bool:
    """Whether MultiNest's other files lie beside it, or it is bare numbers with its weights."""
    path = file.path
    if not (ending := _ending(path)):
        return False
    if any(_beside(path, mark).is_file() for mark in _MARKS):
        return True
    if ending != _WEIGHTED or getdist.recognises(file) or points.first_line(path).startswith("#"):
        return False
    try:
        weights = points.read_numbers(path, (), _WEIGHTED_COLUMNS)[:, 0]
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
    """MultiNest writes no names. PyMultiNest's users list them in ROOTparams.json."""
    if text := points.side_text(listing := _beside(path, "params.json")):
        with reading(listing, "JSON"):
            names = json.loads(text)
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return names, ()
    return points.paramnames(_beside(path, ".paramnames"))


def read_draws(file: File) -> Contents:
    """Read the weighted points of one run."""
    path = file.path
    if _ending(path) in _OTHERS:
        raise BadFile(path, f"it is a side file. Give {_beside(path, _WEIGHTED).name}.")
    names, derived = _names(path)
    if _ending(path) == _EQUAL:
        values = points.read_numbers(path, names, ["the log likelihood"])
        return points.as_fit(path, *points.without_repeats(values[:, :-1]), names, derived)
    values = points.read_numbers(path, names, _WEIGHTED_COLUMNS)
    return points.as_fit(path, values[:, 2:], values[:, 0], names, derived)
