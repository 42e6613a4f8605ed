"""The probability integral transform, which is uniform for calibrated predictions."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int
from scipy import stats

from sbival.core import inputs
from sbival.core.types import Seed
from sbival.predictive import arrays
from sbival.predictive.alignment import by_label
from sbival.predictive.distributions import cdf_sides
from sbival.predictive.scores import Scalar, Targets
from sbival.stats.blocks import on_host
from sbival.stats.nulls import ecdf
from sbival.stats.row_sums import map_rows, namespace
from sbival.stats.row_terms import below_and_tied

NUM_RANKS = 100  # PIT values are binned into ranks, so that the exact test of ranks applies.
_ROUNDING_ERROR = 1e-4  # A CDF in float32 may stray this far outside 0 to 1.
_COHERENCE_LEVEL = 0.01
"""The level of each test in `_rows_cohere`. A false alarm there only costs some power."""


def _uniform_noise(key: Seed, position: Any, width: Any) -> Any:
    """Return a uniform random number for each row.

    The numbers are assigned to the rows sorted by `position` and `width`. Shuffling the rows then
    only shuffles the PIT values, and changes no test or histogram.
    """
    numbers: Any
    if inputs.is_traced(key):
        numbers = jax.random.uniform(key, position.shape)  # type: ignore[arg-type]
    else:
        numbers = np.random.default_rng(inputs.seed_words(key)).random(position.shape)
    xp = namespace(position, width)
    order = xp.argsort(xp.lexsort((width, position)))
    return namespace(numbers, order).asarray(numbers)[order]


@by_label
def pit_values(
    prediction: Any, y_true: Targets, *, discrete: bool = False, key: Seed = 0
) -> Float[Array, "N ..."]:
    """Compute the probability integral transform (PIT): the predictive CDF at each target.

    The values are uniform if the predictions are calibrated. For samples, and wherever a
    distribution has a point mass, the CDF rises in a step. The value is then drawn at random within
    the target's step, which keeps it exactly uniform.

    Args:
        prediction: A NumPyro distribution, a function cdf(y), or samples [S, N, ...]. The
            distribution may be discrete, zero-inflated, a hurdle, transformed or a mixture.
        y_true: The observed targets, [N, ...].
        discrete: Whether a function given as `prediction` is the CDF of a distribution on the
            integers. A function that is flat just above every target is taken to be one anyway.
        key: An int or a JAX key, for the draws within steps.

    Returns:
        Values from 0 to 1, shaped like `y_true`.

    Raises:
        TypeError: If an array does not hold real numbers, or `key` is needed and is not an int or a
            key.
        ValueError: If an array is empty or not finite, the shapes do not match, or the CDF is
            outside 0 to 1.
        NotImplementedError: If the distribution is multivariate, masked or censored, its transform
            is not monotone, or it is continuous and has no `cdf`. Pass its samples then.

    Example:
        >>> print(sbival.predictive.pit_values(lambda y: y / 10, [1, 5, 9]))  # Uniform on 0 to 10.
        [0.1 0.5 0.9]
    """
    y = arrays.checked_array("y_true", y_true)
    owner = getattr(prediction, "__self__", None)
    if arrays.is_distribution(owner) and prediction.__name__ == "cdf":
        prediction = owner
    if arrays.is_distribution(prediction):
        arrays.check_distribution(prediction, y)
        lower, upper = (_checked_cdf(side, y) for side in cdf_sides(prediction, y))
    elif callable(prediction):
        lower = upper = _checked_cdf(prediction(y), y)
        if discrete or _is_flat_between_integers(prediction, y, upper):
            lower = _checked_cdf(prediction(y - 1.0), y)
    else:
        samples = arrays.samples_per_target(prediction, y)
        below, tied = map_rows(below_and_tied, (samples, y.reshape(-1))).T
        ranks = below + _uniform_noise(key, below, tied) * (tied + 1)
        return (ranks / (samples.shape[1] + 1)).reshape(y.shape)

    width = upper - lower
    if not inputs.is_traced(width) and not width.any():
        return upper.reshape(y.shape)
    return (upper - _uniform_noise(key, upper, width) * width).clip(0, 1).reshape(y.shape)


def _checked_cdf(values: Any, y: Any) -> Any:
    return _in_unit_interval("The CDF", arrays.per_target("The CDF", values, y))


def _is_flat_between_integers(cdf: Any, y: Any, at_targets: Any) -> bool:
    if inputs.is_traced((y, at_targets)) or (y % 1).any():
        return False
    return bool((_checked_cdf(cdf(y + 0.5), y) == at_targets).all())


def _in_unit_interval(name: str, values: Any) -> Any:
    inside = (values >= -_ROUNDING_ERROR) & (values <= 1 + _ROUNDING_ERROR)
    return arrays.require(name, values, inside, "lie from 0 to 1").clip(0, 1)


def pit_ranks(pit: Any) -> Int[np.ndarray, " N"]:
    """Convert PIT values to ranks from 0 to 99."""
    values = _in_unit_interval("pit", arrays.checked_array("pit", pit)).reshape(-1)
    return np.minimum(values * float(NUM_RANKS), NUM_RANKS - 1).astype(int)


def pit_uniformity_pvalue(pit: Float[ArrayLike, "N ..."]) -> Scalar:
    """Test that PIT values are uniform, with the exact ECDF test that `sbival.check` uses.

    If the values within a row go together, as for correlated outputs, they are not pooled. Each
    output is then tested alone, and so is one value from each row, with a Bonferroni correction.

    Args:
        pit: The result of `pit_values`, [N, ...]. Rows must be independent.

    Returns:
        The p-value. A small one means that the predictions are not calibrated.

    Raises:
        TypeError: If `pit` does not hold real numbers.
        ValueError: If `pit` is empty, or a value is NaN or outside 0 to 1.

    Example:
        >>> even = np.linspace(0.005, 0.995, 100)
        >>> print(sbival.predictive.pit_uniformity_pvalue(even) > 0.5)
        True
        >>> print(sbival.predictive.pit_uniformity_pvalue(even**3) < 0.001)
        True
    """
    values = _in_unit_interval("pit", arrays.checked_array("pit", pit))

    def p_value(values: np.ndarray) -> np.ndarray:
        if np.isnan(values).any():
            return np.array(np.nan)
        ranks = pit_ranks(values).reshape(len(np.atleast_1d(values)), -1)
        if not _rows_cohere(ranks):
            return _p_values(ranks.reshape(-1, 1))[0]
        rows, outputs = np.arange(len(ranks)), ranks.shape[1]
        one_per_row = _p_values(ranks[rows, rows % outputs, None])[0]
        return np.minimum(1.0, 2 * min(one_per_row, outputs * _p_values(ranks).min()))

    return on_host(p_value, (), values)


def _p_values(ranks: Int[np.ndarray, "N D"]) -> Float[np.ndarray, " D"]:
    return ecdf.ecdf_p_value(ecdf.rank_counts(ranks, NUM_RANKS))


def _rows_cohere(ranks: Int[np.ndarray, "N D"]) -> bool:
    """Whether rows differ in their ranks' mean or spread by more than independent values would."""
    rows, outputs = ranks.shape
    if min(rows, outputs) < 2:
        return False
    for feature in (ranks, abs(ranks - (NUM_RANKS - 1) / 2)):
        centred = feature - feature.mean(0)
        between, total = (centred.sum(1) ** 2).sum(), (centred**2).sum()
        if total and stats.chi2.sf((rows - 1) * between / total, rows - 1) < _COHERENCE_LEVEL:
            return True
    return False
