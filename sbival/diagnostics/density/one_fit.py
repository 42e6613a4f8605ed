"""The tests of one fit: against its refit, and of each of its draws against the density."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import special, stats

from sbival.core.columns import as_columns, equal_blocks, take_rows
from sbival.core.compile.contexts import one_blas_thread
from sbival.core.density import NOTHING_MOVES, Coordinates, Density
from sbival.core.types import PyTree
from sbival.diagnostics.density import drift, supports
from sbival.diagnostics.density.diagnostic import DensityTest
from sbival.diagnostics.density.moves import Mover, Points, Setting
from sbival.diagnostics.density.refit import NUM_CHAINS, Refit, effective_sizes, refit
from sbival.stats import chains
from sbival.stats.errors.model import Bounds

PLACE, WIDTH, LOW_TAIL, HIGH_TAIL, MEAN, SQUARE = range(6)
"""The features of a parameter. The first four are of its ranks, and the last two of its values."""
DISAGREEING = 1.1
"""The R-hat above which chains cannot be of one distribution."""
FEWEST_EFFECTIVE = 100
"""Chains with fewer effective draws cannot even measure their own error."""
DENSITY_SHARE = 0.25
"""The part of the level for the test of every draw. The comparison with the refit has the rest."""
_FEATURE_SHARES = np.array([0.4, 0.4, 0.1, 0.1])
_FLOORS = np.array([0.05, 0.1, 0.015, 0.015])
"""Smaller gaps in those features are of no account: 0.05 sd, 5% in width, and 1.5% of the mass."""
_TAIL = 0.025
_MOST_DENSE = 200
"""With more numbers, their correlations would cost more than the gradient does."""
_MOST_MOVED = 4096
_COLUMNS_AT_ONCE = 64


class Comparison(NamedTuple):
    """The fit less the refit, for C parameters.

    Attributes:
        gaps: Between the means of each feature.
        errors: Their standard errors, which include the fit's own Monte Carlo error.
        freedom: The degrees of freedom of those.
        spread: The fit's sd over the refit's.
        r_hat: Of the fit's chains.
        ess: The fit's effective size.
        refit_ess: The refit's.
        beyond: The largest share of the refit that lies past one end of the fit's range.
    """

    gaps: Float[np.ndarray, "6 C"]
    errors: Float[np.ndarray, "6 C"]
    freedom: Float[np.ndarray, "6 C"]
    spread: Float[np.ndarray, " C"]
    r_hat: Float[np.ndarray, " C"]
    ess: Float[np.ndarray, " C"]
    refit_ess: Float[np.ndarray, " C"]
    beyond: Float[np.ndarray, " C"]

    def p_values(self) -> Float[np.ndarray, "4 C"]:
        """For the features of the ranks, adjusted for all of them; 1 for a gap under its floor."""
        gaps, errors, freedom = (part[:MEAN] for part in self[:3])
        alone = 2 * special.stdtr(freedom, -np.abs(gaps) / errors)
        adjusted = alone * gaps.shape[1] / _FEATURE_SHARES[:, None]
        return np.where(np.abs(gaps) > _FLOORS[:, None], adjusted.clip(max=1), 1)

    def p_values_beyond(self, bias: float, spread: float) -> Float[np.ndarray, "2 C"]:
        """That the bias and the width are within these tolerances, adjusted for all parameters."""
        width = np.log(self.spread.clip(1e-9))
        excess = [
            np.abs(self.gaps[MEAN]) - bias,
            np.maximum(width - np.log1p(spread), np.log1p(-spread) - width),
        ]
        alone = special.stdtr(self.freedom[MEAN:], -np.array(excess) / self.errors[MEAN:])
        return (2 * alone.size * alone).clip(max=1)

    def bounds(self, level: float) -> Bounds:
        """On each bias and width. A proof needs all to hold, so none allows for the others."""
        reach = -special.stdtrit(self.freedom[MEAN:], level) * self.errors[MEAN:]
        bias, width = reach[:, None] * [[0], [-1], [1]]
        return Bounds(self.gaps[MEAN] + bias, self.spread * np.exp(width), np.zeros_like(bias))

    def least_caught(self, level: float, power: float) -> Float[np.ndarray, "2 C"]:
        """The least bias, and the least log ratio of widths, that a test at this level catches."""
        alone = level * _FEATURE_SHARES[PLACE] / self.gaps.shape[1]
        needed = -special.stdtrit(self.freedom[:LOW_TAIL], alone / 2) * self.errors[:LOW_TAIL]
        least = (
            np.maximum(needed, _FLOORS[:LOW_TAIL, None])
            + special.ndtri(power) * self.errors[:LOW_TAIL]
        )
        return least / np.array([[1], [2]])


class FitEvidence(NamedTuple):
    """All that is known of one fit. Columns are the scalars of its parameters.

    Attributes:
        values: The fit's, by chain.
        reference: The refit's.
        judged: The columns that the refit moves. The others are discrete or constant.
        comparison: Of the judged columns.
        density: The test of every draw.
        impossible: The share of the draws that have no density.
        refit: With its modes.
        labels: The mode of each of the fit's draws that was tested.
        heights: Their log densities, in their order.
        has_gradient: Whether the density could be differentiated.
    """

    values: Float[np.ndarray, "chain step D"]
    reference: Float[np.ndarray, "iteration chains D"]
    judged: Int[np.ndarray, " C"]
    comparison: Comparison
    density: DensityTest
    impossible: float
    refit: Refit
    labels: Int[np.ndarray, " tested"]
    heights: Float[np.ndarray, " tested"]
    has_gradient: bool


def _setting(draws: PyTree) -> Setting:
    return Setting(take_rows(draws, np.newaxis), None)


def _mover(
    density: Density, draws: PyTree, example: Setting
) -> tuple[Mover, Bool[np.ndarray, " F"]]:
    """A mover for `NUM_CHAINS` draws at a time, and the numbers that it may move."""

    def made(coordinates: Coordinates) -> Mover:
        if not (size := len(coordinates.names)):
            raise ValueError(NOTHING_MOVES)
        return Mover(
            coordinates, example, is_external=density.is_external, dense=size <= _MOST_DENSE
        )

    if density.coordinates:
        return made(density.coordinates), np.ones(len(density.coordinates.names), bool)
    # An order among the draws may be the very fault, as when the labels of a mixture never switch.
    mover = made(supports.plain_coordinates(density, draws, keeps_order=False))
    free = np.concatenate([mover.unconstrain(_setting(block))[0] for block in _blocks(draws)])
    first = mover.unconstrain(example)
    if not np.isfinite(heights := mover.evaluate(first, example).log_density[0]).any():
        return mover, np.ones(first.shape[2], bool)
    # The probes start from a draw that has a density.
    order = np.argsort(-heights, kind="stable")
    example, best = _setting(take_rows(take_rows(example.params, 0), order)), first[0, order[:3]]
    free = np.concatenate([best[:1], free, best[1:]])
    movable, edges = (
        supports.movable(mover, example, free),
        supports.find_edges(mover, example, free),
    )
    edges = supports.Edges(
        np.where(movable, edges.low, -np.inf), np.where(movable, edges.high, np.inf)
    )
    if np.isfinite(edges).any():
        mover = made(supports.plain_coordinates(density, draws, edges=edges, keeps_order=False))
    return mover, movable


def _blocks(draws: PyTree) -> list[PyTree]:
    return [block for block, *_ in equal_blocks(draws, NUM_CHAINS)]


@one_blas_thread()
def examine_fit(
    density: Density, draws: PyTree, num_chains: int, random: np.random.Generator
) -> FitEvidence:
    """`draws` have leaves [S, ...], with the chains one after another."""
    total = len(jax.tree.leaves(draws)[0])
    layout = chains.find_layout(chains.as_chains(take_rows(draws, np.newaxis), num_chains))
    places = layout.places(total)
    tested = places[:, :: -(-places.size // _MOST_MOVED)]
    some, spaced = take_rows(draws, tested.ravel()), np.arange(NUM_CHAINS) * total // NUM_CHAINS
    mover, movable = _mover(density, some, _setting(take_rows(draws, spaced)))
    settings = list(map(_setting, _blocks(some)))
    starts = [mover.evaluate(mover.unconstrain(setting), setting) for setting in settings]
    points = jax.tree.map(lambda *xs: np.concatenate(xs, axis=1)[:, : tested.size], *starts)
    if not len(possible := np.flatnonzero(np.isfinite(points.log_density[0]))) or not movable.any():
        raise ValueError(
            "The log posterior is not finite at any of the draws, or depends on none of their "
            "continuous parameters. Are the draws of this model, and on the parameters' own scales?"
        )
    chosen = possible[np.arange(NUM_CHAINS) * len(possible) // NUM_CHAINS]
    start = jax.tree.map(lambda leaf: leaf[:, chosen], points)
    again = refit(mover, _setting(take_rows(some, chosen)), start, movable, random)

    values, reference = as_columns(draws, 1, float)[places], as_columns(again.draws, 2, float)
    # Rounding may move a constant, such as a unit diagonal, by a few steps of a float.
    moves = np.ptp(reference, axis=0).max(0) > 1e-6 * np.abs(reference).max((0, 1))
    judged = np.flatnonzero(moves & np.isfinite(reference).all((0, 1)))
    least_time = _time_of_repeats(values)
    parts = [
        _compare(values[..., columns], reference[..., columns], least_time)
        for columns in np.split(judged, range(_COLUMNS_AT_ONCE, len(judged), _COLUMNS_AT_ONCE))
    ]
    comparison = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=-1), *parts)
    least_time *= tested.size / places.size
    return FitEvidence(
        values,
        reference,
        judged,
        comparison,
        _test_draws(mover, settings, starts, again, tested.shape, least_time, random),
        1 - len(possible) / tested.size,
        again,
        again.modes.nearest(points.free),
        points.log_density[0],
        mover.has_gradient,
    )


def _time_of_repeats(values: Float[np.ndarray, "chain step D"]) -> float:
    """The draws for each independent one, if they were resampled and so repeat in any order."""
    counts = np.unique(
        values.reshape(-1, values.shape[2])[:, :_COLUMNS_AT_ONCE], axis=0, return_counts=True
    )[1]
    # One point repeated is a point estimate, whose error is no matter of chance.
    return float((counts**2).sum() / counts.sum()) if len(counts) > 1 else 1.0


def _compare(
    fit: Float[np.ndarray, "chain step C"],
    reference: Float[np.ndarray, "iteration chains C"],
    least_time: float,
) -> Comparison:
    """Ranks among both samples make the tests the same on any scale, and safe from heavy tails."""
    count, size = fit.shape[0] * fit.shape[1], fit.shape[2]
    pooled = np.concatenate([fit.reshape(count, size), reference.reshape(-1, size)])
    share = (stats.rankdata(pooled, axis=0) - 0.5) / len(pooled)
    scores = special.ndtri(share)
    tame = pooled.clip(*np.quantile(pooled, [0.0005, 0.9995], axis=0))
    z = (tame - tame[count:].mean(0)) / tame[count:].std(0).clip(1e-300)
    spread = z[:count].std(0)
    # Half of this square, in each sample's own sd, has the standard error of the log of that sd.
    squares = np.concatenate([(z[:count] - z[:count].mean(0)) / spread.clip(1e-9), z[count:]]) ** 2
    features = np.stack([scores, scores**2, share < _TAIL, share > 1 - _TAIL, z, squares / 2])
    of_fit = features[:, :count].mT.reshape(6, size, *fit.shape[:2])
    of_refit = features[:, count:].reshape(6, *reference.shape)

    r_hat = chains.split_r_hat(of_fit[:LOW_TAIL]).max(0) if np.ptp(fit) else np.ones(size)
    times = chains.series_time(of_fit)
    # A tail that the fit seldom visits cannot show how long a visit lasts.
    times = np.maximum(times, times[:LOW_TAIL].max(0)).clip(least_time)
    ess = count / times[PLACE]
    # Chains that disagree may not claim their own disagreement as their Monte Carlo error.
    sizes = np.where(r_hat > DISAGREEING, (count / times).clip(FEWEST_EFFECTIVE), count / times)
    variance = np.maximum(of_fit.var((2, 3)), of_refit.var((1, 2)))
    by_fit = variance / sizes
    by_refit = np.maximum(of_refit.mean(1).var(1, ddof=1), variance / len(reference)) / NUM_CHAINS
    # An autocorrelation time is itself estimated, from about a third as many stretches as draws.
    freedom = (by_fit + by_refit) ** 2 / (
        3 * by_fit**2 / sizes + by_refit**2 / (NUM_CHAINS - 1) + 1e-300
    )
    low, high = fit.min((0, 1)), fit.max((0, 1))
    return Comparison(
        gaps=of_fit.mean((2, 3)) - of_refit.mean((1, 2)),
        errors=np.sqrt(by_fit + by_refit).clip(1e-12),
        freedom=freedom.clip(1),
        spread=spread,
        r_hat=r_hat,
        ess=ess,
        refit_ess=effective_sizes(reference),
        beyond=np.maximum((reference < low).mean((0, 1)), (reference > high).mean((0, 1))),
    )


def _test_draws(
    mover: Mover,
    settings: list[Setting],
    starts: list[Points],
    again: Refit,
    layout: tuple[int, ...],
    least_time: float,
    random: np.random.Generator,
) -> DensityTest:
    """The drift of the draws, whose [chain, step] is `layout`, in steps tuned by the refit."""
    states = again.points.free.reshape(-1, again.points.free.shape[2]).astype(float)
    shape = again.shape._replace(centre=states.mean(0)[None], sd=states.std(0).clip(1e-300)[None])
    step, count = drift.step_for(shape, has_gradient=mover.has_gradient), int(np.prod(layout))
    typical, parts = again.points.log_density.reshape(1, -1), []
    for setting, start in zip(settings, starts, strict=True):
        proposal = mover.propose(start, setting, shape, step, drift.NUM_STEPS, random)
        parts.append(drift.measure_drift(start, proposal, shape, typical))
    found: drift.Drift = jax.tree.map(lambda *xs: np.concatenate(xs, axis=1)[:, :count], *parts)
    terms = (found.change - found.slope * found.control)[0]
    # The drift's noise hides the slow part of its autocorrelation, which the features show.
    times = chains.series_time(np.stack([terms, found.before[0]]).mT.reshape(2, -1, *layout))
    sizes = count / times.max(0).clip(least_time)
    mean, error = terms.mean(0), np.sqrt(terms.var(0) / sizes).clip(1e-12)
    squared = found.squared[0].mean(0)
    unit, shares = (
        drift.error_per_drift(squared, found.before[0].var(0)),
        drift.level_shares(squared > 0),
    )
    alone = 2 * special.stdtr((sizes / 3).clip(1), -np.abs(mean) / error)
    matters = (squared > 0) & (np.abs(unit * mean) > _FLOORS[PLACE])
    p_values = np.where(matters, alone / shares.clip(1e-300), 1).clip(max=1)
    errors = unit * mean, np.abs(unit) * error
    in_funnel = np.zeros(len(shares), bool)
    return DensityTest("tested", 1, mover.coordinates.names, *errors, p_values, shares, in_funnel)
