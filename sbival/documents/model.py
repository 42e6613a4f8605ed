"""The parts of a document. Their strings are plain text, which the terminal and the page escape."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sbival.core.types import Verdict

BULKY = {"bulky": True}
"""The metadata of a dataclass field that the JSON leaves out, such as an array for a plot."""


class Section(NamedTuple):
    """A titled list, which is left out if it has no items.

    If it is `bare`, the terminal gets one line for each item, with no title, bullets or wrapping.
    """

    title: str
    items: Sequence[str]
    bare: bool = False


class Table(NamedTuple):
    """A titled table, which is left out if it has no rows. The first row is the header.

    The terminal gets `most_printed` rows under the header, and no title if the table is `bare`.
    `footer` takes the number of rows that are shown, and gives a line about the others.
    """

    title: str
    rows: Sequence[Sequence[str]]
    bare: bool = False
    most_printed: int | None = None
    footer: Callable[[int], str] = lambda shown: ""


class Figure(NamedTuple):
    """A matplotlib figure, with its title and a line on how to read it."""

    title: str
    drawing: Any
    caption: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Document:
    """Everything that a result shows.

    Attributes:
        format: The name of the JSON format, such as "sbival-report".
        format_version: It is raised when a key is removed or changes its meaning.
        data: What the JSON holds: a mapping, or a dataclass without its `BULKY` fields.
        derived: Gives further keys for the JSON. Printing does not call it.
        headline: The conclusion.
        verdict: It colours the page, and gives the JSON the key "passed".
        subheading: A line under the headline, with the p-value and the size of the check.
        parts: The lists and tables, in order.
        headline_after: How many parts the terminal gets before the headline.
        compact: Whether the terminal gets no blank lines, and the headline on a single line.
        figures: Draws the figures one by one, the main one first. Printing does not call it, so
            it is the place to import from `sbival.plots`, which loads matplotlib.
        settings: What is needed to repeat the result. The page ends with it.
    """

    format: str
    format_version: int = 1
    data: Any
    derived: Callable[[], Mapping[str, Any]] = dict
    headline: str
    verdict: Verdict | None = None
    subheading: str = ""
    parts: Sequence[Section | Table] = ()
    headline_after: int = 0
    compact: bool = False
    figures: Callable[[], Iterable[Figure]] = tuple
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
