"""Finding the variables whose random functions raise, as a Poisson's does for a huge mean."""

import numpy as np

from sbival.adapters.pymc.graphs import Graphs, Values, uncompiled
from sbival.core.environment import optional
from sbival.core.protocols import RaisingDraw

_TRIALS = 512  # An error that 1% of the simulations raise is then all but sure to be seen.
_ENOUGH = 32


def raising_draws(graphs: Graphs, truths: Values | None = None) -> list[RaisingDraw]:
    """Draw the model one variable at a time, and return some of the draws that raise.

    The variables in `truths`, whose leaves are [n, ...], take those values in turn.
    """
    model, pymc, truths = graphs.model, optional("pymc"), truths or {}
    ancestors = optional("pytensor.graph.traversal").ancestors
    above = {rv: set(ancestors(rv.owner.inputs)) for rv in model.basic_RVs}
    parents = {rv: [other for other in above if other in above[rv]] for rv in above}
    found: list[RaisingDraw] = []
    with uncompiled(), np.errstate(all="ignore"):
        # A variable has more ancestors than any of its parents, so this order puts those first.
        steps = {
            rv: pymc.compile(parents[rv], rv, on_unused_input="ignore", random_seed=seed)
            for seed, rv in enumerate(sorted(parents, key=lambda rv: len(parents[rv])))
            if rv.name not in truths
        }
        for trial in range(_TRIALS):
            given = (rv for rv in model.free_RVs if rv.name in truths)
            values = {
                rv.name: np.asarray(truths[rv.name][trial % len(truths[rv.name])], rv.dtype)
                for rv in given
            }
            try:
                for rv, draw in steps.items():
                    values[rv.name] = np.array(draw(*(values[p.name] for p in parents[rv])))
            except Exception as error:
                # PyTensor adds many lines about its graph to NumPy's message.
                text = f"{type(error).__name__}: {error}".splitlines()[0]
                found.append(
                    RaisingDraw(rv.name, text, values, isinstance(error, NotImplementedError))
                )
                if len(found) == _ENOUGH:
                    break
    return found
