"""A report's notes, and its list of what was not checked."""

from collections.abc import Iterator

import numpy as np

from sbival.core.findings import Finding
from sbival.core.formatting import listed
from sbival.core.types import Run
from sbival.diagnostics.candidates.rounding import rounding_notes
from sbival.diagnostics.premises.settling import Settled
from sbival.diagnostics.ranks import power
from sbival.diagnostics.ranks.table import RankTable
from sbival.diagnostics.scores.diagnostic import FEWEST_FOR_LOCAL
from sbival.diagnostics.scores.table import ScoreTable
from sbival.diagnostics.verdict.pipeline import Outcome
from sbival.explain.findings.case import unmoved

_TOLD_UNDER_FITS = ("missing_fits", "few_effective_draws", "divergences", "no_power")
"""The broken premises that need no note, as the summary has their figures anyway."""
_REAL_DATA = "Whether the model suits your real data; this checks the computation."


def notes(settled: Settled, findings: tuple[Finding, ...]) -> Iterator[str]:
    """What was chosen, left out or odd. Nothing that the findings say is repeated."""
    run, outcome = settled.run, settled.outcome
    for breach in settled.breaches:
        if breach not in settled.in_diagnosis and breach.kind not in _TOLD_UNDER_FITS:
            yield f"{breach.finding.text} {breach.remedy or ''}".strip()
    yield from run.notes
    # More thinning does not cure chains that fail for another reason.
    misleads = any(finding.cause not in (None, "autocorrelation") for finding in findings)
    if run.facts.thinning_needed and not misleads:
        yield f"Raise max_thinning to {run.facts.thinning_needed} or more."
    if (observed := outcome.observations) is None:
        return
    yield from observed.chains.notes
    yield from rounding_notes(observed.rounding, observed.incidents.at_edge)
    yield from (note for evidence in outcome.evidence for note in evidence.notes)
    if outcome.table is not None and outcome.table.constant:
        yield (
            "Left out, because truth and draws were equal, to rounding, in every simulation: "
            f"{listed(outcome.table.constant)}."
        )
    if count := observed.incidents.impossible_draws:
        yield (
            f"A log density was NaN at {count:,} draws, which were ranked as impossible. Does the "
            "sampler leave the parameters' support?"
        )
    if outcome.log_densities is not None and (
        count := int(np.isneginf(outcome.log_densities).sum())
    ):
        yield (
            f"The sampler's density is 0 at the truth in {count:,} of the simulations. Are they "
            "from the prior that it was made for?"
        )
    if observed.chains.hardly_move and not settled.dependence.pattern:
        yield "The draws of a fit hardly differ: a stuck chain, or a point estimate?"


def unchecked(run: Run, outcome: Outcome) -> Iterator[str]:
    """What the verdict says nothing about."""
    criteria, table, scores = outcome.criteria, outcome.table, outcome.scores
    if undrawn := run.facts.undrawn:
        yield (
            f"{listed(undrawn)}, of which the sampler returns no draws, and so the "
            "log-likelihood too."
        )
    has_density = any(
        (own.name, own.kind) == ("log_likelihood", "density") for own in outcome.quantities
    )
    if not criteria.judges_all:
        also = ", and so the log-likelihood" if run.log_likelihood and not has_density else ""
        yield f"Whatever only=, exclude= or transform= left out{also}."
    if criteria.judges_only_coverage:
        yield (
            "All but the coverage of highest-density regions, on average over the prior: a wide "
            "or uninformed posterior has that too, and so may one that is wrong for some data."
        )
        yield _REAL_DATA
        return
    if not run.facts.has_data:
        yield "How the sampler does with data: the model has none."
    elif table is not None and table.features is None:
        yield (
            "Whether the sampler uses its data: one that returns the prior would pass. Give "
            "data=, and log_likelihood= if you have it."
        )
    elif table is not None and (not has_density or criteria.accepted):
        yield _unused_information(outcome)
    if table is not None and scores is not None:
        yield from _unseen_errors(table, scores, criteria.level)
    if criteria.accepted is not None:
        yield (
            "Any error of shape or correlation that the tolerated bias and spread could also "
            "cause, and the log-likelihood and TARP, which a tolerance leaves unjudged."
        )
    yield _REAL_DATA


def _unused_information(outcome: Outcome) -> str:
    assert outcome.table is not None
    seen = "the embedding" if outcome.criteria.embedding is not None else None
    if outcome.scores and outcome.scores.coordinates:
        seen = " or ".join(
            filter(None, [seen, "the data's values, moments, correlations or spectrum"])
        )
    else:
        seen = seen or "linear summaries"
    text = f"Information that the sampler leaves unused, unless it shows in {seen}."
    if outcome.table.num_parameters and unmoved(outcome.table, 1.0).all():
        text += (
            " The draws have the same mean for every data set, which is right only if the data say "
            "nothing of it."
        )
    if outcome.criteria.accepted is not None:
        return text
    more = "" if outcome.criteria.embedding is not None else ", then embedding="
    return f"{text} The log-likelihood is the sharpest test of that{more}."


def _unseen_errors(table: RankTable, scores: ScoreTable, level: float) -> Iterator[str]:
    total, size = len(table.ranks), table.num_parameters
    if scores.coordinates is None:
        yield (
            f"Errors that depend on the data in other than a linear way: that takes "
            f"{FEWEST_FOR_LOCAL} usable simulations, whose fits differ."
        )
    else:
        least = power.least_share_caught(total, table.num_ranks, level / max(1, size))
        if least < 1:
            yield (
                f"Errors in less than about {100 * least:.2g}% of the prior's data sets, even "
                "large ones. near() validates close to your own data."
            )
    tested, pairs = scores.features.pairs.shape[1], size * (size - 1) // 2
    if size > 2:
        some = (
            f", and shapes in all but {tested:,} of the {pairs:,} pairs" if tested < pairs else ""
        )
        more = "" if size > 4 else ", unless they are plain"
        yield f"Shapes that show in no single parameter and no pair{more}{some}."
