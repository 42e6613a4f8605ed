"""The words for the test of every draw: its findings, and what it left out."""

from collections.abc import Iterator

import numpy as np

from sbival.core.findings import Finding
from sbival.core.records import LocalError
from sbival.diagnostics.density.diagnostic import FEWEST_DRAWS, DensityTest
from sbival.explain.findings import wording
from sbival.explain.findings.faults import Fault, spread_kind

_NO_BOUND = 100
"""The margin of an error that was not measured. Its exponential is still finite."""
_LEFT_OUT = {
    "few_draws": f"that takes {FEWEST_DRAWS} draws in each of two fits or more",
    "ties": "the draws of a fit tie too often, as rounded ones do",
    "not_the_simulators": "the truths fail that test too, so the density is not the simulator's. "
    "Compare the log prior and the log-likelihood with the code that draws from them",
}


def findings(test: DensityTest, level: float) -> tuple[Finding, ...]:
    """A finding for the worst bias and for the worst width, the clearer first.

    `level` is that of the whole test. A wrong shape is named only if no single parameter is off.
    """
    size, faults = len(test.names), []
    is_rejected = test.p_values <= max(level, test.p_values.min())
    order = np.argsort(test.p_values, kind="stable")
    order = order[is_rejected[order] & (order < 2 * size)]
    for kind in dict.fromkeys(order // size):
        features = order[order // size == kind]
        error = float(test.errors[features[0]])
        alike = features if kind == 0 else features[test.errors[features] * error > 0]
        names = tuple(dict.fromkeys(test.names[feature % size] for feature in alike))
        spread = float(np.exp(error))
        if kind == 0:
            faults.append(wording.finding(Fault("bias", "quantity", names, error)))
        else:
            faults.append(wording.finding(Fault(spread_kind(spread), "quantity", names, spread)))
    if faults:
        return tuple(faults)
    high = "lower" if test.errors[-1] > 0 else "higher"
    text = (
        f"The draws have a {high} density than the posterior's own, although no single parameter "
        "is off: the correlations or the shape are wrong, or all widths by a little."
    )
    return (Finding("shape", text),)


def errors(test: DensityTest, level: float) -> dict[str, LocalError]:
    """Each parameter's errors, the clearest first. An array of tied numbers has its worst's."""
    size, margins = len(test.names), np.where(test.shares > 0, test.margins(level), np.inf)
    ends = (test.errors + np.outer([0, -1, 1], margins.clip(max=_NO_BOUND))).T.tolist()
    columns: dict[str, list[int]] = {name: [] for name in test.names}
    for feature in np.argsort(test.p_values[:-1], kind="stable").tolist():
        columns[test.names[feature % size]].append(feature)
    found = {}
    for name in sorted(columns, key=lambda name: test.p_values[columns[name][0]]):
        bias, width = (next(ends[k] for k in columns[name] if k // size == kind) for kind in (0, 1))
        spread, *bounds = np.exp(width).tolist()
        found[name] = LocalError(bias[0], (bias[1], bias[2]), spread, (bounds[0], bounds[1]))
    if test.p_values[-1] < test.p_values[:-1].min():
        spread, low, high = np.exp(ends[-1]).tolist()
        return {"all together": LocalError(np.nan, (np.nan, np.nan), spread, (low, high))} | found
    return found


def funnel_scales(test: DensityTest | None, level: float) -> list[str]:
    """The parameters that are too high, or too narrow, where only the non-centred form shows it."""
    if test is None or test.outcome != "tested":
        return []
    size = len(test.names)
    misses_the_neck = np.repeat([1, -1], size) * test.errors[:-1] > 0
    features = np.flatnonzero(misses_the_neck & (test.in_funnel & (test.p_values <= level))[:-1])
    return list(dict.fromkeys(test.names[feature % size] for feature in features))


def notes(test: DensityTest | None, *, rests_on_users_density: bool) -> Iterator[str]:
    """Why the draws were not tested, or what a failure of that test alone rests on."""
    if test is not None and test.outcome != "tested":
        yield f"The draws were not tested against the density: {_LEFT_OUT[test.outcome]}."
    elif rests_on_users_density:
        yield (
            "Only the test against the density shows this fault, and it takes log_prior and "
            "log_likelihood to be exactly the simulator's. More simulations would check that too."
        )
