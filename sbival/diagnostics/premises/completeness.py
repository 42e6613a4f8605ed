"""The premises that the run is whole, is of the user's model, and could have shown a fault."""

from collections.abc import Iterator

import numpy as np

from sbival.core.types import Run
from sbival.diagnostics.candidates.quantities import place_of
from sbival.diagnostics.candidates.selection import matches
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.premises.contract import Breach, Facts, Leeway
from sbival.diagnostics.premises.truths import sparing_the_independent
from sbival.diagnostics.ranks.effects import looks_like_prior
from sbival.diagnostics.ranks.uniformity import rank_evidence
from sbival.diagnostics.verdict.combiner import column_p_values

_MOST_DIVERGENT = 0.5
"""Sound models have a few divergent fits. If most diverge, a region is likely missed."""
_SURELY_ENOUGH = 200  # This many simulations can reject at any usual level, so it is not checked.


def fits_have_ended(run: Run) -> Iterator[Breach]:
    """A fit that hangs stops the run, so nothing shows how many more would hang."""
    if overdue := tuple(i for i in run.facts.overdue if i in run.failures):
        quoted = (run.failures[overdue[0]].message,)
        yield Breach(
            "missing_fits", "overdue", simulations=overdue, quoted=quoted, blocks_pass=True
        )


def fits_are_usable(facts: Facts) -> Iterator[Breach]:
    """Fits may fail more often for some truths, and the others' ranks are then uneven."""
    if not (failed := len(facts.failures)):
        return
    total, allowed = facts.num_tried, facts.outcome.criteria.max_failed
    too_many = failed > allowed * total
    # Leaving a simulation out for its data alone keeps the other ranks uniform.
    missing = sum(not failure.depends_on_data_alone for failure in facts.failures.values())
    yield Breach(
        "missing_fits",
        "too_many_failed" if too_many else None,
        count=failed,
        total=total,
        value=allowed,
        leeway=Leeway(missing=missing) if missing else None,
        blocks_pass=too_many,
    )


def fits_do_not_diverge(facts: Facts) -> Iterator[Breach]:
    """The part that divergent chains miss may be too small for the ranks of this run to show."""
    divergent, total = facts.fit_summary.get("divergent_fits", 0), len(facts.table.ranks)
    if divergent > _MOST_DIVERGENT * total:
        yield Breach("divergences", count=int(divergent), total=total, blocks_pass=True)


def draws_are_the_chains_own(facts: Facts) -> Iterator[Breach]:
    """Draws mapped to their support with outdated bounds are wrong, even if no test shows it."""
    if stale := facts.fit_summary.get("stale_bound_fits"):
        yield Breach("stale_bounds", count=int(stale), blocks_pass=True)


def simulator_follows_its_density(facts: Facts) -> Iterator[Breach]:
    """Simulations use a distribution's sampler and fits use its density, so the two must agree."""
    if not (faults := facts.run.facts.simulator_faults):
        return
    leeway, sites = Leeway(spared=frozenset()), facts.run.facts.faulty_sites
    # Selecting or transforming the parameters may hide those that the others depend on.
    if sites and facts.sampled_draws.size and facts.outcome.criteria.judges_all:
        faulty = [q for q, name in enumerate(facts.names) if any(matches(s, name) for s in sites)]
        leeway = sparing_the_independent(facts, np.array(faulty)) if faulty else leeway
    yield Breach("simulator", quoted=tuple(faults), leeway=leeway, blocks_pass=True)


def coverage_can_tell(facts: Facts) -> Iterator[Breach]:
    """A tolerance for the coverage needs a density, and returning the prior meets it."""
    criteria, table = facts.outcome.criteria, facts.table
    if criteria.accepted_overconfidence is not None and place_of("hpd", table.columns) is None:
        yield Breach("no_power", "no_density", blocks_pass=True)
    elif criteria.judges_only_coverage and looks_like_prior(table):
        yield Breach("no_power", "like_the_prior", blocks_pass=True)


def simulations_are_enough(facts: Facts) -> Iterator[Breach]:
    """A run is too short if even ranks that were all 0 would not be rejected."""
    criteria, table = facts.outcome.criteria, facts.table
    if len(table.ranks) > _SURELY_ENOUGH:
        return
    extreme = RankTable(table.columns[:1], np.zeros_like(table.ranks[:, :1]), table.num_ranks)
    largest_level = criteria.level * np.concatenate(facts.combined.shares).max()
    if not column_p_values(rank_evidence(extreme))[0] <= largest_level:
        yield Breach("no_power", blocks_pass=True)
