import numpy as np
import pytest

from sbival.stats.mass_matrix import fit_shape

COVARIANCE = np.array([[4, 1.9, 0], [1.9, 1, 0], [0, 0, 1e-6]])


def shape_from(points, movable=(True, True, True), dense=True):
    gradients = -points @ np.linalg.inv(COVARIANCE)
    usable = np.ones((1, len(points)), bool)
    return fit_shape(points[None], gradients[None], usable, np.array(movable), dense=dense)


def test_a_gaussian_has_its_own_covariance_even_from_few_points_that_are_too_narrow():
    points = 0.6 * np.random.default_rng(0).multivariate_normal(np.ones(3), COVARIANCE, 30)
    shape = shape_from(points)
    root = shape.scale[0, :, None] * shape.factor[0]
    np.testing.assert_allclose(root @ root.T, COVARIANCE, rtol=0.02, atol=2e-5)
    assert shape.log_volume[0] == pytest.approx(np.linalg.slogdet(COVARIANCE)[1] / 2, abs=0.02)
    velocity = np.random.default_rng(1).normal(size=(1, 5, 3))
    np.testing.assert_allclose(shape.whitened(shape.scale * shape.turned(velocity)), velocity)


@pytest.mark.parametrize("dense", [False, True])
def test_numbers_that_are_held_or_constant_do_not_move(dense):
    points = np.random.default_rng(0).multivariate_normal(np.zeros(3), COVARIANCE, 30)
    points[:, 2] = 0.1
    assert (shape_from(points, (False, True, True), dense).scale[0] > 0).tolist() == [0, 1, 0]
