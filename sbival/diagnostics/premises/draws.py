"""The premises that each fit's draws are independent, enough, and rounded like the truth."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Bool, Float

from sbival.core.columns import as_columns, finite_rows, take_rows
from sbival.core.types import REACHED_DRAWS, Run
from sbival.core.uneven import EFFECTIVE_SIZE, GIVEN_DRAWS
from sbival.diagnostics.candidates import fits
from sbival.diagnostics.candidates.dependence import HARMFUL_TIME
from sbival.diagnostics.premises.contract import Breach, Facts, Leeway, are_copies, tied_pairs
from sbival.stats import resampling
from sbival.stats.chains import thinning_for

_FEWEST_EFFECTIVE = 5  # A fit of fewer effective draws shows too little of its posterior to pass.
_FEW_FITS = 0.02  # Repeats in a smaller share of the fits are left as they are.
_ENDS_REACH = 2.0
"""Dependent draws span too little, so the truth falls outside them too often. The extra share of
such simulations is at most this, times (autocorrelation time - 1) / K."""
_SHARED_WORTH = 0.5
"""If all fits share their noise, the run is worth only as many simulations as one fit has
independent draws. That noise has heavier tails than ranks do, so only this share is counted."""
_WEIGHTS_REACH = 0.2
"""Normalising the weights within a fit biases it. The chance that this changes its rank is about
this constant times sqrt(D) / effective size, and more if that size is near 1."""
_UNSEEN_RANKS = 0.25  # This times sqrt(N) changed ranks are too few for the tests to notice.
_OFF_STEP = 0.05  # A transform bends the grid, so a gap may be this far from whole steps.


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
        # The few draws left may not show their correlation, so that of an AR(1) chain is assumed.
        time = max(time, 1 / math.tanh(stride / given_time))
    if time <= 1:
        return
    given_time = max(given_time, time)
    factor, is_treated = thinning_for(given_time), run.num_chains is not None and not run.thinned
    moved = _ENDS_REACH * (time - 1) / num_ranks * len(facts.truths)
    yield Breach(
        "autocorrelation",
        value=factor,
        leeway=Leeway(moved=moved, pooled=True, keeps_mean=True),
        blocks_pass=is_too_short or time > HARMFUL_TIME,
        repair=None if is_treated else _as_chains,
    )


def _as_chains(run: Run) -> Run:
    """The run with its draws declared as chains that are yet to be thinned."""
    return dataclasses.replace(run, num_chains=run.num_chains or 1, thinned=False)


def draws_are_distinct(facts: Facts) -> Iterator[Breach]:
    """Resampled draws repeat and the truth does not, which tests can see. Counts are weights."""
    draws, truths, run = facts.sampled_draws, facts.sampled_truths, facts.run
    if run.facts.from_proposal:  # Its resampling repeats draws by right, so the given ones count.
        if run.draws is None:
            return
        given = fits.thin(run, facts.observations.chains.thinning).draws, run.truth
        drawn, true = take_rows(given, facts.table.simulations[: len(draws)])
        draws, truths = as_columns(drawn, 2, np.float64), as_columns(true, 1, np.float64)
    num_draws = draws.shape[1]
    if num_draws < 4 or facts.dependence.time > HARMFUL_TIME:
        return
    codes = _codes(draws)
    equal_pairs = tied_pairs(codes).mean()
    # Discrete or rounded draws are equal to the truth as often as to each other.
    by_chance = (draws == truths[:, None]).all(2).sum(1).mean() * (num_draws - 1) / 2
    if equal_pairs <= 3 * by_chance or on_hidden_grid(facts).all():
        return
    # A chain that stays put repeats its last draw, which is autocorrelation and not resampling.
    moves = [fit if run.num_chains is None else fit[np.diff(fit, prepend=0) != 0] for fit in codes]
    share = np.mean([are_copies(np.unique(fit, return_counts=True)[1]) for fit in moves])
    # Where sbival did the resampling, a few fits repeat by design, and their weights show which.
    if share > (0.5 if EFFECTIVE_SIZE in run.info else _FEW_FITS):
        moved = _ENDS_REACH * 2 * equal_pairs / num_draws**2 * len(facts.truths)
        yield Breach(
            "dependent_draws",
            "repeats",
            total=num_draws,
            value=float(share),
            leeway=Leeway(moved=moved, pooled=True, keeps_mean=True),
            repair=functools.partial(_without_repeats, facts=facts),
            repairs_always=True,
        )


def _codes(draws: Float[np.ndarray, "... column"]) -> np.ndarray:
    """A hash of each draw, so that equal draws are found by comparing one number."""
    odd = np.random.default_rng(0).integers(2**62, size=draws.shape[-1], dtype=np.uint64) * 2 + 1
    bits = (draws + 0.0).view(np.uint64)  # The sum turns -0.0 into 0.0.
    return ((bits ^ bits >> np.uint64(32)) * odd).sum(-1)


def _without_repeats(run: Run, facts: Facts) -> Run:
    """The run with its distinct draws resampled by their counts, so that none repeats."""
    run = fits.thin(run, facts.observations.chains.thinning)
    usable = fits.usable_rows(run) & finite_rows(run.draws, run.num_simulations)
    distinct = {}
    for row in np.flatnonzero(usable).tolist():
        codes = _codes(as_columns(take_rows(run.draws, row), 1, np.float64))
        _, places, counts = np.unique(codes, return_index=True, return_counts=True)
        distinct[row] = places, counts / run.num_draws
    sizes = [resampling.distinct_size(weights) for _, weights in distinct.values()]
    size = resampling.common_size(np.array(sizes, float))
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
    given = {GIVEN_DRAWS: np.full(len(rows), run.num_draws)}
    info = given | fits.info_at(run, picks) | {EFFECTIVE_SIZE: effective}
    draws = jax.tree.map(lambda leaf: leaf[rows, picks], run.draws)
    return dataclasses.replace(run, draws=draws, info=info, num_chains=None, thinned=False)


def weights_are_spread(facts: Facts) -> Iterator[Breach]:
    """A fit whose weight lies on a few draws is not its posterior, however right the weights."""
    run, ranked, num_draws = facts.run, facts.table.simulations, facts.table.num_ranks - 1
    if EFFECTIVE_SIZE not in run.info or GIVEN_DRAWS not in run.info:
        return
    sizes, num_given = (run.info[name][ranked] for name in (EFFECTIVE_SIZE, GIVEN_DRAWS))
    # Equal weights need no normalising, so few such draws are exact unless they had to repeat.
    is_weighted, reach = sizes < 0.999 * num_given, _WEIGHTS_REACH * math.sqrt(len(facts.names))
    biased = (is_weighted * (reach / sizes + 1 / sizes**2)).clip(max=1).sum()
    short = fits.short_fits(run, num_draws)
    repeating = np.intersect1d(short, ranked)
    were_set_aside = facts.has_repaired("few_effective_draws")
    moved = max(biased - _UNSEEN_RANKS * math.sqrt(len(sizes)), _ENDS_REACH * len(repeating))
    is_tiny = bool(np.median(sizes) < _FEWEST_EFFECTIVE and is_weighted.any())
    if not (moved or is_tiny or were_set_aside):
        return

    def without_the_short(run: Run) -> Run:
        """The weights do not depend on the truth, so the other fits' ranks stay uniform."""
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


