"""Patterns of a sampler that has not explored the posterior: funnels, drift and missed modes."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from scipy import special

from sbival.core.facts import SamplerFacts
from sbival.core.types import Run
from sbival.diagnostics.candidates.dependence import Draws
from sbival.diagnostics.candidates.fits import HIGH_R_HAT
from sbival.explain.remedies.error_patterns import (
    MOST_COLUMNS,
    FailedRun,
    is_mcmc,
    ranked,
    sites_of,
)
from sbival.stats.z_values import SUGGESTIVE

_MISS, _FAR_MISS = 4.0, 6.0
"""A fit misses, or misses by far, if the truth is this many of its sd from its mean."""
_FEWEST_MISSES, _LEAST_MISSED, _MOST_MISSED = 3, 0.005, 0.8
"""Fewer far misses, by count or by share, show no pattern. If most fits miss, none is isolated."""
_WITHIN_TWO_SD = 0.93
"""The share of right fits that must have the truth within 2 sd. A normal posterior has 95%."""
_OVER_HEAVY_TAILS = 3
"""Truths must miss this many times as often as the fits' own draws, or heavy tails explain it."""
_MENDED_BY_SORTING, _MOST_PAIRED = 0.6, 12
"""The share of the misses that sorting must mend, and the most scalar sites to try in pairs."""
_LEAST_MEDIAN_DISTANCE = 0.25
"""The truth is typically 0.67 sd from a right fit's mean. Far less means a fit that is too wide."""
_WIDTH_OF_A_MODE = 5.0
"""A fit in another mode is at most this many times narrower or wider than the right fits."""
_EDGE = 0.03
"""The share of the right fits' estimates, at either end, that counts as the edge of their range."""
_CLEAR_FUNNEL, _FAINT_FUNNEL = 0.35, 0.2
"""The rank correlation between a scale and a site's spread that shows a funnel. The lower one is
for a scalar site, whose spread one draw shows only noisily, when the ranks point to the scale."""
_NECK, _MOST_SUSPECTS, _SUSPECT_P, _LOPSIDED = 50, 8, 0.01, 1.5
"""A scale is a suspect if the lowest 1/50 of its ranks holds more truths than chance allows, and
1.5 times as many as the highest. Draws that are merely too narrow would fill both ends alike."""
_SHORTEST_CHAIN, _FEWEST_FITS, _STRETCHES = 8, 16, 20
"""Drift is sought by comparing twentieths of each chain, if there are enough draws and fits."""
_DRIFT = 4.2
"""The z-value of a drift. Chance exceeds it in about 1 run of 1,000 with `MOST_COLUMNS` columns."""


class Funnel(NamedTuple):
    """A scale, and the sites whose spread it sets."""

    scale: str
    sites: list[str]


def troubled_fits(failed: FailedRun) -> Bool[np.ndarray, " N"]:
    """The fits whose chains diverge, stick or disagree."""
    diverged, stuck = (failed.of_fits(name) > 0 for name in ("divergences", "stuck"))
    return diverged | stuck | (failed.of_fits("r_hat") > HIGH_R_HAT)


def isolated_misses(failed: FailedRun) -> Bool[np.ndarray, "N D"] | None:
    """The fits that miss by far, in parameters whose other fits are right."""
    distance = np.abs(failed.errors())
    total, missed, far = len(distance), distance > _MISS, distance > _FAR_MISS
    # The margin is 2.5 standard errors of a share near 95%.
    covered = _WITHIN_TWO_SD - 2.5 * math.sqrt(0.05 / total)
    others_right = (distance < 2).sum(0) >= covered * (~missed).sum(0)
    others_right &= (distance < _LEAST_MEDIAN_DISTANCE).sum(0) < (~missed).sum(0) / 2
    # At least half of the misses must be far ones, or they are just the tail of the other errors.
    enough = far.sum(0) >= np.maximum(max(_FEWEST_MISSES, _LEAST_MISSED * total), missed.sum(0) / 2)
    deviations = np.abs(failed.draws - failed.draws.mean(1, keepdims=True))
    of_draws = (deviations > _MISS * failed.draws.std(1, keepdims=True)).mean((0, 1))
    share = missed.mean(0)
    chosen = others_right & enough & (share < _MOST_MISSED) & (share > _OVER_HEAVY_TAILS * of_draws)
    return missed & chosen if chosen.any() else None


