"""recalibrate on really trained networks and on mean-field VI, beside plain conformal widening."""

import argparse
import re
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import sbival
from benchmarks.families import NUM_DRAWS
from benchmarks.measuring import header, installed, judged, row
from benchmarks.observed import NoLog, tensor

TRAINING, CALIBRATION, FRESH, WITH_REFERENCE = 1000, 1000, 4000, 150
LEVELS = np.array([0.68, 0.9])
PRIOR_DRAWS = 200_000


class Task(NamedTuple):
    """Both functions take batches. `log_likelihood(mean, x)` reads what `mean(theta)` gives."""

    prior: Callable
    mean: Callable
    noise: Callable
    log_likelihood: Callable
    bounds: tuple | None = None

    def simulate(self, seed, count):
        random = np.random.default_rng([17, seed])
        theta = self.prior(random, count)
        return theta.astype("f4"), self.noise(random, self.mean(theta)).astype("f4")

    def reference(self, data):
        """The posterior's mean and sd for each data set, by importance sampling from the prior."""
        theta = self.prior(np.random.default_rng(0), PRIOR_DRAWS)
        mean, moments = self.mean(theta), []
        for x in data:
            weights = special.softmax(self.log_likelihood(mean, x))
            centre = weights @ theta
            moments.append([centre, np.sqrt(weights @ (theta - centre) ** 2)])
        return np.swapaxes(moments, 0, 1)


def box(low, high):
    return lambda random, count: random.uniform(low, high, (count, len(low)))


def gaussian_task(prior, mean, sd, bounds=None):
    def log_likelihood(mean, x):
        return (mean @ x - np.einsum("np,np->n", mean, mean) / 2) / sd**2

    return Task(prior, mean, lambda random, mean: random.normal(mean, sd), log_likelihood, bounds)


def infected(theta):
    """The log of the infected share of an SIR epidemic, on every fourth of 40 days."""
    (rate, recovery, start), shares = theta.T, []
    healthy, ill = 1 - start, start
    for _ in range(40):
        new = healthy * -np.expm1(-rate * ill)
        healthy, ill = healthy - new, ill + new - recovery * ill
        shares.append(np.log(ill))
    return np.stack(shares[3::4], axis=1)


def moons_centre(theta):
    return np.stack([-np.abs(theta.sum(1)), theta[:, 1] - theta[:, 0]], axis=1) / 2**0.5 + [0.25, 0]


def moons_noise(random, centre):
    turn = np.exp(1j * random.uniform(-np.pi / 2, np.pi / 2, len(centre)))
    arc = random.normal(0.1, 0.01, len(centre)) * turn
    return centre + np.stack([arc.real, arc.imag], axis=1)


def moons_log_likelihood(centre, x):
    radius = np.hypot(*(x - centre).T)
    return np.where(x[0] > centre[:, 0], -((radius - 0.1) ** 2) / 2e-4 - np.log(radius), -np.inf)


DESIGN = np.random.default_rng(0).normal(size=(3, 8)) + 1
TIMES = np.linspace(0, 3, 12)
EPIDEMIC, DECAY = ([0.3, 0.05, 0.001], [1.0, 0.3, 0.02]), ([2.0, 0.2], [30.0, 2.0])
TASKS = {
    "regression": gaussian_task(lambda r, n: r.normal(size=(n, 3)), lambda t: t @ DESIGN, 1.0),
    "epidemic": gaussian_task(box(*EPIDEMIC), infected, 0.4, EPIDEMIC),
    "decaying counts": Task(
        box(*DECAY),
        lambda theta: np.log(theta[:, :1]) - theta[:, 1:] * TIMES,
        lambda random, log_rate: random.poisson(np.exp(log_rate)),
        lambda log_rate, x: log_rate @ x - np.exp(log_rate).sum(1),
        DECAY,
    ),
    "two moons": Task(
        box([-1, -1], [1, 1]), moons_centre, moons_noise, moons_log_likelihood, ([-1, -1], [1, 1])
    ),
}


def by_sbi(task, theta, x):
    import torch
    from sbi.inference import NPE
    from sbi.utils import BoxUniform

    torch.manual_seed(0)
    size = theta.shape[1]
    prior = torch.distributions.MultivariateNormal(torch.zeros(size), torch.eye(size))
    prior = BoxUniform(*map(tensor, task.bounds)) if task.bounds else prior
    npe = NPE(prior, show_progress_bars=False, tracker=NoLog())
    npe.append_simulations(tensor(theta), tensor(x)).train(max_num_epochs=40, learning_rate=2e-3)
    return sbival.sbi_sampler(npe.build_posterior())


def by_flowjax(task, theta, x):
    from flowjax import bijections, distributions, flows, train

    (centre, scale), (middle, unit) = ((a.mean(0), a.std(0)) for a in (theta, x))
    key, base = jax.random.key(0), distributions.Normal(jnp.zeros(theta.shape[1]))
    flow = flows.masked_autoregressive_flow(key, base_dist=base, cond_dim=x.shape[1], flow_layers=3)
    pairs = (theta - centre) / scale, (x - middle) / unit
    options = {"max_epochs": 40, "learning_rate": 2e-3, "show_progress": False}
    flow, _ = train.fit_to_data(key, flow, pairs, **options)
    flow = distributions.Transformed(flow, bijections.Affine(centre, scale))
    return lambda key, x: flow.sample(key, (NUM_DRAWS,), condition=(x - middle) / unit)


