"""A test that points were drawn from a density, which need be known only up to a constant.

Metropolis steps leave such points distributed as they were, so every feature of them is as likely
to rise as to fall. The steps are differences between other points, and need no gradient.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sbival.stats.scaling import Scaling

Points = Float[np.ndarray, "n D"]
LogDensity = Callable[[Points], Float[np.ndarray, " n"]]
MOST_POINTS = 2000
"""More would show differences that are too slight to move the ranks of a run."""
_FEWEST_POINTS, _STEPS = 30, 24
_MOST_OUTSIDE = 0.01  # Rounding may put so many of the points just outside the support.
_FEWEST_VALUES = 32  # A column with no more values than this is discrete.
_MOST_PROBED = 1024  # Each column costs a few evaluations, so any further ones stay in place.
_FAR = 1e4  # In sd of the points. A flat density that has no edge within this does not read them.


class Misfit(NamedTuple):
    """The p-value, and the columns that drift most, the worst first."""

    p_value: float
    columns: Int[np.ndarray, " worst"]


def _is_read(points: Points, log_density: LogDensity) -> Bool[np.ndarray, " D"]:
    """The columns that the density depends on. Any other may follow from them, and stays put."""
    size, reach = min(points.shape[1], _MOST_PROBED), _FAR * points.std(0)
    others = np.array([points.min(0), points.max(0), points[0] - reach, points[0] + reach])
    probes = np.tile(points[0], (len(others), size, 1))
    probes[:, range(size), range(size)] = others[:, :size]
    values = log_density(np.vstack([points[:1], *probes]))
    is_read = (values[1:].reshape(-1, size) != values[0]).any(0)
    return np.pad(is_read, (0, points.shape[1] - size))


def _natural_support(points: Points) -> Callable[[Points], Any]:
    """The signs, unit ranges and orders that all points keep. A formula often omits them."""
    low, high = points.min(0), points.max(0)
    low = np.select([low >= 0, low >= -1], [0, -1], -np.inf)
    high = np.select([high <= 0, high <= 1], [0, 1], np.inf)
    rises = (np.diff(points) >= 0).all(0)
    return lambda new: ((new >= low) & (new <= high)).all(1) & (np.diff(new) >= 0)[:, rises].all(1)


@np.errstate(all="ignore")
def misfit(
    points: Points, log_density: LogDensity, random: np.random.Generator, *, knows_support: bool
) -> Misfit:
    """Test independent points. Unless the density `knows_support`, they keep to a natural one."""
    is_whole = (points == np.rint(points)).all(0)
    distinct = 1 + (np.diff(np.sort(points, axis=0), axis=0) > 0).sum(0)
    is_smooth = ~is_whole & (distinct > min(_FEWEST_VALUES, len(points) / 2))
    # Copies of one point would drift together. Discrete points repeat by right.
    points = random.permutation(np.unique(points, axis=0) if is_smooth.any() else points)
    if len(points) < _FEWEST_POINTS:
        return Misfit(1.0, np.zeros(0, int))
    values = log_density(points)
    if np.mean(~(is_inside := np.isfinite(values))) > _MOST_OUTSIDE:
        return Misfit(0.0, np.zeros(0, int))
    points, values = points[is_inside], values[is_inside]
    is_read, count = _is_read(points, log_density), min(len(points) // 5, 200)
    is_allowed = (lambda new: True) if knows_support else _natural_support(points)
    guides, start, first = points[:count], points[count:], values[count:]
    now, last = start, first
    for _ in range(_STEPS):
        ends = guides[random.integers(count, size=(2, len(now)))]
        length = 10 ** random.uniform(-0.7, 0.5, (len(now), 1)) / math.sqrt(max(1, is_read.sum()))
        jumps = random.random((len(now), 1)) < 0.5
        new = now + is_read * (is_smooth * length + is_whole * jumps) * (ends[0] - ends[1])
        new = np.where(np.reshape(is_allowed(new), (-1, 1)), new, now)
        proposed = log_density(new)
        accepted = np.isfinite(proposed) & (np.log(random.random(len(now))) < proposed - last)
        now, last = np.where(accepted[:, None], new, now), np.where(accepted, proposed, last)

    scaling = Scaling.of(np.column_stack([guides, values[:count]]))
    before, after = (
        scaling.squash(np.column_stack(state)).clip(-3, 3)
        for state in ((start, first), (now, last))
    )
    wider = after**2 - before**2
    changes = np.hstack([after - before, wider, wider[:, :-1].sum(1, keepdims=True)])
    # Each change has a symmetric distribution, so Hoeffding's bound holds at any number of points.
    exponents = changes.sum(0) ** 2 / (2 * (changes**2).sum(0).clip(1e-300))
    by_column = exponents[:-1].reshape(2, -1)[:, :-1].max(0)
    worst = np.argsort(-by_column, kind="stable")[: (by_column > exponents.max() / 2).sum()]
    return Misfit(min(1.0, 2 * len(exponents) * math.exp(-exponents.max())), worst)
