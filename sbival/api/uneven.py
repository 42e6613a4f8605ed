"""Runs from weighted draws, and from lists of fits of any lengths."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from sbival.api.arrays import draws_come_first, run_from_arrays
from sbival.core import inputs
from sbival.core.columns import named_leaves, stack_rows, take_rows
from sbival.core.types import LOG_Q_DRAWS, Fit, PyTree, Run
from sbival.core.uneven import GIVEN_DRAWS, Sample
from sbival.diagnostics.candidates.fits import declare_chains, holds_density
from sbival.simulation.fitting.equalising import Equalised, equalise
from sbival.simulation.notes import of_resampling


def _is_list(node: Any) -> bool:
    is_of_objects = isinstance(node, np.ndarray) and node.dtype == object and node.ndim == 1
    return isinstance(node, list) or is_of_objects


def listed_fits(draws: PyTree) -> list[Fit] | None:
    """Each fit, if the draws are a list of dicts or of `Fit`s, or hold lists of unequal length."""
    if _is_list(draws) and len(draws) and isinstance(draws[0], Mapping | Fit):
        return [own if isinstance(own, Fit) else Fit(own) for own in draws]
    draws = dict(draws) if isinstance(draws, Mapping) else draws
    leaves, structure = jax.tree.flatten(draws, _is_list)
    lengths = {
        len(fit)
        for leaf in filter(_is_list, leaves)
        for fit in leaf
        if isinstance(fit, list | tuple) or len(getattr(fit, "shape", ())) > 0
    }
    if len(lengths) < 2 and not any(
        getattr(leaf, "dtype", None) == np.dtype(object) for leaf in filter(_is_list, leaves)
    ):
        return None
    if len(counts := {len(leaf) for leaf in leaves}) > 1:
        raise ValueError(f"The parameters' lists hold {sorted(counts)} fits. All need the same N.")
    return [Fit(jax.tree.unflatten(structure, own)) for own in zip(*leaves, strict=True)]


def sample_of(fit: Fit, name: str) -> Sample:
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
    return [
        dataclasses.replace(f, log_weights=own) for f, own in zip(fits, log_weights, strict=True)
    ]


def _equalised(fits: list[Fit], num_chains: int | None, seed: list[int]) -> Equalised:
    samples = [sample_of(fit, f"draws[{row}]") for row, fit in enumerate(fits)]
    filled = [(row, own) for row, own in enumerate(samples) if own.length] or [(0, samples[0])]
    shapes = [jax.tree.map(lambda leaf: str(leaf.shape[1:]), own.draws) for _, own in filled]
    for (row, _), own in zip(filled, shapes, strict=True):
        if own != shapes[0]:
            raise ValueError(
                f"The draws of fit {row} have the shapes {own} after their first axis, but those "
                f"of fit {filled[0][0]} have {shapes[0]}. Only the number of draws may differ."
            )
    # An empty list has no shape of its own.
    nothing = Sample(take_rows(filled[0][1].draws, slice(0)))
    return equalise(
        {row: own if own.length else nothing for row, own in enumerate(samples)},
        len(fits),
        num_chains,
        seed,
    )


def _finished(run: Run, done: Equalised) -> Run:
    info = dict(run.info) | done.info
    run = dataclasses.replace(
        run,
        info=info,
        failures=dict(sorted((done.failures | dict(run.failures)).items())),
        notes=(*run.notes, of_resampling(done.plan)),
    )
    return declare_chains(run, done.plan.num_chains) if done.plan.num_chains else run


def run_from_fits(
    fits: list[Fit],
    truth: PyTree,
    data: PyTree,
    log_weights: Any,
    num_chains: int | None,
    seed: list[int],
) -> tuple[Run, np.ndarray]:
    """The run of a list of fits, and the place of each of its draws in its fit."""
    fits = _with_weights(fits, log_weights)
    if num_chains is None and (declared := {fit.num_chains for fit in fits}) != {None}:
        num_chains = declared.pop() if len(declared) == 1 else 1
    done = _equalised(fits, num_chains, seed)
    run = run_from_arrays(done.draws, truth, data, "NSD")
    infos = [named_leaves(fit.info, "info") for fit in fits]
    if any(own.keys() != infos[0].keys() for own in infos):
        raise ValueError("The fits differ in the names in their info. Give all the same.")
    run = dataclasses.replace(run, info=stack_rows(infos))
    if done.plan.is_weighted or (done.info[GIVEN_DRAWS] != done.plan.size).any():
        return _finished(run, done), done.picks
    run = dataclasses.replace(run, failures=done.failures)
    return declare_chains(run, num_chains) if num_chains else run, done.picks


def at_picks(log_density: Any, picks: np.ndarray) -> Any:
    """Values of a density at the draws of a list of fits, for the draws that were picked."""
    if not isinstance(log_density, Mapping) or "draws" not in log_density:
        return log_density
    # A failed fit may have no draws, and its picks are 0.
    rows = zip(log_density["draws"], picks, strict=False)
    return {**log_density, "draws": [np.append(own, np.nan)[places] for own, places in rows]}


def reweighted(
    run: Run, log_weights: Any, axes: str | None, num_chains: int | None, seed: list[int]
) -> Run:
    """The run with its draws resampled by these weights [N, S], which may follow their `axes`."""
    if GIVEN_DRAWS in run.info:
        raise ValueError("This run's draws were resampled already, so log_weights cannot apply.")
    if draws_come_first(axes) and not isinstance(log_weights, list):
        shape = tuple(np.shape(log_weights))
        if shape == (run.num_draws, run.num_simulations):
            log_weights = np.asarray(inputs.numeric_array("log_weights", log_weights)).T
    fits = [Fit(take_rows(run.draws, row)) for row in range(run.num_simulations)]
    chains = num_chains or (None if run.thinned else run.num_chains)
    done = _equalised(_with_weights(fits, log_weights), chains, seed)
    info = dict(run.info)
    if holds_density(run):
        info[LOG_Q_DRAWS] = np.take_along_axis(info[LOG_Q_DRAWS], done.picks, 1)
    done = done._replace(
        failures={i: why for i, why in done.failures.items() if i not in run.rejected}
    )
    return _finished(
        dataclasses.replace(run, draws=done.draws, info=info, num_chains=None, thinned=False), done
    )


def plain_draws(given: Any, seed: list[int]) -> PyTree:
    """The draws of one fit, resampled if it is a `Fit` with weights."""
    if not isinstance(given, Fit) or given.log_weights is None:
        return given.draws if isinstance(given, Fit) else given
    done = _equalised([given], given.num_chains, seed)
    if done.failures:
        raise ValueError(f"The weighted draws cannot be used: {done.failures[0].message}.")
    return take_rows(done.draws, 0)
