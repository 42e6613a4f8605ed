"""`sbival.bayesflow_sampler`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from sbival.adapters import bayesflow_density
from sbival.core import inputs
from sbival.core.columns import power_of_two_below, size_in_bytes, take_rows
from sbival.core.environment import optional
from sbival.core.facts import SamplerFacts
from sbival.core.types import Fit, PyTree
from sbival.simulation.fitting.contract import Mismatch
from sbival.simulation.fitting.networks import Network, checked_bounds

_DATA_BYTES = 2**20
"""BayesFlow's density takes a copy of the data for each draw, and summarises every copy."""


def bayesflow_sampler(
    workflow: Any,
    *,
    num_draws: int = 99,
    density: bool = True,
    bounds: Mapping[str, tuple[Any, Any]] | None = None,
    shared: Mapping[str, Any] | None = None,
    **options: Any,
) -> Network:
    """Make a sampler of a trained BayesFlow network. It brings its density, if it has one.

    The simulations' parameters and data must be dicts with the names that the workflow's adapter
    knows. Draws and densities are those of the parameters as simulated, before the adapter. If
    a transform of the parameters has no log-Jacobian, as those of `apply` have none, the density
    is left out.

    Args:
        workflow: A trained workflow, or its approximator or estimator. The network is not copied,
            so the sampler follows its later training.
        num_draws: S, the draws for each data set.
        density: False leaves out the density, and with it the expected coverage. That saves most
            of the time for flow matching, diffusion and large summary networks.
        bounds: The prior's (low, high) for any parameters, by name. The report gives the share of
            draws outside them. No draw is rejected.
        shared: Conditions that all data sets share, such as {"N": 50} from a `meta_fn`.
        **options: For the workflow's `sample`, such as `steps=`. The density follows an ensemble's
            `member_weights=`.

    Returns:
        A sampler for `validate`, `simulate` and `compare`, which fits many data sets at once.
        `sampler(seed, data).draws` gives a dict of [S, ...] for one data set.

    Raises:
        ImportError: If BayesFlow is not installed.
        TypeError: If `workflow` is not one of BayesFlow's, or an option has the wrong type.
        ValueError: If it is untrained, or an option is out of range.

    Example:
        >>> import bayesflow as bf
        >>> theta, noise = np.random.default_rng(0).normal(size=(2, 164, 2)).astype("float32")
        >>> workflow = bf.BasicWorkflow(
        ...     inference_network=bf.networks.CouplingFlow(depth=1),
        ...     inference_variables=["theta"],
        ...     inference_conditions=["x"],
        ... )
        >>> training = {"theta": theta[100:], "x": (theta + noise)[100:]}
        >>> _ = workflow.fit_offline(training, epochs=1, batch_size=32, verbose=0)
        >>> stored = sbival.from_simulations({"theta": theta[:100]}, {"x": (theta + noise)[:100]})
        >>> sbival.validate(stored, sbival.bayesflow_sampler(workflow)).num_draws
        99
    """
    optional("bayesflow")
    # The workflow's own methods log a line at every call. Its part was renamed in version 2.1.
    parts = (getattr(workflow, name, None) for name in ("estimator", "approximator"))
    estimator = next((part for part in parts if part is not None), workflow)
    if not all(hasattr(estimator, name) for name in ("adapter", "sample", "built")):
        raise TypeError(
            f"workflow is a {type(workflow).__name__}, but must be a BayesFlow workflow or "
            "approximator that draws from a posterior."
        )
    if not estimator.built:
        raise ValueError("The workflow's network is untrained. Fit it, or load its weights, first.")
    count = inputs.whole_number("num_draws", num_draws)
    has_density = density and hasattr(estimator, "log_prob")
    why_not = bayesflow_density.why_no_density(estimator, options) if has_density else None

    def conditions(data: PyTree) -> dict[str, Any]:
        if not isinstance(data, Mapping):
            raise Mismatch(
                "BayesFlow takes the data by name, but these are not a dict. Give them as in "
                "training, such as from_simulations({'theta': theta}, {'x': x})."
            )
        return {**data, **(shared or {})}

    def sample(seed: int, data: PyTree) -> Fit:
        draws = estimator.sample(
            num_samples=count, conditions=conditions(data), seed=seed, **options
        )
        return Fit(jax.tree.map(np.asarray, dict(draws)))

    def log_density(candidates: PyTree, data: PyTree, _: Any) -> np.ndarray:
        if why_not:
            raise NotImplementedError(why_not)
        total, size = jax.tree.leaves(candidates)[0].shape[:2]
        flat = jax.tree.map(lambda leaf: leaf.reshape(total * size, *leaf.shape[2:]), candidates)
        step = size * power_of_two_below(_DATA_BYTES / size / size_in_bytes(data) * total, total)
        values = [
            bayesflow_density.log_density(
                estimator,
                options,
                conditions(take_rows(data, rows // size)) | take_rows(flat, rows),
            )
            for rows in np.split(np.arange(total * size), range(step, total * size, step))
        ]
        return np.concatenate(values).reshape(total, size)

    network = type(getattr(estimator, "inference_network", estimator)).__name__
    settings = {
        "library": "BayesFlow",
        "inference_network": network,
        "num_draws": count,
        "normalised": why_not is None,
        **({"no_density": why_not} if why_not else {}),
    }
    return Network(
        sample=sample,
        log_density=log_density if has_density else None,
        num_draws=count,
        settings=settings | {name: repr(value) for name, value in options.items()},
        facts=SamplerFacts(
            is_network=True, density_is_normalised=why_not is None, why_no_density=why_not
        ),
        bounds=checked_bounds(bounds),
        pads=True,
    )
