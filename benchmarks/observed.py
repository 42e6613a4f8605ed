"""`check_observed` beside sbi's local C2ST and its MMD test of misspecification."""

import argparse
import time
import warnings

import numpy as np

import sbival
from benchmarks.measuring import header, installed, judged, row

LEVEL = 0.05
TOTAL = 1000
NUM_DRAWS = 99
SIZES = (2, 10, 50)


class Linear:
    """theta ~ N(0, I) in two dimensions, and x ~ N(A theta, I) in `size`."""

    def __init__(self, size):
        self.design = 2 * np.linalg.qr(np.random.default_rng(size).normal(size=(size, 2)))[0]
        self.sd = 5**-0.5
        self.observed = self.design @ [1.0, -0.5] + self.noise(np.random.default_rng(0))

    def noise(self, random):
        """Of the kind that says nothing of theta."""
        whole = random.normal(size=len(self.design))
        return whole - self.design @ (whole @ self.design) / 4

    def simulate(self, random, count):
        theta = random.normal(size=(count, 2))
        return theta, random.normal(theta @ self.design.T)

    def sampler(self, fault):
        def sample(random, x, count):
            mean = x @ self.design / 5
            z = random.normal(size=(len(x), count, 2))
            # The observed data have the posterior mean (0.8, -0.4).
            return mean[:, None] + self.sd * fault(z, (mean - [0.8, -0.4])[:, None])

        return sample


def _bump(gap):
    return np.exp(-(gap**2).sum(2, keepdims=True) / 0.8)


FAULTS = {
    "right": lambda z, gap: z,
    "wrong far away": lambda z, gap: z + 1.5 * (gap[..., :1] < -1.4),
    "biased nearby": lambda z, gap: z + _bump(gap) * [0, 0.6],
    "too wide nearby": lambda z, gap: z * (1 + 0.5 * _bump(gap)),
    "correlated nearby": lambda z, gap: (
        (z + 0.35 * _bump(gap) * z[..., ::-1]) / np.hypot(1, 0.35 * _bump(gap))
    ),
}


def tensor(array):
    import torch

    return torch.as_tensor(array, dtype=torch.float32)


def trained(model, count, epochs):
    """sbi's default flow, as a function like `Linear.sampler`'s."""
    import torch
    from sbi.inference import NPE

    torch.manual_seed(0)
    prior = torch.distributions.MultivariateNormal(torch.zeros(2), torch.eye(2))
    npe = NPE(prior, show_progress_bars=False, tracker=NoLog())
    npe.append_simulations(*map(tensor, model.simulate(np.random.default_rng(1), count)))
    network = npe.train(max_num_epochs=epochs)

    def sample(random, x, count):
        with torch.no_grad():
            return network.sample((count,), tensor(x)).swapaxes(0, 1).numpy()

    return sample


class NoLog:
    """Keeps sbi from writing a folder of logs."""

    def __getattr__(self, name):
        return lambda *args, **kwargs: None


def local(repeats):
    from sbi.diagnostics import LC2ST

    times = []
    header("Data dimensions", "Posterior", "sbival", "LC2ST")
    for size in SIZES:
        model, null = Linear(size), None
        samplers = {name: model.sampler(fault) for name, fault in FAULTS.items()}
        samplers["sbi flow, 1,000 simulations"] = trained(model, 1000, 200)
        for name, sample in samplers.items():
            found, x_o = [], tensor(model.observed[None])
            at_observed = tensor(sample(np.random.default_rng(2), model.observed[None], 10_000)[0])
            for seed in range(repeats):
                random = np.random.default_rng([size, seed])
                theta, x = model.simulate(random, TOTAL)
                run = sbival.Run(truth=theta, data=x, draws=sample(random, x, NUM_DRAWS))
                start = time.perf_counter()
                ours = sbival.check_observed(run, model.observed, level=2 * LEVEL, seed=seed)
                ours_took, start = time.perf_counter() - start, time.perf_counter()
                test = LC2ST(*map(tensor, (theta, x, run.draws[:, 0])), seed=seed, z_score=True)
                test.train_on_observed_data(verbosity=0)
                if null is None:
                    null = test.train_under_null_hypothesis(verbosity=0)
                    times.append([size, time.perf_counter() - start, ours_took])
                elif len(times[-1]) == 3:
                    times[-1].append(ours_took)
                if seed == 0:
                    by_chance = null.get_statistics_under_null_hypothesis(at_observed, x_o).scores
                statistic = test.get_statistic_on_observed_data(at_observed, x_o)
                found.append((ours.local.p_value, np.mean(np.ravel(by_chance) >= statistic)))
            row(size, name, *(f"{share:.2f}" for share in (np.array(found) <= LEVEL).mean(0)))
    print()
    header("Data dimensions", "LC2ST, s", "sbival, first call, s", "Later, s", "Ratios (target 10)")
    for size, theirs, *ours in times:
        ratios = "; ".join(judged(theirs / own, least=10) for own in ours)
        row(size, f"{theirs:.0f}", *(f"{own:.2f}" for own in ours), ratios)


