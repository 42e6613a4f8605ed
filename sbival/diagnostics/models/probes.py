"""Functions of each data set with which the errors of class probabilities are correlated."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import special

from sbival.core.columns import take_rows
from sbival.core.facts import Padding
from sbival.core.types import PyTree
from sbival.diagnostics.data.binning import NUM_BINS, QUANTILES, UNNAMED, bins_of, fit_binning
from sbival.diagnostics.data.summaries import Coordinate, Summaries
from sbival.diagnostics.observed.space import summarise_in_blocks
from sbival.diagnostics.scores.table import BinnedData
from sbival.stats.label_test import Probes

MOST_PROBED = 20_000
"""The data of so many simulations are read. More would show only faults that nobody minds."""
_MOST_NUMBERS = 2**22  # Coordinates with the least weight are dropped to stay within this.
_MOST_LOGITS = 8
_MIDDLES = special.ndtri(np.convolve([0, *QUANTILES, 1], [0.5, 0.5], "valid"))
_SHAPES = np.array([_MIDDLES, np.abs(_MIDDLES), np.arange(NUM_BINS) < 3, np.arange(NUM_BINS) > 12])
"""Each bin's weight in a slope, a bend, the lowest tenth and the highest tenth of a coordinate."""
_SHAPE_SHARES = np.array([0.5, 0.2, 0.15, 0.15])


class Probed(NamedTuple):
    """The probes of the first simulations, and the bins that they are made from."""

    probes: Probes
    binned: BinnedData


def probe_data(
    data: PyTree,
    padding: Padding | None,
    embedding: Any,
    rows: Int[np.ndarray, " n"],
    logits: Float[np.ndarray, "n C"],
) -> Probed | None:
    """Probe these rows of the data, unless nothing varies.

    The binning adds what the `logits` leave unpredicted of each summary, which shows unused data.
    """
    coordinates, values = summarise_in_blocks(take_rows(data, rows), rows, embedding, padding)
    logits = logits[:, :_MOST_LOGITS]
    if not np.ptp(values, axis=0).any():
        return None
    coordinates += [Coordinate("centre", (str(k),)) for k in range(logits.shape[1])]
    fitted = fit_binning(Summaries(coordinates, np.hstack([values, logits])))
    assert fitted is not None
    binning, values = fitted
    # The probabilities themselves have tests of their own, and name no region of the data.
    of_data = [all(part.group != "centre" for part in own.parts) for own in binning.coordinates]
    weights, bins = binning.weights * of_data, bins_of(binning, values)
    count = min(sum(of_data), _MOST_NUMBERS // len(rows) // len(_SHAPES))
    kept = np.argsort(-weights, kind="stable")[:count]
    shares = np.outer(weights[kept], _SHAPE_SHARES).ravel()
    probes = Probes(_SHAPES.T[bins[:, kept]].reshape(len(rows), -1), shares / shares.sum())
    is_named = ~np.isin(binning.groups, UNNAMED)
    binned = BinnedData(binning.coordinates, binning.edges, weights * is_named, bins, values)
    return Probed(probes, binned)
