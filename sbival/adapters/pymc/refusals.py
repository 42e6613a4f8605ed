"""Errors for PyMC models whose forward draws would not follow their own density."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sbival.adapters.pymc.forward import MOST_TRIES, Forward, Unmet
from sbival.adapters.pymc.graphs import Graphs, uncompiled
from sbival.core.environment import optional

_UNSIMULABLE = {
    "FlatRV": ("is Flat, which cannot be sampled", "Give it a proper prior, such as a Normal"),
    "HalfFlatRV": (
        "is HalfFlat, which cannot be sampled",
        "Give it a proper prior, such as a HalfNormal",
    ),
    "ICARRV": (
        "is an ICAR, whose density is improper",
        "Use pm.CAR with alpha a little below 1",
    ),
    "MinibatchRandomVariable": (
        "has a total_size, so its density stands for more data than it holds",
        "Validate with all the data, without Minibatch and total_size",
    ),
    "SimulatorRV": (
        "is a pm.Simulator, whose density only approximates its draws",
        "Pass its function to sbival.Simulator, and wrap pm.sample_smc in sbival.external",
    ),
}
_TRIAL_SIMULATIONS = 3


def refusal(name: str, fault: str, remedy: str) -> ValueError:
    """Make the error for a variable that cannot be simulated, with its remedy."""
    return ValueError(f"The model cannot be simulated: {name!r} {fault}. {remedy}.")


def kinds_of(variable: Any) -> list[str]:
    """The names of the classes of the operation that makes the variable."""
    return [kind.__name__ for kind in type(variable.owner.op).__mro__]


def refuse_by_kind(model: Any) -> None:
    """Raise for a potential, or for a variable of a kind that has no forward draws."""
    for potential in model.potentials:
        raise refusal(
            potential.name,
            "is a Potential, which changes the density but not forward draws",
            "State it as a prior or an observed variable: pm.Truncated for a bound, pm.Censored "
            "for censoring, or pm.CustomDist with a dist or random function",
        )
    if not model.free_RVs:
        raise ValueError("The model has no free variable, so there is nothing to infer.")
    for variable in model.basic_RVs:
        for kind in set(kinds_of(variable)) & set(_UNSIMULABLE):
            raise refusal(variable.name, *_UNSIMULABLE[kind])


def refuse_by_trial(graphs: Graphs, forward: Forward) -> None:
    """Raise unless a few simulations succeed, have the data's shapes and use the data only once."""
    try:
        *_, (params, data) = map(forward.joint, range(_TRIAL_SIMULATIONS))
    except Unmet as error:
        raise refusal(
            error.args[0],
            f"has a transform whose constraint none of {MOST_TRIES:,} forward draws met",
            "Build the constraint into its distribution: ZeroSumNormal, Dirichlet, pm.Truncated, "
            "or the cumulative sum of positive steps for ordered values",
        ) from None
    except NotImplementedError as error:
        raise refusal(
            _without_draws(graphs.model),
            "has no forward draws",
            "Give its CustomDist a random or a dist function",
        ) from error
    for name, shape in graphs.shapes.items():
        if data[name].shape != shape:
            raise refusal(
                name,
                f"observes shape {shape} from a distribution of shape {data[name].shape}",
                "Reshape the data or the distribution's parameters so that they agree",
            )
    for name, source, user in _reused(graphs):
        if not _is_same_for_all_data(graphs, source, name, params, data):
            raise refusal(
                name,
                f"takes its data from {source.name!r}, which also shapes the distribution of "
                f"{user!r}, and there it would keep the observed values",
                f"Use the variable {name!r} itself in later distributions, and pm.AR or a "
                "CustomDist for a time series. Pass a fixed covariate or statistic as a pm.Data "
                "of its own",
            )


def _without_draws(model: Any) -> str:
    for variable in model.basic_RVs:
        try:
            with uncompiled():
                optional("pymc").draw(variable)
        except NotImplementedError:
            return variable.name
    return "?"


def _containers(graphs: list[Any], stop: set[Any], *, through_indices: bool) -> list[Any]:
    """The shared variables whose values, and not just shapes, these graphs read."""
    waiting, seen, found = list(graphs), set(stop), []
    while waiting:
        if (variable := waiting.pop()) in seen:
            continue
        seen.add(variable)
        if variable.owner is None:
            found += [variable] * hasattr(variable, "get_value")
        elif (kind := type(variable.owner.op).__name__) not in ("Shape", "Shape_i"):
            only_first = "Subtensor" in kind and not through_indices
            waiting += variable.owner.inputs[: 1 if only_first else None]
    return found


def _reused(graphs: Graphs) -> Iterator[tuple[str, Any, str]]:
    """An observed variable, a container of its data, and a variable that reads that container."""
    variables = graphs.model.basic_RVs
    reads = {
        own.name: _containers(own.owner.inputs, set(variables), through_indices=True)
        for own in variables
    }
    for name, value in graphs.given.items():
        sources = _containers([value], set(), through_indices=False)
        users = [next((user for user in reads if own in reads[user]), None) for own in sources]
        # An exposure may be in both, so one container that holds only data settles it.
        if users and all(users):
            yield name, sources[0], str(users[0])


def _is_same_for_all_data(graphs: Graphs, source: Any, name: str, params: Any, data: Any) -> bool:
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
