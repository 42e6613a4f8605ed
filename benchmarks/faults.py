"""Faults to plant. Each takes (family, random, y, size) and returns draws [N, S, D]."""

import numpy as np


def _split(family, random, y):
    """A right fit as its mean, from other draws, and the deviations from that."""
    mean = np.mean([family.posterior(random, y).mean(1, keepdims=True) for _ in range(2)], axis=0)
    draws = family.posterior(random, y)
    return mean, draws - mean


def bias_in_one(family, random, y, size):
    draws = family.posterior(random, y)
    draws[..., 0] += size * draws[..., 0].std(1, keepdims=True)
    return draws


def bias_in_all(family, random, y, size):
    draws = family.posterior(random, y)
    return draws + size * draws.std(1, keepdims=True)


def too_narrow(family, random, y, size):
    mean, deviations = _split(family, random, y)
    return mean + (1 - size) * deviations


def too_wide(family, random, y, size):
    return too_narrow(family, random, y, -size)


def one_too_narrow(family, random, y, size):
    mean, deviations = _split(family, random, y)
    deviations[..., 0] *= 1 - size
    return mean + deviations


def correlation_lost(family, random, y, size):
    """Each parameter's draws are shuffled apart: a mean-field fit with the right marginals."""
    return random.permuted(family.posterior(random, y), axis=1)


def correlation_added(family, random, y, size):
    """A share `size` of the variance is common to all parameters."""
    mean, deviations = _split(family, random, y)
    common = random.standard_normal((*deviations.shape[:2], 1)) * deviations.std((0, 1))
    return mean + (1 - size) ** 0.5 * deviations + size**0.5 * common


def returns_the_prior(family, random, y, size):
    return family.posterior(random, y[:, :0])


def drops_an_observation(family, random, y, size):
    return family.posterior(random, y[:, 1:])


def prior_too_tight(family, random, y, size):
    return family.posterior(random, y, prior_weight=1 + size)


def bias_follows_data(family, random, y, size):
    """The mean overshoots by `size` posterior sd for each sd of the data."""
    draws, signal = family.posterior(random, y), y.mean(1, keepdims=True)
    return draws + size * draws.std(1, keepdims=True) * (signal - signal.mean(0)) / signal.std(0)


def tails_cut(family, random, y, size):
    """The share `size` of each fit's draws that lie farthest out are replaced by others."""
    draws = family.posterior(random, y)
    distance = (((draws - draws.mean(1, keepdims=True)) / draws.std(1, keepdims=True)) ** 2).sum(-1)
    inner = np.argsort(distance, axis=1)[:, : round(draws.shape[1] * (1 - size))]
    chosen = random.permuted(np.resize(inner.T, draws.shape[1::-1]).T, axis=1)
    return np.take_along_axis(draws, chosen[..., None], axis=1)


def skew_lost(family, random, y, size):
    """Gaussian draws with the right mean and sd, mixed in with the share `size`."""
    draws, other = family.posterior(random, y), family.posterior(random, y)
    normal = random.normal(other.mean(1, keepdims=True), other.std(1, keepdims=True), draws.shape)
    return np.where(random.random((*draws.shape[:2], 1)) < size, np.abs(normal), draws)


def modes_misweighted(family, random, y, size):
    """The likelier mode gets too much: its log odds are raised by the share `size`."""
    return family.posterior(random, y, odds_power=1 + size)


def off_by_one(family, random, y, size):
    """A share of the draws of one count is one too high."""
    draws = family.posterior(random, y)
    draws[..., 0] += random.random(draws.shape[:2]) < size
    return draws


def fits_swapped(family, random, y, size):
    """A share of the fits saw another simulation's data."""
    swapped = random.random(len(y)) < size
    return family.posterior(random, np.where(swapped[:, None, None], np.roll(y, 1, 0), y))


# Sizes were set by the peers' detection rate alone, on other seeds: near 0.35 where they can see
# the fault at all. For the discrete family sbi was left out of that, as it rejects right posteriors
# there too. The last entry is the diagnosis that counts as right, where one is scored.
CASES = [
    ("Gaussian", bias_in_one, 0.23, "bias"),
    ("Gaussian", too_narrow, 0.12, "too_narrow"),
    ("Gaussian", too_wide, 0.14, "too_wide"),
    ("Gaussian", one_too_narrow, 0.21, "too_narrow"),
    ("Gaussian", correlation_lost, None, None),
    ("Gaussian", returns_the_prior, None, None),
    ("Gaussian", drops_an_observation, None, None),
    ("Gaussian", bias_follows_data, 0.22, None),
    ("Gaussian", tails_cut, 0.07, None),
    ("skewed", bias_in_all, 0.1, "bias"),
    ("skewed", too_narrow, 0.115, "too_narrow"),
    ("skewed", skew_lost, 0.75, None),
    ("skewed", prior_too_tight, 0.35, None),
    ("skewed", fits_swapped, 0.2, None),
    ("multimodal", modes_misweighted, 1.3, None),
    ("multimodal", correlation_lost, None, None),
    ("discrete", off_by_one, 0.35, "bias"),
    ("discrete", prior_too_tight, 0.37, None),
    ("discrete", returns_the_prior, None, None),
    ("100 dimensions", bias_in_all, 0.1, "bias"),
    ("100 dimensions", too_narrow, 0.04, "too_narrow"),
    ("100 dimensions", too_wide, 0.035, "too_wide"),
    ("100 dimensions", correlation_added, 0.1, None),
]
