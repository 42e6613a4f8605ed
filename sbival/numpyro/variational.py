"""Fitting a guide with NumPyro's SVI, and drawing from it."""

import copy
import functools
import inspect
from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import PRNGKeyArray
from numpyro import handlers
from numpyro.infer import SVI
from numpyro.infer.autoguide import AutoGuide, AutoGuideList

from sbival.numpyro.bound import Values
from sbival.numpyro.sites import Model, Sites

_HOW = (
    "Pass an autoguide's class, such as AutoNormal; a function of `model` that builds one, such as "
    "lambda model: AutoNormal(model, init_scale=0.5); or a guide with the model's arguments."
)


def guide_builder(guide: Any, own_model: Model) -> Callable[[Model], Any] | None:
    """What builds the autoguide anew for each trace; None for a hand-written guide."""
    if isinstance(guide, AutoGuide):
        unused = guide.prototype_trace is None and not isinstance(guide, AutoGuideList)
        if not unused or guide.model is not own_model:
            raise ValueError(f"This autoguide is tied to another model or data set. {_HOW}")
        return functools.partial(_rebound, guide)
    if not callable(guide):
        raise TypeError(f"The guide is a {type(guide).__name__}. {_HOW}")
    is_class = inspect.isclass(guide.func if isinstance(guide, functools.partial) else guide)
    return guide if is_class or list(inspect.signature(guide).parameters) == ["model"] else None


def _rebound(guide: AutoGuide, model: Model) -> AutoGuide:
    fresh = copy.copy(guide)
    vars(fresh).update({k: v.copy() for k, v in vars(guide).items() if isinstance(v, dict | list)})
    fresh.model = model
    return fresh


def run_svi(
    model: Model,
    guide: Callable[[], Any],
    sites: Sites,
    key: PRNGKeyArray,
    *,
    optimizer: Any,
    loss: Any,
    num_steps: int,
    num_draws: int,
    stable_update: bool,
) -> tuple[Values, Values]:
    """Draws of the latent sites that the guide has, and the last loss."""
    fit_key, draw_key = jax.random.split(key)
    svi = SVI(model, guide, optimizer, loss)
    result = svi.run(fit_key, num_steps, progress_bar=False, stable_update=stable_update)

    def draw(key: PRNGKeyArray) -> Values:
        fitted = handlers.substitute(handlers.seed(guide, key), data=result.params)
        trace = handlers.trace(fitted).get_trace()
        if lacking := [n for n in sites.latent if n not in trace and n not in sites.discrete]:
            raise ValueError(f"The guide has no site for {', '.join(map(repr, lacking))}. {_HOW}")
        return {name: trace[name]["value"] for name in sites.latent if name in trace}

    return jax.vmap(draw)(jax.random.split(draw_key, num_draws)), {"loss": result.losses[-1]}
