import collections
import dataclasses
import json
import pathlib
import zipfile

import jax
import numpy as np
import pytest

import sbival
from tests import helpers

SAMPLES = pathlib.Path(__file__).parent / "samples"
Pair = collections.namedtuple("Pair", "second first")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class Box:
    content: np.ndarray


def test_a_loaded_run_is_checked_again_with_new_quantities(tmp_path):
    report = sbival.validate(helpers.simulator(), helpers.sampler(), num_simulations=100)
    report.run.save(tmp_path / "run")
    again = sbival.check(
        sbival.load_run(tmp_path / "run"),
        log_likelihood=helpers.log_likelihood,
        quantities={"sum": lambda theta, y: theta.sum()},
    )
    assert "sum" in again.ranks
    for name in ("theta[0]", "log_likelihood"):
        np.testing.assert_array_equal(again.ranks[name], report.ranks[name])


def test_structures_and_awkward_names_survive(tmp_path):
    def tree(x):
        return {"../a/b": Pair(x, [x + 1, None]), "é": (Box(x > 0),)}

    draws, truth, _ = helpers.arrays(0, total=5)
    sbival.Run(truth=tree(truth), draws=tree(draws), data=None).save(tmp_path / "run.npz")
    run = sbival.load_run(tmp_path / "run.npz")
    helpers.assert_same(run.draws["../a/b"].first, [draws + 1, None])
    helpers.assert_same(run.truth["é"][0].content, truth > 0)
    assert "../a/b.second[0]" in sbival.check(run).ranks


def test_a_version_1_run_opens_whole():
    run = sbival.load_run(SAMPLES / "run-v1.npz")
    assert (run.num_simulations, run.num_draws, run.settings["seed"]) == (12, 3, 0)
    good = np.setdiff1d(np.arange(12), run.failed)
    expected = run.data[good, None] + np.arange(3.0) * (run.info["seed"][good, None] % 7)
    np.testing.assert_array_equal(run.draws["mu"][good], expected)
    assert "a multiple of five" in run.failures[run.failed[0]].message
    assert run.truth["mu"].shape == (12,)


def test_other_files_are_refused_and_nothing_is_unpickled(tmp_path):
    np.savez(tmp_path / "plain.npz", draws=np.zeros(3))
    (tmp_path / "text").write_text("not a zip")
    with zipfile.ZipFile(SAMPLES / "run-v1.npz") as sample:
        members = {name: sample.read(name) for name in sample.namelist()}
    np.save(tmp_path / "pickle.npy", np.array([{}], object))
    newer = json.dumps(json.loads(members["header.json"]) | {"format_version": 2})
    for name, change in {
        "pickled": {"rejected.npy": (tmp_path / "pickle.npy").read_bytes()},
        "newer": {"header.json": newer},
    }.items():
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            for member, content in (members | change).items():
                archive.writestr(member, content)
    for name, message in {
        "plain.npz": "not an sbival run",
        "text": "not an sbival run",
        "pickled": "allow_pickle=False",
        "newer": "Upgrade sbival",
        "": "is a directory",
    }.items():
        with pytest.raises(ValueError, match=message):
            sbival.load_run(tmp_path / name)
