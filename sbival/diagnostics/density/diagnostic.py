"""The density diagnostic: every draw of a fit is tested, where its ranks give one number.

Each draw takes one Metropolis step, which is tuned on the other half of its fit. The drift is
averaged within each fit, and a t test across the fits asks whether its mean is 0. So the draws of a
fit may depend on each other. The test is local: it cannot see a mode that all draws miss.
"""

from typing import Literal, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special

from sbival.core.columns import take_rows
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.density import Coordinates
from sbival.core.records import STATED_POWER, Sensitivity
from sbival.core.types import PyTree
from sbival.core.uneven import EFFECTIVE_SIZE, GIVEN_DRAWS
from sbival.diagnostics.candidates.blocks import Block
from sbival.diagnostics.candidates.quantities import Column, built_in_column
from sbival.diagnostics.contract import Evidence
from sbival.diagnostics.criteria import Criteria
from sbival.diagnostics.density import drift, supports
from sbival.diagnostics.density.moves import Mover, Points, Setting
from sbival.stats.mass_matrix import fit_shape

IN_EARLY_LOOKS = True
NAME = "density"
FEWEST_DRAWS = 15
"""Each half of a fit must show the posterior's shape."""
_MOST_DRAWS, _MOST_FITS = 99, 256
"""These many show an error of the size of the floor, so more would only take time."""
_MOST_EXTERNAL_FITS = 64
"""External code is called for one draw at a time."""
_DENSE_SHARE = 0.75
"""Correlations are fitted if there are no more numbers than this share of half a fit's draws."""
_MOST_TIES = 0.02
"""The share of pairs of draws that tie if they are rounded to steps of 0.07 sd."""
_WEIGHTS_BIAS = 3.0
"""Weights that are normalised within a fit bias it by up to this much over its effective size."""
_MOST_IMPOSSIBLE = 0.2
"""A few truths may round to the edge of their support. If more do, the density is not theirs."""
_CLEAR = 0.01
"""The adjusted p-value from which a drift is worth explaining."""
_TRUTHS_CHANCE, _TRUTHS_FOLLOW = 1e-4, 2.5
"""The truths fail the test at this p-value, or at this z-value in the draws' worst feature."""


class _Sums(NamedTuple):
    """Sums over fits. The axes are the forms of the model, and the features."""

    num_fits: int
    draws: Float[np.ndarray, "2 forms H"]
    truths: Float[np.ndarray, "2 forms H"]
    squared: Float[np.ndarray, "forms H"]
    variance: Float[np.ndarray, "forms H"]
    impossible_truths: int
    weights_bias: float


class State(NamedTuple):
    """A `DensityTest` stands in for it if the test cannot be made."""

    column: Column
    mover: Mover
    knows_support: bool
    most_fits: int
    movable: Bool[np.ndarray, " F"]
    sums: _Sums | None = None


class DensityTest(NamedTuple):
    """What the test of every draw found. The arrays have a value for each feature of `drift`.

    Attributes:
        outcome: "tested"; or the draws were too few, or tied too often; or the truths failed it
            too, so that the density is not the simulator's.
        num_fits: The fits that were tested.
        names: The parameter behind each of the F numbers.
        errors: Biases in posterior sd, logs of the ratios of widths, and the log of the ratio by
            which the posterior as a whole is too wide.
        standard_errors: Of those.
        p_values: Adjusted for all features, and 1 where an error is below the floor.
        shares: Each feature's part of the level.
        in_funnel: The features that showed their error only in the non-centred form.
    """

    outcome: Literal["tested", "few_draws", "ties", "not_the_simulators"]
    num_fits: int = 0
    names: tuple[str, ...] = ()
    errors: Float[np.ndarray, " H"] = np.zeros(0)
    standard_errors: Float[np.ndarray, " H"] = np.zeros(0)
    p_values: Float[np.ndarray, " H"] = np.zeros(0)
    shares: Float[np.ndarray, " H"] = np.zeros(0)
    in_funnel: Bool[np.ndarray, " H"] = np.zeros(0, bool)

    def margins(self, level: float) -> Float[np.ndarray, " H"]:
        """How far each error may lie from its estimate, if the test has this level."""
        needed = -special.stdtrit(self.num_fits - 1, level * self.shares.clip(1e-300) / 2)
        return needed * self.standard_errors

    def sensitivity(self, level: float) -> Sensitivity | None:
        """The least errors that it catches in a typical parameter, if it has this level."""
        if self.outcome != "tested":
            return None
        margin = special.ndtri(STATED_POWER) * self.standard_errors
        least = np.maximum(self.margins(level), drift.FLOOR) + margin
        by_kind = np.where(self.shares > 0, least, np.nan)[:-1].reshape(2, -1)
        bias, log_ratio = np.nanmedian(by_kind, axis=1).tolist()
        # The size of an error is read from a small drift, and would be a guess for a large one.
        narrow, wide = (
            (-np.expm1(-log_ratio), np.expm1(log_ratio)) if log_ratio < 1 else (None, None)
        )
        return Sensitivity(
            bias if bias < 2 else None, narrow and float(narrow), wide and float(wide)
        )


