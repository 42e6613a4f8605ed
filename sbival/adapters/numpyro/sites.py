"""Running a model once, to learn what its sites are and which of their entries have a density.

NumPyro wraps a distribution for each plate, mask and `to_event`, as in
`Normal(mu).expand([3]).mask(seen)`. The functions here look through those wrappers.
"""

import dataclasses
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Bool
from numpyro import handlers
from numpyro.distributions import constraints

from sbival.adapters.numpyro import compat

Site = dict[str, Any]
Trace = dict[str, Site]
Model = Callable[..., Any]
Values = dict[str, Any]


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_factor(site: Site) -> bool:
    return site["type"] == "sample" and any(isinstance(d, dist.Unit) for d in layers(site["fn"]))


def is_observed(site: Site) -> bool:
    return site["type"] == "sample" and site["is_observed"] and not is_factor(site)


def is_improper(site: Site) -> bool:
    return any(isinstance(layer, dist.ImproperUniform) for layer in layers(site["fn"]))


def is_subsampled(site: Site) -> bool:
    """Whether the site is a plate with a `subsample_size` below its size."""
    return site["type"] == "plate" and site["args"][1] not in (None, site["args"][0])


def layers(distribution: Any) -> Iterator[Any]:
    """Yield a distribution, and then those that it wraps."""
    while distribution is not None:
        yield distribution
        distribution = getattr(distribution, "base_dist", None)


def unwrapped(distribution: Any) -> Any:
    """The distribution of one entry or event, without its plates, masks and `to_event`."""
    wrappers = (dist.ExpandedDistribution, dist.MaskedDistribution, dist.Independent)
    return next(layer for layer in layers(distribution) if not isinstance(layer, wrappers))


def support_of(site: Site) -> Any:
    """The constraint on one entry or event."""
    support = site["fn"].support
    while support.event_dim and type(support) is constraints.independent:
        support = support.base_constraint
    return support


def is_binary(site: Site) -> bool:
    return isinstance(support_of(site), type(constraints.boolean))


def masks_of(site: Site) -> list[Any]:
    """Return the site's masks, shaped to broadcast against its value."""
    return [
        jnp.reshape(mask := compat.mask_of(layer), jnp.shape(mask) + (1,) * layer.event_dim)
        for layer in layers(site["fn"])
        if isinstance(layer, dist.MaskedDistribution)
    ]


def has_density(site: Site, shape: tuple[int, ...]) -> Bool[Array, "..."]:
    """Which entries of the site are neither masked nor improper."""
    kept = jnp.full(shape, not is_improper(site))
    for mask in masks_of(site):
        kept &= mask.astype(bool)
    return kept


def this_step(site: Site, whole: Any) -> Array:
    """The part of a site's array that belongs to the running step of a `scan`, or all of it."""
    whole = jnp.asarray(whole)
    if (step := compat.scan_step(site)) is None:
        return whole
    # scan itself would decide by the number of axes whether to index the value, and the extra
    # axes of an enumerated site mislead it.
    part = whole[step]
    return part.reshape((1,) * (len(site["fn"].shape()) - part.ndim) + part.shape)


def flat_sites(trace: Trace) -> list[str]:
    """Return the latent sites that have no density, at least in part or for some data."""

    def is_flat(site: Site) -> bool:
        masked = (d for d in layers(site["fn"]) if isinstance(d, dist.MaskedDistribution))
        masks = map(compat.mask_of, masked)
        # A mask that JAX computed may be all true for the template, and not for other data.
        return is_improper(site) or any(isinstance(m, jax.Array) or not np.all(m) for m in masks)

    return [name for name, site in trace.items() if is_latent(site) and is_flat(site)]


def is_masked_outside_scan(model: Callable[[], Any], trace: Trace) -> bool:
    """Whether a mask is put around a whole `scan`, so that its steps do not see it."""
    masked = [
        n for n, s in trace.items() if is_observed(s) and compat.is_scanned(s) and masks_of(s)
    ]
    num_masks_inside: dict[str, int] = {}

    def count(site: Site) -> None:
        if site.get("name") in masked:
            num_masks_inside[site["name"]] = len(masks_of(site))

    if masked:
        probe(handlers.substitute(model, substitute_fn=count))
    return any(num_masks_inside.get(name) != len(masks_of(trace[name])) for name in masked)


