import numpy as np
import pytest
from scipy import integrate, stats

from sbival.stats.nulls.union import used_share


@pytest.mark.parametrize("correlation", [0, 0.7, 0.98])
@pytest.mark.parametrize("chance", [1e-2, 1e-6])
def test_the_share_of_equally_correlated_tests_agrees_with_quadrature(correlation, chance):
    shared, separate, limit = correlation**0.5, (1 - correlation) ** 0.5, stats.norm.isf(chance / 2)
    terms = np.hstack([np.full((10, 1), shared), separate * np.eye(10)])

    common = np.linspace(-9, 9, 2001)
    inside = np.subtract(
        *(stats.norm.cdf((s * limit - shared * common) / separate) for s in (1, -1))
    )
    exact = integrate.trapezoid((1 - inside**10) * stats.norm.pdf(common), common) / (10 * chance)
    found = used_share(np.full(10, chance), terms.__getitem__, lambda x: x @ terms.T, 4000)
    assert found == pytest.approx(exact, rel=0.06)
