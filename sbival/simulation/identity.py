"""Deciding whether a checkpoint belongs to this run."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from sbival.core.closures import closure_digests
from sbival.core.columns import checksum, named_leaves, take_rows
from sbival.core.environment import versions
from sbival.core.formatting import listed
from sbival.core.inputs import seed_number
from sbival.core.programs import Digest
from sbival.core.types import FinishedFits
from sbival.core.uneven import LOG_WEIGHTS, sample_at
from sbival.simulation.job import Job
from sbival.simulation.samplers import sampler_settings
from sbival.simulation.stored import StoredSimulations

Redo = Callable[[np.ndarray], Iterable[FinishedFits]]
Rows = dict[tuple, np.ndarray]
_COMPARED_FITS = 32
_CHANGED = {
    "simulator": "the simulator (its model, its fixed data or the reject rule)",
    "sampler": "the sampler (its code, its settings or its model)",
}


class AnotherRun(ValueError):
    """The checkpoint was made by another call. The message says what differs."""


def identity_of(job: Job) -> dict[str, Any]:
    """What can be known of a run without doing it, as JSON values."""
    plan, (truth, data) = job.plan, job.source.shapes

    def described(leaves: dict[str, Any]) -> dict[str, str]:
        return {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in leaves.items()}

    stored = {}
    if isinstance(pairs := plan.simulator, StoredSimulations):
        stored = {"the stored simulations' checksum": checksum((pairs.truth, pairs.data))}
    return {
        "stated": {
            "seed": seed_number(plan.words),
            "parameters": described(named_leaves(truth)),
            "data": described(named_leaves(data, "data")),
            "sampler": sampler_settings(plan.sampler),
            "reject rule": plan.reject is not None,
            **stored,
        },
        "programs": {
            "simulator": job.source.program and job.source.program.digest,
            "sampler": job.fitter.program and job.fitter.program.digest,
        },
        "compilation": plan.compilation,
        "closures": _closures(job),
        "platform": versions()
        | {
            "backend": jax.default_backend(),
            "threefry_partitionable": jax.threefry_partitionable.value,
        },
    }


def _closures(job: Job) -> dict[str, dict[str, str]]:
    simulator = job.plan.simulator
    parts = {"prior": simulator.prior, "likelihood": simulator.likelihood}
    return {
        "simulator": closure_digests(parts | {"reject": job.plan.reject}),
        "sampler": closure_digests({"sampler": job.plan.sampler}),
    }


def _stated_differences(stored: Any, current: Any, path: str = "") -> list[str]:
    """Each setting that differs, with both values."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return [
            difference
            for key in stored | current
            for difference in _stated_differences(
                stored.get(key, "absent"), current.get(key, "absent"), f"{path} {key}".strip()
            )
        ]
    return [] if stored == current else [f"{path} was {stored} and is now {current}"]


def require_same_run(
    stored: dict[str, Any],
    current: dict[str, Any],
    job: Job,
    pieces: Callable[[], Iterator[FinishedFits]],
    redo: Redo,
) -> list[str]:
    """Raise `AnotherRun`, or return notes on what could not be compared.

    Traced programs are compared by hash. External code has none, a new JAX changes them all, and
    those of format version 1 left out large arrays. Then stored simulations are done again.
    """
    if differences := _stated_differences(stored["stated"], current["stated"]):
        raise AnotherRun("; ".join(differences))
    comparable = stored["format_version"] > 1 and stored["platform"] == current["platform"]
    unknown = []
    for part, digest in current["programs"].items():
        if not comparable or None in (digest, stored["programs"][part]):
            unknown.append(part)
        elif digest.unordered != (old := Digest(*stored["programs"][part])).unordered:
            raise AnotherRun(f"{_CHANGED[part]} has changed")
        elif digest.exact != old.exact:
            unknown.append(part)
    if not unknown:
        return []

    # Without a hash one fit is compared, since it may take minutes.
    traced = current["programs"]["sampler"] is not None
    count = max(_COMPARED_FITS, job.fitter.schedule.batch) if traced else 1
    upgraded = _stated_differences(stored["platform"], current["platform"])
    changed = {part: _changed_values(stored, current, part) for part in unknown}
    try:
        unseeded = _compare_fits(pieces(), count, unknown, job, redo)
        # Values that a call itself changes, such as timers and buffers, say nothing.
        after = _closures(job)
        changed = {
            part: [
                path for path in paths if after[part].get(path) == current["closures"][part][path]
            ]
            for part, paths in changed.items()
        }
        if any(changed.values()) and not unseeded and not traced:
            _compare_fits(pieces(), _COMPARED_FITS, unknown, job, redo)
        if stored["format_version"] == 1 and "simulator" not in unseeded:
            _compare_unlabelled(pieces(), job, redo if traced else None)
    except AnotherRun as error:
        platform = upgraded if stored["format_version"] > 1 else []
        raise AnotherRun("; ".join([str(error), *platform])) from None
    return list(_notes(unseeded, changed))


