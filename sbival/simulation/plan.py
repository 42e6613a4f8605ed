"""The arguments of a run, checked."""

import dataclasses
import math

import numpy as np
from jaxtyping import UInt32

from sbival.core.compile.contexts import JaxContext
from sbival.core.protocols import Rule, Sampler, Simulator
from sbival.core.types import PyTree

FAILURES_BEFORE_STOPPING = 8
"""If this many simulations fail before any succeeds, the code is taken never to work."""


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
