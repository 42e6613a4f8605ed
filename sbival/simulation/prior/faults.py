"""Finding the simulations of a sample that no sampler can be expected to fit."""

import contextlib
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from sbival.core.columns import take_rows
from sbival.core.external import External
from sbival.core.types import Failure, FailureKind, PyTree
from sbival.simulation.job import Job
from sbival.simulation.prior.evaluation import over_rows
from sbival.simulation.sources import screening

Kind = Literal["raised", "not_finite", "absurd_data", "density", "gradient"]
Rows = Bool[np.ndarray, " n"]
Faults = dict[Kind, Rows]
"""The simulations that have each kind of fault. None is counted under two kinds."""

_ACCEPTED_SHARE = 0.01
"""The default of `max_failed`: a run can pass with this share of its simulations lost."""


class Sample(NamedTuple):
    """Simulations that the user's rule has kept, with leaves [n, ...], and each one's failure."""

    truth: PyTree
    data: PyTree
    failures: list[Failure | None]

    def failed_by(self, kind: FailureKind | None) -> Rows:
        """Which simulations failed in this way; or for None, which will be fitted."""
        return np.array([(why and why.kind) == kind for why in self.failures], bool)

    def at(self, rows: Rows) -> tuple[PyTree, PyTree]:
        """The truths and the data of these simulations."""
        return take_rows((self.truth, self.data), rows)


def rows_of(faults: Faults, count: int) -> Rows:
    """The simulations that have any of the faults."""
    return np.any([np.zeros(count, bool), *faults.values()], axis=0)


def of_values(faults: Faults) -> Faults:
    """All but the gradient's fault, which lies in how the model is written, and not in a value."""
    return {kind: rows for kind, rows in faults.items() if kind != "gradient"}


def are_many(faulty: Rows, is_whole_run: bool = True) -> bool:
    """Whether they are too many to pass over. One alone says little of a longer run."""
    return bool(faulty.sum() > max(_ACCEPTED_SHARE * len(faulty), 0 if is_whole_run else 1))


def limits_of(job: Job, sample: Sample) -> dict[str, float]:
    """The size at which each leaf of the data is absurd."""
    return screening.size_limits(screening.sizes_of(sample.data), job.source.shapes[1])


def faults_of(job: Job, sample: Sample) -> Faults:
    """The faults that the source has found, and those that it leaves to the sampler."""
    sound = sample.failed_by(None)
    absurd, density, gradient = np.zeros((3, len(sound)), bool)
    if job.source.program is None:  # A compiled source has screened the sizes itself.
        sizes, rows = screening.sizes_of(sample.data), np.arange(len(sound))
        absurd[list(screening.absurd(rows, sizes, ~sound, limits_of(job, sample)))] = True
    if (sound := sound & ~absurd).any():
        # A density that raises is reported by whatever needs it, and `simulate` needs none.
        with contextlib.suppress(Exception):
            value, slope = _density_at(job, *sample.at(sound))
            density[sound] = ~np.isfinite(value)
            gradient[sound] = np.isfinite(value) & ~np.isfinite(slope).all(1)
    faults: Faults = {
        "raised": sample.failed_by("raised"),
        "not_finite": sample.failed_by("not_finite"),
        "absurd_data": sample.failed_by("absurd_data") | absurd,
        "density": sample.failed_by("impossible_data") | density,
        "gradient": gradient,
    }
    return {kind: rows for kind, rows in faults.items() if rows.any()}


def _density_at(job: Job, truth: PyTree, data: PyTree) -> tuple[np.ndarray, np.ndarray]:
    """The log density [n], as far as it is known, and the gradient [n, F] if the fits follow it."""
    density, count = job.known_density(), len(jax.tree.leaves(truth)[0])
    function = density.log_posterior if density else job.plan.simulator.log_likelihood
    is_external = density.is_external if density else isinstance(function, External)
    if function is None:
        return np.zeros(count), np.zeros((count, 0))
    coordinates = None if density is None or is_external else density.coordinates
    if coordinates is None or not _follows_gradient(job, take_rows(data, 0)):
        return over_rows(function, is_external=is_external)(truth, data), np.zeros((count, 0))

    def both(params: PyTree, data: PyTree) -> tuple[Any, Any]:
        free = coordinates.unconstrain(params, data)
        return jax.value_and_grad(coordinates.log_density)(free, params, data)

    return over_rows(both, is_external=False)(truth, data)


def _follows_gradient(job: Job, data: PyTree) -> bool:
    """Whether the sampler is of the simulator's model, and takes its gradient with JAX."""
    is_same_model = job.sampler_facts.other_priors == ()
    return is_same_model and not job.sampler.is_external and job.sampler.uses_gradients(data)
