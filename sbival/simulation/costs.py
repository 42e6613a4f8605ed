"""What the trace of one fit says of its cost."""

import itertools
import math
from collections.abc import Callable
from typing import Any

from jax.extend.core import Literal, jaxprs_in_params

_LOOPS = ("while", "scan")
_CALLS = ("jit", "closed_call")


def loop_depth(jaxpr: Any) -> int:
    """The most loops that lie one inside another."""
    depths = (
        (equation.primitive.name in _LOOPS) + loop_depth(inner)
        for equation in jaxpr.eqns
        for inner in jaxprs_in_params(equation.params)
    )
    return max(depths, default=0)


def has_uneven_cost(jaxpr: Any, shared: list[bool], inside_loop: bool = False) -> bool:
    """Whether an inner loop's length may differ by fit, so that vmap lanes wait for the slowest.

    `shared` marks the inputs that are equal in all fits. A trace under vmap would show the same,
    but takes over a second for NUTS.
    """
    is_shared = _shared_values(jaxpr, shared)
    for equation in jaxpr.eqns:
        name, given = equation.primitive.name, list(map(is_shared, equation.invars))
        if name == "while" and inside_loop and not _ends_alike(equation, given):
            return True
        for inner in jaxprs_in_params(equation.params):
            passed = _shared_inputs(equation, inner, given)
            if has_uneven_cost(inner, passed, inside_loop or name in _LOOPS):
                return True
    return False


def _shared_values(jaxpr: Any, shared: list[bool]) -> Callable[[Any], bool]:
    known = {*jaxpr.constvars, *itertools.compress(jaxpr.invars, shared)}

    def is_shared(value: Any) -> bool:
        return isinstance(value, Literal) or value in known

    for equation in jaxpr.eqns:
        if all(map(is_shared, equation.invars)):
            known.update(equation.outvars)
    return is_shared


def _shared_inputs(equation: Any, inner: Any, given: list[bool]) -> list[bool]:
    """Which inputs of `inner` are sure to be shared. A scan's carry is taken not to be."""
    if equation.primitive.name in _CALLS:
        return given
    if equation.primitive.name != "scan":
        return [False] * len(inner.invars)

    def count_whole(outside: list, inside: list) -> int:
        return sum(a.aval.ndim == b.aval.ndim for a, b in zip(outside, inside, strict=True))

    # The inputs are constants, the carry, and then the arrays that lose an axis.
    end = count_whole(equation.invars, inner.invars)
    carry = range(end - count_whole(equation.outvars, inner.outvars), end)
    return [flag and place not in carry for place, flag in enumerate(given)]


def _ends_alike(loop: Any, given: list[bool]) -> bool:
    """Whether all that a `while` tests is shared at its start, and still is after a step."""
    test, body = loop.params["cond_jaxpr"].jaxpr, loop.params["body_jaxpr"].jaxpr
    of_test, carry = loop.params["cond_nconsts"], len(given) - len(loop.outvars)
    read = [*test.outvars, *(value for equation in test.eqns for value in equation.invars)]
    tested = [any(value is each for each in read) for value in test.invars[of_test:]]
    after = map(_shared_values(body, given[of_test:carry] + tested), body.outvars)
    return (
        all(given[:of_test])
        and all(itertools.compress(given[carry:], tested))
        and all(itertools.compress(after, tested))
    )


def bytes_per_fit(jaxpr: Any) -> int:
    """A rough peak: the inputs, the outputs and a few of the largest values between them."""

    def size(variable: Any) -> int:
        value = variable.aval
        return math.prod(value.shape) * value.dtype.itemsize if hasattr(value, "dtype") else 0

    def largest(jaxpr: Any) -> int:
        own = (size(variable) for equation in jaxpr.eqns for variable in equation.outvars)
        inner = (largest(each) for eq in jaxpr.eqns for each in jaxprs_in_params(eq.params))
        return max([1, *own, *inner])

    return sum(map(size, [*jaxpr.invars, *jaxpr.outvars])) + 4 * largest(jaxpr)
