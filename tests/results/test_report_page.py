import numpy as np

import sbival
from tests import helpers
from tests.documents.parsing import Parsed


def test_the_page_is_whole_in_itself_and_names_stay_text(tmp_path):
    name = '<script>alert("µ")</script> $x^$ [bold]\x1b[2J'
    draws, truth, y = helpers.arrays(0, bias=[0.5, 0])
    report = sbival.check(
        *({name: x[..., 0], "b": x[..., 1]} for x in (draws, truth)), data=y, seed=41
    )
    report.to_html(tmp_path / "report.html")
    page = Parsed((tmp_path / "report.html").read_text("utf-8"))
    shown = name.replace("\x1b", r"\x1b")
    assert "script" not in page.tags
    assert f"{shown} is biased high" in page.text
    assert shown in str(report)
    assert len(page.sources) == page.tags.count("figcaption") == 7
    assert all(source.startswith("data:image/png;base64,") for source in page.sources)
    assert all(part in page.text for part in ("FAIL", "seed = 41", f"numpy = {np.__version__}"))


def test_a_report_without_ranks_still_shows_in_a_notebook():
    page = Parsed(sbival.check(np.full((5, 9), np.nan), np.zeros(5))._repr_html_())
    assert "INCONCLUSIVE" in page.text
    assert "NaN or infinity in the draws" in page.text
    assert not {"html", "img"} & set(page.tags)
