"""A trained network as a sampler, and the fitter that runs it on many data sets in one call."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Shaped

from sbival.core import inputs
from sbival.core.columns import (
    as_columns,
    in_structure_of,
    join_rows,
    named_leaves,
    power_of_two_below,
    take_rows,
)
from sbival.core.facts import SamplerFacts
from sbival.core.formatting import listed
from sbival.core.types import (
    LOG_Q_DRAWS,
    LOG_Q_TRUTH,
    OUTSIDE_PRIOR,
    DrawStructure,
    Failure,
    Fit,
    PyTree,
)
from sbival.simulation.fitting.contract import Batch, Fitted, Mismatch, failure_of, retried_in_parts
from sbival.simulation.fitting.external import ExternalFitter
from sbival.simulation.fitting.samplers import (
    Described,
    Description,
    NetworkForm,
    NetworkPrior,
    for_each_data_set,
)
from sbival.simulation.plan import FAILURES_BEFORE_STOPPING, Plan

_DRAWS_AT_ONCE = 2**14
WIDEST = 256
Leaves = dict[str, np.ndarray]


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
        prior: The one that it was trained for, if its library knows that.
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
    prior: NetworkPrior | None = dataclasses.field(default=None, repr=False)

    def describe(self) -> Description:
        return Description(
            function=self.fit,
            is_external=True,
            batch_size=power_of_two_below(_DRAWS_AT_ONCE / self.num_draws, self.widest),
            network=NetworkForm(self.names, self.pads, self.log_density, self.prior),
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
            raise RuntimeError(_stopped_message(fit.info[OUTSIDE_PRIOR]))
        if self.names and len(self.names) == fit.draws[0].size:
            columns = as_columns(fit.draws, 1).T
            return dataclasses.replace(fit, draws=dict(zip(self.names, columns, strict=True)))
        return fit


def _stopped_message(share_outside: float) -> str:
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


def _long_axes(shape: Iterable[int]) -> list[int]:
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
    if _long_axes(array.shape[1:]) != _long_axes(shape):
        flatten = " Reshape them." if array[0].size == math.prod(shape) else ""
        raise Mismatch(
            f"One data set has shape {array.shape[1:]}, but the network was trained on "
            f"{tuple(shape)}.{flatten or ' Give the data as they were for training.'}"
        )
    return array.reshape(len(array), *shape)


class NetworkFitter(ExternalFitter):
    """The network samples from the data alone. It sees the truth only to give its density there."""

    def __init__(self, plan: Plan, sampler: Description, shapes: tuple[PyTree, PyTree]) -> None:
        super().__init__(plan, sampler, shapes)
        assert sampler.network is not None
        self._network = sampler.network

    def replay(self, batch: Batch, thinning: int) -> Fit:
        if not self._network.maps:
            return self._call(batch, thinning)
        fitted = self._fit_batch(batch)
        return Fit(in_structure_of(self._truth, fitted.draws), fitted.info)

    def __call__(self, batch: Batch, thinning: int) -> Fitted:
        def attempt(rows: np.ndarray) -> Fitted:
            return self._fit_batch(take_rows(batch, rows))

        done: list[Fitted] = []
        failures: dict[int, Failure] = {}
        for rows, result in retried_in_parts(
            attempt, batch.indices, self.first_width, most_parts=2
        ):
            if not isinstance(result, Exception):
                done.append(result)
                continue
            failures[int(batch.indices[rows[0]])] = failure_of(result)
            if not done and len(failures) == FAILURES_BEFORE_STOPPING:
                raise RuntimeError(
                    f"The network raised an error for {len(failures)} data sets in a row, so "
                    f"the run was stopped. The last: {type(result).__name__}: {result}"
                ) from result
        if not done:
            return Fitted(batch.indices[:0], {}, {}, failures, None)
        indices, draws, info = join_rows([part[:3] for part in done])
        for row in np.flatnonzero(info.get("failed", ())):
            message = _stopped_message(info[OUTSIDE_PRIOR][row])
            failures[int(indices[row])] = Failure("sampler", message, "gave_up")
        return Fitted(indices, draws, info, failures, done[0].structure)

    def _fit_batch(self, batch: Batch) -> Fitted:
        network, (index, truth, data) = self._network, batch
        if network.pads:
            truth, data = take_rows((truth, data), np.arange(self.first_width) % len(index))
        fit, true = self._call(Batch(index, truth, data), 1), named_leaves(truth)
        drawn = _by_name(fit.draws, truth, network.names)
        missing = tuple(name for name in true if name not in drawn)
        extra = tuple(name for name in drawn if name not in true)
        shaped = {name: _shaped(name, drawn[name], true[name]) for name in true if name in drawn}
        info = dict(fit.info or {})
        if not extra:
            info |= self._densities(fit, list(drawn), shaped, true, data)
        for draw_map in network.maps:
            shaped = named_leaves(
                for_each_data_set(draw_map, in_structure_of(self._truth, shaped), data)
            )
        draws, info = take_rows((shaped, info), slice(len(index)))
        return Fitted(index, draws, info, {}, DrawStructure(fit.num_chains, missing, extra))

    def _densities(
        self, fit: Fit, order: list[str], shaped: Leaves, true: Leaves, data: PyTree
    ) -> Leaves:
        """The log density at the truth and at the draws, or nothing if the network has none.

        Both go through one call, which rounds them alike. `order` is the network's order of names.
        """
        if self._network.log_density is None:
            return {}
        points = {
            name: np.concatenate([true[name][:, None].astype(drawn.dtype), drawn], axis=1)
            for name, drawn in shaped.items()
        }
        candidates = _in_form_of(fit.draws, [points[name] for name in order])
        try:
            values = np.asarray(self._network.log_density(candidates, data, fit.info or {}))
        except NotImplementedError:
            return {}  # The run's notes say that there is no density.
        return {LOG_Q_TRUTH: values[:, 0], LOG_Q_DRAWS: values[:, 1:]}


def prior_batches(network: NetworkForm, truth: PyTree, seed: int) -> Iterator[PyTree]:
    """Endless draws from the network's prior, in the structure of these truths [N, ...]."""
    assert network.prior is not None
    true, random = named_leaves(truth), np.random.default_rng(seed)
    while True:
        draws = network.prior.sample(int(random.integers(2**31)), _DRAWS_AT_ONCE)[None]
        drawn = _by_name(draws, truth, network.names)
        yield in_structure_of(truth, {n: _shaped(n, x, true[n])[0] for n, x in drawn.items()})


