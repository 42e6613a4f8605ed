"""Keeping a few fits for the premises and the findings, since a long run may drop the others."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.diagnostics.candidates.blocks import Block

_NUMBERS_KEPT = 2**19
_FEWEST_FITS = 8
_MOST_FITS = 128


class FitSample(NamedTuple):
    """The names of the parameters, and each kept fit's draws and then its truth, [S + 1, D]."""

    names: tuple[str, ...] = ()
    fits: tuple[np.ndarray, ...] = ()


def extend_sample(sample: FitSample, block: Block) -> FitSample:
    """Add the block's first usable rows, which are in a random order, until there are enough."""
    _, num_ranks, size = block.params.shape
    wanted = min(max(_NUMBERS_KEPT // max(1, (num_ranks - 1) * size), _FEWEST_FITS), _MOST_FITS)
    if not len(rows := np.flatnonzero(block.usable)[: wanted - len(sample.fits)]):
        return sample
    pools = np.asarray(block.params)[rows].astype(np.float64)
    # The truth was hidden by swapping it with a draw, and this swaps the two back.
    each, position = np.arange(len(rows)), block.position[rows]
    pools[each, position], pools[:, -1] = pools[:, -1].copy(), pools[each, position]
    names = tuple(column.name for column in block.layout.columns[:size])
    return FitSample(names, (*sample.fits, *pools))


def sampled_columns(
    sample: FitSample, names: list[str]
) -> tuple[Float[np.ndarray, "fit column"], Float[np.ndarray, "fit draw column"]]:
    """The truths and the draws of the named parameters."""
    place = {name: column for column, name in enumerate(sample.names)}
    pools = np.stack(sample.fits)[..., [place[name] for name in names]]
    return pools[:, -1], pools[:, :-1]
