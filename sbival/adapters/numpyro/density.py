"""A NumPyro model's posterior density, in the coordinates that NumPyro's own samplers move in."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import biject_to
from numpyro.infer.util import log_density, potential_energy

from sbival.adapters.numpyro import compat, sites
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.sites import Site, Trace, Values
from sbival.adapters.numpyro.structure import facts_of, has_location_and_scale
from sbival.core import inputs
from sbival.core.compile.programs import TRACING
from sbival.core.density import Coordinates, Density, FittedModel, Free, SiteVector, movable_density
from sbival.core.types import PyTree


def density_of(
    call: ModelCall, given: Callable[[PyTree], Callable[[], Any]], summed_out: Collection[str] = ()
) -> Density | None:
    """The density of the model `given(data)`, or None if it has no site that can be moved.

    The discrete sites in `summed_out` are enumerated, as NUTS does it. Any others stay put.
    """
    shapes = call.sites.latent
    free_shapes = {name: _free_shape(call.priors[name]) for name in shapes}
    moved = {name: shape for name, shape in free_shapes.items() if shape is not None}
    vector = SiteVector(moved, [name for name in moved if moved[name] != shapes[name]])
    if not vector.names:
        return None
    held = [name for name in shapes if name not in moved and name not in summed_out]
    with TRACING, numpyro.validation_enabled(False):
        shifted = functools.partial(sites.value_in_support, shift=1.0)
        model = handlers.seed(call.with_arguments({}), 0)
        other = handlers.trace(handlers.substitute(model, substitute_fn=shifted)).get_trace()

    def model_at(params: Values, data: PyTree, names: Collection[str]) -> Callable[[], Any]:
        fixed = {name: params[name] for name in names}
        return handlers.seed(handlers.substitute(given(data), data=fixed), 0)

    def enumerated(model: Callable[[], Any]) -> Callable[[], Any]:
        if not summed_out:
            return model
        from numpyro.contrib import funsor  # It needs a library that few models do.

        frames = (frame for site in other.values() for frame in site.get("cond_indep_stack", ()))
        first_free_axis = min((frame.dim or 0 for frame in frames), default=0) - 1
        return funsor.enum(funsor.config_enumerate(model), first_free_axis)

    def trace_at(free: Free, params: Values, data: PyTree) -> Trace:
        values = vector.split(free)

        def constrained(site: Site) -> Any:
            if site["type"] == "sample" and site["name"] in values:
                return biject_to(site["fn"].support)(values[site["name"]])
            return None

        model = handlers.substitute(model_at(params, data, held), substitute_fn=constrained)
        return handlers.trace(model).get_trace()

    def unconstrain(params: Values, data: PyTree) -> Free:
        trace = handlers.trace(model_at(params, data, [*held, *moved])).get_trace()
        return vector.joined({n: biject_to(trace[n]["fn"].support).inv(params[n]) for n in moved})

    def constrain(free: Free, params: Values, data: PyTree) -> Values:
        trace = trace_at(free, params, data)
        # A deterministic site may depend on a site that was summed out, and then has no one value.
        known = [*moved, *(() if summed_out else call.sites.deterministic)]
        return {name: trace[name]["value"] if name in known else x for name, x in params.items()}

    def in_free(free: Free, params: Values, data: PyTree) -> Any:
        model = enumerated(model_at(params, data, held))
        return -potential_energy(model, (), {}, vector.split(free), enum=bool(summed_out))

    def log_posterior(params: Values, data: PyTree) -> Any:
        model = enumerated(model_at(params, data, [*held, *moved]))
        evaluate = numpyro.contrib.funsor.log_density if summed_out else log_density
        return evaluate(model, (), {}, {})[0]

    def priors(free: Free, params: Values, data: PyTree) -> dict[str, tuple[Any, Any]]:
        trace = trace_at(free, params, data)
        bases = {name: sites.unwrapped(trace[name]["fn"]) for name in hierarchical}
        return {name: (base.loc, base.scale) for name, base in bases.items()}

    hierarchical = [
        name
        for name in moved
        if name not in call.sites.scanned and _scale_differs(call.priors[name], other[name])
    ]
    coordinates = Coordinates(
        names=vector.names,
        unconstrain=unconstrain,
        constrain=constrain,
        log_density=in_free,
        **vector.hierarchy(hierarchical, priors),
    )
    return Density(log_posterior=log_posterior, coordinates=coordinates)


def fitted_model(fit: Any, model: Any, drawn: Collection[str]) -> FittedModel:
    """A model with its arguments bound, or else an `MCMC`'s. `drawn` names the fit's sites."""
    if model is not None:
        try:
            call = ModelCall(model, (), {})
        except TypeError as error:
            raise TypeError(
                f"model must be of PyMC or Bambi, or a NumPyro model with its arguments bound, as "
                f"by functools.partial(model, x, y=y). But: {error}"
            ) from error
    elif (inner := compat.model_of(fit.sampler)) is not None:
        call = ModelCall(inner, *compat.arguments_of(fit))
    else:
        potential = compat.potential_of(fit.sampler)
        return FittedModel.of_function(lambda params: -potential(params))
    trace = call.examine()
    if call.sites.is_subsampled:
        raise ValueError(
            "The model subsamples its data, so its density is random. Give model= with "
            "subsample_size=None."
        )
    if absent := call.absent_arguments() * (not any(s.get("is_observed") for s in trace.values())):
        inputs.warn(
            f"The model observes nothing, so the posterior is its prior. Is {absent[0]!r} bound?"
        )
    summed_out = [name for name in call.sites.discrete if name not in drawn]
    return FittedModel(
        density=movable_density(density_of(call, lambda _: call.with_arguments({}), summed_out)),
        facts=dataclasses.replace(
            facts_of(call.priors, None), deterministic_sites=call.sites.deterministic
        ),
        shapes={name: shape for name, shape in call.sites.latent.items() if name not in summed_out},
    )


def _free_shape(site: Site) -> tuple[int, ...] | None:
    """None for a discrete site, or one whose support NumPyro cannot map to, such as a sphere."""
    support = site["fn"].support
    try:
        transform = None if support.is_discrete else biject_to(support)
    except NotImplementedError:
        return None
    return transform and tuple(transform.inverse_shape(np.shape(site["value"])))


def _scale_differs(first: Site, second: Site) -> bool:
    """Whether the site's prior has another scale in two runs, whose latent values differ."""
    if not has_location_and_scale(first):
        return False
    scales = [getattr(sites.unwrapped(site["fn"]), "scale", 1.0) for site in (first, second)]
    return not np.array_equal(scales[0], scales[1], equal_nan=True)
