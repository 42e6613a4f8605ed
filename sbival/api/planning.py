"""`sbival.required_simulations`."""

import bisect
import math

from sbival.core import inputs
from sbival.core.records import STATED_POWER
from sbival.diagnostics.ranks.power import score_test_power
from sbival.diagnostics.verdict.combiner import PARAMETER_SHARE

_MOST_SIMULATIONS = 10**12
"""The upper end of the search. No run could be this long."""


def required_simulations(
    *,
    bias: float | None = None,
    spread: float | None = None,
    num_parameters: int = 1,
    num_draws: int = 99,
    level: float = 0.01,
    power: float = STATED_POWER,
) -> int:
    """The number of simulations that catches a fault of this size in any one parameter.

    Args:
        bias: The bias to catch, in posterior sd.
        spread: The relative error of the posterior sd, either way: 0.1 is 10% too narrow or wide.
        num_parameters: D, the number of scalar parameters, which share the level.
        num_draws: S, the number of draws in each fit.
        level: The chance that a right inference fails, as in `validate`.
        power: The wanted chance of catching it.

    Returns:
        The least N that has this power against each of the given faults.

    Raises:
        TypeError: If neither `bias` nor `spread` is given.
        ValueError: If a value is out of range, or so few draws cannot show the fault.

    Example:
        >>> sbival.required_simulations(bias=0.2, num_parameters=10) < 1000
        True
    """
    num_ranks = inputs.whole_number("num_draws", num_draws) + 1
    share = PARAMETER_SHARE / inputs.whole_number("num_parameters", num_parameters)
    quantity_level = inputs.fraction("level", level) * share
    wanted = inputs.fraction("power", power)
    faults = []  # Each is the test (1 for the mean, 2 for the spread), and the (bias, sd ratio).
    if bias is not None:
        if not 0 < abs(bias) < math.inf:
            raise ValueError(f"bias is {bias}; give a size in posterior sd, such as 0.1.")
        faults.append((1, (bias, 1.0)))
    if spread is not None:
        error = inputs.fraction("spread", spread)
        faults += [(2, (0.0, 1 - error)), (2, (0.0, 1 + error))]
    if not faults:
        raise TypeError("Give the fault to catch: bias=, spread= or both.")

    def enough(total: int) -> bool:
        return all(
            score_test_power(total, num_ranks, quantity_level, *fault) >= wanted for fault in faults
        )

    if not enough(_MOST_SIMULATIONS):
        raise ValueError(f"No run with {num_draws} draws a fit shows that fault. Raise num_draws.")
    return bisect.bisect_left(range(_MOST_SIMULATIONS), True, lo=2, key=enough)
