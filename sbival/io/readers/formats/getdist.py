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
from sbival.io.readers.contract import Contents, File, warmup_notes
from sbival.io.readers.formats import number_rows
from sbival.io.readers.names import natural_key
from sbival.io.readers.tables import draws as tables

SUFFIXES = (".txt",)
WARMUP = 0.3  # The share that users of GetDist customarily drop.
_EQUAL = "_equal_weights"
_NOT_DRAWS = r"_dead|_dead-birth|_phys_live|_phys_live-birth|_prior|\.bestfit|\.minimum"
_ENDING = re.compile(rf"([._]\d+|{_EQUAL}|{_NOT_DRAWS})$")
_SIDE_FILES = (".paramnames", ".updated.yaml", ".stats")
_POST = ".post."  # cobaya saves what it has post-processed as ROOT.post.SUFFIX, beside ROOT.
_FAR_LAG = 10  # Enough rows for a chain to move on, and too few for nested points to contract.
_BEYOND_CHANCE = 4  # In standard errors. It is high because every parameter is tested.

read_rows = tables.read_rows


def _beside(root: pathlib.Path, ending: str) -> pathlib.Path:
    return root.with_name(root.name + ending)


def _header(path: pathlib.Path) -> list[str] | None:
    """The parameters' names in cobaya's header, or None if the file has no such header."""
    line = number_rows.first_line(path)
    fields = line[1:].split()
    is_cobayas = line.startswith("#") and " ".join(fields[:2]).lower() == "weight minuslogpost"
    return fields[2:] if is_cobayas else None


def _root(path: pathlib.Path) -> pathlib.Path | None:
    """The ROOT that the fit's files share. sim_1.txt may be a whole fit, or a chain of sim."""
    whole = path.with_suffix("")
    for root in (whole, whole.with_name(_ENDING.sub("", whole.name) or whole.name)):
        if any(_beside(root, side).is_file() for side in _SIDE_FILES):
            return root
    return whole.with_name(re.sub(r"\.\d+$", "", whole.name)) if _header(path) else None


def recognises(file: File) -> bool:
    """Whether the file has cobaya's header, or a side file of these tools beside it."""
    return _root(file.path) is not None


def draw_files(files: list[File]) -> list[File]:
    """The files of posterior draws. PolyChord's equally weighted ones serve if it has no others."""
    stems = {file.path.with_suffix("") for file in files}

    def is_side(path: pathlib.Path) -> bool:
        is_copy = path.stem.endswith(_EQUAL) and _root(path) in stems
        # PolyChord's clusters are parts of a fit, and cobaya keeps PolyChord's raw output.
        is_inner = path.parent.name == "clusters" or path.parent.name.endswith("_polychord_raw")
        return is_copy or is_inner or bool(re.search(f"({_NOT_DRAWS})$", path.stem))

    return _last_processed([file for file in files if not is_side(file.path)])


def _last_processed(files: list[File]) -> list[File]:
    """The files, without the chains from which post-processed ones were made."""
    roots = {file: _root(file.path) or file.path for file in files}
    processed = {root for root in roots.values() if _POST in root.name}
    sources = {root.with_name(root.name.rpartition(_POST)[0] or root.name) for root in processed}
    kept = [file for file in files if roots[file] not in sources]
    endings = {"".join(roots[file].name.partition(_POST)[1:]) for file in kept}
    if sources & {*roots.values()} and len(endings) > 1:
        raise BadFile(
            kept[0].path.parent,
            "its chains were post-processed in different ways "
            f"({listed(sorted(ending or 'not at all' for ending in endings))}). Pick one, by a "
            f"pattern such as *{max(endings)}.*.txt.",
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


def _setting(settings: str, name: str) -> float | None:
    """The first number that a setting of this name has, in the syntax of ini or of YAML."""
    match = re.search(rf"^\s*{name} ?[:=] ?(\d*\.?\d+(e[-+]?\d+)?)", settings, re.M | re.I)
    return float(match[1]) if match else None


def read_draws(file: File) -> Contents:
    """Read one chain, without its warm-up, or the weighted points of a nested sampler."""
    path, root = file.path, _root(file.path) or file.path
    if re.search(f"({_NOT_DRAWS})$", path.stem):
        raise BadFile(
            path,
            f"it holds no posterior draws. Give {root.name}.txt, which PolyChord writes with "
            "posteriors=True, or save the samples as CSV with anesthetic.",
        )
    # After post-processing, only the input file tells the sampler and what was skipped.
    endings = (".properties.ini", ".updated.yaml", ".input.yaml")
    settings = "\n".join(number_rows.side_text(_beside(root, ending)) for ending in endings)
    temperature = _setting(settings, "temperature") or 1  # It may have been rounded in print.
    if not math.isclose(temperature, 1, rel_tol=1e-6) and not re.search("^post:", settings, re.M):
        raise BadFile(
            path,
            f"its chain ran at temperature {temperature:g}. Cool it with GetDist, or post-process "
            "it with cobaya, first.",
        )
    if names := _header(path):
        derived = tuple(n for n in names if n.lower().startswith(("minuslogprior", "chi2")))
    else:
        names, derived = number_rows.paramnames(_beside(root, ".paramnames"))
    values = number_rows.read_numbers(path, names, ("the weight", "the log density"))
    if not _is_chain(file, root, values, settings):
        if file.warmup:
            raise BadFile(
                path,
                "it holds a nested sampler's points or independent draws, which have no warm-up to "
                "drop. Leave out warmup (--warmup).",
            )
        return number_rows.as_fit(path, values[:, 2:], values[:, 0], names, derived)
    is_burnt = re.search(r"^burn_removed ?= ?T", settings, re.M) or any(
        _setting(settings, name) for name in ("skip", "burn_in")
    )
    share = WARMUP * (not is_burnt) if file.warmup is None else file.warmup
    values = values[round(share * len(values)) :]
    fit = number_rows.as_fit(path, values[:, 2:], values[:, 0], names, derived)
    return dataclasses.replace(fit, num_chains=1, notes=warmup_notes(share))


def _is_chain(
    file: File, root: pathlib.Path, values: Float[np.ndarray, "rows columns"], settings: str
) -> bool:
    """Whether the rows are a Markov chain, by the settings or else by how the rows look."""
    nested = re.search(r"^sampler ?= ?(nested|uncorrelated)|^  polychord:", settings, re.M)
    if nested or file.path.stem.endswith(_EQUAL) or _beside(root, ".stats").is_file():
        return False
    if re.search(r"^sampler ?= ?mcmc|^  mcmc:", settings, re.M):
        return True
    if number_rows.is_nested_order(-values[:, 1]):
        return False
    # Whole weights count a chain's repeats. Reweighting or cooling spoils that sign, and need not
    # be recorded, so any other sign of a chain is enough.
    is_numbered = file.path.stem != root.name
    are_repeats = not (np.nan_to_num(values[:, 0]) % 1).any()
    return is_numbered or are_repeats or bool(file.warmup) or _moves_slowly(values[:, 2:])


@np.errstate(invalid="ignore")
def _moves_slowly(draws: Float[np.ndarray, "rows D"]) -> bool:
    """Whether some parameter lies nearer to its next row than to a later one, by a sign test."""
    here = draws[:-_FAR_LAG]
    near, far = abs(draws[1 : len(here) + 1] - here), abs(draws[_FAR_LAG:] - here)
    nearer, farther = (near < far).sum(0), (near > far).sum(0)
    return bool((nearer - farther > _BEYOND_CHANCE * np.sqrt(nearer + farther)).any())
