"""What a sampler can do, as one `Description` that survives the wrappers around it.

A wrapper is passed over only if it is known to add nothing. Any other is always called, since it
may change the draws or the data, and keeps only what is right whatever it does.
"""

import abc
import collections
import contextvars
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import jax

from sbival.core import inputs
from sbival.core.columns import stack_rows, take_rows
from sbival.core.compile.closures import closed_over
from sbival.core.compile.compat import jitted_function
from sbival.core.external import External
from sbival.core.facts import SamplerFacts
from sbival.core.protocols import Simulator
from sbival.core.types import Fit, PyTree

THINNING_WITHOUT_PILOT = 10
WEIGHTS_UNMAPPED = (
    "The draws have weights, and a correction reads their plain mean and quantiles. Resample them "
    "by their weights first."
)
_EXTERNAL_BATCH = 32
_NARROWEST_LAYER = 8
"""Smaller matrices often share a size by chance, without being the weights of a network."""
_chosen_thinning = contextvars.ContextVar[tuple[Any, Any]]("thinning", default=(None, None))
"""A chain and its thinning, while the runner calls a user's function that wraps that chain."""


DrawMap = Callable[[PyTree, PyTree], PyTree]
"""f(draws, data) changes one data set's draws [S, ...]. Around a traced sampler it is traced."""


class NetworkPrior(NamedTuple):
    """A network's prior: an object with log_prob, and sample(seed, count), which gives [n, D]."""

    distribution: Any
    sample: Callable[[int, int], Any]


