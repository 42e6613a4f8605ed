"""A report as plain text."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sbival.diagnostics.power import STATED_POWER
from sbival.inputs import listed

if TYPE_CHECKING:
    from sbival.diagnostics.report import Report

_WIDTH = 100
_MOST_ROWS = 8
_FAULT_OF = {
    "prior": "are the prior's doing, not the sampler's,",
    "simulator": "raised an error in the simulator",
    "sampler": "failed in the sampler",
    "quantity": "could not be ranked",
    "unfinished": "did not finish",
}


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that a terminal only shows it."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def p_text(p_value: float) -> str:
    """A p-value to two digits."""
    return "< 1e-12" if p_value < 1e-12 else f"{p_value:.2g}"


def verdict_line(report: "Report") -> str:
    """The verdict and its reason."""
    return f"{report.verdict.upper()}: {report.reason}"


def table(rows: Sequence[Sequence[str]]) -> str:
    """Rows in aligned columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(f"  {line}" for line in lines)


def _wrapped(text: str, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        printable(text),
        _WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
    )


def _section(title: str, items: Iterable[str]) -> str:
    lines = [_wrapped(item, "  - ", "    ") for item in items]
    return "\n".join([title, *lines]) if lines else ""


def summary(report: "Report") -> str:
    """The verdict first, then what is wrong, the worst quantities and the limits."""
    usable = report.num_simulations - len(report.failures) - len(report.run.rejected)
    counted = "" if usable == report.num_simulations else f" ({usable:,} usable)"
    p_value = p_text(report.p_value)
    heading = (
        f"{_wrapped(verdict_line(report))}\n"
        f"p {p_value if '<' in p_value else '= ' + p_value} at level {report.level:g}; "
        f"{report.num_simulations:,} simulations{counted}, {report.num_draws:,} draws each, "
        f"{len(report.quantities):,} quantities"
    )
    parts = [
        heading,
        _section("What is wrong", (finding.text for finding in report.diagnosis)),
        _worst_quantities(report),
        _section("What this run could catch", _power(report)),
        _section("Fits", [*_failures(report), *_fit_diagnostics(report)]),
        _section("Notes", report.notes),
        _section("Not checked", report.unchecked if report.verdict != "fail" else ()),
    ]
    return "\n\n".join(part for part in parts if part)


def _worst_quantities(report: "Report") -> str:
    judged = [(n, q, q.p_value) for n, q in report.quantities.items() if q.p_value is not None]
    if not judged:
        return ""
    rows = [["quantity", "p-value", "chi-square", "50/80/90/95% cover", "contraction", ""]]
    for name, result, p_value in judged[:_MOST_ROWS]:
        own = result.kind in ("parameter", "user")
        rows.append(
            [
                name,
                p_text(p_value),
                p_text(result.chi_square_p_value),
                " ".join(f"{100 * share:3.0f}" for share in result.coverage.values())
                if own
                else "",
                f"{np.median(report.contraction[name]):.2f}" if name in report.contraction else "",
                result.problem or "ok",
            ]
        )
    lines = [
        "Quantities, worst first (p-values allow for all tests; chi-square's does not)",
        table(rows),
    ]
    if rest := judged[_MOST_ROWS:]:
        rejected = sum(result.rejected for _, result, _ in rest)
        lines.append(f"  and {len(rest):,} more, {rejected or 'none'} of them rejected")
    return "\n".join(lines)


def _power(report: "Report") -> Iterable[str]:
    if report.verdict == "fail" or not report.quantities:
        return
    bias, narrow, wide = report.sensitivity
    caught = [
        bias and f"a bias of {bias:.2g} posterior sd",
        narrow and f"a posterior {100 * narrow:.2g}% too narrow",
        wide and f"one {float(f'{100 * wide:.2g}'):g}% too wide",
    ]
    if faults := [fault for fault in caught if fault]:
        yield (
            f"In any one parameter, {STATED_POWER:.0%} of the time: {', or '.join(faults)}. "
            "Smaller faults need more simulations."
        )
    else:
        yield "Next to nothing: no fault would be caught reliably. Run more simulations."


def _failures(report: "Report") -> Iterable[str]:
    for stage, fault in _FAULT_OF.items():
        indices = sorted(i for i, failure in report.failures.items() if failure.stage == stage)
        if indices:
            first = report.failures[indices[0]].message.strip().splitlines()[-1]
            yield (
                f"{len(indices):,} of the simulations {fault} and were not ranked: "
                f"{listed(indices)}. The first: {first}"
            )
    if rejected := len(report.run.rejected):
        yield f"{rejected:,} of the simulations were rejected by the rule on the data, unfitted."


def _fit_diagnostics(report: "Report") -> Iterable[str]:
    fits = report.fit_summary
    if "divergences" in fits:
        yield (
            f"{fits['divergences']:,} divergences, in {fits['divergent_fits']:,} of the fits, "
            "which stay in the test."
            if fits["divergences"]
            else "No divergences."
        )
    if "median_ess" in fits:
        yield (
            f"Effective sample size of each fit's worst parameter: median "
            f"{fits['median_ess']:.0f}, least {fits['least_ess']:.0f}. R-hat is above 1.1 in "
            f"{fits['high_r_hat_fits']:,} of the fits."
        )
    if fits.get("stuck_fits"):
        yield f"A chain is stuck in {fits['stuck_fits']:,} of the fits; see run.info['stuck']."
