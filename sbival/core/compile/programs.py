"""Compiling users' functions once, without ever using a stale program.

`jax.jit` remembers a function by identity, so it would go on using the old value of a global that
a notebook has since changed. Users' functions are therefore traced afresh in every run. The arrays
that they close over become arguments, and the executable is looked up by a fingerprint of the
rest. So new weights of the same shapes compile nothing.
"""

import functools
import gc
import itertools
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

from sbival.core.compile import compat, jaxprs, lapack, rewriting, special
from sbival.core.compile.closures import closed_over
from sbival.core.compile.contexts import JaxContext, full_precision
from sbival.core.compile.threefry import unrolled_threefry
from sbival.core.types import PyTree

TRACING = threading.RLock()
"""Held while tracing, because NumPyro's handler stack is shared by all threads."""

# JAX also remembers the traces of inner functions: those under jit, and the bodies of loops.
# A new value of this context makes it trace them again.
_trace_context = jax.make_user_context(default_value=None)
_trace_numbers = itertools.count(1)
_TRACES_KEPT = 64  # After this many traces JAX's cache is emptied, since none is reused.


@functools.lru_cache(maxsize=32)
def _slot_for(key: tuple) -> list[Any]:
    """A list that is empty at first, and then holds the executable for this key."""
    return []


Effort = Literal["least", "usual", "tuned"]
"""What is done on a CPU to make a program fast. The least suits one that runs once, and briefly.

A tuned one rounds otherwise, which suits samplers and densities. A simulator is never tuned, since
the last bit can decide which count it draws.
"""


class Digest(NamedTuple):
    """Two hashes. Programs are the same if `exact` is equal, and differ if `unordered` does."""

    exact: str
    unordered: str


class Program:
    """A function traced for the shapes of `args`, and compiled when first called."""

    def __init__(
        self, function: Callable[..., Any], *args: PyTree, effort: Effort = "usual"
    ) -> None:
        self._effort = effort = effort if default_device().platform == "cpu" else "usual"
        quicker: Any = (
            compat.numpyro_betaln(special.betaln) if effort == "tuned" else nullcontext([])
        )
        arrays = _converted_arrays(function)
        _forget_old_conversions(arrays)
        with TRACING, full_precision(), _trace_context(number := next(_trace_numbers)):
            if number % _TRACES_KEPT == 0:
                compat.forget_traces()
            with quicker as replaced:
                traced = jax.jit(lambda *values: function(*values)).trace(*args)
            self._closed = _in_present_precision(traced.jaxpr, arrays.values())
        self._as_written = (JaxContext.current(), function, args) if replaced else None
        self.jaxpr = traced.jaxpr.jaxpr
        self.shapes: PyTree = traced.out_info
        self._inputs = [
            jax.ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type)
            for aval in self._closed.in_avals
        ]
        # Copies, so that a later change in place cannot reach a run that is under way.
        self._constants = [
            jax.device_put(np.array(value)) for value in jaxprs.lifted_constants(self._closed)
        ]
        self._context = str(default_device()), repr(jax.config.values), effort
        self._executable: Any = None
        self._compiling = threading.Lock()

    def function(self, *args: PyTree) -> PyTree:
        """The function as it was traced, for use inside another trace."""
        results = jaxprs.evaluate(self._closed, iter(self._constants), jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(self.shapes), results)

    @functools.cached_property
    def _fingerprint(self) -> jaxprs.Fingerprint | None:
        return jaxprs.fingerprint(self._closed)

    @functools.cached_property
    def digest(self) -> Digest | None:
        """A hash of the program and all that it closes over; None if it calls back into Python.

        It is that of the function as the user wrote it, whether or not the program is tuned.
        """
        if self._as_written is not None:
            context, function, args = self._as_written
            with context.entered():
                return Program(function, *args).digest
        if self._fingerprint is None:
            return None
        constants = list(map(jaxprs.array_digest, self._constants))
        return Digest(
            jaxprs.text_digest([self._fingerprint.digest, *constants]),
            jaxprs.text_digest([self._fingerprint.unordered, *sorted(set(constants))]),
        )

    def compile(self) -> None:
        """Compile now, unless an equal program has been compiled before."""
        with self._compiling:
            if self._executable is None:
                key = (self._fingerprint, self._context)
                slot = [] if self._fingerprint is None else _slot_for(key)
                if not slot:
                    with full_precision():  # Lowering a solve or a factorisation traces products.
                        slot.append(self._compiled())
                self._executable = slot[0]

    def _compiled(self) -> Any:
        on_cpu = default_device().platform == "cpu"
        closed = lapack.in_small_batches(self._closed) if on_cpu else self._closed
        if self._effort == "tuned":
            closed = rewriting.with_plain_products(closed)

        def program(constants: list[Any], args: list[Any]) -> list[Any]:
            return jaxprs.evaluate(closed, iter(constants), args)

        traced = jax.jit(program, keep_unused=True).trace(self._constants, self._inputs)
        if not (on_cpu and compat.can_compile_quickly()):
            return traced.lower().compile()
        replacements: dict[str, Any] = {"threefry2x32": unrolled_threefry}
        if self._effort == "tuned":
            replacements |= {"lgamma": special.lgamma, "digamma": special.digamma}
        if self._effort == "tuned" and rewriting.gains(plain := traced.jaxpr):

            def rewritten(constants: list[Any], args: list[Any]) -> list[Any]:
                return rewriting.evaluate(plain, [*constants, *args])

            traced = jax.jit(rewritten, keep_unused=True).trace(self._constants, self._inputs)
        return compat.compiled_quickly(traced, replacements, self._effort)

    def __call__(self, *args: PyTree) -> PyTree:
        """The result, as NumPy arrays."""
        return jax.device_get(self.on_device(*args))

    def on_device(self, *args: PyTree) -> PyTree:
        """The result, which may still be computing."""
        if self._executable is None:
            self.compile()
        results = self._executable(self._constants, jax.tree.leaves(args))
        return jax.tree.unflatten(jax.tree.structure(self.shapes), results)


