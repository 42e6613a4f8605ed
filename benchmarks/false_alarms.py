"""How often right posteriors fail, with and without early stopping."""

import argparse

import numpy as np
from scipy import stats

import sbival
from benchmarks import subtle_faults
from benchmarks.families import FAMILIES, Gaussian, HeavyTailed
from benchmarks.measuring import header, row
from sbival.api.validate import EARLY_SHARE, planned_looks
from sbival.core.columns import checksum
from sbival.core.facts import RunFacts
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.verdict import pipeline
from sbival.diagnostics.verdict.combiner import combine

LEVELS = (0.05, 0.01)


def of_family(family, count):
    def arrays(random):
        truth, y = family.simulate(random, count)
        return family.posterior(random, y).astype(truth.dtype), truth, y, family.log_likelihood

    return count, arrays


def without_likelihood(fault, count):
    return count, lambda random: (*fault(random, count, broken=False), None)


CASES = {
    "Gaussian": of_family(FAMILIES["Gaussian"], 120),
    **{name: of_family(FAMILIES[name], 120) for name in ("skewed", "multimodal", "discrete")},
    "heavy tails": of_family(HeavyTailed(), 120),
    "correlation 0.95": of_family(Gaussian(8, 0.95), 100),
    "bends": without_likelihood(subtle_faults.turning_bend_lost, 250),
    "series": without_likelihood(subtle_faults.series_ignored, 100),
    "tiny": of_family(FAMILIES["Gaussian"], 12),
    "tiny, discrete": of_family(FAMILIES["discrete"], 40),
    "100 dimensions": of_family(FAMILIES["100 dimensions"], 64),
}


def p_values(arrays, count, seed):
    """The p-values that `validate` would give these arrays without `stop_early`, and with it.

    The two rank alike, so one pass through the diagnostics answers for both.
    """
    draws, truth, y, log_likelihood = arrays(np.random.default_rng([2000, seed]))
    criteria = Criteria(seed=seed, level=LEVELS[0])
    state, looks, early = pipeline.init(criteria, log_likelihood), planned_looks(count), []
    for start, stop in zip([0, *looks], [*looks, count], strict=True):
        own, facts = slice(start, stop), RunFacts(truth_checksum=checksum(truth[start:stop]))
        run = sbival.Run(truth=truth[own], data=y[own], draws=draws[own], facts=facts)
        state = pipeline.update(state, run)
        share = EARLY_SHARE / len(looks) if stop in looks else 1.0
        early.append(combine(pipeline.finish(state).evidence, share).p_value)
    final = early.pop()
    return final, min([*early, final / (1 - EARLY_SHARE) if looks else final])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2000)
    parser.add_argument("--only", nargs="+", default=CASES, choices=CASES, metavar="FAMILY")
    options = parser.parse_args()
    limits = [stats.binom.ppf(0.975, options.repeats, level) / options.repeats for level in LEVELS]
    print(f"{options.repeats} repeats: chance allows {limits[0]:.3f} and {limits[1]:.3f}\n")
    header("Family", "N", *(f"At {level}{early}" for early in ("", ", early") for level in LEVELS))
    for name in options.only:
        count, arrays = CASES[name]
        found = np.array([p_values(arrays, count, seed) for seed in range(options.repeats)])
        row(name, count, *(f"{(own <= level).mean():.4f}" for own in found.T for level in LEVELS))


if __name__ == "__main__":
    main()
