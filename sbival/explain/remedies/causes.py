"""What to do about a finding. Each rule needs its own evidence, and gives nothing without it."""

import string
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, get_args

import numpy as np

from sbival.core.facts import SamplerFacts
from sbival.core.findings import Cause, FaultKind, Finding
from sbival.core.formatting import listed
from sbival.core.types import Run
from sbival.core.uneven import EFFECTIVE_SIZE, GIVEN_DRAWS
from sbival.diagnostics.candidates.dependence import HARMFUL_TIME, Draws
from sbival.explain.findings.wording import label
from sbival.explain.remedies import chain_patterns, error_patterns
from sbival.explain.remedies.error_patterns import FailedRun

_ANY = set(get_args(FaultKind)) - {"shared_randomness", "dependent_draws"}
"""The kinds of finding that a remedy here can explain. The two others have their own cures."""
_OF_THE_TARGET = _ANY - {"autocorrelation"}
"""The kinds that come from sampling the wrong distribution, and not from sampling it slowly."""
SHORT_WARM_UP, _ADVISED_WARM_UP, _WARM_UP_FACTOR = 100, 500, 4
"""The steps under which a warm-up is suspect, the fewest to advise, and the least increase."""
_MANY_TROUBLED = 0.2
"""Chains count as badly tuned if more than this share of the fits diverge, stick or disagree."""
_TRAIN = "train it for longer and on more simulations, and enlarge it if that does not help."
_UNEVEN = 0.9
"""Weights matter if they leave less than this share of the draws as the effective size."""


class Remedy(NamedTuple):
    """A cause, the kinds of finding that it explains, and its cure in words."""

    cause: Cause
    kinds: Collection[str]
    text: str


def library_cure(sampler: SamplerFacts, cause: Cause, sites: Sequence[str], scale: str = "") -> str:
    """How to cure the cause in the sampler's own library; empty if its adapter does not say."""
    template = string.Template(sampler.cures.get(cause, ""))
    return template.safe_substitute(site=sites[0], sites=repr(list(sites)), scale=scale)


def _declared_prior(failed: FailedRun) -> Remedy | None:
    if sites := failed.sampler.other_priors:
        text = f"The sampler's model has another prior than the simulator for {listed(sites, 4)}."
        return Remedy("other_prior", _OF_THE_TARGET, f"{text} Give both the same prior.")
    return None


def _weights(failed: FailedRun) -> Remedy | None:
    share = failed.of_fits(EFFECTIVE_SIZE) / failed.of_fits(GIVEN_DRAWS)
    if (share < _UNEVEN).any() and failed.analysis.ignoring[: len(failed.names)].all():
        sign = "The weights are uneven, but do not move the draws towards the data"
    elif error_patterns.errors_follow_weights(failed):
        sign = "The more uneven a fit's weights are, the more it errs"
    else:
        return None
    return Remedy(
        "wrong_weights",
        _OF_THE_TARGET,
        f"{sign}. Check the weights: each log weight is the log posterior less the log proposal, "
        "of the draw in the same place.",
    )


def _float64(failed: FailedRun) -> Remedy | None:
    if sign := error_patterns.lacks_precision(failed):
        how = 'jax.config.update("jax_enable_x64", True) at the top of the script'
        return Remedy("float32", _ANY, f"float32 is too coarse: {sign}. Use float64, with {how}.")
    return None


