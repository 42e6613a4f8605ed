"""The diagnostic of a series, an image or a volume: its errors in each band of frequency.

An error in a few large modes hardly shows in any one element, though it changes the whole field.
"""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import fft

from sbival.core.columns import join_rows, named_leaves
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.candidates.quantities import Column
from sbival.diagnostics.contract import Evidence, RankTable
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.ranks.uniformity import TEST_WEIGHTS, rank_evidence
from sbival.stats.errors.model import p_values_beyond
from sbival.stats.errors.moments import FEWEST_DRAWS, Errors, Halves, standardise
from sbival.stats.errors.sizes import Sizes, measure_sizes

IN_EARLY_LOOKS = True
FAMILY = "scales"
_FEWEST_ELEMENTS, _SHORTEST_AXIS, _MOST_AXES = 32, 8, 3
_UNEVEN = 2.0
"""An array is a field if the variance of its modes differs by this factor between bands, in the
posterior or in the prior. That of a list of unrelated effects does not."""
_MODES_SIZED = 8
"""So many random modes of a band are kept from each simulation, for the size of its error."""


class Field(NamedTuple):
    """An array of parameters whose neighbouring elements belong together.

    Attributes:
        name: Its name.
        shape: Its shape.
        first: Its first column.
        is_periodic: Whether Fourier's modes suit it better than cosines do.
        bands: The band of each mode, from 0 for the largest.
    """

    name: str
    shape: tuple[int, ...]
    first: int
    is_periodic: bool
    bands: Int[np.ndarray, " modes"]

    @property
    def wavelengths(self) -> list[float]:
        """The shortest wave of each band, in elements."""
        return [max(2, max(self.shape) / 2**band) for band in range(self.bands.max() + 1)]

    def modes(self, params: Float[np.ndarray, "n K D"]) -> Float[np.ndarray, "n K modes"]:
        """Each candidate's modes, less the mean of its pool."""
        values = params[..., self.first : self.first + math.prod(self.shape)]
        values = (values - values.mean(1, keepdims=True)).reshape(*values.shape[:2], *self.shape)
        axes = [2 + axis for axis, length in enumerate(self.shape) if length >= _SHORTEST_AXIS]
        if not self.is_periodic:
            return fft.dctn(values, axes=axes, norm="ortho").reshape(*values.shape[:2], -1)
        spectrum = fft.fftn(values, axes=axes, norm="ortho")
        return (spectrum.real - spectrum.imag).reshape(*values.shape[:2], -1)


class State(NamedTuple):
    """`kept` has each block's simulations, their ranks in each band, and some modes' halves."""

    fields: list[Field]
    criteria: Criteria
    num_ranks: int
    kept: tuple[tuple[np.ndarray, np.ndarray, Halves], ...] = ()


class Scales(NamedTuple):
    """The bands of all fields, in order, with the sizes of their errors."""

    fields: list[Field]
    columns: list[Column]
    sizes: Sizes


