"""check_model_probabilities on three models with exact evidences, with and without faults."""

import argparse
import collections
import time

import numpy as np
from scipy import special, stats

import sbival
from benchmarks.measuring import header, judged, row

MEAN_SDS, NOISES = np.array([0.0, 1.0, 0.0]), np.array([1.0, 1.0, 1.5])
"""The models: no effect, an unknown mean, and more noise."""


def simulations(seed, total=500, trials=20, prior=None):
    random = np.random.default_rng([21, seed])
    models = random.choice(3, total, p=prior)
    means = random.normal(0, MEAN_SDS[models])
    return models, random.normal(means, NOISES[models], (trials, total)).T


def log_evidence(y):
    count, mean = y.shape[1], y.mean(1, keepdims=True)
    within = stats.norm.logpdf((y - mean)[..., None], 0, NOISES).sum(1)
    of_mean = stats.norm.logpdf(mean, 0, np.hypot(MEAN_SDS, NOISES / count**0.5))
    return within + of_mean - stats.norm.logpdf(0, 0, NOISES / count**0.5)


CASES = {
    "right": (log_evidence, {}),
    "right, 400 trials": (log_evidence, {"trials": 400}),
    "right, 30 simulations": (log_evidence, {"total": 30}),
    "log odds 1.5 times too large": (lambda y: 1.5 * log_evidence(y), {}),
    "simulated from the prior 0.5, 0.3, 0.2": (log_evidence, {"prior": [0.5, 0.3, 0.2]}),
    "log(2 pi) / 2 left out of one": (lambda y: log_evidence(y) + np.array([0, 0.92, 0]), {}),
    "reads 15 of 20 trials": (lambda y: log_evidence(y[:, :15]), {}),
    "reads 5 of 20 trials": (lambda y: log_evidence(y[:, :5]), {}),
    "ignores the data": (lambda y: np.zeros((len(y), 3)), {}),
}


def check(name, seed, level):
    evidence, options = CASES[name]
    models, y = simulations(seed, **options)
    return sbival.check_model_probabilities(
        true_models=models, log_evidence=evidence(y), data=y, level=level, seed=seed
    )


def print_rates(repeats):
    header("Evidences", "Fails", "First finding, and its cause")
    for name in CASES:
        reports = [
            check(name, seed, 0.05) for seed in range(repeats * (4 if "right" in name else 1))
        ]
        first = [
            (own.diagnosis[0].kind, own.diagnosis[0].cause) for own in reports if own.diagnosis
        ]
        found = collections.Counter(first).most_common(2 * ("right" not in name))
        told = "; ".join(f"{kind}, {cause}: {count}" for (kind, cause), count in found)
        row(name, f"{len(first) / len(reports):.3f}", told)


def print_times():
    random = np.random.default_rng(0)
    logits = 2 * random.standard_normal((1_000_000, 10), np.float32)
    probs, labels = (
        special.softmax(logits, axis=1),
        (logits + random.gumbel(size=logits.shape)).argmax(1),
    )
    names = np.array([f"class {k}" for k in range(10)], object)[labels]
    calls = {
        "check_classifier": lambda: sbival.predictive.check_classifier(probs, labels),
        "check_classifier, labels as text": lambda: sbival.predictive.check_classifier(
            probs, names
        ),
        "check_model_probabilities": lambda: sbival.check_model_probabilities(probs, labels),
    }
    header("A million rows of ten classes", "First call, s", "Later, s (target 2)")
    for title, call in calls.items():
        times = []
        for _ in range(3):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        row(title, f"{times[0]:.2f}", judged(min(times[1:]), most=2))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100, help="four times as many if right")
    parser.add_argument("--part", choices=("rates", "times"))
    options = parser.parse_args()
    if options.part != "rates":
        print_times()
    if options.part != "times":
        print_rates(options.repeats)


if __name__ == "__main__":
    main()
