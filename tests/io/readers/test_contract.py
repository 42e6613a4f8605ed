"""A new file format needs a reader and a place in the list, and nothing else."""

import json
import pathlib

import numpy as np
import pytest

import sbival
from sbival.io.readers import discovery
from sbival.io.readers.contract import Contents
from tests import helpers

DRAWS, TRUTH, DATA = helpers.arrays(0, total=100, spread=0.4, num_draws=19)


class JsonReader:
    """A made-up format: nested lists by name."""

    SUFFIXES = (".lists",)

    def read_rows(self, file):
        lists = json.loads(file.path.read_text())
        lists = lists[file.part] if file.part else lists
        return Contents(file.path, {name: np.array(each) for name, each in lists.items()})

    read_draws = read_rows


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("truth.npz", theta=TRUTH)


@pytest.fixture
def add_reader(monkeypatch):
    def add(**optional_members):
        reader = type("Reader", (JsonReader,), optional_members)()
        monkeypatch.setattr(discovery, "READERS", [reader, *discovery.READERS])

    return add


def write(name, **contents):
    pathlib.Path(name).write_text(json.dumps(contents, default=np.ndarray.tolist))
    return name


def test_a_reader_from_outside_gives_the_verdict_of_the_arrays(add_reader):
    draws, truth = write("draws.lists", theta=DRAWS), write("truth.lists", theta=TRUTH)
    with pytest.raises(ValueError, match="its kind is unknown"):
        sbival.read_draws(draws, truth)
    add_reader()
    report = sbival.check(sbival.read_draws(draws, truth, data=write("data.lists", y=DATA)))
    expected = sbival.check({"theta": DRAWS}, {"theta": TRUTH}, data={"y": DATA})
    assert expected.verdict == "fail"
    assert (report.p_value, str(report)) == (expected.p_value, str(expected))


def test_a_reader_may_offer_parts_and_bare_axes(add_reader):
    write("all.lists", fits={"theta": DRAWS.swapaxes(0, 1)}, true={"theta": TRUTH})
    add_reader(PART_SUFFIXES=(".lists",), BARE_SUFFIXES=(".lists",))
    run = sbival.read_draws("all.lists:fits", "all.lists:true", axes="SND")
    helpers.assert_same((run.draws, run.truth), ({"theta": DRAWS}, {"theta": TRUTH}))


def test_a_reader_that_shares_a_suffix_gets_only_the_files_that_it_recognises(add_reader):
    add_reader(SUFFIXES=(".csv", ".lists"), recognises=lambda _, f: f.path.read_text()[0] == "{")
    pathlib.Path("truth.csv").write_text("sim,mu\n0,1\n1,2\n")
    run = sbival.read_draws(write("draws.csv", mu=DRAWS[:2, :, 0]), "truth.csv")
    helpers.assert_same((run.draws["mu"], run.truth["mu"]), (DRAWS[:2, :, 0], np.array([1, 2])))
    pathlib.Path("list.lists").write_text("[]")
    with pytest.raises(ValueError, match=r"list\.lists: its contents are in no format"):
        sbival.read_draws("list.lists", "truth.csv")
