"""Whether a distribution's `sample` follows its `log_prob`.

If a user's class samples with a variance where its `log_prob` takes a standard deviation, no
sampler can pass. The test lets the report blame the model for that, and not the sampler.
"""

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

from sbival.adapters.numpyro import compat, sites
from sbival.adapters.numpyro.sites import Model, Site, Trace
from sbival.core.compile.programs import freshly_compiled
from sbival.stats import agreement

_TRUSTED = tuple(
    f"numpyro.distributions.{name}"
    for name in ("conjugate", "continuous", "discrete", "mixtures", "truncated")
)
_MOST_DRAWS, _FEWEST_DRAWS, _MOST_NUMBERS = 20_000, 1000, 10**6
"""More draws show smaller faults. A large site gets fewer, to keep to about this many numbers."""
_MOST_STRAYS = 0.01
"""The share of draws that may lack a finite density, as rounding can put a few on a boundary."""
_SHIFT = 0.5
"""How far the latent sites move, on their unconstrained scale, for the second of two settings."""


def disagreements(model: Model, trace: Trace) -> Iterator[tuple[str, str]]:
    """Yield each site whose distribution fails the test, with a sentence for the user."""
    names = [n for n, site in trace.items() if site["type"] == "sample" and _needs_test(site)]
    if not names:
        return
    first, second = (_distributions(model, names, shift) for shift in (0.0, _SHIFT))
    for name in names:
        with numpyro.validation_enabled(False):
            fault = _fault(first[name], second[name]) if name in first else None
        if fault:
            kind = type(first[name]).__name__
            yield name, f"The distribution at the site {name!r}, {kind}, {fault}."


def with_parents(model: Model, trace: Trace, names: list[str]) -> list[str]:
    """These sites, and the latent ones that their distributions may depend on."""
    latent = [name for name, site in trace.items() if sites.is_latent(site)]
    # Only the first step of a scan is seen, so later steps could depend on any site.
    if not names or any(compat.is_scanned(trace[name]) for name in names):
        return latent if names else []
    usual = jax.tree.leaves(_distributions(model, names, _SHIFT))

    def matters(parent: str) -> bool:
        moved = jax.tree.leaves(_distributions(model, names, _SHIFT, moved=parent))
        return trace[parent]["fn"].support.is_discrete or not all(map(np.array_equal, usual, moved))

    return [*names, *filter(matters, latent)]


def _needs_test(site: Site) -> bool:
    """Whether the site involves any distribution other than NumPyro's usual ones."""

    def kinds(node: Any) -> Iterator[type]:
        if isinstance(node, dist.Distribution):
            yield type(node)
            # A built-in distribution may wrap the user's, as a mixture does.
            if not isinstance(node, dist.TransformedDistribution):
                node = list(vars(node).values())
        for part in node if isinstance(node, list | tuple) else ():
            yield from kinds(part)

    plain = (dist.ExpandedDistribution, dist.Independent, dist.MaskedDistribution, dist.Delta)
    return not (sites.is_improper(site) or sites.is_factor(site)) and any(
        kind not in plain and kind.__module__ not in _TRUSTED for kind in kinds(site["fn"])
    )


class _AllSeen(Exception):
    """Stops a run of the model once all the wanted sites have been seen."""


def _distributions(
    model: Model, names: list[str], shift: float, moved: str | None = None
) -> dict[str, Any]:
    """Each site's distribution at fixed latent values; in a `scan`, that of the first step.

    `shift` moves all latent values, and the site called `moved` goes 1 further.
    """
    by_site: dict[str, Any] = {}

    def watch(site: Site) -> Any:
        if site["type"] == "sample" and site["name"] in names:
            by_site.setdefault(site["name"], sites.unwrapped(site["fn"]))
        if len(by_site) == len(names):
            raise _AllSeen
        return sites.value_in_support(site, shift + (site.get("name") == moved))

    with contextlib.suppress(_AllSeen), jax.disable_jit(), numpyro.validation_enabled(False):
        handlers.substitute(handlers.seed(model, 0), substitute_fn=watch)()
    return {
        name: distribution
        for name, distribution in by_site.items()
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(distribution))
    }


def _fault(distribution: Any, other: Any) -> str | None:
    """What is wrong with the distribution, if anything. `other` is it with other parameters."""
    size = max(1, math.prod(distribution.shape()))
    count = int(np.clip(_MOST_NUMBERS // size, _FEWEST_DRAWS, _MOST_DRAWS))

    def terms() -> tuple[Array, list[Array], Array]:
        keys = jax.random.split(jax.random.key(0), 3)
        draws = jax.vmap(distribution.sample)(jax.random.split(keys[0], count))
        other_draws = jax.vmap(other.sample)(jax.random.split(keys[1], count))
        density = _log_density(distribution)
        balance = agreement.balance(draws, other_draws, density, _log_density(other))
        return ~(density(draws) > -jnp.inf), _drifts(distribution, draws, keys[2]), balance

    try:
        strays, drifts, balance = freshly_compiled(terms)()
    except NotImplementedError:  # It has no sample method, so there are no draws to test.
        return None
    if strays.mean() > _MOST_STRAYS:
        return f"draws values at which its own log_prob is not finite ({strays.mean():.0%} of them)"
    if any(map(agreement.is_off, drifts)):
        return "has a sample method that does not follow its log_prob"
    if agreement.is_off(balance):
        return (
            "has a log_prob that does not change with its parameters as its draws do: it has "
            "another shape, or lacks a normalising term"
        )
    return None


def _log_density(distribution: Any) -> Callable[[Array], Array]:
    support, log_prob = distribution.support, distribution.log_prob
    return jax.vmap(lambda value: jnp.where(support(value), log_prob(value), -jnp.inf))


def _drifts(distribution: Any, draws: Array, key: PRNGKeyArray) -> list[Float[Array, "..."]]:
    """The terms that test the density's shape, on the unconstrained scale that a sampler sees."""
    density, support = _log_density(distribution), distribution.support
    try:
        transform = dist.biject_to(dist.constraints.real if support.is_discrete else support)
    except NotImplementedError:
        return []

    def free_density(free: Array) -> Array:
        value = jax.vmap(transform)(free)
        terms, volume = density(value), jax.vmap(transform.log_abs_det_jacobian)(free, value)
        return terms + volume.sum(tuple(range(terms.ndim, volume.ndim)))

    free = jax.vmap(transform.inv)(draws)
    return agreement.drifts(key, free, free_density, discrete=support.is_discrete)
