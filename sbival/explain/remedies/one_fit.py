"""What to do about one fit. Each rule needs its own evidence, and the last needs none."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sbival.core.facts import SamplerFacts
from sbival.core.findings import Cause
from sbival.core.formatting import percent
from sbival.diagnostics.density.one_fit import (
    DISAGREEING,
    FEWEST_EFFECTIVE,
    MEAN,
    PLACE,
    FitEvidence,
)
from sbival.explain.remedies.causes import SHORT_WARM_UP, library_cure, non_centred_form
from sbival.explain.remedies.chain_patterns import funnel_among
from sbival.explain.remedies.error_patterns import MOST_COLUMNS, sites_of

_MISSED_SHARE, _MOST_CROSSINGS = 0.04, 0.002
"""A mode is missed if the fit lacks this much of it, and plain steps next to never get there."""
_NECK, _MISSED_NECK = 0.01, 0.025
"""A scale's small values are missed if the refit has this much below that quantile of the fit."""
_FAR_TOO_LOW = 1.0
"""A scale whose draws are so many sd too low has sunk into its funnel for another reason."""
_CORRELATED = 0.3
"""A correlation from which leaving it out makes a guide visibly too narrow."""
_MENDED = 0.35
"""A lost Jacobian is named if putting it back leaves at most this share of the bias."""
_DRIFTING = 1.5
"""The first draws' log density lies this many sd below the last ones' if the chains still climb."""


class DoubtedFit(NamedTuple):
    """A fit that did not pass. `names` are those of the evidence's judged columns."""

    evidence: FitEvidence
    names: list[str]
    facts: SamplerFacts
    is_mcmc: bool
    divergences: int | None
    is_wrong: bool
    is_correctable: bool

    @property
    def samples(self) -> tuple[Float[np.ndarray, "S C"], Float[np.ndarray, "R C"]]:
        """The judged columns of the fit and of the refit."""
        fit, refit = (x[..., self.evidence.judged] for x in self.evidence[:2])
        return fit.reshape(-1, len(self.names)), refit.reshape(-1, len(self.names))

    @property
    def mixes_badly(self) -> bool:
        """Whether its chains disagree, or are too short to tell."""
        comparison = self.evidence.comparison
        return comparison.ess.min() < FEWEST_EFFECTIVE or comparison.r_hat.max() > DISAGREEING


Cure = tuple[Cause | None, str]


def _modes(fit: DoubtedFit) -> Cure | None:
    refit = fit.evidence.refit
    if (count := len(refit.modes.shapes)) < 2 or refit.crossings > _MOST_CROSSINGS:
        return None
    drawn, due = (
        np.bincount(x, minlength=count) / len(x) for x in (fit.evidence.labels, refit.labels)
    )
    lacking, crowded = int((due - drawn).argmax()), int((drawn - due).argmax())
    is_in_doubt = fit.is_wrong or fit.evidence.comparison.r_hat.max() > DISAGREEING
    if (
        (due - drawn)[lacking] < _MISSED_SHARE
        or not is_in_doubt
        or not due[crowded] + drawn[crowded]
    ):
        return None
    draws, reference = fit.samples
    there = reference[refit.labels == lacking]
    here = reference[refit.labels == crowded] if due[crowded] > _MISSED_SHARE else draws
    gaps = np.abs(there.mean(0) - here.mean(0)) / (there.std(0) + here.std(0)).clip(1e-300)
    name, value = fit.names[gaps.argmax()], there[:, gaps.argmax()].mean()
    site = next(columns for columns in sites_of(fit.names).values() if gaps.argmax() in columns)
    in_order = np.abs(np.sort(there[:, site].mean(0)) - np.sort(here[:, site].mean(0)))
    seen = (
        f"The posterior has {percent(due[lacking])} of its mass in a mode near {name} = "
        f"{value:.3g}, and the fit has {percent(drawn[lacking])}."
    )
    if len(site) > 1 and in_order.max() < here[:, site].std(0).max():
        return (
            "switched_labels",
            f"{seen} It is the same but for its labels, so order the components in the prior.",
        )
    cure = "Use a sampler that can weigh modes, such as SMC, or rule the mode out in the prior."
    return "missed_mode", f"{seen} {cure}"


def _funnel(fit: DoubtedFit) -> Cure | None:
    if not fit.is_mcmc or not (fit.divergences or fit.mixes_badly or fit.is_wrong):
        return None
    draws, reference = fit.samples
    # The scale must have small values that the chains miss, or at which they diverge or stick.
    missed = (reference < np.quantile(draws, _NECK, axis=0)).mean(0) > _MISSED_NECK
    comparison = fit.evidence.comparison
    slow = comparison.ess < 2 * comparison.ess.min()
    is_too_low = comparison.gaps[PLACE] < -_FAR_TOO_LOW
    suspects = np.flatnonzero(missed | (slow & bool(fit.divergences) & ~is_too_low))[:MOST_COLUMNS]
    if funnel := funnel_among(fit.facts, fit.names, reference[None], suspects.tolist()):
        return "funnel", non_centred_form(fit.facts, funnel)
    return None


