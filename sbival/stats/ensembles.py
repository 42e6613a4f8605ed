"""Telling from the draws how an ensemble's walkers lie along the draw axis.

emcee's flat chain goes step by step, so neighbouring draws are different walkers. NumPyro's `ESS`
shuffles its walkers at every step. Read as ordinary chains, both look independent.
"""

import math

import numpy as np
from jaxtyping import Float
from scipy import fft

Scores = Float[np.ndarray, "fit column draw"]
"""The draws as coarse ranks, so that outliers and units do not matter."""

_LEAST_CORRELATION = 0.2  # Walkers with less correlation from step to step are left unthinned.
_PEAK_SHORTFALL = 0.07  # Noise may lift a multiple of the walkers' lag this far above the peak.
_MOST_DRAWS, _MOST_STEPS, _MOST_WALKERS = 8192, 256, 512  # These limit the time of the search.
_FEWEST_STEPS = 16  # A guessed layout needs this many steps to show that its sum moves slowly.
_DECLARED_EVIDENCE, _GUESSED_EVIDENCE = 3.5, 5.0
"""Standard errors that show something of one given layout, and of the best of many guesses."""


def interleaved_walkers(scores: Scores) -> int | None:
    """The number of interleaved walkers: the lag of a lone peak in the autocorrelation, or None."""
    recent = scores[..., -_MOST_DRAWS:]
    num_fits, _, length = recent.shape
    size = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(recent - recent.mean(-1, keepdims=True), size)
    pairs = np.arange(length, 0, -1)
    covariance = fft.irfft((np.abs(spectrum) ** 2).mean((0, 1)), size)[:length] / pairs
    if length < 4 or covariance[0] <= 0:
        return None
    correlation, lags = covariance / covariance[0], np.arange(2, length // 2 + 1)
    peak, beside = correlation[lags], np.maximum(correlation[lags - 1], correlation[lags + 1])
    chance = np.maximum(_LEAST_CORRELATION, _GUESSED_EVIDENCE / np.sqrt(num_fits * pairs[lags]))
    highest = correlation[1 : length // 2 + 1].max() - _PEAK_SHORTFALL
    before = np.sqrt(np.cumsum(correlation[1:] ** 2)[lags - 2] / (lags - 1))  # Rms of shorter lags.
    # Quasi-random draws have such peaks too, but their neighbours are negatively correlated.
    # Neighbouring walkers are independent, apart from the -1 / (walkers - 1) that centring gives.
    independent = correlation[1] > -1 / (lags - 1) - _DECLARED_EVIDENCE / np.sqrt(num_fits * lags)
    lone = independent & (peak > np.maximum(chance, highest)) & (peak > 2 * np.fmax(before, beside))
    return int(lags[lone.argmax()]) if lone.any() else None


def _shuffling(scores: Scores, num_chains: int) -> float:
    """Standard errors by which the chains' moves cancel, as when walkers only trade places."""
    moves = np.diff(scores.reshape(*scores.shape[:2], num_chains, -1)[..., -_MOST_STEPS:])
    cancelled = (moves**2).sum(dtype=float) - (moves.sum(2) ** 2).sum(dtype=float)
    flat = moves.reshape(*moves.shape[:2], -1)
    covariance = flat @ flat.transpose(0, 2, 1) / flat.shape[-1]
    # Successive moves share a draw, which raises the variance by half.
    variance = 3 * num_chains * (num_chains - 1) * moves.shape[-1] * (covariance**2).sum()
    return float(cancelled / math.sqrt(variance)) if variance > 0 else 0.0


def are_shuffled(scores: Scores, num_chains: int) -> bool:
    """Whether these chains, which lie one after another, are walkers shuffled at every step."""
    several = 1 < num_chains < scores.shape[-1]
    return several and _shuffling(scores, num_chains) > _DECLARED_EVIDENCE


def _drifts(scores: Scores, num_chains: int) -> bool:
    """Whether the chains' sum moves slowly. Antithetic draws cancel too, but their sum is fixed."""
    total = scores.reshape(*scores.shape[:2], num_chains, -1).sum(2)
    lags = (1, 2, total.shape[-1] // 2)
    near, further, far = (((total[..., k:] - total[..., :-k]) ** 2).mean() for k in lags)
    # The squared change of a slow random walk about doubles from lag 1 to lag 2, and grows on.
    return bool(near < further < 2.5 * near and 1.5 * near < far)


def shuffled_walkers(scores: Scores) -> int | None:
    """How many shuffled walkers lie one after another in what was given as one chain, if any."""
    total = scores.shape[-1]
    counts = [n for n in range(4, min(total // _FEWEST_STEPS, _MOST_WALKERS) + 1) if not total % n]
    evidence = {n: _shuffling(scores, n) for n in counts if n % 2 == 0}
    likely = [n for n, z in evidence.items() if z > _GUESSED_EVIDENCE and _drifts(scores, n)]
    return max(likely, key=evidence.__getitem__, default=None)
