"""Each quantity's result, the expected coverage, and the findings of a failed run."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.core.coverage import Coverage, Direction
from sbival.core.findings import FaultKind, Finding
from sbival.core.formatting import listed
from sbival.core.records import QuantityResult
from sbival.diagnostics.candidates.quantities import place_of
from sbival.diagnostics.contract import Evidence, RankTable
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.density.diagnostic import DensityTest
from sbival.diagnostics.directions.oblique import Directions
from sbival.diagnostics.directions.scales import Scales
from sbival.diagnostics.premises.contract import Facts
from sbival.diagnostics.ranks.effects import INTERVALS, Effects, measure_effects
from sbival.diagnostics.scores.table import ScoreTable
from sbival.explain.findings import density, rules, wording
from sbival.explain.findings.analysis import RankAnalysis, analyse
from sbival.explain.findings.directions import oblique_finding, scale_findings
from sbival.explain.findings.faults import Fault
from sbival.stats.nulls import chi_square, ecdf
from sbival.stats.z_values import SUGGESTIVE, standard_errors

_SUGGESTIVE_P = 0.003
_PLAIN, _PLAINER_THAN_PLAIN = ("bias", "too_narrow", "too_wide"), 1.5
"""These faults also move the tests of directions and shapes, and often by a little more than their
own tests. Another kind of fault displaces them only with a z-value that is so many times theirs."""
_PAIRS = ("features", "local", "drift")
"""The tests of joint quantities that have findings of their own."""
_BY_DIRECTION = {
    "log_likelihood": ("the draws fit worse than the truth", "the draws fit better than the truth"),
    "pointwise": ("the draws fit worse than the truth", "the draws fit better than the truth"),
    "mahalanobis": ("the truth lies outside the draws too often", "the draws spread too far"),
    "joint_bias": ("the parameters are off in a shared direction",) * 2,
    "correlation": ("the parameters move together in the wrong way",) * 2,
}
"""What it means if a built-in quantity is higher for the truth than for the draws, and if lower."""
_ODD_SHAPE = "The cause is unclear: the posterior's shape is off, or its draws are not independent."


class Explanation(NamedTuple):
    """Each quantity's result, the worst first. A failure also has findings and an analysis."""

    quantities: dict[str, QuantityResult]
    findings: tuple[Finding, ...]
    analysis: RankAnalysis | None


def explain(facts: Facts, *, is_wrong: bool) -> Explanation:
    """Explain each piece of evidence. The findings come from the first that has clear ones.

    There are no findings unless the inference `is_wrong`: if a broken premise caused the rejection,
    the size of a fault would mean nothing.
    """
    outcome, combined = facts.outcome, facts.combined
    results: list[QuantityResult] = []
    findings: tuple[Finding, ...] = ()
    of_fields: tuple[Finding, ...] = ()
    of_parameters, level = None, outcome.criteria.level
    pieces = zip(outcome.evidence, combined.adjusted, combined.shares, strict=True)
    for evidence, adjusted, shares in pieces:
        tested, analysis = _test_results(evidence, adjusted, level, is_wrong), None
        rejected = adjusted <= level
        if evidence.table is not None and evidence.columns:
            effects = measure_effects(evidence.table.counts)
            # The score tests' faults are weighed in the analysis of the parameters' ranks.
            if is_wrong and not isinstance(evidence.details, ScoreTable | Scales):
                analysis = rules.with_clearest_z_values(analyse(facts, evidence, effects, rejected))
            tested = _with_effects(tested, evidence.table, effects, analysis, facts.level)
        results += tested
        if evidence.table is outcome.table:
            of_parameters = analysis
        new = _findings(evidence, analysis, rejected) if is_wrong else ()
        if is_wrong and rejected.any() and isinstance(evidence.details, DensityTest):
            new = density.findings(evidence.details, level * float(shares[0]))
            # Ranks that reject nothing would be explained by their noise.
            findings = () if only_the_density_rejects(facts) else findings
        if is_wrong and isinstance(evidence.details, Scales):
            of_fields = tuple(scale_findings(evidence.details, rejected, level))
        if new and (not findings or findings[0].kind == "unclear" != new[0].kind):
            findings = new
    if is_wrong:
        findings = _led_by(of_fields, _with_oblique(findings, facts, of_parameters))
    names = [column.name for evidence in outcome.evidence for column in evidence.columns]
    order = np.lexsort([np.concatenate([[], *p]) for p in (combined.unadjusted, combined.adjusted)])
    return Explanation({names[q]: results[q] for q in order}, findings, of_parameters)


