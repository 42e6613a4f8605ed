"""A NumPyro model with its arguments, which can be simulated or conditioned on new data.

`model(x, y)` with `sample("y", Normal(b * x), obs=y)` is written to fit one data set. Handlers set
other values at its observed sites, so the user's code runs unchanged.
"""

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro import handlers
from numpyro.primitives import Messenger

from sbival.adapters.numpyro import sites
from sbival.adapters.numpyro.refusals import CHECK_FIT, RefuseReversedScan, refuse_misaligned_scan
from sbival.adapters.numpyro.sites import Model, Site, Sites, Trace, Values
from sbival.adapters.numpyro.structure import Priors, priors_of
from sbival.core import inputs
from sbival.core.compile.programs import TRACING
from sbival.core.types import PyTree


def _is_binomial(node: Any) -> bool:
    return isinstance(node, dist.BinomialProbs | dist.BinomialLogits)


def _with_whole_count(node: Any) -> Any:
    """Round a binomial's count to an int, since NumPyro cannot sample one that is a float."""
    if not _is_binomial(node) or jnp.result_type(node.total_count).kind != "f":
        return node
    whole = copy.copy(node)
    whole.total_count = jnp.round(node.total_count).astype(int)
    return whole


def fresh_draw(site: Site) -> Array:
    """Draw a new value for a site, from inside a handler."""
    distribution = site["fn"]
    if any(map(_is_binomial, sites.layers(distribution))):
        distribution = jax.tree.map(_with_whole_count, distribution, is_leaf=_is_binomial)
    if not sites.is_observed(site):
        return distribution.sample(numpyro.prng_key(), site["kwargs"]["sample_shape"])
    # Without a plate the distribution has fewer axes than the data, so it is expanded.
    shape = sites.data_shape(site)
    widened = distribution.expand(shape[: len(shape) - distribution.event_dim])
    try:
        return widened.sample(numpyro.prng_key())
    except NotImplementedError as error:
        raise ValueError(
            f"The distribution at the site {site['name']!r} cannot be sampled. Give it a sample "
            "method, or write the simulator yourself and fit with sbival.numpyro_samplers. "
            f"{CHECK_FIT}"
        ) from error


def filler_of(site: Site, like: Array) -> Array:
    """A fixed, finite value for masked data. If they varied, tests would see more than a fit."""
    template = jnp.asarray(site["value"])
    filler = jnp.where(jnp.isfinite(template), template, site["fn"].support.feasible_like(like))
    return filler.astype(like.dtype)


def _fresh_observation(site: Site) -> Any:
    """Draw a new value for an observed site, in place of the template's.

    `handlers.uncondition` would do the same, but does not reach into `scan`.
    """
    if not sites.is_observed(site):
        return None
    value = fresh_draw(site)
    for mask in sites.masks_of(site):
        value = jnp.where(mask, value, filler_of(site, value))
    return value


