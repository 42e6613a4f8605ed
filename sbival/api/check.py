"""`sbival.check`: a verdict on draws that already exist."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from jaxtyping import ArrayLike

from sbival.api import runs
from sbival.core import inputs
from sbival.core.density import density_of_terms
from sbival.core.padding import at_own_size
from sbival.core.types import PyTree, Quantity, Run, Seed
from sbival.diagnostics.candidates.fits import declare_chains
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.verdict import pipeline
from sbival.explain.report import judge
from sbival.results.report import Report
from sbival.simulation.priors import StatedPriors


def criteria_from(arguments: Mapping[str, Any]) -> Criteria:
    """Pick the fields of `Criteria`, by name, from the arguments of `check` or `validate`."""
    return Criteria(**{field.name: arguments[field.name] for field in dataclasses.fields(Criteria)})


def check(
    draws: PyTree | Run,
    truth: PyTree = None,
    *,
    data: PyTree = None,
    log_likelihood: Quantity | None = None,
    log_prior: Any = None,
    log_proposal: Any = None,
    axes: str | None = None,
    num_chains: int | None = None,
    log_weights: Any = None,
    seed: Seed = 0,
    level: float = 0.01,
    quantities: Mapping[str, Quantity] | None = None,
    pointwise: Quantity | bool = False,
    log_density: Quantity | Mapping[str, ArrayLike] | None = None,
    learn: bool = False,
    tolerance: float | Mapping[str, float] | None = None,
    max_failed: float = 0.01,
    embedding: Callable[[PyTree], Any] | ArrayLike | None = None,
    only: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    transform: Callable[[PyTree], PyTree] | None = None,
) -> Report:
    """Judge posterior draws against the parameters that their data were simulated from.

    A simulation with NaN, infinity or unusable weights is never ranked; `Report.failed` names it.

    Args:
        draws: An array [N, S, D], a dict of [N, S, ...], or a `Run`, which brings the rest.
            Fits of unequal length come as a list of N arrays, dicts or `Fit`, or a dict of lists.
        truth: An array [N, D], or a dict of [N, ...].
        data: Each simulation's data, leaves [N, ...]. Without it, a sampler that ignores its data
            cannot be caught. Data sets of varying size come as a list, padded with NaN, as a
            masked array, or in a dict with a "mask" that is true for the trials that are present.
        log_likelihood: f(params, data) for one draw, returning a scalar.
        log_prior: f(params) returning a scalar, or a distribution of NumPyro, torch or FlowJAX.
            The truths are tested against it. Beside the log-likelihood, so is every draw, which
            takes far fewer fits.
        log_proposal: Likewise, the density that the truths were drawn from in place of the prior,
            as in a later round of a sequential method. It needs `log_prior`.
        axes: The order of the draws' axes if it is not "NSD". sbi and tarp use "SND".
        num_chains: Declares each fit to be this many Markov chains, one after another along the
            draw axis, to be thinned by their effective sample size.
        log_weights: The log of each draw's weight, up to a constant for each fit: an array [N, S],
            or a list of N arrays. Each fit is resampled by them. Whole-number weights are taken
            as the repeats of a Markov chain.
        seed: An int or a JAX key, for resampling, shuffling rows, breaking ties and placing
            reference points.
        level: The chance that a right inference fails, over all tests together.
        quantities: More to rank: name to f(params, data), returning a scalar or an array.
        pointwise: f(params, data) returning each observation's log-likelihood, or True for a
            NumPyro model.
        log_density: The sampler's own log q(params | data), which adds the expected coverage and
            the quantity "hpd": f(params, data), or its values as {"truth": [N], "draws": [N, S]}.
            A run of a network's sampler brings its own.
        learn: Train a network on half of the simulations to tell the truth from the draws, rank
            it on the others, and estimate how far off the posterior is.
        tolerance: Errors to accept in each parameter, such as {"bias": 0.1, "spread": 0.2} for 0.1
            posterior sd and 20% in width. One number stands for both. {"coverage": 0.05} accepts
            an expected coverage that far below its level, and any above it. It then passes only if
            the errors' bounds lie inside the tolerance.
        max_failed: The share of simulations that may fail before a pass is "inconclusive".
        embedding: Your own summaries of the data, such as a network's, along which errors are also
            sought: f(data) for one data set, a torch module, or an array [N, ...].
        only: The names of the parameters to judge, such as ["mu", "theta[0]", "beta*"].
        exclude: The names of parameters or quantities not to judge.
        transform: f(params) returns what to judge in place of the parameters, for the truth and
            each draw alike. `only` and `exclude` then name its results.

    Returns:
        A `Report`, whose `verdict` is "pass", "fail" or "inconclusive". Print it for a summary.

    Raises:
        TypeError: If the truth or the prior is missing, or an argument has the wrong type.
        ValueError: If the names or shapes of draws, truth and data disagree, an option is out of
            range, or a name in `only` or `exclude` matches nothing.

    Example:
        >>> random = np.random.default_rng(0)
        >>> truth = random.normal(size=(500, 2))
        >>> y = truth + random.normal(size=(500, 2))
        >>> draws = random.normal(y[:, None] / 2, 0.5**0.5, size=(500, 99, 2))
        >>> sbival.check(draws, truth, data=y).verdict
        'pass'
    """
    # A density that is given as values belongs to the run. The criteria take only a function.
    density_function = None if isinstance(log_density, Mapping) else log_density
    criteria = criteria_from(locals() | {"log_density": density_function})
    if num_chains is not None:
        num_chains = inputs.whole_number("num_chains", num_chains)
    if not isinstance(draws, Run) and (fits := runs.listed_fits(draws)) is not None:
        if runs.draws_come_first(axes):
            raise ValueError(f"axes is {axes!r}, but a list of fits has the simulations first.")
        run, picks = runs.from_fits(fits, truth, data, log_weights, num_chains, criteria.seed_words)
        # The weights and the chains have been dealt with, and must not be applied again below.
        log_weights, num_chains, log_density = None, None, runs.at_picks(log_density, picks)
    elif not isinstance(draws, Run):
        run = runs.from_arrays(draws, truth, data, axes)
    elif truth is not None or data is not None or axes is not None:
        raise TypeError("A Run brings its own truth, data and axes. Call check(run) without them.")
    elif (run := draws).draws is None:
        raise ValueError(
            "This run was made with keep_draws=False, so it cannot be checked again. With "
            "checkpoint=, the draws are on disk, and validate ranks them anew without refitting."
        )
    run, priors = runs.with_padding(run), StatedPriors.of(log_prior, log_proposal)
    if log_likelihood is not None:
        inputs.function("log_likelihood", log_likelihood, "f(params, data)")
        run = dataclasses.replace(
            run, log_likelihood=at_own_size(log_likelihood, run.facts.padding)
        )
    if log_prior is not None and run.log_likelihood is not None and not run.facts.from_proposal:
        run = dataclasses.replace(run, density=density_of_terms(log_prior, run.log_likelihood))
    if isinstance(log_density, Mapping):
        run = runs.with_log_density(run, log_density, axes)
    if log_weights is not None:
        run = runs.reweighted(run, log_weights, axes, num_chains, criteria.seed_words)
    elif num_chains is not None:
        run = declare_chains(run, num_chains)
    if priors.proposal or (priors.prior and not run.facts.from_proposal):
        run = priors.applied(run, priors.test_truths(run.truth))
    criteria.require_embedding_of(run.num_simulations)
    return judge(run, pipeline.check_whole(run, criteria))
