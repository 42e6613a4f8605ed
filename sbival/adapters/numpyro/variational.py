"""Fitting a guide with NumPyro's SVI, and drawing from it.

An autoguide such as `AutoNormal(model)` keeps the model and the data of its first use. So it is
built anew for each simulated data set, whether the user gave a class, an instance or a function.
"""

import copy
import functools
import inspect
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from numpyro import handlers
from numpyro.infer import SVI, autoguide
from numpyro.infer.autoguide import AutoContinuous, AutoDAIS, AutoGuide, AutoGuideList

from sbival.adapters.numpyro.kernels import Builder, built, refuse_only_discrete, takes_data
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.sites import Model, Sites, Values, depends_on, is_latent
from sbival.core.formatting import listed
from sbival.core.types import PyTree

_GUIDE_HELP = (
    "Pass an autoguide's class, such as AutoNormal; a function of `model` that builds one, such as "
    "lambda model: AutoNormal(model, init_scale=0.5); or a guide with the model's arguments."
)
_SECOND_MODEL = {
    autoguide.AutoSemiDAIS: "local_model",
    autoguide.AutoSurrogateLikelihoodDAIS: "surrogate_model",
}
_PLAIN_GUIDES = (autoguide.AutoNormal, autoguide.AutoDelta, AutoContinuous, AutoDAIS)
_PLAIN_SAMPLE_POSTERIOR = {kind.sample_posterior for kind in _PLAIN_GUIDES}
"""The `sample_posterior` methods that draw from the same distribution as running the guide does."""


def guide_builder(guide: Any, call: ModelCall) -> Builder | None:
    """Return a function that builds the autoguide anew, or None for a hand-written guide."""
    if isinstance(guide, AutoGuide):
        _refuse_second_model(type(guide))
        unused = guide.prototype_trace is None and not isinstance(guide, AutoGuideList)
        if not unused or guide.model is not call.model:
            raise ValueError(
                f"This {type(guide).__name__} is tied to another model or data set. {_GUIDE_HELP}"
            )
        return functools.partial(_copy_for_model, guide)
    if not callable(guide):
        raise TypeError(f"The guide is a {type(guide).__name__}. {_GUIDE_HELP}")
    if inspect.isclass(kind := guide.func if isinstance(guide, functools.partial) else guide):
        _refuse_second_model(kind)
        return guide
    names = list(inspect.signature(guide).parameters)
    if names in (["model"], ["model", "data"]):
        return guide
    # If its first argument is none of the model's, it may take a model under another name.
    foreign = names and names[0] not in call.arguments.signature.parameters
    return guide if foreign and isinstance(_trial_guide(guide, call), AutoGuide) else None


def _trial_guide(build: Builder, call: ModelCall, **options: Any) -> Any:
    """What `build(model)` returns, or None if it fails. The first fit reports a true fault."""
    try:
        with handlers.block(), handlers.seed(rng_seed=0):
            return build(call.with_arguments({}), **options)
    except Exception:  # It may be a hand-written guide, which expects data and not a model.
        return None


def _refuse_second_model(kind: type) -> None:
    for known, part in _SECOND_MODEL.items():
        if issubclass(kind, known):
            raise ValueError(
                f"{kind.__name__} has a {part}, which would keep the template's data. Pass "
                f"lambda model, data: {kind.__name__}(model, ...), and build the {part} from "
                "`data`, the simulated data by site name."
            )


def built_guide(build: Builder, call: ModelCall, model: Model, data: PyTree) -> Any:
    """Build the guide of one fit. `model` is conditioned on the data, and takes no arguments."""
    guide = built(build, model, data)
    if not takes_data(build):
        _refuse_second_model(type(guide))
    if isinstance(guide, AutoGuide) and not isinstance(guide, AutoGuideList):
        refuse_only_discrete(type(guide).__name__, call.sites)
    for part in [guide, *guide] if isinstance(guide, AutoGuideList) else [guide]:
        create = getattr(part, "create_plates", None)
        if create is not None and inspect.signature(create).parameters:
            part.create_plates = call.guide_given(create, data)
    return guide


