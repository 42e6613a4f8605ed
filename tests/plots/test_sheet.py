import dataclasses
import io

import matplotlib.style
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.text import Text

import sbival
from sbival.plots.style import Look
from tests import helpers
from tests.plots.faults import report_of


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png")
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def test_the_first_panel_has_each_parameters_errors_with_their_bounds():
    report = report_of("bias")
    ax = report.plot().axes[0]
    results = [report.quantities[label.get_text()] for label in ax.get_yticklabels()]
    bias_bounds, biases, width_bounds, widths = ax.collections[:4]
    assert len(results) == 3
    np.testing.assert_allclose(biases.get_offsets()[:, 0], [own.bias for own in results])
    np.testing.assert_allclose(widths.get_offsets()[:, 0], [own.spread - 1 for own in results])
    np.testing.assert_allclose(bias_bounds.get_segments()[0][:, 0], results[0].bias_bounds)
    np.testing.assert_allclose(width_bounds.get_segments()[2][:, 0] + 1, results[2].spread_bounds)
    assert [to_hex(face) == "#ffffff" for face in biases.get_facecolors()] == [False, True, True]


@pytest.mark.parametrize(
    ("fault", "x", "y"),
    [
        ("bias", "Quantile of the draws", "Excess"),
        ("narrow", "Credibility of the central interval", "Share that held"),
        ("local", "data[1]", "Error of theta[0]"),
        ("ignored data", "True theta[", "Posterior mean"),
        ("bend", "theta[0], in sd", "theta[1] given theta[0]"),
        ("correlation", "theta[2], in sd", "theta[0] given theta[2]"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("shared width", "Simulations so far", "Relative error of width"),
                ("field", "Wavelength", "Width"),
                ("slow chains", "Draw, in simulation", "theta["),
                ("leakage", "theta", "Share"),
                ("slight, by density", "by testing every draw", ""),
            ]
        ),
    ],
)
def test_each_fault_gets_the_view_that_shows_it(fault, x, y):
    report = report_of(fault)
    figure = report.plot()
    ax = figure.axes[1]
    assert x in ax.get_xlabel() and y in ax.get_ylabel()
    assert ax.get_title().replace("\n", " ") == report.diagnosis[0].text
    words = " ".join(drawn(figure)) + str(report)
    assert not any(jargon in words for jargon in ("joint_bias", "mahalanobis", "tends to rank"))


def test_no_curve_inside_its_band_is_called_wrong():
    report = report_of("ignored data")  # Draws from the prior have uniform ranks.
    assert report.quantities["theta[0]"].rejected
    ax = sbival.plots.plot_interval_coverage(report, "theta[0]", ax=Figure().subplots())
    assert ax.get_title() == "theta[0]\nits fault does not show in this view"


def test_without_its_draws_a_wrong_shape_still_gets_a_view():
    report = report_of("bend")
    bare = dataclasses.replace(report, run=dataclasses.replace(report.run, draws=None))
    assert bare.plot().axes[1].get_xlabel() == "Quantile of the draws"


@pytest.mark.filterwarnings("error")
def test_draws_without_any_spread_are_drawn_too():
    draws, truth, y = helpers.arrays(0)
    assert drawn(sbival.check(0 * draws + 1, truth, data=y).plot())


def test_named_quantities_get_their_own_ranks():
    report = report_of("bias")
    _, curve, _ = report.plot(["theta[0]"]).axes
    below = [(report.ranks["theta[0]"] < k).mean() - k / 100 for k in range(101)]
    np.testing.assert_allclose(curve.lines[-1].get_ydata(), below, atol=1e-12)
    assert curve.get_title().startswith("theta[0]\nwrong")
    with pytest.raises(ValueError, match=r"choose from .*theta\[0\]"):
        report.plot(["tau"])


def test_labels_are_maths_and_names_never_are():
    draws, truth, _ = helpers.arrays(0, bias=1)
    name = r"$\nosuchcommand{$"
    report = sbival.check(*({name: x[..., 0], "a": x[..., 1]} for x in (draws, truth)))
    texts = drawn(report.plot(labels={"a": r"$\alpha$"}))
    assert {r"$\alpha$", name.replace("$", r"\$")} <= set(texts)
    with pytest.raises(ValueError, match="nosuchcommand"):
        drawn(report.plot(labels={"a": name}))
    look = Look.of({"a": "A", "beta": "B", "beta[1]": "C"})
    assert (
        look.text("a is off in a way; beta[0], beta[1], betas", 99)
        == "A is off in a way; B[0], C, betas"
    )


def test_it_draws_on_the_users_axes_in_the_users_style():
    style = {"axes.prop_cycle": matplotlib.cycler(color=["#111188", "#881111"]), "font.size": 7}
    with matplotlib.style.context("dark_background"), matplotlib.rc_context(style):
        figure = Figure()
        left, right = figure.subplots(1, 2)
        assert report_of("bias").plot(ax=[left, right]) is figure
    assert right.lines[-1].get_color() == "#881111"
    assert max(right.collections[0].get_facecolor()[0, :3]) < 0.2  # The band is dark too.
    assert right.title.get_fontsize() == 7
    assert report_of("bias").plot(colors="teal").axes[1].lines[-1].get_color() == "teal"
    with pytest.raises(ValueError, match="3 axes, but there are 2 panels"):
        report_of("bias").plot(ax=Figure().subplots(3))
    with pytest.raises(ValueError, match="colors is 'nope'"):
        report_of("bias").plot(colors="nope")
    with pytest.raises(TypeError, match="must be a dict"):
        report_of("bias").plot(labels=["theta"])


@pytest.mark.parametrize("fault", ["right", "local", "bend"])
def test_every_panel_fits_one_column(fault):
    count = len(report_of(fault).plot().axes)
    figure = Figure((3.4, 3 * count), layout="constrained")
    drawn(report_of(fault).plot(ax=figure.subplots(count)))
    box = figure.get_tightbbox()
    assert box.x0 >= 0 and box.x1 <= 3.4
