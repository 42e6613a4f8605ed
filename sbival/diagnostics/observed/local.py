"""Testing the ranks of the simulations nearest to each observed data set."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Int

from sbival.core.records import LocalError, Tolerance
from sbival.diagnostics.candidates.quantities import Column
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.observed import neighbours
from sbival.diagnostics.observed.errors import LocalErrors, local_breaches
from sbival.diagnostics.observed.space import Space, isolation, usual_distance
from sbival.diagnostics.premises.leeway import rejection_stands
from sbival.diagnostics.premises.settling import Decision, Settled, decide
from sbival.diagnostics.ranks.uniformity import rank_evidence
from sbival.diagnostics.scores.table import ScoreTable
from sbival.diagnostics.verdict.combiner import Combined, combine
from sbival.diagnostics.verdict.pipeline import Outcome
from sbival.stats.errors.model import Bounds
from sbival.stats.feature_ranks import PAIR_FEATURES

FEWEST_FITS = math.ceil(neighbours.FEWEST / neighbours.LARGEST_SHARE)
"""Fewer fill no neighbourhood."""
_CHOICE_SHARE = 0.1  # This part of the level pays for using the errors to choose the neighbours.
_SIZE_RATIO = 3  # Each neighbourhood that is tested is this many times smaller than the last.
_LONELY = 0.005  # Data more isolated than all but this share of simulations have no neighbours.
_CLOSEST = 30  # So many nearest simulations are checked for failed fits, or describe lonely data.
_MOST_UNFITTED = 0.1  # If a larger share of those has no usable fit, a pass would mislead.
_MOST_FINDINGS = 3  # More would mostly repeat the same fault.
_MOSTLY_LEFT = 0.5
"""If this part of the neighbours' error may be left at the data, a pass would mislead."""

Carry = Callable[[np.ndarray, np.ndarray], neighbours.Carried]
"""carry(scores, rows) takes the errors of a neighbourhood to the data set that is being judged."""


@dataclasses.dataclass(frozen=True)
class Doubt:
    """Why the simulations cannot tell whether the posterior is right near a data set.

    Attributes:
        kind: The run has too few usable fits, nothing varies, no simulation is near, many of the
            nearest have no usable fit, or the nearest show a fault that may not reach the data.
        value: The number of usable fits, or the share of the nearest that have none.
    """

    kind: Literal["few_fits", "nothing_varies", "lonely", "unfitted", "fault_nearby"]
    value: float = 0


class Tested(NamedTuple):
    """One data set's result, in the neighbourhood with the least p-value.

    Attributes:
        p_value: Adjusted for all quantities and sizes of neighbourhood.
        doubt: Why a pass would mislead, if it would. A `Decision` names broken premises.
        simulations: The indices of the neighbours, the nearest first.
        distance: Their median distance, over that between two typical data sets.
        worst: The neighbours' ranks in each of the few worst rejected quantities, or else in the
            worst parameter.
        errors: The model's estimates at the data set, by name, unless no simulation is near.
    """

    p_value: float = 1.0
    doubt: Doubt | Decision | None = None
    simulations: Int[np.ndarray, " near"] = np.zeros(0, int)
    distance: float = math.nan
    worst: tuple[RankTable, ...] = ()
    errors: Mapping[str, LocalError] = {}


