"""How well the estimated error at an observation follows the true one, beside sbi's L-C2ST."""

import argparse
import re
import time
import warnings

import numpy as np
from scipy import stats

import sbival
from benchmarks.measuring import header, row
from benchmarks.observed import tensor
from benchmarks.recalibration import TASKS, by_sbi, run_of

OBSERVATIONS, TRAINING, TOTAL, MANY_DRAWS = 40, 1000, 1000, 2000


def size_of(biases):
    """The root mean square over the parameters."""
    return np.sqrt(np.mean(np.square(biases), axis=-1))


def estimated(answer, size):
    """An answer without a near simulation has no estimate, which counts as a bias of 0."""
    return [own.bias for own in answer.local.errors.values()] or [0.0] * size


def print_row(name, task):
    from sbi.diagnostics import LC2ST

    sampler = by_sbi(task, *task.simulate(0, TRAINING))
    run, (_, observed) = run_of(sampler, task.simulate(1, TOTAL)), task.simulate(3, OBSERVATIONS)
    draws = np.array(
        [np.vstack([sampler(k, x).draws for k in range(MANY_DRAWS // 99)]) for x in observed]
    )
    mean, sd = task.reference(observed)
    true, random = (draws.mean(1) - mean) / sd, np.random.default_rng(0)

    def simulator(theta):
        return task.noise(random, task.mean(np.asarray(theta)))

    found = {"run": [], "fresh": []}
    start = time.process_time()
    for seed, x in enumerate(observed):
        answer = sbival.check_observed(run, x, simulator=simulator, sampler=sampler, seed=seed)
        found["fresh"].append(estimated(answer, true.shape[1]))
    seconds = (time.process_time() - start) / OBSERVATIONS
    found["run"] = [estimated(sbival.check_observed(run, x), true.shape[1]) for x in observed]
    test = LC2ST(*map(tensor, (run.truth, run.data, run.draws[:, 0])), seed=0, z_score=True)
    test.train_on_observed_data(verbosity=0)
    pairs = zip(draws, observed, strict=True)
    theirs = [test.get_statistic_on_observed_data(tensor(own), tensor(x[None])) for own, x in pairs]
    sizes = [size_of(found["fresh"]), size_of(found["run"]), theirs]
    row(
        name,
        f"{size_of(true.ravel()):.2f}",
        "; ".join(f"{stats.spearmanr(own, size_of(true)).statistic:.2f}" for own in sizes),
        *(
            "; ".join(
                f"{measure(np.ravel(found[key]), true.ravel()):.2f}" for key in ("fresh", "run")
            )
            for measure in (lambda a, b: np.corrcoef(a, b)[0, 1], lambda a, b: size_of(a - b))
        ),
        f"{seconds:.1f}",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the tasks whose names match this")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sbival.tune_jax()
    header(
        "Task",
        "True bias",
        "Rank correlation of its size: fresh; the run alone; L-C2ST",
        "Correlation of each bias: fresh; the run alone",
        "Bias left unexplained: fresh; the run alone",
        "Seconds for each",
    )
    for name, task in TASKS.items():
        if re.search(options.only, name):
            print_row(name, task)


if __name__ == "__main__":
    main()
