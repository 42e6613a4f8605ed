"""Several reports side by side, and how they rank."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from sbival.results.report import Report


class Standing(NamedTuple):
    """A report's value of the measure, and how far that is behind the best, with their errors."""

    value: float
    standard_error: float
    behind: float
    behind_error: float


@dataclasses.dataclass(frozen=True, kw_only=True)
class Ranking:
    """The order of several reports.

    Attributes:
        measure: "mean log density", where higher is better, or else "miscalibration": the mean gap
            between the ranks' distribution and the uniform one, in the worst quantity.
        standings: By name, the best first. A report without a usable fit has none.
        within_noise: The names that cannot be told from the best.
        paired: Whether all reports are of the same simulations, which makes the errors smaller.
        notes: What was assumed or left out.
    """

    measure: Literal["mean log density", "miscalibration"]
    standings: Mapping[str, Standing]
    within_noise: tuple[str, ...]
    paired: bool
    notes: tuple[str, ...]


class Comparison(dict[str, Report]):
    """Each sampler's `Report` by name. Print it to see them side by side, and how they rank.

    Args:
        reports: By name.
        ranking: Kept as the attribute `ranking`.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(300, 100))
        >>> draws, truth = values[:, 1:], values[:, 0]
        >>> reports = {"right": sbival.check(draws, truth), "wide": sbival.check(2 * draws, truth)}
        >>> comparison = sbival.compare(reports)
        >>> comparison.best, comparison.ranking.measure
        ('right', 'miscalibration')
    """

    def __init__(self, reports: Mapping[str, Report], ranking: Ranking) -> None:
        super().__init__(reports)
        self.ranking = ranking

    @property
    def best(self) -> str | None:
        """The name that ranks first, if any can be ranked. See `ranking.within_noise` too."""
        return next(iter(self.ranking.standings), None)

    def plot(self) -> Any:
        """Draw the ranking, and overlay the reports' coverage curves and worst ranks.

        Returns:
            A matplotlib `Figure`.

        Raises:
            ValueError: If no report has ranks.
        """
        from sbival.plots.comparison import plot_comparison

        return plot_comparison(self)

    def __repr__(self) -> str:
        from sbival.reporting.comparison import summary

        return summary(self)
