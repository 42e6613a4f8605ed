"""The CDF of a NumPyro distribution on both sides of a value: P(X < y) and P(X <= y).

NumPyro's own `cdf` gives only the second, is missing for most discrete distributions, and takes
every transformed one to be continuous. So compound distributions are taken apart here.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sbival.core.inputs import is_traced
from sbival.stats.row_sums import namespace

Sides = Float[Array | np.ndarray, "2 ..."]
_RELATIVE_ERROR = 2 * float(np.finfo(np.float32).eps)
"""How far float32 arithmetic can move a value off the point mass that it came from."""
_NEGLIGIBLE_MASS = 1e-6  # So little mass below 0 does not disturb the PIT of a power.
_MOST_TERMS = 10**9
"""The most probabilities that are added up for a CDF, which takes about a minute."""


def cdf_sides(distribution: Any, y: Any) -> Sides:
    """Return P(X < y) and P(X <= y), stacked, or raise NotImplementedError with the reason."""
    if is_traced((distribution, y)):
        return _sides(distribution, y * 1.0, _RELATIVE_ERROR * abs(y))
    # In float32, the CDFs of large counts and of truncated tails lose most of their digits.
    with jax.core.eval_context(), jax.enable_x64(True), np.errstate(all="ignore"):
        y = np.asarray(y, float)
        return np.asarray(_sides(distribution, y, _RELATIVE_ERROR * abs(y)))


def _refusal(reason: str) -> NotImplementedError:
    return NotImplementedError(
        f"There is no exact PIT, since {reason}. Pass samples in place of the distribution, such "
        "as distribution.sample(key, (1000,))."
    )


def _is(thing: Any, *names: str) -> bool:
    """Whether `thing` is of one of these NumPyro classes. Names avoid importing NumPyro."""
    return any(base.__name__ in names for base in type(thing).__mro__)


def _is_pytree(law: Any) -> bool:
    """Whether JAX can flatten and rebuild `law`. A user's subclass might lose fields that way."""
    return type(law).__module__.startswith("numpyro.")


def _plain(value: Any) -> Any:
    return namespace(value).asarray(value)


def _sides(distribution: Any, y: Any, error: Any) -> Sides:
    """P(X < y) and P(X <= y), where a point mass within `error` of `y` counts as being at `y`."""
    # NumPyro caches what it derives, and the user's object must not be left with 64-bit values.
    law = copy.copy(distribution)
    if _is(law, "ExpandedDistribution", "Independent"):
        return _sides(law.base_dist, y, error)
    if _is(law, "MaskedDistribution"):
        raise _refusal("the distribution is masked")
    if law.event_shape:
        raise _refusal(f"the events of {type(law).__name__} have shape {law.event_shape}")
    if _is(law, "Delta"):
        return _point_mass(_plain(law.v), y, error)
    if _is(law, "MixtureSameFamily", "MixtureGeneral"):
        if _is(law, "MixtureSameFamily"):
            shape = (*y.shape, law.mixture_size)
            wide = (namespace(x).broadcast_to(x[..., None], shape) for x in (y, error))
            parts = _sides(law.component_distribution, *wide)
        else:
            components = [_sides(component, y, error) for component in law.component_distributions]
            parts = namespace(components).stack(components, -1)
        return (parts * _plain(copy.copy(law.mixing_distribution).probs)).sum(-1)
    if _is(law, "ZeroInflatedProbs", "HurdleProbs"):
        zero, rest = _point_mass(0, y, error), _sides(law.base_dist, y, error)
        if _is(law, "HurdleProbs"):
            below, through = _sides(law.base_dist, np.zeros(y.shape), np.zeros(y.shape))
            rest = (rest - (through - below) * zero) / (1 - (through - below))
        return _plain(law.gate) * zero + (1 - _plain(law.gate)) * rest
    if type(law).cdf.__qualname__ == "TransformedDistribution.cdf":
        return _transformed(law.base_dist, law.transforms, y, error)
    if _is_pytree(law) and not is_traced((law, y)):
        law = jax.tree.map(lambda parameter: np.asarray(parameter, float), law)
    if law.support.is_discrete:
        xp = namespace(y, error)
        y = xp.where(abs(y - y.round()) <= error, y.round(), y)
        return _integer_cdf(law, xp.stack([xp.ceil(y) - 1, xp.floor(y)]))
    try:
        return _within(law.support, y, lambda y: namespace(y, law).stack([_plain(law.cdf(y))] * 2))
    except (NotImplementedError, ImportError):
        raise _refusal(f"NumPyro has no cdf for {type(law).__name__}") from None


