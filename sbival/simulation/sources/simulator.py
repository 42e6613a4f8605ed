"""`sbival.Simulator`: a generative model made of the user's own functions."""

import dataclasses
from collections.abc import Callable
from typing import Any, NoReturn

from sbival.core import inputs
from sbival.core.density import density_of_terms
from sbival.core.fits import library_fit
from sbival.core.protocols import SimulatorDetails, details_of
from sbival.core.types import PyTree, Quantity
from sbival.simulation.sources import near


class Simulator:
    """A prior and a likelihood, each written for one simulation.

    Parameters and data are arrays, or dicts or other pytrees of arrays, with the same shapes in
    every simulation. Wrap any function that JAX cannot trace in `sbival.external`.

    Args:
        prior: prior(key) -> params.
        likelihood: likelihood(key, params) -> data.
        log_likelihood: log_likelihood(params, data) -> scalar, up to a term in the data alone. It
            is optional, and makes the verdict sharper.
        log_prior: log_prior(params) -> scalar, or a distribution of NumPyro, torch or FlowJAX.
            Beside `log_likelihood`, it lets every draw be tested, which takes far fewer fits.

    Raises:
        TypeError: If an argument is not a function, or `log_prior` comes without `log_likelihood`.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key, (3,))
        ... )
        >>> simulator.likelihood(jax.random.key(0), 1.0).shape
        (3,)
    """

    def __init__(
        self,
        prior: Callable[[Any], PyTree],
        likelihood: Callable[[Any, PyTree], PyTree],
        *,
        log_likelihood: Quantity | None = None,
        log_prior: Any = None,
    ) -> None:
        inputs.function("prior", prior, "prior(key)")
        inputs.function("likelihood", likelihood, "likelihood(key, params)")
        if log_likelihood is not None:
            inputs.function("log_likelihood", log_likelihood, "log_likelihood(params, data)")
        self.prior, self.likelihood, self.log_likelihood = prior, likelihood, log_likelihood
        self.log_prior = log_prior
        if log_prior is not None:
            density = density_of_terms(log_prior, log_likelihood)
            self.details = SimulatorDetails(density=lambda: density)

    def near(
        self,
        draws: PyTree,
        *,
        observed: PyTree = None,
        combine: Callable[[PyTree, PyTree], PyTree] | None = None,
    ) -> "Simulator":
        """Make a simulator for posterior SBC, which validates a sampler near the observed data.

        Args:
            draws: Your fit to the real data: arrays [S, ...], a `Fit`, NumPyro's `MCMC` or an
                InferenceData. Chains are thinned if they are autocorrelated, and as many
                simulations can be run as draws remain.
            observed: The real data.
            combine: combine(observed, new) -> the data that the sampler and the log-likelihood
                get, such as their concatenation. By default it is the pair (observed, new).

        Returns:
            A simulator whose truths are `draws`, each used once. Its data are the observed data
            together with a new set simulated from the truth, and the sampler must fit both.

        Raises:
            TypeError: If `observed` is missing.
            ValueError: If the draws are too few or not finite, or `combine` drops either argument.

        Example:
            >>> simulator = sbival.Simulator(
            ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
            ... )
            >>> draws = np.random.default_rng(0).normal(1.5 / 2, 0.5**0.5, 200)
            >>> nearby = simulator.near(draws, observed=1.5)
            >>> observed, new = nearby.likelihood(jax.random.key(0), 0.7)
            >>> observed
            1.5
        """
        if observed is None:
            raise TypeError("near needs the real data too: near(draws, observed=data).")
        if combine is not None:
            inputs.function("combine", combine, "combine(observed, new)")
        return _NearSimulator(self, draws, observed, combine)


class NearOnly(Simulator):
    """A library's model whose prior cannot be simulated. All its uses but `near` raise an error.

    A run starts by tracing the prior, so it raises before any fit.
    """

    def __init__(self, refusal: ValueError, fit: str) -> None:
        """`fit` is the usual name of that library's fit."""
        self._refusal = (
            f"{refusal} Or validate near that fit, which needs no draws from the prior: near = "
            f"simulator.near({fit}), and then sbival.validate(near, near.nuts())."
        )
        Simulator.__init__(self, self._refuse, self._refuse)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(self._refusal)


class _NearSimulator(Simulator):
    def __init__(
        self, base: Simulator, draws: PyTree, observed: PyTree, combine: near.Combine | None
    ) -> None:
        truths, note = near.independent_truths(library_fit(draws))
        super().__init__(
            near.prior_of(truths),
            near.joined_likelihood(base, observed, combine),
            log_likelihood=near.joined_log_likelihood(base.log_likelihood, combine),
            log_prior=base.log_prior,
        )
        notes = (note, *near.check_data(base, truths, observed, combine))
        self.details = dataclasses.replace(details_of(self), notes=notes, truths=truths)