def _led_by(first: tuple[Finding, ...], findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
    """Sharper findings replace those of their own kind, and any that is unclear."""
    replaced = {finding.kind for finding in first} | {"unclear" for _ in first}
    return (*first, *(finding for finding in findings if finding.kind not in replaced))


def _with_oblique(
    findings: tuple[Finding, ...], facts: Facts, analysis: RankAnalysis | None
) -> tuple[Finding, ...]:
    """A direction is named only if it shows the fault more plainly than any parameter does."""
    if (directions := facts.outcome.details(Directions)) is None:
        return findings
    least, oblique = oblique_finding(directions)
    if least >= _SUGGESTIVE_P:
        return findings
    if not findings or (kind := findings[0].kind) == "unclear":
        return _led_by((oblique,), findings)
    others = [
        np.fmin.reduce(p[[c.kind != "joint" or test in _PAIRS for c in piece.columns]], initial=1)
        for piece in facts.outcome.evidence
        for test, p in piece.p_values.items()
    ]
    own, needed = standard_errors(np.array([least, min(others)]))
    if kind in _PLAIN and kind != oblique.kind and analysis is not None:
        needed = _PLAINER_THAN_PLAIN * max(needed, analysis.z_values.strongest_marginal())
    return _led_by((oblique,), findings) if own > needed else findings


def only_the_density_rejects(facts: Facts) -> bool:
    """Whether the test of every draw rejects, and no other does."""
    pieces = zip(facts.outcome.evidence, facts.combined.adjusted, strict=True)
    rejecting = [piece for piece, p in pieces if (p <= facts.outcome.criteria.level).any()]
    return len(rejecting) == 1 and isinstance(rejecting[0].details, DensityTest)


def _findings(
    evidence: Evidence, analysis: RankAnalysis | None, rejected: np.ndarray
) -> tuple[Finding, ...]:
    """What one piece of evidence shows, if it shows anything."""
    if analysis is not None:
        # One probability may show two faults of a discrete parameter, and is then told once.
        told: dict[object, Fault] = {}
        for fault in map(analysis.told, rules.faults(analysis)):
            told.setdefault((fault.quantities[:1], fault.chance) if fault.chance else fault, fault)
        return tuple(map(wording.finding, told.values()))
    if not (names := tuple(c.name for c in itertools.compress(evidence.columns, rejected))):
        return ()
    if isinstance(evidence.details, Scales):
        return (Finding("unclear", f"The ranks of {listed(names, 4)} are not uniform.", names),)
    text = f"The inference fails the test of {listed(names, 4)}."
    is_shape = isinstance(evidence.details, ScoreTable)
    return (Finding(evidence.suggests, _ODD_SHAPE if is_shape else text, names),)


def _test_results(
    evidence: Evidence, adjusted: Float[np.ndarray, " Q"], level: float, is_wrong: bool
) -> list[QuantityResult]:
    problem = "rejected"
    if not is_wrong:
        problem = "rejected, which a broken premise could explain"
    elif isinstance(evidence.details, ScoreTable):
        problem = "the truth lies where draws do not"
    elif isinstance(evidence.details, DensityTest):
        problem = "the draws do not follow the posterior's density"
    counted = {test: p for test, p in evidence.p_values.items() if evidence.weight(test)}
    return [
        QuantityResult(
            kind=column.kind,
            family=column.family,
            p_value=None if np.isnan(adjusted[q]) else float(adjusted[q]),
            rejected=bool(adjusted[q] <= level),
            problem=problem if adjusted[q] <= level else None,
            tests={test: float(p[q]) for test, p in counted.items() if p[q] >= 0},
        )
        for q, column in enumerate(evidence.columns)
    ]


def _with_effects(
    results: list[QuantityResult],
    table: RankTable,
    effects: Effects,
    analysis: RankAnalysis | None,
    level: float,
) -> list[QuantityResult]:
    """Add the sizes of the errors, and the coverage that the ranks show."""
    sizes: list[dict[str, Any]] = [{} for _ in results]
    if table.errors is not None:
        by_column = zip(*(part.T.tolist() for part in table.errors.bounds(level)), strict=True)
        sizes = [
            {
                "bias": bias[0],
                "bias_bounds": tuple(bias[1:]),
                "spread": spread[0],
                "spread_bounds": tuple(spread[1:]),
                "varying_bias": varying[1],
            }
            for bias, spread, varying in by_column
        ]
    edges = chi_square.bin_edges(len(table.ranks), table.num_ranks)
    _, chi_square_p = chi_square.chi_square_test(
        np.add.reduceat(table.counts, edges[:-1], axis=1),
        chi_square.expected_counts(len(table.ranks), edges),
    )
    coverage = [dict(zip(INTERVALS, shares, strict=True)) for shares in effects.coverage.tolist()]
    return [
        dataclasses.replace(
            result,
            problem=_problem(analysis, q) if analysis and result.rejected else result.problem,
            chi_square_p_value=float(chi_square_p[q]),
            **sizes[q],
            # Central intervals of a density's ranks would be mistaken for the expected coverage.
            coverage={} if table.columns[q].built_in == "hpd" else coverage[q],
        )
        for q, result in enumerate(results)
    ]


def _problem(analysis: RankAnalysis, q: int) -> str:
    """What is wrong with the rejected quantity in column q, for its line in the table."""
    column, effects = analysis.table.columns[q], analysis.effects
    if column.built_in is None:
        faults = [
            analysis.told(dataclasses.replace(fault, quantities=(column.name,)))
            for _, fault in rules.faults_of(analysis, q)
        ]
        if not faults and column.name in (joint := rules.joint_fault(analysis)[1]).quantities:
            return f"wrong {joint.kind}"
        return (
            "; ".join(dict.fromkeys(map(wording.problem, faults)))
            or "unclear: neither a bias nor a wrong spread"
        )
    if abs(effects.bias_z[q]) < SUGGESTIVE or column.built_in not in _BY_DIRECTION:
        return "the joint posterior is off"
    return _BY_DIRECTION[column.built_in][int(effects.bias_z[q] > 0)]


def measure_coverage(
    table: RankTable | None, results: dict[str, QuantityResult], criteria: Criteria
) -> Coverage | None:
    """The coverage curve with its band and its direction, if there is a density."""
    if table is None or (place := place_of("hpd", table.columns)) is None:
        return None
    name, counts, total = table.columns[place].name, table.counts[place], len(table.ranks)
    levels = ecdf.cut_points(table.num_ranks) / table.num_ranks
    held = ecdf.counts_below(counts[None])[0] / total
    lower, upper = ecdf.simultaneous_band(total, table.num_ranks, criteria.level)
    below, above = (held < lower).any(), (held > upper).any()
    if results[name].rejected and not (below or above):
        # The test of the mean rank can reject while the curve stays in its band. The z-value of the
        # mean rank then gives the direction; a uniform variable has the variance 1 / 12.
        z = (held - levels).mean() * (12 * total) ** 0.5
        below, above = z < -3, z > 3
    # The band has the whole level to itself, so a curve can leave it by chance in a run that
    # passes. It gets a direction only if a test rejects, or a tolerance may hide a real error.
    in_doubt = criteria.tolerance is not None or any(result.rejected for result in results.values())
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


def with_coverage(
    coverage: Coverage | None,
    results: dict[str, QuantityResult],
    findings: tuple[Finding, ...],
    criteria: Criteria,
) -> tuple[dict[str, QuantityResult], tuple[Finding, ...]]:
    """Give a rejected density its direction, and make that a finding unless others say more."""
    if coverage is None or coverage.direction is None:
        return results, findings
    if not (result := results[coverage.quantity]).rejected:
        return results, findings
    kind: FaultKind = "too_wide" if coverage.direction == "conservative" else "too_narrow"
    of_coverage = Finding(kind, coverage.in_words(), (coverage.quantity,))
    problem = coverage.direction if coverage.direction != "mixed" else "wrong coverage, both ways"
    results = results | {coverage.quantity: dataclasses.replace(result, problem=problem)}
    unwanted = ("unclear", "too_wide") if criteria.judges_only_coverage else ("unclear",)
    clear = tuple(finding for finding in findings if finding.kind not in unwanted)
    if clear and criteria.accepted_overconfidence is None:
        return results, findings
    return results, (of_coverage, *clear)
