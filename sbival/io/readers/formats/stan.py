"""The reader of CmdStan's CSV files, each of which is one chain."""

import collections
import itertools
import math
import pathlib
import re
import warnings
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np

from sbival.core.columns import element_name
from sbival.io.files import BadFile, open_text
from sbival.io.readers.contract import Contents, File, divergence_counts
from sbival.io.readers.names import parse_column
from sbival.io.readers.tables import draws as tables
from sbival.io.readers.tables.cells import TEXT_SUFFIXES

SUFFIXES = TEXT_SUFFIXES
_SETTING = re.compile(r"^#\s*(\w+)\s*=[ \t]*(.*?)(?: \(Default\))?\s*$", re.M)
# The methods that give draws, best first. A later one has often served to start an earlier one.
_METHODS = ("sample", "pathfinder", "laplace", "variational", "generate_quantities")
_KIND = "CmdStan's CSV, which must be as CmdStan saved it"
_BLANK = ", \t\r\n"

read_rows = tables.read_rows


class _Head(NamedTuple):
    settings: dict[str, str]
    columns: list[str]

    @property
    def method(self) -> str:
        return self.settings.get("method", "").strip(_BLANK)

    @property
    def is_diagnostic(self) -> bool:
        """Whether this is a diagnostic file, which has momenta and gradients, or no header."""
        first, last = self.columns[0], self.columns[-1]
        return (last.startswith("g_") and f"p_{last[2:]}" in self.columns) or first.isdecimal()


def _read_head(text: IO[str]) -> _Head:
    comments, line = [], ""
    for line in text:
        if line.strip(_BLANK) and not line.startswith("#"):
            break
        comments.append(line)
    # Of a setting that occurs twice the first counts, so `file` is the data and not the output.
    settings = dict(_SETTING.findall("".join(comments))[::-1])
    return _Head(settings, [name.strip() for name in line.split(",")])


def _head_of(file: File) -> _Head:
    with open_text(file.path, "a table") as text:
        return _read_head(text)


def recognises(file: File) -> bool:
    """Whether Stan wrote the file."""
    return "stan_version_major" in _head_of(file).settings


def draw_files(files: list[File]) -> list[File]:
    """The files of the best method, without diagnostic files and Pathfinder's single paths."""
    by_method = collections.defaultdict(list)
    for file, head in zip(files, map(_head_of, files), strict=True):
        is_path = head.method == "pathfinder" and re.search(r"_path_\d+$", file.path.stem)
        if not head.is_diagnostic and not is_path:
            by_method[head.method].append(file)
    return next((by_method[method] for method in _METHODS if method in by_method), [])


def _rows(text: IO[str], width: int) -> Iterator[str]:
    """The rows of numbers. A process that was stopped may leave half of the last one."""
    for line in text:
        if not line.startswith("#") and line.strip(_BLANK):
            if line.count(",") == width - 1:
                yield line
            elif line.endswith("\n"):
                raise ValueError(f"a row lacks some of the {width} columns, or has more.")


def _planned_rows(head: _Head) -> tuple[int, int | None]:
    """The number of rows before the draws, and the number of draws that the settings promise."""
    if head.method != "sample":
        return int(head.method == "variational"), None  # Its first row is the mean.
    settings, thin = head.settings, int(head.settings["thin"])
    # A model without parameters has no warm-up, whatever the settings say.
    saved = settings["save_warmup"] in ("1", "true") and settings["algorithm"] != "fixed_param"
    counts = saved * int(settings["num_warmup"]), int(settings["num_samples"])
    return math.ceil(counts[0] / thin), math.ceil(counts[1] / thin)


def read_draws(file: File) -> Contents:
    """Read one chain's draws after warm-up, as one row."""
    path = file.path
    with open_text(path, _KIND) as text:
        head = _read_head(text)
        if head.method not in _METHODS:
            raise BadFile(
                path, f"it is from Stan's method {head.method!r}, which gives no posterior draws."
            )
        if head.is_diagnostic:
            raise BadFile(path, "it is a diagnostic file. Give the output file of that fit.")
        if re.search(r"[;\t]", head.columns[0]):
            raise ValueError("its header has no commas. Did a spreadsheet save it?")
        variables = [(k, name) for k, name in enumerate(head.columns) if not name.endswith("__")]
        names = {place: element_name(*parse_column(name)) for place, name in variables}
        wanted = {place: name for place, name in names.items() if file.is_wanted(name)} or names
        flags = [place for place, name in enumerate(head.columns) if name.lower() == "divergent__"]
        num_skipped, promised = _planned_rows(head)
        rows = itertools.islice(_rows(text, len(head.columns)), num_skipped, None)
        with warnings.catch_warnings(action="ignore"):  # A chain may have no rows.
            values = np.loadtxt(rows, delimiter=",", usecols=[*wanted, *flags], ndmin=2)
    values = values.reshape(-1, len(wanted) + len(flags))
    return Contents(
        path,
        {name: values[None, :, place] for place, name in enumerate(wanted.values())},
        num_chains=1 if head.method in ("sample", "generate_quantities") else None,
        info=divergence_counts(values[None, :, -1]) if flags else {},
        notes=_length_notes(path, len(values), promised),
        skipped=tuple(name for place, name in names.items() if place not in wanted),
        declares_weights=True,
    )


def _length_notes(path: pathlib.Path, count: int, promised: int | None) -> tuple[str, ...]:
    if promised is None or promised == count:
        return ()
    fact = f"has {count:,} draws, but its settings promise {promised:,}."
    if count > promised:
        raise BadFile(path, f"it {fact} Was the file edited? Run that fit again.")
    return (f"{path.name} {fact} Was that chain stopped?",)


def _is_one_fit(files: list[File]) -> bool:
    """Whether these chains share a data file, and none is missing or repeated."""
    chains = [_head_of(file).settings for file in files]
    # A process that runs several chains writes the same id and seed into all of its files.
    processes = collections.Counter(
        (*map(chain.get, ("id", "seed", "fitted_params")), int(chain.get("num_chains", 1)))
        for chain in chains
    )
    is_complete = all(count == promised for (*_, promised), count in processes.items())
    return is_complete and len({chain.get("file") for chain in chains}) == 1


def group_chains(files: list[File], total: int | None) -> list[list[File]]:
    """Divide consecutive files equally among `total` simulations."""
    per_fit, left = divmod(len(files), total or len(files))
    if left:
        raise BadFile(
            files[0].path,
            f"{len(files):,} CmdStan files do not divide among the {total:,} simulations of the "
            "truth. Give the same number of chains for each; is a fit missing?",
        )
    groups = [files[start : start + per_fit] for start in range(0, len(files), per_fit)]
    for group in itertools.filterfalse(_is_one_fit, groups):
        raise BadFile(
            group[0].path,
            f"the {per_fit} files from this one on would be one fit's chains, but they differ in "
            "their data file, or lack or repeat a chain. Name the files so that they sort by "
            "simulation and then by chain, as in sim7_chain2.csv, with none missing.",
        )
    return groups
