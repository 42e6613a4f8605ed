import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sbival
from tests.helpers import SD, log_likelihood

MODEL = sbival.Simulator(
    jax.random.normal,
    lambda key, theta: theta + jax.random.normal(key, (1,)),
    log_likelihood=log_likelihood,
)
OBSERVED = np.array([8.0], np.float32)
DRAWS = np.random.default_rng(0).normal(4, SD, 500)


def exact(key, y):
    return y.sum() / (len(y) + 1) + jax.random.normal(key, (99,)) / (len(y) + 1) ** 0.5


def wrong_far_out(key, y):
    return exact(key, y) + (y.mean() > 5)


def test_it_finds_a_fault_that_the_prior_never_reaches():
    near = MODEL.near(DRAWS, observed=OBSERVED, combine=jnp.append)
    report = sbival.validate(near, exact, num_simulations=500)
    assert report.passed
    np.testing.assert_allclose(report.run.truth, DRAWS, rtol=1e-6)
    assert sbival.validate(MODEL, wrong_far_out).passed
    assert not sbival.validate(near, wrong_far_out, num_simulations=500).passed


def test_the_data_are_a_pair_by_default_and_external_parts_work():
    likelihood = sbival.external(
        lambda seed, theta: np.random.default_rng(seed).normal(theta, 1, 1)
    )
    near = sbival.Simulator(MODEL.prior, likelihood, log_likelihood=log_likelihood).near(
        DRAWS, observed=OBSERVED
    )
    assert sbival.validate(
        near, lambda key, pair: exact(key, jnp.append(*pair)), num_simulations=300
    ).passed
    assert not sbival.validate(
        near, lambda key, pair: exact(key, pair[1]), num_simulations=300
    ).passed


def test_draws_are_never_used_twice():
    with pytest.raises(ValueError, match="num_simulations=500"):
        sbival.validate(MODEL.near(DRAWS, observed=OBSERVED), exact)
    with pytest.raises(ValueError, match="independent draws"):
        sbival.validate(MODEL.near(DRAWS.repeat(4), observed=OBSERVED), exact, num_simulations=501)
