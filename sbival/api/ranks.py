"""Public building blocks: ranks, their histogram, and the chi-square test."""

import dataclasses
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real, Shaped

from sbival.core import inputs
from sbival.core.formatting import listed
from sbival.core.types import Seed
from sbival.stats.blocks import map_blocks, on_host
from sbival.stats.nulls import chi_square
from sbival.stats.ranks import break_ties, count_below_and_tied, count_in_bins


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Ranks:
    """SBC ranks with their number of draws. Read the fields as attributes or as keys.

    Attributes:
        values: Ranks from 0 to `num_draws`, [N, D]. `np.asarray(ranks)` gives them too.
        num_draws: S, the number of draws that each truth was ranked among.

    Example:
        >>> np.asarray(sbival.Ranks(np.array([0, 3, 9]), num_draws=9))
        array([0, 3, 9])
    """

    values: Real[Array, "N *D"]
    num_draws: int = dataclasses.field(metadata={"static": True})

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __getitem__(self, field: str) -> Any:
        if not isinstance(field, str):
            raise TypeError("Ranks has the keys 'values' and 'num_draws'. Index ranks.values.")
        return vars(self)[field]


class RankHistogram(TypedDict):
    """Bin i holds the ranks from `bin_edges[i]` up to, not including, `bin_edges[i + 1]`."""

    counts: Int[Array, "D B"]
    bin_edges: Int[np.ndarray, " B+1"]
    expected: Float[np.ndarray, " B"]


class UniformityTest(TypedDict):
    """Chi-square tests of D columns of ranks."""

    p_values: Float[Array, " D"]
    chi2: Float[Array, " D"]
    dof: int
    n_bins: int
    min_p_value: Float[Array, ""]
    bonferroni_min_p_value: Float[Array, ""]


def simulation_based_calibration_ranks(
    draws: Shaped[ArrayLike, "N S *D"], truth: Shaped[ArrayLike, "N *D"], *, key: Seed | None = None
) -> Ranks:
    """Rank each true value among its posterior draws.

    A rank is the number of draws below the truth, plus a share of those equal to it. NumPy input
    goes through in blocks. Floats are compared in the coarser of the two dtypes.

    Args:
        draws: [N, S, D], or [N, S] for one parameter: S draws for each of N simulations.
        truth: [N, D] or [N]: the parameters behind each simulation.
        key: Without one a tie counts a half, which is not uniform for discrete parameters. With a
            JAX key or an int, ties are broken at random and the ranks are integers.

    Returns:
        `Ranks`, whose `values` have the truth's shape.

    Raises:
        ValueError: If the shapes disagree, or on NaN. Under `jit`, which cannot raise, a NaN makes
            its rank NaN, or -1 with a key.

    Example:
        >>> sbival.simulation_based_calibration_ranks([[1.0, 2.0, 3.0]], [2.0]).values
        Array([1.5], dtype=float32)
    """
    all_draws = inputs.numeric_array("draws", draws)
    all_truth = inputs.numeric_array("truth", truth)
    inputs.match_draws_to_truth(all_draws.shape, all_truth.shape)
    below, tied = map_blocks(count_below_and_tied, all_draws, all_truth)
    refuse_unranked(below, "NaN in the draws or the truth")
    if key is not None:
        values = break_ties(inputs.as_key(key), below, tied)
    elif inputs.is_traced(below):
        values = jnp.where(below < 0, jnp.nan, below + tied / 2)
    else:
        values = jnp.asarray(below + tied / 2)
    return Ranks(values, all_draws.shape[1])


def refuse_unranked(below: Any, cause: str) -> None:
    """Raise for the simulations whose count is -1, which marks a NaN. Under `jit` it cannot."""
    if not inputs.is_traced(below) and (below < 0).any():
        rows = np.flatnonzero((below < 0).reshape(len(below), -1).any(1))
        raise ValueError(
            f"Simulations {listed(rows)} have {cause}, and cannot be ranked. Mend them or "
            "leave them out; sbival.check reports such simulations as failed and goes on."
        )


