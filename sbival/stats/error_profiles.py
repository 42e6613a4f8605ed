"""How the errors change along one coordinate."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_MOST_GROUPS, _GROUP_SIZE = 12, 40  # Smaller groups would show more detail, and more noise.


class Profile(NamedTuple):
    """For groups of neighbouring simulations: their median, size, and their errors' mean and sd."""

    place: Float[np.ndarray, " groups"]
    simulations: Int[np.ndarray, " groups"]
    mean: Float[np.ndarray, " groups"]
    sd: Float[np.ndarray, " groups"]


def profile(values: Float[np.ndarray, " N"], errors: Float[np.ndarray, " N"]) -> Profile:
    """Summarise the errors in about equal groups along `values`. Equal values share a group."""
    count = int(np.clip(len(values) // _GROUP_SIZE, 2, _MOST_GROUPS))
    edges = np.unique(np.quantile(values, np.arange(1, count) / count, method="lower"))
    index = edges.searchsorted(values)
    groups = [index == k for k in np.unique(index)]
    rows = [(np.median(values[g]), g.sum(), errors[g].mean(), errors[g].std()) for g in groups]
    return Profile(*map(np.array, zip(*rows, strict=True)))
