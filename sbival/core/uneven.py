"""Fits whose draws are weighted, or differ in number."""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from sbival.core.columns import finite_rows, named_leaves, stack_rows, take_rows
from sbival.core.types import Failure, PyTree

LOG_WEIGHTS, LENGTH = "log weights of the draws", "number of draws"
"""In the info of finished fits: each draw's log weight, and a padded fit's own length."""
EFFECTIVE_SIZE, GIVEN_DRAWS = "effective_size", "given_draws"
"""In a run's info: each fit's effective size under its weights, and its draws before resampling."""
NO_DRAWS = Failure("sampler", "the fit has no draws", "no_draws")


class Sample(NamedTuple):
    """One fit's draws, with leaves [n, ...]."""

    draws: PyTree
    log_weights: Float[np.ndarray, " n"] | None = None

    @property
    def length(self) -> int:
        """The number of draws, n."""
        return len(jax.tree.leaves(self.draws)[0])

    @property
    def failure(self) -> Failure | None:
        """Why the fit cannot be used, if it cannot. A draw of weight 0 may hold anything."""
        logs = np.zeros(self.length) if self.log_weights is None else self.log_weights
        if not self.length:
            return NO_DRAWS
        for is_bad, message in (
            (np.isnan(logs).any(), "a weight is negative or NaN, or its log is NaN"),
            (np.isposinf(logs).any(), "a weight is infinite"),
            (np.isneginf(logs).all(), "all weights are zero"),
        ):
            if is_bad:
                return Failure("sampler", message, "bad_weights")
        leaves, unused = named_leaves(self.draws), np.isneginf(logs)
        bad = [name for name, x in leaves.items() if not (finite_rows(x, len(x)) | unused).all()]
        message = f"NaN or infinity in the draws: {', '.join(bad)}"
        return Failure("sampler", message, "not_finite") if bad else None


def is_uneven(info: dict[str, Any]) -> bool:
    """Whether the fits with this info are weighted or padded."""
    return LOG_WEIGHTS in info or LENGTH in info


def sample_at(draws: PyTree, info: dict[str, Any], row: int) -> Sample:
    """One of several finished fits, without its padding."""
    end = info[LENGTH][row] if LENGTH in info else None
    return Sample(*take_rows(take_rows((draws, info.get(LOG_WEIGHTS)), row), slice(end)))


def padded(fits: list[tuple[dict, dict]]) -> tuple[dict, dict]:
    """Stack the draws and the info of some fits, with zeros after the draws of the shorter ones."""
    lengths = [Sample(draws).length for draws, _ in fits]
    if min(lengths) == max(lengths):
        return stack_rows(fits)

    def pad(leaf: np.ndarray) -> np.ndarray:
        return np.pad(leaf, [(0, max(lengths) - len(leaf)), *[(0, 0)] * (leaf.ndim - 1)])

    rows = [
        (jax.tree.map(pad, draws), {k: pad(x) if k == LOG_WEIGHTS else x for k, x in info.items()})
        for draws, info in fits
    ]
    draws, info = stack_rows(rows)
    return draws, info | {LENGTH: np.array(lengths)}
