"""What a diagnostic is: three functions that turn blocks of simulations into evidence."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float

from sbival.core.findings import Finding
from sbival.core.records import Divergence
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.candidates.quantities import Column
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.ranks.table import RankTable
from sbival.diagnostics.scores.table import ScoreTable


@dataclasses.dataclass(frozen=True)
class Evidence:
    """The p-values that one diagnostic contributes to the verdict.

    Attributes:
        columns: The quantities that it tested.
        p_values: For each test, a p-value per column; NaN where the test does not apply.
        weights: How a column's part of the level is divided among the tests. Equally by default.
            A test of weight 0 serves only the findings.
        table: The ranks, if the tests are rank tests. Findings are then worked out from them.
        finding: What to report if a column is rejected, and the ranks name no fault.
        notes: Sentences for the report.
        divergence: A bound on how far off the posterior is.
        terms: For each test that is a plain sum, the terms of some simulations. They show how the
            tests are correlated, so that the combiner can spend more of the level.
        more_tests: Tests of the first diagnostic's columns, which join that one's evidence.
        scores: What the score tests found, for the findings and the regions.
        log_densities: The sampler's own at each usable simulation's truth, in their order.
    """

    columns: Sequence[Column] = ()
    p_values: Mapping[str, Float[np.ndarray, " Q"]] = dataclasses.field(default_factory=dict)
    weights: Mapping[str, float] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(lambda: 1.0)
    )
    table: RankTable | None = None
    finding: Finding | None = None
    notes: tuple[str, ...] = ()
    divergence: Divergence | None = None
    terms: Mapping[str, Float[np.ndarray, "M Q"]] = dataclasses.field(default_factory=dict)
    more_tests: "Evidence | None" = None
    scores: ScoreTable | None = None
    log_densities: Float[np.ndarray, " usable"] | None = None


def unchained(kept: tuple[Any, Any] | None) -> list[Any]:
    """The items of a chain of pairs (last, earlier), which grows without copying, oldest first."""
    items = []
    while kept:
        last, kept = kept
        items.append(last)
    return items[::-1]


class Diagnostic(Protocol):
    """A test that reads the simulations once, block by block, and keeps only its state.

    A module or any other object with these members will do. `checking.DIAGNOSTICS` lists those
    that run. No function may change a state or a block in place.
    """

    IN_EARLY_LOOKS: bool
    """Whether `finish` is cheap enough to be called at each look of `stop_early`."""

    def init(self, criteria: Criteria, first: Block, /) -> Any:
        """The state before any block, or None to take no part. `first` shows the shapes."""

    def update(self, state: Any, block: Block, /) -> Any:
        """The state after this block, which has at least one usable row."""

    def finish(self, state: Any, /) -> Evidence:
        """The evidence from the blocks so far."""
