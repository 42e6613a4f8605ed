"""Rows of plain numbers, as nested samplers and cosmology's Markov chains write them."""

import pathlib
import re
import warnings
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from sbival.io.files import LARGEST_TEXT, BadFile, reading
from sbival.io.readers.contract import UNNAMED, Contents, File
from sbival.io.readers.weights import log_of

KIND = "a sampler's chain, whose rows are plain numbers between spaces"
_BARE_EXPONENT = re.compile(r"[-+](?<=\d[-+])\d{3}(?!\S)")
"""Fortran leaves out the E before an exponent of three digits, as in 0.98-323."""


def side_text(path: pathlib.Path) -> str:
    """A small side file, or nothing."""
    if not path.is_file() or not path.stat().st_size:
        return ""
    with reading(path, "text", LARGEST_TEXT):
        return path.read_text("utf-8-sig")


def first_line(path: pathlib.Path) -> str:
    """The first that is not blank, or nothing."""
    if not path.is_file() or not path.stat().st_size:
        return ""
    with reading(path, KIND, LARGEST_TEXT), path.open(encoding="utf-8-sig") as text:
        return next(filter(str.strip, text), "").strip()


def paramnames(path: pathlib.Path) -> tuple[list[str], tuple[str, ...]]:
    """The names in a .paramnames file, and those of them that a star marks as derived."""
    names = [line.split()[0] for line in side_text(path).splitlines() if line.strip()]
    return [name.rstrip("*") for name in names], tuple(n[:-1] for n in names if n.endswith("*"))


def read_numbers(
    path: pathlib.Path, names: Sequence[str], others: Sequence[str], *, has_header: bool = False
) -> Float[np.ndarray, "rows columns"]:
    """Read a column for each of the `names`, if they are known, and for the `others`, in words."""
    values = np.zeros((0, len(others) + len(names)))
    if path.stat().st_size:
        with (
            reading(path, KIND, LARGEST_TEXT),
            path.open(encoding="utf-8-sig") as text,
            warnings.catch_warnings(action="ignore"),  # A chain may have no rows.
        ):
            lines = (_BARE_EXPONENT.sub(r"E\g<0>", line) for line in text if line.strip())
            rows = np.loadtxt(lines, ndmin=2, skiprows=int(has_header))
            values = rows if rows.size else values
    if not len(values) and not names:
        raise BadFile(path, "it has no rows. Did that fit finish?")
    if (count := values.shape[1] - len(others)) < 1 or (names and count != len(names)):
        each = f"each of its {len(names)} names" if names else "each parameter"
        raise BadFile(
            path,
            f"it has {values.shape[1]} columns, but needs "
            f"{' and '.join([*others, f'one for {each}'])}.",
        )
    return values


def as_fit(
    path: pathlib.Path,
    points: Float[np.ndarray, "rows D"],
    weights: Float[np.ndarray, " rows"],
    names: Sequence[str],
    derived: tuple[str, ...] = (),
) -> Contents:
    """One fit of weighted points."""
    columns = {name: points[None, :, place] for place, name in enumerate(names)}
    return Contents(
        path,
        columns or {UNNAMED: points[None]},
        log_weights=log_of(weights[None]),
        aside=derived,
        declares_weights=True,
    )


def without_repeats(
    points: Float[np.ndarray, "rows D"],
) -> tuple[Float[np.ndarray, "distinct D"], Float[np.ndarray, " distinct"]]:
    """The points and weights of draws that were resampled to equal weights, with replacement."""
    distinct, counts = np.unique(points, axis=0, return_counts=True)
    return distinct, counts / len(points)


def is_nested_order(log_likelihoods: Float[np.ndarray, " rows"]) -> bool:
    """Whether they rise from row to row, as in nested sampling, but for the last live points.

    In a Markov chain, half of the moves rise. This asks for three in four, and for five standard
    errors more than half.
    """
    later, earlier = log_likelihoods[1:], log_likelihoods[:-1]
    rises, moves = (later > earlier).sum(), (later != earlier).sum()
    return bool(rises > max(0.75 * moves, (moves + 5 * moves**0.5) / 2))


def refuse_warmup(file: File) -> None:
    """Raise if the user asked to drop the start of a nested sampler's points."""
    if file.warmup:
        raise BadFile(
            file.path,
            "it holds a nested sampler's points or independent draws, which have no warm-up to "
            "drop. Leave out warmup (--warmup).",
        )
