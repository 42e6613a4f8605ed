"""Ranking reports by the truth's mean log density, or else by their miscalibration."""

import math
from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy import special

from sbival.core.columns import named_leaves, take_rows
from sbival.core.coverage import MeanLogDensity, share_held
from sbival.core.formatting import listed
from sbival.results.comparison import Ranking, Standing, are_rounds
from sbival.results.report import Report

NOISE_LEVEL = 0.01
"""The chance that one of two equally good reports is called better."""
UNPAIRED = (
    "These reports are of different simulations, so they are not paired, and their errors are "
    "larger. They can be compared only if all come from the same prior and simulator."
)
_OF_ROUNDS = (
    "Each report is of its own proposal's simulations, so their densities cannot be compared. To "
    "rank by those, pass the last round's simulations and a sampler for each round."
)
_LEVELS = np.arange(1, 20) / 20
"""The nominal coverages, 5% to 95%, over which the miscalibration is averaged."""
_GROUPS, _RESAMPLES = 100, 200
"""The bootstrap resamples random groups of simulations, so that its cost does not grow with N."""


def rank(reports: Mapping[str, Report]) -> Ranking:
    """Reports on the same simulations are compared on those that all of them could use."""
    usable = {name: own.ranked for name, own in reports.items() if own.ranks}
    notes = []
    if empty := [name for name in reports if name not in usable]:
        notes.append(f"Not ranked, for lack of a usable fit: {listed(empty)}.")
    ranked = {name: reports[name] for name in usable}
    rows = {name: np.arange(len(indices)) for name, indices in usable.items()}
    common = _common_simulations(ranked, usable)
    if common is not None:
        rows = {name: indices.searchsorted(common) for name, indices in usable.items()}
        if len(common) < (most := max(report.num_simulations for report in ranked.values())):
            notes.append(f"It rests on the {len(common):,} of {most:,} simulations that all used.")
    elif len(ranked) > 1:
        notes.append(_OF_ROUNDS if are_rounds(reports) else UNPAIRED)

    paired, why_not = common is not None, _why_no_densities(ranked, rows)
    if not paired and len(ranked) > 1 and are_rounds(reports):
        why_not = ""
    if why_not is None:
        standings = _by_density(ranked, rows, paired)
        if not all(report.run.facts.sampler.density_is_normalised for report in ranked.values()):
            notes.append("It assumes that each density is normalised.")
    else:
        standings = _by_calibration(ranked, rows, paired)
        notes += filter(None, [why_not])
    needed = -special.ndtri(NOISE_LEVEL / 2)
    close = [
        name
        for name, (_, _, behind, behind_error) in list(standings.items())[1:]
        if not behind > needed * behind_error and behind != math.inf
    ]
    if why_not is not None and standings:
        # The verdict sees faults that the miscalibration misses, so a failure never ties a pass.
        best = ranked[next(iter(standings))]
        close = [n for n in close if _has_failed(ranked[n]) == _has_failed(best)]
    return Ranking(
        measure="mean log density" if why_not is None else "miscalibration",
        standings=standings,
        within_noise=tuple(close),
        paired=paired,
        notes=tuple(notes),
    )


def _has_failed(report: Report) -> bool:
    return report.verdict == "fail"


def _common_simulations(
    reports: Mapping[str, Report], usable: Mapping[str, np.ndarray]
) -> Int[np.ndarray, " common"] | None:
    """The simulations that all reports used, if their truths and their data are the same."""
    if not reports:
        return None
    common, count = np.unique(np.concatenate(list(usable.values())), return_counts=True)
    common = common[count == len(reports)]
    runs = (report.run for report in reports.values())
    first, *others = (take_rows((run.truth, run.data), common) for run in runs)
    same = all(
        _agree(first[0], truth) and (first[1] is None or data is None or _agree(first[1], data))
        for truth, data in others
    )
    return common if same and len(common) > 1 else None


def _agree(first: object, second: object) -> bool:
    """Whether arrays of the same name are equal in float32. Two lone arrays match by any name."""
    ours, theirs = named_leaves(first), named_leaves(second)
    if len(ours) == len(theirs) == 1:
        theirs = dict(zip(ours, theirs.values(), strict=True))
    pairs = [(ours[name].ravel(), theirs[name].ravel()) for name in ours if name in theirs]
    with np.errstate(over="ignore"):
        rounded = [[np.asarray(x).astype(np.complex64) for x in pair] for pair in pairs]
    return bool(pairs) and all(np.array_equal(pair[0], pair[1], True) for pair in rounded)


