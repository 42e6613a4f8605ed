"""Whether the `random` function of a `CustomDist` follows its `logp`."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from sbival.adapters.pymc.forward import Forward
from sbival.adapters.pymc.graphs import Graphs, Values, uncompiled
from sbival.adapters.pymc.refusals import kinds_of
from sbival.core.compile.programs import freshly_compiled
from sbival.core.environment import optional
from sbival.stats import agreement

_DRAWS = 5000


def custom_variables(graphs: Graphs) -> list[Any]:
    """Those whose draws and density the user wrote apart."""
    return [own for own in graphs.model.basic_RVs if "CustomDistRV" in kinds_of(own)]


def disagreements(graphs: Graphs, forward: Forward) -> Iterator[tuple[str, str]]:
    """Each of those that fails, with a sentence. One whose density JAX cannot run is not tested."""
    for variable in custom_variables(graphs):
        states = [params | data for params, data in map(forward.joint, range(2))]
        try:
            drifts, balance = _terms(graphs, variable, states)
        except (NotImplementedError, TypeError):
            continue
        if any(map(agreement.is_off, [*drifts, balance])):
            name = variable.name
            yield (
                name,
                f"The CustomDist {name!r} has a random function that does not follow its logp.",
            )


def with_ancestors(graphs: Graphs, names: list[str]) -> list[str]:
    """These variables, and the random ones that they depend on."""
    above = set(optional("pytensor.graph").ancestors([graphs.model[name] for name in names]))
    return [own.name for own in graphs.model.basic_RVs if own in above]


def _terms(graphs: Graphs, variable: Any, states: list[Values]) -> Any:
    pymc, replace = optional("pymc"), optional("pytensor.graph.replace").graph_replace
    constant, value = optional("pytensor.tensor").constant, variable.type()
    parents = [own for own in graphs.model.basic_RVs if own is not variable]
    draws, densities = [], []
    for seed, state in enumerate(states):
        fixed = {own: constant(state[own.name].astype(own.dtype)) for own in parents}
        alone = replace(variable, fixed, strict=False)
        with uncompiled():
            draws.append(pymc.draw(alone, _DRAWS, random_seed=seed))
            run = graphs.function({"x": value}, {"logp": pymc.logp(alone, value)}, in_jax=True)
        data = {name: state[name] for name in graphs.data}
        densities.append(jax.vmap(lambda x, run=run, data=data: run({"x": x}, data)["logp"]))

    def terms(first: jax.Array, second: jax.Array) -> Any:
        discrete = np.dtype(variable.dtype).kind != "f"
        drifts = agreement.drifts(jax.random.key(0), first, densities[0], discrete=discrete)
        return drifts, agreement.balance(first, second, *densities)

    with graphs.precision():
        return freshly_compiled(terms)(*draws)
