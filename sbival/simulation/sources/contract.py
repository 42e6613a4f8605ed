"""What every source of simulations hands to the fitter."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from sbival.core.types import Failure, PyTree


class Simulated(NamedTuple):
    """The simulations in `indices`. One that raised is only in `failures`."""

    indices: Int[np.ndarray, " n"]
    truth: PyTree
    data: PyTree
    skipped: Bool[np.ndarray, " n"]
    failures: dict[int, Failure]


def shapes_of(tree: PyTree) -> PyTree:
    """Each leaf's shape and dtype."""
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), tree)
