"""A posterior's density, in the form in which draws can be moved under it."""

import dataclasses
import itertools
import math
import sys
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from sbival.core import inputs
from sbival.core.columns import column_names
from sbival.core.external import External
from sbival.core.facts import SamplerFacts
from sbival.core.types import PyTree, Quantity

Free = Float[Any, " F"]
"""The continuous parameters of one draw, on a scale that has no constraints."""
NOTHING_MOVES = (
    "The model has no continuous parameter that can be moved under its density. sbival.validate "
    "judges a sampler of such a model by simulation."
)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Coordinates:
    """The F numbers of a draw that can be moved, and the posterior's density in them.

    Each function is written for one draw. `params` is the draw itself, which supplies whatever is
    not moved, such as discrete parameters.

    Attributes:
        names: The parameter behind each number.
        unconstrain: unconstrain(params, data) gives the numbers.
        constrain: constrain(free, params, data) gives the draw that has these numbers.
        log_density: log_density(free, params, data) includes the Jacobian of `constrain`.
        hierarchical: Which numbers have a prior whose scale depends on other parameters.
        location_scale: location_scale(free, params, data) gives the location and the scale of those
            priors, and 0 and 1 for the other numbers.
        centred_sites: The sites that have those priors.
    """

    names: tuple[str, ...]
    unconstrain: Callable[[PyTree, PyTree], Free]
    constrain: Callable[[Free, PyTree, PyTree], PyTree]
    log_density: Callable[[Free, PyTree, PyTree], Any]
    hierarchical: tuple[bool, ...] = ()
    location_scale: Callable[[Free, PyTree, PyTree], tuple[Free, Free]] | None = None
    centred_sites: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Density:
    """The posterior's density, up to a constant for each data set.

    Attributes:
        log_posterior: log_posterior(params, data), for one draw on the parameters' own scales.
        is_external: Whether all its functions run as ordinary Python, and so have no gradient.
        coordinates: A model's own. Without them, the constraints are read off the draws.
    """

    log_posterior: Callable[[PyTree, PyTree], Any]
    is_external: bool = False
    coordinates: Coordinates | None = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class FittedModel:
    """The model behind one fit to real data. Its density takes None for the data, which it holds.

    Attributes:
        density: Its posterior's.
        facts: What the remedies need to know of its sites.
        shapes: The parameters that the draws must have, if the model names any.
        labels: For a parameter's name, the labels along each of its axes.
        x64: Whether it computes in double precision.
    """

    density: Density
    facts: SamplerFacts = dataclasses.field(default_factory=SamplerFacts)
    shapes: Mapping[str, tuple[int, ...]] | None = None
    labels: Mapping[str, list[list[str]]] = dataclasses.field(default_factory=dict)
    x64: bool = False

    @classmethod
    def of_function(cls, given: Any) -> "FittedModel":
        """From a user's log posterior."""
        function = parameter_density("log_posterior", given)
        density = Density(
            log_posterior=lambda params, _: one_number("log_posterior", function(params)),
            is_external=isinstance(function, External),
        )
        return cls(density=density)


def movable_density(density: Density | None) -> Density:
    """The density of a model that has one to move draws under, or else an error."""
    if density is None:
        raise ValueError(NOTHING_MOVES)
    return density


class SiteVector:
    """Lays a model's named sites side by side in one vector.

    The numbers of a site that is `mixed`, such as a simplex, belong to no single element of it, and
    so all have the site's name. `labels` has those along the axes of any site.
    """

    def __init__(
        self,
        free_shapes: Mapping[str, tuple[int, ...]],
        mixed: Collection[str],
        labels: Mapping[str, list[list[str]]] | None = None,
    ) -> None:
        self._shapes = dict(free_shapes)
        sizes = [math.prod(shape) for shape in free_shapes.values()]
        self._spans = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
        self.names = tuple(
            scalar
            for (name, shape), size in zip(free_shapes.items(), sizes, strict=True)
            for scalar in (
                [name] * size
                if name in mixed
                else column_names(name, shape, (labels or {}).get(name, ()))
            )
        )

    def joined(self, values: Mapping[str, Any], absent: float = 0.0) -> Free:
        """The vector of these values, which are broadcast to their sites' shapes."""
        xp = jnp if inputs.is_traced(dict(values)) else np
        parts = [xp.broadcast_to(values.get(n, absent), s).ravel() for n, s in self._shapes.items()]
        return xp.concatenate(parts)

    def split(self, free: Free) -> dict[str, Any]:
        """Each site's part of the vector."""
        parts = zip(self._shapes.items(), self._spans, strict=True)
        return {name: free[start:stop].reshape(shape) for (name, shape), (start, stop) in parts}

    def hierarchy(
        self, sites: list[str], priors: Callable[..., Mapping[str, Any]]
    ) -> dict[str, Any]:
        """The fields of `Coordinates` for these hierarchical sites.

        `priors` takes the arguments of `log_density`, and gives each site's (location, scale).
        """

        def location_scale(free: Free, params: PyTree, data: PyTree) -> tuple[Free, Free]:
            pairs = priors(free, params, data)
            return (
                self.joined({name: pairs[name][0] for name in sites}, 0.0).astype(free.dtype),
                self.joined({name: pairs[name][1] for name in sites}, 1.0).astype(free.dtype),
            )

        if not sites:
            return {}
        marks = tuple((self.joined(dict.fromkeys(sites, 1.0)) > 0).tolist())
        return {
            "hierarchical": marks,
            "location_scale": location_scale,
            "centred_sites": tuple(sites),
        }


def parameter_density(name: str, given: Any) -> Callable[[PyTree], Any]:
    """A density of the parameters as a function, which is `External` if JAX cannot trace it.

    `given` is such a function, or a distribution of torch, NumPyro or FlowJAX.
    """
    if not hasattr(given, "log_prob"):
        inputs.function(name, given, "f(params), or an object with log_prob")
        return given
    torch = sys.modules.get("torch")
    if not torch or not isinstance(given, torch.distributions.Distribution | torch.nn.Module):
        return lambda params: given.log_prob(params).sum()

    def in_torch(params: PyTree) -> float:
        value = torch.as_tensor(np.array(params), dtype=torch.float32)
        # torch raises an error for a value outside the support, where we need a density of 0.
        if hasattr(given, "support") and not given.support.check(value).all():
            return -math.inf
        with torch.no_grad():
            return float(given.log_prob(value).sum())

    return External(in_torch)


def density_of_terms(given_prior: Any, log_likelihood: Quantity | None) -> Density:
    """The density that a user's prior and likelihood make together."""
    if log_likelihood is None:
        raise TypeError(
            "log_prior is given without log_likelihood, and the posterior's density needs both. "
            "Give both, or neither."
        )
    log_prior = parameter_density("log_prior", given_prior)
    is_external = any(isinstance(term, External) for term in (log_prior, log_likelihood))

    def log_posterior(params: PyTree, data: PyTree) -> Any:
        prior = one_number("log_prior", log_prior(params))
        # Outside the prior's support, external code may raise an error.
        if is_external and not np.isfinite(prior):
            return -math.inf
        return prior + log_likelihood(params, data)

    return Density(log_posterior=log_posterior, is_external=is_external)


def one_number(name: str, value: Any) -> Any:
    """The value that a user's density returned, or an error unless it is one number."""
    if (shapes := [np.shape(leaf) for leaf in jax.tree.leaves(value)]) != [()]:
        came = f"shape {', '.join(map(str, shapes))}" if shapes else "nothing"
        raise ValueError(f"{name} returned {came}, but must return one number. Sum its terms.")
    return value
