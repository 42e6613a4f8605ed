"""Autocorrelation, effective sample size and R-hat, for many fits at once.

Autocorrelation is measured on the indicators of three quantiles, because a rank is a sum of
indicators: a chain can estimate a mean well and still linger in a tail.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import fft

from sbival.core.columns import as_columns, finite_rows, take_rows
from sbival.core.types import PyTree
from sbival.stats import ensembles

SHORTEST = 8  # A chain of fewer steps is too short to show its autocorrelation.
_QUANTILES = (0.1, 0.5, 0.9)
_STUCK_SHARE = 0.9  # A chain that stays put in more of its steps is stuck, and not just slow.
# These four limit the time and memory that measuring takes, at some cost in precision.
_NUMBERS_AT_ONCE = 2**16
_FITS_MEASURED = 16
_COLUMNS_COMPARED = 32
_DRAWS_COMPARED = 64
_NEARER_SHARE, _NEARER_EVIDENCE = 0.05, 6
"""Draws are a chain's if small steps outnumber large ones by this share of all steps, so that the
excess matters, and by this many standard errors, so that it is not chance."""

Chains = Float[np.ndarray, "fit column chain step"]


def as_chains(draws: PyTree, num_chains: int) -> Chains:
    """Split draws with leaves [fits, S, ...] into chains, which lie one after another along S."""
    columns = as_columns(draws, 2, np.float64).transpose(0, 2, 1)
    return np.ascontiguousarray(columns).reshape(*columns.shape[:2], num_chains, -1)


class Layout(NamedTuple):
    """How chains lie along the draw axis: one after another, or interleaved step by step."""

    num_chains: int
    interleaved: bool = False

    def places(self, num_draws: int) -> Int[np.ndarray, "chain step"]:
        """Where each chain's steps lie among the draws. A partial first step is left out."""
        whole = np.arange(num_draws % self.num_chains, num_draws)
        if self.interleaved:
            return whole.reshape(-1, self.num_chains).T
        return whole.reshape(self.num_chains, -1)

    def arrange(self, chains: Chains) -> Float[np.ndarray, "fit column new_chain new_step"]:
        """Regroup chains that were split as the user declared, so that they follow this layout."""
        if not self.interleaved and self.num_chains == chains.shape[2]:
            return chains
        flat = _flat(chains)
        return flat[..., self.places(flat.shape[-1])]


def _flat(chains: Chains) -> Float[np.ndarray, "fit column draw"]:
    return chains.reshape(*chains.shape[:2], math.prod(chains.shape[2:]))


def _indicators(chains: Chains) -> Float[np.ndarray, "fit column quantile chain step"]:
    ordered = np.sort(_flat(chains))
    cuts = ordered[..., [int(q * ordered.shape[-1]) for q in _QUANTILES], None, None]
    return (chains[:, :, None] <= cuts).astype(np.float32)


def _coarse_ranks(chains: Chains) -> Float[np.ndarray, "fit compared draw"]:
    """For evenly spaced columns, how many of the three quantiles each draw is at or below."""
    return _flat(_indicators(chains[:, :: math.ceil(chains.shape[1] / _COLUMNS_COMPARED)]).sum(2))


def find_layout(chains: Chains) -> Layout:
    """The declared layout, unless the draws show an ensemble's walkers in another."""
    coarse, declared = _coarse_ranks(chains), chains.shape[2]
    if walkers := ensembles.interleaved_walkers(coarse):
        return Layout(walkers, interleaved=True)
    return Layout(declared if declared > 1 else ensembles.shuffled_walkers(coarse) or 1)


def first_chains(draws: PyTree, num_chains: int, rows: Int[np.ndarray, " usable"]) -> Chains:
    """The chains of the first few of these rows, without the fits that hold NaN or infinity."""
    chains = as_chains(take_rows(draws, rows[:_FITS_MEASURED]), num_chains)
    return chains[finite_rows(chains, len(chains))]


def is_measurable(chains: Chains) -> bool:
    """Whether the chains are long enough, or many enough, to show their autocorrelation."""
    num_chains, length = chains.shape[2:]
    return length >= SHORTEST or (length > 1 and num_chains >= SHORTEST)


def _integrated_time(chains: Chains, pooled: tuple[int, ...], shuffled: bool) -> np.ndarray:
    """The autocorrelation time by Geyer's initial monotone sequence, or 1 where nothing varies.

    The result has the axes [fit, column, quantile], less the `pooled` axes, which are averaged.
    Shuffled walkers are summed first, because their sum does not depend on their order.
    """
    return series_time(_indicators(chains), pooled, shuffled)


