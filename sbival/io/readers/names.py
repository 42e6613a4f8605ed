"""What the names of columns and the labels of rows mean, however a tool spells them."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import Any

Index = tuple[int | str, ...]
_BRACKETS = re.compile(r"(.+?)\[([^\[\]]+)\]")
_DOTTED_INDEX = re.compile(r"\.(\d+)(?=[.:]|$)")
_WEIGHT_LIKE = re.compile(r".*(weight|wgt).*|(l|i|log|ln)?(w|wt|wts)")


def natural_key(label: Any) -> list[Any]:
    """Return a sort key that puts sim2 before sim10."""
    return [int(x) if k % 2 else x for k, x in enumerate(re.split(r"(\d+)", str(label)))]


def as_index(texts: Sequence[str]) -> Index:
    """An element's index, with whole numbers as ints and other labels as text."""
    return tuple(int(text) if text.isdecimal() else text for text in map(str.strip, texts))


@functools.lru_cache(maxsize=2**16)
def parse_column(column: str) -> tuple[str, Index]:
    """Split a column into name and index.

    theta[1, 2], Stan's theta.1.2 and R's theta.1.2. give ("theta", (1, 2)). The parts of Stan's
    complex numbers and tuples stay in the name: z.1.real gives "z.real", and t.1:2 gives "t:2".
    """
    if match := _BRACKETS.fullmatch(column):
        name, index = match[1], as_index(match[2].split(","))
        is_complex_part = index[-1] in ("real", "imag")
        return (f"{name}.{index[-1]}", index[:-1]) if is_complex_part else (name, index)
    index = as_index(_DOTTED_INDEX.findall(column, 1))
    if not index:
        return column, ()
    return column[0] + _DOTTED_INDEX.sub("", column[1:]).removesuffix("."), index


def stem_of(column: str) -> str:
    """The name of the column's parameter in lower case, without an index, .real or .imag."""
    return re.sub(r"\.(real|imag)$", "", parse_column(column)[0].lower())


def letters_of(name: str) -> str:
    """The name in lower case and without separators, so that Log_Weight is logweight."""
    return re.sub(r"[\s._-]", "", name.lower())


def is_weight_like(name: str) -> bool:
    """Whether a column of this name may hold weights."""
    return bool(_WEIGHT_LIKE.fullmatch(letters_of(name)))


def is_numbering(labels: Collection[Any]) -> bool:
    """Whether the labels are just the numbers from 0 or from 1, in any order."""
    numberings = (set(map(str, range(first, first + len(labels)))) for first in (0, 1))
    return set(map(str, labels)) in numberings
