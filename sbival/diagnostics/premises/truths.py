"""The premise that the truths are independent draws from the prior."""

import dataclasses
import math
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int
from scipy import special, stats

from sbival.diagnostics.candidates.dependence import Draws
from sbival.diagnostics.candidates.grids import Grid
from sbival.diagnostics.premises import contract
from sbival.diagnostics.premises.contract import CHANCE, Breach, Facts, Leeway, tied_pairs

_FEWEST_ON_GRID = 3  # Two values have only one step, so they always look evenly spaced.
_UNEVEN_STEPS = 0.02
"""By this share the steps of a grid may differ, after its points were printed or stored."""
_GRID_REACH = 15.0
"""Truths on a grid act like a flat prior with hard edges. That changes the ranks near the edges and
where the real prior slopes: in all, over about this many posterior sd of the grid's range."""
_EDGE_SHARE = 1e-5
"""Values within this share of the range from one of its ends may have been tied by rounding."""
_UNSEEN_DEPENDENCE = 0.02
"""The share of ranks that may be moved by a dependence which is too slight to see in the draws."""
_DOUBTFUL = 1e-3
"""Truths with a lower p-value could explain a rejection. To bar a pass takes `CHANCE`."""


def truths_vary(facts: Facts) -> Iterator[Breach]:
    """A truth that never changes, beside draws that do, is no draw from the sampler's prior."""
    draws, truths = facts.sampled_draws, facts.truths
    constant = np.flatnonzero((truths == truths[0]).all(0))
    # A discrete parameter's rare values may all be absent by chance.
    usual = (draws[..., constant] == truths[0, constant]).mean((0, 1))
    surprising = np.maximum(usual, 1 / draws[..., 0].size) ** (len(truths) - 1) < CHANCE
    if len(fixed := constant[surprising & (np.ptp(draws[..., constant], axis=(0, 1)) > 0)]):
        names = tuple(facts.names[q] for q in fixed)
        leeway = sparing_the_independent(facts, fixed)
        yield Breach("constant_truths", quantities=names, leeway=leeway, blocks_pass=True)


def sparing_the_independent(facts: Facts, faulty: Int[np.ndarray, " faulty"]) -> Leeway:
    """The leeway if the truths in the `faulty` columns are not from the prior.

    A parameter whose posterior does not depend on them has uniform ranks all the same.
    """
    spared = np.flatnonzero(~_depend_on(facts.sampled_draws, faulty))
    return Leeway(
        moved=_UNSEEN_DEPENDENCE * len(facts.truths),
        pooled=True,
        spared=frozenset(facts.names[q] for q in np.setdiff1d(spared, faulty)),
    )


def _depend_on(draws: Draws, chosen: Int[np.ndarray, " chosen"]) -> np.ndarray:
    """For each column, whether its place or its spread follows a chosen one's within the fits."""
    num_fits, num_draws, size = draws.shape
    place = stats.rankdata(draws, axis=1) - (num_draws + 1) / 2
    scores = np.stack([place, np.abs(place) - np.abs(place).mean(1, keepdims=True)], axis=-1)
    scores /= scores.std(1, keepdims=True).clip(1e-9)
    others = scores[:, :, chosen].reshape(num_fits, num_draws, -1)
    # The correlation may change its sign with the data, so its squares are summed over the fits.
    products = scores.reshape(num_fits, num_draws, -1).mT @ others
    squares = (products**2).sum(0).reshape(size, -1).max(1) * (num_draws - 1) / num_draws**2
    too_few = num_fits * num_draws < 1 / _UNSEEN_DEPENDENCE**2
    return too_few | (squares > special.chdtri(num_fits, 0.01 / (4 * len(chosen))))


def truths_follow_their_density(facts: Facts) -> Iterator[Breach]:
    """On the truths of a proposal, the right posterior fails and a wrong one may pass."""
    test, variant = facts.run.facts.truth_test, facts.run.facts.from_proposal
    if test is not None and test.p_value < _DOUBTFUL:
        yield Breach(
            "stray_truths",
            "not_the_proposal" if variant else None,
            quantities=test.parameters or tuple(facts.names),
            leeway=Leeway(spared=frozenset()),
            blocks_pass=test.p_value < CHANCE,
        )


