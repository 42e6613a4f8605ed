"""The faults that the score tests point to: those that depend on the data, and wrong shapes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from sbival.core.records import Tolerance
from sbival.diagnostics.candidates.dependence import Dependence
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.scores.table import ScoreTable
from sbival.explain.findings.fault_z_values import FaultZValues
from sbival.explain.findings.faults import NOTHING, Fault, Proposal, feature_fault
from sbival.explain.findings.regions import FaultyRegion, find_regions
from sbival.stats.z_values import CONVINCING, ZValues, standard_errors

_GLOBAL_TESTS = ("bias", "spread", "ecdf")
_OF_DATA_ALONE = ("value", "statistic", "embedding")
_REVERSED = {"reverse bend": "bend", "reverse funnel": "funnel"}
_ODD = ("bend", "funnel", "radial")


class ScoreFaults(NamedTuple):
    """The score tests' proposals.

    Attributes:
        regions: The worst first.
        local: Faults of one quantity that depend on the data, by column of the rank table.
        joint: Faults of several parameters that nothing else may explain.
        odd_shape: A bend or a funnel, which the residuals can confirm beside other faults.
    """

    regions: tuple[FaultyRegion, ...] = ()
    local: Mapping[int, Proposal] = {}
    joint: Proposal = NOTHING
    odd_shape: Proposal = NOTHING


def score_faults(
    scores: ScoreTable,
    table: RankTable,
    p_values: Mapping[str, np.ndarray],
    rejected: Bool[np.ndarray, " Q"],
    tolerance: Tolerance | None,
    dependence: Dependence,
) -> ScoreFaults:
    """Propose faults from the score tests. `p_values` are of the tests on `table`'s columns."""
    features, column_of = scores.features, {column: q for q, column in enumerate(table.columns)}
    owners = features.owner[features.local]
    local_z = standard_errors((scores.local * len(scores.local)).clip(max=1))
    overall = np.fmin.reduce([p_values[test] for test in _GLOBAL_TESTS])
    of_features = np.where(features.kinds == "neighbours", scores.neighbours, scores.overall)
    plainest = np.fmin.reduce(overall[: table.num_parameters], initial=1.0)
    decisive = set()
    for place, (coordinate, _) in enumerate(scores.along):
        q = column_of.get(features.columns[owners[place]])
        # A fault that is everywhere sets off local tests too, but less than the overall ones.
        sharper = not scores.local[place] >= (
            of_features[features.local[place]] if q is None else overall[q]
        )
        # With dependent draws or a plainer fault, the rank correlates with the fit's own mean and
        # sd whatever the data are. Only coordinates made of the data alone can then be trusted.
        swayed = dependence != Dependence() or plainest < scores.local[place]
        by_noise = swayed and coordinate.group not in _OF_DATA_ALONE
        needed = 2 if q is None or rejected[q] else CONVINCING
        if sharper and not by_noise and local_z[place] > needed:
            decisive.add(place)

    regions = find_regions(scores, table, decisive, tolerance, dependence.time)
    names = {column.name: q for column, q in column_of.items()}
    local: dict[int, Proposal] = {}
    joint = [_shape(scores, odd=False)]
    for place in sorted(decisive, key=lambda place: local_z[place]):
        proposal = float(local_z[place]), _along(scores, place)
        if proposal[1].scope == "feature":
            joint.append(proposal)
        elif (q := column_of.get(features.columns[owners[place]])) is not None:
            local[q] = proposal
    for region in regions[::-1]:
        if region.fault.scope == "quantity":
            q = names[region.fault.quantities[0]]
            local[q] = max(region.contrast, local.get(q, NOTHING)[0]), region.fault
        else:  # A region says more than the other local faults, and so it must outrank them.
            strongest = max([region.contrast, *(z for z, _ in joint[1:])])
            joint.append((strongest + 1e-6, region.fault))
    best = max(joint, key=lambda proposal: proposal[0])
    return ScoreFaults(tuple(regions), local, best, _shape(scores, odd=True))


def _along(scores: ScoreTable, place: int) -> Fault:
    """The fault that a local test shows, for when no simple region is found."""
    feature, (coordinate, power) = scores.features.local[place], scores.along[place]
    if (kind := scores.features.kinds[feature]) != "given":
        fault = feature_fault(kind, scores.features.names(feature))
        return dataclasses.replace(fault, along=coordinate)
    return Fault("data_dependent_bias" if power == 1 else "data_dependent_spread", along=coordinate)


def _shape(scores: ScoreTable, *, odd: bool) -> Proposal:
    """The feature that is most plainly wrong over all the data; if `odd`, a bend or a funnel."""
    kinds = np.array([_REVERSED.get(kind, kind) for kind in scores.features.kinds])
    _, kind, sizes = np.unique(kinds, return_inverse=True, return_counts=True)
    bounds = np.nan_to_num(scores.overall * sizes[kind] * len(sizes), nan=np.inf)
    bounds[~np.isin(kinds, _ODD) & odd] = np.inf
    feature = int(bounds.argmin())
    z, names = float(standard_errors(bounds[feature].clip(max=1))), scores.features.names(feature)
    by_neighbours = float(standard_errors(np.minimum(1, 4 * scores.neighbours)))
    if by_neighbours > z and not odd:
        return by_neighbours, Fault("shape", "feature", feature="neighbours")
    is_correlation = kinds[feature] == "product"
    return z, Fault(
        "correlation" if is_correlation else "shape", "feature", names, feature=kinds[feature]
    )


def without_local_faults(
    z_values: FaultZValues, found: ScoreFaults, table: RankTable
) -> FaultZValues:
    """Clear the overall z-values that a fault in one part of the data has caused."""
    names = {column.name: q for q, column in enumerate(table.columns[: len(z_values.bias.each)])}
    for region in found.regions:
        q = names.get(region.fault.quantities[0]) if region.fault.scope == "quantity" else None
        if q is None or not region.confined:
            continue
        # A bias in a region scatters and skews the ranks as a whole, unless the trend is taken out.
        of_bias = region.fault.kind == "data_dependent_bias"
        if of_bias and z_values.trend.each[q] > region.contrast:
            continue
        cleared: dict[str, Any] = {}
        for kind in ("bias", "spread", "skew") if of_bias else ("spread",):
            z = getattr(z_values, kind)
            others = z.each * (np.arange(len(names)) != q)
            cleared[kind] = ZValues(others, z.pooled * (np.abs(others).max() > CONVINCING))
        z_values = z_values._replace(**cleared)
    return z_values
