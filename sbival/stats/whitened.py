"""Statistics of whitened candidates, each the largest over all directions.

Arrays have the axes [R, N, D]: R runs, in each of which one candidate of every simulation plays the
truth. The real truths are run 0, and the others show what chance does. Each function returns the
statistic of each run [R], and the direction that run 0 found [D].
"""

import math

import numpy as np
from jaxtyping import Float
from scipy import special

Runs = Float[np.ndarray, "R N D"]
Found = tuple[Float[np.ndarray, " R"], Float[np.ndarray, " D"]]
Axes = Float[np.ndarray, "D A"]
_RIDGE = 1e-5
"""Resolves a correlation of 0.9999, and hides the rounding of parameters that obey an equation."""
_FOR_USUAL = 4096
"""These many candidates show the usual shape along a direction."""
_SEARCH_STEPS, _FOR_SEARCH = 3, 256
"""The steps of a search, and the simulations whose candidates show their own shape well enough."""
_FREQUENCIES = np.array([1.2, 2.4], np.float32)
"""Of waves along a direction, in its sd. The first sees tails and skew, and the second modes."""
_LEAST_SKEW = 0.25
"""A largest value over directions has a longer upper tail than a Gaussian, by about this skew.
The measured skew is raised by about its standard error, since so few runs seldom show the tail."""


def whitener(correlations: Float[np.ndarray, "*B D D"]) -> Float[np.ndarray, "*B D D"]:
    """What z-scores are multiplied by. It changes smoothly with the correlations."""
    ridge = _RIDGE * np.eye(correlations.shape[-1])
    return np.linalg.inv(np.linalg.cholesky(correlations + ridge)).mT


def tamed(white: Runs, reach: float) -> Runs:
    """Drawn in beyond about `reach` times the usual squared radius, so that no tail dominates."""
    size = white.shape[2]
    radius = np.einsum("rnd,rnd->rn", white, white)[..., None]
    return white * np.sqrt(np.float32((reach + 1) * size) / (radius + np.float32(reach * size)))


def _centred(sums: np.ndarray) -> np.ndarray:
    return sums - sums.mean(0)


def _largest_gain(matrices: Float[np.ndarray, "R D P"]) -> Found:
    squares, axes = np.linalg.eigh(matrices @ matrices.mT)
    return np.sqrt(squares[:, -1].clip(0)), axes[0, :, -1]


def _either(statistics: list[np.ndarray], directions: list[np.ndarray]) -> Found:
    """The largest of several statistics, each in the sd of its runs but the highest."""
    usual = np.sort(statistics, axis=1)[:, :-1]
    scaled = (statistics - usual.mean(1)[:, None]) / usual.std(1)[:, None].clip(1e-12)
    return scaled.max(0), directions[scaled[:, 0].argmax()]


def _or_along(found: Found, along: Float[np.ndarray, "R A"], axes: Axes) -> Found:
    """A fault along one of a few likely axes needs no search, and so is seen sooner."""
    return _either([found[0], *along.T], [found[1], *axes.T])


def mean_shift(white: Runs, axes: Axes) -> Found:
    """A bias in any direction."""
    sums = _centred(white.sum(1))
    return _or_along((np.linalg.norm(sums, axis=1), sums[0]), np.abs(sums @ axes), axes)


def shift_with(white: Runs, basis: Float[np.ndarray, "N P"], axes: Axes) -> Found:
    """A bias in any direction that follows any mixture of these orthonormal columns."""
    sums = _centred(white.mT @ basis.astype(white.dtype))
    return _or_along(_largest_gain(sums), np.linalg.norm(axes.T @ sums, axis=2), axes)


def widths(white: Runs, axes: Axes) -> Found:
    """Too much or too little variance in any direction."""
    excess, own = np.linalg.eigh(sums := _centred(white.mT @ white))
    along = np.abs((sums @ axes * axes).sum(1))
    return _either([excess[:, -1], -excess[:, 0], *along.T], [own[0, :, -1], own[0, :, 0], *axes.T])


