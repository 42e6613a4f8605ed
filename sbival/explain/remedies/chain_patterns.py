"""Patterns of a sampler that has not explored the posterior: funnels, drift and missed modes."""

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import special

from sbival.core.types import Run
from sbival.diagnostics.candidates.dependence import Draws
from sbival.diagnostics.candidates.fits import HIGH_R_HAT
from sbival.explain.findings.residuals import standardised
from sbival.explain.remedies.error_patterns import MOST_COLUMNS, FailedRun, is_mcmc, sites_of
from sbival.stats.z_values import SUGGESTIVE

_MISS = 4.0
"""A fit misses if the truth is this many of its sd from its mean."""
_LEAST_MEDIAN_DISTANCE = 0.25
"""The truth is typically 0.67 sd from a right fit's mean. Far less means a fit that is too wide."""
_WIDTH_OF_A_MODE = 5.0
"""A fit in another mode is at most this many times narrower or wider than the right fits."""
_EDGE = 0.03
"""The share of the right fits' estimates, at either end, that counts as the edge of their range."""
_CLEAR_FUNNEL, _FAINT_FUNNEL = 0.35, 0.2
"""Rank correlations of a scale with a site's spread. A scalar site shows its spread noisily."""
_DRIFT = 4.2
"""Standard errors, which chance exceeds in about one run of 1,000 with `MOST_COLUMNS` columns."""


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
    truth, mean, sd = failed.moments()
    distance = np.abs(truth - mean) / np.where(sd > 0, sd, np.inf)
    missed, far = distance > _MISS, distance > 1.5 * _MISS
    covered = 0.93 - 2.5 * math.sqrt(0.05 / len(truth))
    others_right = (distance < 2).sum(0) >= covered * (~missed).sum(0)
    others_right &= (distance < _LEAST_MEDIAN_DISTANCE).sum(0) < (~missed).sum(0) / 2
    enough = far.sum(0) >= np.maximum(max(3, 0.005 * len(truth)), 0.5 * missed.sum(0))
    # A right posterior with heavy tails has far truths too, but then as many far draws.
    spread = failed.draws.std(1, keepdims=True)
    usual = (np.abs(failed.draws - failed.draws.mean(1, keepdims=True)) > _MISS * spread).mean(
        (0, 1)
    )
    chosen = others_right & enough & (missed.mean(0) < 0.8) & (missed.mean(0) > 3 * usual)
    return missed & chosen if chosen.any() else None


def switched_labels(failed: FailedRun, missed: Bool[np.ndarray, "N D"]) -> list[str]:
    """The sites whose misses mostly vanish when their values are put in order."""
    truth, mean, sd = failed.moments()
    sites = failed.sites()
    scalars = [name for name, own in sites.items() if len(own) == 1 and missed[:, own].any()]
    groups = [[name] for name, own in sites.items() if len(own) > 1]
    best, found = 0.6, []
    for names in groups + [list(pair) for pair in itertools.combinations(scalars[:12], 2)]:
        columns = [q for name in names for q in sites[name]]
        rows = np.flatnonzero(missed[:, columns].any(1))[:, None], np.array(columns)
        if len(own := truth[rows]) >= 3:
            order = mean[rows].argsort(1)
            gaps = np.abs(np.sort(own) - np.take_along_axis(mean[rows], order, 1))
            mended = (gaps < _MISS * np.take_along_axis(sd[rows], order, 1)).all(1)
            # Priors that tell the components apart pull a switched fit part of the way back.
            mended |= gaps.sum(1) < 0.5 * np.abs(own - mean[rows]).sum(1)
            if mended.mean() > 0.6 and mended.sum() > best:
                best, found = mended.sum(), names
    return found


def _stop_at_the_edge(failed: FailedRun, missed: Bool[np.ndarray, " N"], q: int) -> bool:
    """Whether most misses end where all estimates end, with the truth beyond them."""
    truth, mean, _ = (part[:, q] for part in failed.moments())
    low, high = np.quantile(mean[~missed], [_EDGE, 1 - _EDGE])
    return bool(np.where(truth < mean, mean <= low, mean >= high)[missed].mean() > 0.5)


