"""Uses of the observed data that no simulation reaches.

Simulated data are set at the observed variables. A container or a constant that holds the same
data elsewhere in the graph would keep the user's values.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from sbival.adapters.pymc import compat
from sbival.adapters.pymc.forward import Forward
from sbival.adapters.pymc.graphs import Graphs, Values, uncompiled
from sbival.adapters.pymc.refusals import refusal
from sbival.adapters.reuse import copies, twice

_SIMULATED_FORM = (
    "Use the variable {name!r} itself in later distributions, and pm.AR or a CustomDist for a time "
    "series"
)
_SHAPE_READERS = ("Shape", "Shape_i")
_SELECTIONS = ("Subtensor", "Sum")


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
        """Read it from a `bambi.Model`."""
        parts = compat.bambi_parameters(model)
        terms = [getattr(own, "common_terms", {}) for own in parts.values()]
        columns = {name: term.data for own in terms for name, term in own.items()}
        scaler = model.scaler if model.auto_scale else None
        if scaler is None or (scaler.response_mean, scaler.response_std) == (0, 1):
            return cls(columns)  # Only the Gaussian and Student families read the response.
        scalable = {**scaler.parent_component.terms, "sigma": parts["sigma"]}
        priors = {name: getattr(own, "prior", None) for name, own in scalable.items()}
        return cls(columns, tuple(n for n, own in priors.items() if getattr(own, "auto_scale", 0)))


def refuse_reuse(graphs: Graphs, forward: Forward, formula: Formula) -> list[str]:
    """Raise if data count twice, or if a distribution reads data that would not be simulated.

    Returns the variables whose distributions hold statistics of the data, which are kept fixed.
    """
    sources = {
        name: _containers([value], set(), through_indices=False)
        for name, value in graphs.given.items()
    }
    data = {name: own.get_value() for name, own in graphs.data.items()}
    if pair := next(_sharing_a_container(graphs, sources), None) or twice.sharing_values(data):
        raise refusal(pair[1], twice.FAULT.format(other=pair[0]), twice.REMEDY)
    for name, source, user in _reused(graphs, sources):
        if not _is_same_for_all_data(graphs, source, name, forward.joint(0)[1]):
            raise refusal(
                name,
                f"takes its data from {_name_of(source)}, which also shapes the distribution of "
                f"{user!r}, and there it would keep the observed values",
                _SIMULATED_FORM.format(name=name)
                + ". Pass a fixed covariate or statistic as a pm.Data of its own",
            )
    if not (lines := copies.real_lines(data)):
        return list(formula.scaled)
    examined = {*graphs.data.values(), *(own for each in sources.values() for own in each)}
    constants = dict(_constants_by_variable(graphs, examined))
    terms = [(f"the term {name!r}", value) for name, value in formula.columns.items()]
    _refuse_copies(dict.fromkeys(graphs.data, terms), lines)
    _refuse_copies(constants, lines)
    scaled = [n for n, own in constants.items() if copies.statistic_in((x for _, x in own), lines)]
    return list(formula.scaled) or scaled


def _refuse_copies(
    constants: Mapping[str, list[tuple[str, Any]]], lines: list[copies.Line]
) -> None:
    found = [
        (user, label, copy)
        for user, own in constants.items()
        for label, value in own
        for copy in copies.copies_in(value, lines)
    ]
    # A template may be a line through a covariate of its own variable, without noise.
    lines_through = {label for user, label, copy in found if user == copy.site}
    for user, label, copy in found:
        if copy.is_equal or not copy.is_whole or label not in lines_through:
            raise refusal(
                copy.site,
                f"has {copy.in_words()} in {label}, which shapes the distribution of {user!r} and "
                "would keep these values in every simulation",
                _SIMULATED_FORM.format(name=copy.site)
                + ". If it is meant as a fixed covariate, observe a placeholder, such as a range",
            )


def _name_of(variable: Any) -> str:
    if variable.name is not None:
        return repr(variable.name)
    return "an unnamed shared variable" if hasattr(variable, "get_value") else "a constant"


def _value_of(variable: Any) -> Any:
    """That of a container or a constant, and None for any other variable."""
    if variable.owner is not None:
        return None
    return variable.get_value() if hasattr(variable, "get_value") else vars(variable).get("data")


def _read_inputs(node: Any) -> list[Any]:
    """The inputs whose values, and not just shapes, the operation reads."""
    if type(node.op).__name__ in _SHAPE_READERS:
        return []
    fills = type(getattr(node.op, "scalar_op", None)).__name__ == "Second"  # As ones_like does.
    return node.inputs[1:] if fills else node.inputs


def _constants_by_variable(
    graphs: Graphs, skipped: set[Any]
) -> Iterator[tuple[str, list[tuple[str, Any]]]]:
    """Each variable, and the label and value of each fixed array that its log density reads."""
    variables = graphs.model.basic_RVs
    try:
        densities = graphs.model.logp(variables, sum=False)
    except NotImplementedError:  # A CustomDist without a logp still has parameters to read.
        densities = variables
    for own, density in zip(variables, densities, strict=True):
        waiting, seen, found = [density], {*skipped, *variables} - {own}, []
        while waiting:
            if (variable := waiting.pop()) in seen:
                continue
            seen.add(variable)
            if (node := variable.owner) is None:
                if isinstance(value := _value_of(variable), np.ndarray):
                    found.append((_label(variable, value), value))
            elif type(node.op).__name__ in _SELECTIONS and _are_fixed(node.inputs, skipped):
                # Only what is selected counts, as a table may have the data in another column.
                with uncompiled():
                    found.append((_label(node.inputs[0], value := variable.eval()), value))
            else:
                waiting += [*_read_inputs(node), *getattr(node.op, "inner_outputs", ())]
        yield own.name, found


def _are_fixed(variables: list[Any], skipped: set[Any]) -> bool:
    return all(own not in skipped and _value_of(own) is not None for own in variables)


def _label(variable: Any, value: np.ndarray) -> str:
    return repr(variable.name) if variable.name else f"a constant of shape {value.shape}"


def _containers(graphs: list[Any], stop: set[Any], *, through_indices: bool) -> list[Any]:
    """The shared variables whose values, and not just shapes, these graphs read."""
    waiting, seen, found = list(graphs), set(stop), []
    while waiting:
        if (variable := waiting.pop()) in seen:
            continue
        seen.add(variable)
        if variable.owner is None:
            found += [variable] * hasattr(variable, "get_value")
        else:
            only_first = "Subtensor" in type(variable.owner.op).__name__ and not through_indices
            waiting += _read_inputs(variable.owner)[: 1 if only_first else None]
    return found


def _sharing_a_container(
    graphs: Graphs, sources: Mapping[str, list[Any]]
) -> Iterator[tuple[str, str]]:
    """Pairs of observed variables that read the same entries of a `pm.Data`."""
    for source in dict.fromkeys(own for each in sources.values() for own in each):
        names = [name for name, each in sources.items() if source in each]
        template = np.asarray(source.get_value())

        def observe(array: np.ndarray, source: Any = source, names: list[str] = names) -> Values:
            source.set_value(array.astype(source.dtype))
            with uncompiled(), np.errstate(all="ignore"):
                return {name: graphs.given[name].eval() for name in names}

        try:
            pair = twice.sharing_entries(observe, template) if len(names) > 1 else None
        except IndexError:  # It holds indices too, which the filling has put out of range.
            pair = None
        finally:
            source.set_value(template)
        yield from [pair] if pair else ()


def _reused(graphs: Graphs, sources: Mapping[str, list[Any]]) -> Iterator[tuple[str, Any, str]]:
    """An observed variable, a container of its data, and a variable that reads that container."""
    variables = graphs.model.basic_RVs
    reads = {
        own.name: _containers(own.owner.inputs, set(variables), through_indices=True)
        for own in variables
    }
    for name, each in sources.items():
        users = [next((user for user in reads if own in reads[user]), None) for own in each]
        # An exposure may be in both, so one container that holds only data settles it.
        if users and all(users):
            yield name, each[0], str(users[0])


def _is_same_for_all_data(graphs: Graphs, source: Any, name: str, data: Values) -> bool:
    """Whether the model reads only what all data sets share, such as a multinomial's total."""
    template = source.get_value()
    if not np.array_equal(template, graphs.data[name].get_value()):
        return False
    density = graphs.function(graphs.unconstrained, {"logp": graphs.model.logp()}, in_jax=False)
    with uncompiled():
        before = density(graphs.start, data)["logp"]
        source.set_value(data[name].astype(template.dtype))
        after = density(graphs.start, data)["logp"]
    source.set_value(template)
    return bool(np.isfinite(before) and before == after)