def _halves(block: Block) -> Setting:
    """Each fit as two rows of random draws. The first of the first row is the truth instead."""
    assert block.given is not None
    rows = np.where(block.usable, block.rows, block.rows[block.usable][0])
    num_draws = block.given.num_draws
    half = (min(num_draws, _MOST_DRAWS) + 1) // 2
    order = block.random.random((len(rows), num_draws)).argsort(1)[:, : 2 * half - 1]

    def split(draws: np.ndarray, truth: np.ndarray) -> np.ndarray:
        pooled = np.concatenate([truth[rows, None], draws[rows[:, None], order]], axis=1)
        is_half = jax.dtypes.issubdtype(pooled.dtype, np.floating) and pooled.itemsize < 4
        return pooled.reshape(-1, half, *truth.shape[1:]).astype("f4" if is_half else pooled.dtype)

    params = jax.tree.map(split, block.given.draws, block.given.truth)
    return Setting(params, take_rows(block.given.data, rows.repeat(2)))


def init(criteria: Criteria, first: Block) -> State | DensityTest | None:
    """It takes part if the density is known, and no tolerance accepts the errors that it finds."""
    if (
        first.given is None
        or (density := first.given.density) is None
        or criteria.tolerance is not None
    ):
        return None
    if first.given.num_draws < FEWEST_DRAWS:
        return DensityTest("few_draws")
    setting = _halves(first._replace(random=np.random.default_rng([*criteria.seed_words, 0, 9])))
    coordinates: Coordinates = density.coordinates or supports.plain_coordinates(
        density, jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), setting.params)
    )
    if not (size := len(coordinates.names)):
        return None
    dense = size <= _DENSE_SHARE * jax.tree.leaves(setting.params)[0].shape[1]
    mover = Mover(coordinates, setting, is_external=density.is_external, dense=dense)
    movable = np.ones(size, bool)
    if density.coordinates is None:
        free = mover.unconstrain(setting)
        movable = supports.movable(mover, setting, free.reshape(-1, size))
        if not movable.any():
            return None
    column = built_in_column(NAME, first.layout.columns)
    most_fits = _MOST_EXTERNAL_FITS if density.is_external else _MOST_FITS
    return State(column, mover, density.coordinates is not None, most_fits, movable)


@one_blas_thread()
def update(state: State | DensityTest, block: Block) -> State | DensityTest:
    """Add the drift of the block's draws, and that of its truths."""
    if isinstance(state, DensityTest) or (state.sums and state.sums.num_fits >= state.most_fits):
        return state
    mover, setting, usable = state.mover, _halves(block), block.usable
    points = mover.evaluate(mover.unconstrain(setting), setting)
    if _often_tie(points.free[usable.repeat(2), 1:][..., state.movable]):
        return state
    impossible = int(np.isinf(points.log_density[::2, 0])[usable].sum())
    by_form = []
    for centred in mover.forms:
        setting = setting._replace(centred=centred)
        points = points if centred else mover.evaluate(points.other_form, setting)
        by_form.append(_by_fit(state, points, setting, block.random))
    draws, truths, squared, variance = (
        np.stack(part, 1)[usable] for part in zip(*by_form, strict=True)
    )
    sums = _Sums(
        int(usable.sum()),
        np.stack([draws, draws**2]).sum(1),
        np.stack([truths, truths**2]).sum(1),
        squared.sum(0),
        variance.sum(0),
        impossible,
        _weights_bias(block, block.rows[usable]),
    )
    return state._replace(sums=jax.tree.map(np.add, sums, state.sums) if state.sums else sums)


def _often_tie(free: Float[np.ndarray, "G n F"]) -> bool:
    """Whether a number is so coarsely rounded that it no longer follows a density."""
    varies = (free != free[:, :1]).any((0, 1))
    return bool(((free[:, 1:] == free[:, :-1]).mean((0, 1)) > _MOST_TIES)[varies].any())


def _weights_bias(block: Block, rows: Int[np.ndarray, " usable"]) -> float:
    info = block.run.info
    if EFFECTIVE_SIZE not in info or GIVEN_DRAWS not in info:
        return 0.0
    return float(np.nansum(_WEIGHTS_BIAS / info[EFFECTIVE_SIZE][rows]))


