"""Deciding whether a checkpoint belongs to this run."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from sbival.core.columns import checksum, named_leaves
from sbival.core.compile.programs import Digest
from sbival.core.environment import versions
from sbival.core.external import External
from sbival.core.formatting import listed
from sbival.core.inputs import seed_number
from sbival.simulation.checkpoints.redoing import (
    SAMPLE,
    OtherNumbers,
    Pieces,
    Redo,
    Redoing,
    Redone,
)
from sbival.simulation.checkpoints.traits import CLOCK, Traits, traits_of
from sbival.simulation.fitting.samplers import sampler_settings
from sbival.simulation.job import Job
from sbival.simulation.pieces import raised
from sbival.simulation.sources.stored import StoredSimulations

_FIRST_WITH_CODE = 4
"""The first format version that holds hashes of Python code."""
_PROOF_SECONDS = 10.0
"""After a change of settings, all stored fits are redone if that takes no longer than this."""
_WHAT = {
    "simulator": "the simulator (its model, its fixed data or the reject rule)",
    "sampler": "the sampler (its code, its settings or its model)",
}


class AnotherRun(ValueError):
    """The checkpoint was made by another call. The message says what differs."""


class Edited(AnotherRun):
    """The code differs, though no fit was seen to. Only the user knows whether that matters."""


class Resumable(NamedTuple):
    """What the comparison could not settle, in words, and the parts that ignore their seeds."""

    notes: tuple[str, ...] = ()
    unseeded: Collection[str] = ()


def identity_of(job: Job, traits: Traits) -> dict[str, Any]:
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
        "precision": plan.context.values["default_matmul_precision"],
        "closures": {part: {path: t.digest for path, t in traits[part].items()} for part in traits},
        "platform": versions()
        | {
            "backend": jax.default_backend(),
            "threefry_partitionable": jax.threefry_partitionable.value,
        },
    }


def changing(job: Job, before: Traits, stored: dict[str, Any]) -> dict[str, list[str]]:
    """The paths of values that the run itself changes, such as counters, timers and buffers."""
    now = traits_of(job.plan)
    return {
        part: sorted(
            {path for path, old in before[part].items() if now[part].get(path, old) != old}
            | set(stored.get("changing", {}).get(part, ()))
        )
        for part in before
    }


def require_same_run(
    stored: dict[str, Any], job: Job, traits: Traits, pieces: Pieces, redo: Redo, *, trusted: bool
) -> Resumable:
    """Raise `AnotherRun` unless the stored fits are those of the job's present code.

    Traced programs are compared by hash. Where that settles nothing, the Python code and its
    values are compared, and stored simulations are redone. If edits are `trusted`, those decide.
    """
    current = identity_of(job, traits)
    if differences := _stated_differences(stored["stated"], current["stated"]):
        raise AnotherRun("; ".join(differences))
    unknown, edits = _compare_programs(stored, current, job)
    if not unknown:
        return Resumable()

    changed = _changes(stored, job, traits, unknown)
    edits += [f"the {part}'s code has changed ({own})" for part, own in changed["code"].items()]
    if edits and not trusted:
        raise Edited("; ".join(edits))
    upgraded = _stated_differences(stored["platform"], current["platform"])
    lacks_code = stored["format_version"] < _FIRST_WITH_CODE
    redoing = Redoing(job, pieces, redo, unknown)
    try:
        # If nothing points to a change, one fit is compared, since it may take minutes.
        is_traced = current["programs"]["sampler"] is not None
        is_doubtful = bool(edits or upgraded or lacks_code or is_traced)
        redone = redoing.first(SAMPLE if is_doubtful else 1)
        # Only now has it shown which values a call changes.
        changed = _changes(stored, job, traits, unknown)
        values = changed["hint"] | changed["setting"]
        if not trusted and (unseeded := {p: values[p] for p in values if p in redone.unseeded}):
            raise Edited(f"{'; '.join(_other_values(unseeded))}, and ignores its seed")
        if not trusted and changed["setting"]:
            # A setting may bite in one fit of a hundred, so only redoing them all can clear it.
            if redone.unseeded or not (redone := redoing.all_within(_PROOF_SECONDS)).is_whole:
                raise Edited("; ".join(_other_values(changed["setting"])))
            values = {}
        elif values and not is_doubtful:
            redone = redoing.first(SAMPLE)
        if stored["format_version"] == 1 and "simulator" not in redone.unseeded:
            _compare_unlabelled(pieces, redoing, refit=is_traced)
    except OtherNumbers as other:
        what = f"{_WHAT[other.part]} gives other numbers than the piece of simulation {other.index}"
        raise AnotherRun("; ".join([what, *upgraded * (stored["format_version"] > 1)])) from None
    doubts = [*edits, *_other_values(values)]
    if lacks_code and (untraced := [p for p in unknown if current["programs"][p] is None]):
        doubts.append(f"it held no hash of the code of the {' or the '.join(untraced)}")
    return Resumable(tuple(_notes(doubts, redone)), redone.unseeded)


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


def _compare_programs(
    stored: dict[str, Any], current: dict[str, Any], job: Job
) -> tuple[list[str], list[str]]:
    """The parts that their hashes do not prove the same, and a clause for each that they disprove.

    External code has no hash, a new JAX changes them all, and format version 1 left out arrays.
    """
    comparable = stored["format_version"] > 1 and stored["platform"] == current["platform"]
    unknown, edits = [], []
    for part, digest in current["programs"].items():
        if not comparable or None in (digest, stored["programs"][part]):
            unknown.append(part)
            continue
        old = Digest(*stored["programs"][part])
        if digest != old or (part == "simulator" and isinstance(job.plan.reject, External)):
            unknown.append(part)
        if digest.unordered != old.unordered:
            edits.append(f"{_WHAT[part]} has changed")
    return unknown, edits


def _changes(
    stored: dict[str, Any], job: Job, traits: Traits, parts: list[str]
) -> dict[str, dict[str, str]]:
    """By their kind and then by part, the names of the traits that differ from the stored ones.

    A path that only one side has is passed over, as the function or the dict that holds it differs.
    """
    found: dict[str, dict[str, str]] = {"code": {}, "setting": {}, "hint": {}}
    state = changing(job, traits, stored)
    for part in parts:
        before, ignored = stored.get("closures", {}).get(part, {}), set(state[part])
        differing = [
            trait
            for path, trait in traits[part].items()
            if trait.digest not in (before.get(path, trait.digest), CLOCK) and path not in ignored
        ]
        for kind, by_part in found.items():
            if names := dict.fromkeys(trait.name for trait in differing if trait.kind == kind):
                by_part[part] = listed(names, 3)
    return found


def _other_values(changed: dict[str, str]) -> list[str]:
    return [f"the {part} uses other values ({names})" for part, names in changed.items()]


def _compare_unlabelled(pieces: Pieces, redoing: Redoing, *, refit: bool) -> None:
    """Look for a piece of another run among those of format version 1, which do not name theirs."""
    seen = np.zeros(0, int)
    for piece in pieces():
        if len(twice := np.intersect1d(seen, piece.indices)):
            raise AnotherRun(f"two of its pieces hold simulation {twice[0]}")
        seen = np.concatenate([seen, np.setdiff1d(piece.indices, raised(piece))])
        if refit and len(piece.fitted):
            redoing.compare([(piece, piece.fitted[:1])])
        else:
            redoing.compare_simulated(piece)


def _notes(doubts: list[str], redone: Redone) -> Iterator[str]:
    if doubts:
        yield (
            f"The checkpoint was resumed although {', and '.join(doubts)}. The {redone.compared:,} "
            "stored simulations that were redone showed no change."
        )
    for part in sorted(redone.unseeded):
        yield f"The {part} ignores its seed, so the checkpoint's numbers could not be repeated."
