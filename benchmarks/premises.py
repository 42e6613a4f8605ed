"""Right posteriors whose test has a broken premise, and the same with a fault that must still fail.

Each case makes the arguments of `check` for theta ~ N(0, I) and y ~ N(theta, I) in two dimensions,
unless it says otherwise. `bias` shifts the first parameter's draws, in posterior sd.
"""

import argparse
import collections

import numpy as np
from scipy import signal, special, stats

import sbival
from benchmarks.measuring import header, row

LEVEL = 0.05
SD = 0.5**0.5
NUM_DRAWS = 99


def printed(values, digits=6):
    """The values as they come back from a text file with so many significant digits."""
    return np.char.mod(f"%.{digits}g", values).astype(float)


def gaussian(random, total, bias, truth=None, noise=None):
    truth = random.normal(size=(total, 2)) if truth is None else truth
    y = random.normal(truth)
    noise = random.normal(size=(total, NUM_DRAWS, 2)) if noise is None else noise
    return {"draws": y[:, None] / 2 + SD * np.add(noise, [bias, 0]), "truth": truth, "data": y}


def ten_data_sets_a_truth(random, total, bias):
    return gaussian(random, total, bias, random.normal(size=(total // 10, 2)).repeat(10, 0))


def truths_resampled(random, total, bias):
    pool = random.normal(size=(total // 4, 2))
    return gaussian(random, total, bias, random.choice(pool, total))


def one_parameter_repeats(random, total, bias):
    truth = random.normal(size=(total, 2))
    truth[:, 1] = np.tile(truth[: total // 10, 1], 10)
    return gaussian(random, total, bias, truth)


def discrete_truths_repeat(random, total, bias):
    """A count ~ Binomial(12, 1/2), with y ~ N(count, 16)."""
    truth, values = random.binomial(12, 0.5, total // 10).repeat(10), np.arange(13)
    y = random.normal(truth, 4)
    log_mass = stats.binom.logpmf(values, 12, 0.5) - (y[:, None] - values) ** 2 / 32
    below = special.softmax(log_mass, axis=1).cumsum(1)[:, None, :-1]
    draws = (below < random.random((total, NUM_DRAWS, 1))).sum(2)
    return {"draws": draws + round(1.6 * bias), "truth": truth, "data": y}


def one_truth_constant(random, total, bias):
    return gaussian(random, total, bias, random.normal(size=(total, 2)) * [1, 0])


def truths_on_a_grid(random, total, bias):
    """With noise of sd 0.1, and a grid that reaches far into the prior's tails."""
    truth = random.permutation(np.linspace(-5, 5, total))
    y = random.normal(truth, 0.1)
    noise = bias + random.normal(size=(total, NUM_DRAWS))
    return {"draws": y[:, None] / 1.01 + noise / 101**0.5, "truth": truth, "data": y}


def resampled_from(count):
    def case(random, total, bias):
        picks = random.integers(count, size=(total, NUM_DRAWS, 1))
        noise = np.take_along_axis(random.normal(size=(total, count, 2)), picks, 1)
        return gaussian(random, total, bias, noise=noise)

    return case


def autocorrelated(correlation):
    def case(random, total, bias):
        noise = random.normal(size=(total, NUM_DRAWS, 2))
        noise[:, 1:] *= (1 - correlation**2) ** 0.5
        return gaussian(random, total, bias, noise=signal.lfilter([1], [1, -correlation], noise, 1))

    return case


def sticky_chains(random, total, bias):
    """Each draw is repeated five times, on average."""
    fresh = random.random((total, NUM_DRAWS)) < 1 / 5
    source = np.maximum.accumulate(fresh * np.arange(NUM_DRAWS), axis=1)[..., None]
    noise = np.take_along_axis(random.normal(size=(total, NUM_DRAWS, 2)), source, 1)
    return gaussian(random, total, bias, noise=noise)


def antithetic_draws(random, total, bias):
    half = random.normal(size=(total, 16, 2))
    return gaussian(random, total, bias, noise=np.concatenate([half, -half], axis=1))


def stratified_draws(random, total, bias):
    strata = random.permuted(np.broadcast_to(np.arange(32)[:, None], (total, 32, 2)), axis=1)
    noise = special.ndtri((strata + random.random(strata.shape)) / 32)
    return gaussian(random, total, bias, noise=noise)


def one_key_for_all_fits(random, total, bias):
    noise = np.broadcast_to(random.normal(size=(NUM_DRAWS, 2)), (total, NUM_DRAWS, 2))
    return gaussian(random, total, bias, noise=noise)


def weighted(count, noise_sd):
    def case(random, total, bias):
        """Draws from the prior, weighted by a likelihood with this noise."""
        truth, draws = random.normal(size=(total, 2)), random.normal(size=(total, count, 2))
        y = random.normal(truth, noise_sd)
        log_weights = -(((y[:, None] - draws) / noise_sd) ** 2).sum(2) / 2
        draws[..., 0] += bias / (1 + noise_sd**-2) ** 0.5
        return {"draws": draws, "truth": truth, "data": y, "log_weights": log_weights}

    return case


def fits_lost_by_their_truth(random, total, bias):
    arguments = gaussian(random, total, bias)
    arguments["draws"][arguments["truth"][:, 0] - arguments["data"][:, 0] / 2 > SD] = np.nan
    return arguments


def a_printed_constant(random, total, bias):
    arguments = gaussian(random, total, bias)
    truth, draws = arguments["truth"], arguments["draws"]
    return arguments | {
        "truth": {"theta": truth, "third": np.full(total, 1 / 3)},
        "draws": {"theta": draws, "third": np.full(draws.shape[:2], 0.333333)},
    }


def a_date_in_six_digits(random, total, bias):
    arguments = gaussian(random, total, bias)
    for name in ("truth", "draws"):
        arguments[name][..., 1] = 2459000.123 + 0.01 * arguments[name][..., 1]
    arguments["draws"][..., 1] = printed(arguments["draws"][0, 0, 1])
    return arguments


def rounded_before_exp(scale):
    def case(random, total, bias):
        arguments = gaussian(random, total, bias)
        return arguments | {
            "truth": np.exp(scale * arguments["truth"]),
            "draws": np.exp(np.round(scale * arguments["draws"], 3)),
        }

    return case


def sparse_dirichlet(random, total, bias):
    """Four shares ~ Dirichlet(0.05), with ten counts. `bias` adds to the first concentration."""
    truth = random.dirichlet(np.full(4, 0.05), total)
    counts = random.multinomial(10, truth)
    gammas = random.gamma(0.05 + counts[:, None] + [bias, 0, 0, 0], size=(total, NUM_DRAWS, 4))
    return {"draws": gammas / gammas.sum(2, keepdims=True), "truth": truth, "data": counts}


# Name: the case, and a bias that its broken premise cannot explain.
CASES = {
    "ten data sets for each truth": (ten_data_sets_a_truth, 1),
    "truths resampled from a quarter as many": (truths_resampled, 1),
    "one parameter's truths repeat": (one_parameter_repeats, 1),
    "ten data sets for each discrete truth": (discrete_truths_repeat, 1),
    "the other parameter's truth is constant": (one_truth_constant, 1),
    "truths on a grid": (truths_on_a_grid, 1),
    "99 draws resampled from 99": (resampled_from(99), 0.3),
    "99 draws resampled from 30": (resampled_from(30), 0.3),
    "99 draws resampled from 3,000": (resampled_from(3000), 0.3),
    "autocorrelation of 0.3": (autocorrelated(0.3), 0.3),
    "autocorrelation of 0.8": (autocorrelated(0.8), 0.3),
    "autocorrelation of 0.99": (autocorrelated(0.99), 0.5),
    "sticky chains": (sticky_chains, 0.3),
    "antithetic draws": (antithetic_draws, 0.3),
    "stratified draws": (stratified_draws, 1),
    "one key for all fits": (one_key_for_all_fits, 1),
    "weights, effective size near 1 in some fits": (weighted(1000, 0.3), 0.5),
    "weights, effective size near 10": (weighted(100, 0.3), 1),
    "weights, effective size near 3": (weighted(100, 0.15), 3),
    "a sixth of the fits lost, by their truth": (fits_lost_by_their_truth, 2),
    "a constant in six digits": (a_printed_constant, 0.3),
    "a date in six digits": (a_date_in_six_digits, 0.3),
    "3 decimals before exp, sd 0.07": (rounded_before_exp(0.1), 0.3),
    "3 decimals before exp, sd 0.007": (rounded_before_exp(0.01), 1),
    "3 decimals before exp, sd 0.0014": (rounded_before_exp(0.002), 2),
    "Dirichlet(0.05), with exact zeros": (sparse_dirichlet, 0.3),
}


def report_of(name, seed, *, total=1000, faulty=False, level=LEVEL):
    """The report on one repeat of a case."""
    case, bias = CASES[name]
    arguments = case(np.random.default_rng([21, seed]), total, bias * faulty)
    return sbival.check(**arguments, seed=seed, level=level)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--num-simulations", type=int, default=1000)
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    options = parser.parse_args()
    total, repeats = options.num_simulations, options.repeats
    allowed = stats.binom.ppf(0.975, repeats, LEVEL)
    print(f"N = {total}, level {LEVEL}: chance allows {allowed:.0f} failures of {repeats}\n")
    header("Broken premise", "Pass", "Inconclusive", "Fail", "Added bias", "Then fails")
    for name in (name for name in CASES if options.only in name):
        right = collections.Counter(report_of(name, s, total=total).verdict for s in range(repeats))
        seeds = range(repeats, repeats + max(1, repeats // 5))
        caught = sum(report_of(name, s, total=total, faulty=True).verdict == "fail" for s in seeds)
        counts = (right[verdict] for verdict in ("pass", "inconclusive", "fail"))
        row(name, *counts, CASES[name][1], f"{caught} of {len(seeds)}")


if __name__ == "__main__":
    main()
