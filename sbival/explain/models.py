"""From posterior probabilities of models to their verdict, findings and regions."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from sbival.core import inputs
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.environment import versions
from sbival.core.facts import Padding
from sbival.core.findings import Cause, Finding, Region
from sbival.core.formatting import listed
from sbival.core.types import PyTree, Verdict
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.models.probes import MOST_PROBED, Probed, probe_data
from sbival.explain.findings import wording
from sbival.explain.findings.regions import ranges_that_differ
from sbival.predictive.rounding import Unrounded, unrounded
from sbival.results.models import ModelReport, ModelShare
from sbival.stats.label_test import RARE, Departure, probability_test
from sbival.stats.logistic import Repair, fit_repair

_FEWEST_SIMULATIONS = 20
"""With fewer, the tests miss even large faults, so a pass would mislead."""
_FIRST_CAUSE, _FURTHER_CAUSE = 0.01, 1e-3
"""The p-values at which a cause is named, in a run that has failed already."""
_LEAST_LOG = -1e4  # A log probability of minus infinity is fitted as this.
_LEAST_LOGIT = 1e-6  # The summaries are regressed on logits that are cut off at this probability.
_MOST_SEARCHED = 8  # Regions are sought for so many models.
_SAME = 1e-6  # Probabilities that vary by less between the data sets are constant.
_OF_EVIDENCE = (
    "Check that every evidence keeps all constants of its likelihood and its prior, such as 2 pi, "
    "a binomial coefficient, a prior's volume or a Jacobian."
)
_OF_PRIOR = (
    "Give the models the prior probabilities with which they were simulated. A classifier learns "
    "those of its training set."
)


class ModelRows(NamedTuple):
    """The usable simulations. They have `logs` if they came as evidences. `data` has all rows."""

    probs: Float[np.ndarray, "n M"]
    logs: Float[np.ndarray, "n M"] | None
    labels: Int[np.ndarray, " n"]
    usable: Bool[np.ndarray, " N"]
    names: tuple[str, ...]
    prior: Float[np.ndarray, " M"] | None
    data: PyTree
    padding: Padding | None


@one_blas_thread()
def judge_models(rows: ModelRows, criteria: Criteria) -> ModelReport:
    """Test the probabilities, and explain a failure."""
    random, level = np.random.default_rng([*criteria.seed_words, 0, 14]), criteria.level
    simulations, failed = np.flatnonzero(rows.usable), np.flatnonzero(~rows.usable)
    given = rows
    if len(simulations) > MOST_PROBED:  # The first rows must be a fair sample, even of sorted ones.
        first = random.choice(len(simulations), MOST_PROBED, replace=False)
        order = np.append(first, np.delete(np.arange(len(simulations)), first))
        simulations, probs, labels = simulations[order], rows.probs[order], rows.labels[order]
        rows = rows._replace(
            probs=probs, labels=labels, logs=None if rows.logs is None else rows.logs[first]
        )
    stated = unrounded(rows.probs) if rows.logs is None else Unrounded(rows.probs, None, 0.0)
    probed = None
    if rows.data is not None or criteria.embedding is not None:
        logits = special.logit(stated.probs[:MOST_PROBED].clip(_LEAST_LOGIT, 1 - _LEAST_LOGIT))
        probed = probe_data(
            rows.data, rows.padding, criteria.embedding, simulations[:MOST_PROBED], logits
        )
    probes = probed.probes if probed else None
    p_value, departures = probability_test(
        stated.probs, rows.labels, random, level=level, probes=probes, slack=stated.slack
    )
    verdict, reason = _decide(p_value, departures[0], len(simulations), len(failed), criteria)
    findings: tuple[Finding, ...] = ()
    regions: tuple[Region, ...] = ()
    if verdict == "fail":
        first_rows = rows._replace(
            probs=stated.probs[:MOST_PROBED], labels=rows.labels[:MOST_PROBED]
        )
        findings, regions = _diagnose(first_rows, probed, departures, simulations, random)
    shares = np.bincount(rows.labels, minlength=len(rows.names)) / len(rows.labels)
    columns = zip(rows.names, rows.probs.mean(0).tolist(), shares.tolist(), strict=True)
    return ModelReport(
        verdict=verdict,
        reason=reason,
        p_value=float(p_value),
        level=level,
        num_simulations=len(rows.usable),
        diagnosis=findings,
        regions=regions,
        models={name: ModelShare(*shown) for name, *shown in columns},
        accuracy=float(np.mean(rows.probs.argmax(1) == rows.labels)),
        failed=failed,
        notes=tuple(_notes(rows, failed, probed)),
        unchecked=tuple(_unchecked(probed)),
        settings={
            "seed": inputs.seed_number(criteria.seed_words),
            "level": level,
            "versions": dict(versions()),
        },
        probabilities=given.probs,
        true_models=given.labels,
    )


def _decide(
    p_value: float, worst: Departure, count: int, failed: int, criteria: Criteria
) -> tuple[Verdict, str]:
    lost = f"{failed:,} of {count + failed:,} simulations have NaN or infinity"
    if p_value <= criteria.level:
        # Which simulations fail may depend on their true model. Each could have moved a sum by
        # about two of its terms' sd.
        z = math.sqrt(-2 * math.log(max(min(p_value, worst.p_bound), 1e-300)))
        needed = math.sqrt(-2 * math.log(criteria.level))
        if (
            failed > criteria.max_failed * (count + failed)
            and z - 2 * failed / math.sqrt(count) < needed
        ):
            return "inconclusive", f"{lost}. That alone could explain why the tests reject."
        return "fail", "the models' probabilities are wrong."
    if failed > criteria.max_failed * (count + failed):
        return (
            "inconclusive",
            f"nothing was rejected, but {lost}, more than max_failed = {criteria.max_failed:g}.",
        )
    if count < _FEWEST_SIMULATIONS:
        return "inconclusive", f"fewer than {_FEWEST_SIMULATIONS} simulations can show little."
    return "pass", "no fault was found."


def _simplest_repair(rows: ModelRows) -> tuple[Repair, bool, bool]:
    """The repair with only the parts that are needed, and whether it has a slope and offsets."""
    with np.errstate(divide="ignore"):
        logs = (np.log(rows.probs) if rows.logs is None else rows.logs).clip(_LEAST_LOG)
    kinds = [(slope, offsets) for slope in (False, True) for offsets in (False, True)]
    fits = {(s, o): fit_repair(logs, rows.labels, slope=s, offsets=o) for s, o in kinds}

    def gain(kind: tuple[bool, bool], before: tuple[bool, bool]) -> float:
        """The log p-value of the step from one kind of repair to the other."""
        freedom = 1 if kind[0] != before[0] else len(rows.names) - 1
        twice = 2 * max(0, fits[kind].log_likelihood - fits[before].log_likelihood)
        return math.log(p) if (p := special.chdtrc(freedom, twice)) else -twice / 2

    best = min(kinds[1:3], key=lambda kind: gain(kind, kinds[0]))
    if gain(best, kinds[0]) > math.log(_FIRST_CAUSE):
        best = kinds[0]
    elif gain(kinds[3], best) < math.log(_FURTHER_CAUSE):
        best = kinds[3]
    return fits[best], *best


def _diagnose(
    rows: ModelRows,
    probed: Probed | None,
    departures: list[Departure],
    simulations: Int[np.ndarray, " n"],
    random: np.random.Generator,
) -> tuple[tuple[Finding, ...], tuple[Region, ...]]:
    """Name what a temperature and offsets would repair, and then what the data show beyond that."""
    repair, has_slope, has_offsets = _simplest_repair(rows)
    is_constant = np.ptp(rows.probs, axis=0).max() < _SAME
    findings = [_of_offsets(rows, repair)] if has_offsets or (has_slope and is_constant) else []
    if has_slope and not is_constant:
        findings.append(_of_slope(rows, repair.slope))
    regions: list[Region] = []
    if probed is not None:
        left = probability_test(
            repair.probs, rows.labels, random, level=_FIRST_CAUSE, probes=probed.probes
        )
        worst = next(own for own in left.departures if own.kind == "weight")
        if worst.p_bound < (_FURTHER_CAUSE if findings else 0.1) or (
            not findings and departures[0].kind == "weight"
        ):
            findings.append(unused := _of_unused_data(rows, is_constant))
            regions = list(_regions(rows, probed, simulations, unused))
    return tuple(findings or [_of_departure(rows, departures[0])]), tuple(regions)


def _figures(stated: float, observed: float) -> str:
    return f"a mean probability of {stated:.1%}, but is true in {observed:.1%} of the simulations"


def _of_offsets(rows: ModelRows, repair: Repair) -> Finding:
    shares = np.bincount(rows.labels, minlength=len(rows.names)) / len(rows.labels)
    gaps = rows.probs.mean(0) - shares
    # With three models or more, the one that stands apart from the others is the one that is off.
    apart = (
        repair.offsets - np.median(repair.offsets)
        if len(gaps) > 2 and repair.offsets.any()
        else gaps + 1e-9 * (gaps > 0)
    )
    worst = int(np.abs(apart).argmax())
    excess = float(repair.offsets[worst] - np.median(np.delete(repair.offsets, worst)))
    text = f"{rows.names[worst]} gets {_figures(rows.probs[:, worst].mean(), shares[worst])}."
    if excess:
        side = "high" if excess > 0 else "low"
        text += f" Its log odds are too {side} by about {wording.two_digits(excess)}."
    cause: Cause | None = None
    remedy, prior = f"{_OF_PRIOR} {_OF_EVIDENCE}", rows.prior
    if prior is None and rows.logs is not None:
        prior = np.full(len(shares), 1 / len(shares))
    if prior is not None:
        deviance = 2 * len(rows.labels) * special.rel_entr(shares, prior).sum()
        if special.chdtrc(len(prior) - 1, deviance) < _FURTHER_CAUSE:
            made = listed(f"{share:.0%}" for share in shares)
            assumed = listed(f"{share:.0%}" for share in prior)
            cause, remedy = (
                "other_prior",
                f"The models made {made} of the data sets, but the prior says {assumed}. "
                + _OF_PRIOR,
            )
        elif rows.logs is not None:
            cause, remedy = "lost_constant", _OF_EVIDENCE
    return Finding("bias", text, (rows.names[worst],), excess, remedy, cause)


def _of_slope(rows: ModelRows, slope: float) -> Finding:
    figures = _figures(rows.probs.max(1).mean(), np.mean(rows.probs.argmax(1) == rows.labels))
    if slope > 1:
        text = f"The probabilities are underconfident: the likeliest model gets {figures}."
        return Finding("underconfident", text, rows.names, 1 / slope)
    text = f"The probabilities are overconfident: the likeliest model gets {figures}."
    remedy = "Train a classifier on more simulations, or temper it with predictive.fit_temperature."
    if rows.logs is not None:
        remedy = (
            "Check that no data are counted twice. Noise in the evidences does that too, so "
            "estimate them more precisely, as with more live points."
        )
    return Finding("overconfident", text, rows.names, 1 / slope if slope > 0 else None, remedy)


def _of_unused_data(rows: ModelRows, is_constant: bool) -> Finding:
    text = "The probabilities leave a part of the data unused: the data predict their errors."
    if is_constant:
        text = "The probabilities ignore the data: they are the same for every data set."
    remedy = "Check that all trials reach every evidence, or the classifier's summaries."
    return Finding("ignores_data", text, rows.names, None, remedy, "unused_information")


def _of_departure(rows: ModelRows, departure: Departure) -> Finding:
    if departure.kind != "rare":
        text = "The cause is unclear: no offset or temperature accounts for it. See report.plot()."
        return Finding("unclear", text, rows.names)
    text = (
        f"A model with a probability below {RARE[departure.column]:g} was the true one in "
        f"{departure.observed:,.0f} of the simulations, where "
        f"{departure.expected:.2g} would be expected."
    )
    is_over = departure.observed > departure.expected
    return Finding("overconfident" if is_over else "underconfident", text, rows.names)


def _regions(
    rows: ModelRows, probed: Probed, simulations: Int[np.ndarray, " n"], like: Finding
) -> Iterator[Region]:
    """The clearest region of each model. Of two models, the second says all."""
    for model in range(len(rows.names) == 2, min(len(rows.names), _MOST_SEARCHED)):
        stated, is_true = rows.probs[:, model], rows.labels == model
        errors = (stated - is_true) / max(np.sqrt(np.mean((stated - is_true) ** 2)), 1e-9)
        for side in ranges_that_differ(probed.binned, errors)[:1]:
            inside, name = side.rows, rows.names[model]
            clause = f"{name} gets {_figures(stated[inside].mean(), is_true[inside].mean())}."
            share = f"{inside.sum():,} of {len(inside):,} simulations"
            yield Region(
                text=f"Where {wording.rule([side.condition()])} ({share}), {clause}",
                simulations=np.sort(simulations[: len(inside)][inside]),
                finding=Finding(
                    "data_dependent_bias", clause, (name,), None, like.remedy, like.cause
                ),
            )


def _notes(rows: ModelRows, failed: np.ndarray, probed: Probed | None) -> Iterator[str]:
    if len(failed):
        yield f"Left out, for NaN or infinity: {len(failed):,} simulations ({listed(failed)})."
    if rows.logs is not None and rows.prior is None:
        yield "The models were given equal prior probabilities. If they have others, give prior=."
    if probed is not None and len(rows.labels) > MOST_PROBED:
        yield f"The data of {MOST_PROBED:,} simulations were read, chosen at random."


def _unchecked(probed: Probed | None) -> Iterator[str]:
    if probed is None:
        yield "Whether the probabilities use the data: the prior's own would pass. Give data=."
    else:
        yield "Information that goes unused, unless it shows in the data's summaries or embedding=."
    yield "The size of a Bayes factor far above the number of simulations: its loser is never true."
    yield "Whether any of the models suits your real data; this checks the computation."
