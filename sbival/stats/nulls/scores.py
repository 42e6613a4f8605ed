"""Exact tests on sums of normal scores: their powers see bias, spread and skew.

Scores are rounded to whole numbers, so the distribution of a sum of N is one FFT power. A normal
approximation would raise false alarms far in the tails, where tests of many quantities are read.
"""

import functools
import math

import numpy as np
from jaxtyping import Float, Int
from scipy import fft, special

_STEPS_PER_UNIT = 16  # A finer grid would round the scores less, and need a longer FFT.
_LEAST_EXACT = 1e-9  # The FFT's rounding hides smaller tails, so a bound is used for them.
_NEGLIGIBLE = 1e-20  # Smaller terms of the spectrum are lost in the FFT's rounding anyway.


@functools.lru_cache(maxsize=8)
def normal_scores(num_ranks: int) -> Float[np.ndarray, " K"]:
    """z = Phi^-1((rank + 1/2) / K) for every rank."""
    return special.ndtri((np.arange(num_ranks) + 0.5) / num_ranks)


def whole_scores(num_ranks: int, power: int) -> Int[np.ndarray, " K"]:
    """z to a power, scaled to whole numbers. A part of z is taken off the cube, to ignore bias."""
    z = normal_scores(num_ranks)
    scores = z**power if power < 3 else z**3 - z * (z**4).sum() / (z**2).sum()
    return np.round(_STEPS_PER_UNIT * scores).astype(int)


@functools.lru_cache(maxsize=16)
def _tails(
    total: int, scores: tuple[int, ...], chances: tuple[float, ...], mean: float, sd: float
) -> tuple[int, np.ndarray]:
    """The first sum of a window around the expected sum, and the upper tail at each sum in it."""
    window = fft.next_fast_len(int(18 * sd * math.sqrt(total) + 24 * np.ptp(scores)), real=True)
    first = round(total * mean) - window // 2
    spectrum = fft.rfft(np.bincount(np.array(scores) % window, chances, window))
    # Nearly every term vanishes at so high a power, and complex powers are slow.
    lasting = np.abs(spectrum) > _NEGLIGIBLE ** (1 / total)
    spectrum = np.power(spectrum, total, where=lasting, out=np.zeros_like(spectrum))
    mass = np.roll(fft.irfft(spectrum, window), -first)
    return first, mass[::-1].cumsum()[::-1]


def upper_tail(
    sums: Int[np.ndarray, " Q"],
    total: int,
    scores: Int[np.ndarray, " K"],
    chances: Float[np.ndarray, " K"],
) -> Float[np.ndarray, " Q"]:
    """The chance that `total` scores, drawn with `chances`, add up to at least each of `sums`."""
    mean = chances @ scores
    sd = math.sqrt(chances @ (scores - mean) ** 2)
    if sd == 0:
        return np.ones(len(sums))
    first, tails = _tails(total, tuple(scores.tolist()), tuple(chances.tolist()), mean, sd)
    tail = tails[(sums - first).clip(0, len(tails) - 1)]
    far = tail < _LEAST_EXACT
    if far.any():
        # Chernoff's bound holds at every tilt, so the least over a grid of tilts is valid too.
        tilt = np.geomspace(1e-3, 50, 120)[:, None] / sd
        log_moment = special.logsumexp(tilt * scores, b=chances, axis=1, keepdims=True)
        log_bound = (total * log_moment - tilt * sums[far]).min(0)
        tail[far] = np.exp(np.minimum(log_bound, math.log(_LEAST_EXACT)))
    return tail.clip(0, 1)


def score_p_value(counts: Int[np.ndarray, "Q K"], power: int) -> Float[np.ndarray, " Q"]:
    """The two-sided p-value of the sum of z to a power: 1 for bias, 2 for spread, 3 for skew."""
    total, num_ranks = int(counts[0].sum()), counts.shape[1]
    scores, uniform = whole_scores(num_ranks, power), np.full(num_ranks, 1 / num_ranks)
    upper, lower = (
        upper_tail(counts @ signed, total, signed, uniform) for signed in (scores, -scores)
    )
    return np.minimum(1, 2 * np.minimum(upper, lower))
