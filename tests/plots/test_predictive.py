import io

import numpy as np
import pytest
from matplotlib.figure import Figure

from sbival import predictive as pred
from sbival.api.judge_predictions import judge_predictions
from sbival.documents.page import VERMILION
from sbival.predictive.verdict import Predictions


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


@pytest.mark.parametrize("level", [0.01, 0.9])
@pytest.mark.parametrize("inside", [0, 81, 82, 93, 94, 100])
def test_intervals_are_drawn_left_of_the_grey_area_exactly_if_they_fail(inside, level):
    y, ends = 2.0 * (np.arange(100) >= inside), np.ones(100)
    report = judge_predictions(Predictions("interval", y, (-ends, ends, 0.9)), level=level, seed=0)
    line = report.plot().axes[0].lines[0]
    assert line.get_xdata()[0] == pytest.approx(inside / 100)
    assert (line.get_color() == VERMILION) == (report.verdict == "fail")


def test_a_verdict_draws_the_curve_whose_error_it_gives_and_names_a_single_class():
    random, names = np.random.default_rng(0), np.array(["$a$", "$b$", "$c$"])
    right = random.normal(size=(4000, 3))
    labels = (right + random.gumbel(size=right.shape)).argmax(1)
    report = pred.check_classifier(2 * right, names[labels], logits=True, classes=names)
    whole, single = report.plot().axes
    assert whole.get_title().startswith(f"ECE {report.metrics['ece']:.3f}")
    shown = single.get_xlabel().removeprefix("Probability of ").replace("\\$", "$")
    assert shown != single.get_xlabel().removeprefix("Probability of "), "a name is never maths"
    assert any(shown in finding for finding in report.diagnosis)
