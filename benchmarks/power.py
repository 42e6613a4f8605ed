"""How often the default verdict and its peers detect planted faults, and how well it names them."""

import argparse
import collections

import numpy as np
from scipy import stats

import sbival
from benchmarks.diagnoses import print_tables
from benchmarks.families import FAMILIES, NUM_DRAWS
from benchmarks.faults import CASES
from benchmarks.measuring import header, installed, row

NUM_SIMULATIONS = 300
LEVEL = 0.05


def marginal_chi_square(draws, truth, seed):
    ranks = sbival.simulation_based_calibration_ranks(draws, truth, key=seed)
    return sbival.sbc_uniformity_pvalue(ranks, n_bins=20)["bonferroni_min_p_value"]


def tarp_package(draws, truth, seed):
    """The package gives a curve and no test, so its largest gap goes to Kolmogorov's."""
    import tarp

    coverage, alpha = tarp.get_tarp_coverage(draws.swapaxes(0, 1), truth, norm=True, seed=seed)
    return stats.kstwo.sf(np.abs(coverage - alpha).max(), len(truth))


def sbi_checks(draws, truth, seed):
    """Its KS test of each marginal and its TARP test, with half of the level each."""
    import torch
    from sbi.diagnostics import sbc
    from sbi.diagnostics import tarp as sbi_tarp

    torch.manual_seed(seed)
    samples = torch.as_tensor(draws, dtype=torch.float32).transpose(0, 1)
    thetas = torch.as_tensor(truth, dtype=torch.float32)
    ranks = sbc._run_sbc(thetas, thetas, samples, show_progress_bar=False)
    marginal = float(sbc.check_uniformity_frequentist(ranks, NUM_DRAWS).min()) * truth.shape[1]
    references = sbi_tarp.get_tarp_references(thetas, samples)
    curve = sbi_tarp._run_tarp(samples, thetas, references, z_score_theta=True)
    return 2 * min(marginal, sbi_tarp.check_tarp(*curve, len(truth))[1])


PACKAGES = {"tarp": tarp_package, "sbi": sbi_checks}


def measure(number, family, fault, size, peers, repeats):
    """Detections by each method, and the first diagnosis of each of ours."""
    detected, diagnoses = collections.Counter(), collections.Counter()
    for seed in range(repeats):
        random = np.random.default_rng([number, seed])
        truth, y = family.simulate(random, NUM_SIMULATIONS)
        draws = fault(family, random, y, size).astype(truth.dtype)
        options = {"data": y, "level": LEVEL, "seed": seed}
        report = sbival.check(draws, truth, log_likelihood=family.log_likelihood, **options)
        detected["sbival"] += report.verdict == "fail"
        detected["no log-lik"] += sbival.check(draws, truth, **options).verdict == "fail"
        diagnoses.update(finding.kind for finding in report.diagnosis[:1])
        for name, peer in peers.items():
            detected[name] += bool(peer(draws, truth, seed) <= LEVEL)
    return {name: count / repeats for name, count in detected.items()}, diagnoses


def right_posterior(family, random, y, size):
    return family.posterior(random, y)


def print_detections(repeats):
    peers = {"chi-square": marginal_chi_square}
    peers |= {name: peer for name, peer in PACKAGES.items() if installed(name)}
    methods = ["sbival", "no log-lik", *peers]
    print(f"N = {NUM_SIMULATIONS}, S = {NUM_DRAWS}, level {LEVEL}, {repeats} repeats\n")
    header("Family", "Fault", "Size", *methods, "Usual diagnosis")
    controls = [(name, right_posterior, None, None) for name in ("Gaussian", "discrete")]
    all_rates, named, scored = [], 0, 0
    for number, (name, fault, size, kind) in enumerate(CASES + controls):
        rates, diagnoses = measure(number, FAMILIES[name], fault, size, peers, repeats)
        usual = "".join(f"{k} ({n}/{diagnoses.total()})" for k, n in diagnoses.most_common(1))
        cells = [name, fault.__name__.replace("_", " "), str(size or "")]
        row(*cells, *(f"{rates[method]:.2f}" for method in methods), usual)
        if fault is not right_posterior:
            all_rates.append([rates[method] for method in methods])
        if kind:
            named, scored = named + diagnoses[kind], scored + diagnoses.total()
    means = np.mean(all_rates, axis=0)
    row("", "**Mean over faults**", "", *(f"{mean:.2f}" for mean in means), "")
    print(f"\nsbival {means[0]:.3f} (target 0.9), peers {means[2:].mean():.3f} (wanted near 0.3)")
    print(f"sbival's lowest rate: {min(rates[0] for rates in all_rates):.2f}")
    print(f"Bias, narrowness or width named first in {named} of {scored} detections (target 90%)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    parser.add_argument("--diagnosis", action="store_true", help="only the table of diagnoses")
    parser.add_argument("--diagnosis-repeats", type=int, default=4)
    options = parser.parse_args()
    if not options.diagnosis:
        print_detections(options.repeats)
        print()
    print_tables(options.diagnosis_repeats)


if __name__ == "__main__":
    main()
