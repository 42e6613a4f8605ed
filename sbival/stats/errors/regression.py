"""Ridge regressions of the errors, averaged by their evidence, so that noise gets no weight."""

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.stats.errors.design import Design

NUM_WAVES = 256
_LARGEST_LOG_SCALE = 5.0
_ROUNDS = 3
"""Of Fisher's scoring for the log scale, each of which can mend a factor of about three."""
_WAVE_WEIGHTS = (0.0, 0.5, 4.0)
"""The variance of the curved part of an error, beside that of its straight part."""
_SIGNALS = np.geomspace(1e-3, 1e3, 13)
"""The variances of the error's predictable part that are tried, beside that of the rest."""
_LEAST_VARIANCE = 0.02
"""The lines are decorrelated down to this variance. What the sampler has left unused is a small
difference between lines that are much alike."""


def terms_at(design: Design, groups: list[np.ndarray]) -> Float[np.ndarray, "n T"]:
    """What a regression's coefficients multiply: a constant, the lines and the waves."""
    lines = design.lines(groups)
    return np.hstack([np.ones((len(lines), 1)), lines, design.waves(lines)])


def scales(
    terms: Float[np.ndarray, "n T"], log_scale: Float[np.ndarray, "T Q"]
) -> Float[np.ndarray, "n Q"]:
    """The scale of each error, from the coefficients of its log."""
    return np.exp((terms @ log_scale).clip(-_LARGEST_LOG_SCALE, _LARGEST_LOG_SCALE))


class Regression:
    """On the terms of some simulations, of which `num_lines` follow the constant."""

    def __init__(self, terms: Float[np.ndarray, "n T"], num_lines: int) -> None:
        self._mean = terms[:, 1:].mean(0)
        self._centred = terms[:, 1:] - self._mean
        gram, num_waves = self._centred.T @ self._centred, len(self._mean) - num_lines
        variances, axes = np.linalg.eigh(gram[:num_lines, :num_lines] / len(terms))
        self._priors = []
        for weight in _WAVE_WEIGHTS if num_lines else ():
            root = np.diag(np.full(len(gram), np.sqrt(2 * weight / num_waves)))
            root[:num_lines, :num_lines] = axes / np.sqrt((variances + _LEAST_VARIANCE) * num_lines)
            root = root if weight else root[:, :num_lines]
            squares, turn = np.linalg.eigh(root.T @ gram @ root)
            self._priors.append((squares.clip(0), root @ turn))

    def fit(self, targets: Float[np.ndarray, "n Q"]) -> Float[np.ndarray, "T Q"]:
        """The coefficients. Before the evidence, it is even odds that nothing varies."""
        count, mean = len(targets), targets.mean(0)
        products = self._centred.T @ (targets - mean)
        total = ((targets - mean) ** 2).sum(0).clip(1e-300)
        evidence = [np.full((1, len(mean)), np.log(max(1, len(self._priors) * len(_SIGNALS))))]
        gains = [1 / (squares + 1 / _SIGNALS[:, None]) for squares, _ in self._priors]
        for (_, axes), gain in zip(self._priors, gains, strict=True):
            left = (1 - gain @ (axes.T @ products) ** 2 / total).clip(1e-12)
            cost = np.log(_SIGNALS[:, None] / gain).sum(1, keepdims=True)
            evidence.append(-((count - 1) * np.log(left) + cost) / 2)
        weights = special.softmax(np.vstack(evidence), axis=0)[1:].reshape(
            -1, len(_SIGNALS), len(mean)
        )
        slopes = np.zeros_like(products)
        for (_, axes), gain, weight in zip(self._priors, gains, weights, strict=True):
            slopes += axes @ (gain.T @ weight * (axes.T @ products))
        # James and Stein's factor leaves out a mean that is within its own noise.
        mean = mean * (1 - total / count**2 / (mean**2).clip(1e-300)).clip(0)
        return np.vstack([mean - self._mean @ slopes, slopes])


def fit_log_scale(
    regression: Regression, terms: Float[np.ndarray, "n T"], sizes: Float[np.ndarray, "n Q"]
) -> Float[np.ndarray, "T Q"]:
    """The coefficients under which the errors' `sizes` have the mean 1 everywhere."""
    coefficients = np.zeros((terms.shape[1], sizes.shape[1]))
    for _ in range(_ROUNDS):
        coefficients[0] += np.log((sizes / scales(terms, coefficients)).mean(0))
        excess = (sizes / scales(terms, coefficients) - 1).clip(max=5)
        coefficients = regression.fit(terms @ coefficients + excess)
    coefficients[0] += np.log((sizes / scales(terms, coefficients)).mean(0))
    return coefficients
