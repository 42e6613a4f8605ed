"""What the score tests add to a case: faults that depend on the data, and wrong shapes."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool

from sbival.core.findings import FaultKind, Finding
from sbival.core.records import Tolerance
from sbival.diagnostics.candidates.dependence import Dependence
from sbival.diagnostics.ranks.table import RankTable
from sbival.diagnostics.scores.table import ScoreTable
from sbival.explain.findings.regions import Found, find_regions
from sbival.explain.findings.signs import Signs
from sbival.stats.z_values import CONVINCING, Proposal, ZValues, standard_errors

NOTHING: Proposal = (-math.inf, Finding("unclear", ""))
_GLOBAL_TESTS = ("bias", "spread", "ecdf")
_OF_DATA_ALONE = ("value", "statistic", "embedding")
_SHAPE_WORDS = {
    "given": "{0} has the wrong shape, beyond what the tolerated errors could cause",
    "ring": "The joint posterior of {0} and {1} has the wrong shape, as if a ring or a hole were "
    "lost or added",
    "bend": "The joint posterior of {0} and {1} has the wrong bend",
    "funnel": "The joint posterior of {0} and {1} has the wrong bend or funnel",
    "radial": "The other parameters' spread grows with {0} in the wrong way, as in a funnel",
    "own skew": "The draws are more skewed, or less, than the posterior",
    "own bend": "The draws are more bent, or less, than the posterior",
}
_ODD = ("bend", "funnel", "radial")


class ScoreSigns(NamedTuple):
    """The score tests' proposals.

    Attributes:
        regions: The worst first.
        local: By column of the rank table. Each text follows that column's name.
        joint: Faults of several parameters that nothing else may explain.
        odd_shape: A bend or a funnel, which the residuals can confirm beside other faults.
    """

    regions: tuple[Found, ...] = ()
    local: Mapping[int, Proposal] = {}
    joint: Proposal = NOTHING
    odd_shape: Proposal = NOTHING


def score_signs(
    scores: ScoreTable,
    shape_tests: Mapping[str, np.ndarray],
    table: RankTable,
    p_values: Mapping[str, np.ndarray],
    rejected: Bool[np.ndarray, " Q"],
    tolerance: Tolerance | None,
    dependence: Dependence,
) -> ScoreSigns:
    """`shape_tests` are the p-values of the quantity "shape", and `p_values` the rank table's."""
    features, column_of = scores.features, {column: q for q, column in enumerate(table.columns)}
    owners = features.owner[features.local]
    local_z = standard_errors((scores.local * len(scores.local)).clip(max=1))
    overall = np.fmin.reduce([p_values[test] for test in _GLOBAL_TESTS])
    of_features = np.where(
        features.kinds == "neighbours", _neighbours_p_value(shape_tests), scores.overall
    )
    plainest = np.fmin.reduce(overall[: table.num_parameters], initial=1.0)
    decisive = set()
    for place, (group, _, _) in enumerate(scores.along):
        q = column_of.get(features.columns[owners[place]])
        # Local tests count small regions of a global fault too, but then less than the whole.
        sharper = not scores.local[place] >= (
            of_features[features.local[place]] if q is None else overall[q]
        )
        # Dependent draws, or a plainer fault, move the pool and the rank together for any data.
        swayed = dependence != Dependence() or plainest < scores.local[place]
        by_noise = swayed and group not in _OF_DATA_ALONE
        needed = 2 if q is None or rejected[q] else CONVINCING
        if sharper and not by_noise and local_z[place] > needed:
            decisive.add(place)

    regions = find_regions(scores, table, decisive, tolerance, dependence.time)
    names = {column.name: q for column, q in column_of.items()}
    local: dict[int, Proposal] = {}
    joint = [_shape(scores, shape_tests, odd=False)]
    for place in sorted(decisive, key=lambda own: local_z[own]):
        proposal, q = (
            (float(local_z[place]), _along(scores, place)),
            column_of.get(features.columns[owners[place]]),
        )
        if features.kinds[features.local[place]] != "given":
            joint.append(proposal)
        elif q is not None:
            local[q] = proposal
    for region in regions[::-1]:
        finding, z = region.finding, region.contrast
        if finding.text.startswith("is "):
            q = names[finding.quantities[0]]
            text = _local_words(finding.kind, region)
            local[q] = (max(z, local.get(q, NOTHING)[0]), dataclasses.replace(finding, text=text))
        else:
            text = f"Where {region.where}, {finding.text}."
            joint.append(
                (
                    max(z, *(own for own, _ in joint[1:] or [NOTHING])) + 1e-6,
                    dataclasses.replace(finding, text=text),
                )
            )
    best = max(joint, key=lambda proposal: proposal[0])
    return ScoreSigns(tuple(regions), local, best, _shape(scores, {}, odd=True))


