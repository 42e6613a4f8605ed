"""`sbival.simulate` and `sbival.replay`, and the set-up of a run, which `validate` shares."""

import contextlib
import dataclasses
import math
import time
from concurrent.futures import Executor
from typing import Any, NamedTuple

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.compile.contexts import JaxContext
from sbival.core.compile.programs import default_device
from sbival.core.protocols import Rule, Sampler, Simulator, details_of
from sbival.core.types import Fit, Path, PyTree, Run, Seed
from sbival.io.storage.checkpoint import Checkpoint
from sbival.simulation.checkpoints.resuming import Keeper
from sbival.simulation.execution.workers import Workers
from sbival.simulation.fitting.contract import Batch
from sbival.simulation.job import Job, trace
from sbival.simulation.notes import with_ending
from sbival.simulation.plan import Plan
from sbival.simulation.sources.drawing import num_truths
from sbival.simulation.stream import prepare, run_in_parts


class _Default(int):
    """An int that marks a default, so that it can be told from the same number passed by a user."""


DEFAULT_SIMULATIONS: int = _Default(1000)
"""The default of `num_simulations`. For stored simulations it means all of them."""


def checked_plan(
    simulator: Simulator,
    sampler: Sampler,
    num_simulations: int,
    seed: Seed,
    reject: Rule | None = None,
    batch_size: int | None = None,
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
    name, owner = getattr(sampler, "__name__", ""), getattr(sampler, "__self__", None)
    if name in ("nuts", "mcmc", "svi", "sample") and hasattr(owner, "nuts"):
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


def traced_job(
    plan: Plan, executor: Any, directory: Path | None, trusted: bool
) -> tuple[Job, Keeper | None]:
    """Check where the fits are to run and to be stored, and trace the plan.

    With a checkpoint, it is traced so that it gives the same fits as those that are stored.
    """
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
    if not isinstance(trusted, bool):
        raise TypeError(f"trust_checkpoint must be True or False, but is {trusted!r}.")
    if directory is None:
        if trusted:
            raise ValueError("trust_checkpoint is about a checkpoint. Give one, or leave it out.")
        return trace(plan), None
    checkpoint = Checkpoint(directory)
    # A checkpoint may have been made with the "default" precision of matrix products. On a CPU that
    # is as exact as "highest", but may round the last bit differently, so the run adopts it.
    may_adopt_precision = (
        jax.default_matmul_precision.value is None and default_device().platform == "cpu"
    )
    if may_adopt_precision and checkpoint.peek().get("precision") == "default":
        with plan.context.entered(), jax.default_matmul_precision("default"):
            plan = dataclasses.replace(plan, context=JaxContext.current())
    keeper = Keeper(checkpoint, plan, trusted=trusted)
    return trace(plan), keeper


def simulate(
    simulator: Simulator,
    sampler: Sampler,
    *,
    num_simulations: int = DEFAULT_SIMULATIONS,
    seed: Seed = 0,
    reject: Rule | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    checkpoint: Path | None = None,
    trust_checkpoint: bool = False,
    executor: Executor | None = None,
    time_limit: float | None = None,
    fit_timeout: float | None = None,
) -> Run:
    """Draw parameters and data from the simulator, and fit each data set.

    A fit with NaN, or one that raises, is recorded in `Run.failures`, and the run goes on.

    Args:
        simulator: From `Simulator`, `from_numpyro`, `from_pymc` or `from_simulations`.
        sampler: sampler(key, data) returns the parameters with leaves [S, ...], or a `Fit`.
        num_simulations: N. For stored simulations, the default is all of them.
        seed: An int or a JAX key. Simulation i depends on it and on i alone.
        reject: reject(data) returns True for data sets to leave unfitted. They count towards N.
        batch_size: The vmap width on each device. By default it is read off the traced sampler.
        progress: Whether to show a bar; by default only in a terminal or a notebook.
        checkpoint: A directory for finished fits. The same call resumes, and a larger N extends.
        trust_checkpoint: Resume although the code or its settings were edited, on your word that
            no fit changes. 32 stored fits are redone, and must still come out alike.
        executor: Runs the fits elsewhere, such as Dask's `client.get_executor()`.
        time_limit: Seconds after which the run ends, with the simulations that are done.
        fit_timeout: Seconds after which one fit is stopped. It is then a failed simulation, as is
            one whose process dies. The fits run in a process for each core; `math.inf` gives those
            processes without a timeout.

    Returns:
        A `Run` for `check`, with truths and data [N, ...] and draws [N, S, ...].

    Raises:
        TypeError: If an argument has the wrong type, or JAX cannot trace a function.
        ValueError: If an option is out of range, the draws do not have the parameters' names and
            shapes, the checkpoint is of another run, or the prior gives nothing that can be fitted.
        RuntimeError: If the first simulations all raise an error.
        MemoryError: If the draws would not fit in memory.
        Interrupted: On Ctrl-C, with the finished fits as its `run`. Any other error that comes
            after some fits has that attribute too.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
        ... )
        >>> def sampler(key, y):
        ...     return y / 2 + 0.5**0.5 * jax.random.normal(key, (99,))
        >>> sbival.simulate(simulator, sampler, num_simulations=50).draws.shape
        (50, 99)
    """
    plan = checked_plan(
        simulator, sampler, num_simulations, seed, reject, batch_size, time_limit, fit_timeout
    )
    job, keeper = traced_job(plan, executor, checkpoint, trust_checkpoint)
    total = plan.num_simulations
    (run,) = run_in_parts(
        job, [(0, total)], kept=total, keeper=keeper, executor=executor, progress=progress
    )
    return with_ending(run, plan)


class Replay(NamedTuple):
    """One simulation, without a leading axis, and what the sampler returned for it."""

    truth: PyTree
    data: PyTree
    fit: Fit


def replay(simulator: Simulator, sampler: Sampler, index: int, *, seed: Seed = 0) -> Replay:
    """Repeat one simulation of a run, with the same data and the same seed for the fit.

    A JAX sampler is called outside `jit`, so a debugger works. A batched sampler gets a batch of
    one data set.

    Args:
        simulator: The run's simulator.
        sampler: The run's sampler.
        index: The number of the simulation, such as one of `Report.failed`.
        seed: The run's seed.

    Returns:
        A named tuple of the `truth`, the `data` and the `fit`, whose draws are [S, ...].

    Raises:
        ValueError: If `index` is negative, or beyond the stored simulations.
        Exception: Whatever the simulator or the sampler raises, which a run would only record.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
        ... )
        >>> def sampler(key, y):
        ...     return y / 2 + 0.5**0.5 * jax.random.normal(key, (99,))
        >>> sbival.replay(simulator, sampler, 17).fit.draws.shape
        (99,)
    """
    indices = np.array([inputs.whole_number("index", index, least=0)])
    if (stored := details_of(simulator).num_stored) and index >= stored:
        raise ValueError(f"index is {index}, but only {stored:,} simulations are stored.")
    plan = checked_plan(simulator, sampler, stored or 1, seed, batch_size=1)
    job = trace(plan)
    with plan.context.entered():
        simulated = job.source(indices, catch=False)
    with contextlib.closing(Workers(job, None, lambda: None)) as workers:
        thinning = prepare(job, workers.fit, kept=1).thinning
    with plan.context.entered():
        fit = job.fitter.replay(Batch(*simulated[:3]), thinning)
    truth, data = take_rows((simulated.truth, simulated.data), 0)
    return Replay(truth, data, fit)
