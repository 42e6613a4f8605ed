"""Where the inference is wrong: the report's regions, its worst simulations and its error map."""

import numpy as np
from jaxtyping import Int

from sbival.core.findings import Finding, Region
from sbival.core.records import ErrorMap
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.ranks.values import Values
from sbival.diagnostics.scores.table import ScoreTable
from sbival.explain.findings import wording
from sbival.explain.findings.discrete import with_chance
from sbival.explain.findings.regions import FaultyRegion
from sbival.stats.nulls.scores import normal_scores

_MOST_REGIONS, _MOST_WORST = 6, 20
"""To stay readable, a report lists at most so many regions, and so many worst simulations."""
_WILD = 6.0
"""An error of this many posterior sd is worth a look, inside a region or not."""


def regions_of(
    faulty: tuple[FaultyRegion, ...],
    findings: tuple[Finding, ...],
    table: RankTable,
    values: Values | None,
) -> tuple[Region, ...]:
    """Each region's finding gets the remedy that the diagnosis has for that kind of fault."""
    cured = {finding.kind: finding for finding in findings if finding.remedy}
    regions = []
    for region in faulty[:_MOST_REGIONS]:
        simulations = np.sort(table.simulations[region.rows])
        fault = with_chance(region.fault, values, simulations)
        clause = wording.in_region(fault)
        text = f"{clause if fault.scope == 'quantity' else wording.capitalised(clause)}."
        finding = Finding(fault.kind, text, fault.quantities, fault.size)
        if like := cured.get(fault.kind) or cured.get("ignores_data"):
            finding = finding.with_remedy(like.remedy, like.cause)
        share = f"{region.rows.sum():,} of {len(region.rows):,} simulations"
        text = f"Where {wording.rule(fault.where)} ({share}), {clause}."
        regions.append(Region(text=text, simulations=simulations, finding=finding))
    return tuple(regions)


@np.errstate(all="ignore")
def worst_simulations(
    table: RankTable | None, rejected: list[str], regions: tuple[Region, ...]
) -> Int[np.ndarray, " worst"]:
    """The fits whose truth lies farthest from the draws, in the rejected parameters if any.

    Those in the first region, and those with an error above `_WILD`, come before the others.
    """
    if table is None or table.moments is None or not table.num_parameters:
        return np.zeros(0, int)
    names, distance = table.parameter_names, np.zeros(len(table.ranks))
    for q in np.flatnonzero(np.isin(names, rejected)).tolist() or range(len(names)):
        truth, mean, sd = (part[:, q] for part in table.moments[:3])
        # If the sd is 0, as a right fit of a discrete parameter may have, the rank is used instead.
        by_rank = np.abs(normal_scores(table.num_ranks))[table.ranks[:, q]]
        distance = np.fmax(distance, np.where(sd > 0, np.abs(truth - mean) / sd, by_rank))
    first = distance > _WILD
    if regions:
        first |= np.isin(table.simulations, regions[0].simulations)
    return table.simulations[np.lexsort([-distance, ~first])[:_MOST_WORST]]


def error_map(
    table: RankTable | None,
    scores: ScoreTable | None,
    faulty: tuple[FaultyRegion, ...],
    worst: list[str],
) -> ErrorMap | None:
    """The coordinates of the first simulations, and the view that shows the first region.

    `worst` has the quantities' names, the worst first.
    """
    if table is None or scores is None or scores.binned is None or not table.num_parameters:
        return None
    coordinates, values = scores.binned.coordinates, scores.binned.values
    parameters = set(table.parameter_names)
    shown = next((region for region in faulty if region.fault.scope == "quantity"), None)
    name = shown.fault.quantities[0] if shown else next(n for n in worst if n in parameters)
    estimate = (c for c in coordinates if (c.group, c.of) == ("centre", (name,)))
    over = [c for c in (shown or faulty[0]).over if c in coordinates] if faulty else []
    assert table.errors is not None
    errors = table.errors.each(len(values)).T[: table.errors.num_judged]
    return ErrorMap(
        errors={column.name: own for column, own in zip(table.columns, errors, strict=False)},
        quantity=name,
        over=tuple(map(wording.label, over[:2] or [next(estimate, coordinates[0])])),
        rows=np.sort(table.simulations).searchsorted(table.simulations[: len(values)]),
        coordinates=dict(zip(map(wording.label, coordinates), values.T, strict=True)),
    )