class NetworkForm(NamedTuple):
    """How to read a network's draws and evaluate its density, as in `Network`.

    `maps` are applied in order, once the draws have the parameters' structure.
    """

    names: tuple[str, ...] | None
    pads: bool
    log_density: Callable[[PyTree, PyTree, Any], Any] | None
    prior: NetworkPrior | None = None
    maps: tuple[DrawMap, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Description:
    """All that the runner knows of a sampler. `describe` makes it.

    Attributes:
        function: function(key, data) does one call. With `chain`, it takes the thinning too.
        is_external: Whether it runs as ordinary Python, with an int seed in place of the key.
        batch_size: If it takes many data sets in one call, how many to give it by default.
        chain: The Markov chain whose options say how to choose the thinning.
        num_chains: How many Markov chains make up each fit.
        network: For a trained network, the form of its draws and its density.
        names_sites: Whether it draws the named sites of a model, which may differ from the
            simulator's parameters.
        uses_gradients: uses_gradients(data) says whether it follows that model's gradient.
        is_wrapped: Whether `function` calls the user's wrapper around another function.
        wraps_chain: Whether that other function is `chain`, which the wrapper calls itself.
        lost: What an inner sampler can do that a wrapper around it makes unusable.
        settings: The options, as a record for the user and for a checkpoint.
        notes: The adapter's sentences for the report.
        facts: facts(simulator) returns what the adapter knows, if an adapter made the sampler.
    """

    function: Callable[..., Any]
    is_external: bool = False
    batch_size: int | None = None
    chain: "MarkovChain | None" = None
    num_chains: int = 1
    network: NetworkForm | None = None
    names_sites: bool = False
    uses_gradients: Callable[[PyTree], bool] = lambda data: False
    is_wrapped: bool = False
    wraps_chain: bool = False
    lost: tuple[Literal["density", "batching", "pilot"], ...] = ()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    notes: tuple[str, ...] = ()
    facts: Callable[[Simulator], SamplerFacts] | None = None

    @property
    def has_density(self) -> bool:
        """Whether its fits are meant to come with their log density."""
        return self.network is not None and self.network.log_density is not None

    def fit(self, key: Any, data: PyTree, thinning: Any) -> Fit:
        """Call the sampler once. Only a Markov chain uses `thinning`."""
        if self.chain is None:
            return _as_fit(self.function(key, data))
        fit = _as_fit(self.function(key, data, thinning))
        return dataclasses.replace(fit, num_chains=self.num_chains)

    def facts_for(self, simulator: Simulator, shapes: tuple[PyTree, PyTree]) -> SamplerFacts:
        """The facts for a run in which one simulation's truth and data have these shapes."""
        if self.facts is None:
            return SamplerFacts(is_network=_has_hidden_layer(self.function, shapes))
        if "density" not in self.lost:
            return self.facts(simulator)
        why = "a wrapper around it may change its draws or its data"
        return dataclasses.replace(
            self.facts(simulator), density_is_normalised=None, why_no_density=why
        )


class Described(abc.ABC):
    """A sampler that describes itself.

    That is a method, and not an attribute, because `functools.wraps` copies attributes to the
    wrapper, which would then pass for the sampler inside it.
    """

    @abc.abstractmethod
    def describe(self) -> Description:
        """Say what this sampler can do."""


def describe(sampler: Callable[..., Any]) -> Description:
    """What any sampler can do, through all the wrappers that name what they wrap."""
    if isinstance(sampler, Described):
        return sampler.describe()
    if isinstance(sampler, External):
        return _as_external(sampler, describe(sampler.function))
    wrapped = getattr(sampler, "__dict__", {}).get("__wrapped__")
    if type(sampler) is functools.partial and not sampler.args and not sampler.keywords:
        return describe(sampler.func)
    if wrapped is None and isinstance(sampler, functools.partial):
        wrapped = sampler.func
    if wrapped is None:
        return Description(function=sampler)
    inner = describe(wrapped)
    if jitted_function(sampler) is wrapped and (inner.chain or inner.is_external):
        return inner  # The runner compiles a chain itself, with the thinning as an argument.
    return _through_wrapper(sampler, inner)


def _as_external(marked: External, inner: Description) -> Description:
    if inner.network or (inner.names_sites and not inner.is_wrapped and not marked.batched):
        return inner  # The adapter knows best how its sampler is called.
    if inner.wraps_chain and not inner.is_external:
        # The wrapper may call the chain under `jit`, which would keep the first thinning for ever.
        inner = dataclasses.replace(
            inner, function=marked.function, chain=None, wraps_chain=False, lost=("pilot",)
        )
    # A user's wrapper may itself turn one data set into a batch, so only the outer mark counts.
    batch_size = (
        _EXTERNAL_BATCH if marked.batched else None if inner.is_wrapped else inner.batch_size
    )
    return dataclasses.replace(inner, is_external=True, batch_size=batch_size)


def _through_wrapper(wrapper: Callable[..., Any], inner: Description) -> Description:
    """Describe a user's function that takes the arguments of `inner`, and calls it."""

    def with_thinning(key: Any, data: PyTree, thinning: Any) -> Any:
        token = _chosen_thinning.set((inner.chain, thinning))
        try:
            return wrapper(key, data)
        finally:
            _chosen_thinning.reset(token)

    if inner.chain:
        return dataclasses.replace(inner, function=with_thinning, is_wrapped=True, wraps_chain=True)
    outer = dataclasses.replace(inner, function=wrapper, is_wrapped=True)
    if inner.network is None:
        return outer
    # The wrapper calls the network on one data set, and may change what goes in or comes out.
    lost: Any = (*inner.lost, *["density"] * inner.has_density, "batching")
    return dataclasses.replace(outer, network=None, batch_size=None, lost=lost)


@dataclasses.dataclass(frozen=True, eq=False)
class MarkovChain(Described):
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
    holds_users_code: ClassVar[bool] = True

    def __post_init__(self) -> None:
        inputs.function("run", self.run, "run(key, data, thinning)")
        inputs.whole_number("num_chains", self.num_chains)
        inputs.whole_number("max_thinning", self.max_thinning)
        if self.thinning is not None:
            inputs.whole_number("thinning", self.thinning)

    def describe(self) -> Description:
        """Say what this sampler can do. It is for sbival's runner, and is not public.

        Returns:
            The runner's record of the chain and its options.

        Raises:
            TypeError: If `run` is a network.
        """
        inner = describe(self.run)
        if inner.network:
            raise TypeError("A network takes no thinning. Use it as it is, without MarkovChain.")
        # An adapter's sampler knows its number of chains, so the user need not repeat it.
        num_chains = inner.num_chains if self.num_chains == 1 else self.num_chains
        options = {"thinning": self.thinning, "max_thinning": self.max_thinning}
        settings = {**inner.settings, "num_chains": num_chains, **options}
        return dataclasses.replace(inner, chain=self, num_chains=num_chains, settings=settings)

    def __call__(self, key: Any, data: PyTree) -> Fit:
        """Do one fit, as an ordinary sampler. There is no pilot, so the thinning defaults to 10.

        Args:
            key: A JAX key, or an int seed if `run` is external.
            data: One data set.

        Returns:
            A `Fit` with draws [S, ...].
        """
        chain, thinning = _chosen_thinning.get()
        if chain is not self:
            thinning = self.thinning or THINNING_WITHOUT_PILOT
        return self.describe().fit(key, data, thinning)


@dataclasses.dataclass(frozen=True, eq=False)
class SiteSampler(Described):
    """An adapter's sampler of a model's named sites. Its fields are those of `Description`."""

    function: Callable[..., Fit] = dataclasses.field(repr=False)
    settings: Mapping[str, Any]
    facts: Callable[[Simulator], SamplerFacts] = dataclasses.field(repr=False)
    notes: tuple[str, ...] = ()
    num_chains: int = 1
    is_external: bool = False
    uses_gradients: Callable[[PyTree], bool] = dataclasses.field(
        default=lambda data: True, repr=False
    )

    def describe(self) -> Description:
        return Description(names_sites=True, **vars(self))

    def __call__(self, *args: Any, **options: Any) -> Fit:
        return self.function(*args, **options)


@dataclasses.dataclass(frozen=True, eq=False)
class MappedSampler(Described):
    """Any sampler, with a map applied to its draws. It keeps the pilot, batching and facts."""

    sampler: Callable[..., Any]
    draw_map: DrawMap
    holds_users_code: ClassVar[bool] = True

    def describe(self) -> Description:
        inner = describe(self.sampler)
        if inner.network is None:
            return dataclasses.replace(
                inner, function=lambda *args: self._mapped(inner.function(*args), args[1], inner)
            )
        maps = (*inner.network.maps, self.draw_map)
        network = inner.network._replace(maps=maps, log_density=None)
        lost: Any = (*inner.lost, *["density"] * inner.has_density)
        return dataclasses.replace(inner, network=network, lost=lost)

    def __call__(self, key: Any, data: PyTree, *thinning: Any) -> Fit:
        return self._mapped(self.sampler(key, data, *thinning), data, describe(self.sampler))

    def _mapped(self, result: Any, data: PyTree, inner: Description) -> Fit:
        fit, forward = _as_fit(result), self.draw_map
        if fit.draws is None:  # The fitter reports that.
            return fit
        if fit.log_weights is not None:
            raise ValueError(WEIGHTS_UNMAPPED)
        if inner.batch_size and inner.network is None:
            draws = for_each_data_set(forward, fit.draws, data)
        else:
            draws = forward(fit.draws, data)
        return dataclasses.replace(fit, draws=draws)


def for_each_data_set(function: Callable[..., PyTree], *batches: PyTree) -> PyTree:
    """Call the function on each row of these pytrees, and stack the results as NumPy arrays."""
    count = len(jax.tree.leaves(batches)[0])
    return stack_rows([function(*take_rows(batches, row)) for row in range(count)])


def scalar_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those options that a run can record among its settings."""
    return {k: v for k, v in options.items() if isinstance(v, bool | int | float | str)}


def _as_fit(result: Any) -> Fit:
    return result if isinstance(result, Fit) else Fit(result)


def _has_hidden_layer(function: Any, shapes: tuple[PyTree, PyTree]) -> bool:
    """Whether it holds two matrices that share a size which no parameter and no data have."""
    leaves = jax.tree.leaves(shapes)
    outer = {size for leaf in leaves for size in (*leaf.shape, math.prod(leaf.shape))}
    outer |= {sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(tree)) for tree in shapes}
    matrices = {id(x): x for _, x in closed_over({"": function}) if getattr(x, "ndim", 0) >= 2}
    sizes = collections.Counter(size for x in matrices.values() for size in set(x.shape))
    return any(
        n > 1 and size >= _NARROWEST_LAYER and size not in outer for size, n in sizes.items()
    )
