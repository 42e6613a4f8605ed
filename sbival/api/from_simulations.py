"""`sbival.from_simulations`: stored pairs of parameters and data, in place of a simulator."""

from typing import Any

import numpy as np

from sbival.core import inputs
from sbival.core.columns import named_leaves
from sbival.core.density import density_of_terms
from sbival.core.formatting import listed
from sbival.core.padding import at_own_size, read_data
from sbival.core.types import PyTree, Quantity
from sbival.simulation.priors import StatedPriors
from sbival.simulation.sources.stored import StoredSimulations


def from_simulations(
    theta: PyTree,
    x: PyTree,
    *,
    log_likelihood: Quantity | None = None,
    log_prior: Any = None,
    log_proposal: Any = None,
) -> StoredSimulations:
    """Use simulations that you already have in place of a simulator.

    They must be independent draws from the prior or a proposal, on which the network was not
    trained. A row with NaN or infinity, other than its padding, counts as a failed simulation.

    Args:
        theta: The parameters: a NumPy, JAX or torch array [N, ...], or a dict of such arrays.
        x: The data, likewise. Data sets of varying size come as a list, padded with NaN, as a
            masked array, or in a dict with a "mask" that is true for the trials that are present.
        log_likelihood: log_likelihood(params, data) -> scalar, if it is known.
        log_prior: log_prior(params) -> scalar, or a distribution of NumPyro, torch or FlowJAX.
            The truths are tested against it. Beside `log_likelihood`, so is every draw.
        log_proposal: Likewise, or a posterior or `RestrictedPrior` of sbi: what `theta` was drawn
            from in place of the prior. It needs `log_prior`, unless the sampler is `sbi_sampler`.

    Returns:
        A simulator for `validate`, `simulate`, `compare` and `replay`. Simulation i is row i, and
        `num_simulations` defaults to N.

    Raises:
        TypeError: If an array does not hold numbers, or the parameters are complex.
        ValueError: If the arrays differ in their number of rows, or the data hold the parameters.

    Example:
        >>> random = np.random.default_rng(0)
        >>> theta = random.normal(size=300)
        >>> stored = sbival.from_simulations(theta, random.normal(theta))
        >>> def sampler(key, x):
        ...     return x / 2 + 0.5**0.5 * jax.random.normal(key, (99,))
        >>> sbival.validate(stored, sampler).num_simulations
        300
    """
    if log_likelihood is not None:
        inputs.function("log_likelihood", log_likelihood, "log_likelihood(params, data)")
    truth, (data, padding) = inputs.as_arrays("theta", theta), read_data("x", x)
    params, observed = named_leaves(truth), named_leaves(data, "x")
    if not params or not observed:
        raise ValueError(f"{'x' if params else 'theta'} holds no arrays. Give both, as [N, ...].")
    shapes = [(name, leaf.shape) for name, leaf in (*params.items(), *observed.items())]
    if single := [name for name, shape in shapes if not shape]:
        raise ValueError(
            f"{listed(single)} is a single number, but every array needs a row for each "
            "simulation. Leave out what they all share; bayesflow_sampler takes it as shared=."
        )
    if len({shape[0] for _, shape in shapes}) > 1 or any(0 in shape for _, shape in shapes):
        described = listed((f"{name} {shape}" for name, shape in shapes), 20)
        raise ValueError(
            f"The arrays have the shapes {described}. Each needs one row for each simulation, "
            "along its first axis, and none may be empty."
        )
    if leaked := [
        n for n in params if n in observed and np.array_equal(params[n], observed[n], True)
    ]:
        raise ValueError(
            f"x holds the parameters {listed(leaked)}, which would give the truth away. Keep only "
            "the data in it."
        )
    log_likelihood, density = at_own_size(log_likelihood, padding), None
    if log_prior is not None and log_likelihood is not None and log_proposal is None:
        density = density_of_terms(log_prior, log_likelihood)
    StatedPriors.of(log_prior, log_proposal)  # It refuses what is no density.
    return StoredSimulations(truth, data, log_likelihood, density, log_prior, log_proposal, padding)