def judge_neighbourhoods(
    space: Space,
    simulations: Int[np.ndarray, " simulated"],
    settled: Settled,
    level: float,
    accepted: Tolerance | None,
    random: np.random.Generator,
    share: float = neighbours.LARGEST_SHARE,
) -> list[Tested]:
    """`simulations` are the indices of the space's rows, and `level` that of each data set.

    A neighbourhood has at most this `share` of the simulations.
    """
    count, num_observed = space.num_simulated, len(space.values) - space.num_simulated
    outcome = settled.outcome
    table = outcome.table
    if table is None or len(table.ranks) < FEWEST_FITS:
        return [Tested(doubt=Doubt("few_fits", len(table.ranks) if table else 0))] * num_observed
    if not table.num_parameters or not (located := space.view(space.locating)).size:
        return [Tested(doubt=Doubt("nothing_varies"))] * num_observed

    tables, fitted = _tables(outcome), simulations.searchsorted(table.simulations)
    rows = np.concatenate([fitted, count + np.arange(num_observed)])
    layout = neighbours.lay_out(space, rows, tables, level * _CHOICE_SHARE)
    apart = isolation(located, random, among=count)
    lonely = apart[count:] > np.quantile(apart[:count], 1 - _LONELY / num_observed, method="higher")
    typical = usual_distance(located[:count], random)

    assert table.errors is not None
    model = LocalErrors(table.errors, located[rows], len(fitted))
    results = []
    for data_set in range(num_observed):
        distances = np.linalg.norm(located[:count] - located[count + data_set], axis=1) / typical
        closest = np.argsort(distances, kind="stable")[:_CLOSEST]
        if lonely[data_set]:
            distance = float(np.median(distances[closest]))
            results.append(Tested(1.0, Doubt("lonely"), simulations[closest], distance))
            continue
        near = neighbours.nearest(layout, data_set, share)
        axes, place = layout.axes[: len(fitted)], layout.axes[len(fitted) + data_set]
        carry = functools.partial(neighbours.carried, axes, place)
        tested, size = _test_sizes(tables, near, carry, settled, level)
        judged = near[:size]
        bounds = model.bounds(judged, data_set, level)
        tested = tested._replace(errors=_by_name(bounds, table))
        if accepted is not None:
            # A fault must be there, and be shown to exceed the tolerance.
            p_value = max(tested.p_value, model.p_value(judged, data_set, accepted))
            causes = tuple(local_breaches(bounds, tables, judged, accepted, level))
            doubt = tested.doubt or (Decision("inconclusive", causes) if causes else None)
            tested = tested._replace(p_value=p_value, doubt=doubt if p_value > level else None)
        if (unfitted := 1 - np.isin(closest, fitted).mean()) > _MOST_UNFITTED:
            tested = tested._replace(doubt=Doubt("unfitted", unfitted))
        distance = float(np.median(distances[fitted[judged]]))
        results.append(tested._replace(simulations=table.simulations[judged], distance=distance))
    return results


def _by_name(bounds: Bounds, table: RankTable) -> dict[str, LocalError]:
    by_column = zip(table.columns, bounds.bias.T.tolist(), bounds.spread.T.tolist(), strict=False)
    return {
        column.name: LocalError(bias[0], tuple(bias[1:]), spread[0], tuple(spread[1:]))
        for column, bias, spread in by_column
    }


def _tables(outcome: Outcome) -> list[RankTable]:
    """All quantities' ranks, and those of the pairs' features, which may be among fewer draws."""
    ranked = outcome.tables
    columns = [column for table in ranked for column in table.columns]
    first, scores = ranked[0], outcome.details(ScoreTable)
    ranks = np.hstack([table.ranks for table in ranked])
    tables = [RankTable(columns, ranks, first.num_ranks, first.simulations, first.moments)]
    if scores is None:
        return tables
    features, columns = scores.features, []
    places = np.flatnonzero(np.isin(features.kinds[features.local], PAIR_FEATURES))
    for feature in features.local[places]:
        kind, pair = features.kinds[feature], features.names(feature)
        family = "correlation" if kind == "product" else "shape"
        columns.append(Column(f"{kind} of {' and '.join(pair)}", family, "joint", pair))
    if columns:
        tables.append(RankTable(columns, scores.ranks[:, places].astype(int), scores.num_ranks))
    return tables


