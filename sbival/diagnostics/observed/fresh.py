"""The local test, on simulations that were made around one observed data set."""

from typing import Any, NamedTuple

import numpy as np

from sbival.core.columns import join_rows, take_rows
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.padding import widened
from sbival.core.records import Tolerance
from sbival.core.types import PyTree, Run
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.observed.local import Doubt, Tested, judge_neighbourhoods
from sbival.diagnostics.observed.space import make_space, sound_rows, usual_distance
from sbival.diagnostics.premises.settling import Settled, settle
from sbival.diagnostics.verdict import pipeline

_JUDGED_SHARE = 0.75
"""The furthest fresh simulations serve only to show how the error slopes towards the data."""


class Fresh(NamedTuple):
    """Simulations around one data set, and their truths' distance from it in posterior sd."""

    run: Run
    reach: float


class Around(NamedTuple):
    """The first run's data, one observed data set with leaves [1, ...], and any embedding."""

    simulated: PyTree
    observed: PyTree
    embedding: Any


class Judged(NamedTuple):
    """One data set's result, the checked run that it comes from, and whether that is fresh."""

    tested: Tested
    settled: Settled
    fresh: Fresh | None = None


def judge_fresh(
    fresh: Fresh, around: Around, criteria: Criteria, level: float, accepted: Tolerance | None
) -> Judged:
    """The result's distance is in that between two of the first run's data sets."""
    run, (simulated, observed, embedding) = fresh.run, around
    padding, random = run.facts.padding, np.random.default_rng([*criteria.seed_words, 0, 12])
    settled = settle(run, pipeline.check_whole(run, criteria), thin_always=True)
    if settled.outcome.table is None:
        return Judged(Tested(doubt=Doubt("few_fits")), settled, fresh)
    rows = sound_rows(run.data, padding)
    space = make_space(take_rows(run.data, rows), observed, embedding, padding)
    with one_blas_thread():
        (tested,) = judge_neighbourhoods(
            space, rows, settled, level, accepted, random, _JUDGED_SHARE
        )
    if len(tested.simulations):
        near = take_rows(run.data, tested.simulations)
        both = join_rows([widened(observed, near, padding), widened(near, observed, padding)])
        space = make_space(simulated, both, embedding, padding)
        usual, own, others = np.split(space.view(space.locating), space.num_simulated + np.r_[0, 1])
        distance = np.median(np.linalg.norm(others - own, axis=1)) / usual_distance(usual, random)
        tested = tested._replace(distance=float(distance))
    return Judged(tested, settled, fresh)
