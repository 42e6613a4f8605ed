"""What all results offer. A new one is a dataclass with `repr=False` and a `_document` method."""

import pathlib
from typing import Any

from sbival.core.types import Path, Verdict
from sbival.documents.json import as_json
from sbival.documents.model import Document
from sbival.documents.page import as_page
from sbival.documents.text import as_text


class Result:
    """A result that prints, plots, and gives a page and JSON, all from its document."""

    def _document(self) -> Document:
        raise NotImplementedError

    def plot(self) -> Any:
        """Draw the evidence in one figure.

        Returns:
            A matplotlib `Figure`.

        Raises:
            ValueError: If there is nothing to draw.
        """
        document = self._document()
        for figure in document.figures():
            return figure.drawing
        raise ValueError(f"There is nothing to plot. {document.headline}")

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
