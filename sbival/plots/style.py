"""What all plots share: colours, axes, and labels that are never read as maths or TeX."""

import io
from collections.abc import Iterable, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sbival.core.formatting import printable
from sbival.documents.page import BLUE, VERMILION

BAND, REFERENCE_LINE = "0.87", "0.5"
# From Okabe and Ito's palette, which readers of any colour vision can tell apart.
PALETTE = (BLUE, VERMILION, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LONGEST_NAME = 32


class StandaloneFigure(Figure):
    """A figure that notebooks can show, made without pyplot, which would keep it in memory."""

    def __init__(self, width: float, height: float) -> None:
        super().__init__(figsize=(width, height), layout="constrained")

    def row_of_axes(self, count: int) -> list[Axes]:
        """Add so many panels side by side."""
        return [prepare_axes(ax) for ax in self.subplots(1, count, squeeze=False)[0]]

    def set_headline(self, text: str) -> None:
        """Put plain text above all panels."""
        # Dollar signs are escaped, since matplotlib ignores parse_math=False when it wraps text.
        self.suptitle(printable(text).replace("$", r"\$"), wrap=True, usetex=False)

    def png(self) -> bytes:
        """Return the figure as the bytes of a PNG file."""
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()

    _repr_png_ = png


def prepare_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or new pyplot axes if it is None, with the frame's top and right hidden."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(5, 4.2), layout="constrained")[1]
    elif not isinstance(ax, Axes):
        raise TypeError(f"ax is a {type(ax).__name__}, but must be one matplotlib Axes.")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


PLAIN_TEXT: dict = {"parse_math": False, "usetex": False}
"""Options that stop matplotlib from reading users' text in a label as maths or TeX."""


def short_name(name: str) -> str:
    """Shorten a name to fit a label. The middle is cut, since the end often holds an index."""
    shown, half = printable(name), _LONGEST_NAME // 2
    return shown if len(shown) <= _LONGEST_NAME else f"{shown[:half]}...{shown[3 - half :]}"


def set_title(ax: Axes, lines: Iterable[str]) -> None:
    """Set the title from these lines, as plain text."""
    ax.set_title("\n".join(lines), fontsize="medium", **PLAIN_TEXT)


def label_rows(ax: Axes, names: Sequence[str]) -> None:
    """Write these names at the heights 0, 1, 2..., from the top down."""
    ax.set_yticks(range(len(names)), map(short_name, names), fontsize="small", **PLAIN_TEXT)
    ax.set_ylim(len(names) - 0.25, -0.75)
