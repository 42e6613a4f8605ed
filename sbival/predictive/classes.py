"""Class scores and labels as pipelines give them, brought to rows [N] or [N, C] and numbers [N]."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict, Unpack

import jax.numpy as jnp
import numpy as np

from sbival.core import inputs
from sbival.core.formatting import listed
from sbival.predictive import arrays
from sbival.stats import row_terms
from sbival.stats.row_sums import map_rows, namespace

_SUM_ERROR = (
    0.02  # Probabilities that sum to 1 within this, along an axis, have their classes there.
)


class Layout(TypedDict, total=False):
    """The options that every function of classes takes. `brier_score` describes them."""

    classes: Sequence[Any] | None
    ignore_index: Any
    class_axis: int | None
    sample_weight: Any


class ClassRows(NamedTuple):
    """A row for each label that counts.

    Attributes:
        scores: [N] for class 1 of two, or [N, C].
        labels: The classes' numbers, [N].
        weights: As `arrays.row_weights` gives them, or None if all are equal.
        classes: The label of each class, if they are not its number.
        items: For an image or a sequence, which one each row is from.
    """

    scores: Any
    labels: Any
    weights: Any = None
    classes: tuple[Any, ...] | None = None
    items: np.ndarray | None = None


def label_array(labels: Any) -> Any:
    """The labels as an array of numbers, or of Python objects if they are text."""
    if not inputs.is_traced(labels) and not hasattr(labels, "detach"):
        array = np.asarray(labels)
        if array.dtype.kind in "OUST":
            return array
    return arrays.real_array("labels", labels)


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


def _sum_to_one(values: Any, axis: int) -> bool:
    return bool(np.nanmedian(np.abs(values.sum(axis) - 1)) <= _SUM_ERROR)


def _class_axis(scores: Any, labels: Any, logits: bool) -> int | None:
    """The axis of the classes, where the shapes leave no doubt. It is None for class 1 of two."""
    shapes = f"The predictions have shape {scores.shape} and labels has shape {labels.shape}"
    axes = [axis for axis in range(1, scores.ndim) if scores.shape[axis] > 1]
    is_known = not inputs.is_traced((scores, labels))
    if scores.shape == labels.shape and scores.ndim:
        # The labels are one-hot, or else each entry is a prediction of its own.
        if not axes or labels.dtype.kind in "OUST":
            return None
        if is_known:
            axes = [a for a in axes if (labels.sum(a) == 1).all()]
            if not (axes := [a for a in axes if logits or _sum_to_one(scores, a)]):
                return None
            if len(axes) == 1 and not logits:
                return axes[0]
        raise ValueError(
            f"{shapes}, so the labels may be one-hot. If they are, give class_axis=. If each entry "
            "is a prediction of class 1 of two, flatten both."
        )
    axes = [
        axis
        for axis in range(1, scores.ndim)
        if labels.shape
        in (_without(scores.shape, axis), (*scores.shape[:axis], 1, *scores.shape[axis + 1 :]))
    ]
    if len(axes) > 1 and is_known and not logits:
        axes = [axis for axis in axes if _sum_to_one(scores, axis)] or axes
    if len(axes) > 1:
        raise ValueError(
            f"{shapes}, so the classes may lie on any of the axes {axes}. Give class_axis=."
        )
    if not axes:
        raise ValueError(
            f"{shapes}. Give one class for each row, [N], beside [N] for class 1 of two or [N, C] "
            "with a column for each class. Further axes must be the same in both."
        )
    return axes[0]


def _flattened(scores: Any, labels: Any, logits: bool, axis: Any) -> tuple[Any, Any, tuple]:
    """The scores as [N] or [N, C], the labels as [N], and the shape that the rows had."""
    if labels.shape == (*scores.shape, 1):
        labels = labels[..., 0]
    if axis is None:
        axis = _class_axis(scores, labels, logits)
    elif not -scores.ndim <= inputs.whole_number("class_axis", axis, least=-64) < scores.ndim:
        raise ValueError(f"class_axis is {axis}, but the predictions have shape {scores.shape}.")
    if axis is None:
        return scores.reshape(-1), labels.reshape(-1), labels.shape
    axis, xp = axis % scores.ndim, namespace(scores)
    shape, count = _without(scores.shape, axis), scores.shape[axis]
    if labels.shape == scores.shape and count > 1:
        is_one_hot = ((labels == 1).sum(axis) == 1) & ((labels != 0).sum(axis) == 1)
        labels = arrays.require("labels", labels.argmax(axis), is_one_hot, "be one-hot")
    elif labels.shape not in (shape, (*shape[:axis], 1, *shape[axis:])):
        raise ValueError(
            f"The predictions have shape {scores.shape} with their classes on axis {axis}, so "
            f"labels must have shape {shape}, but has {labels.shape}."
        )
    rows = xp.moveaxis(scores, axis, -1).reshape(-1, count)
    return rows[:, 0] if count == 1 else rows, labels.reshape(-1), shape


def _numbered(labels: Any, classes: Any, count: int) -> tuple[Any, tuple[Any, ...] | None]:
    """Each label's column, and the columns' labels. Text is in sorted order, as in scikit-learn."""
    is_text = labels.dtype.kind in "OUST"
    if classes is None and not is_text:
        return labels, None
    if inputs.is_traced(labels):
        matches = labels[:, None] == np.asarray(classes)
        return jnp.where(matches.any(1), matches.argmax(1), jnp.nan), tuple(classes)
    values = labels.tolist()
    distinct = set(values)
    if classes is None:
        if not all(isinstance(value, str | bytes) for value in distinct):
            return arrays.real_array("labels", values), None
        if len(classes := sorted(distinct)) != count:
            raise ValueError(
                f"The labels name {len(classes)} classes ({listed(classes)}), but the predictions "
                f"have {count}. Give classes=, with the label of each column in order."
            )
    places = {label: place for place, label in enumerate(np.asarray(classes, object).tolist())}
    if len(places) != count or len(classes) != count:
        raise ValueError(f"classes is [{listed(classes)}], but must list {count} different labels.")
    if unknown := distinct - set(places):
        raise ValueError(
            f"labels holds {listed(sorted(map(repr, unknown)))}, which is not among the classes "
            f"{listed(map(repr, places))}. Mend those rows, or give ignore_index=."
        )
    return np.fromiter(map(places.__getitem__, values), np.intp, len(values)), tuple(places)


def arranged(scores: Any, labels: Any, *, logits: bool, **layout: Unpack[Layout]) -> ClassRows:
    """The rows with checked labels and weights. The scores' values are yet to be checked."""
    if unknown := set(layout) - set(Layout.__annotations__):
        raise TypeError(
            f"There is no option {min(unknown)!r}, only {listed(Layout.__annotations__)}."
        )
    scores, labels, shape = _flattened(
        scores, label_array(labels), logits, layout.get("class_axis")
    )
    weights = arrays.row_weights(layout.get("sample_weight"), shape)
    count = 2 if scores.ndim == 1 else scores.shape[1]
    items = np.arange(len(labels)) // (len(labels) // shape[0]) if len(labels) > shape[0] else None
    if (ignored := layout.get("ignore_index")) is not None:
        counts = labels != ignored
        if inputs.is_traced((scores, labels, weights)):  # Rows cannot be dropped, so they weigh 0.
            weights = counts * (1.0 if weights is None else weights)
            stand_in = 0 if (named := layout.get("classes")) is None else named[0]
            labels = namespace(labels).where(counts, labels, stand_in)
            scores = jnp.where(counts.reshape(-1, *[1] * (scores.ndim - 1)), scores, 1 / count)
        elif not counts.any() or (weights is not None and not weights[counts].any()):
            raise ValueError(f"Every label is the ignore_index, {ignored!r}, or has a weight of 0.")
        else:
            scores, labels, weights, items = (
                part if part is None else part[counts] for part in (scores, labels, weights, items)
            )
    labels, classes = _numbered(labels, layout.get("classes"), count)
    expected = f"be class numbers from 0 to {count - 1} (or give classes= or ignore_index=)"
    labels = arrays.require_range("labels", labels, count - 1, expected)
    if jnp.issubdtype(labels.dtype, jnp.floating):
        labels = arrays.require("labels", labels, labels == labels.round(), expected)
    return ClassRows(scores, labels, weights, classes, items)


def class_rows(
    probs: Any, labels: Any, *, logits: bool, convert: bool = True, **layout: Unpack[Layout]
) -> ClassRows:
    """Checked class scores and labels. Logits become probabilities if `convert`."""
    given = arrays.real_array("logits" if logits else "probs", probs)
    rows = arranged(given, labels, logits=logits, **layout)
    scores = arrays.class_scores(rows.scores, logits=logits)
    is_converted = logits and convert
    return rows._replace(
        scores=map_rows(row_terms.probabilities, (scores,)) if is_converted else scores
    )
