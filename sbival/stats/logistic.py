"""The temperature and the offsets that would best repair the log probabilities of some classes."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import optimize, special

_PENALTY = 1e-4  # It keeps the fit finite if a class never comes true, or the labels are separated.


class Repair(NamedTuple):
    """The logs are multiplied by `slope`, after `offsets` with a mean of 0 are taken off them."""

    slope: float
    offsets: Float[np.ndarray, " C"]
    log_likelihood: float
    probs: Float[np.ndarray, "N C"]


def fit_repair(
    logs: Float[np.ndarray, "N C"], labels: Int[np.ndarray, " N"], *, slope: bool, offsets: bool
) -> Repair:
    """Maximise the labels' likelihood over the chosen parts. It is concave in them."""
    is_true, count = labels[:, None] == np.arange(logs.shape[1]), logs.shape[1]
    # A large offset would otherwise be tied to the slope, which slows the search.
    centre = np.median(logs, axis=0) * offsets
    scale = max(1.0, float(np.median(np.abs(logs - centre))))
    centred = (logs - centre) / scale

    def log_probs(x: np.ndarray) -> np.ndarray:
        return special.log_softmax((x[0] if slope else scale) * centred + offsets * x[1:], axis=1)

    def loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        new = log_probs(x)
        excess = np.exp(new) - is_true
        gradient = np.append(slope * (excess * centred).sum(), offsets * excess.sum(0))
        return _PENALTY * x @ x / 2 - new[is_true].sum(), gradient + _PENALTY * x

    x = optimize.minimize(loss, np.append(1, np.zeros(count)), jac=True, method="L-BFGS-B").x
    factor, new = x[0] / scale if slope else 1.0, log_probs(x)
    excess = centre - offsets * x[1:] / max(factor, 1e-3)
    return Repair(float(factor), excess - excess.mean(), float(new[is_true].sum()), np.exp(new))
