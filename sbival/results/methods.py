"""A paragraph for a paper on what a check ran and found, with its references."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from sbival.core.formatting import listed, p_statement
from sbival.core.records import STATED_POWER, Tolerance

if TYPE_CHECKING:
    from sbival.results.fit import FitReport
    from sbival.results.report import Report

_REFERENCES = {
    "Talts et al. 2018": "Talts et al. (2018). Validating Bayesian inference algorithms with "
    "simulation-based calibration. arXiv:1804.06788.",
    "Säilynoja et al. 2022": "Säilynoja, Bürkner and Vehtari (2022). Graphical test for discrete "
    "uniformity and its applications in goodness-of-fit evaluation and multiple sample comparison. "
    "Statistics and Computing 32.",
    "Modrák et al. 2023": "Modrák et al. (2023). Simulation-based calibration checking for "
    "Bayesian computation: the choice of test quantities shapes sensitivity. arXiv:2211.02383.",
    "Lemos et al. 2023": "Lemos et al. (2023). Sampling-based accuracy testing of posterior "
    "estimators for general inference. arXiv:2302.03026.",
    "Hermans et al. 2022": "Hermans et al. (2022). A trust crisis in simulation-based inference? "
    "arXiv:2110.06581.",
    "Yao and Domke 2023": "Yao and Domke (2023). Discriminative calibration. arXiv:2305.14593.",
    "Vehtari et al. 2024": "Vehtari, Simpson, Gelman, Yao and Gabry (2024). Pareto smoothed "
    "importance sampling. JMLR 25.",
}
_TESTED = {
    "log_likelihood": ("the log-likelihood", "Modrák et al. 2023"),
    "tarp": ("the coverage of regions around reference points", "Lemos et al. 2023"),
    "hpd": ("the expected coverage of highest-density regions", "Hermans et al. 2022"),
    "learned": ("the output of a classifier trained to find the truth", "Yao and Domke 2023"),
    "shape": ("the correlations and the shape of the joint posterior", None),
    "scales": ("the width of each field by wavelength", None),
}
"""By the family of a built-in quantity, what its tests are about and where they come from."""
_MOST_FINDINGS = 3


class _Citations(list[str]):
    def __call__(self, key: str | None) -> str:
        """Note the work for the list of references, and give its citation."""
        self.extend([key] if key else [])
        return f" ({key})" if key else ""

    def after(self, sentences: list[str]) -> str:
        references = sorted(_REFERENCES[key] for key in set(self))
        return "\n\n".join(filter(None, [" ".join(sentences), "\n".join(references)]))


def of_report(report: Report) -> str:
    """The text of `Report.methods`."""
    cite, run, fits = _Citations(), report.run, report.fit_summary
    sentences = [
        f"We validated the inference by simulation-based calibration{cite('Talts et al. 2018')}, "
        f"with sbival {report.settings['check']['versions']['sbival']}.",
        f"Each of {report.num_simulations:,} data sets was simulated from its own true parameters "
        f"and fitted, and the truth was ranked among {report.num_draws:,} posterior draws.",
        *_sampler(report),
    ]
    if run.facts.from_proposal:
        sentences.append("The truths came from a proposal, and the draws were resampled to match.")
    if left_out := report.num_simulations - len(report.ranked):
        sentences.append(
            f"{left_out:,} of the simulations were not ranked, {len(report.failed):,} of them "
            "for want of a usable fit."
        )
    if fits.get("divergences"):
        sentences.append(
            f"The {fits['divergent_fits']:,} fits with divergences stayed in the test."
        )
    judged = [result for result in report.quantities.values() if result.p_value is not None]
    families = {result.family for result in judged if result.kind in ("density", "joint")}
    if count := sum(result.kind in ("parameter", "user") for result in judged):
        tests = f"the ranks for uniformity{cite('Säilynoja et al. 2022')}"
        tests = "the bias and the width against a tolerance" if report.tolerance else tests
        local = ", overall and in parts of the data" * (report.error_map is not None)
        what = "quantity" if count == 1 else "quantities"
        sentences.append(f"For {count:,} scalar {what}, we tested {tests}{local}.")
    if others := [text + cite(key) for name, (text, key) in _TESTED.items() if name in families]:
        *first, last = others
        sentences.append(f"We also tested {', '.join(first)}{', and ' * bool(first)}{last}.")
    if "density" in families:
        sentences.append("The draws themselves were tested against the posterior's density.")
    sentences += _outcome(report)
    if report.passed and not report.tolerance and (bias := report.sensitivity.bias):
        sentences.append(
            f"The ranks alone would catch a bias of {bias:.2g} posterior standard deviations in "
            f"any one parameter {STATED_POWER:.0%} of the time."
        )
    return cite.after(sentences)


def _sampler(report: Report) -> Iterator[str]:
    facts, settings = report.run.facts.sampler, report.run.settings.get("sampler", {})
    if facts.num_warmup is not None and facts.thinning:
        chains = report.run.num_chains or 1
        yield (
            f"A fit had {chains} chain{'s' * (chains > 1)} of {settings.get('kernel', 'MCMC')} "
            f"with {facts.num_warmup:,} warm-up steps, thinned by {facts.thinning}."
        )
    elif facts.is_variational:
        yield "The fits were made by stochastic variational inference."


def _accepted(tolerance: Tolerance) -> str:
    sizes = (
        f"a bias of {tolerance.bias:g} posterior sd and an error of {tolerance.spread:.0%} in width"
    )
    coverage = f"a coverage {tolerance.coverage or 0:g} below its level"
    return ", and ".join(
        [sizes] * (tolerance.bias < float("inf")) + [coverage] * bool(tolerance.coverage)
    )


def _outcome(report: Report | FitReport) -> list[str]:
    findings = report.diagnosis[:_MOST_FINDINGS] if report.verdict == "fail" else ()
    return [
        *([f"The tolerance was {_accepted(report.tolerance)}."] if report.tolerance else []),
        f"All tests were joined in one, with a false-alarm rate of at most {report.level:g}.",
        f'The verdict was "{report.verdict}" ({p_statement(report.p_value)}): {report.reason}',
        *(finding.text for finding in findings),
    ]


def of_fit(report: FitReport) -> str:
    """The text of `FitReport.methods`."""
    cite, chains = _Citations(), f" in {report.num_chains} chains" * (report.num_chains > 1)
    sentences = [
        f"We checked the fit of {report.num_draws:,} draws{chains} with sbival "
        f"{report.settings['versions']['sbival']}.",
        "The draws were tested against the posterior's density, and compared with an independent "
        f"refit from scattered starts in these parameters: {listed(report.quantities)}.",
    ]
    if report.pareto_k is not None:
        k = f"{report.pareto_k:.2f}{cite('Vehtari et al. 2024')}"
        sentences.append(f"Pareto's k of the importance weights was {k}.")
    return cite.after(sentences + _outcome(report))
