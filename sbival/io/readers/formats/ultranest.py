"""The reader of UltraNest's folder, in which chains/ holds the draws under a row of names."""

import collections
import json
import pathlib
import re

from sbival.io.files import BadFile, reading
from sbival.io.readers.contract import Contents, File
from sbival.io.readers.formats import number_rows
from sbival.io.readers.tables import draws as tables

SUFFIXES = (".txt",)
_WEIGHTED, _EQUAL = "weighted_post.txt", "equal_weighted_post.txt"
_IN_UNIT_CUBE = "weighted_post_untransformed.txt"

read_rows = tables.read_rows


def recognises(file: File) -> bool:
    """Whether the file is named as UltraNest names its draws."""
    return file.path.name in (_WEIGHTED, _EQUAL, _IN_UNIT_CUBE)


def draw_files(files: list[File]) -> list[File]:
    """The weighted points of each run, or else its equally weighted draws."""
    best = {file.path.parent: _WEIGHTED for file in files if file.path.name == _WEIGHTED}
    return [file for file in files if file.path.name == best.get(file.path.parent, _EQUAL)]


def group_chains(files: list[File], total: int | None) -> list[list[File]]:
    """Each run is a fit. Starting again in the same log_dir adds run2 beside run1."""
    runs = collections.defaultdict(list)
    for folder in (file.path.parent.parent for file in files):
        if re.fullmatch(r"run\d+", folder.name):
            runs[folder.parent].append(folder.name)
    repeated = [folder for folder, names in runs.items() if len(names) > 1]
    if repeated and len(runs) == total:
        raise BadFile(
            repeated[0],
            f"it holds {len(runs[repeated[0]])} runs of UltraNest for one simulation. Remove the "
            "old ones, or pick one for each by a pattern, such as */run1.",
        )
    return [[file] for file in files]


def _names(path: pathlib.Path) -> list[str]:
    """The parameters' names, from the summary if possible, as the header splits names at spaces."""
    if text := number_rows.side_text(summary := path.parent.parent / "info" / "results.json"):
        with reading(summary, "UltraNest's summary"):
            return list(map(str, json.loads(text)["paramnames"]))
    return number_rows.first_line(path).split()[2 if path.name == _WEIGHTED else 0 :]


def read_draws(file: File) -> Contents:
    """Read the weighted points of one run."""
    path = file.path
    if path.name == _IN_UNIT_CUBE:
        raise BadFile(path, f"its points lie in the unit cube. Give {_WEIGHTED}.")
    names = _names(path)
    if path.name == _EQUAL:
        values = number_rows.read_numbers(path, names, (), has_header=True)
        return number_rows.as_fit(path, values, None, names)
    values = number_rows.read_numbers(path, names, number_rows.WEIGHT_COLUMNS, has_header=True)
    return number_rows.as_fit(path, values[:, 2:], values[:, 0], names)
