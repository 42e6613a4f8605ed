"""Errors for models whose forward draws would not follow their density.

`numpyro.factor("penalty", -mu**2)`, for one, changes the density that a sampler sees, and forward
draws ignore it. A correct sampler would fail on such simulations.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers
from numpyro.primitives import Messenger

from sbival.adapters.numpyro import compat, sites
from sbival.adapters.numpyro.sites import Site, Trace, Values

_BY_HAND = (
    "write the simulator yourself with sbival.Simulator, and take the sampler from "
    "sbival.numpyro_samplers(model, ...)"
)
CHECK_FIT = "To check your fit to the real data, call sbival.check_fit(mcmc)."


class Fault(NamedTuple):
    """Why a site cannot be simulated and what to do about it, as parts of a `refusal`."""

    problem: str
    remedy: str


def refusal(name: str, fault: str, remedy: str) -> ValueError:
    """Make the error for a site that cannot be simulated, with its remedy."""
    return ValueError(
        f"The model cannot be simulated: the site {name!r} {fault}. {remedy}; or {_BY_HAND}. "
        f"{CHECK_FIT}"
    )


class RefuseReversedScan(Messenger):
    """Raises for a site in a reversed `scan`, where NumPyro sets values in the wrong order."""

    def postprocess_message(self, msg: Site) -> None:
        if inside := compat.sites_of_reversed_scan(msg):
            raise ValueError(
                f"The site {inside[0]!r} is in a scan with reverse=True, where NumPyro sets "
                "values in the wrong order. Flip the arrays, and scan forwards."
            )


def refuse_misaligned_scan(trace: Trace) -> None:
    """Raise where NumPyro would broadcast a scan's steps against an axis of the data."""
    for name, site in trace.items():
        scanned = sites.is_observed(site) and compat.is_scanned(site)
        if scanned and np.ndim(site["value"]) > len(site["fn"].shape()):
            raise ValueError(
                f"The site {name!r}, in a scan, observes shape {np.shape(site['value'])} from a "
                f"distribution of shape {site['fn'].shape()}, and NumPyro cannot line up the "
                "steps. Put the site in a plate, or expand its distribution."
            )


def refuse_unsimulable(trace: Trace) -> None:
    """Raise for the first site, other than a factor, that forward sampling would get wrong."""
    for name, site in trace.items():
        if sites.is_subsampled(site):
            raise refusal(
                name,
                "is a subsampled plate, which sees only part of the data",
                "Validate with subsample_size=None",
            )
    for name, site in trace.items():
        if site["type"] == "sample" and not sites.is_factor(site) and (fault := _fault_of(site)):
            raise refusal(name, *fault)


def _fault_of(site: Site) -> Fault | None:
    kinds = [type(layer).__name__ for layer in sites.layers(site["fn"])]
    if site["scale"] is not None and np.any(np.asarray(site["scale"]) != 1):
        return Fault(
            "is scaled, which changes the density but not forward draws", "Remove the scale"
        )
    if any(kind.endswith("CensoredDistribution") for kind in kinds):
        return Fault(
            "is censored, and NumPyro samples it as if it were not",
            "Observe which values are censored at a Bernoulli site, and mask those values",
        )
    if sites.is_observed(site) and 1 < np.size(site["value"]) < math.prod(sites.data_shape(site)):
        return Fault(
            f"observes shape {np.shape(site['value'])} from a distribution of shape "
            f"{site['fn'].shape()}, which broadcast to {sites.data_shape(site)} and count each "
            "value many times",
            "Reshape the data or the distribution's parameters so that they agree",
        )
    return None


def factor(name: str, *, reads_data: bool = False) -> ValueError:
    """The error for a factor."""
    kind = "a factor that reads the observed data" if reads_data else "a factor"
    return refusal(
        name,
        f"is {kind}, which changes the density but not forward draws",
        "State it as a prior or an observed site",
    )


def flat_prior(name: str, site: Site) -> ValueError:
    """The error for a latent site that has no density at all."""
    kind = "is ImproperUniform" if sites.is_improper(site) else "is masked, and so has a flat prior"
    return refusal(name, f"{kind}, which cannot be sampled", "Give it a proper prior")


def random_observation(name: str) -> ValueError:
    """The error for an observed value that is computed from a latent site."""
    return refusal(
        name,
        "has an observed value that depends on a latent site",
        "Move that dependence into the distribution's parameters, as in Normal(mu, 1) with obs=y "
        "for Normal(0, 1) with obs=y - mu. If the latent site imputes missing values, put it in "
        "the data untransformed and add .mask(False) to its distribution, or they get two priors",
    )


def cycle(stuck: list[str], trace: Trace, arrays: dict[str, str]) -> ValueError:
    """The error for sites whose entries wait for each other. `arrays` names the sites' data."""
    name = next((name for name in stuck if name in arrays), stuck[-1])
    source = (
        f"takes its data from {arrays[name]!r}, which also shapes" if name in arrays else "shapes"
    )
    if sites.is_latent(trace[stuck[0]]):
        remedy = (
            f"Compute the numbers in the prior of {stuck[0]!r} outside the model, and pass them as "
            "arguments of their own"
        )
    else:
        remedy = (
            "If that is a statistic of the data, such as their mean, compute it outside the model "
            "and pass it as an argument of its own. If entries depend on their neighbours on both "
            "sides, state their joint distribution, such as dist.CAR or MultivariateNormal"
        )
    return refusal(
        name,
        f"{source} the distribution at {stuck[0]!r}, in a circle, so the model is not generative",
        remedy,
    )


def refuse_random_observations(model: Callable[[], Any], trace: Trace, flat: list[str]) -> None:
    """Raise if a latent site decides a mask, or an observed value that it does not impute."""
    key, imputing = jax.ShapeDtypeStruct((2,), np.uint32), {n: trace[n]["value"] for n in flat}

    def first_random(names: list[str], read: Callable[[Site], Any], varied: Values) -> str | None:
        """The first site of which the part `read(site)` depends on the key or on `varied`."""

        def is_random(chosen: list[str]) -> bool:
            def parts(given: tuple[jax.Array, Values], _: None) -> list:
                filled = handlers.substitute(model, data=imputing | given[1])
                run = handlers.trace(handlers.seed(filled, given[0])).get_trace()
                return [read(run[name]) for name in chosen]

            return sites.depends_on(parts, (key, varied), None)

        return next(name for name in names if is_random([name])) if is_random(names) else None

    observed = [name for name, site in trace.items() if sites.is_observed(site)]
    masked = [name for name in (*observed, *flat) if sites.masks_of(trace[name])]
    try:
        if name := first_random(observed, lambda site: site["value"], {}):
            raise random_observation(name)
    except NotImplementedError as error:
        site = _failing_site(handlers.substitute(model, data=imputing))
        raise ValueError(
            f"The model cannot be simulated: the site {site!r} has no sample method. Give it one; "
            f"or {_BY_HAND}. {CHECK_FIT}"
        ) from error
    if masked and (name := first_random(masked, sites.masks_of, imputing)):
        raise refusal(
            name,
            "has a mask that depends on a latent site",
            "Let the latent site choose the distribution's parameters, with jnp.where or a mixture",
        )


def _failing_site(model: Callable[[], Any]) -> str:
    """Return the name of the site whose distribution has no `sample` method."""
    reached: list[str] = []
    watched = handlers.substitute(model, substitute_fn=lambda site: reached.append(site["name"]))
    try:
        handlers.seed(watched, 0)()
    except NotImplementedError:
        return reached[-1]
    return "?"
