"""Errors for PyMC models whose forward draws would not follow their density.

`pm.Potential("penalty", -mu**2)`, for one, changes the density that a sampler sees, and forward
draws ignore it. A correct sampler would fail on such simulations.
"""

from typing import Any

from sbival.adapters.pymc.forward import MOST_TRIES, Forward, UnmetConstraint
from sbival.adapters.pymc.graphs import Graphs, uncompiled
from sbival.adapters.reuse import copies
from sbival.core.environment import optional

_UNSIMULABLE = {
    "FlatRV": ("is Flat, which cannot be sampled", "Give it a proper prior, such as a Normal"),
    "HalfFlatRV": (
        "is HalfFlat, which cannot be sampled",
        "Give it a proper prior, such as a HalfNormal",
    ),
    "ICARRV": ("is an ICAR, whose density is improper", "Use pm.CAR with alpha a little below 1"),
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
"""More would find faults that only some draws show, and would make `from_pymc` slower."""


def refusal(name: str, fault: str, remedy: str) -> ValueError:
    """Make the error for a variable that cannot be simulated, with its remedy."""
    return ValueError(f"The model cannot be simulated: {name!r} {fault}. {remedy}.")


def kinds_of(variable: Any) -> list[str]:
    """The names of the classes of the operation that makes the variable."""
    return [kind.__name__ for kind in type(variable.owner.op).__mro__]


def refuse_by_kind(model: Any) -> None:
    """Raise for what shows before the model is copied, such as a potential or a flat prior."""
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
    observers: dict[Any, str] = {}
    # PyMC 5 cannot copy a model in which two variables observe one pm.Data, so this comes first.
    for variable in model.observed_RVs:
        value = model.rvs_to_values[variable]
        if value.name and (other := observers.setdefault(value, variable.name)) != variable.name:
            raise refusal(*copies.counted_twice(other, variable.name))
    ancestors = optional("pytensor.graph.traversal").ancestors
    for variable in model.basic_RVs:
        # The search stops at other variables, so that the error names the one that reads the batch.
        others = [other for other in model.basic_RVs if other is not variable]
        for ancestor in ancestors([variable, model.rvs_to_values[variable]], others):
            if ancestor.owner and "MinibatchOp" in kinds_of(ancestor):
                raise refusal(
                    variable.name,
                    "reads a Minibatch, which is another part of the data at each step",
                    "Validate with all the data, without Minibatch and total_size",
                )


def refuse_by_trial(graphs: Graphs, forward: Forward) -> None:
    """Raise unless a few simulations succeed and have the data's shapes."""
    try:
        *_, (_, data) = map(forward.joint, range(_TRIAL_SIMULATIONS))
    except UnmetConstraint as error:
        raise refusal(
            error.args[0],
            f"has a transform whose constraint none of {MOST_TRIES:,} forward draws met",
            "Build the constraint into its distribution: ZeroSumNormal, Dirichlet, pm.Truncated, "
            "or the cumulative sum of positive steps for ordered values",
        ) from None
    except NotImplementedError as error:
        raise refusal(
            _name_without_draws(graphs.model),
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


def _name_without_draws(model: Any) -> str:
    for variable in model.basic_RVs:
        try:
            with uncompiled():
                optional("pymc").draw(variable)
        except NotImplementedError:
            return variable.name
    return "?"
