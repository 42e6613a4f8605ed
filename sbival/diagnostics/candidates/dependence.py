"""Finding draws that are not independent: of other fits' draws, or of each other.

Ranks are uniform only among independent draws, so such a sampler can fail with the right target.
"""

from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import special

Draws = Float[np.ndarray, "fit draw column"]
Pattern = Literal["shared", "antithetic", "stratified", "grid"]
"""A grid is stratified, and the same in every fit."""

HARMFUL_TIME = 3.0
"""Draws with a longer autocorrelation time are named in any diagnosis, and cannot pass."""
_CHANCE = 1e-7  # How often independent draws may be taken for a pattern, in one column.
_STANDARD_ERRORS = -special.ndtri(_CHANCE)
_FEWEST_FITS = 8  # With fewer fits, or fewer draws in each, a pattern cannot be told from chance.
_FEWEST_DRAWS = 4
_NUMBERS_SEARCHED = 2**17  # Columns are skipped to stay near this size, which limits the time.
_FITS_SEARCHED = 64  # This limits the time too.
_MOST_TIES = 0.01  # A column with a larger share of ties is discrete, and its gaps show nothing.


class Dependence(NamedTuple):
    """The pattern in the draws, if any, and their autocorrelation time."""

    pattern: Pattern | None = None
    time: float = 1.0


def find_dependence(draws: Draws, measured_time: float) -> Dependence:
    """Search a sample of fits, in evenly spaced columns if it has many."""
    num_fits, num_draws, _ = draws.shape
    if num_fits < _FEWEST_FITS or num_draws < _FEWEST_DRAWS or not draws.size:
        return Dependence(None, measured_time)
    draws = draws[:_FITS_SEARCHED]
    searched = draws[..., :: -(-draws.size // _NUMBERS_SEARCHED)]
    balance = _gap_balance(searched)
    if _steps_agree(searched):
        # All fits then repeat one sequence, which is too short to measure a slight autocorrelation.
        if _evenly_spaced(balance[:1]):
            return Dependence("grid")
        return Dependence("shared", measured_time if lag_one_time(searched[:1]).max() > 1 else 1.0)
    # A short Sobol sequence is nearly symmetric too, so even spacing is looked for first.
    if _evenly_spaced(balance):
        return Dependence("stratified")
    if _mirrored(balance) or _paired(searched):
        return Dependence("antithetic")
    # An ensemble's interleaved walkers have steady block means too, but their time is above 1.
    if measured_time == 1 and _even_in_blocks(searched):
        return Dependence("stratified")
    if _sorted(searched):
        return Dependence()
    return Dependence(None, max(measured_time, float(lag_one_time(draws).max())))


def _sorted(draws: Draws) -> bool:
    """Whether the draws are sorted, which would look like a slow chain."""
    steps = np.diff(draws, axis=1)
    one_way = (steps >= 0).all((0, 1)) | (steps <= 0).all((0, 1))
    return bool((one_way & ((steps != 0).mean((0, 1)) > 0.5)).any())


def _paired(draws: Draws) -> bool:
    """Whether one half of the draws always falls where the other rises, as antithetic pairs do."""
    half = draws.shape[1] // 2
    for first, second in (
        (draws[:, :half], draws[:, -half:]),
        (draws[:, : 2 * half : 2], draws[:, 1::2]),
    ):
        both = np.sign(np.diff(first, axis=1)) * np.sign(np.diff(second, axis=1))
        if (((both < 0).sum((0, 1)) > 50) & (both <= 0).all((0, 1))).any():
            return True
    return False


def _steps_agree(draws: Draws) -> bool:
    """Whether all fits rise and fall at the same draws, as if they shared their random numbers.

    Each fit's mean step is removed first, so that sorted draws, which always rise, do not count.
    """
    steps = np.sign(np.diff(draws, axis=1))
    steps -= steps.mean(1, keepdims=True)
    agreement = (steps.sum(0) ** 2).sum(0) / (steps**2).sum((0, 1)).clip(1e-9)
    free = (steps.shape[1] - 1) / 2  # Neighbouring steps share a draw.
    return bool(agreement.max() > max(special.chdtri(free, _CHANCE) / free, 0.15 * len(draws)))


def _gap_balance(draws: Draws) -> Float[np.ndarray, "fit inner continuous"]:
    """Where each sorted draw lies between its neighbours: evenly from -1 to 1, if independent."""
    gaps = np.diff(np.sort(draws, axis=1), axis=1)
    gaps = gaps[..., (gaps == 0).mean((0, 1)) <= _MOST_TIES]
    return (gaps[:, :-1] - gaps[:, 1:]) / (gaps[:, :-1] + gaps[:, 1:]).clip(1e-300)


def _evenly_spaced(balance: Float[np.ndarray, "fit inner continuous"]) -> bool:
    """Whether the gaps are as even as in stratified draws. At random, balance^2 has mean 1/3."""
    error = 0.36 / np.sqrt(balance.shape[0] * balance.shape[1])
    return bool(((balance**2).mean((0, 1)) < 1 / 3 - max(0.07, _STANDARD_ERRORS * error)).any())


def _mirrored(balance: Float[np.ndarray, "fit inner continuous"]) -> bool:
    """Whether the gaps are the same on both sides of the centre, as in antithetic draws."""
    centred, half = balance - balance.mean(0), balance.shape[1] // 2
    low, high = centred[:, :half], -centred[:, ::-1][:, :half]
    likeness = (low * high).mean((0, 1)) / (centred**2).mean((0, 1)).clip(1e-9)
    return bool((likeness > max(0.2, 1.3 * _STANDARD_ERRORS / np.sqrt(len(low) * half))).any())


def _even_in_blocks(draws: Draws) -> bool:
    """Whether means of 32 draws vary far less than independent draws allow, as in Sobol points."""
    num_fits, num_draws, _ = draws.shape
    if num_draws < 64 or num_fits < 32:
        return False
    sd = draws.std(1, keepdims=True)
    scaled = (draws - draws.mean(1, keepdims=True)) / np.where(sd > 0, sd, 1)

    def variance_of_means(length: int) -> Float[np.ndarray, " column"]:
        blocks = scaled[:, : num_draws // length * length]
        means = blocks.reshape(num_fits, -1, length, blocks.shape[2]).mean(2)
        return length * means.var(1, ddof=1).mean(0)

    long, short = variance_of_means(32), variance_of_means(4)
    varying = (sd > 0).mean((0, 1)) > 0.9
    return bool((varying & (long < 0.3 * short) & (long < 0.15)).any())


def lag_one_time(draws: Draws) -> Float[np.ndarray, " column"]:
    """The autocorrelation time that the lag-1 correlation implies for AR(1); 1 if it is chance."""
    num_fits, num_draws, size = draws.shape
    if num_draws < _FEWEST_DRAWS:
        return np.ones(size)
    squares = 2 * num_draws * draws.var(1)
    steps = (np.diff(draws, axis=1) ** 2).sum(1)
    rho = np.where(steps > 0, 1 - steps / squares.clip(1e-300), 0).mean(0).clip(0, 0.999)
    beyond_chance = rho > max(0.1, _STANDARD_ERRORS / np.sqrt(num_fits * num_draws))
    return np.where(beyond_chance, (1 + rho) / (1 - rho), 1)
