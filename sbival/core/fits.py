"""A user's fit to real data, read from the object that its library returned.

The objects are known by their attributes, so no library is imported.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import named_leaves
from sbival.core.types import Fit, PyTree

_DRAW_AXES = ("chain", "draw", "sample")
"""ArviZ has the first two, and `az.extract` joins them into the third."""


class LibraryFit(NamedTuple):
    """One fit.

    Attributes:
        draws: NumPy leaves [S, ...], with the chains one after another.
        num_chains: None unless the draws are known to be Markov chains.
        divergences: How many transitions diverged, if the fit has recorded that.
        num_warmup: The warm-up steps of each chain, if the fit has recorded that.
        log_weights: Those of a weighted `Fit`.
    """

    draws: PyTree
    num_chains: int | None = None
    divergences: int | None = None
    num_warmup: int | None = None
    log_weights: Any = None


def library_fit(fit: Any, axes: Mapping[str, Sequence[Any]] | None = None) -> LibraryFit:
    """Read NumPyro's `MCMC`, an InferenceData or DataTree, a `Fit`, or plain draws.

    `axes` gives the order in which a variable's named axes are wanted.
    """
    if isinstance(fit, LibraryFit):
        return fit
    if hasattr(fit, "get_samples") and hasattr(fit, "get_extra_fields"):
        read = _from_mcmc(fit)
    elif (posterior := posterior_of(fit)) is not None:
        read = _from_arviz(posterior, getattr(fit, "sample_stats", {}), axes or {})
    elif isinstance(fit, Fit):
        count = fit.info.get("divergences") if isinstance(fit.info, Mapping) else None
        weights = None if fit.log_weights is None else _array(fit.log_weights, "log_weights")
        read = LibraryFit(_arrays(fit.draws), fit.num_chains, _total(count), None, weights)
    elif hasattr(fit, "losses") and hasattr(fit, "params"):
        raise TypeError(
            "The result of SVI holds the guide's parameters, and no draws. Pass "
            "guide.sample_posterior(key, result.params, sample_shape=(2000,))."
        )
    else:
        read = LibraryFit(_arrays(fit))
    _check_lengths(read)
    return read


def posterior_of(fit: Any) -> Any:
    """The posterior's Dataset, if the fit is one or holds one, and else None."""
    posterior = getattr(fit, "posterior", fit)
    if not (hasattr(posterior, "data_vars") or hasattr(posterior, "add_groups")):
        return None
    if not getattr(posterior, "data_vars", None):
        raise ValueError(
            f"The {type(fit).__name__} has no draws in a posterior group. Pass what pm.sample or "
            "az.from_numpyro returns."
        )
    return posterior


def _from_mcmc(mcmc: Any) -> LibraryFit:
    if mcmc.last_state is None:
        raise ValueError("The MCMC has no draws yet. Call its run method first.")
    # A Gibbs kernel has its inner kernel's flags as "hmc_state.diverging", if they were collected.
    flags = [x for name, x in mcmc.get_extra_fields().items() if name.endswith("diverging")]
    divergences = _total(np.any(flags, 0) if flags else None)
    return LibraryFit(_arrays(mcmc.get_samples()), mcmc.num_chains, divergences, mcmc.num_warmup)


def _from_arviz(posterior: Any, statistics: Any, axes: Mapping[str, Sequence[Any]]) -> LibraryFit:
    draws = {}
    for name, values in posterior.data_vars.items():
        own = [axis for axis in axes.get(name, ()) if axis in values.dims]
        is_named = len(own) == len(axes.get(name, ()))
        draws[name] = _array(values.transpose(..., *own) if is_named else values, repr(name))
    count, attributes = posterior.sizes.get("chain", 1), posterior.attrs
    warmup = attributes.get("tuning_steps")
    is_sampled = len(statistics) or attributes.get("inference_library") == "numpyro"
    # Sequential Monte Carlo calls its populations chains, though they have no order.
    is_chain = "log_marginal_likelihood" not in statistics and "draw" in posterior.sizes
    if not (is_chain and (count > 1 or warmup is not None or is_sampled)):
        return LibraryFit(draws)
    divergences = statistics["diverging"].values if "diverging" in statistics else None
    return LibraryFit(draws, count, _total(divergences), _total(warmup))


def _total(counts: Any) -> int | None:
    return None if counts is None else int(np.sum(np.asarray(counts)))


def _arrays(draws: PyTree) -> PyTree:
    def is_numbers(node: Any) -> bool:
        return isinstance(node, list) and all(map(np.isscalar, node))

    if hasattr(draws, "to_dict") and hasattr(draws, "columns"):  # A table names its parameters.
        draws = {str(name): np.asarray(draws[name]) for name in draws.columns}
    is_other_mapping = isinstance(draws, Mapping) and not isinstance(draws, dict)
    return jax.tree.map(_array, dict(draws) if is_other_mapping else draws, is_leaf=is_numbers)


def _array(leaf: Any, name: str = "The fit") -> np.ndarray:
    """The leaf in NumPy. If its axes have names, those of the draws come first, joined."""
    if first := [axis for axis in _DRAW_AXES if axis in getattr(leaf, "dims", ())]:
        values = leaf.transpose(*first, ...).values
        leaf = values.reshape(np.prod(values.shape[: len(first)]), *values.shape[len(first) :])
    if not (hasattr(leaf, "shape") or np.isscalar(leaf) or isinstance(leaf, list)):
        raise TypeError(
            f"The fit is or holds a {type(leaf).__name__}. Pass NumPyro's MCMC, what pm.sample or "
            "an approximation's sample() returns, or the draws as an array or a dict of arrays."
        )
    return np.asarray(inputs.numeric_array(name, leaf))


def _check_lengths(fit: LibraryFit) -> None:
    shapes = {name: leaf.shape for name, leaf in named_leaves(fit.draws).items()}
    lengths = {shape[:1] for shape in shapes.values()}
    if len(lengths) != 1 or min(lengths) < (1,):
        raise ValueError(
            f"The draws have shapes {shapes}. Each needs the same leading draw axis, with the "
            "chains joined."
        )
    (count,) = lengths.pop()
    if fit.num_chains is not None and count % inputs.whole_number("num_chains", fit.num_chains):
        raise ValueError(
            f"The fit has {count:,} draws, which {fit.num_chains} chains cannot share equally. "
            "Cut the chains to one length."
        )
    if fit.log_weights is not None and fit.log_weights.shape != (count,):
        raise ValueError(
            f"log_weights has shape {fit.log_weights.shape}, but needs one number for each of the "
            f"{count:,} draws."
        )
