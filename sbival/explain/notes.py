"""A report's notes, and its list of what was not checked."""

import collections
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from sbival.core.columns import take_rows
from sbival.core.findings import Finding
from sbival.core.formatting import listed
from sbival.core.padding import share_padded
from sbival.core.types import Run
from sbival.diagnostics.candidates.fits import ChainTreatment
from sbival.diagnostics.candidates.grids import NARROW_FLOATS, Grid
from sbival.diagnostics.candidates.proposals import Resampled
from sbival.diagnostics.candidates.rounding import Rounding
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.density.diagnostic import DensityTest
from sbival.diagnostics.directions.oblique import MOST_FOR_SHAPES, Directions
from sbival.diagnostics.premises.settling import Settled
from sbival.diagnostics.ranks import learned, power
from sbival.diagnostics.ranks.coverage import LogDensities
from sbival.diagnostics.ranks.effects import unmoved
from sbival.diagnostics.scores.diagnostic import FEWEST_FOR_LOCAL
from sbival.diagnostics.scores.table import ScoreTable
from sbival.diagnostics.verdict.pipeline import Outcome
from sbival.explain import premises
from sbival.explain.findings import density
from sbival.explain.findings.diagnosis import only_the_density_rejects

_TOLD_UNDER_FITS = (
    "missing_fits",
    "few_effective_draws",
    "divergences",
    "no_power",
    "unproved_tolerance",
)
"""The broken premises that need no note, since other sections of the report give their figures."""
_FEW_PARAMETERS = 4
"""Among up to this many parameters, the joint tests can still see a plainly wrong shape."""
_REAL_DATA = "Whether the model suits your real data; this checks the computation."


def notes(settled: Settled, findings: tuple[Finding, ...]) -> Iterator[str]:
    """What was chosen, left out or odd. Nothing that the findings say is repeated."""
    run, outcome = settled.run, settled.outcome
    for breach in settled.breaches:
        if breach not in premises.in_diagnosis(settled) and breach.kind not in _TOLD_UNDER_FITS:
            worded = premises.finding(breach, settled)
            yield f"{worded.text} {worded.remedy or ''}".strip()
    yield from run.notes
    yield from _padding_notes(run, list(settled.failures))
    yield from premises.repair_notes(settled)
    # Advice to thin more would mislead if the diagnosis has found another cause of the failure.
    misleads = any(finding.cause not in (None, "autocorrelation") for finding in findings)
    if run.facts.thinning_needed and not misleads:
        yield f"Raise max_thinning to {run.facts.thinning_needed} or more."
    if (observed := outcome.observations) is None:
        return
    is_users = run.density is not None and run.density.coordinates is None
    rests = is_users and settled.decision.is_wrong and only_the_density_rejects(settled)
    yield from density.notes(outcome.details(DensityTest), rests_on_users_density=rests)
    yield from thinning_notes(observed.chains)
    yield from _proposal_notes(run, observed.resampled)
    yield from _rounding_notes(observed.rounding, observed.incidents.at_edge)
    if training := outcome.details(learned.Learned):
        yield _learning_note(training)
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
    densities = outcome.details(LogDensities)
    if densities and (count := int(np.isneginf(densities.values).sum())):
        yield (
            f"The sampler's density is 0 at the truth in {count:,} of the simulations. Are they "
            "from the prior that it was made for?"
        )
    if observed.chains.hardly_move and not settled.dependence.pattern:
        yield "The draws of a fit hardly differ: a stuck chain, or a point estimate?"


def thinning_notes(chains: ChainTreatment) -> Iterator[str]:
    """How the chains were thinned, if that was left to the check."""
    if (note := chains.note) is None:
        return
    stride, layout = chains.thinning
    text = (
        f"The chains were thinned by {stride}, from {note.num_given:,} draws to {note.num_kept:,}: "
        f"their autocorrelation time is about {note.time:.1f}."
    )
    if note.has_walkers:
        kind = "interleaved" if layout.interleaved else "shuffled"
        text += f" The draws are those of {layout.num_chains} {kind} walkers."
    if stride < note.needed:
        text += f" They are too short to thin by {note.needed}, as they need. Run longer chains."
    yield text


def _proposal_notes(run: Run, resampled: Resampled | None) -> Iterator[str]:
    if resampled is None:
        return
    yield (
        f"The truths come from a proposal, so each fit's {resampled.num_given:,} draws were "
        f"resampled to {resampled.num_kept:,} by the proposal over the prior. It leaves "
        f"{resampled.retained.mean():.0%} of the posterior's variance, and the errors' sizes are "
        "scaled back to the whole."
    )
    if count := len(run.ruled_out):
        yield f"The prior or the proposal rules out {count:,} of the truths, which were left out."


def _padding_notes(run: Run, failed: list[int]) -> Iterator[str]:
    if (padding := run.facts.padding) is not None:
        how = "" if padding.listed else ", as NaN at their ends was taken for padding"
        how = f", as {padding.mask} shows" if padding.mask else how
        longest = max(padding.longest.values())
        yield f"The data sets vary in size{how}. They have up to {longest:,} trials."
    elif failed and any(map(share_padded, jax.tree.leaves(take_rows(run.data, failed)))):
        yield (
            "Some data sets end in NaN, and were taken to have broken off. If that is padding, "
            "give the data sets to from_simulations or check as a list."
        )


