"""Drawing parameters and data from any `Simulator` whose parts JAX can trace."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sbival.core import inputs
from sbival.core.columns import power_of_two_below, size_in_bytes, stack_rows
from sbival.core.compile.programs import Program
from sbival.core.external import External, pointing_to_external
from sbival.core.protocols import Simulator, details_of
from sbival.core.types import PyTree
from sbival.simulation.plan import Role, key_for, seed_for

_BATCH_BYTES, _LARGEST_BATCH = 2**22, 2**15
_EXTERNAL_BATCH, _MOST_EXTERNAL = 2**10, 2**17
"""An external prior is called once for each draw, and this many calls take a few seconds."""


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


def prior_batches(simulator: Simulator, seed: int) -> Iterator[PyTree]:
    """Draws from the prior, many at a time. They never end, unless the prior is external."""
    words = inputs.seed_words(seed)
    if isinstance(simulator.prior, External):
        for first in range(0, _MOST_EXTERNAL, _EXTERNAL_BATCH):
            seeds = (seed_for(words, first + k, Role.PRIOR) for k in range(_EXTERNAL_BATCH))
            yield stack_rows([inputs.as_arrays("The prior", simulator.prior(x)) for x in seeds])
        return

    def draw(words: jax.Array, index: jax.Array) -> PyTree:
        params = draw_params(simulator, key_for(words, index, Role.PRIOR), index)
        return jax.tree.map(jnp.asarray, params)

    x64 = details_of(simulator).x64 or jax.enable_x64.value
    with jax.enable_x64(x64):
        one = Program(draw, words, np.int32(0))
        size = power_of_two_below(_BATCH_BYTES / size_in_bytes(one.shapes), _LARGEST_BATCH)
        index = np.arange(size, dtype=np.int32)
        many = Program(jax.vmap(one.function, (None, 0)), words, index)
    for first in itertools.count(0, size):
        with jax.enable_x64(x64):
            batch = many(words, index + first)
        yield batch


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
