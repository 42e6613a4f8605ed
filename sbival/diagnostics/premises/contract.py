"""What a premise reads, and what it says when it is broken."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from sbival.core.findings import Cause, FaultKind, Finding
from sbival.core.types import Failure, Run
from sbival.diagnostics.candidates.dependence import Dependence, Draws
from sbival.diagnostics.ranks.table import RankTable
from sbival.diagnostics.verdict.combiner import Combined
from sbival.diagnostics.verdict.pipeline import Outcome

CHANCE = 1e-6
"""How often a premise that holds may look broken. It is far below any level that users choose."""
_CAUSES: dict[FaultKind, Cause] = {
    "autocorrelation": "autocorrelation",
    "dependent_draws": "dependent_draws",
    "divergences": "funnel",
    "few_effective_draws": "few_effective_draws",
    "shared_randomness": "fixed_key",
    "simulator": "faulty_simulator",
}
"""What the remedy of a breach cures, where that is a fault of the sampler or of the model."""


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
        cause: What was seen, as a clause whose first letter may be made a capital.
        remedy: What to do about it.
        quantities: Those that it concerns, if not all.
        size: As for a finding.
        leeway: What it could do to the ranks. None if it cannot cause a rejection.
        blocks_pass: Whether a pass would mislead.
        repair: Makes the run on which the premise holds, from the one that was checked.
        repairs_always: If False, the repair costs power, and so it is made only where the verdict
            would otherwise be inconclusive.
    """

    kind: FaultKind
    cause: str
    remedy: str | None = None
    quantities: tuple[str, ...] = ()
    size: float | None = None
    _: dataclasses.KW_ONLY
    leeway: Leeway | None = None
    blocks_pass: bool = False
    repair: Callable[[Run], Run] | None = None
    repairs_always: bool = False

    @property
    def finding(self) -> Finding:
        """The breach as it stands in a diagnosis."""
        text = f"{self.cause[0].upper()}{self.cause[1:]}."
        return Finding(self.kind, text, self.quantities, self.size).with_remedy(
            self.remedy, _CAUSES.get(self.kind) if self.remedy else None
        )


class Facts(NamedTuple):
    """A checked run in which something was ranked. D counts the parameters that vary.

    Attributes:
        run: Its draws and data may have been dropped.
        outcome: What the diagnostics found.
        table: The ranks.
        combined: The p-values.
        failures: By index, the simulations without a usable fit.
        num_tried: The simulations that the user's `reject` rule let through.
        fit_summary: As in the report.
        sampled_truths: Those of a few fits, after rounding.
        sampled_draws: The draws of the same fits, after thinning and rounding.
        dependence: How those draws depend on each other.
        repaired: The kinds of breach that have had their repair.
    """

    run: Run
    outcome: Outcome
    table: RankTable
    combined: Combined
    failures: Mapping[int, Failure]
    num_tried: int
    fit_summary: Mapping[str, float]
    sampled_truths: Float[np.ndarray, "fit column"]
    sampled_draws: Draws
    dependence: Dependence
    repaired: frozenset[FaultKind]

    @property
    def names(self) -> list[str]:
        """The parameters'."""
        return [column.name for column in self.table.columns[: self.table.num_parameters]]

    @property
    def truths(self) -> Float[np.ndarray, "N D"]:
        """Those of all ranked simulations, after rounding."""
        assert self.table.moments is not None
        return self.table.moments.truth


Premise = Callable[[Facts], Iterator[Breach]]


def are_copies(counts: Int[np.ndarray, " values"]) -> bool:
    """Whether values that occur so often were copied, and do not just pile up at a bound or two."""
    repeated = np.count_nonzero(counts > 1)
    return bool(repeated > 2 or repeated == len(counts) == 2)


def tied_pairs(values: Shaped[np.ndarray, "*B n"]) -> Int[np.ndarray, "*B"]:
    """How many pairs along the last axis are equal."""
    ordered, places = np.sort(values), np.arange(values.shape[-1])
    is_new = np.ones(values.shape, bool)
    is_new[..., 1:] = ordered[..., 1:] != ordered[..., :-1]
    return (places - np.maximum.accumulate(is_new * places, axis=-1)).sum(-1)
