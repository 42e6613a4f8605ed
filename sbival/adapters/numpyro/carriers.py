"""Arrays that hold observed data and also shape a distribution, which are called carriers here.

In `Normal(phi * y[:-1], 1)` with `obs=y[1:]`, the array `y` carries each observation into the next
mean. So it is rebuilt from the simulated data before each run of the model.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sbival.adapters.numpyro.captured import CapturedArray
from sbival.adapters.numpyro.data_reuse import Effect, Input, Perturber, is_table, model_with
from sbival.adapters.numpyro.links import Link, find_links, marked, observations, rebuilt
from sbival.adapters.numpyro.model_call import ModelCall
from sbival.adapters.numpyro.refusals import Fault, refusal
from sbival.adapters.numpyro.sites import Trace, Values, has_density

_COMPUTED = Fault(
    "but what it observes is computed from several entries, or in a way that cannot be undone",
    "Observe the entries themselves, as in obs=y[1:], and move the rest into the distribution's "
    "parameters; or transform the data before you pass them",
)
_TABLE = Fault(
    "but it is a table of pandas",
    "Pass the observed column as an array of its own, with to_numpy()",
)
_TWICE = Fault("but some of its entries are observed twice", "Observe each entry at one site, once")


class Carrier(NamedTuple):
    """A carrier, with its given values as `template`, in a dtype that can hold simulated data."""

    array: Input
    template: np.ndarray
    links: list[Link]
    needs_known_gaps: bool

    def wrapped(self, values: Any) -> Any:
        return _WithKnownGaps(values, self.template) if self.needs_known_gaps else values

    def stands_for(self, held: CapturedArray) -> bool:
        return held.value is self.array.value

    def simulated(self, data: Values) -> Any:
        """What the model gets in place of the array, for these simulated data."""
        return self.wrapped(rebuilt(self.template, self.links, data))

    def note(self) -> str:
        """The report's sentence on this array."""
        num_not_nan = int((self.template == self.template).sum())
        num_fixed = num_not_nan - sum(len(link.places) for link in self.links)
        kept = f" Entries that no site observes stay as given: {num_fixed:,}." if num_fixed else ""
        return (
            f"The data in {self.array.name!r} also shape the model's distributions, so each fit "
            f"got them as simulated.{kept}"
        )

    def feeds_back(self, call: ModelCall, trace: Trace) -> bool:
        """Whether observed entries shape a distribution, and not just a series' fixed start."""
        observed = marked(self.template.shape, [link.places for link in self.links])
        return Perturber(call, trace, self.array).shapes_through(observed)


def find_carriers(
    call: ModelCall, trace: Trace, reused: dict[str, list[Effect]], imputed: Values
) -> list[Carrier]:
    """The arrays behind the `reused` sites. `imputed` marks the entries that latent sites fill."""
    arrays = {id(use.array): use.array for uses in reused.values() for use in uses}
    results = {key: _carrier(call, trace, array, imputed) for key, array in arrays.items()}
    carriers = [result for result in results.values() if isinstance(result, Carrier)]
    links = [link for carrier in carriers for link in carrier.links]
    for name, uses in reused.items():
        # A site can be simulated if it has links, and none of its entries comes from two arrays.
        entries = [link.entries for link in links if link.site == name]
        if not entries or _has_repeats(entries):
            faults = [(u, f) for u in uses if isinstance(f := results[id(u.array)], Fault)]
            use, fault = faults[0] if faults else (uses[-1], _COMPUTED)
            raise refusal(name, f"{use.in_words()}, {fault.problem}", fault.remedy)
    return carriers


def _has_repeats(indices: list[np.ndarray]) -> bool:
    return len(np.unique(joined := np.concatenate(indices))) < len(joined)


def _carrier(call: ModelCall, trace: Trace, array: Input, imputed: Values) -> Carrier | Fault:
    """The array as a carrier, or else why it cannot be one."""
    if is_table(array.value):
        return _TABLE
    template = np.asarray(array.value)
    template = template.astype(jax.dtypes.canonicalize_dtype(template.dtype))
    latents = {name: trace[name]["value"] for name in call.sites.latent}

    def observe(values: jax.Array) -> Values:
        return observations(call, model_with(call, [(array, carrier.wrapped(values))]), latents)

    for needs_known_gaps in (False, True):
        carrier = Carrier(array, template, [], needs_known_gaps)
        try:
            links = find_links(observe, template, trace, imputed)
            break
        except Exception as error:  # The user's code may fail in any way on a traced array.
            cause = f"{type(error).__name__}: {str(error).splitlines()[0]}"
    else:
        return Fault(
            f"but the model cannot run on simulated values of it ({cause})",
            "Read it with jax.numpy alone, and pass what is fixed, such as the indices of missing "
            "values, as arguments of their own",
        )
    if not links:
        return _COMPUTED
    if _has_repeats([link.places for link in links]):
        # Padding may repeat an index under a mask, so only the unmasked entries are kept.
        shapes = call.sites.observed
        links = [k.where(np.asarray(has_density(trace[k.site], shapes[k.site]))) for k in links]
        if _has_repeats([link.places for link in links]):
            return _TWICE
    if not all(trace[link.site]["fn"].support.is_discrete for link in links):
        template = template.astype(jnp.result_type(float))
    elif template.dtype.kind in "iu":
        template = template.astype(jnp.result_type(int))
    return carrier._replace(template=template, links=links)


@jax.tree_util.register_pytree_node_class
class _WithKnownGaps(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands in for traced `values`, in a model that finds its missing values with NumPy.

    `np.isnan(y)` refuses a traced array. But every simulated data set has the gaps of `template`,
    so the template answers that question, and the traced values all others.
    """

    def __init__(self, values: jax.Array, template: np.ndarray) -> None:
        self._values, self._template = values, template

    def __jax_array__(self) -> jax.Array:
        return self._values

    def __array_ufunc__(self, function: Callable, method: str, *args: Any, **options: Any) -> Any:
        if function in (np.isnan, np.isfinite):
            return function(self._template)
        if method != "__call__":
            return NotImplemented
        return self.__array_function__(function, (), args, options)

    def __array_function__(self, function: Callable, _: Any, args: Any, options: Any) -> Any:
        # Mapping over a pytree turns each stand-in into its values.
        return getattr(jnp, function.__name__)(*jax.tree.map(lambda leaf: leaf, args), **options)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        return np.asarray(self._values)

    def __getitem__(self, index: Any) -> Any:
        part = self._values[index]
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(index)):
            return part
        return _WithKnownGaps(part, self._template[index])

    def __len__(self) -> int:
        return len(self._template)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._values, name)

    def tree_flatten(self) -> tuple[tuple[jax.Array], None]:
        """The template is dropped when the array is passed into `scan` or `jit`."""
        return (self._values,), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple[jax.Array]) -> jax.Array:
        return leaves[0]
