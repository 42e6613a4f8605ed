"""The steps that `validate` and `simulate` share before a run starts."""

import dataclasses
import math
import time
from concurrent.futures import Executor
from typing import Any

import jax

from sbival.core import inputs
from sbival.core.compile.contexts import JaxContext
from sbival.core.compile.programs import default_device
from sbival.core.protocols import Rule, Sampler, Simulator, details_of
from sbival.core.types import Path, Seed
from sbival.io.storage.checkpoint import Checkpoint
from sbival.simulation.checkpoints.resuming import Keeper
from sbival.simulation.job import Job, trace
from sbival.simulation.plan import Plan
from sbival.simulation.sources.drawing import num_truths


class _Default(int):
    """A number that the caller did not give."""


DEFAULT_SIMULATIONS: int = _Default(1000)
"""The default of `num_simulations`. For stored simulations it means all of them."""


def checked_plan(
    simulator: Simulator,
    sampler: Sampler,
    *,
    seed: Seed,
    num_simulations: int,
    batch_size: int | None,
    reject: Rule | None,
    time_limit: float | None = None,
    fit_timeout: float | None = None,
) -> Plan:
    """A plan from the user's arguments, or an error about them."""
    if not isinstance(simulator, Simulator):
        raise TypeError(
            f"The simulator is a {type(simulator).__name__}. Make one with "
            "sbival.from_numpyro(model, ...), sbival.from_pymc(model), "
            "sbival.Simulator(prior, likelihood) or sbival.from_simulations(theta, x)."
        )
    if (library := type(sampler).__module__.partition(".")[0]) in ("sbi", "bayesflow", "flowjax"):
        raise TypeError(
            f"The sampler is a {type(sampler).__name__}. Wrap it in sbival.{library}_sampler."
        )
    inputs.function("sampler", sampler, "sampler(key, data), such as model.nuts()")
    if (name := getattr(sampler, "__name__", "")) in ("nuts", "mcmc", "svi", "sample") and hasattr(
        getattr(sampler, "__self__", None), "nuts"
    ):
        raise TypeError(f"model.{name} makes a sampler when called: add the ().")
    if reject is not None:
        inputs.function("reject", reject, "reject(data) -> bool")
    total = inputs.whole_number("num_simulations", num_simulations)
    details = details_of(simulator)
    if stored := details.num_stored:
        total = stored if num_simulations is DEFAULT_SIMULATIONS else total
        if total > stored:
            raise ValueError(
                f"num_simulations is {total:,}, but {stored:,} are stored. Leave it out to use "
                "them all."
            )
        if total < stored and details.look_sorted():
            raise ValueError(
                f"The stored simulations look sorted or repeated, so the first {total:,} are no "
                "sample from the prior. Shuffle them, or leave out num_simulations."
            )
        if time_limit is not None and details.look_sorted():
            raise ValueError(
                "The stored simulations look sorted or repeated, so those done within time_limit "
                "would be no sample from the prior. Shuffle them, or leave out time_limit."
            )
    if (count := num_truths(simulator)) is not None and total > count:
        raise ValueError(
            f"num_simulations is {total}, but the posterior gave {count} independent "
            f"draws to start from. Pass num_simulations={count}, or run a longer fit."
        )
    width = None if batch_size is None else inputs.whole_number("batch_size", batch_size)
    words = inputs.seed_words(seed)
    with jax.enable_x64(details.x64 or jax.enable_x64.value):
        context = JaxContext.current()
    seconds = math.inf if time_limit is None else inputs.seconds("time_limit", time_limit)
    return Plan(
        simulator,
        sampler,
        words,
        reject,
        width,
        total,
        context,
        time_limit=time_limit,
        deadline=time.monotonic() + seconds,
        fit_timeout=None if fit_timeout is None else inputs.seconds("fit_timeout", fit_timeout),
    )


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
    checkpoint = Checkpoint(directory)
    # On a CPU, "default" is as exact as "highest", but may round the last bit otherwise.
    is_free = jax.default_matmul_precision.value is None and default_device().platform == "cpu"
    if is_free and checkpoint.peek().get("precision") == "default":
        with plan.context.entered(), jax.default_matmul_precision("default"):
            plan = dataclasses.replace(plan, context=JaxContext.current())
    keeper = Keeper(checkpoint, plan, trusted=trusted)
    return trace(plan), keeper