def third_moments(white: Runs) -> Found:
    """A skew, a bend or a funnel in any directions, beyond what a bias would add."""
    first, second = np.triu_indices(white.shape[2])
    along, weights = white.mT.copy(), np.where(first == second, 1, math.sqrt(2))
    # The products of one coordinate at a time stay in the processor's cache.
    pairs = (along[:, k:] * along[:, k, None] for k in range(white.shape[2]))
    sums = np.concatenate([along @ products.mT for products in pairs], axis=2)
    # A shift adds the covariance to the third moments, in each of three ways.
    covariance, mean = (along @ white).mean(0) / white.shape[1], along.sum(2)
    sums -= mean[:, :, None] * covariance[first, second]
    sums -= (
        covariance[:, first] * mean[:, None, second] + covariance[:, second] * mean[:, None, first]
    )
    return _largest_gain(_centred(sums) * weights)


def _kurtosis_axes(white: Runs) -> Float[np.ndarray, "R D D"]:
    """Sums whose axes are those of most and least kurtosis, less what a variance would add."""
    radius = np.einsum("rnd,rnd->rn", white, white)[..., None]
    return (white * (radius - radius.mean() - radius.var() / max(radius.mean(), 1e-30))).mT @ white


def _searched(white: Runs, start: Float[np.ndarray, "R D"]) -> Float[np.ndarray, "R D"]:
    """Steps of FastICA (Hyvärinen 1999) towards the nearest direction that is least Gaussian."""
    direction = start[..., None].astype(white.dtype)
    for _ in range(_SEARCH_STEPS):
        place = white @ direction
        bell = np.exp(-(place**2) / 2)
        slope = ((1 - place**2) * bell).sum(1, keepdims=True)
        direction = white.mT @ (place * bell) - slope * direction
        direction /= np.linalg.norm(direction, axis=1, keepdims=True).clip(1e-30)
    return direction[..., 0]


def _standardised(places: np.ndarray) -> np.ndarray:
    centred = places - places.mean(-1, keepdims=True)
    return centred / centred.std(-1, keepdims=True).clip(1e-6)


def fourth_moments(white: Runs, mild: Runs) -> Found:
    """Modes or tails in any direction that the other runs lack. `mild` is tamed further."""
    excess, axes = np.linalg.eigh(_centred(_kurtosis_axes(mild)))
    flattest = _searched(white, axes[..., 0])
    others = white.reshape(-1, white.shape[2])[-_FOR_USUAL:]
    places = (white @ flattest[..., None])[..., 0], flattest @ others.T
    own, usual = (np.cos(_FREQUENCIES[1] * _standardised(x)).mean(1) for x in places)
    statistics = [excess[:, -1], -excess[:, 0], usual - own]
    return _either(statistics, [axes[0, :, -1], axes[0, :, 0], flattest[0]])


def own_shape(white: Runs, mild: Runs) -> Found:
    """Another shape along the directions in which all candidates together are least Gaussian."""
    pooled = white[:, :_FOR_SEARCH].reshape(1, -1, white.shape[2])
    axes = np.linalg.eigh(_kurtosis_axes(mild[:, : 2 * _FOR_SEARCH]).sum(0))[1]
    statistics, directions = [], []
    for start in (axes[:, 0], axes[:, -1]):
        direction = _searched(pooled, start[None])[0]
        places = _standardised((white @ direction).ravel()).reshape(white.shape[:2])
        waves = [wave(k * places).sum(1) for wave in (np.cos, np.sin) for k in _FREQUENCIES]
        statistics.append(np.linalg.norm(_centred(np.transpose(waves)), axis=1))
        directions.append(direction)
    return _either(statistics, directions)


def p_value(statistic: Float[np.ndarray, " R"]) -> float:
    """That run 0 is like the others. Their tail is extended as a gamma's, which is cautious."""
    others, count = statistic[1:].astype(float), len(statistic) - 1
    if not (sd := others.std(ddof=1)) > 1e-6 * np.abs(others).max():
        return 1.0
    z = (statistic[0] - others.mean()) / sd / math.sqrt(1 + 1 / count)
    skew = max(_LEAST_SKEW, (((others - others.mean()) / sd) ** 3).mean()) + 2 / math.sqrt(count)
    # Wilson and Hilferty's cube root makes a gamma Gaussian, and t allows for the noise of the sd.
    rooted = 6 / skew * (np.cbrt(1 + skew * z / 2) - 1) + skew / 6
    return float(special.stdtr(0.6 * count, -rooted))
