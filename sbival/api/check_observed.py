"""`sbival.check_observed`: can the posterior be trusted for these data?"""

import itertools
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sbival.api import observed_inputs
from sbival.api.uneven import plain_draws
from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.leaves import with_numpy_leaves
from sbival.core.protocols import Simulator, details_of
from sbival.core.types import PyTree, Run, Seed
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.observed.typicality import Replicate
from sbival.explain.observed.answer import judge_observed
from sbival.results.observed import ObservedReport
from sbival.results.report import Report
from sbival.simulation import replicates


def check_observed(
    run: Run | Report,
    observed: PyTree,
    *,
    draws: PyTree = None,
    simulator: Simulator | Callable[[PyTree], PyTree] | None = None,
    embedding: Callable[[PyTree], Any] | None = None,
    independent: bool = False,
    level: float = 0.01,
    seed: Seed = 0,
) -> ObservedReport:
    """Test whether the posterior can be trusted for one observed data set, or for several.

    It asks whether the simulator makes such data, whether the posterior is right in the
    simulations nearest to them and, given `draws` and `simulator`, whether its predictions look
    like them. Nothing is trained or fitted again.

    Args:
        run: A `Run` with its data and draws, or a `Report` of one. About 1,000 simulations serve.
        observed: One data set in the shapes of the run's, or M of them with leaves [M, ...].
            Several may share their parameters, wholly or in part.
        draws: The posterior's for the observed data: leaves [S, ...], or [M, S, ...] for several.
            For one data set they may be a `Fit` with weights.
        simulator: Simulates 499 data sets from those draws, and more if they look off. It is a
            `Simulator`, or a function of a batch of parameters [n, ...] as sbi takes.
        embedding: f(data) for one data set, or a torch module. Data sets are near if its summaries
            are, and typicality is judged on them as well as on the built-in ones.
        independent: True if each of several data sets has parameters of its own from the prior.
            They are then tested as one sample, which shows a small misfit that they all have.
        level: The chance of a failure if the simulator made the data, and the inference is right.
        seed: An int or a JAX key. It decides every random number but a plain function's.

    Returns:
        An `ObservedReport`, with one `verdict` over its `typicality`, `local` and `predictive`.

    Raises:
        TypeError: If an argument has the wrong type, or only one of `draws` and `simulator` is
            given.
        ValueError: If the run lacks its data or draws, or has under 20 simulations; or if
            `observed` or `draws` has the wrong names or shapes, NaN or infinity.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
        ... )
        >>> def sampler(key, y):
        ...     return y / 2 + 0.5**0.5 * jax.random.normal(key, (99,))
        >>> run = sbival.simulate(simulator, sampler)
        >>> [sbival.check_observed(run, y).verdict for y in (0.3, 9.0)]
        ['pass', 'fail']
    """
    criteria = Criteria(seed=seed, level=level)
    run = _usable_run(run)
    if embedding is not None and not callable(embedding):
        raise TypeError(
            f"embedding is a {type(embedding).__name__}, but here it must be a function, since the "
            "observed data need their summaries too."
        )
    if not isinstance(independent, bool | np.bool_):
        raise TypeError(f"independent is {independent!r}, but must be True or False.")
    rows = observed_inputs.observed_rows(observed, run.data)
    replicate = None
    if draws is not None or simulator is not None:
        total = len(jax.tree.leaves(rows)[0])
        replicate = _replicator(run, draws, simulator, total, criteria.seed_words)
    return judge_observed(run, rows, replicate, criteria, embedding, independent=bool(independent))


def _usable_run(given: Any) -> Run:
    run = given.run if isinstance(given, Report) else given
    if not isinstance(run, Run):
        raise TypeError(
            f"run is a {type(given).__name__}, but must be a Run or a Report. Make one with "
            "sbival.validate(simulator, sampler) or sbival.check(draws, truth, data=data)."
        )
    if run.draws is None:
        raise ValueError("This run has no draws or data. Make it without keep_draws=False.")
    if not jax.tree.leaves(run.data):
        raise ValueError(
            "This run has no simulated data to compare the observed with. Give them: data= in "
            "check or read_draws, or --data in a command."
        )
    return with_numpy_leaves(run)


def _replicator(run: Run, draws: Any, simulator: Any, total: int, words: list[int]) -> Replicate:
    if draws is None or simulator is None:
        raise TypeError(
            f"{'draws' if draws is None else 'simulator'} is missing. Predictions are simulated "
            "from the posterior's draws for the observed data, so give both or neither."
        )
    if details_of(simulator).num_stored:
        simulator.likelihood()  # It raises, since stored simulations cannot make new data.
    if not isinstance(simulator, Simulator):
        inputs.function("simulator", simulator, "of a batch of parameters, or an sbival.Simulator")
    draws = plain_draws(draws, words)
    params, calls = observed_inputs.draws_by_data_set(draws, run.truth, total), itertools.count()
    torch = sys.modules.get("torch")
    is_torch = torch and isinstance(jax.tree.leaves(draws)[0], torch.Tensor)

    def replicate(data_set: int, count: int) -> PyTree:
        random = np.random.default_rng([*words, next(calls), 6])
        # Of a long chain, the first draws would be no fair sample.
        order = random.permutation(jax.tree.leaves(params)[0].shape[1])
        own = take_rows(take_rows(params, data_set), order)
        if isinstance(simulator, Simulator):
            data = replicates.from_simulator(simulator, own, count, int(random.integers(2**63)))
        else:
            own = jax.tree.map(torch.from_numpy, own) if torch and is_torch else own
            data = replicates.from_function(simulator, own, count)
        return observed_inputs.as_rows("The simulator's output", data, run.data)

    return replicate
