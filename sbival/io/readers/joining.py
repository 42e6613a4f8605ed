"""Joining the draws of many files, of which only one at a time is in memory."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from sbival.core.columns import join_rows
from sbival.io.files import BadFile, require_memory
from sbival.io.readers.axes import aligned
from sbival.io.readers.contract import Contents

_BYTES_BETWEEN_CHECKS = 2**28


class _Column:
    """Draws [total, ...] in a buffer that grows in place."""

    def __init__(self, like: np.ndarray) -> None:
        self.bytes, self._dtype, self._shape = bytearray(), like.dtype, like.shape[2:]

    def add(self, draws: np.ndarray) -> None:
        if (dtype := np.result_type(draws, self._dtype)) != self._dtype:
            self.bytes, self._dtype = bytearray(self.array(1).astype(dtype).tobytes()), dtype
        self.bytes += np.ascontiguousarray(draws, dtype).tobytes()

    def array(self, rows: int) -> np.ndarray:
        flat = np.frombuffer(self.bytes, self._dtype)
        return flat.reshape(
            rows, flat.size // rows // max(1, int(np.prod(self._shape))), *self._shape
        )


def _layout(part: Contents) -> dict[str, Any]:
    shapes = {name or "the array": array.shape[2:] for name, array in part.arrays.items()}
    truths = {f"the truth of {name}": x.shape[1:] for name, x in (part.truth or {}).items()}
    flags = {"weights": part.log_weights is not None, "labels": part.simulations is not None}
    return shapes | truths | flags


def _require_same(part: Contents, first: Contents) -> None:
    if (own := _layout(part)) != (expected := _layout(first)):
        what = next(key for key in own | expected if own.get(key) != expected.get(key))
        raise BadFile(
            part.path,
            f"it has {own.get(what)} for {what}, where {first.path} has {expected.get(what)}. "
            "Every fit needs the same parameters, in the same shapes.",
        )


def _lengths(part: Contents) -> np.ndarray:
    if part.lengths is not None:
        return part.lengths
    return np.full(part.num_rows, next(iter(part.arrays.values())).shape[1])


def join_fits(parts: Iterable[Contents], group_sizes: list[int]) -> Contents:
    """Join the files in order. Each group of more than one file is the chains of one fit."""
    first: Any = None
    columns: dict[str | None, _Column] = {}
    seen, lengths, checked = [], [], 0
    for part in parts:
        part = part if first is None else aligned(part, first, 2)
        if first is None:
            first = part
        _require_same(part, first)
        weights = [] if part.log_weights is None else [(None, part.log_weights)]
        for name, array in [*part.arrays.items(), *weights]:
            columns.setdefault(name, _Column(array)).add(array)
        if (size := sum(len(own.bytes) for own in columns.values())) > checked:
            require_memory(first.path, size)
            checked = size + _BYTES_BETWEEN_CHECKS
        lengths.append(_lengths(part))
        seen.append(dataclasses.replace(part, arrays={}, log_weights=None))

    info = join_rows([part.info for part in seen]) if all(part.info for part in seen) else {}
    totals, chains = np.concatenate(lengths), np.array([part.num_chains or 0 for part in seen])
    is_even = len({*(totals // np.repeat(chains, list(map(len, lengths))).clip(1)).tolist()}) == 1
    if max(group_sizes) > 1:
        starts = np.cumsum(group_sizes) - group_sizes
        info = {name: np.add.reduceat(counts, starts) for name, counts in info.items()}
        totals, chains = (np.add.reduceat(own, starts) for own in (totals, chains))
    is_even &= not np.ptp(totals)
    arrays = {name: own.array(len(totals) if is_even else 1) for name, own in columns.items()}
    return dataclasses.replace(
        first,
        log_weights=arrays.pop(None, None),
        arrays=arrays,
        lengths=None if is_even else totals,
        simulations=first.simulations and [s for part in seen for s in part.simulations or ()],
        num_chains=(1 if np.ptp(chains) else int(chains[0])) or None,
        info=info,
        notes=_few(seen),
        truth=first.truth and join_rows([part.truth for part in seen]),
    )


def _few(parts: list[Contents]) -> tuple[str, ...]:
    """The first file's notes, and a few that only later files have."""
    later = [note for part in parts[1:] for note in part.notes if note not in parts[0].notes]
    distinct = list(dict.fromkeys(later))
    more = [f"Later files have {len(distinct) - 3:,} more notes like those."] * (len(distinct) > 3)
    return (*parts[0].notes, *distinct[:3], *more)
