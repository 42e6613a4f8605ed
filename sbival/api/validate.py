"""`sbival.validate`: simulating, fitting and judging in one pass."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor
from typing import Any

from jaxtyping import ArrayLike

from sbival.api.check import criteria_from
from sbival.api.simulate import DEFAULT_SIMULATIONS, checked_plan, traced_job
from sbival.core.columns import power_of_two_below
from sbival.core.protocols import Rule, Sampler, Simulator, details_of
from sbival.core.types import FOR_EACH_DRAW, Path, PyTree, Quantity, Run, Seed
from sbival.diagnostics.candidates.blocks import FIRST_BLOCK
from sbival.diagnostics.premises.settling import settle
from sbival.diagnostics.verdict import pipeline
from sbival.diagnostics.verdict.combiner import combine
from sbival.explain.report import judge
from sbival.results.report import Report
from sbival.simulation import parts as run_parts
from sbival.simulation.job import Job
from sbival.simulation.notes import with_ending
from sbival.simulation.stream import run_in_parts

EARLY_SHARE = 0.2
"""The part of the level that the early looks divide among them."""
_PART_BYTES, _LONGEST_PART = 64 * 2**20, 2**16
"""A run that is judged in parts holds at most this many bytes, and simulations, in each part."""
_EXTERNAL_PART = 1024
"""The longest part if the draws' size is not known beforehand, as for a sampler outside JAX."""
_TIMED_PART = 4096
"""The longest part under a time limit. Judging takes time too, so it must not wait for the end."""


def validate(
    simulator: Simulator,
    sampler: Sampler,
    *,
    num_simulations: int = DEFAULT_SIMULATIONS,
    seed: Seed = 0,
    level: float = 0.01,
    quantities: Mapping[str, Quantity] | None = None,
    pointwise: Quantity | bool = False,
    log_density: Quantity | None = None,
    learn: bool = False,
    tolerance: float | Mapping[str, float] | None = None,
    max_failed: float = 0.01,
    embedding: Callable[[PyTree], Any] | ArrayLike | None = None,
    only: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    transform: Callable[[PyTree], PyTree] | None = None,
    stop_early: bool = False,
    keep_draws: bool = True,
    reject: Rule | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    checkpoint: Path | None = None,
    trust_checkpoint: bool = False,
    executor: Executor | None = None,
    time_limit: float | None = None,
    fit_timeout: float | None = None,
) -> Report:
    """Test whether a sampler draws from the right posterior for a simulator's data.

    It simulates N data sets, fits each, and tests that the true parameters look like one more
    posterior draw. The result is that of `simulate` followed by `check`.

    Args:
        simulator: From `Simulator`, `from_numpyro`, `from_pymc` or `from_simulations`.
        sampler: sampler(key, data) returns the parameters with leaves [S, ...], or a `Fit`. Or a
            network, from `sbi_sampler`, `bayesflow_sampler` or `flowjax_sampler`.
        num_simulations: N. `required_simulations` says how many a given fault needs. For stored
            simulations, the default is all of them.
        seed: An int or a JAX key, which decides every random number.
        level: The chance that a right inference fails, over all tests together.
        quantities: More to rank: name to f(params, data), which returns a scalar or an array.
        pointwise: f(params, data) returns each observation's log-likelihood, to be ranked one by
            one. For a NumPyro or PyMC model, pass True.
        log_density: f(params, data) returns the sampler's own log q(params | data). It adds the
            expected coverage and the quantity "hpd". A network's sampler brings its own.
        learn: Train a network on half of the simulations to tell the truth from the draws, test
            it on the others, and estimate how far off the posterior is.
        tolerance: Errors to accept in each parameter, such as {"bias": 0.1, "spread": 0.2} for 0.1
            posterior sd and 20% in width. One number stands for both. {"coverage": 0.05} accepts
            an expected coverage that far below its level, and any above it. It then passes only if
            the errors' bounds lie inside the tolerance.
        max_failed: The share of simulations that may fail before a pass is "inconclusive".
        embedding: Your own summaries of the data, such as a network's, along which errors are also
            sought: f(data) for one data set, a torch module, or an array [N, ...].
        only: The names of the parameters to judge, such as ["mu", "theta[0]", "beta*"].
        exclude: The names of parameters or quantities not to judge.
        transform: f(params) returns what to judge in place of the parameters, for the truth and
            each draw alike. `only` and `exclude` then name its results.
        stop_early: Also judge after 32, 64, 128... simulations, and stop at a rejection, or once
            a tolerance is proved. Those looks spend a fifth of the level, and the last the rest.
        keep_draws: If False, draws and data are dropped once ranked, which bounds the memory.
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
        A `Report`, whose `verdict` is "pass", "fail" or "inconclusive". Print it for a summary.

    Raises:
        TypeError: If an argument has the wrong type, or JAX cannot trace a function.
        ValueError: If an option is out of range, a name matches nothing, the draws do not have the
            parameters' names and shapes, the checkpoint is of another run, or the prior
            gives no simulation that can be fitted.
        RuntimeError: If the first simulations all raise an error.
        MemoryError: If the run would not fit in memory.
        Interrupted: On Ctrl-C, with the finished fits as its `run`. Any other error that comes
            after some fits has that attribute too.

    Example:
        >>> simulator = sbival.Simulator(
        ...     jax.random.normal, lambda key, theta: theta + jax.random.normal(key)
        ... )
        >>> def sampler(key, y):
        ...     return y / 2 + 0.5**0.5 * jax.random.normal(key, (99,))
        >>> sbival.validate(simulator, sampler).verdict
        'pass'
    """
    criteria = criteria_from(locals())
    if learn and not keep_draws:
        raise ValueError("learn=True trains on the draws, so it cannot go with keep_draws=False.")
    plan = checked_plan(
        simulator, sampler, num_simulations, seed, reject, batch_size, time_limit, fit_timeout
    )
    criteria.require_embedding_of(plan.num_simulations)
    job, keeper = traced_job(plan, executor, checkpoint, trust_checkpoint)
    details = details_of(simulator)
    start = pipeline.init(
        criteria, job.log_likelihood, holds_density=job.sampler.has_density, padding=details.padding
    )
    pipeline.trace_quantities(start, *run_parts.judged_shapes(job), details, job.density)

    total = plan.num_simulations
    looks = planned_looks(total) if stop_early else []
    longest = total if keep_draws else _part_length(job)
    if time_limit is not None:
        longest = min(longest, _part_length(job), _TIMED_PART)
    in_parts = looks or longest < total
    # The first rows of sorted simulations are no sample from the prior, so those are judged whole.
    if is_sorted := bool(in_parts) and details.look_sorted():
        looks, longest = [], total
    job.fitter.keep_on_device(longest)
    start = start._replace(resident=job.fitter.resident)
    stops = sorted({*looks, *range(longest, total, longest), total})
    parts = run_in_parts(
        job,
        zip([0, *stops], stops, strict=False),
        # Joining the parts copies them, so the memory must hold the draws twice.
        kept=2 * total if in_parts and keep_draws else min(total, longest),
        keeper=keeper,
        executor=executor,
        progress=progress,
        meanwhile=lambda: pipeline.precompile(start, run_parts.placeholder_run(job)),
    )
    with contextlib.closing(parts):  # type: ignore[type-var]
        run, outcome, level_share = check_parts(parts, start, looks, keep_draws=keep_draws)

    run = with_ending(run, plan, stopped_early=level_share <= EARLY_SHARE, judged_whole=is_sorted)
    run = dataclasses.replace(run, settings={**run.settings, "stop_early": stop_early})
    with run_parts.carrying_fits(lambda: run):
        return judge(run, outcome, level_share=level_share)


