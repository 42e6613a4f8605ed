"""Planted faults that no test is tuned on: errors along oblique directions of a posterior.

Each is `fault(random, count, broken=True)` and returns draws [count, 99, D], truth [count, D] and
data [count, P]. With `broken=False` the draws are exact.

A fault is planted in standard coordinates, ordered from the posterior's broadest axis to its
thinnest. They are then stretched, rotated and given a centre that depends on the data. In the last
three faults of each kind, truth and draws also go through one fixed smooth invertible map.

Sizes were set without any validation tool. An oracle that knows the fault's form sums the best
single feature of the truth, centred and scaled within each simulation's pooled truth and draws.
At count=500 it sees about 7 to 10 standard errors, and about 0 with `broken=False`. The oracle
works in the standard coordinates, and weights the simulations where the fault follows the data.
"""

import numpy as np

DRAWS = 99


def _start(random, count, values, dimension):
    """Standard normal data [count, P] and points [count, 100, D], whose row 0 becomes the truth."""
    data = random.standard_normal((count, values))
    return data, random.standard_normal((count, DRAWS + 1, dimension))


def _setting(exact, wrong, broken):
    """A value for each row: exact for the truth, and wrong for the draws if broken."""
    values = np.full(DRAWS + 1, wrong if broken else exact, float)
    values[0] = exact
    return values


def _direction(size, seed):
    """A fixed unit vector that points in no special direction."""
    vector = np.random.default_rng([size, seed]).normal(size=size)
    return vector / np.linalg.norm(vector)


def _axes(dimension, condition):
    """Fixed oblique axes as rows, with lengths that fall from 1 to 1 / condition."""
    matrix = np.random.default_rng([dimension, condition]).normal(size=(dimension, dimension))
    return np.geomspace(1, 1 / condition, dimension)[:, None] * np.linalg.qr(matrix)[0]


def _centre(data, dimension):
    """The posterior's centre, a fixed and mildly nonlinear function of the data."""
    values = data.shape[1]
    linear, curved = np.random.default_rng([dimension, values, 1]).normal(
        scale=values**-0.5, size=(2, values, dimension)
    )
    return data @ linear + 0.4 * np.tanh(data @ curved)


def _replace(z, direction, change):
    """Apply a function to the component of the points along a unit vector."""
    along = z @ direction
    return z + (change(along) - along)[..., None] * direction


def _spin(points, first, second, angle):
    """Rotate the points in the plane of two coordinates."""
    a, b, points = points[..., first], points[..., second], points.copy()
    points[..., first] = np.cos(angle) * a - np.sin(angle) * b
    points[..., second] = np.sin(angle) * a + np.cos(angle) * b
    return points


def _banana(theta):
    """Shear the last parameter by the square of the first."""
    theta = theta.copy()
    theta[..., -1] += 0.4 * theta[..., 0] ** 2
    return theta


def _positive(theta):
    """Make every other parameter positive and skewed."""
    theta = theta.copy()
    theta[..., ::2] = np.exp(0.7 * theta[..., ::2])
    return theta


def _stretched(theta):
    """Stretch the large values of the first half of the parameters."""
    theta, half = theta.copy(), (theta.shape[-1] + 1) // 2
    theta[..., :half] = np.sinh(0.9 * theta[..., :half])
    return theta


def _wavy(theta):
    """Shear each parameter by the sine of the one before it."""
    theta = theta.copy()
    theta[..., 1:] += 0.6 * np.sin(1.2 * theta[..., :-1])
    return theta


def _twisted(theta):
    """Rotate the first two parameters by an angle that grows with the third."""
    return _spin(theta, 0, 1, 0.5 * theta[..., 2])


def _place(z, data, condition, changing=False, warp=None):
    """Turn standard coordinates into draws, truth and data; `changing` varies the covariance."""
    dimension = z.shape[-1]
    if changing:
        z = z * np.exp(0.25 * np.tanh(_centre(data[:, ::-1], dimension)))[:, None]
    theta = z @ _axes(dimension, condition)
    if changing:
        theta = _spin(theta, 0, -1, 0.7 * np.tanh(data[:, -1:]))
        theta = _spin(theta, 1, 2, 0.4 * data[:, :1])
    theta += _centre(data, dimension)[:, None]
    if warp is not None:
        theta = warp(theta)
    return theta[:, 1:], theta[:, 0], data


def offset_across_the_ridge(random, count, broken=True):
    """The draws have a constant bias along the thinnest of seven axes."""
    data, z = _start(random, count, 5, 7)
    z[..., -1] += _setting(0.0, 0.38, broken)
    return _place(z, data, 22)


def centre_shrunk_along_the_ridge(random, count, broken=True):
    """The centre is pulled towards zero along the broadest axis."""
    data, z = _start(random, count, 8, 5)
    z[..., 0] -= _setting(0.0, 0.41, broken) * (_centre(data, 5) @ _axes(5, 6)[0])[:, None]
    return _place(z, data, 6)


