"""Public building block: TARP coverage (Lemos et al. 2023)."""

import functools
from typing import Any, TypedDict

import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, Real

from sbival.api.ranks import refuse_unranked
from sbival.core import inputs
from sbival.core.compile.programs import freshly_compiled
from sbival.core.types import Seed
from sbival.stats.blocks import map_blocks, on_host
from sbival.stats.nulls import ecdf
from sbival.stats.ranks import break_ties
from sbival.stats.row_sums import namespace
from sbival.stats.tarp import Metric, locate_truth, locate_truth_by_name, pooled_moments


class TarpCoverage(TypedDict):
    """The textbook curve, and the rank curve that the p-value and the band belong to.

    `coverage` is off by about 1 / S even for a right posterior. `rank_coverage` is not: it leaves
    the band, at `rank_alpha`, exactly when `p_value` is at most the level.
    """

    alpha: Float[Array, " A"]
    coverage: Float[Array, " A"]
    tarp_error: Float[Array, ""]
    p_value: Float[Array, ""]
    rank_alpha: Float[np.ndarray, " cuts"]
    rank_coverage: Float[Array, " cuts"]
    band_lower: Float[np.ndarray, " cuts"]
    band_upper: Float[np.ndarray, " cuts"]


def tarp_coverage(
    draws: Real[ArrayLike, "N S *D"],
    truth: Real[ArrayLike, "N *D"],
    reference_points: Real[ArrayLike, "N *D"],
    *,
    alphas: Float[ArrayLike, " A"] | None = None,
    metric: Metric = "euclidean",
    standardize: bool = False,
    level: float = 0.01,
    key: Seed = 0,
) -> TarpCoverage:
    """Test the joint posterior by the truth's distance from reference points.

    Coverage at alpha is the share of simulations whose true distance is at most the
    alpha-quantile of the draws' distances, and `tarp_error` is its largest gap from alpha. The
    p-value is the exact ECDF test's, on the rank of the true distance.

    Args:
        draws: [N, S, D], or [N, S] for one parameter: S draws for each of N simulations.
        truth: [N, D] or [N]: the parameters behind each simulation.
        reference_points: [N, D], or [D] for all simulations, in the parameters' units. They
            may depend on the data, never on the truth or the draws. Those that ignore the data
            cannot see a sampler that returns the prior.
        alphas: Credibility levels [A]; by default 101 from 0 to 1.
        metric: "euclidean", "manhattan", or a JAX function of two points [D].
        standardize: Scale each dimension, of the references too, by the sd of truths and draws.
        level: The chance that a right posterior's rank curve leaves the band.
        key: A JAX key or an int, which breaks ties between distances.

    Returns:
        A dict. `alpha` and `coverage` [A] are the textbook curve, and `tarp_error` is their largest
        gap. `p_value` belongs to the curve `rank_alpha`, `rank_coverage`, which leaves the band
        from `band_lower` to `band_upper` exactly when `p_value` is at most `level`.

    Raises:
        ValueError: On NaN or infinity. Under `jit`, which cannot raise, the results are NaN.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(500, 101, 2))
        >>> draws, truth, references = values[:, 2:], values[:, 1], values[:, 0]
        >>> bool(sbival.tarp_coverage(draws / 2, truth, references)["p_value"] < 1e-6)
        True
    """
    arrays = _checked_arrays(draws, truth, reference_points)
    if not callable(metric) and metric not in ("euclidean", "manhattan"):
        raise ValueError(f"metric is {metric!r}; use 'euclidean', 'manhattan' or a function.")
    level, alpha = inputs.fraction("level", level), _checked_alphas(alphas)
    total, num_draws = arrays[0].shape[:2]
    weights = 1 / _pooled_sd(*arrays[:2]) if standardize else None
    kernel: Any = functools.partial(
        locate_truth if callable(metric) else locate_truth_by_name, weights=weights, metric=metric
    )
    if callable(metric) and not inputs.is_traced(arrays):
        kernel = freshly_compiled(kernel)
    below, tied, between = map_blocks(kernel, *arrays)
    refuse_unranked(below, "NaN or infinity in the draws, the truth, the reference or a distance")

    cuts = ecdf.cut_points(num_draws + 1)
    ranks = break_ties(inputs.as_key(key), below, tied)
    curves = functools.partial(_curves, num_ranks=num_draws + 1)
    results = on_host(curves, (1 + len(cuts) + len(alpha),), ranks, below, between, alpha)
    coverage = results[1 + len(cuts) :]
    lower, upper = ecdf.simultaneous_band(total, num_draws + 1, level)
    return TarpCoverage(
        alpha=alpha,
        coverage=coverage,
        tarp_error=abs(coverage - alpha).max(),
        p_value=results[0],
        rank_alpha=cuts / (num_draws + 1),
        rank_coverage=results[1 : 1 + len(cuts)],
        band_lower=lower,
        band_upper=upper,
    )


