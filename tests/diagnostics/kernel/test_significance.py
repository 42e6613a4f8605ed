import numpy as np
import pytest

from sbival.diagnostics.kernel.features import Factors
from sbival.diagnostics.kernel.significance import kernel_p_values
from tests.helpers import NO_CHANCE, SD, assert_rate_at_most

METHODS = ["two_sample", "rank", "geweke"]


def p_values(method, chain, reference, data, random):
    """`data` lists those of the reference and, unless it shares them, of the chain."""
    names = [f"theta[{k}]" for k in range(reference.shape[1])]
    summaries = Factors([f"y{k}" for k in range(data[0].shape[1])], np.stack(data).T)
    return kernel_p_values(method, {"theta": chain}, {"theta": reference}, names, summaries, random)


def same_size(z, y):
    return np.abs(z[..., :1]) * np.sign(z)


def turning(z, y):
    return np.stack([z[..., 0], 0.6 * z[..., 1] + 0.8 * np.sign(y[..., 0]) * z[..., 0]], -1)


# Each turns standard noise into a standardised error, and leaves every marginal right.
FAULTS = {
    "ignores the data": lambda z, y: (z - y / 2) / SD,
    "dependent but uncorrelated": same_size,
    "a correlation that turns with the data": turning,
}


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.parametrize("fault", FAULTS)
def test_joint_faults_with_right_marginals_are_found(method, fault):
    random = np.random.default_rng(0)
    truth = random.normal(size=(2, 2000, 2))
    data = random.normal(truth)[: 1 if method == "rank" else 2]
    y, z = data[-1][:, None], random.normal(size=(2000, 5 if method == "rank" else 1, 2))
    found = p_values(method, y / 2 + SD * FAULTS[fault](z, y), truth[0], list(data), random)
    assert min(found.values()) < NO_CHANCE < min(found["theta[0]"], found["theta[1]"])


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("method", METHODS)
def test_a_slow_right_kernel_on_discrete_parameters_keeps_the_level(method):
    """Two parameters are a rare and a common state, and the data are more than they can fit."""

    def least(seed):
        random = np.random.default_rng(seed)
        count = {"two_sample": 1, "rank": 6, "geweke": 5}[method]
        y = random.normal(size=(2, 100, 1, 40))[: 1 if method == "rank" else 2]
        latent = random.normal(size=(2, 100, count + 1, 3))
        for step in range(1, count + 1):
            stays = random.random((2, 100, 1)) < 0.9
            latent[:, :, step] = np.where(stays, latent[:, :, step - 1], latent[:, :, step])
        latent += y[..., :3]
        latent[..., :2] = latent[..., :2] > [3, 0]
        if method == "rank":
            rolled = (np.arange(count + 1) + random.integers(count + 1, size=(100, 1))) % (
                count + 1
            )
            latent[:] = np.take_along_axis(latent[0], rolled[..., None], 1)
        found = p_values(method, latent[1, :, 1:], latent[0, :, 0], list(y[:, :, 0]), random)
        return min(found.values())

    assert_rate_at_most([least(seed) <= 0.1 for seed in range(60)], 0.1)
