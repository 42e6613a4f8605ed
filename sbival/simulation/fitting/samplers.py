"""Samplers that say more of themselves than a plain function can, and how to call any sampler."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from sbival.core import inputs
from sbival.core.external import External
from sbival.core.protocols import Sampler
from sbival.core.types import Fit, PyTree
from sbival.simulation.fitting.networks import Network

_THINNING_WITHOUT_PILOT = 10


@dataclasses.dataclass(frozen=True, eq=False)
class MarkovChain:
    """A sampler whose chains run as long as they need to give nearly independent draws.

    A pilot on a few extra simulations measures the autocorrelation, and chooses the thinning.
    For chains of a fixed length, return `Fit(draws, num_chains=...)` from a plain sampler instead.

    Attributes:
        run: run(key, data, thinning) returns a fixed number of draws, or a `Fit`, taking
            `thinning` steps for each. Unless `run` is `external`, `thinning` is traced, so that
            every choice shares one compilation: use it as the bound of `lax.fori_loop`.
        num_chains: How many chains lie one after another along the draw axis.
        thinning: Fixes the thinning, and skips the pilot.
        max_thinning: The most that the pilot may choose.

    Raises:
        TypeError: If `run` is not a function, or a count is not a whole number.
        ValueError: If a count is below 1.

    Example:
        >>> def run(key, y, thinning):
        ...     kept = 0.9**thinning  # An AR(1) chain can take all those steps at once.
        ...     def step(x, noise):
        ...         x = kept * x + (1 - kept**2) ** 0.5 * noise
        ...         return x, y / 2 + 0.5**0.5 * x
        ...     return jax.lax.scan(step, 0.0, jax.random.normal(key, (99,)))[1]
        >>> sbival.MarkovChain(run)(jax.random.key(0), 1.0).draws.shape
        (99,)
    """

    run: Callable[[Any, PyTree, Any], Any]
    _: dataclasses.KW_ONLY
    num_chains: int = 1
    thinning: int | None = None
    max_thinning: int = 500

    def __post_init__(self) -> None:
        inputs.function("run", self.run, "run(key, data, thinning)")
        inputs.whole_number("num_chains", self.num_chains)
        inputs.whole_number("max_thinning", self.max_thinning)
        if self.thinning is not None:
            inputs.whole_number("thinning", self.thinning)

    def __call__(self, key: Any, data: PyTree) -> Fit:
        """Do one fit, as an ordinary sampler. There is no pilot, so the thinning defaults to 10.

        Args:
            key: A JAX key, or an int seed if `run` is external.
            data: One data set.

        Returns:
            A `Fit` with draws [S, ...].
        """
        return call_sampler(self, key, data, self.thinning or _THINNING_WITHOUT_PILOT)


@dataclasses.dataclass(frozen=True, eq=False)
class SiteSampler:
    """A sampler of a model's named sites, which may be those of another model than simulated.

    `structure(simulator)` returns what the remedies may use, as JSON values. `notes` are sentences
    for the report.
    """

    function: Callable[..., Fit] = dataclasses.field(repr=False)
    settings: Mapping[str, Any]
    structure: Callable[[Any], Mapping[str, Any]] = dataclasses.field(
        default=lambda _: {}, repr=False
    )
    notes: tuple[str, ...] = ()

    def __call__(self, *args: Any) -> Fit:
        return self.function(*args)


class ExternalSiteSampler(SiteSampler, External):
    """The same, for a function that JAX cannot trace."""


def scalar_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those options that a run can record among its settings."""
    return {k: v for k, v in options.items() if isinstance(v, bool | int | float | str)}


def inner_function(sampler: Sampler) -> Callable[..., Any]:
    """The function that does the fitting."""
    return sampler.run if isinstance(sampler, MarkovChain) else sampler


def call_sampler(sampler: Sampler, key: Any, data: PyTree, thinning: Any) -> Fit:
    """Call any kind of sampler, and wrap what it returns."""
    if isinstance(sampler, MarkovChain):
        result = sampler.run(key, data, thinning)
    else:
        result = sampler(key, data)
    fit = result if isinstance(result, Fit) else Fit(result)
    if isinstance(sampler, MarkovChain):
        return dataclasses.replace(fit, num_chains=sampler.num_chains)
    return fit


def sampler_settings(sampler: Sampler) -> dict[str, Any]:
    """The options that the sampler is known to have."""
    function = inner_function(sampler)
    settings = dict(function.settings) if isinstance(function, SiteSampler | Network) else {}
    if isinstance(sampler, MarkovChain):
        names = ("num_chains", "thinning", "max_thinning")
        settings |= {name: getattr(sampler, name) for name in names}
    return settings
