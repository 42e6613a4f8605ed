"""Telling a discrete parameter's faults by the probabilities of its values."""

import dataclasses

import numpy as np

from sbival.diagnostics.ranks.values import Chance, Values
from sbival.explain.findings.faults import Fault

_OF_PLACE = ("bias", "skew", "data_dependent_bias")
_OF_WIDTH = ("too_narrow", "too_wide", "data_dependent_spread")
_SHOWN = 2.5  # A smaller z-value would put figures to what may be noise.


def with_chance(fault: Fault, values: Values | None, among: np.ndarray | None = None) -> Fault:
    """The fault with the probability that shows it in these simulations, if it is discrete."""
    names = fault.quantities[: 1 if fault.scope == "quantity" else None]
    if values is None or fault.scope == "feature" or fault.kind not in _OF_PLACE + _OF_WIDTH:
        return fault
    if not names or not set(names) <= set(values.names):
        return fault
    order = 1 if fault.kind in _OF_PLACE else -1
    # A fault that all parameters share is told by the one that shows it best.
    by_name = {name: values.chances(name, among)[::order] for name in names}
    name = max(by_name, key=lambda own: abs(by_name[own][0].z))
    shown = (chance for chance in by_name[name] if abs(chance.z) > _SHOWN)
    others = (other for other in fault.quantities if other != name)
    return dataclasses.replace(
        fault,
        scope="quantity",
        quantities=(name, *others),
        chance=next(shown, Chance(None, np.nan, np.nan, 0)),
    )
