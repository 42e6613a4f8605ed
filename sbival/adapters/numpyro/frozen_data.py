"""Uses of the data that no simulation reaches: a second likelihood, and constants made of them."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from sbival.adapters.numpyro import data_reuse
from sbival.adapters.numpyro.carriers import Carrier
from sbival.adapters.numpyro.data_reuse import DataSource, Input
from sbival.adapters.numpyro.entries import counted
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.refusals import refusal
from sbival.adapters.numpyro.sites import Trace, Values, data_shape, is_observed, masks_of, probe
from sbival.adapters.reuse import copies, twice
from sbival.core.compile import jaxprs

_SIMULATED_FORM = (
    "Pass the data as one array, and take what you need from it inside the model with jax.numpy, "
    "as in Normal(phi * y[:-1], 1) with obs=y[1:]. If it is meant as a fixed covariate, pass zeros "
    "for the data"
)


def observed_values(trace: Trace, hidden: Values) -> Values:
    """Each site's data as a fit has them, with NaN where they are masked or `hidden`."""
    found = {}
    for name, site in trace.items():
        if is_observed(site):
            values = np.asarray(site["value"])
            values = values.astype(jax.dtypes.canonicalize_dtype(values.dtype))
            seen = np.asarray(counted(site, data_shape(site))) if masks_of(site) else True
            values = np.broadcast_to(copies.numbers(values), data_shape(site))
            found[name] = np.where(seen & ~np.asarray(hidden.get(name, False)), values, np.nan)
    return found


def refuse_double_counting(call: ModelCall, data: Values, shared: list[Input]) -> None:
    """Raise if two sites observe the same data. `shared` are the arrays that reach several."""
    # One placeholder that the user has put in several roles stands for several arrays.
    single = [place for place in shared if len(place.arguments) + len(place.held) == 1]
    pairs = (pair for place in single for pair in _sites_sharing(call, place) if pair)
    if pair := next(pairs, None) or twice.sharing_values(data):
        raise refusal(pair[1], twice.FAULT.format(other=pair[0]), twice.REMEDY)


def _sites_sharing(call: ModelCall, place: Input) -> Iterator[tuple[str, str] | None]:
    for template, holding in data_reuse.refillable(place.value):

        def observe(array: np.ndarray, holding: Callable = holding) -> Values:
            try:
                with np.errstate(all="ignore"):
                    trace = probe(data_reuse.model_with(call, [(place, holding(array))]))
            except Exception:  # The model cannot run with these values, so nothing is learnt.
                return {}
            return observed_values(trace, {})

        yield twice.sharing_entries(observe, template)


class _Constant(NamedTuple):
    """A fixed array. users(other) lists the sites that change if it holds those values."""

    label: str
    values: np.ndarray
    users: Callable[[np.ndarray], Iterable[str]]


def _given_constants(call: ModelCall, trace: Trace, simulated: list[Any]) -> Iterator[_Constant]:
    """The arrays that the model is given or has captured, before NumPy computes with them."""
    perturber = data_reuse.Perturber(call, trace)

    def users(place: Input, holding: Callable, other: np.ndarray) -> Iterable[str]:
        return perturber.changed_distributions(place, holding(other))

    for place in data_reuse.inputs_of(call):
        if hasattr(place.value, "columns") or not any(place.value is own for own in simulated):
            for values, holding in data_reuse.refillable(place.value):
                yield _Constant(repr(place.name), values, functools.partial(users, place, holding))


def _traced_constants(call: ModelCall, trace: Trace) -> Iterator[_Constant]:
    """The arrays in the traced density, however the model came by them."""
    names = [*call.sites.latent, *call.sites.observed]

    def densities(values: Values) -> list[jax.Array]:
        own = call.trace_at(values, {name: values[name] for name in call.sites.observed})
        return [own[name]["fn"].log_prob(own[name]["value"]) for name in names]

    shapes = call.sites.latent | call.sites.observed
    given = {name: np.broadcast_to(trace[name]["value"], shapes[name]) for name in names}
    with numpyro.validation_enabled(False):
        traced = jax.make_jaxpr(densities)(given)
    constants = jaxprs.lifted_constants(traced)

    def users(number: int, other: np.ndarray) -> Iterable[str]:
        before, after = (
            jaxprs.evaluate(
                traced, map(jnp.asarray, own), [*map(jnp.asarray, jax.tree.leaves(given))]
            )
            for own in (constants, [*constants[:number], other, *constants[number + 1 :]])
        )
        return itertools.compress(names, map(data_reuse.differ, before, after))

    for number, own in enumerate(map(np.asarray, constants)):
        yield _Constant(f"a constant of shape {own.shape}", own, functools.partial(users, number))


def refuse_copies(
    call: ModelCall, trace: Trace, data: Values, sources: list[DataSource], carriers: list[Carrier]
) -> list[str]:
    """Raise if a constant that shapes a distribution holds the `observed_values`, whole or shifted.

    Returns the sites whose distributions hold numbers from the data that are rightly kept fixed.
    """
    if not (lines := copies.real_lines(data)):
        return []
    simulated = [*(own.value for own in sources), *(own.place.value for own in carriers)]
    # To pass a covariate for the data too is a way to give a template of the right shape.
    templates = {own.site for own in sources if not own.is_unique}
    held, fresh = [], functools.cache(lambda: _simulated(call))
    for constant in (*_given_constants(call, trace, simulated), *_traced_constants(call, trace)):
        for copy in copies.copies_in(constant.values, lines):
            # Simulated data tell a harmful use from that of a total which all data sets share.
            changed = constant.values.flatten()
            changed[copy.places] = fresh()[copy.positions]
            users = list(constant.users(changed.reshape(constant.values.shape)))
            if copy.is_whole and copy.site in users and not copy.is_equal:
                continue  # The template is a line through a covariate, without noise.
            if copy.is_whole and copy.site in users and copy.site in templates:
                held += users
            elif users:
                raise refusal(
                    copy.site,
                    f"has {copy.in_words()} in {constant.label}, which shapes the distribution at "
                    f"{users[0]!r} and would keep these values in every simulation",
                    _SIMULATED_FORM,
                )
    for name, site in trace.items():
        if site["type"] == "sample" and copies.statistic_in(jax.tree.leaves(site["fn"]), lines):
            held.append(name)
    return list(dict.fromkeys(held))


def _simulated(call: ModelCall) -> np.ndarray:
    """One data set, flat and in the order of the sites, with values that any dtype can take."""
    data = call.simulate(jax.random.key(0), {})[1]
    flat = np.concatenate([copies.numbers(data[name]).ravel() for name in call.sites.observed])
    return np.nan_to_num(flat).clip(np.iinfo(np.int32).min, np.iinfo(np.int32).max)