def _point_mass(place: Any, y: Any, error: Any) -> Sides:
    return namespace(place, y, error).stack([y - error > place, y + error >= place]) * 1.0


def _bounds(constraint: Any) -> tuple[Any, Any]:
    if _is(constraint, "_Boolean"):
        return 0, 1
    lower = getattr(constraint, "lower_bound", -np.inf)
    return _plain(lower), _plain(getattr(constraint, "upper_bound", np.inf))


def _within(constraint: Any, y: Any, cdf: Callable[[Any], Any]) -> Any:
    """Evaluate a CDF inside its bounds only, since many formulas are wrong outside them."""
    lower, upper = _bounds(constraint)
    inside = cdf(namespace(y, lower, upper).clip(y, lower, upper))
    xp = namespace(inside, y, lower, upper)
    return xp.where(y < lower, 0.0, xp.where(y > upper, 1.0, inside))


def _transformed(base: Any, transforms: Sequence[Any], y: Any, error: Any) -> Sides:
    """`_sides` of a transformed distribution, found by undoing its transforms from the last."""
    if not transforms:
        return _sides(base, y, error)
    *earlier, last = transforms
    if _is(last, "ComposeTransform"):
        return _transformed(base, [*earlier, *last.parts], y, error)
    if _is(last, "AbsTransform"):
        right, left = (_transformed(base, earlier, x, error) for x in (y, -y))
        return (right - left[::-1]).clip(0)
    try:
        decreasing = _plain(last.sign) < 0
    except NotImplementedError:
        raise _refusal(f"{type(last).__name__} is not known to be monotone") from None
    if _is(last, "PowerTransform"):
        negative = _transformed(base, earlier, np.zeros(y.shape), np.zeros(y.shape))[0]
        if not is_traced(negative) and negative.max() > _NEGLIGIBLE_MASS:
            raise _refusal("PowerTransform is applied to values that can be negative")

    def undone(y: Any) -> Sides:
        x, nearby = _plain(last.inv(y)), _plain(last.inv(y + error))
        xp = namespace(x, nearby, decreasing)
        moved = xp.nan_to_num(abs(nearby - x) + _RELATIVE_ERROR * abs(x), posinf=0)
        sides = _transformed(base, earlier, x, moved)
        return namespace(sides, decreasing).where(decreasing, 1 - sides[::-1], sides)

    return _within(last.codomain, y, undone)


def _integer_cdf(law: Any, k: Any) -> Any:
    """P(X <= k) for whole numbers k, from `cdf` if there is one, and else from `log_prob`."""

    def cdf(k: Any) -> Any:
        xp = namespace(k)
        finite = xp.where(xp.isinf(k), 0, k)
        try:
            values = law.cdf(finite)
        except NotImplementedError:
            values = _summed_cdf(law, finite)
        return namespace(k, values).where(xp.isinf(k), k > 0, values)

    return _within(law.support, k, cdf)


def _summed_cdf(law: Any, k: Any) -> Any:
    lower = _bounds(law.support)[0]
    if not is_traced((k, lower)) and (k.max() - np.min(lower)) * k[0].size > _MOST_TERMS:
        raise _refusal(f"NumPyro has no cdf for {type(law).__name__}, and it has too many values")
    add_up = _compiled_sum if _is_pytree(law) else _sum_probabilities
    # Adding 0 * k passes on a NaN, which stands for a bad target under `jit`.
    return _plain(add_up(law, k, lower)) + 0 * k


def _sum_probabilities(law: Any, k: Float[Array, "2 ..."], lower: Any) -> Float[Array, "2 ..."]:
    first, last = jnp.asarray(lower, int), jnp.nan_to_num(k).astype(int)

    def add(step: Int[Array, ""], total: Array) -> Array:
        value = first + step
        # Rows that are finished stay at their target, since beyond it may be outside the support.
        chance = jnp.exp(law.log_prob(jnp.minimum(value, last.max(0))))
        return total + jnp.where(value <= last, chance, 0).astype(total.dtype)

    return jax.lax.fori_loop(0, (last - first).max() + 1, add, jnp.zeros_like(k))


_compiled_sum = jax.jit(_sum_probabilities)
