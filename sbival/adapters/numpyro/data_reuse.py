"""Finding the arrays that hold a model's data, and whether they also shape a distribution.

Simulated data are set at the observed sites. In `Normal(phi * y[:-1], 1)` with `obs=y[1:]`, the
mean would still come from the template, unless the array `y` is replaced too. To find such uses,
each array that the model is given or has captured is perturbed in turn, to see which sites change.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers

from sbival.adapters.numpyro import captured
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.sites import Trace, Values, probe

_MOST_COLUMNS = 32
"""A wider matrix is perturbed only as a whole, since each column costs runs of the model."""
_FAR = 1000
"""Values are moved this many times as far from 0, to cross any threshold that the model has."""
_ROUNDING = 1e-6
"""A relative change that float32's rounding could make."""


class Input(NamedTuple):
    """An array, and those references to it that are perturbed together.

    Each reference's path starts at the tuple (model, *leaves of the model's arguments).
    """

    name: str
    value: Any
    references: tuple[captured.CapturedArray, ...]

    @property
    def leaf_indices(self) -> list[int]:
        """Where the array is itself a leaf of the model's arguments."""
        return [path[0][1] - 1 for path, _ in self.references if len(path) == 1]

    @property
    def is_argument(self) -> bool:
        """Whether the model gets the array as an argument, in the call or bound beforehand."""
        return bool(self.leaf_indices) or any(held.is_argument for held in self.references)


class DataSource(NamedTuple):
    """An array that holds data and shapes no distribution.

    `site` observes it untransformed, if any does. It `is_unique` if it has no other role.
    """

    array: Input
    site: str | None
    is_unique: bool

    def stands_for(self, held: captured.CapturedArray) -> bool:
        """Whether an array that a guide holds is surely these data, and not a shared constant."""
        is_data = held.is_argument or (self.site is not None and np.ndim(held.value) > 0)
        return held.value is self.array.value and self.is_unique and is_data

    def simulated(self, data: Values) -> Any:
        """Return the value that a guide gets in place of this array, for these simulated data."""
        if self.site is not None:
            return data[self.site]
        if isinstance(value := self.array.value, np.ndarray | jax.Array):
            # The model transforms the array, so its simulated value is unknown. NaN makes a guide
            # that reads more than its shape fail, where it would otherwise fit the template.
            return jax.numpy.full(value.shape, np.nan)
        return value


class Effect(NamedTuple):
    """Perturbing `array` changes these `entries` of a site's data, and maybe a distribution."""

    array: Input
    site: str
    entries: np.ndarray
    shaped_site: str | None = None

    def in_words(self) -> str:
        return (
            f"takes its data from {self.array.name!r}, which also shapes the distribution at "
            f"{self.shaped_site!r}"
        )


def model_with(call: ModelCall, replaced: list[tuple[Input, Any]]) -> Callable[[], Any]:
    """Return the model with other values for some inputs, as a function without arguments."""
    leaves, structure = jax.tree.flatten(dict(call.arguments.arguments), captured.is_array)
    root = (call.model, *leaves)
    for array, value in replaced:
        for reference in array.references:
            root = captured.replaced(root, reference.path, value)
    return call.with_arguments(jax.tree.unflatten(structure, root[1:]), root[0])


def inputs_of(call: ModelCall) -> list[Input]:
    """List the arrays to perturb.

    Each argument is a separate input, as one array of zeros may be passed as both a covariate and
    the template. All other references to one object form one input. So do all references to an
    array that `handlers.condition` holds, since it is the data wherever it appears.
    """
    leaves, _ = jax.tree.flatten_with_path(dict(call.arguments.arguments), captured.is_array)
    references = captured.arrays_in((call.model, *(leaf for _, leaf in leaves)))
    conditioned = {id(held.value) for held in references if held.is_conditioned}
    groups: dict[tuple[int, int | None], Input] = {}
    for number, held in enumerate(references):
        single, name = Input(held.name, held.value, (held,)), held.name
        for index in single.leaf_indices:
            name = jax.tree_util.keystr(leaves[index][0], simple=True, separator=".")
        is_separate = single.is_argument and id(held.value) not in conditioned
        key = (id(held.value), number if is_separate else None)
        group = groups.get(key, Input(name, held.value, ()))
        groups[key] = group._replace(references=(*group.references, held))
    return list(groups.values())


def is_table(value: Any) -> bool:
    return hasattr(value, "columns")


def _as_type_of(original: Any, values: np.ndarray) -> Any:
    if isinstance(original, list | float):
        return values.tolist()
    if hasattr(original, "iloc"):
        changed = original.copy()
        changed.iloc[:] = values
        return changed
    return jax.numpy.asarray(values) if isinstance(original, jax.Array) else values


def _numeric_columns(table: Any) -> dict[Any, np.ndarray]:
    return {name: table[name].to_numpy() for name in table.select_dtypes(["number", "bool"])}


