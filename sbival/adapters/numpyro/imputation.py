"""Missing values that a latent site fills in, and that an observed site then gives a density.

The whole vector is simulated at the observed site, and its hidden entries are the latent's truth.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from sbival.adapters.numpyro.entries import counted
from sbival.adapters.numpyro.links import Link, find_links, marked
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.refusals import random_observation, refusal
from sbival.adapters.numpyro.sites import Trace, Values, depends_on, probe


def find_imputations(call: ModelCall, trace: Trace, flat: list[str]) -> dict[str, list[Link]]:
    """Link each of the `flat` latent sites that fills observed entries to those entries."""
    latents = {name: jnp.asarray(trace[name]["value"]) for name in call.sites.latent}
    shapes, found = call.sites.observed, {}

    def observe(varied: Values) -> Values:
        own = probe(handlers.substitute(call.with_arguments({}), data=latents | varied))
        return {name: jnp.broadcast_to(own[name]["value"], shapes[name]) for name in shapes}

    def fills(names: list[str], site: str | None = None) -> bool:
        def values(varied: Values, _: None) -> Any:
            return observe(varied) if site is None else observe(varied)[site]

        return bool(names) and depends_on(values, {name: latents[name] for name in names}, None)

    for name in filter(lambda name: fills([name]), flat if fills(flat) else ()):

        def observe_one(value: jax.Array, name: str = name) -> Values:
            return observe({name: value})

        links = find_links(observe_one, np.asarray(latents[name]), trace, {})
        if links is None or not all(link.is_plain for link in links):
            raise random_observation(next(site for site in shapes if fills([name], site)))
        if links:
            _require_one_density(name, links, trace, shapes)
            found[name] = links
    return found


def hidden_entries(imputations: dict[str, list[Link]], shapes: Values) -> Values:
    """For each observed site that has any, the entries that a latent site imputes."""
    links = [link for own in imputations.values() for link in own]
    return {
        name: marked(shapes[name], [link.entries for link in links if link.site == name])
        for name in dict.fromkeys(link.site for link in links)
    }


def _require_one_density(name: str, links: list[Link], trace: Trace, shapes: Values) -> None:
    has_own = np.ravel(counted(trace[name], np.shape(trace[name]["value"]))).astype(int)
    for link in links:
        at_site = np.ravel(counted(trace[link.site], shapes[link.site]))
        np.add.at(has_own, link.places, at_site[link.entries])
    if (has_own[np.concatenate([link.places for link in links])] != 1).any():
        raise refusal(
            name,
            f"imputes entries of {links[0].site!r}, but some of them get two densities, or none",
            f"Mask {name!r} wherever it imputes, and observe each of its entries once, unmasked",
        )
