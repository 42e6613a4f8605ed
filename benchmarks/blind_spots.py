"""Power on the faults of neural posteriors, with no likelihood, beside sbi's SBC and TARP."""

import argparse
import collections
import functools
import importlib

import jax
import numpy as np

import sbival
from benchmarks import networks
from benchmarks.measuring import header, installed, row
from benchmarks.power import LEVEL, sbi_checks

NUM_SIMULATIONS = 500
SETS = {
    "tuning": "subtle_faults",
    "held-out": "held_out_faults",
    "oblique-tuning": "oblique_faults",
    "oblique-held-out": "held_out_directions",
}
TRAINING_STEPS = (100, 1000, 10_000)


def measure(arrays, repeats, with_sbi):
    """The rates of sbival and sbi, and our usual first finding. `arrays(seed)` makes one run."""
    detected, kinds = [], collections.Counter()
    for seed in range(repeats):
        draws, truth, data = arrays(seed)
        report = sbival.check(draws, truth, data=data, level=LEVEL, seed=seed)
        kinds.update(finding.kind for finding in report.diagnosis[:1])
        peer = sbi_checks(draws, truth, seed) <= LEVEL if with_sbi else np.nan
        detected.append([report.verdict == "fail", peer])
    usual = "".join(f"{kind} ({n}/{kinds.total()})" for kind, n in kinds.most_common(1))
    return np.mean(detected, axis=0), usual


def planted(fault, seed):
    return fault(np.random.default_rng([13, seed]), NUM_SIMULATIONS)


def print_faults(name, repeats, with_sbi):
    header(f"Kind, {name} set", "Fault", "sbival", "sbi", "Usual diagnosis")
    by_kind = collections.defaultdict(list)
    for kind, faults in importlib.import_module(f"benchmarks.{SETS[name]}").FAULTS.items():
        for fault in faults:
            rates, usual = measure(functools.partial(planted, fault), repeats, with_sbi)
            row(kind, fault.__name__.replace("_", " "), *(f"{rate:.2f}" for rate in rates), usual)
            by_kind[kind].append(rates)
    every = [rates for own in by_kind.values() for rates in own]
    for kind, own in (*by_kind.items(), ("all", every)):
        row(kind, "**Mean**", *(f"{rate:.2f}" for rate in np.mean(own, axis=0)), "")
    print("\nThe targets are a mean of 0.85, and 0.7 for shapes.\n")


@functools.partial(jax.jit, static_argnums=0)
def _fitted(simulator, network, seed):
    simulation_key, fit_key = jax.random.split(jax.random.key(1000 + seed))
    theta, y = networks.simulations(simulator, simulation_key, NUM_SIMULATIONS)
    sample = jax.vmap(functools.partial(networks.sample, network))
    return sample(jax.random.split(fit_key, NUM_SIMULATIONS), y), theta, y


def of_network(simulator, network, seed):
    return tuple(map(np.array, _fitted(simulator, network, seed)))


def print_networks(repeats, with_sbi):
    header("Task", "Training steps", "sbival", "sbi", "Usual diagnosis")
    for name, simulator in networks.TASKS.items():
        for steps in TRAINING_STEPS:
            network = networks.train(simulator, jax.random.key(0), steps, 8)
            arrays = functools.partial(of_network, simulator, network)
            rates, usual = measure(arrays, repeats, with_sbi)
            row(name, f"{steps:,}", *(f"{rate:.2f}" for rate in rates), usual)


def main():
    parts = [*SETS, "networks"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=50)
    parser.add_argument("--only", nargs="+", default=parts, choices=parts)
    options, with_sbi = parser.parse_args(), installed("sbi")
    print(f"N = {NUM_SIMULATIONS}, S = 99, level {LEVEL}, {options.repeats} repeats\n")
    for name in options.only:
        if name in SETS:
            print_faults(name, options.repeats, with_sbi)
        else:
            print_networks(options.repeats, with_sbi)


if __name__ == "__main__":
    main()
