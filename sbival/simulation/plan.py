"""The arguments of a run, checked."""

import dataclasses
import math
import time

import jax
import numpy as np
from jaxtyping import UInt32

from sbival.core import inputs
from sbival.core.compile.contexts import JaxContext
from sbival.core.compile.programs import Style
from sbival.core.protocols import Sampler, Simulator, details_of
from sbival.core.types import PyTree, Seed
from sbival.simulation.sources.drawing import num_truths
from sbival.simulation.sources.screening import Rule
from sbival.simulation.sources.stored import StoredSimulations


class _Default(int):
    """A number that the caller did not give."""


DEFAULT_SIMULATIONS: int = _Default(1000)
"""The default of `num_simulations`. For stored simulations it means all of them."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """All that a process needs to do any part of a run.

    Attributes:
        words: The seed, as the two words of a JAX key.
        context: The JAX settings of the call.
        shapes: Those of the truth and the data, if another process has found them already.
        compilation: A checkpoint resumes with the style that began it, since a chain depends on
            every last bit.
        time_limit: The seconds that the run may take, and `deadline` when they end, by the
            monotonic clock.
        fit_timeout: The seconds that one fit may take.
    """

    simulator: Simulator
    sampler: Sampler
    words: UInt32[np.ndarray, "2"]
    reject: Rule | None
    batch_size: int | None
    num_simulations: int
    context: JaxContext
    shapes: PyTree = None
    compilation: Style = "quick"
    time_limit: float | None = None
    deadline: float = math.inf
    fit_timeout: float | None = None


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
    if isinstance(simulator, StoredSimulations):
        total = len(simulator) if num_simulations is DEFAULT_SIMULATIONS else total
        _require_fair_part(simulator, total)
        if time_limit is not None and simulator.look_sorted:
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
    with jax.enable_x64(details_of(simulator).x64 or jax.enable_x64.value):
        plan = Plan(simulator, sampler, words, reject, width, total, JaxContext.current())
    return dataclasses.replace(
        plan,
        time_limit=time_limit,
        deadline=time.monotonic()
        + (math.inf if time_limit is None else inputs.seconds("time_limit", time_limit)),
        fit_timeout=None if fit_timeout is None else inputs.seconds("fit_timeout", fit_timeout),
    )


def _require_fair_part(stored: StoredSimulations, total: int) -> None:
    if total > len(stored):
        raise ValueError(
            f"num_simulations is {total:,}, but {len(stored):,} are stored. Leave it out to use "
            "them all."
        )
    if total < len(stored) and stored.look_sorted:
        raise ValueError(
            f"The stored simulations look sorted or repeated, so the first {total:,} are no sample "
            "from the prior. Shuffle them, or leave out num_simulations."
        )
