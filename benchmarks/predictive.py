"""Predictive metrics beside the fastest peer, from NumPy input, after a first call."""

import numpy as np
import scoringrules
from sklearn import calibration, metrics

from benchmarks.measuring import header, judged, median_seconds, numpy_peak, row
from sbival import predictive


def sklearn_ece(probs, labels):
    """Its bins hold equal counts, so the mean gap is the ECE."""
    accuracy, confidence = calibration.calibration_curve(
        labels, probs, n_bins=15, strategy="quantile"
    )
    return np.abs(accuracy - confidence).mean()


def sklearn_brier(probs, labels):
    return metrics.brier_score_loss(labels, probs)


def looped_bootstrap(metric, probs, labels, groups):
    random = np.random.default_rng(0)
    members = np.argsort(groups).reshape(groups.max() + 1, -1)
    picks = (members[random.integers(len(members), size=len(members))].ravel() for _ in range(1000))
    return np.std([metric(probs[rows], labels[rows]) for rows in picks])


def cases(scale):
    """Name to our call, the peers' calls, and how closely the answers must agree."""
    random = np.random.default_rng(0)
    samples, y = random.normal(size=(500, 2000 * scale)), random.normal(size=2000 * scale)
    by_row = np.ascontiguousarray(samples.T)
    probs = random.random(150_000 * scale)
    labels = (random.random(len(probs)) < probs**1.3).astype(int)
    few = probs[: 2000 * scale], labels[: 2000 * scale]
    groups = np.arange(2000 * scale) // 20
    ece = predictive.classification_calibration_error

    def crps(numba):
        with scoringrules.config_context(numba=numba):
            return scoringrules.crps_ensemble(y, by_row, estimator="qd").mean()

    def bootstrap(metric, **options):
        return predictive.group_bootstrap(metric, *few, groups=groups, **options)["standard_error"]

    return {
        f"CRPS, 500 samples of {len(y):,}": (
            lambda: predictive.crps_ensemble(samples, y).mean(),
            {"scoringrules": lambda: crps(False), "scoringrules with numba": lambda: crps(True)},
            1e-9,
        ),
        f"ECE, {len(probs):,} rows": (
            lambda: ece(probs, labels)["ece"],
            {"scikit-learn": lambda: sklearn_ece(probs, labels)},
            1e-9,
        ),
        f"Brier, {len(probs):,} rows": (
            lambda: predictive.brier_score(probs, labels),
            {
                "scikit-learn": lambda: sklearn_brier(probs, labels),
                "scoringrules": lambda: scoringrules.brier_score(labels, probs).mean(),
            },
            1e-9,
        ),
        f"Bootstrap of Brier, {len(groups):,} rows": (
            lambda: bootstrap(predictive.brier_score),
            {
                "loop over scikit-learn": lambda: looped_bootstrap(sklearn_brier, *few, groups),
                "loop over scoringrules": lambda: looped_bootstrap(
                    lambda p, c: scoringrules.brier_score(c, p).mean(),
                    *few,
                    groups,
                ),
            },
            0.15,
        ),
        f"Bootstrap of ECE, {len(groups):,} rows": (
            lambda: bootstrap(ece, field="ece"),
            {"loop over scikit-learn": lambda: looped_bootstrap(sklearn_ece, *few, groups)},
            0.15,
        ),
    }


def main():
    header("Work", "ms", "Fastest peer", "Its ms", "Ratio (target)", "MB at N/10, N")
    for (name, (ours, peers, tolerance)), (small, *_) in zip(
        cases(10).items(), cases(1).values(), strict=True
    ):
        for peer in peers.values():
            np.testing.assert_allclose(ours(), peer(), rtol=tolerance)
        target, repeats = (10, 3) if "Bootstrap" in name else (1, 15)
        time = median_seconds(peers | {"ours": ours}, repeats)
        own, fastest = time["ours"], min(peers, key=time.get)
        small()
        memory = ", ".join(f"{numpy_peak(work) / 1e6:.1f}" for work in (small, ours))
        ratio = f"{judged(time[fastest] / own, least=target)} ({target})"
        row(name, f"{1e3 * own:.1f}", fastest, f"{1e3 * time[fastest]:.1f}", ratio, memory)


if __name__ == "__main__":
    main()