def _changed_values(stored: dict[str, Any], current: dict[str, Any], part: str) -> list[str]:
    before, now = stored.get("closures", {}).get(part, {}), current["closures"][part]
    return [path for path, digest in now.items() if before.get(path, digest) != digest]


def _notes(unseeded: list[str], changed: dict[str, list[str]]) -> Iterator[str]:
    for part, paths in changed.items():
        other_values = f"closes over other values than before ({listed(paths, 3)})"
        if part in unseeded and paths:
            raise AnotherRun(f"the {part} {other_values}, and ignores its seed")
        if part in unseeded:
            yield f"The {part} ignores its seed, so it could not be compared with the checkpoint's."
        elif paths:
            yield f"The {part} {other_values}, but the stored fits that were redone came out alike."


def _compare_fits(
    pieces: Iterable[FinishedFits], count: int, parts: list[str], job: Job, redo: Redo
) -> list[str]:
    """Redo the first `count` stored fits, and return the parts that ignore their seeds."""
    batch = job.fitter.schedule.batch
    for piece in (piece for piece in pieces if len(piece.fitted)):
        chosen = piece.fitted[:count]
        # A batched sampler's draws depend on the whole batch.
        index = np.sort(piece.indices[np.isin(piece.indices // batch, chosen // batch)])
        before, again = _rows([piece], chosen), _rows(redo(index), chosen)
        if differing := [part for part in parts if not _agree(before[part], again[part])]:
            third = _rows(redo(index), chosen)
            if _agree(again[differing[0]], third[differing[0]]):
                raise _other_numbers(differing[0], chosen[0])
            return differing
        if (count := count - len(chosen)) <= 0:
            break
    return []


def _compare_unlabelled(pieces: Iterable[FinishedFits], job: Job, redo: Redo | None) -> None:
    """Look for a piece of another run among those of format version 1, which do not name theirs."""
    seen = np.zeros(0, int)
    for piece in pieces:
        if len(twice := np.intersect1d(seen, piece.indices)):
            raise AnotherRun(f"two of its pieces hold simulation {twice[0]}")
        seen = np.concatenate([seen, piece.indices])
        if redo is not None:
            _compare_fits([piece], 1, list(_CHANGED), job, redo)
        elif len(first := piece.simulated[:1]):
            before = _rows([piece], first)["simulator"]
            if not _agree(before, _rows([job.simulate(first)], first)["simulator"]):
                raise _other_numbers("simulator", first[0])


def _other_numbers(part: str, index: int) -> AnotherRun:
    return AnotherRun(f"{_CHANGED[part]} gives other numbers than the piece of simulation {index}")


def _rows(pieces: Iterable[FinishedFits], chosen: np.ndarray) -> dict[str, Rows]:
    rows: dict[str, Rows] = {"simulator": {}, "sampler": {}}
    fields = [("simulator", "truth"), ("simulator", "data"), ("sampler", "draws")]
    for piece, (part, field) in itertools.product(pieces, fields):
        index = piece.fitted if part == "sampler" else piece.simulated
        for row in np.flatnonzero(np.isin(index, chosen)).tolist():
            if part == "sampler":
                draws, log_weights = sample_at(piece.draws, piece.info, row)
                own = draws | named_leaves(log_weights, LOG_WEIGHTS)
            else:
                own = take_rows(getattr(piece, field), row)
            rows[part] |= {(index[row], field, name): leaf for name, leaf in own.items()}
    return rows


def _agree(first: Rows, second: Rows) -> bool:
    """Equal but for rounding, which is measured against a leaf's spread where it is near 0."""

    def close(old: np.ndarray, new: np.ndarray) -> bool:
        old, new = (np.asarray(x, complex if np.iscomplexobj(x) else float) for x in (old, new))
        finite = old[np.isfinite(old)]
        spread = finite.std() if finite.size else 0.0
        return np.allclose(old, new, rtol=1e-5, atol=1e-4 * spread, equal_nan=True)

    return first.keys() == second.keys() and all(
        leaf.shape == second[key].shape and close(leaf, second[key]) for key, leaf in first.items()
    )
