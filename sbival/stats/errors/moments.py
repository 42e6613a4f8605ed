"""The mean and the variance of the errors, in units that no single fit can bias.

An error divided by its own fit's sd is biased for a skewed posterior, and wild if the draws are
few. So each fit's draws are split in two. One half gives the unit, and the other the mean and the
variance, which are then unbiased for any posterior. The halves also swap roles.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

FEWEST_DRAWS = 4
"""Each half needs two draws for its variance. With fewer, both halves are the whole fit."""
_FLOORS = np.array([0.0, 0.02, 0.2, 0.6])
"""Quantiles of the fits' variances. One of them is added to each variance to make its unit."""
_ROWS_FOR_FLOOR = 2048
_FARTHEST = 8.0
"""Errors are cut off at this many robust sd, unless the draws themselves reach further."""


class Halves(NamedTuple):
    """For each simulation, half of its draws and quantity: the mean less the truth, and the sd."""

    gap: Float[np.ndarray, "N 2 Q"]
    sd: Float[np.ndarray, "N 2 Q"]

    def take(self, rows: np.ndarray | slice, columns: np.ndarray | slice = np.s_[:]) -> "Halves":
        """Those of some simulations and quantities."""
        return Halves(*(part[rows][..., columns] for part in self))


class Errors(NamedTuple):
    """Each half's error and sd, in the unit that the other half gives.

    Attributes:
        error: The mean less the truth.
        sd: That of the half's draws.
        noise: The Monte Carlo variance of `error`.
        sd_shortfall: The mean of a half's sd, over the sd of endless draws.
        kurtosis: The draws' own, as the disagreement of the halves shows it.
        has_halves: False if the draws were too few to split. All fits then have one unit.
    """

    error: Float[np.ndarray, "N halves Q"]
    sd: Float[np.ndarray, "N halves Q"]
    noise: Float[np.ndarray, "N halves Q"]
    sd_shortfall: Float[np.ndarray, " Q"]
    kurtosis: Float[np.ndarray, " Q"]
    has_halves: bool


@np.errstate(all="ignore")
def standardise(halves: Halves, num_draws: int) -> Errors:
    """A quantity that is not finite in some simulation has NaN throughout."""
    gap, sd = (part.astype(float) for part in halves)
    # Dividing by the largest value first keeps the squares finite.
    largest = np.maximum(np.abs(gap).max((0, 1)), sd.max((0, 1))).clip(1e-300)
    gap, variance = gap / largest, (sd / largest) ** 2
    if num_draws < FEWEST_DRAWS:
        return _in_one_unit(gap, variance, num_draws)
    floor = _best_floor(variance[:_ROWS_FOR_FLOOR])
    unit = np.sqrt(variance[:, ::-1] + floor)
    error, sd = gap / unit, np.sqrt(variance) / unit
    sizes = np.array([[num_draws // 2], [num_draws - num_draws // 2]])

    shares = variance / (variance.mean(1, keepdims=True) + floor)
    products, half = shares.prod(1), num_draws / 2
    shortfall = np.sqrt(np.sqrt(products).mean(0) / shares.mean((0, 1)))
    unevenness = (shares**2).mean((0, 1)) / products.mean(0) - 1
    kurtosis = np.nan_to_num(half * unevenness + 1 - 2 / max(1, half - 1), nan=3, posinf=1e6)
    return Errors(
        _without_wild_ones(error, sd, half),
        sd,
        sd**2 / sizes,
        np.where(shortfall > 0, shortfall, 1),
        kurtosis.clip(1),
        has_halves=True,
    )


def _in_one_unit(
    gap: Float[np.ndarray, "N 2 Q"], variance: Float[np.ndarray, "N 2 Q"], num_draws: int
) -> Errors:
    """One draw has no variance, and is taken to have the right one: half that of its error."""
    usual = variance.mean((0, 1)) if num_draws > 1 else gap.var((0, 1)) / 2
    variance = variance if num_draws > 1 else variance * 0 + usual
    shortfall = np.nan_to_num(np.sqrt(variance).mean((0, 1)) / np.sqrt(usual), nan=1)
    sd, kurtosis = np.sqrt(variance), np.full(len(usual), 3.0)
    return Errors(gap, sd, variance / num_draws, shortfall, kurtosis, has_halves=False)


def _best_floor(variance: Float[np.ndarray, "n 2 Q"]) -> Float[np.ndarray, " Q"]:
    """The floor under which the fits' variances are most alike, which gives the tightest bounds.

    It is small if the posterior's width changes with the data, and large if the halves differ by
    chance, as they do with few draws or a rare mode.
    """
    ordered = np.sort(variance.reshape(-1, variance.shape[2]), axis=0)
    quantiles = ordered[(_FLOORS * len(ordered)).astype(int)]
    floors = np.vstack([quantiles * (_FLOORS[:, None] + 0.01) * 2, 4 * ordered.mean(0)])
    floors = floors.clip(1e-24 * ordered[-1])
    ratios = variance / (variance[:, ::-1] + floors[:, None, None])
    unevenness = (ratios**2).mean((1, 2)) / ratios.mean((1, 2)) ** 2
    best = np.take_along_axis(floors, np.nan_to_num(unevenness, nan=np.inf).argmin(0)[None], 0)[0]
    return np.where(best > 0, best, 1)


def _without_wild_ones(
    error: Float[np.ndarray, "N 2 Q"], sd: Float[np.ndarray, "N 2 Q"], half: float
) -> Float[np.ndarray, "N 2 Q"]:
    """One failed fit would otherwise set the size of every error. Heavy tails are left whole."""
    ordered = np.sort(error[:_ROWS_FOR_FLOOR, 0], axis=0)
    low, centre, high = ordered[[len(ordered) // 20, len(ordered) // 2, -1 - len(ordered) // 20]]
    usual = np.sqrt((sd**2).mean((0, 1)))
    of_draws = np.nan_to_num(sd.max((0, 1)) * np.sqrt(half) / usual)
    reach = np.maximum(_FARTHEST, of_draws) * np.maximum((high - low) / 3.3, usual)
    reach = np.where(reach > 0, reach, np.inf)
    return error.clip(centre - reach, centre + reach)