def planned_looks(total: int) -> list[int]:
    """The numbers of simulations, all below `total`, at which `stop_early` judges the run."""
    return [FIRST_BLOCK << k for k in range(math.ceil(math.log2(total / FIRST_BLOCK)))]


def _part_length(job: Job) -> int:
    """How many simulations to hold at a time when their draws are not kept."""
    most = _LONGEST_PART if job.row_bytes["draws"] else _EXTERNAL_PART
    return max(FIRST_BLOCK, power_of_two_below(_PART_BYTES / sum(job.row_bytes.values()), most))


def check_parts(
    parts: Iterator[Run], state: pipeline.State, looks: list[int], *, keep_draws: bool
) -> tuple[Run, pipeline.Outcome, float]:
    """Feed the parts of a run to the diagnostics, until they end or a look has a verdict.

    Returns the joined run, the diagnostics' outcome, and the part of the level to judge it at.
    """
    seen: list[Run] = []

    def keep(part: Run) -> None:
        if not keep_draws:
            info = {name: values for name, values in part.info.items() if name not in FOR_EACH_DRAW}
            part = dataclasses.replace(part, draws=None, data=None, info=info)
        seen.append(part)

    def kept() -> Run | None:
        return run_parts.joined_runs(seen) if seen else None

    with run_parts.carrying_fits(kept):
        for part in _kept_on_the_way(parts, keep):
            state = pipeline.update(state, part)
            if state.seen in looks:
                outcome, share = pipeline.finish(state, early=True), EARLY_SHARE / len(looks)
                is_rejected = combine(outcome.evidence, share).p_value <= state.criteria.level
                if is_rejected or _may_be_proved(outcome):
                    # A rejection that a broken premise explains, or a repair ends, is no reason to
                    # stop. Only a tolerance can be proved early.
                    run = run_parts.joined_runs(seen)
                    verdict = settle(run, outcome, level_share=share).decision.verdict
                    if verdict == "fail" or (verdict == "pass" and _may_be_proved(outcome)):
                        return run, outcome, share
        return (
            run_parts.joined_runs(seen),
            pipeline.finish(state),
            1 - EARLY_SHARE if looks else 1.0,
        )


def _may_be_proved(outcome: pipeline.Outcome) -> bool:
    """A part of the tolerance that is 0 is met only by finding no error in the whole run."""
    stated = outcome.criteria.stated_tolerance
    return stated is not None and 0 not in dataclasses.astuple(stated)


def _kept_on_the_way(parts: Iterator[Run], keep: Callable[[Run], None]) -> Iterator[Run]:
    """Yield each part after passing it to `keep`, which also gets one that an error cuts short."""
    try:
        for part in parts:
            keep(part)
            yield part
    except (Exception, KeyboardInterrupt) as error:
        if (last := run_parts.fits_of(error)) is not None:
            keep(last)
        raise
