"""The answer for observed data, as plain data. M is the number of observed data sets."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sbival.core.findings import Finding
from sbival.core.types import Path, Verdict
from sbival.results.judged import Judged

BULKY = {"bulky": True}
"""Marks the fields that only the plots read, which the JSON leaves out."""


class OddSummary(NamedTuple):
    """A summary of one observed data set, and the range that 99% of the simulated ones lie in."""

    name: str
    data_set: int
    observed: float
    low: float
    high: float


class Cloud(NamedTuple):
    """Simulated and observed data sets in one or two summaries, and how unusual each is."""

    names: tuple[str, ...]
    simulated: Float[np.ndarray, "n C"]
    observed: Float[np.ndarray, "M C"]
    simulated_scores: Float[np.ndarray, " n"]
    observed_scores: Float[np.ndarray, " M"]


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Typicality:
    """Whether the observed data look like simulated ones: from the prior, or from the posterior.

    Attributes:
        verdict: "fail" if this part alone fails the answer, and "inconclusive" if it is in doubt.
        p_value: Of this part alone, for all data sets together.
        p_values: Of each data set alone.
        text: The result in words.
        summaries: Those that are off, the furthest first. A pass has none.
        cloud: What the plot draws.
    """

    verdict: Verdict
    p_value: float
    p_values: Float[np.ndarray, " M"]
    text: str
    summaries: tuple[OddSummary, ...]
    cloud: Cloud | None = dataclasses.field(repr=False, metadata=BULKY)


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
        data_set: The one that the remaining attributes describe, which is the worst.
        simulations: The indices of the neighbours that it was judged on, the nearest first.
        distance: Their median distance from it, over that between any two simulated data sets.
        diagnosis: For a failure, what is wrong there.
        ranks: What the plot draws.
    """

    verdict: Verdict
    p_value: float
    p_values: Float[np.ndarray, " M"]
    text: str
    data_set: int
    simulations: Int[np.ndarray, " near"] = dataclasses.field(repr=False)
    distance: float
    diagnosis: tuple[Finding, ...]
    ranks: LocalRanks | None = dataclasses.field(repr=False, metadata=BULKY)


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ObservedReport(Judged):
    """Whether the posterior can be trusted for the observed data. Print it for a summary.

    Attributes:
        verdict: "fail" exactly when `p_value` is at most `level`. Otherwise "inconclusive" if a
            pass would mislead, and else "pass".
        reason: Why, in a sentence.
        p_value: Adjusted for the three parts, and for the number of data sets.
        level: The chance of a failure if the simulator made the data, and the inference is right.
        num_observed: M.
        num_simulations: Those of the run.
        typicality: Does the simulator make data like these?
        local: Is the posterior right near them?
        predictive: Do its predictions look like them? None without draws and a simulator.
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
    typicality: Typicality
    local: Local
    predictive: Typicality | None
    remedies: tuple[str, ...]
    notes: tuple[str, ...]
    unchecked: tuple[str, ...]
    settings: Mapping[str, Any]

    def plot(self) -> Any:
        """Draw the data among the simulations and the predictions, and the ranks near them.

        Returns:
            A matplotlib `Figure`.
        """
        from sbival.plots.observed import plot_observed

        return plot_observed(self)

    def to_dict(self) -> dict[str, Any]:
        """Convert the answer for `json.dump`.

        Returns:
            Every field but those that only the plot reads, and a format version.
        """
        from sbival.reporting.observed import observed_json

        return observed_json(self)

    def to_html(self, path: Path) -> None:
        """Write one page, with its plot inside it, that needs no other file and no network.

        Args:
            path: The file to write.
        """
        from sbival.reporting.pages import observed_page

        observed_page(self).write(path)

    def _repr_html_(self) -> str:
        from sbival.reporting.pages import observed_page

        return observed_page(self).fragment()

    def __repr__(self) -> str:
        from sbival.reporting.observed import summary

        return summary(self)
