"""Observed data that a PyMC model also reads elsewhere, where no simulation would renew them.

Simulated data are set only at the observed variables. In `pm.Normal("y", phi * y[:-1],
observed=y[1:])`, the mean would keep the user's values. A `pm.Data` that is read in both roles is
found in the graph, and a constant that copies the data is found by its values.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sbival.adapters.pymc import compat
from sbival.adapters.pymc.graphs import Graphs, Values, uncompiled
from sbival.adapters.pymc.refusals import refusal
from sbival.adapters.reuse import copies
from sbival.core.environment import optional

_SIMULATED_FORM = (
    "Use the variable {name!r} itself in later distributions, and pm.AR or a CustomDist for a time "
    "series"
)
_Constants = Mapping[str, list[tuple[str, Any]]]
"""For each variable, the label and the value of each fixed array that its density reads."""


class Formula(NamedTuple):
    """What a Bambi model knows, and the PyMC model that it builds does not show.

    Attributes:
        columns: Each term's values, before Bambi centres them.
        scaled: The terms whose priors Bambi has scaled by the response.
    """

    columns: Mapping[str, Any] = {}
    scaled: tuple[str, ...] = ()

    @classmethod
    def of(cls, model: Any) -> "Formula":
        parts = compat.bambi_parameters(model)
        terms = [getattr(part, "common_terms", {}) for part in parts.values()]
        columns = {name: term.data for by_name in terms for name, term in by_name.items()}
        scaler = model.scaler if model.auto_scale else None
        if scaler is None or (scaler.response_mean, scaler.response_std) == (0, 1):
            return cls(columns)  # Only the Gaussian and Student families read the response.
        scalable = {**scaler.parent_component.terms, "sigma": parts["sigma"]}
        priors = {name: getattr(term, "prior", None) for name, term in scalable.items()}
        return cls(columns, tuple(n for n in priors if getattr(priors[n], "auto_scale", False)))


def refuse_reuse(graphs: Graphs, simulated: Values, formula: Formula) -> list[str]:
    """Raise if data count twice, or if a distribution reads data that would not be simulated.

    `simulated` is one simulated data set. Returns the variables whose distributions hold statistics
    of the data, which are kept fixed.
    """
    sources, data = _sources(graphs), graphs.observed
    if pair := _sharing_a_container(graphs, sources) or copies.sharing_values(data):
        raise refusal(*copies.counted_twice(*pair))
    _refuse_reused_containers(graphs, simulated, sources)
    if not (observed := copies.real_series(data)):
        return list(formula.scaled)
    constants = _constants(graphs, set(graphs.data.values()).union(*sources.values()))
    terms = [(f"the term {name!r}", value) for name, value in formula.columns.items()]
    _refuse_copies(dict.fromkeys(graphs.data, terms), observed)
    _refuse_copies(constants, observed)
    return list(formula.scaled) or [
        name
        for name, labelled in constants.items()
        if copies.holds_statistic((value for _, value in labelled), observed)
    ]


def reads_data(graphs: Graphs, potential: Any) -> bool:
    """Whether a potential reads an observed variable, its `pm.Data` or a copy of its values."""
    model, observed = graphs.model, copies.real_series(graphs.observed)
    holders = {*model.observed_RVs, *itertools.chain(*_sources(graphs).values())}
    read = _walk([potential], set(model.free_RVs), _read_inputs)
    arrays = (value for value in map(_value_of, read) if isinstance(value, np.ndarray))
    return not holders.isdisjoint(read) or bool(
        observed and any(list(copies.copies_in(value, observed)) for value in arrays)
    )


def _sources(graphs: Graphs) -> dict[str, list[Any]]:
    """The containers from which each observed variable takes its data."""
    return {
        name: _containers([value], set(), through_indices=False)
        for name, value in graphs.given.items()
    }


def _refuse_reused_containers(
    graphs: Graphs, simulated: Values, sources: Mapping[str, list[Any]]
) -> None:
    """Raise if the `pm.Data` from which an observed variable takes its data shapes a variable."""
    variables = graphs.model.basic_RVs
    readers: dict[Any, str] = {}
    for variable in variables:
        for container in _containers(variable.owner.inputs, set(variables), through_indices=True):
            readers.setdefault(container, variable.name)
    for name, containers in sources.items():
        # In `observed=counts / exposure` the exposure may rightly shape the distribution too. So
        # if any one container shapes nothing, that one is taken for the data.
        if not containers or not all(container in readers for container in containers):
            continue
        source = containers[0]
        if not _is_same_for_all_data(graphs, source, name, simulated):
            label = "an unnamed shared variable" if source.name is None else repr(source.name)
            raise refusal(
                name,
                f"takes its data from {label}, which also shapes the distribution of "
                f"{readers[source]!r}, and there it would keep the observed values",
                _SIMULATED_FORM.format(name=name)
                + ". Pass a fixed covariate or statistic as a pm.Data of its own",
            )


def _refuse_copies(constants: _Constants, observed: list[copies.ObservedSeries]) -> None:
    matches = [
        (reader, label, copy)
        for reader, labelled in constants.items()
        for label, value in labelled
        for copy in copies.copies_in(value, observed)
    ]
    # A placeholder such as `y = 2 * x + 1` makes a variable's covariate look like a copy of its
    # data in other units. That is allowed.
    covariates = {label for reader, label, copy in matches if reader == copy.site}
    for reader, label, copy in matches:
        if copy.is_equal or not copy.is_whole or label not in covariates:
            raise refusal(
                copy.site,
                f"has {copy.in_words()} in {label}, which shapes the distribution of {reader!r} "
                "and would keep these values in every simulation",
                _SIMULATED_FORM.format(name=copy.site)
                + ". If it is meant as a fixed covariate, observe a placeholder, such as a range",
            )


def _walk(roots: list[Any], stops: set[Any], inputs_of: Callable[[Any], list[Any]]) -> list[Any]:
    """The variables reached from the roots by `inputs_of(operation)`, short of the `stops`."""

    def expand(variable: Any) -> list[Any]:
        return [] if variable in stops or variable.owner is None else inputs_of(variable.owner)

    reached = optional("pytensor.graph.traversal").walk(roots, expand, bfs=False)
    return [variable for variable in reached if variable not in stops]


def _read_inputs(node: Any) -> list[Any]:
    """The inputs whose values, and not just shapes, the operation reads."""
    if type(node.op).__name__ in ("Shape", "Shape_i"):
        return []
    # `Second`, of which ones_like is made, takes only the shape of its first input.
    is_second = type(getattr(node.op, "scalar_op", None)).__name__ == "Second"
    return node.inputs[1:] if is_second else node.inputs


def _containers(roots: list[Any], stops: set[Any], *, through_indices: bool) -> list[Any]:
    """The shared variables, such as `pm.Data`, whose values these graphs read."""

    def inputs_of(node: Any) -> list[Any]:
        skips_indices = "Subtensor" in type(node.op).__name__ and not through_indices
        return _read_inputs(node)[: 1 if skips_indices else None]

    return [leaf for leaf in _walk(roots, stops, inputs_of) if hasattr(leaf, "get_value")]


def _value_of(variable: Any) -> Any:
    """The value of a container or a constant, and None for any other variable."""
    if variable.owner is not None:
        return None
    return variable.get_value() if hasattr(variable, "get_value") else vars(variable).get("data")


def _constants(graphs: Graphs, skipped: set[Any]) -> _Constants:
    """Find the fixed arrays in each variable's log density, other than the `skipped` ones."""

    def is_fixed_selection(node: Any) -> bool:
        is_fixed = (x not in skipped and _value_of(x) is not None for x in node.inputs)
        return type(node.op).__name__ in ("Subtensor", "Sum") and all(is_fixed)

    def inputs_of(node: Any) -> list[Any]:
        inner = getattr(node.op, "inner_outputs", ())
        return [] if is_fixed_selection(node) else [*_read_inputs(node), *inner]

    def labelled(density: Any, stops: set[Any]) -> Iterator[tuple[str, Any]]:
        for variable in _walk([density], stops, inputs_of):
            if variable.owner and is_fixed_selection(variable.owner):
                # Only the selected part counts, as a table may have the data in another column.
                with uncompiled():
                    name, value = variable.owner.inputs[0].name, np.asarray(variable.eval())
            else:
                name, value = variable.name, _value_of(variable)
            if isinstance(value, np.ndarray):
                yield repr(name) if name else f"a constant of shape {value.shape}", value

    variables = graphs.model.basic_RVs
    try:
        densities = graphs.model.logp(variables, sum=False)
    except NotImplementedError:  # A CustomDist without a logp still has parameters to read.
        densities = variables
    return {
        variable.name: list(labelled(density, {*skipped, *variables} - {variable}))
        for variable, density in zip(variables, densities, strict=True)
    }


