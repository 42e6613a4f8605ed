"""The three parts of the answer, each with its verdict and its words."""

import math

import numpy as np

from sbival.core.formatting import listed
from sbival.core.types import Verdict
from sbival.diagnostics.observed.local import Tested
from sbival.diagnostics.observed.predictive import Predicted
from sbival.diagnostics.observed.typicality import Ranked
from sbival.results.observed import Local, OddSummary, Typicality

_MOST_LOST = 0.1


def _verdict(p_value: float, level: float, in_doubt: bool) -> Verdict:
    return "fail" if p_value <= level else "inconclusive" if in_doubt else "pass"


def _subject(data_set: int, total: int) -> str:
    return "these data" if total == 1 else f"data set {data_set}"


def _what_is_off(summaries: tuple[OddSummary, ...], others: str) -> str:
    if not summaries:
        return "No single summary is off, but their combination is."
    sentences = []
    for name, _, value, low, high in summaries:
        # A large offset takes more digits to show the gap.
        gap = max(low - value, value - high, 1e-300)
        digits = min(15, 3 + max(0, int(math.log10(max(abs(value), gap) / gap))))
        sentences.append(
            f"{'T' + name[1:] if name.startswith('the ') else name} is {value:.{digits}g}, where "
            f"99% of the {others} have {low:.{digits}g} to {high:.{digits}g}."
        )
    return " ".join(sentences)


def _share_ahead(p_value: float, count: int, others: str) -> str:
    ahead = round(p_value * (count + 1)) - 1
    if ahead == 0:
        return f"None of {count:,} {others} is"
    return f"{ahead:,} of {count:,} {others} {'is' if ahead == 1 else 'are'}"


def typicality_part(ranked: Ranked, count: int, level: float) -> Typicality:
    """Among `count` simulations, at this part's level."""
    verdict, total = _verdict(ranked.p_value, level, len(ranked.beyond) > 0), len(ranked.p_values)
    worst = ranked.summaries[0].data_set if ranked.summaries else int(ranked.p_values.argmin())
    share = _share_ahead(ranked.p_values[worst], count, "simulations")
    text = f"{share} as unusual as {_subject(worst, total)}{', the most unusual' * (total > 1)}."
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
        summaries=summaries,
        cloud=ranked.cloud,
    )


def predictive_part(results: list[Predicted], level: float) -> Typicality:
    """For each data set's result, at this part's level."""
    total = len(results)
    p_values = np.array([own.ranked.p_value if own.ranked else 1.0 for own in results])
    p_value = min(1.0, total * float(p_values.min()))
    lossy = [own.usable < (1 - _MOST_LOST) * own.total for own in results]
    doubted = [k for k, own in enumerate(results) if lossy[k] or _is_beyond(own)]
    verdict = _verdict(p_value, level, bool(doubted))
    worst = doubted[0] if verdict == "inconclusive" else int(p_values.argmin())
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
        summaries=() if verdict == "pass" else summaries,
        cloud=ranked.cloud if ranked else None,
    )


def _is_beyond(result: Predicted) -> bool:
    return result.ranked is not None and len(result.ranked.beyond) > 0


def local_part(results: list[Tested], level: float) -> Local:
    """For each data set's result, at this part's level."""
    total, p_values = len(results), np.array([own.p_value for own in results])
    p_value = min(1.0, total * float(p_values.min()))
    doubted = [k for k, own in enumerate(results) if own.doubt]
    verdict = _verdict(p_value, level, bool(doubted))
    worst = doubted[0] if verdict == "inconclusive" else int(p_values.argmin())
    own, subject = results[worst], _subject(worst, total)
    nearest = f"the {len(own.simulations):,} simulations nearest to {subject}"
    if verdict == "inconclusive":
        others = f" There is doubt about {listed(doubted[1:])} too." if doubted[1:] else ""
        text = f"For {subject}, {own.doubt}{others}"
    elif verdict == "fail":
        wrong = np.flatnonzero(total * p_values <= level)
        others = f" It is wrong near data sets {listed(wrong)}." if len(wrong) > 1 else ""
        text = f"In {nearest}: {' '.join(found.text for found in own.findings)}{others}"
    else:
        text = f"No fault was found in {nearest}{', or near any other' * (total > 1)}."
    if len(own.simulations):
        text += (
            f" {'The nearest simulations' if own.doubt else 'They'} lie at {own.distance:.2g} "
            "times the usual distance between two data sets."
        )
    return Local(
        verdict=verdict,
        p_value=p_value,
        p_values=p_values,
        text=text,
        data_set=worst,
        simulations=own.simulations,
        distance=own.distance,
        diagnosis=own.findings if verdict == "fail" else (),
        ranks=own.ranks,
    )
