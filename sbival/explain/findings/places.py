"""Where the inference is wrong: the report's regions, its worst simulations and its error map."""

import dataclasses

import numpy as np
from jaxtyping import Int

from sbival.core.findings import Finding, Region
from sbival.core.records import ErrorMap
from sbival.diagnostics.ranks.table import RankTable
from sbival.diagnostics.scores.table import ScoreTable
from sbival.explain.findings.regions import Found
from sbival.stats.nulls.scores import normal_scores

_MOST_REGIONS = 6
_MOST_WORST = 20
_WILD = 6.0
"""An error of this many posterior sd is worth a look, inside a region or not."""


def regions_of(
    found: tuple[Found, ...], findings: tuple[Finding, ...], table: RankTable
) -> tuple[Region, ...]:
    """Each region's finding gets the remedy that the diagnosis has for that kind of fault."""
    cured = {finding.kind: finding for finding in findings if finding.remedy}
    regions = []
    for region in found[:_MOST_REGIONS]:
        own = region.finding
        what = f"{own.quantities[0]} {own.text}" if own.text.startswith("is ") else own.text
        share = f"{region.rows.sum():,} of {len(region.rows):,} simulations"
        like = cured.get(own.kind) or cured.get("ignores_data")
        finding = dataclasses.replace(
            own, text=f"{what if own.text.startswith('is ') else what[0].upper() + what[1:]}."
        )
        regions.append(
            Region(
                text=f"Where {region.where} ({share}), {what}.",
                simulations=np.sort(table.simulations[region.rows]),
                finding=finding.with_remedy(like.remedy, like.cause) if like else finding,
            )
        )
    return tuple(regions)


@np.errstate(all="ignore")
def worst_simulations(
    table: RankTable | None, rejected: list[str], regions: tuple[Region, ...]
) -> Int[np.ndarray, " worst"]:
    """Those whose truth lies farthest from the draws, in the rejected parameters or else in all.

    The first region's come before the others, except for wild ones.
    """
    if table is None or table.moments is None or not table.num_parameters:
        return np.zeros(0, int)
    names = [column.name for column in table.columns[: table.num_parameters]]
    distance = np.zeros(len(table.ranks))
    for q in np.flatnonzero(np.isin(names, rejected)).tolist() or range(len(names)):
        truth, mean, sd = (part[:, q] for part in table.moments[:3])
        # A rare discrete value is infinitely many sd from equal draws, by right.
        by_rank = np.abs(normal_scores(table.num_ranks))[table.ranks[:, q]]
        distance = np.fmax(distance, np.where(sd > 0, np.abs(truth - mean) / sd, by_rank))
    first = distance > _WILD
    if regions:
        first |= np.isin(table.simulations, regions[0].simulations)
    return table.simulations[np.lexsort([-distance, ~first])[:_MOST_WORST]]


def error_map(
    table: RankTable | None, scores: ScoreTable | None, found: tuple[Found, ...], worst: list[str]
) -> ErrorMap | None:
    """The coordinates of the first simulations, and the view that shows the first region.

    `worst` has the quantities' names, the worst first.
    """
    if table is None or scores is None or scores.coordinates is None or not table.num_parameters:
        return None
    coordinates, names = scores.coordinates, [column.name for column in table.columns]
    shown = next((own for own in found if own.finding.text.startswith("is ")), None)
    parameters = set(names[: table.num_parameters])
    name = shown.finding.quantities[0] if shown else next(n for n in worst if n in parameters)
    own_mean = f"the posterior mean of {name}"
    default = own_mean if own_mean in coordinates.names else coordinates.names[0]
    over = [own for own in (shown or found[0]).over if own in coordinates.names] if found else []
    return ErrorMap(
        quantity=name,
        over=tuple(over[:2]) or (default,),
        rows=np.sort(table.simulations).searchsorted(table.simulations[: len(coordinates.values)]),
        coordinates=dict(zip(coordinates.names, coordinates.values.T, strict=True)),
    )
