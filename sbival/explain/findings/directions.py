"""The findings of errors that lie along no single parameter: oblique ones, and those of a field."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from sbival.core.columns import column_names
from sbival.core.findings import FaultKind, Finding
from sbival.core.formatting import listed
from sbival.core.records import FieldErrors, QuantityResult
from sbival.diagnostics.directions.oblique import Directions, Test
from sbival.diagnostics.directions.scales import Scales
from sbival.explain.findings import wording
from sbival.explain.findings.faults import Fault, spread_kind

_KINDS: dict[Test, FaultKind] = {
    "shift": "bias",
    "shift with data": "data_dependent_bias",
    "widths": "correlation",
}
_PLAINER_BY = 1e3
"""A lower moment is named in place of a higher one unless that has a p-value this much smaller."""


def oblique_finding(directions: Directions) -> tuple[float, Finding]:
    """The least p-value of the tests in whitened coordinates, and what they show."""
    found = directions.found
    test = min(found, key=lambda test: found[test].p_value * (1 if test in _KINDS else _PLAINER_BY))
    if found[test].p_value > _PLAINER_BY**-1:
        test = min(found, key=lambda test: found[test].p_value)
    (_, names, bias, spread), size = found[test], None
    subject = (
        f"A combination of {listed(names)}" if len(names) > 1 else f"Given the others, {names[0]}"
    )
    match test:
        case "shift":
            text, size = f"is biased by {wording.two_digits(bias)} of its posterior sd", abs(bias)
        case "shift with data":
            text = "is biased in a direction that depends on the data"
        case "widths":
            width = wording.problem(Fault(spread_kind(spread), size=spread))
            text = f"is {width}, so the correlations are wrong"
        case "third moments":
            text = "has the wrong skew or bend"
        case _:
            text = "has the wrong shape, as if modes or tails were lost or added"
    least = min(direction.p_value for direction in found.values())
    return least, Finding(_KINDS.get(test, "shape"), f"{subject} {text}.", names, size)


def scale_findings(scales: Scales, rejected: np.ndarray, level: float) -> Iterator[Finding]:
    """For each field with a rejected band, the band whose width is surely the furthest off."""
    narrowest, widest = scales.sizes.bounds(level / (2 * len(rejected)))[1]
    with np.errstate(all="ignore"):
        sure = np.maximum(np.log(narrowest), -np.log(widest))
    for field, bands in zip(scales.fields, _bands(scales), strict=True):
        if not (wrong := np.flatnonzero(rejected[bands])).size:
            continue
        worst = wrong[np.nan_to_num(sure[bands][wrong], nan=-np.inf).argmax()]
        spread, lengths = scales.sizes.spread[bands], field.wavelengths
        # The neighbouring bands belong to the same fault if they are off by half as much.
        alike = np.log(spread) / np.log(spread[worst]) > 0.5
        runs = np.split(np.arange(len(alike)), 1 + np.flatnonzero(np.diff(alike)))
        first, last = next(run for run in runs if worst in run)[[0, -1]]
        if first == 0 and last == len(lengths) - 1:
            continue  # An error at all scales is the elements' own, and is told as theirs.
        where = f"at waves of {lengths[last]:.3g} to {2 * lengths[first]:.3g} elements"
        if first == 0:
            where = f"at the largest scales, in waves of {lengths[last]:.3g} elements or more"
        elif last == len(lengths) - 1:
            where = f"at the smallest scales, in waves of under {2 * lengths[first]:.3g} elements"
        fault = Fault(spread_kind(spread[worst]), size=float(spread[worst]))
        names = tuple(column.name for column in scales.columns[bands][first : last + 1])
        text = f"{field.name} is {wording.problem(fault)} {where}."
        yield Finding(fault.kind, text, names, fault.size)


def _bands(scales: Scales) -> list[slice]:
    ends = itertools.accumulate((len(field.wavelengths) for field in scales.fields), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(ends)]


def field_errors(
    scales: Scales | None, quantities: Mapping[str, QuantityResult], level: float
) -> dict[str, FieldErrors]:
    """Each field's errors by scale, and by element."""
    if scales is None:
        return {}
    bounds, errors = scales.sizes.bounds(level / (2 * len(scales.columns)))[1], {}
    for field, bands in zip(scales.fields, _bands(scales), strict=True):
        elements = [quantities.get(name) for name in column_names(field.name, field.shape)]
        sizes = np.array([(q.bias, q.spread) if q else (np.nan, np.nan) for q in elements])
        errors[field.name] = FieldErrors(
            quantities=tuple(column.name for column in scales.columns[bands]),
            wavelengths=np.array(field.wavelengths),
            spread=scales.sizes.spread[bands],
            spread_bounds=bounds[:, bands],
            bias_map=sizes[:, 0].reshape(field.shape),
            spread_map=sizes[:, 1].reshape(field.shape),
        )
    return errors
