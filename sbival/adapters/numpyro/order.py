"""The order in which a model's entries can be drawn, found from how their densities respond.

In `Normal(phi * y[:-1], 1)` with `obs=y[1:]`, the order is `phi`, `y[1]`, `y[2]` and so on. An
entry is ready when its density stays the same whatever trial values the entries not yet drawn hold.
Those that are ready together make up a step. If none is ready, the dependence has a cycle.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array, Bool

from sbival.adapters.numpyro.sites import Site, Values, generator_for, is_binary, support_of
from sbival.core.columns import take_rows

WAITING, NOT_DRAWN = -1, -2
"""In place of an entry's step: it has none yet, or it takes its value from elsewhere."""
LOW, HIGH, _MIXED, _REMIXED, _FAR_ABOVE, _FAR_BELOW, _FAR_MIXED, _TEMPLATE = range(8)
"""The rows of a site's trial values. `trial_values` makes all but the last."""
_BEFORE, _AFTER = np.transpose(
    [
        *((LOW, HIGH), (HIGH, LOW), (_MIXED, _REMIXED), (_REMIXED, _MIXED)),
        *((LOW, _MIXED), (HIGH, _MIXED), (LOW, _FAR_ABOVE), (HIGH, _FAR_ABOVE)),
        *((HIGH, _FAR_BELOW), (_MIXED, _FAR_MIXED), (HIGH, _TEMPLATE)),
    ]
)
"""In each trial, all entries start at the first row of a pair, and some move to the second."""
_ROUNDING = 1e-3
"""A smaller change in a log density could be float32's rounding, and shows no dependence."""

Densities = Callable[[Values, Values], Values]
"""densities(state, at) gives each entry's log density at `at`, with all sites set to `state`."""


def discrete_bounds(site: Site) -> tuple[Any, Any]:
    """The least and the greatest value of a discrete site. The greatest may be None."""
    if is_binary(site):
        return 0, 1
    support = support_of(site)
    return getattr(support, "lower_bound", 0), getattr(support, "upper_bound", None)


def trial_values(site: Site, shape: tuple[int, ...], reach: float) -> Array:
    """Values [7, ...] in the site's support. The far ones are about `reach` from 0, if allowed."""
    random, support = generator_for(site), support_of(site)

    def pattern(shape: tuple[int, ...], far: float) -> np.ndarray:
        signs = np.ones((_TEMPLATE, *shape))
        signs[[LOW, _FAR_BELOW]] = -1
        signs[[_MIXED, _REMIXED, _FAR_MIXED]] = random.choice([-1, 1], (3, *shape))
        sizes = random.uniform(0.4, 1, signs.shape)
        sizes[_FAR_ABOVE:] *= far
        return signs * sizes

    if support.is_discrete:
        least, most = discrete_bounds(site)
        # A low value is the least, and a high one is 2 or 3 more.
        values = np.asarray(least) + np.ceil(3 * pattern(shape, reach / 3)).clip(0).astype(int)
        # A computed bound, such as a binomial's count, may follow the data, so it is not applied.
        is_fixed = isinstance(most, int | np.integer | np.ndarray)
        return jnp.asarray(np.minimum(values, most) if is_fixed else values)
    if isinstance(support, type(dist.constraints.real)):
        return jnp.asarray(pattern(shape, reach), float)
    try:
        transform = dist.biject_to(support)
    except NotImplementedError:
        return jnp.broadcast_to(jnp.asarray(site["value"], float), (_TEMPLATE, *shape))
    free = pattern(transform.inverse_shape(shape), float(np.log(reach)))
    return jax.vmap(transform)(jnp.asarray(free, float))


def differs(first: Array, second: Array, tolerance: float = _ROUNDING) -> Bool[Array, "..."]:
    """Where log densities differ. NaN does not count, as it spreads even through a factor of 0."""
    close = jnp.isclose(first, second, rtol=tolerance, atol=tolerance)
    return ~close & ~jnp.isnan(first) & ~jnp.isnan(second)


def any_true(flags: Any) -> Bool[Array, ""]:
    return jnp.stack([leaf.any() for leaf in jax.tree.leaves(flags)]).any()


def _responses(densities: Densities, trials: Values) -> tuple[Values, Callable[[Values], Values]]:
    """The densities before each trial, and a function of the entries to move that marks changes."""
    start, moved = take_rows(trials, _BEFORE), take_rows(trials, _AFTER)
    before = jax.vmap(densities)(start, start)

    def respond(varied: Values) -> Values:
        after = jax.vmap(densities)(jax.tree.map(jnp.where, varied, moved, start), start)
        return jax.tree.map(lambda old, new: differs(old, new).any(0), before, after)

    return before, respond


def find_steps(densities: Densities, trials: Values, steps: Values) -> Values:
    """Give each `WAITING` entry the number of its step, unless a cycle holds it back."""
    _, respond = _responses(densities, trials)

    def take_step(carry: tuple) -> tuple:
        steps, number, _ = carry
        waiting = jax.tree.map(lambda step: step == WAITING, steps)
        ready = jax.tree.map(lambda waits, responds: waits & ~responds, waiting, respond(waiting))
        steps = jax.tree.map(lambda is_ready, step: jnp.where(is_ready, number, step), ready, steps)
        return steps, number + 1, any_true(ready)

    return jax.lax.while_loop(lambda carry: carry[2], take_step, (steps, np.int32(0), True))[0]


def depends_on_masked(densities: Densities, trials: Values, chosen: Values) -> Values:
    """For each site, whether its density changes with those `chosen` entries that are masked."""
    before, respond = _responses(densities, trials)
    varied = jax.tree.map(lambda flags, density: flags & jnp.isposinf(density), chosen, before)
    return jax.tree.map(jnp.any, respond(varied))
