"""How often conformal prediction sets hold the true class: overall, by class and by set size."""

from collections.abc import Collection
from typing import Any, NotRequired, TypedDict, Unpack

import numpy as np
from jaxtyping import Float
from scipy import stats

from sbival.core import inputs
from sbival.core.formatting import listed
from sbival.predictive import arrays
from sbival.predictive.alignment import by_label
from sbival.predictive.classes import Layout, arranged, label_array
from sbival.predictive.scores import Labels


class SetCoverage(TypedDict):
    """The share of labels inside their sets, in all rows and in groups of them."""

    coverage: float
    mean_size: float
    classes: np.ndarray
    class_counts: Float[np.ndarray, " C"]
    coverage_by_class: Float[np.ndarray, " C"]
    size_counts: Float[np.ndarray, " C+1"]
    coverage_by_size: Float[np.ndarray, " C+1"]
    p_value: NotRequired[float]


def _as_flags(sets: Any, labels: np.ndarray, layout: Layout) -> tuple[np.ndarray, Layout]:
    """Turn a list of each row's classes into a table of flags, and name its columns."""
    named = {label for own in sets for label in own}
    if (classes := layout.get("classes")) is None:
        classes = sorted((named | set(labels.ravel().tolist())) - {layout.get("ignore_index")})
    if unknown := named - set(classes):
        raise ValueError(
            f"The sets hold {listed(sorted(map(repr, unknown)))}, which classes lacks."
        )
    flags = np.array([[label in own for label in classes] for own in map(set, sets)], bool)
    return flags, layout | {"classes": classes}


def _lists_labels(sets: Any) -> bool:
    """Whether they are Python sets, or lists that cannot be the rows of a table of flags."""
    if not isinstance(sets, list | tuple) or not all(isinstance(x, Collection) for x in sets):
        return False
    if any(isinstance(own, set | frozenset) for own in sets) or len(set(map(len, sets))) > 1:
        return True
    return np.ndim(sets) == 2 and not set(np.ravel(sets).tolist()) <= {0, 1}


@by_label
def set_coverage(
    sets: Any, labels: Labels, *, level: float | None = None, **layout: Unpack[Layout]
) -> SetCoverage:
    """Measure how often prediction sets hold the true class, and how large they are.

    Conformal sets promise their coverage over all rows. It may be far lower for one class, or for
    the small sets on which people act.

    Args:
        sets: Flags [N, C] that are true for the classes in each set, MAPIE's [N, C, 1], or a list
            with a Python set of labels for each row.
        labels: The true classes, [N].
        level: The promised coverage, such as 0.9. It adds the test of `coverage_test`, which takes
            independent rows of equal weight.
        **layout: `classes`, `ignore_index`, `class_axis` and `sample_weight`, as in `brier_score`.

    Returns:
        A dict. `coverage` and `mean_size` are of all rows. `coverage_by_class` and `class_counts`
        are in the order of `classes`, [C]. `coverage_by_size` and `size_counts` are for the sizes 0
        to C. A group without rows has NaN. With `level`, `p_value` is the chance of so few hits.

    Raises:
        TypeError: If `sets` does not hold flags or labels, or an option is unknown.
        ValueError: If the shapes do not match, `sets` is for several levels or holds other numbers
            than 0 and 1, a label is no class, or `level` comes with weights or further axes.

    Example:
        >>> result = sbival.predictive.set_coverage([{"a"}, {"a", "b"}, {"a"}], ["a", "b", "b"])
        >>> print(result["coverage_by_class"], result["coverage_by_size"])
        [1.  0.5] [nan 0.5 1. ]
    """
    labels = label_array(labels)
    if _lists_labels(sets):
        sets, layout = _as_flags(sets, labels, layout)
    flags = arrays.real_array("sets", sets)
    if flags.ndim == labels.ndim + 2:
        if flags.shape[-1] > 1:
            raise ValueError(
                f"sets has shape {flags.shape}, with a last axis for several levels. Pass one of "
                "them, as in sets[..., 0]."
            )
        flags = flags[..., 0]
    rows = arranged(flags, labels, logits=True, **layout)
    flags, true = rows.scores, rows.labels.astype(int)
    if flags.ndim != 2:
        raise ValueError(
            f"sets has shape {flags.shape}, but needs a column for each class, [N, C]."
        )
    arrays.require("sets", flags, (flags == 0) | (flags == 1), "be flags, 0 or 1")
    hits, sizes, count = flags[np.arange(len(true)), true], (flags != 0).sum(1), flags.shape[1]
    weights = np.ones(len(true)) if rows.weights is None else rows.weights

    @np.errstate(invalid="ignore")
    def by_group(groups: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        counts = np.bincount(groups, weights, size)
        return counts, np.bincount(groups, weights * hits, size) / counts

    (class_counts, by_class), (size_counts, by_size) = (
        by_group(true, count),
        by_group(sizes, count + 1),
    )
    result = SetCoverage(
        coverage=float(np.average(hits, weights=weights)),
        mean_size=float(np.average(sizes, weights=weights)),
        classes=np.array(rows.classes or range(count)),
        class_counts=class_counts,
        coverage_by_class=by_class,
        size_counts=size_counts,
        coverage_by_size=by_size,
    )
    if level is not None:
        if rows.weights is not None or rows.items is not None:
            raise ValueError(
                "level adds a test of independent rows of equal weight, which these are not. Leave "
                "it out, and get an error bar from group_bootstrap."
            )
        promised = inputs.fraction("level", level)
        result["p_value"] = float(stats.binom.cdf(hits.sum(), len(hits), promised))
    return result