def _modes(failed: FailedRun) -> Remedy | None:
    if (missed := chain_patterns.isolated_misses(failed)) is None:
        return None
    share = f"{100 * missed.any(1).mean():.2g}% of the fits"
    if sites := chain_patterns.switched_labels(failed, missed):
        values = f"p[{sites[0]!r}]" if len(sites) == 1 else f"jnp.stack([p[s] for s in {sites!r}])"
        if hasattr(failed.run.truth, "shape"):
            values = "p"
        return Remedy(
            "switched_labels",
            _ANY,
            f"Labels are switched in {listed(sites)}, in {share}. If the model treats the "
            f"components alike, judge them in order: transform=lambda p: {{{sites[0]!r}: "
            f"jnp.sort({values})}}. If not, order them in the prior, or start the sampler at the "
            f"prior's median. {library_cure(failed.sampler, 'switched_labels', sites)}".strip(),
        )
    if chain_patterns.funnel(failed):  # Chains miss the neck of a funnel too, which is no mode.
        return None
    if not (modal := chain_patterns.in_another_mode(failed, missed)):
        return None
    cure = (
        "Run many chains from scattered starts (num_chains=), or use a tempered sampler."
        if failed.is_mcmc
        else "Use an approximation that can hold several modes, such as a mixture or a flow. "
        "With MCMC, run many chains from scattered starts."
    )
    text = f"A mode of {listed(modal, 3)} is missed in {share}, and the others are right. {cure}"
    return Remedy("missed_mode", _ANY, text)


def non_centred_form(sampler: SamplerFacts, funnel: chain_patterns.Funnel) -> str:
    """The cure for this funnel."""
    scale, sites = funnel
    in_any_library = f"Draw z from a standard normal, and set {sites[0]} = centre + {scale} * z."
    how = library_cure(sampler, "funnel", sites, scale) or in_any_library
    return (
        f"The chains cannot enter the funnel that {listed(sites)} forms with small {scale}, and "
        f"more thinning will not help. Use the non-centred form. {how}"
    )


def funnel_remedy(run: Run, names: list[str], draws: Draws) -> str | None:
    """The cure for a funnel that the draws of a few fits show, without any evidence from ranks.

    `names` are those of the draws' columns. Right chains can show a funnel too, so this is for runs
    whose divergences say that something is amiss.
    """
    funnel = chain_patterns.funnel_in_draws(run, names, draws)
    return None if funnel is None else non_centred_form(run.facts.sampler, funnel)


def _reparameterise(failed: FailedRun) -> Remedy | None:
    funnel = chain_patterns.funnel(failed)
    return (
        None if funnel is None else Remedy("funnel", _ANY, non_centred_form(failed.sampler, funnel))
    )


def _barrier(failed: FailedRun) -> Remedy | None:
    missed = chain_patterns.isolated_misses(failed)
    if missed is None or (found := chain_patterns.barrier(failed, missed)) is None:
        return None
    return Remedy(
        "barrier",
        _ANY,
        f"The chains diverge at {found[0]} = {found[1]:.3g}, and never reach the truths beyond it. "
        "Make the log density and its gradient finite there. A root or a log of a negative number "
        "gives a NaN gradient even in the branch of a `where` that is not taken.",
    )


def _warm_up(failed: FailedRun) -> Remedy | None:
    steps = failed.sampler.num_warmup
    # Thinning hides slow mixing from the autocorrelation time, but not from the fits' diagnostics.
    struggles = (
        chain_patterns.troubled_fits(failed).mean() > _MANY_TROUBLED
        or failed.analysis.dependence.time > HARMFUL_TIME
    )
    if chain_patterns.chains_drift(failed):
        sign = "are still moving away from where they started"
    elif steps is not None and steps < SHORT_WARM_UP and struggles:
        sign = f"mix badly after only {steps} steps of warm-up"
    else:
        return None
    advised = max(_ADVISED_WARM_UP, _WARM_UP_FACTOR * (steps or 0))
    more = "Warm up for longer" if steps is None else f"Raise num_warmup to {advised}"
    return Remedy("short_warm_up", _ANY, f"The chains {sign}. {more}.")


def _full_rank(failed: FailedRun) -> Remedy | None:
    if failed.is_mcmc or (pair := error_patterns.lacks_correlation(failed)) is None:
        return None
    return Remedy(
        "mean_field",
        ["too_narrow", "correlation", "shape"],
        f"The draws have no correlations, as with a mean-field guide, but {pair[0]} and {pair[1]} "
        "are correlated in the posterior. Use a full-rank family. "
        f"{library_cure(failed.sampler, 'mean_field', pair)}".strip(),
    )