class ModelCall:
    """The user's model and the arguments of `mcmc.run`, with `param` and `mutable` sites frozen.

    The data among those arguments are called the template, as only their shapes are meant to count.
    """

    def __init__(self, model: Model, args: tuple, kwargs: dict[str, Any]) -> None:
        inputs.function("The model", model, "with NumPyro sample statements")
        self.model = inner = model
        while isinstance(inner, Messenger):
            inner = inner.fn
        self.arguments = inspect.signature(inner).bind(*args, **kwargs)
        self.sites: Sites
        self.priors: Priors
        self._frozen: Values = {}

    def examine(self) -> Trace:
        """Run the model once, store its sites in `self.sites`, and return the trace."""
        with TRACING:
            trace = sites.probe(RefuseReversedScan(self.with_arguments({})))
        refuse_misaligned_scan(trace)
        self.sites, self.priors = Sites.of(trace), priors_of(trace)
        self._frozen = self.sites.frozen
        if not self.sites.latent:
            raise ValueError("The model has no latent sample site, so there is nothing to infer.")
        return trace

    def absent_arguments(self) -> list[str]:
        """Return the names of the arguments that are None, as given or by default."""
        given, known = self.arguments.arguments, self.arguments.signature.parameters
        return [name for name in known if given.get(name, known[name].default) is None]

    def call_arguments(self, replaced: Values) -> tuple[tuple, dict[str, Any]]:
        """Return the positional and keyword arguments, with some replaced by name."""
        merged: Any = self.arguments.arguments | replaced
        bound = inspect.BoundArguments(self.arguments.signature, merged)
        return bound.args, bound.kwargs

    def with_arguments(self, replaced: Values, model: Model | None = None) -> Callable[[], Any]:
        """Return the model, or a variant of it, as a function that takes no arguments."""
        args, kwargs = self.call_arguments(replaced)

        def run() -> Any:
            # A model may write into a mutable's container, so each call gets its own.
            frozen = jax.tree.map(lambda leaf: leaf, self._frozen)
            with (
                handlers.block(hide_fn=lambda site: site.get("name") in frozen),
                handlers.substitute(data=frozen),
            ):
                return (self.model if model is None else model)(*args, **kwargs)

        return run

    def data_by_site(self, data: PyTree) -> Values:
        """Return the data by site name, checked. A bare array is the only observed site's."""
        observed = self.sites.observed
        if data is None and not observed:
            return {}
        if not isinstance(data, Mapping) and len(observed) == 1 and hasattr(data, "shape"):
            data = dict.fromkeys(observed, data)
        shapes = jax.tree.map(np.shape, dict(data) if isinstance(data, Mapping) else data)
        if shapes != observed:
            raise ValueError(
                f"The sampler's model observes {observed}, but the simulator's data are {shapes}. "
                "Data are matched to observed sites by name and shape: rename the sites, or pass "
                "the model a template of the right shape."
            )
        return dict(data)

    def given(self, data: PyTree) -> Callable[[], Any]:
        """Return the model conditioned on these data, as a function that takes no arguments.

        The data are set at the sites, so the model's transforms of its arguments do not apply.
        """
        values = self.data_by_site(data)

        def observation(site: Site) -> Any:
            if site["name"] not in values or not sites.is_observed(site):
                return None
            return sites.this_step(site, values[site["name"]])

        return handlers.condition(self.with_arguments({}), condition_fn=observation)

    def guide_arguments(self, data: PyTree) -> Values:
        """Return the arguments that a hand-written guide gets in place of the template's."""
        return {}

    def guide_given(self, guide: Model, data: PyTree) -> Callable[[], Any]:
        """Return a hand-written guide with these data, as a function that takes no arguments."""
        args, kwargs = self.call_arguments(self.guide_arguments(data))
        return functools.partial(guide, *args, **kwargs)

    def simulate(self, key: PRNGKeyArray, fixed: Values) -> tuple[Values, Values]:
        """Draw parameters and data from the model. Latent sites in `fixed` keep those values."""
        model = handlers.substitute(self.with_arguments({}), data=self.latents_of(fixed))
        fresh = handlers.condition(model, condition_fn=_fresh_observation)
        trace = handlers.trace(handlers.seed(fresh, key)).get_trace()
        params = _values(trace, (*self.sites.latent, *self.sites.deterministic))
        return params, _values(trace, tuple(self.sites.observed))

    def latents_of(self, params: Values) -> Values:
        """Keep only the latent sites. Old deterministic values would override recomputed ones."""
        return {name: value for name, value in params.items() if name in self.sites.latent}

    def trace_at(self, params: Values, data: PyTree) -> Trace:
        """Run the model with these parameters and data."""
        model = handlers.substitute(self.given(data), data=self.latents_of(params))
        with handlers.block():
            return handlers.trace(handlers.seed(model, 0)).get_trace()

    def complete(self, draws: Values, data: PyTree) -> Values:
        """Add the missing deterministic sites to the draws, if all latent sites are there."""
        missing = tuple(name for name in self.sites.deterministic if name not in draws)
        if not missing or not set(self.sites.latent) <= set(draws):
            return draws
        return draws | jax.vmap(lambda row: _values(self.trace_at(row, data), missing))(draws)

    def log_likelihood_terms(self, params: Values, data: PyTree) -> dict[str, Float[Array, "..."]]:
        """Return the log density of each observation, by observed site."""
        trace = self.trace_at(params, data)
        return {n: trace[n]["fn"].log_prob(trace[n]["value"]) for n in self.sites.observed}


def _values(trace: Trace, names: tuple[str, ...]) -> Values:
    return {name: trace[name]["value"] for name in names}


class LogLikelihood:
    """A model's log-likelihood. Its `pointwise` gives the term of each observation."""

    def __init__(self, call: ModelCall) -> None:
        self.pointwise = call.log_likelihood_terms

    def __call__(self, params: Values, data: PyTree) -> Float[Array, ""]:
        totals = [terms.sum() for terms in self.pointwise(params, data).values()]
        return jnp.stack(totals).sum() if totals else jnp.zeros(())
