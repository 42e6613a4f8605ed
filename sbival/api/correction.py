"""`Correction`: applying a fitted correction to draws and to samplers, and storing it."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from sbival.core import inputs
from sbival.core.columns import as_columns, holds_nan, named_leaves, real_parts, take_rows
from sbival.core.corrections import CorrectionFacts
from sbival.core.facts import Padding
from sbival.core.formatting import listed
from sbival.core.padding import filled, for_diagnostics, predictors_of
from sbival.core.types import Fit, Path, PyTree
from sbival.documents.model import Document
from sbival.io.storage.corrections import read_correction, write_correction
from sbival.results.base import Result
from sbival.results.correction import correction_document
from sbival.results.report import Report
from sbival.simulation.fitting.samplers import WEIGHTS_UNMAPPED, MappedSampler
from sbival.stats.correction.steps import Steps

FEWEST_DRAWS = 16
"""The correction reads each fit's mean and sd, which fewer draws would hardly show."""
_MOST_DATA = 1024
"""A longer array of data is averaged in stretches, which limits the time and the file's size."""


def data_predictors(
    data: PyTree, padding: Padding | None, count: int
) -> Float[np.ndarray, "count P"]:
    """Each array's values, mean and log sd. Stored corrections rely on this staying as it is."""
    columns = [np.zeros((count, 0))]
    arrays = predictors_of(for_diagnostics(data, padding))
    for leaf in (part for whole in arrays for part in real_parts(whole)):
        flat = leaf.reshape(count, -1).astype(float).clip(-1e150, 1e150)
        if (size := flat.shape[1]) > 2:
            columns += [np.column_stack([flat.mean(1), np.log(flat.std(1).clip(1e-300))])]
        if size:
            columns += [np.add.reduceat(flat, np.arange(0, size, math.ceil(size / _MOST_DATA)), 1)]
    return np.hstack(columns)


def as_leaves(columns: Float[np.ndarray, "B S D"], like: list[np.ndarray]) -> list[np.ndarray]:
    """The columns in the shapes and dtypes of these leaves. Whole numbers are never moved."""
    parts = np.split(columns, np.cumsum([leaf[0, 0].size for leaf in like])[:-1], axis=2)
    return [
        part.reshape(leaf.shape).astype(leaf.dtype) if holds_nan(leaf.dtype) else leaf
        for part, leaf in zip(parts, like, strict=True)
    ]


