"""Deciding whether a checkpoint belongs to this run."""

from collections.abc import Collection
from typing import Any, NamedTuple

import jax
import numpy as np

from sbival.core.columns import named_leaves
from sbival.core.compile.programs import Digest
from sbival.core.environment import versions
from sbival.core.external import External
from sbival.core.formatting import listed
from sbival.core.inputs import seed_number
from sbival.core.types import UNRECORDED
from sbival.simulation import notes
from sbival.simulation.checkpoints.code_hashes import CLOCK, Hashes, hashes_of
from sbival.simulation.checkpoints.refits import SAMPLE, OtherNumbers, Pieces, Redo, Refitter
from sbival.simulation.job import Job

_PROOF_SECONDS = 10.0
"""After a change of settings, all stored fits are redone if that takes no longer than this."""
_WHAT = {
    "simulator": "the simulator (its model, its fixed data or the reject rule)",
    "sampler": "the sampler (its code, its settings or its model)",
}


class AnotherRun(ValueError):
    """The checkpoint was made by another call. The message says what differs."""

    way_on = ""


class Edited(AnotherRun):
    """The code differs, though no fit was seen to. Only the user knows whether that matters."""

    way_on = (
        " If the edit changes no fit, pass trust_checkpoint=True (--trust-checkpoint) once, to go "
        "on."
    )


class Unverifiable(AnotherRun):
    """The numbers differ, but they were compiled in another way, which could be the only cause."""

    way_on = (
        " An earlier release compiled it in another way, which is enough to send a Markov chain "
        "elsewhere. If nothing was edited, pass trust_checkpoint=True (--trust-checkpoint), to go "
        "on with all its fits."
    )


class Resumable(NamedTuple):
    """What the comparison could not settle, in words, and the parts that ignore their seeds."""

    notes: tuple[str, ...] = ()
    unseeded: Collection[str] = ()


def identity_of(job: Job, hashes: Hashes) -> dict[str, Any]:
    """What can be known of a run without doing it, as JSON values."""
    plan, (truth, data) = job.plan, job.source.shapes

    def described(leaves: dict[str, Any]) -> dict[str, str]:
        return {name: f"{leaf.dtype}{list(leaf.shape)}" for name, leaf in leaves.items()}

    checksum = job.source.checksum
    return {
        "stated": {
            "seed": seed_number(plan.words),
            "parameters": described(named_leaves(truth)),
            "data": described(named_leaves(data, "data")),
            "sampler": dict(job.sampler.settings),
            "reject rule": plan.reject is not None,
            **({} if checksum is None else {"the stored simulations' checksum": checksum}),
        },
        "programs": {
            "simulator": job.source.program and job.source.program.digest,
            "sampler": job.fitter.program and job.fitter.program.digest,
        },
        "precision": plan.context.values["default_matmul_precision"],
        "closures": {part: {path: t.digest for path, t in hashes[part].items()} for part in hashes},
        "platform": versions()
        | {
            "backend": jax.default_backend(),
            "threefry_partitionable": jax.threefry_partitionable.value,
        },
    }


def changing(job: Job, before: Hashes, stored: dict[str, Any]) -> dict[str, list[str]]:
    """The paths of values that the run itself changes, such as counters, timers and buffers."""
    now = hashes_of(job.plan)
    return {
        part: sorted(
            {path for path, old in before[part].items() if now[part].get(path, old) != old}
            | set(stored.get("changing", {}).get(part, ()))
        )
        for part in before
    }


