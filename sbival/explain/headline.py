"""The sentence that says what a pass or a failure has shown."""

import numpy as np

from sbival.core.records import Tolerance
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.verdict.pipeline import Outcome
from sbival.explain.findings.wording import two_digits


def headline(outcome: Outcome, *, is_wrong: bool) -> str:
    """The reason for a pass or a failure. `premises.reason` gives that of an inconclusive run."""
    if (accepted := outcome.criteria.stated_tolerance) is None:
        return "the inference is wrong." if is_wrong else "no fault was found."
    if is_wrong:
        return f"the errors exceed {tolerance_in_words(accepted)}."
    if not outcome.criteria.judges_only_coverage or outcome.table is None:
        return f"on average over the data, {proof_in_words(accepted)}."
    claim = (
        f"only the coverage was judged, and it is within the tolerance of {accepted.coverage:g}."
    )
    if (worst := _largest_bias(outcome.table, outcome.criteria.level)) is None:
        return claim
    return f"{claim} But {worst[0]} is biased by about {two_digits(worst[1])} posterior sd."


def tolerance_in_words(accepted: Tolerance) -> str:
    """The tolerance as it stands in a headline."""
    parts = []
    if np.isfinite(accepted.bias):
        parts += [f"{accepted.bias:g} sd in bias", f"{accepted.spread:.0%} in spread"]
    if accepted.coverage is not None:
        parts.append(f"{accepted.coverage:g} in coverage")
    return f"the tolerance of {' and '.join(parts)}"


def proof_in_words(accepted: Tolerance) -> str:
    """What a pass has shown. A part of the tolerance that is 0 cannot be proved."""
    proved = [f"bias is within {accepted.bias:g} sd"] * (accepted.bias > 0)
    proved += [f"width is within {100 * accepted.spread:g}%"] * (accepted.spread > 0)
    unseen = ["bias"] * (not accepted.bias) + ["error in width"] * (not accepted.spread)
    claims = [f"each parameter's {' and its '.join(proved)}"] * bool(proved)
    claims += [f"no {' or '.join(unseen)} was found"] * bool(unseen)
    if accepted.coverage is not None:
        claims.append(f"the coverage is within {accepted.coverage:g}")
    return ", and ".join(claims)


def _largest_bias(table: RankTable, level: float) -> tuple[str, float] | None:
    """The parameter with the largest bias that is shown, if any, and its rms over the data sets."""
    if table.errors is None or not (size := table.num_parameters):
        return None
    bias, _, varying = (part[:, :size] for part in table.errors.bounds(level))
    sizes = np.hypot(np.where(bias[1] * bias[2] > 0, bias[0], 0), varying[0])
    q = int(np.nan_to_num(sizes).argmax())
    return (table.columns[q].name, float(sizes[q])) if sizes[q] > 0 else None
