"""The document of a `Report`: its words, its table of quantities, and what its JSON adds."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sbival.core.formatting import listed, p_statement, p_text, percent, verdict_line
from sbival.core.records import STATED_POWER, Sensitivity
from sbival.core.types import OUTSIDE_PRIOR
from sbival.diagnostics.candidates.fits import short_fits
from sbival.diagnostics.ranks.effects import INTERVALS
from sbival.documents.model import Document, Figure, Section, Table
from sbival.results.sizes import sizes_table
from sbival.stats.error_profiles import profile

if TYPE_CHECKING:
    from sbival.results.report import Report

_MOST_PRINTED, _MOST_ON_PAGE = 8, 12
_LONGEST_PROBLEM = 100
_WORST_SHOWN = 5
_MORE = "Smaller faults need more simulations."
_NO_CAUSE = "The errors single out no cause."
_SUSPECTS = (
    "Compare the sampler's model with the simulator. Common slips are a variance given for an sd, "
    "a rate for a scale, a lost Jacobian, and data that count twice or not at all."
)
_SUSPECTS_IN_NETWORK = (
    "Check that the network was trained on this prior and simulator, with data in the same units. "
    "If it was, train it for longer and on more simulations."
)
_FAULT_OF = {
    "prior": "are the prior's doing, not the sampler's,",
    "simulator": "raised an error in the simulator",
    "sampler": "failed in the sampler",
    "quantity": "could not be ranked",
    "unfinished": "did not finish",
}


def report_document(report: Report) -> Document:
    """The verdict first, then what is wrong, the worst quantities and the limits."""

    def figures() -> Iterator[Figure]:
        from sbival.plots.sheet import page_figures

        yield from page_figures(report) if report.ranks else ()

    usable, failed = len(report.ranked), report.verdict == "fail"
    counted = "" if usable == report.num_simulations else f" ({usable:,} usable)"
    # An inconclusive run's first finding is its headline, so the list does not repeat it.
    findings = report.diagnosis if failed else report.diagnosis[1:]
    return Document(
        format="sbival-report",
        data=report,
        derived=lambda: _derived_keys(report),
        headline=verdict_line(report.verdict, report.reason),
        verdict=report.verdict,
        subheading=(
            f"{p_statement(report.p_value)} at level {report.level:g}; "
            f"{report.num_simulations:,} simulations{counted}, {report.num_draws:,} draws each, "
            f"{len(report.quantities):,} quantities"
        ),
        parts=[
            Section("What is wrong", [finding.text for finding in findings]),
            Section("Where", [*_places(report)]),
            Section("What to do", [*_what_to_do(report)]),
            _sizes(report),
            _worst_quantities(report),
            Section("Expected coverage of highest-density regions", [*_coverage(report)]),
            Section("What this run could catch", [*_power(report)]),
            Section("Fits", [*_failures(report), *_outside_prior(report), *_mixing(report)]),
            Section("Notes", report.notes),
            Section("Not checked", () if failed else report.unchecked),
        ],
        figures=figures,
        settings=report.settings,
    )


def _derived_keys(report: Report) -> dict[str, Any]:
    """The summaries that the JSON has in place of arrays with a value for each simulation."""
    keys = {
        "failed": report.failed,
        "num_rejected": len(report.run.rejected),
        "median_contraction": {n: np.median(c) for n, c in report.contraction.items()},
    }
    if (view := report.error_map) is not None:
        along = profile(view.coordinates[view.over[0]], view.errors[view.quantity])
        keys["error_map"] = {"quantity": view.quantity, "over": view.over[0], **along._asdict()}
    return keys


def _places(report: Report) -> Iterable[str]:
    yield from (region.text for region in report.regions)
    if report.regions:
        yield "sbival.plots.plot_error_map(report) shows the error over the data."
    if report.verdict == "fail" and len(report.worst_simulations):
        worst = listed(report.worst_simulations[:_WORST_SHOWN])
        replay = " sbival.replay repeats one." if report.run.facts.is_replayable else ""
        yield f"The worst fits are those of simulations {worst}.{replay}"


def _what_to_do(report: Report) -> Iterable[str]:
    """The remedies, or else where such a sampler's fault usually lies, which claims no cause."""
    remedies = dict.fromkeys(finding.remedy for finding in report.diagnosis if finding.remedy)
    yield from remedies
    if report.verdict != "fail":
        return
    facts = report.run.facts
    if not remedies:
        yield f"{_NO_CAUSE} {_SUSPECTS_IN_NETWORK if facts.sampler.is_network else _SUSPECTS}"
    if facts.sampler.is_network and not facts.from_proposal:
        yield "sbival.recalibrate(report) can lessen a bias or a wrong width with no more training."


def _sizes(report: Report) -> Table:
    sized = {n: q for n, q in report.quantities.items() if q.kind in ("parameter", "user")}
    sure = f"all bounds hold together {100 * (1 - report.level):g}% of the time"
    return sizes_table(f"Errors, largest first ({sure})", sized)


def _worst_quantities(report: Report) -> Table:
    judged = [(n, q, q.p_value) for n, q in report.quantities.items() if q.p_value is not None]
    rows = [["quantity", "p-value", "chi-square", "50/68/80/90/95% cover", "contraction", ""]]
    for name, result, p_value in judged[:_MOST_ON_PAGE]:
        coverage = " ".join(f"{100 * share:3.0f}" for share in result.coverage.values())
        rows.append(
            [
                result.title(name),
                p_text(p_value),
                p_text(result.chi_square_p_value) if name in report.ranks else "",
                coverage if result.kind in ("parameter", "user") else "",
                f"{np.median(report.contraction[name]):.2f}" if name in report.contraction else "",
                textwrap.shorten(result.problem or "ok", _LONGEST_PROBLEM, placeholder="..."),
            ]
        )

    def footer(shown: int) -> str:
        rest = [result.rejected for _, result, _ in judged[shown:]]
        rejected = "all" if len(rest) > 1 and all(rest) else sum(rest) or "none"
        return f"and {len(rest):,} more, {rejected} of them rejected" if rest else ""

    title = "Quantities, worst first (p-values allow for all tests; chi-square's does not)"
    return Table(title, rows if judged else [], most_printed=_MOST_PRINTED, footer=footer)


