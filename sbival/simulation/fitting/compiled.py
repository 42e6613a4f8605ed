"""Running a sampler that JAX can trace: compiled once, and on many simulations side by side."""

import contextlib
import threading
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from sbival.core.columns import join_rows, take_rows
from sbival.core.compile.programs import Program
from sbival.core.external import pointing_to_external
from sbival.core.resident import ResidentDraws
from sbival.core.types import Fit, PyTree
from sbival.core.uneven import is_uneven
from sbival.simulation.fitting.contract import Batch, Fitted, Fitter, batch_groups
from sbival.simulation.fitting.matching import match_fit
from sbival.simulation.fitting.samplers import Description
from sbival.simulation.fitting.schedule import Schedule, choose_schedule
from sbival.simulation.plan import Plan, Role, key_for
from sbival.simulation.stragglers import Stopwatch

_NUMBER = jax.ShapeDtypeStruct((), np.int32)


def _is_out_of_memory(error: Exception) -> bool:
    """JAX raises it as one type when it launches a program, and as others when it fetches."""
    signs = ("RESOURCE_EXHAUSTED", "Out of memory")
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


class CompiledFitter(Fitter):
    """Traces the sampler once and checks its output; compiles it when first needed."""

    program: Program
    resident: ResidentDraws

    def __init__(self, plan: Plan, sampler: Description, shapes: tuple[PyTree, PyTree]) -> None:
        self._words, self._sampler, (truth, given) = plan.words, sampler, shapes
        self._data = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)), given
        )

        def fit(words: jax.Array, index: jax.Array, data: PyTree, thinning: jax.Array) -> PyTree:
            with pointing_to_external("the sampler"):
                result = sampler.fit(key_for(words, index, Role.SAMPLER), data, thinning)
            draws, info, self.structure = match_fit(result, data, truth, plan.simulator, sampler)
            return jax.tree.map(jnp.asarray, (draws, info))

        self.program = Program(fit, plan.words, _NUMBER, self._data, _NUMBER, effort="tuned")
        self.schedule = choose_schedule(
            self.program.jaxpr,
            lambda: self._widened(Schedule(2)).jaxpr,
            # A timeout is for one fit, and lanes cannot be stopped one by one.
            plan.batch_size or (1 if plan.fit_timeout else None),
            plan.num_simulations,
        )
        self.first_width = self.schedule.width
        self._batched: Program | None = None
        self._lock, self.stopwatch = threading.Lock(), Stopwatch()
        self.resident = ResidentDraws()

    def keep_on_device(self, count: int) -> None:
        draws, info = self.program.shapes
        # Weighted draws are resampled on the host, so their copy on the device would be of no use.
        if len(self.schedule.devices) == 1 and not is_uneven(info):
            self.resident.reserve(max(count, self.schedule.batch), draws, self.schedule.devices[0])

    def _current(self) -> tuple[Program, Schedule]:
        with self._lock:
            if self._batched is None:
                self._batched = self._widened(self.schedule)
            return self._batched, self.schedule

    def compile(self) -> None:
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
        index, data = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((schedule.batch, *leaf.shape), leaf.dtype),
            (_NUMBER, self._data),
        )
        return Program(fit, self._words, index, data, _NUMBER, effort="tuned")

    def replay(self, batch: Batch, thinning: int) -> Fit:
        key = key_for(self._words, int(batch.indices[0]), Role.SAMPLER)
        return self._sampler.fit(key, jax.device_put(take_rows(batch.data, 0)), thinning)

    def __call__(self, batch: Batch, thinning: int) -> Fitted:
        program, schedule = self._current()
        try:
            program.compile()
            parts = []
            for rows in batch_groups(batch.indices, schedule.batch):
                group = take_rows(batch, rows)
                with self.stopwatch.timing(group.indices):
                    parts.append(self._fit_group(program, schedule.batch, group, thinning))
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
                    self.schedule = schedule._replace(width=schedule.width // 2)
                    self._batched = None
            return self(batch, thinning)
        draws, info = join_rows(parts)
        return Fitted(batch.indices, draws, info, {}, self.structure)

    def _fit_group(self, program: Program, size: int, group: Batch, thinning: int) -> PyTree:
        """Fit up to `size` simulations in one call of the program, which has that many lanes."""
        arguments, steps = (group.indices.astype(np.int32), group.data), np.int32(thinning)
        if size == 1:
            return take_rows(program(self._words, *take_rows(arguments, 0), steps), np.newaxis)
        # Each simulation always has the same lane; idle lanes repeat the first one.
        lanes, rows, in_lane = group.indices % size, np.zeros(size, int), np.full(size, -1)
        rows[lanes], in_lane[lanes] = np.arange(len(lanes)), group.indices
        on_device = program.on_device(self._words, *take_rows(arguments, rows), steps)
        result = jax.device_get(on_device)
        self.resident.add(in_lane, on_device[0])
        return result if len(lanes) == size else take_rows(result, lanes)
