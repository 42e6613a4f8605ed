"""The verdict and the sentence that gives its reason."""

import numpy as np

from sbival.core.formatting import listed
from sbival.core.results import Finding, Tolerance
from sbival.core.types import Failure, Verdict
from sbival.diagnostics.checking import Outcome
from sbival.diagnostics.combiner import Combined, column_p_values
from sbival.diagnostics.coverage import hpd_place
from sbival.diagnostics.findings.case import looks_like_prior
from sbival.diagnostics.findings.wording import PATTERN_FINDINGS
from sbival.diagnostics.missing_fits import could_pass_with
from sbival.diagnostics.rank_table import RankTable
from sbival.diagnostics.uniformity import rank_evidence

SIMULATOR_AT_FAULT = (
    "the ranks are rejected, but a distribution's draws disagree with its density, so the fault "
    "is in the model and need not be the sampler's."
)


def decide(
    outcome: Outcome,
    combined: Combined,
    findings: tuple[Finding, ...],
    failures: dict[int, Failure],
) -> tuple[Verdict, str]:
    """The verdict is "fail" exactly when the p-value is at most the level."""
    limits = _in_words(outcome.criteria.stated_tolerance)
    if combined.p_value <= outcome.criteria.level:
        plain = f"the errors exceed {limits}" if limits else "the inference is wrong."
        return "fail", _other_cause(outcome, combined, findings, failures) or plain
    if doubt := _why_no_pass(outcome, combined, len(failures)):
        return "inconclusive", doubt
    return "pass", f"no error was found beyond {limits}" if limits else "no fault was found."


def _in_words(accepted: Tolerance | None) -> str | None:
    if accepted is None:
        return None
    parts = []
    if np.isfinite(accepted.bias):
        parts += [f"{accepted.bias:g} sd in bias", f"{accepted.spread:.0%} in spread"]
    if accepted.coverage is not None:
        parts.append(f"{accepted.coverage:g} in coverage")
    return f"the tolerance of {' and '.join(parts)}."


def _other_cause(
    outcome: Outcome,
    combined: Combined,
    findings: tuple[Finding, ...],
    failures: dict[int, Failure],
) -> str | None:
    """The reason for a rejection that a right posterior could have got too."""
    # Absurd data sets are left out by their data alone, which keeps the other ranks uniform.
    missing = sum(
        not (failure.stage == "prior" and failure.message.startswith("absurd"))
        for failure in failures.values()
    )
    if missing and could_pass_with(missing, outcome.evidence, combined, outcome.criteria):
        return (
            f"the ranks are rejected, but the missing fits alone could explain that: {missing:,} "
            "of the simulations gave no usable fit. Mend them first."
        )
    if findings and findings[0] in PATTERN_FINDINGS.values():
        return (
            "the ranks are rejected, but the draws are not independent, which could explain that."
        )
    return None


def _why_no_pass(outcome: Outcome, combined: Combined, failed: int) -> str | None:
    """The reason why a pass would mislead, if it would."""
    criteria, table = outcome.criteria, outcome.table
    if table is None or outcome.observations is None:
        return "no simulation gave a usable fit."
    if failed > criteria.max_failed * (failed + len(table.ranks)):
        return (
            f"nothing was rejected, but {failed:,} of {failed + len(table.ranks):,} "
            f"simulations gave no usable fit, more than max_failed = {criteria.max_failed:g}."
        )
    if coarse := [
        name for own in outcome.observations.rounding.values() for name in own.too_coarse
    ]:
        return (
            f"nothing was rejected, but {listed(coarse, 4)} is rounded too coarsely to show "
            "its posterior. Keep more digits, or subtract its offset."
        )
    if not table.columns:
        return "every quantity equals its draws, so there is nothing to rank."
    if criteria.accepted_overconfidence is not None and hpd_place(table.columns) is None:
        return "the tolerance is for the coverage, but there is no density that varies."
    if criteria.judges_only_coverage and looks_like_prior(table):
        return (
            "the coverage is within the tolerance, but the draws look alike for every data set, "
            "and the prior itself has the right coverage. Check again without the tolerance."
        )
    largest_share = np.concatenate(combined.shares).max()
    if not _could_reject(table, criteria.accepted, criteria.level * largest_share):
        return "there are too few simulations for any test to reject."
    return None


def _could_reject(table: RankTable, tolerance: Tolerance | None, level: float) -> bool:
    """Whether a quantity whose ranks were all 0 would be rejected at this level."""
    if len(table.ranks) > 200 and tolerance is None:
        return True
    extreme = RankTable(table.columns[:1], np.zeros_like(table.ranks[:, :1]), table.num_ranks)
    return bool(column_p_values(rank_evidence(extreme, tolerance))[0] <= level)
