"""Arrays that hold observed data and also shape a distribution, as an autoregression's series does.

Such an array is rebuilt from the simulated data before each run of the model.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from sbival.adapters.numpyro.data_reuse import Input, Reuse, model_with, shapes_through
from sbival.adapters.numpyro.entries import counted
from sbival.adapters.numpyro.links import Link, find_links, marked, rebuilt
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.refusals import refusal
from sbival.adapters.numpyro.sites import Trace, Values, probe
from sbival.adapters.numpyro.traced_data import WithKnownGaps


class Carrier(NamedTuple):
    """An array of the model's, with its `template` in a dtype that can hold simulated data."""

    place: Input
    template: np.ndarray
    links: list[Link]
    shows_gaps: bool

    def wrapped(self, array: Any) -> Any:
        """The array in the form that the model can take."""
        return WithKnownGaps(array, self.template) if self.shows_gaps else array

    def simulated(self, data: Values) -> Any:
        """What the model gets in place of the array, for these simulated data."""
        return self.wrapped(rebuilt(self.template, self.links, data))

    def note(self) -> str:
        """What a reader of the report should know of it."""
        known = int((self.template == self.template).sum())
        fixed = known - sum(len(link.places) for link in self.links)
        kept = f" Entries that no site observes stay as given: {fixed:,}." if fixed else ""
        return (
            f"The data in {self.place.name!r} also shape the model's distributions, so each fit "
            f"got them as simulated.{kept}"
        )

    def feeds_back(self, call: ModelCall, trace: Trace) -> bool:
        """Whether observed entries shape a distribution, and not just a series' fixed start."""
        observed = marked(self.template.shape, [link.places for link in self.links])
        return shapes_through(call, trace, self.place, observed)


def find_carriers(
    call: ModelCall, trace: Trace, reused: dict[str, list[Reuse]], imputed: Values
) -> list[Carrier]:
    """The arrays behind the `reused` sites. `imputed` marks the entries that latent sites fill."""
    places = {id(use.array): use.array for uses in reused.values() for use in uses}
    found = {key: _carrier(call, trace, place, imputed) for key, place in places.items()}
    carriers = [each for each in found.values() if isinstance(each, Carrier)]
    for name, uses in reused.items():
        entries = [k.entries for each in carriers for k in each.links if k.site == name]
        if entries and not _repeats(np.concatenate(entries)):
            continue
        faults = [(use, fault) for use in uses if isinstance(fault := found[id(use.array)], tuple)]
        use, fault = next(((u, f) for u, f in faults if len(f) == 2), (uses[-1], _COMPUTED))
        raise refusal(name, f"{use.in_words()}, {fault[0]}", fault[1])
    return carriers


_COMPUTED = (
    "but what it observes is computed from several entries, or in a way that cannot be undone",
    "Observe the entries themselves, as in obs=y[1:], and move the rest into the distribution's "
    "parameters; or transform the data before you pass them",
)
_TABLE = (
    "but it is a table of pandas",
    "Pass the observed column as an array of its own, with to_numpy()",
)
_TWICE = (
    "but some of its entries are observed twice",
    "Observe each entry at one site, once",
)


def _repeats(indices: np.ndarray) -> bool:
    return len(np.unique(indices)) < len(indices)


def _carrier(
    call: ModelCall, trace: Trace, place: Input, imputed: Values
) -> Carrier | tuple[str, str]:
    """The array as a carrier, or else why it cannot be one and the remedy."""
    if hasattr(place.value, "columns"):
        return _TABLE
    template = np.asarray(place.value)
    template = template.astype(jax.dtypes.canonicalize_dtype(template.dtype))
    for shows_gaps in (False, True):
        carrier = Carrier(place, template, [], shows_gaps)
        try:
            links = _links(call, trace, carrier, imputed)
            break
        except Exception as error:  # The model's own code may fail in any way on a traced array.
            cause = f"{type(error).__name__}: {str(error).splitlines()[0]}"
    else:
        return (
            f"but the model cannot run on simulated values of it ({cause})",
            "Read it with jax.numpy alone, and pass what is fixed, such as the indices of missing "
            "values, as arguments of their own",
        )
    if not links:
        return _COMPUTED
    if _repeats(np.concatenate([link.places for link in links])):
        # Padding may repeat an index under a mask.
        shapes = call.sites.observed
        links = [k.where(np.asarray(counted(trace[k.site], shapes[k.site]))) for k in links]
        if _repeats(np.concatenate([link.places for link in links])):
            return _TWICE
    if not all(trace[link.site]["fn"].support.is_discrete for link in links):
        template = template.astype(jnp.result_type(float))
    elif template.dtype.kind in "iu":
        template = template.astype(jnp.result_type(int))
    return carrier._replace(template=template, links=links)


def _links(call: ModelCall, trace: Trace, carrier: Carrier, imputed: Values) -> list[Link] | None:
    latents = {name: trace[name]["value"] for name in call.sites.latent}

    def observe(array: jax.Array) -> Values:
        model = model_with(call, [(carrier.place, carrier.wrapped(array))])
        own = probe(handlers.substitute(model, data=latents))
        return {n: jnp.broadcast_to(own[n]["value"], s) for n, s in call.sites.observed.items()}

    return find_links(observe, carrier.template, trace, imputed)
