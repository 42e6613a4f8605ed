"""The steps that `validate` and `simulate` share before a run starts."""

import dataclasses
from concurrent.futures import Executor
from typing import Any

from sbival.io.storage.checkpoint import Checkpoint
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


def traced_job(plan: Plan, checkpoint: Checkpoint | None) -> Job:
    """Trace the plan so that it repeats the fits in the checkpoint, if there is one."""
    if checkpoint is not None and (stored := checkpoint.peek()):
        unnamed = "embedded" if stored["format_version"] == 1 else "plain"
        plan = dataclasses.replace(plan, compilation=stored.get("compilation", unnamed))
    return trace(plan)
