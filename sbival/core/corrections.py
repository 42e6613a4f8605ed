"""What is kept of a correction, apart from its numbers."""

import dataclasses
from collections.abc import Mapping
from typing import Literal

from sbival.core.facts import Padding

Step = Literal["shift", "scale", "correlation", "quantiles"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorrectionFacts:
    """What a correction takes, and what it did on simulations that it was not fitted to.

    Attributes:
        outcome: It corrects; or no fault was found, no parameter can be moved, or it did not help.
        parameters: The shape of each parameter that it reads, by name.
        data: The shape of each array of one data set.
        padding: That of the data, if they vary in size.
        deterministic: The sites that follow from the others, which it leaves out.
        unmoved: The scalar parameters that are discrete or constrained, and stay as they are.
        steps: For each step, how many parameters it changes.
        num_simulations: Those that it was fitted to.
        energy_before: The mean energy score, with each parameter in its usual posterior sd.
        energy_gain: By how much that fell, and `energy_error` the standard error of that.
    """

    outcome: Literal["corrects", "no_fault", "nothing_moves", "no_gain"]
    parameters: Mapping[str, tuple[int, ...]]
    data: Mapping[str, tuple[int, ...]]
    padding: Padding | None = None
    deterministic: tuple[str, ...]
    unmoved: tuple[str, ...] = ()
    steps: Mapping[Step, int] = dataclasses.field(default_factory=dict)
    num_simulations: int
    energy_before: float | None = None
    energy_gain: float | None = None
    energy_error: float | None = None
