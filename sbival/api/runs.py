"""Turning draws made elsewhere into a run: arrays, weighted draws, or fits of any lengths."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from sbival.core import inputs
from sbival.core.columns import holds_nan, named_leaves, stack_rows, take_rows
from sbival.core.facts import RunFacts
from sbival.core.formatting import listed
from sbival.core.leaves import with_numpy_leaves
from sbival.core.padding import is_list, read_data
from sbival.core.types import LOG_Q_DRAWS, LOG_Q_TRUTH, Fit, PyTree, Run
from sbival.core.uneven import GIVEN_DRAWS, Sample
from sbival.diagnostics.candidates.fits import declare_chains, info_at
from sbival.results.report import Report
from sbival.simulation.fitting.equalising import Equalised, equalise
from sbival.simulation.notes import of_resampling


def from_arrays(draws: PyTree, truth: PyTree, data: PyTree, axes: str | None) -> Run:
    """Check names and axes, and wrap the arrays without copying them."""
    if truth is None:
        raise TypeError("check needs the true parameters too: check(draws, truth), or check(run).")
    draws, truth = inputs.as_arrays("draws", draws), inputs.as_arrays("truth", truth)
    drawn, true = named_leaves(draws), named_leaves(truth)
    if not true or len({jax.tree.structure(tree) for tree in (draws, truth)}) > 1:
        raise ValueError(
            f"The draws are {_described(draws)} and the truth is {_described(truth)}. Give two "
            "arrays, or two dicts with the same names."
        )
    if axes is not None:
        draws = jax.tree.map(lambda leaf: in_standard_order(leaf, axes), draws)
    drawn = named_leaves(draws := jax.tree.map(_without_spare_axes, draws, truth))
    for name in true:
        leaf = "" if isinstance(truth, np.ndarray) else name
        try:
            inputs.match_draws_to_truth(drawn[name].shape, true[name].shape, leaf)
        except ValueError as error:
            if drawn[name].shape[1:] == true[name].shape and axes is None:
                error.add_note('Or state their order: axes="SND", or --axes SND in a command.')
            raise
    sizes = {name: leaf.shape[:2] for name, leaf in drawn.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(
            f"The parameters differ in (simulations, draws): {listed(sizes.items())}. "
            "Every parameter needs the same N and S."
        )
    total, num_draws = next(iter(sizes.values()))
    padding = None
    if data is not None:
        data, padding = read_data("data", data)
        for name, leaf in named_leaves(data, "data").items():
            if leaf.shape[:1] != (total,):
                raise ValueError(
                    f"{name!r} in data has shape {leaf.shape}, but there are {total} simulations. "
                    "Data needs one row for each; close over inputs that they all share."
                )
    notes = []
    if total == num_draws > 1 and axes is None:
        notes.append(
            f"N and S are both {total}, so swapped axes would go unnoticed; the draws were read "
            "as [simulation, draw, ...]. State the axes to be sure."
        )
    return Run(
        truth=truth, data=data, draws=draws, notes=tuple(notes), facts=RunFacts(padding=padding)
    )


def with_log_density(run: Run, values: Mapping[str, Any], axes: str | None) -> Run:
    """Attach the sampler's log density at the truths and the draws, in the order of `axes`."""
    if set(values) != {"truth", "draws"}:
        raise ValueError(
            f"log_density has the keys {list(values)}, but needs 'truth' [N] and 'draws' [N, S]."
        )
    true, drawn = (inputs.as_arrays(f"log_density[{k!r}]", values[k]) for k in ("truth", "draws"))
    wanted, shapes = (run.num_simulations, run.num_draws), (np.shape(true), np.shape(drawn))
    if draws_come_first(axes) and shapes[1] == wanted[::-1]:
        drawn = drawn.T
    if shapes[0] not in (wanted[:1], (wanted[0], 1), (1, wanted[0])) or np.shape(drawn) != wanted:
        swapped = " Transpose the second." if shapes[1] == wanted[::-1] != wanted else ""
        raise ValueError(
            f"log_density has shape {shapes[0]} at the truth and {shapes[1]} at the draws, but "
            f"needs {wanted[:1]} and {wanted}: one number for each.{swapped}"
        )
    true, drawn = (x if holds_nan(x.dtype) else x.astype(float) for x in (true.ravel(), drawn))
    return dataclasses.replace(
        run,
        info={**run.info, LOG_Q_TRUTH: true, LOG_Q_DRAWS: drawn},
        facts=dataclasses.replace(
            run.facts, sampler=dataclasses.replace(run.facts.sampler, density_is_normalised=None)
        ),
    )


def draws_come_first(axes: str | None) -> bool:
    """Whether S lies before N in this order of axes."""
    return axes is not None and axes.upper().index("S") < axes.upper().index("N")


