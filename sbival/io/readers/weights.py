"""Finding the column that holds the weights of the draws."""

import dataclasses
import re
from collections.abc import Collection
from typing import Literal, NamedTuple

import numpy as np

from sbival.core.formatting import listed
from sbival.io.files import BadFile
from sbival.io.readers.contract import Contents

_PLAIN = re.compile(r"(importance|posterior|sample)?(weights?)")
_LOGS = re.compile(r"(log|ln)(importance|posterior|sample)?(weights?|wts?|w)")
_DOUBTFUL = re.compile(r".*(weight|wgt).*|(l|i|log|ln)?(w|wt|wts)")
_REMEDY = (
    "Name the column with weights= or log_weights= (--weights, --log-weights). If the draws have "
    "no weights, pass weights=False (--no-weights)."
)


class Choice(NamedTuple):
    """The user's column, None to look for one, or False for no weights."""

    column: str | Literal[False] | None
    holds_logs: bool


def _letters(name: str) -> str:
    return re.sub(r"[\s._-]", "", name.lower())


def is_weight_like(name: str) -> bool:
    """Whether a column of this name may hold weights."""
    return bool(_DOUBTFUL.fullmatch(_letters(name)))


def log_of(weights: np.ndarray) -> np.ndarray:
    """A negative weight gives NaN, which fails its simulation."""
    with np.errstate(all="ignore"):
        return np.log(weights.astype(float))


def _guess(contents: Contents, likely: list[str]) -> Choice:
    known = [n for n in likely if _PLAIN.fullmatch(_letters(n)) or _LOGS.fullmatch(_letters(n))]
    if len(known) == 1:
        return Choice(known[0], bool(_LOGS.fullmatch(_letters(known[0]))))
    # A column with negative values is no weight, unless it is named as a log.
    doubtful = [n for n in likely if _letters(n)[0] == "l" or not (contents.arrays[n] < 0).any()]
    if known or doubtful:
        names = listed(map(repr, known or doubtful))
        raise BadFile(contents.path, f"it may have weights, in {names}. {_REMEDY}")
    return Choice(False, False)


def with_weights(contents: Contents, choice: Choice, parameters: Collection[str]) -> Contents:
    """Move the column of weights out of the draws. `parameters` are in lower case, and are none."""
    scalars = [name for name, array in contents.arrays.items() if array.ndim == 2]
    likely = [name for name in scalars if is_weight_like(name) and name.lower() not in parameters]
    if choice.column is None and not contents.declares_weights:
        choice = _guess(contents, likely)
    notes, arrays, logs = [], dict(contents.arrays), contents.log_weights
    if choice.column:
        folded = [name for name in scalars if name.lower() == choice.column.lower()]
        if (
            column := choice.column if choice.column in scalars else next(iter(folded), None)
        ) is None:
            if logs is not None and _PLAIN.fullmatch(_letters(choice.column)):
                return contents
            raise BadFile(
                contents.path,
                f"it has no column {choice.column!r} with one number for each draw, only "
                f"{listed([*scalars, *contents.skipped], 20)}.",
            )
        own = arrays.pop(column) if choice.holds_logs else log_of(arrays.pop(column))
        logs = own if logs is None else logs + own
        notes.append(f"The column {column!r} was read as {'log ' * choice.holds_logs}weights.")
    elif choice.column is False and logs is not None and contents.declares_weights:
        raise BadFile(contents.path, "its format always has weights. Leave out weights=False.")
    if unused := [name for name in likely if name in arrays]:
        notes.append(f"Not used as weights: {listed(unused)}. weights= or log_weights= would.")
    if not arrays:
        raise BadFile(contents.path, "it has weights, and no parameters.")
    return dataclasses.replace(
        contents,
        arrays=arrays,
        log_weights=logs,
        notes=(*contents.notes, *notes),
        aside=(*contents.aside, *unused),
    )
