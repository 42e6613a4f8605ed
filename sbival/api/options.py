"""The steps that `validate` and `simulate` share before a run starts."""

import dataclasses
from concurrent.futures import Executor
from typing import Any

import jax

from sbival.core.compile.contexts import JaxContext
from sbival.core.compile.programs import default_device
from sbival.core.types import Path
from sbival.io.storage.checkpoint import Checkpoint
from sbival.simulation.checkpoints.resuming import Keeper
from sbival.simulation.job import Job, trace
from sbival.simulation.plan import Plan


def checked_executor(executor: Any, plan: Plan) -> Executor | None:
    """Refuse anything but an executor or None."""
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(
            f"executor is a {type(executor).__name__}, but must be a concurrent.futures."
            "Executor. For Dask, pass client.get_executor()."
        )
    if executor is not None and plan.fit_timeout is not None:
        raise ValueError(
            "fit_timeout runs the fits in processes of sbival's own, and cannot stop one on your "
            "executor. Give one of the two; time_limit goes with either."
        )
    return executor


def traced_job(plan: Plan, directory: Path | None, trusted: bool) -> tuple[Job, Keeper | None]:
    """Trace the plan so that it repeats the fits in the checkpoint, if there is one."""
    if not isinstance(trusted, bool):
        raise TypeError(f"trust_checkpoint must be True or False, but is {trusted!r}.")
    if directory is None:
        if trusted:
            raise ValueError("trust_checkpoint is about a checkpoint. Give one, or leave it out.")
        return trace(plan), None
    if stored := (checkpoint := Checkpoint(directory)).peek():
        unnamed = "embedded" if stored["format_version"] == 1 else "plain"
        plan = dataclasses.replace(plan, compilation=stored.get("compilation", unnamed))
        # On a CPU, "default" is as exact as "highest", but may round the last bit otherwise.
        is_free = jax.default_matmul_precision.value is None and default_device().platform == "cpu"
        if is_free and stored.get("precision", "default") == "default":
            with plan.context.entered(), jax.default_matmul_precision("default"):
                plan = dataclasses.replace(plan, context=JaxContext.current())
    keeper = Keeper(checkpoint, plan, trusted=trusted)
    return trace(plan), keeper