def require_same_run(
    stored: dict[str, Any], job: Job, hashes: Hashes, pieces: Pieces, redo: Redo, *, trusted: bool
) -> Resumable:
    """Raise `AnotherRun` unless the stored fits are those of the job's present code.

    Traced programs are compared by hash. Where that settles nothing, the Python code and its
    values are compared, and stored simulations are redone. If edits are `trusted`, those decide.
    """
    current = identity_of(job, hashes)
    if differences := _stated_differences(stored["stated"], current["stated"]):
        raise AnotherRun("; ".join(differences))
    if job.sampler.chain and stored["stated"]["sampler"] == UNRECORDED:
        raise AnotherRun("the sampler was not run as a MarkovChain, and now is")
    unknown, edits = _compare_programs(stored, current, job)
    if not unknown:
        return Resumable()

    changed = _changes(stored, job, hashes, unknown)
    edits += [f"the {part}'s code has changed ({names})" for part, names in changed["code"].items()]
    if edits and not trusted:
        raise Edited("; ".join(edits))
    upgraded = _stated_differences(stored["platform"], current["platform"])
    caveats = stored["caveats"]
    lacks_code, is_recompiled = "no_code_hashes" in caveats, "other_compilation" in caveats
    compiled = {"simulator": job.source.has_compiled_part, "sampler": not job.sampler.is_external}
    # An edit that the hashes show is the likelier cause of other numbers, and is never forgiven.
    unverifiable = [part for part in unknown if is_recompiled and compiled[part] and not edits]
    refitter = Refitter(
        job,
        pieces,
        redo,
        unknown,
        data_may_differ=is_recompiled and job.source.has_compiled_part,
        forgiven=unverifiable if trusted else (),
    )
    try:
        # If nothing points to a change, one fit is compared, since it may take minutes.
        is_traced = current["programs"]["sampler"] is not None
        is_doubtful = bool(edits or upgraded or lacks_code or is_traced)
        redone = refitter.first(SAMPLE if is_doubtful else 1)
        # The refits have shown which values a call itself changes, and those are not edits.
        changed = _changes(stored, job, hashes, unknown)
        values = changed["hint"] | changed["setting"]
        if not trusted and (unseeded := {p: values[p] for p in values if p in redone.unseeded}):
            raise Edited(f"{'; '.join(_other_values(unseeded))}, and ignores its seed")
        if not trusted and changed["setting"]:
            # A setting may affect only a rare fit, so only redoing them all shows it harmless.
            if redone.unseeded or not (redone := refitter.all_within(_PROOF_SECONDS)).is_whole:
                raise Edited("; ".join(_other_values(changed["setting"])))
            values = {}
        elif values and not is_doubtful:
            redone = refitter.first(SAMPLE)
        if "unchecked_pieces" in caveats and "simulator" not in redone.unseeded:
            _compare_unlabelled(pieces, refitter, refit=is_traced)
    except OtherNumbers as other:
        what = f"{_WHAT[other.part]} gives other numbers than the piece of simulation {other.index}"
        refusal = Unverifiable if other.part in unverifiable else AnotherRun
        raise refusal("; ".join([what, *upgraded])) from None
    doubts = [*edits, *_other_values(values)]
    if lacks_code and (untraced := [p for p in unknown if current["programs"][p] is None]):
        doubts.append(f"it held no hash of the code of the {' or the '.join(untraced)}")
    worded = notes.of_resuming(doubts, redone.compared, redone.unseeded, refitter.unrepeated)
    return Resumable(tuple(worded), redone.unseeded)


def _stated_differences(stored: Any, current: Any, path: str = "") -> list[str]:
    """Each setting that differs, with both values. `UNRECORDED` matches any value."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return [
            difference
            for key in stored | current
            for difference in _stated_differences(
                stored.get(key, "absent"), current.get(key, "absent"), f"{path} {key}".strip()
            )
        ]
    return [] if stored in (current, UNRECORDED) else [f"{path} was {stored} and is now {current}"]


def _compare_programs(
    stored: dict[str, Any], current: dict[str, Any], job: Job
) -> tuple[list[str], list[str]]:
    """The parts whose hashes do not prove them unchanged, and a clause for each proven edit.

    External code has no hash, and a new JAX changes them all. A new sbival may change them too, so
    that they can then prove a part the same, but not that it was edited.
    """
    is_same_release = stored["platform"] == current["platform"]
    comparable = is_same_release or (
        stored["platform"] != UNRECORDED
        and stored["platform"] | {"sbival": None} == current["platform"] | {"sbival": None}
    )
    unknown, edits = [], []
    for part, digest in current["programs"].items():
        if not comparable or None in (digest, stored["programs"][part]):
            unknown.append(part)
            continue
        old = Digest(*stored["programs"][part])
        if digest != old or (part == "simulator" and isinstance(job.plan.reject, External)):
            unknown.append(part)
        if is_same_release and digest.unordered != old.unordered:
            edits.append(f"{_WHAT[part]} has changed")
    return unknown, edits


def _changes(
    stored: dict[str, Any], job: Job, hashes: Hashes, parts: list[str]
) -> dict[str, dict[str, str]]:
    """By their kind and then by part, the names of the hashes that differ from the stored ones.

    A path that only one side has is passed over, as the function or the dict that holds it differs.
    """
    found: dict[str, dict[str, str]] = {"code": {}, "setting": {}, "hint": {}}
    state = changing(job, hashes, stored)
    for part in parts:
        before, ignored = stored["closures"].get(part, {}), set(state[part])
        differing = [
            hashed
            for path, hashed in hashes[part].items()
            if hashed.digest not in (before.get(path, hashed.digest), CLOCK) and path not in ignored
        ]
        for kind, by_part in found.items():
            if names := dict.fromkeys(hashed.name for hashed in differing if hashed.kind == kind):
                by_part[part] = listed(names, 3)
    return found


def _other_values(changed: dict[str, str]) -> list[str]:
    return [f"the {part} uses other values ({names})" for part, names in changed.items()]


def _compare_unlabelled(pieces: Pieces, refitter: Refitter, *, refit: bool) -> None:
    """Look for a piece of another run among pieces that do not name their run."""
    seen = np.zeros(0, int)
    for piece in pieces():
        if len(twice := np.intersect1d(seen, piece.indices)):
            raise AnotherRun(f"two of its pieces hold simulation {twice[0]}")
        seen = np.concatenate([seen, np.setdiff1d(piece.indices, piece.unanswered)])
        if refit and len(piece.fitted):
            refitter.compare([(piece, piece.fitted[:1])])
        else:
            refitter.compare_simulated(piece)