def _coverage(report: Report) -> Iterable[str]:
    if (curve := report.coverage) is not None:
        held = ", ".join(f"{curve.at(level):.0%}" for level in INTERVALS[:-1])
        yield curve.in_words()
        yield (
            f"The 50, 68, 80, 90 and 95% regions hold the truth {held} and "
            f"{curve.at(INTERVALS[-1]):.0%} of the time."
        )
        if curve.direction and (level := curve.level_for(0.9)) < 1:
            yield f"To hold it 90% of the time, take the {100 * level:.4g}% region."
        elif curve.direction:
            yield f"No region was seen to hold it 90% of the time: {curve.why_unresolved(0.9)}"
    if (mean := report.mean_log_density) is not None:
        yield f"The truth's mean log density is {mean:.3f}; higher is better."


def _outside_prior(report: Report) -> Iterable[str]:
    if (share := report.fit_summary.get(OUTSIDE_PRIOR)) is None:
        return
    if (most := report.fit_summary.get("most_outside_prior")) is None:
        yield f"About {percent(share)} of the draws lie outside the prior, going by the truths."
    elif not share:
        yield "No draw fell outside the prior's support."
    else:
        rejects = report.run.facts.sampler.rejects_outside_prior
        yield (
            f"{percent(share)} of the draws fell outside the prior's support, and were "
            f"{'rejected' if rejects else 'kept'}; for the worst data set, {percent(most)}."
        )


def _power(report: Report) -> Iterable[str]:
    # Under a tolerance, the bounds say more than the power does.
    if report.p_value <= report.level or not report.quantities or report.tolerance is not None:
        return
    by_ranks, by_density = report.sensitivity, report.sensitivity.density
    often = f"{STATED_POWER:.0%} of the time"
    if of_draws := by_density and _faults_caught(by_density):
        yield f"By testing every draw, in a typical parameter, {often}: {of_draws}."
    if of_ranks := _faults_caught(by_ranks):
        lead = "By the ranks, which also see a missed mode, in" if of_draws else "In"
        yield f"{lead} any one parameter, {often}: {of_ranks}. {_MORE}"
    elif of_draws:
        yield "By the ranks, which alone see a missed mode: next to nothing. Run more simulations."
    else:
        yield "Next to nothing: no fault would be caught reliably. Run more simulations."


def _faults_caught(least: Sensitivity) -> str:
    caught = [
        least.bias and f"a bias of {least.bias:.2g} posterior sd",
        least.too_narrow and f"a posterior {100 * least.too_narrow:.2g}% too narrow",
        least.too_wide and f"one {percent(least.too_wide)} too wide",
    ]
    return ", or ".join(fault for fault in caught if fault)


def _failures(report: Report) -> Iterable[str]:
    for stage, fault in _FAULT_OF.items():
        indices = sorted(i for i, failure in report.failures.items() if failure.stage == stage)
        if indices:
            # The message may be a traceback, whose last line names the exception.
            first = report.failures[indices[0]].message.strip().splitlines()[-1]
            yield (
                f"{len(indices):,} of the simulations {fault} and were not ranked: "
                f"{listed(indices)}. The first: {first}"
            )
    if rejected := len(report.run.rejected) - len(report.run.ruled_out):
        yield f"{rejected:,} of the simulations were rejected by the rule on the data, unfitted."


def _divergences(report: Report) -> str:
    fits, run = report.fit_summary, report.run
    count, total = fits["divergences"], fits.get("transitions")
    if not count:
        return f"No divergences in {total:,} transitions." if total else "No divergences."
    usable = len(report.ranked)
    where = f"in {fits['divergent_fits']:,} of the {usable:,} fits, which stay in the test."
    if total:
        return f"{count:,} divergences of {total:,} transitions ({percent(count / total)}), {where}"
    draws = usable * (run.num_draws or report.num_draws)
    thinning = run.facts.sampler.thinning or 1
    steps = f", thinned from {draws * thinning:,} steps" if thinning > 1 else ""
    return (
        f"{count:,} divergences beside {draws:,} draws{steps}, {where} To see of how many "
        "transitions, give 'transitions' in each fit's info."
    )


def _mixing(report: Report) -> Iterable[str]:
    fits = report.fit_summary
    if "divergences" in fits:
        yield _divergences(report)
    if "median_ess" in fits:
        yield (
            f"Effective sample size of each fit's worst parameter: median "
            f"{fits['median_ess']:.0f}, least {fits['least_ess']:.0f}. R-hat is above 1.1 in "
            f"{fits['high_r_hat_fits']:,} of the fits."
        )
    if "median_effective_size" in fits:
        yield (
            f"Effective size of a fit, by its weights and length: median "
            f"{fits['median_effective_size']:,.0f}, least {fits['least_effective_size']:,.0f}."
        )
    if len(short := short_fits(report.run, report.num_draws)):
        fate = "were set aside" if np.isin(short, report.set_aside).all() else "stay in the test"
        yield (
            f"In {len(short):,} of the fits it is under the {report.num_draws:,} draws that are "
            f"ranked, so their draws repeat. They {fate}: {listed(short)}."
        )
    if fits.get("stuck_fits"):
        yield f"A chain is stuck in {fits['stuck_fits']:,} of the fits; see run.info['stuck']."
