"""Several reports side by side, and how they rank."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from sbival.core.formatting import listed, p_text
from sbival.documents.model import Document, Figure, Section, Table
from sbival.results.base import Result
from sbival.results.report import Report

_MOST_QUANTITIES = 6
_DIRECTIONS = {None: "right", "mixed": "off both ways"}
_MISCALIBRATION = (
    "Miscalibration is the mean gap between nominal and actual coverage of the ranks, in the worst "
    "quantity. Reports that fail come last. Unlike a density, it does not reward a sharp posterior."
)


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


class Progress(NamedTuple):
    """A report's largest errors, over its parameters.

    Attributes:
        bias: The root mean square over the data, in posterior sd, as far as it is seen.
        spread: The relative error of the width.
    """

    bias: float
    spread: float


def are_rounds(reports: Mapping[str, Report]) -> bool:
    """Whether these are the rounds of a sequential method, as a proposal shows."""
    return any(report.run.facts.from_proposal for report in reports.values())


class Comparison(Result, dict[str, Report]):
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

    @property
    def progress(self) -> dict[str, Progress]:
        """Each round's largest `bias` and `spread` error, in order; empty without a proposal."""
        found = {}
        for name, report in self.items() if are_rounds(self) else ():
            results = [own for own in report.quantities.values() if own.kind == "parameter"]
            sizes = [(np.hypot(own.bias, own.varying_bias), abs(own.spread - 1)) for own in results]
            if sizes:
                found[name] = Progress(*np.max(sizes, axis=0).tolist())
        return found

    def _document(self) -> Document:
        findings = [f"{name}: {f.text}" for name, report in self.items() for f in report.diagnosis]
        notes = self.ranking.notes
        if self.ranking.measure == "miscalibration" and self.best is not None:
            notes = (_MISCALIBRATION, *notes)
        return Document(
            format="sbival-comparison",
            data={"best": self.best, "ranking": self.ranking, "progress": self.progress},
            derived=lambda: {"reports": {name: report.to_dict() for name, report in self.items()}},
            headline=_headline(self) + _progress_in_words(self.progress),
            headline_after=1,
            parts=[
                Table("Side by side", list(_rows(self)), bare=True),
                Section("What is wrong", findings, bare=True),
                Section("Notes on the ranking", notes),
            ],
            figures=self._figures,
        )

    def _panels(self, look: Any) -> list[Any]:
        from sbival.plots.comparison import comparison_panels

        return comparison_panels(self, look) if self.best is not None else []

    def _figures(self) -> Iterator[Figure]:
        caption = "The best is at 0. A right posterior stays in the grey bands."
        if self.best is not None:
            yield Figure("The ranking and the ranks", self.plot(), caption)


def _headline(comparison: Comparison) -> str:
    """Say which report is best, by which measure, and whether its lead could be noise."""
    ranking, best = comparison.ranking, comparison.best
    if best is None:
        return "None can be ranked, as they have no ranked quantity in common."
    if len(ranking.standings) == 1:
        return f"Only {best} can be ranked."
    if close := ranking.within_noise:
        return (
            f"{best} leads by {ranking.measure}, but its lead over {listed(close)} is within noise."
        )
    second, standing = list(ranking.standings.items())[1]
    failed = [comparison[name].verdict == "fail" for name in (best, second)]
    if ranking.measure == "miscalibration" and failed == [False, True]:
        return f"{best} is best: the others fail."
    errors = "a paired" if ranking.paired else "an unpaired"
    return (
        f"{best} is best by {ranking.measure}: {second} is {standing.behind:.3g} behind, with "
        f"{errors} standard error of {standing.behind_error:.2g}."
    )


def _progress_in_words(progress: Mapping[str, Progress]) -> str:
    if len(progress) < 2:
        return ""
    (start, first), *_, (end, last) = progress.items()
    return (
        f" From {start} to {end}, the largest bias went from {first.bias:.2f} to {last.bias:.2f} "
        f"posterior sd, and the largest error in width from {first.spread:.0%} to "
        f"{last.spread:.0%}."
    )


def _rows(comparison: Comparison) -> Iterator[list[str]]:
    reports, ranking = list(comparison.values()), comparison.ranking
    standings = [ranking.standings.get(name) for name in comparison]
    yield ["", *comparison]
    yield ["verdict", *(report.verdict for report in reports)]
    yield ["p-value", *(p_text(report.p_value) for report in reports)]
    if progress := comparison.progress:
        sources = ("a proposal" if own.run.facts.from_proposal else "the prior" for own in reports)
        rounds = [progress.get(name) for name in comparison]
        yield ["truths from", *sources]
        yield ["largest bias in sd", *(f"{own.bias:.2f}" if own else "-" for own in rounds)]
        yield ["largest error in width", *(f"{own.spread:.0%}" if own else "-" for own in rounds)]
    values = (_with_error(s.value, s.standard_error) if s else "-" for s in standings)
    yield [ranking.measure, *values]
    gaps = (_with_error(s.behind, s.behind_error) if s else "-" for s in standings)
    yield ["  behind the best", *gaps]
    if any(curves := [report.coverage for report in reports]):
        directions = (curve.direction if curve else "-" for curve in curves)
        yield ["expected coverage", *(_DIRECTIONS.get(word, str(word)) for word in directions)]
        for level in (0.5, 0.9):
            cells = (f"{curve.at(level):.0%}" if curve else "-" for curve in curves)
            yield [f"  of the {level:.0%} region", *cells]
    yield ["failed fits", *(str(len(report.failures)) for report in reports)]
    if any("divergences" in report.fit_summary for report in reports):
        yield ["divergences", *map(_divergences, reports)]
    least_p: dict[str, float] = {}
    for report in reports:
        for name, result in report.quantities.items():
            if result.kind in ("parameter", "user"):
                least_p[name] = min([least_p.get(name, 1), *result.tests.values()])
    for name in sorted(least_p, key=least_p.__getitem__)[:_MOST_QUANTITIES]:
        labels = (f"{name}: bias in sd", "  sd over true sd", "  90% coverage", "  contraction")
        columns = [_quantity_cells(report, name) for report in reports]
        yield from ([label, *row] for label, *row in zip(labels, *columns, strict=True))


def _with_error(value: float, error: float) -> str:
    return "0" if round(value, 3) == round(error, 3) == 0 else f"{value:.3f} +- {error:.3f}"


def _divergences(report: Report) -> str:
    fits = report.fit_summary
    if "divergences" not in fits:
        return "-"
    if "transitions" in fits:
        return f"{fits['divergences']:,} of {fits['transitions']:,} transitions"
    usable = report.num_simulations - len(report.failures) - len(report.run.rejected)
    return f"{fits['divergences']:,} in {usable:,} fits"


def _quantity_cells(report: Report, name: str) -> list[str]:
    if (result := report.quantities.get(name)) is None:
        return ["-"] * 4
    contraction = report.contraction.get(name)
    return [
        f"{result.bias:+.2f}",
        f"{result.spread:.2f}",
        f"{result.coverage[0.9]:.0%}" if result.coverage else "-",
        "-" if contraction is None else f"{np.median(contraction):.2f}",
    ]
