"""Which entry of an array each observed entry is, so that the array can be rebuilt from data.

The array may be an argument, as `y` is in `obs=log(y[1:])`. Or it may be a latent site that imputes
missing values, as in `obs=y.at[gaps].set(guesses)`: then the whole vector is simulated, and its
entries at the gaps are the truth of `guesses`. The array is filled with the binary digits of its
indices, one digit for each run of the model, and the observed values spell out those indices.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int
from numpyro import handlers

from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.refusals import random_observation, refusal
from sbival.adapters.numpyro.sites import Trace, Values, depends_on, has_density, is_binary, probe
from sbival.core.compile.programs import freshly_compiled

_CONSTANTS = 3
"""Fillings with all 0, all 1 and all 2 give the offset and the slope, also on a log scale."""
_TRIALS = 4
"""Random fillings that must confirm them. Each makes it less likely that another form slips by."""
_MISFIT = 1e-2
"""The error allowed in those, as a share of the slope. It leaves room for float32's rounding."""
_SCALES: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "plain": (lambda x: x, lambda x: x),
    "log": (np.log, jnp.exp),
    "log1p": (np.log1p, jnp.expm1),
}


class Link(NamedTuple):
    """A site's flat `entries` are `offset + slope * scale(array)` at the array's flat `places`."""

    site: str
    entries: Int[np.ndarray, " n"]
    places: Int[np.ndarray, " n"]
    scale: str
    offset: np.ndarray
    slope: np.ndarray

    @property
    def is_plain(self) -> bool:
        """Whether the site observes the array's values untransformed."""
        return self.scale == "plain" and not self.offset.any() and bool((self.slope == 1).all())

    def where(self, kept: np.ndarray) -> "Link":
        """Only those entries at which `kept`, of the site's shape, is true."""
        chosen = np.ravel(kept)[self.entries]
        parts = ("entries", "places", "offset", "slope")
        return self._replace(**{name: getattr(self, name)[chosen] for name in parts})


def marked(shape: tuple[int, ...], indices: list[np.ndarray]) -> np.ndarray:
    """An array of this shape that is true at all these flat indices."""
    flags = np.zeros(math.prod(shape), bool)
    for chosen in indices:
        flags[chosen] = True
    return flags.reshape(shape)


def rebuilt(array: Any, links: list[Link], values: Values) -> Array:
    """The array with its linked entries set so that the sites observe these values."""
    flat = jnp.asarray(array).ravel()
    for link in links:
        entries = jnp.asarray(values[link.site]).ravel()[link.entries]
        if not link.is_plain:
            entries = _SCALES[link.scale][1]((entries - link.offset) / link.slope)
            entries = entries if jnp.issubdtype(flat.dtype, jnp.floating) else entries.round()
        flat = flat.at[link.places].set(entries.astype(flat.dtype))
    return flat.reshape(np.shape(array))


def observations(call: ModelCall, model: Callable[[], Any], latents: Values) -> Values:
    """What each site observes when this variant of the model runs with these latent values."""
    trace = probe(handlers.substitute(model, data=latents))
    return {n: jnp.broadcast_to(trace[n]["value"], s) for n, s in call.sites.observed.items()}


