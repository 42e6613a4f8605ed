"""The premise that the tests could have rejected a wrong posterior."""

from collections.abc import Iterator

import numpy as np

from sbival.core.records import Tolerance
from sbival.diagnostics.coverage import hpd_place
from sbival.diagnostics.premises.contract import Breach, Facts
from sbival.diagnostics.ranks.table import RankTable
from sbival.diagnostics.ranks.uniformity import rank_evidence
from sbival.diagnostics.verdict.combiner import column_p_values
from sbival.explain.findings.case import looks_like_prior

_SURELY_ENOUGH = 200
"""So many simulations can reject at any usual level, which spares working that out."""


def powerless(cause: str, remedy: str | None = None) -> Breach:
    """The breach of a run whose tests could not have rejected."""
    return Breach("no_power", cause, remedy, blocks_pass=True)


def coverage_can_tell(facts: Facts) -> Iterator[Breach]:
    """A tolerance for the coverage needs a density, and the prior itself meets it."""
    criteria = facts.outcome.criteria
    if criteria.accepted_overconfidence is not None and hpd_place(facts.table.columns) is None:
        yield powerless("the tolerance is for the coverage, and there is no density that varies")
    elif criteria.judges_only_coverage and looks_like_prior(facts.table):
        yield powerless(
            "the draws look alike for every data set, and the prior itself has the right coverage",
            "Check again without the tolerance.",
        )


def simulations_are_enough(facts: Facts) -> Iterator[Breach]:
    """Even ranks that are all 0 do not reject in a very short run."""
    criteria = facts.outcome.criteria
    largest_share = np.concatenate(facts.combined.shares).max()
    if not _could_reject(facts.table, criteria.accepted, criteria.level * largest_share):
        yield powerless(
            "there are too few simulations for any test to reject",
            "Run more; sbival.required_simulations says how many a given fault needs.",
        )


def _could_reject(table: RankTable, tolerance: Tolerance | None, level: float) -> bool:
    """Whether a quantity whose ranks were all 0 would be rejected at this level."""
    if len(table.ranks) > _SURELY_ENOUGH and tolerance is None:
        return True
    extreme = RankTable(table.columns[:1], np.zeros_like(table.ranks[:, :1]), table.num_ranks)
    return bool(column_p_values(rank_evidence(extreme, tolerance))[0] <= level)
