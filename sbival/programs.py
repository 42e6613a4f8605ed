"""Compiling users' functions once.

`jax.jit` remembers a function by identity, so it would go on using the old value of a global that
a notebook has since changed, and the verdict would be about code that no longer exists. Users'
functions are therefore traced afresh in every run, and the executable is looked up by the text of
the traced program.
"""

import collections
import functools
import hashlib
import threading
from collections.abc import Callable
from typing import Any

import jax

from sbival.types import PyTree

TRACING = threading.RLock()
"""Held while tracing, because NumPyro's handler stack is shared by all threads."""

_KEPT = 32
_executables: collections.OrderedDict[tuple, Any] = collections.OrderedDict()


class Program:
    """A function traced for the shapes of `args`, and compiled when first called."""

    def __init__(self, function: Callable[..., Any], *args: PyTree) -> None:
        self.function = jax.jit(lambda *given: function(*given), keep_unused=True)
        with TRACING:
            self._traced = self.function.trace(*args)
        self.jaxpr = self._traced.jaxpr.jaxpr
        self.shapes: PyTree = self._traced.out_info
        self._context = (jax.tree.structure((args, self.shapes)), str(default_device()))
        self._executable: Any = None
        self._compiling = threading.Lock()

    @functools.cached_property
    def _lowered(self) -> Any:
        return self._traced.lower()

    @functools.cached_property
    def digest(self) -> str | None:
        """A hash of the program, unless it calls back into Python, which its text does not show."""
        text = self._lowered.as_text()
        return None if "callback" in text else hashlib.sha256(text.encode()).hexdigest()

    def compile(self) -> None:
        """Compile now, unless an equal program has been compiled before."""
        with self._compiling:
            if self._executable is None:
                key = (self.digest, self._context)
                self._executable = _executables.pop(key, None) or self._lowered.compile()
                if self.digest is not None:
                    _executables[key] = self._executable
                if len(_executables) > _KEPT:
                    _executables.popitem(last=False)

    def __call__(self, *args: PyTree) -> PyTree:
        """The result, as NumPy arrays."""
        if self._executable is None:
            self.compile()
        return jax.device_get(self._executable(*args))


def default_device() -> Any:
    """The device that JAX computes on unless told otherwise."""
    chosen = getattr(jax.config, "jax_default_device", None)
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen
