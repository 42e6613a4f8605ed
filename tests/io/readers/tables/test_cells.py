import numpy as np
import pytest

from sbival.io.readers.tables.cells import read_table

CLEAN = "y,mean\n1.5,-0.25\n2,1e-3\n3.125,4\n"
SEMICOLONS = CLEAN.replace(",", ";")


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "table.csv").write_bytes(text.encode(encoding))
    table = read_table(path)
    return [table.numbers(column).tolist() for column in table.named(["y", "mean"])]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        'y,mean\n"1,5","-0,25"\n2,1e-3\n"3,125",4\n',
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.upper(),
        CLEAN.replace(",", " , "),
        "\n\n" + CLEAN.replace("\n", "\n\n,\n  \n"),
        "Results\n\n" + CLEAN,
        "Results, final\nof 2026,\n" + CLEAN,
        "Results, final; really\n;\n" + SEMICOLONS.replace(".", ","),
        CLEAN.replace(",", "  "),
        "# " + CLEAN.replace(",", " "),
        ",,y,mean\nlabels,,$y$,$m$\n\n,weights,,\n0,1,1.5,-0.25\n1,1,2,1e-3\n2,1,3.125,4\n",
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace("\n", ",\n"),
        ",y,mean\n0,1.5,-0.25\n1,2,1e-3\n2,3.125,4\n",
    ],
)
def test_every_way_of_saving_a_table_gives_the_same_numbers(text, tmp_path):
    assert read(tmp_path, text) == [[1.5, 2, 3.125], [-0.25, 0.001, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y;mean\n1,234;2\n5;3\n", "1,234 could mark decimals or thousands"),
        ("y;mean\n1.234;2,5\n5;3\n", "line 2, the column 'y' holds '1.234'"),
        ("Title\n\ny,mean\n1,2\n\n3,4 kg\n", "line 6, the column 'mean' holds '4 kg'"),
        ("y,mean\n1,2\n3,4\n5,6,7\n", "cannot be read as a table"),
        ("1,2\n3,4\n", "no header"),
        ("y\n0,5\n1,5\n", "no header"),
        ("id,y,mean\na,1,2\nb,3,4\nTotal,4,6\n", "line 4.*a row of totals"),
        ("y,y\n1,2\n", "'y' twice"),
        ("y,mean\n", "no rows"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def test_other_encodings_are_named(tmp_path):
    with pytest.raises(ValueError, match="not UTF-8"):
        read(tmp_path, CLEAN, "utf-16")


def test_a_row_of_missing_values_is_kept(tmp_path):
    np.testing.assert_equal(
        read(tmp_path, "y,mean\nNA,nan\n1,\n2,3\n"), [[np.nan, 1, 2], [np.nan, np.nan, 3]]
    )


@pytest.mark.parametrize("remark", ["```", "Exported on Monday"])
def test_a_remark_below_numbered_rows_is_named(tmp_path, remark):
    numbered = ",y,mean\n0,1.5,2\n1,,\n2,3,4\n"
    np.testing.assert_array_equal(read(tmp_path, numbered)[0], [1.5, np.nan, 3])
    with pytest.raises(ValueError, match=f"line 5 holds only '{remark}'"):
        read(tmp_path, numbered + remark)
