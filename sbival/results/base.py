"""What all results offer. A new one is a dataclass with `repr=False`, `_document` and `_panels`."""

import pathlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sbival.core.types import Colors, Labels, Path, Verdict
from sbival.documents.json import as_json
from sbival.documents.model import Document
from sbival.documents.page import as_page
from sbival.documents.text import as_text

if TYPE_CHECKING:
    from sbival.plots.style import Look, Panel


class Result:
    """A result that prints, plots, and gives a page and JSON."""

    def _document(self) -> Document:
        raise NotImplementedError

    def _panels(self, look: "Look") -> list["Panel"]:
        """Those of the main figure. It imports from `sbival.plots`, which loads matplotlib."""
        return []

    def plot(self, *, labels: Labels = None, colors: Colors = None, ax: Any = None) -> Any:
        """Draw the evidence in one figure.

        Args:
            labels: Name to the text to show in its place, which may hold mathtext.
            colors: A colour, or several: for what is right, what is wrong, and further lines.
            ax: Your own axes, one or several, which get the first panels in place of a new figure.

        Returns:
            A matplotlib `Figure`.

        Raises:
            ValueError: If there is nothing to draw.
        """
        return self._sheet(self._panels, labels, colors, ax)

    def _sheet(
        self, make: Callable[["Look"], list["Panel"]], labels: Labels, colors: Colors, ax: Any
    ) -> Any:
        from sbival.plots import style

        look, headline = style.Look.of(labels, colors), self._document().headline
        if not (panels := make(look)):
            raise ValueError(f"There is nothing to plot. {headline}")
        return style.sheet(panels, look, headline=headline, ax=ax)

    def to_dict(self) -> dict[str, Any]:
        """Convert the result for `json.dump`.

        Returns:
            "format", "format_version", and every field but the long arrays behind the plots. A
            number that is not finite becomes None.
        """
        return as_json(self._document())

    def to_html(self, path: Path) -> None:
        """Write one page, with its plots inside it, that needs no other file and no network.

        Args:
            path: The file to write.
        """
        pathlib.Path(path).write_text(as_page(self._document()), encoding="utf-8")

    def _repr_html_(self) -> str:
        return as_page(self._document(), in_notebook=True)

    def __repr__(self) -> str:
        return as_text(self._document())


class Judged(Result):
    """A result that has a `verdict`."""

    verdict: Verdict

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass". An inconclusive result has not passed."""
        return self.verdict == "pass"

    def assert_passed(self) -> None:
        """Make a test fail unless the verdict is "pass".

        Raises:
            AssertionError: With the summary as its message.
        """
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(str(self))
