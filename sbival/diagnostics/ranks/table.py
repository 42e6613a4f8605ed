"""The ranks of many quantities in many simulations."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sbival.diagnostics.candidates.quantities import Column
from sbival.stats.nulls import ecdf


class Moments(NamedTuple):
    """The truth, the draws' mean and sd, and the mean of the truth and the draws together."""

    truth: Float[np.ndarray, "N D"]
    mean: Float[np.ndarray, "N D"]
    sd: Float[np.ndarray, "N D"]
    pooled_mean: Float[np.ndarray, "N D"]


@dataclasses.dataclass(frozen=True)
class RankTable:
    """One row for each usable simulation, in the order of ranking, and one column per quantity.

    Attributes:
        columns: The parameters come first.
        ranks: From 0 to `num_ranks` - 1.
        num_ranks: The number of draws plus 1.
        simulations: The index of each row's simulation; empty if the rows are made up.
        moments: Of the parameters.
        features: Summaries of each simulation's data, if there are data.
        constant: The quantities that were left out, as they equalled their draws throughout.
        correlation_gap: The largest gap between the truths' and the draws' correlations, less
            what chance would give.
    """

    columns: list[Column]
    ranks: Int[np.ndarray, "N Q"]
    num_ranks: int
    simulations: Int[np.ndarray, " indexed"] = dataclasses.field(
        default_factory=lambda: np.zeros(0, int)
    )
    moments: Moments | None = None
    features: Float[np.ndarray, "N F"] | None = None
    constant: tuple[str, ...] = ()
    correlation_gap: float = 0.0

    @functools.cached_property
    def counts(self) -> Int[np.ndarray, "Q K"]:
        """How often each quantity had each rank."""
        return ecdf.rank_counts(self.ranks, self.num_ranks)

    @property
    def num_parameters(self) -> int:
        """D, without the constant parameters."""
        return sum(column.kind == "parameter" for column in self.columns)

    def simulation_order(self) -> Int[np.ndarray, " N"] | slice:
        """The index that sorts the rows by simulation. It is a slice if they are sorted already."""
        return slice(None) if (np.diff(self.simulations) > 0).all() else self.simulations.argsort()
