"""The size of the error at an observed data set, and whether it lies within a tolerance."""

import numpy as np
from jaxtyping import Float, Int

from sbival.core.records import Tolerance
from sbival.diagnostics.contract import RankTable
from sbival.diagnostics.premises import tolerance
from sbival.diagnostics.premises.contract import Breach
from sbival.stats.errors.design import Design
from sbival.stats.errors.model import Bounds, ErrorModel, p_values_beyond
from sbival.stats.errors.regression import NUM_WAVES, Regression, fit_log_scale, scales, terms_at
from sbival.stats.nulls.ecdf import largest_gaps, rank_counts

_MOST_FITTED = 8192


class LocalErrors:
    """The model of the error as a function of the data, which are the rows of `summaries`.

    Those are of the table's simulations, and then of the observed data sets.
    """

    def __init__(self, model: ErrorModel, summaries: Float[np.ndarray, "n P"], count: int) -> None:
        self._model, self._count, size = model, count, model.num_judged
        errors = np.nan_to_num(model.each(min(count, _MOST_FITTED))[:, :size], posinf=0, neginf=0)
        design = Design.of([summaries[:count]], NUM_WAVES)
        terms = terms_at(design, [summaries])
        fitted = terms[: len(errors)]
        regression = Regression(fitted, design.axes.shape[1])
        self._offset = terms @ regression.fit(errors)
        left = np.abs(errors - self._offset[: len(errors)])
        left = (left + 1e-9) / (left.mean(0) + 1e-9)
        self._scale = scales(terms, fit_log_scale(regression, fitted, left))

    def _carried(self, near: Int[np.ndarray, " near"], data_set: int, chance: np.ndarray) -> tuple:
        """The neighbours' sizes as the model carries them to the data, and bounds on both."""
        sizes = self._model.among(near, np.arange(self._model.num_judged))
        offset, scale = (x[self._count + data_set] for x in (self._offset, self._scale))
        ratio = scale**2 / (self._scale[near] ** 2).mean(0)
        # The neighbours' offsets differ, and that scatter is not in the error at one data set.
        ratio *= (1 - self._offset[near].var(0) / sizes.variance).clip(0.01)
        moved = sizes._replace(
            offset=sizes.offset + offset - self._offset[near].mean(0),
            variance=sizes.variance * ratio,
            variance_error=sizes.variance_error * ratio,
        )
        both = np.array([sizes.bounds(chance), moved.bounds(chance)])
        return moved, np.stack([both[:, :, 0].min(0), both[:, :, 1].max(0)], axis=1)

    def bounds(self, near: Int[np.ndarray, " near"], data_set: int, level: float) -> Bounds:
        """At this data set, whose neighbours are the rows `near`."""
        chance = np.array(level / (4 * self._model.num_judged))
        sizes, (bias, spread) = self._carried(near, data_set, chance)
        estimates = np.vstack([sizes.bias, bias]), np.vstack([sizes.spread, spread])
        return Bounds(*estimates, np.zeros_like(estimates[0]))

    def p_value(self, near: Int[np.ndarray, " near"], data_set: int, accepted: Tolerance) -> float:
        """That all the errors there are within the tolerance."""
        found = p_values_beyond(
            lambda chances: self._carried(near, data_set, chances)[1],
            accepted.bias,
            accepted.spread,
        )
        return float(min(1, np.size(found) * np.min(found)))


def local_breaches(
    bounds: Bounds,
    tables: list[RankTable],
    near: Int[np.ndarray, " near"],
    accepted: Tolerance,
    level: float,
) -> list[Breach]:
    """Why the neighbours, which are the rows `near` of the tables, do not prove the tolerance."""
    names = [column.name for column in tables[0].columns[: bounds.bias.shape[1]]]
    gaps, about = [], []
    for table in tables:
        shapes = [q for q, column in enumerate(table.columns) if column.kind != "density"]
        gaps.append(largest_gaps(rank_counts(table.ranks[near][:, shapes], table.num_ranks)))
        about += [table.columns[q].pair or () for q in shapes]
    explained = float(np.linalg.norm(tolerance.measured(bounds)))
    return [
        *tolerance.shapes_are_bounded(
            np.concatenate(gaps), len(near), explained, about.__getitem__, accepted, level
        ),
        *tolerance.sizes_are_proved(names, bounds, accepted, len(tables[0].ranks)),
    ]
