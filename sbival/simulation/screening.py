"""Finding simulated data that should not be fitted: the prior's faults, and the user's rule."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sbival.columns import finite_rows, named_leaves, non_finite_leaves
from sbival.types import Failure, PyTree

Rule = Callable[[PyTree], Any]
_REMEDY = "narrow the prior, or use reject=."
IMPOSSIBLE = Failure(
    "prior",
    f"the simulated data have no finite density, as when a tiny value rounds to 0; {_REMEDY}",
)
_ABSURD = {4: 1e6, 8: 1e13}
"""By item size: data this many times the usual have lost the usual's digits to rounding."""


def is_rejected(rule: Rule, data: PyTree) -> Any:
    """The user's rule on one data set."""
    rejected = rule(data)
    if np.shape(rejected) != ():
        raise ValueError(
            f"reject returned shape {np.shape(rejected)}, but must return one bool. Add .any()."
        )
    return rejected


def non_finite(
    index: np.ndarray, truth: PyTree, data: PyTree, rejected: np.ndarray
) -> dict[int, Failure]:
    """The prior's failures among the rows that the user's rule has not rejected."""
    failures = {}
    for tree, what, root in ((data, "simulated data", "data"), (truth, "parameters", "theta")):
        for row in np.flatnonzero(~finite_rows(tree, len(index)) & ~rejected):
            names = non_finite_leaves(tree, int(row), root)
            message = f"NaN or infinity in the {what} ({names}); {_REMEDY}"
            failures[int(index[row])] = Failure("prior", message)
    return failures


def _largest(data: PyTree) -> dict[str, np.ndarray]:
    return {
        name: np.abs(leaf.reshape(len(leaf), -1).astype(float)).max(1, initial=0)
        for name, leaf in named_leaves(data, "data").items()
    }


def size_limits(sample: PyTree) -> dict[str, float]:
    """For each leaf of these data sets, the size beyond which it is absurd."""
    limits, leaves = {}, named_leaves(sample, "data")
    for name, sizes in _largest(sample).items():
        dtype, finite = leaves[name].dtype, sizes[np.isfinite(sizes)]
        usual = max(1.0, float(np.median(finite))) if len(finite) else 1.0
        limits[name] = usual * _ABSURD[max(4, dtype.itemsize)]
        if dtype.kind == "i" and dtype.itemsize >= 4:
            limits[name] = min(limits[name], float(np.iinfo(dtype).max))
    return limits


def absurd(
    index: np.ndarray, data: PyTree, rejected: np.ndarray, limits: dict[str, float]
) -> dict[int, Failure]:
    """The rows past the `size_limits` that the user's rule has not rejected."""
    return {
        int(index[row]): Failure(
            "prior", f"absurd simulated data ({name} reaches {sizes[row]:.2g}); {_REMEDY}"
        )
        for name, sizes in _largest(data).items()
        for row in np.flatnonzero((sizes >= limits[name]) & ~rejected)
    }
