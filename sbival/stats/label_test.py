"""A test that labels came from their predicted probabilities, of classes or of models.

Under right probabilities, a sum over rows of w * (1[event] - chance of the event) has mean 0 and a
known variance, for any weight w that does not depend on the labels. Many such sums are put on one
scale, and the most surprising is compared with its null, which comes from redrawing the labels.
"""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

Table = Float[np.ndarray, "N C"]
Labels = Int[np.ndarray, "B N"]
Kind = Literal["log_score", "frequency", "slope", "weight", "rare", "confidence"]

RARE = (3e-2, 3e-3, 3e-4, 3e-5, 3e-7)
"""Labels with a probability below each limit are counted apart, or other rows would drown them."""
_LEAST_WEIGHED = 1e-4
"""Probabilities are clipped here before logs, so that no row rules a sum. `RARE` tests the rest."""
_WAVES = 10
"""How many cosines of the confidence's rank are summed. Ten resolve about as much as 15 bins."""
_SHARES = {"log_score": 0.3, "classes": 0.2, "accuracy": 0.15, "curve": 0.25, "rare": 0.1}
"""Each family's part of the level. The log score best finds overconfidence, the commonest fault."""
_PROBES_SHARE = 0.4  # The part of the level that goes to the data, where there are any.
_EXCEEDANCES = 40
"""Redrawing stops after so many redraws as surprising as the labels (Besag and Clifford 1991)."""
_FEWEST_REDRAWS = 2000  # More would resolve smaller p-values, and take longer.
_REDRAWS_IN_TAIL = 10  # A small level gets enough redraws for this many to lie beyond it.
_MOST_REDRAWN_LABELS = 4e8
"""Redrawing more labels could take over half a minute, so the p-value's upper bound is used."""
_LABELS_AT_ONCE = 2**17  # This limits the memory of a block of redraws.
_NUMBERS_IN_CACHE = 2**15  # The moments are summed in blocks that stay in the processor's cache.
_SUMMING_ERROR = 1e-7  # Sums that lie closer may differ only by rounding, and count as equal.


class Departure(NamedTuple):
    """One sum, beside its mean under right probabilities.

    Attributes:
        kind: What was summed. "log_score": the log probability of the label. "frequency": the rows
            of class `label`. "slope": the centred logit of class `label`, in its rows. "weight":
            column `column` of the probes, centred, in those rows. "rare": the labels with a
            probability below `RARE[column]`. "confidence": cosine number `column` of the
            confidence's rank, in the rows where the class that it is for came true.
        p_bound: An upper bound on the p-value, which allows for all the sums that were tried.
    """

    kind: Kind
    label: int
    column: int
    observed: float
    expected: float
    p_bound: float


class ProbabilityTest(NamedTuple):
    """The p-value, and each family's most surprising sum, with the most surprising first."""

    p_value: float
    departures: list[Departure]


class Probes(NamedTuple):
    """Functions of the data in the first n rows, and each one's part of their level."""

    values: Float[np.ndarray, "n W"]
    shares: Float[np.ndarray, " W"]


class _Null(NamedTuple):
    """Moments of J sums. Axis 0 of the jumps is the side: below the mean, then above it."""

    mean: Float[np.ndarray, " J"]
    variance: Float[np.ndarray, " J"]
    usual_jump: Float[np.ndarray, "2 J"]
    largest_jump: Float[np.ndarray, "2 J"]


class _Family(NamedTuple):
    """J sums that share a part of the level.

    `null` describes the sums of redrawn labels. If the probabilities were right before rounding,
    the sums of the real labels have means within `slack` of `expected`.
    """

    kind: Kind
    column: int
    share: float | Float[np.ndarray, " J"]
    sums: Callable[[Labels], Float[np.ndarray, "B J"]]
    null: _Null
    expected: Float[np.ndarray, " J"]
    slack: Float[np.ndarray, " J"]


class _Chances(NamedTuple):
    """Probabilities as stated, as labels are redrawn from them, and how far each may be off."""

    stated: np.ndarray
    redrawn: np.ndarray
    slack: np.ndarray | None

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "_Chances":
        """Apply a function to each table. Without slack, the first two are the same."""
        stated = function(self.stated)
        if self.slack is None:
            return _Chances(stated, stated, None)
        return _Chances(stated, function(self.redrawn), function(self.slack))


