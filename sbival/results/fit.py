"""The result of `check_fit`."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from sbival.core.findings import Finding
from sbival.core.formatting import p_statement, p_text, percent, verdict_line
from sbival.core.records import STATED_POWER, Sensitivity, Tolerance
from sbival.core.types import Colors, Labels, PyTree, Verdict
from sbival.documents.model import BULKY, Document, Figure, Section, Table
from sbival.results.base import Judged
from sbival.results.sizes import data_frame
from sbival.stats.psis import RELIABLE_K

_MOST_PRINTED, _MOST_ON_PAGE = 8, 30


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParameterError:
    """How far one parameter's draws are from the posterior, going by the refit.

    Attributes:
        bias: How far the draws' mean lies above the posterior's, in posterior sd.
        spread: The draws' sd over the posterior's.
        monte_carlo_error: The standard error of `bias`, from the fit and the refit together.
        p_value: Adjusted for everything tested.
        rejected: Whether `p_value` is at most the level.
        r_hat: Of the fit's half chains.
        ess: The fit's effective sample size.
    """

    bias: float
    spread: float
    monte_carlo_error: float
    p_value: float
    rejected: bool
    r_hat: float
    ess: float


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FitReport(Judged):
    """Whether one fit follows its posterior. Print it for a summary.

    Attributes:
        verdict: "fail" if `p_value` is at most `level`. Otherwise "inconclusive" if the chains have
            not converged or the refit could not tell, and else "pass".
        reason: Why, in a sentence.
        p_value: Adjusted for everything tested.
        level: The chance that a right fit fails.
        num_draws: Those that were judged, of all chains together.
        num_chains: The chains that they were taken to be.
        quantities: Each continuous parameter's error, the worst first.
        diagnosis: What is wrong and what to do. For an inconclusive fit, the doubts.
        sensitivity: The smallest errors that would have been caught in every parameter.
        tolerance: The errors that were accepted, if any.
        divergences: How many transitions diverged, if the fit has recorded that.
        pareto_k: With `log_density`, the shape of the tail of the importance weights. Up to 0.7
            they can correct the draws.
        corrected_draws: Then those draws, resampled by the smoothed weights. They cannot reach a
            mode that the fit has missed.
        draws: Name to the fit's draws, for each of `quantities`.
        refit: Name to the refit's draws, likewise.
        notes: What was chosen, left out or worth knowing.
        unchecked: What the verdict says nothing about.
        settings: The seed, options and versions that repeat it.

    Example:
        >>> draws = np.random.default_rng(0).normal(0.5, 1, 2000)
        >>> answer = sbival.check_fit(draws, log_posterior=lambda theta: -(theta**2) / 2)
        >>> answer.verdict, round(answer.quantities["theta"].bias, 1)
        ('fail', 0.5)
    """

    verdict: Verdict
    reason: str
    p_value: float
    level: float
    num_draws: int
    num_chains: int
    quantities: Mapping[str, ParameterError]
    diagnosis: tuple[Finding, ...]
    sensitivity: Sensitivity
    tolerance: Tolerance | None
    divergences: int | None
    pareto_k: float | None
    corrected_draws: PyTree = dataclasses.field(metadata=BULKY)
    draws: Mapping[str, Float[np.ndarray, " S"]] = dataclasses.field(metadata=BULKY)
    refit: Mapping[str, Float[np.ndarray, " R"]] = dataclasses.field(metadata=BULKY)
    notes: tuple[str, ...]
    unchecked: tuple[str, ...]
    settings: Mapping[str, Any]

    def plot(
        self,
        quantities: list[str] | None = None,
        *,
        labels: Labels = None,
        colors: Colors = None,
        ax: Any = None,
    ) -> Any:
        """Draw each parameter's draws over those of the refit.

        Args:
            quantities: The names to draw; by default the worst, and the chains if they disagree.
            labels: Name to the text to show in its place, which may hold mathtext.
            colors: A colour, or several: for what is right, what is wrong, and further lines.
            ax: Your own axes, one or several, which get the first panels in place of a new figure.

        Returns:
            A matplotlib `Figure`.

        Raises:
            ValueError: If a name is unknown, or no parameter was judged.
        """
        from sbival.plots.fit import fit_panels

        return self._sheet(lambda look: fit_panels(self, quantities, look), labels, colors, ax)

    def to_table(self, *, labels: Labels = None) -> Any:
        """Export each parameter's errors to pandas, for `to_latex` or `to_csv`.

        Args:
            labels: Name to the text to show in its place.

        Returns:
            A DataFrame with a row for each parameter, and the fields of `quantities` as columns.

        Raises:
            ImportError: If pandas is not installed.
        """
        columns = ["bias", "Monte Carlo error", "spread", "R-hat", "ESS", "p-value"]
        rows = {
            name: (q.bias, q.monte_carlo_error, q.spread, q.r_hat, q.ess, q.p_value)
            for name, q in self.quantities.items()
        }
        return data_frame(rows, columns, labels)

    def methods(self) -> str:
        """Describe the check for a paper.

        Returns:
            A paragraph on what was run and what it found, and then its references.
        """
        from sbival.results.methods import of_fit

        return of_fit(self)

    def _document(self) -> Document:
        failed = self.verdict == "fail"
        # An inconclusive fit's first finding is its headline, so the list does not repeat it.
        findings = self.diagnosis if failed else self.diagnosis[1:]
        remedies = dict.fromkeys(finding.remedy for finding in self.diagnosis if finding.remedy)
        chains = f" in {self.num_chains:,} chains" * (self.num_chains > 1)
        return Document(
            format="sbival-fit",
            data=self,
            headline=verdict_line(self.verdict, self.reason),
            verdict=self.verdict,
            subheading=(
                f"{p_statement(self.p_value)} at level {self.level:g}; {self.num_draws:,} "
                f"draws{chains}, {len(self.quantities):,} parameters"
            ),
            parts=[
                Section("What is wrong", [finding.text for finding in findings]),
                Section("What to do", [*remedies]),
                self._table(),
                Section("What this check could catch", [*self._power()] if self.passed else ()),
                Section("The fit", [*self._about_the_fit()]),
                Section("Notes", self.notes),
                Section("Not checked", () if failed else self.unchecked),
            ],
            figures=self._figures,
            settings=self.settings,
        )

    def _table(self) -> Table:
        rows = [["parameter", "bias in sd", "width", "p-value", "R-hat", "ESS"]]
        for name, error in list(self.quantities.items())[:_MOST_ON_PAGE]:
            sizes = f"{error.bias:+.2f} ± {error.monte_carlo_error:.2f}", f"{error.spread:.0%}"
            rows.append(
                [name, *sizes, p_text(error.p_value), f"{error.r_hat:.2f}", f"{error.ess:,.0f}"]
            )

        def footer(shown: int) -> str:
            rest = [error.rejected for error in self.quantities.values()][shown:]
            return f"and {len(rest):,} more, {sum(rest) or 'none'} of them rejected" if rest else ""

        title = "Parameters against the refit, worst first (p-values allow for all tests)"
        return Table(
            title, rows if self.quantities else [], most_printed=_MOST_PRINTED, footer=footer
        )

    def _power(self) -> Iterator[str]:
        if (least := self.sensitivity).bias and least.too_narrow:
            yield (
                f"In any one parameter, {STATED_POWER:.0%} of the time: a bias of {least.bias:.2g} "
                f"posterior sd, or a width {percent(least.too_narrow)} too narrow."
            )

    def _about_the_fit(self) -> Iterator[str]:
        if self.divergences is not None:
            yield (
                f"{self.divergences:,} of its transitions diverged."
                if self.divergences
                else "No divergences."
            )
        if self.pareto_k is not None:
            fate = "corrected_draws has the draws as importance weights correct them"
            if self.corrected_draws is None:
                fate = f"importance weights cannot correct the draws above {RELIABLE_K}"
            yield f"Pareto's k is {self.pareto_k:.2f}: {fate}."

    def _figures(self) -> Iterator[Figure]:
        if self.quantities:
            caption = "A right fit follows the grey refit, but for the noise of both."
            yield Figure("The fit against the refit", self.plot(), caption)
