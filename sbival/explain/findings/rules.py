"""The rules that name faults. Each proposes a fault, with the z-value that supports it.

The best supported fault comes first. When none stands out, the answer is "unclear".
"""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np

from sbival.diagnostics.candidates.dependence import Dependence
from sbival.explain.findings.analysis import FINE_MARGINALS, RankAnalysis
from sbival.explain.findings.faults import NOTHING, Fault, Proposal, spread_kind
from sbival.stats.z_values import CONVINCING, SUGGESTIVE, discounted


def _bias(analysis: RankAnalysis, q: int) -> Proposal:
    bias = float(analysis.sizes.bias[q])
    fault = Fault("bias", size=bias)
    return analysis.z_values.bias.each[q] * np.sign(bias), fault


def _spread(analysis: RankAnalysis, q: int) -> Proposal:
    spread = float(analysis.sizes.spread[q])
    fault = Fault(spread_kind(spread), size=spread, is_bound=analysis.sizes.spread_is_bound[q])
    return analysis.z_values.spread.each[q] * np.sign(spread - 1), fault


def _trend(analysis: RankAnalysis, q: int) -> Proposal:
    z, trend = analysis.z_values.trend.each[q], float(analysis.sizes.trend[q])
    return z, Fault("data_dependent_bias", size=trend if trend > 0 else None)


def _skew(analysis: RankAnalysis, q: int) -> Proposal:
    return analysis.z_values.skew.each[q], Fault("skew")


def _local(analysis: RankAnalysis, q: int) -> Proposal:
    (z, fault), trend = analysis.scores.local.get(q, NOTHING), analysis.z_values.trend.each[q]
    # A stronger trend reports the same bias, and also gives its size, so it is preferred.
    same = fault.kind == "data_dependent_bias" and trend >= max(z, SUGGESTIVE)
    return NOTHING if same else (z, fault)


def _outside_prior(analysis: RankAnalysis, q: int) -> Proposal:
    share = analysis.outside.get(q)
    return NOTHING if share is None else (CONVINCING, Fault("outside_prior", size=share))


QUANTITY_RULES = (_bias, _spread, _trend, _skew, _local, _outside_prior)
"""Faults of the quantity in column q."""


def _shared_spread(analysis: RankAnalysis, size: int) -> Proposal:
    spread = float(np.exp(np.log(analysis.sizes.spread[:size].clip(1e-300)).mean()))
    is_bound = bool(analysis.sizes.spread_is_bound[:size].any())
    z = analysis.z_values.spread.pooled * np.sign(spread - 1)
    fault = Fault(spread_kind(spread), size=spread, is_bound=is_bound)
    return z if abs(spread - 1) > 0.005 else -math.inf, fault


def _shared_bias(analysis: RankAnalysis, size: int) -> Proposal:
    noise = 1 / len(analysis.table.ranks)
    typical = math.sqrt(max((analysis.sizes.bias[:size] ** 2).mean() - noise, 0.1 * noise))
    return analysis.z_values.bias.pooled, Fault("bias", size=typical)


def _shared_trend(analysis: RankAnalysis, size: int) -> Proposal:
    z, trend = analysis.z_values.trend.pooled, math.sqrt((analysis.sizes.trend[:size] ** 2).mean())
    return abs(z), Fault("data_dependent_bias", size=trend if trend > 0 else None, is_excess=z <= 0)


def _shared_skew(analysis: RankAnalysis, size: int) -> Proposal:
    return abs(analysis.z_values.skew.pooled), Fault("skew")


def _correlation(analysis: RankAnalysis, size: int) -> Proposal:
    fine = analysis.z_values.strongest_marginal() < FINE_MARGINALS
    return analysis.z_values.correlation, Fault("correlation", only_jointly=fine)


SHARED_RULES = (_shared_spread, _shared_bias, _shared_trend, _shared_skew, _correlation)
"""Faults that the `size` parameters share, and that may be too slight to show in any one."""


def joint_fault(analysis: RankAnalysis) -> Proposal:
    """A wrong shape or the like, unless a plainer fault could have moved those ranks."""
    z_values, scores = analysis.z_values, analysis.scores
    if analysis.dependence != Dependence():
        return NOTHING
    plain = z_values.strongest_marginal()
    local = max((z for z, _ in scores.local.values()), default=0)
    z, fault = scores.joint
    # Among many parameters, even a faint error in spread moves the truth's neighbours.
    by_spread = not fault.quantities and abs(z_values.spread.pooled) > SUGGESTIVE
    if max(plain, local, z_values.correlation) < min(CONVINCING, z) and not by_spread:
        return z, fault
    # Residuals show a bend whatever the bias, the spread and the correlation are.
    z, fault = scores.odd_shape
    is_bent = analysis.bend_z > z_values.skew.strongest()
    return (min(z, analysis.bend_z), fault) if is_bent else NOTHING


