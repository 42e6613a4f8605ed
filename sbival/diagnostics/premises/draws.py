"""The premise that each fit's draws are independent, and enough."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Float

from sbival.core.columns import as_columns, finite_rows, take_rows
from sbival.core.types import LOG_Q_DRAWS, Run
from sbival.core.uneven import EFFECTIVE_SIZE, GIVEN_DRAWS
from sbival.diagnostics.candidates import fits
from sbival.diagnostics.candidates.dependence import HARMFUL_TIME
from sbival.diagnostics.premises.contract import Breach, Facts, Leeway, are_copies, tied_pairs
from sbival.diagnostics.premises.precision import on_hidden_grid
from sbival.stats import resampling
from sbival.stats.chains import thinning_for

_FEWEST_EFFECTIVE = 5
"""A fit of fewer effective draws shows too little of its posterior to pass."""
_FEW_FITS = 0.02
"""Repeats in a smaller share of the fits are left as they are."""
_ENDS_REACH = 2.0
"""Dependent draws leave truths beyond their ends: at most so many ranks' worth for each unit of
the autocorrelation time over 1."""
_SHARED_WORTH = 0.5
"""Noise that all fits share is that of as many simulations as a fit has independent draws. Its
tails are heavier than that of ranks, so only this share of them is counted."""
_WEIGHTS_REACH = 0.2
"""Weights that are normalised within a fit bias it. That moves its rank with a chance of about this
times the root of D over the effective size, and more where that size is near 1."""
_UNSEEN_RANKS = 0.25
"""Times the root of N, so many moved ranks are too few for the tests to notice."""


def draws_have_no_pattern(facts: Facts) -> Iterator[Breach]:
    """Draws that are more regular than chance differ from the truth, which is random."""
    if (pattern := facts.dependence.pattern) is None:
        return
    total, num_ranks = len(facts.truths), facts.table.num_ranks
    if pattern == "shared":
        leeway = Leeway(worth=_SHARED_WORTH * num_ranks / facts.dependence.time, pooled=True)
        yield Breach("shared_randomness", leeway=leeway)
    else:
        moved = _ENDS_REACH / num_ranks * total
        leeway = Leeway(moved=moved, pooled=True, keeps_mean=pattern == "antithetic")
        yield Breach("dependent_draws", pattern, leeway=leeway)


def draws_are_uncorrelated(facts: Facts) -> Iterator[Breach]:
    """Autocorrelation alone makes a posterior look too narrow. The repair is to thin the chains."""
    chains, run, num_ranks = facts.observations.chains, facts.run, facts.table.num_ranks
    stride, time, given_time = chains.thinning.stride, facts.dependence.time, chains.given_time
    # One draw from each of several chains is independent of the others, however short they are.
    keeps_several = num_ranks - 1 > chains.thinning.layout.num_chains
    if is_too_short := keeps_several and 1 < stride < thinning_for(given_time):
        # So few draws are left that they may not show it. This is what an AR(1) chain would have.
        time = max(time, 1 / math.tanh(stride / given_time))
    if time <= 1:
        return
    given_time = max(given_time, time)
    factor, is_treated = thinning_for(given_time), run.num_chains is not None and not run.thinned
    yield Breach(
        "autocorrelation",
        value=factor,
        leeway=Leeway(
            moved=_ENDS_REACH * (time - 1) / num_ranks * len(facts.truths),
            pooled=True,
            keeps_mean=True,
        ),
        blocks_pass=is_too_short or time > HARMFUL_TIME,
        repair=None if is_treated else _as_chains,
    )


def _as_chains(run: Run) -> Run:
    """The run with its draws declared as chains that are yet to be thinned."""
    return dataclasses.replace(run, num_chains=run.num_chains or 1, thinned=False)


def draws_are_distinct(facts: Facts) -> Iterator[Breach]:
    """A draw that was resampled has twins, which the truth never has. Its count is its weight."""
    draws, truths, run = facts.sampled_draws, facts.sampled_truths, facts.run
    num_draws = draws.shape[1]
    if num_draws < 4 or facts.dependence.time > HARMFUL_TIME:
        return
    codes = _codes(draws)
    twins = tied_pairs(codes).mean()
    # Discrete or rounded draws are equal to the truth as often as to each other.
    by_chance = (draws == truths[:, None]).all(2).sum(1).mean() * (num_draws - 1) / 2
    if twins <= 3 * by_chance or on_hidden_grid(facts).all():
        return
    # A chain that stays put repeats its last draw, which is autocorrelation and not resampling.
    fresh = [own if run.num_chains is None else own[np.diff(own, prepend=0) != 0] for own in codes]
    share = np.mean([are_copies(np.unique(own, return_counts=True)[1]) for own in fresh])
    # Where sbival did the resampling, a few fits repeat by design, and their weights show which.
    if share > (0.5 if EFFECTIVE_SIZE in run.info else _FEW_FITS):
        yield Breach(
            "dependent_draws",
            "repeats",
            total=num_draws,
            value=float(share),
            leeway=Leeway(
                moved=_ENDS_REACH * 2 * twins / num_draws**2 * len(facts.truths),
                pooled=True,
                keeps_mean=True,
            ),
            repair=functools.partial(_without_twins, facts=facts),
            repairs_always=True,
        )


def _codes(draws: Float[np.ndarray, "... column"]) -> np.ndarray:
    """A number for each draw, which equal draws share and others do not."""
    odd = np.random.default_rng(0).integers(2**62, size=draws.shape[-1], dtype=np.uint64) * 2 + 1
    bits = (draws + 0.0).view(np.uint64)  # The sum turns -0.0 into 0.0.
    return ((bits ^ bits >> np.uint64(32)) * odd).sum(-1)


def _without_twins(run: Run, facts: Facts) -> Run:
    """The run with its distinct draws resampled by their counts, so that none repeats."""
    run = fits.thin(run, facts.observations.chains.thinning)
    usable = fits.usable_rows(run) & finite_rows(run.draws, run.num_simulations)
    distinct = {}
    for row in np.flatnonzero(usable).tolist():
        codes = _codes(as_columns(take_rows(run.draws, row), 1, np.float64))
        _, places, counts = np.unique(codes, return_index=True, return_counts=True)
        distinct[row] = places, counts / run.num_draws
    size = resampling.common_size(
        np.array([resampling.distinct_size(weights) for _, weights in distinct.values()], float)
    )
    # A fit with NaN keeps a draw that has one, and so fails as before.
    picks = np.zeros((run.num_simulations, size), np.intp)
    for row in np.flatnonzero(~usable).tolist():
        picks[row] = finite_rows(take_rows(run.draws, row), run.num_draws).argmin()
    effective = np.full(run.num_simulations, np.nan)
    for row, (places, weights) in distinct.items():
        random = np.random.default_rng([*facts.outcome.criteria.seed_words, row, 8])
        picks[row] = places[random.permutation(resampling.at_random(weights, size, random))]
        effective[row] = resampling.effective_size(weights)
    rows = np.arange(run.num_simulations)[:, None]
    info = {GIVEN_DRAWS: np.full(len(rows), run.num_draws), **run.info, EFFECTIVE_SIZE: effective}
    if fits.holds_density(run):
        info[LOG_Q_DRAWS] = info[LOG_Q_DRAWS][rows, picks]
    return dataclasses.replace(
        run,
        draws=jax.tree.map(lambda leaf: leaf[rows, picks], run.draws),
        info=info,
        num_chains=None,
        thinned=False,
    )


def weights_are_spread(facts: Facts) -> Iterator[Breach]:
    """A fit whose weight lies on a few draws is not its posterior, however right the weights."""
    run, ranked, num_draws = facts.run, facts.table.simulations, facts.table.num_ranks - 1
    if EFFECTIVE_SIZE not in run.info or GIVEN_DRAWS not in run.info:
        return
    sizes, given = (run.info[name][ranked] for name in (EFFECTIVE_SIZE, GIVEN_DRAWS))
    # Equal weights need no normalising, so few such draws are exact unless they had to repeat.
    is_weighted, reach = sizes < 0.999 * given, _WEIGHTS_REACH * math.sqrt(len(facts.names))
    biased = (is_weighted * (reach / sizes + 1 / sizes**2)).clip(max=1).sum()
    short = fits.short_fits(run, num_draws)
    repeating = np.intersect1d(short, ranked)
    were_set_aside = facts.has_repaired("few_effective_draws")
    moved = max(biased - _UNSEEN_RANKS * math.sqrt(len(sizes)), _ENDS_REACH * len(repeating))
    is_tiny = bool(np.median(sizes) < _FEWEST_EFFECTIVE and is_weighted.any())
    if not (moved or is_tiny or were_set_aside):
        return

    def without_the_short(run: Run) -> Run:
        """The weights know nothing of the truth, so the other fits' ranks stay uniform."""
        return dataclasses.replace(run, rejected=np.union1d(run.rejected, repeating))

    yield Breach(
        "few_effective_draws",
        "short_fits" if len(short) and not is_tiny else None,
        count=len(short),
        value=float(np.median(sizes)),
        leeway=Leeway(moved=float(moved), pooled=len(repeating) > 0),
        blocks_pass=is_tiny or were_set_aside,
        repair=without_the_short if len(repeating) else None,
    )
