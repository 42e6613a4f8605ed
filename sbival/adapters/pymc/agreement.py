"""Whether the `random` function of a `CustomDist` follows its `logp`.

If `random` takes a rate where `logp` takes a scale, no sampler can pass. The test lets the report
blame the model for that, and not the sampler.
"""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from sbival.adapters.pymc.forward import Simulation
from sbival.adapters.pymc.graphs import Graphs, Values, uncompiled
from sbival.adapters.pymc.refusals import kinds_of
from sbival.core.compile.programs import freshly_compiled
from sbival.core.environment import optional
from sbival.stats import agreement

_DRAWS = 5000
"""More would show smaller faults, but PyMC draws them one by one in Python."""


def custom_variables(variables: list[Any]) -> list[Any]:
    """Those for which the user wrote the draws and the density as two functions."""
    return [rv for rv in variables if "CustomDistRV" in kinds_of(rv)]


def disagreements(
    graphs: Graphs, variables: list[Any], examples: list[Simulation]
) -> Iterator[tuple[str, str]]:
    """Yield the name of each of these variables that fails the test, with a sentence on it."""
    states = [params | data for params, data in examples[:2]]
    for variable in variables:
        try:
            terms = _test_terms(graphs, variable, states)
        except (NotImplementedError, TypeError):  # JAX cannot run the density, so it goes untested.
            continue
        if any(map(agreement.is_off, terms)):
            fault = "has a random function that does not follow its logp"
            yield variable.name, f"The CustomDist {variable.name!r} {fault}."


def with_ancestors(graphs: Graphs, names: list[str]) -> list[str]:
    """These variables, and the random ones that they depend on."""
    ancestors = set(optional("pytensor.graph").ancestors([graphs.model[name] for name in names]))
    return [rv.name for rv in graphs.model.basic_RVs if rv in ancestors]


def _test_terms(graphs: Graphs, variable: Any, states: list[Values]) -> list[Any]:
    """Terms with mean 0 if the variable is sound. Each state fixes all the other variables."""
    pymc, replace = optional("pymc"), optional("pytensor.graph.replace").graph_replace
    constant, value = optional("pytensor.tensor").constant, variable.type()
    parents = [rv for rv in graphs.model.basic_RVs if rv is not variable]
    draws, densities = [], []
    for seed, state in enumerate(states):
        fixed = {rv: constant(state[rv.name].astype(rv.dtype)) for rv in parents}
        alone = replace(variable, fixed, strict=False)
        with uncompiled():
            draws.append(pymc.draw(alone, _DRAWS, random_seed=seed))
            run = graphs.function({"x": value}, {"logp": pymc.logp(alone, value)}, in_jax=True)
        data = {name: state[name] for name in graphs.data}
        densities.append(jax.vmap(lambda x, run=run, data=data: run({"x": x}, data)["logp"]))

    def terms(first: jax.Array, second: jax.Array) -> Any:
        discrete = np.dtype(variable.dtype).kind != "f"
        drifts = agreement.drifts(jax.random.key(0), first, densities[0], discrete=discrete)
        return [*drifts, agreement.balance(first, second, *densities)]

    with graphs.precision():
        return freshly_compiled(terms)(*draws)
