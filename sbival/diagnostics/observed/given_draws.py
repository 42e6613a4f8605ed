"""Whether the draws for observed data are like those that the run's sampler gives for such data.

The other tests judge the simulations' fits, so they speak for the user's draws only if that holds.
The centres, log widths and correlations of a fit are predicted from its data, and the given draws
may miss their prediction by somewhat more than similar simulations miss theirs. All are measured
on equally many draws, so they have the same Monte Carlo error, whatever the posterior's shape.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from sbival.core.columns import as_columns, block_size, column_names, named_leaves
from sbival.core.records import Mismatch, Unseen
from sbival.core.types import PyTree, Run
from sbival.diagnostics.observed import neighbours
from sbival.diagnostics.observed.local import FEWEST_FITS
from sbival.diagnostics.observed.regression import Prediction, Ridge, best_prediction
from sbival.diagnostics.observed.space import Space
from sbival.stats import chains
from sbival.stats.scaling import Scaling

MOST_PARAMETERS = 256  # This and the next three limit the time and the memory.
MOST_CORRELATED = 12
_MOST_FITS = 2000
_MOST_EXPANDED = 128
_MOST_DRAWS = 256  # More would show only differences under `_LEAST_GAP`.
_FEWEST_DRAWS = 10  # A slow chain is excused no more Monte Carlo error than that of so many draws.
_REPEATS = 5  # A few points that each occur this often are stuck chains, and no short sample.
_DISTINCT_SHARE = 0.9  # A parameter is continuous if this share of its truths are distinct.
_NEAR_SHARE, _FEWEST_NEAR = 0.25, 200  # Fewer neighbours would not show their errors' tails.
_TAIL_SHARE = 0.1  # An exponential tail is fitted to this share of the errors, on each side.
_CHANCE = 1e-4  # By that tail, right draws exceed any of the limits this seldom.
_MARGIN = 2.0
"""A limit is also this many times the second largest error, since tails may be heavier. The largest
is left out, so that one failed fit does not blind the test."""
_LEAST_GAP = 0.25
"""A smaller difference, in sd, log sd or Fisher's z, is let pass even if it is beyond chance."""
_HIGHEST_CORRELATION = 0.99  # Fisher's z would make much of differences beyond this.
_QUARTILE_RANGE = 1.349  # That of a Gaussian, in sd.


class Compared(NamedTuple):
    """One data set's result. `unseen` is None unless its draws were set against a prediction."""

    mismatch: Mismatch | None = None
    unseen: Unseen | None = None


class _Parameters(NamedTuple):
    """The columns that are compared. `steps` is a discrete one's spacing, and 0 for the others."""

    columns: Int[np.ndarray, " D"]
    names: list[str]
    steps: Float[np.ndarray, " D"]
    scales: Float[np.ndarray, " D"]

    @property
    def pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(min(len(self.names), MOST_CORRELATED), 1)


class _Allowed(NamedTuple):
    """The predicted statistics, and how many `units` the draws' may lie below or above them."""

    expected: Float[np.ndarray, " T"]
    units: Float[np.ndarray, " T"]
    below: Float[np.ndarray, " T"]
    above: Float[np.ndarray, " T"]

    def gaps(self, found: Float[np.ndarray, " T"]) -> Float[np.ndarray, " T"]:
        return (found - self.expected) / self.units

    def excess(self, found: Float[np.ndarray, " T"]) -> Float[np.ndarray, " T"]:
        """Each gap over its limit."""
        return np.maximum(self.gaps(found) / self.above, -self.gaps(found) / self.below)


