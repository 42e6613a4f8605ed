"""Doing stored simulations again, to see whether they come out as they did."""

import collections
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from scipy import special

from sbival.core.columns import as_columns, in_structure_of, join_rows, real_parts, take_rows
from sbival.core.types import FinishedFits
from sbival.core.uneven import LOG_WEIGHTS, sample_at
from sbival.simulation.job import Job
from sbival.simulation.sources.contract import Simulated

Pieces = Callable[[], Iterator[FinishedFits]]
Redo = Callable[[np.ndarray], Iterable[FinishedFits]]
Leaves = dict[Any, np.ndarray]
Outcome = dict[str, Leaves]
"""One simulation's arrays, under "simulator" and "sampler"."""
SAMPLE = 32
"""How many stored simulations are redone when there is reason to suspect a change."""
_NEGLIGIBLE = 1e-4
"""A difference of this many sd is too small to matter to the ranks, and is put down to rounding."""
_ROUNDING_STEPS, _MOST_ROUNDING = 100, 0.01
"""Rounding errors add up, so a value may be off by this many times its float's precision. For a
draw that allowance ends at this many posterior sd, so that it cannot hide a real change."""
_CHANCE = 1e-6
"""The accepted chance of refusing an unchanged sampler that ignores its seed."""


class OtherNumbers(Exception):
    """A part of the run does not repeat the stored simulation `index`."""

    def __init__(self, part: str, index: int) -> None:
        self.part, self.index = part, index


class Redone(NamedTuple):
    """How many simulations were compared, whether all repeated, and the parts that ignore seeds."""

    compared: int
    is_whole: bool
    unseeded: set[str]


