import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from sbival.core.compile import jaxprs, rewriting
from sbival.core.compile.programs import Program

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(333, 3)).astype("f4"), RANDOM.uniform(1, 5, 333).astype("f4")
GROUP = RANDOM.integers(0, 3, 333)


def stepped(step):
    """A loop whose length is not known, as in a Markov chain."""
    return lambda b, y, count: lax.fori_loop(0, count, lambda _, b: step(b, y), b)


def descent(loss):
    return stepped(lambda b, y: b - 1e-3 * jax.grad(loss)(b, y))


def regression(b, y):
    scale = jnp.broadcast_to(jnp.exp(b[0]), y.shape)
    terms = (X @ b + b[GROUP] - jnp.log(y)) ** 2 / scale + lax.lgamma(scale) + lax.lgamma(y)
    return terms.sum()


def series(b, y):
    return lax.scan(lambda level, own: (b[0] * jnp.tanh(level) + own, level), 0.0, y)[1].sum() / 99


def halved(b):
    return lax.while_loop(lambda b: abs(b) > 0.1, lambda b: b / 2, b)


def noisy(b, y):
    key = jax.random.fold_in(jax.random.key(1), y[0].astype(int))
    return b + jax.vmap(jax.random.normal)(jnp.broadcast_to(key, (3,)))


FUNCTIONS = {
    "regression": descent(regression),
    "matrices": stepped(lambda b, y: b + 1e-3 * ((X * y[:, None]).T @ (X @ jnp.outer(b, b)))[1]),
    "scan inside": descent(series),
    "solve": descent(lambda b, y: jnp.linalg.solve(X.T @ X + jnp.diag(b**2), y[:3]).sum()),
    "checkpoint and custom rules": descent(jax.checkpoint(lambda b, y: jax.nn.relu(X @ b) @ y)),
    "branches": stepped(lambda b, y: lax.cond(b[0] > 0, lambda: b - y.mean(), lambda: b + 1)),
    "loop under vmap": stepped(lambda b, y: jax.vmap(halved)(b + y[:3])),
    "keys": stepped(noisy),
    "constant state": stepped(lambda b, y: jnp.full(3, jnp.ones(50).sum() + jnp.ones(0).sum())),
    "whole numbers": stepped(lambda b, y: b + (y > 2).sum() + jnp.full(40, y[0] > 0).sum()),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_results_are_those_of_plain_jax(name):
    start = np.array([0.3, -0.2, 0.1], "f4")
    program = Program(FUNCTIONS[name], start, Y, np.int32(0), effort="tuned")
    assert rewriting.gains(program._closed)
    for count in np.int32([0, 3]):
        expected = jax.jit(FUNCTIONS[name])(start, Y, count)
        np.testing.assert_allclose(program(start, Y, count), expected, rtol=2e-5, atol=2e-6)


def operations(function, name):
    """The shape of each such operation after the rewriting, with the number of loops around it."""
    args = np.zeros(3, "f4"), Y, 3
    plain = jax.make_jaxpr(function)(*args)
    rewritten = jax.make_jaxpr(lambda *args: rewriting.evaluate(plain, args))(*args)
    found = [
        (e, depth) for e, depth in jaxprs.equations(rewritten.jaxpr) if e.primitive.name == name
    ]
    return {(e.outvars[0].aval.shape, depth) for e, depth in found}, rewritten


def test_terms_of_the_data_leave_the_loop_and_a_broadcast_scalar_is_computed_once():
    assert operations(descent(regression), "lgamma")[0] == {((333,), 0), ((), 1)}
    assert operations(descent(regression), "transpose")[0] == {((3, 333), 0)}


def test_a_tuned_program_on_a_cpu_drops_the_request_for_digits_that_it_keeps_anyway():
    def function(b):
        return lax.scan(lambda b, _: (b + X.T @ jnp.tanh(X @ b) / 999, None), b, length=3)[0]

    start = np.ones(3, "f4")
    usual, tuned = (Program(function, start, effort=effort) for effort in ("usual", "tuned"))
    np.testing.assert_allclose(tuned(start), usual(start), rtol=1e-6)
    assert "highest" in usual._executable.as_text()
    assert "highest" not in tuned._executable.as_text()
    assert tuned.digest == usual.digest


def test_a_branch_keeps_the_work_that_changes_from_step_to_step():
    function = stepped(lambda b, y: lax.cond(b[0] > 0, lambda: jnp.sin(b), lambda: b))
    (loop,) = (e for e in operations(function, "sin")[1].eqns if e.primitive.name == "while")
    assert "sin" not in {e.primitive.name for e in loop.params["body_jaxpr"].eqns}
    assert "sin" in str(loop)


def test_printing_and_another_precision_are_left_alone():
    def printing(b, y):
        jax.debug.print("{}", y[0])
        return b

    def precise(b, y):
        with jax.enable_x64(True):
            return (b.astype("f8") + 1).astype("f4")

    for step in (printing, precise):
        assert not rewriting.gains(jax.make_jaxpr(stepped(step))(np.zeros(3, "f4"), Y, 3))
