"""From the evidence on one fit to the `FitReport`."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.core import inputs
from sbival.core.environment import versions
from sbival.core.facts import SamplerFacts
from sbival.core.findings import FaultKind, Finding
from sbival.core.formatting import listed, percent
from sbival.core.records import STATED_POWER, Sensitivity, Tolerance
from sbival.core.types import PyTree
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.density import one_fit
from sbival.diagnostics.density.one_fit import DENSITY_SHARE, Comparison, FitEvidence
from sbival.diagnostics.premises.one_fit import breaches_of_fit
from sbival.diagnostics.premises.settling import decide
from sbival.diagnostics.premises.tolerance import sizes_are_proved
from sbival.explain import premises
from sbival.explain.findings import density, wording
from sbival.explain.findings.faults import Fault
from sbival.explain.headline import proof_in_words, tolerance_in_words
from sbival.explain.remedies.one_fit import DoubtedFit, cure_for
from sbival.results.fit import FitReport, ParameterError

_MOST_IMPOSSIBLE = 0.01
"""A few draws may round to the edge of their support. A greater share has leaked out of it."""
_PLAIN, _SURE = 0.1, 3
"""A bias or a width is named if it is off by this much, and by this many standard errors. A
parameter that is rejected without either has the wrong shape."""
_CHAIN_TIME = 3
"""Draws with a longer autocorrelation time are Markov chains, whether declared or not."""


class GivenFit(NamedTuple):
    """What is known of a fit apart from its tests. `names` has one for each scalar."""

    names: list[str]
    facts: SamplerFacts
    is_mcmc: bool
    divergences: int | None
    notes: tuple[str, ...] = ()
    pareto_k: float | None = None
    corrected_draws: PyTree = None


def judge_fit(evidence: FitEvidence, given: GivenFit, criteria: Criteria) -> FitReport:
    """Join the tests and the premises in one verdict, and explain it."""
    comparison, level, accepted = evidence.comparison, criteria.level, criteria.accepted
    names = [given.names[q] for q in evidence.judged]
    by_density, share = 1.0, 1.0
    if accepted:
        p_values = comparison.p_values_beyond(accepted.bias, accepted.spread)
    else:
        by_density, share = evidence.density.p_values.min() / DENSITY_SHARE, 1 - DENSITY_SHARE
        p_values = (comparison.p_values() / share).clip(max=1)
    leaks = evidence.impossible > _MOST_IMPOSSIBLE and not accepted
    p_value = 0.0 if leaks else float(min(p_values.min(initial=1), by_density))

    is_held = np.ptp(evidence.values, axis=(0, 1)) > 1e-5 * np.abs(evidence.values).max((0, 1))
    is_held[evidence.judged] = False
    held = [name for name, flag in zip(given.names, is_held, strict=True) if flag]
    has_discrete = (evidence.values[..., is_held] % 1 == 0).all((0, 1)).any()
    breaches = list(breaches_of_fit(evidence, names, given.divergences, has_discrete=has_discrete))
    total = evidence.values[..., 0].size
    if accepted and names:
        unproved = sizes_are_proved(names, comparison.bounds(level), accepted, total)
        breaches += [dataclasses.replace(breach, counts_draws=True) for breach in unproved]
    # No doubt about a fit excuses its error, since the error's own size allows for those.
    decision = decide(breaches, rejected=p_value <= level, stands=lambda _: True)

    order = np.lexsort([-np.abs(comparison.gaps / comparison.errors).max(0), p_values.min(0)])
    findings = tuple(_findings(comparison, p_values <= level, order, names))
    if leaks:
        text = (
            f"{percent(evidence.impossible)} of the draws lie where the posterior has no density."
        )
        findings = (Finding("outside_prior", text, size=evidence.impossible), *findings)
    if not findings and decision.is_wrong:
        findings = density.findings(evidence.density, level * DENSITY_SHARE)
    findings += tuple(
        map(premises.plain_finding, decision.causes or breaches[:1] * decision.is_wrong)
    )
    is_mcmc = given.is_mcmc or comparison.ess.min(initial=total) < total / _CHAIN_TIME
    doubted = DoubtedFit(
        evidence,
        names,
        given.facts,
        is_mcmc,
        given.divergences,
        decision.is_wrong,
        given.corrected_draws is not None,
    )
    if findings and (cure := cure_for(doubted)):
        others = (finding.with_remedy(None) for finding in findings[1:])
        findings = (findings[0].with_remedy(cure[1], cure[0]), *others)

    fit, refit = doubted.samples if names else (np.zeros((0, 0)),) * 2
    return FitReport(
        verdict=decision.verdict,
        reason=premises.reason(decision)
        if decision.causes
        else _headline(decision.is_wrong, accepted),
        p_value=p_value,
        level=level,
        num_draws=total,
        num_chains=len(evidence.values),
        quantities={names[q]: _error(comparison, q, p_values[:, q].min(), level) for q in order},
        diagnosis=findings,
        sensitivity=_sensitivity(comparison, level * share, accepted),
        tolerance=accepted,
        divergences=given.divergences,
        pareto_k=given.pareto_k,
        corrected_draws=given.corrected_draws,
        draws={names[q]: fit[:, q] for q in order},
        refit={names[q]: refit[:, q] for q in order},
        notes=(*given.notes, *_notes(evidence)),
        unchecked=tuple(_unchecked(held, accepted)),
        settings={
            "seed": inputs.seed_number(criteria.seed_words),
            "level": level,
            "tolerance": accepted and dataclasses.asdict(accepted),
            "versions": dict(versions()),
        },
    )


def _headline(is_wrong: bool, accepted: Tolerance | None) -> str:
    if accepted is not None:
        exceeded = f"the errors exceed {tolerance_in_words(accepted)}."
        return exceeded if is_wrong else f"{proof_in_words(accepted)}."
    return "the fit is wrong." if is_wrong else "no error was found beyond Monte Carlo error."


def _error(comparison: Comparison, q: int, p_value: float, level: float) -> ParameterError:
    return ParameterError(
        bias=float(comparison.gaps[one_fit.MEAN, q]),
        spread=float(comparison.spread[q]),
        monte_carlo_error=float(comparison.errors[one_fit.MEAN, q]),
        p_value=float(p_value),
        rejected=bool(p_value <= level),
        r_hat=float(comparison.r_hat[q]),
        ess=float(comparison.ess[q]),
    )


def _findings(
    comparison: Comparison, rejected: np.ndarray, order: np.ndarray, names: list[str]
) -> Iterator[Finding]:
    """One finding for each kind of error among the rejected parameters, the largest first."""
    bias, spread = comparison.gaps[one_fit.MEAN], comparison.spread
    width: Float[np.ndarray, " C"] = np.log(spread.clip(1e-9))
    least_bias, least_width = (_SURE * comparison.errors[one_fit.MEAN :]).clip(_PLAIN)
    kinds: list[tuple[FaultKind, np.ndarray, np.ndarray, np.ndarray]] = [
        ("bias", bias, np.abs(bias), least_bias),
        ("too_narrow", spread, -width, least_width),
        ("too_wide", spread, width, least_width),
    ]
    order, faults = order[np.isin(order, np.nonzero(rejected)[1])], []
    for kind, sizes, amounts, least in kinds:
        shown = sorted(order[(amounts > least)[order]], key=amounts.__getitem__, reverse=True)
        if shown:
            fault = Fault(kind, "quantity", tuple(names[q] for q in shown), float(sizes[shown[0]]))
            faults.append((amounts[shown[0]], fault))
    yield from (wording.finding(fault) for _, fault in sorted(faults, key=lambda pair: -pair[0]))
    if len(order) and not faults:
        worst, z = order[0], np.abs(comparison.gaps / comparison.errors)[:, order[0]]
        tail = int(one_fit.LOW_TAIL + z[one_fit.LOW_TAIL : one_fit.MEAN].argmax())
        amount = "few" if comparison.gaps[tail, worst] < 0 else "many"
        where = f"too {amount} draws in its {'lower' if tail == one_fit.LOW_TAIL else 'upper'} tail"
        text = f"{names[worst]} has {where if z[tail] > _SURE else 'the wrong shape'}."
        yield Finding("shape", text, tuple(names[q] for q in order))


def _sensitivity(comparison: Comparison, level: float, accepted: Tolerance | None) -> Sensitivity:
    if not comparison.spread.size:
        return Sensitivity(None, None, None)
    bias, width = comparison.least_caught(level, STATED_POWER).max(1).tolist()
    allowed = accepted or Tolerance(0, 0)
    narrow, wide = (
        1 - (1 - allowed.spread) * np.exp(-width),
        (1 + allowed.spread) * np.exp(width) - 1,
    )
    return Sensitivity(allowed.bias + bias, float(narrow), float(wide))


def _notes(evidence: FitEvidence) -> Iterator[str]:
    if not evidence.has_gradient:
        yield "JAX cannot differentiate the density, so the refit took blind steps, which see less."


def _unchecked(held: list[str], accepted: Tolerance | None) -> Iterator[str]:
    if held:
        yield (
            f"{listed(held)}, which the refit leaves as they are, since they are discrete or the "
            "density does not read them. The other parameters were judged given those."
        )
    if accepted:
        yield "The correlations and the shape: a tolerance judges each parameter's mean and sd."
    yield "A mode that none of the scattered starts led to."
    yield "Whether the model suits your data; this checks the computation."
