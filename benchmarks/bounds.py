"""How often the bounds on bias, width and varying bias all hold, for posteriors of many shapes."""

import argparse

import numpy as np

from benchmarks.measuring import header, row
from sbival.stats.errors.model import ErrorModel
from sbival.stats.errors.moments import Halves

LEVEL, NUM_PARAMETERS = 0.05, 2
FAULTS = {"right": (0, 1, 0), "biased and narrow": (0.4, 0.7, 0), "bias varies": (0.1, 1.2, 0.5)}
"""The bias, the spread and the rms of the bias that varies."""


def _modes(share_of):
    def posterior(random, shape):
        share = share_of(random, (shape[0], 1, shape[2]))
        values = (random.random(shape) < share) - share + 0.15 * random.standard_normal(shape)
        return values, np.sqrt(share * (1 - share) + 0.15**2)

    return posterior


POSTERIORS = {
    "Gaussian": lambda random, shape: (random.standard_normal(shape), 1),
    "exponential": lambda random, shape: (random.standard_exponential(shape) - 1, 1),
    "uniform": lambda random, shape: (random.random(shape) - 0.5, 12**-0.5),
    "two modes": _modes(lambda random, shape: 0.3),
    "a rare mode": _modes(lambda random, shape: 1 / (1 + np.exp(random.normal(0, 3, shape)))),
}
"""Each gives values of mean 0, and their sd."""


def planted(name, fault, total, num_draws, seed):
    """Draws, truth and data. The posterior's width varies threefold with the data."""
    (bias, spread, varying), random = fault, np.random.default_rng([19, seed])
    y = random.standard_normal((total, 1, NUM_PARAMETERS))
    values, sd = POSTERIORS[name](random, (total, 1 + num_draws, NUM_PARAMETERS))
    values[:, 1:] = spread * values[:, 1:] + sd * (bias + varying * y[..., ::-1])
    theta = 2 * y + np.exp(0.3 * y) * values
    return theta[:, 1:], theta[:, 0], y[:, 0]


def bounds_of(draws, truth, y):
    """Those that a report would give, without its other work."""
    halves = np.split(draws - truth[:, None], [draws.shape[1] // 2], axis=1)
    gap, sd = np.stack([[half.mean(1), half.std(1, ddof=1)] for half in halves], axis=2)
    return ErrorModel(Halves(gap, sd), draws.shape[1], truth, y, NUM_PARAMETERS).bounds(LEVEL)


def misses(name, fault, total, num_draws, seed):
    found = bounds_of(*planted(name, fault, total, num_draws, seed))
    # A varying bias that does not show is part of the errors' sd, and the sizes are in that unit.
    sizes = np.array(fault[:2])[:, None] / np.hypot(1, fault[2] * (found.varying[2] == 0))
    (_, low, high), varying = np.swapaxes(found[:2], 0, 1), found.varying[1]
    return not (((low <= sizes) & (sizes <= high)).all() and (varying <= fault[2]).all())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1000)
    repeats = parser.parse_args().repeats
    print(f"The share of {repeats} repeats in which any bound missed, at level {LEVEL}\n")
    sizes = ((50, 99), (300, 9))
    header("Posterior", *(f"N = {n}, S = {s}: {'; '.join(FAULTS)}" for n, s in sizes))
    for name in POSTERIORS:
        rates = [
            [
                np.mean([misses(name, f, *size, seed) for seed in range(repeats)])
                for f in FAULTS.values()
            ]
            for size in sizes
        ]
        row(name, *("; ".join(f"{rate:.3f}" for rate in own) for own in rates))


if __name__ == "__main__":
    main()
