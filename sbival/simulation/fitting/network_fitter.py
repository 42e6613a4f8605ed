"""Running a trained network on batches of simulations, and evaluating its density there."""

import math
import traceback

import jax
import numpy as np
from jaxtyping import Int

from sbival.core.columns import as_columns, join_rows, named_leaves, take_rows
from sbival.core.compile.programs import Program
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
from sbival.simulation.execution.schedule import Schedule
from sbival.simulation.execution.stragglers import Stopwatch
from sbival.simulation.fitting.fitters import Fitted, batch_groups
from sbival.simulation.fitting.networks import Mismatch, Network, long_axes, stopped_message
from sbival.simulation.plan import Plan
from sbival.simulation.seeds import Role, seed_for
from sbival.simulation.sources.generated import FAILURES_BEFORE_STOPPING

Leaves = dict[str, np.ndarray]


class NetworkFitter:
    """The network samples from the data alone. It sees the truth only to give its density there."""

    program: Program | None = None
    structure: DrawStructure | None = None

    def __init__(self, plan: Plan, network: Network) -> None:
        self._network, self._words = network, plan.words
        self.first_width = plan.batch_size or network.batch_size
        self.schedule, self.stopwatch = Schedule(self.first_width, 1, (None,)), Stopwatch()

    def fit(self, index: np.ndarray, data: PyTree, thinning: int) -> Fit:
        """One call of the network, which gets its own copy of the data."""
        seed = seed_for(self._words, int(index[0]), Role.SAMPLER)
        with self.stopwatch.timing(index):
            return self._network.fit(seed, jax.tree.map(np.array, data))

    def __call__(self, index: Int[np.ndarray, " n"], data: PyTree, truth: PyTree) -> Fitted:
        done: list[Fitted] = []
        failures: dict[int, Failure] = {}
        waiting = batch_groups(index, self.first_width)
        while waiting:
            rows = waiting.pop(0)
            try:
                done.append(self._fit_batch(*take_rows((index, data, truth), rows)))
            except Mismatch:
                raise
            except Exception as error:
                if len(rows) > 1:  # Find which data set it was.
                    waiting[:0] = np.array_split(rows, 2)
                    continue
                failures[int(index[rows[0]])] = Failure("sampler", traceback.format_exc())
                if not done and len(failures) == FAILURES_BEFORE_STOPPING:
                    raise RuntimeError(
                        f"The network raised an error for {len(failures)} data sets in a row, so "
                        f"the run was stopped. The last: {type(error).__name__}: {error}"
                    ) from error
        if not done:
            return Fitted(index[:0], {}, {}, failures, None)
        indices, draws, info = join_rows([part[:3] for part in done])
        for row in np.flatnonzero(info.get("failed", ())):
            message = stopped_message(info[OUTSIDE_PRIOR][row])
            failures[int(indices[row])] = Failure("sampler", message)
        return Fitted(indices, draws, info, failures, done[0].structure)

    def _fit_batch(self, index: np.ndarray, data: PyTree, truth: PyTree) -> Fitted:
        network, count = self._network, len(index)
        if network.pads:
            data, truth = take_rows((data, truth), np.arange(self.first_width) % count)
        fit, true = self.fit(index, data, 1), named_leaves(truth)
        drawn = _by_name(fit.draws, truth, network.names)
        missing = tuple(name for name in true if name not in drawn)
        extra = tuple(name for name in drawn if name not in true)
        draws = {name: _shaped(name, drawn[name], true[name]) for name in true if name in drawn}
        info = dict(fit.info or {})
        if network.log_density is not None and not extra:
            in_order = [true[name] for name in drawn]
            try:
                values = np.asarray(network.log_density(_pooled(fit.draws, in_order), data, info))
                info |= {LOG_Q_TRUTH: values[:, 0], LOG_Q_DRAWS: values[:, 1:]}
            except NotImplementedError:
                pass  # The run's notes say that there is no density.
        draws, info = take_rows((draws, info), slice(count))
        return Fitted(index, draws, info, {}, DrawStructure(fit.num_chains, missing, extra))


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
    if long_axes(own) != long_axes(wanted) and own != (math.prod(wanted),):
        raise Mismatch(
            f"The network draws {name} with shape {own}, but in the simulations it has {wanted}. "
            "Give the parameters as they were for training."
        )
    return drawn.reshape(*drawn.shape[:2], *wanted)


def _pooled(draws: PyTree, truths: list[np.ndarray]) -> PyTree:
    """The truth before the draws, in their form. One call for both rounds them alike."""
    leaves, structure = jax.tree.flatten(draws)
    truths = truths if len(truths) == len(leaves) else [as_columns(truths, 1)]
    pooled = [
        np.concatenate([true.reshape(drawn[:, :1].shape).astype(drawn.dtype), drawn], axis=1)
        for true, drawn in zip(truths, leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, pooled)
