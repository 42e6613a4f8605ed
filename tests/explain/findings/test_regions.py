"""Where the inference is wrong."""

import json
import re

import numpy as np
import pytest

import sbival
from tests import helpers
from tests.helpers import SD, assert_rate_at_least, assert_rate_at_most, check_arrays


def biased_where(rule, seed, bias=1.0, **options):
    draws, truth, y = helpers.arrays(seed, total=1000)
    draws[..., 0] += bias * SD * rule(y)[:, None]
    return sbival.check(draws, truth, data=y, seed=seed, **options), np.flatnonzero(rule(y))


def overlap(first, second):
    return len(np.intersect1d(first, second)) / len(np.union1d(first, second))


@pytest.mark.parametrize(
    "rule",
    [
        lambda y: y[:, 1] > 1,
        pytest.param(lambda y: abs(y[:, 0]) < 0.6, marks=pytest.mark.slow),
        pytest.param(lambda y: (y > 0).all(1), marks=pytest.mark.slow),
    ],
    ids=["tail", "middle", "corner"],
)
def test_the_region_is_the_planted_one_with_its_size(rule):
    def is_right(seed):
        report, planted = biased_where(rule, seed)
        region = report.regions[0]
        sized = region.finding.size == pytest.approx(1, abs=0.3)
        named = region.finding.quantities == ("theta[0]",) and "biased high" in region.text
        return sized and named and overlap(region.simulations, planted) > 0.6

    assert_rate_at_least([is_right(seed) for seed in range(20)], 0.9)


def test_the_words_of_a_region_pick_its_simulations():
    report, _ = biased_where(lambda y: y[:, 1] > 1, 0, bias=2)
    region = report.regions[0]
    bound = float(re.match(r"Where data\[1\] is above ([\d.]+) \(", region.text)[1])
    assert overlap(region.simulations, np.flatnonzero(report.run.data[:, 1] > bound)) > 0.98
    assert f"({len(region.simulations)} of 1,000 simulations)" in region.text


def picked_by(text, values):
    """The simulations that a reader would pick, given a region's words about the data."""
    rule = re.match(r"Where data is (.*?) \(", text)[1]
    for words, code in (
        (r"(^|or )([-\d])", r"\1y == \2"),
        (r"between (\S+) and (\S+)", r"\1 <= y <= \2"),
        ("at most", "y <="),
        ("above", "y >"),
    ):
        rule = re.sub(words, code, rule)
    return np.flatnonzero([eval(rule, {"y": y}) for y in values])


def heavy_counts(seed, wrong, unit=1, offset=0):
    """A third of the counts are 0, and the largest are thousands. The log rate is judged."""
    random = np.random.default_rng(seed)
    rate = random.gamma(0.15, 2000, 1000)
    counts = random.poisson(rate)
    draws = np.log(random.gamma(0.15 + counts[:, None], 2000 / 2001, (1000, 99)))
    y = offset + unit * counts
    return sbival.check(draws + wrong(counts)[:, None], np.log(rate), data=y), counts, y


@pytest.mark.parametrize("at_zero", [0, 2, -4], ids=["right", "less wrong", "opposite"])
def test_counts_with_a_heavy_tail_get_the_small_ones_named(at_zero):
    def is_right(seed):
        report, counts, _ = heavy_counts(seed, lambda y: np.where(y, 0.8 * (y <= 10), at_zero))
        named = np.concatenate([picked_by(region.text, counts) for region in report.regions])
        return counts[named].max() < 30 and np.isin(np.flatnonzero(counts == 2), named).all()

    assert_rate_at_least([is_right(seed) for seed in range(5)], 0.99)


@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (1 / 3, 0), (-1, 0), (0.25, 2459000)])
@pytest.mark.parametrize("wrong", [lambda y: (y > 0) & (y <= 10), lambda y: (y < 3) | (y > 500)])
def test_tied_values_lie_on_the_side_that_the_words_say(wrong, unit, offset):
    report, _, y = heavy_counts(0, lambda y: wrong(y) * 4 / (0.3 + y) ** 0.5, unit, offset)
    region = report.regions[0]
    assert overlap(region.simulations, picked_by(region.text, y)) > 0.97


@pytest.mark.slow
def test_both_halves_are_named_if_one_is_too_narrow_and_one_too_wide():
    def is_right(seed):
        draws, truth, y = helpers.arrays(seed, total=1000, size=1)
        draws = y[:, None] / 2 + (draws - y[:, None] / 2) * np.where(y[:, None] > 0, 0.7, 1.4)
        regions = sbival.check(draws, truth, data=y).regions
        sides = {(own.finding.size < 1, np.median(y[own.simulations]) > 0) for own in regions}
        return sides == {(True, True), (False, False)}

    assert_rate_at_least([is_right(seed) for seed in range(14)], 0.95)


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("fault", [{}, {"bias": [0.5, 0]}, {"bias": 3}, {"spread": 0.5}])
def test_no_region_is_named_if_the_error_is_the_same_everywhere(fault):
    assert_rate_at_most([bool(check_arrays(seed, **fault).regions) for seed in range(25)], 0.01)


def test_the_worst_simulations_keep_their_indices_when_others_fail():
    draws, truth, y = helpers.arrays(0, bias=0.5)
    draws[[0, 5]] = np.nan
    for index, shift in ((200, 30), (17, 20), (90, -15)):
        draws[index] += shift
    assert sbival.check(draws, truth, data=y).worst_simulations[:3].tolist() == [200, 17, 90]


def test_the_places_reach_the_summary_the_page_and_the_json(tmp_path):
    report, planted = biased_where(lambda y: y[:, 1] > 1, 0, bias=2)
    report.to_html(tmp_path / "report.html")
    region, worst = report.regions[0], report.worst_simulations
    assert np.isin(worst, planted).mean() > 0.8
    for text in (str(report), (tmp_path / "report.html").read_text()):
        assert region.text in " ".join(text.split())
        assert ", ".join(map(str, worst[:3])) in " ".join(text.split())
    stored = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert stored["regions"][0]["text"] == region.text
    assert stored["worst_simulations"] == worst.tolist()
    assert stored["error_map"]["over"] == "data[1]"
    assert stored["error_map"]["mean"][-1] == pytest.approx(2, abs=0.6)
    assert stored["error_map"]["mean"][0] == pytest.approx(0, abs=0.6)
