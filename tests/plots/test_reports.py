import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import sbival
from sbival import plots
from sbival.core.records import LocalError
from sbival.plots.errors import draw_errors
from sbival.plots.style import Look
from tests import helpers

OF_ANY_REPORT = [name for name in plots.__all__ if name not in ("plot_scales", "plot_field_map")]
DRAWS, TRUTH, Y = helpers.arrays(0, spread=[1, 0.6])
LOG_Q = {
    "truth": helpers.log_posterior(TRUTH, Y),
    "draws": helpers.log_posterior(DRAWS, Y[:, None]),
}


@pytest.fixture(scope="module")
def report():
    return sbival.check(DRAWS, TRUTH, data=Y, log_density=LOG_Q)


@pytest.mark.parametrize("name", OF_ANY_REPORT)
def test_each_plot_takes_and_returns_axes_and_changes_no_setting(name, report):
    before, ax = dict(matplotlib.rcParams), Figure().subplots()
    assert getattr(plots, name)(report, ax=ax) is ax
    assert ax.has_data() and ax.get_xlabel()
    pyplot.close(getattr(plots, name)(report).figure)
    assert dict(matplotlib.rcParams) == before


def test_the_points_are_those_of_plain_numpy(report):
    def drawn(plot):
        return plot(report, ax=Figure().subplots()).lines[-1].get_xydata().T

    draws, truth = DRAWS[..., 1], TRUTH[:, 1]
    mean, sd, ordered = draws.mean(1), draws.std(1, ddof=1), np.sort(draws)
    np.testing.assert_allclose(drawn(plots.plot_recovery), [truth, mean])
    expected = [1 - sd**2 / truth.var(), (mean - truth) / sd]
    np.testing.assert_allclose(drawn(plots.plot_contraction), expected)
    nominal, covered = drawn(plots.plot_interval_coverage)
    assert (nominal[40], covered[40]) == (
        0.8,
        np.mean((ordered[:, 9] < truth) & (truth < ordered[:, 89])),
    )
    assert drawn(plots.plot_tarp)[1][50] == np.mean(report.ranks["tarp"] < 50)


@pytest.mark.slow
def test_the_overview_of_500_quantities_shows_the_worst():
    report = helpers.check_arrays(0, total=100, size=500, num_draws=19, bias=np.arange(500) == 321)
    ax = plots.plot_overview(report, ax=Figure().subplots())
    labels = [label.get_text() for label in ax.get_yticklabels()]
    assert (len(labels), labels[0]) == (15, "theta[321]")
    assert "of 507 quantities rejected\nthe worst 15" in ax.get_title()


def test_names_stay_text_in_every_plot():
    name = r"$\nosuchcommand{$"
    named = ({name: x[..., 1], "b": x[..., 0]} for x in (DRAWS, TRUTH))
    report = sbival.check(*named, log_density=LOG_Q)
    figure = Figure()
    for plot, ax in zip(OF_ANY_REPORT, figure.subplots(len(OF_ANY_REPORT)), strict=True):
        getattr(plots, plot)(report, ax=ax)
    figure.savefig(io.BytesIO(), format="png")
    assert figure.axes[0].get_title() == name.replace("$", r"\$")


@pytest.mark.parametrize(
    "name",
    sorted({*OF_ANY_REPORT} - {"plot_error_map", "plot_overview"}),
)
def test_reports_are_overlaid_with_a_legend_and_differ_in_grey(name, report):
    few = sbival.check(DRAWS[:100], TRUTH[:100], log_density={n: x[:100] for n, x in LOG_Q.items()})
    ax = getattr(plots, name)({"all": report, "_few": few}, ax=Figure().subplots())
    legend = ax.get_legend()
    assert [text.get_text() for text in legend.get_texts()][-2:] == ["all", "_few"]
    first, second = (
        (own.get_linestyle(), getattr(own, "get_marker", str)())
        for own in legend.legend_handles[-2:]
    )
    assert first != second


def test_many_parameters_are_points_in_a_plane_and_the_worst_is_named():
    errors = {f"b[{k}]": LocalError(0, (-0.1, 0.1), 1, (0.9, 1.1)) for k in range(1000)}
    errors["b[7]"] = LocalError(0.5, (0.4, np.inf), 0.6, (0.5, 0.7))
    draw_errors(ax := Figure().subplots(), {"": errors}, None, Look.of())
    np.testing.assert_allclose(ax.collections[-1].get_offsets()[7], [0.5, -0.4])
    assert [text.get_text() for text in ax.texts if text.get_text()] == ["b[7]", "1,000 parameters"]


def test_wrong_arguments_are_refused(report):
    with pytest.raises(ValueError, match=r"choose from theta\[0\], theta\[1\]\."):
        plots.plot_recovery(report, "tarp")
    with pytest.raises(TypeError, match="A Report is needed"):
        plots.plot_tarp(report.run)


def test_the_error_map_shows_the_error_where_it_was_planted():
    draws, truth, y = helpers.arrays(0, total=1000)
    draws[..., 0] += helpers.SD * (y[:, 1:] > 0)
    report = sbival.check(draws, truth, data=y)

    ax = plots.plot_error_map(report, ax=Figure().subplots())
    place, mean = ax.lines[1].get_xydata().T
    assert ax.get_xlabel() == "data[1]"
    np.testing.assert_allclose(
        [mean[place < -0.3].mean(), mean[place > 0.3].mean()], [0, 1], 0, 0.2
    )

    ax = plots.plot_error_map(report, over=["theta[0]", "data[1]"], ax=Figure().subplots())
    height, colour = ax.collections[0].get_offsets()[:, 1], ax.collections[0].get_array()
    assert colour[height > 1].mean() - colour[height < -1].mean() == pytest.approx(1, abs=0.3)
    with pytest.raises(ValueError, match=r"over names 'x'.*data\[0\]"):
        plots.plot_error_map(report, over="x")
