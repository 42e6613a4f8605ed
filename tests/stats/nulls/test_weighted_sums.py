import numpy as np
import pytest

from sbival.stats.nulls.weighted_sums import unit_scores, upper_tail


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize(
    ("weights", "counts"), [([1.0], [10]), ([-1.0], [10]), ([2.0, -0.5], [5, 20])]
)
def test_tails_agree_with_simulation(power, weights, counts):
    weights = np.array(weights) / np.sqrt(np.square(weights) @ counts)
    ranks = np.random.default_rng(0).integers(100, size=(400_000, sum(counts)), dtype=np.uint8)
    sums = unit_scores(100, power)[ranks] @ weights.repeat(counts)
    chances = np.array([0.05, 0.005, 0.0005])
    tiled = (np.tile(row, (3, 1)) for row in (weights, np.array(counts, float)))
    tails = upper_tail(np.quantile(sums, 1 - chances), *tiled, 100, power)
    np.testing.assert_allclose(tails, chances, rtol=0.25)