def _by_fit(
    state: State, start: Points, setting: Setting, random: np.random.Generator
) -> tuple[Float[np.ndarray, "B H"], ...]:
    """The drift of each fit's draws and of its truth, and the two parts of the draws' response."""
    mover, partner = state.mover, np.arange(len(start.free)) ^ 1
    others: PyTree = jax.tree.map(lambda leaf: leaf[partner, 1:], start)
    gradients = others.gradient if mover.has_gradient else None
    known = np.isfinite(others.log_density)
    shape = fit_shape(
        others.free,
        gradients,
        known,
        state.movable,
        dense=mover.dense,
        is_walled=not state.knows_support,
    )
    step = drift.step_for(shape, has_gradient=mover.has_gradient)
    proposal = mover.propose(start, setting, shape, step, drift.NUM_STEPS, random)
    if not state.knows_support:
        # A formula may be finite outside its support, so no step leaves the range of the block.
        low, high = start.free.min((0, 1)), start.free.max((0, 1))
        ends = np.stack([start.free, proposal.points.free])[..., state.movable]
        is_inside = ((low[state.movable] < ends) & (ends < high[state.movable])).all((0, 3))
        proposal = proposal._replace(chance=proposal.chance * is_inside)
    found = drift.measure_drift(start, proposal, shape, others.log_density)
    terms = found.change - found.slope[partner] * found.control
    terms, squared = (x.reshape(len(partner) // 2, -1, x.shape[2]) for x in (terms, found.squared))
    variance = found.before[:, 1:].var(1).reshape(len(terms), 2, -1).mean(1)
    return terms[:, 1:].mean(1), terms[:, 0], squared[:, 1:].mean(1), variance


def _mean_and_error(
    sums: Float[np.ndarray, "2 forms H"], count: int
) -> tuple[Float[np.ndarray, "forms H"], Float[np.ndarray, "forms H"]]:
    mean = sums[0] / count
    return mean, np.sqrt((sums[1] / count - mean**2).clip(1e-18) / (count - 1))


def finish(state: State | DensityTest) -> Evidence:
    """Test each feature's mean drift, unless the truths drift too."""
    if isinstance(state, DensityTest):
        return Evidence(details=state)
    if (sums := state.sums) is None or not sums.squared[0, :-1].any():
        return Evidence(details=DensityTest("ties"))
    if (count := int(sums.num_fits)) < 2:
        return Evidence(details=DensityTest("few_draws"))
    coordinates, is_tested = state.mover.coordinates, sums.squared > 0
    # In the non-centred form, only the other numbers are still the parameters that users know.
    if len(is_tested) > 1:
        is_tested[1, :-1] &= ~np.tile(coordinates.hierarchical, 2)
    shares = drift.level_shares(is_tested)
    mean, error = _mean_and_error(sums.draws, count)
    of_truths, truths_error = _mean_and_error(sums.truths, count)

    def adjusted(t: np.ndarray) -> np.ndarray:
        p_values = 2 * special.stdtr(count - 1, -np.abs(t))
        return np.where(is_tested, p_values / shares.clip(1e-300), np.inf)

    unit = drift.error_per_drift(sums.squared, sums.variance)
    matters = np.abs(unit * mean) > drift.FLOOR + sums.weights_bias / count
    p_values = np.where(matters, adjusted(mean / error), np.inf)
    # The truths are exact posterior draws. If they drift as the draws do, the density is at fault.
    worst = np.unravel_index(p_values.argmin(), p_values.shape)
    along = np.sign(mean[worst]) * of_truths[worst]
    follow = along > max(_TRUTHS_FOLLOW * truths_error[worst], abs(mean[worst]) / 2)
    if (
        (follow and p_values[worst] < _CLEAR)
        or adjusted(of_truths / np.hypot(truths_error, error)).min() < _TRUTHS_CHANCE
        or sums.impossible_truths > _MOST_IMPOSSIBLE * count
    ):
        return Evidence(details=DensityTest("not_the_simulators", count))

    in_clearest_form = p_values.argmin(0), np.arange(p_values.shape[1])
    details = DensityTest(
        "tested",
        count,
        coordinates.names,
        errors=(unit * mean)[in_clearest_form],
        standard_errors=(np.abs(unit) * error)[in_clearest_form],
        p_values=p_values[in_clearest_form].clip(max=1),
        shares=shares[in_clearest_form],
        in_funnel=(in_clearest_form[0] > 0) & (p_values[0] > _CLEAR),
    )
    return Evidence([state.column], {"drift": details.p_values.min(keepdims=True)}, details=details)
