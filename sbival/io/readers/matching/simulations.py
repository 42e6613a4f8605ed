"""Matching the simulations in the files of draws, truths and data."""

import itertools
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sbival.core.columns import as_columns, take_rows
from sbival.core.formatting import listed
from sbival.core.types import Fit
from sbival.io.files import BadFile
from sbival.io.readers.contract import UNNAMED, Contents, File
from sbival.io.readers.names import is_numbering, natural_key

Order = Int[np.ndarray, " N"]
# Rows are matched by number only if the draws then follow the truths by this many standard errors,
# which chance alone does about once in 40 times.
_CLEAR_AGREEMENT = 2.0
_COLUMNS_COMPARED = 32  # More scalars would measure the agreement better, but take longer.


class Pairing(NamedTuple):
    """The rows of the draws and of the truth that make each simulation, and its label if any."""

    draws: Order
    truth: Order
    labels: list[str] | None
    notes: tuple[str, ...] = ()


def pair_rows(draws: Contents, truth: Contents, *, by_file: bool) -> Pairing:
    """Match by label where both have labels, and else in the files' order.

    `by_file` says that the draws came from several files, which are ordered only by their names.
    """
    if draws.simulations is not None and truth.simulations is not None:
        _require_same_labels(draws, truth)
        of_draws, of_truth = _by_label(_labels(draws)), _by_label(_labels(truth))
        return Pairing(of_draws, of_truth, sorted(_labels(draws), key=natural_key))
    _require_same_count(draws, truth)
    labelled, other = (draws, truth) if draws.simulations is not None else (truth, draws)
    labels, file_order = _labels(labelled), np.arange(truth.num_rows)
    if not labels or is_in_order(order := _by_label(labels)):
        return Pairing(file_order, file_order, labels or None)
    of_draws, of_truth = (order, file_order) if labelled is draws else (file_order, order)
    by_number = Pairing(of_draws, of_truth, [labels[row] for row in order])
    if labelled.is_interleaved or by_file:  # The files' order means nothing, so only numbers help.
        if not is_numbering(labels):
            raise _unmatchable(labelled, other)
        return by_number
    doubt = (
        f"{labelled.path.name} has its simulations out of order, and {other.path.name} has no "
        "labels. They were matched"
    )
    if is_numbering(labels) and _fits_better(by_number, draws, truth):
        note = f"{doubt} by number, as the draws then follow the truths. Label both to be sure."
        return by_number._replace(notes=(note,))
    note = f"{doubt} in the files' order. Label both to match them otherwise."
    return Pairing(file_order, file_order, labels, (note,))


def data_rows(data: Contents, draws: Contents, truth: Contents, pairing: Pairing) -> Order:
    """The row of the data for each simulation."""
    if (labels := _labels(data)) and pairing.labels:
        _require_same_labels(data, draws if draws.simulations is not None else truth)
        rows = {label: row for row, label in enumerate(labels)}
        return np.array([rows[label] for label in pairing.labels])
    _require_same_count(data, truth)
    file_order = np.arange(data.num_rows)
    if labels:
        return _by_label(labels) if is_numbering(labels) else file_order
    if is_in_order(pairing.draws) or is_in_order(pairing.truth):
        return file_order
    if np.array_equal(pairing.draws, pairing.truth):  # The data presumably share that order too.
        return pairing.truth
    if not is_numbering(_labels(truth)):
        raise _unmatchable(truth, data)
    return file_order


def labelled_by_path(draws: Contents, truth: Contents, groups: list[list[File]]) -> Contents:
    """Label each fit, which is a group of files, if its path holds one of the truth's labels."""
    paths = [group[0].path for group in groups]
    label_finders = (
        lambda path: path.name,
        lambda path: path.stem,
        lambda path: re.sub(r"[._-](chain)?(\d+|result)$", "", path.stem),
        lambda path: re.sub(r"(\.post\..*|[._-]?(post_equal_weights)?)$", "", path.stem),
        # UltraNest's draws lie in LABEL/run1/chains/, and bilby_pipe's in LABEL/result/.
        *(lambda path, up=up: "".join(path.parts[-up - 1 : -up]) for up in (1, 2, 3)),
    )
    true_labels = sorted(map(str, truth.simulations or ()))
    for label_of in label_finders if true_labels else ():
        if sorted(labels := list(map(label_of, paths))) == true_labels:
            return replace(draws, simulations=labels)
    note = (
        f"The files were paired with the truths in the order of their names, from {paths[0]} to "
        f"{groups[-1][-1].path}."
    )
    return replace(draws, notes=(*draws.notes, note))