def curved_bias_on_moving_axes(random, count, broken=True):
    """A bias along a mixture of moving axes is a gently curved function of the data."""
    data, z = _start(random, count, 6, 9)
    signal = (data @ _direction(6, 101))[:, None]
    bias = _setting(0.0, 0.34, broken) * (signal + 0.35 * (signal**2 - 1))
    return _place(z + bias[..., None] * _direction(9, 102), data, 11, changing=True)


def offset_on_moving_axes(random, count, broken=True):
    """The draws have a bias of constant size along a mixture of axes that move with the data."""
    data, z = _start(random, count, 3, 4)
    z += _setting(0.0, 0.38, broken)[:, None] * _direction(4, 103)
    return _place(z, data, 9, changing=True, warp=_positive)


def saturating_bias_across_the_ridge(random, count, broken=True):
    """A bias along the thinnest axis follows a mixture of the data and then levels off."""
    data, z = _start(random, count, 10, 6)
    z[..., -1] += _setting(0.0, 0.55, broken) * np.tanh(1.3 * data @ _direction(10, 104))[:, None]
    return _place(z, data, 16, warp=_banana)


def two_linear_biases(random, count, broken=True):
    """Two mixtures of the data each bias the draws along a direction of their own."""
    data, z = _start(random, count, 7, 10)
    slopes = sum(np.outer(_direction(7, seed), _direction(10, seed)) for seed in (105, 106))
    z += _setting(0.0, 0.27, broken)[:, None] * (data @ slopes)[:, None]
    return _place(z, data, 4, warp=_stretched)


def ridge_blurred(random, count, broken=True):
    """Noise of one size in all parameters blurs the draws, which shows along the thinnest axes."""
    data, z = _start(random, count, 4, 6)
    z *= np.hypot(1, _setting(0.0, 0.035, broken)[:, None] * np.geomspace(1, 28, 6))
    return _place(z, data, 28)


def moving_ridge_too_short(random, count, broken=True):
    """The draws are too narrow along the broadest of nine axes that move with the data."""
    data, z = _start(random, count, 6, 9)
    z[..., 0] *= _setting(1.0, 0.79, broken)
    return _place(z, data, 8, changing=True)


def correlations_exaggerated(random, count, broken=True):
    """All correlations are too strong by one factor, and the marginal widths are exact."""
    data, z = _start(random, count, 5, 4)
    axes = _axes(4, 4)
    covariance, inverse = axes.T @ axes, np.linalg.inv(axes)
    cross = inverse.T @ (covariance - np.diag(np.diag(covariance))) @ inverse
    values, vectors = np.linalg.eigh(cross)
    z = (z * np.sqrt(1 + _setting(0.0, 0.118, broken)[:, None] * values)) @ vectors.T
    return _place(z, data, 4)


def two_thin_axes_too_narrow(random, count, broken=True):
    """The draws are too narrow along the two thinnest of eight axes."""
    data, z = _start(random, count, 9, 8)
    z[..., -2:] *= _setting(1.0, 0.855, broken)[:, None]
    return _place(z, data, 13, warp=_positive)


def moving_ridge_tilted(random, count, broken=True):
    """The thinnest axis leans towards a broader one, and the marginal widths barely change."""
    data, z = _start(random, count, 4, 5)
    lean = _setting(0.0, 0.34, broken)
    z[..., -1] = lean * z[..., 1] + np.sqrt(1 - lean**2) * z[..., -1]
    return _place(z, data, 19, changing=True, warp=_wavy)


def thickness_follows_the_data_too_little(random, count, broken=True):
    """The width along the thinnest axis changes with the data, but too little in the draws."""
    data, z = _start(random, count, 4, 3)
    z[..., -1] *= np.exp(_setting(0.6, 0.15, broken) * np.tanh(data @ _direction(4, 107))[:, None])
    return _place(z, data, 10, warp=_twisted)


def student_tails_too_light(random, count, broken=True):
    """A Student posterior gets too many degrees of freedom, and the covariance is right."""
    data, z = _start(random, count, 7, 6)
    freedom = _setting(5.0, 9.5, broken)
    z *= np.sqrt((freedom - 2) / random.chisquare(freedom, z.shape[:2]))[..., None]
    return _place(z, data, 12)


def heavy_tails_across_a_moving_ridge(random, count, broken=True):
    """The tails are too heavy along a thin axis that moves, and the covariance is right."""
    data, z = _start(random, count, 5, 4)
    spread = _setting(0.0, 0.55, broken)
    z[..., -1] *= np.exp(spread * random.standard_normal(z.shape[:2]) - spread**2)
    return _place(z, data, 17, changing=True)


def far_draws_pulled_in(random, count, broken=True):
    """Draws beyond an ellipsoid are pulled part of the way back to its surface."""
    data, z = _start(random, count, 4, 8)
    radius = np.linalg.norm(z, axis=-1, keepdims=True)
    excess = np.maximum(radius - 3.3, 0)
    return _place(z * (1 - _setting(0.0, 0.38, broken)[:, None] * excess / radius), data, 5)


