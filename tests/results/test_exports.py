import arviz_plots
import numpy as np
import pytest
from matplotlib import pyplot

import sbival
from tests import helpers


@pytest.mark.slow
def test_ranks_keep_their_simulations_and_arviz_draws_them():
    draws, truth, _ = helpers.arrays(0)
    draws[7] = np.nan
    named = ({"a/b": x[..., 0], "draw": x[..., 1]} for x in (draws, truth))
    report = sbival.check(*named, learn=True)

    frame = report.to_pandas()
    assert frame.index.tolist() == [i for i in range(300) if i != 7]
    assert frame.loc[8, "a/b"] == (draws[8, :, 0] < truth[8, 0]).sum()
    assert frame["learned"].dropna().tolist() == report.ranks["learned"].tolist()
    assert frame["learned"].dropna().index.tolist() == report.held_out.tolist()

    tree = report.to_datatree()
    np.testing.assert_array_equal(np.floor(100 * tree["prior_sbc"]["draw_"][0]), frame["draw"])
    assert tree["held_out_sbc"].sizes["draw"] == 150
    figure = arviz_plots.plot_ecdf_pit(tree, backend="matplotlib").viz["figure"].item()
    assert {"draw_", "tarp"} <= {axes.get_title() for axes in figure.axes}
    pyplot.close(figure)


def test_the_table_has_the_coverage_and_keeps_names_as_text():
    draws, truth, _ = helpers.arrays(0, size=3, spread=[0.6, 1, 1])
    named = ({"=1+1": x[..., 0], "beta": x[..., 1:]} for x in (draws, truth))
    report = sbival.check(*named)
    table = report.to_table(labels={"beta": r"$\beta$"})
    assert list(table.index) == ["'=1+1", r"$\beta$[0]", r"$\beta$[1]"]
    assert table.to_csv().splitlines()[1].startswith("'=1+1,")
    ranks = (draws[..., 0] < truth[:, :1]).sum(1)
    assert table["coverage 68"].iloc[0] == pytest.approx(np.mean((ranks >= 16) & (ranks < 84)))
    assert table["spread"].iloc[0] == report.quantities["=1+1"].spread


def test_the_methods_tell_what_was_run_and_cite_only_that():
    draws, truth, y = helpers.arrays(0, bias=[0.5, 0])
    draws[3] = np.nan
    plain = sbival.check(draws, truth).methods()
    assert "300 data sets" in plain and "among 99" in plain and "1 of the simulations" in plain
    assert '"fail"' in plain and "theta[0] is biased high" in plain
    assert plain.count("Talts") == plain.count("Lemos") == 2 and "Modrák" not in plain
    fuller = sbival.check(draws, truth, data=y, log_likelihood=lambda t, y: -((y - t) ** 2).sum())
    assert fuller.methods().count("Modrák") == 2
    tolerant = sbival.check(draws, truth, tolerance=0.9).methods()
    assert "a bias of 0.9 posterior sd" in tolerant and "Lemos" not in tolerant