def numbering_note(labels: list[str] | None) -> list[str]:
    """Return a note if the files do not number their simulations from 0, as reports do."""
    if labels is None or labels == [str(row) for row in range(len(labels))]:
        return []
    return [
        f"Simulations 0 to {len(labels) - 1} here are {labels[0]} to {labels[-1]} in the files."
    ]


def is_in_order(order: Order) -> bool:
    """Whether taking the rows in this order leaves them as they are."""
    return bool((np.diff(order) > 0).all())


def separate_fits(draws: Contents) -> list[Fit]:
    """The draws [S, ...] and log weights of each fit, in the order of the files."""
    both = draws.arrays.get(UNNAMED, draws.arrays), draws.log_weights
    if draws.lengths is None:
        fits = [take_rows(both, row) for row in range(draws.num_rows)]
    else:
        spans = itertools.pairwise([0, *draws.lengths.cumsum()])
        fits = [take_rows(take_rows(both, 0), slice(*span)) for span in spans]
    return [Fit(values, log_weights=logs) for values, logs in fits]


def _fits_better(pairing: Pairing, draws: Contents, truth: Contents) -> bool:
    """Whether the pairing makes the means follow the truths, and better than the files' order."""
    fits = (as_columns(fit.draws, 1, float) for fit in separate_fits(draws))
    means = np.array([columns[:, :_COLUMNS_COMPARED].mean(0) for columns in fits])
    truths = as_columns(truth.arrays, 1, float)[:, :_COLUMNS_COMPARED]
    paired = _agreement(means[pairing.draws], truths[pairing.truth])
    return paired > max(_CLEAR_AGREEMENT, _agreement(means, truths))


@np.errstate(all="ignore")
def _agreement(means: Float[np.ndarray, "N C"], truths: Float[np.ndarray, "N C"]) -> float:
    """The mean rank correlation of posterior means and truths, in standard errors of chance."""
    mean_ranks, true_ranks = (
        x.argsort(0, kind="stable").argsort(0) - (len(x) - 1) / 2 for x in (means, truths)
    )
    varies = (np.nanstd(means, 0) > 0) & (np.nanstd(truths, 0) > 0)
    correlations = ((mean_ranks * true_ranks).sum(0) / (mean_ranks**2).sum(0))[varies]
    return float(correlations.sum() * (len(means) / max(1, len(correlations))) ** 0.5)


def _labels(contents: Contents) -> list[str]:
    labels = [str(label) for label in contents.simulations or ()]
    if len(set(labels)) < len(labels):
        raise BadFile(contents.path, "a simulation's label occurs twice. Give each its own.")
    return labels


def _by_label(labels: list[str]) -> Order:
    return np.array(sorted(range(len(labels)), key=lambda row: natural_key(labels[row])))


def _require_same_count(one: Contents, other: Contents) -> None:
    if one.num_rows != other.num_rows:
        raise BadFile(
            one.path,
            f"it holds {one.num_rows:,} simulations, but {other.path} holds {other.num_rows:,}. "
            "Both need the same, and a table of several fits needs a column called simulation.",
        )


def _require_same_labels(one: Contents, other: Contents) -> None:
    if unshared := sorted(set(_labels(one)) ^ set(_labels(other)), key=natural_key):
        raise BadFile(
            one.path,
            f"only one of it and {other.path} has the simulations {listed(unshared)}. Both need "
            "the same; a fit that failed can be given as NaN.",
        )


def _unmatchable(labelled: Contents, other: Contents) -> BadFile:
    return BadFile(
        labelled.path,
        f"its simulations ({listed(_labels(labelled), 3)}) are not in order, and {other.path} has "
        "no labels to match them by. Number them from 0 or 1, or label both files.",
    )
