"""The words for broken premises: what was seen, what to do, and what that means for the verdict."""

from collections.abc import Iterator

from sbival.core.findings import Cause, FaultKind, Finding
from sbival.core.formatting import listed
from sbival.diagnostics.premises.contract import Breach, Variant
from sbival.diagnostics.premises.settling import Decision, Settled
from sbival.explain.findings.wording import capitalised
from sbival.explain.remedies.causes import funnel_remedy

_FROM_THE_PRIOR = "Draw each simulation's parameters afresh from the prior that the sampler uses."
_PLAIN_SAMPLING = "Turn off antithetic or quasi-random sampling while you validate."
_SIMULATE = "Judge the sampler by simulation, with sbival.validate or a model's near()."
_SEE_THE_SHAPE = "Check again without the tolerance to see how the shape is wrong."
_MEND_FITS = "Mend the missing fits first; report.failures has the reason for each."
_MORE_DRAWS = (
    "Draws with a tiny effective size cannot stand for a posterior. Take more draws, or bring the "
    "proposal closer to the posterior, and check the weights."
)
_WORDS: dict[FaultKind | Variant, tuple[str, str | None]] = {
    "missing_fits": ("{count:,} of {total:,} simulations gave no usable fit", _MEND_FITS),
    "too_many_failed": (
        "{count:,} of {total:,} simulations gave no usable fit, more than max_failed = {value:g}",
        _MEND_FITS,
    ),
    "overdue": (
        "{simulations} did not finish: {quoted}",
        "Find out why with sbival.replay. fit_timeout= stops such fits, and goes on.",
    ),
    "non_finite_chains": ("{count:,} of {total:,} chains gave NaN or infinity", None),
    "divergences": (
        "{count:,} of the {total:,} fits have divergences, so their chains may miss a part of the "
        "posterior",
        None,
    ),
    "stale_bounds": (
        "in {count:,} of the fits, the sampler's draws disagree with its own constraints",
        "It maps draws back with a stale bound when a site's support depends on another site.",
    ),
    "simulator": (
        "a distribution's draws disagree with its density, so the fault is in the model",
        "{quoted} Mend that first: the simulations follow its draws, and the fits its density.",
    ),
    "shared_randomness": (
        "the fits share their random numbers, so one Monte Carlo error repeats in all of them",
        "Draw all random numbers from the key that the sampler gets, and reuse no seed or grid.",
    ),
    "grid": (
        "the draws are not independent: they are evenly spread, like a Sobol sequence or a grid of "
        "quantiles, and the fits share their random numbers, if any",
        _PLAIN_SAMPLING,
    ),
    "antithetic": ("the draws are not independent: they come in antithetic pairs", _PLAIN_SAMPLING),
    "stratified": (
        "the draws are not independent: they are evenly spread, like stratified draws, a Sobol "
        "sequence or a grid of quantiles",
        _PLAIN_SAMPLING,
    ),
    "repeats": (
        "the draws are not independent: they repeat in {value:.0%} of the fits",
        "Return the draws before they are resampled, with their log_weights.",
    ),
    "autocorrelation": (
        "the draws are autocorrelated: thin by {value}",
        "Run chains {value} times as long, so that thinning leaves enough draws.",
    ),
    "few_effective_draws": (
        "the fits have a median effective size of only {value:.2g}",
        _MORE_DRAWS,
    ),
    "short_fits": ("{count:,} of the fits have a tiny effective size", _MORE_DRAWS),
    "rounding": (
        "the values of {names} are rounded too coarsely to show the posterior",
        "Keep more digits, or subtract its offset. If the data fix its value, exclude= it.",
    ),
    "before_transform": (
        "the draws of {names} were rounded before a transform, and the truths were not",
        "Keep more digits, or check the draws on the scale on which they were rounded.",
    ),
    "constant_truths": ("the truths do not vary in {names}", _FROM_THE_PRIOR),
    "truths_on_grid": (
        "the truths of {names} lie on a grid, and are no draws from a prior",
        _FROM_THE_PRIOR,
    ),
    "repeated_truths": (
        "only {count:,} of the {total:,} simulations have truths of their own, and the others "
        "repeat those",
        "Simulate one data set for each draw from the prior.",
    ),
    "stray_truths": (
        "the truths of {names} do not follow the prior",
        "If they come from a proposal, as in a later round, give it as log_proposal=. If you "
        "dropped simulations for their data, put them back and use reject=. Otherwise check that "
        "the prior is the one that was simulated from, and its log -inf outside its support.",
    ),
    "not_the_proposal": (
        "the truths of {names} do not follow log_proposal",
        "Give the proposal that these very simulations were drawn from, which for sbi's posterior "
        "includes its default x. For several rounds together, that is their mixture.",
    ),
    "unreached": (
        "only {value:.2g} draws of a typical fit lie where the proposal does",
        "Take many more draws, as with num_draws=2000. If that does not help, the posterior lies "
        "far from the truths.",
    ),
    "no_power": (
        "there are too few simulations for any test to reject",
        "Run more; sbival.required_simulations says how many a given fault needs.",
    ),
    "no_fit": ("no simulation gave a usable fit", None),
    "nothing_varies": ("every quantity equals its draws, so there is nothing to rank", None),
    "no_density": ("the tolerance is for the coverage, and there is no density that varies", None),
    "like_the_prior": (
        "the draws look alike for every data set, and the prior itself has the right coverage",
        "Check again without the tolerance.",
    ),
    "few_chains": ("{count} chains can show little, and {total} are needed", None),
    "unmoved": ("the kernel hardly moves {names}, which no test can fault", None),
    "divergent_fit": (
        "{count:,} of the transitions diverged, so the chains may miss a part of the posterior",
        None,
    ),
    "short_chains": (
        "the chains hold only {value:.0f} effective draws of {names}, and {total} are needed",
        None,
    ),
    "chains_disagree": (
        "the chains disagree on {names}, with an R-hat of {value:.2f}",
        "Run them for longer.",
    ),
    "refit_is_stuck": (
        "the refit hardly moves {names}, so an error there would go unseen",
        _SIMULATE,
    ),
    "unweighed_mode": (
        "the posterior has another mode, which the refit could not weigh",
        _SIMULATE,
    ),
    "nothing_moves": ("the refit could move no parameter", _SIMULATE),
    "unproved_tolerance": (
        "the tolerance is not proved for {names}: that takes about {count:,} {units}",
        "Give about {count:,} {units}, or accept a wider tolerance.",
    ),
    "looks_outside": (
        "the error in {names} looks larger than the tolerance; about {count:,} {units} would tell",
        "Give more {units}, accept a wider tolerance, or lessen the error.",
    ),
    "unbounded": (
        "the error in {names} has no bound, so the tolerance is not proved",
        "Give more {units}. If the tails are very heavy, judge the log or arcsinh by transform=.",
    ),
    "shape_of": (
        "the shape in {names} is wrong, by as much as a bias of {value:.2g} sd would make it, and "
        "the measured bias and width do not explain that",
        _SEE_THE_SHAPE,
    ),
    "shape_of_all": (
        "the posterior's shape is wrong, by as much as a bias of {value:.2g} sd would make it, and "
        "the measured bias and width do not explain that",
        _SEE_THE_SHAPE,
    ),
    "local_error": (
        "the error in {names} changes with the data, and may exceed the tolerance",
        "Check again without the tolerance to see where, or give more simulations.",
    ),
}
"""For each variant of a breach, or else its kind: what was seen, and the usual remedy."""
_CAUSES: dict[FaultKind, Cause] = {
    "autocorrelation": "autocorrelation",
    "dependent_draws": "dependent_draws",
    "divergences": "funnel",
    "few_effective_draws": "few_effective_draws",
    "shared_randomness": "fixed_key",
    "simulator": "faulty_simulator",
    "stale_bounds": "stale_bounds",
}
"""What the remedy of a breach cures, where that is a fault of the sampler or of the model."""


