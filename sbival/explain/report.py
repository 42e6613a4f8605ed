"""From the diagnostics' evidence to the `Report`."""

import dataclasses
from typing import Any

import numpy as np

from sbival.core import inputs
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.coverage import MeanLogDensity
from sbival.core.environment import versions
from sbival.core.records import Estimates, Sensitivity
from sbival.core.types import OUTSIDE_PRIOR, Run
from sbival.diagnostics import coverage
from sbival.diagnostics.candidates.dependence import Draws
from sbival.diagnostics.premises.settling import settle
from sbival.diagnostics.ranks import power
from sbival.diagnostics.ranks.table import RankTable
from sbival.diagnostics.verdict.combiner import Combined
from sbival.diagnostics.verdict.pipeline import Outcome
from sbival.explain import notes
from sbival.explain.findings import places
from sbival.explain.findings.case import beyond_edges
from sbival.explain.findings.diagnosis import explain
from sbival.explain.headline import headline
from sbival.explain.remedies.causes import with_remedies
from sbival.explain.remedies.clues import Scene
from sbival.results.report import Report


@one_blas_thread()
def judge(run: Run, outcome: Outcome, *, level_share: float = 1.0) -> Report:
    """Make the report of a run, with or without its draws, from the outcome of its check.

    `level_share` is the part of the level that this last look may spend. The report holds the run
    as it was given, even if a repaired one was ranked.
    """
    settled = settle(run, outcome, level_share=level_share)
    outcome, combined, decision = settled.outcome, settled.combined, settled.decision
    criteria, evidence, table = outcome.criteria, outcome.evidence, outcome.table
    draws, fit_summary, is_wrong = settled.sampled_draws, settled.fit_summary, decision.is_wrong
    if table is not None and OUTSIDE_PRIOR not in fit_summary:
        fit_summary |= _beyond_edges(table, draws)
    quantities, findings, case = explain(
        evidence, combined, criteria, draws, settled.dependence, is_wrong=is_wrong
    )
    curve = coverage.measure(table, quantities, criteria)
    if is_wrong:
        quantities, findings = coverage.explained(curve, quantities, findings, criteria)
    findings += settled.findings
    found = case.scores.regions if case else ()
    if not is_wrong and findings and findings[0].kind == "autocorrelation":
        # Chains that mix badly for another cause, such as a funnel, need that one's remedy.
        case = explain(evidence, combined, criteria, draws, settled.dependence, is_wrong=True).case
    if case and table and (observed := outcome.observations):
        in_float32 = any(own.precision == np.float32 for own in observed.rounding.values())
        scene = Scene(settled.run, case, draws, fit_summary, observed.log_likelihoods, in_float32)
        cured = len(findings) if is_wrong else 1
        findings = with_remedies(findings[:cured], scene) + findings[cured:]
    regions = places.regions_of(found, findings, table) if table else ()
    rejected = [name for name, result in quantities.items() if result.rejected]

    tables, estimates = [own.table for own in evidence if own.table], _estimates(table)
    is_potential = run.facts.sampler.density_is_normalised is False
    log_densities = None if is_potential and not criteria.log_density else outcome.log_densities
    return Report(
        verdict=decision.verdict,
        reason=decision.reason or headline(outcome, is_wrong=is_wrong),
        p_value=combined.p_value,
        level=criteria.level,
        num_simulations=run.num_simulations,
        num_draws=run.num_draws if table is None else table.num_ranks - 1,
        ranks={name: ranks for own in tables for name, ranks in _ranks_by_name(own).items()},
        quantities=quantities,
        diagnosis=findings,
        sensitivity=_sensitivity(outcome, combined),
        z_scores={name: _z_scores(own) for name, own in estimates.items()},
        contraction={name: _contraction(own) for name, own in estimates.items()},
        estimates=estimates,
        divergence=next((own.divergence for own in evidence if own.divergence), None),
        tolerance=criteria.stated_tolerance,
        failures=settled.failures,
        fit_summary=fit_summary,
        notes=tuple(notes.notes(settled, findings)),
        unchecked=tuple(notes.unchecked(run, outcome)),
        settings=_settings(run, outcome),
        run=run,
        held_out=next(
            (np.sort(own.simulations) for own in tables if len(own.ranks) < len(tables[0].ranks)),
            None,
        ),
        set_aside=np.setdiff1d(settled.run.rejected, run.rejected),
        regions=regions,
        worst_simulations=places.worst_simulations(table, rejected, regions),
        error_map=places.error_map(table, outcome.scores, found, list(quantities)),
        coverage=curve,
        log_densities=log_densities,
        mean_log_density=None if log_densities is None else MeanLogDensity.of(log_densities),
    )


def _beyond_edges(table: RankTable, draws: Draws) -> dict[str, float]:
    """If the prior's support is unknown, the truths may show its edges."""
    beyond = beyond_edges(table, draws).any(2)
    return {OUTSIDE_PRIOR: float(beyond.mean())} if beyond.any() else {}


def _sensitivity(outcome: Outcome, combined: Combined) -> Sensitivity:
    """What the run could catch in the first parameter, and so in any other."""
    criteria, table = outcome.criteria, outcome.table
    if table is None or not table.columns or criteria.judges_only_coverage:
        return Sensitivity(None, None, None)
    own_level = float(criteria.level * combined.shares[0][0])
    return power.sensitivity(len(table.ranks), table.num_ranks, own_level, criteria.accepted)


def _settings(run: Run, outcome: Outcome) -> dict[str, Any]:
    """The run's settings, with the check's apart, as a stored run may be older than its check."""
    criteria = outcome.criteria
    of_run = {
        key: own
        for key, own in run.settings.items()
        if key not in ("unchecked", "structure", "coordinates", "truth_checksum")
    }
    chosen = {
        "only": criteria.only_names,
        "exclude": criteria.excluded_names,
        "transform": criteria.transform is not None,
        "embedding": criteria.embedding is not None,
    }
    return of_run | {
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


def _ranks_by_name(table: RankTable) -> dict[str, np.ndarray]:
    ranks = table.ranks[table.simulation_order()]
    return {column.name: ranks[:, q] for q, column in enumerate(table.columns)}


def _estimates(table: RankTable | None) -> dict[str, Estimates]:
    if table is None or table.moments is None:
        return {}
    order = table.simulation_order()
    by_parameter = zip(table.columns, *(part[order].T for part in table.moments[:3]), strict=False)
    return {column.name: Estimates(*parts) for column, *parts in by_parameter}


@np.errstate(all="ignore")
def _z_scores(own: Estimates) -> np.ndarray:
    return np.where(own.mean == own.truth, 0, (own.mean - own.truth) / own.sd)


@np.errstate(all="ignore")
def _contraction(own: Estimates) -> np.ndarray:
    return 1 - (own.sd / own.truth.std(dtype=np.float64).astype(own.sd.dtype)) ** 2
