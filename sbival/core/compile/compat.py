"""Every use of JAX's private names. Each is looked up when needed, and none is essential."""

import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax

# This preset keeps a function that is called from several places as one, and so compiles it once.
_QUICK: dict[str, Any] = {"xla_cpu_opt_preset": "CPU_OPT_PRESET_FAST_COMPILE"}
_OPTIONS: dict[str, dict[str, Any]] = {
    "least": {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True},
    "usual": {},
    # XLA uses vectors of 256 bits even where the processor has longer ones.
    "tuned": {"xla_cpu_prefer_vector_width": 512},
}
_COUNTS = "numpyro.distributions.conjugate"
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


@contextlib.contextmanager
def numpyro_betaln(replacement: Callable[..., Any]) -> Iterator[list[bool]]:
    """Make NumPyro's counts call this for `betaln`. Yields a list that is empty unless they have.

    It cannot be replaced when the program is lowered, since its derivative has been traced by then.
    """
    module, calls, thread = sys.modules.get(_COUNTS), list[bool](), threading.get_ident()
    if module is None or (original := getattr(module, "betaln", None)) is None:
        yield calls
        return

    def betaln(a: Any, b: Any) -> Any:
        if threading.get_ident() != thread:
            return original(a, b)
        calls.append(True)
        return replacement(a, b)

    vars(module)["betaln"] = betaln
    try:
        yield calls
    finally:
        vars(module)["betaln"] = original


def compiled_quickly(traced: Any, replacements: Mapping[str, Callable], *efforts: str) -> Any:
    """An executable for the CPU that calls these functions for the primitives of their names."""
    from jax.extend.core import primitives
    from jax.interpreters import mlir

    replaced = {getattr(primitives, f"{name}_p"): own for name, own in replacements.items()}
    rules: Any = tuple((p, mlir.lower_fun(own, p.multiple_results)) for p, own in replaced.items())
    parameters = mlir.LoweringParameters(override_lowering_rules=rules)
    options = _QUICK | {key: own for effort in efforts for key, own in _OPTIONS[effort].items()}
    return traced.lower(_private_parameters=parameters).compile(compiler_options=options)


def can_compile_quickly() -> bool:
    """Whether this JAX has the options that `compiled_quickly` needs. They affect only speed."""
    with _PROBING:  # A second thread would read the cache's entry while the first writes it.
        return _probe()


@functools.cache
def _probe() -> bool:
    try:
        names = ("threefry2x32", "lgamma", "digamma")
        compiled_quickly(jax.jit(lambda: ()).trace(), dict.fromkeys(names, abs), *_OPTIONS)
    except (ImportError, AttributeError, TypeError, jax.errors.JaxRuntimeError):
        return False
    return True