def _inferred_prior(failed: FailedRun) -> Remedy | None:
    if (
        failed.run.facts.from_proposal
        and (found := error_patterns.prior_mismatch(failed))
        and found[1]
    ):
        return Remedy(
            "other_prior",
            ["bias", "too_narrow", "data_dependent_bias"],
            "The errors are those of a posterior that takes the proposal for its prior. Train it "
            "with the proposal's correction; in sbi, give append_simulations its proposal=.",
        )
    # The pattern is that of an exact posterior under another prior. A network that gets data in
    # other units shows it too, and priors that were compared and found equal cannot be the cause.
    if failed.sampler.is_network or failed.sampler.other_priors == ():
        return None
    if (found := error_patterns.prior_mismatch(failed)) is None:
        return None
    return Remedy(
        "other_prior",
        ["bias", "too_narrow", "too_wide", "data_dependent_bias", "outside_prior"],
        f"The errors are those of a sampler whose prior for {found[0]} is "
        f"{'tighter' if found[1] else 'wider'} than the simulator's. Give both the same prior, "
        "and check that no change of variables lacks its Jacobian, which acts as one.",
    )


def _support(failed: FailedRun) -> Remedy | None:
    leaking = [q for q in failed.analysis.outside if q < len(failed.names)]
    # Markov chains stay inside their prior's support. And if the estimates have moved too, the
    # likelier cause is a prior with other bounds, not an approximation that spills over them.
    if failed.is_mcmc or not error_patterns.centred_on_average(failed)[leaking].all():
        return None
    text = (
        "Fit the parameter on an unbounded scale, such as its log or logit, and map the draws back."
    )
    return Remedy("leakage", ["outside_prior"], text)


def _richer_summaries(failed: FailedRun) -> Remedy | None:
    if failed.is_mcmc or failed.sampler.is_variational:
        return None
    is_network = failed.sampler.is_network
    is_plain = is_network and error_patterns.has_learned_little(failed)
    if not is_plain and not error_patterns.loses_information(failed):
        return None
    along = (region.over[0] for region in failed.analysis.scores.regions)
    of_data = [coordinate for coordinate in along if coordinate.group not in ("centre", "spread")]
    lead = f", such as {label(of_data[0])}" if of_data else ""
    text = (
        f"The data hold information that the sampler leaves unused{lead}. Check that it gets all "
        "the data, and that its summaries or embedding do not lose that."
    )
    kinds = ["data_dependent_bias", "data_dependent_spread", "ignores_data"]
    return Remedy(
        "unused_information",
        _OF_THE_TARGET if is_plain else kinds,
        f"{text} If nothing is lost there, {_TRAIN}" if is_network else text,
    )


def _more_training(failed: FailedRun) -> Remedy | None:
    if not failed.sampler.is_network or not error_patterns.centred_on_average(failed).all():
        return None
    kinds: Collection[str]
    if error_patterns.errs_in_detail(failed):
        kinds = _OF_THE_TARGET
    elif error_patterns.has_right_width(failed):
        kinds = ["shape", "skew", "data_dependent_spread"]
    else:
        return None
    sign = "The estimates are right on average, but the network misses the detail"
    return Remedy("undertraining", kinds, f"{sign}, as an undertrained one does: {_TRAIN}")


REMEDIES: tuple[Callable[[FailedRun], Remedy | None], ...] = (
    _support,
    _declared_prior,
    _float64,
    _modes,
    _reparameterise,
    _barrier,
    _warm_up,
    _weights,
    _full_rank,
    _inferred_prior,
    _richer_summaries,
    _more_training,
)
"""A finding gets the first remedy whose cause explains its kind, so the surest ones come first."""


@np.errstate(all="ignore")
def with_remedies(findings: tuple[Finding, ...], failed: FailedRun) -> tuple[Finding, ...]:
    """The findings, each with a remedy if the evidence supports one."""
    if not failed.names or not failed.draws.size:
        return findings
    cures: dict[str, Remedy] = {}
    for rule in REMEDIES:
        if any(finding.kind not in cures for finding in findings) and (remedy := rule(failed)):
            cures = dict.fromkeys(remedy.kinds, remedy) | cures
    return tuple(
        finding.with_remedy(cure.text, cure.cause) if (cure := cures.get(finding.kind)) else finding
        for finding in findings
    )
