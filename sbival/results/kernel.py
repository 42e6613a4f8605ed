"""The result of `check_kernel`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from sbival.core.formatting import p_text, verdict_line
from sbival.core.types import Verdict
from sbival.documents.model import Document, Figure, Table
from sbival.results.base import Judged

_MOST_PRINTED = 8


@dataclasses.dataclass(frozen=True, repr=False)
class KernelReport(Judged):
    """The outcome of `check_kernel`.

    Attributes:
        verdict: As for `Report`. A kernel that hardly moves, or gives NaN, cannot pass.
        reason: Why, in a sentence.
        p_value: Adjusted for all test functions.
        p_values: Each test function's adjusted p-value, the worst first. Of each family of joint
            features, only the worst is listed. In their names, "fit" is the value that a
            regression on the data predicts.
        moved: For each scalar parameter, the share of chains in which it moved at all.
        level: The chance that a right kernel fails.

    Example:
        >>> simulator = sbival.Simulator(jax.random.normal, lambda key, theta: theta)
        >>> report = sbival.check_kernel(simulator, lambda key, theta, y: theta + 1)
        >>> report.verdict, report.moved
        ('fail', {'theta': 1.0})
    """

    verdict: Verdict
    reason: str
    p_value: float
    p_values: Mapping[str, float]
    moved: Mapping[str, float]
    level: float

    def _document(self) -> Document:
        rows = [["test function", "p-value"], *([n, p_text(p)] for n, p in self.p_values.items())]
        return Document(
            format="sbival-kernel",
            data=self,
            headline=verdict_line(self.verdict, self.reason),
            verdict=self.verdict,
            parts=[Table("Tests, worst first", rows, bare=True, most_printed=_MOST_PRINTED)],
            compact=True,
            figures=self._figures,
        )

    def _panels(self, look: Any) -> list[Any]:
        from sbival.plots.kernel import kernel_panels

        return kernel_panels(self, look)

    def _figures(self) -> Iterator[Figure]:
        caption = "Past the dashed line, a test rejects. Chains that never move can show no fault."
        yield Figure("The evidence", self.plot(), caption)
