"""What is wrong with an inference, and for which data."""

import dataclasses
from typing import Literal

import numpy as np
from jaxtyping import Int

FaultKind = Literal[
    "bias",
    "too_narrow",
    "too_wide",
    "data_dependent_bias",
    "data_dependent_spread",
    "overconfident",
    "underconfident",
    "skew",
    "shape",
    "outside_prior",
    "correlation",
    "ignores_data",
    "autocorrelation",
    "shared_randomness",
    "dependent_draws",
    "unclear",
    "few_effective_draws",
    "divergences",
    "missing_fits",
    "constant_truths",
    "truths_on_grid",
    "repeated_truths",
    "stray_truths",
    "rounding",
    "simulator",
    "stale_bounds",
    "no_power",
    "unproved_tolerance",
]


Cause = Literal[
    "faulty_simulator",
    "fixed_key",
    "dependent_draws",
    "few_effective_draws",
    "autocorrelation",
    "float32",
    "funnel",
    "barrier",
    "missed_mode",
    "switched_labels",
    "short_warm_up",
    "wrong_weights",
    "lost_jacobian",
    "lost_constant",
    "mean_field",
    "other_prior",
    "leakage",
    "unused_information",
    "undertraining",
    "stale_bounds",
]
"""What a remedy cures."""


@dataclasses.dataclass(frozen=True)
class Finding:
    """One thing that is wrong with the inference.

    Attributes:
        kind: The kind of fault.
        text: The fault in a sentence.
        quantities: The quantities that show it, the worst first.
        size: A bias in posterior sd, the draws' sd over the true sd, or the thinning needed.
        remedy: What to do, or None if the evidence points to no cause.
        cause: The fault that the remedy cures, such as "funnel", if it is one of the inference.
    """

    kind: FaultKind
    text: str
    quantities: tuple[str, ...] = ()
    size: float | None = None
    remedy: str | None = None
    cause: Cause | None = None

    def with_remedy(self, remedy: str | None, cause: Cause | None = None) -> "Finding":
        """A copy with this remedy, and the cause that it cures."""
        return dataclasses.replace(self, remedy=remedy, cause=cause)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Region:
    """Data for which the inference is wrong.

    Attributes:
        text: The rule that picks those data, and the error there, in a sentence.
        simulations: The indices of the simulations that meet the rule.
        finding: The error, with its size in these simulations.
    """

    text: str
    simulations: Int[np.ndarray, " inside"] = dataclasses.field(repr=False)
    finding: Finding
