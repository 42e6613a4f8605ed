"""Running the sampler on simulated data: compiled, or as ordinary Python."""

import contextlib
import threading
import traceback
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Int

from sbival.core import inputs
from sbival.core.columns import join_rows, named_leaves, take_rows
from sbival.core.compile.programs import TRACING, Program
from sbival.core.external import External, pointing_to_external
from sbival.core.resident import ResidentDraws
from sbival.core.types import DrawStructure, Failure, Fit, PyTree
from sbival.core.uneven import LENGTH, LOG_WEIGHTS, is_uneven, padded
from sbival.simulation.execution.schedule import Schedule, choose_schedule
from sbival.simulation.execution.stragglers import Stopwatch
from sbival.simulation.fitting.matching import match_fit
from sbival.simulation.fitting.samplers import call_sampler, inner_function
from sbival.simulation.pieces import NO_DRAWS
from sbival.simulation.plan import Plan
from sbival.simulation.seeds import Role, key_for, seed_for

_HOST_BATCH = 32


class Fitted(NamedTuple):
    """The fits of the simulations in `indices`. One that raised is only in `failures`."""

    indices: Int[np.ndarray, " n"]
    draws: dict[str, np.ndarray]
    info: dict[str, np.ndarray]
    failures: dict[int, Failure]
    structure: DrawStructure | None