def _why_no_densities(reports: Mapping[str, Report], rows: Mapping[str, np.ndarray]) -> str | None:
    """None if the densities can rank these reports; otherwise the reason, or "" if none has one."""
    known = {n: r.log_densities for n, r in reports.items() if r.log_densities is not None}
    if not known:
        return ""
    if lacking := [name for name in reports if name not in known]:
        causes = {n: reports[n].run.facts.sampler.why_no_density for n in lacking}
        told = "".join(f" {name} has none, as {why}." for name, why in causes.items() if why)
        return (
            f"The densities are unused, since there is no normalised one for {listed(lacking)}."
            + told
        )
    runs = [report.run for report in reports.values()]
    sizes = {sum(x[0].size for x in jax.tree.leaves(run.truth)) for run in runs}
    if len(sizes) > 1:
        return "The densities are unused, since they are of different parameters."
    first, *others = (values[rows[name]] for name, values in known.items())
    from_user = not any(run.facts.sampler.density_is_normalised for run in runs)
    if from_user and others and all(np.array_equal(first, other) for other in others):
        return "The densities are unused, since all reports have the same one."
    return None


@np.errstate(invalid="ignore")
def _by_density(
    reports: Mapping[str, Report], rows: Mapping[str, np.ndarray], paired: bool
) -> dict[str, Standing]:
    values = {n: np.asarray(r.log_densities, float)[rows[n]] for n, r in reports.items()}
    means = {name: MeanLogDensity.of(densities) for name, densities in values.items()}
    # A density of 0 at any truth makes the mean minus infinity; the fewer such truths, the better.
    order = sorted(means, key=lambda n: (np.isneginf(values[n]).mean(), -means[n].estimate))
    best, standings = means[order[0]], {}
    for name in order[1:]:
        error = math.hypot(best.standard_error, means[name].standard_error)
        if paired:
            error = MeanLogDensity.of(values[order[0]] - values[name]).standard_error
        standings[name] = Standing(*means[name], best.estimate - means[name].estimate, error)
    return {order[0]: Standing(*best, 0.0, 0.0)} | standings


def _shared_quantities(reports: Mapping[str, Report]) -> list[str]:
    """Those that every report has ranked in all its usable simulations."""
    counts = [len(own.ranked) for own in reports.values()]
    whole = [
        [name for name, ranks in own.ranks.items() if len(ranks) == count]
        for own, count in zip(reports.values(), counts, strict=True)
    ]
    return [name for name in whole[0] if all(name in own for own in whole)] if whole else []


def _by_calibration(
    reports: Mapping[str, Report], rows: Mapping[str, np.ndarray], paired: bool
) -> dict[str, Standing]:
    """Rank by miscalibration. Paired reports get the same resamples in the bootstrap."""
    if not (quantities := _shared_quantities(reports)):
        return {}
    gaps = {}
    for number, (name, report) in enumerate(reports.items()):
        random = np.random.default_rng(0 if paired else number)
        gaps[name] = _resampled_gaps(report, quantities, rows[name], random)
    order = sorted(gaps, key=lambda name: (_has_failed(reports[name]), gaps[name][0]))
    behind = {name: gaps[name] - gaps[order[0]] for name in order}
    return {name: Standing(*_with_error(gaps[name]), *_with_error(behind[name])) for name in order}


def _with_error(resampled: Float[np.ndarray, " resamples"]) -> tuple[float, float]:
    return float(resampled[0]), float(resampled.std())


def _resampled_gaps(
    report: Report, quantities: list[str], rows: Int[np.ndarray, " n"], random: np.random.Generator
) -> Float[np.ndarray, " resamples"]:
    """The miscalibration of these rows, followed by that of each bootstrap resample."""
    size, num_ranks = min(_GROUPS, len(rows)), report.num_draws + 1
    group = random.permutation(len(rows)) % size
    weights = np.vstack([np.ones(size), random.multinomial(size, [1 / size] * size, _RESAMPLES)])
    worst = np.zeros(len(weights))
    for name in quantities:
        counts = np.bincount(group * num_ranks + report.ranks[name][rows], None, size * num_ranks)
        held = share_held(weights @ counts.reshape(size, num_ranks), _LEVELS)
        worst = np.maximum(worst, np.abs(held - _LEVELS).mean(1))
    return worst
