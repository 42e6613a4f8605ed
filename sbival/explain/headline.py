"""The sentence that says what a pass or a failure has shown."""

import numpy as np

from sbival.core.records import Tolerance
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.verdict.pipeline import Outcome
from sbival.explain.findings.wording import two_digits
from sbival.stats.z_values import CONVINCING

_ROWS_PER_FEATURE = 10
"""The regression takes one summary of the data for this many simulations, so as not to overfit."""


def headline(outcome: Outcome, *, is_wrong: bool) -> str:
    """The reason for a pass or a failure. `premises.reason` gives that of an inconclusive run."""
    if (accepted := outcome.criteria.stated_tolerance) is None:
        return "the inference is wrong." if is_wrong else "no fault was found."
    if is_wrong:
        return f"the errors exceed {tolerance_in_words(accepted)}."
    if not outcome.criteria.judges_only_coverage or outcome.table is None:
        return f"no error was found beyond {tolerance_in_words(accepted)}."
    claim = (
        f"only the coverage was judged, and it is within the tolerance of {accepted.coverage:g}."
    )
    if (worst := _largest_bias(outcome.table)) is None:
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


def _largest_bias(table: RankTable) -> tuple[str, float] | None:
    """The parameter with the largest convincing bias, if any, and its rms over the data sets.

    The bias is the part of the error that a regression on the data's summaries and on the estimate
    predicts. Its unit is the sd of the remaining error, since a wide posterior's own sd would make
    its bias look small.
    """
    if table.moments is None or not table.num_parameters:
        return None
    truth, mean, sd = (part.astype(float) for part in table.moments[:3])
    total, errors = len(truth), mean - truth
    features = (
        np.zeros((total, 0))
        if table.features is None
        else table.features[:, : total // _ROWS_PER_FEATURE]
    )
    basis = np.linalg.qr(np.column_stack([np.ones(total), features]))[0]
    residuals, estimates = (values - basis @ (basis.T @ values) for values in (errors, mean))
    # The estimate and its error share their Monte Carlo noise, which must not count as a bias.
    noise = (sd**2).sum(0) / (table.num_ranks - 1)
    signal = (estimates**2).sum(0) - noise
    by_estimate = ((estimates * residuals).sum(0) - noise) ** 2 / np.where(
        signal > noise, signal, np.inf
    )
    num_terms = basis.shape[1] + 1
    unexplained = ((residuals**2).sum(0) - by_estimate).clip(1e-300)
    excess = ((errors**2).sum(0) / unexplained - 1) * max(1, total - num_terms) - num_terms
    # Without a bias, `excess` is a chi-square with `num_terms` degrees of freedom, less its mean.
    if excess[q := int(excess.argmax())] < CONVINCING**2 + CONVINCING * (2 * num_terms) ** 0.5:
        return None
    return table.columns[q].name, float(np.sqrt(excess[q] / total))
