"""From a run and observed data to one answer."""

from collections.abc import Iterator

import numpy as np

from sbival.core import inputs
from sbival.core.columns import finite_rows, take_rows
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.environment import versions
from sbival.core.types import PyTree, Run, Verdict
from sbival.diagnostics.candidates import fits
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.observed.local import judge_neighbourhoods
from sbival.diagnostics.observed.predictive import Replicate, rank_among_replicates
from sbival.diagnostics.observed.space import make_space
from sbival.diagnostics.observed.typicality import rank_observed
from sbival.diagnostics.premises.settling import settle
from sbival.diagnostics.ranks import power
from sbival.diagnostics.verdict import pipeline
from sbival.explain.observed import parts
from sbival.results.observed import Local, ObservedReport, Typicality

_TYPICALITY_SHARE = 0.5
_PREDICTIVE_SHARE = 0.1
"""Parts of the level. The local test gets the rest."""
_FEWEST_SIMULATIONS = 20
_FAR = 0.6
_REASONS = {
    "fail": (
        "the simulator does not make data like these.",
        "the posterior is wrong near these data.",
        "the posterior's predictions do not look like these data.",
    ),
    "inconclusive": (
        "these data lie beyond all simulations, which are too few to reject them.",
        "nothing was rejected, but the run cannot tell if the posterior is right near these data.",
        "nothing was rejected, but the posterior's predictions are in doubt.",
    ),
}


def judge_observed(
    run: Run,
    observed: PyTree,
    replicate: Replicate | None,
    criteria: Criteria,
    embedding: object,
    *,
    independent: bool,
) -> ObservedReport:
    """`observed` has leaves [M, ...], like the run's data."""
    simulations = np.flatnonzero(finite_rows(run.data, run.num_simulations))
    if len(simulations) < _FEWEST_SIMULATIONS:
        raise ValueError(
            f"The run has {len(simulations)} simulations with finite data, and at least "
            f"{_FEWEST_SIMULATIONS} are needed. Run about 1,000."
        )
    settled = settle(run, pipeline.check_whole(run, criteria), thin_always=True)
    outcome, num_finite = settled.outcome, len(simulations)
    # Data sets that share a truth are no independent sample for typicality either.
    repeated = np.setdiff1d(settled.run.rejected, run.rejected)
    repeated = np.setdiff1d(repeated, fits.short_fits(settled.run, settled.run.num_draws))
    if num_finite - len(repeated) >= _FEWEST_SIMULATIONS:
        simulations = np.setdiff1d(simulations, repeated)
    level, random = criteria.level, np.random.default_rng([*criteria.seed_words, 0, 5])
    for_predictive = _PREDICTIVE_SHARE if replicate else 0.0
    shares = [_TYPICALITY_SHARE, 1 - _TYPICALITY_SHARE - for_predictive, for_predictive]

    space = make_space(take_rows(run.data, simulations), observed, embedding)
    total = len(space.values) - len(simulations)
    levels = [level * share for share in shares]
    with one_blas_thread():
        among_simulated = rank_observed(space, random, independent=independent)
        typicality = parts.typicality_part(among_simulated, len(simulations), levels[0])
        tested = judge_neighbourhoods(space, simulations, settled, levels[1] / total, random)
    local, predictive = parts.local_part(tested, levels[1]), None
    if replicate is not None:
        ranked = rank_among_replicates(observed, replicate, embedding, levels[2] / total, random)
        predictive = parts.predictive_part(ranked, levels[2])

    found: list[Typicality | Local] = [typicality, local, *filter(None, [predictive])]
    verdict, reason = _decide([part.verdict for part in found], total)
    worst = tested[local.data_set]
    causes = worst.causes if local.verdict == verdict == "inconclusive" else ()
    reason = worst.doubt if causes and worst.doubt else reason
    p_value = min(1.0, *(part.p_value / own for part, own in zip(found, shares, strict=False)))
    return ObservedReport(
        verdict=verdict,
        reason=reason,
        p_value=min(p_value, level) if verdict == "fail" else p_value,
        level=level,
        num_observed=total,
        num_simulations=run.num_simulations,
        typicality=typicality,
        local=local,
        predictive=predictive,
        remedies=tuple(own.remedy for own in causes if own.remedy)
        or tuple(_remedies(run, typicality, local, predictive)),
        notes=(
            *settled.run.notes[len(run.notes) :],
            *_notes(run, num_finite, len(repeated), outcome),
        ),
        unchecked=tuple(_unchecked(local, predictive, outcome, levels[1] / total, independent)),
        settings={
            "seed": inputs.seed_number(criteria.seed_words),
            "level": level,
            "embedding": embedding is not None,
            "independent": independent,
            "sampler": run.settings.get("sampler", {}),
            "versions": dict(versions()),
        },
    )