def _rounding_notes(rounding: Rounding, at_edge: dict[str, int]) -> Iterator[str]:
    """Say what was rounded. `at_edge` counts, by name, the fits with ties at the support's edge."""
    by_precision = collections.defaultdict(list)
    for leaf, plan in rounding.items():
        precisions = {name: _precision(target) for name, target in plan.rounded.items()}
        if len(precisions) == plan.size and len(distinct := set(precisions.values())) == 1:
            precisions = {leaf: distinct.pop()}
        for name, precision in precisions.items():
            by_precision[precision].append(name)
    for precision, names in by_precision.items():
        yield (
            f"The truth and the draws of {listed(names)} differ in precision, and both were "
            f"rounded to {precision}."
        )
    if clipped := [name for name, count in at_edge.items() if count]:
        yield (
            f"In {max(at_edge.values()):,} of the simulations, values of {listed(clipped)} lie "
            "closer to the edge of their support than their precision can tell, and were ranked "
            "as ties. To see faults there, use float64 or a prior that keeps off the edge."
        )


def _precision(target: np.dtype | Grid) -> str:
    """A float type, or the grid of one column, in words."""
    if not isinstance(target, Grid):
        return target.name
    base, digits, step, _ = (float(part[0]) for part in target)
    if digits == np.inf:
        return "whole numbers" if step == 1 else f"steps of {step:.3g}"
    if base == 10:
        return f"{digits:.0f} significant digits"
    return next(i.dtype.name for i in map(jnp.finfo, NARROW_FLOATS) if i.nmant + 1 == digits)


def _learning_note(training: learned.Learned) -> str:
    bound, held_out = training
    if bound is None or held_out is None:
        return f"Nothing was learned: that takes {learned.FEWEST_SIMULATIONS} usable simulations."
    return (
        f"On {len(held_out):,} held-out simulations, the learned quantity puts the KL divergence "
        f"from the true posterior at no less than {bound.estimate:.3f} "
        f"± {bound.standard_error:.3f} nats."
    )


def unchecked(run: Run, outcome: Outcome) -> Iterator[str]:
    """What the verdict says nothing about."""
    criteria, table, scores = outcome.criteria, outcome.table, outcome.details(ScoreTable)
    if undrawn := run.facts.undrawn:
        yield (
            f"{listed(undrawn)}, of which the sampler returns no draws, and so the "
            "log-likelihood too."
        )
    densities = [quantity.name for quantity in outcome.quantities if quantity.kind == "density"]
    has_likelihood = "log_likelihood" in densities
    if not criteria.judges_all:
        also = ", and so the log-likelihood" if run.log_likelihood and not has_likelihood else ""
        yield f"Whatever only=, exclude= or transform= left out{also}."
    if run.facts.from_proposal:
        yield "The posterior at parameters, and for data, that the proposal seldom gives."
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
    elif table is not None and (not has_likelihood or criteria.accepted):
        yield _unused_information(outcome)
    if table is not None and scores is not None:
        yield from _unseen_errors(table, scores, criteria.level, bool(outcome.details(Directions)))
    if criteria.accepted is not None:
        yield (
            "The bias in single data sets, which has only a lower bound: a posterior that loses "
            "information, and is wider for it, can be calibrated."
        )
        yield (
            "An error of shape or correlation that upsets the ranks no more than a tolerated bias "
            "would, and the log-likelihood and TARP, which a tolerance leaves unjudged."
        )
    yield _REAL_DATA


def _unused_information(outcome: Outcome) -> str:
    assert outcome.table is not None
    seen = ["the embedding"] if outcome.criteria.embedding is not None else []
    if (scores := outcome.details(ScoreTable)) and scores.binned:
        seen.append("the data's values, moments, correlations or spectrum")
    where = " or ".join(seen) or "linear summaries"
    text = f"Information that the sampler leaves unused, unless it shows in {where}."
    if outcome.table.num_parameters and unmoved(outcome.table, 1.0).all():
        text += (
            " The draws have the same mean for every data set, which is right only if the data say "
            "nothing of it."
        )
    if outcome.criteria.accepted is not None:
        return text
    more = "" if outcome.criteria.embedding is not None else ", then embedding="
    return f"{text} The log-likelihood is the sharpest test of that{more}."


def _unseen_errors(
    table: RankTable, scores: ScoreTable, level: float, has_directions: bool
) -> Iterator[str]:
    total, size = len(table.ranks), table.num_parameters
    if scores.binned is None:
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
    if size > MOST_FOR_SHAPES or (size > 2 and not has_directions):
        but = f", and shapes in all but {tested:,} of the {pairs:,} pairs" if tested < pairs else ""
        more = "" if size > _FEW_PARAMETERS else ", unless they are plain"
        yield f"Shapes that show in no single parameter and no pair{more}{but}."
