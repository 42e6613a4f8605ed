"""What becomes of a quantity that is NaN."""

import jax.numpy as jnp
import numpy as np
import pytest

from tests import helpers
from tests.helpers import firmly


@pytest.mark.parametrize(
    ("option", "name", "rank"),
    [("log_density", "hpd", 0), ("log_likelihood", "log_likelihood", 99)],
)
def test_a_draw_outside_the_support_has_the_least_density(option, name, rank):
    draws, truth, y = helpers.arrays(0)
    draws[7] += 100

    def density(theta, y):
        return jnp.where(theta[0] > 50, jnp.nan, helpers.log_likelihood(theta, y))

    report = firmly.check(draws, truth, data=y, **{option: density})
    assert report.ranks[name][7] == rank and not report.failures
    assert "NaN at 99 draws" in " ".join(report.notes)


def test_a_simulation_whose_own_quantity_is_nan_is_not_ranked():
    draws, truth, _ = helpers.arrays(0)
    draws[7, 3] = -100
    report = firmly.check(draws, truth, quantities={"log": lambda theta, _: jnp.log(theta[0] + 50)})
    assert list(report.failures) == [7]
    expected = (draws < truth[:, None])[..., 0].sum(1)
    np.testing.assert_array_equal(report.ranks["theta[0]"], np.delete(expected, 7))
