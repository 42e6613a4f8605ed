"""Standardising columns whose tails may be heavy."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float


class Scaling(NamedTuple):
    """A centre and a scale for each column that heavy tails do not upset."""

    centre: Float[np.ndarray, " C"]
    scale: Float[np.ndarray, " C"]

    @classmethod
    def of(cls, values: Float[np.ndarray, "N C"]) -> "Scaling":
        """The median, and the quartile range as a Gaussian's sd or, if 0, the mean deviation."""
        ordered = np.sort(values.astype(np.float64), axis=0)
        low, centre, high = ordered[[len(values) * quarter // 4 for quarter in (1, 2, 3)]]
        scale = np.where(high > low, (high - low) / 1.349, np.abs(ordered - centre).mean(0))
        has_scale = scale > np.finfo(np.result_type(values, np.float32)).tiny
        return cls(centre, np.where(has_scale, scale, 1))

    def squash(self, values: Float[np.ndarray, "... C"]) -> Float[np.ndarray, "... C"]:
        """Standardised: nearly linear within two scales of the centre, logarithmic beyond."""
        with np.errstate(over="ignore"):
            return 2 * np.arcsinh(((values - self.centre) / (2 * self.scale)).clip(-1e300, 1e300))
