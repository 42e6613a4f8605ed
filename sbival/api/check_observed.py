"""`sbival.check_observed`: can the posterior be trusted for these data?"""

import itertools
import sys
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from sbival.adapters.fits import read_fit
from sbival.api import fresh
from sbival.api.observed_inputs import as_rows, draws_by_data_set, observed_rows
from sbival.api.runs import plain_draws, run_with_draws
from sbival.api.simulate import DEFAULT_SIMULATIONS
from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.fits import posterior_of
from sbival.core.protocols import Sampler, Simulator, details_of
from sbival.core.types import Fit, PyTree, Run, Seed
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.observed.fresh import Fresh
from sbival.diagnostics.observed.local import FEWEST_FITS
from sbival.diagnostics.observed.typicality import Replicate
from sbival.explain.observed.answer import judge_observed
from sbival.results.observed import ObservedReport
from sbival.results.report import Report
from sbival.simulation import replicates
from sbival.simulation.fitting.samplers import describe


def check_observed(
    run: Run | Report,
    observed: PyTree,
    *,
    draws: PyTree = None,
    simulator: Simulator | Callable[[PyTree], PyTree] | None = None,
    sampler: Sampler | None = None,
    num_simulations: int = DEFAULT_SIMULATIONS,
    embedding: Callable[[PyTree], Any] | None = None,
    independent: bool = False,
    tolerance: float | Mapping[str, float] | None = None,
    level: float = 0.01,
    seed: Seed = 0,
) -> ObservedReport:
    """Test whether the posterior can be trusted for one observed data set, or for several.

    It asks whether the simulator makes such data, whether the posterior is right in the
    simulations nearest to them and, given `draws` and `simulator`, whether its predictions look
    like them. That speaks for `draws` only if they are what the run's sampler gives, so draws that
    are clearly unlike the fits of similar simulations make it inconclusive. Given `sampler` and
    `simulator`, it judges fresh simulations around the observed posterior, which lie far nearer
    than the run's. If you have the model's density, `check_fit` sees smaller errors in one fit.

    Args:
        run: A `Run` with its data and draws, or a `Report` of one. About 1,000 simulations serve.
        observed: One data set in the shapes of the run's, or M of them with leaves [M, ...].
            Several may share their parameters, wholly or in part. If the run's data sets vary in
            size, these may have any size, and several may come as a list.
        draws: The posterior's for the observed data: leaves [S, ...], or [M, S, ...] for several.
            For one data set they may be NumPyro's `MCMC`, what `pm.sample` returns, or a `Fit`
            with weights.
        simulator: Simulates 499 data sets from those draws, and more if they look off. It is a
            `Simulator`, or a function of a batch of parameters [n, ...] as sbi takes.
        sampler: The run's, to fit the fresh simulations, and the observed data if `draws` is left
            out. The prior is the simulator's, or that of `sbi_sampler`.
        num_simulations: How many fresh simulations to make and fit for each observed data set. A
            tolerance raises the default to about what proves it, up to 10,000.
        embedding: f(data) for one data set, or a torch module. Data sets are near if its summaries
            are, and typicality is judged on them as well as on the built-in ones.
        independent: True if each of several data sets has parameters of its own from the prior.
            They are then tested as one sample, which shows a small misfit that they all have.
        tolerance: Errors to accept near the data, such as {"bias": 0.2, "spread": 0.2}, or one
            number for both. It then passes only if their bounds lie inside that.
        level: The chance of a failure if the simulator made the data, and the inference is right.
        seed: An int or a JAX key. It decides every random number but a plain function's.

    Returns:
        An `ObservedReport`, with one `verdict` over its `typicality`, `local`, `predictive` and
        `draws`.

    Raises:
        TypeError: If an argument has the wrong type, `sampler` comes without `simulator`, or
            `simulator` with neither `draws` nor `sampler`.
        ValueError: If the run lacks its data or draws, or has under 20 simulations; or if
            `observed` or `draws` has the wrong names or shapes, NaN or infinity; or if `draws` is
            Bambi's own fit, whose variables are not those that it samples.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
        ... )
        >>> def sampler(key, y):
        ...     return y / 2 + 0.5**0.5 * jax.random.normal(key, (99,))
        >>> run = sbival.simulate(simulator, sampler)
        >>> [sbival.check_observed(run, y).verdict for y in (0.3, 9.0)]
        ['pass', 'fail']
        >>> narrow = sampler(jax.random.key(0), 0.0) / 20
        >>> sbival.check_observed(run, 0.0, draws=narrow).draws.mismatch.kind
        'too_narrow'
    """
    criteria = Criteria(seed=seed, level=level, tolerance=tolerance)
    criteria.refuse_coverage("One data set has no expected coverage.")
    run = _usable_run(run)
    if embedding is not None and not callable(embedding):
        raise TypeError(
            f"embedding is a {type(embedding).__name__}, but here it must be a function, since the "
            "observed data need their summaries too."
        )
    if not isinstance(independent, bool | np.bool_):
        raise TypeError(f"independent is {independent!r}, but must be True or False.")
    count = inputs.whole_number("num_simulations", num_simulations, least=FEWEST_FITS)
    if num_simulations is DEFAULT_SIMULATIONS and criteria.accepted is not None:
        count = max(count, fresh.enough_to_prove(criteria.accepted))
    _require_together(draws, simulator, sampler, num_simulations is not DEFAULT_SIMULATIONS)
    rows, words = observed_rows(observed, run), criteria.seed_words
    given, replicate, make_fresh = None, None, None
    if draws is not None:
        given = draws_by_data_set(_plain(draws, words), run.truth, len(jax.tree.leaves(rows)[0]))
    if simulator is not None:
        params = given
        if params is None and sampler is not None:
            params = fresh.fit_observed(run, rows, sampler, inputs.seed_number(words))
        is_sbi = sampler is not None and describe(sampler).settings.get("library") == "sbi"
        in_batches = _in_batches(run, simulator, _is_torch(draws) if draws is not None else is_sbi)
        replicate = _replicator(params, in_batches, words)
    if sampler is not None:

        def make_fresh(data_set: int) -> Fresh:
            own, random = take_rows(params, data_set), np.random.default_rng([*words, data_set, 13])
            return fresh.simulate_nearby(run, own, simulator, in_batches, sampler, count, random)

    return judge_observed(
        run,
        rows,
        given,
        replicate,
        criteria,
        embedding,
        independent=bool(independent),
        make_fresh=make_fresh,
    )


