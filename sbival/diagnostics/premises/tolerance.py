"""The premise of a pass under a tolerance: the errors have been shown to lie inside it."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from jaxtyping import Float
from scipy import special

from sbival.core.records import Tolerance
from sbival.diagnostics.candidates.quantities import place_of
from sbival.diagnostics.directions.scales import Scales
from sbival.diagnostics.premises.contract import Breach, Facts, Variant
from sbival.diagnostics.ranks import coverage
from sbival.diagnostics.scores.table import ScoreTable
from sbival.stats.errors.model import Bounds

_NOISE_IN_REACH = 0.6
"""An estimate may lie this share of the way to its bound by chance, about two standard errors."""
_FOR_POWER = 1.35
"""A margin of this many times a bound's reach gives a proof about four times in five."""
_VAGUEST = math.log(20)
"""The log of the ratio of the bounds on a width, beyond which it counts as unbounded."""
_LOCAL_REACH = 2.5
"""In standard errors. A local test has picked its largest sum, which already runs high."""


def unproved(
    names: Sequence[str], estimate: np.ndarray, bound: np.ndarray, limit: np.ndarray, total: int
) -> Iterator[Breach]:
    """A breach if any bound lies beyond its limit. The last axis of each array runs over `names`.

    Its `count` is the number of simulations that would settle the matter, or 0 if none would.
    """
    if not (is_open := ~(bound <= limit)).any():
        return
    with np.errstate(all="ignore"):
        reach = bound - estimate
        hoped = (estimate - _NOISE_IN_REACH * reach).clip(0)
        margin = np.where(hoped < limit, limit - hoped, estimate - limit)
        factors = np.nan_to_num((_FOR_POWER * reach / margin) ** 2, nan=np.inf, posinf=np.inf)
    factors = np.atleast_2d(np.where(is_open, factors.clip(_FOR_POWER), 0))
    is_outside = np.atleast_2d(is_open & (hoped >= limit))
    # One error that is shown to lie outside settles it, but a proof must bound them all.
    factor = factors[is_outside].min() if is_outside.any() else factors.max()
    doubts = np.where(is_outside, factors, 0) if is_outside.any() else factors
    doubted = np.argsort(-doubts.max(0), kind="stable")[: np.count_nonzero(doubts.any(0))]
    needed = float(f"{total * factor:.2g}")
    yield Breach(
        "unproved_tolerance",
        "unbounded" if math.isinf(needed) else "looks_outside" if is_outside.any() else None,
        quantities=tuple(names[q] for q in doubted),
        count=0 if math.isinf(needed) else int(needed),
        blocks_pass=True,
    )


@np.errstate(all="ignore")
def sizes_are_proved(
    names: Sequence[str], bounds: Bounds, accepted: Tolerance, total: int
) -> Iterator[Breach]:
    """No run could prove an error of 0, so a part of the tolerance that is 0 needs no proof."""
    bias, spread, varying = (part[:, : len(names)] for part in bounds)
    width = np.log(spread)
    # Under heavy tails, bounds this far apart say nothing, and nor does the estimate between them.
    is_vague = (width[2] - width[1] > _VAGUEST) & (width[1] * width[2] < 0)
    width[:, is_vague] = [[0], [-np.inf], [np.inf]]
    rows = [
        (np.hypot(bias[0], varying[0]), np.hypot(np.abs(bias[1:]).max(0), varying[2])),
        (-width[0], -width[1]),
        (width[0], width[2]),
    ]
    limits = np.array([accepted.bias, -np.log1p(-accepted.spread), np.log1p(accepted.spread)])
    estimate, bound = np.array(rows)[limits > 0].swapaxes(0, 1)
    yield from unproved(names, estimate, bound, limits[limits > 0, None], total)


def errors_are_bounded(facts: Facts) -> Iterator[Breach]:
    """The bias and the width have bounds inside the tolerance, and no other error is as large."""
    accepted, table = facts.outcome.criteria.accepted, facts.table
    if accepted is None or (model := table.errors) is None:
        return
    bounds, names = model.bounds(facts.level), [c.name for c in table.columns[: model.num_judged]]
    if scores := facts.outcome.details(ScoreTable):
        sizes = dict(zip(names, measured(bounds), strict=False))
        explained, gaps = _explained(scores, sizes, table.parameter_names), scores.ecdf_gaps
        yield from shapes_are_bounded(
            gaps, len(table.ranks), explained, scores.features.names, accepted, facts.level
        )
    yield from sizes_are_proved(names, bounds, accepted, len(table.ranks))
    if scores:
        yield from _local_errors_are_bounded(scores, explained, accepted, facts.level)


