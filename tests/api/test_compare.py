import numpy as np
import pytest
from scipy import stats

import sbival
from tests import helpers
from tests.helpers import assert_rate_at_most, check_with_density


def test_reports_are_ranked_by_paired_log_densities():
    reports = {f"_{own}$": check_with_density(0, spread=own) for own in (0.6, 1.0, 1.6)}
    comparison = sbival.compare(reports)
    ranking = comparison.ranking
    assert (comparison.best, list(comparison), ranking.paired) == ("_1.0$", list(reports), True)
    assert (ranking.measure, ranking.within_noise) == ("mean log density", ())
    _, truth, y = helpers.arrays(0)
    gaps = helpers.log_posterior(truth, y) - helpers.log_posterior(truth, y, 0.6)
    assert ranking.standings["_0.6$"][2:] == pytest.approx((gaps.mean(), stats.sem(gaps)))
    assert "_1.0$ is best by mean log density" in str(comparison)
    assert "overconfident" in str(comparison)
    figure = comparison.plot()
    rows = [text.get_text().split()[0] for text in figure.axes[0].get_yticklabels()]
    assert rows == [name.replace("$", r"\$") for name in ranking.standings]
    assert len(figure._repr_png_()) > 10_000


def test_a_sharp_network_beats_a_calibrated_but_useless_one():
    _, truth, _ = helpers.arrays(0)
    draws = np.random.default_rng(1).normal(size=(300, 99, 2))
    log_q = {"truth": stats.norm.logpdf(truth).sum(1), "draws": stats.norm.logpdf(draws).sum(2)}
    prior = sbival.check(draws, truth, log_density=log_q)
    assert (
        sbival.compare({"prior": prior, "bold": check_with_density(0, spread=0.8)}).best == "bold"
    )


@pytest.mark.parametrize("with_density", [True, False])
@pytest.mark.slow
@pytest.mark.study
def test_equally_good_reports_are_within_noise(with_density):
    def biased(seed, bias):
        draws, truth, y = helpers.arrays(seed, 100, bias=bias)
        shifted = y + 2 * bias * helpers.SD
        log_q = {
            "truth": helpers.log_posterior(truth, shifted),
            "draws": helpers.log_posterior(draws, shifted[:, None]),
        }
        return helpers.firmly.check(draws, truth, log_density=log_q if with_density else None)

    both = ({"low": biased(seed, -0.1), "high": biased(seed, 0.1)} for seed in range(30))
    comparisons = [sbival.compare(reports) for reports in both]
    assert_rate_at_most([not own.ranking.within_noise for own in comparisons], 0.02)
    assert "within noise" in str(next(own for own in comparisons if own.ranking.within_noise))


def test_without_all_densities_the_measure_is_stated_miscalibration():
    reports = {
        "far": check_with_density(0, bias=1.5),
        "near": helpers.check_arrays(0, bias=0.5),
        "right": helpers.check_arrays(0, options={"level": helpers.NO_CHANCE}),
    }
    comparison = sbival.compare(reports)
    assert list(comparison.ranking.standings) == ["right", "near", "far"]
    levels = np.arange(1, 20) / 20
    gaps = [
        np.abs((ranks[:, None] < np.round(100 * levels)).mean(0) - levels).mean()
        for ranks in reports["near"].ranks.values()
    ]
    assert comparison.ranking.standings["near"].value == pytest.approx(max(gaps))
    text = " ".join(str(comparison).split())
    assert "Miscalibration is the mean gap" in text and "no normalised one for near, right" in text
    assert len(comparison.plot().axes) == 3


@pytest.mark.parametrize("other", [{"seed": 1}, {"seed": 0, "total": 200}])
def test_different_simulations_are_not_paired_in_silence(other):
    reports = {"a": check_with_density(0), "b": check_with_density(spread=0.5, **other)}
    with pytest.warns(UserWarning, match="different simulations"):
        comparison = sbival.compare(reports)
    assert not comparison.ranking.paired and "not paired" in " ".join(str(comparison).split())
    errors = [report.mean_log_density.standard_error for report in reports.values()]
    assert comparison.ranking.standings["b"].behind_error == pytest.approx(np.hypot(*errors))


def test_failed_fits_are_left_out_of_every_report():
    draws, truth, y = helpers.arrays(0)
    log_q = {"truth": helpers.log_posterior(truth, y), "draws": np.zeros((300, 99))}
    lost = np.where((log_q["truth"] < -3)[:, None, None], np.nan, draws)
    reports = {
        "picky": sbival.check(lost, truth, log_density=log_q | {"truth": log_q["truth"] - 0.1}),
        "whole": sbival.check(draws, truth, log_density=log_q),
        "empty": sbival.check(draws * np.nan, truth),
    }
    assert reports["picky"].mean_log_density > reports["whole"].mean_log_density
    comparison = sbival.compare(reports)
    assert list(comparison.ranking.standings) == ["whole", "picky"]
    assert "lack of a usable fit: empty" in str(comparison) and "that all used" in str(comparison)


@pytest.mark.slow
def test_one_density_for_all_samplers_does_not_rank_them():
    samplers = {"narrow": helpers.sampler(spread=0.5), "exact": helpers.sampler()}
    comparison = helpers.firmly.compare(
        helpers.simulator(), samplers, num_simulations=200, log_density=helpers.log_likelihood
    )
    assert (comparison.best, comparison.ranking.measure) == ("exact", "miscalibration")


def test_what_is_no_dict_of_reports_is_refused():
    report = helpers.check_arrays(0)
    with pytest.raises(TypeError, match="'a' is a dict, but must be a Report"):
        sbival.compare({"a": report.to_dict()})
    with pytest.raises(TypeError, match="level would go unused"):
        sbival.compare({"a": report}, level=0.1)
    for empty in ({}, [report], helpers.simulator()):
        with pytest.raises(TypeError, match="dict of name to Report"):
            sbival.compare(empty)