def _filled(template: str, breach: Breach) -> str:
    noun = "simulation" if len(breach.simulations) == 1 else "simulations"
    words = {
        "names": listed(breach.quantities, 8 if breach.variant == "unmoved" else 4),
        "simulations": f"{noun} {listed(breach.simulations, 4)}",
        "quoted": " ".join(breach.quoted),
        "units": "draws" if breach.counts_draws else "simulations",
    }
    return template.format_map(vars(breach) | words)


def clause(breach: Breach) -> str:
    """What was seen, as a clause whose first letter may be made a capital."""
    return _filled(_WORDS[breach.variant or breach.kind][0], breach)


def usual_remedy(breach: Breach) -> str | None:
    """What to do about the breach, if nothing is known of the sampler."""
    template = _WORDS[breach.variant or breach.kind][1]
    return template and _filled(template, breach)


def plain_finding(breach: Breach) -> Finding:
    """The breach as it stands in a diagnosis, if nothing is known of the sampler."""
    text = f"{capitalised(clause(breach))}."
    return Finding(breach.kind, text, breach.quantities, remedy=usual_remedy(breach))


def finding(breach: Breach, settled: Settled) -> Finding:
    """The breach as it stands in a diagnosis, with the remedy that suits the run's sampler."""
    sampler, remedy = settled.run.facts.sampler, usual_remedy(breach)
    sizes = {"autocorrelation": breach.value, "unproved_tolerance": breach.count or None}
    size = sizes.get(breach.kind)
    if breach.kind == "divergences":
        remedy = funnel_remedy(settled.run, settled.names, settled.sampled_draws)
    elif breach.kind == "stale_bounds":
        cure = sampler.cures.get("stale_bounds", "Make it compute the bounds anew for each draw.")
        remedy = f"{remedy} {cure}"
    elif breach.kind == "autocorrelation" and size and sampler.thinning:
        more = sampler.thinning * size
        remedy = f"Raise the thinning from {sampler.thinning} to {more}: thinning={more}."
    text, cause = f"{capitalised(clause(breach))}.", _CAUSES.get(breach.kind) if remedy else None
    return Finding(breach.kind, text, breach.quantities, size, remedy, cause)