def _decide(verdicts: list[Verdict], total: int) -> tuple[Verdict, str]:
    worse: tuple[Verdict, ...] = ("fail", "inconclusive")
    for verdict in worse:
        if verdict in verdicts:
            reason = _REASONS[verdict][verdicts.index(verdict)]
            one_is_enough = total > 1 and (verdict, verdicts.index(verdict)) != ("fail", 0)
            return verdict, reason.replace("these", "some of these") if one_is_enough else reason
    return "pass", "no reason was found to distrust the posterior for these data."


def _remedies(
    run: Run, typicality: Typicality, local: Local, predictive: Typicality | None
) -> Iterator[str]:
    is_network = run.facts.sampler.is_network
    if typicality.verdict != "pass":
        yield (
            "Check that the observed data have the units and the preprocessing of the simulated. "
            "If they do, widen the prior, or add to the simulator what it lacks"
            + (", and train again: a network is arbitrary on such data." if is_network else ".")
        )
    if local.verdict == "fail":
        cure = "Train the network for longer, or on more simulations like these data. "
        yield f"{cure if is_network else ''}sbival.check(run) shows the fault over all data."
    elif local.verdict == "inconclusive" and typicality.verdict != "fail":
        yield "Run more simulations, mend any failed fits, or validate with Simulator.near."
    if predictive and predictive.verdict == "fail" and typicality.verdict == "pass":
        yield (
            "Check that the draws are the posterior of these data. If they are, either they are "
            "wrong here, or no parameters make the simulator give such data."
        )


def _notes(run: Run, count: int, repeated: int, outcome: pipeline.Outcome) -> Iterator[str]:
    if lost := run.num_simulations - count:
        yield f"{lost:,} of the simulations have NaN or infinity in their data, and were left out."
    if unfitted := count - repeated - (len(outcome.table.ranks) if outcome.table else 0):
        yield f"{unfitted:,} of the simulations have no usable fit, and serve only for typicality."
    if outcome.observations:
        yield from outcome.observations.chains.notes


def _unchecked(
    local: Local,
    predictive: Typicality | None,
    outcome: pipeline.Outcome,
    level: float,
    independent: bool,
) -> Iterator[str]:
    if len(local.p_values) > 1 and not independent:
        yield (
            "A small shift that all the data sets have, as shared parameters would give. If each "
            "has parameters of its own from the prior, give independent=True."
        )
    if predictive is None:
        yield "Whether its predictions look like the data. Give draws= and simulator=."
    if local.ranks is not None and outcome.table is not None:
        own = level / 4 / outcome.table.num_parameters
        bias = power.sensitivity(len(local.simulations), outcome.table.num_ranks, own, None).bias
        small = f"A bias of under about {bias:.2g} posterior sd" if bias else "Most errors"
        yield f"{small} near these data, and any error that their neighbours do not share."
    if local.ranks is not None and local.distance > _FAR:
        yield (
            "Errors in a small region: in so many dimensions even the nearest simulations are far. "
            "An embedding= of a few summaries brings them closer."
        )
    yield "A misfit of the simulator that shows in no summary of the data."