@np.errstate(all="ignore")
def measured(bounds: Bounds) -> Float[np.ndarray, " Q"]:
    """The most by which each quantity's errors can move a score of variance 1, less their noise."""
    bias, width = bounds.bias, np.log(bounds.spread)
    clear = [(np.abs(x[0]) - _NOISE_IN_REACH * (x[2] - x[1]) / 4).clip(0) for x in (bias, width)]
    return np.nan_to_num(np.sqrt(clear[0] ** 2 + 2 * clear[1] ** 2 + bounds.varying[0] ** 2))


def _explained(
    scores: ScoreTable, by_name: dict[str, float], parameters: list[str]
) -> Float[np.ndarray, " F"]:
    """The same for each feature, from the quantities that it is made of."""
    features = scores.features
    sizes = np.array([*(by_name.get(column.name, 0.0) for column in features.columns), 0])
    of_all = math.hypot(*(by_name[name] for name in parameters))
    is_of_all = (features.about[:, 0] < 0) | (features.kinds == "radial")
    explained = np.where(is_of_all, of_all, np.hypot(*sizes[features.about].T))
    is_density = np.array([column.kind == "density" for column in features.columns])
    return np.where(is_density[features.owner], np.inf, explained)


def shapes_are_bounded(
    gaps: Float[np.ndarray, " F"],
    total: int,
    explained: np.ndarray | float,
    names_of: Callable[[int], tuple[str, ...]],
    accepted: Tolerance,
    level: float,
) -> Iterator[Breach]:
    """A wrong shape counts as the bias that would open such a gap in the ECDF of its ranks."""
    # Dvoretzky, Kiefer and Wolfowitz's inequality bounds the gaps that chance can open.
    is_real = gaps > math.sqrt(math.log(2 * len(gaps) / level) / (2 * total))
    sizes = is_real * (2 * special.ndtri((1 + gaps.clip(max=0.999)) / 2) - explained).clip(0)
    if sizes.max() > max(accepted.bias, accepted.spread):
        names = names_of(int(sizes.argmax()))
        variant: Variant = "shape_of" if names else "shape_of_all"
        yield Breach(
            "unproved_tolerance", variant, quantities=names, value=sizes.max(), blocks_pass=True
        )


def _local_errors_are_bounded(
    scores: ScoreTable, explained: Float[np.ndarray, " F"], accepted: Tolerance, level: float
) -> Iterator[Breach]:
    """The local tests try more coordinates than the model of the error does."""
    if (shown := scores.local_effects) is None:
        return
    features, total = scores.features, len(scores.ranks)
    tested = features.local[shown.places]
    is_given = features.kinds[tested] == "given"
    limit = np.where(shown.powers == 1, accepted.bias, math.sqrt(2) * accepted.spread)
    limit = np.where(is_given, limit, max(accepted.bias, accepted.spread) + explained[tested])
    is_real = (shown.p_values * len(tested) <= level) & np.isfinite(explained[tested])
    names = [" and ".join(features.names(feature)) or "the joint posterior" for feature in tested]
    bound = is_real * (shown.sizes + _LOCAL_REACH / math.sqrt(total))
    for breach in unproved(names, shown.sizes, bound, limit, total):
        quantities = tuple(dict.fromkeys(breach.quantities))
        yield Breach(breach.kind, "local_error", quantities=quantities, blocks_pass=True)


@np.errstate(all="ignore")
def scales_are_bounded(facts: Facts) -> Iterator[Breach]:
    """A field's width must be within the tolerance at every scale, as well as in every element."""
    accepted, scales = facts.outcome.criteria.accepted, facts.outcome.details(Scales)
    if accepted and accepted.spread and scales:
        names, sizes = [column.name for column in scales.columns], scales.sizes
        spread = np.vstack([sizes.spread, sizes.bounds(facts.level / (2 * len(names)))[1]])
        bounds = Bounds(0 * spread, spread, 0 * spread)
        yield from sizes_are_proved(names, bounds, Tolerance(0, accepted.spread), sizes.total)


def coverage_is_bounded(facts: Facts) -> Iterator[Breach]:
    """A proof needs every level to hold, so no bound has to allow for the others."""
    accepted, table = facts.outcome.criteria.accepted_overconfidence, facts.table
    if accepted and (place := place_of("hpd", table.columns)) is not None:
        estimate, bound = coverage.shortfalls(table.counts[place], facts.level)[..., None]
        yield from unproved(["the coverage"], estimate, bound, np.array(accepted), len(table.ranks))
