"""The reader of GetDist's chains, which cobaya, CosmoMC and PolyChord write too.

A row holds a weight, a log density and the parameters. Their names are in the header of cobaya's
files, and else in ROOT.paramnames, where a star marks a derived one.
"""

import collections
import pathlib
import re
import warnings

import numpy as np

from sbival.io.files import LARGEST_TEXT, BadFile, reading
from sbival.io.readers import long_tables
from sbival.io.readers.contract import UNNAMED, Contents, File, warmup_note
from sbival.io.readers.names import natural_key
from sbival.io.readers.weights import log_of

SUFFIXES = (".txt",)
WARMUP = 0.3
_EQUAL = "_equal_weights"
_OTHERS = r"_dead|_dead-birth|_phys_live|_phys_live-birth|_prior|\.bestfit|\.minimum"
_ENDING = re.compile(rf"([._]\d+|{_EQUAL}|{_OTHERS})$")
_MARKS = (".paramnames", ".updated.yaml", ".stats")
_KIND = "a GetDist chain, whose rows are plain numbers between spaces"

read_rows = long_tables.read_rows


def _beside(root: pathlib.Path, ending: str) -> pathlib.Path:
    return root.with_name(root.name + ending)


def _text(path: pathlib.Path) -> str:
    """A small side file, or nothing."""
    if not path.is_file() or not path.stat().st_size:
        return ""
    with reading(path, "text", LARGEST_TEXT):
        return path.read_text("utf-8-sig")


def _header(path: pathlib.Path) -> list[str] | None:
    """The names in cobaya's header, after those of the weight and the log density."""
    if not path.is_file() or not path.stat().st_size:
        return None
    with reading(path, _KIND, LARGEST_TEXT), path.open(encoding="utf-8-sig") as text:
        line = next(filter(str.strip, text), "").lstrip()
    fields = line[1:].split()
    is_known = line.startswith("#") and [own.lower() for own in fields[:2]] == [
        "weight",
        "minuslogpost",
    ]
    return fields[2:] if is_known else None


def _root(path: pathlib.Path) -> pathlib.Path | None:
    """The path that the fit's files share. sim_1.txt may be a whole fit, or a chain of sim."""
    whole = path.with_suffix("")
    for root in (whole, whole.with_name(_ENDING.sub("", whole.name) or whole.name)):
        if any(_beside(root, mark).is_file() for mark in _MARKS):
            return root
    return whole.with_name(re.sub(r"\.\d+$", "", whole.name)) if _header(path) else None


def recognises(file: File) -> bool:
    """Whether it has cobaya's header, or one of these tools' files beside it."""
    return _root(file.path) is not None


def draw_files(files: list[File]) -> list[File]:
    """PolyChord's equally weighted draws serve if it wrote no weighted ones."""
    stems = {file.path.with_suffix("") for file in files}

    def is_side(path: pathlib.Path) -> bool:
        is_copy = path.stem.endswith(_EQUAL) and _root(path) in stems
        is_inner = path.parent.name == "clusters" or path.parent.name.endswith("_polychord_raw")
        return is_copy or is_inner or bool(re.search(f"({_OTHERS})$", path.stem))

    return [file for file in files if not is_side(file.path)]


def group_chains(files: list[File], total: int | None) -> list[list[File]]:
    """A fit is the files of one root; or each file, if a single root has one for each truth."""
    groups = collections.defaultdict(list)
    for file in files:
        groups[_root(file.path)].append(file)
    if len(groups) == 1 and len(files) == total:
        return [[file] for file in files]
    return [groups[root] for root in sorted(groups, key=natural_key)]


def _names(path: pathlib.Path, root: pathlib.Path) -> tuple[list[str], tuple[str, ...]]:
    """The parameters, and those of them that are derived."""
    if header := _header(path):
        return header, tuple(n for n in header if n.lower().startswith(("minuslogprior", "chi2")))
    lines = _text(_beside(root, ".paramnames")).splitlines()
    names = [line.split()[0] for line in lines if line.strip()]
    return [name.rstrip("*") for name in names], tuple(n[:-1] for n in names if n.endswith("*"))


def read_draws(file: File) -> Contents:
    """Read one chain, without its warm-up, or the weighted points of a nested sampler."""
    path, root = file.path, _root(file.path) or file.path
    if re.search(f"({_OTHERS})$", path.stem):
        raise BadFile(
            path,
            f"it holds no posterior draws. Give {root.name}.txt, which PolyChord writes with "
            "posteriors=True, or save the samples as CSV with anesthetic.",
        )
    settings = _text(_beside(root, ".properties.ini")) + _text(_beside(root, ".updated.yaml"))
    heat = re.search(r"^\s*temperature ?[:=] ?([\d.]+)\s*$", settings, re.M)
    if heat and float(heat[1]) != 1:
        raise BadFile(path, f"its chain ran at temperature {heat[1]}. Cool it with GetDist first.")
    names, derived = _names(path, root)
    values = np.zeros((0, 2 + len(names)))
    if path.stat().st_size:
        with reading(path, _KIND, LARGEST_TEXT), warnings.catch_warnings(action="ignore"):
            rows = np.loadtxt(path, ndmin=2, encoding="utf-8-sig")
            values = rows if rows.size else values
    if values.shape[1] < 2 + max(1, len(names)) or (names and values.shape[1] > 2 + len(names)):
        raise BadFile(
            path,
            f"it has {values.shape[1]} columns, but needs the weight, the log density and one for "
            f"each of its {len(names)} names.",
        )
    is_chain, notes = _is_chain(path, root, values[:, 0], settings), []
    is_burnt = re.search(
        r"^burn_removed ?= ?T|^\s+(skip: 0?\.?[1-9]|burn_in: [1-9])", settings, re.M
    )
    if is_chain and (share := WARMUP * (not is_burnt) if file.warmup is None else file.warmup):
        values, notes = values[round(share * len(values)) :], [warmup_note(share)]
    columns = {name: values[None, :, 2 + place] for place, name in enumerate(names)}
    return Contents(
        path,
        columns or {UNNAMED: values[None, :, 2:]},
        num_chains=1 if is_chain else None,
        notes=tuple(notes),
        log_weights=log_of(values[None, :, 0]),
        aside=derived,
        declares_weights=True,
    )


def _is_chain(path: pathlib.Path, root: pathlib.Path, weights: np.ndarray, settings: str) -> bool:
    """Whole weights are a Markov chain's repeats. cobaya's post-processing reweights a chain."""
    nested = re.search(r"^sampler ?= ?(nested|uncorrelated)|^  polychord:", settings, re.M)
    if nested or path.stem.endswith(_EQUAL) or _beside(root, ".stats").is_file():
        return False
    return bool(re.search(r"^  mcmc:", settings, re.M)) or not (np.nan_to_num(weights) % 1).any()