def draws_reach_the_proposal(facts: Facts) -> Iterator[Breach]:
    """A truth that outweighs all its draws is ranked among its own copies, which shows nothing."""
    if facts.run.facts.from_proposal and len(facts.table.simulations):
        size = float(np.median(facts.run.info[REACHED_DRAWS][facts.table.simulations])) - 1
        if size < _FEWEST_EFFECTIVE:
            yield Breach("few_effective_draws", "unreached", value=size, blocks_pass=True)


def rounding_is_fine(facts: Facts) -> Iterator[Breach]:
    """A posterior that is narrower than one step of the rounding cannot be judged."""
    plans = facts.observations.rounding.values()
    if names := tuple(name for plan in plans for name in plan.too_coarse):
        yield Breach("rounding", quantities=names, blocks_pass=True)


def rounding_is_known(facts: Facts) -> Iterator[Breach]:
    """Draws that were rounded before a transform lie on a grid that the truth cannot be put on."""
    if not (hidden := on_hidden_grid(facts)).any():
        return
    draws = facts.sampled_draws[..., hidden]
    tied = tied_pairs(draws.mT).mean(0) / math.comb(draws.shape[1], 2)
    names = tuple(name for name, flag in zip(facts.names, hidden, strict=True) if flag)
    yield Breach(
        "rounding",
        "before_transform",
        quantities=names,
        leeway=Leeway(moved=float(tied.sum()) * len(facts.truths), pooled=True),
        blocks_pass=bool(tied.max() > 0.5),
    )


@np.errstate(all="ignore")
def on_hidden_grid(facts: Facts) -> Bool[np.ndarray, " D"]:
    """The columns whose draws tie with each other but not with the truth, and lie steps apart."""
    draws, truths = facts.sampled_draws, facts.sampled_truths
    num_fits, num_draws, size = draws.shape
    hidden = np.zeros(size, bool)
    gaps = np.diff(np.sort(draws, axis=1), axis=1)
    ties, with_truth = (gaps == 0).sum((0, 1)), (draws == truths[:, None]).sum((0, 1))
    for q in np.flatnonzero((ties > num_fits / 4) & (ties > with_truth * num_draws)):
        # Neighbouring gaps are whole multiples of one step, which is often the lesser of the two.
        ratios = []
        for fit_gaps in gaps[..., q]:
            apart = fit_gaps[fit_gaps > 0]
            if len(apart) > 1:
                lesser, greater = np.sort([apart[1:], apart[:-1]], axis=0)
                k = np.lexsort([greater, np.rint(np.log2(lesser / lesser.min()))])[0]
                ratios.append(greater[k] / lesser[k])
        whole = np.abs(np.array(ratios) - np.rint(ratios)) < _OFF_STEP
        hidden[q] = whole.sum() > max(4, 0.6 * len(ratios))
    return hidden
