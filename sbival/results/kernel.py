"""The result of `check_kernel`."""

import dataclasses
from collections.abc import Mapping

from sbival.core.formatting import p_text, printable, table, verdict_line
from sbival.core.types import Verdict
from sbival.results.judged import Judged

_MOST_SHOWN = 8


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

    def __repr__(self) -> str:
        rows = [[name, p_text(p)] for name, p in self.p_values.items()][:_MOST_SHOWN]
        first = printable(verdict_line(self.verdict, self.reason))
        return f"{first}\n{table([['test function', 'p-value'], *rows])}"