def _with_columns(table: Any, columns: dict[Any, np.ndarray]) -> Any:
    changed = table.copy()
    for name, values in columns.items():
        changed[name] = values
    return changed


def _is_numeric(value: Any) -> bool:
    dtype = value.dtype if isinstance(value, jax.Array) else np.asarray(value).dtype
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"  # A key's dtype is not NumPy's.


def refillable(value: Any) -> Iterator[tuple[np.ndarray, Callable[[np.ndarray], Any]]]:
    """Yield the input's numbers, by column for a table, and a function that puts others there."""
    if is_table(value):
        for name, column in _numeric_columns(value).items():
            yield column, functools.partial(lambda key, new: _with_columns(value, {key: new}), name)
    elif _is_numeric(value):
        widened = value.astype(float) if hasattr(value, "iloc") else value
        yield np.asarray(value), functools.partial(_as_type_of, widened)


def _nudged(values: np.ndarray) -> np.ndarray:
    """Change every value a little, in a way that keeps counts, scales and probabilities valid."""
    if values.dtype.kind == "b":
        return ~values
    if values.dtype.kind == "f":
        factors = np.random.default_rng(0).uniform(0.7, 0.9, values.shape)
        return (values * factors + 0.05 * factors).astype(values.dtype)
    return np.where(values > 0, values - 1, values + 1).astype(values.dtype)


def _nudged_the_other_way(values: np.ndarray) -> np.ndarray:
    return ~values if values.dtype.kind == "b" else 2 * values - _nudged(values)


def _perturbations(value: Any, nudge: Callable = _nudged) -> Iterator[Any]:
    """Yield the input with all its numbers nudged, and then with each column nudged alone."""
    if is_table(value):
        columns = {name: nudge(column) for name, column in _numeric_columns(value).items()}
        yield _with_columns(value, columns)
        yield from (_with_columns(value, {name: new}) for name, new in columns.items())
    elif _is_numeric(value):
        nudged = nudge(values := np.asarray(value))
        yield _as_type_of(value, nudged)
        if values.ndim == 2 and 1 < values.shape[1] <= _MOST_COLUMNS:
            for is_chosen in np.eye(values.shape[1], dtype=bool):
                yield _as_type_of(value, np.where(is_chosen, nudged, values))


def _far_values(value: Any) -> Iterator[Any]:
    """Yield the input far above and far below its values, for a use such as `y[:-1] > 1`."""
    if is_table(value):
        return
    if (values := np.asarray(value)).dtype.kind == "f":
        far = np.minimum(_FAR * (1 + abs(values)), np.finfo(values.dtype).max).astype(values.dtype)
        yield from (_as_type_of(value, far), _as_type_of(value, -far))
    elif values.dtype.kind in "iu":
        yield _as_type_of(value, np.full_like(values, min(_FAR, np.iinfo(values.dtype).max)))


def _differences(first: Any, second: Any) -> np.ndarray:
    if np.shape(first) != np.shape(second):
        return np.array(True)
    first, second = np.asarray(first, float), np.asarray(second, float)
    return ~np.isclose(first, second, rtol=_ROUNDING, atol=0, equal_nan=True)


def differ(first: Any, second: Any) -> bool:
    """Whether two arrays differ by more than rounding."""
    return bool(_differences(first, second).any())


class Perturber(NamedTuple):
    """Runs the model with other values for one input, and compares the result with `trace`."""

    call: ModelCall
    trace: Trace
    array: Input

    def run(self, value: Any, fixed: Values) -> Trace:
        """The trace with the sites in `fixed` at those values. It is empty if the model fails."""
        try:
            model = model_with(self.call, [(self.array, value)])
            with np.errstate(all="ignore"):
                return probe(handlers.substitute(model, data=fixed))
        except Exception:  # The model cannot run with this value, so nothing is learnt.
            return {}

    def effects(self, values: Iterable[Any]) -> list[Effect]:
        """Which entries of the observed sites change, for each of these values in turn."""
        traces = (self.run(value, {}) for value in values)
        effects = [
            Effect(self.array, name, _differences(trace[name]["value"], self.trace[name]["value"]))
            for trace in traces
            if trace.keys() == self.trace.keys()
            for name in self.call.sites.observed
        ]
        return [effect for effect in effects if effect.entries.any()]

    def shaped_sites(self, value: Any) -> Iterator[str]:
        """Yield the sites whose distributions change, although every site keeps its value."""
        fixed = {n: site["value"] for n, site in self.trace.items() if site["type"] == "sample"}
        trace = self.run(value, fixed)
        for name in fixed if trace.keys() == self.trace.keys() else ():
            old, new = jax.tree.leaves(self.trace[name]["fn"]), jax.tree.leaves(trace[name]["fn"])
            if len(old) != len(new) or any(map(differ, old, new)):
                yield name

    def first_shaped_site(self, values: Iterable[Any]) -> str | None:
        return next((name for value in values for name in self.shaped_sites(value)), None)

    def shapes_through(self, entries: np.ndarray) -> bool:
        """Whether the part of the array at which `entries` is true shapes any distribution."""
        value = self.array.value
        changes = (next(_perturbations(value)), *_far_values(value))
        partly = (np.where(entries, np.asarray(new), np.asarray(value)) for new in changes)
        return self.first_shaped_site(_as_type_of(value, new) for new in partly) is not None

    def effects_by_column(self) -> list[Effect]:
        """Tell apart the columns of a table or matrix, where one is data and another covariate."""
        effects, value = [], self.array.value
        pairs = zip(
            _perturbations(value), _perturbations(value, _nudged_the_other_way), strict=True
        )
        for one_way, other_way in list(pairs)[1:]:
            if changes := self.effects([one_way]):
                if (shaped := self.first_shaped_site([one_way])) is None:
                    # An entry that a threshold made binary changes in only one direction.
                    changes += self.effects([other_way])
                effects += [effect._replace(shaped_site=shaped) for effect in changes]
        return effects