def in_diagnosis(settled: Settled) -> tuple[Breach, ...]:
    """The breaches that caused an inconclusive verdict. For a failure, those of dependent draws."""
    if not settled.decision.is_wrong:
        return settled.decision.causes
    return tuple(
        breach
        for breach in settled.breaches
        if breach.kind in ("shared_randomness", "dependent_draws")
        or (breach.kind == "autocorrelation" and breach.blocks_pass)
    )


def findings(settled: Settled) -> Iterator[Finding]:
    """The breaches that belong in the diagnosis."""
    for breach in in_diagnosis(settled):
        # If the inference is wrong anyway, slow mixing is a symptom, and thinning is no cure.
        is_symptom = settled.decision.is_wrong and breach.kind == "autocorrelation"
        worded = finding(breach, settled)
        yield worded.with_remedy(None) if is_symptom else worded


def reason(decision: Decision) -> str:
    """Why the verdict is inconclusive."""
    named = decision.causes if decision.only_together else decision.causes[:1]
    seen = ", and ".join(map(clause, named))
    if not decision.explain_rejection:
        lead = "" if named[0].kind == "unproved_tolerance" else "nothing was rejected, but "
        return f"{lead}{seen}."
    return f"{seen}. That alone could explain why the tests reject, so the inference may be right."


def repair_notes(settled: Settled) -> Iterator[str]:
    """Say which simulations or draws a repair merged. Thinning and lost fits are told elsewhere."""
    for breach in settled.repaired:
        if breach.kind == "repeated_truths":
            yield f"{capitalised(clause(breach))}. One simulation was judged for each truth."
        elif breach.variant == "repeats":
            yield (
                "The draws repeat, so their counts were taken as weights, and each fit gave "
                f"{settled.run.num_draws:,} of its {breach.total:,}."
            )
