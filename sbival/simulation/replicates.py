"""Simulating data from given parameters, for posterior predictive checks."""

import dataclasses
import types
from collections.abc import Callable

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.compile.contexts import JaxContext, full_precision
from sbival.core.protocols import Simulator, details_of
from sbival.core.types import PyTree
from sbival.simulation.job import source_of
from sbival.simulation.plan import Plan


def from_simulator(simulator: Simulator, draws: PyTree, count: int, seed: int) -> PyTree:
    """Data [n, ...] from the draws in turn. Simulations that raise an error are left out."""
    given = types.SimpleNamespace(
        prior=lambda _: None,
        likelihood=simulator.likelihood,
        log_likelihood=None,
        details=dataclasses.replace(details_of(simulator), truths=draws),
    )
    words, context = inputs.seed_words(seed), JaxContext.current()
    plan = Plan(given, lambda key, data: None, words, None, None, count, context)  # It never fits.
    with plan.context.entered():
        return source_of(plan)(np.arange(count)).data


def from_function(simulate: Callable[[PyTree], PyTree], draws: PyTree, count: int) -> PyTree:
    """The same from a function of a batch, which gets arrays of the library that made `draws`."""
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
    data = inputs.as_arrays("The simulator's output", output, real=False)
    if (shapes := [leaf.shape for leaf in jax.tree.leaves(data)]) and all(
        shape[:1] == (count,) for shape in shapes
    ):
        return data
    raise ValueError(
        f"The simulator got {count} parameter sets, and returned the shapes {shapes}. A plain "
        "function must return a row for each; otherwise pass an sbival.Simulator."
    )
