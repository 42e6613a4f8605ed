"""Several reports side by side, in words."""

from collections.abc import Iterator

import numpy as np

from sbival.core.formatting import listed, p_text, printable, section, table, wrapped
from sbival.results.comparison import Comparison
from sbival.results.report import Report

_MOST_QUANTITIES = 6
_DIRECTIONS = {
    None: "right",
    "overconfident": "overconfident",
    "conservative": "conservative",
    "mixed": "off both ways",
}
_MISCALIBRATION = (
    "Miscalibration is the mean gap between nominal and actual coverage of the ranks, in the worst "
    "quantity. Reports that fail come last. Unlike a density, it does not reward a sharp posterior."
)


def headline(comparison: Comparison) -> str:
    """Which is best, by what, and whether that could be noise."""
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


def summary(comparison: Comparison) -> str:
    """A column for each report, then which is best, and their findings."""
    findings = [
        printable(f"{name}: {finding.text}")
        for name, report in comparison.items()
        for finding in report.diagnosis
    ]
    notes = comparison.ranking.notes
    if comparison.ranking.measure == "miscalibration" and comparison.best is not None:
        notes = (_MISCALIBRATION, *notes)
    parts = [
        table(list(_rows(comparison))),
        wrapped(headline(comparison)),
        "\n".join(findings),
        section("Notes on the ranking", notes),
    ]
    return "\n\n".join(filter(None, parts))


def _rows(comparison: Comparison) -> Iterator[list[str]]:
    reports, ranking = list(comparison.values()), comparison.ranking
    standings = [ranking.standings.get(name) for name in comparison]
    yield ["", *comparison]
    yield ["verdict", *(report.verdict for report in reports)]
    yield ["p-value", *(p_text(report.p_value) for report in reports)]
    for label, first in ((ranking.measure, 0), ("  behind the best", 2)):
        cells = (f"{own[first]:.3f} +- {own[first + 1]:.3f}" if own else "-" for own in standings)
        yield [label, *(cell.replace("0.000 +- 0.000", "0") for cell in cells)]
    if any(report.coverage for report in reports):
        curves = [report.coverage for report in reports]
        yield ["expected coverage", *(_DIRECTIONS[own.direction] if own else "-" for own in curves)]
        for level in (0.5, 0.9):
            cells = (f"{own.at(level):.0%}" if own else "-" for own in curves)
            yield [f"  of the {level:.0%} region", *cells]
    yield ["failed fits", *(str(len(report.failures)) for report in reports)]
    if any("divergences" in report.fit_summary for report in reports):
        yield ["divergences", *map(_divergences, reports)]
    worst: dict[str, float] = {}
    for report in reports:
        for name, result in report.quantities.items():
            if result.kind in ("parameter", "user"):
                worst[name] = min([worst.get(name, 1), *result.tests.values()])
    for name in sorted(worst, key=worst.__getitem__)[:_MOST_QUANTITIES]:
        labels = (f"{name}: bias in sd", "  sd over true sd", "  90% coverage", "  contraction")
        columns = [_cells(report, name) for report in reports]
        yield from ([label, *row] for label, *row in zip(labels, *columns, strict=True))


def _divergences(report: Report) -> str:
    fits = report.fit_summary
    if "divergences" not in fits:
        return "-"
    if "transitions" in fits:
        return f"{fits['divergences']:,} of {fits['transitions']:,} transitions"
    usable = report.num_simulations - len(report.failures) - len(report.run.rejected)
    return f"{fits['divergences']:,} in {usable:,} fits"


def _cells(report: Report, name: str) -> list[str]:
    if (result := report.quantities.get(name)) is None:
        return ["-"] * 4
    contraction = report.contraction.get(name)
    return [
        f"{result.bias:+.2f}",
        f"{result.spread:.2f}",
        f"{result.coverage[0.9]:.0%}",
        "-" if contraction is None else f"{np.median(contraction):.2f}",
    ]