def shaped_by(call: ModelCall, trace: Trace, array: Input) -> set[str]:
    """All the sites whose distributions change with the array."""
    values = (*itertools.islice(_perturbations(array.value), 1), *_far_values(array.value))
    return {name for value in values for name in Perturber(call, trace, array).shaped_sites(value)}


def _fresh_data(call: ModelCall, site: str) -> np.ndarray:
    try:
        return np.asarray(call.simulate(jax.random.key(0), {})[1][site])
    except (ValueError, NotImplementedError):  # A model for `numpyro_samplers` need not simulate.
        return np.zeros(())


def _reuses(effects: list[Effect]) -> list[Effect]:
    """From the effects on one site, pick one for each array of data that shapes a distribution.

    With `obs=y / exposure`, the exposure may change both the data and a distribution. It is not the
    data, because another array changes the same entries and no distribution.
    """
    data_only = [effect.entries for effect in effects if effect.shaped_site is None]
    by_array = {
        id(effect.array): effect
        for effect in effects
        if effect.shaped_site and not any(np.any(effect.entries & other) for other in data_only)
    }
    return list(by_array.values())


class Uses(NamedTuple):
    """Where a model's data come from, and where else they go.

    Attributes:
        sources: The arrays that hold data and shape no distribution.
        reused: By observed site, the arrays that hold its data and also shape a distribution.
        shared: The arrays that the data of more than one site come from.
    """

    sources: list[DataSource]
    reused: dict[str, list[Effect]]
    shared: list[Input]


def find_uses(call: ModelCall, trace: Trace, has_flat_sites: bool = False) -> Uses:
    """Find the arrays that hold the data. A model that `has_flat_sites` cannot be run forwards."""
    sources, shared, effects, inputs = [], [], list[Effect](), inputs_of(call)
    data = {name: trace[name]["value"] for name in call.sites.observed}
    for array in inputs:
        value, perturber = array.value, Perturber(call, trace, array)
        # A captured array that is smaller than a site cannot be its data, and there may be many.
        possible = {n for n in data if array.is_argument or np.size(value) >= np.size(data[n])}
        if not possible or (nudged := next(_perturbations(value), None)) is None:
            continue
        changes = [effect for effect in perturber.effects([nudged]) if effect.site in possible]
        if not (sites := [effect.site for effect in changes]):
            continue
        if len(sites) > 1:
            shared.append(array)
        # This is the site that observes the array as it is, if there is one.
        direct = next(
            (n for n in sites if not is_table(value) and not differ(value, data[n])), None
        )
        shaped = perturber.first_shaped_site([nudged, *_far_values(value)])
        if shaped is not None and direct is not None and not has_flat_sites:
            # Try again with simulated data. A model may use what all simulated data sets share,
            # such as a multinomial's total, and the perturbation changed that too.
            fresh = _fresh_data(call, direct)
            if fresh.ndim > 0 and fresh.shape == np.shape(value) and differ(fresh, value):
                shaped = perturber.first_shaped_site([_as_type_of(value, fresh)])
        changes = [effect._replace(shaped_site=shaped) for effect in changes]
        if shaped is None:
            changes += [far for far in perturber.effects(_far_values(value)) if far.site in sites]
            is_unique = sum(other.value is value for other in inputs) == 1
            sources.append(DataSource(array, direct, is_unique))
        elif direct is None:
            changes = perturber.effects_by_column() or changes
        effects += changes
    reused = {name: _reuses([e for e in effects if e.site == name]) for name in data}
    return Uses(sources, {name: reuses for name, reuses in reused.items() if reuses}, shared)
