"""Simulating data from given parameters, for posterior predictive checks."""

import dataclasses
import types
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.compile.contexts import JaxContext, full_precision
from sbival.core.padding import with_nan_padding
from sbival.core.protocols import Simulator, details_of
from sbival.core.types import PyTree
from sbival.simulation.job import source_of
from sbival.simulation.plan import Plan


def with_truths(simulator: Simulator, truths: PyTree) -> Any:
    """The simulator with these parameters [n, ...], in turn, in place of draws from its prior."""
    return types.SimpleNamespace(
        prior=lambda _: None,
        likelihood=simulator.likelihood,
        log_likelihood=simulator.log_likelihood,
        details=dataclasses.replace(details_of(simulator), truths=truths, density=lambda: None),
    )


def from_simulator(
    simulator: Simulator, draws: PyTree, count: int, seed: int
) -> tuple[PyTree, PyTree]:
    """The draws in turn, and their data [n, ...]. Simulations that raise an error are left out."""
    given, words = with_truths(simulator, draws), inputs.seed_words(seed)
    # It never fits.
    plan = Plan(given, lambda key, data: None, words, None, None, count, JaxContext.current())
    with plan.context.entered():
        return source_of(plan)(np.arange(count))[1:3]


def from_function(simulate: Callable[[PyTree], PyTree], draws: PyTree, count: int) -> PyTree:
    """The data from a function of a batch, which gets arrays of the library that made `draws`."""
    rows = np.arange(count) % len(jax.tree.leaves(draws)[0])
    try:
        with full_precision():
            output = simulate(take_rows(draws, rows))
    except Exception as error:
        error.add_note(
            "simulator= was called with one batch of parameters. For likelihood(key, params), pass "
            "sbival.Simulator(prior, likelihood)."
        )
        raise
    data = with_nan_padding("The simulator's output", output)[0]
    if (shapes := [leaf.shape for leaf in jax.tree.leaves(data)]) and all(
        shape[:1] == (count,) for shape in shapes
    ):
        return data
    raise ValueError(
        f"The simulator got {count} parameter sets, and returned the shapes {shapes}. A plain "
        "function must return a row for each; otherwise pass an sbival.Simulator."
    )
