"""From a run and observed data to one answer, and to the verdict and words of its three tests."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping

import numpy as np
from jaxtyping import Bool, Float

from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.environment import versions
from sbival.core.findings import Finding
from sbival.core.formatting import listed
from sbival.core.records import Cloud, LocalError, OddSummary, Tolerance
from sbival.core.types import PyTree, Run, Verdict
from sbival.diagnostics.candidates import fits
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.observed.fresh import Around, Fresh, Judged, judge_fresh
from sbival.diagnostics.observed.given_draws import compare_with_fits
from sbival.diagnostics.observed.local import FEWEST_FITS, Doubt, Tested, judge_neighbourhoods
from sbival.diagnostics.observed.space import make_space, sound_rows
from sbival.diagnostics.observed.typicality import (
    Predicted,
    Ranked,
    Replicate,
    rank_among_replicates,
    rank_observed,
)
from sbival.diagnostics.premises.settling import Decision, settle
from sbival.diagnostics.ranks import power
from sbival.diagnostics.ranks.effects import measure_effects
from sbival.diagnostics.ranks.values import Values
from sbival.diagnostics.verdict import pipeline
from sbival.explain import premises
from sbival.explain.findings import wording
from sbival.explain.findings.discrete import with_chance
from sbival.explain.findings.faults import Fault, spread_kind
from sbival.explain.headline import proof_in_words
from sbival.explain.notes import thinning_notes
from sbival.explain.observed import given_draws
from sbival.results.observed import Local, LocalRanks, ObservedReport, Typicality
from sbival.stats.z_values import SUGGESTIVE

_TYPICALITY_SHARE, _PREDICTIVE_SHARE = 0.5, 0.1
"""The shares of the level that these two tests spend. The local test gets what is left."""
_FEWEST_SIMULATIONS = 20
"""Among fewer simulations, even the most unusual data would have a p-value of 0.05 or more."""
_FAR = 0.6
"""Neighbours beyond this share of the usual distance between data sets are hardly local."""
_REASONS = {
    "fail": (
        "the simulator does not make data like {these}.",
        "the posterior is wrong near {these} data.",
        "the posterior's predictions do not look like {these} data.",
    ),
    "inconclusive": (
        "{these} data lie beyond all simulations, which are too few to reject them.",
        "nothing was rejected, but the run cannot tell if the posterior is right near {these} "
        "data.",
        "nothing was rejected, but the posterior's predictions are in doubt.",
    ),
}
"""For each verdict, the reason if typicality, the local test or the predictions decide it."""
_MOST_LOST = 0.1
"""If a larger share of the predictions fails, those that remain may be a biased sample."""
_DOUBTS = {
    "few_fits": f"the run has {{}} usable fits, and a local test needs {FEWEST_FITS}.",
    "nothing_varies": "the draws or the data never vary.",
    "lonely": "no simulation is near enough to tell.",
    "unfitted": "{:.0%} of the nearest simulations have no usable fit.",
    "fault_nearby": "the nearest simulations show a fault, but lie too far off to place it.",
}


def judge_observed(
    run: Run,
    observed: PyTree,
    draws: PyTree,
    replicate: Replicate | None,
    criteria: Criteria,
    embedding: object,
    *,
    independent: bool,
    make_fresh: Callable[[int], Fresh] | None = None,
) -> ObservedReport:
    """Run the tests and combine them. `observed` has leaves [M, ...], and `draws` [M, S, ...].

    `make_fresh` makes simulations around a data set, which the local test then judges.
    """
    run = dataclasses.replace(run, density=None)  # A test over all data says nothing about these.
    simulations = sound_rows(run.data, padding := run.facts.padding)
    if len(simulations) < _FEWEST_SIMULATIONS:
        raise ValueError(
            f"The run has {len(simulations)} simulations with finite data, and at least "
            f"{_FEWEST_SIMULATIONS} are needed. Run about 1,000."
        )
    accepted, criteria = criteria.accepted, dataclasses.replace(criteria, tolerance=None)
    settled = settle(run, pipeline.check_whole(run, criteria), thin_always=True)
    outcome, num_finite = settled.outcome, len(simulations)
    # Typicality needs independent data sets, so it too leaves out those that repeat a truth. Those
    # that were set aside only for a short fit have sound data, and stay.
    repeated = np.setdiff1d(settled.run.rejected, run.rejected)
    repeated = np.setdiff1d(repeated, fits.short_fits(settled.run, settled.run.num_draws))
    if num_finite - len(repeated) >= _FEWEST_SIMULATIONS:
        simulations = np.setdiff1d(simulations, repeated)
    level, random = criteria.level, np.random.default_rng([*criteria.seed_words, 0, 5])
    for_predictive = _PREDICTIVE_SHARE if replicate else 0.0
    shares = [_TYPICALITY_SHARE, 1 - _TYPICALITY_SHARE - for_predictive, for_predictive]

    simulated = take_rows(run.data, simulations)
    space = make_space(simulated, observed, embedding, padding)
    total = len(space.values) - len(simulations)
    levels = [level * share for share in shares]
    with one_blas_thread():
        among_simulated = rank_observed(space, random, independent=independent)
        typicality = _typicality_part(among_simulated, len(simulations), levels[0])
        tested = judge_neighbourhoods(
            space, simulations, settled, levels[1] / total, accepted, random
        )
        given = None
        if draws is not None:
            inside = _is_inside(among_simulated, tested, levels[0])
            fitted = outcome.table.simulations if outcome.table else simulations[:0]
            own = np.random.default_rng([*criteria.seed_words, 0, 7])  # It moves no p-value.
            found = compare_with_fits(draws, settled.run, fitted, space, simulations, inside, own)
            given = given_draws.part(found)
    judged = [Judged(own, settled) for own in tested]
    if make_fresh is not None:
        for k in range(total):
            around = Around(simulated, take_rows(observed, [k]), embedding)
            judged[k] = judge_fresh(make_fresh(k), around, criteria, levels[1] / total, accepted)
    local, predictive = _local_part(judged, levels[1], accepted), None
    worst = judged[local.data_set]
    if replicate is not None:
        ranked = rank_among_replicates(
            observed, replicate, embedding, padding, levels[2] / total, random
        )
        predictive = _predictive_part(ranked, levels[2])

    parts: list[Typicality | Local] = [typicality, local, *filter(None, [predictive])]
    verdict, reason = _decide([part.verdict for part in parts], total)
    if accepted and verdict == "pass":
        reason = f"near these data, {proof_in_words(accepted)}."
    doubt, remedies = worst.tested.doubt, []
    if isinstance(doubt, Decision) and local.verdict == verdict == "inconclusive":
        reason = premises.reason(doubt)
        remedies = [premises.finding(breach, worst.settled).remedy for breach in doubt.causes]
    if not any(remedies):
        remedies = list(_remedies(run, typicality, local, predictive))
    if given and given.mismatch:
        remedies.insert(0, given_draws.remedy(given.mismatch))
        if verdict != "fail":
            verdict = "inconclusive"
            reason = given_draws.reason(given.mismatch, given.doubted, total)
    unchecked = (
        *(given_draws.unchecked(given, total, run) if given or not make_fresh else ()),
        *_unchecked(local, predictive, worst.settled.outcome, levels[1] / total, independent),
    )
    p_value = min(1.0, *(part.p_value / share for part, share in zip(parts, shares, strict=False)))
    return ObservedReport(
        verdict=verdict,
        reason=reason,
        p_value=min(p_value, level) if verdict == "fail" else p_value,
        level=level,
        num_observed=total,
        num_simulations=run.num_simulations,
        num_fresh=local.fresh.num_simulations if local.fresh else 0,
        typicality=typicality,
        local=local,
        predictive=predictive,
        draws=given,
        tolerance=accepted,
        remedies=tuple(filter(None, remedies)),
        notes=(*premises.repair_notes(settled), *_notes(run, num_finite, len(repeated), outcome)),
        unchecked=unchecked,
        settings={
            "seed": inputs.seed_number(criteria.seed_words),
            "level": level,
            "embedding": embedding is not None,
            "independent": independent,
            "sampler": run.settings.get("sampler", {}),
            "versions": dict(versions()),
        },
    )


def _is_inside(ranked: Ranked, tested: list[Tested], level: float) -> Bool[np.ndarray, " M"]:
    """The data sets that have fitted simulations around them. Any other bars a pass by itself."""
    inside = ranked.p_values > level / len(tested)
    inside[ranked.beyond] = False
    doubts = (result.doubt for result in tested)
    return inside & [not isinstance(own, Doubt) or own.kind == "fault_nearby" for own in doubts]


def _decide(verdicts: list[Verdict], total: int) -> tuple[Verdict, str]:
    """The worst of the parts' verdicts, with the reason of the first part that has it."""
    worse: tuple[Verdict, ...] = ("fail", "inconclusive")
    for verdict in worse:
        if verdict in verdicts:
            reason = _REASONS[verdict][verdicts.index(verdict)]
            one_is_enough = total > 1 and (verdict, verdicts.index(verdict)) != ("fail", 0)
            return verdict, reason.format(these="some of these" if one_is_enough else "these")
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
        more = "sbival.check(run) shows the fault over all data."
        if local.fresh is not None:
            more = "sbival.check(answer.local.fresh) shows the fault in all the fresh simulations."
        yield f"{cure if is_network else ''}{more}"
    elif local.verdict == "inconclusive" and typicality.verdict != "fail":
        more = "raise num_simulations" if local.fresh else "give sampler= and simulator="
        yield f"Mend any failed fits. For more simulations near these data, {more}."
    if predictive and predictive.verdict == "fail" and typicality.verdict == "pass":
        yield (
            "Check that the draws are the posterior of these data. If they are, either they are "
            "wrong here, or no parameters make the simulator give such data."
        )


