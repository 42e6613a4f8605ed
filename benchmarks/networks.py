"""Two simulators of the SBI literature, and a mixture density network to train on them.

Two moons is from Greenberg et al. (2019), and SLCP from Papamakarios et al. (2019).
"""

import functools

import jax
import jax.numpy as jnp
import optax

import sbival
from benchmarks.families import NUM_DRAWS

_WIDTH = 64
_BATCH = 128


def _two_moons(key, theta):
    angle_key, radius_key = jax.random.split(key)
    angle = jax.random.uniform(angle_key, minval=-jnp.pi / 2, maxval=jnp.pi / 2)
    radius = 0.1 + 0.01 * jax.random.normal(radius_key)
    shift = jnp.array([-jnp.abs(theta[0] + theta[1]), theta[1] - theta[0]]) / 2**0.5
    return jnp.array([radius * jnp.cos(angle) + 0.25, radius * jnp.sin(angle)]) + shift


def _slcp(key, theta):
    first, second = jax.random.normal(key, (2, 4))
    correlation = jnp.tanh(theta[4])
    second = correlation * first + jnp.sqrt(1 - correlation**2) * second
    return (theta[:2] + theta[2:4] ** 2 * jnp.stack([first, second], axis=1)).ravel()


def _box(size, edge):
    return lambda key: jax.random.uniform(key, (size,), minval=-edge, maxval=edge)


TASKS = {
    "two moons": sbival.Simulator(_box(2, 1), _two_moons),
    "SLCP": sbival.Simulator(_box(5, 3), _slcp),
}


@functools.partial(jax.jit, static_argnums=(0, 2))
def simulations(simulator, key, count):
    """The parameters and the data."""
    keys = jax.random.split(key, (2, count))
    theta = jax.vmap(simulator.prior)(keys[0])
    return theta, jax.vmap(simulator.likelihood)(keys[1], theta)


def _mixture(network, y):
    """Log weights, means, and log sds and slopes, which make a triangular root of the precision."""
    layers, (centre, scale) = network
    hidden = (y - centre) / scale
    for matrix, offset in layers[:-1]:
        hidden = jax.nn.silu(hidden @ matrix + offset)
    out = jnp.tensordot(hidden, layers[-1][0], 1) + layers[-1][1]
    log_weights = jax.nn.log_softmax(out[:, 0, 0])
    return log_weights, out[..., 1], out[..., 2] - 1, jnp.tril(out[..., 3:], -1)


def _log_density(network, theta, y):
    log_weights, means, log_sds, slopes = _mixture(network, y)
    gaps = theta - means
    z = (gaps + (slopes * gaps[:, None]).sum(2)) * jnp.exp(-log_sds)
    return jax.nn.logsumexp(log_weights - (z**2 / 2 + log_sds).sum(1))


def sample(network, key, y):
    """Draws [S, D] for one data set."""
    log_weights, means, log_sds, slopes = _mixture(network, y)
    pick_key, noise_key = jax.random.split(key)
    picked = jax.random.categorical(pick_key, log_weights, shape=(NUM_DRAWS,))
    gaps = jnp.exp(log_sds)[picked] * jax.random.normal(noise_key, means[picked].shape)
    for k in range(1, means.shape[1]):
        gaps = gaps.at[:, k].add(-(slopes[picked, k] * gaps).sum(1))
    return means[picked] + gaps


def _trained(theta, y, next_batch, key, steps, components):
    """Adam with a falling rate. `theta` and `y` give the shapes and the scaling."""
    scaling, size = (y.mean(0), y.std(0)), theta.shape[1]
    shapes = [(y.shape[1], _WIDTH), (_WIDTH, _WIDTH), (_WIDTH, components, size, size + 3)]
    layers = [
        (gain * jax.random.normal(own, shape) / shape[0] ** 0.5, jnp.zeros(shape[1:]))
        for own, shape, gain in zip(jax.random.split(key, 3), shapes, (1, 1, 0.3), strict=True)
    ]
    rate = lambda step: 1e-2 * (1 - step / steps)  # noqa: E731
    adam = optax.chain(optax.clip_by_global_norm(1), optax.adam(rate))

    def loss(layers, theta, y):
        return -jax.vmap(_log_density, (None, 0, 0))((layers, scaling), theta, y).mean()

    def step(number, state):
        batch = next_batch(jax.random.fold_in(key, number))
        updates, moments = adam.update(jax.grad(loss)(state[0], *batch), state[1])
        return optax.apply_updates(state[0], updates), moments

    return jax.lax.fori_loop(0, steps, step, (layers, adam.init(layers)))[0], scaling


@functools.partial(jax.jit, static_argnums=(0, 3))
def train(simulator, key, steps, components):
    """Train on new simulations at every step, so that the network cannot overfit."""
    next_batch = functools.partial(simulations, simulator, count=_BATCH)
    return _trained(*simulations(simulator, key, 1024), next_batch, key, steps, components)


@functools.partial(jax.jit, static_argnums=4)
def train_on(theta, y, key, steps, components):
    """Train on stored simulations. All simulators of the same shapes share one compilation."""

    def next_batch(key):
        rows = jax.random.randint(key, (_BATCH,), 0, len(theta))
        return theta[rows], y[rows]

    return _trained(theta, y, next_batch, key, steps, components)
