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
