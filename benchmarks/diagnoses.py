"""How often the diagnosis names a planted fault first, and how often it adds a false one.

A size is in posterior sd for a bias, and `FAULTS` says what it means for the other kinds.
"""

import collections
import itertools

import numpy as np

import sbival
from benchmarks.measuring import header, row

NUM_SIMULATIONS = 300
NUM_DRAWS = 99
SIZES = (0.3, 1, 3, 10)
DIMENSIONS = (1, 2, 10, 50)
CORRELATIONS = (0.0, 0.6)
FIRST_SEED = 1000
"""The rules were tuned, and are tested, on lower seeds."""


def bias(mean, noise, size, random):
    return mean + noise + size * random.choice([-1, 1])


def too_narrow(mean, noise, size, random):
    """The sd is divided by 1 + size."""
    return mean + noise / (1 + size)


def too_wide(mean, noise, size, random):
    """The sd is multiplied by 1 + size."""
    return mean + noise * (1 + size)


def data_dependent_bias(mean, noise, size, random):
    """The mean overshoots by `size` for each sd of the data."""
    return mean * (1 + size) + noise


def skew(mean, noise, size, random):
    """Lognormal draws with the right mean and sd, and a skewness of `size`."""
    growth = 2 * np.cosh(np.arccosh(1 + size**2 / 2) / 3) - 1
    return mean + (np.exp(np.log(growth) ** 0.5 * noise) / growth**0.5 - 1) / (growth - 1) ** 0.5


def correlation(mean, noise, size, random):
    """The right marginals, with the share size / (1 + size) of the variance common to them."""
    common = random.standard_normal((*noise.shape[:2], 1))
    return mean + (noise + size**0.5 * common) / (1 + size) ** 0.5


def ignores_data(mean, noise, size, random):
    """The prior, where the data would move the mean by `size`."""
    return noise * (1 + size**2) ** 0.5


FAULTS = (
    bias,
    too_narrow,
    too_wide,
    data_dependent_bias,
    skew,
    correlation,
    ignores_data,
)


def planted(fault, size, dimensions, rho, everywhere, random, total=NUM_SIMULATIONS):
    """Draws, truth, data and log-likelihood of a Gaussian model whose posterior sd is 1.

    Its parameters have the correlation `rho`. The fault is in all of them, or else in the first:
    the first two for a correlation.
    """
    covariance = (1 - rho) * np.eye(dimensions) + rho
    root, precision = np.linalg.cholesky(covariance).T, np.linalg.inv(covariance)
    signal = size if fault is ignores_data else 1.0
    mean = signal * random.standard_normal((total, dimensions)) @ root
    truth = mean + random.standard_normal((total, dimensions)) @ root
    y = mean * (1 + signal**-2)
    white = random.standard_normal((total, NUM_DRAWS, dimensions))
    faulty = slice(None if everywhere else 2 if fault is correlation else 1)
    noise = white @ root
    draws = mean[:, None] + noise
    draws[..., faulty] = fault(mean[:, None, faulty], noise[..., faulty], size, random)
    # The likelihood's scale is left out, as it changes no rank.
    return draws, truth, y, lambda theta, y: -(y - theta) @ precision @ (y - theta) / 2


def settings(fault, dimensions):
    """Each number of dimensions, correlation and extent that is a case of its own."""
    fewest = 2 if fault is correlation else 1
    return [
        (count, rho, everywhere)
        for count, rho, everywhere in itertools.product(dimensions, CORRELATIONS, (True, False))
        if count >= fewest and (count > 1 or not rho) and (count > fewest or everywhere)
    ]


def kinds_named(fault, size, setting, seed):
    """The kinds in one diagnosis, which has none after a pass. Odd seeds give a log-likelihood."""
    count, rho, everywhere = setting
    case = [FAULTS.index(fault), round(100 * size), count, round(100 * rho), everywhere]
    *arrays, y, log_likelihood = planted(
        fault, size, *setting, np.random.default_rng([seed, *case])
    )
    given = log_likelihood if seed % 2 else None
    report = sbival.check(*arrays, data=y, log_likelihood=given, seed=seed)
    return [finding.kind for finding in report.diagnosis]


def tally(fault, diagnoses):
    """Detections, those that name the planted kind first, and those with a false second kind."""
    found, kind = [kinds for kinds in diagnoses if kinds], fault.__name__
    return collections.Counter(
        runs=len(diagnoses),
        detected=len(found),
        first=sum(kinds[0] == kind for kinds in found),
        false=sum(any(other != kind for other in kinds[1:]) for kinds in found),
    )


def cell(counts):
    """Right first findings, false second ones and detections, marked if a target is missed."""
    first, false, detected = counts["first"], counts["false"], counts["detected"]
    missed = first < 0.9 * detected or false > 0.1 * detected
    return f"{first}, {false} of {detected}{', missed' if missed else ''}"


def print_tables(repeats, sizes=SIZES, dimensions=DIMENSIONS):
    print(f"N = {NUM_SIMULATIONS}, S = {NUM_DRAWS}, level 0.01, {repeats} repeats of each setting.")
    print("Cells: planted kind first (target 90%), false second kind (10%) of detections.\n")
    header("Planted", *(f"Size {size:g}" for size in sizes), "Runs in each")
    by_dimensions = collections.defaultdict(collections.Counter)
    for fault in FAULTS:
        by_size = collections.defaultdict(collections.Counter)
        for size, setting in itertools.product(sizes, settings(fault, dimensions)):
            seeds = range(FIRST_SEED, FIRST_SEED + repeats)
            counts = tally(fault, [kinds_named(fault, size, setting, seed) for seed in seeds])
            by_size[size] += counts
            by_dimensions[setting[0]] += counts
        row(f"`{fault.__name__}`", *map(cell, by_size.values()), by_size[sizes[0]]["runs"])
    print()
    header("Dimensions", *dimensions, "All")
    columns = [by_dimensions[count] for count in dimensions]
    row("All kinds", *map(cell, columns), cell(sum(columns, collections.Counter())))