def probability_test(
    probs: Table,
    labels: Int[np.ndarray, " N"],
    random: np.random.Generator,
    *,
    level: float,
    probes: Probes | None = None,
    slack: Table | None = None,
) -> ProbabilityTest:
    """Test every class, the log score, the rare labels and the curve of the confidence at once.

    Args:
        probs: The probability of every class, in float64.
        labels: The true classes, in independent rows.
        random: The source of the redraws.
        level: The level at which the p-value will be read. It sets the number of redraws.
        probes: Summaries of the rows' data, made without the labels. Each is tested with each
            class, which finds probabilities that are calibrated but ignore the data.
        slack: How far each probability may be from the one that is meant, as after rounding.
    """
    # NumPy is several times faster along a long axis, so each class lies together in memory.
    redrawn = probs = np.asfortranarray(probs)
    if slack is not None:
        # Labels are redrawn from the largest probabilities that the slack allows. That is the
        # cautious choice, as it gives the count of a rare label its largest variance.
        slack = np.asfortranarray(slack)
        redrawn = (probs + slack) / (probs + slack).sum(1, keepdims=True)
    families = list(_families(_Chances(probs, redrawn, slack), probes))
    surprises, departures = zip(*(_most_surprising(f, labels) for f in families), strict=True)
    ordered = [departures[place] for place in np.argsort(-np.array(surprises), kind="stable")]

    bound = min(departure.p_bound for departure in departures)
    redraws = max(_FEWEST_REDRAWS, math.ceil(_REDRAWS_IN_TAIL / level))
    if bound < 1 / redraws or redraws * len(labels) > _MOST_REDRAWN_LABELS:
        return ProbabilityTest(bound, ordered)
    threshold, done, exceeding = max(surprises) - _SUMMING_ERROR, 0, []
    for block in _redraw(redrawn, redraws, random):
        null = [_surprise(f, f.sums(block) - f.null.mean, 0.0).max(1) for f in families]
        exceeding += list(done + 1 + np.flatnonzero(np.max(null, axis=0) >= threshold))
        done += len(block)
        if len(exceeding) >= _EXCEEDANCES:
            return ProbabilityTest(_EXCEEDANCES / int(exceeding[_EXCEEDANCES - 1]), ordered)
    return ProbabilityTest((1 + len(exceeding)) / (1 + redraws), ordered)


def _families(chances: _Chances, probes: Probes | None) -> Iterator[_Family]:
    if probes is None:
        yield from _of_calibration(chances)
        return
    for family in _of_calibration(chances):
        yield family._replace(share=family.share * (1 - _PROBES_SHARE))
    # Of two classes, one says all.
    count, classes = (
        len(probes.values),
        range(chances.stated.shape[1] == 2, chances.stated.shape[1]),
    )
    for label in classes:
        own = chances.map(operator.itemgetter(np.s_[:count, label : label + 1]))
        weights = _centred(probes.values, own)

        def sums(labels: Labels, label: int = label, weights: Table = weights) -> np.ndarray:
            return (labels[:, :count] == label) @ weights

        share = _PROBES_SHARE * len(probes.shares) * probes.shares / len(classes)
        yield _Family("weight", label, share, sums, *_weighted_events(weights, own))


