"""The density diagnostic: the truth's log density, expected coverage, and a tolerance for it."""

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int
from scipy import special

from sbival.core.coverage import Coverage, Direction
from sbival.core.findings import FaultKind, Finding
from sbival.core.records import QuantityResult
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.candidates.quantities import Column
from sbival.diagnostics.contract import Evidence, unchained
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.ranks.table import RankTable
from sbival.stats.nulls import ecdf

IN_EARLY_LOOKS = False
TEST = "coverage"
_TESTED_LEVELS = np.array([0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.99])


class State(NamedTuple):
    """`kept` is the pair (last block's simulations and log densities, earlier `kept`)."""

    column: int
    kept: Any = None


def hpd_place(columns: Sequence[Column]) -> int | None:
    """Which column is minus the sampler's own log density, if any is."""
    return next((q for q, column in enumerate(columns) if column[1:] == ("hpd", "density")), None)


def init(criteria: Criteria, first: Block) -> State | None:
    """It takes part only if there is a density."""
    place = hpd_place(first.layout.columns[first.params.shape[2] :])
    return None if place is None else State(place)


def update(state: State, block: Block) -> State:
    """Keep the log density at each truth."""
    values = -block.quantities[block.usable, block.position[block.usable], state.column]
    return state._replace(kept=((block.simulations[block.usable], values), state.kept))


def finish(state: State) -> Evidence:
    """The log densities in the order of the simulations. `ranking` tests their ranks."""
    simulations, values = map(np.concatenate, zip(*unchained(state.kept), strict=True))
    return Evidence(log_densities=values[simulations.argsort()])


def overconfidence_p_value(counts: Int[np.ndarray, " K"], accepted: float) -> float:
    """Test that at every level, the coverage is at most `accepted` below it."""
    cuts = np.unique(np.round(_TESTED_LEVELS * len(counts)).astype(int).clip(1, len(counts) - 1))
    least = (cuts / len(counts) - accepted).clip(0)
    p_values = special.bdtr(counts.cumsum()[cuts - 1], counts.sum(), least)
    return float(min(1, len(cuts) * p_values.min()))


def with_tolerance(evidence: list[Evidence], criteria: Criteria) -> list[Evidence]:
    """Add the test of a coverage tolerance. If that is the only tolerance, no other test counts."""
    if (accepted := criteria.accepted_overconfidence) is None or not evidence:
        return evidence
    if criteria.judges_only_coverage:
        unweighted: dict[str, float] = collections.defaultdict(float)
        evidence = [dataclasses.replace(own, weights=unweighted, terms={}) for own in evidence]
    first = evidence[0]
    if first.table is None or (place := hpd_place(first.columns)) is None:
        return evidence
    p_values = np.full(len(first.columns), np.nan)
    p_values[place] = overconfidence_p_value(first.table.counts[place], accepted)
    weights = {test: first.weights[test] for test in first.p_values} | {TEST: 1.0}
    tested = dataclasses.replace(
        first, p_values={**first.p_values, TEST: p_values}, weights=weights
    )
    return [tested, *evidence[1:]]


def measure(
    table: RankTable | None, results: dict[str, QuantityResult], criteria: Criteria
) -> Coverage | None:
    """The coverage curve with its band and its direction, if there is a density."""
    if table is None or (place := hpd_place(table.columns)) is None:
        return None
    name, counts, total = table.columns[place].name, table.counts[place], len(table.ranks)
    levels = ecdf.cut_points(table.num_ranks) / table.num_ranks
    held = ecdf.counts_below(counts[None])[0] / total
    lower, upper = ecdf.simultaneous_band(total, table.num_ranks, criteria.level)
    below, above = (held < lower).any(), (held > upper).any()
    if results[name].rejected and not (below or above):
        # The tests of the mean rank are sharper than the band.
        z = (held - levels).mean() * (12 * total) ** 0.5
        below, above = z < -3, z > 3
    # A pass has found the band's chance exits to be within the level of all tests together.
    in_doubt = criteria.tolerance is not None or any(own.rejected for own in results.values())
    direction: Direction | None = None
    if in_doubt and (below or above):
        direction = "mixed" if below and above else "overconfident" if below else "conservative"
    return Coverage(
        quantity=name,
        direction=direction,
        levels=levels,
        held=held,
        lower=lower,
        upper=upper,
        counts=counts,
    )


def explained(
    coverage: Coverage | None,
    results: dict[str, QuantityResult],
    findings: tuple[Finding, ...],
    criteria: Criteria,
) -> tuple[dict[str, QuantityResult], tuple[Finding, ...]]:
    """Give a rejected density its direction, and make that a finding unless others say more."""
    if coverage is None or not (result := results[coverage.quantity]).rejected:
        return results, findings
    if coverage.direction is None:
        return results, findings
    kind: FaultKind = "too_wide" if coverage.direction == "conservative" else "too_narrow"
    found = Finding(kind, coverage.in_words(), (coverage.quantity,))
    problem = coverage.direction if coverage.direction != "mixed" else "wrong coverage, both ways"
    results = results | {coverage.quantity: dataclasses.replace(result, problem=problem)}
    unwanted = ("unclear", "too_wide") if criteria.judges_only_coverage else ("unclear",)
    clear = tuple(own for own in findings if own.kind not in unwanted)
    if clear and criteria.accepted_overconfidence is None:
        return results, findings
    return results, (found, *clear)
