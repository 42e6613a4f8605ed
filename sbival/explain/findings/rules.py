"""The rules that name faults. Each proposes a finding, with the z-value that supports it.

The best supported finding comes first. When none stands out, the answer is "unclear".
"""

import dataclasses
import math
from collections.abc import Iterable, Iterator

import numpy as np

from sbival.core.findings import Finding
from sbival.core.formatting import listed
from sbival.diagnostics.candidates.dependence import Dependence
from sbival.explain.findings.case import FINE_MARGINALS, Case
from sbival.explain.findings.score_signs import NOTHING
from sbival.explain.findings.wording import (
    bias_words,
    spread_kind,
    spread_words,
    two_digits,
)
from sbival.stats.z_values import CONVINCING, SUGGESTIVE, Proposal, discounted


def _bias(case: Case, q: int) -> Proposal:
    bias = float(case.sizes.bias[q])
    text = f"is {bias_words(bias, case.sizes.bias_is_bound[q])}"
    return case.signs.bias.each[q] * np.sign(bias), Finding("bias", text, size=bias)


def _spread(case: Case, q: int) -> Proposal:
    spread = float(case.sizes.spread[q])
    text = f"is {spread_words(spread, case.sizes.spread_is_bound[q])}"
    z = case.signs.spread.each[q] * np.sign(spread - 1)
    return z, Finding(spread_kind(spread), text, size=spread)


def _trend(case: Case, q: int) -> Proposal:
    trend = float(case.sizes.trend[q])
    by = f", by about {two_digits(trend)} posterior sd," if trend > 0 else ""
    text = f"is biased{by} in a direction that depends on the data"
    return case.signs.trend.each[q], Finding(
        "data_dependent_bias", text, size=trend if by else None
    )


def _skew(case: Case, q: int) -> Proposal:
    return case.signs.skew.each[q], Finding("skew", "has the wrong skew")


def _local(case: Case, q: int) -> Proposal:
    z, finding = case.scores.local.get(q, NOTHING)
    # The trend says the same of a bias, with its size over all the data.
    same = finding.kind == "data_dependent_bias" and case.signs.trend.each[q] >= max(z, SUGGESTIVE)
    return NOTHING if same else (z, finding)


def _outside_prior(case: Case, q: int) -> Proposal:
    share = case.outside.get(q)
    if share is None:
        return NOTHING
    text = f"has {two_digits(100 * share)}% of its draws beyond the edge of its prior"
    return CONVINCING, Finding("outside_prior", text, size=share)


QUANTITY_RULES = [_bias, _spread, _trend, _skew, _local, _outside_prior]
"""Faults of the quantity in column q. Each text follows that quantity's name."""


def _shared_spread(case: Case, size: int) -> Proposal:
    spread = float(np.exp(np.log(case.sizes.spread[:size].clip(1e-300)).mean()))
    words = spread_words(spread, bool(case.sizes.spread_is_bound[:size].any()))
    text = f"The posterior is {words}, on average over its parameters."
    z = case.signs.spread.pooled * np.sign(spread - 1) if abs(spread - 1) > 0.005 else -math.inf
    return z, Finding(spread_kind(spread), text, size=spread)


def _shared_bias(case: Case, size: int) -> Proposal:
    noise = 1 / len(case.table.ranks)
    typical = math.sqrt(max((case.sizes.bias[:size] ** 2).mean() - noise, 0.1 * noise))
    amount = f"about {two_digits(typical)} posterior sd (root mean square)"
    text = f"The parameters are biased by {amount}."
    return case.signs.bias.pooled, Finding("bias", text, size=typical)


def _shared_trend(case: Case, size: int) -> Proposal:
    z, trend = case.signs.trend.pooled, math.sqrt((case.sizes.trend[:size] ** 2).mean())
    pull = "too little" if z > 0 else "too much"
    text = f"The bias depends on the data: estimates are pulled {pull} to the prior's centre."
    return abs(z), Finding("data_dependent_bias", text, size=trend if trend > 0 else None)


def _shared_skew(case: Case, size: int) -> Proposal:
    return abs(case.signs.skew.pooled), Finding("skew", "The parameters have the wrong skew.")


def _correlation(case: Case, size: int) -> Proposal:
    fine = case.signs.strongest_marginal() < FINE_MARGINALS
    text = "Marginals fine, correlations wrong." if fine else "The correlations are wrong."
    return case.signs.correlation, Finding("correlation", text)


def _joint(case: Case) -> Proposal:
    """A wrong shape or the like, unless a plainer fault could have moved those ranks."""
    signs, scores = case.signs, case.scores
    if case.dependence != Dependence():
        return NOTHING
    plain = max(own.strongest() for own in (signs.bias, signs.spread, signs.trend, signs.skew))
    local = max((z for z, _ in scores.local.values()), default=0)
    z, finding = scores.joint
    # Among many parameters, even a faint error in spread moves the truth's neighbours.
    by_spread = not finding.quantities and abs(signs.spread.pooled) > SUGGESTIVE
    if max(plain, local, signs.correlation) < min(CONVINCING, z) and not by_spread:
        return z, finding
    # Residuals show a bend whatever the bias, the spread and the correlation are.
    z, finding = scores.odd_shape
    return (min(z, case.bend_z), finding) if case.bend_z > signs.skew.strongest() else NOTHING