def value_in_support(site: Site, shift: float = 0.0) -> Any:
    """Return a fixed value for a latent site. Sampling could overflow, or be undefined."""
    if not is_latent(site) or site["value"] is not None:
        return None
    support, shape = site["fn"].support, site["fn"].shape(site["kwargs"]["sample_shape"])
    if support.is_discrete:
        return support.feasible_like(jnp.zeros(shape, int))
    try:
        transform = dist.biject_to(support)
    except NotImplementedError:
        return support.feasible_like(jnp.zeros(shape))
    # The values are moderate, unequal and not 0, so that they neither overflow nor hide a term.
    free = generator_for(site).uniform(0.2, 0.7, transform.inverse_shape(shape))
    return transform(jnp.asarray(shift + free))


def generator_for(site: Site) -> np.random.Generator:
    """A generator that is seeded by the site's name, and so is the same in every run."""
    return np.random.default_rng(zlib.crc32(site["name"].encode()))


def probe(model: Callable[[], Any]) -> Trace:
    """Trace one eager run of the model, with fixed values at its latent sites."""
    with numpyro.validation_enabled(False):
        fixed = handlers.substitute(handlers.seed(model, 0), substitute_fn=value_in_support)
        return handlers.trace(fixed).get_trace()


def result_of(function: Callable[[], Any]) -> Any:
    """Call a function that may have sample sites, and return its result."""
    results = []
    probe(lambda: results.append(function()))
    return results[0]


@dataclasses.dataclass(frozen=True)
class Sites:
    """A model's sites by role, with the shapes of the latent and the observed ones.

    It `has_computed_bounds` if JAX computes a latent site's support, which may then depend on
    another site. `frozen` has the values of its `param` and `mutable` sites.
    """

    latent: dict[str, tuple[int, ...]]
    observed: dict[str, tuple[int, ...]]
    deterministic: tuple[str, ...]
    discrete: tuple[str, ...]
    scanned: tuple[str, ...]
    has_computed_bounds: bool
    is_subsampled: bool
    frozen: dict[str, Any]

    @property
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        """The shape and dtype of each latent site."""
        dtypes = {n: jnp.result_type(int if n in self.discrete else float) for n in self.latent}
        return {n: jax.ShapeDtypeStruct(shape, dtypes[n]) for n, shape in self.latent.items()}

    @classmethod
    def of(cls, trace: Trace) -> "Sites":
        """Read the sites from the trace that `probe` returned."""
        latent = {name: site for name, site in trace.items() if is_latent(site)}
        bounds = jax.tree.leaves([site["fn"].support for site in latent.values()])
        return cls(
            latent={name: jnp.shape(site["value"]) for name, site in latent.items()},
            observed={name: data_shape(site) for name, site in trace.items() if is_observed(site)},
            deterministic=tuple(n for n, site in trace.items() if site["type"] == "deterministic"),
            discrete=tuple(n for n, site in latent.items() if site["fn"].support.is_discrete),
            scanned=tuple(n for n, site in trace.items() if compat.is_scanned(site)),
            has_computed_bounds=any(isinstance(bound, jax.Array) for bound in bounds),
            is_subsampled=any(map(is_subsampled, trace.values())),
            frozen={n: s["value"] for n, s in trace.items() if s["type"] in ("param", "mutable")},
        )


def depends_on(function: Callable[[Any, Any], Any], varied: Any, fixed: Any) -> bool:
    """Whether `function(varied, fixed)` computes its result from `varied`. Only shapes are used."""
    ran = []

    def watched(*arguments: Any) -> Any:
        result = function(*arguments)
        ran.append(True)
        return result

    batch = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct((2, *leaf.shape), leaf.dtype),
        jax.eval_shape(lambda tree: tree, varied),
    )
    try:
        # vmap refuses out_axes=None for just those outputs that depend on a mapped input.
        jax.eval_shape(jax.vmap(watched, (0, None), out_axes=None), batch, fixed)
    except ValueError:
        if not ran:  # The error is the function's, and not vmap's.
            raise
        return True
    return False


def data_shape(site: Site) -> tuple[int, ...]:
    """Return the shape over which an observed site's density is summed."""
    return np.broadcast_shapes(np.shape(site["value"]), site["fn"].shape())
