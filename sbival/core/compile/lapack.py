"""Keeping batched linear algebra on a CPU from hanging.

jaxlib splits a large batch of matrices among XLA's threads, and the thread that splits it waits for
the others. If all threads do so at once, as two Cholesky factorisations on two cores can, none is
left to work. Small batches are never split, so large ones are turned into loops over small ones.
"""

import math
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, JaxprEqn

from sbival.core.compile.jaxprs import with_changed

_FACTORISATIONS = {
    *("cholesky", "triangular_solve", "lu", "qr", "geqrf", "geqp3", "householder_product"),
    *("ormqr", "eig", "eigh", "svd", "schur", "hessenberg", "tridiagonal"),
}
_UNSPLIT_OPERATIONS = 200_000
"""jaxlib keeps a batch on one thread if it takes fewer floating-point operations than this."""
_OPERATIONS_PER_CUBE = 30
"""More than any of these routines takes, in units of the matrix's size cubed."""


def in_small_batches(closed: ClosedJaxpr) -> ClosedJaxpr:
    """The same results, with no large batch."""
    return with_changed(closed, _FACTORISATIONS, _as_loop)


def _as_loop(equation: JaxprEqn) -> JaxprEqn:
    operands: Any = [variable.aval for variable in equation.invars]
    batch, size = operands[0].shape[:-2], max(n for aval in operands for n in aval.shape[-2:])
    count = math.prod(batch)
    at_once = max(1, _UNSPLIT_OPERATIONS // (_OPERATIONS_PER_CUBE * max(1, size) ** 3))
    if count <= at_once:
        return equation

    def looped(*arrays: jax.Array) -> Any:
        results = jax.lax.map(
            lambda matrices: equation.primitive.bind(*matrices, **equation.params),
            [array.reshape(count, *array.shape[len(batch) :]) for array in arrays],
            batch_size=at_once,
        )
        return jax.tree.map(lambda result: result.reshape(batch + result.shape[1:]), results)

    shapes = (jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in operands)
    (call,) = jax.make_jaxpr(jax.jit(looped))(*shapes).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)