def _require_together(draws: Any, simulator: Any, sampler: Any, has_budget: bool) -> None:
    if sampler is not None and simulator is None:
        raise TypeError("sampler fits fresh simulations, so give simulator= too, or leave it out.")
    if sampler is None and has_budget:
        raise TypeError("num_simulations counts fresh ones, which take sampler= and simulator=.")
    if simulator is not None and draws is None and sampler is None:
        raise TypeError(
            "draws is missing. Predictions are simulated from the posterior's draws for the "
            "observed data, so give them or sampler=, or leave out simulator."
        )


def _usable_run(source: Any) -> Run:
    run = run_with_draws(source)
    if not jax.tree.leaves(run.data):
        raise ValueError(
            "This run has no simulated data to compare the observed with. Give them: data= in "
            "check or read_draws, or --data in a command."
        )
    return run


def _plain(draws: Any, words: list[int]) -> PyTree:
    """The draws of any kind of fit as arrays, resampled if they have weights."""
    arrays = draws.values() if isinstance(draws, dict) else [draws]
    if any(isinstance(array, list) for array in arrays):
        return draws  # Nested lists are arrays here, which `draws_by_data_set` reads.
    if getattr(posterior_of(draws), "attrs", {}).get("modeling_interface") == "bambi":
        raise ValueError(
            "draws is a fit by Bambi, which reports another intercept than it samples, and no "
            "offsets. For a run of from_pymc(model), pass pm.sample(model=model.backend.model). "
            "If the run has the variables that Bambi reports, pass a dict of arrays [S, ...]."
        )
    fit = read_fit(draws)
    weighted = Fit(fit.draws, num_chains=fit.num_chains, log_weights=fit.log_weights)
    return plain_draws(weighted, words)


def _is_torch(draws: Any) -> bool:
    torch, leaves = sys.modules.get("torch"), jax.tree.leaves(getattr(draws, "draws", draws))
    return torch is not None and isinstance(leaves[0], torch.Tensor)


def _in_batches(run: Run, simulator: Any, takes_torch: bool) -> fresh.Simulate:
    """Check the simulator, and return a function that runs it on many parameters."""
    if details_of(simulator).num_stored:
        simulator.likelihood()  # Raises the error that stored simulations cannot make new data.
    if not isinstance(simulator, Simulator):
        inputs.function("simulator", simulator, "of a batch of parameters, or an sbival.Simulator")

    def simulate(params: PyTree, count: int, seed: int) -> tuple[PyTree, PyTree]:
        if isinstance(simulator, Simulator):
            params, data = replicates.from_simulator(simulator, params, count, seed)
        else:
            own = jax.tree.map(sys.modules["torch"].from_numpy, params) if takes_torch else params
            data = replicates.from_function(simulator, own, count)
        return params, as_rows("The simulator's output", data, run)

    return simulate


def _replicator(params: PyTree, in_batches: fresh.Simulate, words: list[int]) -> Replicate:
    """A function that simulates from the draws [M, S, ...]."""
    calls = itertools.count()

    def replicate(data_set: int, count: int) -> PyTree:
        random = np.random.default_rng([*words, next(calls), 6])
        # The draws are shuffled, because the first ones of a long chain are no fair sample of it.
        order = random.permutation(jax.tree.leaves(params)[0].shape[1])
        shuffled = take_rows(take_rows(params, data_set), order)
        return in_batches(shuffled, count, int(random.integers(2**63)))[1]

    return replicate
