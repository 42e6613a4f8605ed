"""Reading the fits in some files, under the truth's names and without what is not ranked."""

import dataclasses
from typing import NamedTuple

from sbival.io.files import BadFile, require_size
from sbival.io.readers.contract import UNNAMED, Contents, File
from sbival.io.readers.folders import Found, labels_from_names
from sbival.io.readers.joining import join_fits
from sbival.io.readers.names import named, renamed, stem_of
from sbival.io.readers.weights import Choice, is_weight_like, with_weights


class Reading(NamedTuple):
    """The user's options. `mapping` renames draws, and `columns` names those without names."""

    mapping: dict[str, str]
    columns: list[str]
    weights: Choice
    warmup: float | None


def read_fits(
    found: Found, truth: Contents | None, reading: Reading, whole: Contents | None
) -> tuple[Contents, Contents]:
    """Return the draws, and the truth, which may be in the files of draws.

    `whole` is what the only file holds, if that is read already.
    """
    files, readers = found.files, found.readers
    if reading.warmup is not None and not all(hasattr(reader, "WARMUP") for reader in readers):
        raise BadFile(
            files[0].path, "its format keeps no warm-up to drop. Leave out warmup (--warmup)."
        )
    names = [*reading.mapping, *reading.mapping.values(), *(truth.arrays if truth else ())]
    stems, column = set(map(stem_of, names)), str(reading.weights.column).lower()

    def is_wanted(name: str) -> bool:
        if truth is None or UNNAMED in (name, *truth.arrays):
            return True
        return stem_of(name) in stems or name.lower() == column or is_weight_like(name)

    def prepared(part: Contents) -> Contents:
        part = with_weights(part, reading.weights, stems)
        keep = is_wanted if truth or not part.truth else part.truth.__contains__
        if (kept := {n: x for n, x in part.arrays.items() if keep(n)}) and len(kept) < len(
            part.arrays
        ):
            skipped = (*part.skipped, *(name for name in part.arrays if name not in kept))
            part = dataclasses.replace(part, arrays=kept, skipped=skipped)
        return part if truth is None else dataclasses.replace(part, truth=None)

    groups = [[file] for file in files]
    if hasattr(readers[0], "group_chains") and all(own is readers[0] for own in readers):
        groups = readers[0].group_chains(files, truth and truth.num_rows)
    require_size(files[0].path, sum(file.path.stat().st_size for file in files))
    parts = (
        prepared(whole or reader.read_draws(File(file.path, file.part, reading.warmup, is_wanted)))
        for reader, file in zip(readers, (file for group in groups for file in group), strict=True)
    )
    draws = next(parts) if len(files) == 1 else join_fits(parts, list(map(len, groups)))
    if truth is None:
        if draws.truth is None:
            raise BadFile(
                draws.path, "it holds no true parameters. Give them as truth (--truth FILE)."
            )
        truth = Contents(
            draws.path, draws.truth, notes=("The truths are the results' injections.",)
        )
    elif len(groups) > 1 and draws.simulations is None:
        draws = _with_order(draws, truth, groups)
    return _renamed(draws, truth, reading), truth


def _with_order(draws: Contents, truth: Contents, groups: list[list[File]]) -> Contents:
    paths = [group[0].path for group in groups]
    if truth.simulations and (labels := labels_from_names(paths, truth.simulations)):
        return dataclasses.replace(draws, simulations=labels)
    note = (
        f"The files were paired with the truths in the order of their names, from {paths[0]} to "
        f"{groups[-1][-1].path}."
    )
    return dataclasses.replace(draws, notes=(*draws.notes, note))


def _renamed(draws: Contents, truth: Contents, reading: Reading) -> Contents:
    if reading.mapping:
        return renamed(draws, reading.mapping)
    if reading.columns and UNNAMED not in draws.arrays and list(truth.arrays) != reading.columns:
        raise BadFile(
            draws.path,
            "it has names, as the truth has, so a list of names cannot apply. Give a dict from "
            "names in the draws to those in the truth (--names DRAWS=TRUTH).",
        )
    return named(draws, reading.columns, 2)
