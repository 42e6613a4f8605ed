import pytest

from tests.helpers import assert_rate_at_least, assert_rate_at_most


@pytest.mark.parametrize(("total", "rate"), [(0, 0.05), (6, 0.05), (13, 0.05), (20, 0.45)])
def test_too_few_repeats_are_refused_whatever_their_outcome(total, rate):
    with pytest.raises(ValueError, match="Too weak"):
        assert_rate_at_most([False] * total, rate)
    with pytest.raises(ValueError, match="Too weak"):
        assert_rate_at_least([True] * total, 1 - rate)


@pytest.mark.parametrize(("total", "rate", "most"), [(3, 0.001, 1), (14, 0.05, 4), (20, 0.1, 7)])
def test_enough_repeats_are_judged(total, rate, most):
    assert_rate_at_most([i < most for i in range(total)], rate)
    assert_rate_at_least([i >= most for i in range(total)], 1 - rate)
    with pytest.raises(AssertionError):
        assert_rate_at_most([i <= most for i in range(total)], rate)
    with pytest.raises(AssertionError):
        assert_rate_at_least([i > most for i in range(total)], 1 - rate)
