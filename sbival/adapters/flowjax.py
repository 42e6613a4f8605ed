"""`sbival.flowjax_sampler`."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.environment import optional
from sbival.core.facts import SamplerFacts
from sbival.core.types import Fit, PyTree
from sbival.simulation.fitting.networks import Network, checked_bounds, checked_names, one_array


def flowjax_sampler(
    flow: Any,
    *,
    num_draws: int = 99,
    names: Iterable[str] | None = None,
    density: bool = True,
    bounds: tuple[Any, Any] | None = None,
) -> Network:
    """Make a sampler of a conditional FlowJAX distribution. It brings the flow's density.

    The flow's arrays are arguments of the compiled program, so validating after every epoch
    compiles only the first time.

    Args:
        flow: A distribution of the parameters, whose condition is one data set. Training returns a
            new flow and leaves this one as it is, so make a new sampler of that.
        num_draws: S, the draws for each data set.
        names: If the simulations' parameters are a dict, its keys in the order of the flow's
            columns.
        density: False leaves out the density, and with it the expected coverage, to save time.
        bounds: The prior's (low, high), each a number or an array [D]. The report gives the share
            of draws outside them. No draw is rejected.

    Returns:
        A sampler for `validate`, `simulate` and `compare`, which fits many data sets at once.
        `sampler(key, x).draws` gives [S, D] for one data set.

    Raises:
        ImportError: If FlowJAX is not installed.
        TypeError: If `flow` is not a FlowJAX distribution, or an option has the wrong type.
        ValueError: If the flow has no condition, or an option is out of range.

    Example:
        >>> from flowjax.distributions import StandardNormal
        >>> from flowjax.flows import coupling_flow
        >>> flow = coupling_flow(jax.random.key(0), base_dist=StandardNormal((2,)), cond_dim=2)
        >>> theta, noise = np.random.default_rng(0).normal(size=(2, 300, 2))
        >>> stored = sbival.from_simulations(theta, theta + noise)
        >>> sbival.validate(stored, sbival.flowjax_sampler(flow)).verdict  # It is untrained.
        'fail'
    """
    if not isinstance(flow, optional("flowjax.distributions").AbstractDistribution):
        raise TypeError(
            f"flow is a {type(flow).__name__}, but must be a FlowJAX distribution. fit_to_data "
            "returns a pair, of which the flow is the first."
        )
    if flow.cond_shape is None:
        raise ValueError(
            "The flow has no condition, so it is the same for all data. Make it with cond_dim=."
        )
    count = inputs.whole_number("num_draws", num_draws)

    def sample(seed: int, data: PyTree) -> Fit:
        x = one_array(data, flow.cond_shape)
        return Fit(np.asarray(_compiled(_sample)(flow, np.array(seed, np.uint32), x, count)))

    def log_density(candidates: np.ndarray, data: PyTree, _: Any) -> Any:
        return _compiled(_log_density)(flow, candidates, one_array(data, flow.cond_shape))

    return Network(
        sample=sample,
        log_density=log_density if density else None,
        num_draws=count,
        facts=SamplerFacts(is_network=True, density_is_normalised=True),
        settings={"library": "FlowJAX", "num_draws": count, "normalised": True},
        names=checked_names(names),
        bounds=checked_bounds(bounds),
        pads=True,
    )


@functools.cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    return optional("equinox").filter_jit(function)


def _sample(flow: Any, seed: jax.Array, x: jax.Array, count: int) -> jax.Array:
    return flow.sample(jax.random.key(seed), (count,), condition=x.astype(float)).swapaxes(0, 1)


def _log_density(flow: Any, candidates: jax.Array, x: jax.Array) -> jax.Array:
    return flow.log_prob(candidates, condition=x[:, None])
