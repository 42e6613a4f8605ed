"""Finding data that a model also uses in a prior or as a covariate.

Simulated data reach the model at its observed sites alone, so any other use of the argument would
keep the template's values, and another model than the user's would be validated. Each array
argument is perturbed in turn to see what it moves.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from numpyro import handlers

from sbival.numpyro.bound import BoundModel
from sbival.numpyro.refusals import refusal
from sbival.numpyro.sites import Trace, probe

_MOST_COLUMNS = 32


class Source(NamedTuple):
    """A leaf of the arguments that observed values come from; `site` if it is observed as it is."""

    leaf: int
    site: str | None


def is_array(node: Any) -> bool:
    """Arrays, pandas objects, floats and lists of numbers; an int is more likely a size."""
    if isinstance(node, list):
        return bool(node) and all(isinstance(item, int | float) for item in node)
    return isinstance(node, float) or hasattr(node, "__array__")


def _nudged(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "b":
        return ~values
    if values.dtype.kind == "f":
        factors = np.random.default_rng(0).uniform(0.7, 0.9, values.shape)
        return (values * factors + 0.05 * factors).astype(values.dtype)
    return np.where(values > 0, values - 1, values + 1).astype(values.dtype)


def _like(original: Any, values: np.ndarray) -> Any:
    if isinstance(original, list | float):
        return values.tolist()
    if hasattr(original, "iloc"):
        changed = original.copy()
        changed.iloc[:] = values
        return changed
    return jax.numpy.asarray(values) if isinstance(original, jax.Array) else values


def _perturbations(leaf: Any) -> Iterator[Any]:
    """The whole leaf changed; then, of a table, each column alone."""
    if hasattr(leaf, "columns"):
        numeric = leaf.select_dtypes(["number", "bool"]).columns
        changes = {name: _nudged(leaf[name].to_numpy()) for name in numeric}
        for chosen in [changes, *({name: new} for name, new in changes.items())]:
            frame = leaf.copy()
            for name, new in chosen.items():
                frame[name] = new
            yield frame
        return
    values = np.asarray(leaf)
    if values.dtype.kind not in "biuf":
        return
    nudged = _nudged(values)
    yield _like(leaf, nudged)
    if values.ndim == 2 and 1 < values.shape[1] <= _MOST_COLUMNS:
        for column in range(values.shape[1]):
            yield _like(leaf, np.where(np.arange(values.shape[1]) == column, nudged, values))


def _differ(first: Any, second: Any) -> bool:
    return np.shape(first) != np.shape(second) or not np.allclose(
        np.asarray(first, float), np.asarray(second, float), rtol=1e-6, atol=0, equal_nan=True
    )


class _Experiment:
    """Runs the model with one leaf of its arguments replaced."""

    def __init__(self, bound: BoundModel, trace: Trace) -> None:
        self._bound, self._trace = bound, trace
        arguments = dict(bound.arguments.arguments)
        paths, self._structure = jax.tree_util.tree_flatten_with_path(arguments, is_array)
        self.names = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in paths]
        self.leaves = [leaf for _, leaf in paths]
        self.template = {name: trace[name]["value"] for name in bound.sites.observed}

    def _run(self, place: int, value: Any, fixed: dict[str, Any]) -> Trace | None:
        leaves = [*self.leaves[:place], value, *self.leaves[place + 1 :]]
        model = self._bound.with_arguments(jax.tree.unflatten(self._structure, leaves))
        try:
            with np.errstate(all="ignore"):
                trace = probe(handlers.substitute(model, data=fixed))
        except Exception:  # The model rejects the perturbed argument, which then tells nothing.
            return None
        return trace if trace.keys() == self._trace.keys() else None

    def moved_data(self, place: int, value: Any) -> list[str]:
        """The observed sites whose values change."""
        trace = self._run(place, value, {})
        return [n for n, old in self.template.items() if trace and _differ(trace[n]["value"], old)]

    def moved_density(self, place: int, value: Any) -> str | None:
        """A site whose distribution changes although every site keeps its value."""
        samples = {name: site for name, site in self._trace.items() if site["type"] == "sample"}
        trace = self._run(place, value, {name: site["value"] for name, site in samples.items()})
        for name, site in samples.items() if trace else ():
            old, new = (jax.tree.leaves(each["fn"]) for each in (site, trace[name]))  # type: ignore[index]
            if len(old) != len(new) or any(map(_differ, old, new)):
                return name
        return None


def find_sources(bound: BoundModel, trace: Trace) -> list[Source]:
    """The arguments that hold the data. Raises if the model uses those data elsewhere too."""
    experiment, sources = _Experiment(bound, trace), []
    uses: dict[str, list[tuple[str, str | None]]] = {name: [] for name in experiment.template}
    for place, leaf in enumerate(experiment.leaves):
        changes = _perturbations(leaf) if is_array(leaf) else iter(())
        whole = next(changes, None)
        if whole is None or not (moved := experiment.moved_data(place, whole)):
            continue
        direct = None
        if not hasattr(leaf, "columns"):
            direct = next((n for n in moved if not _differ(leaf, experiment.template[n])), None)
        other = experiment.moved_density(place, whole)
        if other is not None and direct is not None:
            # What every simulated data set shares, like a multinomial's total, may be used freely.
            fresh = np.asarray(bound.simulate(jax.random.key(0), {})[1][direct])
            if fresh.ndim > 0 and fresh.shape == np.shape(leaf) and _differ(fresh, leaf):
                other = experiment.moved_density(place, _like(leaf, fresh))
        parts = [(moved, other)]
        if other is not None and direct is None:
            by_column = [(experiment.moved_data(place, each), each) for each in changes]
            parts = [
                (m, experiment.moved_density(place, each)) for m, each in by_column if m
            ] or parts
        for names, elsewhere in parts:
            for name in names:
                uses[name].append((experiment.names[place], elsewhere))
        if other is None:
            sources.append(Source(place, direct))
    for name, found in uses.items():
        # An index or an exposure moves both by right; the data themselves move only the values.
        if found and all(elsewhere is not None for _, elsewhere in found):
            argument, elsewhere = found[-1]
            raise refusal(
                name,
                f"takes its data from the argument {argument!r}, which also shapes the "
                f"distribution at {elsewhere!r}, so the model is not generative",
                "Use the value that numpyro.sample returns (with scan, for a time series), or pass "
                "fixed numbers as an argument of their own",
            )
    return sources