def series_time(
    values: Float[np.ndarray, "... chain step"],
    pooled: tuple[int, ...] = (),
    shuffled: bool = False,
) -> np.ndarray:
    """The same for any series. Chains whose means differ have a long time."""
    num_chains, length = values.shape[-2:]
    # A constant would differ from its own mean by a rounding error, and that never decays.
    values = values - values[..., :1, :1]
    series = values.sum(-2, keepdims=True) / math.sqrt(num_chains) if shuffled else values
    means, size = series.mean(-1, keepdims=True), fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(series - means, size)
    power = (spectrum.real**2 + spectrum.imag**2).mean((*pooled, -2))
    covariance = fft.irfft(power, size)[..., :length] / np.arange(length, 0, -1)
    rise, variance = covariance[..., :1] - covariance, covariance[..., :1]
    if shuffled:
        across = values.var(-2, ddof=1).mean(-1, keepdims=True).mean(pooled)
        variance = np.maximum(variance, across)
    elif num_chains > 1:
        variance = variance + means.var(-2, ddof=1).mean(pooled)
    correlation = np.where(variance > 0, 1 - rise / np.where(variance > 0, variance, 1), 0)
    if length < SHORTEST:  # The later lags are missing, so the decay is taken to be geometric.
        first = correlation[..., 1].clip(0, 1 - 1 / (num_chains * length))
        return (1 + first) / (1 - first)
    even = length // 2 * 2
    pairs = correlation[..., 0:even:2] + correlation[..., 1:even:2]
    return np.maximum(2 * np.minimum.accumulate(pairs.clip(0), axis=-1).sum(-1) - 1, 1)


def _is_discrete(values: Float[np.ndarray, "fit column draw"]) -> Bool[np.ndarray, " column"]:
    """Which columns hold whole numbers, or few values in each fit that recur in other fits."""
    unique = np.sort(values)
    unique[..., 1:][np.diff(unique) == 0] = np.nan
    few = np.median(np.isfinite(unique).sum(-1), axis=0) <= _DRAWS_COMPARED / 4
    pooled = np.sort(unique.transpose(1, 0, 2).reshape(unique.shape[1], -1))
    again = np.diff(pooled, prepend=np.nan) == 0
    distinct = (np.isfinite(pooled) & ~again).sum(-1)
    shared = (again[:, 1:] & ~again[:, :-1]).sum(-1)
    # A tenth of the values must recur. One value alone may be a start that no chain has left.
    recurs = few & (distinct > 1) & (10 * shared >= distinct)
    return (values == np.round(values)).all(axis=(0, 2)) | recurs


