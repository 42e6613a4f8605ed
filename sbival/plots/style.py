"""What all plots share: colours, labels, axes, and the figure that holds several panels."""

import dataclasses
import io
import math
import re
import sys
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, is_color_like, to_hex, to_rgb
from matplotlib.figure import Figure

from sbival.core.formatting import printable
from sbival.core.types import Colors, Labels
from sbival.documents.page import BLUE, VERMILION

# From Okabe and Ito's palette, which readers of any colour vision can tell apart.
PALETTE = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES, _MARKERS = ("-", "--", "-.", ":"), "os^Dv"
_LONGEST_NAME, _LINE, _MOST_LINES = 32, 38, 4
"""In characters and lines. A line of that length fits a panel as wide as a journal's column."""
_LABEL, _FILLER = "\ue000", "\ue001"
"""They hold a label's place while a text is wrapped. `printable` leaves neither in users' text."""
_PANEL_INCHES, _MOST_COLUMNS = (3.5, 3.3), 3
MARKED_UP: dict = {"parse_math": True, "usetex": False}
"""The options for any text that `Look.text` has made."""

Panel = Callable[[Axes], Any]


@dataclasses.dataclass(frozen=True)
class Look:
    """The user's labels and colours, and the greys that suit the matplotlib style in force."""

    labels: Mapping[str, str]
    colors: tuple[Any, ...]

    @classmethod
    def of(cls, labels: Labels = None, colors: Colors = None) -> "Look":
        """Check the options that every plot takes."""
        labels = {} if labels is None else labels
        if not isinstance(labels, Mapping) or not all(
            isinstance(text, str) for pair in labels.items() for text in pair
        ):
            raise TypeError(
                f"labels is {labels!r}, but must be a dict from names to their labels, such as "
                r"{'beta': r'$\beta$'}."
            )
        if colors is None:
            cycle, usual = (rc["axes.prop_cycle"] for rc in (_style(), matplotlib.rcParamsDefault))
            colors = PALETTE if cycle == usual else cycle.by_key().get("color", PALETTE)
        each = [colors] if is_color_like(colors) or not np.iterable(colors) else list(colors)
        if not each or not all(map(is_color_like, each)):
            raise ValueError(f"colors is {colors!r}, but must be one matplotlib colour or a list.")
        return cls(labels, tuple(each))

    def colour(self, *, is_wrong: bool = False) -> Any:
        """The first colour, or the second for what shows a fault."""
        return self.colors[int(is_wrong) % len(self.colors)]

    def line(self, number: int) -> dict[str, Any]:
        """The style of one of several lines. The dashes tell them apart in grey too."""
        dashes = _DASHES[number % len(_DASHES)]
        return {"color": self.colors[number % len(self.colors)], "linestyle": dashes}

    def points(self, number: int) -> dict[str, Any]:
        """The style of one of several sets of points."""
        return self.line(number) | {"linestyle": "", "marker": _MARKERS[number % len(_MARKERS)]}

    def scale(self, limit: float) -> dict[str, Any]:
        """The colours of a map from -limit to limit. The low end is the darker, also in grey."""
        low, high = (np.array(to_rgb(self.colour(is_wrong=side))) for side in (False, True))
        tones: list = [0.35 * low, low, grey(0), 0.5 + high / 2, high]
        return {"cmap": LinearSegmentedColormap.from_list("", tones), "vmin": -limit, "vmax": limit}

    def text(self, text: str, width: int = _LINE) -> str:
        """Wrapped, with the user's labels in place of their names. All else stays plain text."""
        # A parameter called "a" must not take the place of the article.
        article = r"a(?! (?!(?:is|has|and|ignores|given|at)\b))"
        names = sorted(self.labels, key=len, reverse=True)
        either = "|".join(article if name == "a" else re.escape(name) for name in names) or "(?!)"
        parts = re.split(rf"(?<![\w.])({either})(?!\w)", text)
        labels = [self.labels[name] for name in parts[1::2]]
        parts[::2] = map(printable, parts[::2])
        parts[1::2] = (_LABEL.ljust(len(re.sub(r"\\\w+|[$^_{}]", "", x)), _FILLER) for x in labels)
        lines = textwrap.wrap(
            "".join(parts), width, max_lines=_MOST_LINES, placeholder="...", break_on_hyphens=False
        )
        plain = "\n".join(lines).replace(_FILLER, "").replace("$", r"\$")
        return re.sub(_LABEL, lambda _: labels.pop(0), plain)

    def name(self, name: str) -> str:
        """On one line. The middle of a long name is cut, since its end often holds an index."""
        shown, half = printable(name), _LONGEST_NAME // 2
        if len(shown) > _LONGEST_NAME and not {name, name.partition("[")[0]} & set(self.labels):
            return self.text(f"{shown[:half]}...{shown[3 - half :]}")
        return self.text(name, sys.maxsize)

    def title(self, ax: Axes, *lines: str) -> None:
        ax.set_title("\n".join(map(self.text, filter(None, lines))), size="medium", **MARKED_UP)

    def axis_labels(self, ax: Axes, *texts: str) -> None:
        """Label the x axis, and then the y axis, with words that may hold names."""
        for axis, text in zip((ax.xaxis, ax.yaxis), texts, strict=False):
            axis.set_label_text(self.text(text, _LONGEST_NAME), **MARKED_UP)

    def rows(self, ax: Axes, names: Sequence[str]) -> None:
        """Write these names at the heights 0, 1, 2..., from the top down."""
        ax.set_yticks(range(len(names)), map(self.name, names), fontsize="small", **MARKED_UP)
        ax.set_ylim(len(names) - 0.25, -0.75)

    def legend(self, ax: Axes, entries: Mapping[str, Any], **options: Any) -> None:
        """A legend of these artists, by texts that may hold names."""
        options = {"frameon": False, "fontsize": "small"} | options
        legend = ax.legend([*entries.values()], [*map(self.text, entries)], **options)
        for text in legend.get_texts():
            text.set(**MARKED_UP)


