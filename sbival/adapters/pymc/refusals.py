"""Errors for PyMC models whose forward draws would not follow their density.

`pm.Potential("penalty", -mu**2)`, for one, changes the density that a sampler sees, and forward
draws ignore it. A correct sampler would fail on such simulations.
"""

from collections.abc import Callable
from typing import Any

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
_FLAT = {"FlatRV", "HalfFlatRV", "ICARRV"}
"""As priors, these kinds still let data be simulated from given parameters."""
CHECK_FIT = "To check your fit to the real data, call sbival.check_fit(idata, model=model)."


class PriorRefusal(ValueError):
    """The prior cannot be simulated. Data may still be, from given parameters."""


def refusal(name: str, fault: str, remedy: str, *, of_prior: bool = False) -> ValueError:
    """Make the error for a variable that cannot be simulated, with its remedy."""
    kind = PriorRefusal if of_prior else ValueError
    return kind(f"The model cannot be simulated: {name!r} {fault}. {remedy}. {CHECK_FIT}")


def kinds_of(variable: Any) -> list[str]:
    """The names of the classes of the operation that makes the variable."""
    return [kind.__name__ for kind in type(variable.owner.op).__mro__]


def refuse_prior_terms(model: Any, reads_data: Callable[[Any], bool]) -> None:
    """Raise for a potential or a flat prior. `reads_data` says if a potential reads the data."""
    of_data = [potential for potential in model.potentials if reads_data(potential)]
    for potential in of_data or model.potentials:
        raise refusal(
            potential.name,
            f"is a Potential{' that reads the observed data' if of_data else ''}, which changes "
            "the density but not forward draws",
            "State it as a prior or an observed variable: pm.Truncated for a bound, pm.Censored "
            "for censoring, or pm.CustomDist with a dist or random function",
            of_prior=not of_data,
        )
    for variable in model.free_RVs:
        for kind in _FLAT.intersection(kinds_of(variable)):
            raise refusal(variable.name, *_UNSIMULABLE[kind], of_prior=True)


def obstacle_to_near(model: Any) -> str | None:
    """Why the observed and the simulated data cannot share the free variables, if so."""
    if not model.observed_RVs:
        return "near needs observed data, and the model has no observed variable."
    ancestors = optional("pytensor.graph.traversal").ancestors
    # The missing part of a multivariate observation is an output of the same operation.
    observing = {rv.owner for rv in model.observed_RVs}
    for variable in model.free_RVs:
        if any(ancestor.owner in observing for ancestor in ancestors([variable])):
            return (
                "near shares the free variables between the observed and the simulated data, but "
                f"{variable.name!r} depends on an observation. Validate without near, with a "
                "prior close to your posterior."
            )
    return None


def refuse_by_kind(model: Any) -> None:
    """Raise for what shows before the model is copied, such as a minibatch."""
    if not model.free_RVs:
        raise ValueError("The model has no free variable, so there is nothing to infer.")
    for variable in model.basic_RVs:
        allowed = _FLAT if variable in model.free_RVs else set()
        for kind in set(kinds_of(variable)) & set(_UNSIMULABLE) - allowed:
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
