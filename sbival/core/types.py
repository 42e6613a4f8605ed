"""What the layers hand to each other: fits, runs and failures."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

import jax
import numpy as np
from jaxtyping import Int

from sbival.core.facts import RunFacts

if TYPE_CHECKING:
    from sbival.core.density import Density

PyTree: TypeAlias = Any
Seed: TypeAlias = int | np.integer | jax.Array
Path: TypeAlias = str | PathLike[str]
Labels: TypeAlias = Mapping[str, str] | None
"""For a plot, the text to show in place of each name. It may hold mathtext."""
Colors: TypeAlias = Any
"""One matplotlib colour or several, or None for those of the style."""
Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]
Quantity: TypeAlias = Callable[[PyTree, PyTree], Any]
"""f(params, data), written for one draw of one simulation."""

LOG_Q_TRUTH, LOG_Q_DRAWS = "log_q_truth", "log_q_draws"
"""In a run's info, the sampler's own log density at the truth [N] and at the draws [N, S]."""
LOG_RATIO_TRUTH, LOG_RATIO_DRAWS = "log_ratio_truth", "log_ratio_draws"
"""Likewise, the log of the proposal over the prior, whose mean over a fit's candidates is 1."""
REACHED_DRAWS = "reached_draws"
"""In a run's info, the candidates' effective size under those ratios; NaN if the truth has none."""
FOR_EACH_DRAW = (LOG_Q_DRAWS, LOG_RATIO_DRAWS)
"""The info that must be cut or resampled together with the draws."""
OUTSIDE_PRIOR = "outside_prior"
"""In a fit's info, the share of the sampler's draws that lay outside the prior's support."""
UNRECORDED = "unrecorded"
"""In a checkpoint's manifest, a value that is not known, and so cannot be compared."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Fit:
    """A sampler's draws, with what else it knows about this fit.

    Attributes:
        draws: The parameters' pytree, each leaf with a leading draw axis.
        info: Numbers to keep in `Run.info`. The report sums up `"divergences"` and
            `"outside_prior"`, a share of draws. A true `"failed"` marks the fit as failed.
        num_chains: Declares the draws to be this many Markov chains, one after another along the
            draw axis. They are thinned by their effective sample size before they are ranked.
        log_weights: The log of each draw's weight [S], up to a constant, as from nested or
            importance sampling. The run holds the draws as resampled by them.

    Example:
        >>> def sampler(key, y):
        ...     draws = y / 2 + 0.5**0.5 * jax.random.normal(key, (99,))
        ...     return sbival.Fit(draws, {"divergences": 0, "transitions": 99})
        >>> sampler(jax.random.key(0), 1.0).draws.shape
        (99,)
    """

    draws: PyTree
    info: PyTree = None
    num_chains: int | None = dataclasses.field(
        default=None, kw_only=True, metadata={"static": True}
    )
    log_weights: Any = dataclasses.field(default=None, kw_only=True)


Stage: TypeAlias = Literal["prior", "simulator", "sampler", "quantity", "unfinished"]
FailureKind: TypeAlias = Literal[
    "raised",  # The code raised an exception, or returned None.
    "lost",  # The fit timed out, or its process died.
    "no_draws",  # The fit is empty, as when ABC accepts nothing.
    "not_finite",  # There is NaN or infinity among the numbers.
    "bad_weights",  # The draws' weights are negative, infinite or all zero.
    "gave_up",  # The sampler itself reported that it had failed.
    "absurd_data",  # The data are so large that rounding has swallowed the usual values.
    "impossible_data",  # Rounding has put the data outside their distribution's support.
    "unfinished",  # The run ended before the fit did.
    "other",
]


@dataclasses.dataclass(frozen=True)
class Failure:
    """Why one simulation gave no usable fit.

    Attributes:
        stage: The part of the simulation that failed.
        message: The reason, for the user. The message of an exception is its traceback.
        kind: The reason, for code.
    """

    stage: Stage
    message: str
    kind: FailureKind = "other"

    @property
    def depends_on_data_alone(self) -> bool:
        """Whether only the data caused it, so that leaving it out keeps the ranks uniform."""
        return self.kind == "absurd_data"


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Run:
    """Simulations and their fits, as NumPy arrays. Row i of every leaf is simulation i.

    Attributes:
        truth: Parameters drawn from the prior, leaves [N, ...].
        data: Simulated data, leaves [N, ...], or None.
        draws: Posterior draws, leaves [N, S, ...]; None if they were not kept. Fits that came
            with weights, or in unequal lengths, have been resampled to that S.
        info: What the sampler reported, name to [N, ...].
        failures: Index to the reason, for each simulation without a usable fit.
        rejected: Indices of the simulations that the `reject` rule left unfitted.
        log_likelihood: The simulator's, if it has one. It is not saved with the run.
        density: The posterior's, if the simulator knows it. It is not saved, and is not public.
        num_chains: How many Markov chains make up each fit, if the draws are chains.
        thinned: Whether the sampler has thinned those chains already.
        settings: A record of the seed, the sampler's options and the schedule.
        notes: What was chosen or left out on the way, in words.
        facts: What sbival knows of the model and the sampler, for the diagnosis. It is not public.

    Example:
        >>> sbival.Run(truth=np.zeros((50, 2)), data=None, draws=np.zeros((50, 99, 2)))
        Run(50 simulations, 99 draws each, 0 failed, 0 rejected)
    """

    truth: PyTree
    data: PyTree
    draws: PyTree
    info: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    failures: Mapping[int, Failure] = dataclasses.field(default_factory=dict)
    rejected: Int[np.ndarray, " rejected"] = dataclasses.field(
        default_factory=lambda: np.zeros(0, int)
    )
    log_likelihood: Quantity | None = None
    density: Density | None = None
    num_chains: int | None = None
    thinned: bool = False
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    facts: RunFacts = dataclasses.field(default_factory=RunFacts)

    @property
    def num_simulations(self) -> int:
        """N, counting failed and rejected simulations."""
        return len(jax.tree.leaves(self.truth)[0])

    @property
    def num_draws(self) -> int:
        """S, or 0 if the run holds no draws."""
        return 0 if self.draws is None else jax.tree.leaves(self.draws)[0].shape[1]

    @property
    def failed(self) -> Int[np.ndarray, " failed"]:
        """Indices of the simulations that gave no usable fit."""
        return np.array(sorted(self.failures), int)

    @property
    def ruled_out(self) -> Int[np.ndarray, " ruled_out"]:
        """Those among `rejected` whose truth has no density under the prior or the proposal."""
        sizes = self.info.get(REACHED_DRAWS) if self.facts.from_proposal else None
        return self.rejected[:0] if sizes is None else self.rejected[np.isnan(sizes[self.rejected])]

    def save(self, path: Path) -> None:
        """Write the run to one file, which `sbival.load_run` reads.

        Args:
            path: The file to write. No suffix is added.

        Raises:
            TypeError: If the run holds something that is not an array, a number or a text.
        """
        from sbival.io.storage.runs import save_run

        save_run(self, path)

    def __getstate__(self) -> dict[str, Any]:
        # The density is made of local functions, which would stop a report from being pickled.
        return vars(self) | {"density": None}

    def __repr__(self) -> str:
        return (
            f"Run({self.num_simulations} simulations, {self.num_draws} draws each, "
            f"{len(self.failures)} failed, {len(self.rejected)} rejected)"
        )


class DrawStructure(NamedTuple):
    """What all fits of a run have in common.

    Attributes:
        num_chains: How many Markov chains make up each fit, if the draws are chains.
        missing: The simulator's parameters of which the sampler returns no draws.
        extra: The sampler's sites that the simulator does not have.
    """

    num_chains: int | None
    missing: tuple[str, ...]
    extra: tuple[str, ...]


class FinishedFits(NamedTuple):
    """Some finished simulations, on their way into a run or a checkpoint, with leaves by name.

    `indices` lists them all. `truth` and `data` have a row for each of `simulated`; `draws` and
    `info` have one for each of `fitted`. The `reject` rule left those in `skipped` unfitted.
    """

    indices: Int[np.ndarray, " finished"]
    simulated: Int[np.ndarray, " simulated"]
    truth: dict[str, np.ndarray]
    data: dict[str, np.ndarray]
    fitted: Int[np.ndarray, " fitted"]
    draws: dict[str, np.ndarray]
    info: dict[str, np.ndarray]
    skipped: Int[np.ndarray, " skipped"]
    failures: dict[int, Failure]
    structure: DrawStructure | None = None

    @property
    def unanswered(self) -> Int[np.ndarray, " unanswered"]:
        """The simulations that failed for a cause that may pass: an error, a timeout or a crash."""
        causes = ("raised", "lost")
        return np.array(sorted(i for i, why in self.failures.items() if why.kind in causes), int)


class Interrupted(KeyboardInterrupt):
    """Raised on Ctrl-C during `validate` or `simulate`.

    Args:
        run: The fits that had finished, or None if none had. It is kept as the attribute `run`.

    Example:
        >>> @sbival.external
        ... def sampler(seed, y):
        ...     raise KeyboardInterrupt
        >>> simulator = sbival.Simulator(jax.random.normal, lambda key, theta: theta)
        >>> try:
        ...     sbival.simulate(simulator, sampler)
        ... except sbival.Interrupted as stop:
        ...     print(stop.run)
        None
    """

    def __init__(self, run: Run | None) -> None:
        super().__init__(
            "Stopped before any fit had finished."
            if run is None
            else f"Stopped. This exception's .run holds the finished fits: {run!r}. "
            "At a prompt or in a notebook it is sys.last_value.run."
        )
        self.run = run
