"""The premise that the tests could have rejected a wrong posterior."""

from collections.abc import Iterator

import numpy as np

from sbival.core.records import Tolerance
from sbival.diagnostics.candidates.quantities import place_of
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.premises.contract import Breach, Facts
from sbival.diagnostics.ranks.effects import looks_like_prior
from sbival.diagnostics.ranks.uniformity import rank_evidence
from sbival.diagnostics.verdict.combiner import column_p_values

_SURELY_ENOUGH = 200
"""So many simulations can reject at any usual level, which spares working that out."""


def coverage_can_tell(facts: Facts) -> Iterator[Breach]:
    """A tolerance for the coverage needs a density, and the prior itself meets it."""
    criteria, table = facts.outcome.criteria, facts.table
    if criteria.accepted_overconfidence is not None and place_of("hpd", table.columns) is None:
        yield Breach("no_power", "no_density", blocks_pass=True)
    elif criteria.judges_only_coverage and looks_like_prior(table):
        yield Breach("no_power", "like_the_prior", blocks_pass=True)


def simulations_are_enough(facts: Facts) -> Iterator[Breach]:
    """Even ranks that are all 0 do not reject in a very short run."""
    criteria = facts.outcome.criteria
    largest_share = np.concatenate(facts.combined.shares).max()
    if not _could_reject(facts.table, criteria.accepted, criteria.level * largest_share):
        yield Breach("no_power", blocks_pass=True)


def _could_reject(table: RankTable, tolerance: Tolerance | None, level: float) -> bool:
    """Whether a quantity whose ranks were all 0 would be rejected at this level."""
    if len(table.ranks) > _SURELY_ENOUGH and tolerance is None:
        return True
    extreme = RankTable(table.columns[:1], np.zeros_like(table.ranks[:, :1]), table.num_ranks)
    return bool(column_p_values(rank_evidence(extreme, tolerance))[0] <= level)