def switched_labels(failed: FailedRun, missed: Bool[np.ndarray, "N D"]) -> list[str]:
    """The sites whose misses mostly vanish when their values are put in order."""
    truth, mean, sd = failed.moments()
    sites = sites_of(failed.names)
    scalars = [name for name in sites if len(sites[name]) == 1 and missed[:, sites[name]].any()]
    groups = [[name] for name in sites if len(sites[name]) > 1]
    groups += [list(pair) for pair in itertools.combinations(scalars[:_MOST_PAIRED], 2)]
    most_mended, found = 0, []
    for names in groups:
        columns = [q for name in names for q in sites[name]]
        rows = np.flatnonzero(missed[:, columns].any(1))[:, None], np.array(columns)
        if len(true := truth[rows]) >= _FEWEST_MISSES:
            order = mean[rows].argsort(1)
            gaps = np.abs(np.sort(true) - np.take_along_axis(mean[rows], order, 1))
            mended = (gaps < _MISS * np.take_along_axis(sd[rows], order, 1)).all(1)
            # If the components have different priors, a switched fit is pulled part of the way
            # back and still misses. It counts as mended if sorting halves its error.
            mended |= gaps.sum(1) < 0.5 * np.abs(true - mean[rows]).sum(1)
            if mended.mean() > _MENDED_BY_SORTING and mended.sum() > most_mended:
                most_mended, found = mended.sum(), names
    return found


def _stop_at_the_edge(failed: FailedRun, missed: Bool[np.ndarray, " N"], q: int) -> bool:
    """Whether most misses lie at an end of the range of estimates, with the truth beyond."""
    truth, mean, _ = (part[:, q] for part in failed.moments())
    low, high = np.quantile(mean[~missed], [_EDGE, 1 - _EDGE])
    return bool(np.where(truth < mean, mean <= low, mean >= high)[missed].mean() > 0.5)


def _follow_the_truth(failed: FailedRun, missed: Bool[np.ndarray, " N"], q: int) -> bool:
    """Whether the misses' estimates correlate with their truths.

    A mode that mirrors the right one does so. Fits that were paired with the wrong truths do not.
    """
    ranks = ranked(np.stack([part[missed, q] for part in failed.moments()[:2]], axis=1))
    return bool(abs(ranks.prod(1).mean()) * math.sqrt(len(ranks)) > SUGGESTIVE)


def in_another_mode(failed: FailedRun, missed: Bool[np.ndarray, "N D"]) -> list[str]:
    """The parameters whose misses look like any other fit, as those in another mode do.

    Chains that stall, or that press against a bound, miss too, but their draws show it.
    """
    troubled, sd = troubled_fits(failed), failed.moments()[2]
    found = []
    for q in np.flatnonzero(missed.any(0)).tolist():
        rows = missed[:, q]
        width = np.median(sd[rows, q]) / np.median(sd[~rows, q])
        usual_width = 1 / _WIDTH_OF_A_MODE < width < _WIDTH_OF_A_MODE
        if not usual_width or troubled[rows].mean() > 0.5 or _stop_at_the_edge(failed, rows, q):
            continue
        if failed.is_mcmc or _follow_the_truth(failed, rows, q):
            found.append(failed.names[q])
    return found


def barrier(failed: FailedRun, missed: Bool[np.ndarray, "N D"]) -> tuple[str, float] | None:
    """A parameter, and a value of it at which chains diverge when the truth lies beyond."""
    diverged, (truth, mean, _) = failed.of_fits("divergences") > 0, failed.moments()
    for q in np.argsort(-missed.sum(0))[: missed.any(0).sum()]:
        rows = missed[:, q]
        stop = np.median(mean[rows, q])
        stopped = np.abs(mean[rows, q] - stop) < np.abs(truth[rows, q] - stop) / _MISS
        only_there = diverged[rows].mean() > 0.5 > diverged[~rows].mean()
        if only_there and stopped.mean() > 0.5 and _stop_at_the_edge(failed, rows, q):
            return failed.names[q], float(stop)
    return None


