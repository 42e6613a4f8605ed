"""Every use of JAX's private names. Each is looked up when needed, and none is essential."""

import functools
import importlib
import threading
from collections.abc import Callable
from typing import Any

import jax

# This preset keeps a function that is called from several places as one, and so compiles it once.
_QUICK = {"xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"}
_PROBING = threading.Lock()


def _private(module: str, *names: str) -> Any:
    """This attribute of one of JAX's modules, or None if it has gone."""
    try:
        return functools.reduce(getattr, names, importlib.import_module(module))
    except (ImportError, AttributeError):
        return None


def backends_are_initialized() -> bool:
    """Whether JAX is known to have started, after which XLA's flags have no effect."""
    ask = _private("jax._src.xla_bridge", "backends_are_initialized")
    return ask is not None and ask()


def forget_traces() -> None:
    """Empty JAX's cache of traces, which has no limit. `jax.clear_caches` drops executables too."""
    clear = _private("jax._src.interpreters.partial_eval", "trace_to_jaxpr", "cache_clear")
    if clear is not None:
        clear()


def jitted_function(value: Any) -> Any:
    """The function that `jax.jit` was given, if this is known to be its result; or else None."""
    # `__wrapped__` would not do, since `functools.wraps` may have pointed it elsewhere.
    is_jitted = type(value) is type(jax.jit(abs))
    inner = getattr(value, "_fun", None) if is_jitted else None
    return inner if inner is getattr(value, "__wrapped__", None) else None


def compiled_quickly(traced: Any, threefry: Callable[..., Any]) -> Any:
    """An executable for the CPU that calls `threefry` for every hash of JAX's random generator."""
    from jax.extend.core import primitives
    from jax.interpreters import mlir

    rules: Any = ((primitives.threefry2x32_p, mlir.lower_fun(threefry)),)
    parameters = mlir.LoweringParameters(override_lowering_rules=rules)
    return traced.lower(_private_parameters=parameters).compile(compiler_options=_QUICK)


def can_compile_quickly() -> bool:
    """Whether this JAX has the options that `compiled_quickly` needs. They affect only speed."""
    with _PROBING:  # A second thread would read the cache's entry while the first writes it.
        return _probe()


@functools.cache
def _probe() -> bool:
    try:
        compiled_quickly(jax.jit(lambda: ()).trace(), lambda *words: words[2:])
    except (ImportError, AttributeError, TypeError, jax.errors.JaxRuntimeError):
        return False
    return True
