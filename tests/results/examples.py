"""One failing result of each kind, with a name that is HTML, maths and a terminal's escape code."""

import jax
import numpy as np

import sbival
from sbival.api.judge_predictions import judge_predictions
from sbival.predictive.verdict import Predictions
from tests import helpers

NAME = "<script>$\\no{$\x1b[2J"


def report(bias=1.0):
    draws, truth, y = helpers.arrays(0, size=1, bias=bias)
    return sbival.check({NAME: draws[..., 0]}, {NAME: truth[:, 0]}, data={NAME: y[:, 0]})


def observed():
    return sbival.check_observed(report(0.0), {NAME: 9.0})


def comparison():
    return sbival.compare({NAME: report(0.0), "biased": report()})


def draw_comparison():
    draws, reference = np.random.default_rng(0).normal(size=(2, 300))
    return sbival.compare_draws({NAME: draws + 1}, {NAME: reference})


def kernel():
    simulator = sbival.Simulator(
        lambda key: {NAME: jax.random.normal(key), "b": jax.random.uniform(key)},
        lambda key, theta: theta[NAME] + jax.random.normal(key),
    )
    return sbival.check_kernel(
        simulator, lambda key, theta, y: theta | {NAME: y / 2}, num_simulations=200
    )


def fit():
    draws = np.random.default_rng(0).normal(1, 1, 500).astype(np.float32)
    return sbival.check_fit({NAME: draws}, log_posterior=lambda params: -(params[NAME] ** 2) / 2)


def correction():
    return sbival.recalibrate(report())


def models():
    random = np.random.default_rng(0)
    true = random.integers(2, size=300)
    probabilities = {"other": np.full(300, 0.5), NAME: np.full(300, 0.5)}
    return sbival.check_model_probabilities(
        probabilities, true, data={NAME: random.normal(2 * true)}
    )


def predictive():
    y = np.random.default_rng(0).normal(size=300)
    given = Predictions("interval", y, (0 * y - 1, 0 * y + 1, 0.9), (f"Unused: {NAME}.",))
    return judge_predictions(given, level=0.01, seed=0)


EXAMPLES = {
    make.__name__.replace("_", "-"): make
    for make in (
        report,
        observed,
        comparison,
        draw_comparison,
        kernel,
        fit,
        correction,
        models,
        predictive,
    )
}
