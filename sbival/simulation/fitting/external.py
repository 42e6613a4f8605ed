"""Running a sampler that JAX cannot trace, as ordinary Python."""

import jax
import numpy as np

from sbival.core import inputs
from sbival.core.columns import named_leaves, take_rows
from sbival.core.compile.programs import TRACING
from sbival.core.types import Failure, Fit, PyTree
from sbival.core.uneven import NO_DRAWS, padded
from sbival.simulation.fitting.contract import Batch, Fitted, Fitter, failure_of, retried_in_parts
from sbival.simulation.fitting.matching import match_fit, require_same_shapes
from sbival.simulation.fitting.samplers import Description
from sbival.simulation.fitting.schedule import Schedule
from sbival.simulation.plan import Plan, Role, seed_for
from sbival.simulation.stragglers import Stopwatch

_RETURNED_NONE = Failure("sampler", "it returned None in place of draws", "raised")


class _ReturnedNone(Exception):
    """The sampler returned None in place of some draws."""


class ExternalFitter(Fitter):
    """Calls an external sampler, and records what it raises."""

    def __init__(self, plan: Plan, sampler: Description, shapes: tuple[PyTree, PyTree]) -> None:
        self._simulator, self._sampler, self._words = plan.simulator, sampler, plan.words
        self._truth = shapes[0]
        self.first_width = (plan.batch_size or sampler.batch_size) if sampler.batch_size else 1
        self.schedule, self.stopwatch = Schedule(self.first_width), Stopwatch()

    def _call(self, batch: Batch, thinning: int) -> Fit:
        """Call the sampler once, with a copy of the data that it is free to change."""
        seed = seed_for(self._words, int(batch.indices[0]), Role.SAMPLER)
        data = batch.data if self._sampler.batch_size else take_rows(batch.data, 0)
        with self.stopwatch.timing(batch.indices):
            return self._sampler.fit(seed, jax.tree.map(np.array, data), thinning)

    replay = _call

    def _split(self, fit: Fit, count: int) -> list[Fit]:
        """The fit of each of the `count` data sets of one call, as NumPy arrays."""
        fit = jax.tree.map(
            lambda leaf: np.array(inputs.numeric_array("The sampler's output", leaf)),
            fit,
            is_leaf=lambda node: isinstance(node, list) and not isinstance(self._truth, list),
        )
        if not self._sampler.batch_size:
            return [fit]
        beside = named_leaves(fit.info, "info") | named_leaves(fit.log_weights, "log_weights")
        for name, leaf in (named_leaves(fit.draws) | beside).items():
            if leaf.shape[:1] != (count,):
                raise ValueError(
                    f"The batched sampler got {count} data sets, and returned shape {leaf.shape} "
                    f"for {name!r}. Return [B, S, ...]: the data sets first, then the draws."
                )
        return [take_rows(fit, row) for row in range(count)]

    def __call__(self, batch: Batch, thinning: int) -> Fitted:
        def attempt(rows: np.ndarray) -> Fit:
            fit = self._call(take_rows(batch, rows), thinning)
            if fit.draws is None or _count_nones(fit.draws) > _count_nones(self._truth):
                raise _ReturnedNone
            return fit

        (index, _, data), width = batch, self.first_width
        fits, failures, structure = {}, {}, None
        for rows, result in retried_in_parts(attempt, index, width, most_parts=width):
            if isinstance(result, Exception):
                is_none = isinstance(result, _ReturnedNone)
                failures[int(index[rows[0]])] = _RETURNED_NONE if is_none else failure_of(result)
                continue
            for row, fit in zip(rows, self._split(result, len(rows)), strict=True):
                if _is_empty(fit):
                    failures[int(index[row])] = NO_DRAWS
                    continue
                with TRACING:
                    *arrays, structure = match_fit(
                        fit, take_rows(data, row), self._truth, self._simulator, self._sampler
                    )
                fits[int(index[row])] = jax.device_get(arrays)
        for i, arrays in fits.items():
            require_same_shapes(i, arrays, next(iter(fits.values())), 0)
        draws, info = padded(list(fits.values())) if fits else ({}, {})
        return Fitted(np.array(list(fits), int), draws, info, failures, structure)


def _count_nones(tree: PyTree) -> int:
    return sum(leaf is None for leaf in jax.tree.leaves(tree, lambda node: node is None))


def _is_empty(fit: Fit) -> bool:
    """Whether it has no draws, as when ABC accepts none."""
    return {leaf.shape[:1] for leaf in jax.tree.leaves(fit.draws)} == {(0,)}