def _local_words(kind: FaultKind, region: Found) -> str:
    what = "bias" if kind == "data_dependent_bias" else "error in spread"
    return f"{region.finding.text} where {region.where}: its {what} depends on the data"


def _along(scores: ScoreTable, place: int) -> Finding:
    """The finding of a local test for which no simple region was found."""
    feature = scores.features.local[place]
    kind, names = scores.features.kinds[feature], scores.features.names(feature)
    _, coordinate, power = scores.along[place]
    how = f"in a way that depends on {coordinate or 'the data'}"
    if kind == "given":
        if power == 1:
            return Finding("data_dependent_bias", f"is biased {how}")
        return Finding("data_dependent_spread", f"has a spread that is wrong {how}")
    if kind == "product":
        return Finding(
            "correlation", f"The correlation of {' and '.join(names)} is wrong {how}.", names
        )
    if kind == "sum":
        return Finding("data_dependent_bias", f"The parameters are biased {how}.")
    if kind == "radius":
        return Finding("data_dependent_spread", f"The posterior's spread is wrong {how}.")
    return Finding("shape", f"The posterior's shape is wrong {how}.", names)


def _neighbours_p_value(shape_tests: Mapping[str, np.ndarray]) -> float:
    tests = [test for test in ("bias", "spread") if test in shape_tests]
    return min((float(shape_tests[test][0]) for test in tests), default=1.0)


def _shape(scores: ScoreTable, shape_tests: Mapping[str, np.ndarray], *, odd: bool) -> Proposal:
    """The feature that is most plainly wrong over all the data."""
    kinds = np.char.replace(scores.features.kinds, "reverse ", "")
    _, kind, sizes = np.unique(kinds, return_inverse=True, return_counts=True)
    bounds = np.nan_to_num(scores.overall * sizes[kind] * len(sizes), nan=np.inf)
    bounds[~np.isin(kinds, _ODD) & odd] = np.inf
    feature = int(bounds.argmin())
    z, names = float(standard_errors(bounds[feature].clip(max=1))), scores.features.names(feature)
    near = _neighbours_p_value(shape_tests)
    if (by_neighbours := float(standard_errors(np.minimum(1, 4 * near)))) > z:
        text = (
            "The posterior has the wrong shape: the truth and the draws crowd in different places."
        )
        return by_neighbours, Finding("shape", text)
    if kinds[feature] in ("product", "own correlation"):
        which = f"of {' and '.join(names)} is" if names else "between parameters is"
        return z, Finding("correlation", f"The correlation {which} wrong.", names)
    words = _SHAPE_WORDS.get(kinds[feature], "The joint posterior has the wrong shape")
    return z, Finding("shape", f"{words.format(*names)}.", names)


def without_local_faults(signs: Signs, found: ScoreSigns, table: RankTable) -> Signs:
    """Clear the overall signs that a fault in one part of the data has caused."""
    names = {column.name: q for q, column in enumerate(table.columns[: len(signs.bias.each)])}
    for region in found.regions:
        q = (
            names.get(region.finding.quantities[0])
            if region.finding.text.startswith("is ")
            else None
        )
        if q is None or not region.confined:
            continue
        # A bias in a region scatters and skews the ranks as a whole, unless the trend is taken out.
        of_bias = region.finding.kind == "data_dependent_bias"
        if of_bias and signs.trend.each[q] > region.contrast:
            continue
        cleared: dict[str, Any] = {}
        for kind in ("bias", "spread", "skew") if of_bias else ("spread",):
            each = getattr(signs, kind).each * (np.arange(len(names)) != q)
            cleared[kind] = ZValues(
                each, getattr(signs, kind).pooled * (np.abs(each).max() > CONVINCING)
            )
        signs = signs._replace(**cleared)
    return signs


def beyond_tolerance(signs: Signs, p_values: Mapping[str, np.ndarray], table: RankTable) -> Signs:
    """Keep only the signs of those errors that the tests found to exceed the tolerance."""
    size = len(signs.bias.each)

    def kept(z: ZValues, *tests: str) -> ZValues:
        p_value = np.fmin.reduce([p_values[test][:size] for test in tests if test in p_values])
        exceeds = p_value < 0.01
        return ZValues(z.each * exceeds, z.pooled * (exceeds[: table.num_parameters].mean() > 0.5))

    nothing = ZValues(np.zeros(size))
    return Signs(
        kept(signs.bias, "bias"),
        kept(signs.spread, "spread"),
        kept(signs.trend, "data"),
        nothing,
        0.0,
    )
