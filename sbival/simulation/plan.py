"""The checked arguments of a run, and the randomness that its seed gives to each simulation.

Every key and seed depends on the run's seed, the simulation's index and the role alone.
"""

import dataclasses
import enum
import math
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

from sbival.core.compile.contexts import JaxContext
from sbival.core.inputs import key_of
from sbival.core.protocols import Rule, Sampler, Simulator
from sbival.core.types import PyTree

FAILURES_BEFORE_STOPPING = 8
"""If this many simulations fail before any succeeds, the code is taken never to work."""
FIRST_PILOT = 2**29
"""Pilot simulations have indices from here on, which no run reaches."""
_ODD = 0x4F1BBCDD
"""Multiplying by an odd number permutes the numbers below 2**31, so no two seeds are equal."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that a process needs to do any part of a run.

    Attributes:
        words: The seed, as the two words of a JAX key.
        context: The JAX settings of the call.
        shapes: Those of the truth and the data, if another process has found them already.
        time_limit: The seconds that the run may take, and `deadline` when they end, by the
            monotonic clock.
        fit_timeout: The seconds that one fit may take.
    """

    simulator: Simulator
    sampler: Sampler
    words: UInt32[np.ndarray, "2"]
    reject: Rule | None
    batch_size: int | None
    num_simulations: int
    context: JaxContext
    shapes: PyTree = None
    time_limit: float | None = None
    deadline: float = math.inf
    fit_timeout: float | None = None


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
