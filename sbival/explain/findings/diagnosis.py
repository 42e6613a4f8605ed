"""Each quantity's result, and the findings of a failed run."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.core.findings import Finding
from sbival.core.records import QuantityResult
from sbival.diagnostics.candidates.dependence import Dependence, Draws
from sbival.diagnostics.contract import Evidence
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.ranks.effects import INTERVALS, Effects, measure_effects
from sbival.diagnostics.ranks.table import RankTable
from sbival.diagnostics.verdict.combiner import Combined
from sbival.explain.findings import rules
from sbival.explain.findings.case import Case, make_case
from sbival.explain.findings.score_signs import ScoreSigns, score_signs
from sbival.stats.nulls import chi_square


class Explanation(NamedTuple):
    """The results by name, the worst first. A failure also has findings, and the first case."""

    quantities: dict[str, QuantityResult]
    findings: tuple[Finding, ...]
    case: Case | None


def explain(
    evidence: list[Evidence],
    combined: Combined,
    criteria: Criteria,
    draws: Draws,
    dependence: Dependence,
    *,
    is_wrong: bool,
) -> Explanation:
    """Explain each piece of evidence. The findings come from the first that has clear ones.

    `draws` are those of the parameters in a few fits. The score tests join the first case. There
    are no findings unless the inference `is_wrong`, since a broken premise makes any size false.
    """
    results: list[QuantityResult] = []
    findings: tuple[Finding, ...] = ()
    first_case, level = None, criteria.level
    for own, adjusted in zip(evidence, combined.adjusted, strict=True):
        found: tuple[Finding, ...] = ()
        tested = _test_results(own, adjusted, level, is_wrong)
        if own.table is not None and own.columns:
            effects, case = measure_effects(own.table.counts), None
            if is_wrong and own.scores is None:
                scores = _score_signs(own, evidence, adjusted <= level, criteria, dependence)
                case = make_case(
                    own.table,
                    own.p_values,
                    effects,
                    adjusted <= level,
                    draws,
                    dependence,
                    scores,
                    criteria.accepted is not None,
                )
                found = rules.findings(case := rules.with_clearest_signs(case))
                first_case = first_case or case
            tested = _with_effects(tested, own.table, effects, case)
        if is_wrong and own.finding and not found and (adjusted <= level).any():
            found = (own.finding,)
        results += tested
        says_something = found and (found[0].quantities or found[0].kind != "unclear")
        if says_something and (not findings or not _is_clear(findings, found)):
            findings = found
    names = [column.name for own in evidence for column in own.columns]
    order = np.lexsort([np.concatenate([[], *p]) for p in (combined.unadjusted, combined.adjusted)])
    return Explanation({names[q]: results[q] for q in order}, findings, first_case)


def _is_clear(findings: tuple[Finding, ...], later: tuple[Finding, ...]) -> bool:
    """Whether these findings say at least as much as the later ones."""
    return findings[0].kind != "unclear" or later[0].kind == "unclear"


def _score_signs(
    own: Evidence,
    evidence: list[Evidence],
    rejected: np.ndarray,
    criteria: Criteria,
    dependence: Dependence,
) -> ScoreSigns:
    scored = next((each for each in evidence if each.scores), None)
    if own is not evidence[0] or own.table is None or scored is None or scored.scores is None:
        return ScoreSigns()
    return score_signs(
        scored.scores,
        scored.p_values,
        own.table,
        own.p_values,
        rejected,
        criteria.accepted,
        dependence,
    )


def _test_results(
    evidence: Evidence, adjusted: Float[np.ndarray, " Q"], level: float, is_wrong: bool
) -> list[QuantityResult]:
    problem = evidence.finding.text if evidence.finding else "rejected"
    if evidence.scores:
        problem = "the truth stands apart from the draws"
    if not is_wrong:
        problem = "rejected, which a broken premise could explain"
    counted = {test: p for test, p in evidence.p_values.items() if evidence.weights[test]}
    return [
        QuantityResult(
            kind=column.kind,
            p_value=None if np.isnan(adjusted[q]) else float(adjusted[q]),
            rejected=bool(adjusted[q] <= level),
            problem=problem if adjusted[q] <= level else None,
            tests={test: float(p[q]) for test, p in counted.items() if p[q] >= 0},
        )
        for q, column in enumerate(evidence.columns)
    ]


def _with_effects(
    results: list[QuantityResult], table: RankTable, effects: Effects, case: Case | None
) -> list[QuantityResult]:
    """Add what the ranks show. A failed run has a `case`, which measures large faults better."""
    bias, spread = (case.sizes.bias, case.sizes.overall_spread) if case else effects[:2]
    edges = chi_square.bin_edges(len(table.ranks), table.num_ranks)
    _, chi_square_p = chi_square.chi_square_test(
        np.add.reduceat(table.counts, edges[:-1], axis=1),
        chi_square.expected_counts(len(table.ranks), edges),
    )
    return [
        dataclasses.replace(
            result,
            problem=rules.describe(case, q) if case and result.rejected else result.problem,
            chi_square_p_value=float(chi_square_p[q]),
            bias=float(bias[q]),
            spread=float(spread[q]),
            coverage=dict(zip(INTERVALS, effects.coverage[q].tolist(), strict=True)),
        )
        for q, result in enumerate(results)
    ]
