"""The reader of GetDist's chains, which cobaya, CosmoMC and PolyChord write too.

A row holds a weight, a log density and the parameters. Their names are in the header of cobaya's
files, and else in ROOT.paramnames, where a star marks a derived one.
"""

import collections
import dataclasses
import math
import pathlib
import re

import numpy as np
from jaxtyping import Float

from sbival.core.formatting import listed
from sbival.io.files import BadFile
from sbival.io.readers import long_tables, points
from sbival.io.readers.contract import Contents, File, warmup_note
from sbival.io.readers.names import natural_key

SUFFIXES = (".txt",)
WARMUP = 0.3
_EQUAL = "_equal_weights"
_OTHERS = r"_dead|_dead-birth|_phys_live|_phys_live-birth|_prior|\.bestfit|\.minimum"
_ENDING = re.compile(rf"([._]\d+|{_EQUAL}|{_OTHERS})$")
_MARKS = (".paramnames", ".updated.yaml", ".stats")
_POST = ".post."
"""cobaya saves what it has post-processed as ROOT.post.SUFFIX, beside ROOT."""
_FAR_LAG = 10
"""Enough rows for a chain to move on, and too few for a nested sampler's points to contract."""

read_rows = long_tables.read_rows


def _beside(root: pathlib.Path, ending: str) -> pathlib.Path:
    return root.with_name(root.name + ending)


def _header(path: pathlib.Path) -> list[str] | None:
    """The names in cobaya's header, after those of the weight and the log density."""
    line = points.first_line(path)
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

    return _last_processed([file for file in files if not is_side(file.path)])


def _last_processed(files: list[File]) -> list[File]:
    """A post-processed chain takes the place of the one that it was made from."""
    roots = {file: _root(file.path) or file.path for file in files}
    made = {root for root in roots.values() if _POST in root.name}
    sources = {root.with_name(root.name.rpartition(_POST)[0] or root.name) for root in made}
    kept = [file for file in files if roots[file] not in sources]
    endings = {"".join(roots[file].name.partition(_POST)[1:]) for file in kept}
    if sources & {*roots.values()} and len(endings) > 1:
        raise BadFile(
            kept[0].path.parent,
            "its chains were post-processed in different ways "
            f"({listed(sorted(own or 'not at all' for own in endings))}). Pick one, by a pattern "
            f"such as *{max(endings)}.*.txt.",
        )
    return kept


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
    return points.paramnames(_beside(root, ".paramnames"))


def _setting(settings: str, name: str) -> float | None:
    """The first number that a setting of this name has, in the syntax of ini or of YAML."""
    found = re.search(rf"^\s*{name} ?[:=] ?(\d*\.?\d+(e[-+]?\d+)?)", settings, re.M | re.I)
    return float(found[1]) if found else None


def read_draws(file: File) -> Contents:
    """Read one chain, without its warm-up, or the weighted points of a nested sampler."""
    path, root = file.path, _root(file.path) or file.path
    if re.search(f"({_OTHERS})$", path.stem):
        raise BadFile(
            path,
            f"it holds no posterior draws. Give {root.name}.txt, which PolyChord writes with "
            "posteriors=True, or save the samples as CSV with anesthetic.",
        )
    # After post-processing, only the input file tells the sampler and what was skipped.
    endings = (".properties.ini", ".updated.yaml", ".input.yaml")
    settings = "\n".join(points.side_text(_beside(root, ending)) for ending in endings)
    heat = _setting(settings, "temperature") or 1
    if not math.isclose(heat, 1, rel_tol=1e-6) and not re.search("^post:", settings, re.M):
        raise BadFile(
            path,
            f"its chain ran at temperature {heat:g}. Cool it with GetDist, or post-process it "
            "with cobaya, first.",
        )
    names, derived = _names(path, root)
    values = points.read_numbers(path, names, ("the weight", "the log density"))
    if not _is_chain(file, root, values, settings):
        points.refuse_warmup(file)
        return points.as_fit(path, values[:, 2:], values[:, 0], names, derived)
    is_burnt = re.search(r"^burn_removed ?= ?T", settings, re.M) or any(
        _setting(settings, name) for name in ("skip", "burn_in")
    )
    share = WARMUP * (not is_burnt) if file.warmup is None else file.warmup
    values = values[round(share * len(values)) :]
    fit = points.as_fit(path, values[:, 2:], values[:, 0], names, derived)
    return dataclasses.replace(fit, num_chains=1, notes=(warmup_note(share),) if share else ())


def _is_chain(
    file: File, root: pathlib.Path, values: Float[np.ndarray, "rows columns"], settings: str
) -> bool:
    """Reweighting and cooling leave a chain with any weights, and GetDist need not record them."""
    nested = re.search(r"^sampler ?= ?(nested|uncorrelated)|^  polychord:", settings, re.M)
    if nested or file.path.stem.endswith(_EQUAL) or _beside(root, ".stats").is_file():
        return False
    if re.search(r"^sampler ?= ?mcmc|^  mcmc:", settings, re.M):
        return True
    if points.is_nested_order(-values[:, 1]):
        return False
    is_numbered = file.path.stem != root.name
    are_repeats = not (np.nan_to_num(values[:, 0]) % 1).any()
    return is_numbered or are_repeats or bool(file.warmup) or _moves_slowly(values[:, 2:])


@np.errstate(invalid="ignore")
def _moves_slowly(draws: Float[np.ndarray, "rows D"]) -> bool:
    """Whether a parameter is nearer to its next row than to a later one, far beyond chance."""
    here = draws[:-_FAR_LAG]
    near, far = abs(draws[1 : len(here) + 1] - here), abs(draws[_FAR_LAG:] - here)
    nearer, farther = (near < far).sum(0), (near > far).sum(0)
    return bool((nearer - farther > 4 * np.sqrt(nearer + farther)).any())
