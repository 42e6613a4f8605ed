"""TEMPORARY: the facts from untyped settings. It becomes the migration of saved runs, version 1."""

from collections.abc import Mapping
from typing import Any

from sbival.core.facts import RunFacts, SamplerFacts


def facts_from_settings(settings: Mapping[str, Any]) -> RunFacts:
    """The facts that version 1 kept among a run's settings."""
    known = {**settings.get("sampler", {}), **settings.get("structure", {})}

    def names(key: str) -> tuple[str, ...] | None:
        return tuple(known[key]) if key in known else None

    return RunFacts(
        sampler=SamplerFacts(
            is_network=bool(known.get("network")),
            is_variational="guide" in known,
            num_warmup=known.get("num_warmup"),
            thinning=known.get("thinning"),
            density_is_normalised=known.get("normalised"),
            why_no_density=known.get("no_density"),
            rejects_outside_prior=bool(known.get("rejects")),
            centred_sites=names("centred_sites"),
            deterministic_sites=names("deterministic_sites") or (),
            other_priors=names("other_priors"),
            cures=_CURES.get(known.get("library", "NumPyro"), {})
            if "library" in known or "centred_sites" in known
            else {},
        ),
        has_data=known.get("has_data", True),
        simulator_faults=names("simulator_faults") or (),
        faulty_sites=names("faulty_sites") or (),
        coordinates=settings.get("coordinates", {}),
        undrawn=tuple(text.partition(", of which")[0] for text in settings.get("unchecked", ())),
        overdue=tuple(settings.get("overdue_fits", ())),
        truth_checksum=settings.get("truth_checksum"),
    )


_CURES: dict[str, Any] = {
    "NumPyro": {
        "funnel": "In NumPyro: model = numpyro.handlers.reparam(model, config=dict.fromkeys("
        "$sites, numpyro.infer.reparam.LocScaleReparam(0)))",
        "mean_field": "In NumPyro, that is AutoMultivariateNormal.",
        "switched_labels": "In NumPyro, init_strategy=init_to_median starts it there.",
    },
    "PyMC": {
        "funnel": "In PyMC: z = pm.Normal('z', dims=...), and then $site = pm.Deterministic("
        "'$site', centre + $scale * z, dims=...). In Bambi: noncentered=True.",
    },
}
