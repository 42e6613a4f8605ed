"""`validate` on an sbi posterior, and `compare_draws`, beside sbi's own diagnostics."""

import copy
import warnings

import jax
import numpy as np

import sbival
from benchmarks.measuring import header, installed, judged, median_seconds, row, seconds
from benchmarks.networks import TASKS, simulations
from benchmarks.observed import NoLog, tensor

TOTAL = 1000
REPEATS = 10
MCMC_FITS = 16
LEVEL = 0.05


def two_moons(seed, count):
    pairs = simulations(TASKS["two moons"], jax.random.key(seed), count)
    return [tensor(np.array(each)) for each in pairs]


def trained(epochs):
    import torch
    from sbi.inference import NPE
    from sbi.utils import BoxUniform

    torch.manual_seed(0)
    npe = NPE(BoxUniform(-torch.ones(2), torch.ones(2)), show_progress_bars=False, tracker=NoLog())
    npe.append_simulations(*two_moons(0, 3000)).train(max_num_epochs=epochs)
    return npe.build_posterior()


def by_sbi(posterior, theta, x, num_draws):
    """The least p-value of its marginal and TARP tests, which get half of the level each."""
    from sbi.diagnostics import check_tarp, run_sbc, run_tarp
    from sbi.diagnostics.sbc import check_uniformity_frequentist

    options = {"num_posterior_samples": num_draws, "show_progress_bar": False}
    ranks, _ = run_sbc(theta, x, posterior, **options)
    curve = run_tarp(theta, x, posterior, **options)
    marginals = check_uniformity_frequentist(ranks, num_draws)
    return 2 * min(len(marginals) * float(marginals.min()), check_tarp(*curve, len(x))[1])


def by_sbival(posterior, theta, x, num_draws):
    sampler = sbival.sbi_sampler(posterior, num_draws=num_draws)
    return sbival.validate(sbival.from_simulations(theta, x), sampler).p_value


def validation():
    posterior, pairs = trained(60), two_moons(1, TOTAL)
    header("Draws", "run_sbc and run_tarp, s", "validate, first call, s", "Later, s", "Ratios")
    for num_draws in (99, 1000):
        contenders = {
            work: lambda work=work, count=num_draws: work(posterior, *pairs, count)
            for work in (by_sbi, by_sbival)
        }
        first = seconds(contenders[by_sbival])
        theirs, ours = median_seconds(contenders, 3).values()
        ratios = "; ".join(judged(theirs / own, least=1) for own in (first, ours))
        row(num_draws, *(f"{own:.1f}" for own in (theirs, first, ours)), ratios)
    found = [
        [work(posterior, *two_moons(2 + seed, 200), 99) for work in (by_sbival, by_sbi)]
        for seed in range(REPEATS)
    ]
    ours, theirs = (np.array(found) <= LEVEL).sum(0)
    print(f"\nAt N = 200, sbival rejects that network {ours} times of {REPEATS}, and sbi {theirs}.")


def by_mcmc():
    """A likelihood network with sbi's default MCMC, for which both keep one step in ten."""
    import torch
    from sbi.diagnostics import run_sbc
    from sbi.inference import NLE

    torch.manual_seed(0)
    prior = torch.distributions.MultivariateNormal(torch.zeros(2), torch.eye(2))
    theta = prior.sample((1000 + MCMC_FITS,))
    x = theta + torch.randn_like(theta)
    nle = NLE(prior, show_progress_bars=False, tracker=NoLog())
    nle.append_simulations(theta[MCMC_FITS:], x[MCMC_FITS:]).train(max_num_epochs=20)
    posterior, pairs = nle.build_posterior(), (theta[:MCMC_FITS], x[:MCMC_FITS])

    def theirs(thin):
        # sbi counts the warm-up in kept steps, so each of these has its default of 200 steps.
        own = copy.copy(posterior)
        own.thin, own.warmup_steps = thin, posterior.warmup_steps // thin
        return lambda: run_sbc(*pairs, own, num_posterior_samples=100, show_progress_bar=False)[0]

    contenders = {"ours": lambda: by_sbival(posterior, *pairs, 100), 10: theirs(10), 1: theirs(1)}
    taken = median_seconds(contenders, 3)
    header(f"MCMC for {MCMC_FITS} data sets", "Seconds", "Times sbival's (target 1)")
    row("`validate`", f"{taken['ours']:.1f}", "")
    for name, thin in (("`run_sbc`, the same steps", 10), ("`run_sbc`, unthinned", 1)):
        row(name, f"{taken[thin]:.1f}", judged(taken[thin] / taken["ours"], least=1))


def _crescents(random, count, width):
    angle = random.uniform(-np.pi / 2, np.pi / 2, count)
    radius, side = random.normal(0.1, width, count), random.choice([-1, 1], (count, 1))
    return side * np.stack([radius * np.cos(angle) + 0.25, radius * np.sin(angle)], axis=1)


PAIRS = {
    "alike, D = 3": lambda r, n: r.normal(size=(2, n, 3)),
    "shifted by 1 sd, D = 1": lambda r, n: (r.normal(size=(n, 1)), r.normal(1, 1, (n, 1))),
    "shifted by 0.5 sd, D = 5": lambda r, n: (r.normal(size=(n, 5)), r.normal(0.5, 1, (n, 5))),
    "30% too wide, D = 10": lambda r, n: (r.normal(size=(n, 10)), r.normal(0, 1.3, (n, 10))),
    "skewed, D = 2": lambda r, n: (r.normal(1, 1, (n, 2)), r.exponential(size=(n, 2))),
    "crescents too thick": lambda r, n: (_crescents(r, n, 0.01), _crescents(r, n, 0.04)),
}


def two_samples():
    from sbi.utils.metrics import c2st

    header("Sets", "Draws", "C2ST", "sbi's MLP", "sbi's forest", "Seconds", "Times each (target 5)")
    sbival.compare_draws(*PAIRS["alike, D = 3"](np.random.default_rng(0), 50))
    for count in (1000, 10_000):
        for name, make in PAIRS.items():
            sets, values = make(np.random.default_rng(1), count), []

            def ours(sets=sets, values=values):
                values.append(sbival.compare_draws(*sets).c2st)

            def theirs(kind, sets=sets, values=values):
                return lambda: values.append(float(c2st(*map(tensor, sets), classifier=kind)))

            took = [seconds(work) for work in (ours, theirs("mlp"), theirs("rf"))]
            cells = [f"{own:.3f}{', missed' * (abs(own - values[0]) > 0.03)}" for own in values]
            ratios = "; ".join(judged(own / took[0], least=5) for own in took[1:])
            row(name, f"{count:,}", *cells, f"{took[0]:.2f}", ratios)


def main():
    warnings.simplefilter("ignore")
    if installed("sbi"):
        validation()
        print()
        by_mcmc()
        print()
        two_samples()


if __name__ == "__main__":
    main()
