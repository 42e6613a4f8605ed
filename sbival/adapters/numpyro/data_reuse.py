"""Finding data that a model also uses in a prior or as a covariate.

Simulated data are set at the observed sites. Any other use of the data would keep the template's
values, unless their array is replaced too. To find such uses, each array that the model is given or
has captured is perturbed in turn, to see which sites change.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers

from sbival.adapters.numpyro import captured
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.sites import Trace, Values, probe

_MOST_COLUMNS = 32


class DataSource(NamedTuple):
    """An array that observed values come from.

    Attributes:
        value: The array, as the user gave it.
        arguments: Its indices among the leaves of the model's arguments.
        site: The site that observes it untransformed, if any.
        is_unique: Whether the model has this same object in no other role.
    """

    value: Any
    arguments: tuple[int, ...]
    site: str | None
    is_unique: bool

    def simulated(self, data: Values) -> Any:
        """Return the value that a guide gets in place of this array, for these simulated data."""
        if self.site is not None:
            return data[self.site]
        if isinstance(self.value, np.ndarray | jax.Array):
            # The model transforms the array, so its simulated value is unknown. NaN makes a guide
            # that reads more than its shape fail, where it would otherwise fit the template.
            return jax.numpy.full(self.value.shape, np.nan)
        return self.value


class Input(NamedTuple):
    """An array, and the arguments and captured variables in which it is perturbed at once."""

    name: str
    value: Any
    arguments: tuple[int, ...]
    held: tuple[captured.CapturedArray, ...]

    @property
    def is_argument(self) -> bool:
        """Whether the model gets it as an argument, now or bound beforehand."""
        return bool(self.arguments) or any(held.is_argument for held in self.held)


class Reuse(NamedTuple):
    """An array that an observed site's data come from, and a site whose distribution it shapes."""

    array: Input
    elsewhere: str

    def in_words(self) -> str:
        """What the observed site does."""
        return (
            f"takes its data from {self.array.name!r}, which also shapes the distribution at "
            f"{self.elsewhere!r}"
        )


def model_with(call: ModelCall, replaced: list[tuple[Input, Any]]) -> Callable[[], Any]:
    """Return the model with other values for some inputs, as a function without arguments."""
    leaves, structure = jax.tree.flatten(dict(call.arguments.arguments), captured.is_array)
    holders = _holders(call)
    for place, value in replaced:
        for held in place.held:
            holders = captured.replaced(holders, held.path, value)
    variant, *objects = holders
    leaves = [old if new is None else new for old, new in zip(leaves, objects, strict=True)]
    for place, value in replaced:
        for number in place.arguments:
            leaves[number] = value
    return call.with_arguments(jax.tree.unflatten(structure, leaves), variant)


def _holders(call: ModelCall) -> tuple:
    """Return what may have captured arrays: the model, then each leaf of its arguments.

    A leaf that is itself an array is given as None.
    """
    leaves = jax.tree.leaves(dict(call.arguments.arguments), captured.is_array)
    return call.model, *(None if captured.is_array(leaf) else leaf for leaf in leaves)


def inputs_of(call: ModelCall) -> list[Input]:
    """List the arrays to perturb.

    Each argument is an input of its own, as one array of zeros may be passed as both a covariate
    and the template. All other references to one object form one input. So do all references to
    an array that `handlers.condition` holds, since it is the data wherever it appears.
    """
    paths = jax.tree_util.tree_flatten_with_path(dict(call.arguments.arguments), captured.is_array)
    found = [
        Input(jax.tree_util.keystr(path, simple=True, separator="."), leaf, (place,), ())
        for place, (path, leaf) in enumerate(paths[0])
        if captured.is_array(leaf)
    ]
    held = captured.arrays_in(_holders(call))
    found += [Input(each.name, each.value, (), (each,)) for each in held]
    conditioned = {id(each.value) for each in held if each.is_conditioned}
    groups: dict[tuple[int, int | None], Input] = {}
    for number, new in enumerate(found):
        alone = new.is_argument and id(new.value) not in conditioned
        key = (id(new.value), number if alone else None)
        old = groups.get(key, new._replace(arguments=(), held=()))
        groups[key] = old._replace(
            arguments=old.arguments + new.arguments, held=old.held + new.held
        )
    return list(groups.values())