def _converted_arrays(function: Callable[..., Any]) -> dict[str, np.ndarray]:
    """The 64-bit NumPy arrays in the function's reach whose conversion JAX may remember.

    It does so through a weak reference, for as long as any trace holds the converted copy.
    """
    return {
        path: value
        for path, value in closed_over({"": function})
        if isinstance(value, np.ndarray) and value.itemsize >= 8 and weakref.getweakrefcount(value)
    }


def _as_jax_sees(value: np.ndarray) -> list[Any]:
    return jax.make_jaxpr(lambda: jax.lax.stop_gradient(value))().consts


def _in_present_precision(closed: ClosedJaxpr, arrays: Iterable[np.ndarray]) -> ClosedJaxpr:
    """Replace the copies that JAX remembers from a trace in the other of its two precisions."""
    fresh: dict[int, tuple[Any, np.ndarray]] = {}
    for value in arrays:
        dtype = jax.dtypes.canonicalize_dtype(value.dtype)
        fresh |= {id(x): (x, value.astype(dtype)) for x in _as_jax_sees(value) if x.dtype != dtype}
    consts = [fresh[id(x)][1] if id(x) in fresh else x for x in closed.consts]
    return ClosedJaxpr(closed.jaxpr, consts) if fresh else closed


def _forget_old_conversions(arrays: dict[str, np.ndarray]) -> None:
    """Make JAX see NumPy arrays that have changed in place."""

    def is_stale(value: np.ndarray) -> bool:
        if value.dtype == jax.dtypes.canonicalize_dtype(value.dtype):
            return False
        with np.errstate(over="ignore"):
            seen = _as_jax_sees(value)
            return any(not np.array_equal(x, value.astype(x.dtype), equal_nan=True) for x in seen)

    if stale := {path: x for path, x in arrays.items() if is_stale(x)}:
        jax.clear_caches()
        gc.collect()
    for path in (path for path, value in stale.items() if is_stale(value)):
        raise RuntimeError(
            f"The NumPy array ...{path[-40:]} has changed in place, but JAX still uses its old "
            "values. Replace it by a copy."
        )


def freshly_compiled(function: Callable[..., Any], effort: Effort = "usual") -> Callable[..., Any]:
    """Like `jax.jit`, for calls of one shape, but never with the values of an earlier trace."""
    program: Program | None = None

    def call(*args: PyTree) -> PyTree:
        nonlocal program
        program = program or Program(function, *args, effort=effort)
        return program(*args)

    return call


def default_device() -> Any:
    """The device that JAX computes on unless told otherwise."""
    chosen = getattr(jax.config, "jax_default_device", None)
    if chosen is None or isinstance(chosen, str):
        return jax.local_devices(backend=chosen)[0]
    return chosen
