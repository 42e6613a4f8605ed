"""The answer for observed data, in words and as JSON."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from sbival.core.formatting import (
    json_values,
    p_statement,
    p_text,
    section,
    table,
    verdict_line,
    wrapped,
)
from sbival.results.observed import BULKY, Local, ObservedReport, Typicality

FORMAT_VERSION = 1
TABLE_TITLE = "Data sets, worst first (each p-value is of that test alone)"
_QUESTIONS = {
    "typicality": "Does the simulator make data like these?",
    "local": "Is the posterior right near them?",
    "predictive": "Do its predictions look like them?",
}
_ANSWERS = {"pass": "Yes, as far as was seen", "fail": "No", "inconclusive": "In doubt"}
_MOST_ROWS = 10


def _parts(answer: ObservedReport) -> dict[str, Typicality | Local]:
    return {name: part for name in _QUESTIONS if (part := getattr(answer, name)) is not None}


def heading(answer: ObservedReport) -> str:
    """The p-value and the size of the check."""
    observed = f"{answer.num_observed:,} observed data set{'s' * (answer.num_observed > 1)}"
    return (
        f"{p_statement(answer.p_value)} at level {answer.level:g}; {observed}, "
        f"{answer.num_simulations:,} simulations"
    )


def sections(answer: ObservedReport) -> dict[str, Iterable[str]]:
    """The titled lists."""
    questions = {
        _QUESTIONS[name]: [f"{_ANSWERS[own.verdict]} ({p_statement(own.p_value)}). {own.text}"]
        for name, own in _parts(answer).items()
    }
    return questions | {
        "What to do": answer.remedies,
        "Notes": answer.notes,
        "Not checked": answer.unchecked if answer.verdict != "fail" else (),
    }


def worst_data_sets(answer: ObservedReport) -> list[list[str]]:
    """A header and the first rows, if there are several data sets."""
    if answer.num_observed == 1:
        return []
    parts = _parts(answer)
    p_values = np.stack([part.p_values for part in parts.values()], axis=1)
    worst = np.argsort(p_values.min(1), kind="stable")[:_MOST_ROWS]
    return [["data set", *parts], *([str(k), *map(p_text, p_values[k])] for k in worst)]


def summary(answer: ObservedReport) -> str:
    """The verdict first, then each question with its answer."""
    rows = worst_data_sets(answer)
    parts = [
        f"{wrapped(verdict_line(answer.verdict, answer.reason))}\n{heading(answer)}",
        *(section(title, items) for title, items in sections(answer).items()),
        f"{TABLE_TITLE}\n{table(rows)}" if rows else "",
    ]
    return "\n\n".join(part for part in parts if part)


def observed_json(answer: ObservedReport) -> dict[str, Any]:
    """The answer as JSON values, without what only the plot reads."""
    parts = {
        name: {f.name: getattr(own, f.name) for f in dataclasses.fields(own) if f.metadata != BULKY}
        for name, own in _parts(answer).items()
    }
    return json_values(
        {"format_version": FORMAT_VERSION} | vars(answer) | parts | {"passed": answer.passed}
    )
