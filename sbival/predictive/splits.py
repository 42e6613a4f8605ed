"""Calibration and test sets that share no subject."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from sbival.core import inputs
from sbival.core.formatting import listed
from sbival.core.types import Seed
from sbival.predictive.alignment import by_label
from sbival.predictive.arrays import factorize


class Split(NamedTuple):
    """The indices of the rows in the calibration set, and of those in the test set."""

    calibration: Int[np.ndarray, " rows"]
    test: Int[np.ndarray, " others"]


def _calibration_mask(name: str, index: np.ndarray, share: float) -> np.ndarray:
    """Mark the rows with the lowest `index`, as close to `share` of all rows as possible.

    Rows with the same index always fall on the same side, and neither side is empty.
    """
    totals = np.bincount(index).cumsum()
    if len(totals) < 2:
        raise ValueError(f"All rows have the same value in {name}, so they cannot be split.")
    wanted = inputs.fraction("calibration_fraction", share) * len(index)
    return index <= np.abs(totals[:-1] - wanted).argmin()


def split_by_group(groups: Any, *, calibration_fraction: float = 0.5, seed: Seed = 0) -> Split:
    """Split rows at random into a calibration set and a test set, keeping each group whole.

    Args:
        groups: Each row's subject, [N], as numbers or strings.
        calibration_fraction: The share of rows wanted in the calibration set.
        seed: An int or a JAX key, for the choice of groups. That choice does not depend on the
            order of the rows.

    Returns:
        A named tuple of row indices, `(calibration, test)`.

    Raises:
        TypeError: If `calibration_fraction` is not a number, or `seed` is not an int or a key.
        ValueError: If `groups` is not [N], has missing entries or has only one group, or
            `calibration_fraction` is not between 0 and 1.

    Example:
        >>> subjects = np.array(["a", "b", "c", "d"] * 2)
        >>> calibration, test = sbival.predictive.split_by_group(subjects)
        >>> print(len(calibration), len(test), set(subjects[calibration]) & set(subjects[test]))
        4 4 set()
    """
    distinct, index = factorize("groups", groups)
    shuffled = np.random.default_rng(inputs.seed_words(seed)).permutation(len(distinct))
    first = _calibration_mask("groups", shuffled[index], calibration_fraction)
    return Split(np.flatnonzero(first), np.flatnonzero(~first))


@by_label
def split_by_time(times: Any, *, calibration_fraction: float = 0.5, groups: Any = None) -> Split:
    """Split rows into an earlier calibration set and a later test set.

    Rows with equal times stay together.

    Args:
        times: Each row's time, [N], as numbers or dates.
        calibration_fraction: The share of rows wanted in the calibration set.
        groups: Each row's subject, [N]. If a subject is in the calibration set, its later rows are
            left out of both sets, and a warning says how many.

    Returns:
        A named tuple of row indices, `(calibration, test)`.

    Raises:
        TypeError: If `calibration_fraction` is not a number.
        ValueError: If `times` or `groups` is not [N] or has missing entries, all times are equal,
            `calibration_fraction` is not between 0 and 1, or `groups` leaves no row for the test
            set.

    Example:
        >>> calibration, test = sbival.predictive.split_by_time([2023, 2020, 2022, 2021])
        >>> print(calibration, test)
        [1 3] [0 2]
    """
    earlier = _calibration_mask("times", factorize("times", times)[1], calibration_fraction)
    later = ~earlier
    if groups is not None:
        index = factorize("groups", groups)[1]
        if len(index) != len(earlier):
            raise ValueError(f"groups has {len(index)} rows and times has {len(earlier)}.")
        seen = later & np.isin(index, index[earlier])
        later &= ~seen
        if not later.any():
            raise ValueError("Every later row is of a group seen earlier. Use split_by_group.")
        if seen.any():
            message = f"{seen.sum():,} later rows are of groups seen earlier, and were left out."
            inputs.warn(message)
    return Split(np.flatnonzero(earlier), np.flatnonzero(later))


def check_no_leakage(calibration_groups: Any, test_groups: Any) -> None:
    """Check that no group is in both the calibration set and the test set.

    Args:
        calibration_groups: The subject of each row in the calibration set, as a vector.
        test_groups: The subject of each row in the test set, as a vector.

    Raises:
        ValueError: If any group is in both sets; the message names them. Also if an argument is
            empty, is not a vector or has missing entries.

    Example:
        >>> sbival.predictive.check_no_leakage(["a", "b"], ["c"])
        >>> sbival.predictive.check_no_leakage(["a", "b"], ["b", "c"])  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        ValueError: 1 of the groups are in both sets, ...: 'b'. Use split_by_group.
    """
    first = factorize("calibration_groups", calibration_groups)[0]
    shared = np.intersect1d(first, factorize("test_groups", test_groups)[0])
    if len(shared):
        raise ValueError(
            f"{len(shared):,} of the groups are in both sets, which flatters the calibration: "
            f"{listed(map(repr, shared.tolist()), 20)}. Use split_by_group."
        )
