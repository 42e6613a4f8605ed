"""Rows of plain numbers, as nested samplers and cosmology's Markov chains write them."""

import pathlib
import re
import warnings
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float

from sbival.io.files import BadFile, open_text
from sbival.io.readers.contract import UNNAMED, Contents, log_of

WEIGHT_COLUMNS = ("the weight", "the log likelihood")
_KIND = "a sampler's chain, whose rows are plain numbers between spaces"
# Fortran leaves out the E before an exponent of three digits, as in 0.98-323.
_BARE_EXPONENT = re.compile(r"[-+](?<=\d[-+])\d{3}(?!\S)")
# In a Markov chain, half of the moves raise the likelihood. Rows count as a nested sampler's if the
# share that do is above this one, and is also this many standard errors above a half.
_LEAST_RISING_SHARE, _LEAST_STANDARD_ERRORS = 0.75, 5


def side_text(path: pathlib.Path) -> str:
    """The text of a small side file, or "" if there is none."""
    if not path.is_file() or not path.stat().st_size:
        return ""
    with open_text(path, "text") as text:
        return text.read()


def first_line(path: pathlib.Path) -> str:
    """The file's first line that is not blank, or "" if there is none."""
    if not path.is_file() or not path.stat().st_size:
        return ""
    with open_text(path, _KIND) as text:
        return next(filter(str.strip, text), "").strip()


def paramnames(path: pathlib.Path) -> tuple[list[str], tuple[str, ...]]:
    """The names in a .paramnames file, and the ones that a star marks as derived."""
    names = [line.split()[0] for line in side_text(path).splitlines() if line.strip()]
    return [name.rstrip("*") for name in names], tuple(n[:-1] for n in names if n.endswith("*"))


def read_numbers(
    path: pathlib.Path, names: Sequence[str], others: Sequence[str], *, has_header: bool = False
) -> Float[np.ndarray, "rows columns"]:
    """Read the rows, which need a column for each name if any are known, and for the `others`."""

    def parsed(lines: Iterable[str]) -> Float[np.ndarray, "rows columns"]:
        return np.loadtxt(filter(str.strip, lines), ndmin=2, skiprows=int(has_header))

    values = np.zeros((0, len(others) + len(names)))
    if path.stat().st_size:
        # NumPy warns about a chain that has no rows yet.
        with open_text(path, _KIND) as text, warnings.catch_warnings(action="ignore"):
            try:
                rows = parsed(text)
            except ValueError:  # Bare exponents are rare, and the search for them triples the time.
                text.seek(0)
                rows = parsed(_BARE_EXPONENT.sub(r"E\g<0>", line) for line in text)
            values = rows if rows.size else values
    if not len(values) and not names:
        raise BadFile(path, "it has no rows. Did that fit finish?")
    if (count := values.shape[1] - len(others)) < 1 or (names and count != len(names)):
        which = f"each of its {len(names)} names" if names else "each parameter"
        needed = " and ".join([*others, f"one for {which}"])
        raise BadFile(path, f"it has {values.shape[1]} columns, but needs {needed}.")
    return values


def as_fit(
    path: pathlib.Path,
    points: Float[np.ndarray, "rows D"],
    weights: Float[np.ndarray, " rows"] | None,
    names: Sequence[str],
    derived: tuple[str, ...] = (),
) -> Contents:
    """One fit of weighted points. Without weights, they were resampled, and repeats are merged."""
    if weights is None:
        points, counts = np.unique(points, axis=0, return_counts=True)
        weights = counts / counts.sum()
    columns = {name: points[None, :, place] for place, name in enumerate(names)}
    arrays, logs = columns or {UNNAMED: points[None]}, log_of(weights[None])
    return Contents(path, arrays, log_weights=logs, auxiliary=derived, declares_weights=True)


def is_nested_order(log_likelihoods: Float[np.ndarray, " rows"]) -> bool:
    """Whether the likelihood mostly rises from row to row, as it does in nested sampling."""
    later, earlier = log_likelihoods[1:], log_likelihoods[:-1]
    rises, moves = (later > earlier).sum(), (later != earlier).sum()
    beyond_chance = (moves + _LEAST_STANDARD_ERRORS * moves**0.5) / 2
    return bool(rises > max(_LEAST_RISING_SHARE * moves, beyond_chance))
