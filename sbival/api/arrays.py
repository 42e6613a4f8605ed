"""Turning draws made elsewhere into a run."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from sbival.core import inputs
from sbival.core.columns import holds_nan, named_leaves
from sbival.core.formatting import listed
from sbival.core.types import LOG_Q_DRAWS, LOG_Q_TRUTH, PyTree, Run


def run_from_arrays(draws: PyTree, truth: PyTree, data: PyTree, axes: str | None) -> Run:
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
    if data is not None:
        data = inputs.as_arrays("data", data, real=False)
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
    return Run(truth=truth, data=data, draws=draws, notes=tuple(notes))


def with_log_density(run: Run, given: Mapping[str, Any], axes: str | None) -> Run:
    """The run with these values of its sampler's log density. They may follow the draws' `axes`."""
    if set(given) != {"truth", "draws"}:
        raise ValueError(
            f"log_density has the keys {list(given)}, but needs 'truth' [N] and 'draws' [N, S]."
        )
    true, drawn = (inputs.as_arrays(f"log_density[{k!r}]", given[k]) for k in ("truth", "draws"))
    wanted, came = (run.num_simulations, run.num_draws), (np.shape(true), np.shape(drawn))
    if draws_come_first(axes) and came[1] == wanted[::-1]:
        drawn = drawn.T
    if came[0] not in (wanted[:1], (wanted[0], 1), (1, wanted[0])) or np.shape(drawn) != wanted:
        swapped = " Transpose the second." if came[1] == wanted[::-1] != wanted else ""
        raise ValueError(
            f"log_density has shape {came[0]} at the truth and {came[1]} at the draws, but needs "
            f"{wanted[:1]} and {wanted}: one number for each.{swapped}"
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
    """A scalar's draws in the truth's shape, if only one of the two has an axis of length 1."""
    shapes = {drawn.shape[2:], true.shape[1:]}
    is_spare = shapes == {(), (1,)} and drawn.ndim > 1 and drawn.shape[1] > 1 and true.ndim
    return (
        drawn.reshape(*drawn.shape[:2], *true.shape[1:])
        if is_spare and len(drawn) == len(true)
        else drawn
    )


def in_standard_order(draws: np.ndarray, axes: str) -> Shaped[np.ndarray, "N S ..."]:
    """A view of draws whose axes are as stated. D stands for all of a parameter's own, or none."""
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