def _smoothed(x, random):
    return (x + np.roll(x, 1, axis=1) * 0.6) / np.hypot(1, 0.6)


MISFITS = {
    "none": lambda x, random: x,
    "offset": lambda x, random: x + 3.5 / x.shape[1] ** 0.35,
    "gain": lambda x, random: x * (1 + 1.8 / x.shape[1] ** 0.5),
    "heavy-tailed noise": lambda x, random: x + 0.7 * random.standard_t(1.5, x.shape),
    "crosstalk": _smoothed,
}


def typicality(repeats):
    from sbi.diagnostics import calc_misspecification_mmd

    took = []
    header("Data dimensions", "Data sets", "Misfit", "sbival", "sbi's MMD")
    for size, count in [*((size, 1) for size in SIZES), (10, 10)]:
        model = Linear(size)
        for name, misfit in MISFITS.items():
            found = []
            for seed in range(repeats):
                random = np.random.default_rng([size, count, seed])
                (theta, x), real = model.simulate(random, 200), model.simulate(random, count)[1]
                draws = model.sampler(FAULTS["right"])(random, x, 9)
                observed = real + (misfit(real, random) - real) / count**0.5
                start = time.perf_counter()
                run = sbival.Run(truth=theta, data=x, draws=draws)
                ours = sbival.check_observed(
                    run, observed, independent=True, seed=seed
                ).typicality.p_value
                middle = time.perf_counter()
                theirs = calc_misspecification_mmd(tensor(observed), tensor(x), n_shuffle=199)[0]
                took.append((middle - start, time.perf_counter() - middle))
                found.append((ours, theirs))
            shares = (np.array(found) <= LEVEL).mean(0)
            row(size, count, name, *(f"{share:.2f}" for share in shares))
    ours, theirs = 1000 * np.median(took, 0)
    print(f"\nMedian times: {ours:.0f} ms for all of check_observed, {theirs:.0f} ms for sbi.")


def false_alarms(repeats):
    header("Data dimensions", "Typicality", "Local", "The verdict", "Inconclusive")
    for size in SIZES:
        model, found = Linear(size), []
        for seed in range(repeats):
            random = np.random.default_rng([size, seed, 1])
            theta, x = model.simulate(random, 401)
            draws = model.sampler(FAULTS["right"])(random, x[1:], NUM_DRAWS)
            run = sbival.Run(truth=theta[1:], data=x[1:], draws=draws)
            answer = sbival.check_observed(run, x[0], level=LEVEL, seed=seed)
            alarms = [part.p_value <= LEVEL for part in (answer.typicality, answer.local, answer)]
            found.append([*alarms, answer.verdict == "inconclusive"])
        row(size, *(f"{share:.3f}" for share in np.mean(found, 0)))


def main():
    parts = {"local": (local, 20), "typicality": (typicality, 100), "level": (false_alarms, 1000)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    warnings.simplefilter("ignore")
    for name in parser.parse_args().parts or parts:
        measure, repeats = parts[name]
        if name == "level" or installed("sbi"):
            print(f"{name}: the share of {repeats:,} repeats rejected at level {LEVEL}.\n")
            measure(repeats)
            print()


if __name__ == "__main__":
    main()
