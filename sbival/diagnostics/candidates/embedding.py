"""The user's own summaries of each data set, given as a function or as an array."""

import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from sbival.core import inputs
from sbival.core.columns import as_columns
from sbival.core.external import marked_like
from sbival.core.facts import Padding
from sbival.core.padding import at_own_size
from sbival.core.types import PyTree
from sbival.diagnostics.candidates.quantities import Evaluator, NamedQuantity

Embed = Callable[[PyTree, Int[np.ndarray, " B"], Bool[np.ndarray, " B"]], Float[np.ndarray, "B E"]]
"""embed(data, simulations, usable) gives a block's summaries. Observed data set k has index ~k."""
MOST_SUMMARIES = 1024  # Each summary is tested on its own, so their number is limited.


def embedder(embedding: Any, data: PyTree, size: int, padding: Padding | None = None) -> Embed:
    """Make the `Embed` for blocks of `size` data sets of these shapes, tracing any function."""
    if not callable(embedding):
        table = as_columns(np.asarray(embedding), 1, np.float64)
        return lambda _, simulations, usable: _checked(table[simulations], simulations, usable)
    if data is None:
        raise ValueError("embedding is a function of the data, but there are none. Pass data= too.")

    if (torch := sys.modules.get("torch")) and isinstance(embedding, torch.nn.Module):
        return lambda data, *rows: _checked(_through_module(embedding, data), *rows)
    function = at_own_size(marked_like(embedding, lambda _, data: embedding(data)), padding)
    quantity = NamedQuantity("embedding", function, "user", signature="embedding(data)")
    unused = np.zeros((size, 1), np.float32)
    evaluate = Evaluator([quantity], unused, data)

    def embed(data: PyTree, simulations: np.ndarray, usable: np.ndarray) -> np.ndarray:
        values = as_columns(evaluate(unused, data, usable), 1, np.float64)
        return _checked(values, simulations, usable)

    return embed


def _through_module(module: Any, data: PyTree) -> Float[np.ndarray, "B E"]:
    """Apply a torch network to a batch, in evaluation mode so that the batch cannot change it."""
    torch, modes = sys.modules["torch"], {part: part.training for part in module.modules()}
    like = next(module.parameters(), torch.zeros(()))
    try:
        with torch.no_grad():
            values = module.eval()(jax.tree.map(lambda leaf: torch.tensor(leaf).to(like), data))
    finally:
        for part, mode in modes.items():
            part.training = mode
    return as_columns(inputs.as_arrays("The embedding", values), 1, np.float64)


def _checked(values: np.ndarray, simulations: np.ndarray, usable: np.ndarray) -> np.ndarray:
    if not 0 < values.shape[1] <= MOST_SUMMARIES:
        raise ValueError(
            f"The embedding has {values.shape[1]:,} numbers for each data set, but must have from "
            f"1 to {MOST_SUMMARIES:,}. Use a later layer of the network, or pool its output."
        )
    if (bad := usable & ~np.isfinite(values).all(1)).any():
        first = simulations[bad][0]
        which = f"simulation {first}" if first >= 0 else f"observed data set {~first}"
        raise ValueError(
            f"The embedding of {which} holds NaN or infinity, although "
            "its data are finite. Make it finite for all data, as with np.nan_to_num."
        )
    return np.where(usable[:, None], values, values[usable.argmax()])
