"""Matching simulations across files. A slip would fail a correct sampler."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from sbival.core.formatting import listed
from sbival.io.files import BadFile
from sbival.io.readers.contract import Contents
from sbival.io.readers.names import natural_key

Order = Int[np.ndarray, " N"]
Centres = Callable[[], tuple[Float[np.ndarray, "N C"], Float[np.ndarray, "N C"]]]
"""Gives some parameters' posterior means and their truths, each in the order of its file."""
_TELLING_AGREEMENT = 2.0


class Pairing(NamedTuple):
    """The rows of the draws and of the truth that make each simulation, and its label if any."""

    draws: Order
    truth: Order
    labels: list[str] | None
    notes: tuple[str, ...] = ()


def _labels(contents: Contents) -> list[str]:
    labels = [str(label) for label in contents.simulations or ()]
    if len(set(labels)) < len(labels):
        raise BadFile(contents.path, "a simulation's label occurs twice. Give each its own.")
    return labels


def _by_label(labels: list[str]) -> Order:
    return np.array(sorted(range(len(labels)), key=lambda row: natural_key(labels[row])))


def is_in_order(order: Order) -> bool:
    """Whether it leaves the rows as they are."""
    return bool((np.diff(order) > 0).all())


def _is_numbering(labels: list[str]) -> bool:
    return any(set(labels) == set(map(str, range(k, k + len(labels)))) for k in (0, 1))


def _require_same_count(own: Contents, other: Contents) -> None:
    if own.num_rows != other.num_rows:
        raise BadFile(
            own.path,
            f"it holds {own.num_rows:,} simulations, but {other.path} holds {other.num_rows:,}. "
            "Both need the same, and a table of several fits needs a column called simulation.",
        )


def _require_same_labels(own: Contents, other: Contents) -> None:
    if odd := set(_labels(own)) ^ set(_labels(other)):
        raise BadFile(
            own.path,
            f"only one of it and {other.path} has the simulations "
            f"{listed(sorted(odd, key=natural_key))}. Both need the same; a fit that failed can be "
            "given as NaN.",
        )


def _unmatchable(own: Contents, other: Contents) -> BadFile:
    return BadFile(
        own.path,
        f"its simulations ({listed(_labels(own), 3)}) are not in order, and {other.path} has no "
        "labels to match them by. Number them from 0 or 1, or label both files.",
    )


@np.errstate(all="ignore")
def _agreement(means: np.ndarray, truths: np.ndarray) -> float:
    """How closely posterior means follow the truths, in standard errors of chance."""
    first, second = (
        x.argsort(0, kind="stable").argsort(0) - (len(x) - 1) / 2 for x in (means, truths)
    )
    varies = (np.nanstd(means, 0) > 0) & (np.nanstd(truths, 0) > 0)
    correlations = ((first * second).sum(0) / (first**2).sum(0))[varies]
    return float(correlations.sum() * (len(means) / max(1, len(correlations))) ** 0.5)


def pair_rows(draws: Contents, truth: Contents, centres: Centres, *, by_file: bool) -> Pairing:
    """Match by label where both have labels, and else in the files' order.

    `by_file` says that the draws came from several files, which have no order but their names'.
    """
    if draws.simulations is not None and truth.simulations is not None:
        _require_same_labels(draws, truth)
        orders = _by_label(_labels(draws)), _by_label(_labels(truth))
        return Pairing(*orders, sorted(_labels(draws), key=natural_key))
    _require_same_count(draws, truth)
    own, other = (draws, truth) if draws.simulations is not None else (truth, draws)
    labels, given = _labels(own), np.arange(truth.num_rows)
    if not labels or is_in_order(order := _by_label(labels)):
        return Pairing(given, given, labels or None)
    of_draws, of_truth = (order, given) if own is draws else (given, order)
    sorting = Pairing(of_draws, of_truth, [labels[k] for k in order])
    if own.is_interleaved or by_file:
        if not _is_numbering(labels):
            raise _unmatchable(own, other)
        return sorting
    told = f"{own.path.name} has its simulations out of order, and {other.path.name} has no labels."
    if _is_numbering(labels):
        # The numbers may be the other file's rows. Posterior means show that, if anything can.
        means, truths = centres()
        by_number = _agreement(means[sorting.draws], truths[sorting.truth])
        if by_number > max(_TELLING_AGREEMENT, _agreement(means, truths)):
            why = "They were matched by number, as the draws then follow the truths."
            return sorting._replace(notes=(f"{told} {why} Label both to be sure.",))
    note = f"{told} They were matched in the files' order. Label both to match them otherwise."
    return Pairing(given, given, labels, (note,))


def data_rows(data: Contents, draws: Contents, truth: Contents, pairing: Pairing) -> Order:
    """The row of the data for each simulation."""
    labelled = draws if draws.simulations is not None else truth
    if (labels := _labels(data)) and pairing.labels:
        _require_same_labels(data, labelled)
        rows = {label: row for row, label in enumerate(labels)}
        return np.array([rows[label] for label in pairing.labels])
    _require_same_count(data, truth)
    given = np.arange(data.num_rows)
    if labels:
        return _by_label(labels) if _is_numbering(labels) else given
    if is_in_order(pairing.draws) or is_in_order(pairing.truth):
        return given
    if np.array_equal(pairing.draws, pairing.truth):  # The other two files share one order.
        return pairing.truth
    if not _is_numbering(_labels(truth)):
        raise _unmatchable(truth, data)
    return given


def numbering_note(labels: list[str] | None) -> list[str]:
    """Return a note if the files do not number their simulations from 0, as reports do."""
    if labels is None or labels == [str(row) for row in range(len(labels))]:
        return []
    return [
        f"Simulations 0 to {len(labels) - 1} here are {labels[0]} to {labels[-1]} in the files."
    ]
