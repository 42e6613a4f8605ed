"""Whether a distribution's `sample` follows its own `log_prob`."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers

from sbival.adapters.numpyro.compat import is_scanned
from sbival.adapters.numpyro.entries import unwrapped
from sbival.adapters.numpyro.sites import (
    Model,
    Site,
    Trace,
    is_improper,
    is_latent,
    value_in_support,
)
from sbival.core.compile.programs import freshly_compiled
from sbival.stats import agreement

_TRUSTED = tuple(
    f"numpyro.distributions.{name}"
    for name in ("conjugate", "continuous", "discrete", "mixtures", "truncated")
)
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 20_000, 1000, 10**6
_STRAYS = 0.01


def disagreements(model: Model, trace: Trace) -> Iterator[tuple[str, str]]:
    """Each site whose distribution fails, with a sentence. NumPyro's usual ones are not tested."""
    names = [n for n, site in trace.items() if site["type"] == "sample" and _is_doubtful(site)]
    if not names:
        return
    first, second = (_distributions(model, names, shift) for shift in (0.0, 0.5))
    for name in names:
        with numpyro.validation_enabled(False):
            fault = _fault(first[name], second[name]) if name in first else None
        if fault:
            kind = type(first[name]).__name__
            yield name, f"The distribution at the site {name!r}, {kind}, {fault}."


def with_parents(model: Model, trace: Trace, names: list[str]) -> list[str]:
    """These sites, and the latent ones that their distributions may depend on."""
    latent = [name for name, site in trace.items() if is_latent(site)]
    # Only the first step of a scan is seen, so later steps could depend on any site.
    if not names or any(is_scanned(trace[name]) for name in names):
        return latent if names else []
    usual = jax.tree.leaves(_distributions(model, names, 0.5))

    def matters(parent: str) -> bool:
        moved = jax.tree.leaves(_distributions(model, names, 0.5, moved=parent))
        return trace[parent]["fn"].support.is_discrete or not all(map(np.array_equal, usual, moved))

    return [*names, *filter(matters, latent)]


def _is_doubtful(site: Site) -> bool:
    def kinds(node: Any) -> Iterator[type]:
        if isinstance(node, dist.Distribution):
            yield type(node)
            # A built-in distribution may wrap the user's, as a mixture does.
            if not isinstance(node, dist.TransformedDistribution):
                node = list(vars(node).values())
        for part in node if isinstance(node, list | tuple) else ():
            yield from kinds(part)

    plain = (dist.ExpandedDistribution, dist.Independent, dist.MaskedDistribution, dist.Delta)
    return not is_improper(site) and any(
        kind not in plain and kind.__module__ not in _TRUSTED for kind in kinds(site["fn"])
    )


class _Enough(Exception):
    """All the wanted sites have been seen."""


def _distributions(
    model: Model, names: list[str], shift: float, moved: str | None = None
) -> dict[str, Any]:
    """Each site's distribution at fixed latent values; in a `scan`, that of the first step.

    The site that is `moved` gets another value than it would have.
    """
    found: dict[str, Any] = {}

    def watch(site: Site) -> Any:
        if site["type"] == "sample" and site["name"] in names:
            found.setdefault(site["name"], unwrapped(site["fn"]))
        if len(found) == len(names):
            raise _Enough
        return value_in_support(site, shift + (site["name"] == moved)) if is_latent(site) else None

    with contextlib.suppress(_Enough), jax.disable_jit(), numpyro.validation_enabled(False):
        handlers.substitute(handlers.seed(model, 0), substitute_fn=watch)()
    return {
        name: own
        for name, own in found.items()
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(own))
    }


def _fault(own: Any, other: Any) -> str | None:
    size = max(1, math.prod(own.shape()))
    count = int(np.clip(_MOST_NUMBERS // size, _FEWEST_DRAWS, _MOST_DRAWS))

    def terms() -> tuple[Array, list[Array], Array]:
        keys = jax.random.split(jax.random.key(0), 3)
        draws, others = (
            jax.vmap(each.sample)(jax.random.split(key, count))
            for each, key in zip((own, other), keys, strict=False)
        )
        ours, theirs = _log_density(own), _log_density(other)
        balance = agreement.balance(draws, others, ours, theirs)
        return ~(ours(draws) > -jnp.inf), _drifts(own, draws, keys[2]), balance

    try:
        strays, drifts, balance = freshly_compiled(terms)()
    except NotImplementedError:  # It has no sample method, and none is needed.
        return None
    if strays.mean() > _STRAYS:
        return f"draws values at which its own log_prob is not finite ({strays.mean():.0%} of them)"
    if any(map(agreement.is_off, drifts)):
        return "has a sample method that does not follow its log_prob"
    if agreement.is_off(balance):
        return (
            "has a log_prob that does not change with its parameters as its draws do: it has "
            "another shape, or lacks a normalising term"
        )
    return None


def _log_density(own: Any) -> Callable[[Array], Array]:
    return jax.vmap(lambda value: jnp.where(own.support(value), own.log_prob(value), -jnp.inf))


def _drifts(own: Any, draws: Array, key: PRNGKeyArray) -> list[Float[Array, "..."]]:
    """The test of the shape, on the scale on which a sampler sees the distribution."""
    density = _log_density(own)
    try:
        transform = dist.transforms.IdentityTransform()
        if not own.support.is_discrete:
            transform = dist.biject_to(own.support)
    except NotImplementedError:
        return []

    def free_density(free: Array) -> Array:
        value = jax.vmap(transform)(free)
        terms, volume = density(value), jax.vmap(transform.log_abs_det_jacobian)(free, value)
        return terms + volume.sum(tuple(range(terms.ndim, volume.ndim)))

    free = jax.vmap(transform.inv)(draws)
    return agreement.drifts(key, free, free_density, discrete=own.support.is_discrete)
