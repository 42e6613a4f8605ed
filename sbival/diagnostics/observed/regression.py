"""Ridge regressions that know their own error, from leaving out each row in turn."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_PENALTIES = 10.0 ** np.array([-6, -4, -3, -2, -1, 0, 1, 3])
"""For each row fitted. The least follows data that fix a parameter to a thousandth of its prior."""


class Prediction(NamedTuple):
    """Of some simulations, each without its own target, and in the last row of an observed set.

    Attributes:
        values: The predicted targets.
        errors: The standard error of each prediction, in units of the noise. It is at least 1, and
            large where the regression has to extrapolate.
    """

    values: Float[np.ndarray, "... rows T"]
    errors: Float[np.ndarray, "... rows _T"]


class Ridge:
    """The regressions of the targets on the design in the rows `fitted`, one for each penalty."""

    def __init__(
        self,
        design: Float[np.ndarray, "n P"],
        targets: Float[np.ndarray, "N T"],
        fitted: Int[np.ndarray, " fitted"],
    ) -> None:
        spread = design[fitted].std(0).clip(1e-3 * design.std(0) + 1e-12)
        self._design = (design - design[fitted].mean(0)) / spread
        self._targets, self._mean, self._count = targets, targets[fitted].mean(0), len(fitted)
        own = self._design[fitted]
        is_tall = own.shape[0] >= own.shape[1]
        squares, vectors = np.linalg.eigh(own.T @ own if is_tall else own @ own.T)
        kept = squares > 1e-9
        self._squares, vectors = squares[kept], vectors[:, kept]
        self._axes = vectors if is_tall else own.T @ (vectors / np.sqrt(self._squares))
        self._products = self._axes.T @ (own.T @ (targets[fitted] - self._mean))

    def predict(self, simulations: Int[np.ndarray, " near"], observed: int) -> Prediction:
        """Predict some of the fitted rows and then one other, with a first axis of penalties."""
        design = self._design[np.append(simulations, observed)]
        scores, penalties = design @ self._axes, self._count * _PENALTIES[:, None]
        weighted = scores / (self._squares + penalties)[:, None]
        values = self._mean + weighted @ self._products
        leverage = 1 / self._count + (weighted * scores).sum(-1, keepdims=True)
        errors = 1 / (1 - leverage).clip(1e-12)
        targets = self._targets[simulations]
        values[:, :-1] = targets - (targets - values[:, :-1]) * errors[:, :-1]
        unspanned = max(0, design[-1] @ design[-1] - scores[-1] @ scores[-1])
        errors[:, -1] = 1 + leverage[:, -1] + unspanned / penalties
        return Prediction(values, np.sqrt(errors))


def best_prediction(
    ridges: list[Ridge],
    targets: Float[np.ndarray, "N T"],
    simulations: Int[np.ndarray, " near"],
    observed: int,
) -> Prediction:
    """For each target, that of the regression and penalty which err least in these simulations."""
    parts = zip(*(ridge.predict(simulations, observed) for ridge in ridges), strict=True)
    values, errors = map(np.concatenate, parts)
    best = np.abs(values[:, :-1] - targets[simulations]).mean(1).argmin(0)
    return Prediction(values[best, :, np.arange(len(best))].T, errors[best, :, 0].T)