SHARED_RULES = [_shared_spread, _shared_bias, _shared_trend, _shared_skew, _correlation]
"""Faults that the `size` parameters share, and that may be too slight to show in any one."""


def with_clearest_signs(case: Case) -> Case:
    """Fall back on the ranks alone if the residuals and the score tests bear out no fault."""
    if case.ignoring.any() or _likeliest(case):
        return case
    return case._replace(signs=case.fallback)


def findings(case: Case) -> tuple[Finding, ...]:
    """What is wrong, the likeliest cause first."""
    size = case.table.num_parameters
    if size and case.ignoring[:size].all():
        text = "The sampler ignores the data: its draws look alike for every data set."
        found = [Finding("ignores_data", text, _names(case, range(size)))]
    else:
        found = _likeliest(case)
    return tuple(found or [_unclear(case)])


def describe(case: Case, q: int) -> str:
    """What is wrong with the rejected quantity in column q, for its line in the table."""
    if case.table.columns[q].kind in ("parameter", "user"):
        texts = [
            finding.text.removeprefix("is ").split(": its")[0] for _, finding in _faults_of(case, q)
        ]
        if not texts and case.table.columns[q].name in (found := _joint(case)[1]).quantities:
            return f"wrong {found.kind}"
        return "; ".join(texts) or "unclear: neither a bias nor a wrong spread"
    if abs(case.effects.bias_z[q]) < SUGGESTIVE:
        return "ranks are not uniform"
    return f"the truth tends to rank {'below' if case.effects.bias[q] > 0 else 'above'} the draws"


def _names(case: Case, columns: Iterable[int]) -> tuple[str, ...]:
    return tuple(case.table.columns[q].name for q in columns)


def _unclear(case: Case) -> Finding:
    names = _names(case, np.flatnonzero(case.rejected))
    in_one = case.rejected[: case.table.num_parameters].any()
    text = (
        f"The cause is unclear: {'' if in_one else 'no single parameter is rejected, but '}"
        f"the ranks of {listed(names, 4)} are not uniform, and no bias, spread or "
        "correlation accounts for it. See report.plot()."
    )
    return Finding("unclear", text, names)


def _faults_of(case: Case, q: int) -> list[Proposal]:
    if case.ignoring[q]:
        return [(math.inf, Finding("ignores_data", "ignores the data"))]
    proposals = sorted((rule(case, q) for rule in QUANTITY_RULES), key=lambda pair: pair[0])
    return _supported(list({own.kind: (z, own) for z, own in proposals}.values()))


def _likeliest(case: Case) -> list[Finding]:
    """At most one finding of each kind, from a single quantity or from all parameters together."""
    by_kind = {finding.kind: (z, finding) for z, finding in _worst_of_each_kind(case)}
    size = case.table.num_parameters
    # One parameter that ignores the data would distort what they all share.
    for rule in SHARED_RULES if size > 1 and not case.ignoring.any() else ():
        z, shared = rule(case, size)
        own_z, own = by_kind.get(shared.kind, (-math.inf, shared))
        if z >= own_z:
            # A bias that is plain in one parameter is best told by that one's name.
            plain = own_z > CONVINCING and shared.kind in ("bias", "skew")
            named = dataclasses.replace(shared, quantities=_names(case, range(size)))
            by_kind[shared.kind] = (z, own if plain else named)
    z, joint = _joint(case)
    if z > by_kind.get(joint.kind, NOTHING)[0] and not case.ignoring.any():
        by_kind[joint.kind] = (z, joint)
    return [finding for _, finding in _supported(list(by_kind.values()))]


def _worst_of_each_kind(case: Case) -> Iterator[Proposal]:
    """For each kind of fault, a finding on the worst quantity, which also names the others."""
    judged = [q for q, c in enumerate(case.table.columns) if c.kind in ("parameter", "user")]
    by_kind: dict[str, list[tuple[float, int, Finding]]] = {}
    for q in judged:
        for z, finding in _faults_of(case, q):
            # These two are corrected for the number of quantities already.
            corrected = finding.kind == "outside_prior" or (z, finding) == case.scores.local.get(q)
            worth = z if corrected else discounted(z, len(judged))
            if case.rejected[q] or worth > SUGGESTIVE:
                by_kind.setdefault(finding.kind, []).append((max(worth, SUGGESTIVE), q, finding))
    for found in by_kind.values():
        found.sort(key=lambda entry: -entry[0])
        (z, _, worst), names = found[0], _names(case, (q for _, q, _ in found))
        others = f" The same kind of fault shows in {listed(names[1:], 4)}." if names[1:] else ""
        yield (
            z,
            dataclasses.replace(worst, text=f"{names[0]} {worst.text}.{others}", quantities=names),
        )


def _supported(proposals: list[Proposal]) -> list[Proposal]:
    """The best proposal if it is suggestive, and then any other that is convincing.

    Faults with a size come first. Ranks saturate under a large one, so its z-value understates it.
    """
    ordered = sorted(proposals, key=lambda pair: -pair[0])
    kept = [pair for k, pair in enumerate(ordered) if pair[0] >= (CONVINCING if k else SUGGESTIVE)]
    return sorted(kept, key=lambda pair: pair[1].kind in ("correlation", "skew"))
