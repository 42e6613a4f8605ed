"""Every use of JAX's private names, so that a new release has one file to break."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax._src.interpreters import partial_eval
from jax._src.xla_bridge import backends_are_initialized
from jax.extend.core import primitives
from jax.interpreters import mlir

__all__ = ["backends_are_initialized", "can_compile_quickly", "compiled_quickly", "forget_traces"]

# This preset keeps a function that is called from several places as one, and so compiles it once.
_QUICK = {"xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"}
_PROBING = threading.Lock()


def forget_traces() -> None:
    """Empty JAX's cache of traces, which has no limit. `jax.clear_caches` drops executables too."""
    cache = getattr(partial_eval, "trace_to_jaxpr", None)
    getattr(cache, "cache_clear", lambda: None)()


def compiled_quickly(traced: Any, threefry: Callable[..., Any]) -> Any:
    """An executable for the CPU that calls `threefry` for every hash of JAX's random generator."""
    rules: Any = ((primitives.threefry2x32_p, mlir.lower_fun(threefry)),)
    parameters = mlir.LoweringParameters(override_lowering_rules=rules)
    return traced.lower(_private_parameters=parameters).compile(compiler_options=_QUICK)


def can_compile_quickly() -> bool:
    """Whether this JAX has the options for that. Without them, programs are only slower."""
    with _PROBING:  # A second thread would read the cache's entry while the first writes it.
        return _probe()


@functools.cache
def _probe() -> bool:
    try:
        compiled_quickly(jax.jit(lambda: ()).trace(), lambda *words: words[2:])
    except (AttributeError, TypeError, jax.errors.JaxRuntimeError):
        return False
    return True