def compare_with_fits(
    draws: PyTree,
    run: Run,
    fitted: Int[np.ndarray, " fitted"],
    space: Space,
    simulations: Int[np.ndarray, " simulated"],
    is_inside: Bool[np.ndarray, " M"],
    random: np.random.Generator,
) -> list[Compared]:
    """Compare draws [M, S, ...] with the `fitted` ones of the `simulations`, the space's rows.

    Nothing can be predicted for a data set unless it `is_inside` the simulations.
    """
    parameters = _parameters(run, simulations)
    given = as_columns(draws, 2)[..., parameters.columns].astype(float)
    results = [Compared(_repeated(own, parameters)) for own in given]
    wanted = [k for k in np.flatnonzero(is_inside).tolist() if not results[k].mismatch]
    if not wanted or not parameters.names or min(given.shape[1], run.num_draws) < 2:
        return results
    size = min(run.num_draws, _MOST_DRAWS, *(_effective_size(given[k]) for k in wanted))
    fitted, targets = _of_fits(run, fitted[:_MOST_FITS], parameters, size, random)
    if (count := len(fitted)) < FEWEST_FITS:
        return results

    rows = np.r_[simulations.searchsorted(fitted), space.num_simulated : len(space.values)]
    position = _position(space, rows, targets, len(parameters.names))
    designs = _designs(space, rows)
    overall = [Ridge(design, targets, np.arange(count)) for design in designs]
    for data_set in wanted:
        squares = ((position[:count] - position[count + data_set]) ** 2).sum(1)
        near = np.argsort(squares, kind="stable")[: max(_FEWEST_NEAR, int(_NEAR_SHARE * count))]
        local = [Ridge(design, targets, near) for design in designs]
        predicted = best_prediction(overall + local, targets, near, count + data_set)
        found = _of_given(given[data_set], parameters, size, random)
        results[data_set] = _compared(found, predicted, targets[near], parameters, size)
    return results


def _parameters(run: Run, simulations: Int[np.ndarray, " simulated"]) -> _Parameters:
    """The parameters that vary. Those of small arrays come first, as they are most often read."""
    leaves = named_leaves(run.truth)
    names = [
        name
        for key, leaf in leaves.items()
        for name in column_names(key, leaf.shape[1:], run.facts.coordinates.get(key, ()))
    ]
    sizes = [leaf[0].size for leaf in leaves.values()]
    truth = as_columns(run.truth, 1)[simulations[:_MOST_FITS]].astype(float)
    truth = truth[np.isfinite(truth).all(1)]
    order = np.argsort(np.repeat(sizes, sizes), kind="stable")
    columns = order[np.ptp(truth, axis=0)[order] > 0][:MOST_PARAMETERS]
    steps = np.zeros(len(columns))
    for place, values in enumerate(map(np.unique, truth.T[columns])):
        if len(values) < _DISTINCT_SHARE * len(truth) or (values == values.round()).all():
            steps[place] = np.diff(values).min()
    scales = Scaling.of(truth[:, columns]).scale
    return _Parameters(columns, [names[k] for k in columns], steps, scales)


def _num_points(draws: Float[np.ndarray, "... S D"], parameters: _Parameters) -> np.ndarray:
    """The most distinct values in a continuous parameter. Discrete ones may rightly have one."""
    if parameters.steps.all():
        return np.full(draws.shape[:-2], draws.shape[-2])
    ordered = np.sort(draws[..., parameters.steps == 0], axis=-2)
    return 1 + (np.diff(ordered, axis=-2) > 0).sum(-2).max(-1)


def _repeated(draws: Float[np.ndarray, "S D"], parameters: _Parameters) -> Mismatch | None:
    count = int(_num_points(draws, parameters))
    is_stuck = count == 1 or (count < _FEWEST_DRAWS and _REPEATS * count <= len(draws))
    return Mismatch("repeated", (), count) if is_stuck else None


def _effective_size(draws: Float[np.ndarray, "S D"]) -> int:
    """How many independent draws these are worth, since they may be Markov chains."""
    if len(draws) <= _FEWEST_DRAWS:
        return len(draws)
    steps = chains.as_chains(draws[None], 1)
    steps = chains.find_layout(steps).arrange(steps)
    time = chains.autocorrelation_time(steps) if chains.is_measurable(steps) else 1
    return max(_FEWEST_DRAWS, int(len(draws) / time))


