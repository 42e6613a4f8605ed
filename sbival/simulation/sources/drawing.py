"""Drawing parameters and data from any `Simulator` whose parts JAX can trace."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from sbival.core import inputs
from sbival.core.columns import size_in_bytes
from sbival.core.external import pointing_to_external
from sbival.core.protocols import Simulator, details_of
from sbival.core.types import PyTree


def num_truths(simulator: Simulator) -> int | None:
    """How many stored truths the simulator has, or None if it draws them from a prior."""
    truths = details_of(simulator).truths
    return None if truths is None else len(jax.tree.leaves(truths)[0])


def stored_truth(truths: PyTree, index: Any) -> PyTree:
    """The truth of simulation `index`. The pilot's indices are far above N, and wrap round."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index % len(leaf)], truths)


def draw_params(simulator: Simulator, key: Any, index: Any) -> PyTree:
    """The true parameters of simulation `index`."""
    if (truths := details_of(simulator).truths) is not None:
        return stored_truth(truths, index)
    with pointing_to_external("the prior"):
        return simulator.prior(key)


def draw_data(simulator: Simulator, key: Any, params: PyTree) -> PyTree:
    """One data set, given the parameters."""
    with pointing_to_external("the likelihood"):
        return simulator.likelihood(key, params)


def draw_both(
    simulator: Simulator, prior_key: Any, likelihood_key: Any, index: Any
) -> tuple[PyTree, PyTree]:
    """The parameters and the data of simulation `index`."""
    details = details_of(simulator)
    if details.joint is not None:
        return details.joint(likelihood_key, stored_truth(details.truths, index))
    params = draw_params(simulator, prior_key, index)
    return params, draw_data(simulator, likelihood_key, params)


def checked_arrays(
    truth: PyTree, data: PyTree, convert: Callable[[Any], Any], has_data: bool = True
) -> tuple[PyTree, PyTree]:
    """The truth and the data with `convert` applied to each leaf. Raises if either is empty."""
    for what, tree in (("prior", truth), ("likelihood", data))[: 1 + has_data]:
        if size_in_bytes(jax.tree.map(convert, tree)) == 0:
            raise ValueError(f"The {what} returned {tree!r}; it must return at least one number.")
    inputs.refuse_complex("The prior's output", truth)
    return jax.tree.map(convert, (truth, data))
