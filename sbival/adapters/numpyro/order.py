"""The order in which a model's entries can be drawn, read off how their densities respond.

An entry is ready when its distribution stays the same whatever the entries that are not yet drawn
hold. Those that are ready together make up a step. If none is ready, the dependence has a cycle.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from sbival.adapters.numpyro.sites import Values
from sbival.core.columns import take_rows
from sbival.core.compile.programs import freshly_compiled

WAITING, NOT_DRAWN = -1, -2
"""In place of an entry's step: it has none yet, or it takes its value from elsewhere."""
# Rows of `trial_values`, and then the template. One of a pair fills the drawn entries, and the
# other the waiting ones.
_FIRST = np.array([0, 1, 2, 3, 0, 1, 0, 1, 1, 2, 1])
_SECOND = np.array([1, 0, 3, 2, 2, 2, 4, 4, 5, 6, 7])

Densities = Callable[[Values, Values], Values]
"""densities(state, at) gives each entry's log density at `at`, with all sites set to `state`."""


def differs(first: Array, second: Array, tolerance: float = 1e-3) -> Bool[Array, "..."]:
    """NaN shows nothing: it spreads through a product with 0, where there is no dependence."""
    close = jnp.isclose(first, second, rtol=tolerance, atol=tolerance)
    return ~close & ~jnp.isnan(first) & ~jnp.isnan(second)


def _responses(densities: Densities, trials: Values) -> Callable[[Values], Values]:
    """A function that marks the entries whose density moves with the entries that it is given."""
    first, second = take_rows(trials, _FIRST), take_rows(trials, _SECOND)
    before = jax.vmap(densities)(first, first)

    def respond(varied: Values) -> Values:
        after = jax.vmap(densities)(jax.tree.map(jnp.where, varied, second, first), first)
        return jax.tree.map(lambda old, new: differs(old, new).any(0), before, after)

    return respond


def any_true(flags: Any) -> Bool[Array, ""]:
    """Whether any entry of any leaf is true."""
    return jnp.stack([leaf.any() for leaf in jax.tree.leaves(flags)]).any()


def step_finder(densities: Densities) -> Callable[[Values, Values], Values]:
    """find(trials, steps) gives each `WAITING` entry its step, unless a cycle holds it back."""

    def find(trials: Values, steps: Values) -> Values:
        respond = _responses(densities, trials)

        def take_step(carry: tuple) -> tuple:
            steps, number, _ = carry
            waiting = jax.tree.map(lambda own: own == WAITING, steps)
            ready = jax.tree.map(lambda own, moved: own & ~moved, waiting, respond(waiting))
            steps = jax.tree.map(lambda now, own: jnp.where(now, number, own), ready, steps)
            return steps, number + 1, any_true(ready)

        return jax.lax.while_loop(lambda carry: carry[2], take_step, (steps, np.int32(0), True))[0]

    return freshly_compiled(find)


def reach_finder(densities: Densities) -> Callable[[Values, Values], Values]:
    """find(trials, chosen) says for each site if it moves with the chosen entries where masked."""

    def find(trials: Values, chosen: Values) -> Values:
        first = take_rows(trials, _FIRST)
        masked = jax.tree.map(jnp.isposinf, jax.vmap(densities)(first, first))
        moved = _responses(densities, trials)(jax.tree.map(jnp.logical_and, chosen, masked))
        return jax.tree.map(jnp.any, moved)

    return freshly_compiled(find)
