"""Finding simulated data that should not be fitted: the prior's faults, and the user's rule."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from sbival.core.columns import finite_rows, named_leaves, non_finite_leaves, take_rows
from sbival.core.protocols import Rule
from sbival.core.types import Failure, PyTree

Sizes = dict[str, Float[np.ndarray, " n"]]
SAMPLE, SAMPLE_BYTES = 256, 128 * 2**20
"""How many simulations show what the prior gives, and the most memory that they may be kept in."""
_REMEDY = "narrow the prior, or use reject=."
IMPOSSIBLE = Failure(
    "prior",
    "the simulated data have no finite density, as when a scale is negative or a tiny value rounds "
    "to 0; keep the prior away from such values.",
    "impossible_data",
)
_ABSURD = {4: 1e6, 8: 1e13}
"""By the bytes of a float: next to data this many times the usual size, rounding leaves only the
first few digits of a usual value, since float32 has about 7 digits and float64 about 16."""
_TAIL_LENGTH = 6
"""On a log scale, data may lie past their 90% quantile by this many times its distance from the
median. For lognormal data that is 9 sd above the median, which chance never reaches."""
_LARGEST_LOG = 709  # Beyond this, exp overflows in float64.


def is_skipped(rule: Rule, data: PyTree) -> Any:
    """The user's rule on one data set."""
    skipped = rule(data)
    if np.shape(skipped) != ():
        raise ValueError(
            f"reject returned shape {np.shape(skipped)}, but must return one bool. Add .any()."
        )
    return skipped


def skipped_rows(rule: Rule | None, data: PyTree, count: int) -> Bool[np.ndarray, " count"]:
    """The user's rule, if there is one, on each of `count` data sets."""
    if rule is None:
        return np.zeros(count, bool)
    return np.array([is_skipped(rule, take_rows(data, row)) for row in range(count)], bool)


def non_finite(
    index: np.ndarray, truth: PyTree, data: PyTree, skipped: np.ndarray
) -> dict[int, Failure]:
    """The prior's failures among the rows that the user's rule has not skipped."""
    failures = {}
    for tree, what, root in ((data, "simulated data", "data"), (truth, "parameters", "theta")):
        for row in np.flatnonzero(~finite_rows(tree, len(index)) & ~skipped):
            names = non_finite_leaves(tree, int(row), root)
            message = f"NaN or infinity in the {what} ({names}); {_REMEDY}"
            failures[int(index[row])] = Failure("prior", message, "not_finite")
    return failures


def sizes_of(data: PyTree) -> Sizes:
    """The largest magnitude in each leaf of each data set."""
    return {
        name: np.abs(
            leaf.reshape(len(leaf), -1).astype(complex if np.iscomplexobj(leaf) else float)
        ).max(1, initial=0)
        for name, leaf in named_leaves(data, "data").items()
    }


def _known(sizes: Float[np.ndarray, " n"]) -> Float[np.ndarray, " known"]:
    return sizes[np.isfinite(sizes) & (sizes > 0)]


def _jump(dtype: np.dtype) -> float:
    return _ABSURD[max(4, dtype.itemsize // (2 if dtype.kind == "c" else 1))]


def _overflow(dtype: np.dtype) -> float:
    """The value that JAX clips too large a count to."""
    return float(np.iinfo(dtype).max) if dtype.kind == "i" and dtype.itemsize >= 4 else np.inf


def any_suspect(sizes: Sizes, first: Sizes, data: PyTree) -> bool:
    """Whether any data set is far larger than the smallest of the `first` ones."""
    for name, leaf in named_leaves(data, "data").items():
        least = np.concatenate([_known(first[name]), _known(sizes[name])]).min(initial=np.inf)
        if (sizes[name] >= min(float(least) * _jump(leaf.dtype), _overflow(leaf.dtype))).any():
            return True
    return False


def size_limits(sample: Sizes, shapes: PyTree) -> dict[str, float]:
    """For each leaf, the size beyond which it is absurd, as it is far past the sample's tail.

    Data that are meant to span many orders of magnitude, like a wide lognormal, stay within it.
    """
    limits = {}
    for name, leaf in named_leaves(shapes, "data").items():
        limits[name] = _overflow(leaf.dtype)
        if len(sizes := _known(sample[name])):
            median, high = np.quantile(np.log(sizes), [0.5, 0.9])
            beyond = max(np.log(_jump(leaf.dtype)), _TAIL_LENGTH * (high - median))
            limits[name] = min(limits[name], float(np.exp(min(high + beyond, _LARGEST_LOG))))
    return limits


def absurd(
    index: np.ndarray, sizes: Sizes, skipped: np.ndarray, limits: dict[str, float]
) -> dict[int, Failure]:
    """The rows past the `size_limits` that the user's rule has not skipped."""
    return {
        int(index[row]): Failure(
            "prior",
            f"absurd simulated data ({name} reaches {size[row]:.2g}); {_REMEDY}",
            "absurd_data",
        )
        for name, size in sizes.items()
        for row in np.flatnonzero((size >= limits[name]) & ~skipped)
    }
