import json
import pathlib

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from sbival.results.kernel import KernelReport
from tests.documents.parsing import Parsed
from tests.pinned.surface import key_paths
from tests.results.examples import EXAMPLES, NAME

SHOWN = NAME.replace("\x1b", r"\x1b")
SAMPLES = pathlib.Path(__file__).with_name("samples")


@pytest.fixture(scope="module", params=EXAMPLES)
def example(request):
    return request.param, EXAMPLES[request.param]()


def test_names_stay_text_in_the_terminal_the_page_and_the_plot(example, tmp_path):
    kind, result = example
    result.to_html(tmp_path / "page.html")
    source = (tmp_path / "page.html").read_text("utf-8")
    page, figure = Parsed(source), result.plot()
    assert figure._repr_png_()  # Read as maths, the name would raise an error here.
    labels = "".join(label.get_text() for label in figure.findobj(Text))

    assert "\x1b" not in str(result) + source + labels
    assert "script" not in page.tags
    assert page.sources and all(src.startswith("data:image/png") for src in page.sources)
    # A comparison of draws has names only in its plot, and a predictive verdict only in its text.
    assert kind == "draw-comparison" or (SHOWN in str(result) and SHOWN in page.text)
    assert kind == "predictive" or SHOWN in labels.replace(r"\$", "$")


def test_every_plot_takes_labels_colours_and_axes(example):
    kind, result = example
    figure = Figure()
    options = {"labels": {NAME: r"$\gamma$"}, "colors": ["teal"], "ax": figure.subplots()}
    assert result.plot(**options) is figure and options["ax"].has_data()
    labels = "".join(
        text.get_text() for text in result.plot(labels=options["labels"]).findobj(Text)
    )
    assert kind == "predictive" or r"$\gamma$" in labels


def test_the_json_is_strict_and_names_its_format(example):
    kind, result = example
    stored = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (stored["format"], stored["format_version"]) == (f"sbival-{kind}", 1)
    assert stored.get("passed") == getattr(result, "passed", None)
    # The other formats are pinned in tests/pinned and tests/io/samples.
    if kind in ("comparison", "draw-comparison", "kernel", "fit", "correction", "models"):
        sample = json.loads((SAMPLES / f"{kind}-v1.json").read_text("utf-8"))
        assert set(key_paths(sample)) <= set(key_paths(stored))


def test_the_plot_of_a_kernel_shows_the_p_values_the_level_and_the_stillest_first():
    report = KernelReport("fail", "why.", 1e-20, {"a": 1e-20, "b": 0.3}, {"a": 1, "b": 0.2}, 0.05)
    tests, moves = report.plot().axes
    assert [list(line.get_xdata()) for line in tests.lines] == [[1e-12], [0.3], [0.05, 0.05]]
    assert [bar.get_width() for bar in moves.patches] == [0.2, 1]
    assert [label.get_text() for label in moves.get_yticklabels()] == ["b", "a"]


def test_a_kernel_without_any_test_still_shows_in_a_notebook():
    page = Parsed(KernelReport("inconclusive", "NaN.", 1.0, {}, {"a": 0.0}, 0.01)._repr_html_())
    assert "img" in page.tags and "html" not in page.tags
