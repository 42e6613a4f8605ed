"""A sample site entry by entry: which entries count, their densities, and values to try."""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Bool, Float
from numpyro.distributions import constraints

from sbival.adapters.numpyro import compat
from sbival.adapters.numpyro.sites import Site, is_improper, layers, masks_of

_WRAPPERS = (dist.ExpandedDistribution, dist.MaskedDistribution, dist.Independent)


def unwrapped(distribution: Any) -> Any:
    """The distribution of one entry or event, without its plates, masks and `to_event`."""
    return next(layer for layer in layers(distribution) if not isinstance(layer, _WRAPPERS))


def counted(site: Site, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    """Which entries have a density: those that are neither masked nor improper."""
    kept = jnp.full(shape, not is_improper(site))
    for mask in masks_of(site):
        kept &= mask.astype(bool)
    return kept


def entry_densities(site: Site, value: Array) -> Float[Array, "..."]:
    """The log density of each entry's event. Infinity marks an entry that does not count."""
    own = unwrapped(site["fn"])
    terms = own.log_prob(value)
    terms = terms.reshape(terms.shape + (1,) * own.event_dim)
    return jnp.where(counted(site, value.shape), terms, jnp.inf)


def this_step(site: Site, whole: Any) -> Array:
    """The part of a site's array that belongs to the running step of a `scan`, or all of it."""
    whole = jnp.asarray(whole)
    if (step := compat.scan_step(site)) is None:
        return whole
    # scan itself would decide by the number of axes whether to index the value, and the extra
    # axes of an enumerated site mislead it.
    part = whole[step]
    return part.reshape((1,) * (len(site["fn"].shape()) - part.ndim) + part.shape)


def support_of(site: Site) -> Any:
    """The constraint on one entry or event."""
    support = site["fn"].support
    while support.event_dim and type(support) is constraints.independent:
        support = support.base_constraint
    return support


def is_binary(site: Site) -> bool:
    """Whether the site takes only 0 and 1."""
    return isinstance(support_of(site), type(constraints.boolean))


def whole_bounds(site: Site) -> tuple[Any, Any]:
    """The least and the greatest value of a discrete site. The second may be None."""
    support = support_of(site)
    if is_binary(site):
        return 0, 1
    return getattr(support, "lower_bound", 0), getattr(support, "upper_bound", None)


def trial_values(site: Site, shape: tuple[int, ...], reach: float) -> Array:
    """Seven values [7, ...]: low, high, mixed twice, far above, far below and far on both sides.

    The far ones are about `reach` from 0, where the support allows that.
    """
    random = np.random.default_rng(zlib.crc32(site["name"].encode()))

    def pattern(shape: tuple[int, ...], far: float) -> np.ndarray:
        signs = np.ones((7, *shape))
        signs[[0, 5]], signs[[2, 3, 6]] = -1, random.choice([-1, 1], (3, *shape))
        sizes = random.uniform(0.4, 1, signs.shape)
        sizes[4:] *= far
        return signs * sizes

    support = support_of(site)
    if support.is_discrete:
        least, most = whole_bounds(site)
        values = np.asarray(least) + np.ceil(3 * pattern(shape, reach / 3)).clip(0).astype(int)
        # A computed bound, such as a binomial's count, may itself follow the data.
        fixed = isinstance(most, int | np.integer | np.ndarray)
        return jnp.asarray(np.minimum(values, most) if fixed else values)
    if isinstance(support, type(constraints.real)):
        return jnp.asarray(pattern(shape, reach), float)
    try:
        transform = dist.biject_to(support)
    except NotImplementedError:
        return jnp.broadcast_to(jnp.asarray(site["value"], float), (7, *shape))
    free = pattern(transform.inverse_shape(shape), float(np.log(reach)))
    return jax.vmap(transform)(jnp.asarray(free, float))
