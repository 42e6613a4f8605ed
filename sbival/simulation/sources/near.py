"""The parts of posterior SBC: truths from a fit to the observed data, and data joined to those."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import finite_rows, named_leaves, take_rows
from sbival.core.compile.programs import Program
from sbival.core.external import External
from sbival.core.protocols import Simulator
from sbival.core.types import PyTree, Quantity
from sbival.simulation.sources import near_checks
from sbival.simulation.sources.drawing import draw_data, stored_truth
from sbival.simulation.sources.near_checks import Combine
from sbival.stats import chains

_TRIAL_SIMULATIONS = 8


def independent_truths(draws: PyTree) -> tuple[PyTree, str]:
    """The posterior draws, thinned if they are autocorrelated, and a note that says so."""
    draws = jax.tree.map(lambda leaf: np.asarray(inputs.numeric_array("draws", leaf)), draws)
    lengths = {leaf.shape[:1] for leaf in jax.tree.leaves(draws)}
    if len(lengths) != 1 or min(lengths) < (chains.SHORTEST,):
        shapes = {name: leaf.shape for name, leaf in named_leaves(draws).items()}
        raise ValueError(
            f"The draws have shapes {shapes}. Each needs the same leading draw axis, with a "
            "draw for every simulation and the chains joined."
        )
    (count,) = lengths.pop()
    if not finite_rows(draws, count).all():
        raise ValueError("The draws hold NaN or infinity. Mend the fit to the observed data.")
    chain = chains.as_chains(take_rows(draws, np.newaxis), 1)
    time = chains.autocorrelation_time(chain)
    stride = chains.thinning_for(time) if time > chains.time_of_independent_draws(chain) else 1
    return take_rows(draws, slice(None, None, stride)), (
        f"Posterior SBC: the truths are {count:,} draws given the observed data, thinned by "
        f"{stride}. The verdict holds near those data."
    )


def prior_of(truths: PyTree) -> Callable[[Any], PyTree]:
    """A prior that picks one of the truths at random."""
    count = len(jax.tree.leaves(truths)[0])
    return lambda key: stored_truth(truths, jax.random.randint(key, (), 0, count))


def joined_likelihood(
    simulator: Simulator, observed: PyTree, combine: Combine | None
) -> Callable[[Any, PyTree], PyTree]:
    """A likelihood that returns the observed data together with a new data set."""
    join = combine or (lambda old, new: (old, new))
    if any(isinstance(part, External) for part in (join, simulator.likelihood)):
        return External(lambda seed, params: join(observed, _host_data(simulator, seed, params)))
    return lambda key, params: join(observed, simulator.likelihood(key, params))


def joined_log_likelihood(own: Quantity | None, combine: Combine | None) -> Quantity | None:
    """The sum over the pair (observed, new). Data that the user has combined need no sum."""
    if own is None or combine is not None:
        return own

    def of_pair(params: PyTree, pair: PyTree) -> Any:
        return own(params, pair[0]) + own(params, pair[1])

    return External(of_pair) if isinstance(own, External) else of_pair


def check_data(
    simulator: Simulator, truths: PyTree, observed: PyTree, combine: Combine | None
) -> tuple[str, ...]:
    """Refuse, or warn of, joined data that would make a right sampler fail. Returns notes."""
    if (new := _trial_data(simulator, truths)) is None:
        return ("The first draws gave no usable data, so observed and combine went unchecked.",)
    shapes = near_checks.other_shape(observed, new)
    if combine is None:
        warning = None if near_checks.differ_only_in_length(observed, new) else shapes
    else:
        if not any(isinstance(part, External) for part in (simulator.likelihood, combine)):
            new = jax.device_put(new)
        near_checks.require_both(combine, observed, new)
        warning = near_checks.unused_part(combine, observed, new)
    if warning:
        inputs.warn(warning)
    return tuple(dict.fromkeys(filter(None, (warning, shapes))))


def _host_data(simulator: Simulator, seed: int, params: PyTree) -> PyTree:
    """One data set as NumPy arrays, whether the likelihood is external or not."""
    if isinstance(simulator.likelihood, External):
        return simulator.likelihood(seed, jax.tree.map(np.array, params))
    return jax.tree.map(np.array, draw_data(simulator, inputs.as_key(seed), jax.device_put(params)))


def _trial_data(simulator: Simulator, truths: PyTree) -> PyTree:
    """A finite data set simulated from one of the first truths, or None."""
    for row in range(min(_TRIAL_SIMULATIONS, len(jax.tree.leaves(truths)[0]))):
        params = jax.device_get(jax.device_put(take_rows(truths, row)))
        if isinstance(simulator.likelihood, External):
            try:
                new = _host_data(simulator, row, params)
            except Exception:  # In a run, that fails one simulation alone.
                continue
        else:
            arguments = (inputs.as_key(row), params)
            new = Program(lambda *given: draw_data(simulator, *given), *arguments)(*arguments)
        if near_checks.is_finite(new):
            return new
    return None
