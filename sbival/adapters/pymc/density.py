"""A PyMC model's posterior density, in the coordinates that PyMC's own samplers move in."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sbival.adapters.pymc.fits import pymc_model_of
from sbival.adapters.pymc.graphs import Graphs, Values, uncompiled
from sbival.adapters.pymc.refusals import kinds_of
from sbival.core.density import Coordinates, Density, FittedModel, Free, SiteVector, movable_density
from sbival.core.environment import optional
from sbival.core.facts import SamplerFacts
from sbival.core.findings import Cause
from sbival.core.types import PyTree

_CURES: dict[Cause, str] = {
    "funnel": "In PyMC: z = pm.Normal('z', dims=...), and then $site = pm.Deterministic('$site', "
    "centre + $scale * z, dims=...). In Bambi: noncentered=True.",
}
_LOCATION_SCALE = {"NormalRV", "StudentTRV", "CauchyRV", "LaplaceRV"}
"""The distributions whose last two parameters are a location and a scale."""


def density_of(graphs: Graphs) -> Density | None:
    """The model's density, or None if all its variables are discrete.

    It runs in JAX if that has all the model's operations, and otherwise in Python.
    """
    if not graphs.model.continuous_value_vars:
        return None
    density = _density(graphs, in_jax=True)
    coordinates = density.coordinates
    assert coordinates is not None
    starts = {rv.name: graphs.start[_value_name(graphs, rv)] for rv in graphs.model.free_RVs}
    free = np.zeros(len(coordinates.names))
    try:
        with graphs.precision():
            jax.eval_shape(coordinates.log_density, free, starts, None)
    except Exception:  # PyTensor lacks an operation, or a shape is not static.
        return _density(graphs, in_jax=False)
    return density


def facts_of(graphs: Graphs) -> SamplerFacts:
    """What the remedies need to know of the model."""
    model = graphs.model
    return SamplerFacts(
        centred_sites=tuple(rv.name for rv in model.free_RVs if _LOCATION_SCALE & {*kinds_of(rv)}),
        deterministic_sites=tuple(variable.name for variable in model.deterministics),
        cures=_CURES,
    )


def fitted_model(model: Any) -> FittedModel:
    """A PyMC or Bambi model with its own data."""
    graphs = Graphs(pymc_model_of(model))
    with uncompiled():
        shapes = graphs.model.eval_rv_shapes()
    return FittedModel(
        density=movable_density(density_of(graphs)),
        facts=facts_of(graphs),
        shapes={rv.name: tuple(map(int, shapes[rv.name])) for rv in graphs.model.free_RVs},
        labels=graphs.coordinates(),
        x64=graphs.x64,
    )


def _value_name(graphs: Graphs, variable: Any) -> str:
    """PyMC's name for the unconstrained variable, such as tau_log__."""
    return graphs.model.rvs_to_values[variable].name


def _density(graphs: Graphs, *, in_jax: bool) -> Density:
    model = graphs.model
    moved = [rv for rv in model.free_RVs if model.rvs_to_values[rv] in model.continuous_value_vars]
    free_shapes = {rv.name: graphs.start[_value_name(graphs, rv)].shape for rv in moved}
    vector = SiteVector(
        free_shapes, [rv.name for rv in moved if _mixes_elements(model, rv)], graphs.coordinates()
    )

    def of_point(outputs: Callable[[], Values]) -> Callable[[Free, Values, PyTree], Values]:
        """Evaluate graphs of the unconstrained variables. They are built when first needed."""
        built = functools.cache(
            lambda: graphs.function(graphs.unconstrained, outputs(), in_jax=in_jax)
        )
        return lambda free, params, data: built()(point(free, params), data)

    def point(free: Free, params: Values) -> Values:
        values = {**params, **vector.split(free)}
        return {_value_name(graphs, rv): values[rv.name] for rv in model.free_RVs}

    @functools.cache
    def forward() -> Callable[[Values, PyTree], Values]:
        plain, values = graphs.plain_values()
        replace = optional("pymc.logprob.utils").replace_rvs_by_values
        outputs = replace([_unconstrained(model, rv) for rv in moved], rvs_to_values=values)
        return graphs.function(plain, dict(zip(free_shapes, outputs, strict=True)), in_jax=in_jax)

    def unconstrain(params: Values, data: PyTree) -> Free:
        return vector.joined(forward()(params, data))

    def log_density(free: Free, params: Values, data: PyTree) -> Any:
        if in_jax:  # The model's NUTS has built this function already.
            return graphs.log_posterior(point(free, params), data)["logp"]
        return with_jacobian(free, params, data)["logp"]

    def constrain(free: Free, params: Values, data: PyTree) -> Values:
        values = constrained(free, params, data)
        return {name: values.get(name, old) for name, old in params.items()}

    def log_posterior(params: Values, data: PyTree) -> Any:
        return without_jacobian(unconstrain(params, data), params, data)["logp"]

    def prior_graphs() -> Values:
        named = {
            f"{rv.name} {place}": graph
            for rv in hierarchical
            for place, graph in enumerate(_location_and_scale(rv))
        }
        return dict(zip(named, model.replace_rvs_by_values(list(named.values())), strict=True))

    def priors(free: Free, params: Values, data: PyTree) -> dict[str, tuple[Any, Any]]:
        values = prior_values(free, params, data)
        return {rv.name: (values[f"{rv.name} 0"], values[f"{rv.name} 1"]) for rv in hierarchical}

    hierarchical = [rv for rv in moved if in_jax and _is_hierarchical(model, rv)]
    with_jacobian = of_point(lambda: {"logp": model.logp()})
    without_jacobian = of_point(lambda: {"logp": model.logp(jacobian=False)})
    constrained, prior_values = of_point(graphs.constrained), of_point(prior_graphs)
    coordinates = Coordinates(
        names=vector.names,
        unconstrain=unconstrain,
        constrain=constrain,
        log_density=log_density,
        **vector.hierarchy([rv.name for rv in hierarchical], priors),
    )
    return Density(log_posterior=log_posterior, is_external=not in_jax, coordinates=coordinates)


def _mixes_elements(model: Any, variable: Any) -> bool:
    """Whether the variable is a transformed vector or matrix, such as a simplex."""
    is_transformed = model.rvs_to_transforms[variable] is not None
    return is_transformed and bool(getattr(variable.owner.op, "ndim_supp", 0))


def _unconstrained(model: Any, variable: Any) -> Any:
    transform = model.rvs_to_transforms[variable]
    return variable if transform is None else transform.forward(variable, *variable.owner.inputs)


def _location_and_scale(variable: Any) -> list[Any]:
    return list(variable.owner.op.dist_params(variable.owner))[-2:]


def _is_hierarchical(model: Any, variable: Any) -> bool:
    """Whether its prior has a location and a scale, and that scale depends on a free variable."""
    if model.rvs_to_transforms[variable] is not None or not _LOCATION_SCALE & {*kinds_of(variable)}:
        return False
    ancestors = optional("pytensor.graph.traversal").ancestors
    return not set(model.free_RVs).isdisjoint(ancestors(_location_and_scale(variable)[1:]))