def _test_sizes(
    tables: list[RankTable],
    near: Int[np.ndarray, " near"],
    carry: Carry,
    settled: Settled,
    level: float,
) -> tuple[Tested, int]:
    """Test ever smaller neighbourhoods. Returns the result, and the size that it describes."""
    steps = 1 + int(math.log(max(1, len(near) / neighbours.FEWEST), _SIZE_RATIO))
    shares = 1 / np.arange(1, steps + 1)
    shares *= (1 - _CHOICE_SHARE) / shares.sum()
    # Failed fits and too few simulations are judged here, among the nearest, and not over the run.
    breaches = [b for b in settled.breaches if b.kind not in ("missing_fits", "no_power")]
    criteria = dataclasses.replace(settled.outcome.criteria, level=level)
    decision, results = decide(breaches, rejected=False, stands=lambda _: True), []
    doubt: Doubt | Decision | None = decision if decision.causes else None
    for step, share in enumerate(shares):
        rows = near[: len(near) // _SIZE_RATIO**step]
        nearby = [RankTable(table.columns, table.ranks[rows], table.num_ranks) for table in tables]
        combined = combine(evidence := [rank_evidence(table) for table in nearby], share)
        if combined.p_value <= level:
            part = len(rows) / len(tables[0].ranks)
            stands = functools.partial(
                rejection_stands, evidence=evidence, combined=combined, criteria=criteria, part=part
            )
            if not (decision := decide(breaches, rejected=True, stands=stands)).is_wrong:
                doubt, combined = decision, combined._replace(p_value=1.0)
        if combined.p_value <= level:
            combined, left = _at_the_data(combined, tables, rows, carry, level)
            if left > _MOSTLY_LEFT and not doubt:
                doubt = Doubt("fault_nearby")
        results.append((combined, nearby))
    clearest = min(results, key=lambda result: result[0].p_value)
    p_value = clearest[0].p_value
    # A pass is described by the largest neighbourhood, and a failure by the clearest.
    combined, nearby = results[0] if p_value > level else clearest
    worst = _worst_columns(nearby, combined, level)
    return Tested(p_value, doubt if p_value > level else None, worst=worst), len(nearby[0].ranks)


def _worst_columns(
    tables: list[RankTable], combined: Combined, level: float
) -> tuple[RankTable, ...]:
    """A table for each of the worst rejected columns, or else for the worst parameter."""
    places = [(t, q) for t, table in enumerate(tables) for q in range(len(table.columns))]
    places.sort(key=lambda at: combined.unadjusted[at[0]][at[1]])
    rejected = [(t, q) for t, q in places if combined.adjusted[t][q] <= level]
    # Parameters are preferred, since a wrong one also upsets the quantities computed from it.
    params = [(t, q) for t, q in rejected or places if tables[t].columns[q].kind == "parameter"]
    return tuple(
        RankTable([tables[t].columns[q]], tables[t].ranks[:, [q]], tables[t].num_ranks)
        for t, q in (params or rejected)[: _MOST_FINDINGS if rejected else 1]
    )


def _at_the_data(
    combined: Combined,
    tables: list[RankTable],
    rows: Int[np.ndarray, " near"],
    carry: Carry,
    level: float,
) -> tuple[Combined, float]:
    """Keep a rejection only if the error also reaches the data, which can only raise p-values.

    Also returns the largest part of a rejected error that is left at the data.
    """
    adjusted, left = [p.copy() for p in combined.adjusted], 0.0
    for table, p_values in zip(tables, adjusted, strict=True):
        suspects = np.flatnonzero(p_values < 1)
        scores = neighbours.scores_by_rank(table.num_ranks)[:, table.ranks[:, suspects]]
        # A column is followed in its bias or in its spread, whichever the neighbours show more.
        found = carry(np.where(np.greater(*abs(scores[:, rows].mean(1))), *scores), rows)
        left = found.shares[p_values[suspects] <= level].max(initial=left)
        p_values[suspects] = np.maximum(p_values[suspects], found.p_values)
    p_value = float(np.nanmin(np.concatenate(adjusted)))
    return combined._replace(p_value=p_value, adjusted=adjusted), left
