"""Making the truth a uniform pick among the candidates, when it was drawn from a proposal.

The posterior among such truths is the sampler's, times the proposal over the prior. So among the
pooled draws and truth, each is the truth with a chance in proportion to that ratio. Resampling the
pool by the ratios, in a way that is certain to keep the truth, makes those chances equal. That is
exact for any number of draws, where weighting the draws alone is not.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from sbival.core.columns import as_columns, take_rows
from sbival.core.types import LOG_Q_DRAWS, LOG_Q_TRUTH, LOG_RATIO_DRAWS, LOG_RATIO_TRUTH, Run
from sbival.diagnostics.candidates.blocks import FIRST_BLOCK
from sbival.diagnostics.candidates.fits import holds_density
from sbival.stats import resampling

_SIZES = np.array([9, 19, 49, 99, 199, 499])
"""The numbers of draws that may be kept. They are few, since each is compiled for."""
_MOST_MEASURED = 1024  # So many fits show how much narrower the proposal makes the posterior.
_LEAST_RETAINED = 0.05  # Below this, the errors' sizes would be noise that is blown up.


class Resampled(NamedTuple):
    """How a run's draws are resampled.

    Attributes:
        num_given: The draws of a fit before that.
        num_kept: The draws of a fit after it.
        retained: For each parameter, the share of the posterior variance that the proposal leaves.
    """

    num_given: int
    num_kept: int
    retained: Float[np.ndarray, " D"]


def _weights(run: Run, row: int) -> resampling.Weights:
    logs = np.append(run.info[LOG_RATIO_DRAWS][row], run.info[LOG_RATIO_TRUTH][row])
    return resampling.normalised(logs)


def plan_resampling(run: Run, rows: Int[np.ndarray, " usable"], seed: list[int]) -> Resampled:
    """Keep about as many draws as three quarters of the first fits can give without repeats."""
    weights = (_weights(run, row) for row in rows[:FIRST_BLOCK].tolist())
    distinct = np.quantile([1 / own.max() for own in weights], 0.25)
    size = int(_SIZES[np.abs(np.log((_SIZES + 1) / distinct)).argmin()])
    size, rows = min(run.num_draws, size), rows[:_MOST_MEASURED]
    variances = []
    for own in (resampled(run, size, rows, 0, seed), run):
        pools = as_columns(take_rows(own.draws, rows), 2, float)
        variances.append(np.nan_to_num(pools.var(1)).mean(0) / max(1e-9, 1 - 1 / pools.shape[1]))
    after, before = variances
    retained = np.divide(after, before, out=np.ones_like(after), where=before > 0)
    return Resampled(run.num_draws, size, retained.clip(_LEAST_RETAINED, 1))


def resampled(
    run: Run, size: int, rows: Int[np.ndarray, " usable"], start: int, seed: list[int]
) -> Run:
    """The run with `size` draws in each of these rows. Its first row is simulation `start`.

    A draw may be a copy of the truth, just as it may be a copy of another draw.
    """
    picks = np.zeros((run.num_simulations, size), np.intp)
    for row in rows.tolist():
        random = np.random.default_rng([*seed, start + row, 11])
        picks[row] = resampling.beside_the_last(_weights(run, row), size, random)

    def picked(drawn: np.ndarray, true: np.ndarray) -> np.ndarray:
        pool = np.hstack([drawn, true[:, None].astype(drawn.dtype)])
        return pool[np.arange(len(pool))[:, None], picks]

    info = dict(run.info)
    if holds_density(run):
        info[LOG_Q_DRAWS] = picked(info[LOG_Q_DRAWS], info[LOG_Q_TRUTH])
    draws = jax.tree.map(picked, run.draws, run.truth)
    return dataclasses.replace(run, draws=draws, info=info, num_chains=None, thinned=False)
