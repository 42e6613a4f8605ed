"""Turning weighted fits, or fits of unequal length, into S equally weighted draws each."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from sbival.core.columns import as_columns, holds_nan, take_rows
from sbival.core.types import Failure, PyTree
from sbival.core.uneven import EFFECTIVE_SIZE, GIVEN_DRAWS, Sample
from sbival.stats import resampling
from sbival.stats.chains import move_in_small_steps

_MOST_WEIGHTED = 499
_FITS_SEARCHED = 16
_MOST_STEPS = 10_000
"""Of repeats that are expanded. A longer chain is thinned at once."""


class Equalising(NamedTuple):
    """Each fit gives `size` draws: evenly spaced ones if they are chains, and else random ones."""

    size: int
    num_chains: int | None
    is_weighted: bool


class Equalised(NamedTuple):
    """Draws [N, S, ...], and the place of each among its fit's. Failed rows hold NaN or 0."""

    draws: PyTree
    picks: Int[np.ndarray, "N S"]
    info: dict[str, np.ndarray]
    failures: dict[int, Failure]
    plan: Equalising


def _log_weights(sample: Sample) -> np.ndarray:
    return np.zeros(sample.length) if sample.log_weights is None else sample.log_weights


def _are_chains(samples: list[Sample], logs: list[np.ndarray]) -> bool:
    """Whether they are reweighted Markov chains, whose order random picks would hide."""
    return move_in_small_steps(
        [
            as_columns(take_rows(sample.draws, log_weights > -np.inf), 1, np.float64)
            for sample, log_weights in zip(samples, logs, strict=False)
        ]
    )


def _plan(samples: list[Sample], num_chains: int | None, is_weighted: bool) -> Equalising:
    if not samples:
        return Equalising(num_chains or 1, num_chains, is_weighted)
    logs = list(map(_log_weights, samples))
    if len(logs[0]) > 2 and all(x.min() >= 0 and abs(x.sum() - 1) < 1e-4 for x in logs):
        raise ValueError(
            "The log weights of every fit are positive and sum to 1, so they look like plain "
            "weights. Give their logs."
        )
    repeats = list(map(resampling.total_repeats, logs))
    are_repeats = None not in repeats and any(x.max() > x.min() >= 0 for x in logs)
    if is_weighted and num_chains is None and _are_chains(samples[:_FITS_SEARCHED], logs):
        num_chains = 1
    if not are_repeats and num_chains is None:
        sizes = [resampling.distinct_size(resampling.normalised(x)) for x in logs]
        size = resampling.common_size(np.array(sizes, float))
        return Equalising(min(size, _MOST_WEIGHTED) if is_weighted else size, None, is_weighted)
    steps = [
        min(total or resampling.effective_size(resampling.normalised(x)), max(len(x), _MOST_STEPS))
        for x, total in zip(logs, repeats, strict=True)
    ]
    chains = num_chains or 1
    size = max(1, resampling.common_size(np.array(steps, float)) // chains) * chains
    return Equalising(size, chains, is_weighted)


def equalise(
    samples: Mapping[int, Sample],
    total: int,
    num_chains: int | None,
    seed: list[int],
    *,
    first: int = 0,
    plan: Equalising | None = None,
) -> Equalised:
    """Resample the fits of some of `total` rows, of which row 0 is simulation `first`.

    An earlier part of the same run gives its `plan`, so that all parts have one S.
    """
    failures = {row: failure for row, sample in samples.items() if (failure := sample.failure)}
    usable = {row: sample for row, sample in samples.items() if row not in failures}
    is_weighted = any(sample.log_weights is not None for sample in samples.values())
    plan = plan or _plan(list(usable.values()), num_chains, is_weighted)
    picks = np.zeros((total, plan.size), np.intp)
    effective, given = np.full(total, np.nan), np.zeros(total, int)
    given[list(samples)] = [sample.length for sample in samples.values()]
    for row, sample in usable.items():
        weights = resampling.normalised(_log_weights(sample))
        effective[row] = resampling.effective_size(weights)
        random = np.random.default_rng([*seed, first + row, 7])
        if plan.num_chains:
            picks[row] = resampling.evenly(weights, plan.size)
        else:
            chosen = resampling.at_random(weights, plan.size, random)
            # Unweighted draws keep their order, which shows autocorrelation. Weighted ones are
            # often sorted by likelihood, which would look like it.
            picks[row] = random.permutation(chosen) if plan.is_weighted else np.sort(chosen)

    def gathered(*leaves: np.ndarray) -> np.ndarray:
        dtype = np.result_type(*{leaf.dtype for leaf in leaves})
        shape = (total, plan.size, *leaves[0].shape[1:])
        draws = np.full(shape, np.nan if holds_nan(dtype) else 0, dtype)
        for row, leaf in zip(samples, leaves, strict=True):
            if row in usable:
                draws[row] = leaf[picks[row]]
        return draws

    draws = jax.tree.map(gathered, *(sample.draws for sample in samples.values()))
    # The precision of a chain's draws depends on their order, and is measured with the thinning.
    sizes = {} if plan.num_chains else {EFFECTIVE_SIZE: effective}
    return Equalised(draws, picks, sizes | {GIVEN_DRAWS: given}, failures, plan)