def with_clearest_z_values(analysis: RankAnalysis) -> RankAnalysis:
    """Fall back on the ranks alone if the residuals and the score tests bear out no fault."""
    if analysis.ignoring.any() or _likeliest(analysis):
        return analysis
    return analysis._replace(z_values=analysis.fallback)


def faults(analysis: RankAnalysis) -> list[Fault]:
    """What is wrong, the likeliest cause first. It is empty if nothing is rejected or suggested."""
    table, size = analysis.table, analysis.table.num_parameters
    if size and analysis.ignoring[:size].all():
        return [Fault("ignores_data", "parameters", tuple(table.parameter_names))]
    names = tuple(table.columns[q].name for q in np.flatnonzero(analysis.rejected))
    unclear = Fault("unclear", "parameters", names, only_jointly=not analysis.rejected[:size].any())
    return _likeliest(analysis) or ([unclear] if names else [])


def faults_of(analysis: RankAnalysis, q: int) -> list[Proposal]:
    """The supported faults of the quantity in column q, at most one of each kind."""
    if analysis.ignoring[q]:
        return [(math.inf, Fault("ignores_data"))]
    proposals = sorted((rule(analysis, q) for rule in QUANTITY_RULES), key=lambda pair: pair[0])
    return _supported(list({fault.kind: (z, fault) for z, fault in proposals}.values()))


def _likeliest(analysis: RankAnalysis) -> list[Fault]:
    """At most one fault of each kind, from a single quantity or from all parameters together."""
    by_kind = {fault.kind: (z, fault) for z, fault in _worst_of_each_kind(analysis)}
    size, names = analysis.table.num_parameters, tuple(analysis.table.parameter_names)
    # One parameter that ignores the data would distort what they all share.
    for rule in SHARED_RULES if size > 1 and not analysis.ignoring.any() else ():
        z, shared = rule(analysis, size)
        single_z, single = by_kind.get(shared.kind, (-math.inf, shared))
        if z >= single_z:
            # A bias that is plain in one parameter is best told by that one's name.
            plain = single_z > CONVINCING and shared.kind in ("bias", "skew")
            named = dataclasses.replace(shared, scope="parameters", quantities=names)
            by_kind[shared.kind] = (z, single if plain else named)
    z, joint = joint_fault(analysis)
    if z > by_kind.get(joint.kind, NOTHING)[0] and not analysis.ignoring.any():
        by_kind[joint.kind] = (z, joint)
    return [fault for _, fault in _supported(list(by_kind.values()))]


def _worst_of_each_kind(analysis: RankAnalysis) -> Iterator[Proposal]:
    """Each kind of fault as the worst quantity has it, with the names of all that have it."""
    judged = [q for q, c in enumerate(analysis.table.columns) if c.kind in ("parameter", "user")]
    by_kind: dict[str, list[tuple[float, int, Fault]]] = {}
    for q in judged:
        for z, fault in faults_of(analysis, q):
            # Leakage and local faults have z-values that allow for the number of quantities.
            corrected = fault.kind == "outside_prior" or fault.where or fault.along
            worth = z if corrected else discounted(z, len(judged))
            if analysis.rejected[q] or worth > SUGGESTIVE:
                by_kind.setdefault(fault.kind, []).append((max(worth, SUGGESTIVE), q, fault))
    for found in by_kind.values():
        found.sort(key=lambda entry: -entry[0])
        (z, _, worst), names = found[0], tuple(analysis.table.columns[q].name for _, q, _ in found)
        yield z, dataclasses.replace(worst, quantities=names)


def _supported(proposals: list[Proposal]) -> list[Proposal]:
    """The best proposal if it is suggestive, and then any other that is convincing.

    Faults with a size come first. Ranks saturate under a large one, so its z-value understates it.
    """
    ordered = sorted(proposals, key=lambda pair: -pair[0])
    kept = [pair for k, pair in enumerate(ordered) if pair[0] >= (CONVINCING if k else SUGGESTIVE)]
    return sorted(kept, key=lambda pair: pair[1].kind in ("correlation", "skew"))