def _sharing_a_container(
    graphs: Graphs, sources: Mapping[str, list[Any]]
) -> tuple[str, str] | None:
    """Two observed variables that read the same entries of a `pm.Data`."""
    for source in dict.fromkeys(itertools.chain(*sources.values())):
        names = [name for name, containers in sources.items() if source in containers]
        template = np.asarray(source.get_value())

        def observe(array: np.ndarray, source: Any = source, names: list[str] = names) -> Values:
            source.set_value(array.astype(source.dtype))
            with uncompiled(), np.errstate(all="ignore"):
                return {name: graphs.given[name].eval() for name in names}

        try:
            if len(names) > 1 and (pair := copies.sharing_entries(observe, template)):
                return pair
        except IndexError:  # The container holds indices too, which the filling put out of range.
            pass
        finally:
            source.set_value(template)
    return None


def _is_same_for_all_data(graphs: Graphs, source: Any, name: str, data: Values) -> bool:
    """Whether the model reads only what all data sets share, such as a multinomial's total."""
    template = source.get_value()
    if not np.array_equal(template, graphs.observed[name]):
        return False
    density = graphs.function(graphs.unconstrained, {"logp": graphs.model.logp()}, in_jax=False)
    with uncompiled():
        before = density(graphs.start, data)["logp"]
        source.set_value(data[name].astype(template.dtype))
        after = density(graphs.start, data)["logp"]
    source.set_value(template)
    return bool(np.isfinite(before) and before == after)