def _bands(shape: tuple[int, ...], is_periodic: bool) -> Int[np.ndarray, " modes"]:
    """Each band has waves half as long as the one before. A short axis lists channels."""
    cycles = [
        (np.abs(fft.fftfreq(n)) if is_periodic else np.arange(n) / (2 * n)) * (n >= _SHORTEST_AXIS)
        for n in shape
    ]
    radius = max(shape) * np.linalg.norm(np.meshgrid(*cycles, indexing="ij"), axis=0).ravel()
    return np.ceil(np.log2(radius.clip(1, max(shape) // 2)) - 1e-9).astype(int)


def _field(name: str, shape: tuple[int, ...], first: int, params: np.ndarray) -> Field | None:
    """The array as a field, in the modes that part its variance most, or None if it is none."""
    if (
        math.prod(shape) < _FEWEST_ELEMENTS
        or not 0 < sum(n >= _SHORTEST_AXIS for n in shape) <= _MOST_AXES
    ):
        return None
    centres, options = params.mean(1)[None], []
    for is_periodic in (False, True):
        field = Field(name, shape, first, is_periodic, _bands(shape, is_periodic))
        logs = [np.log((field.modes(x) ** 2).mean((0, 1)).clip(1e-30)) for x in (params, centres)]
        by_band = [np.bincount(field.bands, x) / np.bincount(field.bands) for x in logs]
        # The largest band holds the mean, which unrelated effects can share too.
        options.append((logs[0].mean(), max(np.ptp(x[1:]) for x in by_band), field))
    _, unevenness, field = min(options, key=lambda option: option[0])
    return field if unevenness > math.log(_UNEVEN) else None


@np.errstate(all="ignore")
def init(criteria: Criteria, first: Block) -> State | None:
    """It takes part if a parameter is a field."""
    (_, num_ranks, size), fields, start = first.params.shape, [], 0
    if size < _FEWEST_ELEMENTS or num_ranks <= FEWEST_DRAWS or first.usable.sum() < 2:
        return None
    params = np.asarray(first.params)[first.usable]
    for name, leaf in named_leaves(first.run.truth).items():
        fields.append(_field(name, leaf.shape[1:], start, params))
        start += leaf[0].size
    return State(found, criteria, num_ranks) if (found := [*filter(None, fields)]) else None


@np.errstate(all="ignore")
def update(state: State, block: Block) -> State:
    """Rank the truth by its distance from the pool's mean within each band."""
    params, position = np.asarray(block.params)[block.usable], block.position[block.usable]
    rows, random, ranks, picked = np.arange(len(params)), block.random, [], []
    for field in state.fields:
        modes = field.modes(params)
        variance = (modes**2).mean(1, keepdims=True)
        # A mode that is fixed, as the mean of a centred field is, holds only rounding errors.
        floor = 1e-10 * variance.max(2, keepdims=True)
        modes *= variance > floor
        squares = np.nan_to_num(modes**2 / variance)
        for band in range(len(field.wavelengths)):
            members = np.flatnonzero(field.bands == band)
            distance = squares[..., members].sum(2)
            true = distance[rows, position, None]
            ranks.append((distance < true).sum(1) + random.integers((distance == true).sum(1)))
            chosen = random.choice(members, (len(rows), 1, _MODES_SIZED))
            picked.append(np.take_along_axis(modes, chosen, 2))
    values, priority = np.concatenate(picked, axis=2), random.random(params.shape[:2])
    priority[rows, position] = -1
    values = np.take_along_axis(values, priority.argsort(1)[..., None], 1)
    parts = np.split(values[:, 1:] - values[:, :1], [(state.num_ranks - 1) // 2], axis=1)
    halves = Halves(
        np.stack([x.mean(1) for x in parts], 1), np.stack([x.std(1, ddof=1) for x in parts], 1)
    )
    kept = block.simulations[block.usable], np.stack(ranks, axis=1), halves
    return state._replace(kept=(*state.kept, kept))


def _sizes(halves: Halves, num_draws: int) -> Sizes:
    """A band's modes count as further halves of the same simulation, so they may be dependent."""
    errors = standardise(halves, num_draws)
    error, sd, noise = (
        x.reshape(len(x), 2, -1, _MODES_SIZED).swapaxes(2, 3).reshape(len(x), 2 * _MODES_SIZED, -1)
        for x in errors[:3]
    )
    shortfall, kurtosis = (x.reshape(-1, _MODES_SIZED).mean(1) for x in errors[3:5])
    return measure_sizes(Errors(error, sd, noise, shortfall, kurtosis, errors.has_halves))


def finish(state: State) -> Evidence:
    """Test each band's ranks or, under a tolerance, its width."""
    simulations, ranks, halves = join_rows(list(state.kept))
    columns = [
        Column(f"{field.name} at scale {length:.3g}", FAMILY, "joint")
        for field in state.fields
        for length in field.wavelengths
    ]
    table, accepted = (
        RankTable(columns, ranks, state.num_ranks, simulations),
        state.criteria.accepted,
    )
    details = Scales(state.fields, columns, _sizes(halves, state.num_ranks - 1))
    if accepted is None:
        p_values = dict(rank_evidence(table).p_values)
    else:
        p_values = {"spread": p_values_beyond(details.sizes.bounds, 0, accepted.spread)[1]}
    return Evidence(columns, p_values, TEST_WEIGHTS, table, details=details)
