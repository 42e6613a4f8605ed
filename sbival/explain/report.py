"""From the diagnostics' evidence to the `Report`."""

import dataclasses
from typing import Any

import numpy as np

from sbival.core import inputs
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.coverage import MeanLogDensity
from sbival.core.environment import versions
from sbival.core.records import Estimates, LocalError, Sensitivity
from sbival.core.types import LOG_RATIO_TRUTH, OUTSIDE_PRIOR, Run
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.density.diagnostic import DensityTest
from sbival.diagnostics.directions.scales import Scales
from sbival.diagnostics.premises.settling import settle
from sbival.diagnostics.ranks import power
from sbival.diagnostics.ranks.coverage import LogDensities
from sbival.diagnostics.ranks.learned import Learned
from sbival.diagnostics.ranks.values import Values
from sbival.diagnostics.scores.table import ScoreTable
from sbival.diagnostics.verdict.combiner import Combined
from sbival.diagnostics.verdict.pipeline import Outcome
from sbival.explain import notes, premises
from sbival.explain.findings import density, places
from sbival.explain.findings.analysis import beyond_edges
from sbival.explain.findings.diagnosis import (
    explain,
    measure_coverage,
    only_the_density_rejects,
    with_coverage,
)
from sbival.explain.findings.directions import field_errors
from sbival.explain.headline import headline
from sbival.explain.remedies.causes import with_remedies
from sbival.explain.remedies.error_patterns import FailedRun
from sbival.results.report import Report


@one_blas_thread()
def judge(run: Run, outcome: Outcome, *, level_share: float = 1.0) -> Report:
    """Make the report of a run, with or without its draws, from the outcome of its check.

    `level_share` is the part of the level that this last look may spend. The report holds the run
    as it was given, even if a repaired one was ranked.
    """
    settled = settle(run, outcome, level_share=level_share)
    outcome, combined, decision = settled.outcome, settled.combined, settled.decision
    criteria, table, is_wrong = outcome.criteria, outcome.table, decision.is_wrong
    draws, fit_summary = settled.sampled_draws, dict(settled.fit_summary)
    if table is not None and OUTSIDE_PRIOR not in fit_summary:
        # The prior's support is unknown, but the truths may show where it ends.
        beyond = beyond_edges(table, draws).any(2)
        fit_summary |= {OUTSIDE_PRIOR: float(beyond.mean())} if beyond.any() else {}
    quantities, findings, analysis = explain(settled, is_wrong=is_wrong)
    curve = measure_coverage(table, quantities, criteria)
    if is_wrong:
        quantities, findings = with_coverage(curve, quantities, findings, criteria)
    findings += tuple(premises.findings(settled))
    faulty_regions = analysis.scores.regions if analysis else ()
    if not is_wrong and findings and findings[0].kind == "autocorrelation":
        # Slow mixing may have a deeper cause, such as a funnel. The ranks are analysed as if the
        # run had failed, so that the remedy can name that cause.
        analysis = explain(settled, is_wrong=True).analysis
    if analysis:
        suspects = density.funnel_scales(outcome.details(DensityTest), criteria.level)
        failed = FailedRun(settled.run, analysis, draws, settled.observations, suspects)
        num_with_remedy = len(findings) if is_wrong else 1
        findings = with_remedies(findings[:num_with_remedy], failed) + findings[num_with_remedy:]
    regions = (
        places.regions_of(faulty_regions, findings, table, outcome.details(Values)) if table else ()
    )
    rejected = [name for name, result in quantities.items() if result.rejected]

    # An error that only the density shows is too slight to make any one fit stand out.
    ranked_badly = None if only_the_density_rejects(settled) else table

    estimates, learned = _estimates(table), outcome.details(Learned) or Learned()
    is_unnormalised = run.facts.sampler.density_is_normalised is False
    densities = (
        None if is_unnormalised and not criteria.log_density else outcome.details(LogDensities)
    )
    log_densities = densities.values if densities else None
    if log_densities is not None and table is not None and run.facts.from_proposal:
        # The plain density would be highest for a network that took the proposal for its prior.
        log_densities = log_densities + run.info[LOG_RATIO_TRUTH][np.sort(table.simulations)]
    reason = premises.reason(decision) if decision.causes else headline(outcome, is_wrong=is_wrong)
    return Report(
        verdict=decision.verdict,
        reason=reason,
        p_value=combined.p_value,
        level=criteria.level,
        num_simulations=run.num_simulations,
        num_draws=run.num_draws if table is None else table.num_ranks - 1,
        ranks=_ranks_by_name(outcome.tables),
        quantities=quantities,
        diagnosis=findings,
        sensitivity=_sensitivity(outcome, combined),
        z_scores={name: _z_scores(fits) for name, fits in estimates.items()},
        contraction={name: _contraction(fits) for name, fits in estimates.items()},
        estimates=estimates,
        divergence=learned.divergence,
        tolerance=criteria.stated_tolerance,
        failures=settled.failures,
        fit_summary=fit_summary,
        notes=tuple(notes.notes(settled, findings)),
        unchecked=tuple(notes.unchecked(run, outcome)),
        seed=inputs.seed_number(criteria.seed_words),
        settings=_settings(run, outcome),
        run=run,
        held_out=None if learned.held_out is None else np.sort(learned.held_out),
        set_aside=np.setdiff1d(settled.run.rejected, run.rejected),
        regions=regions,
        worst_simulations=places.worst_simulations(ranked_badly, rejected, regions),
        error_map=places.error_map(
            table, outcome.details(ScoreTable), faulty_regions, list(quantities)
        ),
        fields=field_errors(outcome.details(Scales), quantities, settled.level),
        errors_by_density=_errors_by_density(outcome, combined) if is_wrong else {},
        coverage=curve,
        log_densities=log_densities,
        mean_log_density=None if log_densities is None else MeanLogDensity.of(log_densities),
    )


