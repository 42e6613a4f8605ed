"""Bringing the header of an older file up to the present format. No other code knows the old ones.

Older files kept some facts only in sentences, so this is also the one place that reads those.
"""

import re
from typing import Any

from sbival.core.types import UNRECORDED

Header = dict[str, Any]
_ADVICE = re.compile(r"(?<=the chains need )(\d+)( or more\.) Raise max_thinning\.$")
_FAILURE_KINDS: dict[str | tuple[str, ...], str] = {
    "absurd simulated data": "absurd_data",
    "the simulated data have no finite density": "impossible_data",
    "NaN or infinity": "not_finite",
    "the fit has no draws": "no_draws",
    ("a weight is", "all weights are zero"): "bad_weights",
    ("the sampler reported failure", "sampling was stopped"): "gave_up",
    ("it was stopped after", "its process died", "it called sys.exit", "each Dask worker"): "lost",
    "it returned None": "raised",
}
"""The kind of a failure, by how its message begins."""
_CURES: dict[Any, Any] = {
    "NumPyro": {
        "funnel": "In NumPyro: model = numpyro.handlers.reparam(model, config=dict.fromkeys("
        "$sites, numpyro.infer.reparam.LocScaleReparam(0)))",
        "mean_field": "In NumPyro, that is AutoMultivariateNormal.",
        "switched_labels": "In NumPyro, init_strategy=init_to_median starts it there.",
        "stale_bounds": "Add any numpyro.deterministic site, which makes NumPyro replay the model.",
    },
    "PyMC": {
        "funnel": "In PyMC: z = pm.Normal('z', dims=...), and then $site = pm.Deterministic("
        "'$site', centre + $scale * z, dims=...). In Bambi: noncentered=True.",
    },
}


def migrated(kind: str, header: Header) -> Header:
    """The header of a "run", a "checkpoint" or a "piece", as this release would have written it."""
    version = header["format_version"]
    if kind == "run" and version < 2:
        return _with_facts(_with_failure_kinds(header))
    if kind == "piece" and version < 4:
        return {"checkpoint": None} | _with_failure_kinds(header)
    if kind == "checkpoint" and version < 4:
        return _manifest(header, version)
    return header


def _with_failure_kinds(header: Header) -> Header:
    def kind_of(stage: str, message: Any) -> str:
        if stage == "unfinished":
            return "unfinished"
        starts = (kind for start, kind in _FAILURE_KINDS.items() if str(message).startswith(start))
        # Any other message from the user's code is the text of an exception.
        return next(starts, "raised" if stage in ("sampler", "simulator") else "other")

    return header | {"failures": [[*row, kind_of(*row[1:3])] for row in header["failures"]]}


def _without_advice(notes: list[str]) -> tuple[list[str], int | None]:
    """The notes without the pilot's advice, and the thinning that it said the chains need."""
    needed = [int(match[1]) for note in notes if (match := _ADVICE.search(note))]
    return [_ADVICE.sub(r"\1\2", note) for note in notes], needed[0] if needed else None


def _with_facts(header: Header) -> Header:
    """A run of version 1 kept its facts among its settings."""
    settings = dict(header["settings"])
    if "sbival" not in str(settings.get("versions")):  # A user made the run, and chose these keys.
        return header | {"facts": {}}
    known = {**settings.get("sampler", {}), **settings.pop("structure", {})}
    library = known.get("library", "NumPyro" if "centred_sites" in known else None)
    notes, needed = _without_advice(header["notes"])
    facts = {
        "sampler": {
            "is_network": bool(known.get("network")),
            "is_variational": "guide" in known,
            "num_warmup": known.get("num_warmup"),
            "draws_per_chain": known.get("draws_per_chain"),
            "thinning": known.get("thinning"),
            "density_is_normalised": known.get("normalised"),
            "why_no_density": known.get("no_density"),
            "rejects_outside_prior": bool(known.get("rejects")),
            "centred_sites": known.get("centred_sites"),
            "deterministic_sites": known.get("deterministic_sites", []),
            "other_priors": known.get("other_priors"),
            "cures": _CURES.get(library, {}),
        },
        "is_replayable": "sampler" in settings,
        "has_data": known.get("has_data", True),
        "simulator_faults": known.get("simulator_faults", []),
        "faulty_sites": known.get("faulty_sites", []),
        "coordinates": settings.pop("coordinates", {}),
        "undrawn": [
            name
            for text in settings.pop("unchecked", ())
            for name in text.partition(", of which")[0].split(", ")
        ],
        "overdue": settings.get("overdue_fits", []),
        "thinning_needed": needed,
        "truth_checksum": settings.pop("truth_checksum", None),
    }
    return header | {"settings": settings, "notes": notes, "facts": facts}


def _manifest(header: Header, version: int) -> Header:
    """Before version 4, only floats and arrays were hashed, and programs rounded otherwise."""
    manifest: Header = {"closures": {}, "precision": "default"} | header
    manifest["notes"], manifest["thinning_needed"] = _without_advice(header["notes"])
    manifest["caveats"] = ["no_code_hashes", "other_compilation"]
    manifest.pop("compilation", None)
    if not header["stated"]["sampler"]:  # The options of a sampler inside a wrapper went unseen.
        manifest["stated"] = header["stated"] | {"sampler": UNRECORDED}
    if version == 1:  # Its hashes may leave out large arrays, and its pieces name no run.
        manifest |= {"programs": dict.fromkeys(header["programs"]), "platform": UNRECORDED}
        manifest["caveats"].append("unchecked_pieces")
    return manifest
