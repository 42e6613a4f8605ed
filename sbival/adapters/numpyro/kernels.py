"""Errors for an MCMC kernel that cannot fit this model's simulated data.

Most would crash inside NumPyro. But `HMCGibbs(NUTS(model), gibbs_fn, ["a"])`, with a `gibbs_fn`
that has captured the real data, would run and quietly fit those in every simulation.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import jax
from numpyro.infer import HMC, HMCECS, SA, BarkerMH, HMCGibbs
from numpyro.infer.mcmc import MCMCKernel

from sbival.adapters.numpyro import compat
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.sites import Model, Sites, Values, depends_on
from sbival.core.formatting import listed
from sbival.core.types import PyTree

Builder = Callable[..., Any]
"""The user's function that makes a kernel or a guide from the model, and perhaps from `data`."""


def takes_data(build: Builder) -> bool:
    """Whether it asks for `data` after the model."""
    return list(inspect.signature(build).parameters)[1:2] == ["data"]


def built(build: Builder, model: Model, data: PyTree) -> Any:
    """The kernel or the guide for one data set."""
    return build(model, data=data) if takes_data(build) else build(model)


def uses_gradients(kernel: Any) -> bool:
    """Whether the kernel, or one inside it, is known to follow the density's gradient."""
    inner = [block for block, _ in getattr(kernel, "blocks", ())]
    inner += [kernel.inner_kernel] if hasattr(kernel, "inner_kernel") else []
    return isinstance(kernel, HMC | BarkerMH) or any(map(uses_gradients, inner))


def refuse_only_discrete(name: str, sites: Sites) -> None:
    """Raise if all latent sites are discrete, as the method `name` fits only continuous ones."""
    if len(sites.discrete) == len(sites.latent):
        raise ValueError(
            f"{name} fits continuous sites, but the model's latent sites are all discrete: "
            f"{listed(map(repr, sites.discrete))}. Use mcmc(lambda model: "
            "DiscreteHMCGibbs(NUTS(model))), with no infer={'enumerate': ...} at those sites."
        )


def refuse_unusable(build: Builder, call: ModelCall, data: PyTree, num_chains: int) -> None:
    """Raise if the kernel would crash, or would fit the template in place of these data."""
    kernel = built(build, call.given(data), data)
    name = type(kernel).__name__
    if not isinstance(kernel, MCMCKernel):
        raise TypeError(f"make_kernel returned a {name}, not a NumPyro MCMC kernel.")
    if kernel.is_ensemble_kernel or isinstance(kernel, HMC | BarkerMH | SA):
        refuse_only_discrete(name, call.sites)
    if kernel.is_ensemble_kernel and (num_chains < 4 or num_chains % 2):
        raise ValueError(
            f"{name} moves an ensemble of walkers, and num_chains is {num_chains}. Give an even "
            "num_chains of 4 or more, and at least twice the number of parameters."
        )
    if isinstance(kernel, HMCECS) and not call.sites.is_subsampled:
        raise ValueError(
            f"{name} needs a subsampled plate, and the model has none. Write the simulator with "
            "sbival.Simulator, and take the sampler from sbival.numpyro_samplers(model, ...) for "
            "the model with its subsample_size."
        )
    for number, (_, updated) in enumerate(_gibbs_updates(kernel, call.sites)):
        if _needs_data(call, data, updated) and not _reads_data(build, call, data, number):
            raise ValueError(
                f"{name}'s gibbs_fn for {listed(map(repr, updated))} does not read the simulated "
                "data, although the likelihood depends on those sites. Pass lambda model, data: "
                f"{name}(...), and let gibbs_fn read `data`, the simulated data by site name."
            )


def _gibbs_updates(kernel: Any, sites: Sites) -> Iterator[tuple[Any, list[str]]]:
    """Yield each `gibbs_fn` of the kernel, with the sites that it draws."""
    if isinstance(kernel, HMCGibbs):
        yield compat.gibbs_function(kernel), compat.gibbs_sites(kernel)
        return
    blocks = getattr(kernel, "blocks", ())
    specs = [spec for _, spec in blocks]
    named = {name for spec in specs if isinstance(spec, tuple) for name in spec}
    # A block whose spec is None updates the sites that no other block names.
    rest = [] if any(map(callable, specs)) else [n for n in sites.latent if n not in named]
    for block, spec in blocks:
        updated = spec if isinstance(spec, tuple) else rest
        if hasattr(block, "blocks"):
            yield from _gibbs_updates(block, sites)
        elif updated and (function := compat.gibbs_function(block)) is not None:
            yield function, list(updated)


def _needs_data(call: ModelCall, data: PyTree, updated: list[str]) -> bool:
    """Whether the likelihood depends on the `updated` sites."""

    def likelihood(varied: Values, others: Values) -> Values:
        return call.log_likelihood_terms(varied | others, data)

    others = call.sites.shapes
    varied = {name: others.pop(name) for name in updated if name in others}
    return bool(varied) and depends_on(likelihood, varied, others)


def _reads_data(build: Builder, call: ModelCall, data: PyTree, number: int) -> bool:
    """Whether the result of the `gibbs_fn` with this index depends on the data."""

    def update(data: PyTree, values: Values) -> Values:
        kernel = built(build, call.given(data), data)
        function, updated = list(_gibbs_updates(kernel, call.sites))[number]
        return function(
            rng_key=jax.random.key(0),
            gibbs_sites={name: value for name, value in values.items() if name in updated},
            hmc_sites={name: value for name, value in values.items() if name not in updated},
        )

    return depends_on(update, data, call.sites.shapes)
