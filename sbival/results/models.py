"""The result of `check_model_probabilities`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sbival.core.findings import Finding, Region
from sbival.core.formatting import p_statement, verdict_line
from sbival.core.types import Verdict
from sbival.documents.model import BULKY, Document, Figure, Section, Table
from sbival.results.base import Judged

_MOST_PRINTED = 10


class ModelShare(NamedTuple):
    """A model's mean posterior probability, and the share of the data sets that it made."""

    probability: float
    frequency: float


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ModelReport(Judged):
    """The verdict on posterior probabilities of models. Print it for a summary.

    Attributes:
        verdict: As for `Report`.
        reason: Why, in a sentence.
        p_value: Adjusted for all tests.
        level: The chance that right probabilities fail.
        num_simulations: All that were given, failed ones too.
        diagnosis: For a failure, what is wrong. The size of a "bias" is that of a model's log odds,
            and the size of "overconfident" is the factor on all log odds.
        regions: The data for which a model's probability is wrong.
        models: By name, each model's mean `probability` and its `frequency`.
        accuracy: How often the likeliest model is the true one.
        failed: The indices of the simulations with NaN or infinity.
        notes: What was assumed or left out.
        unchecked: What the verdict says nothing about.
        settings: The seed, the level and the versions.
        probabilities: Those that were judged, for the plot.
        true_models: The true model in each of their rows.

    Example:
        >>> report = sbival.check_model_probabilities([[0.9, 0.1]] * 100, [0, 1] * 50)
        >>> report.verdict, report.models["model 1"].frequency
        ('fail', 0.5)
    """

    verdict: Verdict
    reason: str
    p_value: float
    level: float
    num_simulations: int
    diagnosis: tuple[Finding, ...]
    regions: tuple[Region, ...]
    models: Mapping[str, ModelShare]
    accuracy: float
    failed: Int[np.ndarray, " failed"]
    notes: tuple[str, ...]
    unchecked: tuple[str, ...]
    settings: Mapping[str, Any]
    probabilities: Float[np.ndarray, "n M"] = dataclasses.field(metadata=BULKY)
    true_models: Int[np.ndarray, " n"] = dataclasses.field(metadata=BULKY)

    def _document(self) -> Document:
        rows = [[name, *(f"{x:.1%}" for x in shares)] for name, shares in self.models.items()]
        remedies = dict.fromkeys(finding.remedy for finding in self.diagnosis if finding.remedy)
        return Document(
            format="sbival-models",
            data=self,
            headline=verdict_line(self.verdict, self.reason),
            verdict=self.verdict,
            subheading=(
                f"{p_statement(self.p_value)} at level {self.level:g}; {self.num_simulations:,} "
                f"simulations, {len(rows):,} models; the likeliest is true in {self.accuracy:.0%}"
            ),
            parts=[
                Section("What is wrong", [finding.text for finding in self.diagnosis]),
                Section("Where", [region.text for region in self.regions]),
                Section("What to do", list(remedies)),
                Table(
                    "Models",
                    [["model", "mean probability", "share of the truths"], *rows],
                    most_printed=_MOST_PRINTED,
                    footer=lambda shown: f"and {len(rows) - shown:,} more" * (len(rows) > shown),
                ),
                Section("Notes", self.notes),
                Section("Not checked", self.unchecked if self.verdict != "fail" else ()),
            ],
            figures=self._figures,
            settings=self.settings,
        )

    def _panels(self, look: Any) -> list[Any]:
        from sbival.plots.models import model_panels

        return model_panels(self, look)

    def _figures(self) -> Iterator[Figure]:
        caption = "Below the grey band, a model is true less often than its probability says."
        yield Figure("Reliability", self.plot(), caption)