def _of_calibration(chances: _Chances) -> Iterator[_Family]:
    probs = chances.stated
    clipped = probs.clip(_LEAST_WEIGHED, 1 - _LEAST_WEIGHED)
    logs = np.log(clipped)
    yield _log_score(logs, chances)

    share = _SHARES["classes"] / 2
    yield _each_class("frequency", 0, share, np.ones((len(probs), 1)), chances)
    yield _each_class("slope", 0, share, _centred(logs - np.log(1 - clipped), chances), chances)

    for column, limit in enumerate(RARE):
        if (rare := probs < limit).any():
            share = _SHARES["rare"] / len(RARE)
            yield _event("rare", column, share, rare, np.ones((len(probs), 1)), chances)

    # As in a reliability diagram, the confidence is for class 1 of two, or for the top class.
    focus = np.ones(len(probs), int) if probs.shape[1] == 2 else probs.argmax(1)
    is_focus = (focus == np.arange(probs.shape[1])[:, None]).T
    _, places, counts = np.unique(_pick(probs, focus), return_inverse=True, return_counts=True)
    ranks = ((counts.cumsum() - counts / 2) / len(probs))[places]
    waves = np.polynomial.chebyshev.chebvander(np.cos(np.pi * ranks), _WAVES - 1)
    # The constant wave compares accuracy with mean confidence. It has a separate part of the level,
    # since it still finds overconfidence when rounding has spoilt the log score.
    yield _event("confidence", 0, _SHARES["accuracy"], is_focus, waves[:, :1], chances)
    yield _event("confidence", 1, _SHARES["curve"], is_focus, waves[:, 1:], chances)


def _centred(weight: np.ndarray, chances: _Chances) -> Table:
    """Shift each class's weights so that their sum is uncorrelated with the class's frequency."""
    variance = chances.redrawn * (1 - chances.redrawn)
    centre = _sum(weight, variance) / variance.sum(0).clip(np.finfo(float).tiny)
    return weight - centre


def _sum(weights: np.ndarray, chances: np.ndarray) -> Float[np.ndarray, " J"]:
    """The sum of their products over the rows. Either may be a single column."""
    return np.einsum("nj,nj->j", *np.broadcast_arrays(weights, chances))