def _notes(run: Run, num_finite: int, repeated: int, outcome: pipeline.Outcome) -> Iterator[str]:
    if lost := run.num_simulations - num_finite:
        yield f"{lost:,} of the simulations have NaN or infinity in their data, and were left out."
    if unfitted := num_finite - repeated - (len(outcome.table.ranks) if outcome.table else 0):
        yield f"{unfitted:,} of the simulations have no usable fit, and serve only for typicality."
    if run.facts.from_proposal:
        yield "The run is from a proposal, so it tells whether the data are typical of that alone."
    if outcome.observations:
        yield from thinning_notes(outcome.observations.chains)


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
        yield "Whether its predictions look like the data. That takes both draws= and simulator=."
    if local.ranks is not None and outcome.table is not None:
        per_test = level / 4 / outcome.table.num_parameters
        bias = power.sensitivity(
            len(local.simulations), outcome.table.num_ranks, per_test, None
        ).bias
        small = f"A bias of under about {bias:.2g} posterior sd" if bias else "Most errors"
        yield f"{small} near these data, and any error that their neighbours do not share."
    if local.fresh is not None:
        yield (
            "Error that no summary of the data predicts. The estimates are what the fresh "
            "simulations share, so the error at these very data may be larger."
        )
    if local.ranks is not None and local.distance > _FAR:
        yield (
            "Errors in a small region: in so many dimensions even the nearest simulations are far. "
            "An embedding= of a few summaries brings them closer."
        )
    yield "A misfit of the simulator that shows in no summary of the data."


