"""Deciding whether a checkpoint belongs to this run."""

from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from sbival.columns import named_leaves
from sbival.environment import versions
from sbival.inputs import seed_number
from sbival.simulation.job import Job
from sbival.simulation.samplers import sampler_settings
from sbival.types import Piece

_COMPARED_FITS = 8


def identity_of(job: Job) -> dict[str, Any]:
    """What can be known of a run without doing it, as JSON values."""
    plan, (truth, data) = job.plan, job.source.shapes

    def described(leaves: dict[str, Any]) -> dict[str, str]:
        return {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in leaves.items()}

    return {
        "stated": {
            "seed": seed_number(plan.words),
            "parameters": described(named_leaves(truth)),
            "data": described(named_leaves(data, "data")),
            "sampler": sampler_settings(plan.sampler),
            "reject rule": plan.reject is not None,
        },
        "programs": {
            "simulator": job.source.program and job.source.program.digest,
            "sampler": job.fitter.program and job.fitter.program.digest,
        },
        "platform": versions() | {"backend": jax.default_backend()},
    }


def stated_differences(stored: Any, current: Any, path: str = "") -> list[str]:
    """Each setting that differs, with both values."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return [
            difference
            for key in stored | current
            for difference in stated_differences(
                stored.get(key, "absent"), current.get(key, "absent"), f"{path} {key}".strip()
            )
        ]
    return [] if stored == current else [f"{path} was {stored} and is now {current}"]


_CHANGED = {
    "simulator": "the simulator (its model, its fixed data or the reject rule)",
    "sampler": "the sampler (its code, its settings or its model)",
}


def compare_runs(
    stored: dict[str, Any],
    current: dict[str, Any],
    old: Callable[[], Piece | None],
    redo: Callable[[np.ndarray], Iterable[Piece]],
    batch: int,
) -> tuple[list[str], list[str]]:
    """What differs between a checkpoint and this call, and notes on what could not be compared.

    Traced programs are compared by hash. External code has none, and a new JAX changes them all;
    then some stored simulations, from `old`, are done again.
    """
    differences = stated_differences(stored["stated"], current["stated"])
    unknown = []
    for part, digest in current["programs"].items():
        if stored["platform"] != current["platform"] or None in (digest, stored["programs"][part]):
            unknown.append(part)
        elif digest != stored["programs"][part] and not differences:
            differences.append(f"{_CHANGED[part]} has changed")
    if differences or not unknown or (piece := old()) is None:
        return differences, []

    count = 1 if current["programs"]["sampler"] is None else _COMPARED_FITS
    chosen = piece.fitted[:count]
    # A batched sampler's draws depend on the whole batch.
    index = piece.indices[np.isin(piece.indices // batch, chosen // batch)]
    before, again = _rows([piece], chosen), _rows(redo(index), chosen)
    for part in unknown:
        if _agree(before[part], again[part]):
            continue
        if not _agree(again[part], _rows(redo(index), chosen)[part]):
            return [], [
                f"The {part} ignores its seed, so it could not be compared with the checkpoint's."
            ]
        moved = stated_differences(stored["platform"], current["platform"])
        return [f"{_CHANGED[part]} gives other numbers for simulation {chosen[0]}", *moved], []
    return [], []


def _rows(pieces: Iterable[Piece], chosen: np.ndarray) -> dict[str, dict[tuple, np.ndarray]]:
    rows: dict[str, dict[tuple, np.ndarray]] = {"simulator": {}, "sampler": {}}
    for piece in pieces:
        for part, index, field in (
            ("simulator", piece.simulated, "truth"),
            ("simulator", piece.simulated, "data"),
            ("sampler", piece.fitted, "draws"),
        ):
            for row in np.flatnonzero(np.isin(index, chosen)):
                leaves = getattr(piece, field).items()
                rows[part] |= {(index[row], field, name): leaf[row] for name, leaf in leaves}
    return rows


def _agree(first: dict[tuple, np.ndarray], second: dict[tuple, np.ndarray]) -> bool:
    return first.keys() == second.keys() and all(
        leaf.shape == second[key].shape
        and np.allclose(leaf, second[key], rtol=1e-5, atol=0, equal_nan=True)
        for key, leaf in first.items()
    )