def _blocks(*tables: np.ndarray) -> Iterator[list[np.ndarray]]:
    step = max(64, _NUMBERS_IN_CACHE // tables[0].shape[1])
    return (
        [own[first : first + step] for own in tables] for first in range(0, len(tables[0]), step)
    )


def _log_score(logs: Table, chances: _Chances) -> _Family:
    parts = []
    for own, p in _blocks(logs, chances.redrawn):
        means = (own * p).sum(1, keepdims=True)
        jumps = own - means
        squares = p * jumps**2
        cubes = squares * jumps
        sums = means.sum(), squares.sum(), cubes.sum(), abs(cubes).sum(), -jumps.min(), jumps.max()
        parts.append(np.array(sums)[:, None])
    null = _null(parts)
    expected, slack = null.mean, np.zeros(1)
    if chances.slack is not None:
        expected, slack = (
            _sum(logs, x).sum(keepdims=True) for x in (chances.stated, -chances.slack)
        )

    def summed(labels: Labels) -> Float[np.ndarray, "B 1"]:
        return _pick(logs, labels).sum(1, keepdims=True)

    return _Family("log_score", 0, _SHARES["log_score"], summed, null, expected, slack)


def _each_class(
    kind: Kind, column: int, share: float, weight: np.ndarray, chances: _Chances
) -> _Family:
    """For each class, the sum of its weights over the rows where it came true."""
    table, classes = np.broadcast_to(weight, chances.stated.shape), chances.stated.shape[1]

    def sums(labels: Labels) -> Float[np.ndarray, "B C"]:
        cells = labels + classes * np.arange(len(labels))[:, None]
        totals = np.bincount(cells.ravel(), _pick(table, labels).ravel(), len(labels) * classes)
        return totals.reshape(-1, classes)

    return _Family(kind, column, share, sums, *_weighted_events(table, chances))


def _event(
    kind: Kind,
    column: int,
    share: float,
    members: Bool[np.ndarray, "N C"],
    weights: Float[np.ndarray, "N J"],
    chances: _Chances,
) -> _Family:
    """The sums of `weights` over the rows whose label is among that row's `members`."""
    of_event = chances.map(lambda table: np.einsum("nc,nc->n", table, members)[:, None])
    moments = _weighted_events(weights, of_event)
    return _Family(kind, column, share, lambda labels: _pick(members, labels) @ weights, *moments)


def _pick(table: np.ndarray, labels: Int[np.ndarray, "*B N"]) -> np.ndarray:
    """Each row's entry in the column of its label."""
    return table[np.arange(len(table)), labels]


def _weighted_events(
    weights: Float[np.ndarray, "N J"], chances: _Chances
) -> tuple[_Null, Float[np.ndarray, " J"], Float[np.ndarray, " J"]]:
    """The `null`, `expected` and `slack` of sums to which a row adds its weight by chance."""
    parts = []
    for own, chance in _blocks(weights, chances.redrawn):
        p = chance.clip(0, 1)
        # A row jumps from its mean by `up` if its event happens, and by minus `down` if not.
        down = own * p
        up = own - down
        squares = up * down
        cubes = _sum(squares, up - down), _sum(squares, abs(own) * (1 - 2 * p * (1 - p)))
        largest = np.maximum(-up.min(0), down.max(0)), np.maximum(up.max(0), -down.min(0))
        parts.append(np.array([down.sum(0), squares.sum(0), *cubes, *largest]))
    null = _null(parts)
    if chances.slack is None:
        return null, null.mean, np.zeros_like(null.mean)
    return null, _sum(weights, chances.stated), _sum(abs(weights), chances.slack)


def _null(parts: list[Float[np.ndarray, "6 J"]]) -> _Null:
    """Join the blocks' means, variances, signed and absolute third moments, and largest jumps."""
    mean, variance, signed, absolute = np.sum(parts, axis=0)[:4]
    variance = variance.clip(_SUMMING_ERROR**4)
    usual = np.array([absolute - signed, absolute + signed]).clip(0) / 2 / variance
    return _Null(mean, variance, usual, np.max(parts, axis=0)[4:].clip(0))


def _surprise(
    family: _Family, excess: np.ndarray, slack: np.ndarray | float, *, bound: bool = False
) -> np.ndarray:
    """Minus the log of Bennett's tail bound for each sum, divided by its part of the level.

    The exponent is z^2 / 2 for a sum of many small jumps, and that of a Poisson tail for a few
    large ones. `bound` uses the largest jump, which gives a true bound. Otherwise the usual jump is
    used, which is closer to the real tail but gives a p-value only by comparison with redraws.
    """
    null, distance = family.null, np.maximum(abs(excess) - slack - _SUMMING_ERROR, 0)
    below, above = null.largest_jump if bound else null.usual_jump
    # The floor avoids 0 / 0, and the cancellation near it. It lowers the result by 0.003% at most.
    ratio = np.maximum(np.where(excess > 0, above, below) * distance / null.variance, 1e-4)
    exponent = distance**2 / null.variance * ((1 + ratio) * np.log1p(ratio) - ratio) / ratio**2
    return exponent + np.log(family.share / len(null.mean) / 2)


def _most_surprising(family: _Family, labels: Int[np.ndarray, " N"]) -> tuple[float, Departure]:
    observed = family.sums(labels[None])[0]
    surprises = _surprise(family, observed - family.expected, family.slack)
    bounded = _surprise(family, observed - family.expected, family.slack, bound=True).max()
    # Of two classes that depart alike, the one that came true too often is named.
    worst = int((surprises + _SUMMING_ERROR * (observed > family.expected)).argmax())
    label, column = worst, family.column
    if family.kind == "confidence":
        label, column = 0, family.column + worst
    elif family.kind == "weight":
        label, column = family.column, worst
    numbers = float(observed[worst]), float(family.expected[worst]), math.exp(-max(bounded, 0))
    return float(surprises.max()), Departure(family.kind, label, column, *numbers)


def _redraw(probs: Table, count: int, random: np.random.Generator) -> Iterator[Labels]:
    """Yield `count` new labels for every row, a block at a time."""
    (size, classes), rows = probs.shape, np.arange(len(probs))
    # Row i's cumulative probabilities are laid out from i to i + 1, so one search serves all rows.
    edges = (probs[:, :-1].cumsum(1).clip(0, 1) + rows[:, None]).ravel()
    step = min(max(1, _LABELS_AT_ONCE // size), 2 * _EXCEEDANCES)
    for start in range(0, count, step):
        points = random.random((min(step, count - start), size)) + rows
        labels = np.searchsorted(edges, points, side="right") - (classes - 1) * rows
        yield labels.clip(0, classes - 1)