def sbc_rank_histogram(
    ranks: Ranks | Real[ArrayLike, "N *D"],
    *,
    n_bins: int | None = None,
    num_draws: int | None = None,
) -> RankHistogram:
    """Count ranks in bins of whole ranks, with edges floor(i (S + 1) / B).

    Rank k + 1/2 goes with k. Bins may differ in width, so compare with `expected`. A U shape means
    that the posterior is too narrow, a hump too wide, and a slope biased.

    Args:
        ranks: `Ranks`, or an array [N, D] or [N] together with `num_draws`.
        n_bins: B, the number of bins. By default it is the most that each expect five ranks.
        num_draws: S, which is never guessed from the values.

    Returns:
        A dict of `counts` [D, B], `bin_edges` [B + 1] and `expected` [B].

    Raises:
        ValueError: On a rank outside 0 to S. Under `jit` that parameter's counts are -1.

    Example:
        >>> sbival.sbc_rank_histogram([0, 1, 1, 3], n_bins=2, num_draws=3)["counts"].tolist()
        [[3, 1]]
    """
    values, num_draws = _checked_ranks(ranks, num_draws)
    if n_bins is not None and inputs.whole_number("n_bins", n_bins) > num_draws + 1:
        raise ValueError(
            f"n_bins is {n_bins}, but {num_draws} draws give only {num_draws + 1} possible ranks. "
            "Use that many bins or fewer."
        )
    edges = chi_square.bin_edges(len(values), num_draws + 1, n_bins)
    return RankHistogram(
        counts=count_in_bins(values, edges),
        bin_edges=edges,
        expected=chi_square.expected_counts(len(values), edges),
    )


def sbc_uniformity_pvalue(
    ranks: Ranks | Real[ArrayLike, "N *D"],
    *,
    n_bins: int | None = None,
    num_draws: int | None = None,
) -> UniformityTest:
    """Test each parameter's ranks for uniformity by chi-square, with Bonferroni over all.

    The statistic is the sum of (observed - expected)^2 / expected over the bins of
    `sbc_rank_histogram`. `sbival.check` has sharper tests.

    Args:
        ranks: `Ranks`, or an array [N, D] or [N] together with `num_draws`.
        n_bins: The number of bins. By default it is the most that each expect five ranks.
        num_draws: S, which is never guessed from the values.

    Returns:
        A dict of `p_values` [D], `chi2` [D], `dof`, `n_bins`, `min_p_value` and
        `bonferroni_min_p_value`. The last is the one to compare with a level.

    Raises:
        ValueError: On a rank outside 0 to S. Under `jit` that parameter's p-value is NaN.

    Example:
        >>> float(sbival.sbc_uniformity_pvalue(np.arange(100) % 10, num_draws=9)["min_p_value"])
        1.0
    """
    if n_bins is not None:
        inputs.whole_number("n_bins", n_bins, least=2)
    histogram = sbc_rank_histogram(ranks, n_bins=n_bins, num_draws=num_draws)
    counts, expected = histogram["counts"], histogram["expected"]
    if expected.min() < chi_square.LEAST_EXPECTED:
        inputs.warn(
            f"A bin expects only {expected.min():.2g} ranks, so the chi-square p-value is rough. "
            "Use fewer bins or more simulations."
        )
    chi2, p_values = on_host(
        lambda observed: chi_square.chi_square_test(observed, expected), (2, len(counts)), counts
    )
    return UniformityTest(
        p_values=p_values,
        chi2=chi2,
        dof=len(expected) - 1,
        n_bins=len(expected),
        min_p_value=p_values.min(),
        bonferroni_min_p_value=(len(p_values) * p_values.min()).clip(max=1),
    )


def _checked_ranks(ranks: Any, num_draws: int | None) -> tuple[Any, int]:
    if isinstance(ranks, Ranks):
        if num_draws not in (None, ranks.num_draws):
            raise ValueError(
                f"num_draws is {num_draws}, but these ranks came from {ranks.num_draws} draws. "
                "Leave num_draws out."
            )
        ranks, num_draws = ranks.values, ranks.num_draws
    if num_draws is None:
        raise ValueError(
            "A bare array of ranks needs num_draws=, the number of draws per fit: the largest "
            "possible rank cannot be told from the values."
        )
    num_draws = inputs.whole_number("num_draws", num_draws)
    values = inputs.numeric_array("ranks", ranks)
    if values.ndim == 0 or values.size == 0:
        raise ValueError(
            f"ranks has shape {values.shape}, but [N] or [N, D], not empty, is needed."
        )
    if not inputs.is_traced(values):
        values = np.asarray(values)
        wrong = ~((values >= 0) & (values <= num_draws) & (values * 2.0 % 1 == 0))
        if wrong.any():
            raise ValueError(
                f"Ranks are whole or half numbers from 0 to num_draws = {num_draws}, but these "
                f"hold {listed(np.unique(values[wrong]), 4)}. Check num_draws, and count "
                "ranks from 0."
            )
    return values.reshape(len(values), -1), num_draws
