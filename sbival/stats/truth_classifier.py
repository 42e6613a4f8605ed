"""A small network that scores each of a simulation's candidates as the truth."""

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

Weights = dict[str, Array]
# The network is small and its training is short, since it is trained anew in every check.
_WIDTH, _BATCH, _ROUNDS, _STEPS_PER_ROUND = 48, 32, 40, 15


def _initial(key: PRNGKeyArray, size: int, shared: int) -> Weights:
    """Starting weights that add nothing to the scores, as is best if the posterior is right."""
    shapes = {"params": (2 * size, _WIDTH), "shared": (shared, _WIDTH), "middle": (_WIDTH, _WIDTH)}
    keys = jax.random.split(key, len(shapes))
    weights = {
        name: jax.random.normal(layer_key, shape, jnp.float32) / (2 * shape[0]) ** 0.5
        for layer_key, (name, shape) in zip(keys, shapes.items(), strict=True)
    }
    sizes = {"bias": _WIDTH, "middle_bias": _WIDTH, "out": _WIDTH, "direct": 2 * size}
    return weights | {name: jnp.zeros(length, jnp.float32) for name, length in sizes.items()}


@jax.jit
def scores_of(
    weights: Weights,
    within: Float[Array, "N K D"],
    shared: Float[Array, "N F"],
    start: Float[Array, "N K"],
) -> Float[Array, "N K"]:
    """Each candidate's log probability of being the truth.

    `within` holds the standardised candidates, and `shared` the features of their simulation.
    The network learns what to add to the scores `start`.
    """
    # The second input grows like a square near 0 and linearly in the tails, and is about centred.
    inputs = jnp.concatenate([within, jnp.hypot(within, 2.0) * 2 - 4.5], axis=-1)
    context = shared @ weights["shared"] + weights["bias"]
    hidden = jax.nn.silu(inputs @ weights["params"] + context[:, None])
    hidden = jax.nn.silu(hidden @ weights["middle"] + weights["middle_bias"])
    return jax.nn.log_softmax(start + hidden @ weights["out"] + inputs @ weights["direct"])


@jax.jit
def train(
    key: PRNGKeyArray,
    within: Float[Array, "N K D"],
    shared: Float[Array, "N F"],
    start: Float[Array, "N K"],
    position: Int[Array, " N"],
) -> Weights:
    """Fit on four fifths of the rows, and keep the weights that did best on the rest."""
    num_held_out = len(position) // 5
    optimiser = optax.adamw(5e-3, weight_decay=0.05)

    def loss(weights: Weights, rows: Int[Array, " B"]) -> Float[Array, ""]:
        scores = scores_of(weights, within[rows], shared[rows], start[rows])
        return -jnp.take_along_axis(scores, position[rows, None], axis=1).mean()

    def step(state: tuple, key: PRNGKeyArray) -> tuple[tuple, None]:
        weights, moments = state
        rows = jax.random.randint(key, (_BATCH,), num_held_out, len(position))
        updates, moments = optimiser.update(jax.grad(loss)(weights, rows), moments, weights)
        return (optax.apply_updates(weights, updates), moments), None

    def round_of_steps(state: tuple, keys: PRNGKeyArray) -> tuple[tuple, tuple]:
        state, _ = jax.lax.scan(step, state, keys)
        return state, (state[0], loss(state[0], jnp.arange(num_held_out)))

    start_key, batch_key = jax.random.split(key)
    first = _initial(start_key, within.shape[-1], shared.shape[-1])
    keys = jax.random.split(batch_key, (_ROUNDS, _STEPS_PER_ROUND))
    _, (history, losses) = jax.lax.scan(round_of_steps, (first, optimiser.init(first)), keys)
    return jax.tree.map(lambda leaf: leaf[jnp.nanargmin(losses)], history)