def discrete_columns(
    draws: PyTree, rows: Int[np.ndarray, " usable"]
) -> Bool[np.ndarray, " column"]:
    """The columns of whole numbers, or of values that recur from fit to fit."""
    spaced = jax.tree.map(lambda x: x[:, :: math.ceil(x.shape[1] / _DRAWS_COMPARED)], draws)
    size = sum(leaf[0].size for leaf in jax.tree.leaves(spaced))
    count = min(max(_FITS_MEASURED, 4 * _NUMBERS_AT_ONCE // size), 1024)
    values = _flat(as_chains(take_rows(spaced, rows[:count]), 1))
    return _is_discrete(np.where(np.isfinite(values), values, 0))


def _repeat_share(
    chains: Chains, discrete: Bool[np.ndarray, " column"]
) -> Float[np.ndarray, "fit chain"]:
    """The share of steps in which no continuous column moves. Discrete ones repeat anyway."""
    if discrete.all():
        return np.zeros((chains.shape[0], chains.shape[2]))
    return (np.diff(chains[:, ~discrete]) == 0).all(1).mean(-1)


def _chance_time(chains: Chains, num_columns: int) -> Float[np.ndarray, "column quantile"]:
    """The longest time that independent discrete draws are likely to show, if few differ."""
    indicators = _indicators(chains)
    total, ones = math.prod(chains.shape[2:]), indicators.sum((-2, -1))
    rare = np.minimum(ones, total - ones)
    varying = total * np.maximum((rare > 0).sum(0), 1)
    return 1 + 8 * np.sqrt(2 * math.log(6 * num_columns) / varying) + 8 / np.maximum(rare.sum(0), 1)


def autocorrelation_time(
    chains: Chains, discrete: Bool[np.ndarray, " column"] | None = None
) -> float:
    """Steps per independent draw for the slowest column, pooled over the fits.

    `discrete` marks the discrete columns. By default they are detected from these fits.
    """
    if discrete is None:
        flat = _flat(chains)
        discrete = _is_discrete(flat[..., :: math.ceil(flat.shape[-1] / _DRAWS_COMPARED)])
        if len(chains) > 1:  # A few fits may all miss a discrete parameter's other values.
            discrete |= np.ptp(flat, axis=(0, 2)) == 0
    count = chains.shape[2]
    # Walkers that seem shuffled are measured as ordinary chains too, and the longer time counts.
    readings = {False, count > 1 and ensembles.are_shuffled(_coarse_ranks(chains), count)}
    step = max(1, _NUMBERS_AT_ONCE // chains[:, 0].size)
    time = 1.0
    for first in range(0, chains.shape[1], step):
        part, is_discrete = chains[:, first : first + step], discrete[first : first + step]
        times = np.max([_integrated_time(part, (0,), shuffled) for shuffled in readings], axis=0)
        times[is_discrete] *= times[is_discrete] > _chance_time(part[:, is_discrete], len(discrete))
        time = max(time, times.max())
    # A chain that seldom moves gives at most one independent draw for each move.
    waiting = 1 / max(1 - float(_repeat_share(chains, discrete).mean()), 1 / chains.shape[-1])
    return max(float(time), waiting)


def time_of_independent_draws(chains: Chains) -> float:
    """The most that `autocorrelation_time` is likely to find by chance in a sample of this size."""
    num_fits, num_columns, num_chains, length = chains.shape
    # The root is about the largest chance correlation in either direction, over three quantiles of
    # each column. The time sums the correlations of several lags, which the factor allows for.
    return 1 + 8 * math.sqrt(2 * math.log(6 * num_columns) / (num_fits * num_chains * length))


def move_in_small_steps(fits: list[Float[np.ndarray, "_ column"]]) -> bool:
    """Whether each draw tends to lie nearer to the next than to a later one, as in a Markov chain.

    Sorted draws, such as a nested sampler's, are near their neighbours too. So only the steps at
    which the direction changes are counted.
    """
    nearer, counted = 0.0, 0
    for draws in (fit for fit in fits if len(fit) > 2 * SHORTEST):
        steps = np.diff(draws[: 1 - SHORTEST], axis=0)
        turns = np.sign(steps[1:]) != np.sign(steps[:-1])
        later = draws[1 + SHORTEST :] - draws[1:-SHORTEST]
        nearer += (turns * np.sign(np.abs(later) - np.abs(steps[1:]))).sum(0)
        counted += turns.sum(0)
    needed = np.maximum(_NEARER_SHARE * counted, _NEARER_EVIDENCE * np.sqrt(counted))
    return bool(np.any(nearer > needed))


def thinning_for(time: float) -> int:
    """A stride of two autocorrelation times, which leaves a correlation near 0.02."""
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
    """Each fit's least `ess` and largest `r_hat` over its columns, and if a chain is `stuck`."""
    rows = np.flatnonzero(usable)
    if jax.tree.leaves(draws)[0].shape[1] < SHORTEST * num_chains:
        return {}
    ess, r_hat = np.full((2, len(usable)), np.nan, np.float32)
    stuck = np.zeros(len(usable), bool)
    if not len(rows) or not len(first := first_chains(draws, num_chains, rows)):
        return {"ess": ess, "r_hat": r_hat, "stuck": stuck}
    layout, discrete = find_layout(first), discrete_columns(draws, rows)
    if layout.arrange(first).shape[-1] < 4:  # Too few steps for R-hat's half chains.
        layout = Layout(num_chains)
    shuffled = ensembles.are_shuffled(_coarse_ranks(layout.arrange(first)), layout.num_chains)
    step = max(1, _NUMBERS_AT_ONCE // first[0].size)
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        chains = as_chains(take_rows(draws, block), num_chains)
        finite = finite_rows(chains, len(block))
        block, chains = block[finite], layout.arrange(chains[finite])
        # One fit has too few draws for a time at each quantile, so the three are averaged.
        time = _integrated_time(chains, (2,), shuffled).max(1)
        repeats = _repeat_share(chains, discrete)
        total = layout.num_chains * chains.shape[-1]
        ess[block] = np.minimum(total / time, np.maximum(1, total * (1 - repeats.mean(1))))
        r_hat[block] = split_r_hat(chains).max(1)
        stuck[block] = (repeats > _STUCK_SHARE).any(1) & (chains.shape[-1] >= SHORTEST)
    return {"ess": ess, "r_hat": r_hat, "stuck": stuck}