def _verdict(p_value: float, level: float, in_doubt: bool) -> Verdict:
    return "fail" if p_value <= level else "inconclusive" if in_doubt else "pass"


def _subject(data_set: int, total: int) -> str:
    return "these data" if total == 1 else f"data set {data_set}"


def _odd_summaries(outliers: tuple[OddSummary, ...]) -> tuple[OddSummary, ...]:
    return tuple(OddSummary(wording.label(outlier.name), *outlier[1:]) for outlier in outliers)


def _cloud(scatter: Cloud | None) -> Cloud | None:
    return (
        None if scatter is None else Cloud(tuple(map(wording.label, scatter.names)), *scatter[1:])
    )


def _what_is_off(outliers: tuple[OddSummary, ...], others: str) -> str:
    if not outliers:
        return "No single summary is off, but their combination is."
    sentences = []
    for coordinate, _, value, low, high in outliers:
        name = wording.label(coordinate)
        name = wording.capitalised(name) if coordinate.statistic else name
        # If the values are large beside the gap, more digits are needed to show that they differ.
        gap = max(low - value, value - high, 1e-300)
        digits = min(15, 3 + max(0, int(math.log10(max(abs(value), gap) / gap))))
        usual = f"99% of the {others} have {low:.{digits}g} to {high:.{digits}g}"
        sentences.append(f"{name} is {value:.{digits}g}, where {usual}.")
    return " ".join(sentences)


