"""The sentence that says what a pass or a failure has shown."""

import numpy as np

from sbival.core.records import Tolerance
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.verdict.pipeline import Outcome
from sbival.explain.findings.wording import two_digits
from sbival.stats.z_values import CONVINCING


def headline(outcome: Outcome, *, is_wrong: bool) -> str:
    """The reason for a verdict that no broken premise has a part in."""
    if (accepted := outcome.criteria.stated_tolerance) is None:
        return "the inference is wrong." if is_wrong else "no fault was found."
    if is_wrong:
        return f"the errors exceed {_in_words(accepted)}."
    if not outcome.criteria.judges_only_coverage or outcome.table is None:
        return f"no error was found beyond {_in_words(accepted)}."
    claim = (
        f"only the coverage was judged, and it is within the tolerance of {accepted.coverage:g}."
    )
    if (worst := _largest_bias(outcome.table)) is None:
        return claim
    return f"{claim} But {worst[0]} is biased by about {two_digits(worst[1])} posterior sd."


def _in_words(accepted: Tolerance) -> str:
    parts = []
    if np.isfinite(accepted.bias):
        parts += [f"{accepted.bias:g} sd in bias", f"{accepted.spread:.0%} in spread"]
    if accepted.coverage is not None:
        parts.append(f"{accepted.coverage:g} in coverage")
    return f"the tolerance of {' and '.join(parts)}"


def _largest_bias(table: RankTable) -> tuple[str, float] | None:
    """The parameter whose errors are most predictable, if any are, and the rms of that part.

    The errors are regressed on the data's summaries and on the estimate. The unit is the sd of what
    remains, since a wide posterior's own sd would make its bias look small.
    """
    if table.moments is None or not table.num_parameters:
        return None
    truth, mean, sd = (part.astype(float) for part in table.moments[:3])
    total, errors = len(truth), mean - truth
    features = np.zeros((total, 0)) if table.features is None else table.features[:, : total // 10]
    basis = np.linalg.qr(np.column_stack([np.ones(total), features]))[0]
    rest, estimates = (own - basis @ (basis.T @ own) for own in (errors, mean))
    # The estimate's Monte Carlo error is in the error too, and is no bias.
    noise = (sd**2).sum(0) / (table.num_ranks - 1)
    signal = (estimates**2).sum(0) - noise
    shared = ((estimates * rest).sum(0) - noise) ** 2 / np.where(signal > noise, signal, np.inf)
    free = basis.shape[1] + 1
    unexplained = ((rest**2).sum(0) - shared).clip(1e-300)
    excess = ((errors**2).sum(0) / unexplained - 1) * max(1, total - free) - free
    if excess[q := int(excess.argmax())] < CONVINCING**2 + CONVINCING * (2 * free) ** 0.5:
        return None
    return table.columns[q].name, float(np.sqrt(excess[q] / total))
