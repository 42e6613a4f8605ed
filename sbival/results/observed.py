"""The answer for observed data. M is the number of observed data sets."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sbival.core.findings import Finding
from sbival.core.formatting import p_statement, p_text, verdict_line
from sbival.core.records import Cloud, LocalError, Mismatch, OddSummary, Tolerance, Unseen
from sbival.core.types import Run, Verdict
from sbival.documents.model import BULKY, Document, Figure, Section, Table
from sbival.results.base import Judged
from sbival.results.sizes import sizes_table

_QUESTIONS = {
    "typicality": "Does the simulator make data like these?",
    "local": "Is the posterior right near them?",
    "predictive": "Do its predictions look like them?",
}
_OF_THE_DRAWS = "Are the given draws like the sampler's?"
_ANSWERS = {
    "pass": "Yes, as far as was seen",
    "fail": "No",
    "inconclusive": "In doubt",
    None: "Not judged",
}
_MOST_ROWS = 10


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Typicality:
    """Whether the observed data look like simulated ones: from the prior, or from the posterior.

    Attributes:
        verdict: "fail" if this part alone fails the answer, and "inconclusive" if it is in doubt.
        p_value: Of this part alone, for all data sets together.
        p_values: Of each data set alone.
        text: The result in words.
        summaries: The summaries of the data that are off, the furthest first. A pass has none.
        cloud: What the plot draws.
    """

    verdict: Verdict
    p_value: float
    p_values: Float[np.ndarray, " M"]
    text: str
    summaries: tuple[OddSummary[str], ...]
    cloud: Cloud[str] | None = dataclasses.field(repr=False, metadata=BULKY)


class LocalRanks(NamedTuple):
    """One quantity's ranks in the simulations nearest to a data set."""

    quantity: str
    ranks: Int[np.ndarray, " near"]
    num_ranks: int


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Local:
    """Whether the posterior is right in the simulations nearest to the observed data.

    Attributes:
        verdict: "fail" if this part alone fails the answer, and "inconclusive" if it is in doubt.
        p_value: Of this part alone, for all data sets together.
        p_values: Of each data set alone; 1 where no simulation is near enough to tell.
        text: The result in words.
        data_set: The index of the worst data set, which the remaining attributes describe.
        simulations: The indices of the neighbours that were judged, the nearest first.
        distance: The neighbours' median distance from the data set, divided by the median distance
            between two simulated data sets.
        diagnosis: For a failure, what is wrong there.
        errors: Each parameter's estimated bias and spread at the data set, with their bounds.
        ranks: What the plot draws.
        fresh: The run that was made around the data set, if any. `simulations` are then its rows.
    """

    verdict: Verdict
    p_value: float
    p_values: Float[np.ndarray, " M"]
    text: str
    data_set: int
    simulations: Int[np.ndarray, " near"] = dataclasses.field(repr=False)
    distance: float
    diagnosis: tuple[Finding, ...]
    errors: Mapping[str, LocalError]
    ranks: LocalRanks | None = dataclasses.field(repr=False, metadata=BULKY)
    fresh: Run | None = dataclasses.field(default=None, repr=False, metadata=BULKY)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class GivenDraws:
    """Whether the given draws are like the fits of similar simulations, as the verdict assumes.

    Attributes:
        verdict: "inconclusive" if they are clearly unlike them, since either may be the wrong ones.
            It is None if no data set's draws could be compared, and never "fail".
        text: The result in words.
        compared: The indices of the data sets whose draws were set against a prediction.
        doubted: The indices of those whose draws are in doubt.
        mismatch: What is off in the first of those.
        unseen: The largest errors that could pass, in any data set that was compared.
    """

    verdict: Verdict | None
    text: str
    compared: tuple[int, ...]
    doubted: tuple[int, ...]
    mismatch: Mismatch | None
    unseen: Unseen | None


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ObservedReport(Judged):
    """Whether the posterior can be trusted for the observed data. Print it for a summary.

    Attributes:
        verdict: "fail" exactly when `p_value` is at most `level`. Otherwise "inconclusive" if a
            pass would mislead, and else "pass".
        reason: Why, in a sentence.
        p_value: Adjusted for the three tests, and for the number of data sets.
        level: The chance of a failure if the simulator made the data, and the inference is right.
        num_observed: M.
        num_simulations: The number of simulations in the run.
        num_fresh: The number that were made around each data set; 0 without a sampler.
        typicality: Does the simulator make data like these?
        local: Is the posterior right near them?
        predictive: Do its predictions look like them? None without draws and a simulator.
        draws: Are the given draws like the sampler's? None without draws.
        tolerance: The errors that were accepted near the data, if any.
        remedies: What to do about a failure or a doubt.
        notes: What was chosen or left out.
        unchecked: What the verdict says nothing about.
        settings: The seed, options and versions that repeat it.

    Example:
        >>> random = np.random.default_rng(0)
        >>> truth = random.normal(size=500)
        >>> y = random.normal(truth)
        >>> report = sbival.check(random.normal(y, 2**0.5, (99, 500)).T / 2, truth, data=y)
        >>> sbival.check_observed(report, 0.3).to_dict()["verdict"]
        'pass'
    """

    verdict: Verdict
    reason: str
    p_value: float
    level: float
    num_observed: int
    num_simulations: int
    num_fresh: int
    typicality: Typicality
    local: Local
    predictive: Typicality | None
    draws: GivenDraws | None
    tolerance: Tolerance | None
    remedies: tuple[str, ...]
    notes: tuple[str, ...]
    unchecked: tuple[str, ...]
    settings: Mapping[str, Any]

    def _document(self) -> Document:
        parts = {name: part for name in _QUESTIONS if (part := getattr(self, name)) is not None}
        answers = {
            _QUESTIONS[name]: f"{_ANSWERS[part.verdict]} ({p_statement(part.p_value)}). {part.text}"
            for name, part in parts.items()
        }
        if self.draws:
            answers[_OF_THE_DRAWS] = f"{_ANSWERS[self.draws.verdict]}. {self.draws.text}"
        p_values = np.stack([part.p_values for part in parts.values()], axis=1)
        worst = np.argsort(p_values.min(1), kind="stable")[:_MOST_ROWS]
        rows = [["data set", *parts], *([str(k), *map(p_text, p_values[k])] for k in worst)]
        several = self.num_observed > 1
        place = f"data set {self.local.data_set}" if several else "these data"
        return Document(
            format="sbival-observed",
            data=self,
            headline=verdict_line(self.verdict, self.reason),
            verdict=self.verdict,
            subheading=(
                f"{p_statement(self.p_value)} at level {self.level:g}; {self.num_observed:,} "
                f"observed data set{'s' * several}, {self.num_simulations:,} simulations"
                + f", and {self.num_fresh:,} fresh ones{' for each' * several}"
                * bool(self.num_fresh)
            ),
            parts=[
                *(Section(question, [answer]) for question, answer in answers.items()),
                Section("What to do", self.remedies),
                sizes_table(f"Estimated errors at {place}, largest first", self.local.errors),
                Section("Notes", self.notes),
                Section("Not checked", self.unchecked if self.verdict != "fail" else ()),
                Table(
                    "Data sets, worst first (each p-value is of that test alone)",
                    rows if several else [],
                ),
            ],
            figures=self._figures,
            settings=self.settings,
        )

    def _panels(self, look: Any) -> list[Any]:
        from sbival.plots.observed import observed_panels

        return observed_panels(self, look)

    def _figures(self) -> Iterator[Figure]:
        caption = "Your data should lie among the grey points, and the line in its grey band."
        yield Figure("The evidence", self.plot(), caption)
