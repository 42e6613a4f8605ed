"""Autocorrelation, effective sample size and R-hat, for many fits at once.

Autocorrelation is measured on the indicators of three quantiles, because a rank is a sum of
indicators: a chain can estimate a mean well and still linger in a tail.
"""

import math

import numpy as np
from jaxtyping import Bool, Float
from scipy import fft

from sbival.columns import as_columns, finite_rows, take_rows
from sbival.types import PyTree

SHORTEST = 8
"""A shorter chain says nothing of its own autocorrelation."""
_QUANTILES = (0.1, 0.5, 0.9)
_STUCK_SHARE = 0.9
_NUMBERS_AT_ONCE = 2**16

Chains = Float[np.ndarray, "fit column chain step"]


def check_layout(num_draws: int, num_chains: int) -> None:
    """Refuse draws that do not divide into chains of one length."""
    if num_chains < 1 or num_draws % num_chains:
        raise ValueError(
            f"{num_draws} draws do not divide into num_chains = {num_chains} chains of one length. "
            "Put the chains one after another along the draw axis."
        )


def as_chains(draws: PyTree, num_chains: int) -> Chains:
    """Leaves [fits, S, ...], chain after chain along S, with the steps last."""
    columns = as_columns(draws, 2, np.float64).transpose(0, 2, 1)
    return np.ascontiguousarray(columns).reshape(*columns.shape[:2], num_chains, -1)


def _integrated_time(chains: Chains, pooled: tuple[int, ...]) -> np.ndarray:
    """Geyer's initial monotone sequence estimate; 1 where nothing varies.

    It is of indicators [fit, column, quantile], less the `pooled` axes, over which it averages.
    """
    ordered = np.sort(chains.reshape(*chains.shape[:2], math.prod(chains.shape[2:])))
    cuts = ordered[..., [int(q * ordered.shape[-1]) for q in _QUANTILES], None, None]
    indicators = (chains[:, :, None] <= cuts).astype(np.float32)
    length, means = chains.shape[-1], indicators.mean(-1, keepdims=True)
    size = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(indicators - means, size)
    power = (spectrum.real**2 + spectrum.imag**2).mean((*pooled, -2))
    covariance = fft.irfft(power, size)[..., :length] / np.arange(length, 0, -1)
    between = means.var(-2, ddof=1).mean(pooled) if chains.shape[-2] > 1 else 0
    rise, variance = covariance[..., :1] - covariance, covariance[..., :1] + between
    correlation = np.where(variance > 0, 1 - rise / np.where(variance > 0, variance, 1), 0)
    even = length // 2 * 2
    pairs = correlation[..., 0:even:2] + correlation[..., 1:even:2]
    return np.maximum(2 * np.minimum.accumulate(pairs.clip(0), axis=-1).sum(-1) - 1, 1)


def _repeat_share(chains: Chains) -> Float[np.ndarray, "fit chain"]:
    """How often a chain stays put. Whole numbers repeat by right, so they do not count."""
    continuous = (chains != np.round(chains)).any(axis=(0, 2, 3))
    if not continuous.any():
        return np.zeros((chains.shape[0], chains.shape[2]))
    return (np.diff(chains[:, continuous]) == 0).all(1).mean(-1)


def autocorrelation_time(chains: Chains) -> float:
    """Steps per independent draw for the slowest column, pooled over the fits."""
    step = max(1, _NUMBERS_AT_ONCE // chains[:, 0].size)
    some_columns = (chains[:, first : first + step] for first in range(0, chains.shape[1], step))
    time = max(_integrated_time(each, pooled=(0,)).max() for each in some_columns)
    waiting = 1 / max(1 - float(_repeat_share(chains).mean()), 1 / chains.shape[-1])
    return max(float(time), waiting)


def time_of_independent_draws(chains: Chains) -> float:
    """The most that `autocorrelation_time` is likely to find by chance in a sample of this size."""
    num_fits, num_columns, num_chains, length = chains.shape
    return 1 + 8 * math.sqrt(2 * math.log(6 * num_columns) / (num_fits * num_chains * length))


def thinning_for(time: float) -> int:
    """Two autocorrelation times, which leaves a correlation near 0.02 between kept draws."""
    return math.ceil(2 * time)


def split_r_hat(chains: Chains) -> Float[np.ndarray, "fit column"]:
    """Gelman and Rubin's statistic on half chains; 1 for a constant column."""
    half = chains.shape[-1] // 2
    halves = np.concatenate([chains[..., :half], chains[..., -half:]], axis=-2)
    halves = halves - chains[..., :1, :1]
    within = halves.var(-1, ddof=1).mean(-1)
    total = within * (half - 1) / half + halves.mean(-1).var(-1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(total > 0, np.sqrt(total / within), 1)


def fit_diagnostics(
    draws: PyTree, num_chains: int, usable: Bool[np.ndarray, " N"]
) -> dict[str, np.ndarray]:
    """For each fit its least `ess`, its largest `r_hat`, and whether a chain is `stuck`."""
    first = as_chains(take_rows(draws, slice(1)), num_chains)
    if first.shape[-1] < SHORTEST:
        return {}
    ess, r_hat = np.full((2, len(usable)), np.nan, np.float32)
    stuck = np.zeros(len(usable), bool)
    rows, step = np.flatnonzero(usable), max(1, _NUMBERS_AT_ONCE // first.size)
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        chains = as_chains(take_rows(draws, block), num_chains)
        finite = finite_rows(chains, len(block))
        block, chains = block[finite], chains[finite]
        # One fit is too short to tell the quantiles apart, so each column's are pooled.
        time = _integrated_time(chains, pooled=(2,)).max(1)
        repeats = _repeat_share(chains)
        total = num_chains * chains.shape[-1]
        ess[block] = np.minimum(total / time, np.maximum(1, total * (1 - repeats.mean(1))))
        r_hat[block] = split_r_hat(chains).max(1)
        stuck[block] = (repeats > _STUCK_SHARE).any(1)
    return {"ess": ess, "r_hat": r_hat, "stuck": stuck}