def by_mean_field(task, theta, x):
    """It needs the likelihood, so it serves the regression alone, and learns from no simulation."""
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer.autoguide import AutoNormal

    def model(x):
        theta = numpyro.sample("theta", dist.Normal(jnp.zeros(3), 1).to_event(1))
        numpyro.sample("x", dist.Normal(theta @ DESIGN, 1).to_event(1), obs=x)

    svi = sbival.numpyro_samplers(model, x[0]).svi(AutoNormal)
    return lambda key, x: svi(key, {"x": x}).draws["theta"]


def run_of(sampler, pairs):
    return sbival.simulate(sbival.from_simulations(*pairs), sampler, num_simulations=len(pairs[0]))


def covered(run, draws):
    """[level, N, D]. The j-th of 99 draws is the quantile j / 100."""
    ranks = (draws < run.truth[:, None]).sum(1)
    return np.abs(ranks - NUM_DRAWS / 2) < 50 * LEVELS[:, None, None]


def widened(run, draws):
    """Each parameter stretched about its median, by the factor that gives `run` a 90% coverage."""
    low, middle, high = np.sort(run.draws, axis=1)[:, [4, 49, 94]].swapaxes(0, 1)
    needed = np.maximum(
        (run.truth - middle) / (high - middle), (run.truth - middle) / (low - middle)
    )
    median = np.median(draws, axis=1, keepdims=True)
    return median + np.quantile(needed, 0.9, axis=0) * (draws - median)


def coverage_errors(run, draws):
    """The worst over parameters and levels: in all data, and in a quarter of their first axis."""
    held, scaled = covered(run, draws), (run.data - run.data.mean(0)) / run.data.std(0)
    order = np.argsort(scaled @ np.linalg.eigh(scaled.T @ scaled)[1][:, -1])
    errors = [
        np.abs(held[:, rows].mean(1) - LEVELS[:, None]).max()
        for rows in (order, *np.array_split(order, 4))
    ]
    return errors[0], max(errors[1:])


def energy(run, draws):
    points = (draws - run.truth[:, None]) / (run.draws.mean(1) - run.truth).std(0)
    apart = [np.linalg.norm(points - np.roll(points, k, 1), axis=2).mean(1) for k in range(1, 9)]
    return np.linalg.norm(points, axis=2).mean(1) - np.mean(apart, axis=0) / 2


def true_bias(draws, reference):
    """The rms over parameters and data sets, without the draws' own Monte Carlo error."""
    (mean, sd), draws = reference, draws[:WITH_REFERENCE]
    squares = ((draws.mean(1) - mean) ** 2 - draws.var(1) / NUM_DRAWS) / sd**2
    return np.sqrt(max(0, squares.mean()))


def print_row(title, task, fit, reference):
    training, calibration, fresh = map(task.simulate, range(3), (TRAINING, CALIBRATION, FRESH))
    sampler = fit(task, *training)
    seen, new = run_of(sampler, calibration), run_of(sampler, fresh)
    correction = sbival.recalibrate(seen)
    corrected = np.array(list(map(correction, new.draws, new.data)))
    every = new.draws, widened(seen, new.draws), corrected
    overall, by_quarter = np.transpose([coverage_errors(new, draws) for draws in every])
    before, *after = (energy(new, draws) for draws in every)
    gains = [100 * (own - before) / before.mean() for own in after]
    retrained = fit(task, *map(np.concatenate, zip(training, calibration, strict=True)))
    again = run_of(retrained, [part[:WITH_REFERENCE] for part in fresh]).draws
    row(
        title,
        *(
            "; ".join(f"{error:.3f}" for error in errors) + ", missed" * int(errors[2] > most)
            for errors, most in ((overall, 0.03), (by_quarter, 0.07))
        ),
        "; ".join(f"{gain.mean():+.1f} ± {gain.std() / FRESH**0.5:.1f}" for gain in gains),
        "; ".join(f"{true_bias(draws, reference):.2f}" for draws in (new.draws, corrected, again)),
    )


def print_corrections(only):
    fits = {"sbi": by_sbi, "flowjax": by_flowjax}
    header(
        "Task, sampler",
        "Coverage error: before; widened; corrected",
        "In the worst quarter",
        "Energy score, %: widened; corrected",
        "True bias: before; corrected; trained on all",
    )
    for name, task in TASKS.items():
        reference = task.reference(task.simulate(2, FRESH)[1][:WITH_REFERENCE])
        chosen = {library: fit for library, fit in fits.items() if installed(library)}
        chosen |= {"mean-field VI": by_mean_field} if name == "regression" else {}
        for library, fit in chosen.items():
            if re.search(only, title := f"{name}, {library}"):
                print_row(title, task, fit, reference)


def print_times():
    header("N, with D = 10", "Seconds", "For each 1,000")
    random = np.random.default_rng(0)
    for title, count in (
        ("1,000, first call", 1000),
        ("1,000", 1000),
        ("4,000", 4000),
        ("16,000", 16_000),
    ):
        y = random.normal(size=(count, 10)).astype("f4")
        values = y[:, None] + random.standard_normal((count, 1 + NUM_DRAWS, 10), "f4")
        run = sbival.Run(truth=values[:, 0], data=y, draws=0.8 * values[:, 1:])
        start = time.perf_counter()
        sbival.recalibrate(run)
        taken = time.perf_counter() - start
        row(title, f"{taken:.1f}", judged(1000 * taken / count, most=5))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the rows whose titles match this")
    parser.add_argument("--part", choices=("corrections", "times"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sbival.tune_jax()
    if options.part != "corrections":
        print_times()
    if options.part != "times":
        print_corrections(options.only)


if __name__ == "__main__":
    main()
