"""NumPyro's NUTS on a density that another library has made, such as a PyMC model's."""

from collections.abc import Callable
from typing import Any

import jax
import jax.flatten_util
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray
from numpyro.infer import NUTS

from sbival.adapters.numpyro.chain import run_chains
from sbival.adapters.numpyro.lengths import Lengths
from sbival.adapters.numpyro.sites import Values


def check_options(options: dict[str, Any]) -> None:
    """Raise for a misspelt option at once, since the error is hard to read from inside a trace."""
    NUTS(potential_fn=sum, **options)


def run_nuts(
    potential: Callable[[Values], Any],
    centre: Values,
    key: PRNGKeyArray,
    lengths: Lengths,
    thinning: Any,
    *,
    jitter: float,
    tries: int,
    options: dict[str, Any],
) -> tuple[Values, Values]:
    """Return draws [chains * kept, ...] and the fit's info.

    A chain starts within `jitter` of `centre`, at the first of `tries` with a finite density.
    """
    flat, unflatten = jax.flatten_util.ravel_pytree(centre)

    def start(key: PRNGKeyArray) -> Values:
        points = flat + jax.random.uniform(key, (tries, len(flat)), flat.dtype, -jitter, jitter)

        def is_bad(number: jax.Array) -> jax.Array:
            return (number < tries - 1) & ~jnp.isfinite(potential(unflatten(points[number])))

        first_good = jax.lax.while_loop(is_bad, lambda number: number + 1, jnp.int32(0))
        return unflatten(points[first_good])

    return run_chains(
        lambda: NUTS(potential_fn=potential, **options), key, lengths, thinning, start=start
    )
