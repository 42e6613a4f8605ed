"""The premises that the run is whole, and that it is a run of the user's model."""

from collections.abc import Iterator

import numpy as np

from sbival.core.types import Run
from sbival.diagnostics.candidates.selection import matches
from sbival.diagnostics.premises.contract import Breach, Facts, Leeway
from sbival.diagnostics.premises.truths import sparing_the_independent

_MOST_DIVERGENT = 0.5
"""A few fits diverge in many a sound model. Where most do, a part is likely to be missed."""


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
    """Draws that are known to have been mapped back wrongly cannot pass, however few show it."""
    if stale := facts.fit_summary.get("stale_bound_fits"):
        yield Breach("stale_bounds", count=int(stale), blocks_pass=True)


def simulator_follows_its_density(facts: Facts) -> Iterator[Breach]:
    """The simulations follow a distribution's draws, and the fits its density."""
    if not (faults := facts.run.facts.simulator_faults):
        return
    leeway, sites = Leeway(spared=frozenset()), facts.run.facts.faulty_sites
    # Selecting or transforming the parameters may hide those that the others depend on.
    if sites and facts.sampled_draws.size and facts.outcome.criteria.judges_all:
        faulty = [q for q, name in enumerate(facts.names) if any(matches(s, name) for s in sites)]
        leeway = sparing_the_independent(facts, np.array(faulty)) if faulty else leeway
    yield Breach("simulator", quoted=tuple(faults), leeway=leeway, blocks_pass=True)
