"""Checking every premise of a run, repairing what can be repaired, and deciding the verdict."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.core.findings import FaultKind, Finding
from sbival.core.types import Failure, Run, Verdict
from sbival.diagnostics.candidates import fits
from sbival.diagnostics.candidates.dependence import Dependence, Draws, find_dependence
from sbival.diagnostics.candidates.fit_sample import sampled_columns
from sbival.diagnostics.premises import completeness, draws, precision, reach, truths
from sbival.diagnostics.premises.contract import Breach, Facts, Leeway, Premise
from sbival.diagnostics.premises.leeway import rejection_stands, together
from sbival.diagnostics.verdict import pipeline
from sbival.diagnostics.verdict.combiner import Combined, combine
from sbival.diagnostics.verdict.pipeline import Outcome
from sbival.stats.chains import move_in_small_steps

_FEWEST_STEPS = 32
"""Of a fit, to tell a chain from draws that are sorted."""
OF_THE_RUN: list[Premise] = [
    completeness.simulator_follows_its_density,
    completeness.fits_are_usable,
    completeness.draws_are_the_chains_own,
    precision.rounding_is_fine,
]
OF_THE_PARAMETERS: list[Premise] = [
    truths.truths_vary,
    truths.truths_are_random,
    truths.truths_are_distinct,
    precision.rounding_is_known,
    draws.draws_have_no_pattern,
    completeness.fits_do_not_diverge,
    draws.draws_are_uncorrelated,
    draws.draws_are_distinct,
    draws.weights_are_spread,
]
"""These need a parameter that varies."""
OF_THE_TESTS: list[Premise] = [reach.coverage_can_tell, reach.simulations_are_enough]
"""These need something that was ranked. In each list, the likelier causes come first."""


class Decision(NamedTuple):
    """The verdict and, if it is inconclusive, the breaches that make it so and the reason."""

    verdict: Verdict
    causes: tuple[Breach, ...] = ()
    reason: str | None = None

    @property
    def is_wrong(self) -> bool:
        """Whether a rejection stands."""
        return self.verdict == "fail"


def decide(
    breaches: Sequence[Breach], *, rejected: bool, stands: Callable[[Leeway], bool]
) -> Decision:
    """A rejection fails unless the breaches could explain it, and else only they bar a pass."""
    if not rejected:
        if causes := tuple(own for own in breaches if own.blocks_pass):
            return Decision("inconclusive", causes, f"nothing was rejected, but {causes[0].cause}.")
        return Decision("pass")
    suspects = [(own, own.leeway) for own in breaches if own.leeway]
    if not suspects or stands(together([leeway for _, leeway in suspects])):
        return Decision("fail")
    causes = tuple(own for own, leeway in suspects if len(suspects) == 1 or not stands(leeway))
    told = causes[0].cause if causes else ", and ".join(own.cause for own, _ in suspects)
    reason = (
        f"{told}. That alone could explain why the tests reject, so the inference may be right."
    )
    return Decision("inconclusive", causes or tuple(own for own, _ in suspects), reason)


class Settled(NamedTuple):
    """A run after all repairs, with what is known of it. `Facts` describes the shared fields."""

    run: Run
    outcome: Outcome
    combined: Combined
    failures: Mapping[int, Failure]
    fit_summary: dict[str, float]
    sampled_draws: Draws
    dependence: Dependence
    breaches: tuple[Breach, ...]
    decision: Decision

    @property
    def in_diagnosis(self) -> tuple[Breach, ...]:
        """The causes of an inconclusive verdict, or beside a failure, the draws' own faults."""
        if not self.decision.is_wrong:
            return self.decision.causes
        return tuple(
            own
            for own in self.breaches
            if own.kind in ("shared_randomness", "dependent_draws")
            or (own.kind == "autocorrelation" and own.blocks_pass)
        )

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Those as findings. Beside a failure, slow mixing is a symptom, and thinning no cure."""
        return tuple(
            own.finding.with_remedy(None)
            if self.decision.is_wrong and own.kind == "autocorrelation"
            else own.finding
            for own in self.in_diagnosis
        )


def settle(
    run: Run, outcome: Outcome, *, level_share: float = 1.0, thin_always: bool = False
) -> Settled:
    """Check the premises, and check the run again after each repair. That takes its draws.

    `level_share` is the part of the level that this look may spend. With `thin_always`, chains are
    thinned whatever the verdict, for tests of a part of the run.
    """
    repaired: frozenset[FaultKind] = frozenset()
    num_tried = run.num_simulations - len(run.rejected)
    while True:
        settled = _examine(run, outcome, level_share, num_tried, repaired)
        wanted = [
            (own.kind, own.repair)
            for own in settled.breaches
            if own.repair
            and own.kind not in repaired
            and (
                own.repairs_always
                or own in settled.decision.causes
                or (thin_always and own.kind == "autocorrelation")
            )
        ]
        if not wanted or run.draws is None:
            return settled
        kind, repair = wanted[0]
        repaired |= {kind}
        run = repair(run)
        outcome = pipeline.check_whole(run, outcome.criteria)


def _examine(
    run: Run, outcome: Outcome, level_share: float, num_tried: int, repaired: frozenset[FaultKind]
) -> Settled:
    table, observed, criteria = outcome.table, outcome.observations, outcome.criteria
    unranked = observed.incidents.failures if observed else {}
    failures = dict(sorted((unranked | dict(run.failures)).items()))
    usable = fits.usable_rows(run)
    usable[list(failures)] = False
    fit_summary = fits.summarise_fits(run.info, usable)
    combined = combine(outcome.evidence, level_share)
    sampled_truths, sampled_draws, dependence = _sample(run, outcome)

    breaches = list(completeness.fits_have_ended(run))
    if table is None:
        breaches.append(reach.powerless("no simulation gave a usable fit"))
    else:
        facts = Facts(
            run,
            outcome,
            table,
            combined,
            failures,
            num_tried,
            fit_summary,
            sampled_truths,
            sampled_draws,
            dependence,
            repaired,
        )
        premises = OF_THE_RUN + OF_THE_PARAMETERS * bool(sampled_draws.size)
        premises += OF_THE_TESTS * bool(table.columns)
        breaches += [breach for premise in premises for breach in premise(facts)]
        if not table.columns:
            cause = "every quantity equals its draws, so there is nothing to rank"
            breaches.append(reach.powerless(cause))
    # A breach that outlasts its repair was the reason for that repair, and so leads the others.
    breaches.sort(key=lambda breach: breach.kind not in repaired)
    decision = decide(
        breaches,
        rejected=combined.p_value <= criteria.level,
        stands=lambda leeway: rejection_stands(leeway, outcome.evidence, combined, criteria),
    )
    return Settled(
        run,
        outcome,
        combined,
        failures,
        fit_summary,
        sampled_draws,
        dependence,
        tuple(breaches),
        decision,
    )


def _sample(
    run: Run, outcome: Outcome
) -> tuple[Float[np.ndarray, "fit column"], Draws, Dependence]:
    """The parameters' truths and draws in a few fits, and how those draws depend on each other."""
    table, observed = outcome.table, outcome.observations
    if observed is None or table is None or not table.columns:
        return np.zeros((0, 0)), np.zeros((0, 0, 0)), Dependence()
    names = [column.name for column in table.columns[: table.num_parameters]]
    true, drawn = sampled_columns(observed.sample, names)
    dependence = find_dependence(drawn, observed.chains.time)
    # Independent draws in the order of their density look autocorrelated, but take no small steps.
    is_undeclared = run.num_chains is None and observed.chains.thinning.layout.num_chains == 1
    may_be_sorted = is_undeclared and dependence.time > 1 and drawn.shape[1] >= _FEWEST_STEPS
    if observed.chains.hardly_move or (may_be_sorted and not move_in_small_steps(list(drawn))):
        dependence = dependence._replace(time=1.0)
    return true, drawn, dependence
