"""lgamma, digamma and betaln in plain arithmetic, which a CPU applies to several numbers at once.

JAX's own take most of the time of a fit to counts. They compute each of many branches for every
argument. These use Stirling's series alone, and have the same values to rounding.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float

Values = Float[Array, "*shape"]

_BERNOULLI = tuple(
    map(Fraction, ["1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6", "-3617/510"])
)
"""B2, B4 and so on, which give the asymptotic series of lgamma and digamma."""
_SHIFT = {4: 4, 8: 8}
"""By the bytes of a float: so many terms of those series are exact from that argument on."""
_SINE_TERMS = {4: 7, 8: 11}
_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _polynomial(x: Values, coefficients: Sequence[float | Fraction]) -> Values:
    """The first coefficient is the constant."""
    total = jnp.full_like(x, float(coefficients[-1]))
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + float(coefficient)
    return total


def _sin_pi(x: Values) -> Values:
    """sin(pi x), for x within 1/2 of 0."""
    powers = range(1, 2 * _SINE_TERMS[x.dtype.itemsize], 2)
    return x * _polynomial(x * x, [(-1) ** (n // 2) * np.pi**n / math.factorial(n) for n in powers])


def _from_whole(x: Values) -> Values:
    return x - lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


class _Shifted(NamedTuple):
    """z = x + steps, the ratio Gamma(z) / Gamma(x), and digamma(z) - digamma(x)."""

    z: Values
    steps: Values
    ratio: Values
    slope: Values


def _shifted(x: Values, is_small: Any = None) -> _Shifted:
    """Move x >= 0 into the range of the series, where it is not there already."""
    shift = _SHIFT[x.dtype.itemsize]
    is_small = x < shift if is_small is None else is_small
    # Large arguments are set aside first, so that a product that overflows cannot make a NaN.
    small = jnp.where(is_small, x, 1)
    # The factors x + k and x + shift - 1 - k are taken in pairs, which differ by a constant.
    pair = small * (small + (shift - 1))
    product, slope = pair, jnp.ones_like(x)
    for k in range(1, shift // 2):
        factor = pair + k * (shift - 1 - k)
        product, slope = product * factor, slope * factor + product
    steps = is_small.astype(x.dtype) * shift
    slope = jnp.where(is_small, slope * (2 * small + (shift - 1)) / product, 0)
    return _Shifted(x + steps, steps, jnp.where(is_small, product, 1), slope)


def _stirling_rest(z: Values) -> Values:
    """lgamma(z) - ((z - 1/2) log(z) - z + log(2 pi) / 2)."""
    inverse, numbers = 1 / z, enumerate(_BERNOULLI[: _SHIFT[z.dtype.itemsize]], 1)
    return inverse * _polynomial(inverse**2, [b / (2 * k * (2 * k - 1)) for k, b in numbers])


def _digamma_rest(z: Values) -> Values:
    """log(z) - digamma(z)."""
    inverse, numbers = 1 / z, enumerate(_BERNOULLI[: _SHIFT[z.dtype.itemsize]], 1)
    return inverse * (0.5 + inverse * _polynomial(inverse**2, [b / (2 * k) for k, b in numbers]))


def _in_single_precision_at_least(function: Callable[[Values], Values]) -> Callable:
    @functools.wraps(function)
    def widened(x: Values) -> Values:
        return function(x if x.dtype.itemsize in _SHIFT else x.astype("float32")).astype(x.dtype)

    return widened


def _below_zero(x: Values, reflect: Callable[[], Values], value: Values) -> Values:
    """Densities seldom have a negative argument, so the reflection is left out unless one is."""
    return lax.cond((x < 0).any(), lambda: jnp.where(x < 0, reflect(), value), lambda: value)


@_in_single_precision_at_least
def lgamma(x: Values) -> Values:
    z, _, ratio, _ = _shifted(abs(x))
    stirling = (z - 0.5) * (jnp.log(z) - 1) + (_stirling_rest(z) + (_LOG_ROOT_TWO_PI - 0.5))
    value = jnp.where(jnp.isinf(x), np.inf, stirling - jnp.log(ratio))

    def reflect() -> Values:
        """Gamma(x) Gamma(-x) = -pi / (x sin(pi x))."""
        sine = abs(_sin_pi(_from_whole(x)))
        return jnp.where(sine > 0, -value - jnp.log(-x) - jnp.log(sine / np.pi), np.inf)

    return _below_zero(x, reflect, value)


@_in_single_precision_at_least
def digamma(x: Values) -> Values:
    z, _, _, slope = _shifted(abs(x))
    value = jnp.log(z) - _digamma_rest(z) - slope

    def reflect() -> Values:
        """digamma(x) = digamma(-x) - 1 / x - pi cot(pi x)."""
        offset = _from_whole(x)
        cotangent = _sin_pi(0.5 - abs(offset)) / _sin_pi(offset)
        return jnp.where(offset == 0, np.nan, value - 1 / x - np.pi * cotangent)

    # At -0 the limit from below holds, which has the other sign.
    return _below_zero(x, reflect, jnp.where(jnp.signbit(x), -value, value))


def _betaln_and_slopes(a: Values, b: Values) -> tuple[Values, Values, Values]:
    """For positive arguments. Terms that would cancel if one is large are joined in a logarithm."""
    low, high = jnp.minimum(a, b), jnp.maximum(a, b)
    first, second = _shifted(low), _shifted(high)
    total = _shifted(low + high, second.steps > 0)
    is_small, log_total = first.steps > 0, jnp.log(total.z)
    log_first = jnp.log(jnp.where(is_small, first.z, first.z / total.z))
    log_second = -jnp.log1p(low / second.z)
    value = (
        (first.z - 0.5) * log_first
        + (second.z - 0.5) * log_second
        - jnp.where(is_small, low, 0.5) * log_total
        + (_LOG_ROOT_TWO_PI - first.steps)
        + (_stirling_rest(first.z) + _stirling_rest(second.z) - _stirling_rest(total.z))
        + jnp.log(total.ratio / second.ratio / first.ratio)
    )
    rest = _digamma_rest(total.z)
    by_low = log_first - jnp.where(is_small, log_total, 0)
    by_low += (rest - _digamma_rest(first.z)) + (total.slope - first.slope)
    by_high = log_second + (rest - _digamma_rest(second.z)) + (total.slope - second.slope)
    return value, jnp.where(a <= b, by_low, by_high), jnp.where(a <= b, by_high, by_low)


def _betaln_everywhere(a: Values, b: Values) -> list[Values]:
    """The limits are those of JAX's own, which has no slope there before version 0.12."""
    is_outside, is_infinite = (a <= 0) | (b <= 0), jnp.isinf(a + b)
    value, *slopes = _betaln_and_slopes(a, b)
    far, no_slope = (-np.inf, 0.0) if jax.__version_info__ >= (0, 12) else (np.nan, np.nan)
    value = jnp.where(is_outside, np.inf, jnp.where(is_infinite, far, value))
    return [value, *(jnp.where(is_outside | is_infinite, no_slope, slope) for slope in slopes)]


@jax.custom_jvp
def _betaln(a: Values, b: Values) -> Values:
    return _betaln_everywhere(a, b)[0]


@functools.partial(_betaln.defjvp, symbolic_zeros=True)
def _betaln_tangent(primals: tuple, tangents: tuple) -> tuple[Values, Values]:
    value, *slopes = _betaln_everywhere(*primals)
    pairs = zip(slopes, tangents, strict=True)
    first, *others = (slope * own for slope, own in pairs if not isinstance(own, SymbolicZero))
    return value, sum(others, first)


def betaln(a: Any, b: Any) -> Values:
    """For distributions of counts, so it is infinite wherever an argument is not positive.

    They give it such an argument only for a count outside their support.
    """
    dtype = jnp.result_type(a, b, float)
    wide = dtype if dtype.itemsize in _SHIFT else np.float32
    return _betaln(*jnp.broadcast_arrays(jnp.asarray(a, wide), jnp.asarray(b, wide))).astype(dtype)
