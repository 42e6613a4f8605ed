import io

import numpy as np
from matplotlib.figure import Figure

from sbival import predictive as pred


def test_each_plot_draws_its_metric_on_the_given_axes():
    random, figure = np.random.default_rng(0), Figure()
    probs, y = random.random(500), random.normal(size=500)
    labels, (first, second, third, fourth) = random.random(500) < probs, figure.subplots(1, 4)
    assert pred.plot_reliability_diagram(probs, labels, ax=first) is first
    np.testing.assert_allclose(
        first.lines[-1].get_ydata(), pred.reliability_curve(probs, labels)["bin_accuracy"]
    )
    pred.plot_pit_histogram(probs, ax=second)
    np.testing.assert_allclose(
        second.patches[-1].get_data().values, np.histogram(probs, 20, (0, 1))[0] / 25
    )
    pred.plot_quantile_calibration({0.5: 0, 0.9: 1}, y, ax=third)
    np.testing.assert_allclose(third.lines[-1].get_ydata(), [np.mean(y <= 0), np.mean(y <= 1)])
    by_fold = pred.metric_by_fold(pred.bias, y, 0 * y, folds=np.where(y > 0, r"$\bad{$", "low"))
    pred.plot_metric_by_fold(by_fold, ax=fourth)
    np.testing.assert_allclose(fourth.lines[-1].get_ydata(), [y[y > 0].mean(), y[y <= 0].mean()])
    figure.savefig(io.BytesIO(), format="png")
