"""Data that two likelihoods observe. A simulation would give each its own, and hide the fault."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sbival.adapters.reuse import alignment
from sbival.adapters.reuse.coincidence import known
from sbival.adapters.reuse.copies import numbers, real_lines

FAULT = "observes data that {other!r} observes too, so they count twice"
REMEDY = (
    "Observe each value once; for a choice between two likelihoods, use a mixture. If the values "
    "are only a template of shapes, give each its own array of zeros"
)
_UNDONE = (np.positive, np.exp, np.expm1)


def sharing_values(data: Mapping[str, Any]) -> tuple[str, str] | None:
    """Two sites whose real data are equal, or overlap as slices of one array do."""
    lines = [(line, set(known(line.values))) for line in real_lines(data)]
    for (first, own), (second, others) in itertools.combinations(lines, 2):
        if first.site == second.site or own.isdisjoint(others):
            continue
        if (
            np.array_equal(first.values, second.values, equal_nan=True)
            or any(alignment.equal_matches(first.values, second.values, may_pad=False))
            or any(alignment.shuffled_matches(first.values, second.values))
        ):
            return first.site, second.site
    return None


def sharing_entries(
    observe: Callable[[np.ndarray], Mapping[str, Any]], template: np.ndarray
) -> tuple[str, str] | None:
    """Two sites that observe one entry of an array, as it is or as a log, whatever it holds.

    `observe(array)` gives each site's data, with NaN for what is not observed. The array is filled
    twice with distinct numbers, and the pair that an observed entry shows tells where it is from.
    """
    size, random = template.size, np.random.default_rng(0)
    # They start from 2, as an indicator that is computed from the array is no copy of it.
    fillings = [start + random.permutation(size) for start in (2, 2 + size)]
    runs = []
    for filling in (own.reshape(template.shape) for own in fillings):
        if template.dtype.kind == "f":
            filling = np.where(np.isnan(template), np.nan, filling)
        runs.append(observe(filling))
    partners, readers = dict(zip(*fillings, strict=True)), dict[float, str]()
    for site in (site for site in runs[0] if site in runs[1]):
        for undo in _UNDONE:
            with np.errstate(all="ignore"):
                pairs = [undo(numbers(run[site])).ravel().round(1) for run in runs]
            for first, second in zip(*pairs, strict=False):
                if partners.get(first) == second and readers.setdefault(first, site) != site:
                    return readers[first], site
    return None
