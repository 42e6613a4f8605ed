"""Random keys and seeds. Each depends on the run's seed and the simulation's index alone."""

import enum
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from sbival.core.inputs import key_of

FIRST_PILOT = 2**29
"""Pilot simulations have indices from here on, which no run reaches."""
_ODD = 0x4F1BBCDD


class Role(enum.IntEnum):
    """Who gets the randomness."""

    PRIOR = 0
    LIKELIHOOD = 1
    SAMPLER = 2


def key_for(words: UInt32[Array, "2"] | np.ndarray, index: Any, role: Role) -> PRNGKeyArray:
    """The key of a JAX function."""
    return jax.random.fold_in(jax.random.fold_in(key_of(words), index), int(role))


def seed_for(words: UInt32[np.ndarray, "2"], index: int, role: Role) -> int:
    """The seed of an external function: a permutation, since random 31-bit seeds would collide."""
    offset = int(np.random.SeedSequence(words).generate_state(1)[0])
    return (offset + (len(Role) * int(index) + role) * _ODD) % 2**31
