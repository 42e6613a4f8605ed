"""Reading the fits in one file or many, with their weights and without what is not ranked."""

import itertools
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np

from sbival.core.columns import join_rows
from sbival.core.formatting import listed
from sbival.io.files import BadFile, require_memory, require_size
from sbival.io.readers.contract import UNNAMED, Contents, File, log_of
from sbival.io.readers.discovery import DrawFiles
from sbival.io.readers.matching.parameters import aligned, named, renamed
from sbival.io.readers.matching.simulations import labelled_by_path
from sbival.io.readers.names import is_weight_like, letters_of, stem_of

_WEIGHTS = re.compile(r"(importance|posterior|sample)?(weights?)")
_LOG_WEIGHTS = re.compile(r"(log|ln)(importance|posterior|sample)?(weights?|wts?|w)")
# Asking the system for its memory after each of thousands of small files would be slow.
_BYTES_BETWEEN_CHECKS = 2**28
_MOST_LATER_NOTES = 3  # Each file may add a note, and the report has no room for thousands.


class Options(NamedTuple):
    """How the user wants the draws read.

    Attributes:
        mapping: The truth's name for each name in the draws.
        columns: Names for the columns of a file that has none.
        weights: The column of weights, None to look for one, or False if there is none.
        are_logs: Whether that column holds the logs of the weights.
        warmup: The share of each chain to drop, or None for the format's default.
    """

    mapping: dict[str, str]
    columns: list[str]
    weights: str | Literal[False] | None
    are_logs: bool
    warmup: float | None


def read_fits(
    source: DrawFiles, truth: Contents | None, options: Options, already_read: Contents | None
) -> tuple[Contents, Contents]:
    """Return the draws under the truth's names, and the truth, which may be in the files of draws.

    `already_read` is what the only file holds, if the caller has read it.
    """
    files, readers, _ = source
    groups = [[file] for file in files]
    if hasattr(readers[0], "group_chains") and all(reader is readers[0] for reader in readers):
        groups = readers[0].group_chains(files, truth and truth.num_rows)
    draws = read_groups(source, groups, truth, options, already_read)
    if truth is None:
        if draws.truth is None:
            raise BadFile(
                draws.path, "it holds no true parameters. Give them as truth (--truth FILE)."
            )
        note = "The truths are the results' injections."
        truth = Contents(draws.path, draws.truth, notes=(note,))
    elif len(groups) > 1 and draws.simulations is None:
        draws = labelled_by_path(draws, truth, groups)
    if options.mapping:
        return renamed(draws, options.mapping), truth
    if options.columns and UNNAMED not in draws.arrays and list(truth.arrays) != options.columns:
        raise BadFile(
            draws.path,
            "it has names, as the truth has, so a list of names cannot apply. Give a dict from "
            "names in the draws to those in the truth (--names DRAWS=TRUTH).",
        )
    return named(draws, options.columns, 2), truth


def read_groups(
    source: DrawFiles,
    groups: list[list[File]],
    truth: Contents | None,
    options: Options,
    already_read: Contents | None,
) -> Contents:
    """Read the files as they are grouped. A group of several is the chains of one fit."""
    files, readers, _ = source
    if options.warmup is not None and not all(hasattr(reader, "WARMUP") for reader in readers):
        raise BadFile(
            files[0].path, "its format keeps no warm-up to drop. Leave out warmup (--warmup)."
        )
    names = [*options.mapping, *options.mapping.values(), *(truth.arrays if truth else ())]
    parameters, weights_column = set(map(stem_of, names)), str(options.weights).lower()

    def is_wanted(name: str) -> bool:
        if truth is None or name == UNNAMED or UNNAMED in truth.arrays:
            return True
        return stem_of(name) in parameters or name.lower() == weights_column or is_weight_like(name)

    def read(reader: Any, file: File) -> Contents:
        file = file._replace(warmup=options.warmup, is_wanted=is_wanted)
        part = _with_weights(already_read or reader.read_draws(file), options, parameters)
        part = replace(part, truth=None) if truth else part
        is_kept = part.truth.__contains__ if part.truth else is_wanted
        # If no name is wanted, all stay, so that the error from matching can list them.
        kept = {name: x for name, x in part.arrays.items() if is_kept(name)} or part.arrays
        skipped = (name for name in part.arrays if name not in kept)
        return replace(part, arrays=kept, skipped=(*part.skipped, *skipped))

    require_size(files[0].path, sum(file.path.stat().st_size for file in files))
    parts = (read(*pair) for pair in zip(readers, itertools.chain(*groups), strict=True))
    return next(parts) if len(files) == 1 else _joined(parts, list(map(len, groups)))


def _with_weights(draws: Contents, options: Options, parameters: Collection[str]) -> Contents:
    """Move the column of weights to `log_weights`. None of the `parameters` is guessed to be it."""
    scalars = [name for name, array in draws.arrays.items() if array.ndim == 2]
    likely = [name for name in scalars if is_weight_like(name) and name.lower() not in parameters]
    chosen, are_logs = options.weights, options.are_logs
    if chosen is None and not draws.declares_weights:
        chosen, are_logs = _guess_weights(draws, likely)
    notes, arrays, logs = list(draws.notes), dict(draws.arrays), draws.log_weights
    if chosen:
        if not (matches := [name for name in scalars if name.lower() == chosen.lower()]):
            if logs is not None and _WEIGHTS.fullmatch(letters_of(chosen)):
                return draws  # The user has named the column that the reader took already.
            raise BadFile(
                draws.path,
                f"it has no column {chosen!r} with one number for each draw, only "
                f"{listed([*scalars, *draws.skipped], 20)}.",
            )
        column = chosen if chosen in matches else matches[0]
        column_logs = arrays.pop(column) if are_logs else log_of(arrays.pop(column))
        logs = column_logs if logs is None else logs + column_logs
        notes.append(f"The column {column!r} was read as {'log ' * are_logs}weights.")
    elif chosen is False and logs is not None and draws.declares_weights:
        raise BadFile(draws.path, "its format always has weights. Leave out weights=False.")
    if unused := [name for name in likely if name in arrays]:
        notes.append(f"Not used as weights: {listed(unused)}. weights= or log_weights= would.")
    if not arrays:
        raise BadFile(draws.path, "it has weights, and no parameters.")
    auxiliary = (*draws.auxiliary, *unused)
    return replace(draws, arrays=arrays, log_weights=logs, notes=tuple(notes), auxiliary=auxiliary)