def _statistics(
    draws: Float[np.ndarray, "fit S D"], parameters: _Parameters
) -> Float[np.ndarray, "fit T"]:
    """Each parameter's mean, median, log sd and log quartile range, and then the pairs' Fisher's z.

    The quartiles tell more if the tails are heavy, and the moments if there are several modes.
    """
    draws, count = (draws / parameters.scales).clip(-1e100, 1e100), draws.shape[1]
    # Equal draws of a discrete parameter count as if one of them lay a step away.
    floor = (parameters.steps / parameters.scales) ** 2 / count + 1e-18
    mean, sd = draws.mean(1), np.sqrt(draws.var(1) + floor)
    quartiles = [count // 4, count // 2, count - 1 - count // 4]
    low, median, high = np.sort(draws, axis=1)[:, quartiles].swapaxes(0, 1)
    # Quartiles jump where draws are tied, so the moments stand in for them.
    has_ties = (parameters.steps > 0) | (low == high)
    robust = np.where(has_ties, [mean, sd], [median, (high - low) / _QUARTILE_RANGE])
    white = ((draws - mean[:, None]) / sd[:, None])[..., :MOST_CORRELATED]
    correlations = (white.swapaxes(1, 2) @ white / count)[:, *parameters.pairs]
    z = np.arctanh(correlations.clip(-_HIGHEST_CORRELATION, _HIGHEST_CORRELATION))
    return np.hstack([mean, robust[0], np.log(sd), np.log(robust[1]), z])


def _of_fits(
    run: Run,
    fitted: Int[np.ndarray, " fitted"],
    parameters: _Parameters,
    size: int,
    random: np.random.Generator,
) -> tuple[Int[np.ndarray, " moving"], Float[np.ndarray, "moving T"]]:
    """The fits that are not stuck at one point, and their statistics in `size` of their draws."""
    picks, statistics, moves = random.permutation(run.num_draws)[:size], [], []
    for rows in np.array_split(fitted, math.ceil(len(fitted) / block_size(run.draws))):
        picked = jax.tree.map(lambda leaf, rows=rows: leaf[rows[:, None], picks], run.draws)
        draws = as_columns(picked, 2)[..., parameters.columns].astype(float)
        statistics.append(_statistics(draws, parameters))
        moves.append(_num_points(draws, parameters) > 1)
    return fitted[np.concatenate(moves)], np.concatenate(statistics)[np.concatenate(moves)]


def _of_given(
    draws: Float[np.ndarray, "S D"], parameters: _Parameters, size: int, random: np.random.Generator
) -> Float[np.ndarray, " T"]:
    """The median of the statistics over random parts of `size` draws."""
    # The parts are odd in number, or one far draw could enter the average of the middle two.
    num_parts = (len(draws) // size - 1) // 2 * 2 + 1
    parts = random.permutation(len(draws))[: num_parts * size].reshape(num_parts, size)
    return np.median(_statistics(draws[parts], parameters), axis=0)


def _position(
    space: Space, rows: Int[np.ndarray, " n"], targets: Float[np.ndarray, "N T"], count: int
) -> Float[np.ndarray, "n A"]:
    """Data sets are similar if their values are, and the means and sds that they predict."""
    scaled, some = space.scaled[rows].clip(-8, 8), np.arange(count)[: neighbours.MOST_PREDICTED]
    predicted = neighbours.predict(scaled, targets[:, np.r_[some, 2 * count + some]])
    located = scaled[:, space.groups == space.locating]
    return neighbours.position_of(located, predicted, len(targets))


def _designs(space: Space, rows: Int[np.ndarray, " n"]) -> list[Float[np.ndarray, "n _P"]]:
    """The data as they are, and all summaries with their logs, which follow a changing scale."""
    values, scaling = space.values[rows], Scaling.of(space.values[rows])
    linear = ((values - scaling.centre) / scaling.scale).clip(-1e6, 1e6)
    some = np.argsort(space.groups == "value", kind="stable")[:_MOST_EXPANDED]
    sizes = np.abs(values[:, some])
    least = np.quantile(np.where(sizes > 0, sizes, sizes.max(0) + 1e-300), 0.01, axis=0)
    bent = [np.log(sizes + least), np.abs(space.scaled[rows][:, some])]
    return [linear[:, space.groups == space.locating], np.hstack([linear, *bent])]


def _limit(errors: Float[np.ndarray, "near T"]) -> Float[np.ndarray, " T"]:
    """A bound that a further error like those of a column will very seldom exceed."""
    top = -np.sort(-errors, axis=0)[: math.ceil(_TAIL_SHARE * len(errors)) + 1]
    top[0] = top[1]
    reach = math.log(_TAIL_SHARE * 2 * errors.shape[1] / _CHANCE)
    return np.maximum(top[-1] + reach * (top[:-1] - top[-1]).mean(0), _MARGIN * top[1])


def _compared(
    found: Float[np.ndarray, " T"],
    predicted: Prediction,
    nearby: Float[np.ndarray, "near T"],
    parameters: _Parameters,
    size: int,
) -> Compared:
    """Set the draws' statistics against their prediction, by the errors of the `nearby` fits'."""
    count, expected = len(parameters.names), predicted.values[-1]
    centres, widths = slice(2 * count), slice(2 * count, 4 * count)
    errors, units = nearby - predicted.values[:-1], predicted.errors.copy()
    sds = np.exp(predicted.values.clip(nearby.min(0), nearby.max(0))[:, widths])
    # A centre has the regression's error, and a Monte Carlo error that grows with the width. One
    # far draw moves a mean, so a fit's own width counts if it is the larger.
    noise = np.maximum(sds, np.exp(np.vstack([nearby, found])[:, widths])) / math.sqrt(size)
    units[:, centres] *= np.hypot(np.median(np.abs(errors[:, centres]), 0), noise)
    gap_units = np.r_[sds[-1], np.ones(len(found) - 2 * count)]
    limits = np.stack([_limit(sign * errors / units[:-1]) for sign in (-1, 1)])
    limits = (limits * units[-1] / gap_units).clip(_LEAST_GAP)
    # An error is seen if either the moments or the quartiles show it.
    shifts, log_ratios = limits[:, : 4 * count].reshape(2, 2, 2, count).min(2).max(2).T
    unseen = Unseen(float(shifts.max()), *np.exp(log_ratios.clip(max=100)).tolist())
    return Compared(_mismatch(found, _Allowed(expected, gap_units, *limits), parameters), unseen)


def _mismatch(
    found: Float[np.ndarray, " T"], allowed: _Allowed, parameters: _Parameters
) -> Mismatch | None:
    """Name the statistic that is furthest beyond its limit, if any is."""
    names, count, excess = parameters.names, len(parameters.names), allowed.excess(found)
    if excess.max() <= 1:
        return None
    own = excess[: 4 * count].reshape(4, count)
    if own.max() <= 1:
        worst = int(excess.argmax())
        pair = tuple(names[side[worst - 4 * count]] for side in parameters.pairs)
        return Mismatch("correlation", pair, *np.tanh([found, allowed.expected])[:, worst].tolist())
    # The moments give the more familiar sizes, so they speak if they can.
    telling = own * (np.arange(4) % 2 == 0)[:, None] if own[::2].max() > 1 else own
    row, first = divmod(worst := int(telling.argmax()), count)
    for second in np.flatnonzero(own.max(0) > 1).tolist():
        if allowed.excess(_swapped(found, parameters, first, second))[: 4 * count].max() <= 1:
            return Mismatch("swapped", tuple(names[k] for k in sorted([first, second])))
    gap = float(allowed.gaps(found)[worst])
    if row < 2:
        return Mismatch("shifted", (names[first],), gap)
    return Mismatch("too_wide" if gap > 0 else "too_narrow", (names[first],), math.exp(abs(gap)))


def _swapped(
    statistics: Float[np.ndarray, " T"], parameters: _Parameters, first: int, second: int
) -> Float[np.ndarray, " T"]:
    """The centres and widths if the draws of these two parameters changed places."""
    swapped, to, source = statistics.copy(), [first, second], [second, first]
    own = swapped[: 4 * len(parameters.names)].reshape(4, -1)
    ratios = parameters.scales[source] / parameters.scales[to]
    own[:, to] = np.vstack([own[:2, source] * ratios, own[2:, source] + np.log(ratios)])
    return swapped
