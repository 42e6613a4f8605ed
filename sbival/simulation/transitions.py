"""Short chains of a user's transition kernel, each started at its own truth."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import PRNGKeyArray, UInt32

from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.compile.programs import Program
from sbival.core.external import External, pointing_to_external
from sbival.core.protocols import Simulator
from sbival.core.types import PyTree, Quantity
from sbival.simulation.plan import Role, key_for
from sbival.simulation.sources.drawing import draw_both, draw_data

Step = Callable[[Any, PyTree, PyTree], PyTree]
_WIDTH = 64
_MOST_KEPT = 20


class Chains(NamedTuple):
    """The results of N chains.

    Attributes:
        chain: Test functions along each, with leaves [N, kept, ...]. Unless the method is "rank",
            the last state comes first.
        reference: Those of the truth for "rank", and otherwise of an independent draw.
        moved: Which parameters moved at all.
        data: The reference's data and, unless the chain shares them, those of its last step.
    """

    chain: PyTree
    reference: PyTree
    moved: PyTree
    data: tuple[PyTree, ...]


def _where(condition: jax.Array, if_true: PyTree, if_false: PyTree) -> PyTree:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def run_chains(
    method: str,
    simulator: Simulator,
    step: Step,
    tested: Quantity,
    words: UInt32[np.ndarray, "2"],
    total: int,
    num_steps: int,
) -> Iterator[Chains]:
    """Run `total` chains, and give them in batches, so that large data need not all be kept."""
    if any(isinstance(part, External) for part in (simulator.prior, simulator.likelihood, step)):
        raise TypeError("check_kernel needs a simulator and a step that JAX can trace.")

    def advance(key: PRNGKeyArray, params: PyTree, data: PyTree) -> PyTree:
        with pointing_to_external("the step, which check_kernel needs in JAX"):
            new = step(key, params, data)
        came, expected = (jax.tree.map(jnp.shape, tree) for tree in (new, params))
        if came != expected:
            raise ValueError(
                f"The step returned shapes {came}, but the parameters have {expected}."
            )
        return jax.tree.map(lambda leaf, old: jnp.asarray(leaf, old.dtype), new, params)

    def one_chain(words: jax.Array, index: jax.Array) -> Chains:
        keys = jax.random.split(key_for(words, index, Role.SAMPLER), 6)
        truth, data = jax.tree.map(jnp.asarray, draw_both(simulator, keys[0], keys[1], index))
        inputs.refuse_complex("The prior's output", truth)
        position = jax.random.randint(keys[2], (), 0, num_steps + 1)

        def transition(state: tuple, at: tuple) -> tuple:
            (params, data, moved), (count, key) = state, at
            step_key, data_key = jax.random.split(key)
            if method == "rank":  # The other arm starts from the truth again.
                params = _where(count == position, truth, params)
            new = advance(step_key, params, data)
            if method == "rank":
                new = _where(count == num_steps, truth, new)
            moved = jax.tree.map(
                lambda so_far, a, b: so_far | ((a != b) & (count < num_steps)), moved, new, params
            )
            inputs.refuse_complex("A quantity", values := tested(new, data))
            if method == "geweke":  # The last state keeps the data that it was drawn for.
                data = _where(count == num_steps - 1, data, draw_data(simulator, data_key, new))
            return (new, data, moved), values

        unmoved = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, bool), truth)
        # For ranks a last turn tests the truth itself. Outside the loop XLA may round the same
        # function otherwise, and a chain that stayed put would no longer tie with its truth.
        turns = num_steps + (method == "rank")
        steps = (jnp.arange(turns), jax.random.split(keys[3], turns))
        values: PyTree
        (_, data, moved), values = lax.scan(transition, (truth, data, unmoved), steps)
        if method == "rank":
            return Chains(take_rows(values, slice(-1)), take_rows(values, -1), moved, (data,))
        stride = num_steps if method == "two_sample" else -(-num_steps // _MOST_KEPT)
        kept = jax.tree.map(lambda leaf: leaf[::-stride], values)
        other, other_data = draw_both(simulator, keys[4], keys[5], index + total)
        return Chains(kept, tested(other, other_data), moved, (other_data, data))

    # A last, smaller batch would compile the chain a second time.
    batches = (np.arange(total + -total % _WIDTH, dtype=np.int32) % total).reshape(-1, _WIDTH)
    program = Program(jax.vmap(one_chain, (None, 0)), words, batches[0])
    for done, indices in enumerate(batches):
        yield take_rows(program(words, indices), slice(total - done * _WIDTH))
