"""A trained network as a sampler: it fits many data sets in one call, and may have a density."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Shaped

from sbival.core import inputs
from sbival.core.columns import as_columns, named_leaves, power_of_two_below, take_rows
from sbival.core.facts import SamplerFacts
from sbival.core.formatting import listed
from sbival.core.types import OUTSIDE_PRIOR, Fit, PyTree
from sbival.simulation.fitting.contract import Mismatch
from sbival.simulation.fitting.samplers import Described, Description, NetworkForm

_DRAWS_AT_ONCE = 2**14
WIDEST = 256


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Network(Described):
    """What an adapter makes of a network. Its two functions take and give NumPy arrays.

    Attributes:
        sample: sample(seed, data) gets leaves [B, ...], and returns a `Fit` of draws [B, S, ...]
            and info [B, ...]. The draws are one array, or a dict.
        log_density: log_density(candidates, data, info) gets [B, K, ...] in the form of those
            draws, and returns [B, K]. It may raise NotImplementedError, or be None.
        num_draws: The draws for each data set.
        settings: The options, as a record for the user.
        facts: What the adapter knows of the network, such as why `log_density` will raise.
        names: The parameters that the columns of an array of draws stand for, in order.
        bounds: Of the prior: (low, high), or a dict of those for draws that are a dict.
        widest: The most data sets that are worth fitting in one call.
        pads: Whether every batch should have one size, as the network compiles for each size.
    """

    sample: Callable[[int, PyTree], Fit] = dataclasses.field(repr=False)
    log_density: Callable[[PyTree, PyTree, Any], Any] | None = dataclasses.field(repr=False)
    num_draws: int
    settings: Mapping[str, Any]
    facts: SamplerFacts = dataclasses.field(repr=False)
    names: tuple[str, ...] | None = None
    bounds: Any = dataclasses.field(default=None, repr=False)
    widest: int = dataclasses.field(default=WIDEST, repr=False)
    pads: bool = dataclasses.field(default=False, repr=False)

    def describe(self) -> Description:
        return Description(
            function=self.fit,
            is_external=True,
            batch_size=power_of_two_below(_DRAWS_AT_ONCE / self.num_draws, self.widest),
            network=NetworkForm(self.names, self.pads, self.log_density),
            settings=self.settings,
            facts=lambda _: self.facts,
        )

    def fit(self, seed: int, data: PyTree) -> Fit:
        """Fit a batch, and count the draws outside `bounds`."""
        fit = self.sample(seed, data)
        if self.bounds is None:
            return fit
        share = _share_outside(fit.draws, self.bounds)
        return dataclasses.replace(fit, info={**(fit.info or {}), OUTSIDE_PRIOR: share})

    def __call__(self, key: Any, data: PyTree) -> Fit:
        """Fit one data set, given an int seed or a JAX key. The draws are [S, ...]."""
        seed = int(np.random.SeedSequence(inputs.seed_words(key)).generate_state(1)[0]) >> 1
        batch = take_rows(inputs.as_arrays("data", data, real=False), np.newaxis)
        fit = take_rows(self.fit(seed, batch), 0)
        if (fit.info or {}).get("failed"):
            raise RuntimeError(stopped_message(fit.info[OUTSIDE_PRIOR]))
        if self.names and len(self.names) == fit.draws[0].size:
            columns = as_columns(fit.draws, 1).T
            return dataclasses.replace(fit, draws=dict(zip(self.names, columns, strict=True)))
        return fit


def stopped_message(share_outside: float) -> str:
    """Why rejection against the prior was given up for one data set."""
    return (
        f"sampling was stopped, as {share_outside:.1%} of the network's draws lay outside the "
        "prior's support. Train it for longer or on unbounded parameters, check that these data "
        "are like its training data, or lower min_acceptance."
    )


def checked_names(names: Iterable[str] | None) -> tuple[str, ...] | None:
    """The option `names` as a tuple."""
    if names is None:
        return None
    given = (names,) if isinstance(names, str) else tuple(names)
    if not all(isinstance(name, str) for name in given) or len(set(given)) < max(1, len(given)):
        raise ValueError(f"names is {names!r}, but must list different names, as in ['mu', 'sd'].")
    return given


def checked_bounds(bounds: Any) -> Any:
    """The option `bounds`, with a pair of arrays in place of each (low, high)."""
    if bounds is None:
        return None
    if isinstance(bounds, Mapping):
        return {name: checked_bounds(own) for name, own in bounds.items()}
    if isinstance(bounds, tuple | list) and len(bounds) == 2:
        low, high = (np.asarray(inputs.numeric_array("bounds", end), float) for end in bounds)
        if (low < high).all():
            return low, high
    raise ValueError(f"bounds is {bounds!r}, but must be (low, high), with low below high.")


def _share_outside(draws: PyTree, bounds: Any) -> Float[np.ndarray, " B"]:
    leaves = named_leaves(draws)
    by_name = bounds if isinstance(bounds, dict) else dict.fromkeys(leaves, bounds)
    if unknown := [name for name in by_name if name not in leaves]:
        raise Mismatch(f"bounds names {listed(unknown)}, but the network draws {listed(leaves)}.")
    outside = np.zeros(next(iter(leaves.values())).shape[:2], bool)
    for name, ends in by_name.items():
        leaf = leaves[name]
        try:
            low, high = (np.broadcast_to(end, leaf.shape[2:]).astype(leaf.dtype) for end in ends)
        except ValueError:
            raise Mismatch(
                f"The bounds of {name} have shape {ends[0].shape}, but a draw has "
                f"{leaf.shape[2:]}. Give one number at each end, or one for each parameter."
            ) from None
        outside |= as_columns((leaf < low) | (leaf > high), 2).any(2)
    return outside.mean(1)


def long_axes(shape: Iterable[int]) -> list[int]:
    """A shape without its axes of length 1."""
    return [length for length in shape if length != 1]


def one_array(data: PyTree, shape: tuple[int, ...] | None) -> Shaped[np.ndarray, "B ..."]:
    """A batch of data for a network that takes one array, of this shape if it is known."""
    if len(leaves := jax.tree.leaves(data)) != 1:
        raise Mismatch(
            f"The data are the arrays {listed(named_leaves(data, 'data'))}, but the network takes "
            "one. Join them as you did for training."
        )
    (array,) = leaves
    if shape is None:
        return array
    if long_axes(array.shape[1:]) != long_axes(shape):
        flatten = " Reshape them." if array[0].size == math.prod(shape) else ""
        raise Mismatch(
            f"One data set has shape {array.shape[1:]}, but the network was trained on "
            f"{tuple(shape)}.{flatten or ' Give the data as they were for training.'}"
        )
    return array.reshape(len(array), *shape)
