"""The outcome of `check` and `validate`. Its words are in `report_document.py`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from sbival.core import inputs
from sbival.core.coverage import Coverage, MeanLogDensity
from sbival.core.environment import optional
from sbival.core.findings import Finding, Region
from sbival.core.records import (
    Divergence,
    ErrorMap,
    Estimates,
    FieldErrors,
    LocalError,
    QuantityResult,
    Sensitivity,
    Tolerance,
)
from sbival.core.types import Colors, Failure, Labels, Run, Verdict
from sbival.documents.model import BULKY, Document
from sbival.results.base import Judged
from sbival.results.sizes import data_frame


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report(Judged):
    """One verdict, and the evidence behind it. Print it for a summary.

    Attributes:
        verdict: "fail" if `p_value` is at most `level`, and else "pass". But it is "inconclusive"
            if a broken premise of the test could explain that rejection, or undo that pass.
        reason: Why, in a sentence.
        p_value: Adjusted for everything tested.
        level: The chance that a right inference fails.
        num_simulations: All that were run, failed and rejected ones too.
        num_draws: The draws that each truth was ranked among, after any thinning.
        ranks: Name to the ranks, 0 to `num_draws`, of the usable simulations.
        quantities: Name to its tests and effect sizes, the worst first.
        diagnosis: What is wrong and what to do, the likeliest cause first. For an inconclusive
            run, the broken premises.
        regions: For a failure that depends on the data, where it is, the worst first.
        worst_simulations: The indices of up to 20 fits to look at with `replay`, the worst first.
        error_map: What `plot_error_map` draws; None with fewer than 30 usable simulations.
        fields: For each parameter that is a series, an image or a volume, its errors by scale.
        errors_by_density: If the test of every draw rejects, the errors as it measures them, with
            their bounds, the clearest first.
        sensitivity: The smallest faults that this run would have caught.
        z_scores: Parameter to (posterior mean - truth) / posterior sd, by usable simulation.
        contraction: Parameter to 1 - posterior variance / prior variance, likewise.
        estimates: Parameter to its truth, posterior mean and posterior sd, likewise.
        divergence: With `learn=True`, how far off the posterior is at least.
        tolerance: The errors that were accepted, if any.
        failures: Index to the reason, for each simulation without a usable fit.
        fit_summary: Divergences, effective sample sizes, R-hat and the share of draws
            `outside_prior`, over all fits.
        notes: What was chosen, left out or worth knowing.
        unchecked: What the verdict says nothing about.
        seed: That of the check, as a number.
        settings: The seeds, options and versions that repeat it.
        run: The truths, data, draws and per-fit info.
        held_out: With `learn=True`, the simulations that the learned quantity has ranks for.
        set_aside: The simulations that a repair left unranked, such as those that repeat a truth.
        coverage: With a density, the expected coverage at every level, its band and its
            `direction`, such as "overconfident".
        log_densities: With a density, log q(truth | data) in each usable simulation.
        mean_log_density: Their mean as `estimate`, and its `standard_error`. Higher is better.
            It is None without a density, or if that is known not to be normalised.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(200, 20))
        >>> report = sbival.check(values[:, 1:] + 1, values[:, 0])
        >>> report.verdict, report.diagnosis[0].kind
        ('fail', 'bias')
    """

    verdict: Verdict
    reason: str
    p_value: float
    level: float
    num_simulations: int
    num_draws: int
    ranks: Mapping[str, Int[np.ndarray, " usable"]] = dataclasses.field(metadata=BULKY)
    quantities: Mapping[str, QuantityResult]
    diagnosis: tuple[Finding, ...]
    sensitivity: Sensitivity
    z_scores: Mapping[str, Float[np.ndarray, " usable"]] = dataclasses.field(metadata=BULKY)
    contraction: Mapping[str, Float[np.ndarray, " usable"]] = dataclasses.field(metadata=BULKY)
    estimates: Mapping[str, Estimates] = dataclasses.field(metadata=BULKY)
    divergence: Divergence | None
    tolerance: Tolerance | None
    failures: Mapping[int, Failure]
    fit_summary: Mapping[str, float]
    notes: tuple[str, ...]
    unchecked: tuple[str, ...]
    settings: Mapping[str, Any]
    run: Run = dataclasses.field(metadata=BULKY)
    held_out: Int[np.ndarray, " held_out"] | None = dataclasses.field(default=None, metadata=BULKY)
    set_aside: Int[np.ndarray, " set_aside"] = dataclasses.field(
        default_factory=lambda: np.zeros(0, int)
    )
    regions: tuple[Region, ...] = ()
    worst_simulations: Int[np.ndarray, " worst"] = dataclasses.field(
        default_factory=lambda: np.zeros(0, int)
    )
    error_map: ErrorMap | None = None
    fields: Mapping[str, FieldErrors] = dataclasses.field(default_factory=dict)
    errors_by_density: Mapping[str, LocalError] = dataclasses.field(default_factory=dict)
    coverage: Coverage | None = None
    log_densities: Float[np.ndarray, " usable"] | None = dataclasses.field(
        default=None, metadata=BULKY
    )
    mean_log_density: MeanLogDensity | None = None
    seed: int = dataclasses.field(default=0, metadata=BULKY)

    @property
    def failed(self) -> Int[np.ndarray, " failed"]:
        """Indices of the simulations that gave no usable fit."""
        return np.array(sorted(self.failures), int)

    @property
    def ranked(self) -> Int[np.ndarray, " usable"]:
        """Indices of the usable simulations, in the order of `ranks`."""
        usable = np.ones(self.run.num_simulations, bool)
        for left_out in (self.run.failed, self.run.rejected, self.failed, self.set_aside):
            usable[left_out] = False
        return np.flatnonzero(usable)

    def expected_coverage(self, level: float) -> float:
        """How often the sampler's highest-density region of this level held the truth.

        Args:
            level: The region's credibility, such as 0.9.

        Returns:
            A share of the simulations. Below `level` is overconfident, and above it conservative.

        Raises:
            ValueError: If the check had no density, or `level` is not from 0 to 1.
        """
        return self._known_coverage().at(inputs.fraction("level", level, closed=True))

    def calibrated_level(self, coverage: float) -> float:
        """The level whose highest-density region does hold the truth this often.

        That holds on average over the prior, for data that the simulator makes.

        Args:
            coverage: The wanted share, such as 0.9.

        Returns:
            The credibility to ask of the sampler. If the draws or the simulations are too few to
            resolve it, that is 1, and a warning says so.

        Raises:
            ValueError: If the check had no density, or `coverage` is not between 0 and 1.
        """
        curve = self._known_coverage()
        if (level := curve.level_for(inputs.fraction("coverage", coverage))) == 1:
            inputs.warn(
                f"This run cannot resolve the level for a coverage of {coverage:g}, and gives 1: "
                + curve.why_unresolved(coverage)
            )
        return level

    def plot(
        self,
        quantities: list[str] | None = None,
        *,
        labels: Labels = None,
        colors: Colors = None,
        ax: Any = None,
    ) -> Any:
        """Draw every parameter's errors, and then the view in which each finding is plainest.

        Without findings, the coverage curves follow the errors. `sbival.plots` has single plots.

        Args:
            quantities: Names whose ranks to draw, in place of those views.
            labels: Name to the text to show in its place, which may hold mathtext.
            colors: A colour, or several: for what is right, what is wrong, and further lines.
            ax: Your own axes, one or several, which get the first panels in place of a new figure.

        Returns:
            A matplotlib `Figure`.

        Raises:
            ValueError: If a name is unknown, or nothing was ranked.
        """
        from sbival.plots.sheet import report_panels

        return self._sheet(lambda look: report_panels(self, quantities, look), labels, colors, ax)

    def methods(self) -> str:
        """Describe the validation for a paper.

        Returns:
            A paragraph on what was run and what it found, and then its references.
        """
        from sbival.results.methods import of_report

        return of_report(self)

    def to_pandas(self) -> Any:
        """Export the ranks to pandas.

        Returns:
            A DataFrame with a row for each usable simulation and a column for each quantity.

        Raises:
            ImportError: If pandas is not installed.
        """
        pandas, ranked, columns = optional("pandas"), self.ranked, {}
        for name, ranks in self.ranks.items():
            if len(ranks) == len(ranked):
                columns[name] = pandas.Series(ranks, ranked, "int64")
            else:  # A learned quantity has gaps at the simulations that it was trained on.
                columns[name] = pandas.Series(ranks, self.held_out, "Int64")
        frame = pandas.DataFrame(columns).rename_axis("simulation")
        frame.attrs["num_draws"] = self.num_draws
        return frame

    def to_table(self, *, labels: Labels = None) -> Any:
        """Export each parameter's errors to pandas, for `to_latex` or `to_csv`.

        Args:
            labels: Name to the text to show in its place. An array's label serves its elements.

        Returns:
            A DataFrame with a row for each parameter and each of your own quantities. It has the
            bias and the spread with their bounds, the varying bias, how often the central 68% and
            95% intervals held the truth, and the p-value. A name that a spreadsheet would take for
            a formula gets an apostrophe before it.

        Raises:
            ImportError: If pandas is not installed.
        """
        rows = {
            name: (
                *(q.bias, *q.bias_bounds, q.spread, *q.spread_bounds, q.varying_bias),
                *(q.coverage[0.68], q.coverage[0.95], q.p_value),
            )
            for name in self.ranks
            if (q := self.quantities[name]).kind in ("parameter", "user")
        }
        sizes = [f"{size}{end}" for size in ("bias", "spread") for end in ("", " low", " high")]
        columns = [*sizes, "varying bias", "coverage 68", "coverage 95", "p-value"]
        return data_frame(rows, columns, labels)

    def to_datatree(self) -> Any:
        """Export the ranks for ArviZ's `plot_ecdf_pit`.

        ArviZ would guess S from whole ranks, so they are spread evenly over 0 to 1. The rank is
        floor(value * (num_draws + 1)).

        Returns:
            An xarray DataTree with the group `prior_sbc`, and `held_out_sbc` with `learn=True`.

        Raises:
            ImportError: If xarray is not installed.
        """
        xarray, ranked = optional("xarray"), self.ranked
        random = np.random.default_rng(self.seed)
        groups: dict[str, Any] = {}
        for name, ranks in self.ranks.items():
            # The margin keeps rounding from carrying a value over into the next rank.
            values = (ranks + random.uniform(1e-6, 1 - 1e-6, len(ranks))) / (self.num_draws + 1)
            complete = len(ranks) == len(ranked)
            places = {"chain": [0], "draw": ranked if complete else self.held_out}
            # A DataTree reads a slash as a path, and a variable cannot have a dimension's name.
            allowed = name.replace("/", "\N{DIVISION SLASH}") + "_" * (name in places)
            group = groups.setdefault("prior_sbc" if complete else "held_out_sbc", {})
            group[allowed] = xarray.DataArray(values[None], places, list(places))
        attrs = {"num_draws": self.num_draws}
        return xarray.DataTree.from_dict(
            {name: xarray.Dataset(variables, attrs=attrs) for name, variables in groups.items()}
        )

    def _known_coverage(self) -> Coverage:
        if self.coverage is None:
            raise ValueError(
                "This report has no expected coverage, which needs the sampler's density. Give "
                "log_density=, or use a network's sampler such as sbi_sampler; with only=, name "
                "'hpd' too. report.quantities[name].coverage has that of a parameter's central "
                "intervals."
            )
        return self.coverage

    def _document(self) -> Document:
        from sbival.results.report_document import report_document

        return report_document(self)
