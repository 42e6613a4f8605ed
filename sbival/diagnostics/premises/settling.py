"""Checking every premise of a run, repairing what can be repaired, and deciding the verdict."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from sbival.core.types import Run, Verdict
from sbival.diagnostics.candidates import fits
from sbival.diagnostics.candidates.dependence import Dependence, Draws, find_dependence
from sbival.diagnostics.premises import completeness, draws, tolerance, truths
from sbival.diagnostics.premises.contract import Breach, Facts, Leeway, Premise
from sbival.diagnostics.premises.leeway import rejection_stands, together
from sbival.diagnostics.verdict import pipeline
from sbival.diagnostics.verdict.combiner import combine
from sbival.diagnostics.verdict.pipeline import Outcome, sampled_columns
from sbival.stats.chains import move_in_small_steps

_FEWEST_STEPS = 32  # With fewer draws in a fit, a chain cannot be told from sorted draws.
OF_THE_RUN: list[Premise] = [
    completeness.simulator_follows_its_density,
    completeness.fits_are_usable,
    completeness.draws_are_the_chains_own,
    draws.rounding_is_fine,
    draws.draws_reach_the_proposal,
]
OF_THE_PARAMETERS: list[Premise] = [
    truths.truths_vary,
    truths.truths_are_random,
    truths.truths_are_distinct,
    truths.truths_follow_their_density,
    draws.rounding_is_known,
    draws.draws_have_no_pattern,
    completeness.fits_do_not_diverge,
    draws.draws_are_uncorrelated,
    draws.draws_are_distinct,
    draws.weights_are_spread,
]
"""These need a parameter that varies."""
OF_THE_TESTS: list[Premise] = [
    completeness.coverage_can_tell,
    tolerance.errors_are_bounded,
    tolerance.scales_are_bounded,
    tolerance.coverage_is_bounded,
    completeness.simulations_are_enough,
]
"""These need something that was ranked. In each list, the likelier causes come first."""


@dataclasses.dataclass(frozen=True)
class Decision:
    """The verdict, and why it is inconclusive if it is.

    Attributes:
        verdict: As in the report.
        causes: The breaches that make it inconclusive, the likeliest first.
        explain_rejection: Whether they could explain a rejection. Otherwise they bar a pass.
        only_together: Whether it takes all of them at once to explain the rejection.
    """

    verdict: Verdict
    causes: tuple[Breach, ...] = ()
    explain_rejection: bool = False
    only_together: bool = False

    @property
    def is_wrong(self) -> bool:
        """Whether a rejection stands."""
        return self.verdict == "fail"


def decide(
    breaches: Sequence[Breach], *, rejected: bool, stands: Callable[[Leeway], bool]
) -> Decision:
    """Fail on a rejection that no breach could explain. Pass if nothing rejects or bars a pass."""
    if not rejected:
        causes = tuple(breach for breach in breaches if breach.blocks_pass)
        return Decision("inconclusive" if causes else "pass", causes)
    suspects = [(breach, breach.leeway) for breach in breaches if breach.leeway]
    if not suspects or stands(together([leeway for _, leeway in suspects])):
        return Decision("fail")
    enough = [breach for breach, leeway in suspects if len(suspects) == 1 or not stands(leeway)]
    causes = tuple(enough or (breach for breach, _ in suspects))
    return Decision("inconclusive", causes, explain_rejection=True, only_together=not enough)


@dataclasses.dataclass(frozen=True, eq=False)
class Settled(Facts):
    """A run after all repairs, with the premises that are still broken, and its verdict."""

    breaches: tuple[Breach, ...]
    decision: Decision


def settle(
    run: Run, outcome: Outcome, *, level_share: float = 1.0, thin_always: bool = False
) -> Settled:
    """Check the premises, and check the run again after each repair. That takes its draws.

    `level_share` is the part of the level that this look may spend. With `thin_always`, chains are
    thinned whatever the verdict, for tests of a part of the run.
    """
    repaired: tuple[Breach, ...] = ()
    num_tried = run.num_simulations - len(run.rejected)
    while True:
        settled = _examine(_facts(run, outcome, level_share, num_tried, repaired))
        wanted = (b for b in settled.breaches if _wants_repair(b, settled, thin_always))
        breach = next(wanted, None)
        if breach is None or breach.repair is None or run.draws is None:
            return settled
        # The repair may refer to the run as it was, whose draws should not be kept in memory.
        run, repaired = breach.repair(run), (*repaired, dataclasses.replace(breach, repair=None))
        outcome = pipeline.check_whole(run, outcome.criteria, outcome.diagnostics)


def _wants_repair(breach: Breach, settled: Settled, thin_always: bool) -> bool:
    """Each kind is repaired once at most, and mostly only if it makes the verdict inconclusive."""
    if breach.repair is None or settled.has_repaired(breach.kind):
        return False
    always = breach.repairs_always or (thin_always and breach.kind == "autocorrelation")
    return always or breach in settled.decision.causes


def _facts(
    run: Run, outcome: Outcome, level_share: float, num_tried: int, repaired: tuple[Breach, ...]
) -> Facts:
    unranked = outcome.observations.incidents.failures if outcome.observations else {}
    failures = dict(sorted((unranked | dict(run.failures)).items()))
    usable = fits.usable_rows(run)
    usable[list(failures)] = False
    fit_summary = fits.summarise_fits(run.info, usable)
    combined, sample = combine(outcome.evidence, level_share), _sample(run, outcome)
    level = level_share * outcome.criteria.level
    return Facts(run, outcome, combined, failures, num_tried, fit_summary, *sample, repaired, level)


def _examine(facts: Facts) -> Settled:
    table, criteria = facts.outcome.table, facts.outcome.criteria
    breaches = list(completeness.fits_have_ended(facts.run))
    if table is None:
        breaches.append(Breach("no_power", "no_fit", blocks_pass=True))
    else:
        premises = OF_THE_RUN + OF_THE_PARAMETERS * bool(facts.sampled_draws.size)
        premises += OF_THE_TESTS * bool(table.columns)
        breaches += [breach for premise in premises for breach in premise(facts)]
        if not table.columns:
            breaches.append(Breach("no_power", "nothing_varies", blocks_pass=True))
    # A breach that remains after its repair is the likeliest cause, so it is listed first.
    breaches.sort(key=lambda breach: not facts.has_repaired(breach.kind))
    evidence, combined = facts.outcome.evidence, facts.combined
    decision = decide(
        breaches,
        rejected=combined.p_value <= criteria.level,
        stands=lambda leeway: rejection_stands(leeway, evidence, combined, criteria),
    )
    return Settled(**vars(facts), breaches=tuple(breaches), decision=decision)


def _sample(
    run: Run, outcome: Outcome
) -> tuple[Float[np.ndarray, "fit column"], Draws, Dependence]:
    """The parameters' truths and draws in a few fits, and how those draws depend on each other."""
    table, observed = outcome.table, outcome.observations
    if observed is None or table is None or not table.columns:
        return np.zeros((0, 0)), np.zeros((0, 0, 0)), Dependence()
    true, drawn = sampled_columns(observed.sample, table.parameter_names)
    dependence = find_dependence(drawn, observed.chains.time)
    # Independent draws in the order of their density look autocorrelated, but take no small steps.
    is_undeclared = run.num_chains is None and observed.chains.thinning.layout.num_chains == 1
    may_be_sorted = is_undeclared and dependence.time > 1 and drawn.shape[1] >= _FEWEST_STEPS
    if observed.chains.hardly_move or (may_be_sorted and not move_in_small_steps(list(drawn))):
        dependence = dependence._replace(time=1.0)
    return true, drawn, dependence
