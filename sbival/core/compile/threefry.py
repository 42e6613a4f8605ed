"""JAX's own random numbers, computed faster on a CPU.

There JAX compiles each Threefry hash as a loop, whose overhead is about 40% of a small model's NUTS
fit. Written out as one function that every hash calls, it gives the same bits without the loop.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

Words = UInt32[Array, "..."]
# The constants of Threefry-2x32-20, from Salmon et al. (2011).
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = np.uint32(0x1BD11BDA)
_ROUNDS = 20


@jax.jit
def unrolled_threefry(key0: Words, key1: Words, left: Words, right: Words) -> tuple[Words, Words]:
    """The hash of the counter (left, right) under the key."""
    schedule = (key0, key1, key0 ^ key1 ^ _PARITY)
    left, right = jnp.broadcast_arrays(left + key0, right + key1)
    for done in range(1, _ROUNDS + 1):
        bits = _ROTATIONS[(done - 1) % len(_ROTATIONS)]
        left = left + right
        right = left ^ (right << np.uint32(bits) | right >> np.uint32(32 - bits))
        if done % 4 == 0:
            turn = done // 4
            left = left + schedule[turn % 3]
            right = right + schedule[(turn + 1) % 3] + np.uint32(turn)
    return left, right