def _matched(
    what: str,
    leaves: dict[str, Any],
    shapes: Mapping[str, tuple[int, ...]],
    leading: int,
    varying: tuple = (),
) -> list[str]:
    """The names of the leaves that stand for these. A lone array matches a lone one of any name."""
    names = list(leaves) if len(leaves) == len(shapes) == 1 else list(shapes)
    came = {name: np.shape(leaf)[leading:] for name, leaf in leaves.items()}

    def long_axes(shape: tuple[int, ...]) -> list[int]:
        return [length for length in shape if length != 1]

    pairs = zip(names, shapes.items(), strict=True)
    if set(came) != set(names) or any(
        came[n][1:] != own[1:] if name in varying else long_axes(came[n]) != long_axes(own)
        for n, (name, own) in pairs
    ):
        after = " after the draws' axis" * leading
        raise ValueError(
            f"{what} has the shapes {came}{after}, but the correction was fitted to "
            f"{dict(shapes)}. Give those of one data set, as they were in the run."
        )
    return names


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Correction(Result):
    """A map that takes a sampler's measured errors out of its draws. Print it for a summary.

    Attributes:
        before: The report on the run's own draws; None for a correction that was loaded.
        after: That on the corrected draws, each from a correction fitted to other simulations.

    Example:
        >>> random = np.random.default_rng(0)
        >>> truth = random.normal(size=500)
        >>> y = random.normal(truth)
        >>> draws = random.normal(y / 2 + 0.5, 0.5**0.5, (99, 500)).T
        >>> correction = sbival.recalibrate(sbival.check(draws, truth, data=y))
        >>> correction.before.verdict, correction.after.verdict
        ('fail', 'pass')
    """

    _facts: CorrectionFacts
    _steps: Steps | None
    before: Report | None = None
    after: Report | None = None

    @property
    def changes_draws(self) -> bool:
        """False if no fault was found, or it could not help. Draws then come back as they are."""
        return self._steps is not None

    def __call__(self, draws: PyTree, data: PyTree = None) -> PyTree:
        """Correct the draws for one data set.

        Args:
            draws: The sampler's, with leaves [S, ...], or a `Fit` that holds them.
            data: The data set that they are for, in the form that the run had.

        Returns:
            The corrected draws, as NumPy arrays in the same structure, but for deterministic sites.

        Raises:
            TypeError: If the run had data, and none are given.
            ValueError: If the names or shapes are not those of the run, a value is not finite, or
                the draws are fewer than 16 or have weights.
        """
        if isinstance(draws, Fit):
            if draws.log_weights is not None:
                raise ValueError(WEIGHTS_UNMAPPED)
            return dataclasses.replace(draws, draws=self(draws.draws, data))
        draws = inputs.as_arrays("draws", draws)
        if self._facts.data and data is None:
            raise TypeError("The correction depends on the data. Call correction(draws, data).")
        data = inputs.as_arrays("data", data, real=False) if self._facts.data else None
        named = named_leaves(draws) | named_leaves(data, "data")
        if padding := self._facts.padding:
            named = named_leaves(draws) | filled(take_rows(self._named(data), np.newaxis), padding)
        if bad := [name for name, leaf in named.items() if not np.isfinite(leaf).all()]:
            raise ValueError(
                f"There is NaN or infinity in {listed(bad)}, which cannot be corrected."
            )
        return self._forward(draws, data)

    def _named(self, data: PyTree) -> dict[str, Any]:
        """One data set's arrays under the run's names. A padded one may have any length."""
        facts, given = self._facts, named_leaves(data if self._facts.data else None, "data")
        varying = (*facts.padding.longest, facts.padding.mask) if facts.padding else ()
        names = _matched("data", given, facts.data, 0, varying)
        return {name: given[own] for name, own in zip(facts.data, names, strict=True)}

    def _forward(self, draws: PyTree, data: PyTree) -> PyTree:
        """The same for arrays that may be traced. A fit that is not finite stays as it is."""
        facts, steps, kept = self._facts, self._steps, draws
        if isinstance(draws, Mapping):
            kept = {name: leaf for name, leaf in draws.items() if name not in facts.deterministic}
        leaves = named_leaves(kept)
        names = _matched("draws", leaves, facts.parameters, 1)
        data_leaves = list(self._named(data).values())
        if steps is None:
            return draws
        counts = {np.shape(leaf)[:1] for leaf in leaves.values()}
        if len(counts) > 1 or min(counts) < (FEWEST_DRAWS,):
            raise ValueError(
                f"The draws have the lengths {sorted(counts)}, but the correction needs one "
                f"length, of at least {FEWEST_DRAWS}."
            )

        def corrected(own: list[np.ndarray], data: list[np.ndarray]) -> list[np.ndarray]:
            own, data = take_rows(jax.tree.map(np.asarray, (own, data)), np.newaxis)
            given = dict(zip(facts.data, data, strict=True)) if facts.padding else data
            columns, predictors = (
                as_columns(own, 2, float),
                data_predictors(given, facts.padding, 1),
            )
            is_finite = np.isfinite(columns).all() and np.isfinite(predictors).all()
            return take_rows(as_leaves(steps(columns, predictors), own) if is_finite else own, 0)

        own = [leaves[name] for name in names]
        if inputs.is_traced((own, data_leaves)):
            new = jax.pure_callback(corrected, own, own, data_leaves, vmap_method="sequential")
        else:
            new = corrected(own, data_leaves)
        by_name = dict(zip(names, new, strict=True))
        return jax.tree.unflatten(jax.tree.structure(kept), [by_name[name] for name in leaves])

    def sampler(self, sampler: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap the sampler that the correction was fitted to.

        Args:
            sampler: Any that `validate` takes.

        Returns:
            A sampler of the corrected draws. A network's own density no longer applies to them.

        Raises:
            TypeError: If `sampler` cannot be called.
        """
        inputs.function("sampler", sampler, "sampler(key, data)")
        if self._steps is None:
            return sampler
        return MappedSampler(sampler, self._forward)

    def save(self, path: Path) -> None:
        """Write the correction, without its reports, to one file for `sbival.load_correction`.

        Args:
            path: The file to write. No suffix is added.
        """
        write_correction(self._facts, self._steps, path)

    def _document(self) -> Document:
        return correction_document(self._facts, self.before, self.after, self.plot)

    def _panels(self, look: Any) -> list[Any]:
        from sbival.plots.correction import correction_panels

        return (
            correction_panels(self.before, self.after, look) if self.before and self.after else []
        )


def load_correction(path: Path) -> Correction:
    """Read a correction that `Correction.save` wrote. No code is run, and nothing is unpickled.

    Args:
        path: That file.

    Returns:
        The `Correction`, whose `before` and `after` are None.

    Raises:
        ValueError: If the file is damaged, is no correction, or comes from a later release.
        OSError: If it is missing or cannot be opened.

    Example:
        >>> values = np.random.default_rng(0).normal(size=(500, 50))
        >>> sbival.recalibrate(sbival.check(values[:, 1:] + 1, values[:, 0])).save("shift.npz")
        >>> corrected = sbival.load_correction("shift.npz")(values[0, 1:] + 1)
        >>> round(float((values[0, 1:] + 1 - corrected).mean()))
        1
    """
    return Correction(*read_correction(path))