def batch_groups(index: Int[np.ndarray, " n"], size: int) -> list[np.ndarray]:
    """Positions in `index`, grouped by the batch that a whole run puts them in."""
    return np.split(np.arange(len(index)), np.flatnonzero(np.diff(index // size)) + 1)


def _is_out_of_memory(error: Exception) -> bool:
    """JAX raises it as one type when it launches a program, and as others when it fetches."""
    signs = ("RESOURCE_EXHAUSTED", "Out of memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


class CompiledFitter:
    """Traces the sampler once and checks its output; compiles it when first needed."""

    def __init__(self, plan: Plan, shapes: tuple[PyTree, PyTree]) -> None:
        simulator, sampler, words, (truth, given) = plan.simulator, plan.sampler, plan.words, shapes
        self._words, self._style = words, plan.compilation
        self._data = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)), given
        )
        self.structure: DrawStructure | None = None

        def fit(words: jax.Array, index: jax.Array, data: PyTree, thinning: jax.Array) -> PyTree:
            with pointing_to_external("the sampler"):
                key = key_for(words, index, Role.SAMPLER)
                result = call_sampler(sampler, key, data, thinning)
            draws, info, self.structure = match_fit(result, data, truth, simulator, sampler)
            return jax.tree.map(jnp.asarray, (draws, info))

        number = jax.ShapeDtypeStruct((), np.int32)
        self.program = Program(fit, words, number, self._data, number, style=self._style)
        self.schedule = choose_schedule(
            self.program.jaxpr,
            lambda: self._widened(Schedule(2, 1, (None,))).jaxpr,
            # A timeout is for one fit, and lanes cannot be stopped one by one.
            plan.batch_size or (1 if plan.fit_timeout else None),
            plan.num_simulations,
        )
        self.first_width = self.schedule.width
        self._batched: Program | None = None
        self._lock, self.stopwatch = threading.Lock(), Stopwatch()
        self.resident = ResidentDraws()

    def keep_on_device(self, count: int) -> ResidentDraws:
        """Leave the last `count` fits on the device too, unless they are yet to be resampled."""
        draws, info = self.program.shapes
        if len(self.schedule.devices) == 1 and not is_uneven(info):
            self.resident.reserve(max(count, self.schedule.batch), draws, self.schedule.devices[0])
        return self.resident

    def _current(self) -> tuple[Program, Schedule]:
        with self._lock:
            if self._batched is None:
                self._batched = self._widened(self.schedule)
            return self._batched, self.schedule

    def compile(self) -> None:
        """Compile now, and not in the first call."""
        # The first call meets the same error, and can answer it with a lesser width.
        with contextlib.suppress(jax.errors.JaxRuntimeError):
            self._current()[0].compile()

    def _widened(self, schedule: Schedule) -> Program:
        if schedule.batch == 1:
            return self.program
        fit: Any = jax.vmap(self.program.function, (None, 0, 0, None))
        if len(schedule.devices) > 1:
            each, shared = PartitionSpec("fits"), PartitionSpec()
            fit = jax.shard_map(
                fit,
                mesh=Mesh(np.array(schedule.devices), ("fits",)),
                in_specs=(shared, each, each, shared),
                out_specs=each,
                check_vma=False,
            )
        number = jax.ShapeDtypeStruct((), np.int32)
        index, data = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((schedule.batch, *leaf.shape), leaf.dtype),
            (number, self._data),
        )
        return Program(fit, self._words, index, data, number, style=self._style)

    def __call__(self, index: Int[np.ndarray, " n"], data: PyTree, thinning: int) -> Fitted:
        program, schedule = self._current()
        try:
            program.compile()
            parts, steps = [], np.int32(thinning)
            for rows in batch_groups(index, schedule.batch):
                with self.stopwatch.timing(index[rows]):
                    parts.append(self._fit_batch(program, schedule.batch, index, data, rows, steps))
        except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
            if not _is_out_of_memory(error):
                raise
            self.resident.release()
            if schedule.width == 1:
                raise MemoryError(
                    "A single fit does not fit in the device's memory. Take fewer draws."
                ) from error
            with self._lock:
                if self.schedule == schedule:
                    self.schedule, self._batched = (
                        schedule._replace(width=schedule.width // 2),
                        None,
                    )
            return self(index, data, thinning)
        draws, info = join_rows(parts)
        return Fitted(index, draws, info, {}, self.structure)

    def _fit_batch(
        self,
        program: Program,
        batch: int,
        index: np.ndarray,
        data: PyTree,
        rows: np.ndarray,
        thinning: np.int32,
    ) -> PyTree:
        index = index.astype(np.int32)
        if batch == 1:
            result = program(self._words, *take_rows((index, data), rows[0]), thinning)
            return take_rows(result, np.newaxis)
        # Each simulation always has the same lane; idle lanes repeat the first one.
        lanes, source = index[rows] % batch, np.full(batch, rows[0])
        source[lanes] = rows
        on_device = program.on_device(self._words, *take_rows((index, data), source), thinning)
        result = jax.device_get(on_device)
        in_lane = np.full(batch, -1)
        in_lane[lanes] = index[rows]
        self.resident.add(in_lane, on_device[0])
        return result if len(rows) == batch else take_rows(result, lanes)


class HostFitter:
    """Calls an external sampler, and records what it raises."""

    program: Program | None = None
    structure: DrawStructure | None = None

    def __init__(self, plan: Plan, shapes: tuple[PyTree, PyTree]) -> None:
        self._simulator, self._sampler, self._words = plan.simulator, plan.sampler, plan.words
        self._truth, function = shapes[0], inner_function(plan.sampler)
        self._batched = isinstance(function, External) and function.batched
        self.first_width = (plan.batch_size or _HOST_BATCH) if self._batched else 1
        self.schedule, self.stopwatch = Schedule(self.first_width, 1, (None,)), Stopwatch()

    def fit(self, index: np.ndarray, data: PyTree, thinning: int) -> Fit:
        """One call of the sampler, which gets its own copy of the data."""
        seed = seed_for(self._words, int(index[0]), Role.SAMPLER)
        own = jax.tree.map(np.array, data if self._batched else take_rows(data, 0))
        with self.stopwatch.timing(index):
            return call_sampler(self._sampler, seed, own, thinning)

    def _attempt(self, index: np.ndarray, data: PyTree, thinning: int) -> Fit | Failure:
        try:
            fit = self.fit(index, data, thinning)
        except Exception:
            return Failure("sampler", traceback.format_exc())
        if fit.draws is None or _count_nones(fit.draws) > _count_nones(self._truth):
            return Failure("sampler", "it returned None in place of draws")
        return fit

    def _split(self, fit: Fit, count: int) -> list[Fit]:
        fit = jax.tree.map(
            lambda leaf: np.array(inputs.numeric_array("The sampler's output", leaf)),
            fit,
            is_leaf=lambda node: isinstance(node, list) and not isinstance(self._truth, list),
        )
        if not self._batched:
            return [fit]
        beside = named_leaves(fit.info, "info") | named_leaves(fit.log_weights, "log_weights")
        for name, leaf in (named_leaves(fit.draws) | beside).items():
            if leaf.shape[:1] != (count,):
                raise ValueError(
                    f"The batched sampler got {count} data sets, and returned shape {leaf.shape} "
                    f"for {name!r}. Return [B, S, ...]: the data sets first, then the draws."
                )
        return [take_rows(fit, row) for row in range(count)]

    def __call__(self, index: Int[np.ndarray, " n"], data: PyTree, thinning: int) -> Fitted:
        rows, failures, structure = {}, {}, None
        waiting = batch_groups(index, self.schedule.batch)
        while waiting:
            group = waiting.pop(0)
            result = self._attempt(index[group], take_rows(data, group), thinning)
            if isinstance(result, Failure):
                if len(group) > 1:  # Find which data set it was.
                    waiting[:0] = group[:, None]
                else:
                    failures[int(index[group[0]])] = result
                continue
            for row, fit in zip(group, self._split(result, len(group)), strict=True):
                if _is_empty(fit):
                    failures[int(index[row])] = NO_DRAWS
                    continue
                with TRACING:
                    *arrays, structure = match_fit(
                        fit, take_rows(data, row), self._truth, self._simulator, self._sampler
                    )
                rows[int(index[row])] = jax.device_get(arrays)
        for i, arrays in rows.items():
            require_same_shapes(i, arrays, next(iter(rows.values())), 0)
        draws, info = padded(list(rows.values())) if rows else ({}, {})
        return Fitted(np.array(list(rows), int), draws, info, failures, structure)


def _count_nones(tree: PyTree) -> int:
    return sum(leaf is None for leaf in jax.tree.leaves(tree, lambda node: node is None))


def _is_empty(fit: Fit) -> bool:
    """Whether it has no draws, as when ABC accepts none."""
    return {leaf.shape[:1] for leaf in jax.tree.leaves(fit.draws)} == {(0,)}


def require_same_shapes(index: int, came: PyTree, before: PyTree, leading: int) -> None:
    """Refuse draws and info that differ from an earlier fit's in more than the number of draws."""

    def shapes(draws: dict, info: dict) -> list[dict]:
        told = {k: x.shape[leading:] for k, x in info.items() if k not in (LENGTH, LOG_WEIGHTS)}
        weights = {"log_weights": ("S",)} if LOG_WEIGHTS in info else {}
        return [{k: ("S", *x.shape[leading + 1 :]) for k, x in draws.items()} | weights, told]

    if (new := shapes(*came)) != (old := shapes(*before)):
        raise ValueError(
            f"The fit of simulation {index} has draws and info of shapes {new}, but another has "
            f"{old}. Fits may differ only in their number of draws, S."
        )
