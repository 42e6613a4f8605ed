import numpy as np
import pytest

from sbival.adapters.sbi.rejection import accept


def proposing(masses, seed=0):
    random, counts = np.random.default_rng(seed), np.zeros(len(masses))

    def propose(rows, count):
        counts[rows] += count
        values = random.random((count, len(rows)))
        return values + rows, values < masses[rows]

    return propose, counts


@pytest.mark.parametrize("mass", [1.0, 0.6, 0.05])
@pytest.mark.parametrize("wanted", [2, 99])
def test_the_share_and_its_log_are_unbiased(mass, wanted):
    found = accept(proposing(np.full(4000, mass))[0], 4000, wanted, 0.001)
    own = found.draws - np.arange(4000)[:, None]
    assert own.min() >= 0 and own.max() < mass
    for estimates, exact in ((found.share_outside, 1 - mass), (found.log_mass, np.log(mass))):
        assert abs(estimates.mean() - exact) <= 5 * estimates.std() / 4000**0.5


def test_a_hopeless_data_set_is_given_up_soon_and_alone():
    propose, counts = proposing(np.array([0.0, 0.9, 0.001, 0.05]))
    found = accept(propose, 4, 99, 0.01)
    assert found.stopped.tolist() == np.isnan(found.draws).all(1).tolist() == [1, 0, 1, 0]
    assert counts[0] < 2000 and counts[1] < 300