def find_links(
    observe: Callable[[Array], Values], array: np.ndarray, trace: Trace, ignored: Values
) -> list[Link] | None:
    """The links to each site that `observe(array)` returns, or None if one has no known form.

    NaN in the array stays where it is, and so do the site entries that are true in `ignored`.
    """
    random, size = np.random.default_rng(0), array.size
    num_digits = max(1, math.ceil(math.log2(size)))
    digits = np.arange(size) >> np.arange(num_digits)[:, None] & 1
    fillings = np.concatenate(
        [
            np.arange(_CONSTANTS)[:, None].repeat(size, 1),
            random.integers(0, 2, (_TRIALS, size)),
            random.integers(1, 10, (_TRIALS, size)),
            digits,
        ]
    ).astype(array.dtype)
    if array.dtype.kind == "f":
        fillings[:, np.isnan(array).ravel()] = np.nan
    observed = freshly_compiled(jax.vmap(observe))(fillings.reshape(-1, *array.shape))
    links = []
    for name, values in observed.items():
        values = values.reshape(len(fillings), -1).astype(float)
        same = (values == values[0]) | np.isnan(values) & np.isnan(values[0])
        entries = np.flatnonzero(~same.all(0) & ~np.ravel(ignored.get(name, False)))
        if not len(entries):
            continue
        values = values[:, entries]
        # A digit is 1 where the entry has the value that the filling of all ones gave it.
        places = (values[-num_digits:] == values[1]).T @ (1 << np.arange(num_digits))
        binary = is_binary(trace[name]) or array.dtype == bool
        given = fillings[:, places.clip(max=size - 1)].astype(float)
        if (form := _form(values, given, binary)) is None:
            return None
        links.append(Link(name, entries, places, *form))
    return links


@np.errstate(all="ignore")
def _form(values: np.ndarray, given: np.ndarray, binary: bool) -> tuple[str, Any, Any] | None:
    """The scale, offset and slope that constant fillings suggest and random ones confirm."""
    first, start = (0, _CONSTANTS) if binary else (1, _CONSTANTS + _TRIALS)
    trials = slice(start, start + _TRIALS)
    for name, (scale, _) in _SCALES.items():
        slope = (values[first + 1] - values[first]) / (scale(first + 1) - scale(first))
        offset = values[first] - slope * scale(first)
        expected = offset + slope * scale(given[trials])
        if slope.all() and (abs(values[trials] - expected) <= _MISFIT * abs(slope)).all():
            return name, offset, slope
    return None


def find_imputations(call: ModelCall, trace: Trace, flat: list[str]) -> dict[str, list[Link]]:
    """Link each of the `flat` latent sites that fills observed entries to those entries."""
    latents = {name: jnp.asarray(trace[name]["value"]) for name in call.sites.latent}
    observed, imputations = list(call.sites.observed), {}

    def observe(varied: Values) -> Values:
        return observations(call, call.with_arguments({}), latents | varied)

    def fills(names: list[str], sites: list[str]) -> bool:
        varied = {name: latents[name] for name in names}
        return depends_on(lambda values, _: list(map(observe(values).get, sites)), varied, None)

    # One trace for all flat sites together settles the usual case, in which none imputes.
    for name in flat if flat and fills(flat, observed) else ():
        if not fills([name], observed):
            continue

        def observe_one(value: jax.Array, name: str = name) -> Values:
            return observe({name: value})

        links = find_links(observe_one, np.asarray(latents[name]), trace, {})
        if links is None or not all(link.is_plain for link in links):
            raise random_observation(next(site for site in observed if fills([name], [site])))
        if links:
            _require_one_density(name, links, trace, call.sites.observed)
            imputations[name] = links
    return imputations


def hidden_entries(imputations: dict[str, list[Link]], shapes: Values) -> Values:
    """For each observed site that has any, the entries that a latent site imputes."""
    links = [link for site_links in imputations.values() for link in site_links]
    return {
        name: marked(shapes[name], [link.entries for link in links if link.site == name])
        for name in dict.fromkeys(link.site for link in links)
    }


def _require_one_density(name: str, links: list[Link], trace: Trace, shapes: Values) -> None:
    num_densities = np.ravel(has_density(trace[name], np.shape(trace[name]["value"]))).astype(int)
    for link in links:
        at_site = np.ravel(has_density(trace[link.site], shapes[link.site]))
        np.add.at(num_densities, link.places, at_site[link.entries])
    if (num_densities[np.concatenate([link.places for link in links])] != 1).any():
        raise refusal(
            name,
            f"imputes entries of {links[0].site!r}, but some of them get two densities, or none",
            f"Mask {name!r} wherever it imputes, and observe each of its entries once, unmasked",
        )
