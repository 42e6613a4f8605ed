"""The premises that the run is whole, and that it is a run of the user's model."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from sbival.core.formatting import listed
from sbival.core.types import Failure, Run
from sbival.diagnostics.candidates.selection import matches
from sbival.diagnostics.premises.contract import Breach, Facts, Leeway
from sbival.diagnostics.premises.truths import sparing_the_independent
from sbival.explain.remedies.causes import funnel_remedy

_MOST_DIVERGENT = 0.5
"""A few fits diverge in many a sound model. Where most do, a part is likely to be missed."""


def fits_have_ended(run: Run) -> Iterator[Breach]:
    """A fit that hangs stops the run, so nothing shows how many more would hang."""
    if overdue := [i for i in run.facts.overdue if i in run.failures]:
        which = "simulation" if len(overdue) == 1 else "simulations"
        yield Breach(
            "missing_fits",
            f"{which} {listed(overdue, 4)} did not finish: {run.failures[overdue[0]].message}",
            "Find out why with sbival.replay. fit_timeout= stops such fits, and goes on.",
            blocks_pass=True,
        )


def fits_are_usable(facts: Facts) -> Iterator[Breach]:
    """Fits may fail more often for some truths, and the others' ranks are then uneven."""
    if not (failed := len(facts.failures)):
        return
    total, allowed = facts.num_tried, facts.outcome.criteria.max_failed
    too_many, missing = failed > allowed * total, _num_selected_by_truth(facts.failures)
    yield Breach(
        "missing_fits",
        f"{failed:,} of {total:,} simulations gave no usable fit"
        + f", more than max_failed = {allowed:g}" * too_many,
        "Mend the missing fits first; report.failures has the reason for each.",
        leeway=Leeway(missing=missing) if missing else None,
        blocks_pass=too_many,
    )


def _num_selected_by_truth(failures: Mapping[int, Failure]) -> int:
    """Absurd data sets are left out by their data alone, which keeps the other ranks uniform."""
    return sum(not failure.depends_on_data_alone for failure in failures.values())


def fits_do_not_diverge(facts: Facts) -> Iterator[Breach]:
    """The part that divergent chains miss may be too small for the ranks of this run to show."""
    divergent, total = facts.fit_summary.get("divergent_fits", 0), len(facts.table.ranks)
    if divergent > _MOST_DIVERGENT * total:
        yield Breach(
            "divergences",
            f"{divergent:,} of the {total:,} fits have divergences, so their chains may miss a "
            "part of the posterior",
            funnel_remedy(facts.run, facts.names, facts.sampled_draws),
            blocks_pass=True,
        )


def draws_are_the_chains_own(facts: Facts) -> Iterator[Breach]:
    """Draws that are known to have been mapped back wrongly cannot pass, however few show it."""
    if stale := facts.fit_summary.get("stale_bound_fits"):
        yield Breach(
            "stale_bounds",
            f"in {stale:,} of the fits, NumPyro's draws disagree with its own constrain_fn",
            "It maps draws back with a stale bound when a site's support depends on another site. "
            "Add any numpyro.deterministic site to the model, which makes NumPyro replay it.",
            blocks_pass=True,
        )


def simulator_follows_its_density(facts: Facts) -> Iterator[Breach]:
    """The simulations follow a distribution's draws, and the fits its density."""
    if not (faults := facts.run.facts.simulator_faults):
        return
    leeway, sites = Leeway(spared=frozenset()), facts.run.facts.faulty_sites
    # Selecting or transforming the parameters may hide those that the others depend on.
    if sites and facts.sampled_draws.size and facts.outcome.criteria.judges_all:
        faulty = [q for q, name in enumerate(facts.names) if any(matches(s, name) for s in sites)]
        leeway = sparing_the_independent(facts, np.array(faulty)) if faulty else leeway
    yield faulty_simulator(faults, leeway)


def faulty_simulator(faults: Sequence[str], leeway: Leeway) -> Breach:
    """The breach of a simulator with these faults, each in a sentence."""
    return Breach(
        "simulator",
        "a distribution's draws disagree with its density, so the fault is in the model",
        " ".join(
            [
                *faults,
                "Mend that first: the simulations follow its draws, and the fits its density.",
            ]
        ),
        leeway=leeway,
        blocks_pass=True,
    )
