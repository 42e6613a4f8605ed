"""What the runner asks of every source of simulations."""

from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Bool, Int

from sbival.core.compile.programs import Program
from sbival.core.types import Failure, PyTree
from sbival.simulation.stragglers import Stopwatch


class Simulated(NamedTuple):
    """The simulations in `indices`. One that raised is only in `failures`."""

    indices: Int[np.ndarray, " n"]
    truth: PyTree
    data: PyTree
    skipped: Bool[np.ndarray, " n"]
    failures: dict[int, Failure]


class Source(Protocol):
    """Makes the truth and the data of any simulation of a run.

    Attributes:
        shapes: The shapes and dtypes of one simulation's truth and data.
        is_thread_safe: Whether several threads may call it at once.
        program: The traced simulator, if JAX can trace all of it.
        has_compiled_part: Whether any part is compiled, so that the compiler decides the last bits.
        stopwatch: Times the simulations, if they run external code that could hang.
        checksum: A checksum of the simulations, if they were made beforehand.
    """

    shapes: tuple[PyTree, PyTree]
    is_thread_safe: bool = True
    program: Program | None = None
    has_compiled_part: bool = False
    stopwatch: Stopwatch | None = None

    @property
    def checksum(self) -> int | None:
        return None

    def __call__(self, index: Int[np.ndarray, " n"], *, catch: bool = True) -> Simulated:
        """The simulations with these increasing indices. With `catch`, an error fails only one."""

    def ahead(self, index: Int[np.ndarray, " n"]) -> Simulated:
        """The same for a few simulations that will be asked for again, and are kept for that."""
        return self(index)


def shapes_of(tree: PyTree) -> PyTree:
    """Each leaf's shape and dtype."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)
