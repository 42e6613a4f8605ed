"""The words for the faults of a prior: how many simulations have them, where, and the ways on."""

from collections.abc import Iterator

import jax

from sbival.core.columns import holds_nan
from sbival.core.formatting import listed, percent
from sbival.core.protocols import details_of
from sbival.simulation.job import Job
from sbival.simulation.prior.blame import Blame, blame
from sbival.simulation.prior.faults import Faults, Kind, Sample, limits_of, of_values, rows_of
from sbival.simulation.prior.rules import rule_for

_SEEN: dict[Kind, str] = {
    "raised": "raise an error in the simulator{at}",
    "not_finite": "have NaN or infinity{in_}",
    "absurd_data": "have absurdly large data{in_}",
    "density": "have a log density{of} that is not finite at the truth",
    "gradient": "have a log density{of} whose gradient{by} is not finite at the truth",
}
_MEND_GRADIENT = (
    "A sampler that follows the gradient cannot go there. Make it finite: in where(x > 0, sqrt(x), "
    "0), take the root of where(x > 0, x, 1). Or use a prior that keeps away from those values."
)


def message(job: Job, sample: Sample, faults: Faults) -> str:
    """The warning, which is also the run's note."""
    named, count = blame(job, sample, faults), len(sample.failures)
    seen = ", and ".join(
        f"{percent(rows.mean())} {_clause(kind, named)}" for kind, rows in faults.items()
    )
    kept = "" if job.plan.reject is None else " that the reject rule keeps"
    sentences = [f"Of the first {count:,} simulations{kept}, {seen}."]
    if "gradient" in faults:
        # Leaving those simulations out would only hide that the sampler misses a region.
        sentences.append(_MEND_GRADIENT)
    if others := of_values(faults):
        sentences += _ways_on(job, sample, others, named)
    return " ".join(sentences)


def _clause(kind: Kind, named: Blame) -> str:
    words = {"at": "at", "in_": "in", "of": "of"}
    sites, steep = listed(named.sites[kind]), listed(named.steep)
    places = {key: sites and f" {word} {sites}" for key, word in words.items()}
    text = _SEEN[kind].format(**places, by=steep and f" in {steep}")
    return f"{text} ({named.error})" if kind == "raised" else text


def _ways_on(job: Job, sample: Sample, faults: Faults, named: Blame) -> Iterator[str]:
    details = details_of(job.plan.simulator)
    has_prior = details.truths is None and details.num_stored is None
    negative, wide = (
        listed(site for flaw, site in named.causes if flaw == wanted)
        for wanted in ("negative", "wide")
    )
    if negative:
        yield f"In those, {negative} is negative, where the model needs a positive value."
    if wide:
        yield f"In those, {wide} is too extreme."
    ways = []
    if has_prior:
        mends = [negative and f"give {negative} a positive prior, such as a half-normal"]
        mends += [wide and f"narrow the prior of {wide}"]
        ways.append(" and ".join(filter(None, mends)) or "narrow the prior")
    if rule := rule_for(sample, rows_of(faults, len(sample.failures)), limits_of(job, sample)):
        how = "pass" if job.plan.reject is None else "extend your rule by"
        ways.append(f"{how} `reject={rule.code}`, which keeps {percent(rule.kept)} of them")
    # A library's model cannot share a discrete site between two data sets, as `near` has to.
    is_continuous = all(holds_nan(leaf.dtype) for leaf in jax.tree.leaves(sample.truth))
    if has_prior and (is_continuous or details.joint is None):
        ways.append("validate close to your real data, with the simulator's near(draws)")
    if job.known_density() is not None:
        ways.append("check your fit to the real data with sbival.check_fit")
    if ways:
        yield f"You can {'; or '.join(ways)}."
    if rule is None and "raised" in faults:
        yield "A reject rule cannot help, since a simulation that raises has no data."
    elif rule is None:
        yield "A reject rule cannot help, since the data do not set enough sound simulations apart."
