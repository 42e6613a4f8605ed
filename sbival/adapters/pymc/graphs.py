"""A PyMC model's densities as functions of the parameters and of any data set.

PyMC builds `observed=y` into its graphs as a constant, so each simulated data set would need a new
compilation. Here a copy of the model reads its data from variables instead.
"""

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from sbival.adapters.pymc import compat
from sbival.core.environment import optional

Values = dict[str, Any]


def uncompiled() -> Any:
    """A context in which PyTensor runs graphs in Python, as its compilers take many seconds."""
    return optional("pytensor").config.change_flags(mode="FAST_COMPILE")


class Graphs:
    """A private copy of the user's model. Each process compiles its functions anew.

    Attributes:
        model: The copy. Each observed variable's value is read from the shared variable in `data`.
        order: The names of the free variables as the user made them. The copy has another order.
        given: The graph of each observed variable's value, as the user wrote it.
        observed: The user's data, which stay as they are when a fit changes `data`.
        x64: Whether the model computes in double precision.
    """

    def __init__(self, model: Any) -> None:
        pytensor = optional("pytensor")
        self.order = [rv.name for rv in model.free_RVs]
        self.model = model = compat.private_copy(model)
        self.x64 = pytensor.config.floatX == "float64"
        self.given = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
        self.data = {}
        with uncompiled():
            for rv in model.observed_RVs:
                value = np.asarray(self.given[rv.name].eval(), rv.dtype)
                self.data[rv.name] = pytensor.shared(value, rv.name, shape=value.shape)
                value = self.data[rv.name]
                if hasattr(rv.type, "dims"):  # A variable of pymc.dims has named axes.
                    value = optional("pytensor.xtensor").as_xtensor(value, rv.type.dims)
                model.rvs_to_values[rv], model.values_to_rvs[value] = value, rv
        self.observed = {name: shared.get_value() for name, shared in self.data.items()}
        self.shapes = {name: shared.type.shape for name, shared in self.data.items()}

    def __getstate__(self) -> dict[str, Any]:
        # The cached properties are left out, since compiled functions cannot be pickled.
        return {name: value for name, value in vars(self).items() if not hasattr(type(self), name)}

    @functools.cached_property
    def built(self) -> dict[Callable[["Graphs"], Any], Any]:
        """What `once` has made."""
        return {}

    def once(self, build: Callable[["Graphs"], Any]) -> Any:
        """build(self), which later runs of the model reuse with all that it has compiled."""
        if build not in self.built:
            self.built[build] = build(self)
        return self.built[build]

    @property
    def parameters(self) -> list[Any]:
        """The free variables and the deterministic ones."""
        return [*self.model.free_RVs, *self.model.deterministics]

    def precision(self) -> Any:
        """A context in which JAX has the model's precision."""
        return jax.enable_x64(self.x64 or jax.enable_x64.value)

    def checked(self, data: Any) -> Values:
        """The data by variable name. A bare array is the only observed variable's.

        None stands for the model's own data.
        """
        if data is None:
            return self.observed
        if not isinstance(data, Mapping) and len(self.data) == 1 and hasattr(data, "shape"):
            data = dict.fromkeys(self.data, data)
        came = {n: np.shape(x) for n, x in data.items()} if isinstance(data, Mapping) else data
        if came != self.shapes:
            raise ValueError(
                f"The sampler's model observes {self.shapes}, but the simulator's data are {came}. "
                "Data are matched to observed variables by name and shape."
            )
        return dict(data)

    def function(
        self, inputs: Values, outputs: Values, *, in_jax: bool
    ) -> Callable[[Values, Any], Values]:
        """f(values, data) evaluates the outputs. It needs a value for each of the inputs."""
        data = {name: shared.type() for name, shared in self.data.items()}
        exchanged = {self.data[name]: argument for name, argument in data.items()}
        graphs = optional("pytensor.graph.replace").graph_replace(
            list(outputs.values()), exchanged, strict=False
        )
        variables = [*inputs.values(), *data.values()]
        # The graph's constants must be arrays, even if its first use is inside a trace.
        with uncompiled(), self.precision(), jax.ensure_compile_time_eval():
            if in_jax:
                run = compat.jax_graphs().get_jaxified_graph(variables, graphs)
            else:
                run = optional("pymc").compile(variables, graphs, on_unused_input="ignore")

        def evaluate(values: Values, given: Any) -> Values:
            given = self.checked(given)
            arguments = [*(values[name] for name in inputs), *(given[name] for name in data)]
            with self.precision():
                convert: Any = jnp.asarray if in_jax else np.asarray
                results = run(*map(convert, arguments, (variable.dtype for variable in variables)))
                return dict(zip(outputs, map(convert, results), strict=True))

        return evaluate

    @property
    def unconstrained(self) -> Values:
        """The variables that a sampler moves, by PyMC's names for them."""
        return {variable.name: variable for variable in self.model.value_vars}

    def constrained(self) -> Values:
        """Each parameter as a graph of the `unconstrained` variables."""
        graphs = self.model.replace_rvs_by_values(self.parameters)
        return {rv.name: graph for rv, graph in zip(self.parameters, graphs, strict=True)}

    def plain_values(self) -> tuple[Values, dict[Any, Any]]:
        """Untransformed inputs for the free variables by name, and each random variable's value."""
        free = {rv.name: rv.type(rv.name) for rv in self.model.free_RVs}
        observed = {rv: self.model.rvs_to_values[rv] for rv in self.model.observed_RVs}
        return free, {self.model[name]: value for name, value in free.items()} | observed

    def log_likelihood_graphs(self) -> tuple[Values, Values]:
        """Untransformed inputs for the free variables, and each observation's log density."""
        free, values = self.plain_values()
        terms = optional("pymc.logprob.basic").conditional_logp(values)
        return free, {name: terms[values[self.model[name]]] for name in self.data}

    def with_observed_data(self) -> Self:
        """A copy whose density has the user's data too, as a potential, for posterior SBC."""
        tensor, replace = optional("pytensor.tensor"), optional("pytensor.graph.replace")
        free, terms = self.log_likelihood_graphs()
        exchanged = {value: self.model[name] for name, value in free.items()}
        exchanged |= {self.data[name]: tensor.constant(x) for name, x in self.observed.items()}
        total = sum(term.sum() for term in terms.values())
        potential = replace.graph_replace(total, exchanged, strict=False)
        potential.name = "observed data"
        other = copy.copy(self)
        other.model = compat.copy_with(self.model, potentials=[*self.model.potentials, potential])
        return other

    def free_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each free variable on its own scale, found without a draw."""
        constrained = self.constrained()
        free = {name: constrained[name] for name in self.order}
        with np.errstate(all="ignore"):
            values = self.function(self.unconstrained, free, in_jax=False)(
                self.start, self.observed
            )
        return {name: value.shape for name, value in values.items()}

    @functools.cached_property
    def traced_terms(self) -> Callable[[Values, Any], Values]:
        """f(params, data) gives the observations' log densities, in JAX."""
        return self.function(*self.log_likelihood_graphs(), in_jax=True)

    @functools.cached_property
    def host_terms(self) -> Callable[[Values, Any], Values]:
        """f(params, data) gives the observations' log densities, in NumPy."""
        return self.function(*self.log_likelihood_graphs(), in_jax=False)

    @functools.cached_property
    def deterministics(self) -> Callable[[Values, Any], Values]:
        """f(params, data) gives the deterministic variables, in JAX."""
        free, values = self.plain_values()
        replace = optional("pymc.logprob.utils").replace_rvs_by_values
        graphs = replace(self.model.deterministics, rvs_to_values=values)
        names = [rv.name for rv in self.model.deterministics]
        return self.function(free, dict(zip(names, graphs, strict=True)), in_jax=True)

    @functools.cached_property
    def log_posterior(self) -> Callable[[Values, Any], Values]:
        """f(unconstrained, data)["logp"] is the density that a sampler sees, in JAX."""
        return self.function(self.unconstrained, {"logp": self.model.logp()}, in_jax=True)

    @functools.cached_property
    def constrain(self) -> Callable[[Values, Any], Values]:
        """f(unconstrained, data) gives the parameters, in JAX."""
        return self.function(self.unconstrained, self.constrained(), in_jax=True)

    @functools.cached_property
    def start(self) -> Values:
        """PyMC's initial point, before any jitter."""
        with uncompiled():
            return self.model.initial_point(random_seed=0)

    def coordinates(self) -> dict[str, list[list[str]]]:
        """The labels along each axis of those parameters that have any."""
        labels = {}
        for rv in self.parameters:
            dims = self.model.named_vars_to_dims.get(rv.name) or ()
            axes = [list(map(_label, self.model.coords.get(dim) or ())) for dim in dims]
            if any(axis != list(map(str, range(len(axis)))) for axis in axes):
                labels[rv.name] = axes
        return labels


def _label(value: Any) -> str:
    text = " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return text.removesuffix(" 00:00:00")