def _follow_the_truth(failed: FailedRun, missed: Bool[np.ndarray, " N"], q: int) -> bool:
    """Whether the misses move with their truths, as mirror images do, and mixed-up fits do not."""
    ranks = _ranked(np.stack([part[missed, q] for part in failed.moments()[:2]], axis=1)[None])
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


def _ranked(values: Float[np.ndarray, "fit draw column"]) -> Float[np.ndarray, "row column"]:
    """Ranks within each fit, standardised."""
    return standardised(values.argsort(1).argsort(1).reshape(-1, values.shape[2]).astype(float))


def funnel_in_draws(
    run: Run, names: list[str], draws: Draws, suspects: Iterable[int] | None = None
) -> Funnel | None:
    """The scale that most clearly sets the spread of centred sites, in chains that may diverge.

    `suspects` are the columns that other evidence points to, for which a fainter sign is enough.
    """
    facts, divergences = run.facts.sampler, run.info.get("divergences")
    if not is_mcmc(run) or not draws.size or (divergences is not None and not divergences.any()):
        return None
    every, centred = sites_of(names), facts.centred_sites
    sites = {name: own for name, own in every.items() if centred is None or name in centred}
    if suspects is None:
        sampled = (own for n, own in every.items() if n not in facts.deterministic_sites)
        scales = [q for columns in sorted(sampled, key=len) for q in columns][:MOST_COLUMNS]
    else:
        scales = list(suspects)
    if not sites or not scales:
        return None
    spreads, needed = [], []
    for columns in sites.values():
        own, is_scalar = draws[..., columns], len(columns) == 1
        centre = np.median(own, 1, keepdims=True) if is_scalar else own.mean(2, keepdims=True)
        spreads.append(np.abs(own - centre).mean(2))
        needed.append(_FAINT_FUNNEL if is_scalar and suspects is not None else _CLEAR_FUNNEL)
    # A chain that never moves has ties, which would be ranked alike in every column.
    moving = np.ptp(draws, axis=1).any(1)
    first, second = _ranked(draws[moving][..., scales]), _ranked(np.stack(spreads, -1)[moving])
    correlation = first.T @ second / max(1, len(first))
    is_other = np.array([[q not in columns for columns in sites.values()] for q in scales])
    sets = is_other & (correlation > needed)
    if not sets.any():
        return None
    best = int((correlation * sets).sum(1).argmax())
    return Funnel(names[scales[best]], list(itertools.compress(sites, sets[best])))


def funnel(failed: FailedRun) -> Funnel | None:
    """A funnel whose scale has small values that the chains miss."""
    table = failed.analysis.table
    lowest = max(1, table.num_ranks // 50)
    below = table.counts[: table.num_parameters, :lowest].sum(1)
    above = table.counts[: table.num_parameters, -lowest:].sum(1)
    chance = special.bdtrc(below - 1, len(table.ranks), lowest / table.num_ranks)
    suspects = [
        int(q) for q in np.argsort(chance)[:8] if chance[q] <= 0.01 and below[q] >= 1.5 * above[q]
    ]
    return funnel_in_draws(failed.run, failed.names, failed.draws, suspects)


def chains_drift(failed: FailedRun) -> bool:
    """Whether chains start farther from their median than they end. In equilibrium they do not."""
    num_fits, num_draws, size = failed.draws.shape
    length = num_draws // (failed.run.num_chains or 1)
    if length < 8 or num_draws % length or num_fits < 16:
        return False
    chains = failed.draws[..., :MOST_COLUMNS].reshape(-1, length, min(size, MOST_COLUMNS))
    count, median = max(1, length // 20), np.median(chains, 1, keepdims=True)
    start, middle, end = (
        chains[:, k : k + count] - median for k in (0, length // 2, length - count)
    )
    drift = np.sign(np.abs(start.mean(1)) - np.abs(end.mean(1))).sum(0)
    # Draws that are sorted by their likelihood, as from nested sampling, close in to the very end.
    closing = np.sign(np.abs(middle).mean(1) - np.abs(end).mean(1)).sum(0)
    needed = _DRIFT * math.sqrt(len(chains))
    return bool(drift.max() > needed > closing.max())
