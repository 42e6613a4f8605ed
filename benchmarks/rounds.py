"""Error rates on the simulations of a proposal, and on data sets of varying size."""

import argparse
import collections

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

import sbival
from benchmarks.families import NUM_DRAWS
from benchmarks.measuring import header, row

NOISE, OBSERVED = 0.5, np.array([1.0, -2.0])
PRIOR = dist.Uniform(-5 * np.ones(2), 5 * np.ones(2))
RADIUS = 1.0


def in_disc(theta):
    return jnp.where(((theta - OBSERVED) ** 2).sum() < RADIUS**2, 0.0, -jnp.inf)


def from_disc(random, count):
    turn = RADIUS * np.sqrt(random.random(count)) * np.exp(2j * np.pi * random.random(count))
    return OBSERVED + np.column_stack([turn.real, turn.imag])


PROPOSALS = {
    "Gaussian": (dist.Normal(OBSERVED, NOISE), lambda r, n: r.normal(OBSERVED, NOISE, (n, 2))),
    "truncated": (in_disc, from_disc),
}
POSTERIORS = {
    "right": lambda x, z: x + NOISE * z,
    "takes a Gaussian proposal for its prior": lambda x, z: (x + OBSERVED + 2**0.5 * NOISE * z) / 2,
    "biased by 0.3 sd": lambda x, z: x + NOISE * (z + np.array([0.3, 0])),
    "20% too narrow": lambda x, z: x + 0.8 * NOISE * z,
}


def later_round(seed, proposal, posterior, total=500, num_draws=NUM_DRAWS):
    """Draws, truths and data. The prior's edges lie so far off that the posterior is Gaussian."""
    random = np.random.default_rng([19, seed])
    theta = PROPOSALS[proposal][1](random, total)
    x = random.normal(theta, NOISE)
    return POSTERIORS[posterior](x[:, None], random.normal(size=(total, num_draws, 2))), theta, x


SET_FAULTS = {
    "right": lambda y: (y.sum(), len(y)),
    "reads the first 20 trials": lambda y: (y[:20].sum(), len(y[:20])),
    "takes every set to have 40": lambda y: (40 * y.mean(), 40),
    "overconfident under 15 trials": lambda y: (
        np.array([y.sum(), len(y)]) * (1 + 2 * (len(y) < 15))
    ),
}


def sets(seed, fault="right", total=500):
    """Draws, truths, and a list of data sets with 5 to 100 trials of N(theta, 1)."""
    random = np.random.default_rng([20, seed])
    theta = random.normal(size=total)
    data = [random.normal(own, size=random.integers(5, 101)) for own in theta]
    sums, counts = np.transpose([SET_FAULTS[fault](y) for y in data])
    draws = random.normal(sums / (counts + 1), (counts + 1) ** -0.5, (NUM_DRAWS, total)).T
    return draws, theta, data


def shares(verdicts):
    counts = collections.Counter(verdicts)
    return [f"{counts[name] / len(verdicts):.3f}" for name in ("fail", "inconclusive")]


def print_proposals(repeats):
    header("Proposal", "Posterior", "Fails", "Inconclusive", "Without log_proposal: inconclusive")
    for proposal, (density, _) in PROPOSALS.items():
        for posterior in POSTERIORS:
            told, untold = [], []
            for seed in range(repeats * (4 if posterior == "right" else 1)):
                draws, theta, x = later_round(seed, proposal, posterior)
                options = {"data": x, "log_prior": PRIOR, "level": 0.05, "seed": seed}
                told.append(sbival.check(draws, theta, log_proposal=density, **options).verdict)
                untold += [sbival.check(draws, theta, **options).verdict] if seed < 20 else []
            row(proposal, posterior, *shares(told), shares(untold)[1])


def print_sets(repeats):
    header("Posterior", "Fails", "Inconclusive")
    for fault in SET_FAULTS:
        verdicts = []
        for seed in range(repeats * (4 if fault == "right" else 1)):
            draws, theta, data = sets(seed, fault)
            verdicts.append(sbival.check(draws, theta, data=data, level=0.05, seed=seed).verdict)
        row(fault, *shares(verdicts))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100, help="four times as many if right")
    repeats = parser.parse_args().repeats
    sbival.tune_jax()
    print_proposals(repeats)
    print()
    print_sets(repeats)


if __name__ == "__main__":
    main()
