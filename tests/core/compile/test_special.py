"""The replaced functions against 50 digits from mpmath, from the least float to the greatest."""

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import numpyro.distributions as dist
import pytest
import scipy.special
from jax.scipy import special as jax_special
from numpyro.distributions import conjugate

from sbival.core.compile import special
from sbival.core.compile.programs import Program

pytestmark = pytest.mark.optimised


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with jax.enable_x64(request.param == "float64"), mpmath.workdps(50):
        yield np.dtype(request.param)


def spread_over(dtype, count, decades):
    """Half over so many decades either side of 1, and half where the series is shifted."""
    random = np.random.default_rng(0)
    values = [10 ** random.uniform(-decades, decades, count), random.uniform(0, 12, count)]
    return random.permutation(np.concatenate(values)).astype(dtype)


def exactly(function, *columns):
    rows = zip(*(map(mpmath.mpf, column.tolist()) for column in columns), strict=True)
    return np.array([float(function(*row)) for row in rows])


def assert_within(roundings, found, expected, scale):
    errors = np.abs(np.asarray(found, float) - expected) / scale / np.finfo(found.dtype).eps
    assert errors.max() < roundings, (errors.argmax(), errors.max())


def test_lgamma_and_digamma_of_any_real_number(dtype):
    x = spread_over(dtype, 400, np.log10(np.finfo(dtype).max) - 3)
    x = np.concatenate([x, -x[x != np.round(x)], np.arange(1, 13, dtype=dtype)])
    value = exactly(lambda x: mpmath.loggamma(x).real, x)
    assert_within(24, jax.jit(special.lgamma)(x), value, np.maximum(1, np.abs(value)))
    # Below 0 it is a difference of two terms, and the first is about log(-x).
    slope, size = exactly(mpmath.digamma, x), 1 + np.log1p(np.abs(x.astype(float)))
    assert_within(8, jax.jit(special.digamma)(x), slope, np.maximum(size, np.abs(slope)))


def test_poles_and_limits(dtype):
    x = np.array([0, -0.0, -1, -7, -1e30, np.inf, -np.inf, np.nan], dtype)
    np.testing.assert_array_equal(special.lgamma(jnp.array(x)), jax.lax.lgamma(x))
    np.testing.assert_array_equal(special.digamma(jnp.array(x)), scipy.special.digamma(x))


def test_only_a_tuned_program_has_them():
    x = np.linspace(0.1, 30, 200, dtype=np.float32)
    for name in ("lgamma", "digamma"):
        function = getattr(jax.lax, name)
        plain, tuned = (Program(function, x, effort=choice)(x) for choice in ("usual", "tuned"))
        np.testing.assert_array_equal(plain, function(x))
        np.testing.assert_allclose(tuned, plain, rtol=1e-5, atol=1e-5)
        assert (tuned != plain).any()


def test_half_floats_keep_their_type():
    assert special.lgamma(jnp.bfloat16(5)) == jnp.bfloat16(np.log(24))
    assert special.betaln(jnp.float16(1), 4).dtype == jnp.float16


def test_betaln_and_its_slopes_keep_their_digits_however_unlike_the_arguments(dtype):
    a, b = spread_over(dtype, 500, np.log10(np.finfo(dtype).max) / 2 - 1).reshape(2, -1)
    with mpmath.workdps(350):
        value = exactly(lambda a, b: mpmath.log(mpmath.beta(a, b)), a, b)
        slope = exactly(lambda a, b: mpmath.digamma(a) - mpmath.digamma(a + b), a, b)
    assert_within(48, jax.jit(special.betaln)(a, b), value, np.maximum(1, np.abs(value)))
    # A sampler moves the logarithm of such an argument, so its slope counts in units of 1 / a.
    scale = np.maximum(np.abs(slope), 1 / a.astype(float))
    assert_within(16, jax.jit(jax.vmap(jax.grad(special.betaln)))(a, b), slope, scale)
    assert_within(16, jax.jit(jax.vmap(jax.grad(special.betaln, 1)))(b, a), slope, scale)


def test_betaln_of_impossible_counts_is_that_of_jax():
    a, b = np.full(5, 2.5, np.float32), np.array([0, -1, -998, np.inf, np.nan], np.float32)
    ours, theirs = (
        jax.vmap(jax.value_and_grad(f))(a, b) for f in (special.betaln, jax_special.betaln)
    )
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_array_equal(ours[1][:-1], theirs[1][:-1])


def test_a_tuned_program_has_numpyros_density_and_the_digest_of_the_plain_one():
    counts = np.array([0, 1, 7, 40, 300])

    def density(log_size):
        size = jnp.exp(log_size * jnp.ones(2) @ jnp.full(2, 0.5))
        parts = dist.NegativeBinomial2(9.0, size), dist.BetaBinomial(size, 2.0, 300)
        return sum(part.log_prob(counts).sum() for part in (*parts, dist.Poisson(size)))

    function, start = jax.value_and_grad(density), np.float32(1.3)
    # An old checkpoint sets this precision, and its digests are compared outside that context.
    with jax.default_matmul_precision("default"):
        plain, tuned = (Program(function, start, effort=choice) for choice in ("usual", "tuned"))
    np.testing.assert_allclose(tuned(start), plain(start), rtol=2e-6)
    assert tuned.digest == plain.digest
    assert str(tuned.jaxpr) != str(plain.jaxpr)
    assert conjugate.betaln is jax_special.betaln
