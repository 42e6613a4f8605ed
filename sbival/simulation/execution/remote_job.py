"""Sending a job to an executor's workers, with the values that its functions have now."""

import dataclasses
import functools
import io
import pickle
import sys
import threading
import types
import uuid
import weakref
from typing import Any

import cloudpickle
import jax
import numpy as np
from jaxtyping import Int

from sbival.core.compile import tuning
from sbival.core.compile.closures import is_users_own
from sbival.core.types import FinishedFits
from sbival.simulation.job import Job, trace
from sbival.simulation.stragglers import Reading

_unpacking = threading.Lock()
_here: weakref.WeakValueDictionary[str, Job] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class ShippedJob:
    """A pickled job. A worker unpacks it once, and keeps it compiled for the run's later tasks."""

    token: str
    plan: bytes = dataclasses.field(repr=False, compare=False)
    tuned: bool
    digests: tuple[str | None, ...]

    def _job(self) -> Job:
        with _unpacking:
            return _unpacked(self)

    def __call__(self, index: Int[np.ndarray, " n"], thinning: int) -> FinishedFits:
        return self._job().simulate_and_fit(index, thinning)

    def simulate(self, index: Int[np.ndarray, " n"]) -> FinishedFits:
        """Do these simulations without fitting them."""
        return self._job().simulate(index)

    def compile(self) -> None:
        """Unpack and compile now, so that the first fit takes no longer than others."""
        (job := self._job()).compile()
        if job.source.program is not None:
            with job.plan.context.entered():
                job.source.program.compile()


def readings_here(token: str) -> dict[str, Reading]:
    """The stopwatches of the job with this token, if this process has unpacked it."""
    return {} if (job := _here.get(token)) is None else job.readings()


def ship(job: Job) -> ShippedJob:
    """The job in a form that any executor can send."""
    width, shapes = job.fitter.schedule.width, job.source.shapes
    plan = _pickled(dataclasses.replace(job.plan, batch_size=width, shapes=shapes))
    return ShippedJob(uuid.uuid4().hex, plan, not tuning.has_slow_loops(), _digests(job))


@functools.lru_cache(maxsize=4)
def _unpacked(shipped: ShippedJob) -> Job:
    if shipped.tuned:
        tuning.tune_jax()
    # Unpickling makes the JAX arrays in closures anew, and must not narrow them.
    with jax.enable_x64(True):
        plan = cloudpickle.loads(shipped.plan)
    job = trace(plan)
    if _digests(job) != shipped.digests:
        raise RuntimeError(
            "A worker traced another simulator or sampler than this process did. Either its "
            "packages have other versions, or a function reads a value from a module that has "
            "changed here since its import. Pass such values through a closure or "
            "functools.partial."
        )
    _here[shipped.token] = job
    return job


def _digests(job: Job) -> tuple[str | None, ...]:
    """Hashes of the traced simulator and sampler, on which all processes agree."""
    programs = (job.source.program, job.fitter.program)
    return tuple(p.digest.unordered if p and p.digest else None for p in programs)


class _Pickler(cloudpickle.Pickler):
    """Sends the user's functions whole, even those that a worker could import.

    An imported function would see its module's globals as they were at import, and not the
    weights that training has since put there.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._copies: dict[types.FunctionType, types.FunctionType] = {}

    def reducer_override(self, thing: Any) -> Any:
        if not _is_importable_user_function(thing):
            return super().reducer_override(thing)
        # cloudpickle sends a function by value when its name leads to another object.
        if thing not in self._copies:
            copy = self._copies[thing] = types.FunctionType(
                thing.__code__, thing.__globals__, None, thing.__defaults__, thing.__closure__
            )
            copy.__kwdefaults__ = thing.__kwdefaults__
            vars(copy).update(vars(thing))
        return _itself, (self._copies[thing],)


def _is_importable_user_function(thing: Any) -> bool:
    if not isinstance(thing, types.FunctionType) or not is_users_own(thing):
        return False
    return getattr(sys.modules.get(thing.__module__), thing.__qualname__, None) is thing


def _itself(function: types.FunctionType) -> types.FunctionType:
    return function


def _pickled(plan: Any) -> bytes:
    """The plan as bytes. Functions go by name only if their globals cannot be pickled."""
    file = io.BytesIO()
    try:
        _Pickler(file).dump(plan)
    except (TypeError, pickle.PicklingError):
        return cloudpickle.dumps(plan)
    return file.getvalue()
