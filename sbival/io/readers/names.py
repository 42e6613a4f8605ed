"""The names of columns: the many ways to write an element, and the user's own mapping."""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from sbival.core.columns import as_columns, element_name
from sbival.core.formatting import listed
from sbival.io.files import BadFile
from sbival.io.readers.contract import UNNAMED, Contents

Index = tuple[int | str, ...]
_BRACKETS = re.compile(r"(.+?)\[([^\[\]]+)\]")
_DOTTED_INDEX = re.compile(r"\.(\d+)(?=[.:]|$)")
_PARTS = ("real", "imag")


def natural_key(label: Any) -> list[Any]:
    """Return a sort key that puts sim2 before sim10."""
    return [int(x) if k % 2 else x for k, x in enumerate(re.split(r"(\d+)", str(label)))]


def as_index(texts: Sequence[str]) -> Index:
    """Whole numbers as such, and other labels as they are."""
    return tuple(int(text) if text.isdecimal() else text for text in map(str.strip, texts))


@functools.lru_cache(maxsize=2**16)
def parse_column(column: str) -> tuple[str, Index]:
    """Split a column into name and index.

    theta[1, 2], Stan's theta.1.2 and R's theta.1.2. give ("theta", (1, 2)). The parts of Stan's
    complex numbers and tuples stay in the name: z.1.real gives "z.real", and t.1:2 gives "t:2".
    """
    if match := _BRACKETS.fullmatch(column):
        name, index = match[1], as_index(match[2].split(","))
        return (f"{name}.{index[-1]}", index[:-1]) if index[-1] in _PARTS else (name, index)
    index = as_index(_DOTTED_INDEX.findall(column, 1))
    if not index:
        return column, ()
    return column[0] + _DOTTED_INDEX.sub("", column[1:]).removesuffix("."), index


def stem_of(column: str) -> str:
    """What the names of all of a parameter's columns share, in any letter case."""
    return re.sub(r"\.(real|imag)$", "", parse_column(column)[0].lower())


def renamed(draws: Contents, mapping: Mapping[str, str]) -> Contents:
    """The draws under the truth's names. A parameter's name stands for all its elements."""

    def new_name(column: str) -> str:
        name, index = parse_column(column)
        return mapping.get(column) or (
            element_name(mapping[name], index) if name in mapping else column
        )

    known = {own for column in draws.arrays for own in (column, parse_column(column)[0])}
    if not set(mapping) & known and set(mapping.values()) <= known:
        mapping = {new: old for old, new in mapping.items()}  # It was written from truth to draws.
    if unknown := [name for name in mapping if name not in known]:
        raise BadFile(
            draws.path,
            f"names has {listed(unknown)}, but its draws are "
            f"{listed([*draws.arrays, *draws.skipped], 20)}. Map each name in the draws to that in "
            "the truth.",
        )
    # A column that another is renamed to gives way.
    moved = {new_name(column) for column in draws.arrays if new_name(column) != column}
    kept = [name for name in draws.arrays if new_name(name) != name or name not in moved]
    if len({new_name(name) for name in kept}) < len(kept):
        raise ValueError("names gives two of the draws' columns the same name. Give each its own.")
    return dataclasses.replace(
        draws,
        arrays={new_name(name): draws.arrays[name] for name in kept},
        axes={new_name(name): axes for name, axes in draws.axes.items() if name in kept},
        skipped=(*draws.skipped, *(name for name in draws.arrays if name not in kept)),
    )


def named(contents: Contents, names: Sequence[str], leading: int) -> Contents:
    """Give a name to each column of an array that has none, or one name to the whole."""
    if not names or UNNAMED not in contents.arrays:
        return contents
    array = contents.arrays[UNNAMED]
    if len(names) == 1:
        return dataclasses.replace(contents, arrays={names[0]: array})
    if (size := math.prod(array.shape[leading:])) != len(set(names)) or size != len(names):
        raise BadFile(
            contents.path,
            f"it has {size} columns, but names lists {listed(names)}. Give each its own name.",
        )
    columns = as_columns(array, leading)
    return dataclasses.replace(contents, arrays={n: columns[..., k] for k, n in enumerate(names)})