class Refitter:
    """Compares the stored `pieces` with what `redo` gives now, in these `parts` of the run.

    With `data_may_differ`, the simulator may now round the data differently. The last bit of the
    data can send a Markov chain elsewhere, so a fit that differs is tried on the stored data too.
    The `forgiven` parts may give other numbers, and those that do are collected in `unrepeated`.
    """

    def __init__(
        self,
        job: Job,
        pieces: Pieces,
        redo: Redo,
        parts: list[str],
        *,
        data_may_differ: bool,
        forgiven: Collection[str],
    ) -> None:
        self._job, self._pieces, self._redo, self._parts = job, pieces, redo, parts
        self._data_may_differ, self._forgiven = data_may_differ, forgiven
        self.unrepeated: set[str] = set()
        self._batch = job.fitter.schedule.batch
        rows: list[Leaves] = []
        for piece in pieces():
            if len(piece.simulated):
                rows.append(take_rows(_simulated(piece), slice(SAMPLE)))
            if len(rows) == SAMPLE:
                break
        # Truths and data are measured against their spread from one simulation to the next.
        self._spreads = {name: _spread(x) for name, x in join_rows(rows or [{}]).items()}

    def first(self, count: int) -> Redone:
        """Compare this many fits. Raises `OtherNumbers`."""
        return self.compare(self._chosen(count))

    def all_within(self, seconds: float) -> Redone:
        """Compare every simulation, or as many as there is time for. Raises `OtherNumbers`."""
        groups = (
            (piece, answered[answered // self._batch == batch])
            for piece in self._pieces()
            for answered in [np.setdiff1d(piece.indices, piece.unanswered)]
            for batch in np.unique(answered // self._batch)
        )
        return self.compare(groups, time.monotonic() + seconds)

    def _chosen(self, count: int) -> Iterator[tuple[FinishedFits, np.ndarray]]:
        """The first fits, and those of the most extreme data if fits are not batched.

        An edit such as a clip or a special case often changes only the fits of extreme data.
        """
        fitted, lowest, highest = [], [], []
        for piece in self._pieces():
            # A batch that raised was refitted in parts. If the error does not recur, it is now
            # fitted whole and gives other draws, so such batches are not compared.
            is_whole = ~np.isin(piece.fitted // self._batch, piece.unanswered // self._batch)
            fitted += (usable := piece.fitted[is_whole]).tolist()
            if count > 1 and self._batch == 1 and piece.data and len(usable):
                data = take_rows(piece.data, np.isin(piece.simulated, usable))
                columns = as_columns([x for leaf in data.values() for x in real_parts(leaf)], 1)
                lowest += columns.min(1).tolist()
                highest += columns.max(1).tolist()
            elif len(fitted) >= count:
                break
        extreme = [*np.argsort(lowest)[: count // 4], *np.argsort(highest)[::-1][: count // 4]]
        wanted = list(dict.fromkeys([*(fitted[k] for k in extreme), *fitted]))[:count]
        for piece in self._pieces():
            if len(chosen := np.intersect1d(piece.fitted, wanted)):
                yield piece, chosen
            if not (wanted := [index for index in wanted if index not in chosen]):
                return

    def compare(
        self, groups: Iterable[tuple[FinishedFits, np.ndarray]], deadline: float = math.inf
    ) -> Redone:
        """Compare these simulations of these pieces. Raises `OtherNumbers`."""
        count, unseeded, strays = 0, set[str](), []
        for piece, chosen in groups:
            if time.monotonic() > deadline or "simulator" in unseeded:
                return Redone(count, False, unseeded)
            # A batched sampler's draws depend on the whole batch.
            index = np.unique(
                piece.indices[np.isin(piece.indices // self._batch, chosen // self._batch)]
            )
            before, again = _outcomes([piece], chosen), _outcomes(self._redo(index), chosen)
            differing = [i for i in before if self._difference(before[i], again[i])]
            third = _outcomes(self._redo(index), chosen) if differing else {}
            for i in differing:
                if not (part := self._difference(before[i], third[i])):
                    continue  # Only the second try differed, as after an error that did not recur.
                if self._difference(again[i], third[i]) == part:
                    unseeded.add(part)
                    if part == "sampler":
                        strays.append(_is_stray([run[i][part] for run in (before, again, third)]))
                elif part == "sampler" and self._repeats_on_stored_data(piece, index, i):
                    continue
                elif not self._was_fitted_alone(i, before[i]):
                    self._refuse(part, i)
            count += len(chosen)
            # A sampler that ignores its seed has changed if the stored fit is too often the stray.
            if special.bdtrc(sum(strays) - 1, len(strays), 1 / 3) < _CHANCE:
                raise OtherNumbers("sampler", int(chosen[0]))
        return Redone(count, not unseeded, unseeded)

    def _refuse(self, part: str, index: int) -> None:
        if part not in self._forgiven:
            raise OtherNumbers(part, index)
        self.unrepeated.add(part)

    def _was_fitted_alone(self, index: int, before: Outcome) -> bool:
        """Whether it matches a batch of one, which is what follows when a batch raises."""
        if self._batch == 1 or self._job.fitter.program is not None:
            return False
        alone = np.array([index])
        return not self._difference(before, _outcomes(self._redo(alone), alone)[index])

    def _repeats_on_stored_data(self, piece: FinishedFits, batch: np.ndarray, index: int) -> bool:
        """Whether the sampler repeats this fit of the batch when it gets the very same data."""
        if not self._data_may_differ:
            return False
        job, stored, chosen = self._job, only(piece, batch), np.array([index])
        truth_shapes, data_shapes = job.source.shapes
        simulated = Simulated(
            stored.simulated,
            in_structure_of(truth_shapes, stored.truth),
            in_structure_of(data_shapes, stored.data, "data"),
            np.isin(stored.simulated, stored.skipped),
            {i: why for i, why in stored.failures.items() if why.stage == "prior"},
        )
        with job.plan.context.entered():
            again = job.fit(stored.indices, simulated, job.thinning)
        return not self._difference(*(_outcomes([fits], chosen)[index] for fits in (stored, again)))

    def compare_simulated(self, piece: FinishedFits) -> None:
        """Compare the first truth and data of the piece, with no fit. Raises `OtherNumbers`."""
        for index in piece.simulated[:1].tolist():
            first = np.array([index])
            both = (_outcomes([fits], first)[index] for fits in (piece, self._job.simulate(first)))
            if self._difference(*both) == "simulator":
                self._refuse("simulator", index)

    def _difference(self, old: Outcome, new: Outcome) -> str | None:
        """The first part whose numbers differ by more than rounding, scalar by scalar."""
        for part in self._parts:
            shapes = [{name: x.shape for name, x in side[part].items()} for side in (old, new)]
            if shapes[0] != shapes[1]:
                return part
            for name, leaf in old[part].items():
                step, size = _step(new[part][name].dtype), np.nan_to_num(abs(_wide(leaf)))
                rounding = _ROUNDING_STEPS * step * size
                if part == "simulator":
                    slack = min(_NEGLIGIBLE, step**0.5) * self._spreads.get(name, 0)
                elif name == LOG_WEIGHTS:
                    slack = _NEGLIGIBLE
                else:
                    spread = _spread(leaf, old[part].get(LOG_WEIGHTS))
                    most = np.where(spread > 0, _MOST_ROUNDING * spread, np.inf)
                    slack = _NEGLIGIBLE * spread
                    rounding = np.maximum(np.minimum(rounding, most), step * size)
                if not _within(leaf, new[part][name], rounding + slack):
                    return part
        return None


def only(fits: FinishedFits, index: Int[np.ndarray, " n"]) -> FinishedFits:
    """Those of the fits that have these indices."""
    if (kept := np.isin(fits.indices, index)).all():
        return fits
    simulated, fitted = np.isin(fits.simulated, index), np.isin(fits.fitted, index)
    truth, data = take_rows((fits.truth, fits.data), simulated) if simulated.any() else ({}, {})
    draws, info = take_rows((fits.draws, fits.info), fitted) if fitted.any() else ({}, {})
    return FinishedFits(
        indices=fits.indices[kept],
        simulated=fits.simulated[simulated],
        truth=truth,
        data=data,
        fitted=fits.fitted[fitted],
        draws=draws,
        info=info,
        skipped=np.intersect1d(fits.skipped, index),
        failures={i: why for i, why in fits.failures.items() if i in index},
        structure=fits.structure,
    )


def _simulated(piece: FinishedFits) -> Leaves:
    return {(field, n): x for field in ("truth", "data") for n, x in getattr(piece, field).items()}


def _outcomes(pieces: Iterable[FinishedFits], chosen: np.ndarray) -> dict[int, Outcome]:
    found: dict[int, Outcome] = {i: collections.defaultdict(dict) for i in chosen.tolist()}
    for piece in pieces:
        for row in np.flatnonzero(np.isin(piece.simulated, chosen)).tolist():
            skipped = np.isin(index := piece.simulated[row], piece.skipped)
            found[index]["simulator"] = take_rows(_simulated(piece), row) | {"skipped": skipped}
        for row in np.flatnonzero(np.isin(piece.fitted, chosen)).tolist():
            draws, log_weights = sample_at(piece.draws, piece.info, row)
            weights = {} if log_weights is None else {LOG_WEIGHTS: log_weights}
            found[piece.fitted[row]]["sampler"] = draws | weights
    return found


def _wide(leaf: np.ndarray) -> np.ndarray:
    return np.asarray(leaf, complex if np.iscomplexobj(leaf) else float)


def _step(dtype: np.dtype) -> float:
    return float(jnp.finfo(dtype).eps) if jnp.issubdtype(dtype, jnp.inexact) else 0.0


@np.errstate(all="ignore")
def _within(old: np.ndarray, new: np.ndarray, tolerance: np.ndarray) -> bool:
    old, new = _wide(old), _wide(new)
    is_close = np.isfinite(old) & (abs(old - new) <= tolerance)
    return bool((is_close | (old == new) | (np.isnan(old) & np.isnan(new))).all())


@np.errstate(all="ignore")
def _moments(leaf: np.ndarray, logs: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each scalar's mean and sd along the first axis, over its finite values."""
    values = _wide(leaf)
    weights = np.ones(len(leaf)) if logs is None else np.exp(logs - logs.max(initial=-np.inf))
    weights = np.isfinite(values) * weights.reshape(-1, *[1] * (leaf.ndim - 1))
    values, weights = np.where(weights > 0, values, 0), weights / weights.sum(0)
    mean = (weights * values).sum(0)
    return mean, np.sqrt((weights * abs(values - mean) ** 2).sum(0))


def _spread(leaf: np.ndarray, log_weights: np.ndarray | None = None) -> np.ndarray:
    return np.nan_to_num(_moments(leaf, log_weights)[1], posinf=0)


@np.errstate(all="ignore")
def _is_stray(fits: list[Leaves]) -> bool:
    """Whether the first of three fits of one data set is the least like the others.

    If one sampler made all three, that has a chance of a third at most, however it errs.
    """
    if not all(fits):
        return False
    names = [name for name in fits[0] if name != LOG_WEIGHTS and all(name in f for f in fits)]
    moments = [[_moments(fit[name], fit.get(LOG_WEIGHTS)) for name in names] for fit in fits]
    means, sds = (np.array([np.hstack([m[k].ravel() for m in f]) for f in moments]) for k in (0, 1))
    features = np.hstack([means, sds]) / np.tile(sds.mean(0), 2)
    distances = np.nan_to_num(abs(features - features.mean(0))).max(1)
    return bool(distances[0] > distances[1:].max())
