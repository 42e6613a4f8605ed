"""What a diagnostic is: three functions that turn blocks of simulations into evidence."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, Int

from sbival.core.findings import FaultKind
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.candidates.quantities import Column
from sbival.diagnostics.criteria import Criteria
from sbival.stats.errors.model import ErrorModel
from sbival.stats.errors.moments import Halves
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
        halves: Of all columns, in the first simulations. A long run keeps only enough of them.
        features: Summaries of each simulation's data, if there are data.
        constant: The quantities that were left out, as they equalled their draws throughout.
        correlation_gap: The largest gap between the truths' and the draws' correlations, less
            what chance would give.
        retained: The share of each column's posterior variance that a proposal leaves, if any.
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
    halves: Halves | None = None
    retained: Float[np.ndarray, " Q"] | None = None

    @functools.cached_property
    def counts(self) -> Int[np.ndarray, "Q K"]:
        """How often each quantity had each rank."""
        return ecdf.rank_counts(self.ranks, self.num_ranks)

    @functools.cached_property
    def errors(self) -> ErrorModel | None:
        """The model that every size of an error comes from."""
        if self.halves is None or self.moments is None or not self.columns:
            return None
        held = len(self.halves.gap)
        features = None if self.features is None else self.features[:held]
        judged = sum(column.kind in ("parameter", "user") for column in self.columns)
        return ErrorModel(
            self.halves,
            self.num_ranks - 1,
            self.moments.truth[:held],
            features,
            judged,
            self.retained,
        )

    @property
    def num_parameters(self) -> int:
        """D, without the constant parameters."""
        return sum(column.kind == "parameter" for column in self.columns)

    @property
    def parameter_names(self) -> list[str]:
        """The names of the first D columns."""
        return [column.name for column in self.columns[: self.num_parameters]]

    def simulation_order(self) -> Int[np.ndarray, " N"] | slice:
        """The index that sorts the rows by simulation. It is a slice if they are sorted already."""
        return slice(None) if (np.diff(self.simulations) > 0).all() else self.simulations.argsort()


@dataclasses.dataclass(frozen=True)
class Evidence:
    """The p-values that one diagnostic contributes to the verdict.

    Attributes:
        columns: The quantities that it tested. Several diagnostics may test the same column, under
            different test names, and `combiner.merge` then brings those tests together.
        p_values: For each test, a p-value per column; NaN where the test does not apply.
        weights: How a column's part of the level is divided among the tests. A test that is not
            listed has the weight 1, and a test of weight 0 serves only the findings.
        table: The ranks of the columns that this diagnostic, and no other, has ranked. With a
            table, any further column counts only if another diagnostic tests it too.
        terms: For each test that is a plain sum, the terms of some simulations. They show how the
            tests are correlated, so that the combiner can spend more of the level.
        details: Whatever else the diagnostic found. `Outcome.details` looks it up by its type.
        only_adds: Whether its columns count only if another diagnostic tests them too.
        suggests: The fault to report if a column is rejected, and no ranks explain that.
    """

    columns: Sequence[Column] = ()
    p_values: Mapping[str, Float[np.ndarray, " Q"]] = dataclasses.field(default_factory=dict)
    weights: Mapping[str, float] = dataclasses.field(default_factory=dict)
    table: RankTable | None = None
    terms: Mapping[str, Float[np.ndarray, "M Q"]] = dataclasses.field(default_factory=dict)
    details: object = None
    only_adds: bool = False
    suggests: FaultKind = "unclear"

    def weight(self, test: str) -> float:
        """The weight of this test among the tests of a column."""
        return self.weights.get(test, 1.0)


def unchained(kept: tuple[Any, Any] | None) -> list[Any]:
    """Turn nested pairs (last, earlier) into a list, oldest first. Adding a pair copies nothing."""
    items = []
    while kept:
        last, kept = kept
        items.append(last)
    return items[::-1]


class Diagnostic(Protocol):
    """A test that reads the simulations once, block by block, and keeps only its state.

    A module or any other object with these members will do. `pipeline.DIAGNOSTICS` has those
    that run by default. No function may change a state or a block in place.
    """

    IN_EARLY_LOOKS: bool
    """Whether `finish` is cheap enough to be called at each look of `stop_early`."""

    def init(self, criteria: Criteria, first: Block, /) -> Any:
        """The state before any block, or None to take no part. `first` shows the shapes."""

    def update(self, state: Any, block: Block, /) -> Any:
        """The state after this block, which has at least one usable row."""

    def finish(self, state: Any, /) -> Evidence:
        """The evidence from the blocks so far."""