def truths_are_random(facts: Facts) -> Iterator[Breach]:
    """Truths at even steps, each used equally often, were laid out and not drawn."""
    truths, draws = facts.truths, facts.sampled_draws
    # A discrete prior may be stratified, and its draws then take the truths' values alone.
    is_count = (truths[:64] == np.rint(truths[:64])).all(0) & ~_rounded(facts)
    is_count &= (draws == np.rint(draws)).all((0, 1))
    ordered = np.sort(truths, axis=0)
    gaps = np.diff(ordered, axis=0, prepend=ordered[:1])
    # This quick filter keeps columns with about equal gaps, and positive ones for a log grid.
    crowded = gaps.max(0) * (gaps > 0).sum(0) < 1.1 * (ordered[-1] - ordered[0])
    candidates = np.flatnonzero(~is_count & (crowded | (ordered[0] > 0)))
    shares = {
        q: share
        for q in candidates
        if (share := _sd_over_grid(ordered[:, q].astype(float), draws[..., q])) is not None
    }
    if shares:
        names = tuple(facts.names[q] for q in shares)
        leeway = Leeway(moved=_GRID_REACH * sum(shares.values()) * len(truths))
        yield Breach("truths_on_grid", quantities=names, leeway=leeway)


def _rounded(facts: Facts) -> np.ndarray:
    """The columns in which one side was rounded to the other's grid."""
    plans = facts.observations.rounding.values()
    names = {name for plan in plans for name, to in plan.rounded.items() if isinstance(to, Grid)}
    return np.array([name in names for name in facts.names], bool)


def _sd_over_grid(
    ordered: Float[np.ndarray, " N"], draws: Float[np.ndarray, "fit draw"]
) -> float | None:
    """The posterior sd over the grid's range, if the truths are on a linear or logarithmic grid."""
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf))
    values, counts = ordered[starts], np.diff(starts, append=len(ordered))
    if len(values) < _FEWEST_ON_GRID:
        return None
    # A failed fit or two leave the counts a little uneven, and a few points out.
    spread = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    if special.chdtr(len(values) - 1, spread + 1 / counts.mean()) > math.sqrt(CHANCE):
        return None
    scales = [(values, draws)]
    if values[0] > 0:
        scales.append((np.log(values), np.log(draws.clip(1e-300))))
    for points, drawn in scales:
        steps = np.diff(points)
        if np.mean(np.abs(steps / np.median(steps) - 1) < _UNEVEN_STEPS) > 0.9:
            return float(np.median(drawn.std(1)) / np.ptp(points))
    return None


def truths_are_distinct(facts: Facts) -> Iterator[Breach]:
    """Simulations that share a truth have errors in common, so only one of each is kept."""
    kept = _one_of_each(facts)
    if kept is None:
        return
    simulations = facts.table.simulations
    repeated = np.setdiff1d(simulations, simulations[kept])
    yield Breach(
        "repeated_truths",
        count=len(kept),
        total=len(simulations),
        leeway=Leeway(spared=frozenset()),
        blocks_pass=True,
        repair=lambda run: dataclasses.replace(run, rejected=np.union1d(run.rejected, repeated)),
        repairs_always=True,
    )


def _one_of_each(facts: Facts) -> Int[np.ndarray, " kept"] | None:
    """The rows to keep, or None unless the truths repeat more than their prior would make them."""
    truths, draws = facts.truths, facts.sampled_draws
    total, pairs = len(truths), tied_pairs(truths.T)
    if not len(tying := np.flatnonzero(pairs)) or len(draws) < 2:
        return None
    # The draws of different fits follow the prior, and so show how often its values are equal.
    sampled = draws[:, :32, tying].transpose(2, 0, 1)
    across = tied_pairs(sampled.reshape(len(tying), -1)) - tied_pairs(sampled).sum(1)
    expected = (
        (across + 1) / (math.comb(len(draws), 2) * sampled.shape[2] ** 2) * math.comb(total, 2)
    )
    excess = (pairs[tying] > 3 * expected + 5) & (pairs[tying] > 0.01 * total)
    for q in sorted(tying[excess], key=lambda q: -pairs[q]):
        column, margin = truths[:, q], _EDGE_SHARE * np.ptp(truths[:, q])
        inside = column.clip(column.min() + margin, column.max() - margin)
        if contract.are_copies(np.unique(inside, return_counts=True)[1]):
            return np.unique(column, return_index=True)[1]
    return _one_of_each_copy(truths) if len(tying) == truths.shape[1] else None


def _one_of_each_copy(truths: Float[np.ndarray, "N D"]) -> Int[np.ndarray, " kept"] | None:
    """The rows to keep if discrete truths were copied, which gives all counts a common factor."""
    order = np.lexsort(truths.T)
    starts = np.flatnonzero(np.append(True, np.diff(truths[order], axis=0).any(1)))
    counts = np.diff(starts, append=len(truths))
    copies = int(np.gcd.reduce(counts))
    # Equal counts of a few values are those of a stratified prior, whose ranks are valid.
    is_stratified = np.ptp(counts) == 0 and copies > len(counts)
    if is_stratified or float(copies) ** (1 - len(counts)) > CHANCE:
        return None
    return order[::copies]
