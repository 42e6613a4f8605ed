"""Matching what a sampler returns to the simulator's parameters."""

from typing import Any

import numpy as np

from sbival.core import inputs
from sbival.core.columns import named_leaves
from sbival.core.formatting import listed
from sbival.core.protocols import Simulator, details_of
from sbival.core.types import DrawStructure, Fit, PyTree
from sbival.core.uneven import LENGTH, LOG_WEIGHTS
from sbival.simulation.fitting.samplers import Description


def match_fit(
    fit: Fit, data: PyTree, truth: PyTree, simulator: Simulator, sampler: Description
) -> tuple[dict[str, Any], dict[str, Any], DrawStructure]:
    """A fit's draws and info by name, and their structure. Raises unless they suit `truth`."""
    expected, draws = named_leaves(truth), named_leaves(fit.draws)
    shared = {name: leaf for name, leaf in draws.items() if name in expected}
    _check_shapes(shared, expected)
    inputs.refuse_complex("The sampler's output", shared)
    if shared:
        shared = details_of(simulator).complete_draws(shared, data)
    missing = tuple(name for name in expected if name not in shared)
    extra = tuple(name for name in draws if name not in expected)
    if not shared or ((missing or extra) and not sampler.names_sites):
        faults = [
            f"{what} {listed(map(repr, names))}"
            for what, names in (("lacks", missing), ("has the unknown", extra))
            if names
        ]
        raise ValueError(
            f"The sampler's output {' and '.join(faults)}. It must have the parameters' structure, "
            f"with the leaves {listed(expected, 20)} (a bare array is called theta). "
            "Return anything else as sbival.Fit(draws, info)."
        )
    info, num_draws = named_leaves(fit.info, "info"), len(next(iter(shared.values())))
    if fit.log_weights is not None:
        inputs.one_weight_for_each(np.shape(fit.log_weights), num_draws, "the sampler's Fit")
        info[LOG_WEIGHTS] = fit.log_weights
    elif fit.num_chains is not None:
        inputs.equal_chains(num_draws, fit.num_chains)
    return shared, info, DrawStructure(fit.num_chains, missing, extra)


def _check_shapes(draws: dict[str, Any], expected: dict[str, Any]) -> None:
    for name, leaf in draws.items():
        shape, own = np.shape(leaf), tuple(expected[name].shape)
        if not shape or shape[1:] != own or shape[0] == 0:
            remedy = "Put the draw axis first, with at least one draw."
            if len(shape) == len(own) + 2 and shape[2:] == own:
                remedy = "If the first axis is chains, merge it with the draws."
            wanted = ", ".join(["S", *map(str, own)])
            raise ValueError(
                f"The sampler returned shape {shape} for {name!r}, whose own shape is {own}, so "
                f"[{wanted}] was expected. {remedy}"
            )
    counts = {name: len(leaf) for name, leaf in draws.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(
            f"The sampler returned different numbers of draws: {counts}. Every leaf needs the same."
        )


def require_same_shapes(index: int, came: PyTree, before: PyTree, leading: int) -> None:
    """Refuse draws and info that differ from an earlier fit's in more than the number of draws."""

    def shapes(draws: dict, info: dict) -> list[dict]:
        told = {k: x.shape[leading:] for k, x in info.items() if k not in (LENGTH, LOG_WEIGHTS)}
        weights = {"log_weights": ("S",)} if LOG_WEIGHTS in info else {}
        return [{k: ("S", *x.shape[leading + 1 :]) for k, x in draws.items()} | weights, told]

    if (new := shapes(*came)) != (old := shapes(*before)):
        raise ValueError(
            f"The fit of simulation {index} has draws and info of shapes {new}, but another has "
            f"{old}. Fits may differ only in their number of draws, S."
        )
