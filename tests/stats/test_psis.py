import numpy as np
import pytest
from arviz_stats.base import array_stats

from sbival.stats import psis


@pytest.mark.parametrize("width", [0.9, 0.6, 0.3])
def test_the_weights_and_k_are_those_of_arviz(width):
    x = np.random.default_rng(0).normal(0, width, 2000)
    log_weights = x**2 / (2 * width**2) - x**2 / 2
    weights, shape = psis.smoothed(log_weights)
    # ArviZ takes log-likelihoods, which are the negatives of leave-one-out log weights.
    theirs, their_shape = array_stats.psislw(-log_weights)
    assert shape == pytest.approx(float(their_shape), abs=0.01)
    np.testing.assert_allclose(weights, np.exp(theirs), rtol=0.02)


def test_equal_weights_are_reliable_and_one_huge_weight_is_not():
    assert psis.smoothed(np.zeros(100))[1] == 0
    assert psis.smoothed(np.r_[np.zeros(99), 1e4])[1] > psis.RELIABLE_K
