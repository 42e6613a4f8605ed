"""The generative model: a prior and a likelihood."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from sbival import chains, inputs
from sbival.columns import finite_rows, named_leaves, take_rows
from sbival.host import External, pointing_to_external
from sbival.types import PyTree, Quantity


class Simulator:
    """A prior and a likelihood, each written for one simulation. Params and data are pytrees.

    Wrap any part that JAX cannot trace in `sbival.external`.

    Args:
        prior: prior(key) -> params.
        likelihood: likelihood(key, params) -> data.
        log_likelihood: log_likelihood(params, data) -> scalar, up to a term in the data alone. It
            is optional, and makes the verdict sharper.

    Example:
        >>> simulator = Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key, (3,))
        ... )
    """

    def __init__(
        self,
        prior: Callable[[Any], PyTree],
        likelihood: Callable[[Any, PyTree], PyTree],
        *,
        log_likelihood: Quantity | None = None,
    ) -> None:
        inputs.function("prior", prior, "prior(key)")
        inputs.function("likelihood", likelihood, "likelihood(key, params)")
        if log_likelihood is not None:
            inputs.function("log_likelihood", log_likelihood, "log_likelihood(params, data)")
        self.prior, self.likelihood, self.log_likelihood = prior, likelihood, log_likelihood
        self._notes: tuple[str, ...] = ()
        self._posterior_draws: PyTree = None

    def near(
        self,
        draws: PyTree,
        *,
        observed: PyTree = None,
        combine: Callable[[PyTree, PyTree], PyTree] | None = None,
    ) -> "Simulator":
        """Posterior SBC: a simulator for the region that the observed data single out.

        Its truths are `draws`, each used once. Its data are the observed data together with a new
        set simulated from the truth, and the sampler must fit both.

        Args:
            draws: Your fit to the real data, with a leading draw axis. If they are autocorrelated
                they are thinned, and as many simulations can be run as draws remain.
            observed: The real data.
            combine: combine(observed, new) -> the data that the sampler and the log-likelihood
                get, such as their concatenation. By default it is the pair (observed, new).
        """
        if observed is None:
            raise TypeError("near needs the real data too: near(draws, observed=data).")
        join = combine or (lambda old, new: (old, new))
        inputs.function("combine", join, "combine(observed, new)")

        def likelihood(key: Any, params: PyTree) -> PyTree:
            return join(observed, self.likelihood(key, params))

        density = own = self.log_likelihood
        if own is not None and combine is None:
            density = _like(own, lambda params, pair: own(params, pair[0]) + own(params, pair[1]))
        nearby = Simulator(self.prior, _like(self.likelihood, likelihood), log_likelihood=density)
        nearby._start_from(draws)
        return nearby

    def _start_from(self, draws: PyTree) -> None:
        """Take truths from these posterior draws, in place of the prior."""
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
        self._posterior_draws = kept = take_rows(draws, slice(None, None, stride))

        def prior(key: Any) -> PyTree:
            return self._params(key, jax.random.randint(key, (), 0, len(jax.tree.leaves(kept)[0])))

        self.prior = prior
        self._notes += (
            f"Posterior SBC: the truths are {count:,} draws given the observed data, thinned by "
            f"{stride}. The verdict holds near those data.",
        )

    def _check_size(self, num_simulations: int) -> None:
        if self._posterior_draws is None:
            return
        if num_simulations > (count := len(jax.tree.leaves(self._posterior_draws)[0])):
            raise ValueError(
                f"num_simulations is {num_simulations}, but the posterior gave {count} independent "
                f"draws to start from. Pass num_simulations={count}, or run a longer fit."
            )

    def _params(self, key: Any, index: Any) -> PyTree:
        if self._posterior_draws is not None:
            # Pilot simulations, with their far indices, wrap round.
            return jax.tree.map(lambda x: jnp.asarray(x)[index % len(x)], self._posterior_draws)
        with pointing_to_external("the prior"):
            return self.prior(key)

    def _data(self, key: Any, params: PyTree) -> PyTree:
        with pointing_to_external("the likelihood"):
            return self.likelihood(key, params)

    def _draw(self, prior_key: Any, likelihood_key: Any, index: Any) -> tuple[PyTree, PyTree]:
        """The parameters and data of one simulation."""
        params = self._params(prior_key, index)
        return params, self._data(likelihood_key, params)

    def _is_possible(self, params: PyTree, data: PyTree) -> Any:
        """False for data that rounding has put outside their own distribution's support."""
        return True

    def _complete(self, draws: dict[str, Any], data: PyTree) -> dict[str, Any]:
        """The draws, with any parameters that follow from them."""
        return draws


def _like(original: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    return External(function) if isinstance(original, External) else function
