"""Random keys and seeds. Each depends on the run's seed and the simulation's index alone."""

import enum
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from sbival.core.inputs import key_of

FIRST_PILOT = 2**29
"""Pilot simulations have indices from here on, which no run reaches."""
DEFAULT_GENERATOR = "threefry2x32"
FAST_GENERATOR = "philox4x32"
"""NUTS spends a third of its time on Threefry. The two-word Philox has keys of only 32 bits."""
_ODD = 0x4F1BBCDD


class Role(enum.IntEnum):
    """Who gets the randomness."""

    PRIOR = 0
    LIKELIHOOD = 1
    SAMPLER = 2


def key_for(
    words: UInt32[Array, "2"] | np.ndarray,
    index: Any,
    role: Role,
    generator: str = DEFAULT_GENERATOR,
) -> PRNGKeyArray:
    """The key of a JAX function."""
    key = jax.random.fold_in(jax.random.fold_in(key_of(words), index), int(role))
    if generator == DEFAULT_GENERATOR:
        return key
    return jax.random.wrap_key_data(jax.random.key_data(key), impl=generator)


@functools.cache
def has_generator(name: str) -> bool:
    """Whether this version of JAX has it."""
    try:
        jax.random.key_dtype(name)
    except (ValueError, AttributeError):
        return name == DEFAULT_GENERATOR
    return True


def seed_for(words: UInt32[np.ndarray, "2"], index: int, role: Role) -> int:
    """The seed of an external function: a permutation, since random 31-bit seeds would collide."""
    offset = int(np.random.SeedSequence(words).generate_state(1)[0])
    return (offset + (len(Role) * int(index) + role) * _ODD) % 2**31