def _share_ahead(p_value: float, count: int, others: str) -> str:
    ahead = round(p_value * (count + 1)) - 1
    if ahead == 0:
        return f"None of {count:,} {others} is"
    return f"{ahead:,} of {count:,} {others} {'is' if ahead == 1 else 'are'}"


def _typicality_part(ranked: Ranked, count: int, level: float) -> Typicality:
    """Give the verdict at `level`, and the words, for data ranked among `count` simulations."""
    verdict, total = _verdict(ranked.p_value, level, len(ranked.beyond) > 0), len(ranked.p_values)
    worst = ranked.summaries[0].data_set if ranked.summaries else int(ranked.p_values.argmin())
    share = _share_ahead(ranked.p_values[worst], count, "simulations")
    text = f"{share} as unusual as {_subject(worst, total)}{', the most unusual' * (total > 1)}."
    # True if no data set is unusual by itself, so that only the sample as a whole can be off.
    is_together = total > 1 and ranked.p_values.min() > max(level, 2 / count)
    summaries = () if verdict == "pass" or is_together else ranked.summaries
    if verdict == "fail" and is_together:
        text = (
            f"Each data set alone could come from the simulator, but the {total:,} together lie "
            "too far to one side, or too far out, to be a sample from it. That is no fault if they "
            "share their parameters: leave out independent=True then."
        )
    elif verdict != "pass":
        if len(ranked.beyond) > 1:
            text = f"No simulation is as unusual as data sets {listed(ranked.beyond)}."
            text += f" For data set {worst}:"
        text += f" {_what_is_off(summaries, 'simulations')}"
    if verdict == "inconclusive":
        needed = math.ceil(total / len(ranked.beyond) / level)
        text += f" To reject at this level takes {needed:,} simulations."
    return Typicality(
        verdict=verdict,
        p_value=ranked.p_value,
        p_values=ranked.p_values,
        text=text,
        summaries=_odd_summaries(summaries),
        cloud=_cloud(ranked.cloud),
    )


def _over_data_sets(
    p_values: Float[np.ndarray, " M"], doubted: list[int], level: float
) -> tuple[float, Verdict, int]:
    """Bonferroni's p-value over the data sets, the verdict, and the data set to describe."""
    p_value = min(1.0, len(p_values) * float(p_values.min()))
    verdict = _verdict(p_value, level, bool(doubted))
    return p_value, verdict, doubted[0] if verdict == "inconclusive" else int(p_values.argmin())


def _predictive_part(results: list[Predicted], level: float) -> Typicality:
    """Combine the data sets' predictive checks into one verdict at `level`, and word it."""
    p_values = np.array([result.ranked.p_value if result.ranked else 1.0 for result in results])
    lossy = [result.usable < (1 - _MOST_LOST) * result.total for result in results]
    doubted = [k for k, result in enumerate(results) if lossy[k] or _is_beyond(result)]
    p_value, verdict, worst = _over_data_sets(p_values, doubted, level)
    total = len(results)
    (ranked, usable, made), sentences = results[worst], []
    summaries = tuple(own._replace(data_set=worst) for own in ranked.summaries) if ranked else ()
    if ranked:
        share = _share_ahead(ranked.p_value, usable, "predictions")
        sentences.append(f"{share} as unusual as {_subject(worst, total)}.")
    if verdict == "fail" or _is_beyond(results[worst]):
        sentences.append(_what_is_off(summaries, "predictions"))
    if usable < made:
        sentences.append(
            f"For {made - usable:,} of {made:,} draws, the simulator raised an error or gave NaN "
            "or infinity. Do they lie outside the prior?"
        )
    sentences.append("This p-value is conservative, since the draws were fitted to the same data.")
    return Typicality(
        verdict=verdict,
        p_value=p_value,
        p_values=p_values,
        text=" ".join(sentences),
        summaries=() if verdict == "pass" else _odd_summaries(summaries),
        cloud=_cloud(ranked.cloud) if ranked else None,
    )


def _is_beyond(result: Predicted) -> bool:
    return result.ranked is not None and len(result.ranked.beyond) > 0