def heavy_tails_everywhere(random, count, broken=True):
    """The tails are too heavy in all of ten dimensions, and the covariance is right."""
    data, z = _start(random, count, 6, 10)
    spread = _setting(0.0, 0.22, broken)
    z *= np.exp(spread * random.standard_normal(z.shape[:2]) - spread**2)[..., None]
    return _place(z, data, 24, warp=_banana)


def oblique_heavy_tails_lost(random, count, broken=True):
    """The draws have a core of the right width, but too few outliers along a mixture of axes."""
    data, z = _start(random, count, 8, 5)
    wide = random.random(z.shape[:2]) < _setting(0.15, 0.022, broken)
    z = _replace(z, _direction(5, 108), lambda along: along * np.where(wide, 2.4, 0.8))
    return _place(z, data, 7, changing=True, warp=_stretched)


def blunt_ends_of_the_ridge(random, count, broken=True):
    """The tails are too light along the broadest axis, and the covariance is right."""
    data, z = _start(random, count, 3, 3)
    share, flat = _setting(0.0, 0.86, broken), random.uniform(-1, 1, z.shape[:2])
    z[..., 0] = np.sqrt(3 * share) * flat + np.sqrt(1 - share) * z[..., 0]
    return _place(z, data, 3, warp=_wavy)


def side_mode_lost(random, count, broken=True):
    """The draws miss a small mode that lies beside the ridge."""
    data, z = _start(random, count, 6, 5)
    side = random.random(z.shape[:2]) < _setting(0.04, 0.0, broken)
    z += side[..., None] * 4 * np.array([0.3, 0.0, -0.5, 0.1, 0.8])
    return _place(z, data, 10)


def skew_across_a_moving_ridge_reversed(random, count, broken=True):
    """A skew along a thin axis that moves has the wrong sign, and the covariance is right."""
    data, z = _start(random, count, 5, 7)
    skew = _setting(1.0, -1.0, broken) * 0.65
    tail = random.standard_exponential(z.shape[:2]) - 1
    z[..., -1] = skew * tail + np.sqrt(1 - skew**2) * z[..., -1]
    return _place(z, data, 14, changing=True)


def mode_weights_too_even(random, count, broken=True):
    """The data favour one of two modes on an oblique line, but the draws follow them too little."""
    data, z = _start(random, count, 6, 4)
    odds = _setting(2.0, 0.6, broken) * (data @ _direction(6, 109))[:, None]
    sign = np.where(random.logistic(size=z.shape[:2]) < odds, 1, -1)
    z = _replace(z, _direction(4, 110), lambda along: 0.4 * along + 0.92 * sign)
    return _place(z, data, 5)


def sheet_bent_into_a_saddle(random, count, broken=True):
    """The thinnest axis bends with the product of the two broadest, and the covariance is right."""
    data, z = _start(random, count, 7, 6)
    bend = _setting(0.0, 0.31, broken)
    z[..., -1] = bend * z[..., 0] * z[..., 1] + np.sqrt(1 - bend**2) * z[..., -1]
    return _place(z, data, 20, warp=_stretched)


def ghost_mode_added(random, count, broken=True):
    """Some draws land in a tight extra mode that lies along a mixture of nine axes."""
    data, z = _start(random, count, 5, 9)
    ghost = random.random(z.shape[:2]) < _setting(0.0, 0.13, broken)
    z = np.where(ghost[..., None], 0.6 * z + 2.8 * _direction(9, 111), z)
    return _place(z, data, 6, warp=_twisted)


def oblique_skew_invented(random, count, broken=True):
    """The draws are skewed along a mixture of moving axes, and the covariance is right."""
    data, z = _start(random, count, 4, 3)
    skew, tail = _setting(0.0, 0.8, broken), random.standard_exponential(z.shape[:2]) - 1
    z = _replace(z, _direction(3, 112), lambda along: skew * tail + np.sqrt(1 - skew**2) * along)
    return _place(z, data, 8, changing=True, warp=_banana)


FAULTS = {
    "shift": [
        offset_across_the_ridge,
        centre_shrunk_along_the_ridge,
        curved_bias_on_moving_axes,
        offset_on_moving_axes,
        saturating_bias_across_the_ridge,
        two_linear_biases,
    ],
    "thin": [
        ridge_blurred,
        moving_ridge_too_short,
        correlations_exaggerated,
        two_thin_axes_too_narrow,
        moving_ridge_tilted,
        thickness_follows_the_data_too_little,
    ],
    "tails": [
        student_tails_too_light,
        heavy_tails_across_a_moving_ridge,
        far_draws_pulled_in,
        heavy_tails_everywhere,
        oblique_heavy_tails_lost,
        blunt_ends_of_the_ridge,
    ],
    "shape": [
        side_mode_lost,
        skew_across_a_moving_ridge_reversed,
        mode_weights_too_even,
        sheet_bent_into_a_saddle,
        ghost_mode_added,
        oblique_skew_invented,
    ],
}
