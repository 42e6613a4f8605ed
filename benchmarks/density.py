"""The test of every draw: its power beside the ranks', its false alarms, and its cost."""

import argparse
import dataclasses
import functools
import time

import jax.numpy as jnp
import numpy as np
from jax.scipy import stats

import sbival
from benchmarks import models
from benchmarks.families import NUM_DRAWS, Gaussian, Skewed
from benchmarks.measuring import header, in_new_process, judged, row
from sbival.cli import demo
from sbival.core.columns import take_rows
from sbival.core.density import density_of_terms
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.density import diagnostic
from sbival.diagnostics.verdict import pipeline

NUM_FITS = 50
FAULTS = {
    "right": (0, 1),
    "biased by 0.1 sd": (0.1, 1),
    "8% too narrow": (0, 0.92),
    "8% too wide": (0, 1.08),
}


def planted(run, site, bias, spread):
    """The run with one scalar site's draws moved and stretched."""
    draws = run.draws[site]
    mean, sd = draws.mean(1, keepdims=True), draws.std(1, keepdims=True)
    moved = mean + spread * (draws - mean) + bias * sd
    return dataclasses.replace(run, draws=run.draws | {site: moved.astype(draws.dtype)})


def groups_of(run):
    for start in range(0, run.num_simulations, NUM_FITS):
        truth, data, draws, info = take_rows(
            (run.truth, run.data, run.draws, run.info), slice(start, start + NUM_FITS)
        )
        yield dataclasses.replace(run, truth=truth, data=data, draws=draws, info=info)


def print_power(repeats):
    print(f"NUTS, N = {NUM_FITS}, level 0.01, {repeats} repeats\n")
    header("Model", "Fault", "Verdict fails", "Without the density", "Names the parameter")
    X = np.random.default_rng(0).normal(size=(40, 8)) + 0.5
    cases = {
        "eight schools, mu": ((demo.non_centred, demo.SIGMA, demo.EFFECTS), "mu", FAULTS),
        "regression on 8, intercept": (
            (models.linear_regression, X, np.zeros(40)),
            "intercept",
            FAULTS,
        ),
        "centred eight schools": (
            (demo.centred, demo.SIGMA, demo.EFFECTS),
            "tau",
            {"its funnel": (0, 1)},
        ),
    }
    for title, (call, site, faults) in cases.items():
        model = sbival.from_numpyro(*call)
        run = sbival.simulate(model, model.nuts(thinning=10), num_simulations=NUM_FITS * repeats)
        for fault, sizes in faults.items():
            counts = np.zeros(3)
            for seed, group in enumerate(groups_of(planted(run, site, *sizes))):
                report = sbival.check(group, seed=seed)
                alone = sbival.check(group, seed=seed, exclude="density")
                named = report.verdict == "fail" and report.diagnosis[0].quantities[:1] == (site,)
                counts += [report.verdict == "fail", alone.verdict == "fail", named]
            row(title, fault, *(f"{count / repeats:.2f}" for count in counts))


class Simplex:
    """Shares ~ Dirichlet(0.7), with counts. The log prior is finite off the simplex too."""

    def simulate(self, random, count):
        shares = random.dirichlet(np.full(4, 0.7), count)
        return shares, random.multinomial(6, shares)

    def posterior(self, random, y):
        weights = random.gamma(0.7 + y[:, None], 1, (len(y), NUM_DRAWS, 4))
        return weights / weights.sum(2, keepdims=True)

    def log_likelihood(self, shares, y):
        return (y * jnp.log(shares)).sum()


class Cauchy:
    """Data that say nothing of three Cauchy parameters."""

    def simulate(self, random, count):
        return random.standard_cauchy((count, 3)), random.normal(size=count)

    def posterior(self, random, y):
        return random.standard_cauchy((len(y), NUM_DRAWS, 3))

    def log_likelihood(self, theta, y):
        return 0.0


def gaussian(size, correlation):
    family = Gaussian(size, correlation)
    return family, lambda theta: -0.5 * theta @ family.precision @ theta


FAMILIES = {
    "10 Gaussians, correlation 0.9": gaussian(10, 0.9),
    "60 Gaussians": gaussian(60, 0.3),
    "skewed": (Skewed(), lambda rate: stats.gamma.logpdf(rate, 2, scale=0.5).sum()),
    "simplex": (Simplex(), lambda shares: -0.3 * jnp.log(shares).sum()),
    "Cauchy": (Cauchy(), lambda theta: stats.cauchy.logpdf(theta).sum()),
}


def p_value(family, log_prior, count, seed):
    """That of the density test alone, adjusted for its features."""
    random = np.random.default_rng([11, seed])
    truth, y = family.simulate(random, count)
    density = density_of_terms(log_prior, family.log_likelihood)
    run = sbival.Run(truth=truth, data=y, draws=family.posterior(random, y), density=density)
    outcome = pipeline.check_whole(run, Criteria(seed=seed, level=0.01), (diagnostic,))
    return outcome.details(diagnostic.DensityTest).p_values.min(initial=1)


def print_false_alarms(repeats):
    print(f"\nExact posteriors, {repeats} repeats\n")
    header("Family", "N", "At 0.05", "At 0.01")
    for name, (family, log_prior) in FAMILIES.items():
        for count in (10, 30):
            found = np.array([p_value(family, log_prior, count, seed) for seed in range(repeats)])
            row(name, count, *(f"{(found <= level).mean():.3f}" for level in (0.05, 0.01)))


def seconds_to_validate(tested):
    """The first call's, which compiles, and the second's."""
    sbival.tune_jax()
    times = []
    for _ in range(2):
        start = time.perf_counter()
        model = sbival.from_numpyro(demo.non_centred, demo.SIGMA, demo.EFFECTS)
        if not tested:
            model.details = dataclasses.replace(model.details, density=lambda: None)
        sbival.validate(model, model.nuts())
        times.append(time.perf_counter() - start)
    return times


def print_cost():
    timed = functools.partial(in_new_process, seconds_to_validate)
    without, tested = np.median([[timed(False), timed(True)] for _ in range(3)], axis=0)
    print()
    header("1,000 NUTS fits of eight schools", "Without, s", "With, s", "Added, %")
    for title, before, after in zip(("Cold", "Again"), without, tested, strict=True):
        row(title, f"{before:.1f}", f"{after:.1f}", judged(100 * (after / before - 1), most=10))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=("power", "false_alarms", "cost"))
    parser.add_argument(
        "--repeats", type=int, nargs=2, default=(30, 200), metavar=("POWER", "ALARMS")
    )
    options = parser.parse_args()
    sbival.tune_jax()
    if options.part in (None, "power"):
        print_power(options.repeats[0])
    if options.part in (None, "false_alarms"):
        print_false_alarms(options.repeats[1])
    if options.part in (None, "cost"):
        print_cost()


if __name__ == "__main__":
    main()
