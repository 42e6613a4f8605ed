"""Tracing a sampler's loops again, in a form that XLA runs faster on a CPU.

A gradient is evaluated thousands of times in a fit, and XLA leaves waste in it: terms of the data
alone are computed each time, and a scalar that was broadcast is treated row by row. Its sums and
its products with a tall matrix also take one number at a time. The results change only by rounding.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from sbival.core.compile.jaxprs import bind, equations, with_changed

_ELEMENTWISE = {
    *("abs", "add", "add_any", "and", "convert_element_type", "copy", "cos", "digamma", "div"),
    *("eq", "erf", "erfc", "exp", "expm1", "floor", "ge", "gt", "integer_pow", "is_finite", "le"),
    *("lgamma", "log", "log1p", "logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or"),
    *("pow", "rem", "round", "rsqrt", "select_n", "sign", "sin", "sqrt", "square", "sub", "tanh"),
    *("stop_gradient", "xor"),
}
_RESHAPING = {"broadcast_in_dim", "reshape", "squeeze", "transpose"}
_MOVABLE = _ELEMENTWISE | _RESHAPING | {"concatenate", "gather", "slice", "dot_general", "cholesky"}
_MOVABLE |= {"reduce_and", "reduce_or", "reduce_sum"}
"""These cannot fail or hang, so it does no harm to compute them for a loop that takes no step."""
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_LONGEST_PLAIN_SUM, _FOLDS = 32, 8


class _Value(NamedTuple):
    """An array, or a scalar that stands for an array of `shape` that is filled with it.

    `depth` counts the loops and branches around the place where it was computed.
    """

    array: Any
    depth: int
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: Any, depth: int = 0) -> "_Value":
        return cls(array, depth, np.shape(array))

    def whole(self) -> Any:
        is_whole = np.shape(self.array) == self.shape
        return self.array if is_whole else lax.broadcast(self.array, self.shape)


def with_plain_products(closed: ClosedJaxpr) -> ClosedJaxpr:
    """A CPU keeps every digit anyway, but takes a slower loop for a product that asks for them."""

    def plain(equation: JaxprEqn) -> JaxprEqn:
        asks = equation.params["precision"] == (lax.Precision.HIGHEST,) * 2
        return equation.replace(params=equation.params | {"precision": None}) if asks else equation

    return with_changed(closed, {"dot_general"}, plain)


def gains(closed: ClosedJaxpr) -> bool:
    """Whether it has a loop like a Markov chain's, and nothing that a new trace could change.

    That would be an effect, such as printing, or a part in another precision than the present one.
    """
    found = [equation for equation, _ in equations(closed.jaxpr)]
    dtypes = {getattr(own.aval, "dtype", None) for equation in found for own in equation.outvars}
    return (
        any(equation.primitive.name == "while" for equation in found)
        and not closed.effects
        and all(d == jax.dtypes.canonicalize_dtype(d) for d in dtypes if isinstance(d, np.dtype))
    )


def evaluate(closed: ClosedJaxpr, args: Sequence[Any]) -> list[Any]:
    """Apply the function inside the present trace."""
    return _in_new_scope(closed, list(map(_Value.of, args)), [])


def _in_new_scope(closed: ClosedJaxpr, args: list[_Value], outer: list[Any]) -> list[Any]:
    with core.take_current_trace() as trace:
        traces = [*outer, trace]
    return [value.whole() for value in _run(closed, args, traces)]


def _run(closed: ClosedJaxpr, args: list[_Value], traces: list[Any]) -> list[_Value]:
    """`traces` has the trace of each depth. An operation goes into the outermost that it can."""
    jaxpr = closed.jaxpr
    given = [*map(_Value.of, closed.consts), *args]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(atom: Any) -> _Value:
        is_literal = isinstance(atom, Literal)
        return _Value.of(np.asarray(atom.val, atom.aval.dtype)) if is_literal else values[atom]

    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, list(map(read, equation.invars))
        if name in _CALLS:
            results = _run(equation.params[_CALLS[name]], operands, traces)
        else:
            depth = _depth(equation, operands, len(traces) - 1)
            with core.set_current_trace(traces[depth]):
                arrays = _apply(equation, operands, traces[: depth + 1])
            shapes = [getattr(own.aval, "shape", ()) for own in equation.outvars]
            results = [_Value(x, depth, shape) for x, shape in zip(arrays, shapes, strict=True)]
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _has_only_scalars(equation: JaxprEqn, operands: list[_Value]) -> bool:
    dtypes = [getattr(own.aval, "dtype", None) for own in (*equation.invars, *equation.outvars)]
    are_numbers = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    return are_numbers and all(math.prod(np.shape(own.array)) == 1 for own in operands)


def _depth(equation: JaxprEqn, operands: list[_Value], here: int) -> int:
    name = equation.primitive.name
    if name == "broadcast_in_dim" and not _has_only_scalars(equation, operands):
        # Inside the loop, XLA would never store the copies.
        is_movable = math.prod(equation.params["shape"]) == math.prod(operands[0].shape)
    else:
        is_movable = name in _MOVABLE
    return max(own.depth for own in operands) if is_movable else here


def _apply(equation: JaxprEqn, operands: list[_Value], traces: list[Any]) -> list[Any]:
    name = equation.primitive.name
    if name in _ELEMENTWISE | _RESHAPING and _has_only_scalars(equation, operands):
        scalars = [lax.reshape(own.array, ()) for own in operands]
        return scalars if name in _RESHAPING else bind(equation, scalars)
    rule = _RULES.get(name)
    results = rule(equation, operands, traces) if rule else None
    return bind(equation, [own.whole() for own in operands]) if results is None else results


def _while(equation: JaxprEqn, operands: list[_Value], traces: list[Any]) -> list[Any] | None:
    params = equation.params
    if params["cond_jaxpr"].out_avals[0].shape:  # It is under vmap, with a condition for each lane.
        return None
    first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]

    def run(part: str, constants: list[_Value], state: list[Any]) -> list[Any]:
        changing = [_Value.of(array, len(traces)) for array in state]
        return _in_new_scope(params[part], constants + changing, traces)

    return lax.while_loop(
        lambda state: run("cond_jaxpr", operands[:first], state)[0],
        lambda state: run("body_jaxpr", operands[first:second], state),
        [own.whole() for own in operands[second:]],
    )


def _cond(equation: JaxprEqn, operands: list[_Value], traces: list[Any]) -> list[Any] | None:
    if equation.params.get("branches_platforms") is not None:
        return None
    # What changes in each step stays in its branch, or else every step would compute all branches.
    here = len(traces) - 1
    given = [own._replace(depth=own.depth + (own.depth == here)) for own in operands[1:]]
    branches = equation.params["branches"]
    calls = [lambda branch=branch: _in_new_scope(branch, given, traces) for branch in branches]
    return lax.switch(operands[0].whole(), calls)


def _scan(equation: JaxprEqn, operands: list[_Value], _: list[Any]) -> list[Any]:
    """Nothing moves out of a scan. A chain's scan has few steps, and the loops inside have many."""
    body = equation.params["jaxpr"]
    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in body.in_avals]
    traced = jax.make_jaxpr(lambda *args: evaluate(body, args))(*shapes)
    equation = equation.replace(params=equation.params | {"jaxpr": traced})
    return bind(equation, [own.whole() for own in operands])