def _local_part(judged: list[Judged], level: float, accepted: Tolerance | None) -> Local:
    """Combine the data sets' local tests into one verdict at `level`, and word it."""
    results = [own.tested for own in judged]
    total, p_values = len(results), np.array([result.p_value for result in results])
    doubted = [k for k, result in enumerate(results) if result.doubt]
    p_value, verdict, worst = _over_data_sets(p_values, doubted, level)
    tested, subject = results[worst], _subject(worst, total)
    fresh, values = judged[worst].fresh, judged[worst].settled.outcome.details(Values)
    nearest = (
        f"the {len(tested.simulations):,} {'fresh ' * bool(fresh)}simulations nearest to {subject}"
    )
    findings = _local_findings(tested, values) if verdict == "fail" else ()
    if tested.doubt and verdict == "inconclusive":
        others = f" There is doubt about {listed(doubted[1:])} too." if doubted[1:] else ""
        text = f"For {subject}, {_doubt(tested.doubt)}{others}"
    elif verdict == "fail":
        wrong = np.flatnonzero(total * p_values <= level)
        others = f" It is wrong near data sets {listed(wrong)}." if len(wrong) > 1 else ""
        text = f"In {nearest}: {' '.join(finding.text for finding in findings)}{others}"
    else:
        found = "The errors are within the tolerance" if accepted else "No fault was found"
        others = f", {'and near every' if accepted else 'or near any'} other" * (total > 1)
        text = f"{found} in {nearest}{others}."
    if len(tested.simulations):
        text += (
            f" {'The nearest simulations' if tested.doubt else 'They'} lie at "
            f"{tested.distance:.2g} times the usual distance between two data sets."
        )
    if fresh:
        text += f" The fresh truths lie about {fresh.reach:.2g} sd from the posterior's mean."
    ranks = (LocalRanks(t.columns[0].name, t.ranks[:, 0], t.num_ranks) for t in tested.worst)
    return Local(
        verdict=verdict,
        p_value=p_value,
        p_values=p_values,
        text=text,
        data_set=worst,
        simulations=tested.simulations,
        distance=tested.distance,
        diagnosis=findings,
        errors=tested.errors,
        ranks=next(ranks, None),
        fresh=fresh.run if fresh else None,
    )


def _doubt(doubt: Doubt | Decision) -> str:
    if isinstance(doubt, Decision):
        return premises.reason(doubt)
    return _DOUBTS[doubt.kind].format(doubt.value)


def _local_findings(tested: Tested, values: Values | None) -> tuple[Finding, ...]:
    """The findings that name a fault, with a wrong shape told once. If none does, the first."""

    def worded(fault: Fault) -> Finding:
        return wording.finding(with_chance(fault, values, tested.simulations))

    findings = [own for table in tested.worst for own in _shown_by(table, tested.errors, worded)]
    clear = {
        (finding.kind, () if finding.kind == "shape" else finding.quantities): finding
        for finding in findings
        if finding.kind != "unclear"
    }
    return tuple(clear.values()) or tuple(findings[:1])


def _shown_by(
    table: RankTable, errors: Mapping[str, LocalError], worded: Callable[[Fault], Finding]
) -> Iterator[Finding]:
    """What the ranks of one rejected quantity show."""
    column, effects = table.columns[0], measure_effects(table.counts)
    names = (column.name,)
    by_bias, by_spread = abs(effects.bias_z[0]), abs(effects.spread_z[0])
    if column.kind == "parameter" and max(by_bias, by_spread) > SUGGESTIVE:
        bias, spread = errors[column.name].bias, errors[column.name].spread
        if by_bias > min(by_spread, 2 * SUGGESTIVE):
            yield worded(Fault("bias", "quantity", names, bias))
        if by_spread >= by_bias:
            yield worded(Fault(spread_kind(spread), "quantity", names, spread))
    elif column.built_in == "hpd" and by_bias > SUGGESTIVE:
        is_narrow = effects.bias_z[0] < 0
        text = f"The posterior is {'overconfident' if is_narrow else 'conservative'}."
        yield Finding("too_narrow" if is_narrow else "too_wide", text, names)
    elif column.built_in == "correlation":
        which = (
            f"correlation of {' and '.join(column.pair)} is" if column.pair else "correlations are"
        )
        yield Finding("correlation", f"The {which} wrong.", names)
    elif column.built_in == "shape":
        yield Finding("shape", "The posterior has the wrong shape.", names)
    else:
        text = f"No plain bias or spread explains it, but {column.name} is rejected."
        yield Finding("unclear", text, names)
