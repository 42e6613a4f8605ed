"""A fault of the inference as data. `wording` turns it into the `Finding` that users read."""

import dataclasses
import math
from typing import Literal, NamedTuple

from sbival.core.findings import FaultKind
from sbival.diagnostics.data.summaries import Coordinate
from sbival.diagnostics.ranks.values import Chance


class Condition(NamedTuple):
    """The data whose coordinate lies in any of the spans (low, high). None is no bound."""

    coordinate: Coordinate
    spans: tuple[tuple[float | None, float | None], ...]


@dataclasses.dataclass(frozen=True)
class Fault:
    """One thing that is wrong with the inference.

    Attributes:
        kind: The kind of fault.
        scope: A fault of the first of `quantities`, which the others have too; one that the
            parameters share on average; or one of a feature that the score tests rank.
        quantities: The quantities that show it, the worst first, or those that make the feature.
        size: As for a `Finding`.
        is_bound: Whether the fault may be larger than its size.
        is_excess: For a fault with a direction but no signed size, whether there is too much: of
            the feature, or of the pull towards the prior's centre.
        only_jointly: Whether each parameter looks right when it is taken alone.
        feature: The kind of that feature, as in `Features.kinds`.
        where: The conditions that the data meet where the fault is, if it has such a region.
        along: The coordinate that it depends on, if no simple region describes it.
        chance: For a discrete parameter, the probability that shows the fault. Its z-value is 0 if
            no mean probability does.
    """

    kind: FaultKind
    scope: Literal["quantity", "parameters", "feature"] = "quantity"
    quantities: tuple[str, ...] = ()
    size: float | None = None
    _: dataclasses.KW_ONLY
    is_bound: bool = False
    is_excess: bool = False
    only_jointly: bool = False
    feature: str | None = None
    where: tuple[Condition, ...] = ()
    along: Coordinate | None = None
    chance: Chance | None = None


Proposal = tuple[float, Fault]
"""A z-value, and the fault that it supports."""
NOTHING: Proposal = (-math.inf, Fault("unclear"))


def spread_kind(spread: float) -> FaultKind:
    """Name the fault, given the draws' sd over the true one."""
    return "too_narrow" if spread < 1 else "too_wide"


def feature_fault(feature: str, names: tuple[str, ...]) -> Fault:
    """The fault that a feature of these parameters shows, if its ranks depend on the data."""
    kinds: dict[str, FaultKind] = {
        "product": "correlation",
        "sum": "data_dependent_bias",
        "radius": "data_dependent_spread",
    }
    return Fault(kinds.get(feature, "shape"), "feature", names, feature=feature)
