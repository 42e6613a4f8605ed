"""Refusing a NumPyro model that has a copy of its data which no simulation would renew.

In `regression(x=y[:-1], y=y[1:])` the two arguments are separate arrays, so perturbing one does not
show that it is the other. `adapters.reuse.copies` finds the copy by its values, and this module
asks whether that copy shapes a distribution.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro

from sbival.adapters.numpyro import data_reuse, sites
from sbival.adapters.numpyro.carriers import Carrier
from sbival.adapters.numpyro.data_reuse import DataSource, Input, Perturber
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.refusals import refusal
from sbival.adapters.numpyro.sites import Trace, Values
from sbival.adapters.reuse import copies
from sbival.core.compile import jaxprs

_SIMULATED_FORM = (
    "Pass the data as one array, and take what you need from it inside the model with jax.numpy, "
    "as in Normal(phi * y[:-1], 1) with obs=y[1:]. If it is meant as a fixed covariate, pass zeros "
    "for the data"
)


def observed_values(trace: Trace, hidden: Values) -> Values:
    """Each site's data as a fit has them, with NaN where they are masked or `hidden`."""
    data = {}
    for name, site in trace.items():
        if sites.is_observed(site):
            values, shape = np.asarray(site["value"]), sites.data_shape(site)
            values = values.astype(jax.dtypes.canonicalize_dtype(values.dtype))
            seen = np.asarray(sites.has_density(site, shape)) if sites.masks_of(site) else True
            values = np.broadcast_to(copies.numbers(values), shape)
            data[name] = np.where(seen & ~np.asarray(hidden.get(name, False)), values, np.nan)
    return data


def refuse_double_counting(
    call: ModelCall, trace: Trace, data: Values, shared: list[Input]
) -> None:
    """Raise if two sites observe the same data. `shared` are the arrays that reach several."""

    def observe(array: Input, refill: Callable, values: np.ndarray) -> Values:
        return observed_values(Perturber(call, trace, array).run(refill(values), {}), {})

    # An array with several references may be one placeholder that stands for several data sets.
    for array in (array for array in shared if len(array.references) == 1):
        for template, refill in data_reuse.refillable(array.value):
            if pair := copies.sharing_entries(functools.partial(observe, array, refill), template):
                raise refusal(*copies.counted_twice(*pair))
    if pair := copies.sharing_values(data):
        raise refusal(*copies.counted_twice(*pair))


class _Constant(NamedTuple):
    """A fixed array. `readers(other)` lists the sites that change if it holds other values."""

    label: str
    values: np.ndarray
    readers: Callable[[np.ndarray], Iterable[str]]


def _given_constants(call: ModelCall, trace: Trace, simulated: set[int]) -> Iterator[_Constant]:
    """The arrays that the model is given or has captured, but for those with `simulated` ids."""

    def readers(array: Input, refill: Callable, other: np.ndarray) -> Iterable[str]:
        return Perturber(call, trace, array).shaped_sites(refill(other))

    for array in data_reuse.inputs_of(call):
        # A table that holds the data in one column may hold a copy of them in another.
        if data_reuse.is_table(array.value) or id(array.value) not in simulated:
            for values, refill in data_reuse.refillable(array.value):
                yield _Constant(repr(array.name), values, functools.partial(readers, array, refill))


def _traced_constants(call: ModelCall, trace: Trace) -> Iterator[_Constant]:
    """The arrays in the traced density. These include arrays that the model computes with NumPy."""
    shapes = call.sites.latent | call.sites.observed

    def densities(values: Values) -> list[jax.Array]:
        run = call.trace_at(values, {name: values[name] for name in call.sites.observed})
        return [run[name]["fn"].log_prob(run[name]["value"]) for name in shapes]

    given = {name: np.broadcast_to(trace[name]["value"], shape) for name, shape in shapes.items()}
    with numpyro.validation_enabled(False):
        traced = jax.make_jaxpr(densities)(given)
    constants = jaxprs.lifted_constants(traced)

    def densities_with(arrays: list[Any]) -> list[jax.Array]:
        arguments = list(map(jnp.asarray, jax.tree.leaves(given)))
        return jaxprs.evaluate(traced, map(jnp.asarray, arrays), arguments)

    def readers(number: int, other: np.ndarray) -> Iterable[str]:
        after = densities_with([*constants[:number], other, *constants[number + 1 :]])
        return itertools.compress(shapes, map(data_reuse.differ, densities_with(constants), after))

    for number, values in enumerate(map(np.asarray, constants)):
        label = f"a constant of shape {values.shape}"
        yield _Constant(label, values, functools.partial(readers, number))


def refuse_copies(
    call: ModelCall, trace: Trace, data: Values, holders: list[DataSource | Carrier]
) -> list[str]:
    """Raise if a constant that shapes a distribution holds the `observed_values`, whole or shifted.

    Returns the sites whose distributions hold numbers from the data that are rightly kept fixed.
    """
    if not (observed := copies.real_series(data)):
        return []
    simulated = {id(holder.array.value) for holder in holders}
    # A user may pass the covariate as the data too, just to give a template of the right shape.
    placeholders = {h.site for h in holders if isinstance(h, DataSource) and not h.is_unique}
    held_fixed, fresh = [], functools.cache(lambda: _simulated(call))
    for constant in (*_given_constants(call, trace, simulated), *_traced_constants(call, trace)):
        for copy in copies.copies_in(constant.values, observed):
            # The copy is replaced with simulated data. That changes no site which reads only what
            # all data sets share, such as a multinomial's total.
            changed = constant.values.flatten()
            changed[copy.places] = fresh()[copy.positions]
            readers = list(constant.readers(changed.reshape(constant.values.shape)))
            is_covariate = copy.is_whole and copy.site in readers
            if is_covariate and not copy.is_equal:
                continue  # The data are a placeholder made from the covariate, such as 2 * x + 1.
            if is_covariate and copy.site in placeholders:
                held_fixed += readers
            elif readers:
                raise refusal(
                    copy.site,
                    f"has {copy.in_words()} in {constant.label}, which shapes the distribution at "
                    f"{readers[0]!r} and would keep these values in every simulation",
                    _SIMULATED_FORM,
                )
    for name, site in trace.items():
        if site["type"] == "sample" and copies.holds_statistic(
            jax.tree.leaves(site["fn"]), observed
        ):
            held_fixed.append(name)
    return list(dict.fromkeys(held_fixed))


def _simulated(call: ModelCall) -> np.ndarray:
    """One data set, flat and in the order of the sites, with values that any dtype can take."""
    data = call.simulate(jax.random.key(0), {})[1]
    flat = np.concatenate([copies.numbers(data[name]).ravel() for name in call.sites.observed])
    return np.nan_to_num(flat).clip(np.iinfo(np.int32).min, np.iinfo(np.int32).max)