def _sensitivity(outcome: Outcome, combined: Combined) -> Sensitivity:
    """The least faults that the run could catch in a parameter. All have the first one's level."""
    criteria, table = outcome.criteria, outcome.table
    if table is None or not table.columns or criteria.judges_only_coverage:
        return Sensitivity(None, None, None)
    shares = zip(outcome.evidence, combined.shares, strict=True)
    level = criteria.level * next(share[0] for piece, share in shares if piece.table is table)
    found = power.sensitivity(len(table.ranks), table.num_ranks, float(level), criteria.accepted)
    for piece, share in zip(outcome.evidence, combined.shares, strict=True):
        if isinstance(piece.details, DensityTest) and piece.columns:
            by_density = piece.details.sensitivity(criteria.level * share[0])
            found = dataclasses.replace(found, density=by_density)
    return found


def _errors_by_density(outcome: Outcome, combined: Combined) -> dict[str, LocalError]:
    level = outcome.criteria.level
    for piece, share, p in zip(outcome.evidence, combined.shares, combined.adjusted, strict=True):
        if isinstance(piece.details, DensityTest) and (p <= level).any():
            return density.errors(piece.details, level * share[0])
    return {}


def _settings(run: Run, outcome: Outcome) -> dict[str, Any]:
    """The run's settings, and those of the check under "check". A run may be checked much later."""
    criteria = outcome.criteria
    chosen = {
        "only": criteria.only_names,
        "exclude": criteria.excluded_names,
        "transform": criteria.transform is not None,
        "embedding": criteria.embedding is not None,
    }
    return dict(run.settings) | {
        "check": {
            "seed": inputs.seed_number(criteria.seed_words),
            "level": criteria.level,
            "quantities": [quantity.name for quantity in outcome.quantities],
            "learn": criteria.learn,
            "tolerance": criteria.stated_tolerance
            and dataclasses.asdict(criteria.stated_tolerance),
            "max_failed": criteria.max_failed,
            **{name: value for name, value in chosen.items() if value},
            "versions": dict(versions()),
        }
    }


def _ranks_by_name(tables: list[RankTable]) -> dict[str, np.ndarray]:
    ranks: dict[str, np.ndarray] = {}
    for table in tables:
        names = (column.name for column in table.columns)
        ranks.update(zip(names, table.ranks[table.simulation_order()].T, strict=True))
    return ranks


def _estimates(table: RankTable | None) -> dict[str, Estimates]:
    if table is None or table.moments is None:
        return {}
    order = table.simulation_order()
    by_parameter = zip(table.columns, *(part[order].T for part in table.moments[:3]), strict=False)
    return {column.name: Estimates(*parts) for column, *parts in by_parameter}


@np.errstate(all="ignore")
def _z_scores(fits: Estimates) -> np.ndarray:
    return np.where(fits.mean == fits.truth, 0, (fits.mean - fits.truth) / fits.sd)


@np.errstate(all="ignore")
def _contraction(fits: Estimates) -> np.ndarray:
    return 1 - (fits.sd / fits.truth.std(dtype=np.float64).astype(fits.sd.dtype)) ** 2
