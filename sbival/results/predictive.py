"""The result of `sbival predictive`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from sbival.core.formatting import p_statement, verdict_line
from sbival.core.types import Verdict
from sbival.documents.model import BULKY, Document, Figure, Section, Table
from sbival.predictive.verdict import Form, PlotKind
from sbival.results.base import Judged

_CAPTIONS: dict[PlotKind, str] = {
    "pit": "Flat is right. A U shape means too narrow, a hump too wide, and a slope biased.",
    "quantiles": "A calibrated model stays in the grey band around the diagonal.",
    "classes": "Below the grey band, outcomes came true less often than predicted; above it, more.",
    "one_class": "A single class is drawn against all others, so it has an ECE of its own.",
    "interval": "To the left of the grey area, the intervals hold fewer targets than they promise.",
}


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class PredictiveReport(Judged):
    """The verdict on a set of predictions. Fields that `Report` also has mean the same here.

    `evidence` maps the kind of plot that shows the test to that plot's arguments.
    """

    verdict: Verdict
    reason: str
    p_value: float
    level: float
    num_rows: int
    form: Form
    test: str
    diagnosis: tuple[str, ...]
    metrics: Mapping[str, float]
    notes: tuple[str, ...]
    settings: Mapping[str, Any]
    evidence: Mapping[PlotKind, tuple] = dataclasses.field(metadata=BULKY)

    def _document(self) -> Document:
        metrics = [[name, f"{value:.4g}"] for name, value in self.metrics.items()]
        size = f"{self.num_rows:,} rows; {self.test}"
        return Document(
            format="sbival-predictive",
            data=self,
            headline=verdict_line(self.verdict, self.reason),
            verdict=self.verdict,
            subheading=f"{p_statement(self.p_value)} at level {self.level:g}; {size}",
            parts=[
                Section("What is wrong", self.diagnosis),
                Table("Metrics", [["metric", "value"], *metrics], bare=True),
                Section("Notes", self.notes),
            ],
            figures=self._figures,
            settings=self.settings,
        )

    def _panels(self, look: Any) -> list[Any]:
        from sbival.plots.predictive import evidence_panel

        return [evidence_panel(*pair, self.level, look) for pair in self.evidence.items()]

    def _figures(self) -> Iterator[Figure]:
        if self.evidence:
            yield Figure(
                "The evidence", self.plot(), " ".join(map(_CAPTIONS.__getitem__, self.evidence))
            )
