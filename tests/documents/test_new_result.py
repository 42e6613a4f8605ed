"""A new kind of result needs only its fields, its document and its panels."""

import dataclasses
import math

import numpy as np
import pytest

from sbival.documents.model import BULKY, Document, Figure, Section, Table
from sbival.results.base import Judged
from tests.documents.parsing import Parsed


@dataclasses.dataclass(frozen=True, repr=False)
class Coin(Judged):
    verdict: str
    odds: float
    tosses: np.ndarray = dataclasses.field(metadata=BULKY)

    def _document(self):
        rows = [["toss", "side"], *([str(k), "TH"[side]] for k, side in enumerate(self.tosses))]
        return Document(
            format="coin",
            data=self,
            headline="It is <b>bent</b>.",
            verdict=self.verdict,
            parts=[
                Section("Left out", []),
                Section("What to do", ["Toss another."]),
                Table("Tosses", rows, most_printed=1, footer=lambda shown: f"{shown} shown"),
            ],
            figures=self._figures,
        )

    def _panels(self, look):
        return [lambda ax: ax.plot(self.tosses)] * bool(len(self.tosses))

    def _figures(self):
        if len(self.tosses):
            yield Figure("In order", self.plot(), "Flat is bent.")


COIN = Coin("fail", math.inf, np.ones(3, int))


def test_it_prints_and_fails_a_test():
    assert str(COIN).splitlines() == [
        *("It is <b>bent</b>.", ""),
        *("What to do", "  - Toss another.", ""),
        *("Tosses", "  toss  side", "  0     H", "  1 shown"),
    ]
    with pytest.raises(AssertionError, match="Toss another"):
        COIN.assert_passed()


def test_it_has_a_page_with_every_row(tmp_path):
    COIN.to_html(tmp_path / "coin.html")
    page = Parsed((tmp_path / "coin.html").read_text("utf-8"))
    assert [page.tags.count(tag) for tag in ("h2", "tr", "img", "b")] == [3, 4, 1, 0]
    assert all(text in page.text for text in ("<b>bent</b>", "3 shown", "Flat is bent."))


def test_it_has_json():
    fields = {"verdict": "fail", "odds": None, "passed": False}
    assert COIN.to_dict() == {"format": "coin", "format_version": 1, **fields}


def test_it_plots_or_says_that_it_cannot():
    assert COIN.plot().axes[0].lines[0].get_ydata().tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="nothing to plot"):
        dataclasses.replace(COIN, tosses=np.ones(0, int)).plot()