def _curves(
    ranks: Int[np.ndarray, " N"],
    below: Int[np.ndarray, " N"],
    between: Float[np.ndarray, " N"],
    alpha: Float[np.ndarray, " A"],
    *,
    num_ranks: int,
) -> np.ndarray:
    """The p-value, the rank curve and the textbook curve, joined into one array for `on_host`."""
    # The true distance's place among the sorted draws' distances, from 0 to S - 1. A truth beyond
    # the farthest draw is covered at no level, and is left out.
    places = np.sort((below - 1 + between.astype(float))[below < num_ranks - 1])
    # The small factor lets a quantile that falls exactly on a draw cover it in spite of rounding.
    covered = places.searchsorted(alpha.astype(float) * (num_ranks - 2) * (1 + 1e-7), "right")
    counts = ecdf.rank_counts(ranks.clip(0)[:, None], num_ranks)
    curves = np.concatenate([ecdf.counts_below(counts)[0], covered]) / len(ranks)
    # Under jit, a rank of -1 marks a NaN in the input, and makes every result NaN.
    return np.concatenate([ecdf.ecdf_p_value(counts), curves]) + (np.nan if ranks.min() < 0 else 0)


def _pooled_sd(draws: Any, truth: Any) -> Any:
    means, variances = map_blocks(pooled_moments, draws, truth)
    xp = namespace(means)
    sd = xp.sqrt(xp.nanvar(means, axis=0) + xp.nanmean(variances, axis=0))
    return xp.where(sd > 0, sd, 1)


def _checked_alphas(alphas: Any) -> Any:
    if alphas is None:
        return np.linspace(0, 1, 101)
    alpha = inputs.numeric_array("alphas", alphas)
    if alpha.ndim != 1 or alpha.size == 0:
        raise ValueError(f"alphas has shape {alpha.shape}, but a list of levels is needed.")
    if inputs.is_traced(alpha):
        return alpha
    alpha = np.asarray(alpha, float)
    if not ((alpha >= 0) & (alpha <= 1)).all():
        raise ValueError(f"alphas must lie from 0 to 1, but span {alpha.min()} to {alpha.max()}.")
    return alpha


def _checked_arrays(draws: Any, truth: Any, references: Any) -> tuple[Any, Any, Any]:
    """Return the checked draws as [N, S, D], and the truth and the references as [N, D]."""
    draws, truth = inputs.numeric_array("draws", draws), inputs.numeric_array("truth", truth)
    references = inputs.numeric_array("reference_points", references)
    inputs.match_draws_to_truth(draws.shape, truth.shape)
    if references.shape not in (truth.shape, truth.shape[1:]):
        raise ValueError(
            f"reference_points has shape {references.shape}. Give one point for each simulation, "
            f"{truth.shape}, or one for all, {truth.shape[1:]}."
        )
    if not inputs.is_traced((truth, references)):
        truth, references = np.asarray(truth), np.asarray(references)
        if (references == truth).all():
            raise ValueError(
                "reference_points equals the truth, whose distance is then always 0. Draw the "
                "references from the prior, or compute them from the data."
            )
    references = references.__array_namespace__().broadcast_to(references, truth.shape)
    total = len(truth)
    if draws.ndim != 3:
        draws = draws.reshape(total, draws.shape[1], -1)
    return draws, truth.reshape(total, -1), references.reshape(total, -1)