def svi_notes(build: Builder | None, call: ModelCall) -> Iterator[str]:
    """The report's sentences on how these fits differ from the user's calls of NumPyro."""
    if frozen := call.sites.frozen:
        yield (
            f"SVI.run would fit the model's own {listed(frozen)} too. Here only the guide was "
            "fitted. To validate the fit of a param site, give it a prior and sample it."
        )
    if build is not None and _builds_several_parts(build, call):
        yield (
            "Each part of the AutoGuideList was drawn with a key of its own. Draw yours so too, "
            "with sample_posterior on each part: the list's own sample_posterior gives all parts "
            "one key, which correlates them."
        )


def _builds_several_parts(build: Builder, call: ModelCall) -> bool:
    data = {name: jnp.zeros(shape) for name, shape in call.sites.observed.items()}
    options = {"data": data} if takes_data(build) else {}
    guide = _trial_guide(build, call, **options)
    return isinstance(guide, AutoGuideList) and len(guide) > 1


def _copy_for_model(guide: AutoGuide, model: Model) -> AutoGuide:
    fresh = copy.copy(guide)
    vars(fresh).update({k: v.copy() for k, v in vars(guide).items() if isinstance(v, dict | list)})
    fresh.model = model
    return fresh


def _has_dependent_support(model: Model, sites: Sites) -> bool:
    """Whether the support of a latent site depends on the value of another."""

    def supports(values: Values, _: None) -> list:
        with handlers.block():
            trace = handlers.trace(handlers.substitute(handlers.seed(model, 0), values)).get_trace()
        return jax.tree.leaves([site["fn"].support for site in trace.values() if is_latent(site)])

    return sites.has_computed_bounds and depends_on(supports, sites.shapes, None)


def _needing_sample_posterior(guide: Any, model: Model, sites: Sites) -> list[AutoGuide]:
    """List the guide, or its parts, whose `sample_posterior` differs from running the guide.

    A Laplace guide runs as a point mass. Other guides run on a subsample, or within the bounds
    that their first trace happened to have.
    """
    if isinstance(guide, AutoGuideList):
        return [inner for part in guide for inner in _needing_sample_posterior(part, model, sites)]
    if not isinstance(guide, AutoGuide):
        return []
    alike = type(guide).sample_posterior in _PLAIN_SAMPLE_POSTERIOR and not sites.is_subsampled
    return [] if alike and not _has_dependent_support(model, sites) else [guide]


def run_svi(
    svi: SVI,
    sites: Sites,
    key: PRNGKeyArray,
    *,
    num_steps: int,
    num_draws: int,
    stable_update: bool,
) -> tuple[Values, Values]:
    """Fit the guide, and return draws of its latent sites and info with the last loss."""
    fit_key, draw_key = jax.random.split(key)
    result = svi.run(fit_key, num_steps, progress_bar=False, stable_update=stable_update)

    def draw(key: PRNGKeyArray) -> Values:
        fitted = handlers.substitute(handlers.seed(svi.guide, key), data=result.params)
        trace = handlers.trace(fitted).get_trace()
        if lacking := [n for n in sites.latent if n not in trace and n not in sites.discrete]:
            raise ValueError(
                f"The guide has no site for {', '.join(map(repr, lacking))}. {_GUIDE_HELP}"
            )
        return {name: trace[name]["value"] for name in sites.latent if name in trace}

    draws = jax.vmap(draw)(jax.random.split(draw_key, num_draws))
    for number, part in enumerate(_needing_sample_posterior(svi.guide, svi.model, sites)):
        part_key = jax.random.fold_in(key, 2 + number)
        redrawn = part.sample_posterior(part_key, result.params, sample_shape=(num_draws,))
        draws |= {name: redrawn[name] for name in draws if name in redrawn}
    return draws, {"loss": result.losses[-1]}