def _sum(equation: JaxprEqn, operands: list[_Value], _: list[Any]) -> list[Any] | None:
    """A long vector is cut into slices, whose sum takes several numbers at once."""
    (value,), dtype = operands, equation.outvars[0].aval.dtype  # type: ignore[attr-defined]
    if len(value.shape) != 1 or not equation.params["axes"] or dtype not in ("float32", "float64"):
        return None
    if value.shape[0] and not np.shape(value.array):
        return [value.array * dtype.type(value.shape[0])]
    vector = value.whole()
    while len(vector) > _LONGEST_PLAIN_SUM:
        first, *others = jnp.split(jnp.pad(vector, (0, -len(vector) % _FOLDS)), _FOLDS)
        vector = sum(others, first)
    return bind(equation, [vector])


def _product(equation: JaxprEqn, operands: list[_Value], traces: list[Any]) -> list[Any] | None:
    """A tall matrix that stays the same, such as a design matrix, is stored by columns."""
    contracted, (batch, _) = equation.params["dimension_numbers"]
    for side, matrix in enumerate(operands):
        is_tall = len(matrix.shape) == 2 and matrix.shape[0] > matrix.shape[1] > 1
        if is_tall and matrix.depth < len(traces) - 1 and len(contracted[side]) == 1 and not batch:
            arrays, axes = [own.whole() for own in operands], list(contracted)
            with core.set_current_trace(traces[matrix.depth]):
                arrays[side] = lax.transpose(matrix.whole(), (1, 0))
            axes[side] = (1 - axes[side][0],)
            params = equation.params | {"dimension_numbers": (tuple(axes), ((), ()))}
            return bind(equation.replace(params=params), arrays)
    return None


_RULES = {
    "while": _while,
    "cond": _cond,
    "scan": _scan,
    "reduce_sum": _sum,
    "dot_general": _product,
}
