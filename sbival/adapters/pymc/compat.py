"""Every use of PyMC's private names and side effects, so that a release has one file to break."""

import os
import sys
from typing import Any

import jax

from sbival.core.environment import optional

_JAX_BACK_END = "pytensor.link.jax.dispatch"


def jax_graphs() -> Any:
    """Import `pymc.sampling.jax`, which turns on JAX's 64-bit mode and asks for 100 CPU devices.

    Both are undone here, as they would change every other run in the process. The 64-bit mode
    comes on when the user's own code first runs PyTensor through JAX, as it would without sbival.
    """
    flags, x64 = os.environ.get("XLA_FLAGS"), jax.enable_x64.get_global()
    is_first = _JAX_BACK_END not in sys.modules
    try:
        module = optional("pymc.sampling.jax")
        if is_first and not x64 and jax.enable_x64.get_global():
            _defer_x64()
        return module
    finally:
        jax.config.update("jax_enable_x64", x64)
        os.environ.pop("XLA_FLAGS", None)
        os.environ.update({} if flags is None else {"XLA_FLAGS": flags})


def _defer_x64() -> None:
    """Turn the 64-bit mode on when a graph is first converted to JAX without it."""
    converters = optional(_JAX_BACK_END).jax_funcify
    graph = optional("pytensor.graph.fg").FunctionGraph
    convert = converters.dispatch(graph)

    def convert_in_x64(*args: Any, **options: Any) -> Any:
        if not jax.enable_x64.value:  # sbival's own conversions have the mode on for themselves.
            jax.config.update("jax_enable_x64", True)
            converters.register(graph, convert)
        return convert(*args, **options)

    converters.register(graph, convert_in_x64)


def private_copy(model: Any) -> Any:
    """A copy that shares no data or generators. PyMC cannot copy `initval`, so it is set again."""
    bare = copy_with(model, rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values))
    copy = optional("pymc.model.fgraph").clone_model(bare)
    for variable, start in model.rvs_to_initial_values.items():
        if start is not None:
            copy.set_initval(copy[variable.name], start.eval() if hasattr(start, "eval") else start)
    return copy


def copy_with(model: Any, **attributes: Any) -> Any:
    """A shallow copy with other attributes. `copy.copy` would clone the model's graphs."""
    shallow = object.__new__(type(model))
    vars(shallow).update(vars(model), **attributes)
    return shallow


def default_transform(variable: Any) -> Any:
    """The transform that the variable's distribution brings, or None."""
    transforms = optional("pymc.distributions.transforms")
    return transforms._default_transform(variable.owner.op, variable)


def bambi_parameters(model: Any) -> dict[str, Any]:
    """The parts of a Bambi model's likelihood, by name. Bambi for PyMC 5 says `components`."""
    return model.parameters if hasattr(model, "parameters") else model.components


def restart(step: Any, state: Any, centre: Any, random: Any, tune: int, draws: int) -> None:
    """Put a step method back in the `sampling_state` that it was made with, as `pm.sample` does.

    `centre` is the mean of the chains' starts if the step is the NUTS of `pm.init_nuts`, which
    adapts its mass matrix from there, and else None.
    """
    if centre is not None:
        step.potential._initial_mean = state.potential._initial_mean = centre
    step.sampling_state = state
    if hasattr(step, "setup_chain"):
        step.setup_chain(random, tune, draws)
    else:
        step.set_rng(random)
    step.tune = bool(tune)
    if hasattr(step, "reset_tuning"):
        step.reset_tuning()