def _guess_weights(draws: Contents, likely: list[str]) -> tuple[str | None, bool]:
    """The one column that is clearly named as weights, and whether as logs. Raise if in doubt."""
    logs = [name for name in likely if _LOG_WEIGHTS.fullmatch(letters_of(name))]
    clear = [name for name in likely if name in logs or _WEIGHTS.fullmatch(letters_of(name))]
    if len(clear) == 1:
        return clear[0], bool(logs)
    # A column with negative values cannot be weights, unless it is named as a log, such as lw.
    doubtful = [n for n in likely if letters_of(n)[0] == "l" or not (draws.arrays[n] < 0).any()]
    if clear or doubtful:
        raise BadFile(
            draws.path,
            f"it may have weights, in {listed(map(repr, clear or doubtful))}. Name the column with "
            "weights= or log_weights= (--weights, --log-weights). If the draws have no weights, "
            "pass weights=False (--no-weights).",
        )
    return None, False


class _Buffer:
    """One parameter's draws [total, ...], grown in place so that no second copy is needed."""

    def __init__(self, like: np.ndarray) -> None:
        self.bytes, self._dtype, self._shape = bytearray(), like.dtype, like.shape[2:]

    def add(self, draws: np.ndarray) -> None:
        if (dtype := np.result_type(draws, self._dtype)) != self._dtype:
            self.bytes, self._dtype = bytearray(self.array(1).astype(dtype).tobytes()), dtype
        self.bytes += np.ascontiguousarray(draws, dtype).tobytes()

    def array(self, rows: int) -> np.ndarray:
        flat = np.frombuffer(self.bytes, self._dtype)
        return flat.reshape(rows, flat.size // rows // max(1, math.prod(self._shape)), *self._shape)


def _joined(parts: Iterable[Contents], group_sizes: list[int]) -> Contents:
    """Join the files' draws, holding one file at a time. A group of several files is one fit."""
    first: Any = None
    buffers: dict[str | None, _Buffer] = {}  # The log weights have the key None.
    emptied, lengths, next_check = [], [], 0
    for part in parts:
        first = first or part
        part = aligned(part, first, 2)
        _require_same_layout(part, first)
        weights = [] if part.log_weights is None else [(None, part.log_weights)]
        for name, array in [*part.arrays.items(), *weights]:
            buffers.setdefault(name, _Buffer(array)).add(array)
        if (size := sum(len(buffer.bytes) for buffer in buffers.values())) > next_check:
            require_memory(first.path, size)
            next_check = size + _BYTES_BETWEEN_CHECKS
        num_draws = next(iter(part.arrays.values())).shape[1]
        lengths.append(np.full(part.num_rows, num_draws) if part.lengths is None else part.lengths)
        emptied.append(replace(part, arrays={}, log_weights=None))

    info = join_rows([part.info for part in emptied]) if all(part.info for part in emptied) else {}
    totals, chains = np.concatenate(lengths), np.array([part.num_chains or 0 for part in emptied])
    # The draws form an array [N, S, ...] only if all chains, and all fits, are equally long.
    is_even = not np.ptp(totals // np.repeat(chains, list(map(len, lengths))).clip(1))
    if max(group_sizes) > 1:
        starts = np.cumsum(group_sizes) - group_sizes
        info = {name: np.add.reduceat(counts, starts) for name, counts in info.items()}
        totals, chains = np.add.reduceat(totals, starts), np.add.reduceat(chains, starts)
    is_even &= not np.ptp(totals)
    arrays = {name: buffer.array(len(totals) if is_even else 1) for name, buffer in buffers.items()}
    notes = dict.fromkeys(note for part in emptied for note in part.notes)
    later = [note for note in notes if note not in first.notes]
    if (more := len(later) - _MOST_LATER_NOTES) > 0:
        later[-more:] = [f"Later files have {more:,} more notes like those."]
    return replace(
        first,
        log_weights=arrays.pop(None, None),
        arrays=arrays,
        lengths=None if is_even else totals,
        simulations=first.simulations and [s for part in emptied for s in part.simulations or ()],
        num_chains=(1 if np.ptp(chains) else int(chains[0])) or None,
        info=info,
        notes=(*first.notes, *later),
        truth=first.truth and join_rows([part.truth for part in emptied]),
    )


def _require_same_layout(part: Contents, first: Contents) -> None:
    def layout(file: Contents) -> dict[str, Any]:
        shapes = {name or "the array": array.shape[2:] for name, array in file.arrays.items()}
        truths = {f"the truth of {name}": x.shape[1:] for name, x in (file.truth or {}).items()}
        flags = {"weights": file.log_weights is not None, "labels": file.simulations is not None}
        return shapes | truths | flags

    if (actual := layout(part)) != (expected := layout(first)):
        what = next(key for key in actual | expected if actual.get(key) != expected.get(key))
        raise BadFile(
            part.path,
            f"it has {actual.get(what)} for {what}, where {first.path} has {expected.get(what)}. "
            "Every fit needs the same parameters, in the same shapes.",
        )
