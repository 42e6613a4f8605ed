"""Which entry of an array each observed entry is.

The array is an argument, or a latent site that imputes missing values. It is filled with the binary
digits of its own indices, one digit for each run, and the observed values spell out those indices.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from sbival.adapters.numpyro.entries import is_binary
from sbival.adapters.numpyro.sites import Trace, Values
from sbival.core.compile.programs import freshly_compiled

_TRIALS = 4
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
        """Whether the site observes the array's own values."""
        return self.scale == "plain" and not self.offset.any() and bool((self.slope == 1).all())

    def where(self, kept: np.ndarray) -> "Link":
        """Only those entries at which `kept`, of the site's shape, is true."""
        chosen = np.ravel(kept)[self.entries]
        parts = ("entries", "places", "offset", "slope")
        return self._replace(**{name: getattr(self, name)[chosen] for name in parts})


def marked(size: tuple[int, ...], indices: list[np.ndarray]) -> np.ndarray:
    """An array of this shape that is true at all these flat indices."""
    flags = np.zeros(math.prod(size), bool)
    for each in indices:
        flags[each] = True
    return flags.reshape(size)


def rebuilt(array: Any, links: list[Link], values: Values) -> Array:
    """The array with the entries that give the linked sites these values."""
    flat = jnp.asarray(array).ravel()
    for link in links:
        own = jnp.asarray(values[link.site]).ravel()[link.entries]
        if not link.is_plain:
            own = _SCALES[link.scale][1]((own - link.offset) / link.slope)
            own = own if jnp.issubdtype(flat.dtype, jnp.floating) else own.round()
        flat = flat.at[link.places].set(own.astype(flat.dtype))
    return flat.reshape(np.shape(array))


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
            np.arange(3)[:, None].repeat(size, 1),
            random.integers(0, 2, (_TRIALS, size)),
            random.integers(1, 10, (_TRIALS, size)),
            digits,
        ]
    ).astype(array.dtype)
    if array.dtype.kind == "f":
        fillings[:, np.isnan(array).ravel()] = np.nan
    seen = freshly_compiled(jax.vmap(observe))(fillings.reshape(-1, *array.shape))
    links = []
    for name, values in seen.items():
        values = values.reshape(len(fillings), -1).astype(float)
        same = (values == values[0]) | np.isnan(values) & np.isnan(values[0])
        entries = np.flatnonzero(~same.all(0) & ~np.ravel(ignored.get(name, False)))
        if not len(entries):
            continue
        values = values[:, entries]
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
    first, start = (0, 3) if binary else (1, 3 + _TRIALS)
    trials = slice(start, start + _TRIALS)
    for name, (scale, _) in _SCALES.items():
        slope = (values[first + 1] - values[first]) / (scale(first + 1) - scale(first))
        offset = values[first] - slope * scale(first)
        expected = offset + slope * scale(given[trials])
        if slope.all() and (abs(values[trials] - expected) <= 1e-2 * abs(slope)).all():
            return name, offset, slope
    return None
