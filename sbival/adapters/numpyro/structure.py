"""What the remedies need to know of a model: its centred sites, and priors that differ."""

from typing import Any

import jax
import numpy as np
from numpyro.distributions import constraints

from sbival.adapters.numpyro.sites import Site, Trace, is_latent, layers
from sbival.core.facts import SamplerFacts
from sbival.core.findings import Cause

Priors = dict[str, Site]
"""Each latent site's distribution, "fn", and its "value" in the probe."""
_CURES: dict[Cause, str] = {
    "funnel": "In NumPyro: model = numpyro.handlers.reparam(model, config=dict.fromkeys($sites, "
    "numpyro.infer.reparam.LocScaleReparam(0)))",
    "mean_field": "In NumPyro, that is AutoMultivariateNormal.",
    "switched_labels": "In NumPyro, init_strategy=init_to_median starts it there.",
    "stale_bounds": "Add any numpyro.deterministic site to the model, which makes NumPyro replay "
    "it.",
}


def priors_of(trace: Trace) -> Priors:
    """Keep what is needed of the trace that `probe` returned."""
    latent = {name: site for name, site in trace.items() if is_latent(site)}
    return {name: {"fn": site["fn"], "value": site["value"]} for name, site in latent.items()}


def facts_of(fitted: Priors, simulated: Priors | None) -> SamplerFacts:
    """From the priors of the sampler's model and, if it is a NumPyro model, of the simulator."""
    other_priors = None
    if simulated is not None:
        differing = [] if fitted is simulated else _other_priors(fitted, simulated)
        # Models with other sites can differ in ways that no comparison by site shows.
        if differing or list(fitted) == list(simulated):
            other_priors = tuple(differing)
    centred = tuple(name for name, site in fitted.items() if has_location_and_scale(site))
    return SamplerFacts(centred_sites=centred, other_priors=other_priors, cures=_CURES)


def has_location_and_scale(site: Site) -> bool:
    """Whether `LocScaleReparam` takes this site."""
    *_, base = layers(site["fn"])
    support = getattr(site["fn"].support, "base_constraint", site["fn"].support)
    return support is constraints.real and {"loc", "scale"} <= set(base.arg_constraints)


def _other_priors(own: Priors, other: Priors) -> list[str]:
    """Compare site by site, for as long as both probes have the same values to condition on."""
    differing: list[str] = []
    for (name, site), (other_name, rival) in zip(own.items(), other.items(), strict=False):
        if name != other_name or np.shape(site["value"]) != np.shape(rival["value"]):
            break
        if not np.array_equal(site["value"], rival["value"]):  # The supports differ.
            return [*differing, name]
        if not _same_arguments(site["fn"], rival["fn"]):
            first, second = (np.sum(each["fn"].log_prob(site["value"])) for each in (site, rival))
            if not np.isclose(first, second, rtol=1e-4, atol=1e-4):
                differing.append(name)
    return differing


def _same_arguments(first: Any, second: Any) -> bool:
    """This settles the usual case without computing a density."""
    kinds = ([type(layer) for layer in layers(each)] for each in (first, second))
    leaves = jax.tree.leaves(first), jax.tree.leaves(second)
    return (
        next(kinds) == next(kinds)
        and len(leaves[0]) == len(leaves[1])
        and all(map(np.array_equal, *leaves))
    )