def _by_name(draws: PyTree, truth: PyTree, names: tuple[str, ...] | None) -> Leaves:
    """The network's draws under the simulator's names, in the network's own order."""
    true, drawn = named_leaves(truth), named_leaves(draws)
    is_array = isinstance(draws, np.ndarray)
    if names is None and len(drawn) == len(true) == 1 and (is_array or hasattr(truth, "shape")):
        return dict(zip(true, drawn.values(), strict=True))
    if not is_array:
        if not set(drawn) & set(true):
            raise Mismatch(
                f"The network draws {listed(drawn)}, but the simulations' parameters are "
                f"{listed(true)}. Give them as a dict with the network's names."
            )
        return drawn
    if names is None:
        raise Mismatch(
            f"The network draws one array, but the parameters are {listed(true)}. Say in which "
            f"order its columns hold them, as in names={list(true)}."
        )
    if unknown := [name for name in names if name not in true]:
        raise Mismatch(
            f"names has {listed(unknown)}, but the simulations' parameters are {listed(true)}. "
            "Give them as a dict with those names."
        )
    columns, ends = as_columns(draws, 2), np.cumsum([true[name][0].size for name in names])
    if ends[-1] != columns.shape[2]:
        raise Mismatch(
            f"The network draws {columns.shape[2]} numbers, but {listed(names)} hold {ends[-1]}. "
            "List every parameter that it was trained on."
        )
    return dict(zip(names, np.split(columns, ends[:-1], axis=2), strict=True))


def _shaped(name: str, drawn: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Networks flatten a parameter, or give a scalar an axis. This undoes either."""
    own, wanted = drawn.shape[2:], true.shape[1:]
    if _long_axes(own) != _long_axes(wanted) and own != (math.prod(wanted),):
        raise Mismatch(
            f"The network draws {name} with shape {own}, but in the simulations it has {wanted}. "
            "Give the parameters as they were for training."
        )
    return drawn.reshape(*drawn.shape[:2], *wanted)


def _in_form_of(draws: PyTree, points: list[np.ndarray]) -> PyTree:
    """Each parameter's points [B, K, ...], in the structure and shapes of the network's draws."""
    leaves, structure = jax.tree.flatten(draws)
    points = points if len(points) == len(leaves) else [as_columns(points, 2)]
    shaped = [
        leaf.reshape(*leaf.shape[:2], *drawn.shape[2:]).astype(drawn.dtype, copy=False)
        for leaf, drawn in zip(points, leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, shaped)
