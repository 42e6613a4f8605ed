"""What a correction shows of itself."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from sbival.core.corrections import CorrectionFacts, Step
from sbival.core.formatting import listed, verdict_line
from sbival.documents.model import Document, Figure, Section, Table
from sbival.results.report import Report

_MOST_PRINTED, _MOST_ON_PAGE = 8, 30
_CLEAR_GAIN = 2
"""In standard errors. A smaller fall of the energy score may be chance."""
_STEPS: dict[Step, str] = {
    "shift": "Shifts {} by an amount that may depend on the data.",
    "scale": "Stretches {}, likewise.",
    "correlation": "Changes the correlations of {}.",
    "quantiles": "Moves the quantiles of {}, so that intervals cover as they should.",
}
_UNCHANGED = {
    "no_fault": "No fault was found, so the correction leaves the draws as they are.",
    "nothing_moves": "The correction could not help: every parameter is discrete or constrained.",
    "no_gain": "The correction could not help, and leaves the draws as they are.",
}


def correction_document(
    facts: CorrectionFacts, before: Report | None, after: Report | None, plot: Callable[[], Any]
) -> Document:
    """A correction that was loaded from a file has no reports."""

    def figures() -> Iterator[Figure]:
        if before and after:
            caption = "A right posterior has errors of 0, and its line stays in the grey band."
            yield Figure("Before and after", plot(), caption)

    reports = {"Before": before, "After": after}
    verdicts = [f"{when}: {verdict_line(r.verdict, r.reason)}" for when, r in reports.items() if r]
    counts = {step: f"{n:,} parameter{'s' * (n > 1)}" for step, n in facts.steps.items() if n}
    return Document(
        format="sbival-correction",
        data=facts,
        derived=lambda: {when.lower(): r and r.to_dict() for when, r in reports.items()},
        headline=_headline(facts, after),
        subheading=(
            f"Fitted to {facts.num_simulations:,} simulations, and judged in folds, each on those "
            "that it left out."
        ),
        parts=[
            Section("Verdicts", verdicts),
            _errors(before, after),
            Section("What it does", [_STEPS[step].format(n) for step, n in counts.items()]),
            Section("What is left", [f.text for f in after.diagnosis] if after else ()),
            Section("Notes", [*_notes(facts)]),
        ],
        figures=figures,
    )


def _headline(facts: CorrectionFacts, after: Report | None) -> str:
    if facts.outcome != "corrects":
        return _UNCHANGED[facts.outcome]
    before, gain, error = facts.energy_before or 1, facts.energy_gain or 0, facts.energy_error or 0
    score = "leaves the energy score much as it was"
    if gain > _CLEAR_GAIN * error:
        score = (
            f"lowers the energy score by {100 * gain / before:.2g}% ± {100 * error / before:.1g}%"
        )
    left = ", but a fault is left" * (after is not None and after.verdict == "fail")
    return f"The correction {score}{left}."


def _errors(before: Report | None, after: Report | None) -> Table:
    title = "Parameters, before and after"
    if before is None or after is None:
        return Table(title, [])
    pairs = [(name, before.quantities[name], after.quantities[name]) for name in after.estimates]
    pairs.sort(key=lambda row: -np.hypot(row[1].bias, row[1].spread - 1) - row[1].varying_bias)
    rows = [["parameter", "bias in sd", "varying bias, at least", "width", "90% intervals cover"]]
    rows += [
        [
            name,
            f"{old.bias:+.2f} -> {new.bias:+.2f}",
            f"{old.varying_bias:.2f} -> {new.varying_bias:.2f}",
            f"{old.spread:.0%} -> {new.spread:.0%}",
            f"{old.coverage[0.9]:.0%} -> {new.coverage[0.9]:.0%}",
        ]
        for name, old, new in pairs[:_MOST_ON_PAGE]
    ]

    def footer(shown: int) -> str:
        return f"and {len(pairs) - shown:,} more" if len(pairs) > shown else ""

    return Table(title, rows, most_printed=_MOST_PRINTED, footer=footer)


def _notes(facts: CorrectionFacts) -> Iterator[str]:
    if facts.unmoved:
        yield f"Left as they are, being discrete or constrained: {listed(facts.unmoved)}."
    if facts.outcome == "no_gain":
        yield "Its best attempt did not lower the energy score. Train for longer, or on more data."
    if facts.outcome != "corrects":
        return
    if facts.deterministic:
        yield (
            f"The corrected draws lack {listed(facts.deterministic)}, which follow from the "
            "others. validate computes them anew; elsewhere, use your model to do so."
        )
    if not facts.data:
        yield "The run had no data, so the correction reads only the draws."
    yield (
        "It holds for data like the simulated ones. It cannot bring back all that the sampler has "
        "lost, so a calibrated posterior may still be wider than the true one."
    )
