"""Trial simulations of a PyMC model, and the error that names a variable which cannot be drawn.

NumPy raises for a negative scale or a Poisson rate of 1e19, which a vague prior easily gives.
"""

from sbival.adapters.pymc.forward import MOST_TRIES, Forward, Simulation, UnmetConstraint
from sbival.adapters.pymc.graphs import Graphs
from sbival.adapters.pymc.raising import raising_draws
from sbival.adapters.pymc.refusals import refusal
from sbival.core.environment import optional
from sbival.core.formatting import listed

_FIRST_TRIALS, _ALL_TRIALS = 20, 100
"""The first show a fault of a fifth of the simulations 99 times in 100. The rest follow only after
an error, to measure its share."""
_MOST_RAISING = 0.1
"""If no more than this share raises, the model is taken, and a run counts those as failed."""


def trial_simulations(graphs: Graphs, forward: Forward) -> list[Simulation]:
    """Some simulations. Raises unless most succeed, and have the data's shapes."""
    simulations: list[Simulation] = []
    errors: list[Exception] = []
    for seed in range(_ALL_TRIALS):
        if seed == _FIRST_TRIALS and not errors:
            break
        try:
            simulations.append(forward.joint(seed))
        except UnmetConstraint as error:
            raise refusal(
                error.args[0],
                f"has a transform whose constraint none of {MOST_TRIES:,} forward draws met",
                "Build the constraint into its distribution: ZeroSumNormal, Dirichlet, "
                "pm.Truncated, or the cumulative sum of positive steps for ordered values",
                of_prior=True,
            ) from None
        except Exception as error:  # A CustomDist's function may fail in any way.
            errors.append(error)
    if (share := len(errors) / _ALL_TRIALS) > _MOST_RAISING:
        raise _refusal_of(graphs, forward, errors[0], share) from None
    for name, shape in graphs.shapes.items():
        if (drawn := simulations[0][1][name].shape) != shape:
            raise refusal(
                name,
                f"observes shape {shape} from a distribution of shape {drawn}",
                "Reshape the data or the distribution's parameters so that they agree",
            )
    return simulations


def _refusal_of(graphs: Graphs, forward: Forward, error: Exception, share: float) -> Exception:
    if not (found := raising_draws(graphs, forward.truths)):
        return error
    variable, cause = graphs.model[found[0].site], found[0].error
    if found[0].has_no_draws:
        remedy = "Give its CustomDist a random or a dist function"
        is_free = variable in graphs.model.free_RVs
        return refusal(variable.name, "has no forward draws", remedy, of_prior=is_free)
    ancestors = set(optional("pytensor.graph.traversal").ancestors(variable.owner.inputs))
    parents = listed([n for n in graphs.order if graphs.model[n] in ancestors] or [variable.name])
    if forward.truths is None:
        source, remedy = "the prior", f"Keep the priors of {parents} to values that it can take"
    else:
        source, remedy = "the fit", f"See that the draws of {parents} are those of this model"
    fault = f"cannot be drawn in {share:.0%} of the simulations from {source} ({cause})"
    return refusal(variable.name, fault, remedy, of_prior=forward.truths is None)