def _warm_up(fit: DoubtedFit) -> Cure | None:
    heights, steps = (
        fit.evidence.heights.reshape(len(fit.evidence.values), -1),
        fit.facts.num_warmup,
    )
    first, last = heights[:, : 1 + heights.shape[1] // 20], heights[:, heights.shape[1] // 2 :]
    typical = fit.evidence.refit.points.log_density
    with np.errstate(invalid="ignore"):
        climbs = last.mean() - first.mean() > _DRIFTING * typical.std()
    if not fit.is_mcmc or not (climbs or (steps is not None and steps < SHORT_WARM_UP)):
        return None
    sign = (
        "were still climbing when their draws began"
        if climbs
        else f"had only {steps} steps of warm-up"
    )
    more = "Warm up for longer" if steps is None else f"Warm up for {max(1000, 4 * steps):,} steps"
    return "short_warm_up", f"The chains {sign}. {more}."


def _divergences(fit: DoubtedFit) -> Cure | None:
    if not fit.divergences:
        return None
    return None, (
        "Raise the target acceptance rate to 0.95 or more. If the divergences stay, look for a "
        "place where the density is steep, or not finite."
    )


def _longer_chains(fit: DoubtedFit) -> Cure | None:
    # Chains that agree on a wrong answer would only repeat it.
    agree = fit.evidence.comparison.r_hat.max() <= DISAGREEING
    if not fit.is_mcmc or not fit.mixes_badly or (fit.is_wrong and agree):
        return None
    factor = max(2, round(4 * FEWEST_EFFECTIVE / fit.evidence.comparison.ess.min()))
    return (
        "autocorrelation",
        f"Run the chains at least {factor:,} times as long, or use a sampler that mixes faster.",
    )


def _jacobian(fit: DoubtedFit) -> Cure | None:
    """An approximation misses a skewed posterior in the same direction, so only chains count."""
    if not fit.is_mcmc or not fit.is_wrong:
        return None
    (draws, reference), bias = fit.samples, fit.evidence.comparison.gaps[MEAN]
    worst = int(np.abs(bias).argmax())
    values, due = draws[:, worst], reference[:, worst]
    if values.min() <= 0:
        return None
    for weights in (values, values * (1 - values).clip(0) * (due.max() < 1)):
        left = abs(weights @ values / weights.sum() - due.mean()) if weights.any() else np.inf
        if left < _MENDED * abs(bias[worst]) * due.std():
            return "lost_jacobian", (
                f"The error in {fit.names[worst]} is that of a sampler which moves it on the log "
                "or the logit scale, and leaves out the Jacobian. Add its log to the density."
            )
    return None


def _mean_field(fit: DoubtedFit) -> Cure | None:
    sampled = [
        q
        for site, columns in sites_of(fit.names).items()
        for q in columns
        if site not in fit.facts.deterministic_sites
    ][:MOST_COLUMNS]
    draws, reference = (sample[:, sampled] for sample in fit.samples)
    if fit.is_mcmc or not fit.is_wrong or len(sampled) < 2 or not np.ptp(draws, axis=0).all():
        return None
    drawn, due = (
        np.abs(np.triu(np.corrcoef(x.argsort(0).argsort(0).T), 1)) for x in (draws, reference)
    )
    if due.max() < _CORRELATED or drawn.max() > min(5 / len(draws) ** 0.5, due.max() / 2):
        return None
    pair = [fit.names[sampled[q]] for q in np.unravel_index(due.argmax(), due.shape)]
    text = (
        f"The draws have no correlations, as with a mean-field guide, but {pair[0]} and {pair[1]} "
        "are correlated in the posterior. Use a full-rank family, or MCMC."
    )
    return "mean_field", f"{text} {library_cure(fit.facts, 'mean_field', pair)}".strip()


def _otherwise(fit: DoubtedFit) -> Cure | None:
    if not fit.is_wrong:
        return None
    if fit.is_mcmc:
        return None, (
            "The chains agree with each other, but follow another density. Check that the model "
            "and the data given here are those of the fit, and then the sampler's own code."
        )
    corrected = ", or take corrected_draws from this answer" * fit.is_correctable
    return None, f"If the draws are an approximation, use a richer one or MCMC{corrected}."


_RULES: tuple[Callable[[DoubtedFit], Cure | None], ...] = (
    _modes,
    _warm_up,
    _funnel,
    _divergences,
    _longer_chains,
    _jacobian,
    _mean_field,
    _otherwise,
)


def cure_for(fit: DoubtedFit) -> Cure | None:
    """The first remedy whose evidence is there. Sure causes come first."""
    return next(filter(None, (rule(fit) for rule in _RULES)), None) if fit.names else None
