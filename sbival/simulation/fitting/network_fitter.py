"""Running a trained network on batches of simulations, and evaluating its density there."""

import math
from typing import Any

import jax
import numpy as np

from sbival.core.columns import as_columns, in_structure_of, join_rows, named_leaves, take_rows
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
from sbival.simulation.fitting.contract import (
    Batch,
    Fitted,
    Mismatch,
    failure_of,
    retried_in_parts,
)
from sbival.simulation.fitting.external import ExternalFitter
from sbival.simulation.fitting.networks import long_axes, stopped_message
from sbival.simulation.fitting.samplers import Description, for_each_data_set
from sbival.simulation.plan import FAILURES_BEFORE_STOPPING, Plan

Leaves = dict[str, np.ndarray]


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
            message = stopped_message(info[OUTSIDE_PRIOR][row])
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
        # The network's draws, and then what each map makes of them.
        stages = [{name: _shaped(name, drawn[name], true[name]) for name in true if name in drawn}]
        for draw_map in network.maps:
            mapped = for_each_data_set(
                draw_map.forward, in_structure_of(self._truth, stages[-1]), data
            )
            stages.append(named_leaves(mapped))
        info = dict(fit.info or {})
        if not extra:
            info |= self._densities(fit, list(drawn), stages, true, data)
        draws, info = take_rows((stages[-1], info), slice(len(index)))
        return Fitted(index, draws, info, {}, DrawStructure(fit.num_chains, missing, extra))

    def _densities(
        self, fit: Fit, order: list[str], stages: list[Leaves], true: Leaves, data: PyTree
    ) -> Leaves:
        """The log density at the truth and at the draws, or nothing if the network has none.

        Both go through one call, which rounds them alike. `order` is the network's order of names.
        """
        if self._network.log_density is None:
            return {}
        points = {
            name: np.concatenate([true[name][:, None].astype(drawn.dtype), drawn], axis=1)
            for name, drawn in stages[-1].items()
        }
        log_jacobian: Any = 0
        for draw_map, before in reversed(list(zip(self._network.maps, stages, strict=False))):
            assert draw_map.pull_back is not None
            pulled, log_factor = for_each_data_set(
                draw_map.pull_back,
                in_structure_of(self._truth, points),
                in_structure_of(self._truth, before),
                data,
            )
            points, log_jacobian = named_leaves(pulled), log_jacobian + log_factor
        candidates = _in_form_of(fit.draws, [points[name] for name in order])
        try:
            values = np.asarray(self._network.log_density(candidates, data, fit.info or {}))
        except NotImplementedError:
            return {}  # The run's notes say that there is no density.
        values = values + log_jacobian
        return {LOG_Q_TRUTH: values[:, 0], LOG_Q_DRAWS: values[:, 1:]}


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


def _in_form_of(draws: PyTree, points: list[np.ndarray]) -> PyTree:
    """Each parameter's points [B, K, ...], in the structure and shapes of the network's draws."""
    leaves, structure = jax.tree.flatten(draws)
    points = points if len(points) == len(leaves) else [as_columns(points, 2)]
    shaped = [
        leaf.reshape(*leaf.shape[:2], *drawn.shape[2:]).astype(drawn.dtype, copy=False)
        for leaf, drawn in zip(points, leaves, strict=True)
    ]
    return jax.tree.unflatten(structure, shaped)
