"""Every use of JAX's private names, so that a new release has one file to break."""

from jax._src.interpreters import partial_eval
from jax._src.xla_bridge import backends_are_initialized

__all__ = ["backends_are_initialized", "forget_traces"]


def forget_traces() -> None:
    """Empty JAX's cache of traces, which has no limit. `jax.clear_caches` drops executables too."""
    cache = getattr(partial_eval, "trace_to_jaxpr", None)
    getattr(cache, "cache_clear", lambda: None)()
