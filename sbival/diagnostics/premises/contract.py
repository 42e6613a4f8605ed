"""What a premise reads, and what it says when it is broken."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from sbival.core.findings import FaultKind
from sbival.core.types import Failure, Run
from sbival.diagnostics.candidates.dependence import Dependence, Draws
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.verdict.combiner import Combined
from sbival.diagnostics.verdict.pipeline import Observations, Outcome

CHANCE = 1e-6
"""How often a premise that holds may look broken. It is far below any level that users choose."""
Variant = Literal[
    "overdue",
    "too_many_failed",
    "non_finite_chains",
    "grid",
    "antithetic",
    "stratified",
    "repeats",
    "short_fits",
    "unreached",
    "not_the_proposal",
    "before_transform",
    "no_fit",
    "nothing_varies",
    "no_density",
    "like_the_prior",
    "few_chains",
    "unmoved",
    "divergent_fit",
    "short_chains",
    "chains_disagree",
    "refit_is_stuck",
    "unweighed_mode",
    "nothing_moves",
    "unbounded",
    "looks_outside",
    "shape_of",
    "shape_of_all",
    "local_error",
]
"""Tells apart the different ways in which premises of one kind can be broken."""


class Leeway(NamedTuple):
    """How far a broken premise alone could move the ranks of a right posterior.

    Attributes:
        missing: So many more simulations could have had any rank.
        moved: So many of the ranked simulations could have had any other rank.
        worth: If all fits have one Monte Carlo error, the run is worth at most so many simulations.
        pooled: Whether it upsets the tests that compare the candidates with each other, such as
            those of the shape.
        keeps_mean: Whether the mean rank stays exact, as it does under any dependence among draws
            that each follow the posterior.
        spared: If it is given, the ranks of every quantity but these could be anything.
    """

    missing: int = 0
    moved: float = 0.0
    worth: float = math.inf
    pooled: bool = False
    keeps_mean: bool = False
    spared: frozenset[str] | None = None


@dataclasses.dataclass(frozen=True)
class Breach:
    """A broken premise.

    Attributes:
        kind: Which one.
        variant: How it is broken, unless that is the usual way for its kind.
        quantities: The quantities that it concerns, if not all.
        simulations: The simulations that it concerns, if it names any.
        count: How many fits, chains or truths it has counted.
        counts_draws: Whether `count` is of the draws of one fit, where it could be of simulations.
        total: How many those are out of, or how many there should be.
        value: A share, an effective size or a thinning factor, depending on the kind.
        quoted: Messages from the user's code or from an adapter, to be passed on unread.
        leeway: What it could do to the ranks. None if it cannot cause a rejection.
        blocks_pass: Whether a pass would mislead.
        repair: Makes the run on which the premise holds, from the one that was checked.
        repairs_always: If False, the repair costs power, and so it is made only where the verdict
            would otherwise be inconclusive.
    """

    kind: FaultKind
    variant: Variant | None = None
    _: dataclasses.KW_ONLY
    quantities: tuple[str, ...] = ()
    simulations: tuple[int, ...] = ()
    count: int = 0
    counts_draws: bool = False
    total: int = 0
    value: float = 0
    quoted: tuple[str, ...] = ()
    leeway: Leeway | None = None
    blocks_pass: bool = False
    repair: Callable[[Run], Run] | None = None
    repairs_always: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class Facts:
    """A checked run. D counts the parameters that vary.

    Attributes:
        run: Its draws and data may have been dropped.
        outcome: What the diagnostics found.
        combined: The p-values.
        failures: By index, the simulations without a usable fit.
        num_tried: The simulations that the user's `reject` rule let through.
        fit_summary: As in the report.
        sampled_truths: Those of a few fits, after rounding.
        sampled_draws: The draws of the same fits, after thinning and rounding.
        dependence: How those draws depend on each other.
        repaired: The breaches that have had their repair, in that order.
        level: The part of the level that this look may spend.
    """

    run: Run
    outcome: Outcome
    combined: Combined
    failures: Mapping[int, Failure]
    num_tried: int
    fit_summary: Mapping[str, float]
    sampled_truths: Float[np.ndarray, "fit column"]
    sampled_draws: Draws
    dependence: Dependence
    repaired: tuple[Breach, ...]
    level: float

    @property
    def table(self) -> RankTable:
        """The ranks, for a run in which some fit was usable."""
        table = self.outcome.table
        assert table is not None
        return table

    @property
    def observations(self) -> Observations:
        """The thinning and the rounding, for a run in which some fit was usable."""
        assert self.outcome.observations is not None
        return self.outcome.observations

    def has_repaired(self, kind: FaultKind) -> bool:
        """Whether a breach of this kind has had its repair."""
        return any(breach.kind == kind for breach in self.repaired)

    @property
    def names(self) -> list[str]:
        """The names of the parameters."""
        return self.table.parameter_names

    @property
    def truths(self) -> Float[np.ndarray, "N D"]:
        """Those of all ranked simulations, after rounding."""
        assert self.table.moments is not None
        return self.table.moments.truth


Premise = Callable[[Facts], Iterator[Breach]]


def are_copies(counts: Int[np.ndarray, " values"]) -> bool:
    """Whether these counts of values show copies. One or two repeated values may be bounds."""
    repeated = np.count_nonzero(counts > 1)
    return bool(repeated > 2 or repeated == len(counts) == 2)


def tied_pairs(values: Shaped[np.ndarray, "*B n"]) -> Int[np.ndarray, "*B"]:
    """How many pairs along the last axis are equal."""
    ordered, places = np.sort(values), np.arange(values.shape[-1])
    is_new = np.ones(values.shape, bool)
    is_new[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    return (places - np.maximum.accumulate(is_new * places, axis=-1)).sum(-1)
