"""The process-wide JAX settings that make fits fast. Nothing here runs on import."""

import os

import jax
import platformdirs

from sbival.core.compile.compat import backends_are_initialized
from sbival.core.inputs import warn
from sbival.core.types import Path

_CACHE_BYTES = 10**9
_LOOP_OPTION = "xla_cpu_small_while_loop_byte_threshold"
_EXTRA_OPTIONS = "--xla_backend_extra_options="


def tune_jax(*, cache: Path | bool = False) -> None:
    """Set JAX up for many small fits. Call it first in a script, before any array is made.

    Before JAX 0.12.1, loops on a CPU are about ten times slower unless an XLA flag is set before
    the back end starts. This sets it where it is needed, for this process and its children, and
    warns if it comes too late. It also stops JAX from reserving most of a GPU's memory, which
    torch networks and worker processes need too.

    Args:
        cache: True keeps compiled programs, up to 1 GB, in the user's cache folder (or where JAX
            has been told to), which spares later processes the compilation. A path names another.

    Raises:
        TypeError: If `cache` is neither a bool nor a path.

    Example:
        >>> sbival.tune_jax()
    """
    share_accelerator()
    if cache:
        _keep_compilations(cache)
    if not has_slow_loops():
        return
    if backends_are_initialized():
        warn(
            "sbival.tune_jax() came after JAX had started, when its flag has no effect. Call it "
            "before making any JAX array or key; in a notebook, restart the kernel first."
        )
        return
    flags = os.environ.get("XLA_FLAGS", "")
    option = f"{_EXTRA_OPTIONS}{_LOOP_OPTION}=100000000"
    if _EXTRA_OPTIONS in flags:
        os.environ["XLA_FLAGS"] = flags.replace(_EXTRA_OPTIONS, option + ",")
    else:
        os.environ["XLA_FLAGS"] = f"{flags} {option}".strip()


def share_accelerator() -> None:
    """Make JAX take a GPU's memory as it needs it, unless the user has chosen otherwise.

    By default it reserves three quarters when it starts. After that, this reaches only children.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def _keep_compilations(cache: Path | bool) -> None:
    if not isinstance(cache, bool):
        jax.config.update("jax_compilation_cache_dir", os.fspath(cache))
    elif not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("sbival"))
        jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def has_slow_loops() -> bool:
    """Whether this JAX needs the XLA flag for fast loops, and the flag is not set."""
    return jax.__version_info__ < (0, 12, 1) and _LOOP_OPTION not in os.environ.get("XLA_FLAGS", "")