def _without_spare_axes(drawn: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Give a scalar's draws the truth's shape, if only one of the two has an axis of length 1."""
    shapes = {drawn.shape[2:], true.shape[1:]}
    is_spare = shapes == {(), (1,)} and drawn.ndim > 1 and drawn.shape[1] > 1 and true.ndim
    if is_spare and len(drawn) == len(true):
        return drawn.reshape(*drawn.shape[:2], *true.shape[1:])
    return drawn


def in_standard_order(draws: np.ndarray, axes: str) -> Shaped[np.ndarray, "N S ..."]:
    """A view of the draws as [N, S, ...]. In `axes`, D stands for any axes of the parameter."""
    letters = re.sub(r"[\W_]", "", axes).upper() if isinstance(axes, str) else ""
    if sorted(letters) not in (["N", "S"], ["D", "N", "S"]):
        raise ValueError(
            f"axes is {axes!r}. Give the order of N (simulations), S (draws) and D (parameters), "
            "such as SND."
        )
    if draws.ndim < 2:
        raise ValueError(f"The draws have shape {draws.shape}, but need the axes N and S at least.")
    letters = letters.replace("D", "D" * (draws.ndim - 2))
    return np.moveaxis(draws, (letters.index("N"), letters.index("S")), (0, 1))


def _described(tree: PyTree) -> str:
    if isinstance(tree, np.ndarray):
        return "one array"
    return f"a {type(tree).__name__} of [{listed(named_leaves(tree), 20)}]"


def listed_fits(draws: PyTree) -> list[Fit] | None:
    """Split draws that are listed fit by fit into `Fit`s, or return None if they are arrays.

    They count as listed if they are a list of dicts or of `Fit`s, or hold lists of unequal length.
    """
    if is_list(draws) and len(draws) and isinstance(draws[0], Mapping | Fit):
        return [one_fit if isinstance(one_fit, Fit) else Fit(one_fit) for one_fit in draws]
    draws = dict(draws) if isinstance(draws, Mapping) else draws
    leaves, structure = jax.tree.flatten(draws, is_list)
    lists = list(filter(is_list, leaves))
    lengths = {
        len(fit)
        for leaf in lists
        for fit in leaf
        if isinstance(fit, list | tuple) or len(getattr(fit, "shape", ())) > 0
    }
    if len(lengths) < 2 and not any(isinstance(leaf, np.ndarray) for leaf in lists):
        return None
    if len(counts := {len(leaf) for leaf in leaves}) > 1:
        raise ValueError(f"The parameters' lists hold {sorted(counts)} fits. All need the same N.")
    return [Fit(jax.tree.unflatten(structure, one_fit)) for one_fit in zip(*leaves, strict=True)]


def _sample_of(fit: Fit, name: str) -> Sample:
    """The fit as NumPy arrays, or an error unless its leaves and weights are equally long."""
    draws = inputs.as_arrays(name, fit.draws)
    lengths = {key: leaf.shape[:1] for key, leaf in named_leaves(draws).items()}
    if len(set(lengths.values())) != 1 or () in lengths.values():
        raise ValueError(f"{name} has the lengths {lengths}. Each parameter needs the same draws.")
    if fit.log_weights is None:
        return Sample(draws)
    logs = np.asarray(inputs.numeric_array(f"The log weights of {name}", fit.log_weights))
    inputs.one_weight_for_each(logs.shape, Sample(draws).length, name)
    return Sample(draws, logs)


def _with_weights(fits: list[Fit], log_weights: Any) -> list[Fit]:
    if log_weights is None:
        return fits
    if any(fit.log_weights is not None for fit in fits):
        raise TypeError("The fits have their own log_weights. Leave out those given beside them.")
    if (count := len(list(log_weights)) if np.iterable(log_weights) else 1) != len(fits):
        raise ValueError(
            f"log_weights has {count:,} rows, but there are {len(fits):,} simulations. Give an "
            "array [N, S], or a list with an array for each fit."
        )
    pairs = zip(fits, log_weights, strict=True)
    return [dataclasses.replace(fit, log_weights=weights) for fit, weights in pairs]


def _equalised(fits: list[Fit], num_chains: int | None, seed: list[int]) -> Equalised:
    """Check that the fits have the same parameters, and resample all to one number of draws."""
    samples = [_sample_of(fit, f"draws[{row}]") for row, fit in enumerate(fits)]
    filled = {row: sample for row, sample in enumerate(samples) if sample.length} or {0: samples[0]}
    shapes = {row: jax.tree.map(lambda x: str(x.shape[1:]), filled[row].draws) for row in filled}
    first = min(filled)
    for row, shape in shapes.items():
        if shape != shapes[first]:
            raise ValueError(
                f"The draws of fit {row} have the shapes {shape} after their first axis, but those "
                f"of fit {first} have {shapes[first]}. Only the number of draws may differ."
            )
    # A fit given as an empty list does not show the parameters' shapes, so it borrows another's.
    empty = Sample(take_rows(filled[first].draws, slice(0)))
    by_row = {row: filled.get(row, empty) for row in range(len(fits))}
    return equalise(by_row, len(fits), num_chains, seed)


def _with_resampling(run: Run, equalised: Equalised) -> Run:
    """Add to the run what the resampling found: its info, its failed fits and a note."""
    run = dataclasses.replace(
        run,
        info=dict(run.info) | equalised.info,
        failures=dict(sorted((equalised.failures | dict(run.failures)).items())),
        notes=(*run.notes, of_resampling(equalised.plan)),
    )
    return declare_chains(run, equalised.plan.num_chains) if equalised.plan.num_chains else run


def from_fits(
    fits: list[Fit],
    truth: PyTree,
    data: PyTree,
    log_weights: Any,
    num_chains: int | None,
    seed: list[int],
) -> tuple[Run, np.ndarray]:
    """Make a run from a list of fits. Also return each kept draw's index in its original fit."""
    fits = _with_weights(fits, log_weights)
    if num_chains is None and (declared := {fit.num_chains for fit in fits}) != {None}:
        num_chains = declared.pop() if len(declared) == 1 else 1
    equalised = _equalised(fits, num_chains, seed)
    run = from_arrays(equalised.draws, truth, data, "NSD")
    infos = [named_leaves(fit.info, "info") for fit in fits]
    if any(info.keys() != infos[0].keys() for info in infos):
        raise ValueError("The fits differ in the names in their info. Give all the same.")
    run = dataclasses.replace(run, info=stack_rows(infos))
    if equalised.plan.is_weighted or (equalised.info[GIVEN_DRAWS] != equalised.plan.size).any():
        return _with_resampling(run, equalised), equalised.picks
    run = dataclasses.replace(run, failures=equalised.failures)
    return declare_chains(run, num_chains) if num_chains else run, equalised.picks


def at_picks(log_density: Any, picks: np.ndarray) -> Any:
    """Of a density's values at all draws of each fit, keep those at the draws that were picked."""
    if not isinstance(log_density, Mapping) or "draws" not in log_density:
        return log_density
    # A failed fit may have no draws. Its picks are then all 0, and get the NaN that is appended.
    rows = zip(log_density["draws"], picks, strict=False)
    return {**log_density, "draws": [np.append(values, np.nan)[kept] for values, kept in rows]}


def reweighted(
    run: Run, log_weights: Any, axes: str | None, num_chains: int | None, seed: list[int]
) -> Run:
    """Resample the run's draws by weights [N, S], or [S, N] if `axes` has the draws first."""
    if GIVEN_DRAWS in run.info:
        raise ValueError("This run's draws were resampled already, so log_weights cannot apply.")
    if draws_come_first(axes) and not isinstance(log_weights, list):
        shape = tuple(np.shape(log_weights))
        if shape == (run.num_draws, run.num_simulations):
            log_weights = np.asarray(inputs.numeric_array("log_weights", log_weights)).T
    fits = [Fit(take_rows(run.draws, row)) for row in range(run.num_simulations)]
    chains = num_chains or (None if run.thinned else run.num_chains)
    equalised = _equalised(_with_weights(fits, log_weights), chains, seed)
    info = info_at(run, equalised.picks)
    failures = {i: why for i, why in equalised.failures.items() if i not in run.rejected}
    run = dataclasses.replace(run, draws=equalised.draws, info=info, num_chains=None, thinned=False)
    return _with_resampling(run, equalised._replace(failures=failures))


def with_padding(run: Run) -> Run:
    """A run that was put together by hand may have data of varying size, and not say so."""
    if run.data is None or run.facts.is_replayable or run.facts.padding:
        return run
    # A list may also hold a few arrays with a row for each simulation.
    if any(len(node) != run.num_simulations for node in jax.tree.leaves(run.data, is_list)):
        return run
    data, padding = read_data("The run's data", run.data)
    facts = dataclasses.replace(run.facts, padding=padding)
    return run if padding is None else dataclasses.replace(run, data=data, facts=facts)


def run_with_draws(source: Run | Report) -> Run:
    """The run, or that of the report, with NumPy arrays. Raises unless it has kept its draws."""
    run = source.run if isinstance(source, Report) else source
    if not isinstance(run, Run):
        raise TypeError(
            f"run is a {type(source).__name__}, but must be a Run or a Report. Make one with "
            "sbival.validate(simulator, sampler) or sbival.check(draws, truth, data=data)."
        )
    if run.draws is None:
        raise ValueError("This run has no draws or data. Make it without keep_draws=False.")
    return with_numpy_leaves(with_padding(run))


def plain_draws(fit: Any, seed: list[int]) -> PyTree:
    """The draws of one fit, resampled if it is a `Fit` with weights."""
    if not isinstance(fit, Fit) or fit.log_weights is None:
        return fit.draws if isinstance(fit, Fit) else fit
    equalised = _equalised([fit], fit.num_chains, seed)
    if equalised.failures:
        raise ValueError(f"The weighted draws cannot be used: {equalised.failures[0].message}.")
    return take_rows(equalised.draws, 0)
