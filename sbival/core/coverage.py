"""Expected coverage: how often the sampler's own highest-density regions held the truth."""

import dataclasses
import math
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Float, Int

Direction = Literal["overconfident", "conservative", "mixed"]


def share_held(
    counts: Float[np.ndarray, "*Q K"] | Int[np.ndarray, "*Q K"], levels: Float[np.ndarray, " L"]
) -> Float[np.ndarray, "*Q L"]:
    """The share of ranks within each level. A rank is a slice of 1/K, and may count in part."""
    num_ranks = counts.shape[-1]
    inside = (levels * num_ranks - np.arange(num_ranks)[:, None]).clip(0, 1)
    return counts @ inside / counts.sum(-1, keepdims=True)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Coverage:
    """The expected coverage of highest-density regions.

    Attributes:
        quantity: The name of its ranks in the report.
        direction: Which way the curve leaves its band: below is "overconfident", above is
            "conservative", and both is "mixed". None if it is as right as chance allows.
        levels: Credibility levels, in steps of 1 / (S + 1).
        held: The share of truths in the region of each level.
        lower: With `upper`, the band that a right posterior leaves with a chance of at most the
            report's level.
        upper: See `lower`.
        counts: How many truths had 0, 1, ... S draws of a higher density.
    """

    quantity: str
    direction: Direction | None
    levels: Float[np.ndarray, " L"] = dataclasses.field(repr=False)
    held: Float[np.ndarray, " L"] = dataclasses.field(repr=False)
    lower: Float[np.ndarray, " L"] = dataclasses.field(repr=False)
    upper: Float[np.ndarray, " L"] = dataclasses.field(repr=False)
    counts: Int[np.ndarray, " K"] = dataclasses.field(repr=False)

    def at(self, level: float) -> float:
        """The share of truths in the region of this level."""
        return float(share_held(self.counts, np.array([level]))[0])

    def furthest_off(self, sign: int) -> float:
        """The level, in steps of 5%, whose coverage is most surely above (1) or below (-1)."""
        levels = np.append(np.arange(1, 20) / 20, 0.99)
        z = (share_held(self.counts, levels) - levels) / np.sqrt(levels * (1 - levels))
        return float(levels[(sign * z).argmax()])

    def in_words(self) -> str:
        """The direction, and the region that shows it best."""
        if self.direction is None:
            return "The coverage is as right as chance allows."
        signs = {"overconfident": [-1], "conservative": [1], "mixed": [-1, 1]}[self.direction]
        regions = ", and ".join(
            f"its {level:.0%} region holds the truth {self.at(level):.0%} of the time"
            for level in map(self.furthest_off, signs)
        )
        both = "overconfident at some levels and conservative at others"
        return f"The posterior is {both if len(signs) > 1 else self.direction}: {regions}."

    def level_for(self, coverage: float) -> float:
        """The least level whose region holds a new truth this often; 1 if none short of it does."""
        needed = math.ceil((self.counts.sum() + 1) * coverage - 1e-9)
        return min(1.0, float(self.counts.cumsum().searchsorted(needed) + 1) / len(self.counts))

    def why_unresolved(self, coverage: float) -> str:
        """Why `level_for` is 1, and what would help."""
        total, beyond = int(self.counts.sum()), self.counts[-1] / self.counts.sum()
        if math.ceil((total + 1) * coverage - 1e-9) > total:
            return f"{total:,} simulations are too few for that; run more."
        return (
            f"{beyond:.1%} of the truths have a lower density than all {len(self.counts) - 1:,} "
            "draws. More draws may resolve it."
        )


class MeanLogDensity(NamedTuple):
    """The mean of log q(truth | data), in nats. `float()` gives the estimate.

    If q is normalised, a higher mean is a smaller KL divergence from the true posterior.
    """

    estimate: float
    standard_error: float

    @classmethod
    @np.errstate(invalid="ignore")
    def of(cls, values: Float[np.ndarray, " N"]) -> "MeanLogDensity":
        """Average each simulation's value. With one, or a non-finite one, the error is infinite."""
        known = len(values) > 1 and np.isfinite(values).all()
        error = values.std(ddof=1, dtype=float) / len(values) ** 0.5 if known else math.inf
        return cls(float(values.mean(dtype=float)), float(error))

    def __float__(self) -> float:
        return self.estimate

    def __format__(self, spec: str) -> str:
        return f"{self.estimate:{spec}} +- {self.standard_error:{spec}}" if spec else str(self)
