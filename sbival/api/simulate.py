"""`sbival.simulate` and `sbival.replay`."""

import contextlib
from concurrent.futures import Executor
from typing import NamedTuple

import numpy as np

from sbival.api.options import DEFAULT_SIMULATIONS, checked_executor, checked_plan, traced_job
from sbival.core import inputs
from sbival.core.columns import take_rows
from sbival.core.protocols import Rule, Sampler, Simulator, details_of
from sbival.core.types import Fit, Path, PyTree, Run, Seed
from sbival.simulation.execution.workers import Workers
from sbival.simulation.fitting.contract import Batch
from sbival.simulation.job import trace
from sbival.simulation.notes import with_ending
from sbival.simulation.stream import prepare, run_in_parts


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
            shapes, or the checkpoint is of another run.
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
        simulator,
        sampler,
        seed=seed,
        num_simulations=num_simulations,
        batch_size=batch_size,
        reject=reject,
        time_limit=time_limit,
        fit_timeout=fit_timeout,
    )
    executor = checked_executor(executor, plan)
    job, keeper = traced_job(plan, checkpoint, trust_checkpoint)
    (run,) = run_in_parts(
        job,
        [(0, plan.num_simulations)],
        kept=plan.num_simulations,
        keeper=keeper,
        executor=executor,
        progress=progress,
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
    plan = checked_plan(
        simulator, sampler, seed=seed, num_simulations=stored or 1, batch_size=1, reject=None
    )
    job = trace(plan)
    with plan.context.entered():
        simulated = job.source(indices, catch=False)
    with contextlib.closing(Workers(job, None, lambda: None)) as workers:
        thinning = prepare(job, workers.fit, kept=1).thinning
    with plan.context.entered():
        fit = job.fitter.replay(Batch(*simulated[:3]), thinning)
    truth, data = take_rows((simulated.truth, simulated.data), 0)
    return Replay(truth, data, fit)