def _style() -> Any:
    return matplotlib.rcParams


def grey(strength: float) -> str:
    """A tone between the style's background, at 0, and its text, at 1."""
    paper, ink = (np.array(to_rgb(_style()[key])) for key in ("axes.facecolor", "text.color"))
    paper = np.ones(3) if _style()["axes.facecolor"] == "none" else paper
    return to_hex(tuple(paper + strength * (ink - paper)))


def band() -> dict[str, Any]:
    """The style of the area in which a right posterior stays."""
    return {"color": grey(0.14), "linewidth": 0}


def reference() -> dict[str, Any]:
    """The style of the line on which a right posterior lies."""
    return {"color": grey(0.5), "linewidth": 0.8}


def corner_hints(
    ax: Axes, *, upper_left: str = "", lower_left: str = "", lower_right: str = ""
) -> None:
    """Say in a few words what it means if the evidence lies towards a corner."""
    hint: dict = {"color": grey(0.55), "fontsize": "small", "transform": ax.transAxes}
    ax.text(0.02, 0.99, upper_left, va="top", **hint)
    ax.text(0.02, 0.01, lower_left, va="bottom", **hint)
    ax.text(0.98, 0.01, lower_right, va="bottom", ha="right", **hint)


class StandaloneFigure(Figure):
    """A figure that notebooks can show, made without pyplot, which would keep it in memory."""

    def __init__(self, width: float, height: float) -> None:
        """The size is for text of 10 points, and grows with the style's."""
        scale = _style()["font.size"] / 10
        super().__init__(figsize=(scale * width, scale * height), layout="constrained")

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def prepare_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or new pyplot axes if it is None. A frame that the user has styled is kept."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax is a {type(ax).__name__}, but must be one matplotlib Axes.")
    sides = (
        "axes.spines.top",
        "axes.spines.right",
        "xtick.top",
        "axes.edgecolor",
        "axes.linewidth",
    )
    if all(_style()[key] == matplotlib.rcParamsDefault[key] for key in sides):
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def sheet(panels: Sequence[Panel], look: Look, *, headline: str = "", ax: Any = None) -> Any:
    """A new figure of all the panels, or the figure of `ax`, whose axes get the first of them."""
    if ax is not None:
        axes = [prepare_axes(each) for each in np.ravel(np.array(ax, object))]
        if not 0 < len(axes) <= len(panels):
            raise ValueError(
                f"ax has {len(axes)} axes, but there are {len(panels)} panels to draw."
            )
        for panel, each in zip(panels, axes, strict=False):
            panel(each)
        return axes[0].figure
    rows = math.ceil(len(panels) / _MOST_COLUMNS)
    columns, (width, height) = math.ceil(len(panels) / rows), _PANEL_INCHES
    figure = StandaloneFigure(columns * width + 0.7 * (columns == 1), rows * height + 0.4)
    for place, panel in enumerate(panels, 1):
        panel(prepare_axes(figure.add_subplot(rows, columns, place)))
    if headline:
        figure.suptitle(look.text(headline, _LINE * columns), **MARKED_UP)
    return figure