def funnel_in_draws(
    run: Run, names: list[str], draws: Draws, suspects: Iterable[int] | None = None
) -> Funnel | None:
    """The same as `funnel_among`, in a run whose chains may diverge."""
    divergences = run.info.get("divergences")
    if not is_mcmc(run) or not draws.size or (divergences is not None and not divergences.any()):
        return None
    return funnel_among(run.facts.sampler, names, draws, suspects)


def funnel_among(
    facts: SamplerFacts, names: list[str], draws: Draws, suspects: Iterable[int] | None
) -> Funnel | None:
    """The scale that most clearly sets the spread of centred sites.

    `suspects` are the columns that other evidence points to, for which a fainter sign is enough.
    """
    all_sites, centred = sites_of(names), facts.centred_sites
    sites = {name: all_sites[name] for name in all_sites if centred is None or name in centred}
    if suspects is None:
        sampled = (all_sites[name] for name in all_sites if name not in facts.deterministic_sites)
        scales = [q for columns in sorted(sampled, key=len) for q in columns][:MOST_COLUMNS]
    else:
        scales = list(suspects)
    if not sites or not scales:
        return None
    spreads, needed = [], []
    for columns in sites.values():
        values, is_scalar = draws[..., columns], len(columns) == 1
        centre = np.median(values, 1, keepdims=True) if is_scalar else values.mean(2, keepdims=True)
        spreads.append(np.abs(values - centre).mean(2))
        needed.append(_FAINT_FUNNEL if is_scalar and suspects is not None else _CLEAR_FUNNEL)
    # Stuck chains are left out: their ties get the same ranks in all columns, a false correlation.
    moving = np.ptp(draws, axis=1).any(1)
    scale_ranks = ranked(draws[moving][..., scales])
    spread_ranks = ranked(np.stack(spreads, -1)[moving])
    correlation = scale_ranks.T @ spread_ranks / max(1, len(scale_ranks))
    is_other = np.array([[q not in columns for columns in sites.values()] for q in scales])
    sets_spread = is_other & (correlation > needed)
    if not sets_spread.any():
        return None
    best = int((correlation * sets_spread).sum(1).argmax())
    return Funnel(names[scales[best]], list(itertools.compress(sites, sets_spread[best])))


def funnel(failed: FailedRun) -> Funnel | None:
    """A funnel whose scale has small values that the chains miss."""
    table = failed.analysis.table
    lowest = max(1, table.num_ranks // _NECK)
    below = table.counts[: table.num_parameters, :lowest].sum(1)
    above = table.counts[: table.num_parameters, -lowest:].sum(1)
    chance = special.bdtrc(below - 1, len(table.ranks), lowest / table.num_ranks)
    is_suspect = (chance <= _SUSPECT_P) & (below >= _LOPSIDED * above)
    suspects = [int(q) for q in np.argsort(chance)[:_MOST_SUSPECTS] if is_suspect[q]]
    suspects += [q for q, name in enumerate(failed.names) if name in failed.funnel_scales]
    return funnel_in_draws(failed.run, failed.names, failed.draws, suspects)


def chains_drift(failed: FailedRun) -> bool:
    """Whether chains start farther from their median than they end. In equilibrium they do not."""
    num_fits, num_draws, size = failed.draws.shape
    length = num_draws // (failed.run.num_chains or 1)
    if length < _SHORTEST_CHAIN or num_draws % length or num_fits < _FEWEST_FITS:
        return False
    chains = failed.draws[..., :MOST_COLUMNS].reshape(-1, length, min(size, MOST_COLUMNS))
    count, median = max(1, length // _STRETCHES), np.median(chains, 1, keepdims=True)
    start, middle, end = (
        chains[:, k : k + count] - median for k in (0, length // 2, length - count)
    )
    drift = np.sign(np.abs(start.mean(1)) - np.abs(end.mean(1))).sum(0)
    # Draws that are sorted by their likelihood, as from nested sampling, seem to drift too. But
    # they still approach the median in their second half, where a chain has usually settled.
    closing = np.sign(np.abs(middle).mean(1) - np.abs(end).mean(1)).sum(0)
    needed = _DRIFT * math.sqrt(len(chains))
    return bool(drift.max() > needed > closing.max())
