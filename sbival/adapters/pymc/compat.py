"""Every use of PyMC's private names and side effects, so that a release has one file to break."""

import os
from typing import Any

import jax

from sbival.core.environment import optional


def jax_graphs() -> Any:
    """`pymc.sampling.jax`. Its import turns on JAX's 64-bit mode and asks for 100 CPU devices.

    Both are undone here, as they would change every other run in the process.
    """
    flags, x64 = os.environ.get("XLA_FLAGS"), jax.enable_x64.get_global()
    try:
        return optional("pymc.sampling.jax")
    finally:
        jax.config.update("jax_enable_x64", x64)
        os.environ.pop("XLA_FLAGS", None)
        os.environ.update({} if flags is None else {"XLA_FLAGS": flags})


def own_copy(model: Any) -> Any:
    """A copy with its own data and random generators. PyMC's own refuses a model with `initval`."""
    bare = object.__new__(type(model))
    vars(bare).update(vars(model), rvs_to_initial_values=dict.fromkeys(model.rvs_to_initial_values))
    copy = optional("pymc.model.fgraph").clone_model(bare)
    for variable, start in model.rvs_to_initial_values.items():
        if start is not None:
            copy.set_initval(copy[variable.name], start.eval() if hasattr(start, "eval") else start)
    return copy


def default_transform(variable: Any) -> Any:
    """The transform that the variable's distribution brings, or None."""
    transforms = optional("pymc.distributions.transforms")
    return transforms._default_transform(variable.owner.op, variable)


def restart(step: Any, random: Any, tune: int, draws: int) -> None:
    """Make a step method forget its last chain, as `pm.sample` does."""
    if hasattr(step, "setup_chain"):
        step.setup_chain(random, tune, draws)
    else:
        step.set_rng(random)
    for method in [step, *getattr(step, "methods", ())]:
        method.tune, method.iter_count = bool(tune), 0
    step.reset_tuning()
