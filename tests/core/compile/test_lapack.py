import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sbival.core.compile.programs import Program

TWO_THREADS = """
import concurrent.futures, jax, numpy as np
from sbival.core.compile.programs import Program
matrices = np.tile(2 * np.eye(60, dtype="f"), (100, 1, 1))
def roots(a):
    return jax.lax.map(lambda s: jax.numpy.linalg.cholesky(a * s).sum(), np.arange(1.0, 20))
program = Program(roots, matrices)
list(concurrent.futures.ThreadPoolExecutor(16).map(program, [matrices] * 80))
"""


def test_batched_factorisations_keep_their_results():
    def factorise(a):
        solved = jax.lax.cond(a[0, 0, 0, 0] > 0, lambda: jnp.linalg.solve(a, a**2), lambda: a)
        return jnp.linalg.cholesky(a), jnp.linalg.eigvalsh(a), solved, jnp.linalg.qr(a)[1]

    roots = np.random.default_rng(0).normal(size=(7, 5, 12, 12))
    a = roots @ roots.swapaxes(-1, -2) + 12 * np.eye(12)
    cholesky, values, solved, upper = Program(factorise, a.astype("f"))(a.astype("f"))
    np.testing.assert_allclose(cholesky, np.linalg.cholesky(a), atol=1e-4)
    np.testing.assert_allclose(values, np.linalg.eigvalsh(a), rtol=1e-4)
    np.testing.assert_allclose(solved, np.linalg.solve(a, a**2), atol=1e-3)
    np.testing.assert_allclose(abs(upper), abs(np.linalg.qr(a)[1]), atol=1e-3)


@pytest.mark.slow
@pytest.mark.both_jax
def test_factorisations_in_many_threads_do_not_wait_for_each_other_for_ever():
    assert subprocess.run([sys.executable, "-c", TWO_THREADS], timeout=120).returncode == 0