def _perturbed(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "b":
        return ~values
    if values.dtype.kind == "f":
        factors = np.random.default_rng(0).uniform(0.7, 0.9, values.shape)
        return (values * factors + 0.05 * factors).astype(values.dtype)
    return np.where(values > 0, values - 1, values + 1).astype(values.dtype)


def _perturbed_the_other_way(values: np.ndarray) -> np.ndarray:
    return _perturbed(values) if values.dtype.kind == "b" else 2 * values - _perturbed(values)


def _as_type_of(original: Any, values: np.ndarray) -> Any:
    if isinstance(original, list | float):
        return values.tolist()
    if hasattr(original, "iloc"):
        changed = original.copy()
        changed.iloc[:] = values
        return changed
    return jax.numpy.asarray(values) if isinstance(original, jax.Array) else values


def refillable(leaf: Any) -> Iterator[tuple[np.ndarray, Callable[[np.ndarray], Any]]]:
    """Yield the leaf's values, or each column of a table, and a way to replace them."""
    if hasattr(leaf, "columns"):
        for name in leaf.select_dtypes(["number", "bool"]).columns:
            yield leaf[name].to_numpy(), functools.partial(_with_column, leaf, name)
    elif not _is_key(leaf) and (values := np.asarray(leaf)).dtype.kind in "biuf":
        widened = leaf.astype(float) if hasattr(leaf, "iloc") else leaf
        yield values, functools.partial(_as_type_of, widened)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _with_column(table: Any, name: Any, values: np.ndarray) -> Any:
    changed = table.copy()
    changed[name] = values
    return changed


def _perturbations(leaf: Any, perturb: Callable = _perturbed) -> Iterator[Any]:
    """Yield the leaf with all values perturbed, and then, for a table, with each column alone."""
    if hasattr(leaf, "columns"):
        numeric = leaf.select_dtypes(["number", "bool"]).columns
        changes = {name: perturb(leaf[name].to_numpy()) for name in numeric}
        for chosen in [changes, *({name: new} for name, new in changes.items())]:
            frame = leaf.copy()
            for name, new in chosen.items():
                frame[name] = new
            yield frame
        return
    values = np.asarray(leaf)
    if values.dtype.kind not in "biuf":
        return
    perturbed = perturb(values)
    yield _as_type_of(leaf, perturbed)
    if values.ndim == 2 and 1 < values.shape[1] <= _MOST_COLUMNS:
        for column in range(values.shape[1]):
            yield _as_type_of(
                leaf, np.where(np.arange(values.shape[1]) == column, perturbed, values)
            )


def _far_values(leaf: Any) -> Iterator[Any]:
    """Yield the leaf far above and far below its values, for a use that has a threshold."""
    values = np.asarray(leaf) if not hasattr(leaf, "columns") else np.zeros((), bool)
    if values.dtype.kind == "f":
        far = np.minimum(1e3 * (1 + abs(values)), np.finfo(values.dtype).max).astype(values.dtype)
        yield from (_as_type_of(leaf, own) for own in (far, -far))
    elif values.dtype.kind in "iu":
        yield _as_type_of(leaf, np.full_like(values, min(1000, np.iinfo(values.dtype).max)))


def _differences(first: Any, second: Any) -> np.ndarray:
    if np.shape(first) != np.shape(second):
        return np.array(True)
    first, second = np.asarray(first, float), np.asarray(second, float)
    return ~np.isclose(first, second, rtol=1e-6, atol=0, equal_nan=True)


def differ(first: Any, second: Any) -> bool:
    """Whether two arrays differ by more than rounding."""
    return bool(_differences(first, second).any())


class Perturber:
    """Runs the model with one of its inputs replaced."""

    def __init__(self, call: ModelCall, trace: Trace) -> None:
        self._call, self._trace = call, trace
        self.template = {name: trace[name]["value"] for name in call.sites.observed}

    def _run(self, place: Input, value: Any, fixed: dict[str, Any]) -> Trace | None:
        try:
            model = model_with(self._call, [(place, value)])
            with np.errstate(all="ignore"):
                trace = probe(handlers.substitute(model, data=fixed))
        except Exception:  # The model cannot run with this value, so nothing is learnt.
            return None
        return trace if trace.keys() == self._trace.keys() else None

    def changed_observations(self, place: Input, value: Any) -> dict[str, np.ndarray]:
        """Return the observed sites whose values change, and which of their entries do."""
        if (trace := self._run(place, value, {})) is None:
            return {}
        changes = {n: _differences(trace[n]["value"], old) for n, old in self.template.items()}
        return {name: entries for name, entries in changes.items() if entries.any()}

    def changed_distributions(self, place: Input, value: Any) -> Iterator[str]:
        """Yield the sites whose distributions change although every site keeps its value."""
        samples = {name: site for name, site in self._trace.items() if site["type"] == "sample"}
        trace = self._run(place, value, {name: site["value"] for name, site in samples.items()})
        for name, site in samples.items() if trace else ():
            old, new = (jax.tree.leaves(each["fn"]) for each in (site, trace[name]))  # type: ignore[index]
            if len(old) != len(new) or any(map(differ, old, new)):
                yield name

    def changed_distribution(self, place: Input, value: Any) -> str | None:
        """Return the first of those sites."""
        return next(self.changed_distributions(place, value), None)


def shapes_through(call: ModelCall, trace: Trace, place: Input, entries: np.ndarray) -> bool:
    """Whether those entries of the array that are true in `entries` shape any distribution."""
    perturber, leaf = Perturber(call, trace), place.value
    for changed in (next(_perturbations(leaf)), *_far_values(leaf)):
        partly = _as_type_of(leaf, np.where(entries, np.asarray(changed), np.asarray(leaf)))
        if perturber.changed_distribution(place, partly):
            return True
    return False


def _fresh_data(call: ModelCall, site: str) -> np.ndarray:
    try:
        return np.asarray(call.simulate(jax.random.key(0), {})[1][site])
    except (ValueError, NotImplementedError):  # A model for `numpyro_samplers` need not simulate.
        return np.zeros(())


class _Effect(NamedTuple):
    """The entries of a site that an array or column changes, and a site that it shapes, if any."""

    array: Input
    site: str
    entries: np.ndarray
    elsewhere: str | None


def _effects(perturber: Perturber, place: Input, values: Iterable[Any]) -> list[_Effect]:
    changes = (perturber.changed_observations(place, value) for value in values)
    return [_Effect(place, *own, None) for change in changes for own in change.items()]


def _effects_by_column(perturber: Perturber, place: Input) -> list[_Effect]:
    found = []
    both_ways = (_perturbations(place.value, way) for way in (_perturbed, _perturbed_the_other_way))
    for one_way, other_way in list(zip(*both_ways, strict=True))[1:]:
        if own := _effects(perturber, place, [one_way]):
            elsewhere = perturber.changed_distribution(place, one_way)
            # Data that a threshold has made binary change one way or the other.
            own += [] if elsewhere else _effects(perturber, place, [other_way])
            found += [effect._replace(elsewhere=elsewhere) for effect in own]
    return found


def _reuses(effects: list[_Effect]) -> list[Reuse]:
    """Of the effects on one site, those by which its data shape a distribution.

    An index or an exposure also changes both values and a distribution. But then the data are
    something else, which changes the same entries and nothing more.
    """
    alone = [own.entries for own in effects if own.elsewhere is None]
    return list(
        {
            id(own.array): Reuse(own.array, own.elsewhere)
            for own in effects
            if own.elsewhere and not any(np.any(own.entries & other) for other in alone)
        }.values()
    )


class Uses(NamedTuple):
    """Where a model's data come from, and where else they go.

    Attributes:
        sources: The arrays that hold data and shape no distribution.
        reused: By observed site, the arrays that hold its data and also shape a distribution.
        shared: The arrays that the data of more than one site come from.
    """

    sources: list[DataSource]
    reused: dict[str, list[Reuse]]
    shared: list[Input]


def find_uses(call: ModelCall, trace: Trace, has_flat_sites: bool = False) -> Uses:
    """Find the arrays that hold the data. A model that `has_flat_sites` cannot be run forwards."""
    perturber, sources, shared = Perturber(call, trace), [], []
    effects: list[_Effect] = []
    inputs = inputs_of(call)
    sizes = {name: np.size(value) for name, value in perturber.template.items()}
    for place in inputs:
        leaf = place.value
        # Skip captured arrays smaller than a site: they cannot be its data, and may be many.
        holds = {name for name in sizes if place.is_argument or np.size(leaf) >= sizes[name]}
        whole = next(_perturbations(leaf), None) if holds else None
        changed = {} if whole is None else perturber.changed_observations(place, whole)
        if not (moved := [name for name in changed if name in holds]):
            continue
        shared += [place] * (len(moved) > 1)
        direct = None
        if not hasattr(leaf, "columns"):
            direct = next((n for n in moved if not differ(leaf, perturber.template[n])), None)
        other = perturber.changed_distribution(place, whole)
        for far in _far_values(leaf):
            other = other or perturber.changed_distribution(place, far)
        if other is not None and direct is not None and not has_flat_sites:
            # Try again with simulated data. A model may use what all simulated data sets share,
            # such as a multinomial's total, and the perturbation changed that too.
            fresh = _fresh_data(call, direct)
            if fresh.ndim > 0 and fresh.shape == np.shape(leaf) and differ(fresh, leaf):
                other = perturber.changed_distribution(place, _as_type_of(leaf, fresh))
        own = [_Effect(place, name, changed[name], other) for name in moved]
        if other is None:
            own += [e for e in _effects(perturber, place, _far_values(leaf)) if e.site in moved]
            is_unique = sum(each.value is leaf for each in inputs) == 1
            sources.append(DataSource(leaf, place.arguments, direct, is_unique))
        elif direct is None:
            own = _effects_by_column(perturber, place) or own
        effects += own
    reused = {name: _reuses([own for own in effects if own.site == name]) for name in sizes}
    return Uses(sources, {name: found for name, found in reused.items() if found}, shared)
