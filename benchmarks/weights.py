"""False alarms and power with weighted draws: from importance sampling, and from dynesty."""

import argparse

import numpy as np
from scipy import special

import sbival
from benchmarks.measuring import header, installed, row

LEVEL = 0.05


def log_likelihood(theta, y, noise=1.0):
    return -(((y - theta) / noise) ** 2).sum(-1) / 2


def simulations(random, total, size=2, noise=1.0):
    truth = random.normal(size=(total, size))
    return truth, random.normal(truth, noise)


def importance_fails(seed, *, count, sd, size=2, noise=1.0, from_prior=False, fault=None):
    """At N = 500, with `count` draws from a Gaussian proposal of this sd."""
    truth, y = simulations(random := np.random.default_rng(seed), 500, size, noise)
    centre = y[:, None] / (1 + noise**2) * (not from_prior)
    draws = centre + sd * random.normal(size=(500, count, size))
    terms = {
        "likelihood": log_likelihood(draws, y[:, None], noise * (0.8 if fault == "noise" else 1)),
        "prior": log_likelihood(draws, 0),
        "proposal": -log_likelihood(draws, centre, sd),
    }
    logs = sum(own for name, own in terms.items() if name != fault)
    if fault == "clipped":
        logs = np.minimum(logs, np.quantile(logs, 0.7, axis=1, keepdims=True))
    report = sbival.check(
        draws, truth, data=y, log_weights=logs, seed=seed, level=LEVEL, axes="NSD"
    )
    return report.verdict == "fail", report.num_draws


def nested_fits(seed, total, noise=1.0):
    """Fits by dynesty with 50 live points, which take the noise to be `noise`; truths; and data."""
    import dynesty

    truth, y = simulations(random := np.random.default_rng(seed), total)
    fits = []
    for own in y:
        sampler = dynesty.NestedSampler(
            log_likelihood,
            special.ndtri,
            2,
            nlive=50,
            logl_args=(own, noise),
            rstate=random,
            bootstrap=0,
        )
        sampler.run_nested(dlogz=0.1, print_progress=False)
        fits.append(sbival.Fit(sampler.results.samples, log_weights=sampler.results.logwt))
    return fits, truth, y


WIDE = {"count": 99, "sd": 1.5}
IMPORTANCE = {
    "right: 99 draws, a proposal twice too wide": WIDE,
    "right: 500 draws, in 5 dimensions": {"count": 500, "sd": 1.1, "size": 5},
    "right: 500 draws from the prior": {"count": 500, "sd": 1.0, "from_prior": True},
    "right: 1,000 from the prior, with sharp data": {
        "count": 1000,
        "sd": 1.0,
        "from_prior": True,
        "noise": 0.3,
    },
    "the noise taken 20% too small": WIDE | {"fault": "noise"},
    "no term for the proposal": WIDE | {"fault": "proposal"},
    "no term for the prior": WIDE | {"fault": "prior"},
    "the top 30% of weights clipped": WIDE | {"fault": "clipped"},
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    parser.add_argument("--nested-repeats", type=int, default=30)
    options = parser.parse_args()
    header("Sampler", "Case", "N", "Median S", "Failed")

    def tell(sampler, case, total, results):
        failed, sizes = zip(*results, strict=True)
        row(sampler, case, total, f"{np.median(sizes):.0f}", f"{sum(failed)} of {len(failed)}")

    for name, case in IMPORTANCE.items():
        repeats = options.repeats // (4 if "fault" in case else 1)
        tell("importance", name, 500, [importance_fails(seed, **case) for seed in range(repeats)])
    if not installed("dynesty"):
        return

    def judged(fits, truth, y, weighted=True):
        given = fits if weighted else [fit.draws for fit in fits]
        report = sbival.check(given, truth, data=y, log_likelihood=log_likelihood, level=LEVEL)
        return report.verdict == "fail", report.num_draws

    right = [nested_fits(seed, 100) for seed in range(options.nested_repeats)]
    tell("dynesty", "right", 100, [judged(*own) for own in right])
    fits, truth, y = zip(*right, strict=True)
    together = [fit for own in fits for fit in own], np.concatenate(truth), np.concatenate(y)
    tell("dynesty", "right: all of those together", 100 * len(right), [judged(*together)])
    tell("dynesty", "the weights left out", 100, [judged(*own, weighted=False) for own in right])
    seeds = range(options.nested_repeats // 3)
    tell(
        "dynesty",
        "the noise taken 30% too small",
        100,
        [judged(*nested_fits(s, 100, 0.7)) for s in seeds],
    )


if __name__ == "__main__":
    main()
