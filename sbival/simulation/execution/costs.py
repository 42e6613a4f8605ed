"""Reading the cost of one fit off its trace."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from jax.extend.core import jaxprs_in_params

_LOOPS = ("while", "scan")


def _equations(jaxpr: Any, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """Every equation, nested ones too, with the number of loops around it."""
    for equation in jaxpr.eqns:
        yield equation, depth
        for inner in jaxprs_in_params(equation.params):
            yield from _equations(inner, depth + (equation.primitive.name in _LOOPS))


def loop_depth(jaxpr: Any) -> int:
    """The most loops that lie one inside another."""
    return max((depth for _, depth in _equations(jaxpr)), default=0)


def _inner_conditions(jaxpr: Any) -> list[Any]:
    loops = (eq for eq, depth in _equations(jaxpr) if depth and eq.primitive.name == "while")
    return [loop.params["cond_jaxpr"] for loop in loops]


def has_uneven_cost(jaxpr: Any, vmapped: Callable[[], Any]) -> bool:
    """Whether an inner loop's length differs by fit, so that vmap lanes wait for the slowest.

    The trace under vmap shows that, but takes over a second for NUTS. So `vmapped` is called only
    if each of those loops ends on a single comparison, as a counter does.
    """
    if not (conditions := _inner_conditions(jaxpr)):
        return False
    if any(len(condition.jaxpr.eqns) > 1 for condition in conditions):
        return True
    return any(condition.out_avals[0].ndim for condition in _inner_conditions(vmapped()))


def bytes_per_fit(jaxpr: Any) -> int:
    """A rough peak of memory: the inputs, the outputs and four of the largest value in between."""

    def size(variable: Any) -> int:
        value = variable.aval
        return math.prod(value.shape) * value.dtype.itemsize if hasattr(value, "dtype") else 0

    largest = max([1, *(size(each) for eq, _ in _equations(jaxpr) for each in eq.outvars)])
    return sum(map(size, [*jaxpr.invars, *jaxpr.outvars])) + 4 * largest
