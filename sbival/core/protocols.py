"""What a simulator and a sampler must offer. Neither has to inherit from anything."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from sbival.core.density import Density
from sbival.core.facts import Padding
from sbival.core.types import PyTree, Quantity

Rule = Callable[[PyTree], Any]
"""reject(data) is True for a data set that is to be left unfitted."""


@runtime_checkable
class Simulator(Protocol):
    """A generative model, written for one simulation.

    It may also have an attribute `details`, which is a `SimulatorDetails`.

    Attributes:
        prior: prior(key) -> params.
        likelihood: likelihood(key, params) -> data.
        log_likelihood: log_likelihood(params, data) -> scalar, or None if it is unknown.
    """

    prior: Callable[[Any], PyTree]
    likelihood: Callable[[Any, PyTree], PyTree]
    log_likelihood: Quantity | None


class RaisingDraw(NamedTuple):
    """A forward draw of a model that ended in an `error` at a `site`, and its `values` so far.

    The site `has_no_draws` if its distribution lacks a random function altogether.
    """

    site: str
    error: str
    values: dict[str, Any]
    has_no_draws: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SimulatorDetails:
    """What an adapter may know of its model, beyond the prior and the likelihood.

    Attributes:
        notes: Sentences for the report.
        truths: Parameters with leaves [n, ...] to use in turn, in place of draws from the prior.
        joint: joint(key, truth) -> (params, data) draws both in one pass, for a model in which
            a parameter may depend on an observation. `truth` is one of `truths`, or None.
            It is `external` if the prior is.
        is_possible: is_possible(params, data) is False for data that rounding has put outside
            their own distribution's support. Those simulations are not fitted.
        complete_draws: complete_draws(draws, data) adds the parameters that follow from those
            which the sampler returned. Both dicts have leaves [S, ...].
        density: density() gives the posterior's density, or None if that is not known.
        has_data: False for a model that observes nothing, whose posterior is its prior.
        faults: Sentences on what is wrong with the simulation itself. No run of it can pass.
        faulty_sites: The sites that have those faults, and those that they depend on.
        raising_draws: raising_draws() makes trial simulations, and gives some of those that raise.
        coordinates: For a parameter's name, the labels along each of its axes. An axis without
            any has an empty list.
        x64: Whether the run needs JAX's 64-bit mode, which it then has without affecting others.
        is_thread_safe: Whether external parts may be called from several threads.
        num_stored: How many simulations it holds, if it hands those out and can make no others.
        look_sorted: look_sorted() is True if the first stored simulations are no fair sample.
        stored_truths: The parameters of all stored simulations.
        log_prior: The user's density of the prior, against which the stored truths are tested.
        log_proposal: Likewise, that of the proposal which they come from instead.
        padding: That of the stored data, if they vary in size.
    """

    notes: tuple[str, ...] = ()
    truths: PyTree = None
    joint: Callable[[Any, PyTree], tuple[PyTree, PyTree]] | None = None
    is_possible: Callable[[PyTree, PyTree], Any] = lambda params, data: True
    complete_draws: Callable[[dict[str, Any], PyTree], dict[str, Any]] = lambda draws, data: draws
    density: Callable[[], Density | None] = lambda: None
    has_data: bool = True
    faults: tuple[str, ...] = ()
    faulty_sites: tuple[str, ...] = ()
    raising_draws: Callable[[], list[RaisingDraw]] = list
    coordinates: Mapping[str, list[list[str]]] = dataclasses.field(default_factory=dict)
    x64: bool = False
    is_thread_safe: bool = False
    num_stored: int | None = None
    look_sorted: Callable[[], bool] = lambda: False
    stored_truths: PyTree = None
    log_prior: Any = None
    log_proposal: Any = None
    padding: Padding | None = None


def details_of(simulator: Simulator) -> SimulatorDetails:
    """The simulator's details, or the defaults if it gives none."""
    details = getattr(simulator, "details", None)
    return details if isinstance(details, SimulatorDetails) else SimulatorDetails()


class Sampler(Protocol):
    """The inference under test, written for one data set."""

    def __call__(self, key: Any, data: PyTree, /) -> Any:
        """Return the parameters with a leading draw axis, or a `Fit` that holds them."""
